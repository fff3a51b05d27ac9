"""Pooling in one, two and three dimensions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import te
from te.core import dtypes
from te.core.reductions import identity
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_extent,
    as_float,
    as_integer,
    for_each_axis,
    operator,
    operator_named,
)
from te.ops.images import CHANNELS_FIRST, RANKS, Image, Window, batch_optional, taps, windows_over
from te.ops.indexing import (
    Size,
    exact_quotient,
    flat_index,
    inside,
    is_below,
    narrowest_index_type,
    product,
    unravelled,
)
from te.ops.reductions import mean


def _windows(
    image: Image, name: str, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Window]:
    sizes = for_each_axis(kernel, image.rank, f"The kernel size of {name}")
    is_default = stride is None or (isinstance(stride, list | tuple) and not stride)
    stride = kernel if is_default else stride
    windows = windows_over(image, name, sizes, stride, padding, dilation, ceil_mode)
    if any(is_below(w.span - 1, width) for w in windows for width in (w.before, w.after)):
        raise ValueError(
            f"The padding {padding} of {name} holds a whole window of {kernel}. Use less padding."
        )
    return windows


def _greatest(image: Image, windows: Sequence[Window], return_indices: bool, name: str) -> Any:
    dtype, kernel = image.tensor.dtype, [window.size for window in windows]
    padded = image.padded(windows, Expr(identity("max", dtype)))
    sizes, offsets = (*image.sizes[:2], *(w.count for w in windows)), image.offsets(windows)
    tap = flat_index(offsets, kernel).astype(narrowest_index_type(product(kernel)))

    def pixel(n: Any, c: Any, *position: Any) -> Expr:
        return padded.at(n, c, *taps(windows, position, offsets))

    def unpadded(position: Sequence[Any], offset: Sequence[Any]) -> list[Any]:
        return [i - w.before for i, w in zip(taps(windows, position, offset), windows, strict=True)]

    peak = image.define(sizes, lambda *i: te.max(pixel(*i), axis=offsets), "peak")

    def first_tap(*i: Any) -> Any:
        is_peak = (pixel(*i) == peak.at(*i)) | te.isnan(pixel(*i))
        for place, extent in zip(unpadded(i[2:], offsets), image.sizes[2:], strict=True):
            is_peak &= inside(place, extent)
        last = te.const(product(kernel) - 1, tap.dtype)
        return te.min(te.if_then_else(is_peak, tap, last), axis=offsets)

    first = image.define(sizes, first_tap, "first")

    def chosen(*i: Any) -> Any:
        # A sum of one term, not a gather, so that the gradient too reads at affine indices.
        return te.sum(pixel(*i), offsets, where=tap == first.at(*i))

    def position(*i: Any) -> Any:
        best = unravelled(first.at(*i).astype("int64"), kernel)
        return flat_index(unpadded(i[2:], best), image.sizes[2:])

    result = image.define(sizes, chosen, name) if dtypes.is_float(dtype) else peak
    if return_indices:
        return result.tensor, image.define(sizes, position, "indices").tensor
    return result.tensor


def _max_pool(rank: int) -> Callable[..., Any]:
    name = f"max_pool{rank}d"

    @batch_optional(rank)
    def max_pool(
        x: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        layout: str = CHANNELS_FIRST[rank],
    ) -> Any:
        """The greatest element of each window. In a tie, the first gets all the gradient.

        With `return_indices`, also its flat position in its channel.
        """
        image = Image.of(x, layout, name, rank)
        windows = _windows(image, name, kernel_size, stride, padding, dilation, ceil_mode)
        return _greatest(image, windows, return_indices, name)

    return operator_named(name, max_pool)


def _average(
    image: Image, windows: Sequence[Window], divisor: Callable[..., Any], name: str
) -> Tensor:
    padded, offsets = image.padded(windows), image.offsets(windows)

    def element(n: Any, c: Any, *position: Any) -> Any:
        total = te.sum(padded.at(n, c, *taps(windows, position, offsets)), offsets)
        return total / divisor(*position)

    return image.define((*image.sizes[:2], *(w.count for w in windows)), element, name).tensor


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"avg_pool{rank}d"

    @batch_optional(rank)
    def avg_pool(
        x: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        layout: str = CHANNELS_FIRST[rank],
    ) -> Tensor:
        """The average of each window. What hangs over the end in `ceil_mode` is never counted."""
        image = Image.of(as_float(x), layout, name, rank)
        windows = _windows(image, name, kernel_size, stride, padding, 1, ceil_mode)
        role = f"The divisor_override of {name}"
        if divisor_override is not None and not as_integer(divisor_override, role):
            raise ValueError(f"{role} cannot be 0.")

        def counted(window: Window, position: Any) -> Any:
            if count_include_pad and not ceil_mode:
                return window.size
            start = window.tap(position, 0) - window.before
            if count_include_pad:
                return te.min(window.size, window.extent + window.after - start)
            return te.min(start + window.size, window.extent) - te.max(start, 0)

        def divisor(*position: Any) -> Any:
            return divisor_override or math.prod(map(counted, windows, position))

        return _average(image, windows, divisor, name)

    return operator_named(name, avg_pool)


class _Bins:
    """The windows of adaptive pooling, which cover the image as evenly as whole pixels can."""

    def __init__(self, image: Image, output_size: Any, name: str) -> None:
        role, self._image = f"The output_size of {name}", image
        pairs = zip(for_each_axis(output_size, image.rank, role), image.sizes[2:], strict=True)
        self._counts = [extent if n is None else as_extent(n, role) for n, extent in pairs]
        self.sizes = (*image.sizes[:2], *self._counts)
        if 0 in image.sizes[2:]:
            raise ValueError(
                f"{name} cannot pool the empty {image.tensor.name} {image.tensor.shape}."
            )

    def as_windows(self) -> list[Window] | None:
        """Plain windows, whose gradient is a dense loop, if the bins are all of one size."""
        windows = []
        for extent, count in zip(self._image.sizes[2:], self._counts, strict=True):
            size = exact_quotient(extent, count)
            if count != 1 and not isinstance(size, int):
                return None
            stride = size if isinstance(size, int) and count != 1 else 1
            windows.append(Window(extent, size, stride, 1, 0, 0))
        return windows

    def pixels(self, position: Sequence[Any]) -> tuple[list[Expr], Size]:
        """The reduce axes over one bin, and how many pixels it holds."""
        axes, area, image = [], 1, self._image
        for i, extent, count, name in zip(
            position, image.sizes[2:], self._counts, image.position_names, strict=True
        ):
            count = te.max(count, 1)
            start, end = i * extent // count, te.min(((i + 1) * extent - 1) // count + 1, extent)
            axes.append(te.reduce_axis((start, end), f"k{name}"))
            area = area * (end - start)
        return axes, area


def adaptive_average(image: Image, output_size: Any, name: str) -> Tensor:
    image, bins = image._replace(tensor=as_float(image.tensor)), _Bins(image, output_size, name)
    if windows := bins.as_windows():
        return _average(image, windows, lambda *_: product(w.size for w in windows), name)

    def element(n: Any, c: Any, *position: Any) -> Any:
        axes, area = bins.pixels(position)
        return te.sum(image.at(n, c, *axes), axes) / area

    return image.define(bins.sizes, element, name).tensor


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"adaptive_avg_pool{rank}d"

    @batch_optional(rank)
    def pool(x: Tensor, output_size: Any, layout: str = CHANNELS_FIRST[rank]) -> Tensor:
        """The averages of windows that bring x to `output_size`, in which None keeps a size."""
        return adaptive_average(Image.of(x, layout, name, rank), output_size, name)

    return operator_named(name, pool)


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    name = f"adaptive_max_pool{rank}d"

    @batch_optional(rank)
    def pool(
        x: Tensor,
        output_size: Any,
        return_indices: bool = False,
        layout: str = CHANNELS_FIRST[rank],
    ) -> Any:
        """Max pooling by windows that bring x to `output_size`, in which None keeps a size."""
        image = Image.of(x, layout, name, rank)
        bins, extents = _Bins(image, output_size, name), image.sizes[2:]
        if windows := bins.as_windows():
            return _greatest(image, windows, return_indices, name)

        def greatest(n: Any, c: Any, *position: Any) -> Any:
            axes, _ = bins.pixels(position)
            return te.max(image.at(n, c, *axes), axis=axes)

        peak = image.define(bins.sizes, greatest, "peak")

        def position(n: Any, c: Any, *at: Any) -> Any:
            axes, _ = bins.pixels(at)
            value = image.at(n, c, *axes)
            is_peak = (value == peak.at(n, c, *at)) | te.isnan(value)
            return te.min(flat_index(axes, extents), axis=axes, where=is_peak)

        first = image.define(bins.sizes, position, "indices")
        result = image.define(
            bins.sizes, lambda *i: image.at(*i[:2], *unravelled(first.at(*i), extents)), name
        )
        return (result.tensor, first.tensor) if return_indices else result.tensor

    return operator_named(name, pool)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, RANKS)
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, RANKS)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, RANKS)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, RANKS)


@operator
@batch_optional(2)
def global_max_pool2d(x: Tensor, layout: str = "NCHW") -> Tensor:
    """The greatest element of each channel, as an image of 1 by 1."""
    whole = Image.of(x, layout, "global_max_pool2d").sizes[2:]
    result: Tensor = max_pool2d(x, whole, stride=1, layout=layout)
    return result


@operator
@batch_optional(2)
def global_avg_pool2d(x: Tensor, layout: str = "NCHW") -> Tensor:
    """The average of each channel, as an image of 1 by 1."""
    image = Image.of(as_float(x), layout, "global_avg_pool2d")
    return mean(image.tensor, image.spatial_axes, keepdims=True)
