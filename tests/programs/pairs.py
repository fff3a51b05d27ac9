"""Seeded chains over pairs of points: a score, a mask, a reduction, and a product with values.

Each is written in index form and with broadcasts. Its pairs far outgrow its inputs.
"""

import math
import random
from typing import NamedTuple

import numpy as np

import te
from te import ops

SCORES = {
    "dot": lambda a, b: a * b,
    "square": lambda a, b: -((a - b) ** 2),
    "absolute": lambda a, b: -te.abs(a - b),
}
SHAPINGS = {"plain": lambda s: s * 0.5, "capped": lambda s: 2 * te.tanh(s / 2)}
MASKS = {
    "none": None,
    "causal": lambda i, j: j <= i,
    "future": lambda i, j: te.any(j > i + 3, j == -1),
    "band": lambda i, j: te.all(j <= i, j > i - 20),
    "offset": lambda i, j: j < i + 9,
}
READOUTS = ("attention", "logsumexp", "kernel", "peak", "both ways")


class Pairs(NamedTuple):
    index_form: te.Tensor
    broadcast: te.Tensor
    inputs: list[te.Tensor]
    arrays: list[np.ndarray]
    sizes: dict[str, int]


def random_pairs(seed, dtype="float32"):
    rng = random.Random(seed)
    score, shaping = rng.choice([*SCORES.values()]), rng.choice([*SHAPINGS.values()])
    readout, mask = READOUTS[seed % len(READOUTS)], rng.choice([*MASKS.values()])
    batch, depth = rng.choice([(), (1,), (3,), (2, 2)]), rng.choice([3, 10, 11])
    rows = rng.randrange(90, 110)
    sizes = {"n": rows, "m": rows + 4} if rng.random() < 0.25 else {}
    n, m = (te.var("n"), te.var("m")) if sizes else (rows, rows + 4)
    shapes = {"q": (*batch, n, depth), "k": (*batch, m, depth), "v": (*batch, m, 5)}
    q, k, v = inputs = [te.placeholder(shape, dtype, name) for name, shape in shapes.items()]
    values = np.random.default_rng(seed)
    arrays = [
        values.normal(0, 0.5, (*batch, count, width)).astype(dtype)
        for count, width in ((rows, depth), (rows + 4, depth), (rows + 4, 5))
    ]
    fill = 0.0 if readout == "kernel" else -math.inf
    mask = None if readout == "both ways" else mask

    def masked(i, j, value):
        return value if mask is None else te.if_then_else(mask(i, j), value, fill)

    def element(*index):
        *b, i, j = index
        d = te.reduce_axis((0, depth))
        return masked(i, j, shaping(te.sum(score(q[*b, i, d], k[*b, j, d]), axis=d)))

    pairs = shaping(ops.sum(score(ops.expand_dims(q, -2), ops.expand_dims(k, -3)), -1))
    stored = te.compute(pairs.shape, lambda *at: masked(*at[-2:], pairs[at]))
    forms = _in_index_form(readout, element, stored.shape, v), _by_ops(readout, stored, v)
    return Pairs(*forms, inputs, arrays, sizes)


def _by_ops(readout, s, v):
    if readout == "attention":
        return ops.softmax(s, -1) @ v
    if readout == "both ways":
        return ops.sum(ops.softmax(s, -1) * ops.softmax(s, -2), -1)
    return (
        s @ v if readout == "kernel" else (ops.max if readout == "peak" else ops.logsumexp)(s, -1)
    )


def _in_index_form(readout, s, shape, v):
    *batch, n, m = shape
    i, j = te.reduce_axis((0, n)), te.reduce_axis((0, m))
    if readout == "peak":
        return te.compute(shape[:-1], lambda *row: te.max(s(*row, j), axis=j))
    total = te.compute(shape[:-1], lambda *row: te.logsumexp(s(*row, j), axis=j))
    if readout == "logsumexp":
        return total
    if readout == "both ways":
        down = te.compute((*batch, m), lambda *at: te.logsumexp(s(*at[:-1], i, at[-1]), axis=i))
        return te.compute(
            shape[:-1],
            lambda *row: te.sum(te.exp(2 * s(*row, j) - total[row] - down[*row[:-1], j]), axis=j),
        )

    def mix(*index):
        *row, e = index
        weight = s(*row, j) if readout == "kernel" else te.exp(s(*row, j) - total[*row])
        return te.sum(weight * v[*row[:-1], j, e], axis=j)

    return te.compute((*batch, n, v.shape[-1]), mix)
