"""Spreads, lengths and distances. Where one is 0, and so has a kink, its gradient is 0."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import te
from te.core.dtypes import is_complex
from te.frontend.broadcasting import broadcast_read, broadcast_shape
from te.ir.tensor import Tensor
from te.ops import reductions
from te.ops.arguments import (
    Axes,
    as_fixed_float,
    as_float,
    as_number,
    at_least_float32,
    axes_of,
    operator,
    require_choice,
    require_least_rank,
    require_shape,
)
from te.ops.arithmetic import pointwise
from te.ops.indexing import Index, compute, over, product, without
from te.ops.reductions import reduced
from te.ops.shapes import broadcast_to, leading_shape

_COMPUTE_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)


def _all_if_empty(axis: Axes) -> Axes:
    return None if isinstance(axis, list | tuple) and not axis else axis


def _root(total: Any, p: float) -> Any:
    return te.if_then_else(total == 0, 0, te.sqrt(total) if p == 2 else total ** (1 / p))


def _greatest(size: Any, loops: Sequence[Any]) -> Any:
    peak = te.max(size, axis=loops)
    return te.if_then_else(peak < 0, 0, peak)  # as that of nothing is


def _length(value: Any, loops: Sequence[Any], p: float) -> Any:
    size = te.abs(value)
    if p == 0:
        return te.sum(te.stop_gradient(te.sign(size)), loops)
    if p == 1:
        return te.sum(size, loops)
    if math.isinf(p):
        return _greatest(size, loops) if p > 0 else te.min(size, axis=loops)
    if p == 2:
        return _root(te.sum(value * value, loops), p)
    return _root(te.sum(te.if_then_else(value == 0, 0 if p > 0 else math.inf, size**p), loops), p)


def _units(x: Tensor, axes: Sequence[int], value: Callable[[Index], Any], p: float = 2) -> Tensor:
    """For each group, a size by which its values can be divided, so that powers stay in range.

    It cancels, and so has no gradient.
    """

    def unit(i: Index, loops: list[Any]) -> Any:
        peak = (te.max if p > 0 else te.min)(te.abs(value(i)), axis=loops)
        return te.stop_gradient(te.if_then_else((peak > 0) & (peak < math.inf), peak, 1))

    return reduced(x, axes, False, "unit", unit)


def _spread(
    name: str, x: Tensor, axis: Any, unbiased: bool | None, keepdims: bool, correction: Any
) -> Tensor:
    if isinstance(axis, bool):  # as in var(x, False)
        axis, unbiased = None, axis
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    elif unbiased is not None:
        raise TypeError(f"{name} takes unbiased or correction, but not both.")
    x, axes = as_float(x), axes_of(x, _all_if_empty(axis))
    centre, count = reductions.mean(x, axes), product(x.shape[at] for at in axes)
    freedom = te.max(count - as_number(correction, f"The correction of {name}"), 0)

    def deviation(i: Index) -> Any:
        difference = x[i] - centre[without(i, axes)]
        return te.abs(difference) if is_complex(x.dtype) else difference

    if name == "var":
        return reduced(x, axes, keepdims, name, lambda i, r: te.sum(deviation(i) ** 2, r) / freedom)
    units = _units(x, axes, deviation)

    def element(i: Index, loops: list[Any]) -> Any:
        unit = units[without(i, axes)]
        return unit * _root(te.sum((deviation(i) / unit) ** 2, loops) / freedom, 2)

    return reduced(x, axes, keepdims, name, element)


@operator
@at_least_float32
def var(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The squared deviations from the mean, over their count less `correction`, by default 1."""
    return _spread("var", x, axis, unbiased, keepdims, correction)


@operator
@at_least_float32
def std(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _spread("std", x, axis, unbiased, keepdims, correction)


@operator
@at_least_float32
def norm(
    x: Tensor, p: Any = "fro", axis: Axes = None, keepdims: bool = False, *, dtype: Any = None
) -> Tensor:
    """sum(abs(x)**p)**(1 / p) over the given axes, by default all, without overflow.

    "fro" is 2, 0 counts what is not zero, and `inf` and `-inf` give the greatest and least size.
    """
    if dtype is not None:
        return norm(x.astype(dtype), p, axis, keepdims)
    if isinstance(p, str):
        require_choice(p, "A named p of norm", ["fro"])
    power = 2.0 if p is None or isinstance(p, str) else as_fixed_float(p, "The p of norm")
    x, axes = as_float(x), axes_of(x, _all_if_empty(axis))
    if power in (0, 1) or math.isinf(power):
        return reduced(x, axes, keepdims, "norm", lambda i, loops: _length(x[i], loops, power))
    units = _units(x, axes, lambda i: x[i], power)

    def element(i: Index, loops: list[Any]) -> Any:
        unit = units[without(i, axes)]
        return unit * _length(x[i] / unit, loops, power)

    return reduced(x, axes, keepdims, "norm", element)


@operator
@at_least_float32
def normalize(x: Tensor, p: float = 2.0, axis: Axes = 1, eps: float = 1e-12) -> Tensor:
    """x / max(its `norm` along an axis, eps)."""
    floor = as_number(eps, "The eps of normalize")

    def element(value: Any, length: Any) -> Any:
        return value / te.if_then_else(length < floor, floor, length)

    return pointwise("normalize", element, x, norm(x, p, axis, keepdims=True))


@operator
@at_least_float32
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine between vectors along an axis, whose lengths count as at least `eps`."""
    shape = broadcast_shape([x1, x2])
    a, b = (x if x.shape == shape else broadcast_to(x, shape) for x in (x1, x2))
    a, b = normalize(a, 2, axis, eps), normalize(b, 2, axis, eps)
    return reduced(a, axis, False, "cosine_similarity", lambda i, loops: te.sum(a[i] * b[i], loops))


@operator
@at_least_float32
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdims: bool = False
) -> Tensor:
    """The `norm` of x1 - x2 + eps along the last axis."""
    shift = as_number(eps, "The eps of pairwise_distance")
    gaps = pointwise("gaps", lambda a, b: a - b + shift, as_float(x1), x2)
    return norm(gaps, p, -1, keepdims)


@operator
@at_least_float32
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _COMPUTE_MODES[0]) -> Tensor:
    """The p-norm distance from each row of x1 to each row of x2, over broadcast batches.

    Whatever `compute_mode`, it subtracts before it squares, so that near points lose no digits.
    """
    require_choice(compute_mode, "The compute_mode of cdist", _COMPUTE_MODES)
    if not (power := as_fixed_float(p, "The p of cdist")) >= 0:
        raise ValueError(f"The p of cdist must be at least 0, but is {p}.")
    for x in (x1, x2):
        require_least_rank(x, "An operand of cdist", "...", "points", "coordinates")
    require_shape(x2, f"To match {x1.name} {x1.shape}, x2", (*x2.shape[:-1], x1.shape[-1]))
    x1, k = as_float(x1), over(x1.shape[-1], "k")

    def element(*index: Any) -> Any:
        *batch, i, j = index
        gap = broadcast_read(x1, (*batch, i, k)) - broadcast_read(x2, (*batch, j, k))
        return _length(gap, [k], power)

    return compute((*leading_shape([x1, x2], 2), x1.shape[-2], x2.shape[-2]), element, "cdist")
