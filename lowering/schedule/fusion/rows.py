"""Run a recurrence along the last axis a few rows at a time.

    for t: s[i, t] = s[i, t - 1] + x[i, t]   for i < 2048
becomes
    for tile: for t: s[4*tile + i, t] = ...   for i < 4

Each step would otherwise touch a cache line of every row. A few rows hide each other's latency.
"""

from collections.abc import Sequence
from dataclasses import replace

from lowering.ir.schedule_tree import Loop, ScheduleNode
from lowering.schedule.context import Context
from lowering.schedule.fusion.legality import FusionGroup, TiledAxis
from lowering.schedule.utils.loop_transforms import drop_unit_loops, in_tile
from lowering.schedule.utils.trip_counts import max_steps
from te.core.nodes import ZERO, variable
from te.index.polynomial import Poly
from te.index.simplify import ceil_quotient, normal, simplify
from te.ir.stages import Nest
from te.transforms.inline import has_reduction

_INTERLEAVED_ROWS = 4


def interchange_rows(items: Sequence[ScheduleNode], context: Context) -> list[ScheduleNode]:
    return [_loop(item, context) if isinstance(item, Loop) else item for item in items]


def _loop(loop: Loop, context: Context) -> Loop:
    nests = [drop_unit_loops(item) for item in loop.body if isinstance(item, Nest)]
    if len(nests) == len(loop.body) and _walks_columns(loop, nests):
        return _by_rows(loop, nests)
    return replace(loop, body=tuple(interchange_rows(loop.body, context)))


def _walks_columns(loop: Loop, nests: Sequence[Nest]) -> bool:
    if not loop.is_recurrence or any(has_reduction(w.value) for n in nests for w in n.writes):
        return False
    indices = [n.args for nest in nests for n in nest.loads] + [
        w.index for n in nests for w in n.writes
    ]
    moving = [index for index in indices if len(index) > 1]
    return 2 * sum(loop.axis in index[-1].free for index in moving) > len(moving)


def _by_rows(loop: Loop, nests: Sequence[Nest]) -> Loop:
    options = [
        [
            TiledAxis(n, axis)
            for axis in n.shared_loops
            if axis.args[0] is ZERO and axis.free.isdisjoint({loop.axis, *n.shared_loops} - {axis})
        ]
        for n in nests
    ]
    group = next((r for r in FusionGroup().extensions(options) if not r.summed), None)
    last = all(len(nest.shared_loops) == 1 for nest in nests)
    if group is None or (last and max_steps(group.cuts[0].axis) <= _INTERLEAVED_ROWS):
        return loop
    size = _INTERLEAVED_ROWS if last else 1
    tile = simplify(variable("rows", 0, normal(ceil_quotient(group.extent, size)), "tile"))
    body = [in_tile(cut.nest, cut.axis, Poly.of(tile) * size, size) for cut in group.cuts]
    inner = replace(loop, body=tuple(body))
    shrunk = sum(len(nest.shared_loops) for nest in body) < sum(
        len(nest.shared_loops) for nest in nests
    )
    return Loop(tile, (_by_rows(inner, body) if shrunk else inner,))
