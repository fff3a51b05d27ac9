"""Adjoints in flight: a value, the loops that it is summed over, and where it counts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from te.core.nodes import FALSE, TRUE, Node, is_const, reads_data
from te.core.primitives import apply, conjoin, conjuncts, disjoin, where, without_conjuncts
from te.core.reductions import reduce_over


class Cotangent(NamedTuple):
    """`value` at each point of `axes` where `guard` holds, and nothing elsewhere.

    The guard is applied last, so NaN in a branch that is not taken goes nowhere. A stored adjoint
    has lost its guard, and has 0 instead. So a 0 is a *strong zero*, which stays 0 through every
    product, unless the point is known to be `reached` from an output.
    """

    axes: tuple[Node, ...]
    guard: Node
    value: Node
    reached: Node = TRUE

    @property
    def has_strong_zeros(self) -> bool:
        return self.reached is not TRUE

    def when(self, condition: Node) -> Cotangent:
        return self if condition is TRUE else self._replace(guard=conjoin([self.guard, condition]))

    def times(self, factor: Node, may_be_infinite: bool = False) -> Cotangent:
        """Only against an infinite slope is it worth telling a strong zero from a plain one."""
        value = product(self.value, factor, self.has_strong_zeros)
        if may_be_infinite:
            value = apply("select", self.reached, product(self.value, factor, False), value)
        return self._replace(value=value)

    def summed_to(self, axes: tuple[Node, ...]) -> Cotangent:
        """The same contribution, with its innermost loops moved into the value."""
        inner = self.axes[len(axes) :]
        parts = conjuncts(self.guard)
        inside = conjoin(part for part in parts if not part.free.isdisjoint(inner))
        outside = conjoin(part for part in parts if part.free.isdisjoint(inner))
        reached = conjoin([inside, self.reached])
        if not reached.free.isdisjoint(inner) or any(map(may_be_empty, inner)):
            reached = reduce_over("max", inner, TRUE, reached)
        return Cotangent(axes, outside, reduce_over("sum", inner, self.value, inside), reached)


def may_be_empty(axis: Node) -> bool:
    """Whether a loop can be empty at some points and not at others."""
    return len(axis.free) > 1 or any(map(reads_data, axis.args))


def product(adjoint: Node, factor: Node, strong: bool) -> Node:
    if adjoint.op == "neg" or factor.op == "neg":
        left, right = (n.args[0] if n.op == "neg" else n for n in (adjoint, factor))
        result = product(left, right, strong)
        return result if adjoint.op == factor.op else apply("neg", result)
    if is_const(factor, -1):
        return apply("neg", adjoint)
    if factor.op == "div" and is_const(factor.args[0], 1) and not strong:
        return apply("div", adjoint, factor.args[1])
    return apply("mulz" if strong else "mul", adjoint, factor)


def total(values: Sequence[Node]) -> Node:
    def add(left: Node, right: Node) -> Node:
        if left.op == right.op == "neg":
            return apply("neg", apply("add", left.args[0], right.args[0]))
        if right.op == "neg":
            return apply("sub", left, right.args[0])
        return apply("sub", right, left.args[0]) if left.op == "neg" else apply("add", left, right)

    return reduce(add, values)


def merged(terms: Sequence[Cotangent]) -> Cotangent:
    """The sum of terms over the same axes."""
    if len(terms) == 1:
        return terms[0]
    by_guard: dict[Node, list[Node]] = {}
    for term in terms:
        by_guard.setdefault(term.guard, []).append(term.value)
    guard = TRUE if TRUE in by_guard else disjoin(by_guard)
    rests = dict(zip(by_guard, without_conjuncts(by_guard, set(conjuncts(guard))), strict=True))
    values = [where(rests[own], total(parts)) for own, parts in by_guard.items()]
    reached = TRUE
    if any(term.has_strong_zeros for term in terms):
        known = (term for term in terms if term.reached is not FALSE)
        reached = disjoin(apply("and", rests[term.guard], term.reached) for term in known)
    return Cotangent(terms[0].axes, guard, total(values), reached)
