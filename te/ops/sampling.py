"""Images read at other positions: resizing, and sampling on a grid."""

import itertools
import math
import numbers
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

import te
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_extent,
    as_float,
    as_pair,
    at_least_float32,
    operator,
    require_choice,
)
from te.ops.images import Image, batch_optional
from te.ops.indexing import (
    Size,
    as_size,
    compute,
    exact_quotient,
    greatest,
    inside,
    replaced,
)

_MODES = ("nearest", "bilinear")
_FINEST_SCALE = 10**6  # the largest denominator of a scale, which keeps positions in integers
_COMPARED_PIXELS = 2**16  # of a symbolic axis, over which rounded and exact positions are compared


class _Stretch(NamedTuple):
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


def _resampled(
    x: Tensor, axis: int, size: Size, scale: tuple[Size, Size], mode: str, align_corners: bool
) -> Tensor:
    """One axis brought to `size`, at `scale[0]` new elements for every `scale[1]` old ones.

    Positions are exact fractions. As in PyTorch, an axis whose size stays the same is copied.
    """
    extent, (new, old) = x.shape[axis], scale
    if extent == 0 and size != 0:
        raise ValueError(f"Cannot resize the empty axis {axis} of {x.name} {x.shape}.")
    stretch = _Stretch(extent, size, new, old)
    if align_corners:
        new, old = greatest(size - 1, 1), extent - 1

    def element(*index: Any) -> Any:
        def at(position: Any) -> Expr:
            return x[replaced(index, axis, te.min(position, extent - 1))]

        i = index[axis]
        if mode == "nearest" and align_corners:
            return at((2 * i * old + new) // (2 * new))
        if mode == "nearest":
            return at(stretch.nearest(i))
        place = 2 * i * old if align_corners else te.max((2 * i + 1) * old - new, 0)
        low, weight = place // (2 * new), place % (2 * new) / (2 * new)
        mixed = at(low) * (1 - weight) + at(low + 1) * weight
        return stretch.where_times(1, at(i), mixed)

    return compute(replaced(x.shape, axis, size), element, "resize")


def _resized(
    image: Image,
    sizes: Sequence[Size],
    scales: Sequence[tuple[Size, Size]],
    mode: str,
    align_corners: bool,
) -> Tensor:
    require_choice(mode, "The mode of resizing", _MODES)
    x = image.tensor if mode == "nearest" else as_float(image.tensor)
    # Columns first: the pass along rows, which reads contiguously, then does the larger part.
    for letter, size, scale in zip("WH", sizes[::-1], scales[::-1], strict=True):
        x = _resampled(x, image.layout.index(letter), size, scale, mode, align_corners)
    return x


@operator
@batch_optional
def resize(
    x: Tensor, size: Any, mode: str = "bilinear", align_corners: bool = False, layout: str = "NCHW"
) -> Tensor:
    """Images brought to `size`, (height, width), by "nearest" or "bilinear" interpolation."""
    image, role = Image.of(x, layout, "resize"), "The size of resize"
    sizes = [as_extent(extent, role) for extent in as_pair(size, role)]
    scales = [
        (factor, 1) if (factor := exact_quotient(new, old)) is not None else (new, old)
        for new, old in zip(sizes, image.sizes[2:], strict=True)
    ]
    return _resized(image, sizes, scales, mode, align_corners)


@operator
@batch_optional
def upsampling(
    x: Tensor,
    scale: Any = 2,
    mode: str = "nearest",
    align_corners: bool = False,
    layout: str = "NCHW",
) -> Tensor:
    """`resize` by a factor, or by one for height and one for width. Sizes round down."""
    image, factors = Image.of(x, layout, "upsampling"), as_pair(scale, "The scale of upsampling")
    if not all(isinstance(f, numbers.Real) and 0 < float(f) < math.inf for f in factors):
        raise ValueError(f"The scale of upsampling must be a positive number, but is {scale!r}.")
    scales = [
        Fraction(float(factor)).limit_denominator(_FINEST_SCALE).as_integer_ratio()
        for factor in factors
    ]
    sizes = [as_size(n * new // old) for n, (new, old) in zip(image.sizes[2:], scales, strict=True)]
    return _resized(image, sizes, scales, mode, align_corners)


def _pixel_position(coordinate: Expr, extent: Size, padding_mode: str, align_corners: bool) -> Any:
    """From -1 .. 1 to pixels, brought inside the image unless it is padded with zeros."""
    first, length = (0.0, extent - 1) if align_corners else (-0.5, extent)
    if padding_mode == "reflection":  # which repeats every 4
        coordinate = te.if_then_else(te.abs(coordinate) > 4, coordinate % 4, coordinate)
    coordinate = te.if_then_else(te.isnan(coordinate), -1, coordinate)
    place = (coordinate + 1) / 2 * length
    if padding_mode == "reflection":
        folded = length - te.abs(place % (2 * length) - length)
        place = te.if_then_else(length > 0, folded, 0)
    place = place + first
    if padding_mode == "zeros":
        # At -2 both neighbours miss the image, and neither weights nor indices overflow.
        return te.if_then_else((place >= -1) & (place <= extent), place, -2)
    return te.if_then_else(place > 0, te.if_then_else(place < extent - 1, place, extent - 1), 0)


def _neighbours(place: Expr, mode: str) -> list[tuple[Any, Any]]:
    """The (index, weight) of each pixel that a position draws on."""
    if mode == "nearest":
        return [(te.round(place).astype("int64"), 1)]
    low = te.floor(place)
    return [(low.astype("int64"), 1 - (place - low)), (low.astype("int64") + 1, place - low)]


@operator
@at_least_float32
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Images or volumes read at the positions in `grid`, which run from -1 to 1, x first.

    `mode` is "bilinear" or "nearest", and `padding_mode` "zeros", "border" or "reflection".
    NaN is read as -1.
    """
    require_choice(mode, "The mode of grid_sample", _MODES)
    require_choice(
        padding_mode, "The padding_mode of grid_sample", ("zeros", "border", "reflection")
    )
    x, grid, extents = as_float(x), as_float(grid), x.shape[2:]
    if (
        not extents
        or grid.ndim < 2
        or (grid.shape[0], grid.shape[-1]) != (x.shape[0], len(extents))
    ):
        raise ValueError(
            "grid_sample reads (batch, channels, height, width) on a grid of "
            f"(batch, rows, columns, 2), but got {x.name} {x.shape} and {grid.name} {grid.shape}."
        )

    def element(n: Any, c: Any, *point: Any) -> Any:
        choices = []
        for axis, extent in enumerate(extents):
            coordinate = grid[(n, *point, len(extents) - 1 - axis)]
            place = _pixel_position(coordinate, extent, padding_mode, align_corners)
            choices.append(_neighbours(place, mode))
        terms = []
        for corner in itertools.product(*choices):
            index, weights = zip(*corner, strict=True)
            pixel = te.if_then_else(te.all(*map(inside, index, extents)), x[(n, c, *index)], 0)
            terms.append(pixel * math.prod(weights))
        return sum(terms[1:], terms[0])

    return compute((*x.shape[:2], *grid.shape[1:-1]), element, "grid_sample")
