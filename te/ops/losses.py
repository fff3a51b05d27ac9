"""PyTorch's losses. `reduction` is "mean", "sum" or "none", and is passed by name."""

import math
from collections.abc import Callable
from typing import Any

import te
from te.core import dtypes
from te.core.nodes import is_const
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops import reductions
from te.ops.arguments import (
    as_element_of,
    as_float,
    as_number,
    at_least_float32,
    axis_of,
    operator,
    require_choice,
    require_integers,
    require_shape,
    require_shapes,
)
from te.ops.arithmetic import Operand, pointwise
from te.ops.distances import cosine_similarity, pairwise_distance
from te.ops.indexing import Index, compute, inserted, over, replaced
from te.ops.reshaping import expand_dims, ravel

REDUCTIONS = ("mean", "sum", "none")
_LEAST_LOGARITHM = -100.0  # of a probability, in binary_cross_entropy
_LEAST_BERNOULLI_VARIANCE = 1e-12  # which bounds the slope of binary_cross_entropy


def _combined(losses: Tensor, reduction: str, name: str) -> Tensor:
    require_choice(reduction, f"The reduction of {name}", REDUCTIONS)
    if reduction == "none":
        return losses
    return reductions.sum(losses) if reduction == "sum" else reductions.mean(losses)


def _loss(name: str, reduction: str, element: Callable[..., Any], *operands: Operand) -> Tensor:
    """Operands broadcast, and one that is None counts as 1."""
    given = [1 if x is None else as_float(x) if isinstance(x, Tensor) else x for x in operands]
    return _combined(pointwise(name, element, *given), reduction, name)


def _weighted(surprise: Any, weight: Any) -> Any:
    """Their product, where an impossible class costs nothing if it has no weight."""
    return te.if_then_else((weight == 0) & (surprise == math.inf), 0, surprise) * weight


def _hinge(value: Any) -> Any:
    return te.if_then_else(value < 0, 0, value)


def _floored(value: Any, floor: Any) -> Any:
    """max(value, floor), with the slope of `value` below the floor too."""
    return te.if_then_else(value < floor, floor + (value - te.stop_gradient(value)), value)


@operator
@at_least_float32
def mse_loss(
    x: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """The squared error."""
    return _weighted_error("mse_loss", lambda error: error * error, x, target, weight, reduction)


@operator
@at_least_float32
def l1_loss(
    x: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """The absolute error."""
    return _weighted_error("l1_loss", te.abs, x, target, weight, reduction)


def _weighted_error(
    name: str,
    cost: Callable[[Any], Any],
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
) -> Tensor:
    require_shapes(name, x.shape, weight=weight)
    by_weight = weight is not None and reduction == "mean"
    loss = _loss(
        name, "sum" if by_weight else reduction, lambda a, b, w: cost(a - b) * w, x, target, weight
    )
    return loss / reductions.sum(weight) if weight is not None and by_weight else loss


@operator
@at_least_float32
def smooth_l1_loss(
    x: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute error, rounded off by a parabola within `beta` of 0."""
    width = as_number(beta, "The beta of smooth_l1_loss")

    def element(a: Expr, b: Expr) -> Any:
        size = te.abs(a - b)
        return te.if_then_else(size < width, 0.5 * (a - b) ** 2 / width, size - 0.5 * width)

    return _loss("smooth_l1_loss", reduction, element, x, target)


@operator
@at_least_float32
def huber_loss(
    x: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error within `delta` of 0, and its tangents beyond."""
    width = as_number(delta, "The delta of huber_loss")

    def element(a: Expr, b: Expr, w: Expr) -> Any:
        size = te.abs(a - b)
        return w * te.if_then_else(size < width, 0.5 * (a - b) ** 2, width * (size - 0.5 * width))

    return _loss("huber_loss", reduction, element, x, target, weight)


def class_loss(
    name: str,
    scores: Tensor,
    log_probability: Callable[[Index], Any],
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: Expr,
) -> Tensor:
    """The surprise at each target, where `log_probability` takes an index into `scores`."""
    axis = axis_of(scores, 1 if scores.ndim > 1 else 0)
    classes, samples = scores.shape[axis], replaced(scores.shape, axis)
    is_soft = dtypes.is_float(target.dtype)
    kind, shape = ("probabilities", scores.shape) if is_soft else ("class indices", samples)
    require_shape(target, f"A target of {kind}", shape)
    require_shapes(name, [classes], weight=weight)

    def weight_of(label: Any) -> Any:
        return as_element_of(scores, 1) if weight is None else weight[label]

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

    losses = compute(samples, loss, name)
    if reduction != "mean" or is_soft:
        return _combined(losses, reduction, name)

    def weighted_mean(i: Index, loops: list[Any]) -> Any:
        counted = te.sum(weight_of(target[i]), loops, where=target[i] != ignore_index)
        return te.sum(losses[i], loops) / counted

    return reductions.reduced(losses, None, False, name, weighted_mean)


@operator
@at_least_float32
def nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of each target class. Classes lie on axis 1."""
    require_integers(target, "The targets of nll_loss")
    x, unsmoothed = as_float(x), te.const(0.0)
    return class_loss(
        "nll_loss", x, lambda i: x[i], target, weight, ignore_index, reduction, unsmoothed
    )


@operator
@at_least_float32
def binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """-(target * log(x) + (1 - target) * log(1 - x)), with logarithms of at least -100.

    Where x is exactly 0 or 1, a wrong answer still has a slope, of 1e12. Outside that it is NaN.
    """
    require_shape(target, "The target of binary_cross_entropy", x.shape)

    def bounded(logarithm: Any, probability: Any) -> Any:
        rise = (probability - te.stop_gradient(probability)) / _LEAST_BERNOULLI_VARIANCE
        return te.if_then_else(logarithm < _LEAST_LOGARITHM, _LEAST_LOGARITHM + rise, logarithm)

    def element(p: Expr, t: Expr, w: Expr) -> Any:
        return -w * (t * bounded(te.log(p), p) + (1 - t) * bounded(te.log1p(-p), 1 - p))

    return _loss("binary_cross_entropy", reduction, element, x, target, weight)


def _logistic(logit: Any, target: Any, positive_weight: Any = 1) -> Any:
    # One exponential serves both classes. Unlike abs and max, these branches have slopes at 0.
    is_negative = logit < 0
    shared = te.log1p(te.exp(te.if_then_else(is_negative, logit, -logit)))
    if_positive = shared + te.if_then_else(is_negative, -logit, 0)
    if_negative = shared + te.if_then_else(is_negative, 0, logit)
    return _weighted(if_positive, positive_weight * target) + _weighted(if_negative, 1 - target)


@operator
@at_least_float32
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(x), without underflow."""
    name = "binary_cross_entropy_with_logits"
    require_shape(target, f"The target of {name}", x.shape)
    return _loss(
        name, reduction, lambda v, t, p, w: _logistic(v, t, p) * w, x, target, pos_weight, weight
    )


@operator
@at_least_float32
def multilabel_soft_margin_loss(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The average of `binary_cross_entropy_with_logits` over the classes on the last axis."""
    name = "multilabel_soft_margin_loss"
    each = _loss(name, "none", lambda v, t, w: _logistic(v, t) * w, x, target, weight)
    return _combined(reductions.mean(each, -1), reduction, name)


@operator
@at_least_float32
def soft_margin_loss(x: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """log(1 + exp(-target * x))."""
    return _loss("soft_margin_loss", reduction, lambda v, t: te.logaddexp(-t * v, 0), x, target)


@operator
@at_least_float32
def kl_div(
    x: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """target * (log(target) - x), for log-probabilities x. `reduction` may also be "batchmean"."""
    require_choice(reduction, "The reduction of kl_div", ("batchmean", *REDUCTIONS))

    def element(v: Expr, t: Expr) -> Any:
        if log_target:
            return te.if_then_else(t == -math.inf, 0, te.exp(t) * (t - v))
        return te.if_then_else(t == 0, 0, t * (te.log(t) - v))

    if reduction != "batchmean":
        return _loss("kl_div", reduction, element, x, target)
    total = _loss("kl_div", "sum", element, x, target)
    return compute((), lambda: total[()] / (x.shape[0] if x.ndim else 1), "kl_div")


@operator
@at_least_float32
def poisson_nll_loss(
    x: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """rate - target * log(rate). x is the rate or its logarithm. `full` adds Stirling's term."""
    floor = as_number(eps, "The eps of poisson_nll_loss")

    def element(v: Expr, t: Expr) -> Any:
        value = te.exp(v) - t * v if log_input else v - t * te.log(v + floor)
        stirling = t * te.log(t) - t + 0.5 * te.log(2 * math.pi * t)
        return value + te.if_then_else(t > 1, stirling, 0) if full else value

    return _loss("poisson_nll_loss", reduction, element, x, target)


@operator
@at_least_float32
def gaussian_nll_loss(
    x: Tensor,
    target: Tensor,
    var: Tensor,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """(log(var) + (x - target)**2 / var) / 2. `var` may lack the last axis, and is at least eps."""
    floor = as_number(eps, "The eps of gaussian_nll_loss")
    if var.ndim and var.shape == x.shape[:-1]:
        var = expand_dims(var, -1)

    def element(v: Expr, t: Expr, given: Expr) -> Any:
        spread = te.if_then_else(given < 0, math.nan, _floored(given, floor))
        return 0.5 * (te.log(spread) + (v - t) ** 2 / spread + math.log(2 * math.pi) * bool(full))

    return _loss("gaussian_nll_loss", reduction, element, x, target, var)


@operator
@at_least_float32
def hinge_embedding_loss(
    x: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """x where the target is 1, and max(margin - x, 0) where it is -1."""
    gap = as_number(margin, "The margin of hinge_embedding_loss")

    def element(v: Expr, t: Expr) -> Any:
        return te.if_then_else(t != -1, v, 0) + te.if_then_else(t != 1, _hinge(gap - v), 0)

    return _loss("hinge_embedding_loss", reduction, element, x, target)


@operator
@at_least_float32
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """max(margin - target * (input1 - input2), 0)."""
    name = "margin_ranking_loss"
    gap = as_number(margin, f"The margin of {name}")
    return _loss(name, reduction, lambda a, b, t: _hinge(gap - t * (a - b)), input1, input2, target)


@operator
@at_least_float32
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """1 - cosine where the target is 1, and max(cosine - margin, 0) where it is -1."""
    name = "cosine_embedding_loss"
    gap = as_number(margin, f"The margin of {name}")

    def element(cosine: Expr, t: Expr) -> Any:
        return te.if_then_else(
            t == 1, 1 - cosine, te.if_then_else(t == -1, _hinge(cosine - gap), 0)
        )

    return _loss(name, reduction, element, cosine_similarity(input1, input2, -1), target)


@operator
@at_least_float32
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """max(margin + the anchor's distance to the positive - its distance to the negative, 0)."""
    name = "triplet_margin_loss"
    gap = as_number(margin, f"The margin of {name}")
    near, far = (pairwise_distance(anchor, other, p, eps) for other in (positive, negative))
    if swap:
        far = te.min(far, pairwise_distance(positive, negative, p, eps))
    return _loss(name, reduction, lambda a, b: _hinge(gap + a - b), near, far)


@operator
@at_least_float32
def multi_margin_loss(
    x: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """max(margin - x[target] + x[c], 0)**p, summed over wrong classes, over the number of all."""
    name = "multi_margin_loss"
    require_choice(p, f"The p of {name}", (1, 2))
    require_integers(target, f"The targets of {name}")
    x, gap = as_float(x if x.ndim else ravel(x)), as_number(margin, f"The margin of {name}")
    if target.shape == (1,) and x.ndim == 1:
        x = expand_dims(x, 0)
    require_shape(target, f"The target of {name}", x.shape[:-1])
    require_shapes(name, x.shape[-1:], weight=weight)
    c = over(x.shape[-1], "c")

    def element(*sample: Any) -> Any:
        label = target[sample]
        shortfall = gap - x(*sample, label) + x(*sample, c)
        total = te.sum(te.if_then_else(shortfall <= 0, 0, shortfall**p), c, where=c != label)
        return total * (1 if weight is None else weight[label]) / x.shape[-1]

    return _combined(compute(target.shape, element, name), reduction, name)
