"""Normalisation and biases."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import te
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import (
    Axes,
    as_float,
    as_integer,
    as_list,
    as_number,
    at_least_float32,
    axes_of,
    axis_of,
    operator,
    require_shape,
)
from te.ops.indexing import Index, as_size, compute, over, product, replaced, without
from te.ops.padding import padded_with
from te.ops.reductions import mean, reduced


@operator
def bias_add(x: Tensor, bias: Tensor, axis: int = 1) -> Tensor:
    """x plus one bias for each position along an axis."""
    axis = axis_of(x, axis)
    require_shape(bias, f"A bias for axis {axis} of {x.name} {x.shape}", [x.shape[axis]])
    return compute(x.shape, lambda *i: x[i] + bias[i[axis]], "bias_add")


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, in two passes, so that a large mean costs no accuracy."""
    centre, count = mean(x, axes), product(x.shape[axis] for axis in axes)

    def variance(i: Index, loops: list[Any]) -> Any:
        return te.sum((x[i] - centre[without(i, axes)]) ** 2, loops) / count

    return centre, reduced(x, axes, False, "variance", variance)


def _standardised(
    x: Tensor,
    axes: Sequence[int],
    moments: tuple[Tensor, Tensor],
    eps: float,
    affine: tuple[Tensor | None, Tensor | None],
    affine_index: Callable[[Index], Any],
    name: str,
) -> Tensor:
    (centre, variance), (weight, bias) = moments, affine
    floor = as_number(eps, f"The eps of {name}")
    scale = compute(variance.shape, lambda *i: te.rsqrt(variance[i] + floor), "scale")

    def element(*i: Any) -> Any:
        value = (x[i] - centre[without(i, axes)]) * scale[without(i, axes)]
        value = value if weight is None else value * weight[affine_index(i)]
        return value if bias is None else value + bias[affine_index(i)]

    return compute(x.shape, element, name)


def _blended(old: Tensor, new: Tensor, share: Expr) -> Tensor:
    return compute(old.shape, lambda c: old[c] + share * (new[c] - old[c]), old.name)


def _require_shapes(name: str, shape: Sequence[Any], **tensors: Tensor | None) -> None:
    for role, tensor in tensors.items():
        if tensor is not None:
            require_shape(tensor, f"The {role} of {name}", shape)


@operator
@at_least_float32
def batch_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    axis: int = 1,
    return_stats: bool = False,
) -> Any:
    """Standardise each channel, by the given statistics or, in training or with none, by its own.

    With `return_stats` the result is (y, running_mean, running_var), updated as PyTorch does.
    """
    x, channel = as_float(x), axis_of(x, axis)
    running = {"running_mean": running_mean, "running_var": running_var}
    _require_shapes("batch_norm", [x.shape[channel]], weight=weight, bias=bias, **running)
    if (running_mean is None) != (running_var is None):
        raise ValueError("batch_norm takes both running_mean and running_var, or neither.")
    axes = replaced(range(x.ndim), channel)
    given = None if running_mean is None or running_var is None else (running_mean, running_var)
    moments = _moments(x, axes) if training or given is None else given
    y = _standardised(x, axes, moments, eps, (weight, bias), lambda i: i[channel], "batch_norm")
    if not return_stats:
        return y
    if moments is given:
        return y, *map(te.stop_gradient, given)
    count = product(x.shape[at] for at in axes)
    latest = [moments[0], moments[1] * count / (count - 1)]
    if given is not None:
        share = as_number(momentum, "The momentum of batch_norm")
        latest = [_blended(old, new, share) for old, new in zip(given, latest, strict=True)]
    return y, *map(te.stop_gradient, latest)


@operator
@at_least_float32
def layer_norm(
    x: Tensor,
    normalized_shape: Any = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise x over its last axes, which have `normalized_shape`; by default over the last."""
    x, given = as_float(x), normalized_shape
    if isinstance(given, Tensor):
        raise TypeError("The second argument of layer_norm is a shape. Pass weight= by name.")
    shape = [x.shape[axis_of(x, -1)]] if given is None else list(map(as_size, as_list(given)))
    first = max(x.ndim - len(shape), 0)
    require_shape(x, f"To normalise over {tuple(shape)}, a tensor", (*x.shape[:first], *shape))
    _require_shapes("layer_norm", shape, weight=weight, bias=bias)
    axes, affine = range(first, x.ndim), (weight, bias)
    return _standardised(x, axes, _moments(x, axes), eps, affine, lambda i: i[first:], "layer_norm")


@operator
@at_least_float32
def lrn(
    x: Tensor,
    size: int = 5,
    axis: int = 1,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 2,
) -> Tensor:
    """x / (bias + alpha / size * the sum of squares over a window along the axis) ** beta."""
    x, axis, size = as_float(x), axis_of(x, axis), as_integer(size, "The size of lrn", least=1)
    widths = replaced([(0, 0)] * x.ndim, axis, (size // 2, (size - 1) // 2))
    squares = padded_with(compute(x.shape, lambda *i: x[i] * x[i], "squares"), widths)
    r = over(size)
    energy = compute(
        x.shape, lambda *i: te.sum(squares[replaced(i, axis, i[axis] + r)], r), "energy"
    )
    offset, gain = as_number(bias, "The bias of lrn"), as_number(alpha, "The alpha of lrn") / size
    exponent = -as_number(beta, "The beta of lrn")
    return compute(x.shape, lambda *i: x[i] * (offset + gain * energy[i]) ** exponent, "lrn")


@operator
@at_least_float32
def l2_normalize(x: Tensor, eps: float = 1e-12, axis: Axes = None) -> Tensor:
    """x / sqrt(max(the sum of squares over the given axes, eps))."""
    if isinstance(eps, int) and eps:
        raise TypeError(
            f"The eps of l2_normalize is the integer {eps}, where other libraries take a power or "
            "an axis. Pass axis= by name, and eps as a float."
        )
    x, axes, floor = as_float(x), axes_of(x, axis), as_number(eps, "The eps of l2_normalize")

    def shrinking(i: Index, loops: list[Any]) -> Any:
        """A factor that keeps the squares in range. It cancels, and so has no gradient."""
        peak = te.max(te.abs(x[i]), axis=loops)
        return te.stop_gradient(te.if_then_else((peak > 1) & (peak < math.inf), 1 / peak, 1))

    factor = reduced(x, axes, False, "factor", shrinking)

    def inverse_length(i: Index, loops: list[Any]) -> Any:
        own = factor[without(i, axes)]
        return te.rsqrt(te.max(te.sum((x[i] * own) ** 2, loops), floor * own * own))

    scale = reduced(x, axes, False, "scale", inverse_length)
    return compute(
        x.shape,
        lambda *i: x[i] * factor[without(i, axes)] * scale[without(i, axes)],
        "l2_normalize",
    )
