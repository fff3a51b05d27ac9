"""Generated C under other compilers, flags and sanitizers. Run these by `make test-sanitize`."""

import platform
import shutil
import subprocess

import pytest

from tests.lowering.harness import EAGER, PLAIN, kernel_for, random_call
from tests.lowering.operators import OPERATORS, call_of, check_at_other_sizes

pytestmark = pytest.mark.sanitize

STRICT = "-Wall -Wextra -Werror"
NO_AVX = "-march=x86-64" if platform.machine() == "x86_64" else ""
SANITIZERS = "-O1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"


def command(compiler, flags):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    return f"{compiler} {STRICT} {flags}"


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", ["", f"-fno-openmp {NO_AVX}"], ids=["native", "bare"])
def test_random_programs_give_no_warning_and_the_right_result(seed, compiler, flags, monkeypatch):
    monkeypatch.setenv("CC", command(compiler, flags))
    random_call(100 + seed).check_on(EAGER[seed % 3] if seed % 4 else PLAIN)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("symbolic", [False, True])
def test_operators_give_no_warning_and_the_right_result(name, symbolic, monkeypatch):
    number = list(OPERATORS).index(name)
    monkeypatch.setenv("CC", command(["gcc", "clang"][(number + symbolic) % 2], ""))
    call = call_of(name, 33, 18, symbolic)
    kernel = kernel_for(EAGER[number % 3], call.outputs, call.inputs)
    if symbolic:
        check_at_other_sizes(call, kernel)
    else:
        call.check(kernel)


@pytest.fixture
def run_sanitized(run_python):
    """Without AVX, a masked access is made lane by lane, which the sanitizer can see."""
    compiler = command("gcc", f"{SANITIZERS} {NO_AVX}")
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if "/" not in runtime:
        pytest.skip("gcc has no AddressSanitizer here")
    variables = {"CC": compiler, "LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    return lambda script: run_python(script, **variables)


@pytest.mark.parametrize("first", [200, 208, 216])
def test_random_programs_run_clean_under_the_sanitizers(first, run_sanitized):
    run_sanitized(f"""
        from tests.lowering.harness import EAGER, PLAIN, random_call
        for seed in range({first}, {first} + 8):
            random_call(seed).check_on(EAGER[2] if seed % 4 else PLAIN)
    """)


def test_the_sanitizers_notice_a_read_past_the_end(run_sanitized):
    with pytest.raises(AssertionError, match="heap-buffer-overflow"):
        run_sanitized("""
            import numpy as np, lowering, te
            x = te.placeholder((500,))
            kernel = lowering.build(x + 1, [x])
            short, result = np.ones(499, "float32"), np.ones(500, "float32")
            kernel.launch_at(kernel.plan([(500,)]), [short.ctypes.data], [result.ctypes.data])
        """)
