"""Store a reduction that depends on a loop only through the bounds of a triangle.

    y[c] = sum(sum(g[n, r] for n) * w[r, c] for c < r < m)
becomes
    s[r] = sum(g[n, r] for n)   for r < m
    y[c] = sum(s[r] * w[r, c] for c < r < m)

It may then be computed at points that nothing reads, which is why this waits for the schedule.
"""

from collections.abc import Sequence

from lowering.checks import is_schedulable
from lowering.ir.variables import mentions, nesting
from lowering.schedule.context import Context
from te.core.nodes import Node, in_order, rewrite, substitute, variable
from te.index.domains import estimated_points, hull
from te.ir.stages import Nest, Stage
from te.transforms.heuristics import is_short
from te.transforms.materialise import materialise

_MIN_REPEATS = 8


def hoist_from_triangles(stages: Sequence[Stage], context: Context) -> list[Stage]:
    result: list[Stage] = []
    for stage in stages:
        if isinstance(stage, Nest) and not stage.clocks and is_schedulable(stage):
            stage = _hoisted(stage, result)
        result.append(stage)
    return result


def _hoisted(nest: Nest, stored: list[Stage]) -> Nest:
    def stop(node: Node) -> Node | None:
        if node.op == "var" or not nesting(node):
            return node
        is_long = node.op == "reduce" and node.data.arity == 1 and not is_short(node)
        return _read_back(node, f"{nest.outputs[0].name}_sum", stored) if is_long else None

    if all(nesting(node) < 2 for node in nest.nodes()):
        return nest
    return nest.map(lambda nodes: rewrite(nodes, stop=stop))


def _read_back(reduction: Node, name: str, stored: list[Stage]) -> Node | None:
    used = in_order(var for var in reduction.free if var.data in mentions(reduction))
    bounding = list(reduction.free.difference(used))
    boxes = [box for var in used if (box := hull(var, reduction.free - {var}))]
    if estimated_points(bounding) < _MIN_REPEATS or len(boxes) < len(used):
        return None
    axes = [variable(var.data.name, *box) for var, box in zip(used, boxes, strict=True)]
    (value,) = substitute([reduction], dict(zip(used, axes, strict=True)))
    if not value.free.issubset(axes) or not (kept := materialise([value], [name], axes, ())):
        return None
    stored.append(kept[0])
    return substitute(kept[1], dict(zip(axes, used, strict=True)))[0]
