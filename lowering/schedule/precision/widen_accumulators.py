"""Sum a tensor in a wider dtype where its elements take too many additions for its own.

How crowded a scatter is may be known only at the call. The stages around it may then be built
both ways, since float64 doubles the traffic of a scatter.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from lowering.ir.schedule_tree import Loop, ScheduleNode, map_nests, stages_in
from lowering.schedule.context import Context
from lowering.schedule.fusion.fuse import parallelise_nest
from lowering.schedule.precision.crowding import Crowding
from te.core import dtypes
from te.core.nodes import ONE, TRUE, ZERO, Node, load, rewrite, variable, with_args
from te.core.primitives import apply, cast, conjoin
from te.index.simplify import simplify
from te.ir.stages import Nest, RoutineCall, Write, assign, axes_for, common_prefix
from te.ir.tensor import Tensor

Schedule = Callable[[Nest], list[ScheduleNode]]


def widen_accumulators(items: Sequence[ScheduleNode], context: Context) -> list[ScheduleNode]:
    results, both_ways = set(context.results), context.target is not None
    schedule = partial(parallelise_nest, target=context.target)
    crowding = Crowding({t for stage in stages_in(items) for t in stage.outputs}, context.target)
    room: dict[Tensor, Node] = {}
    started: dict[Tensor, tuple[Node, ...]] = {}  # the loops that set it afresh

    def note(nest: Nest, outer: tuple[Node, ...]) -> list[ScheduleNode]:
        for write in nest.writes:
            tensor = write.tensor
            if write.combine == "set":
                started[tensor] = outer
            elif write.combine == "sum" and dtypes.computed_as(tensor.dtype) == "float32":
                fresh = len(common_prefix([outer, started.get(tensor, ())]))
                enough = crowding.has_room(write, outer, fresh)
                room[tensor] = conjoin([room.get(tensor, TRUE), enough])
        return []

    map_nests(items, note)
    unsure = [t for t in room if both_ways and room[t].op != "const" and t.dtype == "float32"]
    wider = {t: "float32" for t in room if dtypes.is_narrow_float(t.dtype)}
    wider |= {t: "float64" for t in room if room[t] is not TRUE and t not in unsure}
    items = _widened(items, wider, results, schedule)
    users = [
        position
        for position, item in enumerate(items if unsure else ())
        if any(not set(unsure).isdisjoint(s.reads + s.outputs) for s in stages_in([item]))
    ]
    if not users:
        return items
    before, span, after = items[: users[0]], items[users[0] : users[-1] + 1], items[users[-1] + 1 :]
    roomy = conjoin(room[tensor] for tensor in unsure)
    wide = _widened(span, dict.fromkeys(unsure, "float64"), results, schedule)
    counting = [item for nest in crowding.nests_for(roomy) for item in schedule(nest)]
    return [*before, *counting, _when(roomy, span), _when(apply("not", roomy), wide), *after]


def _when(condition: Node, items: Sequence[ScheduleNode]) -> Loop:
    return Loop(simplify(variable("once", 0, apply("select", condition, ONE, ZERO))), tuple(items))


def _widened(
    items: Sequence[ScheduleNode],
    dtypes: dict[Tensor, str],
    results: set[Tensor],
    schedule: Schedule,
) -> list[ScheduleNode]:
    wide = {tensor: tensor.like(f"{tensor.name}_wide", dtype) for tensor, dtype in dtypes.items()}

    def rounded(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "load" and old.data in wide:
            return cast(load(wide[old.data], args), old.data.dtype)
        return with_args(old, args)

    def narrowed(read: Node, outer: tuple[Node, ...]) -> Nest:
        """A routine takes its own dtype, so the block that it reads is rounded just before."""
        rest = axes_for(read.data)[len(read.args) :]
        index = read.args + rest
        return Nest((Write(read.data, outer + rest, index, load(wide[read.data], index)),))

    def widened(item: ScheduleNode) -> list[ScheduleNode]:
        if isinstance(item, Loop):
            scratch = tuple(wide.get(tensor, tensor) for tensor in item.scratch)
            body = tuple(part for inner in item.body for part in widened(inner))
            return [replace(item, body=body, scratch=scratch)]
        if isinstance(item, RoutineCall):
            return [*(narrowed(read, item.axes) for read in item.loads if read.data in wide), item]
        if not isinstance(item, Nest) or wide.keys().isdisjoint(item.reads + item.outputs):
            return [item]
        nest = item.map(lambda nodes: rewrite(nodes, rounded))
        writes = (
            replace(write, tensor=wide.get(write.tensor, write.tensor)) for write in nest.writes
        )
        return [nest.with_writes(writes)]

    last = {t: item for item in items for stage in stages_in([item]) for t in stage.outputs}
    result = []
    for item in items:
        result += widened(item)
        for tensor in (t for t in wide if t in results and last[t] is item):
            result += schedule(assign(tensor, partial(load, wide[tensor])))
    return result
