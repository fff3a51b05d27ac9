"""The layers and losses of neural networks."""

from typing import Any

import numpy as np

from perf_reports.cases import Case, Input
from perf_reports.catalogue import image_references as images
from perf_reports.catalogue import loss_references as losses
from perf_reports.catalogue import references
from perf_reports.catalogue.rows import (
    CONSTANT,
    FILTERS,
    FRACTIONS,
    IMAGES,
    NEAR_ZERO,
    POSITIVE,
    SMALL,
    X,
    indices,
    row,
)
from te import Tensor, ops

SIGNALS, VOLUMES = (4, 2, 12), (2, 2, 5, 6, 7)
SCORES, SIGNS = (6, 5), Input(values=np.array([1.0, -1, -1, 1, -1, 1]), fixed=True)
BY_RANK = {1: SIGNALS, 2: IMAGES, 3: VOLUMES}


def _batch_norm(x: Tensor, *others: Any, **options: Any) -> Any:
    """In both modes, if there are statistics to use."""
    modes = (True, False) if others and "training" not in options else (True,)
    settings: list[dict[str, Any]] = [{"training": mode, **options} for mode in modes]
    return [ops.batch_norm(x, *others, **setting) for setting in settings]


def _in_each_rank(pattern: str, *weight: int, **options: Any) -> list[Case]:
    """`weight` gives the channels of filters, if there are any."""
    return [
        row(pattern.format(rank), shape, *[(*weight, *[3] * rank)] * bool(weight), **options)
        for rank, shape in BY_RANK.items()
    ]


NORMALISATION = [
    row(
        "batch_norm",
        *(X, (3,), Input((3,), in_range=POSITIVE), (3,), (3,)),
        call=_batch_norm,
        like=references.batch_norm,
        comment="With its own statistics, and with given ones.",
    ),
    row("layer_norm", X, like=lambda x: references.standardised(x, (-1,))),
    row(
        "rms_norm",
        X,
        like=lambda x, eps: x / np.sqrt((x * x).mean(-1, keepdims=True) + eps),
        eps=1e-6,
    ),
    row(
        "group_norm",
        (2, 6, 4, 5),
        (6,),
        (6,),
        call=lambda x, weight=None, bias=None, num_groups=1: ops.group_norm(
            x, num_groups, weight, bias
        ),
        like=references.group_norm,
        num_groups=2,
    ),
    row("instance_norm", X, like=lambda x: references.standardised(x, (2, 3))),
    row("lrn", X, like=references.lrn, size=3, alpha=0.1),
    row(
        "l2_normalize",
        X,
        like=lambda x, axis: x / np.linalg.norm(x, axis=axis, keepdims=True),
        axis=1,
    ),
    row("normalize", X, like=lambda x, p: x / abs(x).sum(1, keepdims=True), p=1),
    row("bias_add", X, (3,), like=lambda x, bias: x + bias[:, None, None]),
]

ATTENTION = [
    row(
        "scaled_dot_product_attention",
        (2, 3, 6, 4),
        (2, 3, 7, 4),
        (2, 3, 7, 5),
        like=references.attention,
        in_range=NEAR_ZERO,
        is_causal=True,
    ),
    row("embedding", indices((2, 6), 4), SMALL, like=lambda x, weight: weight[x]),
]

LOSSES = [
    row("mse_loss", X, X, like=lambda x, target: ((x - target) ** 2).mean()),
    row("l1_loss", X, X, like=lambda x, target: abs(x - target).mean()),
    row(
        "smooth_l1_loss",
        X,
        X,
        like=lambda x, target, beta: losses.huber(x, target, beta) / beta,
        beta=4.0,
    ),
    row("huber_loss", X, X, like=losses.huber, delta=4.0),
    row("cross_entropy", (6, 5), indices((6,), 5), like=losses.cross_entropy),
    row("nll_loss", SCORES, indices((6,), 5), like=losses.nll),
    row("binary_cross_entropy", X, X, like=losses.binary_cross_entropy, in_range=FRACTIONS),
    *(
        row(name, SCORES, Input(SCORES, in_range=FRACTIONS), like=losses.logistic)
        for name in ("binary_cross_entropy_with_logits", "multilabel_soft_margin_loss")
    ),
    row("kl_div", X, Input(X, in_range=FRACTIONS), like=lambda x, p: (p * (np.log(p) - x)).mean()),
    row("poisson_nll_loss", X, X, like=lambda x, n: (np.exp(x) - n * x).mean(), in_range=(0, 3)),
    row("gaussian_nll_loss", X, X, Input(X, in_range=(1, 5)), like=losses.gaussian),
    row("soft_margin_loss", (6,), SIGNS, like=lambda x, sign: np.logaddexp(0, -sign * x).mean()),
    row("hinge_embedding_loss", (6,), SIGNS, like=losses.hinge_embedding),
    row(
        "margin_ranking_loss",
        (6,),
        (6,),
        SIGNS,
        like=lambda a, b, sign: (sign * (b - a)).clip(0).mean(),
    ),
    row("cosine_embedding_loss", SCORES, SCORES, SIGNS, like=losses.cosine_embedding),
    row("triplet_margin_loss", SCORES, SCORES, SCORES, like=losses.triplet_margin),
    row("multi_margin_loss", SCORES, indices((6,), 5), like=losses.multi_margin),
    row(
        "ctc_loss",
        Input((5, 2, 3), in_range=(-3, 0)),
        *map(np.array, ([[1, 1, 2], [2, 1, 0]], [5, 4], [3, 2])),
        like=losses.ctc,
    ),
]

CONVOLUTION = [
    *_in_each_rank("conv{}d", 5, 2, like=images.convolution, padding=1),
    row("depthwise_conv2d", IMAGES, (2, 1, 3, 3), like=images.depthwise_conv2d),
    *_in_each_rank("conv_transpose{}d", 2, 5, like=images.transposed_convolution, stride=2),
    row("conv2d_transpose", IMAGES, (2, 5, 3, 3), like=images.transposed_convolution, stride=2),
    row(
        "conv2d_winograd_without_weight_transform",
        IMAGES,
        FILTERS,
        call=lambda x, weight, tile_size=2, padding=0: ops.conv2d_winograd_without_weight_transform(
            x, ops.conv2d_winograd_weight_transform(weight, tile_size), tile_size, padding
        ),
        like=images.convolution,
        comment="Fed by the weight transform, and compared with a direct convolution.",
    ),
    row("conv2d_winograd_weight_transform", FILTERS, like=images.winograd_weights, tile_size=4),
]

POOLING = [
    *_in_each_rank("max_pool{}d", like=images.pool(np.max), kernel_size=3, stride=2),
    *_in_each_rank("avg_pool{}d", like=images.pool(np.mean), kernel_size=3, stride=2),
    *_in_each_rank("adaptive_max_pool{}d", like=images.adaptive_pool(np.max), output_size=4),
    *_in_each_rank("adaptive_avg_pool{}d", like=images.adaptive_pool(np.mean), output_size=4),
    row("global_max_pool2d", X, like=lambda x: x.max((2, 3), keepdims=True)),
    row("global_avg_pool2d", X, like=lambda x: x.mean((2, 3), keepdims=True)),
]

RESIZING = [
    row(
        "interpolate",
        VOLUMES,
        like=lambda x, size, mode: images.resize(x, size),
        size=(7, 3, 9),
        mode="trilinear",
    ),
    row("resize", X, like=images.resize, size=(7, 3)),
    row("upsampling", X, like=lambda x: x.repeat(2, 2).repeat(2, 3)),
    row("grid_sample", X, Input((1, 6, 7, 2), in_range=(-1.2, 1.2)), like=images.grid_sample),
]

DETECTION = [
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
