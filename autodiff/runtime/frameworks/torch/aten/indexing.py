"""Operators that read or write at positions that are themselves data."""

from collections.abc import Callable, Sequence
from typing import Any

import te
from autodiff.runtime.frameworks.torch.aten.elementwise import element_of
from autodiff.runtime.frameworks.torch.aten.table import Result, axis_in, require, rule
from te import if_then_else as select
from te import ops
from te.core import dtypes
from te.frontend.broadcasting import broadcast_read, broadcast_shape
from te.ir.expr import Expr, as_expr
from te.ir.tensor import Tensor
from te.ops.indexing import Index, Size, flat_index, product, replaced, unravelled

Place = Callable[[Index], Index]  # from a point of a domain to an element of the indexed tensor
_REDUCTIONS = {"sum": "sum", "add": "sum", "amax": "max", "amin": "min", "mean": "mean"}


def _wrapped(position: Expr, extent: Size) -> Any:
    """A negative index counts from the end."""
    position = position.astype("int64")
    return select(position < 0, position + extent, position)


def _along(x: Tensor, dim: int, position: Callable[[Index], Any]) -> Place:
    """The same point but on one axis. Ranks 0 and 1 stand for one another here."""
    axis = axis_in(x, dim)
    return lambda point: replaced(point, axis, position(point))[: x.ndim]


def _each(index: Tensor) -> Callable[[Index], Any]:
    return lambda point: index[point[: index.ndim] or (0,) * index.ndim]


def _listed(x: Tensor, dim: int, index: Tensor) -> Callable[[Index], Any]:
    return lambda point: index[(point[axis_in(x, dim)] if point else 0,)[: index.ndim]]


@rule("gather")
def _gather(out: Result, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    require(not sparse_grad, "its gradient is sparse")
    if 0 in out.shape:
        return out.of(lambda *i: 0)
    place = _along(x, dim, _each(index))
    return out.of(lambda *i: x[place(i)])


@rule("index_select")
def _index_select(out: Result, x: Tensor, dim: int, index: Tensor) -> Tensor:
    place = _along(x, dim, _listed(x, dim, index))
    return out.of(lambda *i: x[place(i)])


@rule("take")
def _take(out: Result, x: Tensor, index: Tensor) -> Tensor:
    return ops.take(x, index)


@rule("embedding")
def _embedding(
    out: Result, table: Tensor, ids: Tensor, padding: int, by_frequency: bool, sparse: bool
) -> Tensor:
    require(not sparse and not by_frequency, "its gradient is sparse, or scaled by frequency")

    def element(*i: Any) -> Any:
        value = table[ids[i[:-1]], i[-1]]
        is_fixed = padding >= 0 and dtypes.is_float(out.dtype)
        return select(ids[i[:-1]] == padding, te.stop_gradient(value), value) if is_fixed else value

    return out.of(element)


def _advanced(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Index, Place]:
    """The shape of `x[indices]`, and where in x each of its elements is."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(all(t.dtype in ("int32", "int64") for t in given.values()), "it is indexed by a mask")
    block, axes = broadcast_shape(list(given.values())), list(given)
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0  # apart, they go to the front
    others = [extent for axis, extent in enumerate(x.shape) if axis not in given]

    def place(point: Index) -> Index:
        inner, rest = (
            point[first : first + len(block)],
            iter(point[:first] + point[first:][len(block) :]),
        )
        return tuple(
            _wrapped(broadcast_read(given[axis], inner), extent) if axis in given else next(rest)
            for axis, extent in enumerate(x.shape)
        )

    return (*others[:first], *block, *others[first:]), place


@rule("index.Tensor _unsafe_index.Tensor")
def _index(out: Result, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    _, place = _advanced(x, indices)
    return out.of(lambda *i: x[place(i)])


def _written(
    out: Result,
    x: Tensor,
    domain: Index,
    place: Place,
    value: Callable[[Index], Any],
    how: str = "set",
    includes_x: bool = True,
) -> Tensor:
    """x, with a value set in it or combined into it at each point of a domain."""
    if 0 in domain:
        return x

    def scattered(source: Callable[[Index], Any], combine: str, init: Any) -> Tensor:
        return te.scatter(
            x.shape, domain, lambda *p: (place(p), source(p)), combine, init, out.name
        )

    def typed(point: Index) -> Expr:
        return as_expr(value(point)).astype(out.dtype)

    if how in ("sum", "max", "min") and includes_x:
        return scattered(typed, how, x)
    if how != "set":
        require(how == "sum" or dtypes.is_float(out.dtype), f"it takes the {how} of integers")
        require(how in ("sum", "mean"), "PyTorch counts what it leaves out among the ties")
        total = scattered(typed, "sum", x if includes_x else None)
        count = scattered(lambda _: 1, "sum", int(includes_x))
        divisor = (lambda i: count[i]) if how == "mean" else (lambda i: 1)
        is_mean = how == "mean"
        return out.of(
            lambda *i: select(count[i] == 0, x[i], total[i] / divisor(i) if is_mean else total[i])
        )
    last = scattered(lambda point: as_expr(flat_index(point, domain)).astype("int64"), "max", -1)

    def winner(index: Index) -> Expr:
        return typed(unravelled(last[index], domain))

    if not dtypes.is_float(out.dtype):
        return out.of(lambda *i: select(last[i] < 0, x[i], winner(i)))

    def slope_alone(point: Index) -> Any:
        return select(te.isfinite(v := typed(point)), v - te.stop_gradient(v), 0)

    # The last write gives the value, but PyTorch gives the gradient to every write.
    zeros = scattered(slope_alone, "sum", None)
    return out.of(lambda *i: select(last[i] < 0, x[i], te.stop_gradient(winner(i)) + zeros[i]))


def _reduction(name: str) -> str:
    require(name in _REDUCTIONS, f"it reduces by {name}")
    return _REDUCTIONS[name]


@rule("index_put _unsafe_index_put _index_put_impl")
def _index_put(
    out: Result, x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool, *_: Any
) -> Tensor:
    mask = indices[0]
    if len(indices) == 1 and mask.dtype == "bool" and product(values.shape) == 1:

        def masked(*i: Any) -> Any:
            value = values[(0,) * values.ndim].astype(out.dtype)
            return select(mask[i[: mask.ndim]], x[i] + value if accumulate else value, x[i])

        return out.of(masked)
    domain, place = _advanced(x, indices)

    def value(point: Index) -> Expr:
        return broadcast_read(values, (0,) * values.ndim + point)

    return _written(out, x, domain, place, value, "sum" if accumulate else "set")


def _scatter_along(
    out: Result, x: Tensor, dim: int, index: Tensor, source: Any, how: str, includes_x: bool = True
) -> Tensor:
    value = _each(source) if isinstance(source, Tensor) else lambda _: source
    return _written(out, x, index.shape, _along(x, dim, _each(index)), value, how, includes_x)


rule("scatter.src scatter.value")(
    lambda out, x, dim, index, src: _scatter_along(out, x, dim, index, src, "set")
)
rule("scatter_add")(lambda out, x, dim, index, src: _scatter_along(out, x, dim, index, src, "sum"))


@rule("scatter_reduce.two")
def _scatter_reduce(out: Result, *args: Any, include_self: bool = True) -> Tensor:
    x, dim, index, source, reduce = args
    return _scatter_along(out, x, dim, index, source, _reduction(reduce), include_self)


def _slices_written(
    out: Result, x: Tensor, dim: int, index: Tensor, value: Callable[[Index], Any], *how: Any
) -> Tensor:
    domain = replaced(x.shape, axis_in(x, dim), product(index.shape))
    return _written(out, x, domain, _along(x, dim, _listed(x, dim, index)), value, *how)


@rule("index_add")
def _index_add(
    out: Result, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1
) -> Tensor:
    return _slices_written(out, x, dim, index, lambda point: _each(source)(point) * alpha, "sum")


@rule("index_copy")
def _index_copy(out: Result, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _slices_written(out, x, dim, index, _each(source))


@rule("index_reduce")
def _index_reduce(out: Result, *args: Any, include_self: bool = True) -> Tensor:
    x, dim, index, source, reduce = args
    return _slices_written(out, x, dim, index, _each(source), _reduction(reduce), include_self)


@rule("index_fill")
def _index_fill(out: Result, x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    axis, extent = axis_in(x, dim), x.shape[dim] if x.ndim else 1
    hits = te.scatter([extent], index.shape, lambda *i: (_wrapped(index[i], extent), 1), name="hit")

    def element(*i: Any) -> Any:
        filler = as_expr(element_of(value, i, out.dtype)).astype(out.dtype)
        return select(hits[i[axis] if i else 0] > 0, filler, x[i])

    return out.of(element)


@rule("put")
def _put(out: Result, x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    places, values, count = ops.ravel(index), ops.ravel(source), product(x.shape)

    def place(point: Index) -> Index:
        return unravelled(_wrapped(places[point], count), x.shape)

    how = "sum" if accumulate else "set"
    return _written(out, x, places.shape, place, lambda point: values[point], how)
