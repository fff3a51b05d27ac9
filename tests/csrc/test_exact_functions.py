"""The element-wise functions that have one right answer, against NumPy."""

import numpy as np
import pytest

HALVES = np.arange(1 << 16, dtype=np.uint16)


@pytest.mark.parametrize("name", ["abs", "sign"])
def test_unary(runtime, name):
    x = runtime.edge_values()
    runtime.assert_same(runtime.map(name, x), getattr(np, name)(x))


@pytest.mark.parametrize(("name", "meaning"), [("max", np.maximum), ("min", np.minimum)])
def test_extremes_pass_nan_on(runtime, name, meaning):
    a, b = runtime.edge_pairs()
    np.testing.assert_array_equal(runtime.map(name, a, b), meaning(a, b))


@pytest.mark.parametrize(("name", "meaning"), [("floordiv", np.floor_divide), ("mod", np.mod)])
def test_division_floors(runtime, name, meaning):
    a, b = runtime.edge_pairs()
    runtime.assert_same(runtime.map(name, a, b), meaning(a, b))


@pytest.mark.parametrize(("name", "meaning"), [("shl", np.left_shift), ("shr", np.right_shift)])
def test_shifts_by_any_count(integers, name, meaning):
    a, b = integers.edge_pairs()
    integers.assert_same(integers.map(name, a, b), meaning(a, b))


def test_integer_power_wraps(integers):
    a, b = integers.edge_pairs()
    inverse = np.where((a == 1) | (a == -1), a ** (b & 1), 0)
    expected = np.where(b < 0, inverse, a ** np.maximum(b, 0))
    integers.assert_same(integers.map("power", a, b), expected)


@pytest.mark.parametrize(("tag", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_casts_truncate_or_give_the_least_integer(integers, tag, dtype):
    info = np.iinfo(integers.dtype)
    ends = np.array([info.min - 1, info.min, info.max, info.max + 1], dtype)
    neighbours = [np.nextafter(ends, dtype(limit)) for limit in (-np.inf, np.inf)]
    x = np.concatenate([integers.edge_values(dtype), ends, *neighbours])
    expected = [
        int(value) if np.isfinite(value) and info.min <= int(value) <= info.max else info.min
        for value in x
    ]
    integers.assert_same(integers.map(f"from_{tag}", x), np.array(expected, integers.dtype))


@pytest.mark.parametrize("name", ["floor", "ceil", "trunc", "round", "sqrt"])
def test_rounding(floats, name):
    x = np.concatenate([floats.edge_values(), np.arange(-4, 4, 0.25, floats.dtype)])
    floats.assert_same(floats.map(name, x), getattr(np, name)(x))


def test_mulz_is_zero_whatever_the_other_factor(floats):
    a, b = floats.edge_pairs()
    floats.assert_same(floats.map("mulz", a, b), np.where(a == 0, 0, a * b))


def test_fma_is_fused_everywhere_or_nowhere(floats):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 256)).astype(floats.dtype)
    c = -(a * b)
    residue = floats.map("fma", a, b, c)
    assert abs(residue).max() <= np.finfo(floats.dtype).eps
    floats.assert_same(floats.map("fma_if", a, b, c, scalar=False), np.where(a < b, residue, c))


def test_every_half_widens(floats):
    actual = floats.map("from_half", HALVES, dtype=np.float32)
    floats.assert_same(actual, HALVES.view(np.float16).astype(np.float32))


def test_halves_round_once_to_even(floats):
    exact = np.append(
        HALVES[:0x7C00].view(np.float16).astype(floats.dtype), floats.dtype.type(65536)
    )
    ties = (exact[1:] + exact[:-1]) / 2
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = np.concatenate([x, -x, floats.edge_values()])
    actual = floats.map("to_half", x, dtype=np.uint16).view(np.float16)
    floats.assert_same(actual, x.astype(np.float16))


def test_bfloats_widen_and_round_once_to_even(floats):
    wide = (HALVES.astype(np.uint32) << 16).view(np.float32)
    floats.assert_same(floats.map("from_bfloat", HALVES, dtype=np.float32), wide)
    rounded = floats.map("to_bfloat", wide.astype(floats.dtype), dtype=np.uint16)
    floats.assert_same((rounded.astype(np.uint32) << 16).view(np.float32), wide)
    below = HALVES[0x100:0x7F7F]  # normal numbers
    ties = (wide[below] / 2 + wide[below + 1] / 2).astype(floats.dtype)
    sides = [(np.nextafter(ties, 0), 0), (ties, below & 1), (np.nextafter(ties, np.inf), 1)]
    for x, step in sides:
        floats.assert_same(floats.map("to_bfloat", x, dtype=np.uint16), below + step)
