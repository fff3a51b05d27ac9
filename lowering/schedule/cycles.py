"""A model of the cycles that a plan takes: instructions issued, and lines moved between caches."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lowering.schedule.plan import Pattern
from lowering.schedule.sketch import Access, Loops, Sketch
from lowering.target import LINE_BYTES, Target

_LATENCY = 4  # cycles from one addition into a total to the next
_PORTS = 2  # for arithmetic, and for loads
_ISSUE = 5  # instructions per cycle
_FOLD = 10  # instructions to combine the lanes of a vector
_UNALIGNED = 1.5  # loads, for a vector that may straddle two lines
_FROM_L2, _FROM_AFAR = 1.0, 3.0  # cycles per line that are not hidden behind other work
_PAGE = 4096  # bytes, at which stride all lines compete for the same cache set
_CODE = 6000  # instructions that double a plan's cost: long code is slow to compile


class Choice(NamedTuple):
    """A plan, in the sketch's numbers."""

    order: tuple[int, ...]
    vector: Loops
    unroll: tuple[int, ...]
    packed: frozenset[Pattern]


@dataclass(slots=True)
class _Body:
    """What one loop body does, in all its executions."""

    arithmetic: float = 0
    loads: float = 0
    stores: float = 0
    totals: float = 0  # registers
    kept: float = 0  # registers for operands that the tile's rows share


class Model:
    """`packing` has, for each pattern that can be packed, the elements copied in one run."""

    def __init__(
        self, sketch: Sketch, lanes: int, packing: Mapping[Pattern, float], target: Target
    ) -> None:
        self.sketch, self.lanes, self.packing, self.target = sketch, lanes, packing, target
        self._nests: dict[tuple[int, ...], dict[tuple[int, Loops], tuple[int, ...]]] = {}

    def _around(self, order: tuple[int, ...], scope: int, free: Loops) -> tuple[int, ...]:
        """The loops that something in `scope` cannot be hoisted out of."""
        known = self._nests.setdefault(order, {})
        if (scope, free) not in known:
            parent, anchor, own = self.sketch.scopes[scope]
            outer = () if parent is None else self._around(order, parent, anchor)
            loops = (*outer, *sorted(own, key=order.index))
            while loops and loops[-1] not in free:
                loops = loops[:-1]
            known[scope, free] = loops
        return known[scope, free]

    def _steps(self, choice: Choice) -> tuple[list[int], list[int]]:
        """For each loop, how many vectors or elements it covers, and in how many tiles."""
        steps, trips = list(self.sketch.steps), []
        for loop in choice.vector:
            steps[loop] = -(-steps[loop] // self.lanes)
        for count, unroll, fixed in zip(steps, choice.unroll, self.sketch.fixed, strict=True):
            trips.append(-(-count // unroll) if fixed else count // unroll + count % unroll)
        return steps, trips

    def _registers(self, item: int, vector: bool) -> float:
        return max(self.lanes * item / self.target.vector_bytes, 1) if vector else 1

    def issue(self, choice: Choice) -> float:
        """Cycles if every access hits the first cache."""
        sketch, (order, vector, unroll, _) = self.sketch, choice
        steps, trips = self._steps(choice)
        major = max(range(len(unroll)), key=unroll.__getitem__, default=0)
        bodies: dict[tuple[int, ...], _Body] = {}
        code = 0.0

        def place(scope: int, free: Loops, level: Loops | None = None) -> tuple[_Body, float, int]:
            """The body that it lies in, how often it runs, and how many copies a tile has."""
            loops = self._around(order, scope, free if level is None else level)
            count = copies = 1
            for loop in loops:
                count *= steps[loop] if loop in free else trips[loop]
                copies *= unroll[loop] if loop in free else 1
            return bodies.get(loops) or bodies.setdefault(loops, _Body()), count, copies

        for (scope, free, kind, item), amount in sketch.arithmetic.items():
            body, count, copies = place(scope, free)
            wide = not vector.isdisjoint(free)
            each = (
                self._registers(item, wide)
                if kind == "value"
                else (kind == "mask") * (0.5 + 2 * wide)
            )
            body.arithmetic += count * amount * each
            code += copies * amount * (kind != "address")
        for loop, scope, inner in sketch.clipping:
            if loop in vector or unroll[loop] > 1:
                body, count, _ = place(scope, frozenset((loop, inner)))
                body.arithmetic += 4 * count
        for scope, free, item, fused in sketch.totals:
            body, count, copies = place(scope, free)
            registers = self._registers(item, not vector.isdisjoint(free))
            body.totals += copies * registers
            body.arithmetic += count * registers * (not fused)
            outer, results, separate = place(
                sketch.scopes[scope].parent or 0, sketch.scopes[scope].anchor
            )
            folds = not vector.isdisjoint(sketch.scopes[scope].loops)
            outer.arithmetic += results * (_FOLD * folds + copies / separate)
        for access in sketch.accesses:
            body, count, copies = place(access.scope, access.free)
            number = len(access.indices)
            loads, arithmetic, stores = self._access_cost(access, choice)
            if access.combine not in (None, "set"):
                path = sketch.path(access.scope)
                inner, adds, _ = place(access.scope, path)
                inner.arithmetic += adds * number * (not access.fused)
                inner.totals += copies * number * (inner is not body)
                arithmetic += _FOLD * bool(vector & path - access.free)
            body.loads += count * number * loads
            body.arithmetic += count * number * arithmetic
            body.stores += count * number * stores
            body.kept += copies * number * (major not in access.free and unroll[major] > 1)
            code += copies * number * (loads + arithmetic + stores)
        pieces = math.prod(1.5 for s, t, u in zip(steps, trips, unroll, strict=True) if s != t * u)
        return self._body_cycles(bodies, trips) * (1 + code * pieces / _CODE)

    def _body_cycles(self, bodies: dict[tuple[int, ...], _Body], trips: list[int]) -> float:
        cycles = 0.0
        for loops, body in bodies.items():
            runs = math.prod([trips[loop] for loop in loops])
            spare = 2 + 4 * (body.arithmetic > 4 * runs * max(body.totals, 1))
            spills = runs * max(body.totals + body.kept + spare - self.target.registers, 0)
            loads, stores = body.loads + 2 * spills, body.stores + spills * (body.totals > 0)
            issued = (body.arithmetic + loads + stores + 2 * runs) / _ISSUE
            ports = (body.arithmetic / _PORTS, loads / _PORTS, stores, issued)
            cycles += max(*ports, _LATENCY * runs * (body.totals > 0)) + 0.15 * issued
            cycles += 6 * runs / trips[loops[-1]] if loops else 0
        return cycles

    def _access_cost(self, access: Access, choice: Choice) -> tuple[float, float, float]:
        """Loads, arithmetic and stores for one element or vector."""
        reads, writes = access.combine != "set", access.combine is not None
        loop = next(iter(choice.vector & access.free), None)
        registers = self._registers(access.item, loop is not None)
        if loop is None or access.pattern in choice.packed:
            return reads * registers, reads * writes * registers, writes * registers
        stride = access.stride(loop)
        if stride in (0, 1, -1):
            each = registers * _UNALIGNED
            return reads * each, (stride == -1) + reads * writes * registers, writes * each
        if stride == 2 and not writes:
            return 2 * registers * _UNALIGNED, registers, 0
        last = [choice.unroll[other] for other, s in access.slopes[-1].items() if s == 1]
        if not writes and loop not in access.slopes[-1] and self.lanes in last and access.item >= 2:
            return registers * _UNALIGNED, registers * math.log2(self.lanes), 0
        addresses = 2 if stride is None else 1
        return reads * self.lanes, self.lanes * (addresses + reads * writes), writes * self.lanes

    def traffic(self, choice: Choice) -> float:
        """Cycles for cache misses and for packing."""
        sketch, order = self.sketch, choice.order
        _, trips = self._steps(choice)
        spans = [
            min(unroll * (self.lanes if loop in choice.vector else 1), steps)
            for loop, (unroll, steps) in enumerate(zip(choice.unroll, sketch.steps, strict=True))
        ]
        accesses = list({access.pattern: access for access in sketch.accesses}.values())
        levels = []  # from the innermost: the lines and the room that loops from there on need
        for loop in (None, *order[::-1]):
            if loop is not None:
                spans[loop] = sketch.steps[loop]
            levels.append([_footprint(a, spans, a.pattern in choice.packed) for a in accesses])
        cycles = 0.0
        for capacity, rate in (
            (self.target.l1_bytes, _FROM_L2),
            (self.target.l2_bytes, _FROM_AFAR),
        ):
            rooms = [sum(room for _, room in level) for level in levels]
            fitting = sum(room <= 0.8 * capacity for room in rooms[:-1])
            outer = order[: len(order) - fitting]
            for access, (lines, _) in zip(accesses, levels[fitting], strict=True):
                path = sketch.path(access.scope)
                cycles += rate * lines * math.prod([trips[loop] for loop in outer if loop in path])
        return cycles + sum(
            self._packing(a, choice) for a in accesses if a.pattern in choice.packed
        )

    def _packing(self, access: Access, choice: Choice) -> float:
        loop = next(iter(choice.vector & access.free), None)
        tiled = [choice.unroll[other] for other in access.free if choice.unroll[other] > 1]
        width = (
            min(self.sketch.steps[loop], self.lanes) if loop is not None else min(tiled, default=4)
        )
        straight = loop is not None and access.stride(loop) == 1
        lines = access.item / LINE_BYTES * (2 + (access.combine not in (None, "set")))
        return self.packing[access.pattern] * ((1.5 if straight else 4) / width + 2 * lines) + 50

    def cycles(self, choice: Choice) -> float:
        return self.issue(choice) + self.traffic(choice)


def _footprint(access: Access, spans: list[int], packed: bool) -> tuple[float, float]:
    """The lines that it touches while each loop covers its span, and the bytes of cache they take."""
    extents = []
    for slopes, size in zip(access.slopes, access.shape, strict=True):
        reach = points = 1
        for loop, slope in slopes.items():
            reach += size * (spans[loop] > 1) if slope is None else abs(slope) * (spans[loop] - 1)
            points *= spans[loop]
        dense = len(extents) == len(access.shape) - 1 and reach <= points * LINE_BYTES / access.item
        extents.append(min(reach if dense else min(reach, points), size))
    total = math.prod(extents) * access.item
    if packed or not extents:
        return max(total / LINE_BYTES, 1), total
    run = stride = access.item
    for extent, size in zip(extents[::-1], access.shape[::-1], strict=True):
        if run < stride and extent > 1:
            break
        run, stride = run * extent if run == stride else run, stride * size
    rows, lines = total / run, (run + LINE_BYTES - access.item) / LINE_BYTES
    crowding = max(min(stride & -stride, _PAGE) / (lines * LINE_BYTES), 1) if rows > 4 else 1
    return rows * lines, rows * lines * LINE_BYTES * crowding
