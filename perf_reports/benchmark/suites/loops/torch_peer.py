"""The loops as a practised PyTorch user would write them.

A name ending in `__something` is another way to write the same operator; the faster one counts.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_NEVER = -1e30  # -inf would give NaN gradients in logaddexp


def selective_scan(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor
) -> Tensor:
    keep, new = torch.exp(delta[..., None] * a), (delta * u)[..., None] * b[:, :, None]
    h, states = torch.zeros_like(keep[:, 0]), []
    for keep_t, new_t in zip(keep.unbind(1), new.unbind(1), strict=True):
        h = torch.addcmul(new_t, keep_t, h)
        states.append(h)
    return (torch.stack(states, 1) @ c[..., None])[..., 0] + skip * u


def _diagonals(table: Tensor, fill: float) -> Tensor:
    """(batch, i, j) as (batch, i, i + j)."""
    batch, rows, columns = table.shape
    flat = F.pad(table, (0, rows), value=fill).flatten(1)[:, :-rows]
    return flat.reshape(batch, rows, rows + columns - 1)


def soft_dtw(x: Tensor, y: Tensor) -> Tensor:
    cost = (x * x).sum(-1)[:, :, None] + (y * y).sum(-1)[:, None] - 2 * x @ y.mT
    first, *rest = _diagonals(-cost, _NEVER).unbind(2)
    corner, last = torch.full_like(first, _NEVER), first
    for gain in rest:
        above = F.pad(last[:, :-1], (1, 0), value=_NEVER)
        corner, last = above, gain + torch.logaddexp(torch.logaddexp(above, last), corner)
    return -last[:, -1]


def _crf(emit: Tensor, lengths: Tensor, reach: Callable[[Tensor], Tensor]) -> Tensor:
    first, *rest = emit.unbind(1)
    alphas = [first]
    for emit_t in rest:
        alphas.append(emit_t + reach(alphas[-1]))
    return torch.stack(alphas)[lengths - 1, torch.arange(len(lengths))].logsumexp(-1)


def crf_partition(emit: Tensor, move: Tensor, lengths: Tensor) -> Tensor:
    return _crf(emit, lengths, lambda alpha: (alpha[:, :, None] + move).logsumexp(1))


def crf_partition__matmul(emit: Tensor, move: Tensor, lengths: Tensor) -> Tensor:
    odds = move.exp()

    def reach(alpha: Tensor) -> Tensor:
        peak = alpha.detach().amax(1, keepdim=True)
        return ((alpha - peak).exp() @ odds).log() + peak

    return _crf(emit, lengths, reach)


def lstm(x: Tensor, w_in: Tensor, w_back: Tensor, bias: Tensor) -> Tensor:
    zero = x.new_zeros(1, x.shape[1], w_back.shape[1])
    weights = [w_in, w_back, bias, torch.zeros_like(bias)]
    return torch._VF.lstm(x, (zero, zero), weights, True, 1, 0.0, True, False, False)[0]


def acoustic_wave(speed: Tensor, wavelet: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
    square, source = speed**2, torch.zeros_like(speed)
    source[speed.shape[0] // 2, speed.shape[1] // 2] = 1
    before, now, traces = torch.zeros_like(speed), torch.zeros_like(speed), []
    for pulse in wavelet.unbind():
        p = F.pad(now, (1, 1, 1, 1))
        laplacian = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * now
        before, now = now, 2 * now - before + square * laplacian + pulse * source
        traces.append(now[rows, cols])
    return torch.stack(traces)


def lattice_boltzmann(f: Tensor, omega: Tensor, steps: int = 40) -> Tensor:
    xs, ys = (0, 1, 0, -1, 0, 1, -1, -1, 1), (0, 0, 1, 0, -1, 1, 1, -1, -1)
    weights = [w / 36 for w in (16, 4, 4, 4, 4, 1, 1, 1, 1)]
    cx, cy, weight = (torch.tensor(v, dtype=f.dtype)[:, None, None] for v in (xs, ys, weights))
    for _ in range(steps):
        rho = f.sum(0)
        ux, uy = (cx * f).sum(0) / rho, (cy * f).sum(0) / rho
        cu = cx * ux + cy * uy
        balance = weight * rho * (1 - 1.5 * (ux * ux + uy * uy) + cu * (3 + 4.5 * cu))
        hit = f + omega * (balance - f)
        f = torch.stack(
            [p.roll((y, x), (0, 1)) for p, y, x in zip(hit.unbind(), ys, xs, strict=True)]
        )
    return f


def tridiagonal_solve(below: Tensor, diagonal: Tensor, above: Tensor, rhs: Tensor) -> Tensor:
    c = d = x = torch.zeros(len(rhs))
    swept, solution = [], []
    for low, middle, high, right in zip(
        *(t.T.contiguous().unbind() for t in (below, diagonal, above, rhs)), strict=True
    ):
        pivot = middle - low * c
        c, d = high / pivot, (right - low * d) / pivot
        swept.append((c, d))
    for c, d in reversed(swept):
        x = d - c * x
        solution.append(x)
    return torch.stack(solution[::-1]).T
