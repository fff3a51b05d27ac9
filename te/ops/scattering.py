"""Copies of a tensor with some of its elements replaced, or added to."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import te
from te.frontend.broadcasting import broadcast_read, broadcast_shape
from te.frontend.define import constant_tensor
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_element_of,
    as_tensor,
    operator,
    require_integers,
    require_shape,
)
from te.ops.arithmetic import Operand
from te.ops.indexing import (
    Index,
    Size,
    compute,
    flat_index,
    inserted,
    is_below,
    replaced,
    unravelled,
)
from te.ops.reductions import cumsum
from te.ops.reshaping import along, ravel, reshaped
from te.ops.shapes import broadcasts_to, require_broadcastable
from te.ops.slicing import from_either_end


def _added(x: Tensor, domain: Sequence[Size], point: Callable[..., Any], name: str) -> Tensor:
    result = te.scatter(x.shape, domain, point, init=x, name=name)
    return result if result.dtype == x.dtype else result.astype(x.dtype)


def _line(x: Tensor) -> Tensor:
    return x if x.ndim else ravel(x)


@operator
def scatter_add(x: Tensor, axis: int, index: Tensor, src: Tensor) -> Tensor:
    """x, with each element of `src` added at the place along an axis that `index` gives for it."""
    require_integers(index, "The index of scatter_add")
    if 0 in index.shape:
        return compute(x.shape, lambda *i: x[i], "scatter_add")
    (lines, at), index, src = along(x, axis), _line(index), _line(src)
    fits = lines.ndim == index.ndim == src.ndim
    room = [*zip(src.shape, index.shape, strict=False)]
    room += replaced([*zip(lines.shape, index.shape, strict=False)], at)
    if not fits or any(is_below(size, needed) for size, needed in room):
        raise ValueError(
            f"The index {index.name} {index.shape} of scatter_add must have the rank of {x.name} "
            f"{x.shape} and {src.name} {src.shape}, and fit in both, but for axis {at} of x."
        )
    result = _added(
        lines, index.shape, lambda *i: (replaced(i, at, index[i]), src[i]), "scatter_add"
    )
    return result if x.ndim else reshaped(result, [], "scatter_add")


@operator
def index_add(x: Tensor, axis: int, index: Tensor, source: Tensor, *, alpha: Operand = 1) -> Tensor:
    """x, with each slice of `alpha * source` along an axis added to the slice at its index."""
    require_integers(index, "The index of index_add")
    (lines, at), index, source = along(x, axis), _line(index), _line(source)
    require_shape(index, "The index of index_add", index.shape[:1])
    require_shape(source, "The source of index_add", replaced(lines.shape, at, *index.shape))

    def point(*i: Any) -> Any:
        return replaced(i, at, index[i[at]]), source[i] * alpha

    result = _added(lines, source.shape, point, "index_add")
    return result if x.ndim else reshaped(result, [], "index_add")


def _put_by_mask(x: Tensor, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """`values` holds one slice for all the places that are marked, or one for each in turn."""
    rank = mask.ndim
    require_shape(mask, f"A mask for {x.name} {x.shape}", x.shape[:rank])
    is_shared = broadcasts_to(values.shape, (1, *x.shape[rank:]))
    require_broadcastable(values, (1 if is_shared else values.shape[0], *x.shape[rank:]))
    counts = cumsum(mask)

    def element(*i: Any) -> Any:
        turn = 0 if is_shared else counts[flat_index(i[:rank], mask.shape)] - 1
        new = as_element_of(x, broadcast_read(values, (turn, *i[rank:])))
        return te.if_then_else(mask[i[:rank]], x[i] + new if accumulate else new, x[i])

    return compute(x.shape, element, "index_put")


def _as_positions(indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """With each constant mask replaced by the positions that it marks."""
    positions: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype != "bool":
            positions.append(index)
        elif index.data is not None:
            positions += map(constant_tensor, np.nonzero(index.data))
        else:
            raise TypeError(
                f"The mask {index.name} must be the only index of index_put, since the number of "
                "its places depends on the data. Combine the masks, or use ops.where."
            )
    return positions


@operator
def index_put(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    """x after NumPy's `x[indices] = values`, or with the values added, repeats included.

    `indices` is a tuple of integer tensors, with None for a whole axis, or of one boolean mask. Of
    several values for one place the last stays, and gets the gradient.
    """
    items = indices if isinstance(indices, list | tuple) else [indices]
    given = [i if i is None else as_tensor(i, "An index of index_put") for i in items]
    if len(given) == 1 and given[0] is not None and given[0].dtype == "bool":
        return _put_by_mask(x, given[0], values, accumulate)
    chosen = {a: index for a, index in enumerate(_as_positions(given)) if index is not None}
    if not chosen or max(chosen) >= x.ndim:
        raise ValueError(
            f"index_put takes from 1 to {x.ndim} indices for {x.name} {x.shape}, not {len(given)}."
        )
    for index in chosen.values():
        require_integers(index, "The indices of index_put")
    points, whole = (
        broadcast_shape([*chosen.values()]),
        [a for a in range(x.ndim) if a not in chosen],
    )
    # As in NumPy, the axes of the indices stand in their place if they are neighbours, else first.
    first = min(chosen) if max(chosen) - min(chosen) < len(chosen) else 0
    domain = inserted([x.shape[a] for a in whole], first, *points)
    require_broadcastable(values, domain)

    def target(point: Index) -> dict[int, Any]:
        return {a: from_either_end(broadcast_read(i, point), x.shape[a]) for a, i in chosen.items()}

    def addition(*i: Any) -> Any:
        end = first + len(points)
        place = target(i[first:end]) | dict(zip(whole, i[:first] + i[end:], strict=True))
        return [place[a] for a in range(x.ndim)], broadcast_read(values, i)

    if accumulate:
        return _added(x, domain, addition, "index_put")
    last = te.scatter(
        [x.shape[a] for a in chosen],
        points,
        lambda *i: ([*target(i).values()], te.const(flat_index(i, points), "int64")),
        "max",
        -1,
        "last",
    )

    def element(*i: Any) -> Any:
        if 0 in points:
            return x[i]
        turn = last[tuple(i[a] for a in chosen)]
        source = inserted([i[a] for a in whole], first, *unravelled(turn, points))
        return te.if_then_else(turn >= 0, as_element_of(x, broadcast_read(values, source)), x[i])

    return compute(x.shape, element, "index_put")
