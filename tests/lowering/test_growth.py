"""Long chains are built with work that grows about as their length does."""

import sys

import numpy as np
import pytest

import autodiff
import lowering
import te
from lowering.backends.c import emit_c
from te import ops
from te.core.nodes import walk
from te.ir.graph import stages_of


def shuffles(steps, shape=(12, 10)):
    y = x = te.placeholder(shape)
    for _ in range(steps):
        y = ops.reshape(ops.transpose(y), shape)
    return y, [x]


def corner_of_shuffles(steps):
    y, inputs = shuffles(steps)
    return ops.take(y, 1, axis=0), inputs


def concatenated(count):
    inputs = [te.placeholder((2 + k % 3, 4), name=f"x{k}") for k in range(count)]
    return ops.concatenate(inputs), inputs


def selects(count, condition):
    def element(i):
        value = x[i]
        for k in reversed(range(count)):
            value = te.if_then_else(condition(x, i, k), x[i] * (k + 2), value)
        return value

    x = te.placeholder((2 * count,))
    return te.compute(x.shape, element), [x]


def piecewise(count):
    def element(i):
        value = x[i]
        for k in reversed(range(count)):
            value = te.if_then_else(x[i] < k, x[i] * (2 * w[k]), value)
        return value

    x, w = te.placeholder((80,)), te.placeholder((count,), name="w")
    return te.compute(x.shape, element), [x, w]


CHAINS = {
    "shuffles": (shuffles, 4),
    "symbolic shuffles": (lambda n: shuffles(n, (te.var("n"), te.var("m"))), 2),
    "corner of shuffles": (corner_of_shuffles, 4),
    "concatenated": (concatenated, 8),
    "selects on data": (lambda n: selects(n, lambda x, i, k: x[i] < k), 50),
    "selects on indices": (lambda n: selects(n, lambda x, i, k: i <= 2 * k), 50),
}


def calls_to_build(chain, length):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    tracer = sys.gettrace()
    sys.settrace(count)
    try:
        y, inputs = chain(length)
        head = te.placeholder(y.shape, name="head")
        emit_c(lowering.lower([y, *autodiff.differentiate(y, inputs, head)], [*inputs, head]))
    finally:
        sys.settrace(tracer)
    return calls


@pytest.mark.parametrize("name", CHAINS)
def test_four_times_the_length_takes_about_four_times_the_calls(name):
    chain, length = CHAINS[name]
    assert calls_to_build(chain, 4 * length) < 7 * calls_to_build(chain, length)


def test_the_gradient_of_shuffles_undoes_them():
    y, (x,) = shuffles(7)
    data = np.arange(120, dtype="float32").reshape(x.shape)
    shuffled, back = lowering.build([y, *autodiff.differentiate(y, x, y)], [x])(data)
    np.testing.assert_array_equal(back, data)
    for _ in range(7):
        data = data.T.reshape(x.shape)
    np.testing.assert_array_equal(shuffled, data)


def test_each_branch_with_a_weight_of_its_own_has_a_short_guard():
    def nodes(count):
        y, inputs = piecewise(count)
        stages = stages_of(autodiff.differentiate(y, inputs[1], inputs[0]))
        return sum(len(walk(w.nodes())) for stage in stages for w in stage.writes)

    assert nodes(160) < 5 * nodes(40)
    y, (x, w) = piecewise(40)
    data = np.arange(80) / 2 - 0.75
    (found,) = te.evaluate(autodiff.differentiate(y, w, x), {x: data, w: np.ones(40)})
    branch = np.floor(data).astype(int) + 1
    np.testing.assert_allclose(found, np.bincount(branch, 2 * data * data)[:40])
