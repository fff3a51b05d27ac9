"""Test a reduction's guard outside the inner loops that ignore it.

    sum(x[c, j - q] * w[c, q] for q, c if j >= q)
becomes
    sum(sum(x[c, j - q] * w[c, q] for c) for q if j >= q)

Without mask registers, each guarded step costs a blend on top of its multiplication.
"""

import math

from lowering.ir.loops import folds_lanes, lane_of
from lowering.ir.variables import nesting
from lowering.schedule.search.plan import MIN_UNGUARDED_STEPS
from lowering.schedule.utils.reduction_forms import split_guard
from lowering.schedule.utils.trip_counts import typical_steps
from te.core.nodes import Node, rewrite, walk, with_args
from te.core.primitives import apply, conjuncts
from te.core.reductions import Reduction
from te.ir.stages import Nest


def unswitch_guards(nest: Nest) -> Nest:
    shared: dict[tuple[Node, ...], set[Node]] = {}  # scalar tests that become one branch anyway
    for parts in map(Reduction.of, filter(_may_regroup, walk(nest.nodes()))):
        scalar = {test for test in conjuncts(parts.guard) if not lane_of(test)}
        shared[parts.axes] = shared.get(parts.axes, scalar) & scalar

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        node = with_args(old, args)
        if not _may_regroup(old):
            return node
        return _regrouped(Reduction.of(node), shared[Reduction.of(old).axes])

    return nest.map(lambda nodes: rewrite(nodes, rule, lambda n: None if nesting(n) else n))


def _may_regroup(node: Node) -> bool:
    plain = node.op == "reduce" and not node.data.ordered and node.data.combiner is None
    return plain and not folds_lanes(node)


def _regrouped(parts: Reduction, branches: set[Node]) -> Node:
    tests = conjuncts(parts.guard)
    tested = {var for test in tests if test not in branches for var in test.free}
    depth = max((k + 1 for k, axis in enumerate(parts.axes) if axis in tested), default=0)
    outer, inner = parts.axes[:depth], parts.axes[depth:]
    if not tested or math.prod(map(typical_steps, inner)) < MIN_UNGUARDED_STEPS:
        return parts.node()
    inside, outside = split_guard(parts.guard, inner)
    subtotal = parts._replace(axes=inner, guard=inside).node()
    if not outer:
        return apply("select", outside, subtotal, parts.identity()[0])
    return Reduction(parts.fold, outer, (subtotal,), outside).node()
