"""The layers as index expressions, written as a new user would.

A name ending in `__something` is another natural spelling; the slower one counts.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import autodiff
import te
from te import Expr, Tensor

_compute: Callable[..., Tensor] = te.compute  # no body here returns a tuple


def softcap_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Causal attention with a soft-capped score and ALiBi slopes."""
    heads, length, depth = q.shape
    d, s = te.reduce_axis((0, depth)), te.reduce_axis((0, length))

    def score(h: Expr, i: Expr, j: Expr) -> Any:
        dot = te.sum(q[h, i, d] * k[h, j, d], axis=d) * depth**-0.5
        slope = te.power(2.0, -8 * (h + 1) / heads)
        return te.if_then_else(j <= i, 30 * te.tanh(dot / 30) - slope * (i - j), -math.inf)

    odds = te.ops.softmax(_compute((heads, length, length), score), axis=-1)
    return _compute(q.shape, lambda h, i, e: te.sum(odds[h, i, s] * v[h, s, e], axis=s))


def softcap_attention__triangle(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    heads, length, depth = q.shape
    d = te.reduce_axis((0, depth))

    def score(h: Expr, i: Expr, j: Expr) -> Any:
        dot = te.sum(q[h, i, d] * k[h, j, d], axis=d) * depth**-0.5
        return 30 * te.tanh(dot / 30) - te.power(2.0, -8 * (h + 1) / heads) * (i - j)

    def normaliser(h: Expr, i: Expr) -> Any:
        j = te.reduce_axis((0, i + 1))
        return te.logsumexp(score(h, i, j), axis=j)

    def mix(h: Expr, i: Expr, e: Expr) -> Any:
        j = te.reduce_axis((0, i + 1))
        return te.sum(te.exp(score(h, i, j) - total[h, i]) * v[h, j, e], axis=j)

    total = _compute((heads, length), normaliser)
    return _compute(q.shape, mix)


def deformable_conv(x: Tensor, offset: Tensor, mask: Tensor, w: Tensor) -> Tensor:
    """DCNv2, 3x3, zero outside. Offsets are (batch, tap, dy or dx, row, column)."""
    batch, channels, height, width = x.shape

    def sample(n: Expr, c: Expr, p: Expr, i: Expr, j: Expr) -> Any:
        v, u = i + p // 3 - 1 + offset[n, p, 0, i, j], j + p % 3 - 1 + offset[n, p, 1, i, j]
        top, left = te.floor(v), te.floor(u)

        def corner(dy: int, dx: int) -> Any:
            row, col = top.astype("int32") + dy, left.astype("int32") + dx
            weight = (v - top if dy else 1 - (v - top)) * (u - left if dx else 1 - (u - left))
            inside = te.all(row >= 0, row < height, col >= 0, col < width)
            return te.if_then_else(inside, weight * x[n, c, row, col], 0.0)

        return mask[n, p, i, j] * (corner(0, 0) + corner(0, 1) + corner(1, 0) + corner(1, 1))

    patches = _compute((batch, channels, 9, height, width), sample)
    c, p = te.reduce_axis((0, channels)), te.reduce_axis((0, 9))
    return _compute(
        (batch, w.shape[0], height, width),
        lambda n, f, i, j: te.sum(patches[n, c, p, i, j] * w[f, c, p], axis=[c, p]),
    )


def gaussian_splat(centre: Tensor, conic: Tensor, opacity: Tensor, colour: Tensor) -> Tensor:
    """Front-to-back compositing of 2-D Gaussians, already sorted by depth, on 96 x 96 pixels."""
    count, side = centre.shape[0], 96

    def cover(g: Expr, y: Expr, x: Expr) -> Any:
        dx, dy = x - centre[g, 0], y - centre[g, 1]
        power = -0.5 * (conic[g, 0] * dx * dx + conic[g, 2] * dy * dy) - conic[g, 1] * dx * dy
        return te.if_then_else(power > -8, te.min(opacity[g] * te.exp(power), 0.99), 0.0)

    alpha = _compute((count, side, side), cover)
    light = te.scan(
        alpha.shape,
        lambda light, g, y, x: te.if_then_else(
            g == 0, 1.0, light[g - 1, y, x] * (1 - alpha[g - 1, y, x])
        ),
    )
    g = te.reduce_axis((0, count))
    return _compute(
        (3, side, side),
        lambda c, y, x: te.sum(colour[g, c] * alpha[g, y, x] * light[g, y, x], axis=g),
    )


def linear_cross_entropy(x: Tensor, w: Tensor, label: Tensor) -> Tensor:
    """The loss of a language model's head, meant never to hold the logits."""
    d, c = te.reduce_axis((0, x.shape[1])), te.reduce_axis((0, w.shape[0]))

    def logit(n: Expr, word: Expr) -> Any:
        return te.sum(x[n, d] * w[word, d], axis=d)

    return _compute(label.shape, lambda n: te.logsumexp(logit(n, c), axis=c) - logit(n, label[n]))


def linear_cross_entropy__library(x: Tensor, w: Tensor, label: Tensor) -> Tensor:
    return te.ops.cross_entropy(te.ops.dense(x, w), label, reduction="none")


def lennard_jones_forces(
    position: Tensor, epsilon: Tensor, sigma: Tensor, neighbour: Tensor
) -> Tensor:
    """Forces as the gradient of a pair energy, so that training on them is a second derivative."""
    i, k = (te.reduce_axis((0, n)) for n in neighbour.shape)
    d = te.reduce_axis((0, 3))

    def total() -> Any:
        j = neighbour[i, k]
        r2 = te.sum((position[i, d] - position[j, d]) ** 2, axis=d)
        s6 = (((sigma[i] + sigma[j]) / 2) ** 2 / r2) ** 3
        return te.sum(2 * te.sqrt(epsilon[i] * epsilon[j]) * (s6 * s6 - s6), axis=[i, k])

    (slope,) = autodiff.differentiate(_compute((), total), [position])
    return cast(Tensor, -slope)


def gaussian_mixture(
    x: Tensor, logit: Tensor, mean: Tensor, log_diagonal: Tensor, lower: Tensor
) -> Tensor:
    """Log-likelihood of each point, up to a constant. Precisions have triangular factors."""
    parts, size = mean.shape
    k, r = te.reduce_axis((0, parts)), te.reduce_axis((0, size))

    def whiten(n: Expr, k: Expr, r: Expr) -> Any:
        c = te.reduce_axis((0, r))
        below = te.sum(lower[k, r, c] * (x[n, c] - mean[k, c]), axis=c)
        return te.exp(log_diagonal[k, r]) * (x[n, r] - mean[k, r]) + below

    z = _compute((x.shape[0], parts, size), whiten)
    prior = _compute((parts,), lambda k: logit[k] + te.sum(log_diagonal[k, r], axis=r))
    return _compute(
        x.shape[:1],
        lambda n: (
            te.logsumexp(prior[k] - te.sum(z[n, k, r] ** 2, axis=r) / 2, axis=k)
            - te.logsumexp(logit[k], axis=k)
        ),
    )


def particle_deposit(position: Tensor, charge: Tensor, cells: int = 64) -> Tensor:
    """Cloud-in-cell deposit on a periodic cube. Positions are in cells."""

    def share(p: Expr, *corner: Expr) -> Any:
        index, weight = [], charge[p]
        for axis, side in enumerate(corner):
            low = te.floor(position[p, axis])
            part = position[p, axis] - low
            index.append((low.astype("int32") + side) % cells)
            weight = weight * te.if_then_else(side == 1, part, 1 - part)
        return tuple(index), weight

    return te.scatter((cells,) * 3, (charge.shape[0], 2, 2, 2), share)
