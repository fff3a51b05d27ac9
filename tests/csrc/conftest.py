"""Compile the functions of csrc/ for several CPUs and compilers, and apply them to arrays."""

import functools
import platform
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import cffi
import numpy as np
import pytest

from te.core.primitives import PRIMITIVES

HERE = Path(__file__).parent
COMMON_FLAGS = (
    *("-std=gnu11", "-O2", "-fwrapv", "-ffp-contract=off", "-fno-math-errno"),
    *("-fno-trapping-math", "-Wall", "-Wextra", "-Werror", "-Wno-psabi"),
    f"-I{HERE.parents[1] / 'csrc'}",
)
TRAP_UNDEFINED = (
    *("-O1", "-fno-wrapv", "-fsanitize=undefined,float-cast-overflow"),
    "-fsanitize-undefined-trap-on-error",
)
FLOATS = ("f32", "f64")
INTEGERS = ("i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64")
ALL_LANES = (2, 4, 8, 16)
FLOAT_WRAPPERS = " ".join(
    f"WRAP_{'UNARY' if primitive.arity == 1 else 'BINARY'}({name})"
    for name, primitive in PRIMITIVES.items()
    if primitive.kind == "float" and name not in ("div", "fma") and not name.startswith("round_")
)


class Target(NamedTuple):
    compiler: str
    cpu: str
    lanes: tuple[int, ...]
    tags: tuple[str, ...]
    flags: tuple[str, ...] = ()

    def __str__(self):
        parts = [self.compiler, self.cpu, *map(str, self.lanes)]
        return "-".join(parts + ["ubsan"] * bool(self.flags))


QUICK_TARGETS = [
    Target("cc", "native", (16,), (*FLOATS, "i16", "i32", "i64", "u8", "u64")),
    Target("cc", "x86-64-v3", (8,), (*FLOATS, "i64")),
    Target("cc", "baseline", (4,), ("f32", "i8")),
]
THOROUGH_TARGETS = [
    Target(compiler, cpu, ALL_LANES, FLOATS + INTEGERS)
    for compiler in ("gcc", "clang")
    for cpu in ("native", "x86-64-v3", "baseline")
] + [
    Target(compiler, cpu, (lanes,), FLOATS + INTEGERS, TRAP_UNDEFINED)
    for compiler in ("gcc", "clang")
    for cpu, lanes in (("native", 16), ("baseline", 4))
]


def dtype_of(tag):
    return np.dtype(f"{tag[0]}{int(tag[1:]) // 8}")


@functools.cache
def cpu_flags(compiler, cpu):
    """The flags that select `cpu`, or None if this machine cannot build and run such code."""
    if not shutil.which(compiler):
        return None
    if cpu == "baseline":
        return ()
    if platform.machine() not in ("x86_64", "AMD64"):
        return ("-mcpu=native",) if cpu == "native" else None
    command = [compiler, "-march=native", "-dM", "-E", "-x", "c", "-"]
    macros = subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout
    has_v3 = all(f"__{feature}__" in macros for feature in ("AVX2", "FMA", "F16C", "BMI2"))
    return (f"-march={cpu}",) if cpu == "native" or has_v3 else None


def build(compiler, flags, source, path):
    command = [compiler, *COMMON_FLAGS, *flags, "-shared", "-fPIC", "-x", "c", "-", "-lm"]
    result = subprocess.run([*command, "-o", path], input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return str(path)


class Runtime:
    """The wrappers of wrappers.h, for one type on one target."""

    def __init__(self, target, tag, directory):
        flags = cpu_flags(target.compiler, target.cpu)
        if flags is None:
            pytest.skip(f"cannot run {target} here")
        self.tag, self.dtype, self.lanes = tag, dtype_of(tag), target.lanes
        lines = ['#include "tegrad.h"', f"#define TESTED {tag}"]
        lines += [f"#define TESTED_IS_FLOAT {int(tag in FLOATS)}", f"#define WIDTH {tag[1:]}"]
        lines.append(f"#define WRAP_FLOAT_PRIMITIVES {FLOAT_WRAPPERS}")
        for lanes in (1, *self.lanes):
            if lanes > 1:
                lines += [f"#define TG_LANES {lanes}", '#include "vector.h"']
            lines += [f"#define LANES {lanes}", f'#include "{HERE}/wrappers.h"', "#undef LANES"]
        path = directory / f"{target}-{tag}.so"
        self._ffi = cffi.FFI()
        self._library = self._ffi.dlopen(
            build(target.compiler, flags + target.flags, "\n".join(lines), path)
        )

    def call(self, op, lanes, *arguments):
        """Call one wrapper, on up to three arrays or addresses, then an output and a number."""
        name = f"wrap_{op}_{lanes}"
        self._ffi.cdef(f"void {name}(void *, void *, void *, void *, int64_t);", override=True)
        *inputs, output, number = arguments
        buffers = [*inputs, *[0] * (3 - len(inputs)), output]
        addresses = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in buffers]
        getattr(self._library, name)(*(self._ffi.cast("void *", x) for x in addresses), number)

    def map(self, op, *inputs, dtype=None, scalar=True):
        """Apply an element-wise function, and check that every count of lanes gives these bits."""
        count = len(inputs[0])
        padded = [np.resize(x, count + -count % max(ALL_LANES)) for x in inputs]
        results = []
        for lanes in (1, *self.lanes) if scalar else self.lanes:
            output = np.empty(len(padded[0]), dtype or self.dtype)
            self.call(op, lanes, *padded, output, len(output))
            results.append(output[:count])
        for result in results[1:]:
            self.assert_same(result, results[0])
        return results[0]

    @staticmethod
    def assert_same(actual, expected):
        """Equal values and signs of zero. Any NaN equals any other."""
        np.testing.assert_array_equal(actual, expected, strict=True)
        if actual.dtype.kind == "f":
            zeros = actual == 0
            np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))

    def edge_values(self, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            info = np.finfo(dtype)
            sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.1, 0.5, 1, 1.5, 2, 2.5, 3]
            sizes += [7, 1000, 0.5 / info.eps + 0.5, 1 / info.eps + 1, info.max, np.inf, np.nan]
            return np.array(sizes + [-float(size) for size in sizes], dtype)
        info = np.iinfo(dtype)
        values = [*range(-3, 8), info.bits - 1, info.bits, info.bits + 1, -info.bits, 100]
        values += [info.min, info.min + 1, info.max // 2 + 1, info.max - 1, info.max]
        return np.array([value for value in values if value >= info.min], dtype)

    def edge_pairs(self):
        return [grid.ravel() for grid in np.meshgrid(self.edge_values(), self.edge_values())]


def pytest_generate_tests(metafunc):
    """Run a test that takes `runtime`, `floats` or `integers` on each fitting target and type."""
    for name, tags in (("runtime", FLOATS + INTEGERS), ("floats", FLOATS), ("integers", INTEGERS)):
        if name in metafunc.fixturenames:
            cases = [
                pytest.param((target, tag), id=f"{target}-{tag}", marks=marks)
                for targets, marks in (
                    (QUICK_TARGETS, ()),
                    (THOROUGH_TARGETS, pytest.mark.sanitize),
                )
                for target in targets
                for tag in target.tags
                if tag in tags
            ]
            metafunc.parametrize(name, cases, indirect=True)


@pytest.fixture(scope="session")
def load_runtime(tmp_path_factory):
    return functools.cache(functools.partial(Runtime, directory=tmp_path_factory.mktemp("csrc")))


@pytest.fixture
def runtime(request, load_runtime):
    with np.errstate(all="ignore"):
        yield load_runtime(*request.param)


@pytest.fixture
def floats(request, load_runtime):
    with np.errstate(all="ignore"):
        yield load_runtime(*request.param)


@pytest.fixture
def integers(request, load_runtime):
    with np.errstate(all="ignore"):
        yield load_runtime(*request.param)


@pytest.fixture
def compile_c(tmp_path):
    """Compile a source for the baseline CPU, and load the declared functions."""

    def load(source, declarations):
        ffi = cffi.FFI()
        ffi.cdef(declarations)
        return ffi.dlopen(build("cc", (), source, tmp_path / "library.so"))

    return load
