"""Keep long float32 sums accurate.

2^22 copies of 0.1 err by 4e-2 when added in sequence. So a long reduction adds short runs into a
float64 total, and a tensor that takes many additions in each element is kept in float64.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from lowering.loops import folds_lanes
from lowering.schedule.tree import Item, Loop, map_nests, stages_in
from lowering.schedule.variables import nesting
from te.index.domains import Domain, length
from te.index.polynomial import Poly
from te.index.prover import at_most
from te.index.ranges import value_range
from te.index.simplify import ceil_quotient, minimum, normal, operands
from te.ir.nodes import (
    ZERO,
    Label,
    Node,
    load,
    loads,
    make,
    next_serial,
    rewrite,
    walk,
    with_args,
)
from te.ir.primitives import cast
from te.ir.reductions import LONGEST_FLOAT32_SUM, SUM, Reduction, reduce_over
from te.ir.stages import Nest, Write, assign
from te.tensor import Tensor

_RUN = 256  # additions in float32 between two in float64
_CROWDED = 64  # mean additions for each element of a scatter, whose worst element has far more


def most_steps(axis: Node) -> int:
    """A bound on the length of a loop."""
    pairs = [
        (lo, hi) for lo in operands("max", axis.args[0]) for hi in operands("min", axis.args[1])
    ]
    return max(min(value_range(normal(Poly.of(hi) - lo))[1] for lo, hi in pairs), 0)


def _is_long_sum(node: Node) -> bool:
    if node.op != "reduce" or node.data != SUM or node.dtype != "float32" or folds_lanes(node):
        return False
    return math.prod(map(most_steps, Reduction.of(node).axes)) > LONGEST_FLOAT32_SUM


def _first_short(axes: Sequence[Node]) -> int:
    """The position from which the axes are no longer than a run."""
    steps = [most_steps(axis) for axis in axes]
    return next(p for p in range(len(steps) + 1) if math.prod(steps[p:]) <= _RUN)


def with_sums_in_runs(nest: Nest) -> Nest:
    """A loop is cut in the same way for every reduction and write that shares it."""
    runs: dict[Label, tuple[int, Label, Label]] = {}
    for node in filter(_is_long_sum, walk(nest.nodes())):
        axes = Reduction.of(node).axes
        short = _first_short(axes)
        label, run = axes[short - 1].data, _RUN // math.prod(map(most_steps, axes[short:]))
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


def _is_crowded(write: Write, outer: tuple[Node, ...]) -> bool:
    """Whether an element may take more additions than float32 can bear.

    Where an index is no straight line, only the mean over the elements can be known.
    """
    axes, room, listed = list(outer + write.axes), Poly.of(1), []
    for at, extent in zip(write.index, write.tensor.extents, strict=True):
        atoms = Poly.of(at).atoms()
        if all(atom.op in ("var", "size") or atom.free.issubset(outer) for atom in atoms):
            moving = [axis for axis in axes if axis in atoms]
            blocks = [axis for axis in moving if axis.data.role == "block"]
            longest = sorted((a for a in moving if a not in blocks), key=most_steps)[-1:]
            axes = [axis for axis in axes if axis not in blocks + longest]
        else:
            room *= extent
            listed += loads([at])
    if math.prod(map(most_steps, axes)) <= LONGEST_FLOAT32_SUM:
        return False
    counts = [[length(axis) for axis in axes]]
    counts += [node.data.extents for node in listed if node.free.issuperset(axes)]
    totals = (math.prod(map(Poly.of, count), start=Poly.of(1)) for count in counts)
    return not any(at_most(total, room * _CROWDED) for total in totals)


def crowded_tensors(items: Sequence[Item]) -> dict[Tensor, str]:
    """The tensors that need a wider dtype while they are summed, and that dtype."""
    wider: dict[Tensor, str] = {}

    def note(nest: Nest, outer: tuple[Node, ...]) -> list[Item]:
        for write in nest.writes:
            if write.combine == "sum" and write.tensor.dtype in ("float16", "float32"):
                if _is_crowded(write, outer):
                    wider[write.tensor] = "float64"
                elif write.tensor.dtype == "float16":
                    wider.setdefault(write.tensor, "float32")
        return []

    map_nests(items, note)
    return wider


def with_wide_totals(
    items: Sequence[Item], needed: set[Tensor], schedule: Callable[[Nest], list[Item]]
) -> list[Item]:
    """Sum crowded tensors in a wider copy. Those that are `needed` as such are then rounded."""
    wide = {t: t.like(f"{t.name}_wide", dtype) for t, dtype in crowded_tensors(items).items()}
    if not wide:
        return list(items)
    needed = needed | {t for s in stages_in(items) if not isinstance(s, Nest) for t in s.reads}

    def rounded(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "load" and old.data in wide:
            return cast(load(wide[old.data], args), old.data.dtype)
        return with_args(old, args)

    def widened(item: Item) -> Item:
        if isinstance(item, Loop):
            scratch = tuple(wide.get(tensor, tensor) for tensor in item.scratch)
            return replace(item, body=tuple(map(widened, item.body)), scratch=scratch)
        if not isinstance(item, Nest) or wide.keys().isdisjoint(item.reads + item.outputs):
            return item
        nest = item.map(lambda nodes: rewrite(nodes, rounded))
        return nest.with_writes(
            replace(w, tensor=wide.get(w.tensor, w.tensor)) for w in nest.writes
        )

    last = {t: item for item in items for stage in stages_in([item]) for t in stage.outputs}
    result = []
    for item in items:
        result.append(widened(item))
        for tensor in (t for t in wide if t in needed and last[t] is item):
            result += schedule(assign(tensor, lambda index, t=tensor: load(wide[t], index)))  # type: ignore[misc]
    return result
