"""What operators on images share: layouts, and windows that slide over height and width."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import (
    Function,
    as_extent,
    as_integer,
    as_list,
    as_pair,
    require_choice,
    require_rank,
)
from te.ops.indexing import Index, Size, as_size, ceil_div, compute, greatest, is_below, least
from te.ops.padding import padded_with
from te.ops.reshaping import expand_dims, squeeze


class Image(NamedTuple):
    """A tensor that is addressed by (batch, channel, row, column), whatever its layout."""

    tensor: Tensor
    layout: str

    @classmethod
    def of(cls, x: Tensor, layout: str, name: str) -> "Image":
        require_choice(layout, f"The layout of {name}", ("NCHW", "NHWC"))
        require_rank(x, f"The input of {name}", *layout)
        return cls(x, layout)

    @property
    def sizes(self) -> Index:
        return tuple(self.tensor.shape[self.layout.index(letter)] for letter in "NCHW")

    @property
    def channel_axis(self) -> int:
        return self.layout.index("C")

    def arranged(self, items: Sequence[Any]) -> Index:
        """Four things, given in the order NCHW, in the order of the layout."""
        return tuple(items["NCHW".index(letter)] for letter in self.layout)

    def at(self, *index: Any) -> Expr:
        return self.tensor[self.arranged(index)]

    def define(self, sizes: Sequence[Size], element: Callable[..., Any], name: str) -> "Image":
        """A new image in the same layout, from `element(n, c, y, x)`."""
        body = {
            "NCHW": lambda n, c, y, x: element(n, c, y, x),
            "NHWC": lambda n, y, x, c: element(n, c, y, x),
        }[self.layout]
        return Image(compute(self.arranged(sizes), body, name), self.layout)

    def padded(self, windows: Sequence["Window"], value: Any = 0) -> "Image":
        widths = [(0, 0), (0, 0), *((window.before, window.overhang) for window in windows)]
        return Image(padded_with(self.tensor, self.arranged(widths), value), self.layout)


def batch_optional(function: Function) -> Function:
    """Let an operator take one image with no batch axis, as PyTorch's do."""

    @functools.wraps(function)
    def wrapper(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.ndim != 3:
            return function(x, *args, **kwargs)
        result = function(expand_dims(x, 0), *args, **kwargs)
        if isinstance(result, Tensor):
            return squeeze(result, 0)
        return tuple(squeeze(tensor, 0) for tensor in result)

    return cast(Function, wrapper)


class Window(NamedTuple):
    """A window that slides along one axis of `extent` elements, padded `before` and `after`."""

    extent: Size
    size: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    ceil_mode: bool = False

    @property
    def span(self) -> Size:
        return as_size(self.dilation * (self.size - 1) + 1)

    @property
    def count(self) -> Size:
        room = self.before + self.extent + self.after - self.span
        if not self.ceil_mode:
            return as_size(room // self.stride + 1)
        # A window may hang over the end, but must not start in the padding there.
        return least(
            ceil_div(room, self.stride) + 1, ceil_div(self.before + self.extent, self.stride)
        )

    @property
    def overhang(self) -> Size:
        """As much padding after the end as any window can need."""
        return as_size(self.after + self.stride - 1 if self.ceil_mode else self.after)

    def tap(self, position: Any, offset: Any) -> Any:
        """Where a window reads, counted from the start of the padding."""
        return self.stride * position + self.dilation * offset


def positive_pair(value: Any, role: str) -> list[int]:
    return [as_integer(item, role, least=1) for item in as_pair(value, role)]


def explicit_padding(padding: Any, name: str) -> list[tuple[Size, Size]]:
    """From one width, (height, width), or (top, left, bottom, right)."""
    items = as_list(padding)
    if len(items) not in (1, 2, 4):
        raise ValueError(
            f"The padding of {name} must be one width, (height, width) or "
            f"(top, left, bottom, right), but is {padding!r:.60}."
        )
    top, left, bottom, right = (as_extent(w, f"The padding of {name}") for w in (items * 4)[:4])
    return [(top, bottom), (left, right)]


def windows_over(
    image: Image,
    name: str,
    kernel: Sequence[Size],
    stride: Any,
    padding: Any,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Window]:
    """The windows along height and width. `padding` may also be "valid" or "same"."""
    if isinstance(padding, str):
        require_choice(padding, f"A named padding of {name}", ("valid", "same"))
    widths = explicit_padding(0 if isinstance(padding, str) else padding, name)
    strides = positive_pair(stride, f"The stride of {name}")
    dilations = positive_pair(dilation, f"The dilation of {name}")
    windows = []
    for axis, extent in enumerate(image.sizes[2:]):
        size = as_extent(kernel[axis], f"The kernel size of {name}", least=1)
        window = Window(extent, size, strides[axis], dilations[axis], *widths[axis], ceil_mode)
        if isinstance(padding, str) and padding == "same":
            last = window.tap(ceil_div(extent, window.stride) - 1, 0)
            total = greatest(last + window.span - extent, 0)
            window = window._replace(before=as_size(total // 2), after=ceil_div(total, 2))
        if is_below(window.count, 1):
            raise ValueError(
                f"The window of {name} spans {window.span}, but {image.tensor.name} "
                f"{image.tensor.shape} has a {('height', 'width')[axis]} of only "
                f"{window.before + extent + window.after} with its padding."
            )
        windows.append(window)
    return windows
