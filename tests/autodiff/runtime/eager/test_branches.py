"""A branch that is not taken adds nothing, however many recorded steps lie before it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import te
from autodiff import tensor
from te import ops

NAN = np.nan


@autodiff.custom_op(symbolic={"x": 0})
def root_and_more(x):
    return ops.argmax(x), te.sqrt(x), te.log(x)


def two_branches(x):
    root = te.sqrt(x)
    return te.if_then_else(x > 3, root, 0) + te.if_then_else((x > 0) & (x < 3), root, 0)


SLOPES = {
    "nested": (lambda x: ops.where(x > 0, te.exp(te.log(x)) * 2, x), [1, 1, 2, 2]),
    "two branches": (two_branches, [0, 0, 0.5, 0.25]),
    "not picked": (lambda x: te.sqrt(x)[2:], [0, 0, 0.5, 0.25]),
    "one of several outputs": (lambda x: ops.where(x > 0, root_and_more(x)[2], 0), [0, 0, 1, 0.25]),
    "taken elsewhere": (
        lambda x: (r := te.sqrt(x)) + ops.where(x > 0, r, 0),
        [NAN, np.inf, 1, 0.5],
    ),
    "zero behind a branch": (
        lambda x: ops.where(x >= 0, te.sqrt(x) ** 2, 0),
        [0, NAN, 1, 1],
    ),
    "merely zero": (lambda x: te.sqrt(x) * np.zeros(4), [NAN, NAN, 0, 0]),
}


@pytest.mark.parametrize("name", SLOPES)
def test_slopes(name):
    function, expected = SLOPES[name]
    x = tensor([-1, 0, 1, 4], "float64")
    function(x).backward()
    assert_allclose(x.grad, expected)


def masked_layers(a, w, keep):
    return ops.where(keep, te.tanh(te.exp(a @ w) @ w), 0)


def test_a_discarded_row_of_a_product_adds_nothing():
    rows, weights = np.array([[0.1, 0.2], [NAN, np.inf]]), np.array([[0.1, 0.3], [-0.2, 0.1]])
    keep, a, w = np.array([[True], [False]]), tensor(rows), tensor(weights)
    masked_layers(a, w, keep).backward()
    _, pullback = autodiff.custom_op(masked_layers).vjp(
        np.nan_to_num(rows, posinf=0), weights, keep
    )
    assert_allclose(a.grad, pullback(1)[0])
    assert_allclose(w.grad, pullback(1)[1])


def test_a_long_record_needs_no_more_kernels_than_a_short_one(builds):
    counts = []
    for steps in (2, 300):
        x = tensor([-1.0, 4.0, 16.0, -2.0, 1.0])
        y = root = te.sqrt(x)
        for _ in range(steps):
            y = y + 1.5
        ops.where(x > 0, y, 0).backward()
        assert_array_equal(x.grad, [0, 0.25, 0.125, 0, 0.5])
        assert_array_equal(root.grad, [0, 1, 1, 0, 1])
        counts.append(len(builds))
    assert counts[0] == counts[1]
