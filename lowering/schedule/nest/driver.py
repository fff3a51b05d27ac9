"""Settle the loops of each nest, and place its packed copies as far out as they can go."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from lowering.checks import Fault, is_schedulable
from lowering.ir.loops import storage
from lowering.ir.schedule_tree import Loop, RepeatedNode, ScheduledNest, ScheduleNode, stages_in
from lowering.ir.structure import Renaming, Structure
from lowering.schedule.context import Context
from lowering.schedule.fusion.fuse import parallelise_nest
from lowering.schedule.nest.draft import Draft, rename_reduction_axes
from lowering.schedule.nest.layouts import with_rows_innermost
from lowering.schedule.nest.pack import Window
from lowering.schedule.nest.split_reductions import split_reduction
from lowering.schedule.precision.blocked_sums import block_long_sums
from lowering.schedule.utils.trip_counts import typical_steps
from lowering.target import Target
from te.core.nodes import walk
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor
from te.transforms.heuristics import work

_MAX_VECTOR_BODY_NODES = 3000  # more would take minutes to compile
_LAYOUT_GAIN_RATIO = 0.97


def unscheduled(nest: Nest) -> ScheduledNest:
    comment = (nest if not isinstance(nest.outputs[0], Fault) else "A check.",)
    return ScheduledNest(block_long_sums(rename_reduction_axes(nest)), comment)


@dataclass
class _Copies:
    """What packs tensors before a nest or a loop, and unpacks them after it."""

    before: list[Nest] = field(default_factory=list)
    after: list[Nest] = field(default_factory=list)


def _uses(stage: Stage) -> list[Tensor]:
    """A tensor stands once if it is read, and once for each way in which it is written."""
    if not isinstance(stage, Nest):
        return [*stage.reads, *stage.outputs]
    ways = {(write.tensor, write.combine) for write in stage.writes}
    return [*stage.reads, *(tensor for tensor, _ in ways)]


@dataclass
class _Level:
    """A loop around the nests that are being settled."""

    loop: Loop
    copies: _Copies = field(default_factory=_Copies)
    scratch: list[Tensor] = field(default_factory=list)

    @cached_property
    def _counts(self) -> tuple[Counter[Tensor], Counter[Tensor]]:
        stages = list(stages_in(self.loop.body))
        writers = Counter(tensor for stage in stages for tensor in stage.outputs)
        return writers, Counter(tensor for stage in stages for tensor in _uses(stage))

    def users(self, tensors: Iterable[Tensor]) -> tuple[tuple[bool, bool], ...]:
        """For each, whether the loop writes it, and whether it has several uses there."""
        writers, users = self._counts
        return tuple((writers[tensor] > 0, users[tensor] > 1) for tensor in tensors)

    def confines(self, window: Window) -> bool:
        """Whether the copy must stay inside this loop."""
        if any(self.loop.axis in edge.free for edge in window.starts + window.spans):
            return True
        ((is_written, is_shared),) = self.users([storage(window.tensor)])
        return is_written if window.combine is None else window.combine == "set" or is_shared


def schedule_nests(items: Sequence[ScheduleNode], context: Context) -> list[ScheduleNode]:
    scheduler, result = _NestScheduler(context.machine), list[ScheduleNode]()
    done: dict[object, tuple[list[Tensor], list[ScheduleNode]]] = {}
    for item in items:
        if not context.repeats or not all(map(is_schedulable, stages_in([item]))):
            result += scheduler.schedule_nests([item])
            continue
        structure = Structure(item)
        if structure.key in done:
            tensors, nodes = done[structure.key]
            renamed = dict(zip(tensors, structure.tensors, strict=True))
            result += [RepeatedNode(node, renamed) for node in nodes]
        else:
            done[structure.key] = structure.tensors, scheduler.schedule_nests([item])
            result += done[structure.key][1]
    return result


def _instructions(item: ScheduleNode) -> float:
    """On scalars. About as many run in a cycle as a vector has bytes, at the very best."""
    if isinstance(item, Loop):
        return typical_steps(item.axis) * sum(map(_instructions, item.body))
    return work(item.writes) if isinstance(item, Nest) and is_schedulable(item) else 0


class _NestScheduler:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._levels: list[_Level] = []
        self._total_cycles = 0.0  # of the outermost loop
        self._known: dict[object, tuple[Structure, Draft]] = {}

    def schedule_nests(
        self, items: Sequence[ScheduleNode], pack: bool = True
    ) -> list[ScheduleNode]:
        result: list[ScheduleNode] = []
        for item in items:
            if isinstance(item, Loop):
                result += self._loop(item, pack)
            elif isinstance(item, Nest):
                blocked = split_reduction(item, self._target) if pack else None
                result += self._blocked(*blocked) if blocked else self._nest(item, pack)
            else:
                result.append(item)
        return result

    def _blocked(self, before: list[Nest], loop: Loop) -> list[ScheduleNode]:
        return [*self.schedule_nests(before, pack=False), *self._loop(loop, True)]

    def _loop(self, loop: Loop, pack: bool) -> list[ScheduleNode]:
        if not self._levels:
            self._total_cycles = _instructions(loop) / self._target.vector_bytes
        other = with_rows_innermost(loop, self._target.vector_bytes // 4) if pack else None
        if other and self._cycles(other) < _LAYOUT_GAIN_RATIO * self._cycles(loop):
            loop = other
        level = _Level(loop)
        self._levels.append(level)
        body = self.schedule_nests(loop.body, pack)
        self._levels.pop()
        loop = replace(loop, body=tuple(body), scratch=(*loop.scratch, *level.scratch))
        items = self._between(level.copies, loop)
        self._total_cycles *= bool(self._levels)
        return items

    def _between(self, copies: _Copies, item: ScheduleNode) -> list[ScheduleNode]:
        return [*self._copies(copies.before), item, *self._copies(copies.after)]

    def _copies(self, nests: Sequence[Nest]) -> list[ScheduleNode]:
        threads = None if self._levels else self._target  # a loop may be on threads already
        items = [item for nest in nests for item in parallelise_nest(nest, threads)]
        return self.schedule_nests(items, pack=False)

    def _depth(self, window: Window) -> int:
        """How many of the loops stay around a window's copy."""
        tiling = (k + 1 for k, level in enumerate(self._levels) if level.confines(window))
        return max(tiling, default=0)

    def _draft(self, nest: Nest, pack: bool) -> tuple[Draft, Renaming | None] | None:
        """That of the first nest of its kind, and how to make it this one's."""
        if not is_schedulable(nest) or len(walk(nest.nodes())) > _MAX_VECTOR_BODY_NODES:
            return None
        outer = [level.loop.axis for level in self._levels]
        structure = Structure((outer, nest))
        key = (structure.key, pack, *(level.users(structure.tensors) for level in self._levels))
        if key not in self._known:
            draft = Draft(
                nest, outer, self._depth if pack else None, self._total_cycles, self._target
            )
            self._known[key] = structure, draft
        first, draft = self._known[key]
        is_same = list(first.operands) == list(structure.operands)
        return draft, None if is_same else Renaming(first, structure)

    def _cycles(self, item: ScheduleNode) -> float:
        if isinstance(item, Loop):
            self._levels.append(_Level(item))
            cycles = sum(map(self._cycles, item.body))
            self._levels.pop()
            return cycles
        if not isinstance(item, Nest):
            return 0
        if blocked := split_reduction(item, self._target):
            return self._cycles(blocked[1])
        return found[0].rough_cycles() if (found := self._draft(item, True)) else 0

    def _nest(self, written: Nest, pack: bool) -> list[ScheduleNode]:
        draft, renaming = self._draft(written, pack) or (None, None)
        planned = draft.planned if draft else None
        planned = planned.renamed(renaming) if planned and renaming else planned
        if planned is None:
            return [unscheduled(written)]
        places = [*(level.copies for level in self._levels), _Copies()]
        for depth, tensor, before, after in planned.copies:
            places[depth].before += filter(None, [before])
            places[depth].after += filter(None, [after])
            for outer in self._levels[:depth]:
                outer.scratch += [tensor] if outer.loop.parallel is not None else []
        final = ScheduledNest(planned.nest, (written, planned.summary))
        return self._between(places[-1], final)
