"""The benchmark operators as a practised JAX user would write them.

A name ending in `__something` is another way to write the same operator; the faster one counts.
"""

from typing import cast

import jax
import jax.numpy as jnp
from jax import Array, lax


def gaussian_kernel_sum(x: Array, z: Array, b: Array) -> Array:
    return (jnp.exp(-((x[:, None] - z[None]) ** 2).sum(-1)) * b).sum(-1)


def gaussian_kernel_sum__gram(x: Array, z: Array, b: Array) -> Array:
    return jnp.exp(2 * x @ z.T - (x * x).sum(1)[:, None] - (z * z).sum(1)) @ b


def l1_distance(x: Array, z: Array) -> Array:
    return jnp.abs(x[:, None] - z[None]).sum(-1)


def max_plus_matmul(a: Array, b: Array) -> Array:
    return (a[:, :, :, None] + b[:, None]).max(2)


def cost_volume(a: Array, b: Array) -> Array:
    n, _, h, w = a.shape
    b = jnp.pad(b, ((0, 0), (0, 0), (4, 4), (4, 4)))
    shifts = [(a * b[:, :, p : p + h, q : q + w]).sum(1) for p in range(9) for q in range(9)]
    return jnp.stack(shifts, 1).reshape(n, 9, 9, h, w)


def per_pixel_filter(image: Array, taps: Array) -> Array:
    _, size, _, h, w = taps.shape
    terms = (
        image[:, :, p : p + h, q : q + w] * taps[:, None, p, q]
        for p in range(size)
        for q in range(size)
    )
    return cast(Array, sum(terms))


def flow_warp(image: Array, flow: Array) -> Array:
    h, w = image.shape[2:]

    def one(planes: Array, offset: Array) -> Array:
        at = [jnp.arange(h)[:, None] + offset[1], jnp.arange(w) + offset[0]]
        sampled = jax.vmap(lambda p: jax.scipy.ndimage.map_coordinates(p, at, 1, "nearest"))(planes)
        return cast(Array, sampled)

    return jax.vmap(one)(image, flow)


def window_attention(q: Array, k: Array, v: Array) -> Array:
    heads, length, depth = q.shape
    block = k.shape[1] - length
    offset = jnp.arange(2 * block) - jnp.arange(block)[:, None]
    k, v = (t.reshape(heads, -1, block, depth) for t in (k, v))
    k, v = (jnp.concatenate([t[:, :-1], t[:, 1:]], 2) for t in (k, v))
    score = q.reshape(heads, -1, block, depth) @ k.swapaxes(2, 3)
    odds = jax.nn.softmax(jnp.where((offset >= 0) & (offset <= block), score, -jnp.inf))
    return (odds @ v).reshape(q.shape)


def diffusion_stencil(u: Array, kappa: Array) -> Array:
    here = (slice(1, -1),) * 3
    result = u[here]
    for axis in range(3):
        for side in (slice(0, -2), slice(2, None)):
            there = (*here[:axis], side, *here[axis + 1 :])
            result = result + 0.05 * (kappa[here] + kappa[there]) * (u[there] - u[here])
    return result


def gated_recurrence(gate: Array, x: Array) -> Array:
    def step(h: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        keep = jax.nn.sigmoid(inputs[0])
        h = keep * h + (1 - keep) * inputs[1]
        return h, h

    return lax.scan(step, jnp.zeros_like(x[0]), (gate, x))[1]


def edge_messages(x: Array, weight: Array, source: Array, target: Array) -> Array:
    return jnp.zeros_like(x).at[target].add(weight[:, None] * jnp.tanh(x[source] - x[target]))


def bias_gelu(x: Array, bias: Array) -> Array:
    return jax.nn.gelu(x + bias)


def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    return (x - x.mean(1, keepdims=True)) * lax.rsqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias


def cross_entropy(logits: Array, label: Array) -> Array:
    return jax.nn.logsumexp(logits, 1) - jnp.take_along_axis(logits, label[:, None], 1)[:, 0]


def matmul(a: Array, b: Array) -> Array:
    return a @ b


def conv3x3(x: Array, w: Array) -> Array:
    return lax.conv_general_dilated(x, w, (1, 1), ((1, 1), (1, 1)))


def conv3x3_stride2(x: Array, w: Array) -> Array:
    return lax.conv_general_dilated(x, w, (2, 2), ((1, 1), (1, 1)))


def depthwise3x3(x: Array, w: Array) -> Array:
    h, width = x.shape[2:]
    x = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    terms = (
        x[:, :, p : p + h, q : q + width] * w[:, p, q, None, None]
        for p in range(3)
        for q in range(3)
    )
    return cast(Array, sum(terms))
