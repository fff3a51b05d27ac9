"""The benchmark's operators as index expressions."""

from collections.abc import Callable
from typing import Any, cast

import te
from te import Expr, Tensor

_compute: Callable[..., Tensor] = te.compute  # no body here returns a tuple


def gaussian_kernel_sum(x: Tensor, z: Tensor, b: Tensor) -> Tensor:
    j, d = te.reduce_axis((0, z.shape[0])), te.reduce_axis((0, z.shape[1]))
    return _compute(
        (x.shape[0],),
        lambda i: te.sum(te.exp(-te.sum((x[i, d] - z[j, d]) ** 2, axis=d)) * b[j], axis=j),
    )


def l1_distance(x: Tensor, z: Tensor) -> Tensor:
    d = te.reduce_axis((0, x.shape[1]))
    return _compute(
        (x.shape[0], z.shape[0]), lambda i, j: te.sum(te.abs(x[i, d] - z[j, d]), axis=d)
    )


def max_plus_matmul(a: Tensor, b: Tensor) -> Tensor:
    k = te.reduce_axis((0, a.shape[2]))
    return _compute(
        (*a.shape[:2], b.shape[2]), lambda n, i, j: te.max(a[n, i, k] + b[n, k, j], axis=k)
    )


def cost_volume(a: Tensor, b: Tensor) -> Tensor:
    batch, channels, height, width = a.shape
    c = te.reduce_axis((0, channels))

    def body(n: Expr, p: Expr, q: Expr, y: Expr, x: Expr) -> Any:
        v, u = y + p - 4, x + q - 4
        inside = te.all(v >= 0, v < height, u >= 0, u < width)
        return te.sum(te.if_then_else(inside, a[n, c, y, x] * b[n, c, v, u], 0.0), axis=c)

    return _compute((batch, 9, 9, height, width), body)


def per_pixel_filter(image: Tensor, taps: Tensor) -> Tensor:
    batch, size, _, height, width = taps.shape
    p, q = te.reduce_axis((0, size)), te.reduce_axis((0, size))
    return _compute(
        (batch, image.shape[1], height, width),
        lambda n, c, y, x: te.sum(image[n, c, y + p, x + q] * taps[n, p, q, y, x], axis=[p, q]),
    )


def flow_warp(image: Tensor, flow: Tensor) -> Tensor:
    height, width = image.shape[2:]

    def body(n: Expr, c: Expr, y: Expr, x: Expr) -> Any:
        v, u = y + flow[n, 1, y, x], x + flow[n, 0, y, x]
        top, left = te.floor(v), te.floor(u)

        def corner(dy: int, dx: int) -> Any:
            row = te.min(te.max(top.astype("int32") + dy, 0), height - 1)
            col = te.min(te.max(left.astype("int32") + dx, 0), width - 1)
            weight = (v - top if dy else 1 - (v - top)) * (u - left if dx else 1 - (u - left))
            return weight * image[n, c, row, col]

        return corner(0, 0) + corner(0, 1) + corner(1, 0) + corner(1, 1)

    return _compute(image.shape, body)


def window_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    heads, length, depth = q.shape
    window = k.shape[1] - length + 1
    d, w = te.reduce_axis((0, depth)), te.reduce_axis((0, window))
    score = _compute(
        (heads, length, window), lambda h, t, j: te.sum(q[h, t, d] * k[h, t + j, d], axis=d)
    )
    peak = _compute((heads, length), lambda h, t: te.max(score[h, t, w], axis=w))
    odds = _compute(score.shape, lambda h, t, j: te.exp(score[h, t, j] - peak[h, t]))
    total = _compute((heads, length), lambda h, t: te.sum(odds[h, t, w], axis=w))
    return _compute(
        q.shape, lambda h, t, e: te.sum(odds[h, t, w] * v[h, t + w, e], axis=w) / total[h, t]
    )


def diffusion_stencil(u: Tensor, kappa: Tensor) -> Tensor:
    def body(i: Expr, j: Expr, k: Expr) -> Any:
        here = (i + 1, j + 1, k + 1)
        result = u[here]
        for axis in range(3):
            for step in (-1, 1):
                there = tuple(p + step if a == axis else p for a, p in enumerate(here))
                result = result + 0.05 * (kappa[here] + kappa[there]) * (u[there] - u[here])
        return result

    return _compute(tuple(n - 2 for n in u.shape), body)


def gated_recurrence(gate: Tensor, x: Tensor) -> Tensor:
    def step(h: Tensor, t: Expr, n: Expr, d: Expr) -> Any:
        keep = te.sigmoid(gate[t, n, d])
        return keep * h[t - 1, n, d] + (1 - keep) * x[t, n, d]

    return cast(Tensor, te.scan(x.shape, step, init=0.0))


def edge_messages(x: Tensor, weight: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return te.scatter(
        x.shape,
        (weight.shape[0], x.shape[1]),
        lambda e, f: ((target[e], f), weight[e] * te.tanh(x[source[e], f] - x[target[e], f])),
    )


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    def body(i: Expr, j: Expr) -> Any:
        s = x[i, j] + bias[j]
        return 0.5 * s * (1 + te.tanh(0.7978845608028654 * (s + 0.044715 * s * s * s)))

    return _compute(x.shape, body)


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    rows, n = x.shape
    k = te.reduce_axis((0, n))
    mean = _compute((rows,), lambda i: te.sum(x[i, k], axis=k) / n)
    var = _compute((rows,), lambda i: te.sum((x[i, k] - mean[i]) ** 2, axis=k) / n)
    return _compute(
        x.shape, lambda i, j: (x[i, j] - mean[i]) / te.sqrt(var[i] + 1e-5) * gain[j] + bias[j]
    )


def cross_entropy(logits: Tensor, label: Tensor) -> Tensor:
    rows, n = logits.shape
    k = te.reduce_axis((0, n))
    peak = _compute((rows,), lambda i: te.max(logits[i, k], axis=k))
    total = _compute((rows,), lambda i: te.sum(te.exp(logits[i, k] - peak[i]), axis=k))
    return _compute((rows,), lambda i: te.log(total[i]) + peak[i] - logits[i, label[i]])


def matmul(a: Tensor, b: Tensor) -> Tensor:
    k = te.reduce_axis((0, a.shape[1]))
    return _compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))


def _padded(x: Tensor) -> Tensor:
    batch, channels, height, width = x.shape
    return _compute(
        (batch, channels, height + 2, width + 2),
        lambda n, c, i, j: te.if_then_else(
            te.all(i >= 1, i <= height, j >= 1, j <= width), x[n, c, i - 1, j - 1], 0.0
        ),
    )


def conv3x3(x: Tensor, w: Tensor, stride: int = 1) -> Tensor:
    padded = _padded(x)
    c, p, q = (te.reduce_axis((0, n)) for n in w.shape[1:])
    return _compute(
        (x.shape[0], w.shape[0], *((n - 1) // stride + 1 for n in x.shape[2:])),
        lambda n, f, i, j: te.sum(
            padded[n, c, stride * i + p, stride * j + q] * w[f, c, p, q], axis=[c, p, q]
        ),
    )


def conv3x3_stride2(x: Tensor, w: Tensor) -> Tensor:
    return conv3x3(x, w, stride=2)


def depthwise3x3(x: Tensor, w: Tensor) -> Tensor:
    padded = _padded(x)
    p, q = te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
    return _compute(
        x.shape, lambda n, c, i, j: te.sum(padded[n, c, i + p, j + q] * w[c, p, q], axis=[p, q])
    )
