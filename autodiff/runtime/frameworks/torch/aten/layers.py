"""Convolution, pooling, normalisation, attention, resampling and losses, each kept whole."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import te
from autodiff.runtime.frameworks.torch.aten.table import RULES, Result, require, rule, widened
from te import if_then_else as select
from te import ops
from te.frontend.broadcasting import broadcast_read
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.indexing import compute, inserted, product
from te.ops.reshaping import reshaped

_NONE, _MEAN, _SUM = range(3)  # ATen's codes for the reduction of a loss
_LEAST_LOG = -100  # where binary cross entropy cuts its logarithms off


def _operator(name: str) -> Callable[..., Any]:
    return getattr(ops, name)  # type: ignore[no-any-return]


@rule("convolution")
def _convolution(out: Result, x: Tensor, weight: Tensor, bias: Tensor | None, *layout: Any) -> Any:
    stride, padding, dilation, is_transposed, extra, groups = layout
    x, weight, bias = map(widened, (x, weight, bias))
    if is_transposed:
        transposed = _operator(f"conv_transpose{x.ndim - 2}d")
        return transposed(x, weight, bias, stride, padding, extra, groups, dilation)
    return _operator(f"conv{x.ndim - 2}d")(x, weight, bias, stride, padding, dilation, groups)


def _max_pool(rank: int, outs: list[Result], x: Tensor, size: Any, stride: Any, *rest: Any) -> Any:
    return _operator(f"max_pool{rank}d")(x, size, stride or size, *rest, return_indices=True)


def _avg_pool(rank: int, out: Result, x: Tensor, size: Any, stride: Any, *rest: Any) -> Any:
    return _operator(f"avg_pool{rank}d")(x, size, stride or size, *rest)


def _adaptive(name: str, out: Any, x: Tensor, size: Any, **options: Any) -> Any:
    return _operator(name)(x, size, **options)


for _rank in (2, 3):
    RULES |= {
        f"max_pool{_rank}d_with_indices": partial(_max_pool, _rank),
        f"avg_pool{_rank}d": partial(_avg_pool, _rank),
        f"_adaptive_avg_pool{_rank}d": partial(_adaptive, f"adaptive_avg_pool{_rank}d"),
        f"adaptive_max_pool{_rank}d": partial(
            _adaptive, f"adaptive_max_pool{_rank}d", return_indices=True
        ),
    }


@rule("grid_sampler_2d grid_sampler_3d")
def _grid_sample(
    out: Result, x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool
) -> Any:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return ops.grid_sample(x, grid, modes[mode], paddings[padding], aligned)


def _statistics(x: Tensor, axes: Sequence[int], eps: Any, outs: list[Result]) -> list[Any]:
    """The mean and the inverse deviation, through which a recorded backward pass has a gradient."""

    def moment(is_mean: bool) -> Tensor:
        centre = ops.mean(x, axes, keepdims=True)
        value = centre if is_mean else te.rsqrt(ops.mean((x - centre) ** 2, axes) + eps)
        return reshaped(value, outs[1].shape)

    return [partial(moment, True), partial(moment, False)]


@rule("native_layer_norm")
def _layer_norm(outs: list[Result], x: Tensor, shape: Any, weight: Any, bias: Any, eps: Any) -> Any:
    x, axes = widened(x), range(x.ndim - len(shape), x.ndim)
    y = ops.layer_norm(x, x.shape[axes.start :], widened(weight), widened(bias), eps)
    return [y, *_statistics(x, axes, eps, outs)]


@rule("native_group_norm")
def _group_norm(outs: list[Result], x: Tensor, weight: Any, bias: Any, *sizes: Any) -> list[Any]:
    *_, groups, eps = sizes
    y = _operator("group_norm")(widened(x), groups, widened(weight), widened(bias), eps)
    grouped = reshaped(widened(x), (x.shape[0], groups, product(x.shape[1:]) // groups))
    return [y, *_statistics(grouped, [2], eps, outs)]


@rule("native_batch_norm _native_batch_norm_legit_functional")
def _batch_norm(outs: list[Result], x: Tensor, weight: Any, bias: Any, *rest: Any) -> list[Any]:
    mean, variance, training, momentum, eps = rest
    arguments = [*map(widened, (x, mean, variance, weight, bias)), training, momentum, eps]
    options: dict[str, Any] = {"return_stats": True}
    y, *running = ops.batch_norm(*arguments, **options)
    axes = [0, *range(2, x.ndim)]
    return [y, *(_statistics(widened(x), axes, eps, outs) if training else [None] * 2), *running]


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_alone(outs: list[Result], x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    return _batch_norm(outs, x, weight, bias, None, None, *rest)


@rule("_native_batch_norm_legit_no_training")
def _batch_norm_fixed(outs: list[Result], *arguments: Any) -> Any:
    return _batch_norm(outs, *arguments[:5], False, *arguments[5:])


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(outs: list[Result], *args: Any, attn_mask: Any = None, scale: Any = None) -> Any:
    query, key, value, rate, is_causal = args
    require(not rate, "it has dropout")
    attend = _operator("scaled_dot_product_attention")
    options = {"is_causal": is_causal, "scale": scale, "enable_gqa": query.shape[1] != key.shape[1]}
    return [attend(query, key, value, attn_mask, **options), None]


def _loss(out: Result, terms: Tensor, reduction: int) -> Tensor:
    if reduction == _NONE:
        return terms
    return (ops.mean if reduction == _MEAN else ops.sum)(terms)


def _pointwise_loss(function: Callable[..., Any], count: int) -> Callable[..., Tensor]:
    """Its arguments are `count` tensors, the reduction, and any numbers."""

    def loss(out: Result, *arguments: Any) -> Tensor:
        tensors, (reduction, *numbers) = arguments[:count], arguments[count:]

        def element(*i: Any) -> Any:
            return function(*(x if x is None else broadcast_read(x, i) for x in tensors), *numbers)

        shape = tensors[0].shape
        require(tensors[1].shape == shape, "its input and its target differ in shape")
        return _loss(out, compute(shape, element, out.name), reduction)

    return loss


def _huber(x: Expr, target: Expr, delta: Any) -> Any:
    gap = x - target
    return select(abs(gap) < delta, 0.5 * gap * gap, delta * (abs(gap) - 0.5 * delta))


def _smooth_l1(x: Expr, target: Expr, beta: Any) -> Any:
    gap = x - target
    return select(abs(gap) < beta, 0.5 * gap * gap / beta, abs(gap) - 0.5 * beta)


def _with_logits(x: Expr, target: Expr, weight: Any, positive: Any) -> Any:
    surprise = te.logaddexp(-x, 0)
    if positive is not None:
        surprise = surprise * ((positive - 1) * target + 1)
    return ((1 - target) * x + surprise) * (1 if weight is None else weight)


def _with_probabilities(p: Expr, target: Expr, weight: Any) -> Any:
    """PyTorch's slope is not that of its cut-off logarithms: it has a floor in its divisor."""
    fixed = te.stop_gradient(p)
    is_inner = p * (1 - p) >= 1e-12
    p_inner = select(is_inner, p, fixed)
    yes, no = (te.max(log, _LEAST_LOG) for log in (te.log(p_inner), te.log1p(-p_inner)))
    edge = select(is_inner, 0, (p - fixed) * te.stop_gradient(p - target) / 1e-12)
    return ((target - 1) * no - target * yes + edge) * (1 if weight is None else weight)


RULES |= {
    "mse_loss": _pointwise_loss(lambda x, target: (x - target) ** 2, 2),
    "huber_loss": _pointwise_loss(_huber, 2),
    "smooth_l1_loss": _pointwise_loss(_smooth_l1, 2),
    "soft_margin_loss": _pointwise_loss(lambda x, target: te.logaddexp(-x * target, 0), 2),
    "binary_cross_entropy": _pointwise_loss(_with_probabilities, 3),
    "binary_cross_entropy_with_logits": _pointwise_loss(_with_logits, 4),
}


@rule("nll_loss_forward nll_loss2d_forward")
def _nll_loss(outs: list[Result], x: Tensor, target: Tensor, weight: Any, *rest: Any) -> list[Any]:
    (reduction, ignored), axis = rest, min(x.ndim - 1, 1)
    target = target if x.ndim > 1 else reshaped(target, ())

    def counted(value: Callable[..., Any], name: str) -> Tensor:
        def element(*i: Any) -> Any:
            scale = te.const(1, x.dtype) if weight is None else weight[target[i]]
            return select(target[i] != ignored, value(i) * scale, 0)

        return widened(compute(target.shape, element, name))  # type: ignore[no-any-return]

    losses = counted(lambda i: -x[inserted(i, axis, target[i])], "nll_loss")
    if reduction == _NONE:
        return [losses, None]
    weights = te.stop_gradient(ops.sum(counted(lambda i: 1, "weights")))
    total = ops.sum(losses)
    return [total if reduction == _SUM else total / weights, weights]


def _resized(mode: str, out: Result, x: Tensor, size: Any, *options: Any) -> Any:
    aligned, scales = (None, options) if "nearest" in mode else (options[0], options[1:])
    interpolate = _operator("interpolate")
    if any(scale is None for scale in scales):
        return interpolate(x, size, mode=mode, align_corners=aligned)
    return interpolate(x, scale_factor=list(scales), mode=mode, align_corners=aligned)


RULES |= {
    **{f"upsample_nearest{n}d.default": partial(_resized, "nearest") for n in (1, 2, 3)},
    **{
        f"_upsample_nearest_exact{n}d.default": partial(_resized, "nearest-exact")
        for n in (1, 2, 3)
    },
    "upsample_linear1d.default": partial(_resized, "linear"),
    "upsample_bilinear2d.default": partial(_resized, "bilinear"),
    "upsample_trilinear3d.default": partial(_resized, "trilinear"),
    "upsample_bicubic2d.default": partial(_resized, "bicubic"),
}
