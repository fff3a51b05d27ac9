# Each target makes the virtual environment that it needs. Only Python and a C compiler are assumed.
PYTHON ?= python3
VENV ?= .venv
NEWEST ?= build/newest
NEWEST_TESTS ?= tests/autodiff/runtime tests/te/test_python_questions.py
PYTEST = $(VENV)/bin/python -m pytest

.PHONY: demo test test-clang test-large test-long test-machines test-models test-op-db test-opinfo
.PHONY: test-newest test-programs test-sanitize

demo: $(VENV)/.runs
	$(VENV)/bin/python examples/demo.py

# The tests of PyTorch and JAX are skipped unless those are installed in the environment.
test: $(VENV)/.tests
	$(PYTEST) -n auto --maxprocesses 8

# More than 2^31 elements. Needs 20 GB of memory.
test-large: $(VENV)/.tests
	$(PYTEST) -m large --durations 0

# The framework tests, on the newest Python, NumPy, JAX and PyTorch. Python and PyTorch come from
# conda-forge through micromamba. Without that, set NEWEST_PYTHON: PyTorch's tests are then skipped.
# Delete $(NEWEST) to look for a newer Python.
test-newest: | $(NEWEST)/bin/python
	$(NEWEST)/bin/python -m pip install --quiet --upgrade --prefer-binary numpy jax -e '.[test]'
	$(NEWEST)/bin/python -m pytest $(NEWEST_TESTS)

$(NEWEST)/bin/python:
ifeq ($(NEWEST_PYTHON),)
	@command -v micromamba >/dev/null || { echo "Install micromamba, or set NEWEST_PYTHON."; exit 1; }
	micromamba create --yes --quiet --prefix $(abspath $(NEWEST)) --channel conda-forge python pip
	micromamba install --yes --quiet --prefix $(abspath $(NEWEST)) --channel conda-forge pytorch-cpu \
		"python=$$($@ -c 'import platform; print(platform.python_version())')" \
		|| echo "There is no PyTorch for this Python, so its tests are skipped."
else
	$(NEWEST_PYTHON) -m venv $(NEWEST)
endif

# Exported kernels on aarch64 under qemu-user, and under gcc and clang for each x86 instruction set.
# On Debian: apt-get install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross clang libomp-dev
test-machines: $(VENV)/.tests
	@for tool in qemu-aarch64 aarch64-linux-gnu-gcc clang; do \
		command -v $$tool >/dev/null || { echo "Install $$tool: see the Makefile."; exit 1; }; done
	$(PYTEST) -n auto --maxprocesses 8 -m long tests/lowering/export

# The default suite, with every kernel compiled by clang.
test-clang: $(VENV)/.tests
	CC=clang $(PYTEST) -n auto --maxprocesses 8

# What takes too long for the default suite.
test-long: $(VENV)/.tests
	$(PYTEST) -n auto --maxprocesses 8 -m long

# 10,000 random programs against the interpreter. About 25 minutes on two cores.
test-programs: $(VENV)/.tests
	$(PYTEST) -n auto --maxprocesses 8 -m programs tests/lowering/test_many_programs.py

# te.ops on PyTorch's own samples of each operator: outputs and gradients.
test-opinfo: $(VENV)/.torch-tests
	$(PYTEST) -n auto --maxprocesses 8 -m opinfo tests/te/ops/test_opinfo.py

# The same samples, through from_torch. Rewrites the published table.
test-op-db: $(VENV)/.torch-tests
	$(VENV)/bin/python -m perf_reports.studies.op_db --out perf_reports/results/pytorch_operators.md

# Small networks from transformers under torch.compile. Nothing is downloaded but the package.
test-models: $(VENV)/.torch-tests
	$(PYTEST) -m models

# gcc and clang, AddressSanitizer and UBSan, without OpenMP and without AVX.
test-sanitize: $(VENV)/.tests
	$(PYTEST) -n auto --maxprocesses 8 -m sanitize

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runs: pyproject.toml setup.py | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.tests: pyproject.toml setup.py | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[test]'
	touch $@ $(VENV)/.runs

$(VENV)/.torch-tests: pyproject.toml setup.py | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[test-torch]'
	touch $@
