"""Normalisation and biases."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

import te
from te.core.reductions import exact
from te.ir.expr import Expr
from te.ir.origins import as_name
from te.ir.tensor import Tensor
from te.ops.arguments import (
    Axes,
    as_extent,
    as_float,
    as_integer,
    as_list,
    as_number,
    at_least_float32,
    axes_of,
    axis_of,
    operator,
    require_least_rank,
    require_shape,
    require_shapes,
)
from te.ops.indexing import (
    Index,
    Size,
    as_size,
    ceil_div,
    compute,
    exact_quotient,
    over,
    product,
    replaced,
    without,
)
from te.ops.padding import padded_with
from te.ops.reductions import mean, reduced
from te.ops.reshaping import reshaped

_MAX_UNSHRUNK_SIZE = 2.0**24  # the average size above which values are shrunk to about 1


@operator
def bias_add(x: Tensor, bias: Tensor, axis: int = 1) -> Tensor:
    """x plus one bias for each position along an axis."""
    axis = axis_of(x, axis)
    require_shape(bias, f"A bias for axis {axis} of {x.name} {x.shape}", [x.shape[axis]])
    return compute(x.shape, lambda *i: x[i] + bias[i[axis]], "bias_add")


class _Moments(NamedTuple):
    """The variance is that of the values times `shrink`, so that it cannot overflow."""

    centre: Tensor | None
    variance: Tensor
    shrink: Tensor | None = None

    def unbiased(self, count: Size) -> list[Tensor]:
        assert self.centre is not None and self.shrink is not None
        variance = self.variance * count / (count - 1) / self.shrink / self.shrink
        return [self.centre, variance]


def _shrinking(value: Any, loops: Sequence[Any], count: Size) -> Any:
    """A factor that keeps the squares of values in range. It cancels, and so has no gradient."""
    size = te.sum(te.abs(value), loops) / count
    return te.stop_gradient(
        te.if_then_else(size > _MAX_UNSHRUNK_SIZE, 1 / te.min(size, 1 / _smallest(size)), 1)
    )


def _smallest(value: Expr) -> float:
    return float(np.finfo(value.dtype).smallest_normal)


def _shrunk(value: Any, factor: Any) -> Expr:
    """Their product, kept whole so that no gradient squares the factor, which would underflow."""
    result = value * factor
    return Expr(exact(result.node), result.dtype, result.weak)


def _moments(x: Tensor, axes: Sequence[int], centred: bool = True) -> _Moments:
    """The mean and the biased variance, in two passes, so that a large mean costs no accuracy."""
    count = product(x.shape[axis] for axis in axes)

    def first_pass(i: Index, loops: list[Any]) -> Any:
        return te.sum(x[i], loops) / count, _shrinking(x[i], loops, count)

    centre: Any
    centre, shrink = cast(Any, reduced(x, axes, False, "mean", first_pass))
    centre.name, shrink.name = (as_name(name, centre.name) for name in ("mean", "shrink"))

    def variance(i: Index, loops: list[Any]) -> Any:
        at = without(i, axes)
        if not centred:
            return te.sum(_shrunk(x[i], shrink[at]) ** 2, loops) / count
        # This holds about any point. About a fixed one, the gradient need not sum the deviations.
        fixed = te.stop_gradient(centre[at])
        squares = te.sum(_shrunk(x[i] - fixed, shrink[at]) ** 2, loops)
        return squares / count - _shrunk(centre[at] - fixed, shrink[at]) ** 2

    return _Moments(
        centre if centred else None, reduced(x, axes, False, "variance", variance), shrink
    )


def _inverse_spread(moments: _Moments, eps: float, name: str) -> Tensor:
    (_, variance, shrink), floor = moments, as_number(eps, f"The eps of {name}")

    def element(*i: Any) -> Any:
        # Equal values need no shrinking, which would make eps vanish.
        own = 1 if shrink is None else te.if_then_else(variance[i] == 0, 1, shrink[i])
        total = variance[i] + floor * own * own
        if floor.node.op == "const" and floor.node.data > _smallest(total):
            total = te.max(total, _smallest(total))  # it is, and now the gradient knows of no pole
        return te.rsqrt(total) * own

    return compute(variance.shape, element, "scale")


def _standardised(
    x: Tensor,
    axes: Sequence[int],
    moments: _Moments,
    eps: float,
    affine: tuple[Tensor | None, Tensor | None],
    affine_index: Callable[[Index], Any],
    name: str,
) -> Tensor:
    centre, scale, (weight, bias) = moments.centre, _inverse_spread(moments, eps, name), affine

    def element(*i: Any) -> Any:
        value = x[i] if centre is None else x[i] - centre[without(i, axes)]
        value = value * scale[without(i, axes)]
        value = value if weight is None else value * weight[affine_index(i)]
        return value if bias is None else value + bias[affine_index(i)]

    return compute(x.shape, element, name)


def _by_channel(
    x: Tensor,
    moments: _Moments,
    group_of: Callable[[Any], Any],
    eps: float,
    affine: tuple[Tensor | None, Tensor | None],
    name: str,
) -> Tensor:
    """`_standardised`, by the moments of each sample's groups of channels.

    With a tensor of coefficients for each sample, all gradients come from sums within one sample.
    """
    scale, (weight, bias) = _inverse_spread(moments, eps, name), affine
    means = moments.centre
    assert means is not None

    def gain_of(n: Any, c: Any) -> Any:
        return scale[n, group_of(c)] * (1 if weight is None else weight[c])

    gain = compute(x.shape[:2], gain_of, "gain")

    def offset_of(n: Any, c: Any) -> Any:
        own = means[n, group_of(c)]
        return (te.stop_gradient(own) - own) * gain[n, c] + (0 if bias is None else bias[c])

    offset = compute(x.shape[:2], offset_of, "offset")

    def element(n: Any, c: Any, *position: Any) -> Any:
        deviation = x(n, c, *position) - te.stop_gradient(means[n, group_of(c)])
        return deviation * gain[n, c] + offset[n, c]

    return compute(x.shape, element, name)


def _given_moments(
    name: str, channels: Size, running_mean: Tensor | None, running_var: Tensor | None
) -> tuple[Tensor, Tensor] | None:
    require_shapes(name, [channels], running_mean=running_mean, running_var=running_var)
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{name} takes both running_mean and running_var, or neither.")
    return None if running_mean is None or running_var is None else (running_mean, running_var)


def _updated(
    given: Sequence[Tensor] | None, latest: Sequence[Tensor], momentum: float, name: str
) -> list[Tensor]:
    """The running statistics after a step, which have no gradient."""
    share = as_number(momentum, f"The momentum of {name}")

    def blended(old: Tensor, new: Tensor) -> Tensor:
        return compute(old.shape, lambda c: old[c] + share * (new[c] - old[c]), old.name)

    return [*map(te.stop_gradient, latest if given is None else map(blended, given, latest))]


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
    require_shapes("batch_norm", [x.shape[channel]], weight=weight, bias=bias)
    given = _given_moments("batch_norm", x.shape[channel], running_mean, running_var)
    axes = replaced(range(x.ndim), channel)
    moments = _moments(x, axes) if training or given is None else _Moments(*given)
    y = _standardised(x, axes, moments, eps, (weight, bias), lambda i: i[channel], "batch_norm")
    if not return_stats:
        return y
    if given is not None and not training:
        return y, *map(te.stop_gradient, given)
    latest = moments.unbiased(product(x.shape[at] for at in axes))
    return y, *_updated(given, latest, momentum, "batch_norm")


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
    x, first = as_float(x), _first_normalised(x, normalized_shape, "layer_norm")
    require_shapes("layer_norm", x.shape[first:], weight=weight, bias=bias)
    axes, affine = range(first, x.ndim), (weight, bias)
    return _standardised(x, axes, _moments(x, axes), eps, affine, lambda i: i[first:], "layer_norm")


def _first_normalised(x: Tensor, given: Any, name: str) -> int:
    """The axis at which a `normalized_shape` starts."""
    if isinstance(given, Tensor):
        raise TypeError(f"The second argument of {name} is a shape. Pass weight= by name.")
    shape = [x.shape[axis_of(x, -1)]] if given is None else list(map(as_size, as_list(given)))
    first = max(x.ndim - len(shape), 0)
    require_shape(x, f"To normalise over {tuple(shape)}, a tensor", (*x.shape[:first], *shape))
    return first


@operator
@at_least_float32
def rms_norm(
    x: Tensor, normalized_shape: Any = None, weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """x over its root mean square on its last axes. `eps` is by default that of the dtype."""
    x, first = as_float(x), _first_normalised(x, normalized_shape, "rms_norm")
    require_shapes("rms_norm", x.shape[first:], weight=weight)
    axes, floor = range(first, x.ndim), float(np.finfo(x.dtype).eps) if eps is None else eps
    moments = _moments(x, axes, centred=False)
    return _standardised(x, axes, moments, floor, (weight, None), lambda i: i[first:], "rms_norm")


@operator
@at_least_float32
def group_norm(
    x: Tensor,
    num_groups: Size,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each group of neighbouring channels in each sample of (batch, channels, ...)."""
    require_least_rank(x, "The input of group_norm", "batch", "channels", "...")
    (batch, channels, *rest), groups = (
        x.shape,
        as_extent(num_groups, "The num_groups of group_norm", least=1),
    )
    require_shapes("group_norm", [channels], weight=weight, bias=bias)
    share = exact_quotient(channels, groups)
    if share is None and isinstance(channels, int) and isinstance(groups, int):
        raise ValueError(f"The channels of {x.name} {x.shape} do not divide into {groups} groups.")
    share = ceil_div(channels, groups) if share is None else share  # a remainder fails the call
    x = as_float(x)
    moments = _moments(reshaped(x, (batch, groups, share, *rest), x.name), range(2, x.ndim + 1))
    return _by_channel(x, moments, lambda c: c // share, eps, (weight, bias), "group_norm")


@operator
@at_least_float32
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    return_stats: bool = False,
) -> Any:
    """Standardise each channel of each sample of (batch, channels, ...), or by given statistics.

    With `return_stats` the result is (y, running_mean, running_var), updated as PyTorch does.
    """
    name = "instance_norm"
    require_least_rank(x, f"The input of {name}", "batch", "channels", "...")
    require_shapes(name, [x.shape[1]], weight=weight, bias=bias)
    given = _given_moments(name, x.shape[1], running_mean, running_var)
    if not use_input_stats:
        if given is None:
            raise ValueError(f"Without use_input_stats, {name} needs running_mean and running_var.")
        return batch_norm(
            x, running_mean, running_var, weight, bias, eps=eps, return_stats=return_stats
        )
    x, axes = as_float(x), range(2, x.ndim)
    moments = _moments(x, axes)
    y = _by_channel(x, moments, lambda c: c, eps, (weight, bias), name)
    if not return_stats:
        return y
    latest = [mean(each, 0) for each in moments.unbiased(product(x.shape[2:]))]
    return y, *_updated(given, latest, momentum, name)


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
    count = product(x.shape[at] for at in axes)
    factor = reduced(x, axes, False, "factor", lambda i, loops: _shrinking(x[i], loops, count))

    def inverse_length(i: Index, loops: list[Any]) -> Any:
        own = factor[without(i, axes)]
        return te.rsqrt(te.max(te.sum(_shrunk(x[i], own) ** 2, loops), floor * own * own))

    scale = reduced(x, axes, False, "scale", inverse_length)
    return compute(
        x.shape,
        lambda *i: x[i] * factor[without(i, axes)] * scale[without(i, axes)],
        "l2_normalize",
    )
