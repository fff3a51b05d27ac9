"""Pooling in two dimensions."""

from typing import Any

import te
from te.core import dtypes
from te.core.reductions import identity
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import as_float, as_integer, as_pair, operator
from te.ops.images import Image, Window, batch_optional, windows_over
from te.ops.indexing import inside, is_below, narrowest_index_type, over
from te.ops.reductions import mean


def _windows(
    image: Image, name: str, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Window]:
    sizes, stride = (
        as_pair(kernel, f"The kernel size of {name}"),
        kernel if stride is None else stride,
    )
    windows = windows_over(image, name, sizes, stride, padding, dilation, ceil_mode)
    if any(is_below(w.span - 1, width) for w in windows for width in (w.before, w.after)):
        raise ValueError(
            f"The padding {padding} of {name} holds a whole window of {kernel}. Use less padding."
        )
    return windows


@operator
@batch_optional
def max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    layout: str = "NCHW",
) -> Any:
    """The greatest element of each window. In a tie, the first gets all the gradient.

    With `return_indices`, also its position in its image, as row * width + column.
    """
    image = Image.of(x, layout, "max_pool2d")
    rows, columns = _windows(image, "max_pool2d", kernel_size, stride, padding, dilation, ceil_mode)
    padded = image.padded([rows, columns], Expr(identity("max", x.dtype)))
    sizes = (*image.sizes[:2], rows.count, columns.count)
    ky, kx = over(rows.size, "ky"), over(columns.size, "kx")
    taps = rows.size * columns.size
    tap = (ky * columns.size + kx).astype(narrowest_index_type(taps))

    def pixel(n: Any, c: Any, y: Any, x: Any) -> Expr:
        return padded.at(n, c, rows.tap(y, ky), columns.tap(x, kx))

    peak = image.define(sizes, lambda *i: te.max(pixel(*i), axis=[ky, kx]), "peak")

    def first_tap(n: Any, c: Any, y: Any, x: Any) -> Any:
        value = pixel(n, c, y, x)
        is_peak = (value == peak.at(n, c, y, x)) | te.isnan(value)
        for window, position, offset in ((rows, y, ky), (columns, x, kx)):
            is_peak &= inside(window.tap(position, offset) - window.before, window.extent)
        last = te.const(taps - 1, tap.dtype)
        return te.min(te.if_then_else(is_peak, tap, last), axis=[ky, kx])

    first = image.define(sizes, first_tap, "first")

    def chosen(*i: Any) -> Any:
        # A sum of one term, not a gather, so that the gradient too reads at affine indices.
        return te.sum(pixel(*i), [ky, kx], where=tap == first.at(*i))

    def position(n: Any, c: Any, y: Any, x: Any) -> Any:
        best = first.at(n, c, y, x).astype("int64")
        row = rows.tap(y, best // columns.size) - rows.before
        return row * columns.extent + columns.tap(x, best % columns.size) - columns.before

    result = image.define(sizes, chosen, "max_pool2d") if dtypes.is_float(x.dtype) else peak
    if return_indices:
        return result.tensor, image.define(sizes, position, "indices").tensor
    return result.tensor


@operator
@batch_optional
def avg_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    layout: str = "NCHW",
) -> Tensor:
    """The average of each window. What hangs over the end in `ceil_mode` is never counted."""
    image = Image.of(as_float(x), layout, "avg_pool2d")
    rows, columns = _windows(image, "avg_pool2d", kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override is not None:
        as_integer(divisor_override, "The divisor_override of avg_pool2d", least=1)
    padded = image.padded([rows, columns])
    ky, kx = over(rows.size, "ky"), over(columns.size, "kx")

    def counted(window: Window, position: Any) -> Any:
        if count_include_pad and not ceil_mode:
            return window.size
        start = window.tap(position, 0) - window.before
        if count_include_pad:
            return te.min(window.size, window.extent + window.after - start)
        return te.min(start + window.size, window.extent) - te.max(start, 0)

    def element(n: Any, c: Any, y: Any, x: Any) -> Any:
        total = te.sum(padded.at(n, c, rows.tap(y, ky), columns.tap(x, kx)), [ky, kx])
        return total / (divisor_override or counted(rows, y) * counted(columns, x))

    return image.define((*image.sizes[:2], rows.count, columns.count), element, "avg_pool2d").tensor


@operator
@batch_optional
def global_max_pool2d(x: Tensor, layout: str = "NCHW") -> Tensor:
    """The greatest element of each channel, as an image of 1 by 1."""
    whole = Image.of(x, layout, "global_max_pool2d").sizes[2:]
    result: Tensor = max_pool2d(x, whole, stride=1, layout=layout)
    return result


@operator
@batch_optional
def global_avg_pool2d(x: Tensor, layout: str = "NCHW") -> Tensor:
    """The average of each channel, as an image of 1 by 1."""
    image = Image.of(as_float(x), layout, "global_avg_pool2d")
    return mean(image.tensor, [layout.index("H"), layout.index("W")], keepdims=True)
