"""Activations, softmax with its cross entropy, and dropout."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import te
from te.core.nodes import is_const
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops import reductions
from te.ops.arguments import (
    as_float,
    as_fraction,
    as_integer,
    as_number,
    at_least_float32,
    axis_of,
    operator,
    require_choice,
    require_integers,
    require_shape,
)
from te.ops.arithmetic import pointwise
from te.ops.indexing import Index, ceil_div, compute, flat_index, replaced
from te.ops.losses import class_loss
from te.ops.reshaping import scalar_as_line

_SELU_GAIN, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_NORMAL_TAIL_END = 40.0  # standard deviations, beyond which the tail underflows even in float64
_MISH_SATURATION = 20.0  # the argument from which its gate is 1, even in float64


@operator
def relu(x: Tensor) -> Tensor:
    """max(x, 0), with gradient 0 at 0."""
    # The second branch is 0, except that it passes NaN on.
    return pointwise("relu", lambda v: te.if_then_else(v > 0, v, te.stop_gradient(te.max(v, 0))), x)


@operator
def relu_grad(dy: Tensor, x: Tensor) -> Tensor:
    """dy where x > 0, else 0."""
    return pointwise("relu_grad", lambda head, v: te.if_then_else(v > 0, head, 0), dy, x)


def _leaky(value: Expr, slope: Expr) -> Any:
    return te.if_then_else(value > 0, value, value * slope)


@operator
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """x where it is positive, else x times the slope."""
    return pointwise("leaky_relu", _leaky, x, negative_slope)


@operator
def prelu(x: Tensor, weight: Tensor, axis: int = 1) -> Tensor:
    """`leaky_relu` with one learned slope, or one for each position along an axis."""
    if weight.shape in ((), (1,)):
        return compute(x.shape, lambda *i: _leaky(x[i], weight[(0,) * weight.ndim]), "prelu")
    axis = axis_of(x, axis)
    require_shape(weight, "The weight of prelu", [x.shape[axis]])
    return compute(x.shape, lambda *i: _leaky(x[i], weight[i[axis]]), "prelu")


@operator
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution function at x, exact or approximated by "tanh"."""
    require_choice(approximate, "The approximate of gelu", ("none", "tanh"))

    def element(v: Expr) -> Any:
        size = te.if_then_else(v < 0, -v, v)  # unlike abs, it has a slope at 0
        size = te.if_then_else(size > _NORMAL_TAIL_END, _NORMAL_TAIL_END, size)
        if approximate == "tanh":
            tail = te.sigmoid(-math.sqrt(8 / math.pi) * (size + 0.044715 * size**3))
        else:
            tail = 0.5 * te.erfc(size * math.sqrt(0.5))
        return te.if_then_else(v < 0, 0, v) - size * tail

    return pointwise("gelu", element, as_float(x))


@operator
def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, taken to be x where beta * x passes the threshold."""

    def element(v: Expr, slope: Expr, limit: Expr) -> Any:
        return te.if_then_else(v * slope > limit, v, te.logaddexp(v * slope, 0) / slope)

    return pointwise("softplus", element, x, beta, threshold)


def _exponential_unit(name: str, x: Tensor, gain: Any, tail_gain: Any, tail_rate: Any) -> Tensor:
    def element(v: Expr) -> Any:
        return te.if_then_else(v > 0, gain * v, tail_gain * te.expm1(v * tail_rate))

    return pointwise(name, element, as_float(x))


@operator
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    return _exponential_unit("elu", x, 1, as_number(alpha, "The alpha of elu"), 1)


@operator
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """x where it is positive, else alpha * (exp(x / alpha) - 1)."""
    depth = as_number(alpha, "The alpha of celu")
    return _exponential_unit("celu", x, 1, depth, 1 / depth)


@operator
def selu(x: Tensor) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return _exponential_unit("selu", x, _SELU_GAIN, _SELU_GAIN * _SELU_ALPHA, 1)


def _gated(name: str, x: Tensor, gate: Callable[[Any], Any]) -> Tensor:
    """x times a gate that goes from 0 to 1. At either infinity that product would give NaN."""

    def element(v: Expr) -> Any:
        finite = te.if_then_else(v == -math.inf, 0, v * gate(v))
        return te.if_then_else(v == math.inf, v, finite)

    return pointwise(name, element, as_float(x))


@operator
def silu(x: Tensor) -> Tensor:
    """x * sigmoid(x)."""
    return _gated("silu", x, te.sigmoid)


@operator
def mish(x: Tensor) -> Tensor:
    """x * tanh(softplus(x))."""

    def gate(v: Expr) -> Any:
        odds = te.exp(te.if_then_else(v > _MISH_SATURATION, _MISH_SATURATION, v))
        excess = odds * (odds + 2)  # tanh(log(1 + odds)) is a ratio of polynomials
        return excess / (excess + 2)

    return _gated("mish", x, gate)


@operator
def glu(x: Tensor, axis: int = -1) -> Tensor:
    """The first half of x along an axis, times the sigmoid of the second."""
    axis = axis_of(x, axis)
    extent = x.shape[axis]
    if isinstance(extent, int) and extent % 2:
        raise ValueError(f"glu halves axis {axis} of {x.name} {x.shape}, whose size is odd.")
    half = ceil_div(extent, 2)  # so that an odd size fails the call

    def element(*i: Any) -> Any:
        return x[i] * te.sigmoid(x[replaced(i, axis, i[axis] + half)])

    return compute(replaced(x.shape, axis, half), element, "glu")


@operator
def logsigmoid(x: Tensor) -> Tensor:
    """log(sigmoid(x)), without underflow."""
    return pointwise("logsigmoid", lambda v: -te.logaddexp(-v, 0), x)


@operator
def softsign(x: Tensor) -> Tensor:
    """x / (1 + abs(x))."""
    return pointwise("softsign", lambda v: v / (1 + te.abs(v)), x)


def _between(value: Any, low: Any, high: Any) -> Any:
    """Unlike `clip`, it has no slope at a bound."""
    return te.if_then_else(value <= low, low, te.if_then_else(value >= high, high, value))


@operator
def hardtanh(x: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """x limited to a range, with gradient 0 at its ends."""
    return pointwise("hardtanh", _between, x, min_val, max_val)


@operator
def relu6(x: Tensor) -> Tensor:
    """x limited to the range from 0 to 6."""
    return pointwise("relu6", _between, x, 0, 6)


@operator
def hardsigmoid(x: Tensor) -> Tensor:
    """A straight line from 0 at -3 to 1 at 3, and flat beyond."""
    return pointwise("hardsigmoid", lambda v: (_between(v, -3, 3) + 3) / 6, x)


@operator
def hardswish(x: Tensor) -> Tensor:
    """x * hardsigmoid(x)."""
    return _gated("hardswish", x, lambda v: (_between(v, -3, 3) + 3) / 6)


def _below_peak(x: Tensor, axis: int) -> Callable[[Index], Any]:
    """Elements of x, less the greatest along the axis, which cancels and so has no gradient."""
    peak = reductions.reduced(
        x, axis, False, "peak", lambda i, r: te.stop_gradient(te.max(x[i], axis=r))
    )
    return lambda index: x[index] - peak[replaced(index, axis)]


def _log_probability(x: Tensor, axis: int) -> Callable[[Index], Any]:
    shifted = _below_peak(x, axis)
    log_total = reductions.reduced(
        x, axis, False, "log_total", lambda i, r: te.log(te.sum(te.exp(shifted(i)), r))
    )
    return lambda index: shifted(index) - log_total[replaced(index, axis)]


@operator
@scalar_as_line
@at_least_float32
def softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis."""
    if dtype is not None:
        return softmax(x.astype(dtype), axis)
    x, axis = as_float(x), axis_of(x, axis)
    shifted = _below_peak(x, axis)
    weights = compute(x.shape, lambda *i: te.exp(shifted(i)), "weights")
    total = reductions.reduced(x, axis, False, "total", lambda i, r: te.sum(weights[i], r))
    return compute(x.shape, lambda *i: weights[i] / total[replaced(i, axis)], "softmax")


@operator
@scalar_as_line
@at_least_float32
def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    if dtype is not None:
        return log_softmax(x.astype(dtype), axis)
    element = _log_probability(as_float(x), axis_of(x, axis))
    return compute(x.shape, lambda *i: element(i), "log_softmax")


@operator
@at_least_float32
def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """PyTorch's cross entropy. Classes lie on axis 1, and targets are indices or probabilities."""
    smoothing = as_fraction(label_smoothing, "The label_smoothing of cross_entropy")
    logits = as_float(logits)
    element = _log_probability(logits, axis_of(logits, 1 if logits.ndim > 1 else 0))
    return class_loss(
        "cross_entropy", logits, element, target, weight, ignore_index, reduction, smoothing
    )


def _mixed(bits: Expr) -> Any:
    """SplitMix64's finaliser: each bit of the result depends on every bit given."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * factor
    return bits ^ (bits >> 31)


@operator
def dropout(x: Tensor, rate: float = 0.5, seed: Any = 0, training: bool = True) -> Tensor:
    """Zero each element with probability `rate`, and scale the rest to keep the average.

    The mask is a hash of the seed and the position. A seed that is a tensor of one integer can
    change at each call without recompiling. True or False in its place is PyTorch's `training`.
    """
    fraction = as_fraction(rate, "The rate of dropout")
    if isinstance(seed, bool | np.bool_):
        seed, training = 0, bool(seed)  # PyTorch's next argument, inplace, changes no value
    if isinstance(seed, Tensor):
        require_integers(seed, "Seeds of dropout")
        require_shape(seed, "The seed of dropout", [1] * seed.ndim)
        seed = seed[(0,) * seed.ndim]
    elif not isinstance(seed, Expr):
        seed = te.const(as_integer(seed, "The seed of dropout") % 2**64)
    if not training:
        return compute(x.shape, lambda *i: x[i], "dropout")
    key = compute((), lambda: _mixed(seed.astype("uint64")), "key")
    scale = te.if_then_else(fraction == 1, 0.0, 1 / (1 - fraction))
    dropped_draws = te.round(te.if_then_else(fraction > 0, fraction, 0) * 2**32).astype("uint64")

    def element(*index: Any) -> Any:
        count = te.const(flat_index(index, x.shape) + 1, "uint64")
        draw = _mixed(key[()] + count * 0x9E3779B97F4A7C15) >> 32
        if is_const(fraction.node, 0):
            return x[index] * scale
        return te.if_then_else(draw >= dropped_draws, x[index] * scale, 0)

    return compute(x.shape, element, "dropout")
