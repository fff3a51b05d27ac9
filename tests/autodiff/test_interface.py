"""`differentiate` and `jvp`: heads, Jacobians, `.adjoints` and mistakes."""

import numpy as np
import pytest

import autodiff
import lowering
import te
from tests.autodiff.checking import assert_close, gradient_at, inputs_like, reduced

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=(2, 3)), RNG.normal(size=3)
JACOBIAN = (1 - np.tanh(W @ X) ** 2)[:, None] * W


@pytest.fixture
def layer():
    """(y, z, x, w, feed) with z = w @ x and y = tanh(z)."""
    w, x, feed = inputs_like(w=W, x=X)
    k = te.reduce_axis((0, 3))
    z = te.compute((2,), lambda i: te.sum(w[i, k] * x[k], axis=k), "z")
    return te.tanh(z), z, x, w, feed


def test_without_a_head_it_is_the_jacobian(layer):
    y, _, x, w, feed = layer
    dx, dw = autodiff.differentiate(y, [x, w])
    assert (dx.shape, dw.shape) == ((2, 3), (2, 2, 3))
    assert_close(te.evaluate(dx, feed), JACOBIAN)


@pytest.mark.parametrize("prefix", [(), (1,), (0,), (4,), (2, 3)])
def test_a_head_may_have_a_prefix(layer, prefix):
    y, _, x, _, feed = layer
    head, more = inputs_like(head=RNG.normal(size=(*prefix, 2)))
    (dx,) = autodiff.differentiate(y, [x], head)
    assert dx.shape == (*prefix, 3)
    assert_close(te.evaluate(dx, feed | more), more[head] @ JACOBIAN)


def test_symbolic_prefix_and_jacobian_of_a_recurrence():
    n, b = te.var("n"), te.var("b")
    x, head = te.placeholder((n,), "float64"), te.placeholder((b, n), "float64")
    y = te.scan((n,), lambda out, i: out[i - 1] + x[i])
    feed = {x: np.ones(4), head: RNG.normal(size=(3, 4))}
    lower = np.tril(np.ones((4, 4)))
    assert_close(te.evaluate(autodiff.differentiate(y, x)[0], feed), lower)
    assert_close(te.evaluate(autodiff.differentiate(y, x, head)[0], feed), feed[head] @ lower)


def test_forward_mode(layer):
    y, _, x, w, feed = layer
    u, v, more = inputs_like(u=RNG.normal(size=3), v=RNG.normal(size=(2, 3)))
    expected = JACOBIAN @ more[u] + (1 - np.tanh(W @ X) ** 2) * (more[v] @ X)
    assert_close(te.evaluate(autodiff.jvp(y, [x, w], [u, v]), feed | more), expected)


def test_a_head_that_depends_on_the_input_is_differentiated_too():
    x, feed = inputs_like(x=X)
    y = te.sin(x)
    (slope,) = autodiff.differentiate(y, x, head=y)
    assert_close(gradient_at(slope, x, feed), np.cos(2 * X))


def test_fifth_derivative():
    x, feed = inputs_like(x=0.3)
    y = te.exp(2 * x) + te.sin(x)
    for _ in range(5):
        (y,) = autodiff.differentiate(y, x)
    assert_close(te.evaluate(y, feed), 32 * np.exp(0.6) + np.cos(0.3))


def test_adjoints_of_intermediate_tensors(layer):
    y, z, x, w, feed = layer
    head = te.const(np.array([2.0, 3.0]))
    result = autodiff.differentiate(y, [x], head)
    assert set(result.adjoints) == {x, y, z}
    assert result.adjoints[x] is result[0]
    assert_close(te.evaluate(result.adjoints[y], feed), [2, 3])
    assert_close(te.evaluate(result.adjoints[z], feed), [2, 3] * (1 - np.tanh(W @ X) ** 2))
    assert w not in result.adjoints
    with pytest.raises(KeyError, match=r"'w'.* does not lie between the inputs and the output"):
        result.adjoints[w]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: te.scan((3,), lambda out, i: te.tanh(out[i - 1] + x[i])),
        lambda x: te.iterate(3, lambda t, a: te.tanh(a + x[t]), x[0]),
        lambda x: te.scatter((3,), (3,), lambda i: ((i // 2,), x[i]), "max", x),
        lambda x: te.compute((300,), lambda i: x[i % 3]),
    ],
    ids=["scan", "iterate", "scatter", "sparsely read view"],
)
def test_the_chain_rule_holds_through_an_adjoint(build):
    x, feed = inputs_like(x=X)
    middle = build(x)
    y = te.compute((), lambda: middle[0] * middle[2])
    whole = autodiff.differentiate(y, x)
    values, adjoint = te.evaluate([middle, whole.adjoints[middle]], feed)
    assert_close(adjoint[:3], [values[2], 0, values[0]])
    assert_close(te.evaluate(autodiff.differentiate(y, middle)[0], feed), adjoint)
    in_two_steps = autodiff.differentiate(middle, x, whole.adjoints[middle])
    assert_close(te.evaluate(in_two_steps, feed), te.evaluate(whole, feed))


def test_inputs_may_be_repeated_unused_intermediate_or_the_output(layer):
    y, z, x, _, feed = layer
    unused = te.placeholder((2, 0, 1), "float16")
    dy, dz, dx, again, nothing = gradient_at(y, [y, z, x, x, unused], feed)
    assert_close(dy, [1, 1])
    assert_close(dz @ W, dx)
    assert_close(again, JACOBIAN.sum(0))
    assert (nothing.shape, nothing.dtype) == ((2, 0, 1), "float16")
    assert autodiff.differentiate(y, []) == []


def test_integer_and_boolean_outputs_give_zeros():
    x, feed = inputs_like(x=X)
    for y in (x > 0, reduced(te.argmax, x), x.astype("int32")):
        assert_close(gradient_at(y, x, feed), np.zeros(3))
        assert not te.evaluate(autodiff.differentiate(y, x)[0], feed).any()
        tangent = autodiff.jvp(y, x, x)
        assert tangent.shape == y.shape
        assert not te.evaluate(tangent, feed).any()


def test_heads_and_tangents_of_another_dtype():
    x, head, feed = inputs_like(x=np.float32([1, 2]), head=np.array([3, 4]))
    for tensor in (*autodiff.differentiate(x * x, x, head), autodiff.jvp(x * x, x, head)):
        np.testing.assert_array_equal(te.evaluate(tensor, feed), np.float32([6, 16]), strict=True)


def test_stop_gradient_holds_at_every_order():
    x, feed = inputs_like(x=3)
    (first,) = autodiff.differentiate(te.stop_gradient(x) * x * x, x)
    (second,) = autodiff.differentiate(first, x)
    assert_close(te.evaluate([first, second], feed), [18, 6])


def test_a_long_chain_and_a_diamond():
    x, feed = inputs_like(x=[0.5])

    def chain(u):
        for _ in range(1500):
            u = te.sin(u)
        return u

    def diamond(u):
        for _ in range(60):
            u = (u + te.abs(u)) / 2
        return u

    value, slope = 0.5, 1
    for _ in range(1500):
        value, slope = np.sin(value), slope * np.cos(value)
    assert_close(gradient_at(te.compute((1,), lambda i: chain(x[i])), x, feed), slope)
    assert_close(gradient_at(te.compute((1,), lambda i: diamond(x[i])), x, feed), 1)
    assert_close(gradient_at(diamond(x), x, feed), 1)


def test_mistakes(layer):
    y, z, x, w, _ = layer
    p = te.placeholder((2,), "int32", "p")
    with pytest.raises(TypeError, match="p is int32, and only floats have gradients"):
        autodiff.differentiate(y, [p])
    with pytest.raises(TypeError, match="p is int32"):
        autodiff.jvp(y, [p], [p])
    with pytest.raises(TypeError, match="must be one te tensor, not a list"):
        autodiff.differentiate([y, z], [x])
    with pytest.raises(TypeError, match="The inputs to differentiate by must be te tensors"):
        autodiff.differentiate(y, [X])
    with pytest.raises(TypeError, match=r"Heads must be te tensors.* ndarray"):
        autodiff.differentiate(y, [x], np.ones(2))
    with pytest.raises(ValueError, match=r"head w has shape \(2, 3\), which does not end with"):
        autodiff.differentiate(z, [x], w)
    with pytest.raises(ValueError, match="There are 2 inputs, but 1 tangents"):
        autodiff.jvp(y, [x, w], [x])
    with pytest.raises(ValueError, match=r"x has shape \(3,\), but its tangent z has shape \(2,\)"):
        autodiff.jvp(y, x, z)


def test_a_tensor_from_inside_iterate_is_refused_rather_than_given_zeros():
    x, _ = inputs_like(x=X)
    kept = []
    history = te.iterate(3, lambda t, a: kept.append(te.sin(a)) or 2 * kept[0], x)
    with pytest.raises(ValueError, match=r"sin depends on a value from one step of a loop"):
        autodiff.differentiate(history, kept)
    with pytest.raises(ValueError, match="sin depends on a value from one step"):
        autodiff.differentiate(history, x, override={kept[0]: ([], lambda *_: [])})


def test_a_tall_jacobian_costs_a_pass_for_each_input():
    x, scale = te.placeholder((3,), "float64", "x"), te.placeholder((), "float64", "scale")
    rng = np.random.default_rng(0)
    w, v = te.const(rng.normal(size=(60, 3))), te.const(rng.normal(size=(2, 40, 60)))
    hidden = te.sqrt(te.max(w @ x, 0))
    y = te.tanh(v @ hidden * scale)
    tall = autodiff.differentiate(y, [x, scale])
    rows = te.ops.reshape(te.const(np.eye(80)), (2, 40, 2, 40))
    by_rows = autodiff.differentiate(y, [x, scale], rows)
    feed = {x: [0.3, -1, 0.5], scale: 0.1}
    ours, theirs = ([*found, found.adjoints[hidden]] for found in (tall, by_rows))
    for actual, expected in zip(te.evaluate(ours, feed), te.evaluate(theirs, feed), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-10, strict=True)
    work = [lowering.estimate_performance(t).multiplications for t in ([y], list(tall))]
    assert work[1] < 6 * work[0]
