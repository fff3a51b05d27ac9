"""Count loops that were cut into blocks and vectors, by way of the loops that they came from.

    for b < (n + 63) // 64: for i < min(64, n - 64*b)             is n steps of 64*b + i
    for c < 4: for t < (n - c + 3) // 4                           is n steps of 4*t + c
    for t < (r + 15) // 16: for lane < 16 if 16*t + lane < r      is r steps of 16*t + lane

Where more than the sum matters, whole blocks are counted apart from the last one.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from lowering.cost.algebra.constraints import is_feasible
from lowering.cost.algebra.formula import Formula, index
from lowering.cost.algebra.intervals import Intervals
from lowering.cost.algebra.points import Count, PointCounter
from lowering.cost.indices import is_of_indices
from te.core.nodes import TRUE, ZERO, Node, in_order, rewrite, substitute, variable, walk
from te.core.primitives import conjoin, conjuncts, rebuild
from te.index.domains import Domain, loop_order
from te.index.polynomial import Poly
from te.index.prover import inequality
from te.index.ranges import value_range
from te.index.simplify import ceil_quotient, nonnegative, normal, quotient, remainder, simplify_all

_BEYOND_ANY_INDEX = 2**40


class Loops(NamedTuple):
    axes: Sequence[Node]
    guard: Node


def tiled_points(counter: PointCounter, loops: Loops) -> Count:
    loops = _joined(loops)
    for node in walk([*loops.axes, loops.guard]):
        if block := _block(node):
            width, left, _ = block
            outer = [axis for axis in loops.axes if axis in node.free]
            if not counter.points(outer, nonnegative(-left - 1)).value:
                cases = (
                    _where(loops, node, width, [left - width]),
                    _last_block(loops, node, block),
                )
                return Count.sum(tiled_points(counter, case) for case in cases)
    count, others = counter.points([]), []
    for axis in loops.axes:
        alone = all(
            axis not in node.free for node in (*loops.axes, loops.guard) if node is not axis
        )
        if alone and axis.free == {axis} and (length := _length(counter, axis)):
            count *= length
        else:
            others.append(axis)
    return count * counter.points(others, loops.guard)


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


def _last_block(loops: Loops, node: Node, block: tuple[Node, Poly, Node]) -> Loops:
    width, left, last = block
    loops = _where(loops, node, last, [left, -left + width - 1])
    for axis in loops.axes:
        total = left + Poly.of(axis) * width.data
        if not total.node().free:
            number = normal(quotient(total, width.data))
            return Loops(*Domain(tuple(loops.axes), loops.guard, ()).pin(axis, number)[:2])
    return loops


def _joined(loops: Loops) -> Loops:
    """With one loop for each pair that does the steps of one."""
    for outer, inner in reversed(list(itertools.combinations(loops.axes, 2))):
        if outer.args[0] is inner.args[0] is ZERO and is_of_indices(inner.args[1]):
            for pattern in (_as_blocks, _as_turns, _as_vectors):
                cut = pattern(outer, inner, loops.guard)
                if cut and (joined := _with_one_loop(loops, cut)):
                    return _joined(joined)
    return loops


class _Cut(NamedTuple):
    """`width * major + minor` takes each value below `steps` once, where `mask` holds."""

    major: Node
    minor: Node
    width: int
    steps: Poly
    mask: Node = TRUE


def _with_one_loop(loops: Loops, cut: _Cut) -> Loops | None:
    whole = variable(cut.minor.data.name, 0, normal(cut.steps))
    kept = [axis for axis in loops.axes if axis not in (cut.major, cut.minor)]
    guard = conjoin(test for test in conjuncts(loops.guard) if test is not cut.mask)
    # The simplifier must not lean on the bounds of the old loops.
    spare = variable("spare", -_BEYOND_ANY_INDEX, _BEYOND_ANY_INDEX)
    values = {cut.major: spare, cut.minor: normal(Poly.of(whole) - Poly.of(spare) * cut.width)}
    guard, *axes = simplify_all(substitute([guard, *kept], values))
    if any({spare, cut.major, cut.minor} & node.free for node in (guard, whole, *axes)):
        return None
    return Loops(loop_order([whole, *axes]), guard)


def _are_trips(axis: Node, steps: Poly, width: int) -> bool:
    return _are_equal(Poly.of(axis.args[1]), ceil_quotient(steps, width))


def _as_blocks(outer: Node, inner: Node, guard: Node) -> _Cut | None:
    """The inner loop may take several steps at once, and leave the odd ones to another."""
    length, together = inner.args[1], 1
    if length.op == "floordiv" and length.args[1].op == "const":
        length, together = length.args[0], length.args[1].data
    if not (block := _block(length)) or together < 1 or block[0].data % together:
        return None
    width, steps = block[0].data, block[1] + Poly.of(outer) * block[0].data
    if not _are_trips(outer, steps, width):
        return None
    return _Cut(outer, inner, width // together, quotient(steps, together))


def _as_turns(outer: Node, inner: Node, guard: Node) -> _Cut | None:
    trips, chunks = Poly.of(inner.args[1]), Poly.of(outer.args[1]).constant
    atom = next((atom for atom in trips.atoms() if outer in atom.free), None)
    if not chunks or not atom or atom.op != "floordiv" or trips.split(atom)[0].constant != 1:
        return None
    divisor = Poly.of(atom.args[1]).constant or 0
    stride = divisor // chunks
    if stride < 1 or divisor % chunks:
        return None
    reach = Poly.of(atom.args[0]) + (trips - atom - 1) * divisor + Poly.of(outer) * stride
    return _Cut(inner, outer, chunks, quotient(reach, stride) + 1)


def _as_vectors(outer: Node, inner: Node, guard: Node) -> _Cut | None:
    for mask in conjuncts(guard) if inner.data.role == "lane" else ():
        if (slack := inequality(mask)) is not None:
            lanes = inner.args[1].data
            steps = slack + Poly.of(outer) * lanes + inner + 1
            if _are_trips(outer, steps, lanes):
                return _Cut(outer, inner, lanes, steps, mask)
    return None


def _are_equal(first: Poly, second: Poly) -> bool:
    """Formulas write a remainder by way of its quotient, so they see what `Poly` does not."""
    gap, intervals = (first - second).node(), Intervals({})
    for number, var in enumerate(in_order(gap.free)):
        intervals.bind(var, Formula.of(index(number)))
    return intervals(gap).value == Formula.of(0)
