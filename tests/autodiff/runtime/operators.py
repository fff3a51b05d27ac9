"""Small custom ops that the tests of every framework share, so that each compiles once."""

import numpy as np

import autodiff
import te

VALUES = np.array([0.3, -1.1, 0.7, 1.4, -0.2])
ROWS = np.array([2, 0, 2, 4, 1])


@autodiff.custom_op
def reduction(x, rows):
    k = te.reduce_axis((0, x.shape[0]))
    score = te.compute(x.shape, lambda i: te.sum(te.sin(x[i] * x[k] + x[k]), axis=k), name="score")
    peak = te.compute((), lambda: te.max(score[k], axis=k), name="peak")
    return te.exp(score - peak)


@autodiff.custom_op
def gather(x, rows):
    return te.compute(rows.shape, lambda i: x[rows[i]] * te.tanh(x[i]), name="picked")


@autodiff.custom_op
def scatter(x, rows):
    return te.sin(te.scatter(x.shape, rows.shape, lambda i: (rows[i], x[i] ** 3)))


@autodiff.custom_op
def scan(x, rows):
    return te.scan(x.shape, lambda h, t: te.tanh(h[t - 1] * x[t] + x[t]))


def reference(name, xp, x, rows):
    """The same operators, composed from those of NumPy, PyTorch or JAX."""
    if name == "reduction":
        score = xp.sin(x[:, None] * x + x).sum(1)
        return xp.exp(score - score.max())
    if name == "gather":
        return x[rows] * xp.tanh(x)
    if name == "scatter":
        return xp.sin(((xp.arange(len(x))[:, None] == rows) * x**3).sum(1))
    states = [0.0]
    for value in x:
        states.append(xp.tanh(states[-1] * value + value))
    return xp.stack(states[1:])


KINDS = {op.__name__: op for op in (reduction, gather, scatter, scan)}


@autodiff.custom_op(symbolic={"x": 0})
def layer(x, w):
    k = te.reduce_axis((0, w.shape[0]))
    shape = (x.shape[0], w.shape[1])
    return te.compute(shape, lambda i, j: te.tanh(te.sum(x[i, k] * w[k, j], axis=k)), name="y")


@autodiff.custom_op
def several(x, scale, power=2):
    """Two float outputs and an integer one, from an array, a run-time scalar and a constant."""
    k = te.reduce_axis((0, x.shape[0]))
    return x**power, x * scale, te.compute((), lambda: te.argmax(x[k], axis=k))


@autodiff.custom_op
def straight_through(x):
    return te.custom_gradient(te.round(x), [x], lambda t, deps, head: [3 * head])
