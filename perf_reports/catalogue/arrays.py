"""Operators that make, rearrange, reduce and multiply arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from perf_reports.catalogue import references
from perf_reports.catalogue.rows import (
    CONSTANT,
    CPU_ONLY,
    INTEGER_RESULT,
    INTEGERS_ONLY,
    NEAR_ZERO,
    NO_INPUTS,
    SMALL,
    WITH_TIES,
    X,
    indices,
    row,
    shape_only,
)
from te import ops

MATRICES = (3, 5, 5)
_DRAWS = np.random.default_rng(2).uniform(-1, 1, MATRICES)
DEFINITE = _DRAWS @ _DRAWS.mT + np.eye(5)
NEEDS_PIVOTS = (_DRAWS + 3 * np.eye(5))[:, ::-1].copy()


def _joining(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *parts, axis=0: function(parts, axis)


def _einsum(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, subscripts: function(subscripts, *operands)


CREATION = [
    row("zeros", shape=X, comment=NO_INPUTS),
    row("zeros_like", X, comment=CONSTANT),
    row("ones", shape=X, comment=NO_INPUTS),
    row("ones_like", X, comment=CONSTANT),
    row(
        "full",
        (),
        call=lambda fill_value, shape: ops.full(shape, fill_value),
        like=lambda fill_value, shape: np.full(shape, fill_value),
        shape=X,
    ),
    row("full_like", shape_only(*X), ()),
    row(
        "arange",
        like=lambda start, end, step: np.arange(start, end, step),
        start=1,
        end=4,
        step=0.25,
        comment=NO_INPUTS,
    ),
    row("linspace", (), (), like=lambda start, end, steps: np.linspace(start, end, steps), steps=9),
    row("eye", like=lambda n, m: np.eye(n, m), n=4, m=5, comment=NO_INPUTS),
    row("copy", X),
    row("device_copy", X, like=np.copy, comment=CPU_ONLY),
    row("on_device", X, like=np.copy, comment=CPU_ONLY),
]

SHAPES = [
    row("reshape", X, like=lambda x, shape: x.reshape(1, -1), shape=(0, -1)),
    row("reshape_like", X, shape_only(6, 10), like=lambda x, like: x.reshape(like.shape)),
    row("ravel", X),
    row("batch_flatten", X, like=lambda x: x.reshape(len(x), -1)),
    row("expand_dims", X, axis=1),
    row("squeeze", X),
    row("transpose", X, axes=(1, 3, 0, 2)),
    row(
        "layout_transform",
        (2, 8, 4, 5),
        like=lambda x, **_: np.moveaxis(x.reshape(2, 2, 4, 4, 5), 2, -1),
        src="NCHW",
        dst="NCHW4c",
    ),
    row("flip", X, axis=(1, 3)),
    row("roll", X, shift=2, axis=3),
    row("broadcast_to", SMALL, shape=X),
    row("broadcast_to_like", SMALL, shape_only(*X), like=lambda x, like: x + 0 * like),
    row("collapse_sum_like", X, shape_only(4, 1), like=lambda x, _: x.sum((0, 1, 3))[:, None]),
    row("tile", SMALL, reps=(2, 3)),
    row("repeat_interleave", X, like=np.repeat, repeats=[2, 0, 3], axis=1),
    row("unfold", X, like=references.unfold, dimension=3, size=3, step=2),
    row(
        "concatenate",
        X,
        (1, 2, 4, 5),
        call=_joining(ops.concatenate),
        like=_joining(np.concatenate),
        axis=1,
    ),
    row("stack", X, X, call=_joining(ops.stack), like=_joining(np.stack), axis=2),
    row("split", X, indices_or_sections=[1, 3], axis=3),
    row("pad", X, pad_width=1, mode="reflect"),
]

INDEXING = [
    row(
        "strided_slice",
        X,
        like=lambda x, begin, end, strides: x[tuple(map(slice, begin, end, strides))],
        begin=[0, 1, 3, 0],
        end=[1, 3, 0, 5],
        strides=[1, 1, -1, 2],
    ),
    row("slice_like", X, shape_only(1, 2, 3), like=lambda x, _: x[:1, :2, :3]),
    row("take", X, indices((2, 3), 5), axis=3),
    row("take_along_axis", X, indices((1, 3, 4, 2), 5), axis=-1),
    row("tril", X, like=lambda x, diagonal: np.tril(x, diagonal), diagonal=1),
    row("triu", X),
    row("diag", (5,), like=lambda x, diagonal: np.diag(x, diagonal), diagonal=-1),
    row("diagonal", X, like=lambda x, dim1, dim2: x.diagonal(0, dim1, dim2), dim1=1, dim2=3),
    row("diag_embed", SMALL, like=lambda x: x[..., None] * np.eye(5)),
    row("segment_sum", (10, 5), indices((10,), 4), like=references.segment_sum, num_segments=4),
    row(
        "scatter_add",
        SMALL,
        indices((6, 5), 4),
        (6, 5),
        call=lambda x, index, src, axis=0: ops.scatter_add(x, axis, index, src),
        like=lambda x, index, src: references.added_at(x, (index, np.arange(5)), src),
    ),
    row(
        "index_add",
        SMALL,
        indices((6,), 4),
        (6, 5),
        call=lambda x, index, source, axis=0: ops.index_add(x, axis, index, source),
        like=references.added_at,
    ),
    row("index_put", SMALL, indices((6,), 4), (6, 5), like=references.put_at),
    row(
        "one_hot",
        indices((6,), 4),
        like=lambda x, num_classes: np.eye(num_classes, dtype=int)[x],
        num_classes=4,
        comment=INTEGERS_ONLY,
    ),
    row("flatnonzero", WITH_TIES[0], comment=INTEGER_RESULT),
]

REDUCTIONS = [
    *(row(name, X, axis=(1, 3)) for name in ("sum", "max", "min", "mean")),
    row("prod", X, axis=3, in_range=NEAR_ZERO),
    row("logsumexp", X, like=np.logaddexp.reduce, axis=3),
    *(row(name, X, axis=2, comment=INTEGER_RESULT) for name in ("argmax", "argmin", "any", "all")),
    row("var", X, axis=(1, 3), ddof=1),
    row("std", X, axis=(1, 3), ddof=1),
    row("norm", X, like=lambda x, p, axis: np.linalg.norm(x, p, axis), p=3, axis=2),
    row("cdist", (2, 4, 5), (6, 5), like=lambda a, b: np.linalg.norm(a[:, :, None] - b, axis=-1)),
    row("pairwise_distance", SMALL, SMALL, like=lambda a, b: np.linalg.norm(a - b + 1e-6, axis=1)),
    row("cosine_similarity", X, X, like=references.cosine_similarity),
    row("cumsum", X, axis=2),
    row("cumprod", X, axis=3, in_range=NEAR_ZERO),
    row("logcumsumexp", X, like=np.logaddexp.accumulate, axis=3),
    row("cummax", X, like=references.running_best(np.maximum), axis=-1),
    row("cummin", X, like=references.running_best(np.minimum), axis=-1),
]

ORDERING = [
    row("sort", X, axis=2),
    row("argsort", X, comment=INTEGER_RESULT),
    row("topk", X, like=lambda x, k: (-np.sort(-x)[..., :k], np.argsort(-x)[..., :k]), k=2),
    row("median", X, axis=2),
    row("percentile", X, q=30),
    row("quantile", X, q=[0.2, 0.9], axis=3),
]

LINEAR_ALGEBRA = [
    row("matmul", X, (5, 6)),
    row("tensordot", X, (4, 5, 6)),
    row(
        "einsum",
        (2, 4, 5),
        (2, 5, 3),
        call=_einsum(ops.einsum),
        like=_einsum(np.einsum),
        subscripts="...ij,...jk",
    ),
    row("dense", (4, 5), (6, 5), (6,), like=lambda x, weight, bias: x @ weight.T + bias),
    row("cholesky", DEFINITE, like=np.linalg.cholesky),
    row(
        "solve_triangular",
        DEFINITE,
        (3, 5, 2),
        like=lambda a, b, upper: np.linalg.solve(np.triu(a), b),
        upper=True,
    ),
    row("solve", NEEDS_PIVOTS, (3, 5, 2), like=np.linalg.solve),
    row("inv", NEEDS_PIVOTS, like=np.linalg.inv),
    row("slogdet", NEEDS_PIVOTS, like=np.linalg.slogdet),
]
