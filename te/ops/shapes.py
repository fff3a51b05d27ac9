"""Permuting, broadcasting, repeating and joining."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import te
from te.frontend.broadcasting import broadcast_read, broadcast_shape
from te.ir.tensor import Tensor
from te.ops.arguments import (
    Axes,
    as_extent,
    as_list,
    as_tensor,
    axes_of,
    axis_of,
    operator,
    require_shape,
)
from te.ops.indexing import (
    Size,
    as_size,
    compute,
    exact_quotient,
    inserted,
    piecewise,
    product,
    replaced,
)
from te.ops.reshaping import along, ravel, reshaped


@operator
def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """x with its axes permuted, by default reversed."""
    order = list(range(x.ndim))[::-1] if axes is None else axes_of(x, axes)
    if len(order) != x.ndim:
        raise ValueError(f"{axes} must name each axis of {x.name} {x.shape} once.")
    shape = [x.shape[axis] for axis in order]
    return compute(shape, lambda *i: x[[i[order.index(a)] for a in range(x.ndim)]], "transpose")


def moved_last(x: Tensor, axes: Sequence[int]) -> Tensor:
    """x with `axes` behind the others. If they are there already, no copy is made."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return x if kept == list(range(len(kept))) else transpose(x, [*kept, *axes])


@operator
def flip(x: Tensor, axis: Axes = None) -> Tensor:
    """x reversed along the given axes, by default all."""
    axes = axes_of(x, axis)

    def element(*index: Any) -> Any:
        return x[[x.shape[a] - 1 - i if a in axes else i for a, i in enumerate(index)]]

    return compute(x.shape, element, "flip")


@operator
def roll(x: Tensor, shift: Any, axis: Axes = None) -> Tensor:
    """x shifted along the given axes, with wrap-around. By default it is rolled as if flat."""
    if axis is None:
        return reshaped(roll(ravel(x), shift, 0), x.shape, "roll")
    shifts, axes = as_list(shift), as_list(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll got {len(shifts)} shifts for {len(axes)} axes. Give one for each.")
    for k in range(max(len(shifts), len(axes))):
        amount = as_size(shifts[k % len(shifts)], "A shift of roll")
        x = _rolled(x, amount, axis_of(x, axes[k % len(axes)]))
    return x


def _rolled(x: Tensor, shift: Size, axis: int) -> Tensor:
    extent = x.shape[axis]
    shift = shift % extent if extent != 0 else 0

    def element(*index: Any) -> Any:
        # Two shifted reads, rather than one by remainder, keep both loops contiguous.
        i = index[axis] - shift
        wrapped, direct = (x[replaced(index, axis, at)] for at in (i + extent, i))
        return te.if_then_else(i < 0, wrapped, direct)

    return compute(x.shape, element, "roll")


def broadcasts_to(source: Sequence[Size], shape: Sequence[Size]) -> bool:
    pairs = zip(source[::-1], shape[::-1], strict=False)
    return len(source) <= len(shape) and all(own in (1, wanted) for own, wanted in pairs)


def require_broadcastable(x: Tensor, shape: Sequence[Size]) -> None:
    if not broadcasts_to(x.shape, shape):
        raise ValueError(
            f"Cannot broadcast {x.name} {x.shape} to {tuple(shape)}. "
            "Counting from the last axis, each of its sizes must match or be 1."
        )


def leading_shape(tensors: Sequence[Tensor], kept: int) -> tuple[Size, ...]:
    """What the tensors broadcast to, leaving aside the last `kept` axes of each."""
    batches = [Tensor(f"the batch of {x.name}", x.extents[:-kept], x.dtype) for x in tensors]
    return broadcast_shape(batches)


@operator
def broadcast_to(x: Tensor, shape: Any) -> Tensor:
    """x repeated along new leading axes and along its axes of size 1."""
    shape = [as_extent(size, "A size of broadcast_to") for size in as_list(shape)]
    require_broadcastable(x, shape)
    return compute(shape, lambda *i: broadcast_read(x, i), "broadcast_to")


@operator
def broadcast_to_like(x: Tensor, like: Tensor) -> Tensor:
    """x broadcast to the shape of `like`."""
    return broadcast_to(x, like.shape)


@operator
def tile(x: Tensor, reps: Any) -> Tensor:
    """Copies of x side by side, `reps` of them along each axis."""
    counts = [as_extent(count, "A count of tile") for count in as_list(reps)]
    rank = max(len(counts), x.ndim)
    counts, sizes = ([1] * (rank - len(items)) + list(items) for items in (counts, x.shape))

    def element(*index: Any) -> Any:
        wrapped = [i if c == 1 else i % n for i, c, n in zip(index, counts, sizes, strict=True)]
        return x[wrapped[rank - x.ndim :]]

    return compute(map(product, zip(counts, sizes, strict=True)), element, "tile")


def _operands(tensors: Any, name: str) -> list[Tensor]:
    if not isinstance(tensors, list | tuple) or not tensors:
        raise ValueError(f"{name} takes a list of one or more tensors, but got {tensors!r:.60}.")
    return [as_tensor(tensor, f"An operand of {name}") for tensor in tensors]


@operator
def concatenate(tensors: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    """Tensors joined along an axis, or all flattened for None."""
    parts = [along(tensor, axis)[0] for tensor in _operands(tensors, "concatenate")]
    first, at = along(parts[0], axis)
    for part in parts:
        own = part.shape[at] if part.ndim == first.ndim else first.shape[at]
        require_shape(part, f"To join {first.name}, a tensor", replaced(first.shape, at, own))
    ends = list(itertools.accumulate((part.shape[at] for part in parts), _plus, initial=0))

    def element(*index: Any) -> Any:
        i = index[at]
        return piecewise(i, ends[:-1], lambda k: parts[k][replaced(index, at, i - ends[k])])

    return compute(replaced(first.shape, at, ends[-1]), element, "concatenate")


def _plus(a: Size, b: Size) -> Size:
    return as_size(a + b)


@operator
def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    parts = _operands(tensors, "stack")
    first, axis = parts[0], axis_of(parts[0], axis, new_axes=1)
    for part in parts:
        require_shape(part, f"To stack on {first.name}, a tensor", first.shape)

    def element(*index: Any) -> Any:
        return piecewise(index[axis], range(len(parts)), lambda k: parts[k][replaced(index, axis)])

    return compute(inserted(first.shape, axis, len(parts)), element, "stack")


def _parsed_layout(layout: str) -> dict[str, int]:
    """Its letters in order, each with its block size: NCHW4c is N, C, H, W at 1, and c at 4."""
    pattern = "[A-Z]|[1-9][0-9]*[a-z]"
    parts = re.findall(pattern, str(layout))
    letters = {part[-1]: int(part[:-1] or 1) for part in parts}
    whole = "".join(parts) == layout and all(letter.upper() in letters for letter in letters)
    if not whole or len(letters) < len(parts):
        raise ValueError(
            f"{layout!r} is not a layout. Give each axis its own capital, as in NCHW, "
            "and write a block of one as a size and that letter in lower case, as in NCHW4c."
        )
    return letters


@operator
def layout_transform(x: Tensor, src: str, dst: str) -> Tensor:
    """x with its axes permuted or cut into blocks, as from NCHW to HWNC or to NCHW4c."""
    source, target = _parsed_layout(src), _parsed_layout(dst)
    if len(source) != x.ndim:
        raise ValueError(f"{x.name} {x.shape} lacks the {len(source)} axes of {src}.")
    if set(filter(str.isupper, source)) != set(filter(str.isupper, target)):
        raise ValueError(f"The layouts {src} and {dst} must have the same capitals.")
    sizes = dict(zip(source, x.shape, strict=True))
    blocked = [source[letter] if letter.islower() else sizes[letter] for letter in source]
    require_shape(x, f"A tensor in layout {src}", blocked)

    def new_size(letter: str) -> Size:
        if letter.islower():
            return target[letter]
        whole, block = sizes[letter] * source.get(letter.lower(), 1), target.get(letter.lower(), 1)
        if (count := exact_quotient(whole, block)) is None:
            raise ValueError(
                f"Axis {letter} of {x.name} has size {whole}, which does not divide into the "
                f"blocks of {block} in {dst}. Pad it first."
            )
        return count

    def element(*index: Any) -> Any:
        at = dict(zip(target, index, strict=True))

        def old_index(letter: str) -> Any:
            inner = letter.lower()
            whole = at[letter.upper()] * target.get(inner, 1) + at.get(inner, 0)
            return whole % source[inner] if letter == inner else whole // source.get(inner, 1)

        return x[[old_index(letter) for letter in source]]

    return compute(map(new_size, target), element, "layout_transform")
