"""Arithmetic on sizes, fixed or symbolic, and on tuples of indices."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from te.core.nodes import Node
from te.frontend import define
from te.frontend.functions import if_then_else
from te.frontend.reducers import reduce_axis
from te.index.polynomial import Poly
from te.index.prover import below
from te.index.simplify import normal, simplify
from te.ir.expr import Expr, as_index, operate
from te.ir.tensor import Tensor

Size = Any  # an int, or an Expr in sizes from te.var
Index = tuple[Any, ...]


def compute(shape: Iterable[Size], element: Callable[..., Any], name: str) -> Tensor:
    """`te.compute` for exactly one result."""
    result: Tensor = define.compute(tuple(shape), element, name)
    return result


def with_index_names(names: Iterable[str], element: Callable[..., Any]) -> Callable[..., Any]:
    """`element`, which takes any number of indices, with the names to print them by."""

    def named(*index: Any) -> Any:
        return element(*index)

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    named.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return named


def _node(value: Any, role: str = "A size") -> Node:
    return simplify(as_index(value, role))


def as_size(value: Any, role: str = "A size") -> Size:
    """In normal form, so that equal sizes compare equal."""
    node = _node(value, role)
    return int(node.data) if node.op == "const" else Expr(node)


def product(sizes: Iterable[Size]) -> Size:
    return as_size(math.prod(sizes))


def least(a: Size, b: Size) -> Size:
    return as_size(operate("min", a, b))


def greatest(a: Size, b: Size) -> Size:
    return as_size(operate("max", a, b))


def ceil_div(a: Size, b: Size) -> Size:
    return as_size((a + b - 1) // b)


def is_below(a: Size, b: Size) -> bool:
    """Whether `a < b` at every value of the symbolic sizes."""
    return below(_node(a), _node(b))


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b`, if that is whole at every value of the symbolic sizes."""
    if b == 0:
        return None
    whole, rest = Poly.of(_node(a)).divide(Poly.of(_node(b)))
    return None if rest.terms else as_size(Expr(normal(whole)))


def narrowest_index_type(count: Size) -> str:
    """Narrow indices take as many lanes of a vector as floats do."""
    return "int32" if is_below(count, 2**31) else "int64"


def over(extent: Size, name: str = "r") -> Expr:
    return reduce_axis((0, extent), name)


def replaced(items: Sequence[Any], axis: int, *new: Any) -> Index:
    """`items` with the one at `axis` replaced by any number of others."""
    return (*items[:axis], *new, *items[axis + 1 :])


def inserted(items: Sequence[Any], axis: int, *new: Any) -> Index:
    return (*items[:axis], *new, *items[axis:])


def without(items: Sequence[Any], axes: Sequence[int]) -> Index:
    return tuple(item for axis, item in enumerate(items) if axis not in axes)


def flat_index(index: Sequence[Any], shape: Sequence[Size]) -> Any:
    flat: Any = 0
    for i, extent in zip(index, shape, strict=True):
        flat = flat * extent + i
    return flat


def unravelled(flat: Any, shape: Sequence[Size]) -> Index:
    """The first index is not wrapped, so a position past the end stays an error."""
    index = []
    for extent in shape[:0:-1]:
        index.append(flat % extent if extent != 0 else 0)
        flat = flat // extent if extent != 0 else flat
    return (flat, *index[::-1]) if shape else ()


def inside(index: Any, extent: Size) -> Any:
    return (index >= 0) & (index < extent)


def piecewise(index: Any, starts: Sequence[Size], piece: Callable[[int], Any]) -> Any:
    """`piece(k)` for the last k with `starts[k] <= index`, found by halving."""

    def between(first: int, end: int) -> Any:
        if end - first == 1:
            return piece(first)
        middle = (first + end) // 2
        return if_then_else(index < starts[middle], between(first, middle), between(middle, end))

    return between(0, len(starts))
