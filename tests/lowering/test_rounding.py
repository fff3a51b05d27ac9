"""Every reader of a value sees the same bits, on the vector, tiled and threaded paths too."""

import numpy as np
import pytest

import autodiff
import te
from lowering.target import host
from te import ops
from tests.lowering.harness import EAGER, kernel_for

ROWS, COLUMNS, DEPTH = 23, 37, 19
x, w = te.placeholder((ROWS, DEPTH), name="x"), te.placeholder((COLUMNS, DEPTH), name="w")
RNG = np.random.default_rng(0)
X, W = (1e4 * RNG.standard_normal(t.shape, "float32") for t in (x, w))


def over(count):
    return te.reduce_axis((0, count))


def dot(i, j, depth=DEPTH):
    d = over(depth)
    return te.sum(x[i, d] * w[j, d], axis=d)


def distance(i, j):
    d = over(DEPTH)
    return -te.sum((x[i, d] - w[j, d]) ** 2, axis=d)


SCORES = {
    "product": lambda i, j: x[i, 0] * w[j, 0],
    "affine": lambda i, j: x[i, 0] * w[j, 0] + w[j, 1],
    "scaled": lambda i, j: x[i, 0] * w[j, 0] / te.sqrt(x[i, 1] * x[i, 1] + 1),
    "short sum": lambda i, j: dot(i, j, 3),
    "long sum": lambda i, j: dot(i, j) * 0.3 + w[j, 1],
    "distance": distance,
}


def probes(score):
    """For each row: the winners, the largest gap above the peak, and the elements that tie."""
    j = over(COLUMNS)
    peak = te.compute((ROWS,), lambda i: te.max(score(i, j), axis=j))
    below = te.compute((ROWS,), lambda i: -peak[i])
    return [
        te.compute((ROWS,), lambda i: te.sum(score(i, j) == peak[i], axis=j)),
        ops.max(te.compute((ROWS, COLUMNS), lambda i, j: score(i, j) + below[i]), 1),
        te.compute((ROWS,), lambda i: te.sum(score(i, j) == score(i, i), axis=j)),
    ]


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("name", SCORES)
def test_a_value_equals_its_own_maximum(name, stored):
    score = te.compute((ROWS, COLUMNS), SCORES[name]) if stored else SCORES[name]
    target = [host(), *EAGER][(len(name) + stored) % 4]
    winners, gap, ties = kernel_for(target, probes(score), [x, w])(X, W)
    assert (winners == 1).all() and (gap == 0).all() and (ties == 1).all()


def by_hand(score, j):
    peak = te.max(score(j), axis=j)
    return te.log(te.sum(te.exp(score(j) - peak), axis=j)) + peak


@pytest.mark.parametrize("spelling", [lambda score, j: te.logsumexp(score(j), axis=j), by_hand])
def test_logsumexp_of_a_sum_has_weights_that_add_to_one(spelling):
    @autodiff.custom_op
    def soft_best(x, w, bias):
        j, d = over(COLUMNS), over(DEPTH)

        def row(i):
            return spelling(lambda j: te.sum(x[i, d] * w[j, d], axis=d) + bias[i, j], j)

        return te.compute((ROWS,), row)

    y, pullback = soft_best.vjp(X, W, np.zeros((ROWS, COLUMNS), "float32"))
    np.testing.assert_allclose(y, (X.astype("float64") @ W.T).max(1), 1e-5)
    np.testing.assert_allclose(pullback(1)[2].sum(1), 1, 1e-5)
