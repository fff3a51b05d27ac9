"""Tell which statements can share one C function, without spelling them.

    y[i] = x[i] + x[i + 1]    and    b[j] = a[j] + a[j + 1]

have equal keys, if their shapes and dtypes agree, and the operands (y, i, x) and (b, j, a).
"""

import dataclasses
from collections.abc import Collection, Hashable

from lowering.backends.c.streams import Hints
from lowering.ir.loops import Fail, For, StageBody, Statement, storage
from te.core.nodes import Label, Node, walk
from te.ir.tensor import Tensor

Operand = Tensor | Label | Node  # an array, a loop variable or a size


class Structure:
    """`key` has all that decides the C of a statement, but for names and comments.

    `operands` numbers what it refers to, and its checks are counted from `first_check`.
    """

    def __init__(self, statement: Statement, outer: Collection[Label], hints: Hints) -> None:
        self.operands: dict[Operand, int] = {}
        self.first_check: int | None = None
        self._outer, self._hints = outer, hints
        self._numbers: dict[Node | Tensor, int] = {}
        self._records: list[Hashable] = []
        self.key: Hashable = (self._encode(statement), tuple(self._records))

    def _encode(self, value: object) -> Hashable:
        if isinstance(value, Node):
            return self._node(value)
        if isinstance(value, tuple | list):
            return tuple([self._encode(item) for item in value])
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, StageBody):
            return self._encode(value.body)
        if isinstance(value, Fail):
            if self.first_check is None:
                self.first_check = value.number
            return "Fail", value.number - self.first_check, self._encode(value.details)
        if isinstance(value, Statement):
            parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
            if isinstance(value, For):
                parts.append(self._hints.get(id(value), ()))
            return type(value).__name__, self._encode(parts)
        return value

    def _node(self, root: Node) -> int:
        numbers = self._numbers
        if root not in numbers:
            for node in walk([root], lambda node: node not in numbers):
                if node not in numbers:
                    args = [numbers[arg] for arg in node.args]
                    self._add(node, (node.op, node.dtype, self._data(node), *args))
        return numbers[root]

    def _data(self, node: Node) -> Hashable:
        data: Hashable = node.data
        if isinstance(data, Tensor):
            return self._tensor(data)
        if isinstance(data, Label):
            return self._operand(data), data.role, data in self._outer
        if node.op == "size":
            return self._operand(node)
        return node if node.op == "const" else data  # as numbers, 0.0 and -0.0 are equal

    def _tensor(self, tensor: Tensor) -> int:
        if tensor not in self._numbers:
            extents = self._encode(tensor.extents)
            self._add(tensor, ("Tensor", self._operand(storage(tensor)), tensor.dtype, extents))
        return self._numbers[tensor]

    def _operand(self, operand: Operand) -> int:
        return self.operands.setdefault(operand, len(self.operands))

    def _add(self, item: Node | Tensor, record: Hashable) -> None:
        self._numbers[item] = len(self._records)
        self._records.append(record)
