"""A logsumexp of two factors in a loop runs as a matrix product, and is right wherever it was."""

import re

import numpy as np
import pytest

import autodiff
import lowering
import te
from tests.lowering.harness import AVX2, EAGER, Call, assert_close, with_gradients

BATCH, STEPS, TAGS = 9, 60, 12
emit, move = te.placeholder((BATCH, STEPS, TAGS), name="emit"), te.placeholder((TAGS, TAGS))
k = te.reduce_axis((0, TAGS))


def by_scan(emit=emit, move=move):
    def step(alpha, n, t, j):
        return te.logsumexp(alpha[n, t - 1, k] + move[k, j] + emit[n, t, j], axis=k)

    return te.scan(emit.shape, step, axis=1)[:, -1]


def inputs(kind):
    rng = np.random.default_rng(0)
    scores, table = (rng.standard_normal(t.shape, dtype="float32") for t in (emit, move))
    if kind == "forbidden moves":  # the best tag often cannot be left, so some rows underflow
        scores, table = 30 * scores, np.where(rng.random(table.shape) < 0.6, -np.inf, table)
        np.fill_diagonal(table, 0)
    elif kind == "an unreachable tag":
        table[:, 3] = -np.inf
    elif kind == "huge":
        scores, table = np.round(8 * scores) * 2**14, np.round(8 * table) * 2**14
    return [scores, table.astype("float32")]


def reference(scores, table, head):
    """Forward and backward over the whole lattice, in float64."""
    alpha, weights = np.zeros((BATCH, TAGS)), []
    with np.errstate(invalid="ignore"):
        for t in range(STEPS):
            paths = alpha[:, :, None] + table
            total = np.logaddexp.reduce(paths, 1)
            weights.append(np.nan_to_num(np.exp(paths - total[:, None])))
            alpha = total + scores[:, t]
    flow, d_scores, d_table = head * np.isfinite(alpha), np.zeros(scores.shape), 0
    for t in reversed(range(STEPS)):
        d_scores[:, t], shares = flow, weights[t] * flow[:, None]
        flow, d_table = shares.sum(2), d_table + shares.sum(0)
    return [x.astype("float32") for x in (alpha, d_scores, d_table)]


@pytest.fixture(scope="module")
def kernel():
    return lowering.build(*with_gradients([by_scan()], [emit, move]))


@pytest.mark.parametrize("kind", ["plain", "forbidden moves", "an unreachable tag", "huge"])
def test_values_and_gradients_are_those_of_the_formula(kernel, kind):
    arrays, head = inputs(kind), np.linspace(1, 2, BATCH * TAGS, dtype="f").reshape(BATCH, TAGS)
    found, expected = kernel(*arrays, head), reference(*arrays, head)
    if kind == "huge":  # float32 then hides how ties are shared, but not their total
        found, expected = ([y, d.sum(2)] for y, d, _ in (found, expected))
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual, wanted, 1e-3)


def test_a_step_is_a_product_of_stored_exponentials():
    assert re.search(r"sum\(\w+_odds\w*\[.*\] \* \w+_odds\w*\[", te.pretty(by_scan()))


def test_iterate_agrees_to_second_order_on_other_machines():
    def body(t, alpha):
        reach = te.compute(alpha.shape, lambda n, j: te.logsumexp(alpha[n, k] - cost[j, k], axis=k))
        return reach + scores[:, t]

    scores, cost = te.placeholder((64, 3, TAGS), "float64"), te.placeholder((TAGS, TAGS), "float64")
    last = te.iterate(3, body, te.ops.zeros_like(scores[:, 0]))[-1]
    assert "odds" in te.pretty(last)
    autodiff.check_grad(last, [scores, cost], order=2)
    rng = np.random.default_rng(0)
    outputs, given = with_gradients([last], [scores, cost])
    arrays = [300 * rng.standard_normal(t.shape) for t in given]
    Call(outputs, given, arrays).check_on(EAGER[1], AVX2)
