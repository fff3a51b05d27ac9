"""What a caller must know of a program, in plain values that JSON can hold.

A size expression is an integer, the name of a size, or a list of an operation, its dtype and its
operands: `n - 1` is `["sub", "int64", "n", 1]`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from lowering.ir.loops import For, Program, descendants
from lowering.ir.printer import names_in
from te.core import dtypes
from te.core.nodes import TRUE, ZERO, Node, const, make, reads_data, size, walk
from te.ir.graph import is_run_time_size
from te.ir.naming import TensorNames
from te.ir.stages import Check
from te.ir.tensor import Tensor

SizeExpression = int | str | list[Any]


def size_expression(node: Node) -> SizeExpression:
    if node.op == "size" or (node.op == "const" and node.dtype == dtypes.INDEX):
        leaf: int | str = node.data
        return leaf
    if node.op == "const":
        return [node.op, node.dtype, node.data]
    return [node.op, node.dtype, *map(size_expression, node.args)]


def size_node(expression: SizeExpression) -> Node:
    if not isinstance(expression, list):
        return size(expression) if isinstance(expression, str) else const(expression)
    op, dtype, *operands = expression
    if op == "const":
        return const(operands[0], dtype)
    return make(op, tuple(map(size_node, operands)), dtype)


class Buffer(NamedTuple):
    name: str
    dtype: str
    shape: Sequence[SizeExpression]

    def placeholder(self) -> Tensor:
        return Tensor(self.name, [size_node(extent) for extent in self.shape], self.dtype)


class CheckMessage(NamedTuple):
    """The words of a `Check`. An axis that its index does not depend on has no name here."""

    access: str
    target: str
    dimension: int
    site: str
    axes: Sequence[str | None]

    def error(self, value: int, extent: int, *at: int) -> Exception:
        values = zip(self.axes, at, strict=False)
        point = ", ".join(f"{axis}={i}" for axis, i in values if axis is not None)
        check = Check((), TRUE, ZERO, ZERO, self.access, self.target, self.dimension, self.site)
        return check.error(value, extent, point and f" at {point}")


class Signature(NamedTuple):
    """A kernel's buffers are its `inputs`, `constants` and `results`, in that order.

    `results` has the outputs, and then the length of each output that `trimmed` numbers. `declared`
    are the graph's tensors whose extents could be negative. A call may start threads only if one
    of the conditions in `threaded` holds.
    """

    inputs: Sequence[Buffer]
    constants: Sequence[Buffer]
    results: Sequence[Buffer]
    scratch: Sequence[Buffer]
    declared: Sequence[Buffer]
    checks: Sequence[CheckMessage]
    sizes: Sequence[str]
    trimmed: Sequence[int]
    threaded: Sequence[SizeExpression]

    @property
    def outputs(self) -> Sequence[Buffer]:
        return self.results[: len(self.results) - len(self.trimmed)]

    def with_complex(self, places: Iterable[int]) -> Signature:
        """Those at `places`, among the inputs and then the results, hold complex numbers."""
        buffers, count = [*self.inputs, *self.results], len(self.inputs)
        for place in places:
            name, dtype, shape = buffers[place]
            buffers[place] = Buffer(name, dtypes.complex_of(dtype), shape[:-1])
        return self._replace(inputs=buffers[:count], results=buffers[count:])

    @classmethod
    def of(cls, program: Program) -> Signature:
        conditions = [s.parallel for s in descendants(program.body) if isinstance(s, For)]
        threaded = [c if _is_known_at_call(c) else TRUE for c in conditions if c is not None]
        buffers = functools.partial(_buffers, names_in(program))
        return cls(
            buffers(program.inputs),
            buffers(program.constants),
            buffers(program.results),
            buffers(program.scratch),
            buffers(t for t in program.tensors if not all(map(_is_count, t.extents))),
            [_message(check) for check in program.checks],
            list(program.sizes),
            [k for k, tensor in enumerate(program.outputs) if tensor.length is not None],
            [size_expression(condition) for condition in dict.fromkeys(threaded)],
        )

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> Signature:
        """JSON gives each named tuple back as a list."""
        *groups, checks, sizes, trimmed, threaded = fields
        inputs, constants, results, scratch, declared = ([Buffer(*b) for b in g] for g in groups)
        messages = [CheckMessage(*check) for check in checks]
        return cls(
            inputs, constants, results, scratch, declared, messages, sizes, trimmed, threaded
        )


def _is_known_at_call(node: Node) -> bool:
    sizes = (part.data for part in walk([node]) if part.op == "size")
    return not (node.free or reads_data(node) or any(map(is_run_time_size, sizes)))


def _is_count(extent: Node) -> bool:
    return extent.op == "size" or (extent.op == "const" and extent.data >= 0)


def _buffers(names: TensorNames, tensors: Iterable[Tensor]) -> list[Buffer]:
    return [Buffer(names.tensor(t), t.dtype, [*map(size_expression, t.extents)]) for t in tensors]


def _message(check: Check) -> CheckMessage:
    axes = [str(axis) if axis in check.index.free else None for axis in check.axes]
    return CheckMessage(check.access, check.target, check.dimension, check.site, axes)
