"""Users' gradient rules under forward mode, pickling and nested differentiation."""

import pickle

import numpy as np
import pytest

import autodiff
import lowering
import te
from autodiff.linearity import nonlinear_heads
from autodiff.reverse import pullback
from te import ops
from te.ir.graph import placeholders_of
from te.transforms.batching import vectorise
from tests.autodiff.checking import gradient_at, inputs_like, reduced

X = [0.5, -1.0, 2.0, 3.0]
added = te.comm_reducer(lambda a, b: a + b, lambda dtype: te.const(0, dtype))

NOT_LINEAR = {
    "sign": lambda g, x: te.sign(g),
    "abs": lambda g, x: te.abs(g),
    "clip": lambda g, x: ops.clip(g, -1, 1),
    "constant": lambda g, x: x,
    "affine": lambda g, x: g + 0.1 * x,
    "stopped": lambda g, x: te.stop_gradient(g),
    "partly stopped": lambda g, x: g + te.stop_gradient(g),
    "compared": lambda g, x: te.if_then_else(g > 0, x, 0),
    "rounded": lambda g, x: g + g.astype("int32"),
    "padded with ones": lambda g, x: te.if_then_else(x > 0, g, 1),
    "tests another element": lambda g, x: te.if_then_else(g != 0, ops.roll(g, 1, 0), 0),
    "sorted": lambda g, x: ops.take(x, ops.argsort(g)),
    "recurrent": lambda g, x: te.scan((4,), lambda s, i: s[i - 1] + g[i], init=1.0),
}
LINEAR = {
    "scaled": lambda g, x: -g * x / te.exp(x),
    "zero": lambda g, x: x * 0,
    "none": lambda g, x: None,
    "masked": lambda g, x: te.if_then_else(x > 0, g, 0),
    "centred": lambda g, x: g - ops.mean(g) + te.const(np.zeros(4)),
    "stopped factor": lambda g, x: g * te.stop_gradient(x),
    "zeros kept from NaN": lambda g, x: te.if_then_else(g == 0, 0, g / x),
    "gathered": lambda g, x: ops.take(g, ops.argsort(x)),
    "recurrent": lambda g, x: te.scan((4,), lambda s, i: s[i - 1] * x[i] + g[i]),
    "user's sum": lambda g, x: x * reduced(added, g),
    "differentiated": lambda g, x: autodiff.differentiate(ops.softmax(x) * ops.max(x), x, g)[0],
}


def with_rule(x, function):
    return te.custom_gradient(x * 1, [x], lambda t, deps, head: [function(head, deps[0])])


@pytest.mark.parametrize("name", NOT_LINEAR)
def test_forward_mode_refuses(name):
    x, _ = inputs_like(x=X)
    with pytest.raises(ValueError, match="is not linear in its head"):
        autodiff.jvp(te.sin(with_rule(x, NOT_LINEAR[name])), x, x)


@pytest.mark.parametrize("name", LINEAR)
def test_forward_mode_transposes(name):
    x, v, feed = inputs_like(x=X, v=[1.0, 0.0, -3.0, 2.0])
    y, head = te.sin(with_rule(x, LINEAR[name])), np.array([2.0, 3.0, 0.0, -1.0])
    forward = te.evaluate(autodiff.jvp(y, x, v), feed) @ head
    assert forward == pytest.approx(gradient_at(y, x, feed, head) @ feed[v])


def test_derived_gradients_are_linear():
    x, w, _ = inputs_like(x=np.ones((4, 4)), w=np.ones((4, 4)))
    hidden = te.if_then_else(x > 0, te.sqrt(x), 0) @ w
    outputs = [ops.prod(hidden, 0), ops.logsumexp(hidden), ops.cumsum(ops.relu(hidden), 0)]
    heads = [output.like() for output in outputs]
    assert nonlinear_heads(pullback(outputs, [x, w], heads), heads) == []


def scaled_by_result(t, deps, head):
    return [head * te.cos(t) * deps[0]]


def ruled(t, state):
    return te.custom_gradient(te.round(state * (t + 2)), [state], scaled_by_result)


def last(steps, body, start):
    return ops.take(te.iterate(steps, body, start), steps - 1, axis=0)


def mapped(x):
    row = te.placeholder((2,), "float64")
    return vectorise([last(2, ruled, row)], {row: ops.reshape(x, (2, 2))}, row.extents[0])[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: last(3, ruled, x),
        lambda x: last(2, lambda t, s: last(2, ruled, te.sin(s)), x),
        mapped,
        lambda x: autodiff.differentiate(with_rule(x, lambda g, x: ruled(0, g * x)), x)[0],
    ],
)
def test_a_batched_rule_survives_pickling(function):
    x, feed = inputs_like(x=X)
    y = function(x)
    expected = gradient_at(y, x, feed)
    for _ in range(2):
        x, y = pickle.loads(pickle.dumps((x, y)))
    assert placeholders_of([y]) == [x] and expected.any()
    np.testing.assert_allclose(gradient_at(y, x, {x: X}), expected)


def test_a_recurrence_with_a_local_rule_still_pickles():
    x, _ = inputs_like(x=X)
    y = te.iterate(2, lambda t, s: with_rule(s, lambda g, x: g), x)
    x, y = pickle.loads(pickle.dumps((x, y)))
    assert te.evaluate(y, {x: X}).tolist() == [X, X]
    with pytest.raises(ValueError, match="left behind"):
        autodiff.differentiate(y, x)


def test_a_rule_that_differentiates_an_inner_loop_with_checked_reads():
    x, at, feed = inputs_like(x=X, at=np.array([2, 0, 3, 3]))

    def inner(u):
        return last(2, lambda t, s: te.sin(te.compute(s.shape, lambda i: s[at[i]])), u)

    def rerun(y, deps, head):
        return list(autodiff.differentiate(inner(deps[0]), deps, head))

    y = last(2, lambda t, u: te.custom_gradient(inner(u), [u], rerun), x)
    kernel = lowering.build(autodiff.differentiate(y, x, x)[0], [x, at])
    expected = gradient_at(last(2, lambda t, u: inner(u), x), x, feed, X)
    np.testing.assert_allclose(kernel(*feed.values()), expected)
    with pytest.raises(IndexError):
        kernel(feed[x], feed[at] + 1)
