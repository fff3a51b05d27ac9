"""A branch that is not taken adds nothing, and an adjoint that is merely 0 is not such a branch."""

import numpy as np
import pytest

import autodiff
import te
from te import ops
from tests.autodiff.checking import gradient_at, inputs_like
from tests.lowering.harness import EAGER, PLAIN, kernel_for, normal, with_gradients

LAYERS = {
    "matmul": ((13, 21), (21, 35), ops.matmul),
    "two layers": ((13, 21), (21, 21), lambda a, w: te.tanh(a @ w) @ w),
    "convolution": ((5, 3, 9, 18), (4, 3, 3, 3), lambda a, w: ops.conv2d(a, w, padding=1)),
    "strided": ((5, 3, 9, 18), (4, 3, 3, 3), lambda a, w: ops.conv2d(a, w, stride=2)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_discarded_row_never_reaches_a_gradient(name):
    *shapes, layer = LAYERS[name]
    a, w = (te.placeholder(shape, name=n) for shape, n in zip(shapes, "aw", strict=True))
    y = layer(a, w)
    keep = te.placeholder((a.shape[0], *[1] * (y.ndim - 1)), "bool", "keep")
    outputs, inputs = with_gradients([te.if_then_else(keep, y, 0)], [a, w, keep])
    clean, weights, head = normal(a), normal(w), normal(inputs[-1])
    kept, dirty = np.arange(len(clean)) % 3 > 0, clean.copy()
    dirty[0], dirty[3] = np.nan, np.inf
    for target in (PLAIN, EAGER[len(name) % 3]):
        kernel = kernel_for(target, outputs, inputs)
        expected = kernel(clean, weights, kept.reshape(keep.shape), head)
        actual = kernel(dirty, weights, kept.reshape(keep.shape), head)
        for got, wanted in zip(actual, expected, strict=True):
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-4)
        assert np.isnan(kernel(dirty, weights, np.ones(keep.shape, bool), head)[2]).any()


def summed_twice(t):
    return te.iterate(2, lambda step, state: state + t, ops.zeros_like(t))


# Each is the identity at 0, by way of an infinite slope and then a zero one.
IDENTITIES = {
    "square of a root": lambda x: te.sqrt(x) * te.sqrt(x),
    "power": lambda x: (x ** (1 / 3)) ** 3,
    "exp of log": lambda x: te.exp(te.log(x)),
    "reciprocal": lambda x: 1 / (1 / x),
}
DISCARDS = {
    "branch": lambda y: te.if_then_else(te.const([True, False]), y, 0),
    "slice": lambda y: ops.take(y, 0, axis=0),
    "gather": lambda y: ops.take(y, te.const([0, 0]), axis=0),
    "maximum": lambda y: te.max(y, te.const([-1.0, 9.0])),
    "recurrence": lambda y: ops.take(summed_twice(y), 0, axis=1),
    "product": lambda y: ops.take(ops.reshape(y, (2, 1)) @ te.const([[1.0, 2.0]]), 0, axis=0),
}


@pytest.mark.parametrize("discard", DISCARDS)
@pytest.mark.parametrize("identity", IDENTITIES)
def test_a_zero_on_the_path_taken_hides_no_infinite_slope(identity, discard):
    x, feed = inputs_like(x=[0.0, 0.0])
    taken, discarded = gradient_at(DISCARDS[discard](IDENTITIES[identity](x)), x, feed)
    assert np.isnan(taken) and discarded == 0


def test_the_same_holds_within_one_expression():
    x, w, feed = inputs_like(x=[0.0, 0.0], w=[[0.0, 0.0], [-1.0, -1.0]])
    k = te.reduce_axis((0, 2))
    y = te.compute((2,), lambda i: te.sum(te.sqrt(x[i]) * w[i, k], axis=k, where=w[i, k] >= 0))
    taken, discarded = gradient_at(y, x, feed)
    assert np.isnan(taken) and discarded == 0


def test_a_slope_that_is_finite_needs_no_count_of_paths():
    x, g = te.placeholder((4, 5), name="x"), te.placeholder((4, 5), name="g")
    y = ops.relu(ops.softmax(ops.layer_norm(x)) - 0.1)
    assert "!= 0" not in te.pretty(autodiff.differentiate(y, [x], g))
