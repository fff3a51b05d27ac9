"""Shorten a formula with many quotients of a size, by taking the size as `period * q + r`.

    (n + 1) // 2 * (n // 2) - (n // 2)**2     ->     q * r     ->     (n - 2 * (n // 2)) * (n // 2)

Every quotient is then `q` plus something small, so that terms which only looked different cancel.
"""

import math

from lowering.cost.algebra.cases import merge_cases
from lowering.cost.algebra.formula import (
    Atom,
    Formula,
    Rewrite,
    by_rank,
    choice,
    floor,
    size,
    substitution,
)

_LONGEST_PERIOD = 4096


def shortest(formula: Formula) -> Formula:
    """An equal formula, as short as was found."""
    merged = merge_cases(formula)
    periods = _periods(formula)
    if not periods or max(periods.values()) > _LONGEST_PERIOD:
        return merged
    forth, back, limits = {}, {}, {}
    for atom, period in periods.items():
        quotient, remainder = (size(f"{atom.name}\0{part}") for part in "qr")
        whole = floor(Formula.of(atom), period)
        forth[atom] = quotient * period + remainder
        back[_only(quotient)], back[_only(remainder)] = whole, Formula.of(atom) - whole * period
        limits[_only(remainder)] = period - 1
    split = _with_small_quotients_chosen(substitution(forth)(formula), limits)
    facts = tuple(most - Formula.of(atom) for atom, most in limits.items())
    split = merge_cases(split, facts)
    options = [split, _with_steps_as_quotients(split, limits)]
    return min(merged, *map(substitution(back), options), key=printed_length)


def _only(formula: Formula) -> Atom:
    return formula.leading[0]


def _periods(formula: Formula) -> dict[Atom, int]:
    periods: dict[Atom, int] = {}
    for atom in sorted(formula.all_atoms, key=by_rank):
        if atom.kind == "floor" and (step := atom.parts[1].constant):
            for inner in sorted(atom.inner, key=by_rank):
                if inner.kind == "size":
                    periods[inner] = math.lcm(periods.get(inner, 1), step)
    return periods


def _with_small_quotients_chosen(formula: Formula, limits: dict[Atom, int]) -> Formula:
    """A quotient of remainders that has only two values becomes a choice between them."""
    choices = {}
    for atom in formula.all_atoms:
        if atom.kind == "floor" and (step := atom.parts[1].constant):
            top = atom.parts[0]
            if all(len(m) == 1 and m[0] in limits for m in top.terms if m):
                reaches = [top.slope(remainder) * most for remainder, most in limits.items()]
                least = (top.offset + sum(min(reach, 0) for reach in reaches)) // step
                most = (top.offset + sum(max(reach, 0) for reach in reaches)) // step
                if most - least <= 1:
                    choices[atom] = choice(top - most * step, Formula.of(most), Formula.of(least))
    return substitution(choices)(formula)


def _with_steps_as_quotients(formula: Formula, limits: dict[Atom, int]) -> Formula:
    """`yes if r >= c else no` becomes `no + (yes - no) * ((r + period - c) // period)`."""

    def blended(atom: Atom) -> Formula:
        slack, yes, no = atom.parts[0], rewrite(atom.parts[1]), rewrite(atom.parts[2])
        remainder = _only(slack)
        period = limits[remainder] + 1
        if period == 2:
            yes, no = (substitution({remainder: Formula.of(r)})(f) for r, f in ((1, yes), (0, no)))
            return no + (yes - no) * Formula.of(remainder)
        return no + (yes - no) * floor(slack + period, period)

    steps = {Formula.of(atom) - c for atom, most in limits.items() for c in range(1, most + 1)}
    rewrite = Rewrite(
        (atom for atom in formula.all_atoms if atom.kind == "choice" and atom.parts[0] in steps),
        blended,
    )
    return rewrite(formula)


def printed_length(formula: Formula) -> int:
    """Roughly, of its printed form."""
    lengths: dict[Atom, int] = {}

    def measure(part: Formula) -> int:
        return sum(1 + sum(lengths[atom] for atom in monomial) for monomial in part.terms)

    for atom in sorted(formula.all_atoms, key=by_rank):
        lengths[atom] = 1 + sum(map(measure, atom.parts))
    return measure(formula)
