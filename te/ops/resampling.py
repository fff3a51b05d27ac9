"""One axis brought to another size. Positions are exact fractions, worked out in integers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import te
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.indexing import Size, as_size, compute, greatest, replaced

_COMPARED_PIXELS = 2**16  # of a symbolic axis, over which rounded and exact positions are compared
# Keys's cubic has a free slope at a distance of 1. PyTorch follows OpenCV, or Pillow if it smooths.
_CUBIC_SLOPE, _SMOOTHING_CUBIC_SLOPE = -0.75, -0.5


class Stretch(NamedTuple):
    """An axis of `extent` brought to `size`, at `new` elements for every `old` ones."""

    extent: Size
    size: Size
    new: Size
    old: Size

    @property
    def has_fixed_ratio(self) -> bool:
        return isinstance(self.new, int) and isinstance(self.old, int) and self.old > 0

    def where_times(self, factor: int, value: Any, otherwise: Any) -> Any:
        """`value` if the size, rounded down, is exactly `factor` times the extent."""
        if self.has_fixed_ratio and self.new // self.old != factor:
            return otherwise
        return te.if_then_else(as_size(self.size - factor * self.extent) == 0, value, otherwise)

    def nearest(self, i: Any) -> Any:
        """PyTorch's choice of pixel, which is `i * old / new` in float32, rounded down."""
        step = te.const(self.old, "float32") / te.const(self.new, "float32")
        source = (i.astype("float32") * step).astype("int64")
        if self.has_fixed_ratio and self.new:
            pixels = np.arange(self.size if isinstance(self.size, int) else _COMPARED_PIXELS)
            table = (pixels.astype("float32") * np.float32(step.node.data)).astype("int64")
            if np.array_equal(table, pixels * self.old // self.new):
                source = i * self.old // self.new  # which keeps the gradient a gather
            elif isinstance(self.size, int):
                source = te.const(table)[i]  # which stays the same in a float64 copy of the graph
        return self.where_times(1, i, self.where_times(2, i // 2, te.max(source, 0)))


def _near(distance: Any, slope: float) -> Any:
    return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1


def _far(distance: Any, slope: float) -> Any:
    return slope * (((distance - 5) * distance + 8) * distance - 4)


def cubic_weights(part: Any) -> list[tuple[int, Any]]:
    """For a position that lies `part` of the way past a pixel: four offsets and their weights."""
    slope = _CUBIC_SLOPE
    weights = (
        _far(1 + part, slope),
        _near(part, slope),
        _near(1 - part, slope),
        _far(2 - part, slope),
    )
    return list(enumerate(weights, -1))


def _smoothed(at: Callable[[Any], Expr], i: Any, stretch: Stretch, is_cubic: bool) -> Any:
    """A filter that widens as the axis shrinks, with its weights scaled to sum to 1."""
    extent, _, new, old = stretch
    unit, width = 2 * greatest(new, 1), 2 * greatest(new, old)  # a pixel is `unit` long
    centre, reach = (2 * i + 1) * old, width * (2 if is_cubic else 1)
    first, end = ((centre + side * reach + unit // 2) // unit for side in (-1, 1))
    j = te.reduce_axis((te.max(first, 0), te.min(end, extent)), "j")
    distance = te.abs(j * unit + unit // 2 - centre) / width
    near, far = (piece(distance, _SMOOTHING_CUBIC_SLOPE) for piece in (_near, _far))
    cubic = te.if_then_else(distance < 1, near, te.if_then_else(distance < 2, far, 0))
    weight = cubic if is_cubic else te.max(1 - distance, 0)
    return te.sum(at(j) * weight, j) / te.sum(weight, j)


def resampled(
    x: Tensor, axis: int, stretch: Stretch, mode: str, align_corners: bool, antialias: bool
) -> Tensor:
    """`mode` is "nearest", "nearest-exact", "linear" or "cubic".

    As in PyTorch, an axis whose size stays the same is copied.
    """
    extent, size, new, old = stretch
    if extent == 0 and size != 0:
        raise ValueError(f"Cannot resize the empty axis {axis} of {x.name} {x.shape}.")
    if align_corners:
        new, old = greatest(size - 1, 1), extent - 1

    def element(*index: Any) -> Any:
        def at(position: Any) -> Any:
            return x[replaced(index, axis, te.min(position, extent - 1))]

        i = index[axis]
        if mode.startswith("nearest") and align_corners:
            return at((2 * i * old + new) // (2 * new))
        if mode == "nearest":
            return at(stretch.nearest(i))
        if mode == "nearest-exact":
            return at((2 * i + 1) * old // (2 * new))
        if antialias:
            span = te.if_then_else(as_size(size - 1) == 0, 0, old) if align_corners else old
            smoothed = _smoothed(at, i, Stretch(extent, size, new, as_size(span)), mode == "cubic")
            return stretch.where_times(1, at(i), smoothed)
        place = 2 * i * old if align_corners else (2 * i + 1) * old - new
        place = te.max(place, 0) if mode == "linear" else place
        low, part = place // (2 * new), place % (2 * new) / (2 * new)
        if mode == "linear":
            return stretch.where_times(1, at(i), at(low) * (1 - part) + at(low + 1) * part)
        terms = [at(te.max(low + k, 0)) * weight for k, weight in cubic_weights(part)]
        return sum(terms[1:], terms[0])

    return compute(replaced(x.shape, axis, size), element, "resize")
