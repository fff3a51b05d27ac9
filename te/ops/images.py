"""What operators on signals, images and volumes share: layouts, and sliding windows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import (
    SPATIAL_AXES,
    Function,
    as_extent,
    as_integer,
    as_list,
    each_result,
    for_each_axis,
    require_choice,
    require_rank,
)
from te.ops.indexing import (
    Index,
    Size,
    as_size,
    ceil_div,
    compute,
    greatest,
    is_below,
    least,
    over,
    with_index_names,
)
from te.ops.padding import padded_with
from te.ops.reshaping import expand_dims, squeeze

RANKS = (1, 2, 3)  # how many spatial axes an image may have
CHANNELS_FIRST = {1: "NCW", 2: "NCHW", 3: "NCDHW"}
_INDEX_NAMES = dict(zip("NCDHW", "nczyx", strict=True))
_SIDES = {
    1: "left, right",
    2: "top, left, bottom, right",
    3: "front, top, left, back, bottom, right",
}


class Image(NamedTuple):
    """A tensor that is addressed by (batch, channel, *position), whatever its layout."""

    tensor: Tensor
    layout: str

    @classmethod
    def of(cls, x: Tensor, layout: str, name: str, rank: int = 2) -> "Image":
        first = CHANNELS_FIRST[rank]
        require_choice(layout, f"The layout of {name}", (first, f"N{first[2:]}C"))
        require_rank(x, f"The input of {name}", *layout)
        return cls(x, layout)

    @property
    def rank(self) -> int:
        return len(self.layout) - 2

    @property
    def sizes(self) -> Index:
        return self.channels_first(self.tensor.shape)

    @property
    def channel_axis(self) -> int:
        return self.layout.index("C")

    @property
    def spatial_axes(self) -> Index:
        return self.channels_first(range(len(self.layout)))[2:]

    @property
    def position_names(self) -> list[str]:
        return [_INDEX_NAMES[self.layout[axis]] for axis in self.spatial_axes]

    def channels_first(self, items: Sequence[Any]) -> Index:
        return tuple(items[self.layout.index(letter)] for letter in CHANNELS_FIRST[self.rank])

    def arranged(self, items: Sequence[Any]) -> Index:
        """One thing for each axis, given channels first, in the order of the layout."""
        return tuple(items[CHANNELS_FIRST[self.rank].index(letter)] for letter in self.layout)

    def at(self, *index: Any) -> Expr:
        element: Expr = self.tensor[self.arranged(index)]
        return element

    def define(self, sizes: Sequence[Size], element: Callable[..., Any], name: str) -> "Image":
        """A new image in the same layout, from `element(n, c, *position)`."""
        names = (_INDEX_NAMES[letter] for letter in self.layout)
        body = with_index_names(names, lambda *index: element(*self.channels_first(index)))
        return Image(compute(self.arranged(sizes), body, name), self.layout)

    def padded(self, windows: Sequence["Window"], value: Any = 0) -> "Image":
        widths = [(0, 0), (0, 0), *((window.before, window.overhang) for window in windows)]
        return Image(padded_with(self.tensor, self.arranged(widths), value), self.layout)

    def offsets(self, windows: Sequence["Window"]) -> list[Expr]:
        """A reduce axis over each window."""
        pairs = zip(windows, self.position_names, strict=True)
        return [over(window.size, f"k{name}") for window, name in pairs]


def batch_optional(rank: int) -> Callable[[Function], Function]:
    """Let an operator take one image of `rank` spatial axes with no batch axis, as PyTorch's do."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(x: Tensor, *args: Any, **kwargs: Any) -> Any:
            if x.ndim != rank + 1:
                return function(x, *args, **kwargs)
            result = function(expand_dims(x, 0), *args, **kwargs)
            return each_result(result, lambda y: squeeze(y, 0))

        return cast(Function, wrapper)

    return decorate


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


def taps(windows: Sequence[Window], position: Sequence[Any], offsets: Sequence[Any]) -> Index:
    return tuple(map(Window.tap, windows, position, offsets))


def positive_steps(value: Any, rank: int, role: str) -> list[int]:
    return [as_integer(item, role, least=1) for item in for_each_axis(value, rank, role)]


def explicit_padding(padding: Any, rank: int, name: str) -> list[tuple[Size, Size]]:
    """From one width, one for each axis, or those before each axis and then those after."""
    items = as_list(padding)
    if len(items) not in (1, rank, 2 * rank):
        each = f", ({', '.join(SPATIAL_AXES[-rank:])})" if rank > 1 else ""
        raise ValueError(
            f"The padding of {name} must be one width{each} or ({_SIDES[rank]}), "
            f"but is {padding!r:.60}."
        )
    widths = [as_extent(width, f"The padding of {name}") for width in items] * (2 * rank)
    return list(zip(widths[:rank], widths[rank : 2 * rank], strict=True))


def windows_over(
    image: Image,
    name: str,
    kernel: Sequence[Size],
    stride: Any,
    padding: Any,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Window]:
    """The window along each spatial axis. `padding` may also be "valid" or "same"."""
    if isinstance(padding, str):
        require_choice(padding, f"A named padding of {name}", ("valid", "same"))
    widths = explicit_padding(0 if isinstance(padding, str) else padding, image.rank, name)
    strides = positive_steps(stride, image.rank, f"The stride of {name}")
    dilations = positive_steps(dilation, image.rank, f"The dilation of {name}")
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
                f"{image.tensor.shape} has a {SPATIAL_AXES[axis - image.rank]} of only "
                f"{window.before + extent + window.after} with its padding."
            )
        windows.append(window)
    return windows
