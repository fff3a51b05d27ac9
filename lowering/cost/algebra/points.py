"""Count the points of nested loops under a guard: exactly where that can be done, else from above.

    for i < n: for j < n: if j <= i       ->       n*(n + 1)/2

Loops that share no bound or condition are counted apart, and the counts multiplied.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple

from lowering.cost.algebra import formula
from lowering.cost.algebra.constraints import TooHard, independent_groups
from lowering.cost.algebra.formula import Formula, floor, maximum, minimum, product
from lowering.cost.algebra.intervals import Intervals
from lowering.cost.algebra.periods import shortest
from lowering.cost.algebra.residues import by_residue
from lowering.cost.algebra.summation import Sum, closed_form, is_linear
from te.core.nodes import ONE, TRUE, Node, walk
from te.core.primitives import conjuncts
from te.index.domains import has_data_bounds
from te.index.polynomial import Poly
from te.index.ranges import value_range

# The search for a closed form gets fewer steps after each failure, so that a program with
# thousands of tangled guards is still counted quickly.
_MOST_STEPS, _FEWEST_STEPS = 3000, 100
_MOST_ATOMS = 200  # in a formula, past which a simple bound is of more use
# Shortening is slow, so it ends once formulas have had this many atoms beyond their first few.
_MOST_SHORTENED_ATOMS, _FREE_ATOMS_PER_FORMULA = 100, 8

Subscript = tuple[Node, Node]  # an index, and the extent that it must stay below


@dataclass(frozen=True)
class Count:
    """A number, or a formula in the sizes. One that is not exact is an upper bound."""

    value: Formula = formula.ZERO
    exact: bool = True

    @staticmethod
    def bound(most: Formula | int) -> Count:
        """A count of at most `most`. Nothing is less than 0, so that bound is exact."""
        return Count(Formula.of(most), not most)

    @staticmethod
    def sum(counts: Iterable[Count]) -> Count:
        parts = list(counts)
        return Count(Formula.sum(part.value for part in parts), all(part.exact for part in parts))

    @staticmethod
    def greatest(counts: Iterable[Count]) -> Count:
        parts = list(dict.fromkeys(counts))
        return Count(reduce(maximum, (p.value for p in parts)), all(p.exact for p in parts))

    def __add__(self, other: Count) -> Count:
        return Count.sum([self, other])

    def __mul__(self, other: Count | int) -> Count:
        factor = other if isinstance(other, Count) else Count(Formula.of(other))
        value = self.value * factor.value
        return Count(value, (self.exact and factor.exact) or not value)


class PointCounter:
    """Counts at some sizes, leaving the others open. It remembers what it has counted."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._extents = Intervals(sizes)
        self._counted: dict[object, Count] = {}
        self._steps, self._shortened_atoms = _MOST_STEPS, 0

    def points(
        self,
        axes: Sequence[Node],
        guard: Node = TRUE,
        weight: Node = ONE,
        subscripts: Sequence[Subscript] = (),
    ) -> Count:
        """The sum of `weight`, which is nowhere negative, over the points where `guard` holds.

        `axes` go from the outside in. `subscripts` are in range at each of those points, which
        limits the loops whose bounds are read from a tensor.
        """
        parts = [("axis", axis) for axis in axes] + [("test", test) for test in conjuncts(guard)]
        parts += [("weight", weight)] if weight is not ONE else []
        result = Count(formula.ONE)
        for group in independent_groups(parts, lambda part: part[1].free):
            key = (*group, *subscripts)
            if key not in self._counted:
                loops, tests, weights = (
                    [node for role, node in group if role == wanted]
                    for wanted in ("axis", "test", "weight")
                )
                self._counted[key] = self._count_group(loops, tests, weights, subscripts)
            result *= self._counted[key]
        return result

    def most(self, node: Node) -> Count:
        """The value of a length, or the most that it can be. A negative length is 0."""
        value = maximum(self._extents.most(node), formula.ZERO)
        return Count(value, self._extents(node).value is not None)

    def value(self, node: Node) -> Count:
        """As `most`, for a length that is never negative."""
        return Count(self._extents.most(node), self._extents(node).value is not None)

    def elements(self, extents: Iterable[Node]) -> Count:
        return reduce(Count.__mul__, map(self.most, extents), Count(formula.ONE))

    def _count_group(
        self,
        axes: list[Node],
        tests: list[Node],
        weights: list[Node],
        subscripts: Sequence[Subscript],
    ) -> Count:
        intervals, exact = Intervals(self._sizes), True
        bounds: list[Formula] = []
        for number, axis in enumerate(axes):
            index = Formula.of(formula.index(number))
            start, stop = (intervals(end).value for end in axis.args)
            if start is not None and stop is not None:
                intervals.bind(axis, index)
            else:
                # The index stands for the trip, and the variable's own value stays unknown.
                trips = _most_trips(axis, axes[number + 1 :], intervals, subscripts)
                start, stop, exact = formula.ZERO, trips.value, exact and trips.exact
            bounds += [index - start, stop - 1 - index]
        exact = exact and all(intervals(node).value is not None for node in (*tests, *weights))
        slacks = [slack for test in tests for slack in intervals.slacks(test)]
        factors = tuple(map(intervals.most, weights))
        for kept in (slacks, list(filter(is_linear, slacks)), []):
            if solution := _solved(Sum((*bounds, *kept), factors), self._steps):
                total = self._shortened(solution)
                return Count(total, (exact and kept is slacks) or not total)
            self._steps = max(self._steps * 2 // 3, _FEWEST_STEPS)
        lengths = [_most_trips(axis, axes, self._extents, subscripts).value for axis in axes]
        lengths += map(self._extents.most, weights)
        return Count(product(maximum(length, formula.ZERO) for length in lengths), False)

    def _shortened(self, total: _Solution) -> Formula:
        if total.is_short or self._shortened_atoms > _MOST_SHORTENED_ATOMS:
            return total.formula
        self._shortened_atoms += max(len(total.formula.all_atoms) - _FREE_ATOMS_PER_FORMULA, 0)
        return _shortest(total.formula)


class _Solution(NamedTuple):
    formula: Formula
    is_short: bool


_shortest = lru_cache(maxsize=4096)(shortest)


@lru_cache(maxsize=4096)
def _solved(problem: Sum, steps: int) -> _Solution | None:
    try:
        if (total := by_residue(problem, steps)) is not None:
            return _Solution(total, True)
        total = closed_form(problem, steps)
    except TooHard:
        return None
    return _Solution(total, False) if len(total.all_atoms) <= _MOST_ATOMS else None


def _most_trips(
    axis: Node, inner: Sequence[Node], intervals: Intervals, subscripts: Sequence[Subscript]
) -> Count:
    """The length of a loop, for any one value of each other variable."""
    start, stop = axis.args
    length = intervals(_length(start, stop))
    if length.value is not None:
        return Count(length.value)
    limits = [] if length.hi is None else [length.hi]
    unbounded = [other for other in inner if has_data_bounds(other)]
    for index, extent in subscripts:
        if index.free.isdisjoint(unbounded) and (stride := _stride(index, axis)):
            limits.append(-floor(-intervals.most(extent), abs(stride)))
    if not limits:
        least = intervals(start).lo
        limits = [intervals.most(stop) - (value_range(start)[0] if least is None else least)]
    return Count(reduce(minimum, limits), False)


def _stride(index: Node, axis: Node) -> int:
    """What `index` gains at each step of `axis`, or 0 if that is not constant.

    `Poly` will not do: with a bound read from an int64 tensor, any sum may wrap around.
    """
    strides = {axis: 1}
    for node in walk([index], lambda node: node.op != "var" and axis in node.free):
        if node is axis or axis not in node.free:
            continue
        left, right = (strides.get(node.args[at], 0) for at in (0, -1))
        factors = [arg.data for arg in node.args if arg.op == "const"]
        if node.op in ("add", "sub", "neg"):
            strides[node] = {"add": left + right, "sub": left - right, "neg": -left}[node.op]
        elif node.op == "mul" and factors:
            strides[node] = (left + right) * factors[0]
        else:
            return 0
    return strides.get(index, 0)


def _length(start: Node, stop: Node) -> Node:
    """`stop - start`, with what they share cancelled even where its range is all of its dtype."""
    first, last = (end.args[0] if end.op == "cast" else end for end in (start, stop))
    if last.op == "add" and first.dtype == last.dtype and "int" in last.dtype:
        for shared, rest in (last.args, last.args[::-1]):
            if shared is first:
                return rest
    return (Poly.of(stop) - start).node()
