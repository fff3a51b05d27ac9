"""Loops with an exit test, against Python's own loops and closed forms."""

import pickle

import numpy as np
import pytest

import autodiff
import lowering
import te
from te import ops


def interpreted(outputs, inputs, *arrays):
    return te.evaluate(outputs, dict(zip(inputs, arrays, strict=True)))


def compiled(outputs, inputs, *arrays):
    return lowering.build(outputs, inputs)(*arrays)


def plain(outputs, inputs, *arrays):
    return lowering.build(outputs, inputs, optimize=False)(*arrays)


both_ways = pytest.mark.parametrize("run", [interpreted, compiled])


def powers_up_to(x, bound, **options):
    """The first power of x that reaches the bound, and its exponent."""
    return te.while_loop(lambda z, n: z < bound, lambda z, n: (z * x, n + 1), (1.0, 0), **options)


def derivatives(y, x, order):
    found = [y]
    for _ in range(order):
        found += autodiff.differentiate(found[-1], [x])
    return found


@pytest.mark.parametrize("run", [interpreted, compiled, plain])
def test_a_loop_is_differentiated_through_the_steps_taken(run):
    x, bound = te.placeholder((), "float64"), te.placeholder((), "float64")
    z, count = powers_up_to(x, bound)
    outputs = [*derivatives(z, x, 2), autodiff.jvp(z, x, x), count]
    for limit, n in [(100.0, 12), (1.2, 1), (0.5, 0)]:
        expected = [1.5**n, n * 1.5 ** (n - 1), n * (n - 1) * 1.5 ** (n - 2), n * 1.5**n, n]
        np.testing.assert_allclose(run(outputs, [x, bound], 1.5, limit), expected, rtol=1e-12)


@both_ways
def test_reaching_max_steps_names_the_loop(run):
    x = te.placeholder((), "float64")
    z, _ = powers_up_to(x, 1000, max_steps=10, name="growth")
    for outputs in ([z], list(autodiff.differentiate(z, [x]))):
        assert run(outputs, [x], 2.0)[0] in (1024, 5120)
        with pytest.raises(RuntimeError, match=r"growth has not stopped after max_steps=10 steps"):
            run(outputs, [x], 1.9)


@both_ways
def test_an_index_is_checked_only_in_steps_that_run(run):
    x, n = te.placeholder((4,)), te.placeholder((), "int64")
    _, total = te.while_loop(lambda i, s: i < n, lambda i, s: (i + 1, s + x[i[()]] ** 2), (0, 0.0))
    outputs = [total, *autodiff.differentiate(total, [x])]
    value, slope = run(outputs, [x, n], np.float32([1, 2, 3, 4]), 4)
    assert (value, slope.tolist()) == (30, [2, 4, 6, 8])
    with pytest.raises(IndexError, match="reaches 4"):
        run(outputs, [x, n], np.float32([1, 2, 3, 4]), 10**9)


@both_ways
def test_loops_nest(run):
    x = te.placeholder((), "float64")

    def grow(z):
        return te.while_loop(lambda y: y < 3 * z, lambda y: y * x, z)

    in_iterate = ops.sum(te.iterate(3, lambda t, z: grow(z), x))
    in_while = te.while_loop(lambda z: z < 100, grow, x)
    slope_inside = te.iterate(2, lambda t, z: autodiff.differentiate(grow(z), [z])[0] + z, x)
    outputs = [*derivatives(in_iterate, x, 1), *derivatives(in_while, x, 2), ops.sum(slope_inside)]
    v = 1.5  # each `grow` takes three steps
    expected = [v**4 + v**7 + v**10, 4 * v**3 + 7 * v**6 + 10 * v**9]
    expected += [v**13, 13 * v**12, 156 * v**11, 2 * v + 3 * v**3]
    np.testing.assert_allclose(run(outputs, [x], v), expected, rtol=1e-12)


def test_each_item_of_a_batch_stops_by_itself():
    torch = pytest.importorskip("torch")

    @autodiff.custom_op
    def op(x):  # a step too many would be NaN
        return te.while_loop(lambda z: z > 0, lambda z: te.log(z), x)

    x = torch.tensor([0.5, 2.0, 1e6, -1.0], dtype=torch.float64)

    def reference(z):
        while z > 0:
            z = z.log()
        return z

    values = torch.func.vmap(torch.func.grad_and_value(op))(x)
    expected = zip(*map(torch.func.grad_and_value(reference), x), strict=True)
    torch.testing.assert_close(values, tuple(map(torch.stack, expected)))


def test_a_loop_prints_pickles_and_is_costed_per_step():
    x = te.placeholder((8,), "float64", name="x")
    z = te.while_loop(lambda z: ops.sum(z) < 100, lambda z: z * x, x, name="growth")
    root = te.fixed_point(lambda r: (r + z / r) / 2, z, tolerance=1e-12)
    assert "until no state changes" in te.pretty(root)
    costs = [lowering.estimate_performance(z, {"steps": n}).multiplications for n in (10, 20)]
    assert costs[1] - costs[0] == 80
    x, root = pickle.loads(pickle.dumps((x, root)))
    (slope,) = autodiff.differentiate(ops.sum(root), [x])
    np.testing.assert_allclose(te.evaluate(slope, {x: np.full(8, 2.0)}), 4)


@both_ways
def test_a_fixed_point_has_implicit_derivatives(run):
    a = te.placeholder((), "float64")
    root = te.fixed_point(lambda z: (z + a / z) / 2, 1.0, tolerance=1e-13)
    outputs = [*derivatives(root, a, 3), autodiff.jvp(root, a, a)]
    np.testing.assert_allclose(run(outputs, [a], 4.0), [2, 1 / 4, -1 / 32, 3 / 256, 1], rtol=1e-9)


@both_ways
def test_a_fixed_point_of_several_states_in_a_loop(run):
    w, b = te.placeholder((3, 3), "float64"), te.placeholder((3,), "float64")
    halved = w / 2  # a parameter that is made from another

    def layer(t, x):
        def body(u, v):
            return {"u": te.tanh(w @ u + x) / 2, "v": ops.sum(halved @ u) + v / 3}

        solved = te.fixed_point(body, {"u": ops.zeros(3), "v": 0.0}, tolerance=1e-13)
        return solved["u"] + solved["v"]

    def unrolled(t, x):
        def body(_, u, v):
            return te.tanh(w @ u + x) / 2, ops.sum(halved @ u) + v / 3

        u, v = te.iterate(60, body, (ops.zeros(3), 0.0))
        return ops.take(u, 59, axis=0) + ops.take(v, 59, axis=0)

    arrays = np.linspace(-0.4, 0.5, 9).reshape(3, 3), np.array([0.3, -1, 2])
    found, expected = (
        way(
            autodiff.differentiate(ops.sum(te.iterate(2, step, b) ** 2) * 1e-12, [w, b]),
            [w, b],
            *arrays,
        )
        for way, step in ((run, layer), (interpreted, unrolled))
    )
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-9)


@pytest.mark.parametrize("body", [lambda z: -z, lambda z: z * 1e20, lambda z: te.sqrt(-z)])
def test_what_never_settles_is_an_error(body):
    x = te.placeholder(())
    with pytest.raises(RuntimeError, match="balance has not settled after max_steps=9 steps"):
        te.evaluate(te.fixed_point(body, x, max_steps=9, name="balance"), {x: 1})


def test_an_unstable_fixed_point_has_no_silent_gradient():
    x = te.placeholder(())
    (slope,) = autodiff.differentiate(te.fixed_point(lambda z: x - z, 1.0, max_steps=20), [x])
    with pytest.raises(RuntimeError, match="The gradient of fixed_point has not settled"):
        te.evaluate(slope, {x: 2})


def test_a_condition_must_be_one_boolean():
    x = te.placeholder((3,))
    with pytest.raises(ValueError, match=r"one boolean, but gave shape \(3,\)"):
        te.while_loop(lambda z: z < 1, lambda z: z + 1, x)
    with pytest.raises(TypeError, match="must give a boolean"):
        te.while_loop(ops.sum, lambda z: z + 1, x)


@pytest.mark.parametrize("size", [1e-12, 1e-7, 1.0, 1e9])
def test_a_fixed_point_is_as_accurate_at_any_scale(size):
    rate = te.placeholder((), "float64", "rate")
    z = te.fixed_point(lambda z: rate * z + size, 0.0)
    found = te.evaluate([z, *autodiff.differentiate(z, [rate])], {rate: 0.9})
    np.testing.assert_allclose(found, [10 * size, 100 * size], 1e-4)
    assert te.evaluate(te.fixed_point(lambda z: rate * z, size), {rate: 0.5}) < 1e-5 * size


def test_a_kalman_like_loop_is_spelled_as_in_numpy():
    a = te.placeholder((2, 2), "float64", "a")
    m = np.array([[2.0, 1.0], [0.0, 4.0]])
    last = te.while_loop(
        lambda p: (abs(p) > 0.01).any(), lambda p: np.linalg.solve(a, p), te.ops.eye(2)
    )
    expected = np.linalg.matrix_power(np.linalg.inv(m), 7)
    np.testing.assert_allclose(te.evaluate(last, {a: m}), expected, 1e-12, strict=True)
    found = te.evaluate([np.all(a, axis=0), np.linalg.norm(a), np.any(a[:0])], {a: m})
    assert [x.tolist() for x in found] == [[False, True], np.linalg.norm(m), False]
    with pytest.raises(IndexError, match=r"write \w+\[-1, \.\.\.\]\.\n.* test_while_loops"):
        autodiff.custom_op(lambda x: x[-1])(np.ones(3))
