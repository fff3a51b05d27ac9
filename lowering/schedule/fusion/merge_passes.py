"""Run the reductions of a tile that read the same elements in one pass.

    a[i] = sum(g[i, j] for j)                        for i:
    b[i] = sum(g[i, k] * x[i, k] for k)   becomes        a[i] = sum(g[i, j] for j)
                                                         b[i] = sum(g[i, j] * x[i, j] for j)

Reductions over one variable share their loop, and so their loads.
"""

from collections.abc import Sequence
from dataclasses import replace

from lowering.ir.variables import nesting
from te.core.nodes import Node, substitute
from te.core.reductions import Reduction
from te.ir.stages import Nest, Write

_MAX_MERGED_WRITES = 4


def merge_passes(nests: Sequence[Nest]) -> list[Nest]:
    result: list[Nest] = []
    for nest in nests:
        for place in reversed(range(len(result) if _is_pass(nest) else 0)):
            if _conflict(result[place], nest):
                result.append(nest)
                break
            if merged := _merged(result[place], nest):
                result[place] = merged
                break
        else:
            result.append(nest)
    return result


def _conflict(early: Nest, late: Nest) -> bool:
    needs = not set(early.outputs).isdisjoint(late.reads + late.outputs)
    return needs or bool(early.clocks) or not set(late.outputs).isdisjoint(early.reads)


def _is_pass(nest: Nest) -> bool:
    """Whether it streams its operands once. A matrix product needs its registers for itself."""

    def streams(write: Write) -> bool:
        if write.value.op != "reduce" or nesting(write.value) > 1 or write.value.data.combiner:
            return False
        return bool(_streams(write)) and not write.value.data.ordered

    return (
        not nest.clocks and len(nest.writes) < _MAX_MERGED_WRITES and all(map(streams, nest.writes))
    )


def _axes(write: Write) -> tuple[Node, ...]:
    return write.axes + Reduction.of(write.value).axes


def _streams(write: Write) -> set[Node]:
    """Its loads that move with every loop."""
    return {node for node in Nest((write,)).loads if node.free.issuperset(_axes(write))}


def _merged(early: Nest, late: Nest) -> Nest | None:
    first, (write, *others) = early.writes[0], late.writes
    if others or not _is_pass(early) or any(_axes(w) != _axes(first) for w in early.writes):
        return None
    if (len(first.axes), len(_axes(first))) != (len(write.axes), len(_axes(write))):
        return None
    names = dict(zip(_axes(write), _axes(first), strict=True))
    if any(tuple(substitute(axis.args, names)) != other.args for axis, other in names.items()):
        return None
    parts = Reduction.of(write.value)
    value, inner, guard, *index = substitute(
        [parts.value, parts.guard, write.guard, *write.index], names
    )
    total = Reduction(parts.fold, Reduction.of(first.value).axes, (value,), inner).node()
    moved = replace(write, axes=first.axes, index=tuple(index), value=total, guard=guard)
    if all(_streams(moved).isdisjoint(_streams(other)) for other in early.writes):
        return None
    return early.with_writes([*early.writes, moved])
