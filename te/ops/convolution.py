"""Convolutions in two dimensions. Like PyTorch's, they do not flip the kernel."""

from collections.abc import Callable
from typing import Any

import te
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_extent,
    as_pair,
    at_least_float32,
    operator,
    require_choice,
    require_rank,
)
from te.ops.images import (
    Image,
    batch_optional,
    explicit_padding,
    positive_pair,
    windows_over,
)
from te.ops.indexing import Index, Size, as_size, compute, exact_quotient, is_below, over
from te.ops.normalisation import bias_add


def _filters(weight: Tensor, layout: str, name: str) -> tuple[Index, Callable[..., Expr]]:
    """The sizes and the elements of the weights, both in the order OIHW."""
    require_choice(layout, f"The kernel_layout of {name}", ("OIHW", "HWIO", "OHWI", "HWOI"))
    require_rank(weight, f"The weight of {name}", *layout)
    sizes = tuple(weight.shape[layout.index(letter)] for letter in "OIHW")
    return sizes, lambda *index: weight[[index["OIHW".index(letter)] for letter in layout]]


def _per_group(count: Size, groups: Size, what: str, weight: Tensor) -> Size:
    share = exact_quotient(count, groups)
    if share is None:
        raise ValueError(
            f"The {count} {what} of {weight.name} {weight.shape} "
            f"do not divide into {groups} groups."
        )
    return share


def require_channels(image: Image, weight: Tensor, expected: Size) -> None:
    if image.sizes[1] != as_size(expected):
        raise ValueError(
            f"{image.tensor.name} {image.tensor.shape} has {image.sizes[1]} channels in layout "
            f"{image.layout}, but {weight.name} {weight.shape} expects {expected}."
        )


def biased(image: Image, bias: Tensor | None) -> Tensor:
    return image.tensor if bias is None else bias_add(image.tensor, bias, image.channel_axis)


@operator
@batch_optional
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Size = 1,
    layout: str = "NCHW",
    kernel_layout: str = "OIHW",
) -> Tensor:
    """Slide filters of shape (outputs, channels / groups, height, width) over images.

    `padding` is a width, (height, width), (top, left, bottom, right), "valid" or "same".
    """
    image = Image.of(x, layout, "conv2d")
    groups = as_extent(groups, "The groups of conv2d", least=1)
    (outputs, depth, *kernel), filter_at = _filters(weight, kernel_layout, "conv2d")
    require_channels(image, weight, depth * groups)
    share = _per_group(outputs, groups, "filters", weight)
    rows, columns = windows_over(image, "conv2d", kernel, stride, padding, dilation)
    padded, batch = image.padded([rows, columns]), image.sizes[0]
    c, ky, kx = over(depth, "ci"), over(rows.size, "ky"), over(columns.size, "kx")

    def response(n: Any, group: Any, member: Any, y: Any, x: Any) -> Any:
        pixel = padded.at(n, group * depth + c, rows.tap(y, ky), columns.tap(x, kx))
        total = te.sum(pixel * filter_at(group * share + member, c, ky, kx), [c, ky, kx])
        return total.astype((pixel * filter_at(0, 0, 0, 0)).dtype)

    # An axis for the group keeps every index of the sum affine. With one group, or one filter in
    # each, the division below vanishes and no such axis is needed.
    read: Callable[..., Any] = response
    if groups != 1 and share != 1:
        read = compute((batch, groups, share, rows.count, columns.count), response, "grouped")

    def element(n: Any, o: Any, y: Any, x: Any) -> Any:
        return read(n, 0, o, y, x) if groups == 1 else read(n, o // share, o % share, y, x)

    return biased(
        image.define((batch, outputs, rows.count, columns.count), element, "conv2d"), bias
    )


@operator
@batch_optional
def depthwise_conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    layout: str = "NCHW",
    kernel_layout: str = "OIHW",
) -> Tensor:
    """`conv2d` with one group for each channel.

    The weight is (channels * multiplier, 1, height, width), or (channels, multiplier, ...).
    """
    channels = Image.of(x, layout, "depthwise_conv2d").sizes[1]
    (outputs, multiplier, *kernel), filter_at = _filters(weight, kernel_layout, "depthwise_conv2d")
    if multiplier != 1 and outputs == channels:
        weight, kernel_layout = (
            compute(
                (outputs * multiplier, 1, *kernel),
                lambda o, _, y, x: filter_at(o // multiplier, o % multiplier, y, x),
                weight.name,
            ),
            "OIHW",
        )
    return conv2d(x, weight, bias, stride, padding, dilation, channels, layout, kernel_layout)


@operator
@batch_optional
@at_least_float32
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Size = 1,
    dilation: Any = 1,
    layout: str = "NCHW",
) -> Tensor:
    """The transpose of `conv2d`, with a weight of (channels, outputs / groups, height, width)."""
    name = "conv2d_transpose"
    image, groups = Image.of(x, layout, name), as_extent(groups, f"The groups of {name}", least=1)
    require_rank(weight, f"The weight of {name}", *"IOHW")
    (channels, share, *kernel), (batch, _, *extents) = weight.shape, image.sizes
    require_channels(image, weight, channels)
    depth = _per_group(channels, groups, "channels", weight)
    strides = positive_pair(stride, f"The stride of {name}")
    dilations = positive_pair(dilation, f"The dilation of {name}")
    widths, role = explicit_padding(padding, name), f"The output_padding of {name}"
    extras = [as_extent(extra, role) for extra in as_pair(output_padding, role)]
    sizes = [
        as_size(s * (n - 1) + d * (k - 1) + 1 + extra - sum(width))
        for n, k, s, d, extra, width in zip(
            extents, kernel, strides, dilations, extras, widths, strict=True
        )
    ]
    if any(is_below(size, 0) for size in sizes):
        raise ValueError(f"The padding {padding} of {name} crops {x.name} to {tuple(sizes)}.")
    c = over(depth, "ci")

    # A dense product and then a cheap scatter, so that no stride multiplies by inserted zeros.
    def patch(n: Any, g: Any, o: Any, ky: Any, kx: Any, y: Any, x: Any) -> Any:
        return te.sum(image.at(n, g * depth + c, y, x) * weight[g * depth + c, o, ky, kx], c)

    patches = compute((batch, groups, share, *kernel, *extents), patch, "patches")

    def place(n: Any, g: Any, o: Any, ky: Any, kx: Any, y: Any, x: Any) -> Any:
        row, column = strides[0] * y + dilations[0] * ky, strides[1] * x + dilations[1] * kx
        return image.arranged((n, g * share + o, row, column)), patches[n, g, o, ky, kx, y, x]

    whole = (size + sum(width) for size, width in zip(sizes, widths, strict=True))
    shape = image.arranged((batch, groups * share, *whole))
    result = canvas = Image(te.scatter(shape, patches.shape, place, name="canvas"), layout)
    if widths != [(0, 0)] * 2:
        (top, _), (left, _) = widths
        result = image.define(
            (batch, groups * share, *sizes),
            lambda n, o, y, x: canvas.at(n, o, y + top, x + left),
            name,
        )
    return biased(result, bias)
