"""The loops as index expressions, written as a new user would.

A name ending in `__something` is another natural spelling; the slower one counts.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

import te
from te import Expr, Tensor

_compute: Callable[..., Tensor] = te.compute  # no body here returns a tuple


def selective_scan(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor
) -> Tensor:
    """Mamba's S6 layer. Sequences are (batch, time, channel)."""
    n = te.reduce_axis((0, a.shape[1]))

    def step(h: Tensor, i: Expr, t: Expr, d: Expr, m: Expr) -> Any:
        dt = delta[i, t, d]
        return te.exp(dt * a[d, m]) * h[i, t - 1, d, m] + dt * b[i, t, m] * u[i, t, d]

    h = te.scan((*u.shape, a.shape[1]), step, axis=1)
    return _compute(
        u.shape, lambda i, t, d: te.sum(h[i, t, d, n] * c[i, t, n], axis=n) + skip[d] * u[i, t, d]
    )


def soft_dtw(x: Tensor, y: Tensor) -> Tensor:
    """Soft dynamic time warping with squared distances and gamma = 1."""
    batch, rows, depth = x.shape
    columns = y.shape[1]
    d = te.reduce_axis((0, depth))
    cost = _compute(
        (batch, rows, columns), lambda n, i, j: te.sum((x[n, i, d] - y[n, j, d]) ** 2, axis=d)
    )

    def next_row(i: Expr, above: Tensor) -> Any:
        def cell(row: Tensor, n: Expr, j: Expr) -> Any:
            corner = te.if_then_else(j > 0, above[n, j - 1], te.if_then_else(i == 0, 0.0, math.inf))
            return cost[n, i, j] - te.logaddexp(te.logaddexp(-above[n, j], -corner), -row[n, j - 1])

        return te.scan(above.shape, cell, init=math.inf, axis=1)

    table = te.iterate(rows, next_row, te.ops.full((batch, columns), math.inf))
    return _compute((batch,), lambda n: table[rows - 1, n, columns - 1])


def crf_partition(emit: Tensor, move: Tensor, lengths: Tensor) -> Tensor:
    """The log-partition of a linear-chain CRF. Emissions are (batch, time, tag)."""
    batch, _, tags = emit.shape
    i = te.reduce_axis((0, tags))

    def step(alpha: Tensor, n: Expr, t: Expr, j: Expr) -> Any:
        reach = te.logsumexp(alpha[n, t - 1, i] + move[i, j], axis=i)
        return emit[n, t, j] + te.if_then_else(t == 0, 0.0, reach)

    alpha = te.scan(emit.shape, step, axis=1)
    return _compute((batch,), lambda n: te.logsumexp(alpha[n, lengths[n] - 1, i], axis=i))


def lstm(x: Tensor, w_in: Tensor, w_back: Tensor, bias: Tensor) -> Tensor:
    """One layer in PyTorch's layout, from zero states. It returns every hidden state."""
    length, batch, inputs = x.shape
    size = w_back.shape[1]
    a, k = te.reduce_axis((0, inputs)), te.reduce_axis((0, size))
    drive = _compute(
        (length, batch, 4 * size), lambda t, n, g: te.sum(x[t, n, a] * w_in[g, a], axis=a) + bias[g]
    )

    def step(t: Expr, h: Tensor, c: Tensor) -> Any:
        z = _compute(
            (batch, 4 * size), lambda n, g: drive[t, n, g] + te.sum(h[n, k] * w_back[g, k], axis=k)
        )
        i, f, g, o = te.ops.split(z, 4, axis=1)
        c = te.sigmoid(f) * c + te.sigmoid(i) * te.tanh(g)
        return te.sigmoid(o) * te.tanh(c), c

    zero = te.ops.zeros((batch, size))
    return cast(Tensor, te.iterate(length, step, [zero, zero])[0])


def _last(history: Tensor) -> Tensor:
    return te.ops.take(history, history.shape[0] - 1, axis=0)


def acoustic_wave(speed: Tensor, wavelet: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
    """Leapfrog steps from a point source, with fixed walls. Returns the traces at the receivers."""
    height, width = speed.shape

    def step(t: Expr, before: Tensor, now: Tensor) -> Any:
        def at(i: Expr, j: Expr) -> Any:
            return te.if_then_else(te.all(i >= 0, i < height, j >= 0, j < width), now[i, j], 0.0)

        def element(i: Expr, j: Expr) -> Any:
            laplacian = at(i - 1, j) + at(i + 1, j) + at(i, j - 1) + at(i, j + 1) - 4 * now[i, j]
            source = te.if_then_else(te.all(i == height // 2, j == width // 2), wavelet[t], 0.0)
            return 2 * now[i, j] - before[i, j] + speed[i, j] ** 2 * laplacian + source

        return now, _compute(speed.shape, element)

    rest = te.ops.zeros_like(speed)
    _, field = te.iterate(wavelet.shape[0], step, [rest, rest])
    return _compute((wavelet.shape[0], rows.shape[0]), lambda t, r: field[t, rows[r], cols[r]])


def lattice_boltzmann(f: Tensor, omega: Tensor, steps: int = 40) -> Tensor:
    """D2Q9 collision and streaming on a torus, with a field of relaxation rates."""
    _, height, width = f.shape
    cx = te.const(np.array([0, 1, 0, -1, 0, 1, -1, -1, 1]))
    cy = te.const(np.array([0, 0, 1, 0, -1, 1, 1, -1, -1]))
    weight = te.const(np.array([16, 4, 4, 4, 4, 1, 1, 1, 1], "float32") / 36)
    k = te.reduce_axis((0, 9))

    def step(t: Expr, f: Tensor) -> Any:
        rho = _compute(omega.shape, lambda y, x: te.sum(f[k, y, x], axis=k))
        ux = _compute(omega.shape, lambda y, x: te.sum(cx[k] * f[k, y, x], axis=k) / rho[y, x])
        uy = _compute(omega.shape, lambda y, x: te.sum(cy[k] * f[k, y, x], axis=k) / rho[y, x])

        def collide(q: Expr, y: Expr, x: Expr) -> Any:
            cu, uu = cx[q] * ux[y, x] + cy[q] * uy[y, x], ux[y, x] ** 2 + uy[y, x] ** 2
            balance = weight[q] * rho[y, x] * (1 + 3 * cu + 4.5 * cu * cu - 1.5 * uu)
            return f[q, y, x] + omega[y, x] * (balance - f[q, y, x])

        hit = _compute(f.shape, collide)
        return _compute(f.shape, lambda q, y, x: hit[q, (y - cy[q]) % height, (x - cx[q]) % width])

    return _last(te.iterate(steps, step, f))


def tridiagonal_solve(below: Tensor, diagonal: Tensor, above: Tensor, rhs: Tensor) -> Tensor:
    """The Thomas algorithm, with one system in each row."""

    def pivot(c: Tensor, b: Expr, i: Expr) -> Any:
        return diagonal[b, i] - below[b, i] * c[b, i - 1]

    c = te.scan(rhs.shape, lambda c, b, i: above[b, i] / pivot(c, b, i), axis=1)

    def eliminate(d: Tensor, b: Expr, i: Expr) -> Any:
        before = te.if_then_else(i > 0, c[b, i - 1], 0.0)
        return (rhs[b, i] - below[b, i] * d[b, i - 1]) / (diagonal[b, i] - below[b, i] * before)

    d = te.scan(rhs.shape, eliminate, axis=1)
    x = te.scan(rhs.shape, lambda x, b, i: d[b, i] - c[b, i] * x[b, i + 1], axis=1, reverse=True)
    return cast(Tensor, x)
