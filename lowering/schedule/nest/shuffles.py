"""Replace neighbouring strided accesses by contiguous ones, and move lanes in registers.

x[i + lane, j], x[i + lane, j + 1], ...      become the columns of      x[i, j + lane], ...
y[2*lane] = a;  y[2*lane + 1] = b            become      y[lane], y[lane + 16] = zip(a, b)
"""

from lowering.ir.loops import lane_of
from te.core import dtypes
from te.core.nodes import Node, const, load, make, reads_data, rewrite, substitute
from te.index.polynomial import Poly
from te.index.simplify import normal, simplify_all
from te.ir.stages import Nest, Write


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
        if 4 * len(members) <= lanes or len(members) < 2 or dtypes.ITEM_SIZE[first.dtype] < 4:
            continue
        across = normal(Poly.of(first.args[-1]) + lane)
        leading = (
            simplify_all(substitute(first.args[:-1], {lane: const(k)})) for k in range(lanes)
        )
        rows = make("rows", tuple(load(first.data, (*at, across)) for at in leading), first.dtype)
        columns |= {node: make("column", (rows,), first.dtype, k) for k, node in members.items()}
    return nest.map(lambda roots: rewrite(roots, stop=columns.get)) if columns else nest


def interleave_stores(nest: Nest) -> Nest:
    by_place = {(w.tensor, w.axes, w.index, w.combine): w for w in nest.writes if w.index}
    replaced: dict[Write, Write] = {}
    for (tensor, axes, (*leading, last), combine), even in by_place.items():
        lane = lane_of(last)
        line = Poly.of(last).linear_in(lane) if lane and not any(map(lane_of, leading)) else None
        if not lane or not line or line[0].constant != 2 or even in replaced:
            continue
        odd = by_place.get((tensor, axes, (*leading, normal(Poly.of(last) + 1)), combine))
        if odd is None or odd in replaced:
            continue
        for half, write in enumerate((even, odd)):
            value, guard = (
                a if a is b and not lane_of(a) else make("zip", (a, b, lane), a.dtype, half)
                for a, b in ((even.value, odd.value), (even.guard, odd.guard))
            )
            at = normal(line[1] + lane + half * lane.args[1].data)
            replaced[write] = Write(tensor, axes, (*leading, at), value, guard, combine)
    return nest.with_writes(replaced.get(write, write) for write in nest.writes)
