"""The body of a kernel: a block for each nest, and memory for as long as each tensor is needed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lowering.ir.loops import (
    Allocate,
    Body,
    Call,
    For,
    Free,
    StageBody,
    Statement,
    descendants,
    tensors_in,
)
from lowering.ir.safe_loads import guard_loads
from lowering.ir.schedule_tree import Loop, ScheduledNest, ScheduleNode
from lowering.statements.builder import NestBuilder
from te.core.nodes import Node
from te.ir.stages import RoutineCall
from te.ir.tensor import Tensor


def statements(items: Iterable[ScheduleNode], fuse: bool, outer: tuple[Node, ...] = ()) -> Body:
    """`fuse` lets a sum take its products unrounded."""
    body: list[Statement] = []
    for item in items:
        if isinstance(item, Loop):
            inner = statements(item.body, fuse, (*outer, item.axis))
            body.append(For(item.axis, inner, item.reverse, item.parallel, item.scratch))
        elif isinstance(item, RoutineCall):
            body.append(_call(item))
        else:
            assert isinstance(item, ScheduledNest)
            nest = item.nest.map(guard_loads)
            if nest.writes:
                body.append(
                    StageBody(item.comment, NestBuilder(nest.writes, outer, fuse).statements())
                )
    return tuple(body)


def _call(call: RoutineCall) -> Statement:
    operands, results = (
        tuple((n.data, n.args) for n in ns) for ns in (call.operands, call.results)
    )
    statement: Statement = Call(call.routine, operands, results, call.parameters)
    for axis in reversed(call.axes):
        statement = For(axis, (statement,))
    return statement


def allocate_buffers(body: Body, given: Sequence[Tensor]) -> Body:
    """Allocate each other tensor just before its first use, and free it after its last."""
    loops = (statement for statement in descendants(body) if isinstance(statement, For))
    provided = {*given, *(tensor for loop in loops for tensor in loop.scratch)}
    uses = [[t for t in tensors_in([statement]) if t not in provided] for statement in body]
    last = {tensor: position for position, used in enumerate(uses) for tensor in used}
    result: list[Statement] = []
    live: set[Tensor] = set()
    for position, (statement, used) in enumerate(zip(body, uses, strict=True)):
        if isinstance(statement, For):
            touched = tensors_in([statement])
            statement = replace(
                statement, scratch=tuple(t for t in statement.scratch if t in touched)
            )
        result += [*(Allocate(tensor) for tensor in used if tensor not in live), statement]
        result += [Free(tensor) for tensor in used if last[tensor] == position]
        live.update(used)
    return tuple(result)
