"""`prod` and users' reducers over rows whose bounds are read from data."""

import numpy as np
import pytest

import autodiff
import lowering
import te
from autodiff.reverse import pullback
from te.ir.graph import tensors_of
from te.ir.interpreter import Interpreter
from te.transforms.heuristics import estimated_size
from tests.autodiff.checking import assert_derivatives, inputs_like

either = te.comm_reducer(lambda a, b: a + b - a * b, lambda dtype: te.const(0, dtype))
mean_and_count = te.comm_reducer(
    lambda a, b: ((a[0] * a[1] + b[0] * b[1]) / (a[1] + b[1]), a[1] + b[1]),
    lambda first, second: (te.const(0, first), te.const(0, second)),
)


def by_row(body, lo, hi):
    return te.compute(lo.shape, lambda *i: body(te.reduce_axis((lo[i], hi[i])), *i))


def with_columns(x, w, at, lo, hi):
    def element(i, f):
        k = te.reduce_axis((lo[i], hi[i]))
        return te.prod(x[k] + f, axis=k)

    return te.compute((lo.shape[0], 2), element)


def in_a_recurrence(x, w, at, lo, hi):
    def step(t, state):
        rows = by_row(lambda k, i: te.prod(state[k], axis=k), lo, hi)
        return te.compute(x.shape, lambda j: te.cos(state[j] * rows[j % lo.shape[0]]))

    return te.iterate(2, step, x)


def within_a_sparse_sum(x, w, at, lo, hi):
    def row(k, i):
        m = te.reduce_axis((k, k + at[k] % 2))
        return te.sum(w[i] * te.prod(x[m], axis=m), axis=k)

    return by_row(row, lo, hi)


def simple(body):
    return lambda x, w, at, lo, hi: by_row(lambda k, i: body(x, w[i], at, k), lo, hi)


PROGRAMS = {
    "plain": simple(lambda x, w, at, k: te.prod(x[k], axis=k)),
    "gathered": simple(lambda x, w, at, k: te.prod(x[at[k]] * w, axis=k)),
    "masked": simple(lambda x, w, at, k: either(x[k] * w, axis=k, where=at[k] % 3 > 0)),
    "pairs": simple(lambda x, w, at, k: mean_and_count((x[k], w * w + 1 + k), axis=k)[0]),
    "columns": with_columns,
    "recurrence": in_a_recurrence,
    "nested": within_a_sparse_sum,
}
ROWS = {
    "unordered": ([6, 0, 4, 5], [9, 3, 4, 2]),
    "overlapping": ([0, 1, 0, 2], [9, 8, 7, 9]),
}


def program(name, lo, hi, n=9):
    rng = np.random.default_rng(n)
    values = rng.uniform(0.5, 1.2, n)
    values[[1, 6, 7]] = 0
    *tensors, feed = inputs_like(
        x=values,
        w=rng.uniform(0.5, 1, len(lo)),
        at=rng.permutation(n),
        lo=np.array(lo),
        hi=np.array(hi),
    )
    return PROGRAMS[name](*tensors), tensors[:2], feed


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_derivatives_to_second_order(name, rows):
    y, inputs, feed = program(name, *ROWS[rows])
    assert_derivatives(
        [y], inputs, feed, order=2 if name in ("plain", "masked") else 1, forward=False
    )


@pytest.mark.parametrize(("name", "rows"), [("gathered", "overlapping"), ("masked", "unordered")])
def test_a_compiled_gradient(name, rows):
    y, inputs, feed = program(name, *ROWS[rows])
    gradients = list(autodiff.differentiate(y, inputs, inputs[1]))
    found = lowering.build(gradients, list(feed))(*feed.values())
    for actual, expected in zip(found, te.evaluate(gradients, feed), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "order"), [("gathered", 1), ("pairs", 1), ("recurrence", 1), ("plain", 2)]
)
def test_steps_and_memory_are_linear(name, order, monkeypatch):
    expand, steps = Interpreter.expand, []

    def counted(self, axes, guard, points):
        found = expand(self, axes, guard, points)
        steps.append(found[0].count)
        return found

    def cost(n):
        y, inputs, feed = program(name, [n // 2, 0, n // 4], [n, n // 2, n // 2], n)
        tensors = [y]
        for _ in range(order):
            tensors = pullback(tensors[:1], inputs, tensors[:1])
        steps.clear()
        te.evaluate(tensors, feed)
        return np.array([sum(steps), sum(map(estimated_size, tensors_of(tensors)))])

    monkeypatch.setattr(Interpreter, "expand", counted)
    assert (cost(96) < 4.5 * cost(24)).all()


def test_a_moving_window_stores_only_its_own_length():
    x, feed = inputs_like(x=np.linspace(-1, 1, 41))

    def window(i):
        k = te.reduce_axis((te.max(i - 2, 0), te.min(i + 2, 41)))
        return te.prod(x[k], axis=k)

    y = te.compute(x.shape, window)
    assert_derivatives([y], [x], feed, order=1)
    assert max(map(estimated_size, tensors_of(pullback([y], [x], [x])))) <= 4 * 41
