"""Every operation on every dtype gives NumPy's result at its edges, in scalars and in vectors."""

import operator

import ml_dtypes
import numpy as np
import pytest

import te
from tests.lowering.harness import EAGER, PLAIN, Call

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
QUICK = ("int8", "int32", "int64", "uint16")
FLOATS = ["float16", "float32", "float64", "bfloat16"]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne]
ARITHMETIC = [operator.add, operator.mul, te.max, te.min]
DIVISIONS = [operator.sub, operator.floordiv, operator.mod]
BITWISE = [operator.and_, operator.or_, operator.xor]


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True] * 3)
    if dtype in FLOATS:
        most = ml_dtypes.finfo(dtype).max
        return np.array([0, -0.0, 1, -1, 2.5, -7, most, np.inf, -np.inf, np.nan, 300], dtype)
    least, most, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    small = np.array([0, 1, -1, 2, 7, -7, bits - 1, bits, 100]).astype(dtype)
    return np.concatenate([small, np.array([least, most], dtype)])


def check_on_pairs(dtype, bodies, *targets):
    """Each body makes tensors from two that hold every pair of edge values."""
    arrays = [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))]
    inputs = [te.placeholder(arrays[0].shape, dtype, name) for name in "ab"]
    Call(list(bodies(*inputs)), inputs, arrays).check_on(*targets)


def elementwise(a, b, function):
    return te.compute(a.shape, lambda i: tuple(function(a[i], b[i])))


def reductions(a, b):
    j = te.reduce_axis((0, 19), "j")
    for reducer in te.sum, te.max, te.min:
        yield te.compute((17,), lambda i, f=reducer: f(a[i + j], axis=j, where=a[i + j] != b[j]))
    for kind in "max", "min":
        yield te.scatter((5,), a.shape, lambda i: ((i * i % 5,), a[i], b[i] != 0), kind)


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(d, marks=[] if d in QUICK else [pytest.mark.sanitize]) for d in INTEGERS],
)
def test_integers_wrap_and_never_trap(dtype):
    least, most = (te.const(limit, dtype) for limit in edges(dtype)[-2:].tolist())
    binary = COMPARISONS + ARITHMETIC + DIVISIONS + BITWISE + [operator.lshift, operator.rshift]

    def values(x, y):
        yield from (function(x, y) for function in binary)
        yield from (-x, ~x, te.abs(x), te.sign(x), x // 4, x % 4, x // 7, x % 7)
        yield from ((x + most).astype("float64"), (x - least).astype("float64"), x * y < x)
        yield from (x.astype(other) for other in ("bool", "int8", "uint64", "float32"))

    def bodies(a, b):
        return [*elementwise(a, b, values), *reductions(a, b)]

    check_on_pairs(dtype, bodies, PLAIN, EAGER[INTEGERS.index(dtype) % 3])


def test_booleans_are_stored_as_0_and_1():
    def values(x, y):
        yield from (function(x, y) for function in COMPARISONS + ARITHMETIC + BITWISE)
        yield from (~x, te.if_then_else(x, y, ~y), x.astype("int8"), x.astype("float16"))

    def bodies(a, b):
        return [*elementwise(a, b, values), *reductions(a, b)]

    check_on_pairs("bool", bodies, PLAIN, *EAGER[:2])


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_infinities_and_zeros_pass_through(dtype):
    def values(x, y):
        yield from (function(x, y) for function in COMPARISONS + ARITHMETIC + DIVISIONS)
        yield from (x / y, 1 / -x, 1 / (x * 0), te.isnan(x), ~(x < y), te.if_then_else(x < y, x, y))
        yield from (x.astype(other) for other in ["bool", "int32", "int64", *FLOATS])

    def bodies(a, b):
        return [*elementwise(a, b, values), *list(reductions(a, b))[1:]]

    check_on_pairs(dtype, bodies, PLAIN, EAGER[FLOATS.index(dtype) % 3])
