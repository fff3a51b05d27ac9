"""Convolution by Winograd's minimal filtering, as a product of polynomials.

A tile of outputs and a filter are evaluated at a few points, multiplied point by point, and
interpolated. For tiles of m and filters of r, that takes (m + r - 1)**2 products, not (m * r)**2.
"""

from typing import Any

import numpy as np

import te
from te.frontend.define import constant_tensor
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_float,
    as_integer,
    at_least_float32,
    operator,
    require_rank,
)
from te.ops.convolution import biased, require_channels
from te.ops.images import Image, batch_optional, windows_over
from te.ops.indexing import Size, as_size, ceil_div, compute, over

_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5)  # and infinity; more would lose too much accuracy
_USUAL_KERNEL = 3


def _transforms(tile: int, kernel: int) -> list[Tensor]:
    """The matrices that transform filters, inputs and products. As lists, they are weak."""
    span = tile + kernel - 1
    if not 2 <= span <= len(_POINTS) + 1 or min(tile, kernel) < 1:
        raise ValueError(
            f"Winograd cannot pair tiles of {tile} with filters of {kernel}: "
            f"tile_size + filter size - 1 must be from 2 to {len(_POINTS) + 1}."
        )
    points = np.array(_POINTS[: span - 1])
    others = [np.delete(points, k) for k in range(span - 1)]

    def evaluation(terms: int) -> Any:
        return np.vstack([points[:, None] ** np.arange(terms), np.eye(terms)[-1]])

    def with_roots(roots: Any) -> Any:
        return np.pad(np.polynomial.polynomial.polyfromroots(roots), (0, span - 1 - len(roots)))

    scales = np.array([*(np.prod(p - rest) for p, rest in zip(points, others, strict=True)), 1])
    signs = np.array([np.sign(scales[0]), *[1] * (span - 1)])[:, None]  # as they are published
    filters = signs * evaluation(kernel) / scales[:, None]
    inputs = signs * np.array([*map(with_roots, others), with_roots(points)])
    matrices = {"G": filters, "B": inputs, "A": evaluation(tile).T}
    return [constant_tensor(matrix.tolist(), name=name) for name, matrix in matrices.items()]


def _transformed(matrix: Tensor, rest: tuple[Size, ...], element: Any, name: str) -> Tensor:
    """`matrix @ block @ matrix.T`, for blocks given by `element(row, column, *rest)`."""
    (size, terms), r = matrix.shape, over(matrix.shape[1])
    rows = compute(
        (size, terms, *rest),
        lambda a, b, *i: te.sum(matrix[a, r] * element(r, b, *i), r),
        f"{name}_rows",
    )
    return compute(
        (size, size, *rest), lambda a, b, *i: te.sum(matrix[b, r] * rows[(a, r, *i)], r), name
    )


def _square_side(weight: Tensor, first_axis: int) -> int:
    height, width = weight.shape[first_axis : first_axis + 2]
    if height != width or not isinstance(height, int):
        raise ValueError(
            f"Winograd needs square filters of a fixed size, but {weight.name} is {weight.shape}."
        )
    return height


@operator
@at_least_float32
def conv2d_winograd_weight_transform(weight: Tensor, tile_size: int = 2) -> Tensor:
    """Filters of (outputs, channels, r, r) as (s, s, outputs, channels), s = tile_size + r - 1."""
    require_rank(weight, "The weight of conv2d_winograd_weight_transform", *"OIHW")
    weight, tile = as_float(weight), as_integer(tile_size, "The tile_size")
    matrix, _, _ = _transforms(tile, _square_side(weight, 2))
    return _transformed(matrix, weight.shape[:2], lambda y, x, o, c: weight[o, c, y, x], "filters")


@operator
@batch_optional(2)
@at_least_float32
def conv2d_winograd_without_weight_transform(
    x: Tensor,
    weight: Tensor,
    tile_size: int | None = None,
    padding: Any = 0,
    bias: Tensor | None = None,
    layout: str = "NCHW",
) -> Tensor:
    """`conv2d` at stride 1, with weights from `conv2d_winograd_weight_transform`.

    Without `tile_size`, the filters are taken to have been 3 by 3.
    """
    name = "conv2d_winograd"
    image = Image.of(as_float(x), layout, name)
    require_rank(weight, f"The transformed weight of {name}", "span", "span", "O", "I")
    span, (outputs, channels) = _square_side(weight, 0), weight.shape[2:]
    tile = span - _USUAL_KERNEL + 1 if tile_size is None else as_integer(tile_size, "The tile_size")
    _, to_points, to_tile = _transforms(tile, span - tile + 1)
    require_channels(image, weight, channels)
    windows = windows_over(image, name, [span - tile + 1] * 2, 1, padding)
    batch, tiles = image.sizes[0], [ceil_div(window.count, tile) for window in windows]
    padded = image.padded(
        [
            window._replace(after=as_size(window.after + count * tile - window.count))
            for window, count in zip(windows, tiles, strict=True)
        ]
    )
    points = _transformed(
        to_points,
        (channels, batch, *tiles),
        lambda a, b, c, n, y, x: padded.at(n, c, tile * y + a, tile * x + b),
        "points",
    )
    c = over(channels, "ci")
    products = compute(
        (span, span, outputs, batch, *tiles),
        lambda a, b, o, n, y, x: te.sum(weight[a, b, o, c] * points[a, b, c, n, y, x], c),
        "products",
    )
    blocks = _transformed(to_tile, products.shape[2:], products, "tiles")
    result = image.define(
        (batch, outputs, *(window.count for window in windows)),
        lambda n, o, y, x: blocks[y % tile, x % tile, o, n, y // tile, x // tile],
        name,
    )
    return biased(result, bias)
