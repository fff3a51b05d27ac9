"""A support report on your own operators: tegrad report examples/operator_report.py --out build"""

import numpy as np

import te
from perf_reports import Case, Input, Section


def swish(x, beta=1.0):
    return x * te.sigmoid(beta * x)


def distances(a, b):
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute(
        (a.shape[0], b.shape[0]),
        lambda i, j: te.sqrt(te.sum((a[i, k] - b[j, k]) ** 2, axis=k)),
        name="distances",
    )


def embedding_bag(table, words):
    k = te.reduce_axis((0, words.shape[1]), "k")
    return te.compute(
        (words.shape[0], table.shape[1]),
        lambda bag, d: te.sum(table[words[bag, k], d], axis=k),
        name="bags",
    )


def quantise(x):
    """Round, but let the gradient through as if nothing had happened."""
    return te.custom_gradient(te.round(x), [x], lambda y, deps, head: [head])


SECTIONS = [
    Section(
        "Activations",
        [
            Case(
                "swish",
                swish,
                ["Nx64"],
                reference=lambda x, beta: x / (1 + np.exp(-beta * x)),
                options={"beta": 1.5},
                sizes={"N": 8},
            ),
            Case(
                "quantise",
                quantise,
                [(16,)],
                reference=np.round,
                severity="unable_to_check",
                comment="A straight-through gradient is not the slope, on purpose.",
            ),
        ],
    ),
    Section(
        "Geometry and text",
        [
            Case(
                "distances",
                distances,
                [(20, 3), (30, 3)],
                reference=lambda a, b: np.linalg.norm(a[:, None] - b, axis=-1),
                in_range=(-1, 1),
                budget=(6000, 7800, 1350),
            ),
            Case(
                "embedding_bag",
                embedding_bag,
                [(50, 8), Input((4, 6), "int32", in_range=(0, 50))],
                reference=lambda table, words: table[words].sum(axis=1),
            ),
        ],
    ),
]
