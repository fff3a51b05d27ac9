"""What is counted, and how counts add up. Stages and loop programs are both counted into these."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lowering.cost.algebra.formula import Formula
from lowering.cost.algebra.points import Count
from te.core.nodes import Node
from te.core.primitives import PRIMITIVES

_LINES = {
    "free": (),
    "addition": ("additions",),
    "multiplication": ("multiplications",),
    "transcendental": ("multiplications", "transcendentals"),
}
_MOST_MOMENTS = 8  # that may each be the peak, past which one bound stands for them all


class Work(NamedTuple):
    """The counts that add up from part to part. `PerformanceEstimate` says what each means."""

    iterations: Count
    multiplications: Count
    memory: Count
    additions: Count
    transcendentals: Count
    loads: Count
    bytes_moved: Count

    @staticmethod
    def of(charges: Iterable[tuple[str, Count]]) -> Work:
        """The totals of (field name, count) pairs."""
        counts: dict[str, list[Count]] = {line: [] for line in Work._fields}
        for line, count in charges:
            counts[line].append(count)
        return Work(*map(Count.sum, counts.values()))

    @staticmethod
    def sum(parts: Iterable[Work]) -> Work:
        return Work.of(charge for part in parts for charge in zip(Work._fields, part, strict=True))


def fields_of(node: Node) -> tuple[str, ...]:
    """The fields of `Work` that one evaluation of `node` adds 1 to, its arguments apart."""
    if node.op == "load":
        return ("loads",)
    return _LINES[PRIMITIVES[node.op].counts_as] if node.op in PRIMITIVES else ()


class Peak:
    """The most bytes that are held at once. With sizes left open, several moments may have it."""

    def __init__(self) -> None:
        self.exact = True
        self._held: dict[Formula, int] = {}  # bytes per element, by the number of elements
        self._moments: list[Mapping[Formula, int]] = []
        self._rising = False

    def allocate(self, elements: Count, item_size: int) -> None:
        self.exact, self._rising = self.exact and elements.exact, True
        self._change(elements.value, item_size)

    def release(self, elements: Count, item_size: int) -> None:
        self._note_moment()
        self._change(elements.value, -item_size)

    def held(self) -> Count:
        return Count(Formula.sum(n * size for n, size in self._held.items()), self.exact)

    def candidates(self) -> list[Formula]:
        """Formulas whose greatest is the peak."""
        self._note_moment()
        totals = (Formula.sum(n * size for n, size in held.items()) for held in self._moments)
        return list(dict.fromkeys(totals)) or [Formula.of(0)]

    def _change(self, elements: Formula, item_size: int) -> None:
        if elements.constant is not None:
            elements, item_size = Formula.of(1), item_size * elements.offset
        if total := self._held.pop(elements, 0) + item_size:
            self._held[elements] = total

    def _note_moment(self) -> None:
        rising, self._rising = self._rising, False
        if not rising or any(_covers(moment, self._held) for moment in self._moments):
            return
        self._moments = [m for m in self._moments if not _covers(self._held, m)]
        self._moments.append(dict(self._held))
        if len(self._moments) > _MOST_MOMENTS:
            sizes = dict.fromkeys(elements for moment in self._moments for elements in moment)
            self._moments = [{n: max(moment.get(n, 0) for moment in self._moments) for n in sizes}]
            self.exact = False


def _covers(large: Mapping[Formula, int], small: Mapping[Formula, int]) -> bool:
    return all(size <= large.get(elements, 0) for elements, size in small.items())
