"""Operators on more than 2^31 elements, forward and gradient. Each needs under 20 GB.

Every kernel has one result, and every answer depends on the last elements, whose positions do not
fit in 32 bits.
"""

import numpy as np
import pytest

import autodiff
import lowering
import te
from te import ops

pytestmark = pytest.mark.large

SHAPE = (2, 2**30 + 3)
COUNT = SHAPE[0] * SHAPE[1]
CHUNK = 2**24


def filled(value, dtype, last=()):
    array = np.full(SHAPE, value, dtype)
    array.reshape(-1)[COUNT - len(last) :] = last
    return array


def assert_filled(array, value, last=()):
    flat = array.reshape(-1)
    assert flat.size == COUNT
    body, tail = flat[: COUNT - len(last)], flat[COUNT - len(last) :]
    assert tail.tolist() == list(last)
    # As bits, which NumPy compares much faster than float16.
    bits = np.dtype(f"u{flat.itemsize}")
    wanted = np.array(value, flat.dtype).view(bits)
    for start in range(0, len(body), CHUNK):
        assert (body[start : start + CHUNK].view(bits) == wanted).all()


def forward(function, *arrays):
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    return lowering.build(function(*inputs), inputs)(*arrays)


def gradient(function, dtype, head, *, x=None, others=()):
    """By the first input, whose values are needed only if the gradient reads them."""
    arrays = [*others, np.asarray(head, dtype)]
    *rest, g = [te.placeholder(array.shape, array.dtype) for array in arrays]
    first = te.placeholder(SHAPE, dtype)
    (dx,) = autodiff.differentiate(function(first, *rest), [first], head=g)
    unread = np.empty(SHAPE, dtype) if x is None else x  # untouched pages take no memory
    return lowering.build(dx, [first, *rest, g])(unread, *arrays)


def test_ravel():
    result = forward(ops.ravel, filled(1, "int8", [2, 3]))
    assert result.shape == (COUNT,)
    assert_filled(result, 1, [2, 3])


def test_ravel_gradient():
    result = gradient(ops.ravel, "float16", filled(1, "float16", [2, 3]).reshape(-1))
    assert result.shape == SHAPE
    assert_filled(result, 1, [2, 3])


def test_mean():
    x = filled(0.1, "float32", [2**27])
    expected = (float(x[0, 0]) * (COUNT - 1) + 2**27) / COUNT
    assert forward(ops.mean, x) == pytest.approx(expected, rel=1e-5)


def test_mean_gradient():
    result = gradient(ops.mean, "float32", 3)
    assert result[-1, -1] == pytest.approx(3 / COUNT, rel=1e-5)
    assert_filled(result, result[-1, -1])


def middle_at_the_end(below):
    """`below` ones, then nines, and last the two elements that come between them in order."""
    x = filled(9, "float16", [4, 2])
    x.reshape(-1)[:below] = 1
    return x


@pytest.mark.parametrize(
    ("function", "fraction"), [(ops.median, 0.5), (lambda x: ops.percentile(x, 25), 0.25)]
)
def test_selection_and_its_gradient(function, fraction):
    below, weight = divmod(fraction * (COUNT - 1), 1)
    x = middle_at_the_end(int(below))
    assert forward(function, x) == 2 + 2 * weight
    assert_filled(gradient(function, "float16", 1, x=x), 0, [weight, 1 - weight])


def test_where_with_tensor_branches():
    mask = filled(True, "bool", [False, True])
    assert_filled(forward(ops.where, mask, filled(1, "int8", [5]), filled(2, "int8")), 1, [2, 5])


def test_where_with_scalar_branches():
    mask = filled(True, "bool", [False])
    result = forward(lambda mask, x: ops.where(mask, x, -1), mask, filled(3, "int8"))
    assert_filled(result, 3, [-1])
    del result
    assert_filled(forward(lambda mask: ops.where(mask, 0.5, 2.0), mask), 0.5, [2])


@pytest.mark.parametrize("other", ["tensor", "scalar"])
def test_where_gradient(other):
    def function(x, mask, *branch):
        return ops.where(mask, x, *branch or [0.5])

    others = [filled(True, "bool", [False, True])]
    others += [np.empty(SHAPE, "float16")] if other == "tensor" else []
    result = gradient(function, "float16", filled(2, "float16", [7]), others=others)
    assert_filled(result, 2, [0, 7])


def test_flatnonzero_with_a_hit_in_the_last_position():
    x = filled(0, "int8", [1])
    x[0, 5] = -1
    assert forward(ops.flatnonzero, x).tolist() == [5, COUNT - 1]
    assert forward(lambda x: ops.flatnonzero(x, 3), x).tolist() == [5, COUNT - 1, -1]


def test_flatnonzero_gradient():
    assert_filled(gradient(lambda x: ops.flatnonzero(x, 2), "float16", [1, 1]), 0)
