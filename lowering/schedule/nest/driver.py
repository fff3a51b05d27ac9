"""Settle the loops of each nest, and place its packed copies as far out as they can go."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from lowering.checks import Fault, is_schedulable
from lowering.ir.loops import storage
from lowering.ir.schedule_tree import Loop, RepeatedNode, ScheduledNest, ScheduleNode, stages_in
from lowering.ir.structure import Renaming, Structure
from lowering.ir.variables import Renamer
from lowering.schedule.context import Context
from lowering.schedule.fusion.fuse import parallelise_nest
from lowering.schedule.nest.pack import Packed, Window, pack_operands, window_of
from lowering.schedule.nest.shuffles import interleave_stores, transpose_loads
from lowering.schedule.nest.speculate import speculate_products
from lowering.schedule.nest.split_reductions import split_reduction
from lowering.schedule.nest.unswitch import unswitch_guards
from lowering.schedule.nest.vectorise import Vectoriser
from lowering.schedule.precision.blocked_sums import block_long_sums
from lowering.schedule.search.features import NestFeatures
from lowering.schedule.search.plan import Pattern
from lowering.schedule.search.search import best_plan
from lowering.schedule.utils.loop_transforms import (
    collapse_loops,
    drop_unit_loops,
    linearise_loads,
    split_by_stride,
    unroll_small_loops,
)
from lowering.schedule.utils.reduction_forms import accumulate_in_registers
from lowering.schedule.utils.trip_counts import typical_steps
from lowering.target import Target
from te.core.nodes import walk
from te.ir.printer import stage_lines
from te.ir.stages import Nest
from te.ir.tensor import Tensor

_MAX_VECTOR_BODY_NODES = 3000  # more would take minutes to compile


def rename_reduction_axes(nest: Nest) -> Nest:
    return nest.map(Renamer())


BEFORE_SEARCH = (
    drop_unit_loops,
    accumulate_in_registers,
    linearise_loads,
    split_by_stride,
    unroll_small_loops,
    rename_reduction_axes,
    collapse_loops,
    rename_reduction_axes,
)
AFTER_VECTORISING = (
    block_long_sums,
    unswitch_guards,
    speculate_products,
    transpose_loads,
    interleave_stores,
)


def unscheduled(nest: Nest) -> ScheduledNest:
    comment = tuple(stage_lines(nest)) if not isinstance(nest.outputs[0], Fault) else ("A check.",)
    return ScheduledNest(block_long_sums(rename_reduction_axes(nest)), comment)


@dataclass
class _Copies:
    """What packs tensors before a nest or a loop, and unpacks them after it."""

    before: list[Nest] = field(default_factory=list)
    after: list[Nest] = field(default_factory=list)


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
        return writers, Counter(t for stage in stages for t in {*stage.outputs, *stage.reads})

    def users(self, tensors: Iterable[Tensor]) -> tuple[tuple[bool, bool], ...]:
        """For each, whether the loop writes it, and whether several stages use it."""
        writers, users = self._counts
        return tuple((writers[tensor] > 0, users[tensor] > 1) for tensor in tensors)

    def confines(self, window: Window) -> bool:
        """Whether the copy must stay inside this loop."""
        if any(self.loop.axis in edge.free for edge in window.starts + window.spans):
            return True
        ((is_written, is_shared),) = self.users([storage(window.tensor)])
        return is_written if window.combine is None else window.combine == "set" or is_shared


class _Copy(NamedTuple):
    """A packed tensor, which is filled or emptied within `depth` of the loops."""

    depth: int
    tensor: Tensor
    before: Nest | None
    after: Nest | None


class _Planned(NamedTuple):
    nest: Nest
    copies: list[_Copy]
    summary: str

    def renamed(self, rename: Renaming) -> "_Planned":
        copies = [
            _Copy(depth, rename.tensor(tensor), *(nest and rename.nest(nest) for nest in nests))
            for depth, tensor, *nests in self.copies
        ]
        return _Planned(rename.nest(self.nest), copies, rename.text(self.summary))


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


class _NestScheduler:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._levels: list[_Level] = []
        self._known: dict[object, tuple[Structure, _Planned | None]] = {}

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
        level = _Level(loop)
        self._levels.append(level)
        body = self.schedule_nests(loop.body, pack)
        self._levels.pop()
        loop = replace(loop, body=tuple(body), scratch=(*loop.scratch, *level.scratch))
        return self._between(level.copies, loop)

    def _between(self, copies: _Copies, item: ScheduleNode) -> list[ScheduleNode]:
        return [*self._copies(copies.before), item, *self._copies(copies.after)]

    def _copies(self, nests: Sequence[Nest]) -> list[ScheduleNode]:
        threads = None if self._levels else self._target  # a loop may be on threads already
        items = [item for nest in nests for item in parallelise_nest(nest, threads)]
        return self.schedule_nests(items, pack=False)

    def _runs(self, depth: int = 0) -> int:
        return math.prod(typical_steps(level.loop.axis) for level in self._levels[depth:])

    def _depth(self, window: Window) -> int:
        """How many of the loops stay around a window's copy."""
        tiling = (k + 1 for k, level in enumerate(self._levels) if level.confines(window))
        return max(tiling, default=0)

    def _windows(self, nest: Nest, features: NestFeatures) -> dict[Pattern, Window]:
        outer = [level.loop.axis for level in self._levels]
        windows = {}
        for pattern in dict.fromkeys(access.pattern for access in features.accesses):
            own = [access for access in features.accesses if access.pattern == pattern]
            kinds = {access.combine for access in own}
            indices = [index for access in own for index in access.indices]
            if (
                len(kinds) == 1
                and own[0].free
                and (window := window_of(pattern.tensor, indices, kinds.pop(), outer))
            ):
                windows[pattern] = window
        return windows

    def _nest(self, written: Nest, pack: bool) -> list[ScheduleNode]:
        if not is_schedulable(written) or len(walk(written.nodes())) > _MAX_VECTOR_BODY_NODES:
            return [unscheduled(written)]
        structure = Structure(([level.loop.axis for level in self._levels], written))
        key = (structure.key, pack, *(level.users(structure.tensors) for level in self._levels))
        if key in self._known:
            first, planned = self._known[key]
            planned = planned and planned.renamed(Renaming(first, structure))
        else:
            planned = self._planned(written, pack)
            self._known[key] = structure, planned
        if planned is None:
            return [unscheduled(written)]
        places = [*(level.copies for level in self._levels), _Copies()]
        for depth, tensor, before, after in planned.copies:
            places[depth].before += filter(None, [before])
            places[depth].after += filter(None, [after])
            for outer in self._levels[:depth]:
                outer.scratch += [tensor] if outer.loop.parallel is not None else []
        final = ScheduledNest(planned.nest, (*stage_lines(written), planned.summary))
        return self._between(places[-1], final)

    def _planned(self, nest: Nest, pack: bool) -> _Planned | None:
        """There is no plan for a nest too small to gain by one."""
        for step in BEFORE_SEARCH:
            nest = step(nest)
        features = NestFeatures(nest)
        points = max(map(features.points, features.paths)) * self._runs()
        size = sum(features.arithmetic.values()) + len(features.accesses)
        is_small = points * size < self._target.min_vector_instructions and all(features.fixed)
        if is_small or not features.axes:
            return None
        windows = self._windows(nest, features) if pack else {}
        depths = {pattern: self._depth(window) for pattern, window in windows.items()}
        lanes = self._target.vector_bytes // 4
        packing = {
            pattern: window.elements * max(lanes / window.run, 1) / self._runs(depths[pattern])
            for pattern, window in windows.items()
        }
        plan = best_plan(features, packing, self._runs(), self._target)
        packed = {pattern: Packed(windows[pattern], plan) for pattern in plan.packed}
        nest = Vectoriser(plan).nest(pack_operands(nest, packed))
        for step in AFTER_VECTORISING:
            if step is not unswitch_guards or not self._target.has_masks:
                nest = step(nest)
        copies = [_Copy(depths[p], copy.tensor, *copy.copies()) for p, copy in packed.items()]
        return _Planned(nest, copies, plan.summary())
