"""Compute a cheap value of one loop again in another, rather than keep its history.

for t:                 k[t] = sin(s[t - 1]);  s[t] = s[t - 1] + k[t] * k[t]
for t, last to first:  d[t] = d[t + 1] * k[t]       becomes      k2[t] = sin(s[t - 1]);  d[t] = ...
"""

from collections.abc import Sequence
from dataclasses import replace

from lowering.schedule.context import Context
from lowering.schedule.loops.histories import Histories
from lowering.schedule.loops.sink_producers import produced_in_step
from lowering.schedule.loops.steps import renamed
from te.core.nodes import TRUE, variable
from te.core.reductions import with_ordered_reductions
from te.ir.graph import prune, readers_of, writers_of, writes_to
from te.ir.loops import Loop, flattened, structured
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size, work
from te.transforms.inline import is_definition
from te.transforms.materialise import MAX_RECOMPUTED_INSTRUCTIONS


def recompute_in_loops(stages: Sequence[Stage], context: Context) -> list[Stage]:
    items = structured(stages)
    loops = [item for item in items if isinstance(item, Loop)]
    if len(loops) < 2:
        return list(stages)
    planner = _Planner(stages, loops, Histories(stages, context))
    again = [planner.loop(x) if isinstance(x, Loop) and not x.clock.settles else x for x in items]
    return prune([planner.in_order(stage) for stage in flattened(again)], context.results)


class _Planner:
    def __init__(self, stages: Sequence[Stage], loops: list[Loop], histories: Histories) -> None:
        self._writers, self._readers = writers_of(stages), readers_of(stages)
        self._carried = {tensor for loop in loops for tensor in loop.carried}
        self._histories, self._copied = histories, set[Tensor]()

    def loop(self, loop: Loop) -> Loop:
        queue = [tensor for stage in loop.stages for tensor in stage.reads]
        read, seen = set(queue), set(loop.time_dimensions)
        while queue:  # the latest first, so that all the readers of each are in the loop by then
            queue.sort(key=lambda tensor: tensor.serial)
            tensor = queue.pop()
            if tensor in seen:
                continue
            seen.add(tensor)
            nest = self._cheap_definition(tensor, loop)
            if (
                nest
                and self._stores_less(nest, loop, read)
                and (inner := produced_in_step(nest, loop))
            ):
                own = {tensor: tensor.like()}
                loop = Loop(tuple(renamed(stage, own) for stage in (inner, *loop.stages)))
                self._copied.update((tensor, own[tensor]))
                queue += nest.reads
                read.update(nest.reads)
        return loop

    def in_order(self, stage: Stage) -> Stage:
        """Both copies of a sum must have the same bits."""
        if self._copied.isdisjoint(stage.outputs) or not isinstance(stage, Nest):
            return stage
        return stage.with_writes(
            replace(w, value=with_ordered_reductions(w.value)) for w in stage.writes
        )

    def _cheap_definition(self, tensor: Tensor, loop: Loop) -> Nest | None:
        """As a stage outside any loop."""
        if tensor not in self._writers:
            return None
        stage, *others = self._writers[tensor]
        if others or not isinstance(stage, Nest) or len(stage.clocks) > 1:
            return None
        if tensor in self._carried or not self._histories.is_large(tensor, loop):
            return None
        (write, *more), is_in_loops = (
            writes_to(tensor, [stage]),
            all(s.clocks for s in self._readers[tensor]),
        )
        if more or not is_in_loops or not is_definition(write, stage) or write.guard is not TRUE:
            return None
        steps = {
            axis: variable(axis.data.name, axis.args[0], axis.args[1]) for axis in stage.time_axes
        }
        nest = Nest((write,)).inside(stage.time_axes).substitute(steps)
        is_cheap = work(nest.writes) <= MAX_RECOMPUTED_INSTRUCTIONS * estimated_size(tensor)
        return (
            nest
            if is_cheap and not self._histories.is_better_outside(nest, [tensor], loop)
            else None
        )

    def _stores_less(self, nest: Nest, loop: Loop, read: set[Tensor]) -> bool:
        """Whether the histories that its sources would now need are no larger than its own."""
        sources = [t for t in nest.reads if t not in read and t not in self._carried]
        stepped = [t for t in sources if any(stage.clocks for stage in self._writers.get(t, ()))]
        stored = [t for t in stepped if self._cheap_definition(t, loop) is None]
        return self._histories.bytes(stored, loop) <= self._histories.bytes(nest.outputs, loop)
