"""Adjoints in flight: a value, the loops that it is summed over, and where it counts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from te.core.nodes import TRUE, Node, is_const, reads_data
from te.core.primitives import apply, conjoin, conjuncts, disjoin, where, without_conjuncts
from te.core.reductions import reduce_over


class Cotangent(NamedTuple):
    """`value` at each point of `axes` where `guard` holds, and nothing elsewhere.

    The guard is applied last, so NaN in a branch that is not taken goes nowhere. A stored adjoint
    has lost its guard, and has 0 instead: a `gated` value keeps such a 0 through every product.
    """

    axes: tuple[Node, ...]
    guard: Node
    value: Node
    gated: bool = False

    def when(self, condition: Node) -> Cotangent:
        return self if condition is TRUE else self._replace(guard=conjoin([self.guard, condition]))

    def times(self, factor: Node, plain: bool = False) -> Cotangent:
        return self._replace(value=product(self.value, factor, self.gated and not plain))

    def summed_to(self, axes: tuple[Node, ...]) -> Cotangent:
        """The same contribution, with its innermost loops moved into the value."""
        inner = self.axes[len(axes) :]
        parts = conjuncts(self.guard)
        inside = conjoin(part for part in parts if not part.free.isdisjoint(inner))
        outside = conjoin(part for part in parts if part.free.isdisjoint(inner))
        gated = self.gated or inside is not TRUE or any(map(may_be_empty, inner))
        return Cotangent(axes, outside, reduce_over("sum", inner, self.value, inside), gated)


def may_be_empty(axis: Node) -> bool:
    """Whether a loop can be empty at some points and not at others."""
    return len(axis.free) > 1 or any(map(reads_data, axis.args))


def product(adjoint: Node, factor: Node, gated: bool) -> Node:
    if adjoint.op == "neg" or factor.op == "neg":
        left, right = (n.args[0] if n.op == "neg" else n for n in (adjoint, factor))
        result = product(left, right, gated)
        return result if adjoint.op == factor.op else apply("neg", result)
    if is_const(factor, -1):
        return apply("neg", adjoint)
    if factor.op == "div" and is_const(factor.args[0], 1) and not gated:
        return apply("div", adjoint, factor.args[1])
    return apply("mulz" if gated else "mul", adjoint, factor)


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
    rests = without_conjuncts(by_guard, set(conjuncts(guard)))
    values = list(map(where, rests, map(total, by_guard.values())))
    # One term that is always there, and never a stand-in zero, makes the sum a real number.
    gated = any(term.gated for term in terms) and all(
        t.gated or t.guard is not guard for t in terms
    )
    return Cotangent(terms[0].axes, guard, total(values), gated)
