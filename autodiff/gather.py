"""Rewrite a scatter as a gather when its write index can be inverted.

    dx[i + k] += g[i] * w[k]   for i < 8, k < 3
becomes
    dx[j] = sum(g[j - k] * w[k] for max(0, j - 7) <= k < min(3, j + 1))

Each index gives an equation, which is solved for one loop variable. Declining costs only speed.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from autodiff.cotangent import Cotangent
from te.core.nodes import (
    FALSE,
    ZERO,
    Node,
    reads_data,
    rewrite,
    substitute,
    variable,
    walk,
    with_args,
)
from te.core.primitives import apply, conjoin, conjuncts, rebuild
from te.index.domains import (
    Domain,
    estimated,
    estimated_length,
    estimated_points,
    extreme,
    hull,
    length,
    loop_order,
    tighten,
)
from te.index.polynomial import Poly
from te.index.prover import below, nonempty, proves
from te.index.simplify import (
    assuming,
    ceil_quotient,
    in_range,
    normal,
    quotient,
    remainder,
    simplify,
    simplify_all,
)
from te.ir.stages import Write
from te.transforms.heuristics import work

_MIN_COVERED_FRACTION = 1 / 4  # of its tensor; many smaller slices would each cost a whole pass
_MAX_WORK_RATIO = 3
_MAX_DIVISIONS = 32


class _DeclinedError(Exception):
    pass


def gather(write: Write, targets: tuple[Node, ...]) -> Cotangent | None:
    """What `write` adds to the element at `targets`, if that can be had at about the same cost."""
    elements = estimated_points(targets)
    if estimated_points(write.axes) < _MIN_COVERED_FRACTION * elements:
        return None
    try:
        domain = _System(_equations(write, targets)).solved()
    except _DeclinedError:
        return None
    domain = tighten(domain)
    value = assuming(domain.guard, domain.values)[0]
    inverse = Write(write.tensor, targets + domain.axes, targets, value, domain.guard, "sum")
    if domain.guard is not FALSE and _costs_more(inverse, write, elements):
        return None
    return Cotangent(inverse.axes, domain.guard, value).summed_to(targets)


def _equations(write: Write, targets: tuple[Node, ...]) -> Domain:
    """The system to solve, after the easy part: an axis that spans its index is only renamed."""

    def moved(node: Node) -> Node | None:
        if node.op == "load" and node.args == write.index:
            return with_args(node, targets)  # no need to find its index again by division
        return node if node.op in ("var", "reduce") else None

    pairs = list(zip(write.index, targets, strict=True))
    names = {i: j for i, j in reversed(pairs) if i in write.axes and i.args == j.args}
    equations = [normal(Poly.of(i) - j) for i, j in pairs if names.get(i) is not j]
    axes = [axis for axis in write.axes if axis not in names]
    nodes = [*axes, *rewrite([write.guard, write.value], stop=moved), *equations]
    nodes = simplify_all(substitute(nodes, names))
    return Domain(tuple(nodes[: len(axes)]), nodes[len(axes)], tuple(nodes[len(axes) + 1 :]))


def _costs_more(inverse: Write, write: Write, elements: int) -> bool:
    if estimated_points(inverse.axes) > _MAX_WORK_RATIO * estimated_points(write.axes) + elements:
        return True
    spare = elements * (2 + len(conjuncts(inverse.guard)))
    return work([inverse]) > _MAX_WORK_RATIO * work([write]) + spare


def _is_zero(poly: Poly) -> Node:
    """The condition, with no minus sign on either side."""
    plus = Poly({monomial: c for monomial, c in poly.terms.items() if c > 0})
    sides = sorted([plus, plus - poly], key=lambda side: side.constant is not None)
    return apply("eq", *map(normal, sides))


@dataclass
class _System:
    """A domain whose values, after the first, must each equal 0."""

    domain: Domain

    def solved(self) -> Domain:
        self._make_box()
        while self._undo_a_rotation():
            pass
        for _ in range(_MAX_DIVISIONS):
            if not self._name_a_division():
                break
        while equations := self.domain.values[1:]:
            self._solve(min(equations, key=lambda e: len(e.free.intersection(self.domain.axes))))
        return self.domain._replace(axes=loop_order(self.domain.axes))

    def _require(self, condition: Node) -> None:
        self.domain = self.domain._replace(guard=simplify(conjoin([self.domain.guard, condition])))

    def _add_equation(self, zero: Poly) -> None:
        self.domain = self.domain._replace(values=(*self.domain.values, normal(zero)))

    def _assign(self, axis: Node, value: Poly, by: Sequence[Node] = ()) -> None:
        node = normal(value)
        if any(axis in var.free for var in node.free):
            raise _DeclinedError
        self.domain = self.domain.replace(axis, node, by)
        self._require(in_range(node, *axis.args))

    def _make_box(self) -> None:
        """Turn bounds that use other axes into guards, so that axes can be solved in any order."""
        for position in reversed(range(len(self.domain.axes))):
            axis, outer = self.domain.axes[position], self.domain.axes[:position]
            if not axis.free.isdisjoint(outer) and (box := hull(axis, outer)):
                boxed = variable(axis.data.name, *box)
                self._assign(axis, Poly.of(boxed), [boxed])

    def _undo_a_rotation(self) -> bool:
        """Solve `(i + s) % n = E`, where i has n steps, by `i = (E - s) % n`."""
        axes, _, (value, *equations) = self.domain
        for equation, axis in itertools.product(equations, axes):
            lo, count = axis.args
            for turn in (a for a in Poly.of(equation).atoms() if a.op == "mod"):
                goal, line = Poly.of(turn) - equation, Poly.of(turn.args[0]).linear_in(axis)
                is_turn = line and line[0].constant == 1 and (lo, count) == (ZERO, turn.args[1])
                if line and is_turn and goal.free.isdisjoint(axes):
                    rest = (other for other in equations if other is not equation)
                    self.domain = self.domain._replace(values=(value, *rest))
                    self._require(in_range(goal, 0, count))
                    self._assign(axis, remainder(goal - line[1], count))
                    return True
        return False

    def _name_a_division(self) -> bool:
        """Replace `e // c` and `e % c` by new axes q and r, with the equation `e = c*q + r`."""
        axes, guard, (value, *equations) = self.domain
        divisions = [
            node
            for node in walk(equations, lambda n: n.op not in ("var", "load", "reduce"))
            if node.op in ("floordiv", "mod") and not node.free.isdisjoint(axes)
        ]
        innermost = [d for d in divisions if not set(walk(d.args)).intersection(divisions)]
        if not innermost:
            return False
        top, bottom = min(innermost, key=lambda node: estimated(node.args[1])).args
        lo, hi = extreme(top, axes, False), extreme(top, axes, True)
        positive = proves(
            Poly.of(bottom) - 1, nonempty(set(axes).union(*(e.free for e in equations)))
        )
        if lo is None or hi is None or not positive or not bottom.free.isdisjoint(axes):
            raise _DeclinedError
        count, left_over = (Poly.of(hi) + 1).divide(Poly.of(bottom))
        first, beyond = quotient(lo, bottom), quotient(hi, bottom) + 1 if left_over.terms else count
        name = next(axis for axis in axes if axis in top.free).data.name
        whole, rest = variable(name, normal(first), normal(beyond)), variable("r", 0, bottom)
        expanded = Poly.of(whole) * bottom + rest

        def split(old: Node, args: tuple[Node, ...]) -> Node:
            if old in divisions and args == old.args:
                shift = Poly.of(args[0]) - top
                if not shift.divide(Poly.of(bottom))[1].terms:
                    args = (normal(expanded + shift), args[1])
            return rebuild(old, args)

        equations = simplify_all(rewrite(equations, split))
        self.domain = Domain((*axes, whole, rest), guard, (value, *equations))
        self._add_equation(Poly.of(top) - expanded)
        return True

    def _solve(self, equation: Node) -> None:
        """Consume one equation, perhaps leaving a simpler one."""
        values = list(self.domain.values)
        del values[values.index(equation, 1)]
        self.domain = self.domain._replace(values=tuple(values))
        slopes, rest = self._linear(Poly.of(equation))
        if not slopes:
            self._require(_is_zero(Poly.of(equation)))
            return
        if short := [axis for axis in slopes if length(axis) == 1]:
            self._add_equation(Poly.of(equation))
            self._assign(short[0], Poly.of(short[0].args[0]))
            return
        longest = max(slopes, key=estimated_length)
        steepest = max(slopes, key=lambda axis: abs(estimated(slopes[axis].node())))
        if len(slopes) > 1 and self._by_digits(steepest, slopes, rest):
            return
        units = [axis for axis, slope in slopes.items() if slope.constant in (1, -1)]
        if longest not in units and self._by_phase(longest, slopes, Poly.of(equation)):
            return
        if units:
            axis = max(units, key=estimated_length)
            self._assign(axis, -Poly.of(equation).split(axis)[1] * slopes[axis])
        elif not self._by_digits(steepest, slopes, rest):
            raise _DeclinedError

    def _linear(self, poly: Poly) -> tuple[dict[Node, Poly], Poly]:
        axes, slopes = self.domain.axes, {}
        for axis in reversed(axes):
            slope, poly = poly.split(axis)
            if slope.terms:
                slopes[axis] = slope
        if any(not part.free.isdisjoint(axes) for part in (poly, *slopes.values())):
            raise _DeclinedError
        return slopes, poly

    def _by_digits(self, axis: Node, slopes: dict[Node, Poly], rest: Poly) -> bool:
        """Solve `W*i + low = E`, where `low` spans less than W, by one division."""
        axes = self.domain.axes
        sign = 1 if estimated(slopes[axis].node()) > 0 else -1
        step = slopes[axis] * sign
        low = sum((slopes[a] * a * sign for a in slopes if a is not axis), Poly({}))
        least, most = extreme(normal(low), axes, False), extreme(normal(low), axes, True)
        if least is None or most is None or reads_data(step.node()):
            return False
        if not below(Poly.of(most) - least, step, nonempty(axes)):
            return False
        shifted = -rest * sign - least
        moving = [c for term, c in shifted.terms.items() if any(atom.free for atom in term)]
        if moving and max(moving) < 0:  # the same, without dividing a negated index
            whole, part = (
                -quotient(-shifted - 1, step) - 1,
                step - 1 - remainder(-shifted - 1, step),
            )
        else:
            whole, part = quotient(shifted, step), remainder(shifted, step)
        self._add_equation(low - least - part)
        self._assign(axis, whole)
        return True

    def _by_phase(self, long: Node, slopes: dict[Node, Poly], equation: Poly) -> bool:
        """Solve `S*o + D*k = E` for o, letting k run over the values that make it whole."""
        stride = slopes[long].constant
        others = [a for a in slopes if a is not long and slopes[a].constant]
        if not stride or not others:
            return False
        short = max(others, key=estimated_length)
        if len(short.free) > 1:
            return False
        dilation = slopes[short].offset
        common = math.gcd(stride, dilation) * (1 if stride > 0 else -1)
        period, spacing = stride // common, dilation // common
        goal = -equation.split(long)[1].split(short)[1] - Poly.of(short.args[0]) * dilation
        goal = goal * (1 if common > 0 else -1)
        self._require(_is_zero(remainder(goal, abs(common))))
        goal = quotient(goal, abs(common))
        first = remainder(goal * pow(spacing, -1, period), period)
        turns = variable(short.data.name, 0, normal(ceil_quotient(length(short), period)))
        start = quotient(goal - first * spacing, period)
        self._assign(long, start - Poly.of(turns) * spacing, [turns])
        self._assign(short, Poly.of(turns) * period + first + short.args[0])
        return True
