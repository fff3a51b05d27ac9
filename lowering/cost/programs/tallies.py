"""What one run of a body adds to each count.

An operation counts in the lanes that tests on indices leave on. Tests on data mask nothing, since
the work is done.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lowering.cost.indices import is_of_indices
from lowering.cost.programs.scopes import Scope, Sink, Tests
from lowering.cost.work import fields_of
from lowering.ir.loops import (
    For,
    StageBody,
    Store,
    TileLabel,
    descendants,
    folds_lanes,
    lane_of,
    storage,
)
from te.core.nodes import Node, walk

_COMBINERS = {"set": (), "prod": ("multiplications",)}


class Mask(NamedTuple):
    """The lanes, or the one scalar, in which all of `tests` hold."""

    lane: Node | None
    tests: Tests

    @staticmethod
    def of(lane: Node | None, tests: Tests) -> "Mask":
        kept = (test for test in tests if is_of_indices(test) and lane_of(test) in (None, lane))
        return Mask(lane, tuple(kept))

    @property
    def lanes(self) -> int:
        return int(self.lane.args[1].data) if self.lane else 1


def tallies(scope: Scope) -> Counter[tuple[str, Mask]]:
    """For a field of `Work` and a mask, how much each of the mask's lanes adds."""
    if not any(isinstance(outer.head, StageBody) for outer in scope.outward()):
        return Counter()
    found = Counter((line, Mask.of(sink.lane, sink.tests)) for sink, line in _merges(scope))
    for node, tests in scope.counted:
        mask = Mask.of(lane_of(node), tests)
        for line in _lines(node):
            found[line, mask] += node.args[-1].args[1].data - 1 if folds_lanes(node) else 1
    if _is_innermost(scope):
        for mask, steps in _steps(scope):
            found["iterations", mask] += steps
    return found


def _combining(kind: str) -> tuple[str, ...]:
    return _COMBINERS.get(kind, ("additions",))


def _merges(scope: Scope) -> Iterator[tuple[Sink, str]]:
    for sink in scope.sinks:
        if isinstance(sink.statement, Store):
            yield from ((sink, line) for line in _combining(sink.statement.combine))


def _lines(node: Node) -> tuple[str, ...]:
    if folds_lanes(node):
        return _combining(node.data.kind)
    if node.op == "fma":
        return "multiplications", "additions"
    if node.op == "load_if":
        return ("loads",)
    return fields_of(node)


def _is_innermost(scope: Scope) -> bool:
    has_loop = any(isinstance(statement, For) for statement in descendants(scope.body))
    return isinstance(scope.head, For | StageBody) and not has_loop


def _steps(scope: Scope) -> list[tuple[Mask, int]]:
    """The original steps that a tile does. The copies of its first statement tell which are off."""
    widths = [axis.data.width for axis in scope.axes if isinstance(axis.data, TileLabel)]
    steps = math.prod(widths)
    sinks = [
        (sink, (*inner.conditions[len(scope.conditions) :], *sink.tests))
        for inner in scope.inward()
        for sink in inner.sinks
    ]
    kind = _kind(sinks[0][0]) if sinks else None
    copies = [Mask.of(sink.lane, tests) for sink, tests in sinks if _kind(sink) == kind]
    if any(copy.tests for copy in copies):
        lanes = copies[0].lanes
        for vectors in sorted(steps // width * -(-width // lanes) for width in widths or [1]):
            if len(copies) % vectors == 0 or vectors % len(copies) == 0:
                return [(copy, max(vectors // len(copies), 1)) for copy in copies[:vectors]]
    return [(Mask(None, ()), steps)]


def _kind(sink: Sink) -> object:
    """What the unrolled copies of a statement have in common."""
    if isinstance(sink.statement, Store):
        return storage(sink.statement.tensor), sink.lane
    total = sink.statement.totals[0]
    nodes = walk(total.args[1:2], lambda node: node.op not in ("load", "load_if", "var"))
    loaded = frozenset(node.data for node in nodes if node.op in ("load", "load_if"))
    return total.data, loaded, sink.lane
