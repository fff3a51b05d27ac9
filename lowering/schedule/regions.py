"""Fuse stages into regions that run block by block, and share the blocks among threads.

    m[i] = max(x[i, k] for k)                    for c, in parallel:
    y[i, j] = exp(x[i, j] - m[i])     becomes        m[r] = max(x[8*c + r, k] for k)
                                                     y[8*c + r, j] = exp(x[8*c + r, j] - m[r])

Where blocks add into the same elements, a fixed number of chunks each add into a copy, and the
copies are combined in order. So no result depends on the number of threads.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from lowering.schedule.blocking import Blocking, best_blocking, summary
from lowering.schedule.cuts import Cut, Region, cuts_of
from lowering.schedule.forms import is_fill
from lowering.schedule.reshaping import in_block
from lowering.schedule.tree import Item, Loop, with_time_loops
from lowering.target import Target
from te.index.domains import length, nominal, nominal_points
from te.index.polynomial import Poly
from te.index.simplify import ceil_quotient, normal, simplify
from te.ir import dtypes
from te.ir.nodes import TRUE, Node, as_node, const, load, reads_data, variable, walk
from te.ir.primitives import apply, cast
from te.ir.reductions import Fold, Reduction, combine, identity
from te.ir.stages import Nest, Place, Stage, Write, assign, axes_for
from te.tensor import Tensor

_FARTHEST = 40  # units after the first of a region
_MOST_STAGES = 32
_TOLERANCE = 1.04
_SLIGHT = 0.15  # of a region's cycles: so small a stage may double, lest it hold back others


@dataclass(eq=False)
class _Unit:
    """A stage or a recurrence, after the fills that start the tensors that it adds to."""

    stages: list[Stage]
    fills: list[Nest]

    @cached_property
    def options(self) -> list[list[Cut]]:
        return [cuts_of(stage) for stage in self.stages]

    @cached_property
    def outputs(self) -> set[Tensor]:
        return {tensor for stage in self.stages for tensor in stage.outputs}

    @cached_property
    def tensors(self) -> set[Tensor]:
        return self.outputs.union(*(stage.reads for stage in self.stages))


def _units(stages: Sequence[Stage]) -> list[_Unit]:
    writers = Counter(tensor for stage in stages for tensor in stage.outputs)
    fills: dict[Tensor, Nest] = {}
    units = []
    for _, group in itertools.groupby(stages, lambda s: s.clocks[0] if s.clocks else s):
        (first, *rest) = members = list(group)
        if isinstance(first, Nest) and is_fill(first) and writers[first.outputs[0]] > 1:
            fills[first.outputs[0]] = first
        else:
            written = [tensor for stage in (first, *rest) for tensor in stage.outputs]
            units.append(_Unit(members, [fills.pop(t) for t in written if t in fills]))
    return units


class Fuser:
    def __init__(self, target: Target) -> None:
        self._target = target

    def fused(self, stages: Sequence[Stage], results: Sequence[Tensor]) -> list[Item]:
        waiting = _units(stages)
        self._users = Counter([*results, *(t for unit in waiting for t in unit.tensors)])
        self._alone: dict[_Unit, float] = {}
        items: list[Item] = []
        while waiting:
            region, members = self._best_region(waiting[:_FARTHEST])
            blocking = self._blocking(region, members) if region else None
            if (
                region
                and blocking
                and (blocking.parallel or blocking.size < nominal(region.extent))
            ):
                fills = [fill for unit in members for fill in unit.fills]
                items += _Builder(
                    self, region, blocking, self._inner(region, members), fills
                ).items()
            else:
                members = waiting[:1]
                items += self._uncut(members[0])
            waiting = [unit for unit in waiting if unit not in members]
        return items

    def alone(self, nest: Nest) -> list[Item]:
        """One nest, on several threads if that pays."""
        return Fuser(self._target).fused([nest], nest.reads + nest.outputs)

    def _uncut(self, unit: _Unit) -> list[Item]:
        def each(item: Item) -> list[Item]:
            if isinstance(item, Loop):
                return [replace(item, body=tuple(x for inner in item.body for x in each(inner)))]
            return self.alone(item) if isinstance(item, Nest) else [item]

        items = [part for fill in unit.fills for part in self.alone(fill)]
        if not unit.stages[0].clocks:
            return [*items, *unit.stages]
        return items + each(with_time_loops(unit.stages)[0])

    def _inner(self, region: Region, members: Sequence[_Unit]) -> list[Tensor]:
        uses = Counter(tensor for unit in members for tensor in unit.tensors)
        return [tensor for tensor in region.owned if uses[tensor] == self._users[tensor]]

    def _blocking(self, region: Region, members: Sequence[_Unit]) -> Blocking:
        return best_blocking(region, self._inner(region, members), self._target)

    def _cycles_alone(self, unit: _Unit) -> float:
        if unit not in self._alone:
            regions = Region().extensions(unit.options)
            self._alone[unit] = min((self._blocking(r, [unit]).cycles for r in regions), default=0)
        return self._alone[unit]

    def _is_small(self, unit: _Unit) -> bool:
        parts = [summary(cuts[0]) for cuts in unit.options if cuts]
        little = sum(part.work for part in parts) < self._target.least_parallel_work / 16
        return little and not any(part.symbolic for part in parts)

    def _best_region(self, units: Sequence[_Unit]) -> tuple[Region | None, list[_Unit]]:
        best: tuple[float, Region | None, list[_Unit]] = (-math.inf, None, [])
        if not self._is_small(units[0]):
            for seed in Region().extensions(units[0].options):
                saving, region, members = self._grown(seed, units)
                if saving > best[0]:
                    best = saving, region, members
        return best[1:]

    def _grown(self, region: Region, units: Sequence[_Unit]) -> tuple[float, Region, list[_Unit]]:
        """Add each later unit that gains by it. One that is left out holds back what needs it."""
        members, held = [units[0]], set[Tensor]()
        cycles = self._blocking(region, members).cycles
        for unit in units[1:]:
            options = []
            if held.isdisjoint(unit.tensors) and len(region.cuts) < _MOST_STAGES:
                wider = region.extensions(unit.options)
                options = [(self._blocking(r, [*members, unit]).cycles, r) for r in wider]
            together, wider_region = min(options, key=lambda o: o[0], default=(math.inf, region))
            alone = self._cycles_alone(unit) if options else 0
            if together <= max((cycles + alone) * _TOLERANCE, cycles * (1 + _SLIGHT)):
                cycles, region = together, wider_region
                members.append(unit)
            else:
                held |= unit.outputs
        return sum(map(self._cycles_alone, members)) - cycles, region, members

    def is_worth_threads(self, region: Region) -> Node:
        """The condition, in the sizes, under which the region has enough work."""
        if not any(summary(cut).symbolic for cut in region.cuts):
            return TRUE
        total = const(0.0, "float64")
        for cut in region.cuts:
            axes = _deepest_loops(cut.nest)
            sized = [a for a in axes if len(a.free) == 1 and not any(map(reads_data, a.args))]
            each = const(summary(cut).work / max(nominal_points(sized), 1), "float64")
            lengths = (cast(as_node(length(axis)), "float64") for axis in sized)
            total = apply("add", total, reduce(lambda a, b: apply("mul", a, b), lengths, each))
        return apply("le", const(self._target.least_parallel_work, "float64"), total)


def _deepest_loops(nest: Nest) -> list[Node]:
    """The variables of the value that is computed most often."""
    inner = max(
        (node.free for node in walk(nest.nodes())),
        key=lambda f: nominal_points(list(f)),
        default=(),
    )
    ordered = [node for node in walk([*nest.time_axes, *nest.nodes()]) if node.op == "var"]
    return [axis for axis in ordered if axis in inner or axis in nest.time_axes]


class _Builder:
    """Writes out one region."""

    def __init__(
        self,
        fuser: Fuser,
        region: Region,
        blocking: Blocking,
        inner: list[Tensor],
        fills: list[Nest],
    ) -> None:
        self._fuser, self._region, self._blocking = fuser, region, blocking
        own = [cut.fill for cut in region.cuts if cut.fill]
        self._fills = {fill.outputs[0]: fill for fill in fills + own}
        blocks = ceil_quotient(region.extent, blocking.size)
        self._copies: dict[Tensor, Tensor] = {}
        self._loops = [simplify(variable("block", 0, normal(blocks)))]
        number = Poly.of(self._loops[0])
        if blocking.parallel and region.summed:
            chunk = variable("chunk", 0, blocking.copies)
            turn = simplify(
                variable("turn", 0, normal(ceil_quotient(blocks - chunk, blocking.copies)))
            )
            self._loops, number = [chunk, turn], Poly.of(turn) * blocking.copies + chunk
            for tensor in region.summed:
                shape, dtype = (blocking.copies, *tensor.extents), dtypes.computed_as(tensor.dtype)
                self._copies[tensor] = Tensor(f"{tensor.name}_parts", shape, dtype)
        self._start = number * blocking.size
        self._slices: dict[Tensor, Tensor] = {}
        for tensor in inner:
            if tensor not in self._fills or self._fill_cut(tensor):
                shape = list(tensor.extents)
                shape[region.owned[tensor]] = const(blocking.size)
                self._slices[tensor] = Tensor(tensor.name, shape, tensor.dtype, tensor.axis_names)

    def _fill_cut(self, tensor: Tensor) -> Cut | None:
        d, fill = self._region.owned.get(tensor), self._fills[tensor]
        if d is None or self._region.spans(tensor.extents[d]) is not self._region.extent:
            return None
        whole = assign(tensor, lambda _: fill.writes[0].value)
        return Cut(whole, whole.trunk[d])

    def _place(self, tensor: Tensor, index: tuple[Node, ...]) -> Place:
        if tensor in self._copies:
            return self._copies[tensor], (self._loops[0], *index)
        if tensor not in self._slices:
            return tensor, index
        d = self._region.owned[tensor]
        row = normal(Poly.of(index[d]) - self._start)
        return self._slices[tensor], (*index[:d], row, *index[d + 1 :])

    def _in_block(self, cut: Cut) -> Nest:
        return in_block(cut.nest, cut.axis, self._start, self._blocking.size).retarget(self._place)

    def items(self) -> list[Item]:
        before, cuts = [], []
        for tensor, fill in self._fills.items():
            if cut := self._fill_cut(tensor):
                cuts.append(cut)
            elif tensor not in self._copies:
                before += self._fuser.alone(fill)
        body = with_time_loops([self._in_block(cut) for cut in (*cuts, *self._region.cuts)])
        if self._copies:
            body = [*map(self._start_copy, self._copies), Loop(self._loops[1], tuple(body))]
        parallel = self._fuser.is_worth_threads(self._region) if self._blocking.parallel else None
        loop = Loop(self._loops[0], tuple(body), False, parallel, tuple(self._slices.values()))
        after = [item for t in self._copies for item in self._combined(t)]
        return [*before, loop, *after]

    def _start_copy(self, tensor: Tensor) -> Nest:
        copy, axes = self._copies[tensor], axes_for(tensor)
        start = identity(self._region.summed[tensor], copy.dtype)
        return Nest((Write(copy, axes, (self._loops[0], *axes), start),))

    def _combined(self, tensor: Tensor) -> list[Item]:
        kind, axes, fill = self._region.summed[tensor], axes_for(tensor), self._fills.get(tensor)
        chunk = variable("chunk", 0, self._blocking.copies, role="reduce")
        # An ordered reduction is never cut again.
        part = load(self._copies[tensor], (chunk, *axes))
        value = Reduction(Fold(kind, ordered=True), (chunk,), (part,)).node()
        if fill and fill.writes[0].value is not identity(kind, tensor.dtype):
            value = combine(kind, fill.writes[0].value, value)
        return self._fuser.alone(
            Nest((Write(tensor, axes, axes, value, TRUE, "set" if fill else kind),))
        )
