"""Reductions and running totals along numbered axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import te
from te.core import dtypes
from te.core.reductions import MAX_FLOAT32_SUM_STEPS, identity
from te.frontend.broadcasting import broadcast_read
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import Axes, as_float, axes_of, names_dtype, operator
from te.ops.indexing import Index, Size, compute, is_below, over, product, replaced, without
from te.ops.reshaping import along, reshaped, scalar_as_line
from te.ops.shapes import require_broadcastable, transpose


def reduced_shape(x: Tensor, axes: Sequence[int], keepdims: bool) -> tuple[Size, ...]:
    ones = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    return ones if keepdims else without(x.shape, axes)


def reduced(
    x: Tensor, axis: Axes, keepdims: bool, name: str, body: Callable[[Index, list[Any]], Any]
) -> Tensor:
    """`body(index into x, reduce axes)` at each position on the other axes."""
    axes = sorted(axes_of(x, axis))

    def element(*index: Any) -> Any:
        kept = iter(without(index, axes) if keepdims else index)
        loops = {at: over(x.shape[at], f"r{at}" if len(axes) > 1 else "r") for at in axes}
        full = tuple(loops[at] if at in loops else next(kept) for at in range(x.ndim))
        return body(full, list(loops.values()))

    return compute(reduced_shape(x, axes, keepdims), element, name)


def _mask(x: Tensor, where: Tensor | None) -> Callable[[Index], Any]:
    if where is None:
        return lambda index: None
    require_broadcastable(where, x.shape)
    return lambda index: broadcast_read(where, index)


def _dtype_and_keepdims(dtype: Any, keepdims: bool) -> tuple[Any, bool]:
    """The third argument is NumPy's dtype, or PyTorch's keepdim."""
    return (dtype, keepdims) if names_dtype(dtype) else (None, bool(dtype or keepdims))


def _fold(
    name: str, x: Tensor, axis: Axes, dtype: Any, keepdims: bool, initial: Any, where: Tensor | None
) -> Tensor:
    reducer, mask = getattr(te, name), _mask(x, where)
    dtype, keepdims = _dtype_and_keepdims(dtype, keepdims)
    if isinstance(initial, bool) and x.dtype != "bool":
        raise TypeError(
            f"The initial of {name} is {initial}. If that is keepdims, pass it by name."
        )

    def body(index: Index, loops: list[Any]) -> Any:
        value = x[index] if dtype is None else x[index].astype(dtype)
        total = reducer(value, axis=loops, where=mask(index), init=initial)
        return total if dtype is None else total.astype(dtype)

    return reduced(x, axis, keepdims, name, body)


@operator
def sum(
    x: Tensor,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Tensor | None = None,
) -> Tensor:
    """The sum over the given axes, by default all."""
    return _fold("sum", x, axis, dtype, keepdims, initial, where)


@operator
def prod(
    x: Tensor,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Tensor | None = None,
) -> Tensor:
    """The product over the given axes, by default all."""
    return _fold("prod", x, axis, dtype, keepdims, initial, where)


@operator
def max(
    x: Tensor,
    axis: Axes = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Tensor | None = None,
) -> Tensor:
    """The greatest element over the given axes. Ties share the gradient."""
    return _fold("max", x, axis, None, keepdims, initial, where)


@operator
def any(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element over the given axes is not zero."""
    return reduced(x, axis, keepdims, "any", lambda i, loops: te.max(x[i] != 0, axis=loops))


@operator
def all(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no element over the given axes is zero."""
    return reduced(x, axis, keepdims, "all", lambda i, loops: te.min(x[i] != 0, axis=loops))


@operator
def min(
    x: Tensor,
    axis: Axes = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Tensor | None = None,
) -> Tensor:
    """The least element over the given axes. Ties share the gradient."""
    return _fold("min", x, axis, None, keepdims, initial, where)


@operator
def logsumexp(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))) over the given axes, without overflow."""
    return _fold("logsumexp", x, axis, None, keepdims, None, None)


@operator
def mean(
    x: Tensor,
    axis: Axes = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Tensor | None = None,
) -> Tensor:
    """The average over the given axes, by default all. That of integers is float64."""
    dtype, keepdims = _dtype_and_keepdims(dtype, keepdims)
    default = x.dtype if dtypes.is_inexact(x.dtype) else "float64"
    dtype, mask = dtypes.as_dtype(default if dtype is None else dtype), _mask(x, where)
    count = product(x.shape[at] for at in axes_of(x, axis))

    def body(index: Index, loops: list[Any]) -> Any:
        total = te.sum(x[index].astype(dtype), loops, mask(index))
        return (total / (count if where is None else te.sum(1, loops, mask(index)))).astype(dtype)

    return reduced(x, axis, keepdims, "mean", body)


def _first_best(name: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    lines, at = along(x, axis)
    best = reduced(lines, at, keepdims, name, lambda i, loops: getattr(te, name)(lines[i], loops))
    return best if axis is not None else reshaped(best, [1] * x.ndim if keepdims else [], name)


@operator
@scalar_as_line
def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first position of the greatest element along an axis, or in x as if flat."""
    return _first_best("argmax", x, axis, keepdims)


@operator
@scalar_as_line
def argmin(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first position of the least element along an axis, or in x as if flat."""
    return _first_best("argmin", x, axis, keepdims)


@operator
def collapse_sum_like(x: Tensor, like: Tensor) -> Tensor:
    """x summed down to the shape of `like`: the transpose of broadcasting."""
    require_broadcastable(like, x.shape)
    aligned = [None] * (x.ndim - like.ndim) + list(like.shape)
    axes = [axis for axis, extent in enumerate(x.shape) if aligned[axis] != extent]
    return reshaped(sum(x, axes), like.shape, "collapse_sum_like")


def _running(name: str, x: Tensor, axis: int | None, dtype: Any, reverse: bool) -> Tensor:
    x, at = along(x, axis)
    default = x.dtype if dtypes.is_inexact(x.dtype) or x.dtype == "uint64" else "int64"
    dtype = dtypes.as_dtype(default if dtype is None else dtype)
    working, is_sum = dtypes.computed_as(dtype), name == "cumsum"

    def step(out: Tensor, *index: Any) -> Any:
        before = out[replaced(index, at, index[at] + (1 if reverse else -1))]
        value = x[index].astype(dtype).astype(working)
        return before + value if is_sum else before * value

    result: Tensor = te.scan(x.shape, step, 0 if is_sum else 1, at, bool(reverse), working, name)
    return result if working == dtype else result.astype(dtype)


@operator
@scalar_as_line
def cumsum(x: Tensor, axis: int | None = None, dtype: Any = None, reverse: bool = False) -> Tensor:
    """The running sum along an axis, or along x as if flat."""
    return _running("cumsum", x, axis, dtype, reverse)


@operator
@scalar_as_line
def cumprod(x: Tensor, axis: int | None = None, dtype: Any = None, reverse: bool = False) -> Tensor:
    """The running product along an axis, or along x as if flat."""
    return _running("cumprod", x, axis, dtype, reverse)


@operator
@scalar_as_line
def logcumsumexp(x: Tensor, axis: int | None = None) -> Tensor:
    """log(cumsum(exp(x))) along an axis, without overflow."""
    x, at = along(as_float(x), axis)
    if 0 < at == x.ndim - 1:  # the step is dear enough to repay transposing, to make lines lanes
        return transpose(logcumsumexp(transpose(x, [at, *range(at)]), 0), [*range(1, x.ndim), 0])
    # Late terms of a long line would be less than the last digit of a float32 total.
    is_short = is_below(x.shape[at], MAX_FLOAT32_SUM_STEPS + 1)
    working = dtypes.computed_as(x.dtype) if is_short else "float64"

    def step(out: Tensor, *i: Any) -> Any:
        return te.logaddexp(out[replaced(i, at, i[at] - 1)], x[i].astype(working))

    result: Tensor = te.scan(x.shape, step, -math.inf, at, dtype=working, name="logcumsumexp")
    return result if working == x.dtype else result.astype(x.dtype)


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


def _running_best(kind: str, x: Tensor, axis: int | None) -> Extremes:
    x, at = along(x, axis)

    def before(out: Tensor, i: Index) -> Any:
        return out[replaced(i, at, i[at] - 1)]

    def better(out: Tensor, *i: Any) -> Any:
        return getattr(te, kind)(before(out, i), x[i])

    best = te.scan(x.shape, better, Expr(identity(kind, x.dtype)), at, dtype=x.dtype, name="best")

    def latest(out: Tensor, *i: Any) -> Any:
        return te.if_then_else((x[i] == best[i]) | te.isnan(x[i]), i[at], before(out, i))

    indices = te.scan(x.shape, latest, 0, at, dtype="int64", name="indices")
    values = compute(x.shape, lambda *i: x[replaced(i, at, indices[i])], f"cum{kind}")
    return Extremes(values, indices)


@operator
@scalar_as_line
def cummax(x: Tensor, axis: int | None = None) -> Extremes:
    """The greatest element so far along an axis, and its position. In a tie, that is the last."""
    return _running_best("max", x, axis)


@operator
@scalar_as_line
def cummin(x: Tensor, axis: int | None = None) -> Extremes:
    """The least element so far along an axis, and its position. In a tie, that is the last."""
    return _running_best("min", x, axis)
