"""Images read at other positions: resizing, and sampling on a grid."""

import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import te
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_extent,
    as_float,
    at_least_float32,
    for_each_axis,
    operator,
    require_choice,
)
from te.ops.images import CHANNELS_FIRST, RANKS, Image, batch_optional
from te.ops.indexing import Size, as_size, compute, exact_quotient, inside
from te.ops.padding import FOLDS
from te.ops.pooling import adaptive_average
from te.ops.resampling import Stretch, cubic_weights, resampled

_LINEAR_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3}
_MODES = ("nearest", "nearest-exact", *_LINEAR_RANKS, "bicubic", "area")
_FINEST_SCALE = 10**6  # the largest denominator of a scale, which keeps positions in integers


def _to_size(image: Image, size: Any, name: str) -> list[Stretch]:
    role, stretches = f"The size of {name}", []
    for given, old in zip(for_each_axis(size, image.rank, role), image.sizes[2:], strict=True):
        new = as_extent(given, role)
        factor = exact_quotient(new, old)
        stretches.append(Stretch(old, new, *((new, old) if factor is None else (factor, 1))))
    return stretches


def _by_scale(image: Image, scale: Any, name: str) -> list[Stretch]:
    factors, stretches = for_each_axis(scale, image.rank, f"The scale of {name}"), []
    if not all(isinstance(f, numbers.Real) and 0 < float(f) < math.inf for f in factors):
        raise ValueError(f"The scale of {name} must be a positive number, but is {scale!r}.")
    for factor, n in zip(map(float, factors), image.sizes[2:], strict=True):
        new, old = Fraction(factor).limit_denominator(_FINEST_SCALE).as_integer_ratio()
        size = math.floor(n * factor) if isinstance(n, int) else as_size(n * new // old)
        stretches.append(Stretch(n, size, new, old))
    return stretches


def _resized(
    image: Image,
    stretches: Sequence[Stretch],
    mode: str,
    align_corners: bool,
    antialias: bool = False,
) -> Tensor:
    require_choice(mode, "The mode of resizing", _MODES)
    if mode == "area":
        return adaptive_average(image, [stretch.size for stretch in stretches], "resize")
    x = image.tensor if mode.startswith("nearest") else as_float(image.tensor)
    kind = "linear" if mode in _LINEAR_RANKS else mode.removeprefix("bi")
    # Columns first: the passes along other axes, which read contiguously, then do the larger part.
    for axis, stretch in zip(image.spatial_axes[::-1], stretches[::-1], strict=True):
        x = resampled(x, axis, stretch, kind, align_corners, antialias)
    return x


def _on_image(
    x: Tensor, mode: str, layout: str | None, name: str, change: Callable[[Image], Tensor]
) -> Tensor:
    """Three axes are one image with no batch, unless the layout or the mode says otherwise."""
    rank = 1 if mode == "linear" else 3 if mode == "trilinear" or x.ndim == 5 else 2
    rank = len(layout) - 2 if isinstance(layout, str) and len(layout) - 2 in RANKS else rank
    order = CHANNELS_FIRST[rank] if layout is None else layout
    return batch_optional(rank)(lambda x: change(Image.of(x, order, name, rank)))(x)


@operator
def resize(
    x: Tensor,
    size: Any,
    mode: str = "bilinear",
    align_corners: bool = False,
    layout: str | None = None,
) -> Tensor:
    """Images brought to `size`, in any layout, by one of the modes of `interpolate`."""

    def change(image: Image) -> Tensor:
        return _resized(image, _to_size(image, size, "resize"), mode, align_corners)

    return _on_image(x, mode, layout, "resize", change)


@operator
def upsampling(
    x: Tensor,
    scale: Any = 2,
    mode: str = "nearest",
    align_corners: bool = False,
    layout: str | None = None,
) -> Tensor:
    """`resize` by a factor, or by one for each spatial axis. Sizes round down."""

    def change(image: Image) -> Tensor:
        return _resized(image, _by_scale(image, scale, "upsampling"), mode, align_corners)

    return _on_image(x, mode, layout, "upsampling", change)


@operator
def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    recompute_scale_factor: bool = False,
    antialias: bool = False,
) -> Tensor:
    """(batch, channels, ...) brought to a size, or scaled, along one, two or three axes.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".
    """
    name, rank = "interpolate", x.ndim - 2
    if rank not in RANKS:
        raise ValueError(
            f"{name} takes (batch, channels) and then one to three axes, but {x.name} is {x.shape}."
        )
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{name} takes either a size or a scale_factor.")
    if antialias:
        require_choice(mode, f"With antialias, the mode of {name}", (*_LINEAR_RANKS, "bicubic"))
    image = Image(x, CHANNELS_FIRST[rank])
    if size is None:
        stretches = _by_scale(image, scale_factor, name)
        size = [stretch.size for stretch in stretches] if recompute_scale_factor else None
    if size is not None:
        stretches = _to_size(image, size, name)
    return _resized(image, stretches, mode, align_corners, antialias)


def _share_of_axis(coordinate: Expr, padding_mode: str) -> Any:
    if padding_mode == "reflection":  # which repeats every 4
        coordinate = te.if_then_else(te.abs(coordinate) > 4, coordinate % 4, coordinate)
    return (te.if_then_else(te.isnan(coordinate), -1, coordinate) + 1) / 2


def _pixel_position(coordinate: Expr, extent: Size, padding_mode: str, align_corners: bool) -> Any:
    """From -1 .. 1 to pixels, brought inside the image unless it is padded with zeros."""
    first, length = (0.0, extent - 1) if align_corners else (-0.5, extent)
    place = _share_of_axis(coordinate, padding_mode) * length
    if padding_mode == "reflection":
        folded = length - te.abs(place % (2 * length) - length)
        place = te.if_then_else(length > 0, folded, 0)
    place = place + first
    if padding_mode == "zeros":
        # At -2 both neighbours miss the image, and neither weights nor indices overflow.
        return te.if_then_else((place >= -1) & (place <= extent), place, -2)
    return te.if_then_else(place > 0, te.if_then_else(place < extent - 1, place, extent - 1), 0)


def _neighbours(place: Expr, extent: Size, mode: str, padding_mode: str) -> list[tuple[Any, Any]]:
    """The (index, weight) of each pixel that a position draws on."""
    narrow = "int32" if isinstance(extent, int) and extent < 2**30 else "int64"  # twice the lanes

    def pixel(at: Any) -> Any:
        """The position is inside already, so this moves only a neighbour that has no weight."""
        return at if padding_mode == "zeros" else te.min(te.max(at, 0), extent - 1)

    if mode == "nearest":
        return [(pixel(te.round(place).astype(narrow)), 1)]
    low = te.floor(place)
    first = low.astype(narrow)
    return [(pixel(first), 1 - (place - low)), (pixel(first + 1), place - low)]


def _cubic_neighbours(
    coordinate: Expr, extent: Size, padding_mode: str, align_corners: bool
) -> list[tuple[Any, Any]]:
    """As in PyTorch, it is each neighbour that is brought inside, and not the position."""
    share = _share_of_axis(coordinate, padding_mode)
    place = share * (extent - 1) if align_corners else share * extent - 0.5
    if padding_mode != "reflection":  # 3 pixels out, no neighbour is inside
        place = te.if_then_else(
            place < -3, -3, te.if_then_else(place > extent + 3, extent + 3, place)
        )

    def brought_inside(i: Any) -> Any:
        if padding_mode == "reflection":
            return FOLDS["reflect" if align_corners else "symmetric"](i, extent)
        return i if padding_mode == "zeros" else te.min(te.max(i, 0), extent - 1)

    low = te.floor(place)
    return [(brought_inside(low.astype("int64") + k), w) for k, w in cubic_weights(place - low)]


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

    `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode` "zeros", "border" or
    "reflection". NaN is read as -1.
    """
    require_choice(mode, "The mode of grid_sample", ("nearest", "bilinear", "bicubic"))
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

    def positions(axis: int) -> Tensor:
        def position(*point: Any) -> Any:
            coordinate = grid[(*point, len(extents) - 1 - axis)]
            return _pixel_position(coordinate, extents[axis], padding_mode, align_corners)

        return compute(grid.shape[:-1], position, "position")

    places = [] if mode == "bicubic" else list(map(positions, range(len(extents))))

    def element(n: Any, c: Any, *point: Any) -> Any:
        choices = []
        for axis, extent in enumerate(extents):
            if places:
                choices.append(_neighbours(places[axis][(n, *point)], extent, mode, padding_mode))
            else:
                coordinate = grid[(n, *point, len(extents) - 1 - axis)]
                choices.append(_cubic_neighbours(coordinate, extent, padding_mode, align_corners))
        terms = []
        for corner in itertools.product(*choices):
            index, weights = zip(*corner, strict=True)
            is_inside = padding_mode != "zeros" or te.all(*map(inside, index, extents))
            terms.append(te.if_then_else(is_inside, x[(n, c, *index)], 0) * math.prod(weights))
        return sum(terms[1:], terms[0])

    return compute((*x.shape[:2], *grid.shape[1:-1]), element, "grid_sample")
