"""Put together the time of a call: arithmetic and traffic by block, threads, and overheads."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from lowering.cost.programs.groups import Unit, units_at
from lowering.cost.programs.runs import RunCounter, is_ruled_by_data
from lowering.cost.programs.scopes import Scope, scopes_of
from lowering.cost.stages.counts import routine_iterations
from lowering.cost.timing.footprints import Samples
from lowering.cost.timing.instructions import Ports
from lowering.cost.timing.machine import Machine
from lowering.cost.timing.probes import FRESH_BYTES
from lowering.cost.timing.traffic import Traffic
from lowering.ir.loops import Call, For, Program
from lowering.runtime.arrays import LEAST_ALIGNED_BYTES
from te.core.dtypes import ITEM_SIZE
from te.index.domains import ASSUMED_DATA_LOOP_STEPS, is_rare
from te.ir.tensor import Tensor

_MOST_KEPT_BYTES = 2 * FRESH_BYTES  # of smaller arrays, past which malloc frees their pages too
_ROUTINE_STEP_CYCLES = 0.5  # for each step of a routine's bound, of which few are made
_ALLOCATION_CYCLES = 300
_UNBOUNDED_TRIPS = 2**31 - 1  # from which only its dtype limits a loop


class StageTime(NamedTuple):
    """Seconds for its arithmetic alone and for its traffic alone, on `threads` threads."""

    compute: float
    memory: float
    threads: int

    @property
    def seconds(self) -> float:
        """A core overlaps the two, though least well where they are alike."""
        return math.hypot(self.compute, self.memory)

    @property
    def bound(self) -> str:
        return "memory" if self.memory > self.compute else "compute"


class Prediction(NamedTuple):
    """`stages` are in the order of an estimate's. `overhead` is the call, threads and new pages."""

    stages: list[StageTime]
    overhead: float

    @property
    def seconds(self) -> float:
        return self.overhead + sum(stage.seconds for stage in self.stages)


def predict(
    program: Program, sizes: Mapping[str, int], machine: Machine, threads: int
) -> Prediction:
    """0 `threads` means as many as the machine gives."""
    threads = min(threads or machine.threads, machine.threads)
    return _TimeModel(program, sizes, machine, threads).run()


class _TimeModel:
    def __init__(
        self, program: Program, sizes: Mapping[str, int], machine: Machine, threads: int
    ) -> None:
        self._program, self._sizes, self._machine, self._threads = program, sizes, machine, threads
        self._root, self._counter = scopes_of(program), RunCounter(sizes)
        self._counted: dict[Scope, float] = {}

    def run(self) -> Prediction:
        root = self._root
        units = [unit for position in range(len(root.body)) for unit in units_at(root, position)]
        traffic = Traffic(units, self._sizes, self._runs, self._bytes)
        return Prediction([self._stage(unit, traffic) for unit in units], self._overhead())

    def _bytes(self, tensor: Tensor) -> float:
        return self._counter.points.elements(tensor.extents).value.offset * ITEM_SIZE[tensor.dtype]

    def _runs(self, scope: Scope) -> float:
        if scope not in self._counted:
            self._counted[scope] = self._likely_runs(scope)
        return self._counted[scope]

    def _likely_runs(self, scope: Scope) -> float:
        """Loops whose bounds are data are taken to share out a tensor, as sparse rows do."""
        most = self._most_runs(scope)
        if scope.parent is None or not any(map(is_ruled_by_data, scope.outward())):
            return most
        outer, trips = self._runs(scope.parent), self._most_trips(scope)
        if not is_ruled_by_data(scope):
            return outer * trips
        if is_rare(scope.axes[-1]):
            return 0
        ruled = [s for s in scope.outward() if is_ruled_by_data(s)]
        endless = [s.axes[-1] for s in ruled if self._most_trips(s) >= _UNBOUNDED_TRIPS]
        if not scope.axes[-1].free.isdisjoint(endless):  # such a loop, or a run cut from it
            return outer * (ASSUMED_DATA_LOOP_STEPS if trips >= _UNBOUNDED_TRIPS else 1)
        first = ruled[-1]
        loops = (s for s in first.outward() if isinstance(s.head, For) and s is not first)
        rows = math.prod(self._trips(s) for s in loops if s.axes[-1] in first.axes[-1].free)
        return max(min(most / max(rows, 1), outer * trips), outer)

    def _most_runs(self, scope: Scope) -> float:
        return float(self._counter.runs(scope).value.offset)

    def _most_trips(self, scope: Scope) -> float:
        return self._most_runs(scope) / max(self._most_runs(scope.parent or scope), 1)

    def _trips(self, scope: Scope) -> float:
        return self._runs(scope) / max(self._runs(scope.parent), 1) if scope.parent else 1

    def _team(self, scope: Scope) -> int:
        """The threads among which the steps of a loop are shared."""
        loop = scope.head
        if not isinstance(loop, For) or loop.parallel is None:
            return 1
        is_parallel = Samples(scope.axes, self._sizes)(loop.parallel)[0]
        return max(min(self._threads, round(self._trips(scope))), 1) if is_parallel else 1

    def _stage(self, unit: Unit, traffic: Traffic) -> StageTime:
        machine, call = self._machine, unit.statement
        loop = max(unit.outer.outward(), key=self._team)
        team, steps = self._team(loop), max(round(self._trips(loop)), 1)
        busy = steps / math.ceil(steps / team) if team > 1 else 1  # some idle in the last round
        compute = sum(
            self._runs(scope) * Ports(scope, machine).seconds(self._consecutive(scope))
            for scope in unit.scopes
        )
        if isinstance(call, Call):
            bound = routine_iterations(call.routine, call.parameters, self._counter.points)
            cycles = self._runs(unit.outer) * bound.value.offset * _ROUTINE_STEP_CYCLES
            compute = cycles * machine.seconds["cycle"]
        return StageTime(
            compute / machine.speedup_of(busy), traffic.seconds(unit, machine, busy), team
        )

    def _consecutive(self, scope: Scope) -> float:
        trips = (self._trips(s) for s in scope.outward() if isinstance(s.head, For))
        return next((count for count in trips if count > 1), 1)

    def _overhead(self) -> float:
        program, seconds = self._program, self._machine.seconds
        each_array = max(seconds["wide call"] - seconds["call"], 0) / 6
        call = seconds["call"] + each_array * (len(program.inputs) + len(program.results) - 2)
        loops = (scope for scope in self._root.inward() if self._team(scope) > 1)
        forks = sum(self._runs(loop.parent) for loop in loops if loop.parent)
        allocations = len(program.scratch) * _ALLOCATION_CYCLES * seconds["cycle"]
        large = sum(self._bytes(tensor) >= LEAST_ALIGNED_BYTES for tensor in program.results)
        call += large * seconds["aligned result"]
        return call + forks * seconds["fork"] + allocations + self._page_faults()

    def _page_faults(self) -> float:
        program, machine = self._program, self._machine
        arrays = [("fresh result", self._bytes(tensor)) for tensor in program.results]
        arrays += [("fresh scratch", self._bytes(tensor)) for tensor in program.scratch]
        is_kept = sum(size for _, size in arrays if size < FRESH_BYTES) < _MOST_KEPT_BYTES
        fresh = [(kind, size) for kind, size in arrays if size >= FRESH_BYTES or not is_kept]
        team = max(map(self._team, self._root.inward()))
        return sum(size * machine.seconds[kind] for kind, size in fresh) / machine.speedup_of(team)
