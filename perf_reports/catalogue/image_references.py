"""Operators on images and boxes in plain NumPy, which share no code with `te.ops`."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# The usual filter transform for tiles of 4 and filters of 3, at the points 0, 1, -1, 2, -2.
_WINOGRAD_G = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)


def _spatial_axes(x: Any) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _every(stride: int, x: Any) -> tuple[Any, ...]:
    return (slice(None), slice(None), *[slice(None, None, stride)] * (x.ndim - 2))


def _windows(x: Any, shape: Sequence[int], stride: int = 1) -> Any:
    return sliding_window_view(x, tuple(shape), axis=_spatial_axes(x))[_every(stride, x)]


def convolution(x: Any, weight: Any, padding: int = 0) -> Any:
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * (x.ndim - 2))
    taps = "ijk"[: x.ndim - 2]
    return np.einsum(f"nc...{taps},oc{taps}->no...", _windows(padded, weight.shape[2:]), weight)


def depthwise_conv2d(x: Any, weight: Any) -> Any:
    return np.einsum("ncyxij,cij->ncyx", _windows(x, weight.shape[2:]), weight[:, 0])


def transposed_convolution(x: Any, weight: Any, stride: int) -> Any:
    """A full convolution of x with zeros put between its pixels."""
    spread = np.zeros((*x.shape[:2], *(stride * (n - 1) + 1 for n in x.shape[2:])))
    spread[_every(stride, x)] = x
    return convolution(
        spread, np.flip(weight.swapaxes(0, 1), _spatial_axes(x)), weight.shape[2] - 1
    )


def winograd_weights(weight: Any, tile_size: int) -> Any:
    return (_WINOGRAD_G @ weight @ _WINOGRAD_G.T).transpose(2, 3, 0, 1)


def pool(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def pooled(x: Any, kernel_size: int, stride: int) -> Any:
        windows = _windows(x, [kernel_size] * (x.ndim - 2), stride)
        return reduce(windows, tuple(range(x.ndim, windows.ndim)))

    return pooled


def adaptive_pool(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def pooled(x: Any, output_size: int) -> Any:
        for axis in _spatial_axes(x):
            edges = np.arange(output_size + 1) * x.shape[axis] / output_size
            bins = (range(math.floor(a), math.ceil(b)) for a, b in itertools.pairwise(edges))
            x = np.stack([reduce(x.take(pixels, axis), axis) for pixels in bins], axis)
        return x

    return pooled


def _tent(positions: Any, extent: int) -> Any:
    """The weight of each pixel in a linear interpolation at each position."""
    return np.maximum(0, 1 - np.abs(positions[..., None] - np.arange(extent)))


def resize(x: Any, size: Sequence[int]) -> Any:
    for new, old in zip(size, x.shape[2:], strict=True):  # each moves to the end in its turn
        x = np.tensordot(
            x, _tent(np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1), old), (2, 1)
        )
    return x


def grid_sample(x: Any, grid: Any) -> Any:
    rows, columns = (
        _tent(((grid[..., axis] + 1) * extent - 1) / 2, extent)
        for axis, extent in zip((1, 0), x.shape[2:], strict=True)
    )
    return np.einsum("ncyx,nijy,nijx->ncij", x, rows, columns)


def anchors(x: Any, sizes: Sequence[float], ratios: Sequence[float]) -> Any:
    height, width = x.shape[2:]
    shapes = [*itertools.product(sizes, ratios[:1]), *itertools.product(sizes[:1], ratios[1:])]
    boxes = []
    for row, column, (size, ratio) in itertools.product(range(height), range(width), shapes):
        centre = np.array([(column + 0.5) / width, (row + 0.5) / height])
        sides = size * np.array([np.sqrt(ratio) * height / width, 1 / np.sqrt(ratio)])
        boxes.append([*(centre - sides / 2), *(centre + sides / 2)])
    return np.array([boxes])


def decode_boxes(scores: Any, offsets: Any, anchor: Any, threshold: float) -> Any:
    offsets = offsets.reshape(len(offsets), -1, 4) * [0.1, 0.1, 0.2, 0.2]
    sides = anchor[..., 2:] - anchor[..., :2]
    centres = anchor[..., :2] + sides * (0.5 + offsets[..., :2])
    halves = sides * np.exp(offsets[..., 2:]) / 2
    boxes = np.dstack([centres - halves, centres + halves]).clip(0, 1)
    rows = np.dstack([scores[:, 1:].argmax(axis=1), scores[:, 1:].max(axis=1), boxes])
    return np.where(rows[..., 1:2] >= threshold, rows, -1)


def nms(rows: Any, iou_threshold: float) -> Any:
    def area(left: float, top: float, right: float, bottom: float) -> float:
        return max(right - left, 0) * max(bottom - top, 0)

    result = rows.copy()
    for image in result:
        for best, other in itertools.combinations(np.argsort(-image[:, 1]), 2):
            a, b = image[best], image[other]
            both = area(*np.maximum(a, b)[2:4], *np.minimum(a, b)[4:])
            if a[0] == b[0] >= 0 and both > iou_threshold * (area(*a[2:]) + area(*b[2:]) - both):
                image[other] = -1
    return result


def some_boxes(batch: int, count: int) -> Any:
    corners, sides = np.random.default_rng(0).uniform(0, 0.4, (2, batch, count, 2))
    return np.dstack([corners, corners + sides + 0.2])


def some_detections(batch: int, count: int) -> Any:
    draws = np.random.default_rng(1).random((2, batch, count))
    return np.dstack([draws[0].round(), draws[1], some_boxes(batch, count)])
