"""The boxes of single-shot detectors (SSD). A box is (left, top, right, bottom)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import te
from te.core import dtypes
from te.frontend.define import constant_tensor
from te.frontend.routines import call_routine
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_extent,
    as_float,
    as_list,
    at_least_float32,
    for_each_axis,
    operator,
    require_rank,
    require_shape,
)
from te.ops.arithmetic import clip as clipped
from te.ops.indexing import Size, compute, least, piecewise
from te.ops.ordering import argsort
from te.ops.reshaping import reshaped

_ROW = 6  # class, score and a box
_DROPPED = -1


@operator
def multibox_prior(
    x: Tensor,
    sizes: Sequence[float] = (1.0,),
    ratios: Sequence[float] = (1.0,),
    steps: Sequence[float] = (-1.0, -1.0),
    offsets: Sequence[float] = (0.5, 0.5),
    clip: bool = False,
) -> Tensor:
    """Anchor boxes around each pixel of an NCHW feature map, as (1, anchors, 4).

    A pixel has every size at the first ratio, then the first size at every other ratio. `steps`
    and `offsets` are (y, x), and a step that is not positive is one pixel.
    """
    require_rank(x, "The input of multibox_prior", *"NCHW")
    sizes, ratios, (height, width) = as_list(sizes), as_list(ratios), x.shape[2:]
    if not sizes or not ratios or min(*sizes, *ratios) <= 0:
        raise ValueError(f"Anchors need positive sizes and ratios, but got {sizes} and {ratios}.")
    shapes = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    halves = np.array([[size * ratio**0.5, size / ratio**0.5] for size, ratio in shapes]) / 2
    reach = constant_tensor(np.hstack([-halves, halves]), name="reach")
    steps = for_each_axis(steps, 2, "The steps of multibox_prior")
    offsets = for_each_axis(offsets, 2, "The offsets of multibox_prior")
    dtype = x.dtype if dtypes.is_float(x.dtype) else "float32"

    def centre(position: Any, axis: int, extent: Size) -> Any:
        place = position + float(offsets[axis])
        return place * steps[axis] if steps[axis] > 0 else place / extent

    def corner(row: Any, column: Any, shape: Any, side: Any) -> Any:
        across = centre(column, 1, width) + reach[shape, side] * height / width
        down = centre(row, 0, height) + reach[shape, side]
        return te.if_then_else(side % 2 == 0, across, down).astype(dtype)

    boxes = compute((height, width, len(shapes), 4), corner, "anchors")
    boxes = clipped(boxes, 0, 1) if clip else boxes
    return reshaped(boxes, (1, height * width * len(shapes), 4), "multibox_prior")


@operator
@at_least_float32
def multibox_transform_loc(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    clip: bool = True,
    threshold: float = 0.01,
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
) -> Tensor:
    """One row of (class, score, box) for each anchor, or -1s if its score is below the threshold.

    `cls_prob` is (batch, classes, anchors) with the background first, `loc_pred` is
    (batch, anchors * 4) offsets of centre and log size, and `anchor` is (1, anchors, 4).
    """
    name = "multibox_transform_loc"
    require_rank(cls_prob, f"The cls_prob of {name}", "batch", "classes", "anchors")
    (batch, classes, anchors), variances = cls_prob.shape, as_list(variances)
    as_extent(classes, "With the background, the number of classes", least=2)
    require_shape(loc_pred, f"The loc_pred of {name}", (batch, anchors * 4))
    require_shape(anchor, f"The anchor of {name}", (1, anchors, 4))
    if len(variances) != 4:
        raise ValueError(f"{name} takes 4 variances, for x, y, width and height, not {variances}.")
    cls_prob, c = as_float(cls_prob), te.reduce_axis((1, classes), "c")
    best = compute((batch, anchors), lambda n, a: te.argmax(cls_prob[n, c, a], c), "best")

    def edge(n: Any, a: Any, side: int) -> Any:
        axis = side % 2
        low, high = anchor[0, a, axis], anchor[0, a, axis + 2]
        centre = (low + high) / 2 + loc_pred[n, 4 * a + axis] * variances[axis] * (high - low)
        half = te.exp(loc_pred[n, 4 * a + axis + 2] * variances[axis + 2]) * (high - low) / 2
        value = centre - half if side < 2 else centre + half
        bounded = te.if_then_else(value < 0, 0, te.if_then_else(value > 1, 1, value))
        return bounded if clip else value

    def element(n: Any, a: Any, field: Any) -> Any:
        score = cls_prob[n, best[n, a], a]
        row = [best[n, a] - 1, score, *(edge(n, a, side) for side in range(4))]
        value = piecewise(field, range(_ROW), row.__getitem__)
        return te.if_then_else(score < threshold, _DROPPED, value)

    return compute((batch, anchors, _ROW), element, name)


@operator
def nms(
    rows: Tensor,
    iou_threshold: float = 0.5,
    force_suppress: bool = False,
    top_k: Size | None = None,
    score_threshold: float | None = None,
    valid_count: Tensor | None = None,
    sort: bool = False,
) -> Tensor:
    """Greedy suppression over (batch, boxes, 6) rows of class, score and box. Dropped rows are -1.

    From the best score down, a row is dropped if a kept one of its class (of any class, with
    `force_suppress`) overlaps it by more than the threshold. So is a row with a negative class, a
    score below `score_threshold`, or a place past `valid_count`, and any but the `top_k` best of
    the rest. Kept rows stay in place, or with `sort` come first, by falling score.
    """
    require_rank(rows, "The rows of nms", "batch", "boxes", "6")
    rows, (batch, count, _) = as_float(rows), rows.shape
    require_shape(rows, "The rows of nms", (batch, count, _ROW))
    if valid_count is not None:
        require_shape(valid_count, "The valid_count of nms", [batch])
    limit = count if top_k is None else least(as_extent(top_k, "The top_k of nms"), count)

    def candidate(n: Any, box: Any, field: Any) -> Any:
        kind, score = te.round(rows[n, box, 0]), rows[n, box, 1]
        is_valid = te.all(
            kind >= 0,
            score == score if score_threshold is None else score >= score_threshold,
            valid_count is None or box < valid_count[n],
        )
        kind = te.if_then_else(is_valid, 0 if force_suppress else kind, _DROPPED)
        return te.if_then_else(field == 0, kind, rows[n, box, field]).astype("float64")

    scores = compute((batch, count), lambda n, box: rows[n, box, 1], "scores")
    operands = [compute(rows.shape, candidate, "candidates"), argsort(scores, descending=True)]
    threshold = compute((), lambda: te.const(iou_threshold, "float64"), "iou_threshold")
    results = [([count], "bool"), ([count], "int64")]
    is_kept, kept = call_routine("suppress", operands, 1, results, [count, limit], [threshold])

    def element(n: Any, box: Any, field: Any) -> Any:
        if sort:
            return te.if_then_else(kept[n, box] >= 0, rows[n, kept[n, box], field], _DROPPED)
        return te.if_then_else(is_kept[n, box], rows[n, box, field], _DROPPED)

    return compute(rows.shape, element, "nms")
