"""The time that blocks wait for memory.

Bytes that one step of a loop touches, and the next touches again, come from whichever cache holds
all that a step touches. The rest are new to that loop, and the loop around it is asked in turn.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from lowering.cost.programs.groups import Unit
from lowering.cost.programs.scopes import Scope
from lowering.cost.timing.footprints import Stream, streams_of
from lowering.cost.timing.machine import WORKING_SETS, Machine
from lowering.loops import For
from lowering.target import LINE_BYTES
from te.tensor import Tensor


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
        self._streams = {unit: streams_of(unit.scopes, sizes) for unit in units}
        self._footprints: dict[Stream, list[tuple[Scope, float]]] = {}
        # For one run of each scope, the bytes of each tensor that the streams so far have touched.
        self._touched: dict[Scope, dict[Tensor, float]] = {}
        self._earlier: dict[Stream, list[float]] = {}
        self._run_lengths: dict[Stream, float] = {}
        for streams in self._streams.values():
            for stream in streams:
                self._note(stream)
        self._working_sets = {scope: sum(t.values()) for scope, t in self._touched.items()}

    def _note(self, stream: Stream) -> None:
        scopes = [s for s in stream.scope.outward() if isinstance(s.head, For) or not s.head][::-1]
        trips = [self._runs(s) / max(self._runs(s.parent), 1) for s in scopes[1:] if s.parent]
        self._run_lengths[stream] = stream.run(trips)
        whole = max(self._size(stream.tensor), 1)
        levels = [
            (scope, min(stream.footprint(trips, depth), whole))
            for depth, scope in enumerate(scopes)
        ]
        self._footprints[stream], self._earlier[stream] = levels[::-1], []
        for scope, footprint in levels[::-1]:
            touched = self._touched.setdefault(scope, {})
            reach = min(whole, self._runs(stream.scope) / max(self._runs(scope), 1) * footprint)
            self._earlier[stream].append(touched.get(stream.tensor, 0))
            touched[stream.tensor] = max(
                touched.get(stream.tensor, 0), reach if stream.scattered else footprint
            )

    def seconds(self, unit: Unit, machine: Machine, threads: float) -> float:
        def price(pattern: str, working_set: float) -> float:
            if working_set <= WORKING_SETS[1] * threads:
                return 0  # the core's own loads and stores cover the first level
            return machine.access_seconds(pattern, working_set, threads)

        streams = self._streams[unit]
        scattered = [s for s in streams if s.scattered]
        tables = sum(map(self._size, {stream.tensor for stream in scattered}))
        lines = sum(self._lines(stream) for stream in scattered if not self._earlier[stream][0])
        ordered = (self._in_order(s, price, threads) for s in streams if not s.scattered)
        return lines * price("random", tables) + sum(ordered)

    def _lines(self, stream: Stream) -> float:
        (_, footprint), (stride, lanes) = self._footprints[stream][0], stream.lanes
        return (
            self._runs(stream.scope) * math.ceil(footprint / LINE_BYTES) * (1 if stride else lanes)
        )

    def _in_order(
        self, stream: Stream, price: Callable[[str, float], float], threads: float
    ) -> float:
        def cost(pattern: str, scope: Scope) -> float:
            """Within a parallel loop, each thread has a working set of its own."""
            return price(pattern, self._working_sets[scope] * (threads if scope.head else 1))

        levels, pattern = self._footprints[stream], "write" if stream.writes else "read"
        moved = [footprint * self._runs(scope) for scope, footprint in levels]
        seconds, left = 0.0, moved[0]
        for at, (scope, footprint) in enumerate(levels):
            unseen = max(1 - self._earlier[stream][at] / footprint, 0)
            new = min(left, moved[at] * unseen, moved[at + 1]) if scope.head else 0
            jumps = cost("random", scope) / self._run_lengths[stream]
            seconds += (left - new) * (cost(pattern, scope) + jumps)
            left = new
        return seconds
