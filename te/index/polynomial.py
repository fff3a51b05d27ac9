"""Integer expressions as polynomials over atoms: variables, sizes, quotients, loads and so on."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any, TypeVar

from te.core import dtypes
from te.core.nodes import Node, analyse, const, height, make, next_serial, walk
from te.index.ranges import Range, may_wrap, value_range

_Factor = TypeVar("_Factor")
Monomial = tuple[Node, ...]

_RING_OPS = ("add", "sub", "neg", "mul")
_MAX_TERMS = 64  # of a product, past which it stays an atom
_MAX_FACTORS = 12
_MAX_SPELLED_HEIGHT = 40


def atom_order(atom: Node) -> tuple[Any, ...]:
    """A reproducible sort key that puts an atom after everything that it depends on."""
    if "order" not in atom.cache:
        depths = ((len(v.free), v.data.role == "reduce", v.data.serial) for v in atom.free)
        depth = max(depths, default=(0, False, -1))
        if height(atom) > _MAX_SPELLED_HEIGHT:  # spelling each link of a chain would be quadratic
            atom.cache["order"] = (depth, math.inf, height(atom), next_serial())
        else:
            parts = walk([atom], lambda node: node.op != "var")
            atom.cache["order"] = (depth, len(parts), [_spelling(part) for part in parts])
    key: tuple[Any, ...] = atom.cache["order"]
    return key


def _spelling(node: Node) -> tuple[str, str, int]:
    if node.op in ("var", "load"):
        return node.op, "", node.data.serial
    return node.op, str(node.data) if node.op in ("const", "size") else "", 0


def _term_order(monomial: Monomial) -> list[Any]:
    return [atom_order(atom) for atom in monomial[::-1]]


class Poly:
    """An immutable sum of integer multiples of monomials."""

    __slots__ = ("_range", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._range: Range | None = None

    @staticmethod
    def of(value: Node | Poly | int) -> Poly:
        if isinstance(value, Node):
            result: Poly = value.cache.get("poly") or analyse(value, "poly", _expand, _is_ring_op)
            return result
        return value if isinstance(value, Poly) else Poly({(): value} if value else {})

    @staticmethod
    def total(parts: Iterable[tuple[Monomial, int]]) -> Poly:
        terms: dict[Monomial, int] = {}
        for monomial, coefficient in parts:
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return Poly({monomial: c for monomial, c in terms.items() if c})

    def __add__(self, other: Node | Poly | int) -> Poly:
        return self._plus(other, 1)

    def _plus(self, other: Node | Poly | int, sign: int) -> Poly:
        added = {(): other} if isinstance(other, int) else Poly.of(other).terms
        terms = self.terms.copy()
        for monomial, c in added.items():
            if total := terms.get(monomial, 0) + sign * c:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return Poly(terms)

    def __neg__(self) -> Poly:
        return Poly({monomial: -c for monomial, c in self.terms.items()})

    def __sub__(self, other: Node | Poly | int) -> Poly:
        return self._plus(other, -1)

    def __mul__(self, other: Node | Poly | int) -> Poly:
        other = Poly.of(other)
        for poly, scale in ((self, other.terms), (other, self.terms)):
            if len(scale) == 1 and (factor := scale.get(())):
                return Poly({monomial: c * factor for monomial, c in poly.terms.items()})
        return Poly.total(
            (tuple(sorted(a + b, key=atom_order)) if a and b else a + b, c * d)
            for a, c in self.terms.items()
            for b, d in other.terms.items()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.offset

    @property
    def free(self) -> frozenset[Node]:
        return frozenset().union(*(atom.free for monomial in self.terms for atom in monomial))

    def atoms(self) -> list[Node]:
        return sorted({atom: None for term in self.terms for atom in term}, key=atom_order)

    def split(self, atom: Node) -> tuple[Poly, Poly]:
        """(a, b) such that this is `a * atom + b`, with no factor `atom` left in b."""
        slope, rest = {}, {}
        for monomial, c in self.terms.items():
            if atom in monomial:
                at = monomial.index(atom)
                slope[monomial[:at] + monomial[at + 1 :]] = c
            else:
                rest[monomial] = c
        return Poly(slope), Poly(rest)

    def linear_in(self, var: Node) -> tuple[Poly, Poly] | None:
        """`split(var)`, where neither part depends on `var` in any way."""
        slope, rest = self.split(var)
        return None if var in slope.free or var in rest.free else (slope, rest)

    def divide(self, divisor: Poly) -> tuple[Poly, Poly]:
        """(q, r) such that this is `q * divisor + r`, by long division of whole terms."""
        if number := divisor.constant:
            exact = {monomial: c // number for monomial, c in self.terms.items() if c % number == 0}
            return Poly(exact), Poly({m: c for m, c in self.terms.items() if m not in exact})
        lead = max(divisor.terms, key=lambda monomial: (len(monomial), _term_order(monomial)))
        quotient, rest = Poly({}), self
        for _ in range(_MAX_TERMS):
            fits = (
                (cofactor, c // divisor.terms[lead])
                for monomial, c in rest.terms.items()
                if c % divisor.terms[lead] == 0
                and (cofactor := without_factors(monomial, lead)) is not None
            )
            step = Poly.total(fits)
            if not step.terms:
                break
            quotient, rest = quotient + step, rest - step * divisor
        return quotient, rest

    def range(self) -> Range:
        if self._range is not None:
            return self._range
        least = most = 0
        for monomial, c in self.terms.items():
            lo = hi = c
            for atom in monomial:
                a, b = value_range(atom)
                if lo == hi:
                    lo, hi = (lo * a, lo * b) if lo * a <= lo * b else (lo * b, lo * a)
                else:
                    corners = (lo * a, lo * b, hi * a, hi * b)
                    lo, hi = min(corners), max(corners)
            least, most = least + lo, most + hi
        self._range = least, most
        return self._range

    def content(self) -> int:
        """The greatest common divisor of the coefficients, the constant term apart."""
        return math.gcd(*(c for monomial, c in self.terms.items() if monomial))

    def ordered_terms(self) -> list[tuple[Monomial, int]]:
        """Outer variables first, so that partial sums can leave inner loops; the constant last."""
        return sorted(self.terms.items(), key=lambda term: (not term[0], _term_order(term[0])))

    def node(self) -> Node:
        terms = self.ordered_terms()
        if terms and terms[0][1] < 0:  # `9 - i` reads better than `-i + 9`
            first = next((term for term in terms if term[1] > 0), terms[0])
            terms = [first, *(term for term in terms if term is not first)]
        result = None
        for monomial, c in terms:
            if result is None:
                result = _product(monomial, c)
            else:
                result = _ring("add" if c > 0 else "sub", result, _product(monomial, abs(c)))
        return const(0) if result is None else result


def _ring(op: str, *args: Node) -> Node:
    return make(op, args, dtypes.INDEX)


def _product(monomial: Monomial, coefficient: int) -> Node:
    if monomial and coefficient == -1:
        return _ring("neg", _product(monomial, 1))
    factors = monomial if monomial and coefficient == 1 else (const(coefficient), *monomial)
    return reduce(lambda a, b: _ring("mul", a, b), factors)


def without_factors(
    monomial: tuple[_Factor, ...], factors: tuple[_Factor, ...]
) -> tuple[_Factor, ...] | None:
    """The quotient of two products, if it is exact."""
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _is_ring_op(node: Node) -> bool:
    return node.op in _RING_OPS and node.dtype == dtypes.INDEX and not may_wrap(node)


def _expand(node: Node) -> Poly:
    if node.op == "const":
        return Poly.of(int(node.data))
    if _is_ring_op(node):
        left: Poly = node.args[0].cache["poly"]
        right: Poly = node.args[-1].cache["poly"]
        if node.op != "mul":
            result = (
                -left if node.op == "neg" else left + right if node.op == "add" else left - right
            )
            if len(result.terms) <= _MAX_TERMS:
                return result
        elif len(left.terms) * len(right.terms) <= _MAX_TERMS:
            result = left * right
            if all(len(monomial) <= _MAX_FACTORS for monomial in result.terms):
                return result
    return Poly({(node,): 1})
