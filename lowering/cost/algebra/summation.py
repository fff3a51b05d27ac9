"""Sum a formula over the integer points that satisfy some constraints, in closed form.

    sum(1 for i, j if 0 <= j <= i < n)  ->  sum(i + 1 for i if 0 <= i < n)  ->  n*(n + 1)/2

Indices go one at a time, each by the formulas for sums of powers. An index that stands inside a
choice is freed by treating the two cases apart, and one inside a quotient by making the quotient an
index, or by treating each remainder apart. No step depends on how large the bounds are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, reduce
from typing import NamedTuple

from lowering.cost.algebra.constraints import (
    Budget,
    TooHard,
    independent_groups,
    is_feasible,
    tightest,
)
from lowering.cost.algebra.formula import (
    ZERO,
    Atom,
    Formula,
    Monomial,
    Number,
    by_rank,
    choice,
    decision,
    floor,
    index,
    maximum,
    minimum,
    negation,
    product,
    substitution,
)

_TERMS_IN_A_STEP = 8
_MOST_DEPTH = 150
_MOST_ATOMS = 1500
_MOST_NESTING = 40  # of atoms, since rewriting and printing them recurses
_MOST_CASES = 32  # values or remainders of one index that are treated one by one


class Sum(NamedTuple):
    """The sum of the product of `factors`, over all values of the indices that meet `slacks`."""

    slacks: tuple[Formula, ...]
    factors: tuple[Formula, ...] = ()

    @property
    def atoms(self) -> list[Atom]:
        """Those that depend on an index, inner ones first."""
        found = {atom for part in (*self.slacks, *self.factors) for atom in part.all_atoms}
        return sorted((atom for atom in found if atom.indices), key=by_rank)

    def map(self, change: Callable[[Formula], Formula]) -> Sum:
        return Sum(tuple(map(change, self.slacks)), tuple(map(change, self.factors)))

    def where(self, *slacks: Formula) -> Sum:
        return Sum((*self.slacks, *slacks), self.factors)

    def put(self, atom: Atom, value: Formula) -> Sum:
        return self.map(substitution({atom: value}))


class _Bounds(NamedTuple):
    """The constraints that are linear in an index, as (a, rest): `rest +- a * index >= 0`."""

    atom: Atom
    lows: list[tuple[int, Formula]]
    highs: list[tuple[int, Formula]]
    complete: bool  # it stands in no other constraint, and inside no atom

    @property
    def divisor(self) -> int:
        """The most that solving for the index divides other indices by."""
        return max((a for a, rest in self.lows + self.highs if rest.indices), default=1)

    @property
    def values(self) -> range | None:
        """A range that holds it, if it has constant bounds."""
        lows = [-rest.offset for _, rest in self.lows if rest.constant is not None]
        highs = [rest.offset for _, rest in self.highs if rest.constant is not None]
        return range(max(lows), min(highs) + 1) if lows and highs else None


def closed_form(problem: Sum, steps: int) -> Formula:
    """The sum as a formula in the sizes. Raises TooHard for products of indices and the like."""
    return _total(problem, (), Budget(steps), 0)


def _total(problem: Sum, facts: tuple[Formula, ...], budget: Budget, depth: int) -> Formula:
    """The sum, wherever the sizes meet `facts`."""
    terms = sum(len(factor.terms) for factor in problem.factors)
    quotients = sum(atom.kind == "floor" for atom in problem.atoms)
    budget.spend(1 + (terms + len(problem.slacks) * quotients) // _TERMS_IN_A_STEP)
    if depth > _MOST_DEPTH:
        raise TooHard
    slacks = tightest(problem.slacks)
    if slacks is None or not all(problem.factors):
        return ZERO
    conditions = [slack for slack in slacks if not slack.indices]
    facts = (*facts, *conditions)
    if conditions and not is_feasible(facts):
        return ZERO
    result = product(factor for factor in problem.factors if not factor.indices)
    parts = [(True, slack) for slack in slacks] + [(False, factor) for factor in problem.factors]
    for group in independent_groups((p for p in parts if p[1].indices), lambda p: p[1].indices):
        piece = Sum(
            tuple(part for is_slack, part in group if is_slack),
            tuple(part for is_slack, part in group if not is_slack),
        )
        totals = [_total(case, facts, budget, depth + 1) for case in _simpler(piece, facts)]
        result *= Formula.sum(totals)
        atoms = result.all_atoms
        if len(atoms) > _MOST_ATOMS or any(atom.depth > _MOST_NESTING for atom in atoms):
            raise TooHard
        if not result:
            return ZERO
    return reduce(lambda value, slack: choice(slack, value, ZERO), conditions, result)


def _simpler(problem: Sum, facts: tuple[Formula, ...]) -> list[Sum]:
    """Sums that add up to `problem`, each a step nearer to having no index."""
    problem = _without_implied(problem, facts, [s for s in problem.slacks if not is_linear(s)])
    atoms = problem.atoms
    enclosed = frozenset().union(*(atom.indices for atom in atoms if atom.kind != "index"))
    bounds = {
        atom: _bounds(problem, atom, atom in enclosed) for atom in atoms if atom.kind == "index"
    }
    for candidate in bounds.values():
        if (value := _only_value(candidate)) is not None:
            return [problem.put(candidate.atom, value)]
    free = min(
        (b for b in reversed(bounds.values()) if b.complete and b.lows and b.highs),
        key=lambda b: (b.divisor, len(b.lows) * len(b.highs)),
        default=None,
    )
    if free and free.divisor == 1:
        return [_summed(problem, free, facts)]
    if choices := [atom for atom in atoms if atom.kind == "choice"]:
        return list(_cases(problem, choices, facts))
    if quotients := [atom for atom in atoms if atom.kind == "floor"]:
        return _without_quotient(problem, quotients, bounds)
    if free:
        return [_summed(problem, free, facts)]
    if splits := [split for b in bounds.values() if (split := _each_value(b))]:
        return _split(problem, *min(splits, key=lambda split: len(split[1])))
    raise TooHard


def _without_implied(problem: Sum, facts: tuple[Formula, ...], suspects: list[Formula]) -> Sum:
    slacks = list(problem.slacks)
    for suspect in suspects:
        others = [slack for slack in slacks if slack is not suspect]
        if not is_feasible((*facts, *others, negation(suspect))):
            slacks = others
    return Sum(tuple(slacks), problem.factors)


def _bounds(problem: Sum, index: Atom, enclosed: bool) -> _Bounds:
    lows, highs, complete = [], [], not enclosed
    for slack in problem.slacks:
        if index in slack.indices:
            rest = Formula({m: c for m, c in slack.terms.items() if m != (index,)})
            if index in rest.indices:
                complete = False
            elif (slope := slack.slope(index)) > 0:
                lows.append((slope, rest))
            else:
                highs.append((-slope, rest))
    return _Bounds(index, lows, highs, complete)


def _only_value(bounds: _Bounds) -> Formula | None:
    """The one value that the bounds may leave, unless it would divide another index."""
    for a, low in bounds.lows:
        for b, high in bounds.highs:
            if a == b and (a == 1 or not high.indices):
                width = (low + high).constant
                if width is not None and width < a:
                    return floor(high, a)
    return None


def _summed(problem: Sum, bounds: _Bounds, facts: tuple[Formula, ...]) -> Sum:
    index = bounds.atom
    if len(bounds.lows) * len(bounds.highs) > 1:
        problem = _without_implied(
            problem, facts, [s for s in problem.slacks if index in s.indices]
        )
        bounds = _bounds(problem, index, False)
        if not (bounds.lows and bounds.highs):  # only an empty system implies every bound
            return Sum((), (ZERO,))
    firsts = [-floor(rest, a) for a, rest in bounds.lows]
    lasts = [floor(rest, a) for a, rest in bounds.highs]
    start, stop = reduce(maximum, firsts), reduce(minimum, lasts) + 1
    summand = product(factor for factor in problem.factors if index in factor.indices)
    total = Formula.sum(
        coefficient * (_power_sum(power, stop) - _power_sum(power, start))
        for power, coefficient in summand.powers_of(index).items()
    )
    return Sum(
        tuple(slack for slack in problem.slacks if index not in slack.indices),
        (*(factor for factor in problem.factors if index not in factor.indices), total),
    ).where(*(last - first for first in firsts for last in lasts))


def _power_sum(power: int, stop: Formula) -> Formula:
    """The sum of `k**power` for 0 <= k < stop."""
    result = ZERO
    for k in range(power + 1):
        result = (result + math.comb(power + 1, k) * _bernoulli(k) / (power + 1)) * stop
    return result


@cache
def _bernoulli(number: int) -> Fraction:
    earlier = sum(math.comb(number + 1, k) * _bernoulli(k) for k in range(number))
    return Fraction(-earlier, number + 1) if number else Fraction(1)


def _cases(problem: Sum, choices: list[Atom], facts: tuple[Formula, ...]) -> Iterator[Sum]:
    # The guard goes first, from its outside in: most of its cases end at once.
    tested = frozenset().union(*(slack.all_atoms for slack in problem.slacks))
    plain = [atom for atom in choices if atom.parts[0].all_atoms.isdisjoint(choices)]
    slack = max(plain, key=lambda atom: (atom in tested, atom.depth)).parts[0]
    for holds, condition in ((True, slack), (False, negation(slack))):
        if is_feasible((*facts, *problem.slacks, condition)):
            yield problem.map(decision(choices, slack, holds)).where(condition)


def _without_quotient(
    problem: Sum, quotients: list[Atom], bounds: dict[Atom, _Bounds]
) -> list[Sum]:
    quotient, *others = quotients
    top, step = quotient.parts[0], quotient.parts[1].constant
    inside = [b for b in bounds.values() if b.atom in quotient.indices]
    splits = [split for b in inside if (split := _each_value(b))]
    if step and is_linear(top):
        # Naming the quotient takes one case, and ends the matter if it frees an index.
        frees = any(
            abs(top.slope(b.atom)) == b.divisor == 1
            and not any(b.atom in other.indices for other in others)
            for b in inside
        )
        for b in inside:
            if (period := step // math.gcd(step, top.slope(b.atom))) <= _MOST_CASES:
                splits.append((b.atom, [Formula.of(b.atom) * period + r for r in range(period)]))
        if not splits and len(parts := _by_quotients(problem)) > 1:
            return parts
        if frees or not splits:
            name = Formula.of(
                next(index(k) for k in range(len(bounds) + 1) if index(k) not in bounds)
            )
            remainder = top - name * step
            return [problem.put(quotient, name).where(remainder, step - 1 - remainder)]
    if not splits:
        raise TooHard
    return _split(problem, *min(splits, key=lambda split: len(split[1])))


def _by_quotients(problem: Sum) -> list[Sum]:
    """The terms of the summand, apart where their quotients differ.

    With one quotient at a time, naming it and summing is a step of Euclid's algorithm.
    """
    groups: dict[frozenset[Atom], dict[Monomial, Number]] = {}
    for monomial, c in product(problem.factors).terms.items():
        quotients = frozenset(atom for atom in monomial if atom.kind == "floor" and atom.indices)
        groups.setdefault(quotients, {})[monomial] = c
    return [Sum(problem.slacks, (Formula(terms),)) for terms in groups.values()]


def is_linear(formula: Formula) -> bool:
    """Whether every index stands alone, with a constant coefficient."""
    moving = (monomial for monomial in formula.terms if any(atom.indices for atom in monomial))
    return all(len(monomial) == 1 and monomial[0].kind == "index" for monomial in moving)


def _each_value(bounds: _Bounds) -> tuple[Atom, list[Formula]] | None:
    values = bounds.values
    if values is None or values.stop - values.start > _MOST_CASES:
        return None
    return bounds.atom, [Formula.of(value) for value in values]


def _split(problem: Sum, index: Atom, values: list[Formula]) -> list[Sum]:
    return [problem.put(index, value) for value in values]
