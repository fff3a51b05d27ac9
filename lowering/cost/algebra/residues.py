"""A sum over one open size, worked out apart for each remainder of that size by a short period.

Past a few small sizes each remainder has a plain polynomial, so the whole is a table of first
values and one formula. Strided windows read far better so than case by case.
"""

import math
from collections.abc import Iterable

from lowering.cost.algebra.cases import merge_cases
from lowering.cost.algebra.formula import (
    ZERO,
    Atom,
    Formula,
    choice,
    decision,
    floor,
    substitution,
)
from lowering.cost.algebra.summation import Sum, closed_form

_LONGEST_PERIOD = 12
_LONGEST_TABLE = 64


def by_residue(problem: Sum, steps: int) -> Formula | None:
    """The sum, if it has one size, and quotients of it that repeat soon."""
    atoms = {atom for part in (*problem.slacks, *problem.factors) for atom in part.all_atoms}
    sizes = [atom for atom in atoms if atom.kind == "size"]
    if len(sizes) != 1:
        return None
    (size,) = sizes
    period = _period(atom for atom in atoms if not atom.indices)
    while period <= _LONGEST_PERIOD:
        large = _LargeSize(Formula.of(size))
        cases = (problem.put(size, Formula.of(size) * period + r) for r in range(period))
        tails = [large(closed_form(case.map(large), steps)) for case in cases]
        if (longer := _period(atom for tail in tails for atom in tail.all_atoms)) > 1:
            period *= longer
        elif period == 1 or period * large.least > _LONGEST_TABLE:
            break
        else:
            first = (problem.put(size, Formula.of(k)) for k in range(period * large.least))
            table = [closed_form(case, steps) for case in first]
            return _after_table(size, table, _interleaved(size, tails))
    return None


def _period(atoms: Iterable[Atom]) -> int:
    return math.lcm(*(atom.parts[1].constant or 1 for atom in atoms if atom.kind == "floor"))


class _LargeSize:
    """Gives formulas as they are once a size is large, and finds from where on that is."""

    def __init__(self, size: Formula) -> None:
        self._size, self.least = size, 0

    def __call__(self, formula: Formula) -> Formula:
        while True:
            choices = [atom for atom in formula.all_atoms if atom.kind == "choice"]
            gaps = [(atom.parts[0] - self._size).constant for atom in choices]
            gap = min((gap for gap in gaps if gap is not None), default=None)
            if gap is None:
                return formula
            self.least = max(self.least, -gap)
            formula = decision(choices, self._size + gap, True)(formula)


def _interleaved(size: Atom, tails: list[Formula]) -> Formula:
    """The formula that at `period * q + r` is `tails[r]` at `q`."""
    value, period = Formula.of(size), len(tails)
    whole = floor(value, period)
    result, *others = previous = [substitution({size: whole})(tail) for tail in tails]
    for r, tail in enumerate(others, 1):
        reached = value - whole * 2 if period == 2 else floor(value + period - r, period) - whole
        result += (tail - previous[r - 1]) * reached
    return result


def _after_table(size: Atom, table: list[Formula], general: Formula) -> Formula:
    while table and table[-1] == substitution({size: Formula.of(len(table) - 1)})(general):
        table = table[:-1]
    result = ZERO
    for number, entry in enumerate([*table, general]):
        if not number or entry != table[number - 1]:
            result = choice(Formula.of(size) - number, entry, result)
    return merge_cases(result) if len(table) == 1 else result
