"""The counting build: the kernel's own loops, with counters that it increments as it runs.

It checks the closed forms, and tells how far from a bound some real data stays. It runs on one
thread. Routines, such as sorting, have no counters inside.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from lowering.cost.programs.scopes import Scope, scopes_of
from lowering.cost.programs.tallies import Mask, tallies
from lowering.ir.loops import (
    Allocate,
    Body,
    For,
    Free,
    If,
    Program,
    StageBody,
    Statement,
    Store,
    lane_of,
)
from lowering.runtime.kernel import Kernel
from te.core.dtypes import ITEM_SIZE
from te.core.nodes import ONE, TRUE, ZERO, Node, const, load
from te.core.primitives import apply, conjoin
from te.core.reductions import reduce_over
from te.index.simplify import maximum
from te.ir.tensor import Tensor

COUNTED = (
    *("iterations", "multiplications", "memory", "additions", "transcendentals", "loads"),
    "peak_bytes",
)
_SLOTS = (*COUNTED, "held memory", "held peak_bytes")


class CountingKernel:
    """Called like a kernel, it returns the counts by the names of `PerformanceEstimate`."""

    def __init__(self, program: Program) -> None:
        self._counters = Tensor("counters", (len(_SLOTS),), "int64")
        start = [self._update(slot, ZERO, "set") for slot in _SLOTS]
        body = (*start, *self._held(program.results, 1), *self._body(scopes_of(program)))
        outputs, results = ((self._counters, *ts) for ts in (program.outputs, program.results))
        counting = replace(program, outputs=outputs, results=results, body=body)
        self._kernel = Kernel(counting, single=False, optimize=False)

    def __call__(self, *arrays: Any, sizes: Mapping[Any, int] | None = None) -> dict[str, int]:
        return dict(zip(COUNTED, self._kernel(*arrays, sizes=sizes)[0].tolist(), strict=False))

    def _body(self, scope: Scope) -> Body:
        body: list[Statement] = [
            self._update(line, apply("mul", _lanes_on(mask), const(times)), "sum")
            for (line, mask), times in tallies(scope).items()
        ]
        for position, statement in enumerate(scope.body):
            if isinstance(statement, For | If | StageBody):
                statement = replace(statement, body=self._body(scope.inner[position]))
            if isinstance(statement, For):
                serial, own = replace(statement, parallel=None), statement.scratch
                body += [*self._held(own, 1), serial, *self._held(own, -1)]
            elif isinstance(statement, Allocate | Free):
                sign = 1 if isinstance(statement, Allocate) else -1
                body += [statement, *self._held([statement.tensor], sign)]
            else:
                body.append(statement)
        return tuple(body)

    def _held(self, tensors: Iterable[Tensor], sign: int) -> list[Statement]:
        updates: list[Statement] = []
        for tensor in tensors:
            for peak, unit in (("memory", 1), ("peak_bytes", ITEM_SIZE[tensor.dtype])):
                change, held = const(sign * unit), f"held {peak}"
                for extent in tensor.extents:
                    change = apply("mul", change, maximum(extent, 0))
                now = load(self._counters, [const(_SLOTS.index(held))])
                updates += [self._update(held, change, "sum"), self._update(peak, now, "max")]
        return updates

    def _update(self, slot: str, value: Node, combine: str) -> Store:
        return Store(self._counters, (const(_SLOTS.index(slot)),), value, TRUE, combine)


def _lanes_on(mask: Mask) -> Node:
    on = apply("select", conjoin(mask.tests), ONE, ZERO)
    if mask.lane and lane_of(on):
        return reduce_over("sum", [mask.lane], on)
    return apply("mul", on, const(mask.lanes))
