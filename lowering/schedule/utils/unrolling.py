"""Write out short loops, so that their steps share values and their tests fold away.

    y[i, a] = sum(x[i, d] * m[(a + d) % 2] for d < 2)   for a < 2
becomes
    y[i, 0] = x[i, 0] * m[0] + x[i, 1] * m[1]
    y[i, 1] = x[i, 0] * m[1] + x[i, 1] * m[0]
"""

import itertools
import math
from collections.abc import Sequence

from lowering.ir.variables import nesting
from lowering.schedule.utils.reduction_forms import added_up
from lowering.schedule.utils.trip_counts import MAX_SHORT_STEPS, typical_steps
from te.core.nodes import FALSE, Node, rewrite, walk
from te.core.primitives import apply, rebuild
from te.core.reductions import Reduction, accumulate
from te.index.domains import Domain, hull, length
from te.index.polynomial import Poly
from te.index.simplify import normal
from te.ir.stages import Nest, Write

_MAX_UNROLLED_STEPS = 9
_MAX_UNROLLED_WRITES = 4
_MAX_UNROLLED_NODES = 1000
_TESTS = ("eq", "ne", "lt", "le", "mod", "floordiv")


def _points(domain: Domain, most: int) -> list[Domain] | None:
    """One domain with no axes for each point, if a box of at most `most` points holds them all."""
    boxes = [hull(axis, axis.free - {axis}) for axis in domain.axes]
    ranges = [range(b[0].data, b[1].data) for b in boxes if b and b[0].op == b[1].op == "const"]
    count = math.prod(map(len, ranges))
    if len(ranges) < len(boxes) or not 0 < count <= most:
        return None
    if count * _copied_nodes(domain.values, domain.axes) > _MAX_UNROLLED_NODES:
        return None
    points = []
    for values in itertools.product(*ranges):
        point = domain
        for value in values:
            point = point.pin(point.axes[0], normal(Poly.of(value)))
        points += [point] if point.guard is not FALSE else []
    return points


def _copied_nodes(roots: Sequence[Node], axes: Sequence[Node]) -> int:
    return len(walk(roots, lambda node: not node.free.isdisjoint(axes)))


def unroll_inner_loops(nest: Nest) -> Nest:
    """Those of reductions, in their order, and those that only one write has."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild(old, args)
        if node.op != "reduce" or node.data.combiner:
            return node
        parts = Reduction.of(node)
        if any(nesting(value) for value in parts.values):
            return node
        points = _points(Domain(parts.axes, parts.guard, parts.values), _MAX_UNROLLED_STEPS)
        if not points:
            return node
        total = apply("select", points[0].guard, points[0].values[0], parts.identity()[0])
        for point in points[1:]:
            total = apply(
                "select", point.guard, accumulate(parts.fold, total, *point.values), total
            )
        return total

    nest = nest.map(lambda nodes: rewrite(nodes, rule, lambda n: None if nesting(n) else n))
    depth, writes = len(nest.shared_loops), list[Write]()
    for write in nest.writes:
        own = write.domain._replace(axes=write.axes[depth:])
        places = [axis for axis in own.axes if any(axis in at.free for at in write.index)]
        is_few = math.prod(map(typical_steps, places)) <= _MAX_UNROLLED_WRITES
        points = _points(own, _MAX_UNROLLED_STEPS) if own.axes and is_few else None
        copies = [write.over(point._replace(axes=nest.shared_loops)) for point in points or ()]
        writes += added_up(copies) or [write]
    return nest.with_writes(writes)


def unroll_tested_loops(nest: Nest) -> Nest:
    """Those shared loops beside a long one that choose a case, a corner or a component."""
    loops = nest.shared_loops
    short = [a for a in loops if isinstance(n := length(a), int) and 1 < n <= MAX_SHORT_STEPS]
    if not short or max(map(typical_steps, loops)) <= 2 * MAX_SHORT_STEPS:
        return nest
    nodes = walk(nest.nodes())
    tests = (n for n in nodes if n.op in _TESTS and n.args[0].dtype == "int64")
    tested = {atom for test in tests for arg in test.args for atom in Poly.of(arg).atoms()}
    bounding = {var for node in nodes if node.op == "var" for var in node.free - {node}}
    copies = 1
    for axis in (a for a in reversed(short) if a in tested - bounding and len(a.free) == 1):
        steps = typical_steps(axis)
        size = steps * _copied_nodes(nest.nodes(), [axis])
        if copies * steps <= _MAX_UNROLLED_STEPS and size <= _MAX_UNROLLED_NODES:
            places = [normal(Poly.of(axis.args[0]) + step) for step in range(steps)]
            writes = [w.over(w.domain.replace(axis, at)) for at in places for w in nest.writes]
            if live := [write for write in writes if write.guard is not FALSE]:
                nest, copies = nest.with_writes(added_up(live)), copies * steps
    return nest
