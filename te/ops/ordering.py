"""Sorting and selection. A routine finds positions, and a gather brings the values."""

import math
from typing import Any

import numpy as np

import te
from te.core import dtypes
from te.frontend.define import constant_tensor
from te.frontend.routines import call_routine
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import (
    Axes,
    as_extent,
    as_list,
    as_tensor,
    axes_of,
    is_sequence,
    operator,
    require_choice,
)
from te.ops.indexing import (
    Size,
    compute,
    inserted,
    is_below,
    product,
    replaced,
    unravelled,
    without,
)
from te.ops.reductions import reduced_shape
from te.ops.reshaping import along, scalar_as_line
from te.ops.shapes import moved_last, transpose

_METHODS = ("linear", "lower", "higher", "nearest", "midpoint")


def _precise(x: Tensor) -> Tensor:
    """What a routine must read, so that weak elements which round alike are still told apart."""
    return x if x.precise is None else x.astype("float64")


def _top_positions(x: Tensor, axis: int, wanted: Size, largest: bool) -> Tensor:
    x, last, count = _precise(x), x.ndim - 1, x.shape[axis]
    name, parameters = "top", [count, wanted, int(bool(largest))]
    if wanted == count and not largest:
        name, parameters = "argsort", [count]
    (order,) = call_routine(name, [moved_last(x, [axis])], last, [([wanted], "int64")], parameters)
    return order if axis == last else transpose(order, inserted(range(last), axis, last))


def _gathered(x: Tensor, order: Tensor, axis: int, name: str) -> Tensor:
    return compute(order.shape, lambda *i: x[replaced(i, axis, order[i])], name)


@operator
@scalar_as_line
def argsort(x: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """The positions that sort x along an axis. Ties keep their order, and NaN is greatest."""
    x, at = along(x, axis)
    return _top_positions(x, at, x.shape[at], descending)


@operator
@scalar_as_line
def sort(x: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """x sorted along an axis, or flattened and sorted for None."""
    x, at = along(x, axis)
    return _gathered(x, argsort(x, at, descending), at, "sort")


@operator
@scalar_as_line
def topk(x: Tensor, k: Size, axis: int | None = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The k greatest or least elements along an axis, best first, and their positions."""
    (x, at), k = along(x, axis), as_extent(k, "The k of topk")
    if is_below(x.shape[at], k):
        raise ValueError(f"Cannot take the top {k} along axis {at} of {x.name} {x.shape}.")
    order = _top_positions(x, at, k, largest)
    return _gathered(x, order, at, "topk"), order


@operator
def flatnonzero(x: Tensor, size: Size | None = None) -> Tensor:
    """The positions of the elements that are not zero, in x as if flat.

    Without `size` the length depends on the data, so the result can only be a kernel's output.
    With it, the result is cut to that length or padded with -1.
    """
    count = product(x.shape)
    room = count if size is None else as_extent(size, "The size of flatnonzero")
    results = [([room], "int64"), ([], "int64")]
    positions, found = call_routine(
        "nonzero", [_precise(x)], 0, results, [count, room, int(size is not None)]
    )
    positions.length = found if size is None else None
    return positions


def _fractions(q: Any, whole: int, name: str) -> Tensor:
    """`q`, which may be known only at the call, as float64 parts of 1."""
    if any(isinstance(item, Tensor | Expr) for item in as_list(q)):
        given = as_tensor(q, f"The q of {name}")
        return compute(given.shape, lambda *i: given[i].astype("float64") / whole, "q")
    values = q if isinstance(q, float) else np.asarray(q, "float64")  # a float may stay open
    if not np.all((values >= 0) & (values <= whole)):
        raise ValueError(f"The q of {name} must be from 0 to {whole}, but is {q!r:.60}.")
    if is_sequence(values):
        return constant_tensor(values / whole, name="q")
    return compute((), lambda: te.const(values / whole, "float64"), "q")


def _rank(fraction: Expr, count: Size, method: str) -> Any:
    """Where in the sorted line a quantile lies, perhaps between two elements."""
    place = fraction * (count - 1)
    below, above = te.floor(place), te.ceil(place)
    choices = (place, below, above, te.round(place), (below + above) / 2)
    return choices[_METHODS.index(method)]


def _between(low: Expr, high: Expr, weight: Expr) -> Any:
    gap = high - low
    mixed = te.if_then_else(
        te.abs(gap) < math.inf, low + gap * weight, low * (1 - weight) + high * weight
    )
    return te.if_then_else(weight == 0, low, mixed)


def _quantile(x: Tensor, q: Tensor, axis: Axes, method: str, keepdims: bool, name: str) -> Tensor:
    require_choice(method, f"The method of {name}", _METHODS)
    axes = sorted(axes_of(x, axis))
    lines, batch_rank = moved_last(x, axes), x.ndim - len(axes)
    block = lines.shape[batch_rank:]
    count, interpolates = product(block), method in ("linear", "midpoint")
    dtype = x.dtype if dtypes.is_float(x.dtype) or not interpolates else "float64"

    def rank(*index: Any) -> Any:
        place = _rank(q[index[:-1]], count, method)
        return te.if_then_else(index[-1] == 0, te.floor(place), te.ceil(place)).astype("int64")

    ranks = compute((*q.shape, 2 if interpolates else 1), rank, "ranks")
    results, parameters = [(ranks.shape, "int64")], [count, product(ranks.shape)]
    (positions,) = call_routine("select_ranks", [lines], batch_rank, results, parameters, [ranks])

    def gather(*index: Any) -> Any:
        # Reading x, not its transposed copy, sends the gradient straight to it.
        parts = (iter(index), iter(unravelled(positions[index], block)))
        value = x[[next(parts[at in axes]) for at in range(x.ndim)]]
        return te.if_then_else(count > 0, value, 0) if dtypes.is_float(dtype) else value

    selected = compute(positions.shape, gather, "selected")

    def element(*index: Any) -> Any:
        which, line = index[: q.ndim], index[q.ndim :]
        at = (*(without(line, axes) if keepdims else line), *which)
        value = selected[(*at, 0)]
        if interpolates:
            place = _rank(q[which], count, method)
            low, high = value.astype("float64"), selected[(*at, 1)].astype("float64")
            value = _between(low, high, place - te.floor(place))
        if not dtypes.is_float(dtype):
            return value
        is_defined = te.all(count > 0, q[which] >= 0, q[which] <= 1)
        return te.if_then_else(is_defined, value, math.nan).astype(dtype)

    return compute((*q.shape, *reduced_shape(x, axes, keepdims)), element, name)


@operator
def quantile(
    x: Tensor, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """The value below which a fraction q of x lies. The axes of q come first in the result.

    `method` is "linear", "lower", "higher", "nearest" or "midpoint", as in NumPy.
    """
    return _quantile(x, _fractions(q, 1, "quantile"), axis, method, keepdims, "quantile")


@operator
def percentile(
    x: Tensor, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """`quantile`, with q from 0 to 100."""
    return _quantile(x, _fractions(q, 100, "percentile"), axis, method, keepdims, "percentile")


@operator
def median(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The middle value over the given axes, or the average of the middle two."""
    return _quantile(x, _fractions(0.5, 1, "median"), axis, "linear", keepdims, "median")
