"""Let the writes of one nest share the expensive values of their inner loops.

    da[g] += e(g, x)   for g, x                          for g:
    db[g] += sum(e(g, k) * k for k)   for g    becomes       da[g] += sum(e(g, k) for k)
                                                             db[g] += sum(e(g, k) * k for k)

Reductions that are nested alike get the same variables, and so the same loops. The corners of a
scatter are written out first, lest they be shared among threads.
"""

from collections.abc import Sequence

from lowering.checks import is_schedulable
from lowering.ir.variables import Renamer, nesting
from lowering.schedule.context import Context
from lowering.schedule.utils.reduction_forms import added_up, reducing, split_guard, trailing_axes
from lowering.schedule.utils.unrolling import unroll_inner_loops, unroll_tested_loops
from te.core.nodes import Node, reads_data, rewrite, walk, with_args
from te.core.reductions import SUM, Reduction, reduce_over
from te.ir.stages import Nest, Stage
from te.transforms.heuristics import is_worth_sharing


def share_bodies(stages: Sequence[Stage], context: Context) -> list[Stage]:
    return [_shared(s) if isinstance(s, Nest) and _accumulates(s) else s for s in stages]


def _accumulates(nest: Nest) -> bool:
    return is_schedulable(nest) and all(write.combine != "set" for write in nest.writes)


def _shared(nest: Nest) -> Nest:
    if any(reads_data(at) for write in nest.writes for at in write.index):
        nest = unroll_tested_loops(nest)
    if len(nest.writes) < 2 or not any(map(nesting, nest.nodes())):
        return nest
    nest = unroll_inner_loops(nest).map(Renamer())
    aligned = nest.with_writes(added_up([reducing(w, trailing_axes(w)) for w in nest.writes]))
    aligned = aligned.map(lambda nodes: rewrite(nodes, _one_loop_each)).map(Renamer())
    return aligned if _expensive_values(aligned) < _expensive_values(nest) else nest


def _one_loop_each(old: Node, args: tuple[Node, ...]) -> Node:
    node = with_args(old, args)
    if node.op != "reduce" or node.data != SUM:
        return node
    parts = Reduction.of(node)
    value, guard = parts.value, parts.guard
    for axis in reversed(parts.axes[1:]):
        inside, guard = split_guard(guard, (axis,))
        value = reduce_over("sum", [axis], value, inside)
    return reduce_over("sum", parts.axes[:1], value, guard)


def _expensive_values(nest: Nest) -> int:
    return sum(node.op != "reduce" and is_worth_sharing(node) for node in walk(nest.nodes()))
