"""The statements of a schedule tree."""

from collections.abc import Iterable

from lowering.ir.loops import Body, Call, For, Repeat, StageBody, Statement, scratch_in, tensors_in
from lowering.ir.safe_loads import guard_loads
from lowering.ir.schedule_tree import Loop, RepeatedNode, ScheduledNest, ScheduleNode
from lowering.statements.builder import NestBuilder
from lowering.statements.records import load_records
from te.core.nodes import Node, load
from te.ir.loops import Exit
from te.ir.stages import RoutineCall
from te.ir.tensor import Tensor


def statements(items: Iterable[ScheduleNode], fuse: bool, outer: tuple[Node, ...] = ()) -> Body:
    """`fuse` lets a sum take its products unrounded."""
    made: dict[ScheduleNode, Statement] = {}
    used: dict[ScheduleNode, list[Tensor]] = {}
    for item in items:
        if isinstance(item, Loop):
            inner = statements(item.body, fuse, (*outer, item.axis))
            touched = tensors_in(inner) if item.scratch else {}
            scratch = tuple(tensor for tensor in item.scratch if tensor in touched)
            options = item.reverse, item.parallel, scratch, _goes_on(item), item.is_recurrence
            made[item] = For(item.axis, inner, *options)
        elif isinstance(item, RoutineCall):
            made[item] = _call(item)
        elif isinstance(item, RepeatedNode):
            if original := made.get(item.original):
                if item.original not in used:
                    own = set(scratch_in([original]))
                    used[item.original] = [t for t in tensors_in([original]) if t not in own]
                made[item] = _repeat(original, used[item.original], item.tensors)
        else:
            assert isinstance(item, ScheduledNest)
            if writes := item.nest.map(guard_loads).map(load_records).writes:
                made[item] = StageBody(item.comment, NestBuilder(writes, outer, fuse).statements())
    return tuple(made.values())


def _goes_on(loop: Loop) -> Node | None:
    outputs = (item.nest.outputs for item in loop.body if isinstance(item, ScheduledNest))
    return next((load(t, ()) for tensors in outputs for t in tensors if isinstance(t, Exit)), None)


def _repeat(original: Statement, used: list[Tensor], renamed: dict[Tensor, Tensor]) -> Repeat:
    """Packed copies get memory of their own, so that none stays allocated between two repeats."""
    renamed |= {tensor: tensor.like() for tensor in used if tensor not in renamed}
    return Repeat(original, {tensor: renamed[tensor] for tensor in used})


def _call(call: RoutineCall) -> Statement:
    operands, results = (
        tuple((n.data, n.args) for n in ns) for ns in (call.operands, call.results)
    )
    statement: Statement = Call(call.routine, operands, results, call.parameters)
    for axis in reversed(call.axes):
        statement = For(axis, (statement,))
    return statement
