"""The same elements in the same order, under another shape."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any, cast

import te
from te.ir.tensor import Tensor
from te.ops.arguments import (
    Axes,
    Function,
    as_extent,
    as_list,
    axes_of,
    axis_of,
    each_result,
    operator,
)
from te.ops.indexing import (
    Size,
    ceil_div,
    compute,
    exact_quotient,
    flat_index,
    product,
    unravelled,
    without,
)

_COPY, _INFER, _COPY_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


def reshaped(x: Tensor, shape: Sequence[Size], name: str = "reshape") -> Tensor:
    """x under a shape that is known to hold as many elements."""
    if 0 in x.shape:
        return compute(shape, lambda *i: te.const(0, x.dtype), name)
    groups = _matching_groups(x.shape, shape)

    def element(*index: Any) -> Any:
        parts = (
            unravelled(flat_index(index[new], shape[new]), x.shape[old]) for old, new in groups
        )
        return x[[i for part in parts for i in part]]

    return compute(shape, element, name)


def _matching_groups(old: Sequence[Size], new: Sequence[Size]) -> list[tuple[slice, slice]]:
    """Cut both shapes wherever as many elements lie before, so that axes mix only if they must."""
    groups, i, j = [], 0, 0
    for end in range(1, len(old)):
        count = product(old[i:end])
        stop = next((k for k in range(j, len(new) + 1) if product(new[j:k]) == count), None)
        if stop is not None:
            groups.append((slice(i, end), slice(j, stop)))
            i, j = end, stop
    return [*groups, (slice(i, None), slice(j, None))]


def _decoded(x: Tensor, codes: list[Size]) -> list[Size]:
    """The shape that Relay's codes spell, with -1 left in it."""
    shape: list[Size] = []
    pending, at = codes[::-1], 0

    def source(count: int) -> tuple[Size, ...]:
        if at + count > x.ndim:
            raise ValueError(f"The codes {tuple(codes)} use more axes than {x.name} {x.shape} has.")
        return x.shape[at : at + count]

    while pending:
        code, used = pending.pop(), 1
        if code == _COPY and 0 not in x.shape:
            shape += source(1)
        elif code == _COPY_REST:
            shape += x.shape[at:]
            used = max(x.ndim - at, 0)
        elif code == _MERGE:
            shape.append(product(source(2)))
            used = 2
        elif code == _SPLIT:
            parts = [pending.pop() for _ in pending[-2:]]
            if len(parts) < 2 or any(part in (_COPY_REST, _MERGE, _SPLIT) for part in parts):
                raise ValueError(f"In {tuple(codes)}, -4 must be followed by two sizes.")
            shape += _completed(parts, source(1)[0], f"axis {at} of {x.name} {x.shape}")
        else:
            shape.append(code)
        at += used
    return shape


def _completed(shape: list[Size], count: Size, what: str) -> list[Size]:
    """`shape`, which must hold `count` elements, with any -1 filled in."""
    known = product(size for size in shape if size != _INFER)
    if shape.count(_INFER) > 1:
        raise ValueError(f"Cannot reshape {what} to {tuple(shape)}: only one size may be -1.")
    if _INFER not in shape and known == count:
        return shape
    missing = exact_quotient(count, known) if _INFER in shape else None
    is_symbolic = not isinstance(count, int) or not isinstance(known, int)
    if missing is None and _INFER in shape and is_symbolic and known != 0:
        # Rounded up, so that a remainder fails the call instead of losing elements.
        missing = ceil_div(count, known)
    if missing is None:
        cure = " Use -1 for a size that only the call can settle." if is_symbolic else ""
        raise ValueError(f"Cannot reshape {what}, of {count} elements, to {tuple(shape)}.{cure}")
    return [missing if size == _INFER else size for size in shape]


@operator
def reshape(x: Tensor, shape: Any) -> Tensor:
    """x under another shape, which may hold Relay's codes.

    0 copies a size (it is literal if x is empty), -1 infers one, -2 copies all the rest, -3 merges
    two, and -4 splits one into the next two values.
    """
    codes = [as_extent(code, "A size or code of reshape", _SPLIT) for code in as_list(shape)]
    return reshaped(x, _completed(_decoded(x, codes), product(x.shape), f"{x.name} {x.shape}"))


@operator
def reshape_like(x: Tensor, like: Tensor) -> Tensor:
    """x under the shape of `like`."""
    return reshaped(x, _completed(list(like.shape), product(x.shape), f"{x.name} {x.shape}"))


@operator
def ravel(x: Tensor) -> Tensor:
    """The elements of x along one axis, in C order."""
    return reshaped(x, [product(x.shape)], "ravel")


@operator
def batch_flatten(x: Tensor) -> Tensor:
    """x with all axes but the first merged."""
    return reshaped(x, [x.shape[axis_of(x, 0)], product(x.shape[1:])], "batch_flatten")


@operator
def expand_dims(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    """x with a new axis of size 1 at each given place of the result."""
    places = as_list(axis)
    axes, sizes = axes_of(x, places, len(places)), iter(x.shape)
    shape = [1 if at in axes else next(sizes) for at in range(x.ndim + len(axes))]
    return compute(shape, lambda *i: x[without(i, axes)], "expand_dims")


@operator
def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    """x without the given axes of size 1, or by default without all whose fixed size is 1."""
    axes = [at for at in axes_of(x, axis) if axis is not None or x.shape[at] == 1]
    for at in axes:
        if x.shape[at] != 1:
            raise ValueError(f"Cannot squeeze axis {at} of {x.name} {x.shape}: its size is not 1.")
    return reshaped(x, without(x.shape, axes), "squeeze")


def along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """The tensor and axis to work along, where None means all of x, flattened."""
    return (ravel(x), 0) if axis is None or not axes_of(x, [axis]) else (x, axis_of(x, axis))


def scalar_as_line(function: Function) -> Function:
    """Let an operator along one axis take a tensor of rank 0 and keep that rank, as in PyTorch."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.ndim:
            return function(x, *args, **kwargs)
        given = signature.bind(x, *args, **kwargs).arguments
        if (axis := given.get("axis", signature.parameters["axis"].default)) is None:
            return function(x, *args, **kwargs)
        result = function(along(x, axis)[0], *args, **kwargs)
        return each_result(result, lambda y: reshaped(y, [], y.name) if y.shape == (1,) else y)

    return cast(Function, wrapper)
