"""Promotion is NumPy 2's, except that integers and scalars never widen a float."""

import itertools
import operator

import numpy as np
import pytest

import te
from te.core import dtypes
from tests.te.helpers import assert_equal, computed, constants

WHOLE = (*dtypes.INTEGERS, "bool")


def element(dtype):
    return te.placeholder((), dtype)[()]


def stored(expr):
    return te.compute((), lambda: expr).dtype


def test_pairs_of_dtypes():
    for a, b in itertools.product(dtypes.ALL, repeat=2):
        floats = [dtype for dtype in (a, b) if dtype in dtypes.FLOATS]
        if "bfloat16" in floats:  # which NumPy cannot promote
            expected = {"float16": "float32"}.get(max(floats), max(floats))
        else:
            expected = np.result_type(*(floats or (a, b))).name
        for function in (operator.mul, te.max, lambda u, v: te.if_then_else(u > v, u, v)):
            assert stored(function(element(a), element(b))) == expected, (a, b)


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_scalars_and_indices_never_widen_a_float(dtype):
    for other in (2, 0.1, True, np.float64(0.1), np.int64(2), te.var("n"), te.sin(0.1 * te.var())):
        assert stored(element(dtype) * other) == stored(other + element(dtype)) == dtype
    assert stored(element(dtype) * te.const(0.1, "float64")) == "float64"


@pytest.mark.parametrize("dtype", WHOLE)
def test_integers_with_numbers(dtype):
    x, holding = element(dtype), "float64" if dtypes.ITEM_SIZE[dtype] >= 4 else "float32"
    assert stored(x + 1) == (np.ones(1, dtype) + 1).dtype
    assert stored(x * np.uint16(2)) == np.result_type(dtype, "uint16")
    assert stored(x / 2) == stored(x * 0.5) == stored(te.exp(x)) == holding
    assert stored(te.floor(x)) == stored(te.abs(x)) == dtype


def test_a_float_made_of_integers_is_computed_in_float64():
    (one,) = constants(1.0)
    angles = 0.1 * (np.arange(4) + 10**9)
    assert_equal(computed((4,), lambda i: te.sin(0.1 * (i + 10**9)) * one), np.sin(angles))
    assert_equal(computed((4,), lambda i: te.sin(0.1 * (i + 10**9))), np.sin(angles), "float32")


def test_float16_is_rounded_when_stored_and_when_cast():
    (x,) = constants([2048], dtype="float16")
    assert_equal(computed((1,), lambda i: x[i] + 1 + 1), [2050], "float16")
    assert_equal(computed((1,), lambda i: (x[i] + 1).astype("float16") + 1), [2048], "float16")
    assert_equal(te.evaluate(x + 1 + 1, {}), [2048], "float16")
    assert computed((), lambda: te.const([0.1], "float16")[0] == 0.1)


def test_narrow_integers_wrap_around():
    (x,) = constants([0, 200], dtype="uint8")
    assert_equal(computed((2,), lambda i: (x[i] - 1) * 2), [254, 142], "uint8")
    assert_equal(computed((2,), lambda i: (x[i] + 100).astype("int64")), [100, 44])


def test_a_number_chosen_by_a_condition_does_not_wrap_around():
    x, mask = constants(np.uint8([200]), [True])
    assert_equal(computed((1,), lambda i: te.if_then_else(mask[i], 1000, 0) + x[i]), [1200])
    assert_equal(computed((1,), lambda i: mask[i] * 1000 + x[i]), [1200])


@pytest.mark.parametrize(
    "compare", [operator.lt, operator.le, operator.eq, operator.ne, operator.gt]
)
def test_integers_compare_exactly_across_types(compare):
    signed, unsigned = np.array([-1, 0, 2**63 - 1]), np.uint64([0, 2**63 - 1, 2**63, 2**64 - 1])
    a, b, c = constants(signed, unsigned, np.uint8([0, 255]))
    assert_equal(
        computed((3, 4), lambda i, j: compare(a[i], b[j])), compare(signed[:, None], unsigned)
    )
    for number in (-1, 256, 2**63):
        for x in (a, b, c):
            actual = computed(x.shape, lambda i, x=x, number=number: compare(x[i], number))
            assert_equal(actual, [compare(value, number) for value in x.data.tolist()])


def test_booleans():
    p, q = np.array([True, True, False, False]), np.array([True, False, True, False])
    a, b = constants(p, q)
    for function in (operator.add, operator.mul, operator.xor, operator.lt, lambda u, v: ~u | v):
        assert_equal(computed((4,), lambda i, f=function: f(a[i], b[i])), function(p, q))


@pytest.mark.parametrize("target", dtypes.ALL)
def test_casts(target):
    values = np.array([0, 0.4, 1, 2.7, 100])
    (x,) = constants(values)
    assert_equal(computed((5,), lambda i: x[i].astype(target)), values.astype(target))
