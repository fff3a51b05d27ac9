"""Exact arithmetic for counts: polynomials over sizes, loop indices, quotients and choices.

    min(64, n - 64*c) // 16      is      floor(choice(n - 64*c >= 64, 64, n - 64*c), 16)

Unlike index expressions, formulas never wrap around, and their coefficients may be fractions, as
sums of powers need. What is divided or tested always has whole coefficients.
"""

from __future__ import annotations

import math
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cached_property
from operator import attrgetter
from typing import Any

from te.index.polynomial import without_factors

Number = int | Fraction


class Atom:
    """An interned factor of a monomial.

    kind     parts                meaning
    size                          the size called `name`, which is never negative
    index                         a loop index
    floor    top, bottom          top // bottom, and 0 where bottom is 0
    choice   slack, yes, no       yes if slack >= 0 else no
    """

    def __init__(self, kind: str, name: str, parts: tuple[Formula, ...]) -> None:
        self.kind, self.name, self.parts = kind, name, parts
        self.inner: frozenset[Atom] = frozenset().union(*(part.all_atoms for part in parts))
        self.indices: frozenset[Atom] = frozenset(
            atom for atom in (self, *self.inner) if atom.kind == "index"
        )
        self.depth: int = 1 + max((atom.depth for atom in self.inner), default=0)
        spelling = repr([sorted(part.spelling()) for part in parts]).encode()
        # The same in every process, so that formulas are too. Inner atoms come first.
        self.rank: tuple[int, str, str, int] = (self.depth, kind, name, zlib.crc32(spelling))


Monomial = tuple[Atom, ...]
by_rank = attrgetter("rank")


class Formula:
    """An immutable sum of rational multiples of monomials."""

    def __init__(self, terms: dict[Monomial, Number]) -> None:
        self.terms = terms

    @staticmethod
    def of(value: Formula | Atom | Number) -> Formula:
        if isinstance(value, Formula):
            return value
        return Formula({(value,): 1} if isinstance(value, Atom) else {(): value} if value else {})

    @staticmethod
    def collect(parts: Iterable[tuple[Monomial, Number]]) -> Formula:
        terms: dict[Monomial, Number] = {}
        for monomial, c in parts:
            terms[monomial] = terms.get(monomial, 0) + c
        return Formula({m: c.numerator if c.denominator == 1 else c for m, c in terms.items() if c})

    @staticmethod
    def sum(parts: Iterable[Formula]) -> Formula:
        return Formula.collect(term for part in parts for term in part.terms.items())

    def __add__(self, other: Formula | Number) -> Formula:
        return Formula.collect([*self.terms.items(), *Formula.of(other).terms.items()])

    def __neg__(self) -> Formula:
        return Formula({monomial: -c for monomial, c in self.terms.items()})

    def __sub__(self, other: Formula | Number) -> Formula:
        return self + -other

    def __rsub__(self, other: Number) -> Formula:
        return -self + other

    def __mul__(self, other: Formula | Number) -> Formula:
        return Formula.collect(
            (tuple(sorted(a + b, key=by_rank)) if a and b else a + b, c * d)
            for a, c in self.terms.items()
            for b, d in Formula.of(other).terms.items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __pow__(self, exponent: int) -> Formula:
        return product([self] * exponent)

    def __floordiv__(self, other: Formula | int) -> Formula:
        return floor(self, other)

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    def spelling(self) -> list[tuple[Any, ...]]:
        return [(_order(monomial), c) for monomial, c in self.terms.items()]

    @property
    def offset(self) -> int:
        return int(self.terms.get((), 0))

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.offset

    @property
    def leading(self) -> Monomial:
        """The greatest monomial: of the highest degree, then with the simplest atoms."""
        degree = max(map(len, self.terms))
        return min((monomial for monomial in self.terms if len(monomial) == degree), key=_order)

    @cached_property
    def all_atoms(self) -> frozenset[Atom]:
        """Its atoms, and those within them."""
        atoms = frozenset(atom for monomial in self.terms for atom in monomial)
        return atoms.union(*(atom.inner for atom in atoms))

    @cached_property
    def indices(self) -> frozenset[Atom]:
        return frozenset(atom for atom in self.all_atoms if atom.kind == "index")

    def slope(self, atom: Atom) -> int:
        """The coefficient of `atom` alone."""
        return int(self.terms.get((atom,), 0))

    def powers_of(self, atom: Atom) -> dict[int, Formula]:
        """The coefficient of each power of `atom`."""
        groups: dict[int, dict[Monomial, Number]] = {}
        for monomial, c in self.terms.items():
            rest = tuple(other for other in monomial if other is not atom)
            groups.setdefault(len(monomial) - len(rest), {})[rest] = c
        return {power: Formula(terms) for power, terms in groups.items()}

    def divide(self, divisor: Formula) -> tuple[Formula, Formula]:
        """(q, r) such that this is `q * divisor + r`, by long division."""
        lead, quotient, rest = divisor.leading, ZERO, self
        while step := Formula.collect(
            (cofactor, Fraction(c) / divisor.terms[lead])
            for monomial, c in rest.terms.items()
            if (cofactor := without_factors(monomial, lead)) is not None
        ):
            quotient, rest = quotient + step, rest - step * divisor
        return quotient, rest


ZERO, ONE = Formula.of(0), Formula.of(1)

_interned: weakref.WeakValueDictionary[Any, Atom] = weakref.WeakValueDictionary()
_interning = threading.RLock()


def _atom(kind: str, name: str = "", *parts: Formula) -> Atom:
    key = (kind, name, parts)
    with _interning:
        return _interned.get(key) or _interned.setdefault(key, Atom(*key))


def _order(monomial: Monomial) -> list[Any]:
    return [atom.rank for atom in monomial]


def size(name: str) -> Formula:
    return Formula.of(_atom("size", name))


def index(number: int) -> Atom:
    return _atom("index", f"{number:04}")


def product(factors: Iterable[Formula]) -> Formula:
    result = ONE
    for factor in factors:
        result = factor if result is ONE else result * factor
    return result


def is_nonnegative(formula: Formula) -> bool:
    """Whether its form alone shows that it is never negative."""
    return all(c > 0 and all(map(_is_nonnegative, m)) for m, c in formula.terms.items())


def _is_nonnegative(atom: Atom) -> bool:
    if atom.kind == "choice":
        slack, yes, no = atom.parts
        return is_nonnegative(no) and (is_nonnegative(yes) or is_nonnegative(yes - slack))
    return atom.kind != "index" and all(map(is_nonnegative, atom.parts))


def floor(top: Formula, bottom: Formula | int) -> Formula:
    """`top // bottom`, with whole parts taken out and the smallest coefficients left inside."""
    step = Formula.of(bottom).constant
    if step is None:
        return Formula.of(_atom("floor", "", top, Formula.of(bottom))) if top else ZERO
    if step <= 0:
        return floor(-top, -step) if step else ZERO
    half = (step - 1) // 2
    whole = Formula.collect((m, (c + half if m else c) // step) for m, c in top.terms.items())
    rest = top - whole * step
    if rest.constant is not None:
        return whole
    if rest.terms[rest.leading] < 0:
        return whole - floor(step - 1 - rest, step)
    common = math.gcd(step, *(int(c) for monomial, c in rest.terms.items() if monomial))
    if common > 1:
        return whole + floor(_divided(rest, common), step // common)
    if (nested := _without_quotient(rest)) is not None:
        return whole + floor(nested[0], nested[1] * step)
    return whole + Formula.of(_atom("floor", "", rest, Formula.of(step)))


def _divided(formula: Formula, factor: int) -> Formula:
    return Formula.collect((monomial, c // factor) for monomial, c in formula.terms.items())


def _without_quotient(formula: Formula) -> tuple[Formula, int] | None:
    """(top, step) with `formula = top // step`, if that takes away one quotient."""
    lone = [m[0] for m, c in formula.terms.items() if len(m) == 1 and abs(c) == 1]
    for atom in sorted(lone, key=by_rank, reverse=True):
        if atom.kind == "floor":
            top, step, sign = atom.parts[0], atom.parts[1].constant, formula.slope(atom)
            if step and (atom.indices or not formula.indices):
                rest = (formula - Formula.of(atom) * sign) * step
                return rest + (top if sign > 0 else step - 1 - top), step
    return None


def reduced(slack: Formula) -> Formula:
    """A formula that is >= 0 just where `slack` is, with no common factor."""
    common = math.gcd(*(int(c) for monomial, c in slack.terms.items() if monomial))
    return _divided(slack, common) if common > 1 else slack


def normal(slack: Formula) -> Formula:
    """`reduced`, and with as few quotients as it can have."""
    while (nested := _without_quotient(slack := reduced(slack))) is not None:
        slack = nested[0]
    return slack


def negation(slack: Formula) -> Formula:
    return -1 - slack


def choice(slack: Formula, yes: Formula, no: Formula) -> Formula:
    """`yes if slack >= 0 else no`."""
    scale = math.lcm(*(c.denominator for c in slack.terms.values()))  # counts may be compared
    slack = normal(slack * scale if scale > 1 else slack)
    if yes == no or is_nonnegative(slack):
        return yes
    if is_nonnegative(negation(slack)):
        return no
    if slack.terms[slack.leading] < 0:
        slack, yes, no = negation(slack), no, yes
    return Formula.of(_atom("choice", "", slack, yes, no))


def maximum(first: Formula, second: Formula) -> Formula:
    return second if is_nonnegative(second - first) else choice(first - second, first, second)


def minimum(first: Formula, second: Formula) -> Formula:
    return first if is_nonnegative(second - first) else choice(first - second, second, first)


class Rewrite:
    """Replaces some atoms, inside other atoms too."""

    def __init__(self, targets: Iterable[Atom], replacement: Callable[[Atom], Formula]) -> None:
        self._targets, self._replacement = frozenset(targets), replacement
        self._done: dict[Atom, Formula] = {}

    def __call__(self, formula: Formula) -> Formula:
        if formula.all_atoms.isdisjoint(self._targets):
            return formula
        return Formula.sum(
            product(map(self._rewritten, monomial)) * c for monomial, c in formula.terms.items()
        )

    def _rewritten(self, atom: Atom) -> Formula:
        if atom not in self._done:
            if atom in self._targets:
                result = self._replacement(atom)
            elif atom.inner.isdisjoint(self._targets):
                result = Formula.of(atom)
            elif atom.kind == "floor":
                result = floor(*map(self, atom.parts))
            else:
                result = choice(*map(self, atom.parts))
            self._done[atom] = result
        return self._done[atom]


def substitution(values: Mapping[Atom, Formula]) -> Rewrite:
    return Rewrite(values, values.__getitem__)


def decision(atoms: Iterable[Atom], slack: Formula, holds: bool) -> Rewrite:
    """Resolves those of `atoms` that choose by `slack`."""
    targets = (atom for atom in atoms if atom.kind == "choice" and atom.parts[0] == slack)
    rewrite: Rewrite = Rewrite(targets, lambda atom: rewrite(atom.parts[1 if holds else 2]))
    return rewrite
