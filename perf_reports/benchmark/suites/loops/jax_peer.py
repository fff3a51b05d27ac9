"""The loops as a practised JAX user would write them.

A name ending in `__something` is another way to write the same operator; the faster one counts.
"""

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Arrays = tuple[Array, ...]
Step = Callable[..., Any]

_NEVER = -1e30  # -inf would give NaN gradients in logaddexp


def _selective_scan(arrays: Arrays, wrap: Callable[[Step], Step]) -> Array:
    u, delta, a, b, c, skip = arrays

    def step(h: Array, inputs: Arrays) -> tuple[Any, Any]:
        u, dt, b, c = inputs
        h = jnp.exp(dt[..., None] * a) * h + (dt * u)[..., None] * b[:, None]
        return h, (h * c[:, None]).sum(-1)

    inputs = [t.swapaxes(0, 1) for t in (u, delta, b, c)]
    ys: Array = lax.scan(wrap(step), jnp.zeros((len(u), *a.shape)), inputs)[1]
    return ys.swapaxes(0, 1) + skip * u


def selective_scan(*inputs: Array) -> Array:
    return _selective_scan(inputs, wrap=lambda step: step)


def selective_scan__remat(*inputs: Array) -> Array:
    return _selective_scan(inputs, wrap=lambda step: jax.checkpoint(step, prevent_cse=False))


def _shift(t: Array) -> Array:
    return jnp.pad(t[:, :-1], ((0, 0), (1, 0)), constant_values=_NEVER)


def _plus(*logs: Array) -> Array:
    """logaddexp. JAX's takes its slope from the rounded result, and drifts over a long lattice."""
    peak = lax.stop_gradient(jnp.stack(logs).max(0))
    return peak + jnp.log(sum(jnp.exp(t - peak) for t in logs))


def _diagonals(table: Array) -> Array:
    """(batch, i, j) as (i + j, batch, i)."""
    batch, rows, columns = table.shape
    padded = jnp.pad(table, ((0, 0), (0, 0), (0, rows)), constant_values=_NEVER)
    flat = padded.reshape(batch, -1)[:, :-rows]
    return flat.reshape(batch, rows, rows + columns - 1).transpose(2, 0, 1)


def soft_dtw(x: Array, y: Array) -> Array:
    gains = _diagonals(2 * x @ y.mT - (x * x).sum(-1)[:, :, None] - (y * y).sum(-1)[:, None])

    def step(state: Arrays, gain: Array) -> tuple[Any, Any]:
        corner, last = state
        above = _shift(last)
        return (above, gain + _plus(above, last, corner)), None

    (_, last), _ = lax.scan(step, (jnp.full_like(gains[0], _NEVER), gains[0]), gains[1:])
    return -last[:, -1]


def _crf(emit: Array, lengths: Array, reach: Callable[[Array], Array]) -> Array:
    def step(alpha: Array, inputs: Arrays) -> tuple[Any, Any]:
        t, emit_t = inputs
        return jnp.where((t < lengths)[:, None], emit_t + reach(alpha), alpha), None

    steps = (jnp.arange(1, emit.shape[1]), emit[:, 1:].swapaxes(0, 1))
    return jax.nn.logsumexp(lax.scan(step, emit[:, 0], steps)[0], -1)


def crf_partition(emit: Array, move: Array, lengths: Array) -> Array:
    return _crf(emit, lengths, lambda alpha: jax.nn.logsumexp(alpha[:, :, None] + move, 1))


def crf_partition__matmul(emit: Array, move: Array, lengths: Array) -> Array:
    odds = jnp.exp(move)

    def reach(alpha: Array) -> Array:
        peak = lax.stop_gradient(alpha.max(1, keepdims=True))
        return jnp.log(jnp.exp(alpha - peak) @ odds) + peak

    return _crf(emit, lengths, reach)


def lstm(x: Array, w_in: Array, w_back: Array, bias: Array) -> Array:
    def step(state: Arrays, drive: Array) -> tuple[Any, Any]:
        h, c = state
        i, f, g, o = jnp.split(drive + h @ w_back.T, 4, 1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zero = jnp.zeros((x.shape[1], w_back.shape[1]))
    return cast(Array, lax.scan(step, (zero, zero), x @ w_in.T + bias)[1])


def _repeat(step: Step, state: Array, steps: int) -> Array:
    return lax.scan(lambda state, _: (step(state), None), state, length=steps)[0]


def acoustic_wave(speed: Array, wavelet: Array, rows: Array, cols: Array) -> Array:
    square, middle = speed**2, (speed.shape[0] // 2, speed.shape[1] // 2)

    def step(state: Arrays, pulse: Array) -> tuple[Any, Any]:
        before, now = state
        p = jnp.pad(now, 1)
        laplacian = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * now
        after = (2 * now - before + square * laplacian).at[middle].add(pulse)
        return (now, after), after[rows, cols]

    return cast(Array, lax.scan(step, (jnp.zeros_like(speed),) * 2, wavelet)[1])


def lattice_boltzmann(
    f: Array, omega: Array, steps: int = 40, wrap: Callable[[Step], Step] = lambda step: step
) -> Array:
    xs, ys = (0, 1, 0, -1, 0, 1, -1, -1, 1), (0, 0, 1, 0, -1, 1, 1, -1, -1)
    weights = [w / 36 for w in (16, 4, 4, 4, 4, 1, 1, 1, 1)]
    cx, cy, weight = (np.array(v, "float32")[:, None, None] for v in (xs, ys, weights))

    def step(f: Array) -> Array:
        rho = f.sum(0)
        ux, uy = (cx * f).sum(0) / rho, (cy * f).sum(0) / rho
        cu = cx * ux + cy * uy
        balance = weight * rho * (1 - 1.5 * (ux * ux + uy * uy) + cu * (3 + 4.5 * cu))
        hit = f + omega * (balance - f)
        return jnp.stack([jnp.roll(p, (y, x), (0, 1)) for p, y, x in zip(hit, ys, xs, strict=True)])

    return _repeat(wrap(step), f, steps)


def lattice_boltzmann__remat(f: Array, omega: Array) -> Array:
    return lattice_boltzmann(f, omega, wrap=jax.checkpoint)


def tridiagonal_solve(below: Array, diagonal: Array, above: Array, rhs: Array) -> Array:
    def sweep(state: Arrays, row: Arrays) -> tuple[Any, Any]:
        (c, d), (low, middle, high, right) = state, row
        pivot = middle - low * c
        return ((high / pivot, (right - low * d) / pivot),) * 2

    def substitute(x: Array, row: Arrays) -> tuple[Any, Any]:
        return (row[1] - row[0] * x,) * 2

    zero = jnp.zeros(len(rhs))
    swept = lax.scan(sweep, (zero, zero), (below.T, diagonal.T, above.T, rhs.T))[1]
    return cast(Array, lax.scan(substitute, zero, swept, reverse=True)[1].T)
