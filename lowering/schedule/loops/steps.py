"""Turn a stage into a part of a loop's step."""

from collections.abc import Sequence
from dataclasses import replace

from lowering.ir.variables import Renamer
from te.core.nodes import ZERO, Node, bound_variables, rewrite, variable, walk, with_args
from te.core.primitives import apply, conjoin
from te.index.polynomial import Poly
from te.index.prover import proves
from te.index.simplify import normal, quotient, remainder, simplify
from te.ir.loops import Loop
from te.ir.stages import Nest, Stage, Write
from te.ir.tensor import Tensor


def apart_from(nest: Nest, loop: Loop) -> Nest:
    """`nest`, in which no variable hides another, or the step of the loop that it is to join.

    A gradient keeps the variables of the loops and the reductions that it was derived from.
    """
    for axis in dict.fromkeys(axis for write in nest.writes for axis in write.axes):
        if axis.data is loop.time.data:
            nest = nest.substitute({axis: variable(axis.data.name, axis.args[0], axis.args[1])})
    return unhidden(nest, [loop.time])


def unhidden(nest: Nest, times: Sequence[Node]) -> Nest:
    """`nest`, with no reduction over one of its own variables or of `times`."""
    taken = {axis.data for write in nest.writes for axis in (*times, *write.axes)}
    reductions = (node for node in walk(nest.nodes()) if node.op == "reduce")
    hides = any(var.data in taken for node in reductions for var in bound_variables(node))
    return nest.map(Renamer()) if hides else nest


def solved_axis(nest: Nest, anchor: Node) -> tuple[Node, Poly, Poly] | None:
    """An axis, with the slope and the offset that make `anchor` from it."""
    for depth, axis in reversed(list(enumerate(nest.shared_loops))):
        line = Poly.of(anchor).linear_in(axis)
        if line and line[0].terms and not line[0].free:
            is_outer = line[1].free.issubset(nest.shared_loops[:depth])
            if is_outer and (line[0].constant or proves(line[0] - 1)):
                return axis, *line
    return None


def at_step(nest: Nest, anchor: Node, loop: Loop) -> Nest:
    """The points of `nest` at which `anchor`, which its shared loops decide, is the loop's step."""
    solved = solved_axis(nest, anchor)

    def now(index: Node) -> Node:
        offset = (Poly.of(index) - anchor).constant if anchor.free else None
        return index if offset is None else normal(Poly.of(loop.time) + offset)

    def reading_now(old: Node, args: tuple[Node, ...]) -> Node:
        return with_args(old, tuple(map(now, args)) if old.op == "load" else args)

    def restricted(write: Write) -> Write:
        write = replace(write, value=rewrite([write.value], reading_now)[0])
        if solved is None:
            guard = conjoin([apply("eq", anchor, loop.time), write.guard])
            return replace(write, guard=simplify(guard))
        axis, slope, offset = solved
        distance = Poly.of(loop.time) - offset
        if (slope.constant or 0) < 0:
            distance, slope = -distance, -slope
        divides = apply("eq", normal(remainder(distance, slope)), ZERO)
        domain = write.domain._replace(guard=conjoin([divides, write.guard]))
        return write.over(domain.pin(axis, normal(quotient(distance, slope))))

    return replace(nest.with_writes(map(restricted, nest.writes)), clocks=(loop.clock,))


def with_index(index: Sequence[Node], dimension: int, at: Node | Poly) -> tuple[Node, ...]:
    return (*index[:dimension], normal(Poly.of(at)), *index[dimension + 1 :])


def past_dimension(tensor: Tensor, loop: Loop) -> int | None:
    """The axis on which `loop` reads `tensor` only at its present step or a little before."""
    reads = [node for stage in loop.stages for node in stage.loads if node.data is tensor]
    for d, extent in enumerate(tensor.extents):
        lags = [loop.lag(read.args[d]) if d < len(read.args) else None for read in reads]
        if extent is loop.time.args[1] and all(lag is not None and lag >= 0 for lag in lags):
            return d
    return None


def renamed(stage: Stage, tensors: dict[Tensor, Tensor]) -> Stage:
    if tensors.keys().isdisjoint(stage.reads + stage.outputs):
        return stage
    return stage.retarget(lambda tensor, index: (tensors.get(tensor, tensor), index))
