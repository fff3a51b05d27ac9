"""A long reduction in one step of a recurrence leaves the other steps' results alone."""

import numpy as np

import autodiff
import lowering
import te
from lowering.pipeline import lower_for
from lowering.target import Target


def test_the_gradient_finds_the_totals_of_every_step():
    x, start = te.placeholder((4, 50_000, 3), "float64"), te.placeholder((3,), "float64")
    k = te.reduce_axis((0, 50_000))

    def step(t, state):
        totals = te.compute((3,), lambda i: te.sum(x[t, k, i] * state[2 - i], axis=k))
        return te.sin(totals) + state

    y = te.iterate(4, step, start)
    gradients = autodiff.differentiate(y, start, y)
    feed = {x: np.random.default_rng(0).uniform(0, 4e-5, x.shape), start: np.ones(3)}
    kernel = lowering.Kernel(lower_for(Target(32, 16, 2), gradients, list(feed)), False, True)
    np.testing.assert_allclose(kernel(*feed.values()), te.evaluate(gradients, feed), 1e-10)
