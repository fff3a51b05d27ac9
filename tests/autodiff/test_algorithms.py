"""Recurrences, reducers and sparse operators: right to second order, and at linear cost."""

import numpy as np
import pytest

import autodiff
import lowering
import te
from te.ir.graph import placeholders_of
from te.ir.sizes import shape_value
from tests.autodiff.checking import (
    MOST_WORK,
    PASSES_OF_A_FOLD,
    assert_close,
    assert_derivatives,
    gradient_at,
    inputs_like,
    overhead_of,
    reduced,
    work_of,
)

N = te.var("n")
either = te.comm_reducer(lambda a, b: a + b - a * b, lambda dtype: te.const(0, dtype))


def floats(*shapes):
    return [te.placeholder(shape, "float64") for shape in shapes]


def lstm(_):
    x, w, u, h0, c0 = floats((N, 3), (4, N, 3), (4, N, N), (N,), (N,))
    j, k = te.reduce_axis((0, 3)), te.reduce_axis((0, N))

    def cell(t, h, c):
        def mix(gate, i):
            return te.sum(w[gate, i, j] * x[t, j], axis=j) + te.sum(u[gate, i, k] * h[k], axis=k)

        z = te.compute((4, N), mix)
        c = te.compute(
            (N,), lambda i: te.sigmoid(z[0, i]) * c[i] + te.sigmoid(z[1, i]) * te.tanh(z[2, i])
        )
        return te.compute((N,), lambda i: te.sigmoid(z[3, i]) * te.tanh(c[i])), c

    return te.iterate(N, cell, [h0, c0])[0]


def triangular_solve(_):
    a, b = floats((N, N), (N, 2))

    def step(out, i, j):
        k = te.reduce_axis((0, i))
        return (b[i, j] - te.sum(a[i, k] * out[k, j], axis=k)) / (2 + a[i, i])

    return te.scan((N, 2), step)


def graph_propagation(table):
    x, weight = floats((N, 2), (2 * N,))
    source, target = table(2), table(2)

    def spread(t, h):
        messages = te.scatter(
            h.shape, (2 * N, 2), lambda e, f: ((target[e], f), weight[e] * h[source[e], f])
        )
        return te.tanh(messages + h)

    return te.iterate(3, spread, x)


def shortest_paths(table):
    start, length = floats((N,), (2 * N,))
    source, target = table(2), table(2)

    def relax(t, d):
        return te.scatter(
            (N,), (2 * N,), lambda e: ((target[e],), d[source[e]] + length[e]), "min", d
        )

    return te.iterate(3, relax, start)


def leapfrog(_):
    """The force in each step is itself a gradient."""
    q0, p0, stiffness = floats((N,), (N,), ())
    k = te.reduce_axis((0, N - 1))

    def step(t, q, p):
        energy = te.compute((), lambda: stiffness * te.sum(te.cosh(q[k + 1] - q[k]), axis=k))
        p = p - 0.1 * autodiff.differentiate(energy, q)[0]
        return q + 0.1 * p, p

    return te.iterate(3, step, [q0, p0])[0]


def second_order_filter(_):
    x, a, start = floats((2, N), (2,), (2,))

    def step(out, c, t):
        return x[c, t] + a[0] * out[c, t + 1] + a[1] * out[1 - c, t + 2]

    return te.scan((2, N), step, start, axis=1, reverse=True)


def viterbi(_):
    emission, transition = floats((N, N), (N, N))
    k = te.reduce_axis((0, N))
    return te.scan(
        (N, N), lambda out, t, j: te.max(out[t - 1, k] + transition[k, j], axis=k) + emission[t, j]
    )


def over_a_triangle(reducer):
    def build(_):
        (x,) = floats((N, N))

        def row(i):
            k = te.reduce_axis((0, i + 1))
            return reducer(te.sin(x[i, k]), axis=k)

        return te.compute((N,), row)

    return build


def up_to_a_length(reducer):
    def build(table):
        (x,), last = floats((N, N)), table(1)

        def row(i):
            k = te.reduce_axis((0, last[i] + 1))
            return reducer(te.sin(x[i, k]), axis=k)

        return te.compute((N,), row)

    return build


def diagonal_of_a_broadcast(_):
    (x,) = floats((N,))
    wide = te.compute((N, N), lambda i, j: x[j])
    return te.compute((N,), lambda i: te.exp(wide[i, i]))


REDUCERS = (te.sum, te.prod, te.max, te.logsumexp, either)
BUILDERS = {
    build.__name__: build
    for build in (
        *(lstm, triangular_solve, graph_propagation, shortest_paths, leapfrog),
        *(second_order_filter, viterbi, diagonal_of_a_broadcast),
    )
} | {
    f"{reducer.__name__}_{shape.__name__}": shape(reducer)
    for shape in (over_a_triangle, up_to_a_length)
    for reducer in REDUCERS
}


def traced(build):
    """(output, float inputs, integer inputs). An integer input holds indices below N."""
    y = build(lambda times: te.placeholder((times * N,), "int32"))
    inputs = placeholders_of([y])
    return y, *([x for x in inputs if (x.dtype == "float64") == kind] for kind in (True, False))


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_derivatives(build):
    y, inputs, tables = traced(build)
    rng, sizes = np.random.default_rng(0), {"n": 4}
    feed = {x: rng.uniform(-1, 1, shape_value(x, sizes)) for x in inputs}
    feed |= {p: rng.integers(0, 4, shape_value(p, sizes)) for p in tables}
    assert_derivatives([y], inputs, feed)


@pytest.mark.parametrize("name", BUILDERS)
def test_cost_stays_in_proportion(name):
    y, inputs, _ = traced(BUILDERS[name])
    passes = PASSES_OF_A_FOLD if name.startswith("prod") else 1
    assert overhead_of([y], inputs, {"n": 1000}) <= MOST_WORK * passes


def sparse_rows(reducer, starts, columns, values, x):
    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return reducer(values[k] * x[columns[k]], axis=k, init=0.3)

    return te.compute((starts.shape[0] - 1,), row)


@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.parametrize("starts", [[0, 2, 2, 6], [1, 5, 2, 6]], ids=["in order", "overlapping"])
def test_sparse_rows(reducer, starts):
    rng = np.random.default_rng(0)
    *inputs, feed = inputs_like(
        starts=np.array(starts),
        columns=np.array([0, 3, 1, 3, 3, 2]),
        values=rng.normal(size=6),
        x=rng.normal(size=4),
    )
    assert_derivatives([sparse_rows(reducer, *inputs)], inputs[2:], feed)


@pytest.mark.parametrize("reducer", [te.sum, te.max, te.logsumexp])
def test_sparse_rows_cost_their_nonzeros(reducer):
    """The interpreter lists every point, so rows times nonzeros would not fit in its memory."""
    count = 200_000
    *inputs, feed = inputs_like(
        starts=np.arange(count + 1),
        columns=np.arange(count)[::-1],
        values=np.full(count, 2.0),
        x=np.full(count, 50.0),
    )
    assert_close(gradient_at(sparse_rows(reducer, *inputs), inputs[3], feed), np.full(count, 2))


def test_a_tuple_reducer_with_an_integer_component():
    def first_best(a, b):
        wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return te.if_then_else(wins, a[0], b[0]), te.if_then_else(wins, a[1], b[1])

    best = te.comm_reducer(first_best, lambda *dtypes: (-np.inf, -1))
    x, feed = inputs_like(x=[1, 3, 2, 3])
    y = reduced(lambda e, axis: best((e, axis), axis=axis)[0], x)
    assert_close(gradient_at(y, x, feed), [0, 1, 0, 0])


def test_a_reducer_that_is_named_like_a_builtin_is_still_the_users():
    x, feed = inputs_like(x=[1, np.inf, 2])
    smallest = te.comm_reducer(lambda a, b: te.min(a, b), lambda dtype: np.inf, "prod")
    assert_close(gradient_at(reduced(smallest, x), x, feed), [1, 0, 0])


def test_a_pairwise_value_is_never_stored():
    x, z = floats((N, 3), (N, 3))
    j, k = te.reduce_axis((0, N)), te.reduce_axis((0, 3))
    y = te.compute(
        (N,), lambda i: te.sum(te.exp(-te.sum((x[i, k] - z[j, k]) ** 2, axis=k)), axis=j)
    )
    gradients = autodiff.differentiate(y, [x, z], *floats((N,)))
    assert lowering.estimate_performance(gradients, {N: 1000}).memory == 6000
    assert work_of(gradients, {N: 1000}) < 3 * work_of([y], {N: 1000})


def test_the_steps_of_a_recurrence_store_nothing_as_large_as_a_matrix_that_they_share():
    def scaled(n, steps):
        costs, i, j = te.placeholder((n, n), "float64"), *(te.reduce_axis((0, n)) for _ in "ij")

        def body(t, f, g):
            f = te.compute((n,), lambda i: -te.logsumexp(g[j] - costs[i, j], axis=j))
            return f, te.compute((n,), lambda j: -te.logsumexp(f[i] - costs[i, j], axis=i))

        return te.iterate(steps, body, [te.ops.zeros((n,), "float64")] * 2)[0], costs

    autodiff.check_grad(*scaled(5, 4), in_range=(0, 2))
    potentials, costs = scaled(500, 100)
    gradient = autodiff.differentiate(potentials, [costs], te.placeholder((100, 500), "float64"))
    assert lowering.estimate_performance(list(gradient)).memory < 500 * 500 + 30 * 100 * 500
