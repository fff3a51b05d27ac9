"""Shorten a sum of pieces by the linear identities among its factors in each size.

    8 * (n // 8) * m + (n % 8 if n % 8 >= 1 else 0) * m      ->      n * m

From some point on, such a factor is a polynomial on each remainder of a period. So an identity that
holds up to there, and for enough periods more, holds at every size.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from lowering.cost.algebra.formula import Atom, Formula, Monomial, by_rank, floor
from lowering.cost.algebra.periods import printed_length

_LONGEST_PERIOD = 2**14
_MOST_IRREGULAR_SIZES = 2**12  # and one period, within which choices must have settled
_HIGHEST_DEGREE = 3
_LARGEST_SAFE_INTEGER = 2**62

Values = np.ndarray[Any, Any]


class _Unsure(Exception):
    """The samples prove nothing about this factor."""


@lru_cache(maxsize=1024)
def collapsed(formula: Formula) -> Formula:
    result = formula
    for size in sorted((atom for atom in formula.all_atoms if atom.kind == "size"), key=by_rank):
        try:
            result = _in_simplest_factors(result, size)
        except _Unsure:
            continue
    return min(result, formula, key=printed_length)


def _in_simplest_factors(formula: Formula, size: Atom) -> Formula:
    own = {a for a in formula.all_atoms if a is size or _is_function_of(a, size)}
    if len(own) < 2:
        return formula
    cofactors: dict[Monomial, list[Formula]] = {}
    for monomial, c in formula.terms.items():
        rest = Formula({tuple(atom for atom in monomial if atom not in own): c})
        cofactors.setdefault(tuple(atom for atom in monomial if atom in own), []).append(rest)
    n, basis = Formula.of(size), _Basis(_Samples(own))
    steps = sorted({atom.parts[1].offset for atom in own if atom.kind == "floor"}, reverse=True)
    plain = [n**power for power in range(_HIGHEST_DEGREE + 1)]
    for factor in (*plain, *(floor(n + up * (step - 1), step) for step in steps for up in (1, 0))):
        basis.simplest(factor)
    factors = {Formula({monomial: 1}): Formula.sum(rest) for monomial, rest in cofactors.items()}
    ranked = sorted(factors, key=lambda factor: (printed_length(factor), factor.spelling()))
    return Formula.sum(basis.simplest(factor) * factors[factor] for factor in ranked)


def _is_function_of(atom: Atom, size: Atom) -> bool:
    parts = (atom, *atom.inner)
    return {part for part in parts if part.kind in ("size", "index")} == {size} and all(
        part.parts[1].constant for part in parts if part.kind == "floor"
    )


class _Samples:
    """The values of formulas in one size, from 0 on."""

    def __init__(self, atoms: Iterable[Atom]) -> None:
        periods: dict[Atom, int] = {}
        for atom in sorted(atoms, key=by_rank):
            inner = math.lcm(*(periods[part] for part in atom.inner))
            periods[atom] = inner * (atom.parts[1].offset if atom.kind == "floor" else 1)
        self._period = math.lcm(*periods.values())
        if self._period > _LONGEST_PERIOD:
            raise _Unsure
        self._sizes = np.arange(_MOST_IRREGULAR_SIZES + (_HIGHEST_DEGREE + 2) * self._period)
        self._known: dict[Atom, Values] = {}

    def __call__(self, formula: Formula) -> Values:
        scale = math.lcm(*(c.denominator for c in formula.terms.values()))
        total = np.zeros_like(self._sizes)
        for monomial, c in formula.terms.items():
            factors = list(map(self._atom, monomial))
            most = abs(int(c * scale)) * math.prod(max(_largest(factor), 1) for factor in factors)
            if (
                most * len(formula.terms) >= _LARGEST_SAFE_INTEGER
                or _degree(monomial) > _HIGHEST_DEGREE
            ):
                raise _Unsure
            total += math.prod(factors, start=int(c * scale))
        if scale > 1 and (total % scale).any():
            raise _Unsure
        return total // scale

    def _atom(self, atom: Atom) -> Values:
        if atom not in self._known:
            parts = list(map(self, atom.parts))
            if atom.kind == "choice":
                self._require_settled(parts[0])
                self._known[atom] = np.where(parts[0] >= 0, *parts[1:])
            else:
                self._known[atom] = parts[0] // parts[1] if parts else self._sizes
        return self._known[atom]

    def _require_settled(self, slack: Values) -> None:
        """On each remainder, no finite difference may lead towards the other sign."""
        rows = slack[_MOST_IRREGULAR_SIZES + self._period :].reshape(-1, self._period)
        away = np.where(rows[0] >= 0, 1, -1)
        if any((np.diff(rows, k, axis=0)[0] * away < 0).any() for k in range(1, len(rows))):
            raise _Unsure


def _degree(monomial: Monomial) -> int:
    def of(atom: Atom) -> int:
        parts = atom.parts[1:] if atom.kind == "choice" else atom.parts
        return max((_degree(m) for part in parts for m in part.terms), default=int(not parts))

    return sum(map(of, monomial))


def _largest(values: Values) -> int:
    return int(np.abs(values).max())


class _Basis:
    """Gaussian elimination. A row is a formula, its values, and its first place that is not 0."""

    def __init__(self, samples: _Samples) -> None:
        self._samples = samples
        self._rows: list[tuple[Formula, Values, int]] = []

    def simplest(self, factor: Formula) -> Formula:
        """`factor` in terms of those that came before it, or else itself."""
        rest, values, scale = factor, self._samples(factor), 1
        for formula, row, pivot in self._rows:
            if values[pivot]:
                a, b = Fraction(int(values[pivot]), int(row[pivot])).as_integer_ratio()
                if b * _largest(values) + abs(a) * _largest(row) >= _LARGEST_SAFE_INTEGER:
                    raise _Unsure
                rest, values, scale = rest * b - formula * a, values * b - row * a, scale * b
        if not values.any():
            return factor - rest * Fraction(1, scale)
        common = int(np.gcd.reduce(values))
        self._rows.append(
            (rest * Fraction(1, common), values // common, int(np.argmax(values != 0)))
        )
        return factor
