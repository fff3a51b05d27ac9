"""Keep long float32 sums accurate.

2^22 copies of 0.1 err by 4e-2 when added in sequence. So a long reduction adds short runs into a
float64 total.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from lowering.ir.loops import folds_lanes
from lowering.ir.variables import nesting
from lowering.schedule.utils.trip_counts import max_steps
from te.core.nodes import (
    ZERO,
    Label,
    Node,
    make,
    next_serial,
    rewrite,
    walk,
    with_args,
)
from te.core.primitives import cast
from te.core.reductions import MAX_FLOAT32_SUM_STEPS, SUM, Reduction, reduce_over
from te.index.domains import Domain, length
from te.index.polynomial import Poly
from te.index.simplify import ceil_quotient, minimum, normal
from te.ir.stages import Nest

_FLOAT32_RUN_STEPS = 256  # additions in float32 between two in float64


def _is_long_sum(node: Node) -> bool:
    if node.op != "reduce" or node.data != SUM or node.dtype != "float32" or folds_lanes(node):
        return False
    return math.prod(map(max_steps, Reduction.of(node).axes)) > MAX_FLOAT32_SUM_STEPS


def _first_short(axes: Sequence[Node]) -> int:
    """The position from which the axes are no longer than a run."""
    steps = [max_steps(axis) for axis in axes]
    return next(p for p in range(len(steps) + 1) if math.prod(steps[p:]) <= _FLOAT32_RUN_STEPS)


def block_long_sums(nest: Nest) -> Nest:
    """A loop is cut in the same way for every reduction and write that shares it."""
    runs: dict[Label, tuple[int, Label, Label]] = {}
    for node in filter(_is_long_sum, walk(nest.nodes())):
        axes = Reduction.of(node).axes
        short = _first_short(axes)
        label, run = (
            axes[short - 1].data,
            _FLOAT32_RUN_STEPS // math.prod(map(max_steps, axes[short:])),
        )
        if run > 1 and label not in runs:
            runs[label] = run, Label(f"{label.name}_run"), replace(label, serial=next_serial())

    def cut(domain: Domain) -> Domain:
        for position in reversed(range(len(domain.axes))):
            axis = domain.axes[position]
            if axis.data in runs:
                (run, outer, inner), count = runs[axis.data], Poly.of(length(axis))
                block = make("var", (ZERO, normal(ceil_quotient(count, run))), axis.dtype, outer)
                done = Poly.of(block) * run
                step = make("var", (ZERO, minimum(run, count - done)), axis.dtype, inner)
                domain = domain.replace(axis, normal(done + step + axis.args[0]), [block, step])
        return domain

    def in_runs(old: Node, args: tuple[Node, ...]) -> Node:
        node = with_args(old, args)
        if node.op != "reduce":
            return node
        parts = Reduction.of(node)
        axes, guard, values = cut(Domain(parts.axes, parts.guard, parts.values))
        if not _is_long_sum(node):
            return Reduction(parts.fold, axes, values, guard).node()
        short = _first_short(axes)
        inner = cast(reduce_over("sum", axes[short:], values[0], guard), "float64")
        return cast(reduce_over("sum", axes[:short], inner), "float32")

    if not any(map(_is_long_sum, walk(nest.nodes()))):
        return nest
    nest = nest.map(lambda nodes: rewrite(nodes, in_runs, lambda n: None if nesting(n) else n))
    return nest.with_writes(write.over(cut(write.domain)) for write in nest.writes)
