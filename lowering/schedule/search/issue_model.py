"""A model of the cycles that a plan takes. It only ranks plans: `predict_time` is another model."""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lowering.schedule.search.cache_model import Tiles, waiting
from lowering.schedule.search.features import AccessFeatures, Loops, NestFeatures
from lowering.schedule.search.plan import MIN_UNGUARDED_STEPS, Pattern
from lowering.schedule.utils.peeling import has_core
from lowering.statements.records import MAX_FIELDS
from lowering.target import LINE_BYTES, Target

_ADD_LATENCY_CYCLES = 4  # from one addition into a total to the next
_BUSY_LATENCY_CYCLES = 5.5  # the same with no port idle
_SPILLED_LATENCY_CYCLES = 11  # the same by way of memory
_PORTS = 2  # for arithmetic, and for loads
_INSTRUCTIONS_PER_CYCLE = 5
_LOOP_ENTRY_CYCLES = 6
_LANE_FOLD_INSTRUCTIONS = 10  # to combine the lanes of a vector
_MASK_INSTRUCTIONS = 4  # to make a mask from an index
_SUBTOTAL_INSTRUCTIONS = 4  # to add a total to another under a mask
_UNALIGNED_LOAD_RATIO = 1.5  # loads, for a vector that may straddle two lines
_EXPOSED_ISSUE_FRACTION = 0.3  # of the time to issue instructions, which no port hides
_COST_DOUBLING_INSTRUCTIONS = 3000  # long code is slow to compile
_INDIRECT_UPDATE_CYCLES = 2.5  # to add to memory at an address that comes from data
_TABLE_VECTORS = 4  # that a gather is shuffled from


class Candidate(NamedTuple):
    """A plan, in the features' loop numbers."""

    order: tuple[int, ...]
    vector: Loops
    unroll: tuple[int, ...]
    packed: frozenset[Pattern] = frozenset()
    peeled: Loops = frozenset()

    def switching_packing(self, pattern: Pattern) -> "Candidate":
        return self._replace(packed=self.packed ^ {pattern})

    def switching_peeling(self, loop: int) -> "Candidate":
        return self._replace(peeled=self.peeled ^ {loop})


@dataclass(slots=True)
class _Body:
    """What one loop body does, in all its executions."""

    arithmetic: float = 0
    loads: float = 0
    stores: float = 0
    totals: float = 0  # registers
    kept: float = 0  # registers for operands that the tile's rows share


class Model:
    """`packing` has, for each pattern that can be packed, the elements copied in one run.

    `code_cycles` are those that an instruction of code must save in a run, to be worth compiling.
    """

    def __init__(
        self,
        features: NestFeatures,
        lanes: int,
        packing: Mapping[Pattern, float],
        target: Target,
        code_cycles: float,
    ) -> None:
        self.code_cycles = code_cycles
        self.features, self.lanes, self.packing, self.target = features, lanes, packing, target
        self.around = functools.cache(self._around)
        self._issues = functools.cache(lambda candidate: _Issue(self, candidate))
        self.cycles = functools.cache(self._cycles)

    def _around(self, order: tuple[int, ...], scope: int, free: Loops) -> tuple[int, ...]:
        """The loops that something in `scope` cannot be hoisted out of."""
        parent, anchor, own = self.features.scopes[scope]
        outer = () if parent is None else self.around(order, parent, anchor)
        loops = (*outer, *sorted(own, key=order.index))
        while loops and loops[-1] not in free:
            loops = loops[:-1]
        return loops

    def issue(self, candidate: Candidate) -> float:
        return self._issues(candidate).cycles

    def untiled_cycles(self, candidate: Candidate) -> float:
        """Less the waits for totals, which any tile would hide."""
        return self.cycles(candidate) - self._issues(candidate).stalls

    def widths(self, candidate: Candidate) -> list[int]:
        lanes, vector = self.lanes, candidate.vector
        return [n * lanes if loop in vector else n for loop, n in enumerate(candidate.unroll)]

    def _cycles(self, candidate: Candidate) -> float:
        features, packed = self.features, candidate.packed
        tiles = Tiles(
            candidate.order, self.widths(candidate), self._issues(candidate).trips, candidate.vector
        )
        busy, idle = self.issue(candidate), waiting(features, tiles, packed, self.target)
        copies = (
            self._copying(a, candidate) for a in features.distinct_accesses if a.pattern in packed
        )
        return math.cbrt(busy**3 + idle**3) + sum(copies)  # the greater hides most of the lesser

    def _copying(self, access: AccessFeatures, candidate: Candidate) -> float:
        loop = next(iter(candidate.vector & access.free), None)
        tiled = [candidate.unroll[other] for other in access.free if candidate.unroll[other] > 1]
        width = (
            min(tiled, default=4) if loop is None else min(self.features.steps[loop], self.lanes)
        )
        straight = loop is not None and access.stride(loop) == 1
        lines = access.item / LINE_BYTES * (2 if access.combine is None else 3.5)
        return self.packing[access.pattern] * ((2 if straight else 14) / width + 5 * lines) + 100


class _Issue:
    """Counts a choice's instructions, as if every access hit the first cache."""

    def __init__(self, model: Model, candidate: Candidate) -> None:
        self._model, self._features, self._candidate = model, model.features, candidate
        self._bodies: dict[tuple[int, ...], _Body] = {}
        self._code = 0.0
        self._pieces = 1.0
        self.stalls = 0.0
        # For each loop: its vectors or elements, its tiles, and the share that test indices.
        self._steps, self.trips, self._testing = list[int](), list[int](), list[float]()
        self._widths = model.widths(candidate)
        for loop, width in enumerate(self._widths):
            unroll, interior = candidate.unroll[loop], self._features.interiors.get(loop)
            steps = self._features.steps[loop]
            if loop in self._features.triangles:
                outer, typical = self._features.triangles[loop]
                steps = min(steps, typical + self._widths[outer] // 2)
            steps = -(-steps * unroll // width)
            inside = interior.tiles(width) if interior and loop in candidate.peeled else 0
            whole = inside or steps // unroll
            rest = steps - whole * unroll
            self._steps.append(steps)
            self.trips.append(
                whole + (rest if inside or not self._features.fixed[loop] else rest > 0)
            )
            self._testing.append(rest / steps if inside else 1)
            self._pieces *= 1 + (rest > 0) * min(rest, unroll) / unroll
        self.cycles = self._cycles()

    def _place(self, scope: int, free: Loops) -> tuple[_Body, float, int]:
        """The body that something lies in, how often it runs, and how many copies a tile has."""
        loops = self._model.around(self._candidate.order, scope, free)
        count = copies = 1
        for loop in loops:
            if loop in free:
                count *= self._steps[loop]
                copies *= self._candidate.unroll[loop]
            else:
                count *= self.trips[loop]
        return self._bodies.get(loops) or self._bodies.setdefault(loops, _Body()), count, copies

    def _registers(self, item: int, free: Loops) -> float:
        if self._candidate.vector.isdisjoint(free):
            return 1
        return max(self._model.lanes * item / self._model.target.vector_bytes, 1)

    def _tests(self, free: Loops) -> float:
        """The share of a test on these loops that is left to do at run time."""
        moving = any(self.trips[loop] > 1 for loop in free)
        share = min((self._testing[loop] for loop in free), default=0) * moving
        if free in self._features.clipped_sums:
            outer, inner = self._features.clipped_sums[free]
            steps, width = self._features.steps[inner], self._widths[outer]
            share *= width / steps if has_core(steps, width) else 1
        return share

    def _count_arithmetic(self) -> None:
        vector, unroll = self._candidate.vector, self._candidate.unroll
        for (scope, free, kind, item), amount in self._features.arithmetic.items():
            if kind != "address":
                body, count, copies = self._place(scope, free)
                masking = self._tests(free) * (
                    0.5 if vector.isdisjoint(free) else _MASK_INSTRUCTIONS / 2
                )
                each = self._registers(item, free) if kind == "value" else masking
                body.arithmetic += count * amount * each
                self._code += copies * amount
        for loop, scope, inner in self._features.clipping:
            if loop in vector or unroll[loop] > 1:
                free = frozenset((loop, inner))
                body, count, copies = self._place(scope, free)
                body.arithmetic += 2 * _MASK_INSTRUCTIONS * count * self._tests(free)
                self._code += 2 * _MASK_INSTRUCTIONS * copies

    def _count_totals(self) -> None:
        for scope, free, item, fused in self._features.totals:
            parent, anchor, loops = self._features.scopes[scope]
            body, count, copies = self._place(scope, free)
            registers = self._registers(item, free)
            body.totals += copies * registers
            body.arithmetic += count * registers * (not fused)
            outer, results, separate = self._place(parent or 0, anchor)
            folds = _LANE_FOLD_INSTRUCTIONS * (not self._candidate.vector.isdisjoint(loops))
            outer.arithmetic += results * (folds + copies / separate)
            self._code += copies + separate * folds

    def _count_blends(self) -> None:
        """Without mask registers, a guard on a tile takes a blend for each total, and registers."""
        features, vector, unroll = self._features, self._candidate.vector, self._candidate.unroll
        tests = {(scope, frozenset((loop, inner))) for loop, scope, inner in features.clipping}
        tests |= {
            (group.scope, group.free) for group in features.arithmetic if group.kind == "mask"
        }
        masks: dict[int, tuple[_Body, int]] = {}
        for total, (scope, free) in itertools.product(features.totals, tests):
            if scope == total.scope and any(k in vector or unroll[k] > 1 for k in free):
                inner, steps, _ = self._place(scope, total.free)
                outer, blends, _ = self._place(scope, free | features.scopes[scope].anchor)
                apart, share = steps >= MIN_UNGUARDED_STEPS * blends, self._tests(free)
                outer.arithmetic += share * (_SUBTOTAL_INSTRUCTIONS * blends if apart else steps)
                if share > 0.5 and not (apart and vector.isdisjoint(free)):
                    held = math.prod(unroll[k] for k in free)
                    masks[scope] = inner, max(held, masks.get(scope, (inner, 0))[1])
        for body, held in masks.values():
            body.kept += held - 1  # a spare register takes the first

    def _count_accesses(self) -> None:
        vector, unroll = self._candidate.vector, self._candidate.unroll
        major = max(range(len(unroll)), key=unroll.__getitem__)
        for access in self._features.accesses:
            body, count, copies = self._place(access.scope, access.free)
            number = len(access.indices)
            loads, arithmetic, stores = self._access_cost(access)
            if access.combine not in (None, "set"):
                path = self._features.paths[access.scope]
                inner, additions, _ = self._place(access.scope, path)
                inner.arithmetic += additions * number * (not access.fused)
                inner.totals += copies * number * (inner is not body)
                arithmetic += _LANE_FOLD_INSTRUCTIONS * bool(vector & path - access.free)
            body.loads += count * number * loads
            body.arithmetic += count * number * arithmetic
            body.stores += count * number * stores
            body.kept += copies * number * (major not in access.free and unroll[major] > 1)
            self._code += copies * number * (loads + arithmetic + stores)

    def _access_cost(self, access: AccessFeatures) -> tuple[float, float, float]:
        """Loads, arithmetic and stores for one element or vector."""
        candidate, lanes = self._candidate, self._model.lanes
        reads, writes = access.combine != "set", access.combine is not None
        loop = next(iter(candidate.vector & access.free), None)
        registers = self._registers(access.item, access.free)
        packed = access.pattern in candidate.packed
        turns = _INDIRECT_UPDATE_CYCLES if reads and access.is_indirect else 1
        if loop is None or (packed and access.is_tiled_by(loop)):
            return reads * registers, reads * writes * registers, writes * registers * turns
        stride, each = 1 if packed else access.stride(loop), registers * _UNALIGNED_LOAD_RATIO
        if stride in (0, 1, -1):
            arithmetic = (stride == -1) + reads * writes * registers
            return reads * each, arithmetic, writes * each * turns
        rows = [candidate.unroll[k] for k, slope in access.slopes[-1].items() if slope == 1]
        columns = min(max(rows, default=1) * access.neighbours, lanes)
        if stride is not None and 1 < stride <= min(columns, MAX_FIELDS):
            return (
                reads * each,
                (stride // 2 + (stride > 2) + reads * writes) * registers,
                writes * each,
            )
        if stride == 2 and (not writes or self._model.target.has_masks):
            return reads * 2 * each, (reads + 2 * writes) * registers, writes * 2 * each
        is_square = (
            stride and loop not in access.slopes[-1] and columns > max(lanes / 4, MAX_FIELDS)
        )
        if not writes and is_square:
            return each * lanes / columns, registers * math.log2(lanes) * lanes / columns, 0
        if not writes and stride is None and access.table_elements(loop) <= _TABLE_VECTORS * lanes:
            return _TABLE_VECTORS * registers, _TABLE_VECTORS * registers, 0
        records = lanes / (min(columns, MAX_FIELDS) if reads else 1)
        addresses = 2 if stride is None else 1
        return (
            reads * addresses * records,
            records * (1.5 + reads * writes),
            writes * records * max(turns, 2),
        )

    def _cycles(self) -> float:
        self._count_arithmetic()
        self._count_totals()
        if not self._model.target.has_masks:
            self._count_blends()
        self._count_accesses()
        cycles = 0.0
        for loops, body in self._bodies.items():
            runs = math.prod([self.trips[loop] for loop in loops])
            spare = 2 + 4 * (body.arithmetic > 4 * runs * max(body.totals, 1))
            spills = runs * max(body.totals + body.kept + spare - self._model.target.registers, 0)
            loads, stores = body.loads + 2 * spills, body.stores + spills * (body.totals > 0)
            issued = (body.arithmetic + loads + stores + 2 * runs) / _INSTRUCTIONS_PER_CYCLE
            ports = (body.arithmetic / _PORTS, loads / _PORTS, stores, issued)
            busy = (
                _BUSY_LATENCY_CYCLES
                if body.arithmetic >= _PORTS * _ADD_LATENCY_CYCLES * runs
                else _ADD_LATENCY_CYCLES
            )
            latency = (_SPILLED_LATENCY_CYCLES if spills else busy) * runs * (body.totals > 0)
            self.stalls += max(latency - max(ports), 0)
            cycles += max(*ports, latency) + _EXPOSED_ISSUE_FRACTION * issued
            cycles += _LOOP_ENTRY_CYCLES * runs / self.trips[loops[-1]] if loops else 0
        price = cycles / _COST_DOUBLING_INSTRUCTIONS + self._model.code_cycles
        return cycles + self._code * self._pieces * price
