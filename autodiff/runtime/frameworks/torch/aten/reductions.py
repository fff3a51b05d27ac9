"""Reductions, running totals and orderings."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import te
from autodiff.runtime.frameworks.torch.aten.table import (
    RULES,
    Result,
    as_dtype,
    axes_in,
    axis_in,
    require,
    rule,
    widened,
)
from te import if_then_else as select
from te import ops
from te.core import dtypes
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.indexing import Index, compute, inserted, product, replaced, without
from te.ops.reductions import reduced
from te.ops.reshaping import reshaped

Dims = int | Sequence[int] | None


def _over(
    out: Result, x: Tensor, dims: Dims, keepdim: bool, body: Callable[[Index, list[Any]], Any]
) -> Tensor:
    return reduced(x, axes_in(x, dims), keepdim, out.name, body)


def _fold(
    reducer: Callable[..., Any], out: Result, x: Tensor, dims: Dims = None, keepdim: bool = False
) -> Tensor:
    """Elements take the result's dtype first."""

    def body(index: Index, loops: list[Any]) -> Any:
        return reducer(x[index].astype(out.dtype), axis=loops).astype(out.dtype)

    return _over(out, x, dims, keepdim, body)


def _nansum(value: Expr, axis: list[Any]) -> Any:
    return te.sum(select(te.isnan(value), 0, value), axis)


def _test(reducer: Any, out: Result, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    """Unlike the other reductions, these take no dims to mean none."""
    axes = [] if dims == [] else axes_in(x, dims)
    return reduced(x, axes, keepdim, out.name, lambda i, r: reducer(x[i] != 0, axis=r))


RULES |= {
    **dict.fromkeys(("sum", "prims.sum"), partial(_fold, te.sum)),
    **dict.fromkeys(("amax", "max.default"), partial(_fold, te.max)),
    **dict.fromkeys(("amin", "min.default"), partial(_fold, te.min)),
    "prod": partial(_fold, te.prod),
    "logsumexp": partial(_fold, te.logsumexp),
    "nansum": partial(_fold, _nansum),
    "any": partial(_test, te.max),
    "all": partial(_test, te.min),
    "count_nonzero": lambda out, x, dims: _over(
        out, x, dims, False, lambda i, r: te.sum(x[i] != 0, r)
    ),
}


@rule("mean")
def _mean(out: Result, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return ops.mean(x, axes_in(x, dims), out.dtype, keepdims=keepdim)


@rule("aminmax")
def _aminmax(outs: list[Result], x: Tensor, dim: Dims = None, keepdim: bool = False) -> list[Any]:
    return [_fold(te.min, outs[0], x, dim, keepdim), _fold(te.max, outs[1], x, dim, keepdim)]


def root(total: Expr, power: Any = 2) -> Any:
    """Of a sum of powers. Like PyTorch's norms, it has no slope at 0."""
    return select(total <= 0, 0, te.sqrt(total) if power == 2 else total ** (1 / power))


def norm_of(value: Expr, loops: list[Any], order: Any) -> Expr:
    """The vector norm of `value` over some reduce axes, but for a last `norm_finished`."""
    require(isinstance(order, int | float), "its order is symbolic")
    if math.isinf(order):
        return (te.max if order > 0 else te.min)(abs(value), axis=loops)  # type: ignore[no-any-return]
    if order in (0, 1, 2):
        terms = {0: (value != 0).astype(value.dtype), 1: abs(value), 2: value * value}
        return te.sum(terms[int(order)], loops)
    return te.sum(select(value == 0, 0.0 if order > 0 else math.inf, abs(value) ** order), loops)


def norm_finished(out: Result, totals: Tensor, order: Any) -> Tensor:
    if order in (0, 1) or math.isinf(order):
        return totals
    if order < 0:
        return out.of(lambda *i: select(te.isinf(totals[i]), 0, totals[i] ** (1 / order)))
    return out.of(lambda *i: root(totals[i], order))


@rule("linalg_vector_norm norm.ScalarOpt_dim norm.Scalar")
def _vector_norm(
    out: Result, x: Tensor, order: Any = 2, dims: Dims = None, keepdim: bool = False
) -> Tensor:
    order, x = 2 if order is None else order, widened(as_dtype(x, out.dtype))
    totals = _over(out, x, dims, keepdim, lambda i, r: norm_of(x[i], r, order))
    return norm_finished(out, totals, order)


def _spread(
    is_root: bool, out: Result, x: Tensor, dims: Dims, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """The variance or its root, and the mean."""
    x, axes = widened(x), axes_in(x, dims)
    count = (
        product(x.shape[axis] for axis in axes) - (1 if correction is None else correction) * 1.0
    )
    centre = ops.mean(x, axes)

    def body(i: Index, loops: list[Any]) -> Any:
        return te.sum((x[i] - centre[without(i, axes)]) ** 2, loops) / te.max(count, 0.0)

    variance = _over(out, x, dims, keepdim, body)
    spread = out.of(lambda *i: root(variance[i])) if is_root else variance
    return spread, reshaped(centre, out.shape, "mean")


RULES |= {
    "var.correction": lambda out, *args, **kwargs: _spread(False, out, *args, **kwargs)[0],
    "std.correction": lambda out, *args, **kwargs: _spread(True, out, *args, **kwargs)[0],
    "var_mean.correction": lambda outs, *args, **kwargs: _spread(False, outs[0], *args, **kwargs),
    "std_mean.correction": lambda outs, *args, **kwargs: _spread(True, outs[0], *args, **kwargs),
}


def _at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else reshaped(x, [1], x.name)


def _best(name: str, out: Result, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return reshaped(getattr(ops, name)(_at_least_1d(x), dim), out.shape, name)


def _picked(outs: list[Result], x: Tensor, axis: int, places: Tensor) -> list[Any]:
    """The elements at `places`, which has an axis less than x, and those places."""
    values = compute(places.shape, lambda *i: x[inserted(i, axis, places[i])], outs[0].name)
    return [reshaped(part, outs[0].shape, part.name) for part in (values, places)]


def _best_with_place(name: str, outs: list[Result], x: Tensor, dim: int, keepdim: bool) -> Any:
    """In a tie, the first gets all the gradient."""
    x = _at_least_1d(x)
    return _picked(outs, x, axis_in(x, dim), getattr(ops, name)(x, dim))


RULES |= {
    "argmax": partial(_best, "argmax"),
    "argmin": partial(_best, "argmin"),
    "max.dim": partial(_best_with_place, "argmax"),
    "min.dim": partial(_best_with_place, "argmin"),
}


@rule("sort.default sort.stable")
def _sort(
    outs: list[Result], x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None
) -> list[Any]:
    x = _at_least_1d(x)
    order = ops.argsort(x, dim, descending)
    return [reshaped(t, outs[0].shape, t.name) for t in (ops.take_along_axis(x, order, dim), order)]


@rule("topk")
def _topk(outs: list[Result], x: Tensor, k: Any, dim: int, largest: bool, is_sorted: bool) -> Any:
    require(is_sorted, "its order is not defined, as sorted=False")
    return [reshaped(t, outs[0].shape, t.name) for t in ops.topk(_at_least_1d(x), k, dim, largest)]


def _ranked(outs: list[Result], x: Tensor, dim: int, rank: Callable[[Index], Any]) -> list[Any]:
    """In each line, the element of some rank in a stable sort, and its place."""
    axis, order = axis_in(x, dim), ops.argsort(x, dim)
    shape = replaced(x.shape, axis)
    return _picked(
        outs, x, axis, compute(shape, lambda *i: order[inserted(i, axis, rank(i))], "at")
    )


@rule("kthvalue")
def _kthvalue(outs: list[Result], x: Tensor, k: Any, dim: int, keepdim: bool) -> list[Any]:
    return _ranked(outs, _at_least_1d(x), dim, lambda _: k - 1)


def _median(skips_nan: bool, outs: list[Result], x: Tensor, dim: int, keepdim: bool) -> list[Any]:
    """The lower of two middle elements. NaN sorts last, so the first NaN follows all numbers."""
    x = _at_least_1d(x)
    numbers = reduced(x, dim, False, "numbers", lambda i, r: te.sum(~te.isnan(x[i]), r))

    def rank(i: Index) -> Any:
        middle = te.max(numbers[i] - 1, 0) // 2
        return middle if skips_nan else select(numbers[i] < x.shape[dim], numbers[i], middle)

    return _ranked(outs, x, dim, rank)


def _median_of_all(skips_nan: bool, out: Result, x: Tensor) -> Tensor:
    """Ties share the gradient."""
    require(0 not in x.shape, "its input is empty")
    flat = ops.ravel(x)
    middle = _median(skips_nan, [out], flat, 0, False)[0]
    if not dtypes.is_float(x.dtype):
        return middle  # type: ignore[no-any-return]

    def body(i: Index, loops: list[Any]) -> Any:
        is_middle = flat[i] == middle[()]
        return select(te.isnan(middle[()]), middle[()], te.max(flat[i], loops, where=is_middle))

    return _over(out, flat, None, False, body)


RULES |= {
    "median.dim": partial(_median, False),
    "nanmedian.dim": partial(_median, True),
    "median.default": partial(_median_of_all, False),
    "nanmedian.default": partial(_median_of_all, True),
}


def _running(name: str, out: Result, x: Tensor, dim: int) -> Tensor:
    x = _at_least_1d(as_dtype(x, out.dtype))
    return reshaped(getattr(ops, name)(x, dim), out.shape, name)


def _running_best(name: str, outs: list[Result], x: Tensor, dim: int) -> list[Any]:
    return [reshaped(t, x.shape, name) for t in getattr(ops, name)(_at_least_1d(x), dim)]


RULES |= {name: partial(_running, name) for name in ("cumsum", "cumprod", "logcumsumexp")}
RULES |= {name: partial(_running_best, name) for name in ("cummax", "cummin")}


@rule("_softmax _log_softmax")
def _softmax(out: Result, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    result = getattr(ops, out.name)(_at_least_1d(as_dtype(x, out.dtype)), dim)
    return result if x.ndim else reshaped(result, (), out.name)


@rule("_safe_softmax")
def _safe_softmax(out: Result, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """A line of nothing but -inf gives zeros."""
    x = _at_least_1d(widened(as_dtype(x, out.dtype)))
    axis = axis_in(x, dim)

    def greatest(i: Index, loops: list[Any]) -> Any:
        return te.stop_gradient(te.max(x[i], axis=loops))

    peak = reduced(x, axis, False, "peak", greatest)

    def weight(*i: Any) -> Any:
        top = peak[replaced(i, axis)]
        return te.exp(x[i] - select(top == -math.inf, 0, top))

    weights = compute(x.shape, weight, "weights")
    total = ops.sum(weights, axis)

    def share(*i: Any) -> Any:
        whole = total[replaced(i, axis)]
        return weights[i] / select(whole == 0, 1, whole)

    return reshaped(compute(x.shape, share, out.name), out.shape, out.name)
