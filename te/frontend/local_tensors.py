"""Tensors that depend on an index of the body that they are made in.

    te.compute((n, m), lambda i, j: ((a[i] - b[j]) ** 2).sum())
is
    t[i, j] = sum((a[i, r] - b[j, r]) ** 2 for r < 3)

`a[i]` has no storage, and nor has what is computed from it. Each is a formula, which a read writes
out. So no pass ever meets one.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from te.core.nodes import Node, in_order, substitute
from te.ir.expr import Expr
from te.ir.scope import is_open
from te.ir.tensor import Tensor

_borrowed: ContextVar[set[Node] | None] = ContextVar("borrowed indices", default=None)


def outer_indices(expr: Expr, own: Iterable[Node] = ()) -> set[Node]:
    """The step of a loop is not among them, since whole tensors may depend on that."""
    free = {var for node in expr.nodes for var in node.free}
    return {var for var in free.difference(own) if not is_open(var)}


@contextmanager
def borrowing() -> Iterator[set[Node]]:
    """Collects the indices of enclosing bodies that one body uses on purpose."""
    found: set[Node] = set()
    token = _borrowed.set(found)
    try:
        yield found
    finally:
        _borrowed.reset(token)


def borrow(indices: Iterable[Node]) -> None:
    if (found := _borrowed.get()) is not None:
        found.update(indices)


class LocalTensor(Tensor):
    def __init__(self, name: str, axes: Sequence[Node], value: Expr) -> None:
        extents, names = [axis.args[1] for axis in axes], [axis.data.name for axis in axes]
        super().__init__(name, extents, value.stored_dtype, names)
        self._axes, self._value, self._outer = axes, value, outer_indices(value, axes)

    def _element(self, index: list[Node]) -> Expr:
        borrow(self._outer)
        values = dict(zip(self._axes, index, strict=True))
        return self._value.with_nodes(substitute(self._value.nodes, values))

    def _refuse(self) -> NoReturn:
        index = in_order(self._outer)[0] if self._outer else "an index"
        raise ValueError(
            f"{self.name} depends on {index}, so it exists only in the body that has {index}, and "
            "cannot be stored or sorted. Read it there, or apply this to the whole tensor first."
        )

    stages = property(_refuse, lambda self, _: None)


def as_local(value: Any) -> Any:
    """An element that depends on an index becomes a tensor of rank 0. All else stays."""
    is_local = isinstance(value, Expr) and outer_indices(value)
    return LocalTensor("element", (), value) if is_local else value
