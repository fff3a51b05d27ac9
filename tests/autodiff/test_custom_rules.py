"""`te.custom_gradient` and `override`."""

import numpy as np
import pytest

import autodiff
import te
from te.transforms.batching import vectorise
from tests.autodiff.checking import assert_close, assert_derivatives, gradient_at, inputs_like

X = np.array([0.3, -1.2, 2.6])


def straight_through(x):
    return te.custom_gradient(te.round(x), [x], lambda t, deps, head: [head])


def exp_by_rule(x):
    return te.custom_gradient(te.exp(te.stop_gradient(x)), [x], lambda t, deps, head: [head * t])


def scaled_by_rule(x, w):
    def rule(t, deps, head):
        return [head * deps[1], head * deps[0]]

    return te.custom_gradient(te.stop_gradient(x * w), [x, w], rule)


def test_a_rule_replaces_the_derivative_wherever_the_tensor_is_used():
    x, feed = inputs_like(x=X)
    rounded = straight_through(2 * x)
    y = rounded * rounded + te.sin(x)
    expected = 4 * np.round(2 * X) + np.cos(X)
    assert_close(gradient_at(y, x, feed), expected)
    assert_close(te.evaluate(autodiff.jvp(y, x, x), feed), expected * X)
    assert_close(te.evaluate(autodiff.differentiate(y, x)[0], feed), np.diag(expected))
    assert_close(gradient_at(autodiff.jvp(y, x, te.const(np.ones(3))), x, feed), 8 - np.sin(X))


def test_a_rule_that_reads_its_own_tensor_holds_at_higher_orders():
    x, feed = inputs_like(x=X)
    assert_derivatives([exp_by_rule(te.sin(x)) * x], [x], feed, order=3)


def test_a_rule_runs_once_with_the_whole_adjoint():
    x, feed = inputs_like(x=X)
    clipped = te.custom_gradient(x, [x], lambda t, deps, head: [te.min(head, 4)])
    assert_close(gradient_at(3 * clipped + 2 * clipped + x, x, feed), [5, 5, 5])


def test_a_rule_may_return_none_and_depend_on_integers():
    x, w, p, feed = inputs_like(x=X, w=X, p=np.arange(3))
    y = te.custom_gradient(x * w * p, [x, w, p], lambda t, deps, head: [head, None, None])
    assert_close(gradient_at(y, [x, w], feed), [np.ones(3), np.zeros(3)])


def test_a_rule_may_depend_on_what_its_tensor_does_not_read():
    x, w, feed = inputs_like(x=X, w=X)
    y = te.custom_gradient(te.stop_gradient(x), [te.sin(w)], lambda t, deps, head: [head])
    assert_close(gradient_at(y, w, feed), np.cos(X))


def test_a_rule_may_return_another_dtype():
    x, feed = inputs_like(x=X.astype("float16"))
    y = te.custom_gradient(x.astype("float64"), [x], lambda t, deps, head: [2 * head])
    np.testing.assert_array_equal(gradient_at(y, x, feed), np.float16([2, 2, 2]), strict=True)


@pytest.mark.parametrize("reverse", [False, True])
def test_rules_inside_iterate(reverse):
    x, w, feed = inputs_like(x=X, w=X[::-1] / 4)

    def body(t, a):
        return exp_by_rule(scaled_by_rule(te.sin(a), w)) * x[t] + exp_by_rule(w)

    assert_derivatives([te.iterate(3, body, x, reverse)], [x, w], feed)


def test_rules_inside_nested_iterates():
    x, w, feed = inputs_like(x=X, w=X[::-1] / 4)

    def outer(t, a):
        inner = te.iterate(2, lambda s, b: scaled_by_rule(te.sin(b + x[s + t]), w * a), a)
        return te.compute((3,), lambda i: inner[1, i] + inner[0, 2 - i])

    assert_derivatives([te.iterate(2, outer, x)], [x, w], feed)


def test_a_rule_inside_iterate_survives_a_batch_axis():
    x, batch, feed = inputs_like(x=X, batch=[X, X[::-1] / 2])
    y = te.iterate(3, lambda t, a: exp_by_rule(te.sin(a)) * x[t], x)
    assert_derivatives(vectorise([y], {x: batch}, batch.extents[0]), [batch], feed)


def test_a_rule_inside_iterate_keeps_its_index_checks():
    x, p, feed = inputs_like(x=X, p=np.array([0, 1, 3]))

    def rule(t, deps, head):
        return [te.compute((3,), lambda i: head[p[i]], "moved")]

    y = te.iterate(2, lambda t, a: te.custom_gradient(a, [a], rule), x)
    with pytest.raises(IndexError, match="moved reads"):
        gradient_at(y, x, feed)


def test_override_is_for_one_call():
    x, feed = inputs_like(x=X)
    middle = te.sin(x)
    y = middle * middle
    override = {middle: ([x], lambda t, deps, head: [-head])}
    assert_close(gradient_at(y, x, feed, override=override), -2 * np.sin(X))
    assert_close(gradient_at(y, x, feed), np.sin(2 * X))


def test_override_of_the_output_of_a_placeholder_and_of_a_rule():
    x, w, feed = inputs_like(x=X, w=X)
    y = straight_through(x)
    triple = lambda t, deps, head: [3 * head]  # noqa: E731
    assert_close(gradient_at(y, x, feed, override={y: ([x], triple)}), [3, 3, 3])
    assert_close(gradient_at(y, w, feed, override={x: ([w], triple)}), [3, 3, 3])


@pytest.mark.parametrize(
    "build",
    [
        lambda x: te.scan((3,), lambda out, i: out[i - 1] + x[i]),
        lambda x: te.iterate(3, lambda t, a: a + x[t], x[0]),
        lambda x: te.scatter((3,), (3,), lambda i: ((i // 2,), x[i]), init=x),
        lambda x: te.compute((3,), lambda i: (x[i] * x[0], x[i]))[0],
    ],
    ids=["scan", "iterate", "scatter", "tuple"],
)
def test_override_of_any_kind_of_stage(build):
    x, feed = inputs_like(x=X)
    middle = build(x)
    override = {middle: ([x], lambda t, deps, head: [5 * head])}
    assert_close(gradient_at(2 * middle, x, feed, [1, 2, 3], override=override), [10, 20, 30])


def test_a_rule_that_leaves_out_an_input_is_an_error():
    x, w, _ = inputs_like(x=X, w=X)
    y = te.custom_gradient(x * w, [x], lambda t, deps, head: [head])
    with pytest.raises(ValueError, match="mul depends on w, but its gradient rule covers only x"):
        autodiff.differentiate(y, [w])


def test_a_rule_that_is_not_linear_has_no_forward_mode():
    x, _ = inputs_like(x=X)
    for function in (lambda head: te.min(head, 1), lambda head: head * head):
        y = te.custom_gradient(x, [x], lambda t, deps, head, f=function: [f(head)])
        with pytest.raises(ValueError, match="is not linear in its head"):
            autodiff.jvp(y, x, x)


def test_malformed_rules():
    x, w, _ = inputs_like(x=X, w=[1])
    y = te.sin(x)

    def differentiate(rule):
        return autodiff.differentiate(te.custom_gradient(y, [x], rule), x)

    with pytest.raises(TypeError, match=r"rule of y must be a function \(t, deps, head\)"):
        differentiate(None)
    with pytest.raises(TypeError, match=r"rule of y must be a function \(t, deps, head\)"):
        differentiate(lambda head: [head])
    with pytest.raises(ValueError, match="each of its 1 dependencies, but returned 2"):
        differentiate(lambda t, deps, head: [head, head])
    with pytest.raises(ValueError, match=r"returned shape \(1,\) for x, which has shape \(3,\)"):
        differentiate(lambda t, deps, head: [w])
    for result in ([0.0], 0.0, x[0]):
        with pytest.raises(TypeError, match="must be te tensors"):
            differentiate(lambda t, deps, head, result=result: result)
    for override in ({y: lambda *_: []}, [y]):
        with pytest.raises(TypeError, match="override maps each tensor to a pair"):
            autodiff.differentiate(y, x, override=override)
    later = te.cos(x)
    with pytest.raises(ValueError, match="depends on later, which is defined after it"):
        autodiff.differentiate(y, x, override={y: ([later], lambda t, deps, head: [head])})
