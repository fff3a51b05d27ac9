"""The time that blocks wait for memory.

Bytes that one step of a loop touches, and the next touches again, come from whichever cache holds
all that a step touches. The rest are new to that loop, and the loop around it is asked in turn.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lowering.cost.programs.groups import Unit
from lowering.cost.programs.scopes import Scope
from lowering.cost.timing.footprints import Stream, streams_of
from lowering.cost.timing.machine import WORKING_SET_BYTES, Machine
from lowering.ir.loops import For
from lowering.target import LINE_BYTES
from te.ir.tensor import Tensor

Price = Callable[[str, float], float]  # of a pattern of access, by the working set


class _Level(NamedTuple):
    """A stream in one run of a loop's body. Streams before it have touched `earlier` bytes."""

    scope: Scope
    footprint: float
    crowding: float
    earlier: float


class _Walk(NamedTuple):
    """`levels` go from the innermost loop out to the whole program."""

    stream: Stream
    levels: list[_Level]
    run: float


class Traffic:
    """`runs` tells how often a scope runs, and `size` the bytes of a tensor."""

    def __init__(
        self,
        units: Sequence[Unit],
        sizes: Mapping[str, int],
        runs: Callable[[Scope], float],
        size: Callable[[Tensor], float],
    ) -> None:
        self._runs, self._size = runs, size
        self._touched: dict[Scope, dict[Tensor, float]] = {}  # bytes, in one run
        self._walks = {u: list(map(self._walk, streams_of(u.scopes, sizes))) for u in units}
        self._working_sets = {scope: sum(t.values()) for scope, t in self._touched.items()}

    def _walk(self, stream: Stream) -> _Walk:
        scopes = [s for s in stream.scope.outward() if isinstance(s.head, For) or not s.head][::-1]
        trips = [self._runs(s) / max(self._runs(s.parent), 1) for s in scopes if s.parent]
        whole, levels = max(self._size(stream.tensor), 1), []
        for depth, scope in enumerate(scopes):
            footprint = min(stream.footprint(trips, depth), whole)
            touched = self._touched.setdefault(scope, {})
            earlier = touched.get(stream.tensor, 0)
            levels.append(_Level(scope, footprint, stream.crowding(trips, depth), earlier))
            visits = math.prod(trips[depth:]) if stream.scattered else 1
            touched[stream.tensor] = max(earlier, min(footprint * visits, whole))
        return _Walk(stream, levels[::-1], stream.run(trips))

    def seconds(self, unit: Unit, machine: Machine, threads: float) -> float:
        def price(pattern: str, working_set: float) -> float:
            if working_set <= WORKING_SET_BYTES[1] * threads:
                return 0  # the core's own loads and stores cover the first level
            return machine.access_seconds(pattern, working_set, threads)

        walks = self._walks[unit]
        scattered = [walk for walk in walks if walk.stream.scattered]
        tables = sum(map(self._size, {walk.stream.tensor for walk in scattered}))
        ordered = (self._in_order(w, price, threads) for w in walks if not w.stream.scattered)
        return sum(map(self._lines, scattered)) * price("random", tables) + sum(ordered)

    def _lines(self, walk: _Walk) -> float:
        """A second access to a tensor in one step is taken to be near the first."""
        step, (stride, lanes) = walk.levels[0], walk.stream.lanes
        lines = math.ceil(step.footprint / LINE_BYTES) * (1 if stride else lanes)
        return 0 if step.earlier else self._runs(step.scope) * lines

    def _in_order(self, walk: _Walk, price: Price, threads: float) -> float:
        pattern = "write" if walk.stream.writes else "read"
        moved = [level.footprint * self._runs(level.scope) for level in walk.levels]
        seconds, left = 0.0, moved[0]
        for level, inner, outer in zip(walk.levels, moved, [*moved[1:], 0], strict=True):
            new = min(left, inner * max(1 - level.earlier / level.footprint, 0), outer)
            # Within a loop, each thread has a working set of its own.
            working_set = max(self._working_sets[level.scope], level.crowding)
            working_set *= threads if level.scope.head else 1
            each = price(pattern, working_set) + price("random", working_set) / walk.run
            seconds, left = seconds + (left - new) * each, new
        return seconds
