"""Compute in a loop what only that loop reads, one step's worth at a time.

    g[t, i] = 0;  g[t, p[r]] += dy[t, r]               for t: d[t, i] = d[t + 1, i] * a[i]
    for t: d[t, i] = g[t, i] + d[t + 1, i] * a[i]             d[t, p[r]] += dy[t, r]

The right is what the left becomes: a tensor of zeros that is only added goes altogether.
"""

from collections.abc import Sequence
from dataclasses import replace

from lowering.checks import is_schedulable
from lowering.schedule.context import Context
from lowering.schedule.loops.fuse_consumers import fuse_consumers
from lowering.schedule.loops.histories import Histories
from lowering.schedule.loops.steps import (
    apart_from,
    at_step,
    past_dimension,
    renamed,
    solved_axis,
    unhidden,
    with_index,
)
from te.core.nodes import TRUE, is_const, load
from te.index.domains import estimated_length, estimated_points
from te.ir.graph import readers_of, writers_of
from te.ir.loops import Loop, flattened, stages_in, structured
from te.ir.stages import Clock, Nest, Stage
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size
from te.transforms.inline import is_definition

_MAX_GUARDED_RATIO = 2  # of the points tested at each step to the elements of one step


def fuse_into_loops(stages: Sequence[Stage], context: Context) -> list[Stage]:
    """Later loops choose first, so that what a gradient needs is not stored by the forward loop."""
    stages = [unhidden(s, s.time_axes) if isinstance(s, Nest) and s.clocks else s for s in stages]
    histories, items = Histories(stages, context), structured(stages)
    for clock in [item.clock for item in reversed(items) if isinstance(item, Loop)]:
        if not clock.settles:
            place, loop = _find(items, clock)
            items[place:] = fuse_consumers(loop, items[place + 1 :], histories)
            place, loop = _find(items, clock)
            items[: place + 1] = _sunk(items[:place], loop, items[place + 1 :], histories)
    return flattened(items)


def _find(items: Sequence[Stage | Loop], clock: Clock) -> tuple[int, Loop]:
    return next((k, x) for k, x in enumerate(items) if isinstance(x, Loop) and x.clock is clock)


def _sunk(
    earlier: Sequence[Stage | Loop], loop: Loop, later: Sequence[Stage | Loop], histories: Histories
) -> list[Stage | Loop]:
    used_outside = {t for stage in flattened(later) for t in stage.reads + stage.outputs}
    needed = {tensor for stage in loop.stages for tensor in stage.reads}
    kept: list[Stage | Loop] = []
    for item in reversed(earlier):
        inner = None
        if isinstance(item, Nest) and needed.issuperset(item.outputs) and is_schedulable(item):
            is_own = used_outside.isdisjoint(item.outputs)
            if is_own and all(histories.is_large(tensor, loop) for tensor in item.outputs):
                is_better_outside = histories.is_better_outside(item, item.outputs, loop)
                inner = None if is_better_outside else produced_in_step(item, loop)
        if inner:
            loop = Loop((inner, *loop.stages))
            needed.update(inner.reads)
        else:
            kept.append(item)
            used_outside.update(t for stage in stages_in(item) for t in stage.reads + stage.outputs)
    return [*kept[::-1], _without_zeros(loop, used_outside | histories.results)]


def produced_in_step(nest: Nest, loop: Loop) -> Nest | None:
    """The part of `nest` that writes the present step's slice of each of its tensors."""
    nest = apart_from(nest, loop)
    found = {tensor: past_dimension(tensor, loop) for tensor in nest.outputs}
    dimensions = {tensor: d for tensor, d in found.items() if d is not None}
    if any(d is None or loop.time_dimensions.get(tensor, d) != d for tensor, d in found.items()):
        return None
    anchor, *others = {write.index[dimensions[write.tensor]] for write in nest.writes}
    if others or not anchor.free.issubset(nest.shared_loops):
        return None
    if solved_axis(nest, anchor) is None and anchor.free:
        step_size = max(map(estimated_size, nest.outputs)) / max(estimated_length(loop.time), 1)
        if max(estimated_points(w.axes) for w in nest.writes) > _MAX_GUARDED_RATIO * step_size:
            return None
    writes = (
        replace(write, index=with_index(write.index, dimensions[write.tensor], loop.time))
        for write in nest.writes
    )
    return at_step(nest.with_writes(writes), anchor, loop)


def _without_zeros(loop: Loop, used_outside: set[Tensor]) -> Loop:
    stages = list(loop.stages)
    for tensor, (fill, *scatters) in writers_of(stages).items():
        if tensor in used_outside or not scatters or not _is_zeros(fill):
            continue
        reader, *others = readers_of(stages).get(tensor, [fill])
        if others or not isinstance(reader, Nest) or reader.clocks != fill.clocks:
            continue
        write, *siblings = reader.writes
        term = load(tensor, write.index) if write.tensor.extents == tensor.extents else None
        if siblings or write.value.op != "add" or term not in write.value.args:
            continue
        (rest,) = [arg for arg in write.value.args if arg is not term] or [write.value]
        total = reader.with_writes([replace(write, value=rest)])
        is_plain = is_definition(write, reader) and write.guard is TRUE
        if not is_plain or total.reads_tensor(tensor) or write.tensor.dtype != tensor.dtype:
            continue
        if not all(s in stages and _is_early_sum(s, stages, reader) for s in scatters):
            continue
        place = stages.index(reader)
        stages[place : place + 1] = [total, *(renamed(s, {tensor: write.tensor}) for s in scatters)]
        stages = [stage for stage in stages if stage is not fill and stage not in scatters]
    return Loop(tuple(stages))


def _is_zeros(stage: Stage) -> bool:
    if not isinstance(stage, Nest) or len(stage.writes) > 1 or len(stage.clocks) > 1:
        return False
    return is_definition(stage.writes[0], stage) and is_const(stage.writes[0].value, 0)


def _is_early_sum(stage: Stage, body: list[Stage], reader: Stage) -> bool:
    """Whether it only adds to one tensor, in this loop itself and ahead of `reader`."""
    is_sum = isinstance(stage, Nest) and [write.combine for write in stage.writes] == ["sum"]
    return is_sum and stage.clocks == reader.clocks and body.index(stage) < body.index(reader)
