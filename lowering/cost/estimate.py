"""The estimate that users get."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, cast

from lowering.cost.algebra.points import Count
from lowering.cost.algebra.symbolic import (
    Figure,
    expanded,
    figure,
    greatest,
    is_at_most,
    ratio,
    typical,
)
from lowering.cost.display import as_html, as_text, number, prominent, with_sites
from lowering.cost.work import Peak, Work

_TRIPLE = ("iterations", "multiplications", "memory")
_HEADINGS = ["stage", *(line.replace("_", " ") for line in Work._fields)]


@dataclass(frozen=True, eq=False, repr=False)
class PerformanceEstimate:
    """What a computation costs. A count is an `int`, or a sympy formula in the sizes left open.

    iterations       executions of an innermost loop body
    multiplications  each `*`, `/`, `//`, `%` and math function, but not those on indices
    memory           elements that are stored, results included
    additions        each `+`, `-`, `max` and `min`
    transcendentals  calls of `exp`, `sqrt` and their kin, which are multiplications too
    loads            elements read
    bytes_moved      the traffic if each stage reads or writes an element at most once
    peak_bytes       the most that stored tensors hold at one time
    upper_bounds     the names of the counts that are not exact
    stages           the same counts for each stage, which has a `name`, and as its `site` the
                     line that defines it or, for a gradient, the line that it differentiates
    groups           for a loop program, those of each set of `stages` that are fused in one loop

    Estimates compare by the first three counts, with each other or with tuples.
    """

    iterations: Figure
    multiplications: Figure
    memory: Figure
    _: KW_ONLY
    additions: Figure = 0
    transcendentals: Figure = 0
    loads: Figure = 0
    bytes_moved: Figure = 0
    peak_bytes: Figure = 0
    upper_bounds: frozenset[str] = frozenset()
    stages: tuple[PerformanceEstimate, ...] = ()
    groups: tuple[PerformanceEstimate, ...] = ()
    name: str = "total"
    site: str = ""

    @property
    def exact(self) -> bool:
        """Whether iterations, multiplications and memory are all exact, and none a bound."""
        return self.upper_bounds.isdisjoint(_TRIPLE)

    @property
    def arithmetic_intensity(self) -> Figure:
        """Multiplications and additions for each byte moved."""
        return ratio(self.multiplications + self.additions, self.bytes_moved)

    def ratio_to(self, other: PerformanceEstimate) -> Figure:
        """Its iterations and multiplications over the other's: `gradient.ratio_to(forward)`."""
        return ratio(*(part.iterations + part.multiplications for part in (self, other)))

    def as_tuple(self) -> tuple[Figure, Figure, Figure]:
        return self.iterations, self.multiplications, self.memory

    def __iter__(self) -> Iterator[Figure]:
        return iter(self.as_tuple())

    def __add__(self, other: PerformanceEstimate) -> PerformanceEstimate:
        if not isinstance(other, PerformanceEstimate):
            return NotImplemented
        lines = (*Work._fields, "peak_bytes")
        sums = {line: getattr(self, line) + getattr(other, line) for line in lines}
        # The two peaks need not fall at the same time.
        bounds = self.upper_bounds | other.upper_bounds | {"peak_bytes"}
        stages, groups = self.stages + other.stages, self.groups + other.groups
        return PerformanceEstimate(**sums, upper_bounds=bounds, stages=stages, groups=groups)

    def __radd__(self, other: int) -> PerformanceEstimate:
        return self if other == 0 else NotImplemented  # so that `sum` works

    def __eq__(self, other: object) -> bool:
        if (theirs := _triple(other)) is None:
            return NotImplemented
        return all(expanded(a - b) == 0 for a, b in zip(self, theirs, strict=True))

    def __hash__(self) -> int:
        return hash(tuple(map(expanded, self)))

    def __le__(self, other: PerformanceEstimate | Sequence[Figure]) -> bool:
        theirs = _triple(other)
        return NotImplemented if theirs is None else _all_at_most(self.as_tuple(), theirs)

    def __ge__(self, other: PerformanceEstimate | Sequence[Figure]) -> bool:
        theirs = _triple(other)
        return NotImplemented if theirs is None else _all_at_most(theirs, self.as_tuple())

    def __repr__(self) -> str:
        counts = (
            f"{n}{'<=' if n in self.upper_bounds else '='}{getattr(self, n)}" for n in _TRIPLE
        )
        return f"PerformanceEstimate({', '.join(counts)})"

    def __str__(self) -> str:
        return as_text(*_table(self), _notes(self)) if self.stages else repr(self)

    def _repr_html_(self) -> str:
        return as_html(*_table(self), _notes(self))


class Part(NamedTuple):
    """A stage or a fused group. `held` is the bytes that are stored while it runs."""

    name: str
    work: Work
    held: Count
    site: str = ""

    def estimate(self) -> PerformanceEstimate:
        counts = self.work._asdict() | {"peak_bytes": self.held}
        bounds = frozenset(line for line, count in counts.items() if not count.exact)
        figures = {line: figure(count.value) for line, count in counts.items()}
        return PerformanceEstimate(**figures, upper_bounds=bounds, name=self.name, site=self.site)


def summarise(parts: Sequence[Part], peak: Peak) -> PerformanceEstimate:
    """The total, with the parts as its stages."""
    total = Part("total", Work.sum(part.work for part in parts), Count(exact=peak.exact))
    stages = tuple(part.estimate() for part in parts)
    return replace(total.estimate(), peak_bytes=greatest(peak.candidates()), stages=stages)


def _table(estimate: PerformanceEstimate) -> tuple[list[str], list[list[str]]]:
    """The costly stages in their order, each fused group above its own, the rest, and the total."""
    stages = estimate.stages
    kept = prominent([typical(s.iterations) + typical(s.multiplications) for s in stages])
    group_of = {id(s): group for group in estimate.groups if group.stages[1:] for s in group.stages}
    shown: list[tuple[str, PerformanceEstimate]] = []
    previous = None
    for stage in (stages[at] for at in sorted(kept)):
        group = group_of.get(id(stage))
        if group is not None and group is not previous:
            shown.append((group.name, group))
        shown.append((stage.name if group is None else f"- {stage.name}", stage))
        previous = group
    if rest := [stage for at, stage in enumerate(stages) if at not in kept]:
        shown.append((f"{len(rest):,} others", folded(rest)))
    shown.append((estimate.name, estimate))
    rows = [[name, *(cell(row, line) for line in Work._fields)] for name, row in shown]
    return with_sites(_HEADINGS, rows, [row.site for _, row in shown])


def folded(stages: Sequence[PerformanceEstimate]) -> PerformanceEstimate:
    """One row for several. Its peak is left out."""
    sums = {line: sum(getattr(stage, line) for stage in stages) for line in Work._fields}
    bounds = frozenset(line for stage in stages for line in stage.upper_bounds)
    return PerformanceEstimate(**cast(dict[str, Any], sums), upper_bounds=bounds)


def _notes(estimate: PerformanceEstimate) -> list[str]:
    intensity = number(estimate.arithmetic_intensity)
    notes = [f"peak bytes: {cell(estimate, 'peak_bytes')}", f"operations per byte: {intensity}"]
    if estimate.upper_bounds:
        notes.append("<= marks an upper bound.")
    return notes


def cell(estimate: PerformanceEstimate, line: str, spell: Callable[[Figure], str] = number) -> str:
    return ("<= " if line in estimate.upper_bounds else "") + spell(getattr(estimate, line))


def _triple(other: Any) -> tuple[Figure, ...] | None:
    is_triple = isinstance(other, tuple | list) and len(other) == len(_TRIPLE)
    return tuple(other) if is_triple or isinstance(other, PerformanceEstimate) else None


def _all_at_most(small: Sequence[Figure], large: Sequence[Figure]) -> bool:
    verdicts = [is_at_most(a, b) for a, b in zip(small, large, strict=True)]
    if False not in verdicts and None in verdicts:
        at = verdicts.index(None)
        raise TypeError(
            f"Cannot tell whether {small[at]} <= {large[at]} at every size, for {_TRIPLE[at]}. "
            "Fix the sizes with estimate_performance(..., param_values={...})."
        )
    return all(verdicts)
