"""Tell which pieces of IR are equal but for their tensors and variables.

    y[i] = x[i] + x[i + 1]    and    b[j] = a[j] + a[j + 1]

have equal keys, if their shapes and dtypes agree, and the operands (y, i, x) and (b, j, a). Equal
layers of a network are scheduled once, and share their C functions.
"""

import dataclasses
import re
from collections.abc import Hashable
from typing import Any

from lowering.ir.loops import Reshaped, storage
from te.core.nodes import Label, Node, make, rewrite, walk, with_args
from te.ir.stages import Nest
from te.ir.tensor import Tensor

Operand = Tensor | Label | Node  # an array, a loop variable or a size


class Structure:
    """Of nodes, tensors, and tuples and dataclasses of them. `operands` numbers what they use."""

    def __init__(self, ir: object) -> None:
        self.operands: dict[Operand, int] = {}
        self._numbers: dict[Node | Tensor, int] = {}
        self._records: list[Hashable] = []
        self.key: Hashable = _Key((self.encode(ir), *self._records))

    @property
    def tensors(self) -> list[Tensor]:
        return [operand for operand in self.operands if isinstance(operand, Tensor)]

    def encode(self, value: object) -> Hashable:
        if isinstance(value, Node):
            return self._node(value)
        if isinstance(value, tuple | list):
            return tuple([self.encode(item) for item in value])
        if isinstance(value, Tensor):
            return self._tensor(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = (field for field in dataclasses.fields(value) if field.compare)
            return self.encode([type(value), *(getattr(value, field.name) for field in fields)])
        return value

    def encode_label(self, label: Label) -> Hashable:
        return self._operand(label), label.role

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
            return self.encode_label(data)
        if node.op == "size":
            return self._operand(node), data
        return node if node.op == "const" else data  # as numbers, 0.0 and -0.0 are equal

    def _tensor(self, tensor: Tensor) -> int:
        if tensor not in self._numbers:
            extents = self.encode(tensor.extents)
            kind: object = type(tensor)
            self._add(tensor, (kind, self._operand(storage(tensor)), tensor.dtype, extents))
        return self._numbers[tensor]

    def _operand(self, operand: Operand) -> int:
        return self.operands.setdefault(operand, len(self.operands))

    def _add(self, item: Node | Tensor, record: Hashable) -> None:
        self._numbers[item] = len(self._records)
        self._records.append(record)


class Renaming:
    """Turns what was made from one piece of IR into the same for an equal piece."""

    def __init__(self, first: Structure, second: Structure) -> None:
        self._new: dict[Any, Any] = dict(zip(first.operands, second.operands, strict=True))
        self._names = {
            old.name: new.name for old, new in self._new.items() if not isinstance(old, Node)
        }

    def text(self, text: str) -> str:
        """For comments and names, where it is enough to be right if names are distinct."""
        word = r"\w+?(?=(?:_packed|_phase)?\b)"
        return re.sub(word, lambda match: self._names.get(match[0], match[0]), text)

    def tensor(self, tensor: Tensor) -> Tensor:
        """One that the first piece did not use is a temporary, and gets a copy of its own."""
        if tensor not in self._new:
            if isinstance(tensor, Reshaped):
                self._new[tensor] = Reshaped(self.tensor(tensor.base), tensor.extents)
            else:
                self._new[tensor] = tensor.like(self.text(tensor.name))
        new: Tensor = self._new[tensor]
        return new

    def nest(self, nest: Nest) -> Nest:
        def rule(old: Node, args: tuple[Node, ...]) -> Node:
            if old.op == "load":
                return make(old.op, args, old.dtype, self.tensor(old.data))
            if old.op == "var":
                return make(old.op, args, old.dtype, self._new.get(old.data, old.data))
            return with_args(old, args)

        writes = nest.map(lambda nodes: rewrite(nodes, rule)).writes
        return nest.with_writes(
            dataclasses.replace(w, tensor=self.tensor(w.tensor)) for w in writes
        )


class _Key:
    """A long tuple that is hashed once."""

    def __init__(self, parts: tuple[Hashable, ...]) -> None:
        self._parts, self._hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._parts == other._parts
