"""Replace neighbouring strided loads by contiguous ones, and move lanes in registers.

x[i + lane, j], x[i + lane, j + 1], ...      become the columns of      x[i, j + lane], ...
"""

from lowering.ir.loops import lane_of
from lowering.statements.records import MAX_FIELDS
from te.core import dtypes
from te.core.nodes import Node, const, load, make, reads_data, rewrite, substitute
from te.index.polynomial import Poly
from te.index.simplify import normal, simplify_all
from te.ir.stages import Nest


def transpose_loads(nest: Nest) -> Nest:
    groups: dict[tuple[object, ...], dict[int, Node]] = {}
    for node in nest.loads:
        if lane_of(node) and not lane_of(node.args[-1]) and not any(map(reads_data, node.args)):
            last = Poly.of(node.args[-1])
            key = (node.data, *node.args[:-1], last - last.offset)
            groups.setdefault(key, {})[last.offset] = node
    columns: dict[Node, Node] = {}
    for group in groups.values():
        first = group[min(group)]
        lane = lane_of(first)
        assert lane is not None
        lanes, start = lane.args[1].data, min(group)
        members = {offset - start: node for offset, node in group.items() if offset < start + lanes}
        if len(members) <= max(lanes // 4, MAX_FIELDS) or dtypes.ITEM_SIZE[first.dtype] < 4:
            continue
        across = normal(Poly.of(first.args[-1]) + lane)
        leading = (
            simplify_all(substitute(first.args[:-1], {lane: const(k)})) for k in range(lanes)
        )
        rows = make("rows", tuple(load(first.data, (*at, across)) for at in leading), first.dtype)
        columns |= {node: make("column", (rows,), first.dtype, k) for k, node in members.items()}
    return nest.map(lambda roots: rewrite(roots, stop=columns.get)) if columns else nest
