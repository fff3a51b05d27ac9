"""Activations, dropout and losses."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import te
from te.core import dtypes
from te.core.nodes import is_const
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops import reductions
from te.ops.arguments import (
    as_element_of,
    as_float,
    as_fraction,
    as_integer,
    at_least_float32,
    axis_of,
    operator,
    require_choice,
    require_integers,
    require_shape,
)
from te.ops.arithmetic import pointwise
from te.ops.indexing import Index, compute, flat_index, inserted, over, replaced
from te.ops.special import NORMAL_TAIL_END, normal_tail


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
        size = te.if_then_else(size > NORMAL_TAIL_END, NORMAL_TAIL_END, size)
        if approximate == "tanh":
            tail = te.sigmoid(-math.sqrt(8 / math.pi) * (size + 0.044715 * size**3))
        else:
            tail = normal_tail(size)
        return te.if_then_else(v < 0, 0, v) - size * tail

    return pointwise("gelu", element, as_float(x))


@operator
def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, taken to be x where beta * x passes the threshold."""

    def element(v: Expr, slope: Expr, limit: Expr) -> Any:
        return te.if_then_else(v * slope > limit, v, te.logaddexp(v * slope, 0) / slope)

    return pointwise("softplus", element, x, beta, threshold)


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
@at_least_float32
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis."""
    x, axis = as_float(x), axis_of(x, axis)
    shifted = _below_peak(x, axis)
    weights = compute(x.shape, lambda *i: te.exp(shifted(i)), "weights")
    total = reductions.reduced(x, axis, False, "total", lambda i, r: te.sum(weights[i], r))
    return compute(x.shape, lambda *i: weights[i] / total[replaced(i, axis)], "softmax")


@operator
@at_least_float32
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
    element = _log_probability(as_float(x), axis_of(x, axis))
    return compute(x.shape, lambda *i: element(i), "log_softmax")


def _weighted(surprise: Expr, weight: Expr) -> Any:
    """Their product, where an impossible class costs nothing if it has no weight."""
    return te.if_then_else((weight == 0) & (surprise == math.inf), 0, surprise) * weight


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
    require_choice(reduction, "The reduction of cross_entropy", ("mean", "sum", "none"))
    smoothing = as_fraction(label_smoothing, "The label_smoothing of cross_entropy")
    logits, axis = as_float(logits), axis_of(logits, 1 if logits.ndim > 1 else 0)
    classes, samples = logits.shape[axis], replaced(logits.shape, axis)
    is_soft = dtypes.is_float(target.dtype)
    kind, shape = ("probabilities", logits.shape) if is_soft else ("class indices", samples)
    require_shape(target, f"A target of {kind}", shape)
    if weight is not None:
        require_shape(weight, "The weight of cross_entropy", [classes])
    log_probability = _log_probability(logits, axis)

    def weight_of(label: Any) -> Any:
        return as_element_of(logits, 1) if weight is None else weight[label]

    def loss(*sample: Any) -> Any:
        def surprise(label: Any) -> Any:
            value = -log_probability(inserted(sample, axis, label))
            return value if weight is None else _weighted(value, weight[label])

        c = over(classes, "c")
        if is_soft:
            value = te.sum(_weighted(surprise(c), target[inserted(sample, axis, c)]), c)
        else:
            value = surprise(target[sample])
        if not is_const(smoothing.node, 0):
            spread = te.sum(surprise(c), c) / classes
            value = _weighted(value, 1 - smoothing) + _weighted(spread, smoothing)
        return value if is_soft else te.if_then_else(target[sample] != ignore_index, value, 0)

    losses = compute(samples, loss, "cross_entropy")
    if reduction != "mean":
        return losses if reduction == "none" else reductions.sum(losses)
    if is_soft:
        return reductions.mean(losses)

    def weighted_mean(i: Index, loops: list[Any]) -> Any:
        counted = te.sum(weight_of(target[i]), loops, where=target[i] != ignore_index)
        return te.sum(losses[i], loops) / counted

    return reductions.reduced(losses, None, False, "cross_entropy", weighted_mean)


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
