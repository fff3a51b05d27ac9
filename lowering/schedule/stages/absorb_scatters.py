"""Fold a scatter of one element to each row into the definition of a large temporary.

    d[i, j] = p[i, j] * g[i]
    d[i, label[i]] += -g[i]      becomes      d[i, j] = p[i, j] * g[i] + (-g[i] if j == label[i])

The tensor can then be inlined, or computed in tiles along any of its axes.
"""

from collections.abc import Sequence
from dataclasses import replace

from lowering.schedule.context import Context
from te.core import dtypes
from te.core.nodes import Node, substitute
from te.core.primitives import apply, conjoin, where
from te.index.simplify import simplify
from te.ir.graph import writers_of
from te.ir.stages import Nest, Stage, Write
from te.transforms.heuristics import estimated_size
from te.transforms.inline import has_reduction, is_definition


def absorb_scatters(stages: Sequence[Stage], context: Context) -> list[Stage]:
    merged: dict[Stage, Stage | None] = {}
    for tensor, writers in writers_of(stages).items():
        is_large = (
            estimated_size(tensor) * dtypes.ITEM_SIZE[tensor.dtype] > context.machine.l2_bytes
        )
        nests = [s for s in writers if isinstance(s, Nest) and len(s.writes) == 1 and not s.clocks]
        if len(writers) != 2 or nests != writers or not is_large or tensor in context.results:
            continue
        (first,), (scatter,) = (nest.writes for nest in nests)
        if is_definition(first, nests[0]) and (term := _as_term(scatter, first)):
            value = apply("add", first.value, term)
            merged[nests[0]] = None
            merged[nests[1]] = nests[1].with_writes([replace(first, value=value)])
    return [new for stage in stages if (new := merged.get(stage, stage))]


def _as_term(scatter: Write, definition: Write) -> Node | None:
    """What it adds to the element that `definition` sets, if each axis is one of its indices."""
    names = dict(zip(scatter.index, definition.index, strict=True))
    is_plain = all(axis in names and axis.args == names[axis].args for axis in scatter.axes)
    if scatter.combine != "sum" or not is_plain or has_reduction(scatter.value):
        return None
    if scatter.tensor.dtype not in ("float32", "float64") or definition.value.op == "const":
        return None
    moved = {axis: names[axis] for axis in scatter.axes}
    value, guard, *index = substitute([scatter.value, scatter.guard, *scatter.index], moved)
    hits = (apply("eq", *pair) for pair in zip(definition.index, index, strict=True))
    return where(simplify(conjoin([guard, *hits])), value)
