"""The layers as a practised JAX user would write them.

A name ending in `__something` is another way to write the same operator; the faster one counts.
"""

import itertools
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array, lax

Arrays = tuple[Array, ...]


def _attend(q: Array, k: Array, v: Array) -> Array:
    """The queries are the last of the keys' positions."""
    heads, rows, depth = q.shape
    gap = jnp.arange(k.shape[1] - rows, k.shape[1])[:, None] - jnp.arange(k.shape[1])
    slope = 2 ** (-8 * jnp.arange(1, heads + 1) / heads)
    score = 30 * jnp.tanh(q @ k.mT * (depth**-0.5 / 30)) - slope[:, None, None] * gap
    return jax.nn.softmax(jnp.where(gap >= 0, score, -jnp.inf)) @ v


def softcap_attention(q: Array, k: Array, v: Array) -> Array:
    return _attend(q, k, v)


def softcap_attention__blocks(q: Array, k: Array, v: Array) -> Array:
    ends = range(128, q.shape[1] + 1, 128)
    return jnp.concatenate([_attend(q[:, e - 128 : e], k[:, :e], v[:, :e]) for e in ends], 1)


def deformable_conv(x: Array, offset: Array, mask: Array, w: Array) -> Array:
    batch, _, height, width = x.shape
    tap = jnp.arange(9)[:, None, None]
    v = jnp.arange(height)[:, None] + tap // 3 - 1 + offset[:, :, 0]
    u = jnp.arange(width) + tap % 3 - 1 + offset[:, :, 1]
    top, left, pixels = jnp.floor(v), jnp.floor(u), x.transpose(0, 2, 3, 1)

    def corner(dy: int, dx: int) -> Array:
        row, col = top.astype(int) + dy, left.astype(int) + dx
        weight = (v - top if dy else 1 - (v - top)) * (u - left if dx else 1 - (u - left))
        inside = (row >= 0) & (row < height) & (col >= 0) & (col < width)
        n = jnp.arange(batch)[:, None, None, None]
        return (weight * inside * mask)[..., None] * pixels[
            n, row.clip(0, height - 1), col.clip(0, width - 1)
        ]

    return jnp.einsum(
        "npijc,fcp->nfij", corner(0, 0) + corner(0, 1) + corner(1, 0) + corner(1, 1), w
    )


def gaussian_splat(centre: Array, conic: Array, opacity: Array, colour: Array) -> Array:
    pixel = jnp.arange(96.0)

    def step(state: Arrays, gaussian: Arrays) -> tuple[Arrays, None]:
        (light, image), (centre, conic, opacity, colour) = state, gaussian
        dx, dy = pixel - centre[0], pixel[:, None] - centre[1]
        power = -0.5 * conic[0] * dx * dx - 0.5 * conic[2] * dy * dy - conic[1] * dx * dy
        alpha = jnp.where(power > -8, jnp.minimum(opacity * jnp.exp(power), 0.99), 0.0)
        return (light * (1 - alpha), image + colour[:, None, None] * (alpha * light)), None

    start = (jnp.ones((96, 96)), jnp.zeros((3, 96, 96)))
    remat = jax.checkpoint(step, prevent_cse=False)
    (_, image), _ = lax.scan(remat, start, (centre, conic, opacity, colour))
    return image


def linear_cross_entropy(x: Array, w: Array, label: Array) -> Array:
    return jax.nn.logsumexp(x @ w.T, 1) - (x * w[label]).sum(1)


def lennard_jones_forces(position: Array, epsilon: Array, sigma: Array, neighbour: Array) -> Array:
    def energy(position: Array) -> Array:
        r2 = ((position[:, None] - position[neighbour]) ** 2).sum(-1)
        s6 = (((sigma[:, None] + sigma[neighbour]) / 2) ** 2 / r2) ** 3
        return (2 * jnp.sqrt(epsilon[:, None] * epsilon[neighbour]) * (s6 * s6 - s6)).sum()

    return cast(Array, -jax.grad(energy)(position))


def gaussian_mixture(
    x: Array, logit: Array, mean: Array, log_diagonal: Array, lower: Array
) -> Array:
    factor = jnp.tril(lower, -1) + jax.vmap(jnp.diag)(jnp.exp(log_diagonal))
    z = jnp.einsum("krc,nc->nkr", factor, x) - jnp.einsum("krc,kc->kr", factor, mean)
    score = logit + log_diagonal.sum(1) - (z * z).sum(2) / 2
    return jax.nn.logsumexp(score, 1) - jax.nn.logsumexp(logit)


def particle_deposit(position: Array, charge: Array, cells: int = 64) -> Array:
    low = jnp.floor(position.T)
    weights = [(1 - part, part) for part in position.T - low]
    places = [(i % cells, (i + 1) % cells) for i in low.astype("int32")]
    grid = jnp.zeros(cells**3)
    for a, b, c in itertools.product((0, 1), repeat=3):
        index = (places[0][a] * cells + places[1][b]) * cells + places[2][c]
        grid = grid.at[index].add(charge * weights[0][a] * weights[1][b] * weights[2][c])
    return grid.reshape(cells, cells, cells)
