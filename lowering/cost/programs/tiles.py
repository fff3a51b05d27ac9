"""Count loops that were cut into blocks and vectors, by way of the loops that they came from.

    for b < (n + 63) // 64: for i < min(64, n - 64*b)             is whole blocks, and one of n % 64
    for t < (r + 15) // 16: for lane < 16 if 16*t + lane < r      is r steps

Otherwise a size times a block's length would have no closed form.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lowering.cost.constraints import is_feasible
from lowering.cost.formula import floor
from lowering.cost.points import Count, PointCounter, Subscript
from lowering.cost.programs.scopes import is_of_indices
from te.index.polynomial import Poly
from te.index.prover import inequality
from te.index.ranges import value_range
from te.index.simplify import nonnegative, normal, remainder
from te.ir.nodes import ZERO, Node, rebound, rewrite, walk
from te.ir.primitives import conjoin, conjuncts, rebuild


class Loops(NamedTuple):
    axes: Sequence[Node]
    guard: Node


def tiled_points(counter: PointCounter, loops: Loops, subscripts: Sequence[Subscript]) -> Count:
    loops = _without_ragged_vectors(counter, loops)
    for node in walk([*loops.axes, loops.guard]):
        if block := _block(node):
            width, left, last = block
            outer = [axis for axis in loops.axes if axis in node.free]
            if not counter.points(outer, nonnegative(-left - 1)).value:
                cases = (
                    _where(loops, node, width, [left - width]),
                    _where(loops, node, last, [left, -left + width - 1]),
                )
                return Count.sum(tiled_points(counter, case, subscripts) for case in cases)
    count, others = counter.points([]), []
    for axis in loops.axes:
        alone = all(
            axis not in node.free for node in (*loops.axes, loops.guard) if node is not axis
        )
        if alone and axis.free == {axis} and (length := _length(counter, axis)):
            count *= length
        else:
            others.append(axis)
    return count * counter.points(others, loops.guard, subscripts=subscripts)


def _length(counter: PointCounter, axis: Node) -> Count | None:
    """The end of a loop from 0, if it is never negative. That takes no cases."""
    start, stop = axis.args
    if start is not ZERO or not is_of_indices(stop) or not (length := counter.value(stop)).exact:
        return None
    return length if value_range(stop)[0] >= 0 or not is_feasible((-1 - length.value,)) else None


def _block(node: Node) -> tuple[Node, Poly, Node] | None:
    """Of `min(width, left)`, where `left` falls by whole widths: those, and its last value."""
    if node.op != "min" or not node.free or not is_of_indices(node):
        return None
    for width, other in (node.args, node.args[::-1]):
        left = Poly.of(other)
        moving = Poly({m: c for m, c in left.terms.items() if any(atom.free for atom in m)})
        step = width.data if width.op == "const" else 0
        if step > 1 and all(c % step == 0 for c in moving.terms.values()):
            return width, left, normal(remainder(left - moving, step))
    return None


def _where(loops: Loops, node: Node, value: Node, slacks: list[Poly]) -> Loops:
    roots = [conjoin([loops.guard, *map(nonnegative, slacks)]), *loops.axes]
    guard, *axes = rewrite(roots, rebuild, {node: value}.get)
    return Loops(axes, guard)


def _without_ragged_vectors(counter: PointCounter, loops: Loops) -> Loops:
    if not loops.axes or loops.axes[-1].data.role != "lane":
        return loops
    (*outer, lane), tests = loops.axes, conjuncts(loops.guard)
    masks = [test for test in tests if lane in test.free]
    if len(masks) != 1:
        return loops
    slack, lanes = inequality(masks[0]), lane.args[1].data
    others = [test for test in tests if test is not masks[0]]
    for tile in outer if slack is not None else ():
        steps = normal(Poly.of(tile) * lanes + lane + 1 + (slack or 0))
        alone = all(tile not in node.free for node in (*outer, *others) if node is not tile)
        if alone and not steps.free and tile.free == {tile} and tile.args[0] is ZERO:
            trips, total = counter.value(tile.args[1]), counter.value(steps)
            if trips.exact and trips.value == floor(total.value + lanes - 1, lanes):
                axes = [axis for axis in outer if axis is not tile]
                return Loops([*axes, rebound(tile, 0, steps)], conjoin(others))
    return loops
