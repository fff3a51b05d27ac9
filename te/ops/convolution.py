"""Convolutions in one, two and three dimensions. Like PyTorch's, they do not flip the kernel."""

from collections.abc import Callable
from typing import Any

import te
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_extent,
    at_least_float32,
    for_each_axis,
    operator,
    operator_named,
    require_choice,
    require_rank,
)
from te.ops.images import (
    CHANNELS_FIRST,
    RANKS,
    Image,
    batch_optional,
    explicit_padding,
    positive_steps,
    taps,
    windows_over,
)
from te.ops.indexing import (
    Index,
    Size,
    as_size,
    compute,
    exact_quotient,
    is_below,
    over,
    with_index_names,
)
from te.ops.normalisation import bias_add

_OUTPUTS_FIRST = {1: "OIW", 2: "OIHW", 3: "OIDHW"}


def _filters(
    weight: Tensor, layout: str, rank: int, name: str
) -> tuple[Index, Callable[..., Expr]]:
    """The sizes and the elements of the weights, both in the order (output, input, *offset)."""
    usual = _OUTPUTS_FIRST[rank]
    choices = (usual, *(form.format(usual[2:]) for form in ("{}IO", "O{}I", "{}OI")))
    require_choice(layout, f"The kernel_layout of {name}", choices)
    require_rank(weight, f"The weight of {name}", *layout)
    sizes = tuple(weight.shape[layout.index(letter)] for letter in usual)
    return sizes, lambda *index: weight[[index[usual.index(letter)] for letter in layout]]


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


def _convolution(rank: int) -> Callable[..., Tensor]:
    name = f"conv{rank}d"

    @batch_optional(rank)
    def convolution(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: Size = 1,
        layout: str = CHANNELS_FIRST[rank],
        kernel_layout: str = _OUTPUTS_FIRST[rank],
    ) -> Tensor:
        """Slide filters of shape (outputs, channels / groups, *kernel) over x.

        `padding` is a width, one for each axis, those before and then those after each axis,
        "valid" or "same".
        """
        image = Image.of(x, layout, name, rank)
        groups = as_extent(groups, f"The groups of {name}", least=1)
        (outputs, depth, *kernel), filter_at = _filters(weight, kernel_layout, rank, name)
        require_channels(image, weight, depth * groups)
        share = _per_group(outputs, groups, "filters", weight)
        windows = windows_over(image, name, kernel, stride, padding, dilation)
        padded, batch, counts = image.padded(windows), image.sizes[0], [w.count for w in windows]
        c, offsets = over(depth, "ci"), image.offsets(windows)

        def response(n: Any, group: Any, member: Any, *position: Any) -> Any:
            pixel = padded.at(n, group * depth + c, *taps(windows, position, offsets))
            term = pixel * filter_at(group * share + member, c, *offsets)
            return te.sum(term, [c, *offsets]).astype(term.dtype)

        # An axis for the group keeps every index of the sum affine. With one group, or one filter
        # in each, the division below vanishes and no such axis is needed.
        read: Callable[..., Any] = response
        if groups != 1 and share != 1:
            body = with_index_names(["n", "group", "member", *image.position_names], response)
            read = compute((batch, groups, share, *counts), body, "grouped")

        def element(n: Any, o: Any, *position: Any) -> Any:
            return read(n, *((0, o) if groups == 1 else divmod(o, share)), *position)

        return biased(image.define((batch, outputs, *counts), element, name), bias)

    return operator_named(name, convolution)


conv1d, conv2d, conv3d = map(_convolution, RANKS)


@operator
@batch_optional(2)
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
    (outputs, multiplier, *kernel), filter_at = _filters(
        weight, kernel_layout, 2, "depthwise_conv2d"
    )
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


def _transposed_convolution(rank: int, name: str) -> Callable[..., Tensor]:
    @batch_optional(rank)
    @at_least_float32
    def transposed_convolution(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: Size = 1,
        dilation: Any = 1,
        layout: str = CHANNELS_FIRST[rank],
    ) -> Tensor:
        """A convolution's transpose, with a weight of (channels, outputs / groups, *kernel)."""
        image = Image.of(x, layout, name, rank)
        groups = as_extent(groups, f"The groups of {name}", least=1)
        require_rank(weight, f"The weight of {name}", *"IO", *CHANNELS_FIRST[rank][2:])
        (channels, share, *kernel), (batch, _, *extents) = weight.shape, image.sizes
        require_channels(image, weight, channels)
        depth = _per_group(channels, groups, "channels", weight)
        strides = positive_steps(stride, rank, f"The stride of {name}")
        dilations = positive_steps(dilation, rank, f"The dilation of {name}")
        widths, role = explicit_padding(padding, rank, name), f"The output_padding of {name}"
        extras = [as_extent(extra, role) for extra in for_each_axis(output_padding, rank, role)]
        sizes = [
            as_size(s * (n - 1) + d * (k - 1) + 1 + extra - sum(width))
            for n, k, s, d, extra, width in zip(
                extents, kernel, strides, dilations, extras, widths, strict=True
            )
        ]
        if any(is_below(size, 0) for size in sizes):
            raise ValueError(f"The padding {padding} of {name} crops {x.name} to {tuple(sizes)}.")
        c, letters = over(depth, "ci"), image.position_names
        names = ["n", "g", "o", *(f"k{letter}" for letter in letters), *letters]

        # A dense product and then a cheap scatter, so that no stride multiplies by inserted zeros.
        def patch(n: Any, g: Any, o: Any, *rest: Any) -> Any:
            channel = g * depth + c
            return te.sum(image.at(n, channel, *rest[rank:]) * weight(channel, o, *rest[:rank]), c)

        domain = (batch, groups, share, *kernel, *extents)
        patches = compute(domain, with_index_names(names, patch), "patches")

        def place(n: Any, g: Any, o: Any, *rest: Any) -> Any:
            steps = zip(strides, rest[rank:], dilations, rest[:rank], strict=True)
            position = (s * i + d * k for s, i, d, k in steps)
            return image.arranged((n, g * share + o, *position)), patches(n, g, o, *rest)

        whole = (size + sum(width) for size, width in zip(sizes, widths, strict=True))
        shape = image.arranged((batch, groups * share, *whole))
        added = te.scatter(shape, domain, with_index_names(names, place), name="canvas")
        result = canvas = Image(added, layout)

        def cropped(n: Any, o: Any, *position: Any) -> Any:
            pairs = zip(position, widths, strict=True)
            return canvas.at(n, o, *(i + before for i, (before, _) in pairs))

        if widths != [(0, 0)] * rank:
            result = image.define((batch, groups * share, *sizes), cropped, name)
        return biased(result, bias)

    return operator_named(name, transposed_convolution)


conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    _transposed_convolution(rank, f"conv_transpose{rank}d") for rank in RANKS
)
conv2d_transpose = _transposed_convolution(2, "conv2d_transpose")  # Relay's name
