"""Settle the loops of each nest, and place its packed copies as far out as they can go."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from lowering.checks import Fault
from lowering.ir.loops import storage
from lowering.ir.schedule_tree import Final, Item, Loop, stages_in
from lowering.ir.variables import Renamer
from lowering.schedule.nest.pack import Packed, Window, window_of, with_packed
from lowering.schedule.nest.shuffles import with_transposes, with_zipped_writes
from lowering.schedule.nest.split_reductions import in_blocks
from lowering.schedule.nest.unswitch import with_guards_outside
from lowering.schedule.nest.vectorise import Tiler
from lowering.schedule.precision.blocked_sums import with_sums_in_runs
from lowering.schedule.search.features import Sketch, typical_steps
from lowering.schedule.search.plan import Pattern
from lowering.schedule.search.search import best_plan
from lowering.schedule.utils.loop_transforms import (
    by_phase,
    with_axes_joined,
    with_flat_reads,
    with_tiny_loops_unrolled,
    without_unit_axes,
)
from lowering.schedule.utils.reduction_forms import with_inner_reduction
from lowering.target import Target
from te.core.nodes import walk
from te.ir.printer import stage_lines
from te.ir.stages import Nest
from te.ir.tensor import Tensor

_LARGEST_VECTOR_BODY = 3000  # nodes; more would take minutes to compile


def as_written(nest: Nest) -> Final:
    fault = isinstance(nest.outputs[0], Fault)
    comment = ("An index check.",) if fault else tuple(stage_lines(nest))
    return Final(with_sums_in_runs(nest.map(Renamer())), comment)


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

    def confines(self, window: Window) -> bool:
        """Whether the copy must stay inside this loop."""
        if any(self.loop.axis in edge.free for edge in window.starts + window.spans):
            return True
        users = [
            stage
            for stage in stages_in(self.loop.body)
            if storage(window.tensor) in stage.outputs + stage.reads * bool(window.combine)
        ]
        return window.combine == "set" or len(users) > bool(window.combine)


class Planner:
    """`threaded` shares out a nest that lies in no loop."""

    def __init__(self, target: Target, threaded: Callable[[Nest], list[Item]]) -> None:
        self._target, self._threaded = target, threaded
        self._levels: list[_Level] = []

    def settled(self, items: Sequence[Item], pack: bool = True) -> list[Item]:
        result: list[Item] = []
        for item in items:
            if isinstance(item, Loop):
                result += self._loop(item, pack)
            elif isinstance(item, Nest):
                blocked = in_blocks(item, self._target) if pack else None
                result += self._blocked(*blocked) if blocked else self._nest(item, pack)
            else:
                result.append(item)
        return result

    def _blocked(self, before: list[Nest], loop: Loop) -> list[Item]:
        return [*self.settled(before, pack=False), *self._loop(loop, True)]

    def _loop(self, loop: Loop, pack: bool) -> list[Item]:
        level = _Level(loop)
        self._levels.append(level)
        body = self.settled(loop.body, pack)
        self._levels.pop()
        loop = replace(loop, body=tuple(body), scratch=(*loop.scratch, *level.scratch))
        return self._between(level.copies, loop)

    def _between(self, copies: _Copies, item: Item) -> list[Item]:
        return [*self._copies(copies.before), item, *self._copies(copies.after)]

    def _copies(self, nests: Sequence[Nest]) -> list[Item]:
        alone = not self._levels
        items = [item for nest in nests for item in (self._threaded(nest) if alone else [nest])]
        return self.settled(items, pack=False)

    def _runs(self, depth: int = 0) -> int:
        return math.prod(typical_steps(level.loop.axis) for level in self._levels[depth:])

    def _depth(self, window: Window) -> int:
        """How many of the loops stay around a window's copy."""
        blocking = (k + 1 for k, level in enumerate(self._levels) if level.confines(window))
        return max(blocking, default=0)

    def _windows(self, nest: Nest, sketch: Sketch) -> dict[Pattern, Window]:
        outer = [level.loop.axis for level in self._levels]
        windows = {}
        for pattern in dict.fromkeys(access.pattern for access in sketch.accesses):
            own = [access for access in sketch.accesses if access.pattern == pattern]
            kinds = {access.combine for access in own}
            indices = [index for access in own for index in access.indices]
            if (
                len(kinds) == 1
                and own[0].free
                and (window := window_of(pattern[0], indices, kinds.pop(), outer))
            ):
                windows[pattern] = window
        return windows

    def _nest(self, written: Nest, pack: bool) -> list[Item]:
        if (
            isinstance(written.outputs[0], Fault)
            or len(walk(written.nodes())) > _LARGEST_VECTOR_BODY
        ):
            return [as_written(written)]
        nest = with_flat_reads(with_inner_reduction(without_unit_axes(written)))
        nest = with_tiny_loops_unrolled(by_phase(nest))
        nest = with_axes_joined(nest.map(Renamer())).map(Renamer())
        sketch = Sketch(nest)
        points = max(map(sketch.points, sketch.paths)) * self._runs()
        size = sum(sketch.arithmetic.values()) + len(sketch.accesses)
        if not sketch.axes or (
            points * size < self._target.least_vector_work and all(sketch.fixed)
        ):
            return [as_written(written)]
        windows = self._windows(nest, sketch) if pack else {}
        depths = {pattern: self._depth(window) for pattern, window in windows.items()}
        lanes = self._target.vector_bytes // 4
        packing = {
            pattern: window.elements * max(lanes / window.run, 1) / self._runs(depths[pattern])
            for pattern, window in windows.items()
        }
        plan = best_plan(sketch, packing, self._runs(), self._target)
        packed = {pattern: Packed(windows[pattern], plan) for pattern in plan.packed}
        places = [*(level.copies for level in self._levels), _Copies()]
        for pattern, copy in packed.items():
            before, after = copy.copies()
            places[depths[pattern]].before += [before] if before else []
            places[depths[pattern]].after += [after] if after else []
            for outer in self._levels[: depths[pattern]]:
                outer.scratch += [copy.tensor] if outer.loop.parallel is not None else []
        tiled = with_sums_in_runs(Tiler(plan).nest(with_packed(nest, packed)))
        tiled = tiled if self._target.has_masks else with_guards_outside(tiled)
        final = Final(
            with_zipped_writes(tiled.map(with_transposes)), (*stage_lines(written), plan.summary())
        )
        return self._between(places[-1], final)
