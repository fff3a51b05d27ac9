"""The C routines give exactly what their NumPy meanings do."""

import shutil
import subprocess
from pathlib import Path

import cffi
import numpy as np
import pytest

from te.ir.routines import ROUTINES

TAGS = ("f16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64")
ARGUMENTS = {"argsort": (2, 1), "top": (2, 3), "select_ranks": (3, 2), "nonzero": (3, 3)}
FUNCTIONS = {f"{name}_{tag}": counts for name, counts in ARGUMENTS.items() for tag in TAGS}
FUNCTIONS["suppress_f64"] = (5, 2)
COUNTS = (0, 1, 2, 47, 48, 49, 257, 512, 513, 5000)  # around each threshold in the C
TRAP = ("-fsanitize=undefined,bounds", "-fsanitize-undefined-trap-on-error")
GUARD = 12345


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("cc", ()), id="cc"),
        pytest.param(("gcc", TRAP), id="gcc-ubsan", marks=pytest.mark.sanitize),
        pytest.param(("clang", TRAP), id="clang-ubsan", marks=pytest.mark.sanitize),
    ],
)
def agree(request, tmp_path_factory):
    """Check that one call in C gives NumPy's results, and writes nothing behind them."""
    compiler, flags = request.param
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    ffi, source = cffi.FFI(), '#include "tegrad.h"\n#include "routines.h"\n'
    for name, (arrays, numbers) in FUNCTIONS.items():
        types = ["void *"] * arrays + ["int64_t "] * numbers
        head = f"int call_{name}({', '.join(f'{t}a{k}' for k, t in enumerate(types))})"
        source += f"{head} {{ return tg_{name}({', '.join(f'a{k}' for k in range(len(types)))}); }}"
        ffi.cdef(f"{head};")
    path, csrc = tmp_path_factory.mktemp("routines") / "lib.so", Path(__file__).parents[2] / "csrc"
    command = [compiler, "-O2", "-Wall", "-Wextra", "-Werror", *flags, f"-I{csrc}", "-shared"]
    command += ["-fPIC", "-x", "c", "-", "-lm", "-o", path]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    library = ffi.dlopen(str(path))

    def check(name, operands, *parameters):
        expected = [np.asarray(x) for x in ROUTINES[name].numpy(*operands, *parameters)]
        results = [np.full(x.size + 1, GUARD).astype(x.dtype) for x in expected]
        tag = f"{operands[0].dtype.kind}{operands[0].itemsize * 8}"
        pointers = [ffi.cast("void *", x.ctypes.data) for x in (*operands, *results)]
        assert getattr(library, f"call_{name}_{tag}")(*pointers, *parameters) == 0
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(actual[:-1], wanted.ravel())
            assert actual[-1] == np.array(GUARD).astype(actual.dtype)

    return check


def rows_of(tag, nan=True):
    """Any bit patterns, few distinct values, extremes, neighbours, and one value throughout."""
    dtype, rng = np.dtype(f"{tag[0]}{int(tag[1:]) // 8}"), np.random.default_rng(0)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [0.0, info.smallest_subnormal, info.max, np.inf, *[np.nan] * nan]
        edges = np.array(edges + [-edge for edge in edges], dtype)
    else:
        edges = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    for count in COUNTS:
        patterns = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
        yield patterns if nan else np.where(patterns == patterns, patterns, dtype.type(1))
        yield rng.integers(0, 3, count).astype(dtype)
        yield rng.choice(edges, count)
        yield rng.integers(0, 100, count).astype(f"u{dtype.itemsize}").view(dtype)
        yield np.ones(count, dtype)


@pytest.mark.parametrize("tag", TAGS)
def test_sorting_is_stable_with_nan_greatest(agree, tag):
    for row in rows_of(tag):
        agree("argsort", [row], len(row))
        for wanted in (0, 1, 5, len(row) // 2, len(row), len(row) + 2):
            agree("top", [row], len(row), wanted, 0)
            agree("top", [row], len(row), wanted, 1)


@pytest.mark.parametrize("tag", TAGS)
def test_selection_finds_the_positions_of_a_stable_sort(agree, tag):
    for row in (*rows_of(tag, nan=False), *rows_of(tag)):
        n = len(row)
        for ranks in ([n // 2, n // 2 + 1], [n - 1, 0, -5, n + 5], np.linspace(0, n, 40), []):
            agree("select_ranks", [row, np.array(ranks, "int64")], n, len(ranks))


@pytest.mark.parametrize("tag", TAGS)
def test_nonzero_counts_nan_but_not_negative_zero(agree, tag):
    for row in rows_of(tag):
        for size in (0, 3, len(row), len(row) + 2):
            agree("nonzero", [row], len(row), size, 1)


@pytest.mark.parametrize("count", [0, 1, 60])
def test_suppression(agree, count):
    rng = np.random.default_rng(count)
    corners = rng.uniform(0, 1, (count, 2))
    sides = rng.uniform(-0.1, 1, (count, 2))
    rows = np.column_stack(
        [rng.integers(-1, 2, count), rng.random(count), corners, corners + sides]
    )
    for threshold in (0.0, 0.3, 1.0):
        for limit in (0, 7, count):
            agree("suppress", [rows, np.argsort(-rows[:, 1]), np.array(threshold)], count, limit)


def test_meanings_on_worked_examples():
    row = np.array([2.0, np.nan, 0.0, 2.0, -0.0])
    assert ROUTINES["argsort"].numpy(row, 5)[0].tolist() == [2, 4, 0, 3, 1]
    assert ROUTINES["top"].numpy(row, 5, 6, 1)[0].tolist() == [1, 0, 3, 2, 4, -1]
    assert ROUTINES["select_ranks"].numpy(row, np.array([0, 3]), 5, 2)[0].tolist() == [1, 1]
    assert ROUTINES["nonzero"].numpy(row, 5, 4, 1)[0].tolist() == [0, 1, 3, -1]
