"""Parts of a tensor, chosen by slices or by other tensors."""

import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import te
from te.frontend.broadcasting import broadcast_read
from te.ir.expr import Expr
from te.ir.graph import writes_to
from te.ir.tensor import Tensor
from te.ops.arguments import (
    Axes,
    as_extent,
    as_integer,
    as_list,
    axes_of,
    axis_of,
    is_sequence,
    operator,
    require_choice,
    require_integers,
    require_shape,
)
from te.ops.indexing import (
    Size,
    as_size,
    ceil_div,
    compute,
    exact_quotient,
    greatest,
    is_below,
    least,
    replaced,
)
from te.ops.reshaping import along, ravel, reshaped

Run = tuple[Size, int, Size]  # start, step, length

_BEYOND_ANY_AXIS = 2**60


def _tamed(number: Any) -> Any:
    """People write sys.maxsize for "to the end", which would overflow in a sum."""
    is_fixed = isinstance(number, numbers.Integral)
    return max(-_BEYOND_ANY_AXIS, min(int(number), _BEYOND_ANY_AXIS)) if is_fixed else number


def _holds(condition: Any) -> bool | None:
    """A tracer knows the sizes, and keeps the answer as a guard. Without one it may be None."""
    try:
        return bool(condition)
    except TypeError:
        return None


def counts_from_end(position: Size) -> bool:
    """Where the sign depends on sizes that are not known, `-m` does and `n - 3` does not."""
    is_negative = _holds(position < 0)
    return is_below(position, 1) if is_negative is None else is_negative


def slice_run(extent: Size, begin: Any, end: Any, step: int = 1) -> Run:
    """What Python's `[begin:end:step]` takes. A bound is clamped only on the side that matters,
    so that `[1:]` and `[:-1]` of a symbolic size have the same length.
    """

    step = _tamed(step)

    def position(bound: Any, default: Size, is_low_end: bool) -> Size:
        if bound is None:
            return default
        bound, shift = as_size(_tamed(bound), "A bound of a slice"), int(step < 0)
        if counts_from_end(bound):
            is_inside = not is_low_end or _holds(extent + bound >= -shift)
            return extent + bound if is_inside else greatest(extent + bound, -shift)
        is_inside = is_low_end or _holds(bound <= extent - shift)
        return bound if is_inside else least(bound, extent - shift)

    if step > 0:
        start, stop = position(begin, 0, True), position(end, extent, False)
        return start, step, greatest(ceil_div(stop - start, step), 0)
    start, stop = position(begin, extent - 1, False), position(end, -1, True)
    return start, step, greatest(ceil_div(start - stop, -step), 0)


def _sliced(x: Tensor, runs: dict[int, Run], name: str) -> Tensor:
    every = [runs.get(axis, (0, 1, extent)) for axis, extent in enumerate(x.shape)]

    def element(*index: Any) -> Any:
        return x[[start + step * i for i, (start, step, _) in zip(index, every, strict=True)]]

    return compute((length for _, _, length in every), element, name)


@operator
def strided_slice(
    x: Tensor, begin: Any, end: Any, strides: Any = None, axes: Axes = None
) -> Tensor:
    """Python's `x[begin:end:stride]` on each of `axes`, by default the first ones.

    Any entry may be None, and missing ones are.
    """
    columns = list(itertools.zip_longest(*map(as_list, (begin, end, strides))))
    places = axes_of(x, range(len(columns)) if axes is None else axes)
    if len(places) != len(columns):
        raise ValueError(f"strided_slice got {len(columns)} slices for the axes {axes}.")
    runs = {}
    for axis, (first, last, stride) in zip(places, columns, strict=True):
        step = 1 if stride is None else as_integer(stride, "A stride of strided_slice")
        if step == 0:
            raise ValueError(f"The stride for axis {axis} of {x.name} cannot be 0.")
        runs[axis] = slice_run(x.shape[axis], first, last, step)
    return _sliced(x, runs, "strided_slice")


@operator
def slice_like(x: Tensor, like: Tensor, axes: Axes = None) -> Tensor:
    """The start of x, as long as `like` on each of `axes`, by default on all that both have."""
    places = range(min(x.ndim, like.ndim)) if axes is None else axes_of(x, axes)
    runs = {axis: (0, 1, like.shape[axis_of(like, axis)]) for axis in places}
    if any(is_below(x.shape[axis], like.shape[axis]) for axis in places):
        raise ValueError(
            f"Cannot slice {x.name} {x.shape} like {like.name} {like.shape}: too small."
        )
    return _sliced(x, runs, "slice_like")


@operator
def split(
    x: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0, *, dim: int | None = None
) -> tuple[Tensor, ...]:
    """x cut along an axis, into a number of equal parts or at the given positions.

    PyTorch's takes the sizes of the parts, so its keyword `dim` is refused where the two differ.
    """
    axis = axis_of(x, axis if dim is None else dim)
    extent, cuts = x.shape[axis], as_list(indices_or_sections)
    if dim is not None and (is_sequence(indices_or_sections) or cuts[0] ** 2 != extent):
        raise TypeError(
            "ops.split is NumPy's, which takes the number of parts or the positions of the cuts, "
            "and not the parts' sizes. If that is what you mean, write axis= for dim=."
        )
    if not is_sequence(indices_or_sections):
        count = as_integer(indices_or_sections, "The number of sections of split", least=1)
        if (length := exact_quotient(extent, count)) is None:
            raise ValueError(
                f"Axis {axis} of {x.name} has size {extent}, which does not divide into {count} "
                "equal parts. Give the positions to cut at instead."
            )
        runs = [(k * length, 1, length) for k in range(count)]
    else:
        runs = [slice_run(extent, *bounds) for bounds in itertools.pairwise([None, *cuts, None])]
    return tuple(_sliced(x, {axis: run}, f"split{k}") for k, run in enumerate(runs))


def from_either_end(position: Any, extent: Size) -> Any:
    """NumPy's negative indices. One that is out of range is left as it is, for the error."""
    if position.dtype.startswith("uint"):
        return position
    position = position.astype("int64")
    return te.if_then_else((position < 0) & (position >= -extent), position + extent, position)


@operator
def take(x: Tensor, indices: Tensor, axis: int | None = None, mode: str = "raise") -> Tensor:
    """The slices of x at `indices` along an axis, or its elements as if flat.

    An index out of range raises IndexError, is clipped, or wraps: "raise", "clip" or "wrap".
    """
    require_choice(mode, "The mode of take", ("raise", "clip", "wrap"))
    require_integers(indices, "The indices of take")
    x, at = along(x, axis)
    extent, end = x.shape[at], at + indices.ndim

    number = next((w.value for w in writes_to(indices) if w.value.op == "const"), None)
    is_number = number is not None and not indices.ndim and len(indices.stages) == 1

    def element(*index: Any) -> Any:
        position = Expr(number) if number and is_number else indices[index[at:end]]
        if mode == "raise":
            position = from_either_end(position, extent)
        elif mode == "wrap":
            position = position.astype("int64") % extent
        else:
            position = te.max(te.min(position.astype("int64"), extent - 1), 0)
        return x[(*index[:at], position, *index[end:])]

    return compute(replaced(x.shape, at, *indices.shape), element, "take")


@operator
def take_along_axis(x: Tensor, indices: Tensor, axis: int | None = -1) -> Tensor:
    """For each line of x along an axis, the elements at the matching line of `indices`."""
    require_integers(indices, "The indices of take_along_axis")
    if not x.ndim and not indices.ndim:
        return reshaped(take_along_axis(along(x, axis)[0], ravel(indices)), [], "take_along_axis")
    x, at = along(x, axis)
    pairs = list(zip(x.shape, indices.shape, strict=False))
    if x.ndim != indices.ndim or any(a != b and 1 not in (a, b) for a, b in replaced(pairs, at)):
        raise ValueError(
            f"{indices.name} {indices.shape} must have as many axes as {x.name} {x.shape}, "
            f"and broadcast with it on all but axis {at}."
        )

    def element(*index: Any) -> Any:
        line = [0 if extent == 1 else i for i, extent in zip(index, x.shape, strict=True)]
        return x[replaced(line, at, from_either_end(broadcast_read(indices, index), x.shape[at]))]

    shape = [a if b == 1 else b for a, b in pairs]
    return compute(replaced(shape, at, indices.shape[at]), element, "take_along_axis")


@operator
def segment_sum(data: Tensor, segment_ids: Tensor, num_segments: Size) -> Tensor:
    """For each id below `num_segments`, the sum of the rows of `data` that have it."""
    require_integers(segment_ids, "The ids of segment_sum")
    rank = segment_ids.ndim
    require_shape(segment_ids, f"The ids of {data.name} {data.shape}", data.shape[:rank])
    shape = (as_extent(num_segments, "The number of segments"), *data.shape[rank:])
    return te.scatter(
        shape,
        data.shape,
        lambda *i: ((segment_ids[i[:rank]], *i[rank:]), data[i]),
        name="segment_sum",
    )
