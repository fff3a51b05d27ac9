"""Operators that give each element several times: in sliding windows, or in a row."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

import te
from te.frontend.define import constant_tensor
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_extent,
    as_integer,
    as_tensor,
    for_each_axis,
    is_sequence,
    operator,
    require_integers,
)
from te.ops.images import Image, batch_optional, taps, windows_over
from te.ops.indexing import Size, as_size, compute, is_below, product, replaced
from te.ops.reductions import cumsum
from te.ops.reshaping import along, reshaped
from te.ops.shapes import broadcast_to, require_broadcastable


def _windows(x: Tensor, axis: int, size: Size, step: int) -> Tensor:
    (lines, at), size = along(x, axis), as_extent(size, "The size of unfold")
    step = as_integer(step, "The step of unfold", least=1)
    if is_below(lines.shape[at], size):
        raise ValueError(f"A window of {size} does not fit on axis {at} of {x.name} {x.shape}.")
    shape = (*replaced(lines.shape, at, as_size((lines.shape[at] - size) // step + 1)), size)
    result = compute(shape, lambda *i: lines[replaced(i[:-1], at, step * i[at] + i[-1])], "unfold")
    return result if x.ndim else reshaped(result, [size], "unfold")


@batch_optional(2)
def _patches(
    x: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    image = Image.of(x, "NCHW", "unfold")
    kernel = for_each_axis(kernel_size, 2, "The kernel_size of unfold")
    windows = windows_over(image, "unfold", kernel, stride, padding, dilation)
    padded, counts = image.padded(windows), [window.count for window in windows]
    patches = compute(
        (*x.shape[:2], *kernel, *counts),
        lambda n, c, ky, kx, y, x: padded.at(n, c, *taps(windows, (y, x), (ky, kx))),
        "patches",
    )
    return reshaped(patches, (x.shape[0], product(patches.shape[1:4]), product(counts)), "unfold")


@operator
def unfold(x: Tensor, *args: Any, **options: Any) -> Tensor:
    """Sliding windows, as either of PyTorch's two operators of this name gives them.

    `unfold(x, dimension, size, step)` puts each window along an axis on a new last axis.
    `unfold(x, kernel_size, dilation=1, padding=0, stride=1)` makes each patch of images a column.
    """
    renamed = {"axis" if key in ("dim", "dimension") else key: v for key, v in options.items()}
    is_three = len(args) == 3 and not options and not any(map(is_sequence, args))
    if is_three or renamed.keys() & {"axis", "size", "step"}:
        return _windows(x, *args, **renamed)
    return _patches(x, *args, **options)


def _sources(counts: Tensor, total: Size) -> Tensor:
    """Which element each place repeats. Counts below 0, or with another sum, are an IndexError."""
    ends = cumsum(counts)
    finished = te.scatter(
        [total + 1],
        counts.shape,
        lambda i: (te.if_then_else(counts[i] < 0, -1, ends[i]), 1),
        name="output_size_plus_1",
    )
    return cumsum(finished)


@operator
def repeat_interleave(
    x: Tensor, repeats: Any, axis: int | None = None, *, output_size: Size | None = None
) -> Tensor:
    """Each slice along an axis, or each element of x as if flat, `repeats` times in a row.

    `repeats` may give a count for each. If those come at the call, `output_size` must be their sum.
    """
    name, (x, at) = "repeat_interleave", along(x, axis)
    extent = x.shape[at]
    source: Callable[[Any], Any]
    if isinstance(repeats, numbers.Integral | Expr):
        count = as_extent(repeats, f"The repeats of {name}")
        total, source = product([extent, count]), lambda i: i // te.max(count, 1)
    else:
        counts = as_tensor(repeats, f"The repeats of {name}")
        require_integers(counts, f"The repeats of {name}")
        require_broadcastable(counts, [extent])
        if counts.data is not None and counts.data.size == 1:
            return repeat_interleave(x, counts.data.item(), at, output_size=output_size)
        if counts.data is not None:
            if (counts.data < 0).any():
                raise ValueError(
                    f"The repeats of {name} must be at least 0, but one is {counts.data.min()}."
                )
            positions = np.repeat(np.arange(extent), counts.data)
            total, source = len(positions), constant_tensor(positions, name="source")
        elif output_size is None:
            raise ValueError(
                f"The length of {name} depends on {counts.name}. Pass its sum as output_size=."
            )
        else:
            total = as_extent(output_size, f"The output_size of {name}")
            source = _sources(broadcast_to(counts, [extent]), total)
    if output_size is not None and as_size(output_size) != total:
        raise ValueError(f"The output_size of {name} is {output_size}, but it makes {total}.")
    return compute(replaced(x.shape, at, total), lambda *i: x[replaced(i, at, source(i[at]))], name)
