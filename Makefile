# Each target makes the virtual environment that it needs. Only Python and a C compiler are assumed.
PYTHON ?= python3
VENV ?= .venv
PYTEST = $(VENV)/bin/python -m pytest

.PHONY: demo test test-large test-sanitize

demo: $(VENV)/.runs
	$(VENV)/bin/python examples/demo.py

# The tests of PyTorch and JAX are skipped unless those are installed in the environment.
test: $(VENV)/.tests
	$(PYTEST) -n auto --maxprocesses 8

# More than 2^31 elements. Needs 20 GB of memory.
test-large: $(VENV)/.tests
	$(PYTEST) -m large --durations 0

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
