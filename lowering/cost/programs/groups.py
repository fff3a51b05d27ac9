"""The estimate of a loop program: for each block, for each fused group, and in all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from lowering.cost.algebra.formula import ONE, minimum
from lowering.cost.algebra.identities import collapsed
from lowering.cost.algebra.points import Count
from lowering.cost.algebra.symbolic import greatest
from lowering.cost.estimate import Part, PerformanceEstimate, summarise
from lowering.cost.programs.runs import RunCounter
from lowering.cost.programs.scopes import Scope, scopes_of
from lowering.cost.programs.tallies import Mask, tallies
from lowering.cost.stages.counts import Charge, routine_iterations, routine_work
from lowering.cost.work import Peak, Work
from lowering.ir.loops import (
    Allocate,
    Call,
    For,
    Free,
    Program,
    StageBody,
    Store,
    lane_of,
    storage,
    tensors_in,
)
from lowering.ir.printer import names_in
from te.core.dtypes import ITEM_SIZE
from te.ir.naming import TensorNames
from te.ir.origins import site_of
from te.ir.tensor import Tensor


class Unit(NamedTuple):
    """A block or the call of a routine, which stands at `position` in the body of `outer`."""

    outer: Scope
    position: int

    @property
    def statement(self) -> StageBody | Call:
        statement = self.outer.body[self.position]
        assert isinstance(statement, StageBody | Call)
        return statement

    @property
    def scopes(self) -> list[Scope]:
        own = self.outer.inner.get(self.position)
        return list(own.inward()) if own else []

    @property
    def written(self) -> list[Tensor]:
        return [tensor for tensor, writes in tensors_in([self.statement]).items() if writes]

    def name(self, tensors: TensorNames) -> str:
        names = ", ".join(map(tensors.tensor, self.written))
        if isinstance(self.statement, Call):
            return f"{names} ({self.statement.routine.name})"
        sinks = [sink.statement for scope in self.scopes for sink in scope.sinks]
        fills = all(
            isinstance(s, Store) and s.combine == "set" and s.value.op == "const" for s in sinks
        )
        return f"{names} (fill)" if names and fills else names or "index check"


def units_at(scope: Scope, position: int) -> Iterator[Unit]:
    if isinstance(scope.body[position], StageBody | Call):
        yield Unit(scope, position)
    elif inner := scope.inner.get(position):
        for place in range(len(inner.body)):
            yield from units_at(inner, place)


def estimate_program(program: Program, sizes: Mapping[str, int]) -> PerformanceEstimate:
    return _Estimator(program, sizes).estimate()


class _Estimator:
    def __init__(self, program: Program, sizes: Mapping[str, int]) -> None:
        self._program, self._counter = program, RunCounter(sizes)
        self._names = names_in(program)
        self._bytes, self._elements = Peak(), Peak()
        self._stored: set[Tensor] = set()
        self._held: dict[Tensor, Count] = {}

    def estimate(self) -> PerformanceEstimate:
        root, members, parts = scopes_of(self._program), [], list[Part]()
        self._hold(self._program.results, {})
        for position, statement in enumerate(root.body):
            if isinstance(statement, Allocate):
                self._hold([statement.tensor], {})
            elif isinstance(statement, Free):
                self._release([statement.tensor])
            elif units := list(units_at(root, position)):
                part, stages = self._group(units, len(parts) + 1)
                parts.append(part)
                members.append(tuple(stage.estimate() for stage in stages))
        total = summarise(parts, self._bytes)
        groups = [replace(g, stages=own) for g, own in zip(total.stages, members, strict=True)]
        return replace(
            total,
            memory=greatest(self._elements.candidates()),
            upper_bounds=total.upper_bounds.union([] if self._elements.exact else ["memory"]),
            stages=tuple(stage for group in groups for stage in group.stages),
            groups=tuple(groups),
        )

    def _size(self, tensor: Tensor) -> Count:
        return self._counter.points.elements(tensor.extents)

    def _hold(self, tensors: Iterable[Tensor], homes: Mapping[Tensor, Scope]) -> None:
        for tensor in tensors:
            size = self._size(tensor)
            if tensor in homes and (outer := homes[tensor].parent):  # the loop may not be reached
                reached = self._counter.runs(outer)
                size *= Count(minimum(collapsed(reached.value), ONE), reached.exact)
            self._held[tensor] = size
            self._elements.allocate(size, 1)
            self._bytes.allocate(size, ITEM_SIZE[tensor.dtype])

    def _release(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            size = self._held.pop(tensor)
            self._elements.release(size, 1)
            self._bytes.release(size, ITEM_SIZE[tensor.dtype])

    def _group(self, units: list[Unit], number: int) -> tuple[Part, list[Part]]:
        """Its traffic leaves out its own scratch, and what it reads only after writing it."""
        stages, outside, written = [], [], set[Tensor]()
        for unit in units:
            homes = {t: scope for scope in unit.outer.outward() for t in _scratch(scope)}
            accesses = list(self._accesses(unit))
            outside += [
                (tensor, writes, count)
                for tensor, writes, count in accesses
                if tensor not in homes and (writes or tensor not in written)
            ]
            written.update(unit.written)
            charges = [*self._charges(unit), *self._traffic(accesses, homes)]
            self._hold(homes, homes)
            name, site = unit.name(self._names), site_of(t.name for t in unit.written)
            stages.append(Part(name, _collapsed(Work.of(charges)), self._bytes.held(), site))
            self._release(homes)
        work = Work.sum(stage.work for stage in stages)
        work = work._replace(bytes_moved=Work.of(self._traffic(outside, {})).bytes_moved)
        work = _collapsed(work)
        held = Count.greatest(stage.held for stage in stages)
        return Part(f"group {number}", work, held), stages

    def _charges(self, unit: Unit) -> Iterator[Charge]:
        counter, call = self._counter, unit.statement
        for scope in unit.scopes:
            for (line, mask), times in tallies(scope).items():
                yield line, counter.runs(scope, mask) * times
        if isinstance(call, Call):
            steps = routine_iterations(call.routine, call.parameters, counter.points)
            yield from routine_work(call.routine, counter.runs(unit.outer) * steps)
            operands = Count.sum(n for _, writes, n in self._accesses(unit) if not writes)
            yield "loads", Count.bound(operands.value) + counter.runs(unit.outer) * steps
        yield from (("memory", self._size(t)) for t in unit.written if t not in self._stored)
        self._stored.update(unit.written)

    def _accesses(self, unit: Unit) -> Iterator[tuple[Tensor, bool, Count]]:
        """Each tensor, whether it is written, and how many times."""
        counter, call = self._counter, unit.statement
        if isinstance(call, Call):
            for arrays, writes in ((call.operands, False), (call.results, True)):
                for tensor, index in arrays:
                    block = counter.points.elements(tensor.extents[len(index) :])
                    yield storage(tensor), writes, counter.runs(unit.outer) * block
        for scope in unit.scopes:
            for node, tests in scope.operations:
                if node.op in ("load", "load_if"):
                    count = counter.runs(scope, Mask.of(lane_of(node), tests))
                    yield storage(node.data), False, count
            for sink in scope.sinks:
                if isinstance(store := sink.statement, Store):
                    count = counter.runs(scope, Mask.of(sink.lane, sink.tests))
                    for writes in (True,) if store.combine == "set" else (False, True):
                        yield storage(store.tensor), writes, count

    def _traffic(
        self, accesses: Sequence[tuple[Tensor, bool, Count]], homes: Mapping[Tensor, Scope]
    ) -> Iterator[Charge]:
        """A tensor moves whole, unless the accesses are fewer. Scratch is new at each step."""
        counts: dict[tuple[Tensor, bool], list[Count]] = {}
        for tensor, writes, count in accesses:
            counts.setdefault((tensor, writes), []).append(count)
        for (tensor, _), parts in counts.items():
            whole, touched = self._size(tensor), Count.sum(parts)
            whole *= self._counter.runs(homes[tensor]) if tensor in homes else 1
            moved = Count(
                minimum(collapsed(whole.value), collapsed(touched.value)),
                whole.exact and touched.exact,
            )
            yield "bytes_moved", moved * ITEM_SIZE[tensor.dtype]


def _collapsed(work: Work) -> Work:
    return Work(*(Count(collapsed(count.value), count.exact) for count in work))


def _scratch(scope: Scope) -> tuple[Tensor, ...]:
    return scope.head.scratch if isinstance(scope.head, For) else ()
