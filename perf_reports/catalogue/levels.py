"""One case for each operator, in the levels of TVM's Relay."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from perf_reports.cases import Case, Input, Section
from perf_reports.catalogue import image_references as images
from perf_reports.catalogue import references
from te import Tensor, ops

X, SMALL = (1, 3, 4, 5), (4, 5)
IMAGES, FILTERS = (10, 2, 10, 10), (5, 2, 3, 3)
POSITIVE, NEAR_ZERO = (0.1, 10), (-2, 2)

STEPS = "Piecewise constant, so the gradient is zero."
CONSTANT = "The result is a constant, so the gradient is zero."
NO_INPUTS = "Has no inputs, so there is no gradient."
INTEGER_RESULT = "The result holds no floats, so the gradient is zero."
INTEGERS_ONLY = "Takes only integers, so there is no gradient."
CPU_ONLY = 'Only "cpu" is accepted.'


def row(
    name: str,
    *inputs: Any,
    like: Callable[..., Any] | None = None,
    call: Callable[..., Any] | None = None,
    in_range: tuple[float, float] = (-10, 10),
    comment: str = "",
    **options: Any,
) -> Case:
    """The operator `name`, or `call`, against `like`, by default NumPy's function of that name."""
    operator, reference = call or getattr(ops, name), like or getattr(np, name)
    return Case(
        name, operator, inputs, reference, options=options, in_range=in_range, comment=comment
    )


def _joining(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *parts, axis=0: function(parts, axis)


def _einsum(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, subscripts: function(subscripts, *operands)


def _batch_norm(x: Tensor, *others: Any, **options: Any) -> Any:
    """In both modes, if there are statistics to use."""
    modes = (True, False) if others and "training" not in options else (True,)
    settings: list[dict[str, Any]] = [{"training": mode, **options} for mode in modes]
    return [ops.batch_norm(x, *others, **setting) for setting in settings]


def _shape_only(*shape: int) -> Input:
    return Input(shape, fixed=True)


def _indices(shape: tuple[int, ...], count: int) -> Input:
    return Input(shape, "int32", (0, count))


LEVEL_1 = [
    row("log", X, in_range=POSITIVE),
    row("sqrt", X, in_range=POSITIVE),
    row("exp", X),
    row("sigmoid", X, like=lambda x: 1 / (1 + np.exp(-x))),
    *(row(name, X, SMALL) for name in ("add", "subtract", "multiply")),
    *(row(name, X, Input(SMALL, in_range=(1, 5))) for name in ("divide", "mod")),
    row("tanh", X, in_range=(-5, 5)),
    row(
        "concatenate",
        X,
        (1, 2, 4, 5),
        call=_joining(ops.concatenate),
        like=_joining(np.concatenate),
        axis=1,
    ),
    row("expand_dims", X, axis=1),
    row("softmax", X, like=lambda x: np.exp(references.log_softmax(x)), in_range=NEAR_ZERO),
    row("log_softmax", X, like=references.log_softmax),
    row("relu", X, like=lambda x: np.maximum(x, 0)),
    row("dropout", X, like=references.dropout, rate=0.25, seed=7),
    row(
        "batch_norm",
        *(X, (3,), Input((3,), in_range=POSITIVE), (3,), (3,)),
        call=_batch_norm,
        like=references.batch_norm,
        comment="With its own statistics, and with given ones.",
    ),
    row("bias_add", X, (3,), like=lambda x, bias: x + bias[:, None, None]),
]

LEVEL_2 = [
    row("conv2d", IMAGES, FILTERS, like=images.conv2d, padding=1),
    row("conv2d_transpose", IMAGES, (2, 5, 3, 3), like=images.conv2d_transpose, stride=2),
    row("dense", (4, 5), (6, 5), (6,), like=lambda x, weight, bias: x @ weight.T + bias),
    row("max_pool2d", IMAGES, like=images.pool(np.max), kernel_size=3, stride=2),
    row("avg_pool2d", IMAGES, like=images.pool(np.mean), kernel_size=3, stride=2),
    row("global_max_pool2d", X, like=lambda x: x.max((2, 3), keepdims=True)),
    row("global_avg_pool2d", X, like=lambda x: x.mean((2, 3), keepdims=True)),
    row("upsampling", X, like=lambda x: x.repeat(2, 2).repeat(2, 3)),
    row("batch_flatten", X, like=lambda x: x.reshape(len(x), -1)),
    row("pad", X, pad_width=1, mode="reflect"),
    row("lrn", X, like=references.lrn, size=3, alpha=0.1),
    row(
        "l2_normalize",
        X,
        like=lambda x, axis: x / np.linalg.norm(x, axis=axis, keepdims=True),
        axis=1,
    ),
    row(
        "conv2d_winograd_without_weight_transform",
        IMAGES,
        FILTERS,
        call=lambda x, weight, tile_size=2, padding=0: ops.conv2d_winograd_without_weight_transform(
            x, ops.conv2d_winograd_weight_transform(weight, tile_size), tile_size, padding
        ),
        like=images.conv2d,
        comment="Fed by the weight transform, and compared with a direct convolution.",
    ),
    row("conv2d_winograd_weight_transform", FILTERS, like=images.winograd_weights, tile_size=4),
]

LEVEL_3 = [
    row("leaky_relu", X, like=lambda x: np.where(x > 0, x, 0.01 * x)),
    row("prelu", X, (3,), like=lambda x, slope: np.where(x > 0, x, slope[:, None, None] * x)),
    row("reshape", X, like=lambda x, shape: x.reshape(1, -1), shape=(0, -1)),
    row("reshape_like", X, _shape_only(6, 10), like=lambda x, like: x.reshape(like.shape)),
    row("copy", X),
    row("transpose", X, axes=(1, 3, 0, 2)),
    row("squeeze", X),
    *(row(name, X, comment=STEPS) for name in ("floor", "ceil", "trunc")),
    row("clip", X, a_min=-3, a_max=5),
    row("round", X, comment=STEPS),
    row("abs", X),
    row("negative", X),
    row("take", X, _indices((2, 3), 5), axis=3),
    row("zeros", shape=X, comment=NO_INPUTS),
    row("zeros_like", X, comment=CONSTANT),
    row("ones", shape=X, comment=NO_INPUTS),
    row("ones_like", X, comment=CONSTANT),
    row(
        "full",
        (),
        call=lambda fill_value, shape: ops.full(shape, fill_value),
        like=lambda fill_value, shape: np.full(shape, fill_value),
        shape=X,
    ),
    row("full_like", _shape_only(*X), ()),
    row("cast", X, like=lambda x, dtype: x.astype(dtype), dtype="float64"),
    row("split", X, indices_or_sections=[1, 3], axis=3),
]

COMPARISONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
WITH_TIES = (np.arange(60.0).reshape(X) % 3, np.arange(20.0).reshape(SMALL) % 4)

LEVEL_4 = [
    *(
        row(name, Input(X, "int32"), _indices(SMALL, 8), comment=INTEGERS_ONLY)
        for name in ("right_shift", "left_shift")
    ),
    *(row(name, *WITH_TIES, comment=INTEGER_RESULT) for name in COMPARISONS),
    row("maximum", X, SMALL),
    row("minimum", X, SMALL),
    row("power", Input(X, in_range=POSITIVE), Input(SMALL, in_range=NEAR_ZERO)),
    row("where", Input(X, "bool"), X, SMALL),
    *(row(name, X, axis=2, comment=INTEGER_RESULT) for name in ("argmax", "argmin")),
    *(row(name, X, axis=(1, 3)) for name in ("sum", "max", "min", "mean")),
    row("prod", X, axis=3, in_range=NEAR_ZERO),
    row(
        "strided_slice",
        X,
        like=lambda x, begin, end, strides: x[tuple(map(slice, begin, end, strides))],
        begin=[0, 1, 3, 0],
        end=[1, 3, 0, 5],
        strides=[1, 1, -1, 2],
    ),
    row("broadcast_to", SMALL, shape=X),
]

LEVEL_5 = [
    row("resize", X, like=images.resize, size=(7, 3)),
    row(
        "multibox_prior", X, like=images.anchors, sizes=(0.5, 0.25), ratios=(1, 2), comment=CONSTANT
    ),
    row(
        "multibox_transform_loc",
        Input((2, 3, 8), in_range=(0, 1)),
        Input((2, 32), in_range=NEAR_ZERO),
        images.some_boxes(1, 8),
        like=images.decode_boxes,
        threshold=0.5,
    ),
    row("nms", images.some_detections(2, 12), like=images.nms, iou_threshold=0.3),
]

LEVEL_10 = [
    row("broadcast_to_like", SMALL, _shape_only(*X), like=lambda x, like: x + 0 * like),
    row("collapse_sum_like", X, _shape_only(4, 1), like=lambda x, _: x.sum((0, 1, 3))[:, None]),
    row("slice_like", X, _shape_only(1, 2, 3), like=lambda x, _: x[:1, :2, :3]),
    row(
        "layout_transform",
        (2, 8, 4, 5),
        like=lambda x, **_: np.moveaxis(x.reshape(2, 2, 4, 4, 5), 2, -1),
        src="NCHW",
        dst="NCHW4c",
    ),
    row("device_copy", X, like=np.copy, comment=CPU_ONLY),
    row("on_device", X, like=np.copy, comment=CPU_ONLY),
]

MORE = [
    row("relu_grad", X, X, like=lambda dy, x: dy * (x > 0)),
    row("ravel", X),
    row("flatnonzero", WITH_TIES[0], comment=INTEGER_RESULT),
    row("median", X, axis=2),
    row("percentile", X, q=30),
    row("quantile", X, q=[0.2, 0.9], axis=3),
    row("sort", X, axis=2),
    row("argsort", X, comment=INTEGER_RESULT),
    row("topk", X, like=lambda x, k: (-np.sort(-x)[..., :k], np.argsort(-x)[..., :k]), k=2),
    row("cumsum", X, axis=2),
    row("cumprod", X, axis=3, in_range=NEAR_ZERO),
    row("logsumexp", X, like=np.logaddexp.reduce, axis=3),
    row("matmul", X, (5, 6)),
    row("tensordot", X, (4, 5, 6)),
    row(
        "einsum",
        (2, 4, 5),
        (2, 5, 3),
        call=_einsum(ops.einsum),
        like=_einsum(np.einsum),
        subscripts="...ij,...jk",
    ),
    row("stack", X, X, call=_joining(ops.stack), like=_joining(np.stack), axis=2),
    row("flip", X, axis=(1, 3)),
    row("roll", X, shift=2, axis=3),
    row("tile", SMALL, reps=(2, 3)),
    row("take_along_axis", X, _indices((1, 3, 4, 2), 5), axis=-1),
    row("segment_sum", (10, 5), _indices((10,), 4), like=references.segment_sum, num_segments=4),
    row("depthwise_conv2d", IMAGES, (2, 1, 3, 3), like=images.depthwise_conv2d),
    row("layer_norm", X, like=lambda x: references.standardised(x, (-1,))),
    row("gelu", X, like=lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2, in_range=(-4, 4)),
    row("softplus", X, like=lambda x: np.log1p(np.exp(x))),
    row("cross_entropy", (6, 5), _indices((6,), 5), like=references.cross_entropy),
    row("grid_sample", X, Input((1, 6, 7, 2), in_range=(-1.2, 1.2)), like=images.grid_sample),
]

SECTIONS = [
    Section("Level 1", LEVEL_1),
    Section("Level 2", LEVEL_2),
    Section("Level 3", LEVEL_3),
    Section("Level 4", LEVEL_4),
    Section("Level 5", LEVEL_5),
    Section("Level 10", LEVEL_10),
    Section("More", MORE),
]
