"""Group stages into fusion groups that run tile by tile, in cache and on several threads.

A group grows from the first stage that is left, along each of its axes in turn, and takes every
later stage that gains by it. The axis that saves the most wins.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

from lowering.checks import is_schedulable, must_fail_early
from lowering.ir.schedule_tree import Loop, ScheduleNode, nest_time_loops
from lowering.ir.structure import Structure
from lowering.schedule.context import Context
from lowering.schedule.fusion.cache_values import ValueCache
from lowering.schedule.fusion.cost_model import Tiling, best_tiling, overflows_cache, summary
from lowering.schedule.fusion.group_tiling import TileBody, TiledGroup, lift_scratch
from lowering.schedule.fusion.legality import FusionGroup, TiledAxis
from lowering.schedule.fusion.merge_passes import merge_passes
from lowering.schedule.fusion.rematerialise import join_readers, with_transients
from lowering.schedule.fusion.units import Unit, outliving, units_of
from lowering.target import Target
from te.core.nodes import FALSE, TRUE, Extent, Node, as_node, const, reads_data, walk
from te.core.primitives import apply, cast
from te.index.domains import estimated, estimated_length, estimated_points, length
from te.ir.stages import Nest, RoutineCall, Stage
from te.ir.tensor import Tensor

_FUSION_WINDOW_UNITS = 40  # after the first of a group
_MAX_GROUP_STAGES = 32
_ROUTINE_INSTRUCTIONS_PER_ELEMENT = 64  # of a routine's operand
_TOLERATED_COST_RATIOS = (1.02, 1.5)  # of a loss on one stage, which later ones may make up for
_SMALL_STAGE_FRACTION = 0.15  # of a group's cycles: it may double, lest it hold back others


def fuse_and_tile(stages: Sequence[Stage], context: Context) -> list[ScheduleNode]:
    units = with_transients(units_of(stages), context.results, context.machine)
    return _Fuser(context.machine).fuse(units, context.results)


def parallelise_nest(nest: Nest, target: Target | None) -> list[ScheduleNode]:
    """One nest, on several threads if that pays."""
    if target is None or target.cores == 1:
        return [nest]
    return _Fuser(target).fuse(units_of([nest]), nest.reads + nest.outputs)


class _Fuser:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._kinds: dict[object, int] = {}
        self._structures: dict[TiledAxis, tuple[int, list[Tensor]]] = {}
        self._tilings: dict[object, Tiling] = {}
        self._parallelise = partial(parallelise_nest, target=target)

    def fuse(self, units: Sequence[Unit], results: Iterable[Tensor]) -> list[ScheduleNode]:
        waiting = list(units)
        self._users = Counter([*results, *(t for unit in waiting for t in unit.tensors)])
        self._alone: dict[Unit, float] = {}
        items: list[ScheduleNode] = []
        while waiting:
            group, members = self._best_group(waiting[:_FUSION_WINDOW_UNITS])
            tiling = self._tiling(group, members) if group else None
            if group and tiling and (tiling.parallel or tiling.size < estimated(group.extent)):
                fills = [fill for unit in members for fill in unit.fills]
                tiles = TiledGroup(group, tiling, self._inner(group, members), fills)
                parallel = self._is_worth_threads(group) if tiling.parallel else None
                body = partial(self._tiled_again if tiling.nested else self._in_turn, tiling)
                items += tiles.items(parallel, self._parallelise, body)
            else:
                members = waiting[:1]
                items += self._uncut(members[0])
            waiting[:_FUSION_WINDOW_UNITS] = [
                unit for unit in waiting[:_FUSION_WINDOW_UNITS] if unit not in members
            ]
        return items

    def _in_turn(self, tiling: Tiling, nests: list[Nest], private: Sequence[Tensor]) -> TileBody:
        cache = ValueCache(nests, private, self._target)
        return TileBody(nest_time_loops(merge_passes(cache.nests())), cache.tensors)

    def _tiled_again(
        self, tiling: Tiling, nests: list[Nest], private: Sequence[Tensor]
    ) -> TileBody:
        """A tile of one batch or head is a program of its own. Only one level has threads."""
        target = replace(self._target, cores=1) if tiling.parallel else self._target
        writers = Counter(tensor for nest in nests for tensor in nest.outputs)
        single = (nest.outputs[0] for nest in nests if len(nest.writes) == 1 and not nest.clocks)
        large = {
            t for t in single if t in private and writers[t] == 1 and overflows_cache(t, target)
        }
        units = join_readers(units_of(nests), large)
        if max(Counter(stage for unit in units for stage in unit.stages).values()) > 1:
            units = units_of(nests)
        results = [tensor for nest in nests for tensor in nest.outputs if tensor not in private]
        items = _Fuser(target).fuse(units, results)
        return lift_scratch(items) if tiling.parallel else TileBody(items, [])

    def _uncut(self, unit: Unit) -> list[ScheduleNode]:
        items = [part for fill in unit.fills for part in self._parallelise(fill)]
        users = Counter(t for stage in unit.stages for t in {*stage.reads, *stage.outputs})
        users.update(tensor for tensor in unit.tensors if self._users[tensor] > 1)
        for item in nest_time_loops(unit.stages):  # a transient tensor may bring a loop with it
            if isinstance(item, Loop):
                items += self._within_steps([item], users)
            else:
                items.append(self._rows(item) if isinstance(item, RoutineCall) else item)
        return items

    def _within_steps(
        self, body: Sequence[ScheduleNode], users: Counter[Tensor]
    ) -> list[ScheduleNode]:
        """The nests of a step are a program of their own. `users` are counted in the loop."""
        items: list[ScheduleNode] = []
        for are_nests, group in itertools.groupby(
            body, lambda x: isinstance(x, Nest) and is_schedulable(x)
        ):
            run = list(group)
            if are_nests:
                nests = [item for item in run if isinstance(item, Nest)]
                items += _Fuser(self._target).fuse(units_of(nests), outliving(nests, users))
            else:
                items += [
                    replace(x, body=tuple(self._within_steps(x.body, users)))
                    if isinstance(x, Loop)
                    else x
                    for x in run
                ]
        return items

    def _rows(self, call: RoutineCall) -> ScheduleNode:
        """Share the calls of a routine among threads."""
        axis = max(call.axes, key=estimated_length, default=None)
        if axis is None or self._target.cores == 1:
            return call
        enough = self._is_enough(
            [(_ROUTINE_INSTRUCTIONS_PER_ELEMENT, call.operands[0].data.extents)]
        )
        rest = replace(call, axes=tuple(other for other in call.axes if other is not axis))
        return call if enough is FALSE else Loop(axis, (rest,), parallel=enough)

    def _is_enough(self, parts: Iterable[tuple[float, Iterable[Extent]]]) -> Node:
        """Whether the work repays threads. Each part is instructions, and how often they run."""
        total = const(0.0, "float64")
        for each, counts in parts:
            factors = (cast(as_node(count), "float64") for count in counts)
            total = apply(
                "add", total, reduce(partial(apply, "mul"), factors, const(each, "float64"))
            )
        return apply("le", const(self._target.min_parallel_instructions, "float64"), total)

    def _inner(self, group: FusionGroup, members: Sequence[Unit]) -> list[Tensor]:
        uses = Counter(tensor for unit in members for tensor in unit.tensors)
        return [tensor for tensor in group.owned if uses[tensor] == self._users[tensor]]

    def _tiling(self, group: FusionGroup, members: Sequence[Unit]) -> Tiling:
        """Equal layers give equal groups, which are weighed once."""
        inner, numbers = self._inner(group, members), dict[Tensor, int]()
        key: list[object] = []
        for cut in group.cuts:
            if cut not in self._structures:
                structure = Structure((cut.nest, cut.axis))
                kind = self._kinds.setdefault(structure.key, len(self._kinds))
                self._structures[cut] = kind, structure.tensors
            kind, tensors = self._structures[cut]
            key.append((kind, *[numbers.setdefault(tensor, len(numbers)) for tensor in tensors]))
        whole = (*key, frozenset(numbers[tensor] for tensor in inner))
        if whole not in self._tilings:
            self._tilings[whole] = best_tiling(group, inner, self._target)
        return self._tilings[whole]

    def _cycles_alone(self, unit: Unit) -> float:
        if unit not in self._alone:
            groups = FusionGroup().extensions(unit.options)
            self._alone[unit] = min((self._tiling(r, [unit]).cycles for r in groups), default=0)
        return self._alone[unit]

    def _is_small(self, unit: Unit) -> bool:
        parts = [summary(cuts[0]) for cuts in unit.options if cuts]
        little = sum(part.work for part in parts) < self._target.min_parallel_instructions / 16
        return little and not any(part.symbolic for part in parts)

    def _best_group(self, units: Sequence[Unit]) -> tuple[FusionGroup | None, list[Unit]]:
        best: tuple[float, FusionGroup | None, list[Unit]] = (-math.inf, None, [])
        if not self._is_small(units[0]):
            seeds = FusionGroup().extensions(units[0].options)
            for seed, tolerance in itertools.product(seeds, _TOLERATED_COST_RATIOS):
                saving, group, members = self._grown(seed, units, tolerance)
                if saving > best[0]:
                    best = saving, group, members
        return best[1:]

    def _grown(
        self, group: FusionGroup, units: Sequence[Unit], tolerance: float
    ) -> tuple[float, FusionGroup, list[Unit]]:
        """Add each later unit that gains by it. One that is left out holds back what needs it."""
        members, held, touched = [units[0]], set[Tensor](), set(units[0].tensors)
        cycles = self._tiling(group, members).cycles
        for unit in itertools.takewhile(lambda u: not must_fail_early(u.stages[0]), units[1:]):
            options = []
            may_join = held.isdisjoint(unit.tensors) and not touched.isdisjoint(unit.tensors)
            if may_join and len(group.cuts) < _MAX_GROUP_STAGES and not _runs_apart(unit, group):
                wider = group.extensions(unit.options)
                options = [(self._tiling(r, [*members, unit]).cycles, r) for r in wider]
            together, wider_group = min(options, key=lambda o: o[0], default=(math.inf, group))
            alone = self._cycles_alone(unit) if options else 0
            if together <= max((cycles + alone) * tolerance, cycles * (1 + _SMALL_STAGE_FRACTION)):
                cycles, group = together, wider_group
                members.append(unit)
                touched |= unit.tensors
            else:
                held |= unit.outputs
        return sum(map(self._cycles_alone, members)) - cycles, group, members

    def _is_worth_threads(self, group: FusionGroup) -> Node:
        """The condition, in the sizes, under which the group has enough work."""
        if not any(summary(cut).symbolic for cut in group.cuts):
            return TRUE
        parts = []
        for cut in group.cuts:
            axes = _deepest_loops(cut.nest)
            sized = [a for a in axes if len(a.free) == 1 and not any(map(reads_data, a.args))]
            parts.append((summary(cut).work / max(estimated_points(sized), 1), map(length, sized)))
        return self._is_enough(parts)


def _runs_apart(unit: Unit, group: FusionGroup) -> bool:
    """A matrix product over a loop's history, which has left the cache, is quicker uncut."""
    is_product = any(summary(cuts[0]).peers is not None for cuts in unit.options if cuts)
    return is_product and not unit.stages[0].clocks and any(cut.nest.clocks for cut in group.cuts)


def _deepest_loops(nest: Nest) -> list[Node]:
    """The variables of the value that is computed most often."""
    inner = max(
        (node.free for node in walk(nest.nodes())),
        key=lambda f: estimated_points(list(f)),
        default=(),
    )
    ordered = [node for node in walk([*nest.time_axes, *nest.nodes()]) if node.op == "var"]
    return [axis for axis in ordered if axis in inner or axis in nest.time_axes]
