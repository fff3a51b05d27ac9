"""Operators that move elements by their positions alone."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import te
from autodiff.runtime.frameworks.torch.aten.table import (
    Result,
    as_dtype,
    axis_in,
    rule,
)
from te import ops
from te.core import dtypes
from te.frontend.broadcasting import broadcast_read
from te.ir.expr import as_expr
from te.ir.tensor import Tensor
from te.ops.indexing import (
    Index,
    Size,
    as_size,
    greatest,
    inserted,
    inside,
    is_below,
    replaced,
    without,
)
from te.ops.reshaping import reshaped

_BEYOND_ANY_AXIS = 2**60


@rule("alias clone lift_fresh lift_fresh_copy _conj_physical _lazy_clone prims.view_of")
def _same(out: Result, x: Tensor) -> Tensor:
    return x


@rule("detach")
def _detach(out: Result, x: Tensor) -> Tensor:
    return out.of(lambda *i: te.stop_gradient(x[i])) if dtypes.is_float(x.dtype) else x


@rule("view.default _unsafe_view _reshape_alias squeeze unsqueeze")
@rule("prims.squeeze prims.split_dim prims.collapse_view prims.reshape")
def _reshape(out: Result, x: Tensor, *_: Any) -> Tensor:
    return x if x.shape == out.shape else reshaped(x, out.shape, out.name)


@rule("expand")
def _expand(out: Result, x: Tensor, *_: Any, implicit: bool = False) -> Tensor:
    return x if x.shape == out.shape else out.of(lambda *i: broadcast_read(x, i))


@rule("prims.broadcast_in_dim")
def _broadcast(out: Result, x: Tensor, shape: Any, dims: Sequence[int]) -> Tensor:
    return out.of(lambda *i: broadcast_read(x, [i[dim] for dim in dims]))


@rule("permute prims.transpose")
def _permute(out: Result, x: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.transpose(x, dims) if x.ndim > 1 else x


@rule("transpose.int t")
def _transpose(out: Result, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    order, (a, b) = list(range(x.ndim)), (axis_in(x, dim) for dim in (first, second))
    return _permute(out, x, [b if k == a else a if k == b else k for k in order])


def _position(index: Size, extent: Size) -> Size:
    return as_size(te.if_then_else(as_expr(index) < 0, index + extent, index))


def _slice_start(start: Size | None, extent: Size) -> Size:
    """Past the end it does not matter, as the slice is empty."""
    if start is None or (isinstance(start, int) and abs(start) > _BEYOND_ANY_AXIS):
        return 0
    if is_below(start, 0):
        return as_size(te.max(start + extent, 0))
    return as_size(te.if_then_else(as_expr(start) < 0, te.max(start + extent, 0), start))


def _from(out: Result, x: Tensor, axis: int, start: Size, step: Size = 1) -> Tensor:
    return out.of(lambda *i: x[replaced(i, axis, start + step * i[axis])])


@rule("slice.Tensor")
def _slice(out: Result, x: Tensor, dim: int, start: Any, end: Any, step: Size) -> Tensor:
    axis = axis_in(x, dim)
    if x.shape == out.shape:
        return x
    return _from(out, x, axis, _slice_start(start, x.shape[axis]), step)


@rule("narrow narrow_copy")
def _narrow(out: Result, x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    return _from(out, x, axis_in(x, dim), _position(start, x.shape[dim]))


@rule("select.int")
def _select(out: Result, x: Tensor, dim: int, index: Size) -> Tensor:
    axis = axis_in(x, dim)
    return out.of(lambda *i: x[inserted(i, axis, _position(index, x.shape[axis]))])


@rule("unbind.int")
def _unbind(outs: list[Result], x: Tensor, dim: int) -> list[Any]:
    return [lambda k=k: _select(outs[k], x, dim, k) for k in range(len(outs))]


@rule("split.Tensor split_with_sizes unsafe_split unsafe_split_with_sizes")
def _split(outs: list[Result], x: Tensor, sizes: Any, dim: int) -> list[Any]:
    axis = axis_in(x, dim)
    starts = list(itertools.accumulate((out.shape[axis] for out in outs), initial=0))
    return [lambda k=k: _from(outs[k], x, axis, starts[k]) for k in range(len(outs))]


def _diagonal_index(index: Index, offset: int, first: int, second: int) -> Index:
    """From an index into the diagonals to one into the matrices."""
    *rest, k = index
    for axis, i in sorted({first: k + max(-offset, 0), second: k + max(offset, 0)}.items()):
        rest.insert(axis, i)
    return tuple(rest)


@rule("diagonal.default")
def _diagonal(out: Result, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    return out.of(lambda *i: x[_diagonal_index(i, offset, axis_in(x, dim1), axis_in(x, dim2))])


@rule("unfold")
def _unfold(out: Result, x: Tensor, dim: int, size: Size, step: Size) -> Tensor:
    if not x.ndim:
        return out.of(lambda *i: x[()])
    axis = axis_in(x, dim)
    return out.of(lambda *i: x[replaced(i[:-1], axis, step * i[axis] + i[-1])])


def _patched(
    out: Result, x: Tensor | None, patch: Tensor, find: Callable[[Index], tuple[Any, Index]]
) -> Tensor:
    """x, or zeros, but for where `find` says that an index is in `patch`, and where in it."""

    def element(*index: Any) -> Any:
        is_in, at = find(index)
        return te.if_then_else(is_in, patch[at].astype(out.dtype), 0 if x is None else x[index])

    return out.of(element)


@rule("slice_scatter")
def _slice_scatter(
    out: Result, x: Tensor | None, patch: Tensor, dim: int, start: Any, end: Any, step: Size
) -> Tensor:
    axis = axis_in(out, dim)
    first = _slice_start(start, out.shape[axis])

    def find(index: Index) -> tuple[Any, Index]:
        place, rest = divmod(index[axis] - first, step)
        return inside(place, patch.shape[axis]) & (rest == 0), replaced(index, axis, place)

    return _patched(out, x, patch, find)


@rule("select_scatter")
def _select_scatter(out: Result, x: Tensor | None, patch: Tensor, dim: int, index: Size) -> Tensor:
    axis = axis_in(out, dim)
    place = _position(index, out.shape[axis])
    return _patched(out, x, patch, lambda i: (i[axis] == place, replaced(i, axis)))


@rule("diagonal_scatter")
def _diagonal_scatter(
    out: Result, x: Tensor | None, patch: Tensor, offset: int, dim1: int, dim2: int
) -> Tensor:
    rows, columns = axis_in(out, dim1), axis_in(out, dim2)

    def find(i: Index) -> tuple[Any, Index]:
        along = i[rows] if offset >= 0 else i[columns]
        return i[columns] - i[rows] == offset, (*without(i, [rows, columns]), along)

    return _patched(out, x, patch, find)


rule("diag_embed")(lambda out, x, *place: _diagonal_scatter(out, None, x, *place))
rule("slice_backward")(lambda out, head, _, *place: _slice_scatter(out, None, head, *place))
rule("select_backward")(lambda out, head, _, *place: _select_scatter(out, None, head, *place))
rule("diagonal_backward")(lambda out, head, _, *place: _diagonal_scatter(out, None, head, *place))
rule("tril")(lambda out, x, k: _patched(out, None, x, lambda i: (i[-1] - i[-2] <= k, i)))
rule("triu")(lambda out, x, k: _patched(out, None, x, lambda i: (i[-1] - i[-2] >= k, i)))


@rule("cat")
def _cat(out: Result, tensors: Sequence[Tensor], dim: int) -> Tensor:
    """A vector of no elements may stand among tensors of any rank."""
    parts = [as_dtype(x, out.dtype) for x in tensors if 0 not in x.shape]
    return ops.concatenate(parts, dim) if parts else out.of(lambda *i: 0)


@rule("stack")
def _stack(out: Result, tensors: Sequence[Tensor], dim: int) -> Tensor:
    return ops.stack([as_dtype(x, out.dtype) for x in tensors], dim)


@rule("flip prims.rev")
def _flip(out: Result, x: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.flip(x, dims) if x.ndim and dims else x


@rule("roll")
def _roll(out: Result, x: Tensor, shifts: Sequence[Size], dims: Sequence[int]) -> Tensor:
    return ops.roll(x, shifts, dims or None) if x.ndim else x


@rule("repeat")
def _repeat(out: Result, x: Tensor, counts: Sequence[Size]) -> Tensor:
    return ops.tile(x, counts)


def _widths(x: Tensor, pads: Sequence[Size]) -> list[tuple[Size, Size]]:
    """PyTorch lists them from the last axis."""
    pairs = list(zip(pads[::2], pads[1::2], strict=True))
    return [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]


@rule("constant_pad_nd")
def _pad_constant(out: Result, x: Tensor, pads: Sequence[Size], value: Any) -> Tensor:
    """A negative width crops."""

    def element(*index: Any) -> Any:
        at = [i - before for i, (before, _) in zip(index, _widths(x, pads), strict=True)]
        filler = as_expr(value).astype(out.dtype)
        return te.if_then_else(te.all(*map(inside, at, x.shape)), x[at], filler)

    return out.of(element)


def _pad_folded(mode: str) -> Callable[..., Tensor]:
    def pad(out: Result, x: Tensor, pads: Sequence[Size]) -> Tensor:
        """A negative width crops what is padded."""
        widths = _widths(x, pads)
        if all(is_below(-1, width) for width in pads):
            return ops.pad(x, widths, mode)
        whole = ops.pad(x, [[greatest(width, 0) for width in pair] for pair in widths], mode)
        cuts = [greatest(-before, 0) for before, _ in widths]
        return out.of(lambda *index: whole[[i + cut for i, cut in zip(index, cuts, strict=True)]])

    return pad


rule("reflection_pad1d reflection_pad2d reflection_pad3d")(_pad_folded("reflect"))
rule("replication_pad1d replication_pad2d replication_pad3d")(_pad_folded("edge"))
