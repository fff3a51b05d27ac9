"""NumPy's subscripts: `x[1:, None, -1]`, `x[..., ::2]`, `table[ids]`."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import te
from te.core.nodes import reads_data
from te.frontend.broadcasting import broadcast_read, broadcast_shape
from te.frontend.local_tensors import LocalTensor, as_local, borrow, outer_indices
from te.ir.expr import Expr, as_expr, as_index
from te.ir.size_guards import matching_shapes
from te.ir.tensor import Tensor
from te.ops.arguments import as_integer, as_tensor, require_integers
from te.ops.indexing import Size, as_size, compute, greatest, inside, is_below
from te.ops.slicing import counts_from_end, from_either_end, slice_run

Reader = Callable[[Sequence[Any]], Any]  # from the result's index to one of the source's


@matching_shapes()
def subscripted(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    items = [_as_item(x, item) for item in key]
    arrays = [item for item in items if _is_array(item)]
    # As in NumPy, the axes of index arrays stay in place unless something stands between them.
    picks = [k for k, item in enumerate(items) if isinstance(item, Tensor | Expr)]
    is_apart = bool(arrays) and picks[-1] - picks[0] >= len(picks)
    picked_shape = broadcast_shape(arrays)
    shape: list[Size] = [*picked_shape] if is_apart else []
    picked = slice(0, len(picked_shape)) if is_apart else None
    readers: list[Reader] = []
    bounds = (b for item in items if isinstance(item, slice) for b in (item.start, item.stop))
    is_local = any(isinstance(as_local(value), LocalTensor) for value in (x, *items, *bounds))
    for item in _with_all_axes(x, items):
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            length, reader = _slice_reader(x, len(readers), item, len(shape), is_local)
            shape.append(length)
            readers.append(reader)
        else:
            if picked is None:
                picked = slice(len(shape), len(shape) + len(picked_shape))
                shape += picked_shape
            readers.append(_position_reader(x, len(readers), item, picked))
    name = x.name if x.name.endswith("_slice") else f"{x.name}_slice"
    return compute(shape, lambda *i: x[tuple(reader(i) for reader in readers)], name)


def _is_array(item: Any) -> bool:
    return isinstance(item, Tensor) and item.ndim > 0


def _as_item(x: Tensor, item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    role = f"An index of {x.name}"
    if isinstance(item, list | tuple | range) and not len(item):
        item = np.zeros(0, "int64")
    if isinstance(item, Tensor | np.ndarray | list | tuple | range):
        item = as_tensor(item, role)
    if _is_array(item):
        if item.dtype == "bool":
            raise TypeError(
                f"{role} is a mask, so the result's shape would depend on the data. Keep the shape "
                f"with te.if_then_else(mask, {x.name}, 0), or reduce with where=mask."
            )
        require_integers(item, role)
        return item
    return Expr(as_index(item, role))


def _with_all_axes(x: Tensor, items: list[Any]) -> list[Any]:
    ellipses = [k for k, item in enumerate(items) if item is ...]
    count = sum(item is not None for item in items) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError(f"A subscript of {x.name} may have only one `...`.")
    if count > x.ndim:
        raise IndexError(
            f"{x.name} has shape {x.shape}, so it takes at most {x.ndim} indices, but got {count}."
        )
    at = ellipses[0] if ellipses else len(items)
    return [*items[:at], *[slice(None)] * (x.ndim - count), *items[at + 1 :]]


def _position_reader(x: Tensor, axis: int, item: Tensor | Expr, picked: slice) -> Reader:
    """What moves with a loop does not wrap, so that `x[i - 1][j]` is `x[i - 1, j]`."""
    extent = x.shape[axis]
    if isinstance(item, Tensor):
        return lambda index: from_either_end(broadcast_read(item, index[picked]), extent)
    if item.node.free:
        return lambda _: _borrowed(item)
    if reads_data(item.node):
        return lambda _: from_either_end(item, extent)
    given = as_size(item)
    position = as_size(extent + given) if counts_from_end(given) else given
    if is_below(position, 0) or is_below(extent - 1, position):
        raise IndexError(f"{x.name} has shape {x.shape}, so axis {axis} has no position {given}.")
    return lambda _: position


def _slice_reader(
    x: Tensor, axis: int, item: slice, place: int, is_local: bool
) -> tuple[Size, Reader]:
    extent = x.shape[axis]
    step = 1 if item.step is None else as_integer(item.step, f"The step of a slice of {x.name}")
    if step == 0:
        raise ValueError(f"The step of a slice of {x.name} cannot be 0.")
    if not any(map(_moves, (item.start, item.stop))):
        start, step, length = slice_run(extent, item.start, item.stop, step)
    else:
        start, length = _window(x, extent, item, step)

    def read(index: Sequence[Any]) -> Any:
        position = _borrowed(as_expr(start)) + step * index[place]
        if not is_local or all(part is None for part in (item.start, item.stop, item.step)):
            return position
        # A local tensor has no bounds of its own, so a read beyond it must be one beyond x.
        return te.if_then_else(inside(index[place], length), position, -1)

    return length, read


def _window(x: Tensor, extent: Size, item: slice, step: int) -> tuple[Any, Size]:
    """The start and length of a slice such as `i : i + 3`. It is checked, not clipped."""
    first, last = (0, extent) if step > 0 else (extent - 1, -1)
    start = as_size(first if item.start is None else item.start, "A bound of a slice")
    stop = as_size(last if item.stop is None else item.stop, "A bound of a slice")
    span = as_size(stop - start if step > 0 else start - stop)
    if _moves(span):
        raise ValueError(
            f"The length of {x.name}[{start}:{stop}] varies, but a tensor has one shape. "
            f"Loop over it with te.reduce_axis(({start}, {stop}))."
        )
    return start, greatest((span + abs(step) - 1) // abs(step), 0)


def _moves(bound: Any) -> bool:
    if bound is None or isinstance(bound, numbers.Integral):
        return False
    node = as_index(bound, "A bound of a slice")
    return bool(node.free) or reads_data(node)


def _borrowed(position: Expr) -> Expr:
    borrow(outer_indices(position))
    return position
