"""Offer a loop over tiles another layout of its scratch, with the rows of a tile side by side.

    z[n, k, r] = f(x[32*tile + n, r], k)      becomes      z[k, r, n] = ...
    s[n, k] = sum(z[n, k, r] for r)                        s[k, n] = sum(z[k, r, n] for r)

Every nest can then run in vectors along the batch, however short or sequential its other axes are.
"""

from dataclasses import replace
from typing import TypeVar

from lowering.ir.schedule_tree import Loop, ScheduleNode, stages_in
from te.core.nodes import Node
from te.index.domains import estimated
from te.index.polynomial import Poly
from te.ir.stages import Nest, Place
from te.ir.tensor import Tensor

_MAX_SHORT_ROW_VECTORS = 2

Item = TypeVar("Item")


def with_rows_innermost(loop: Loop, lanes: int) -> Loop | None:
    """There is none unless some scratch has rows that vectors do not suit."""
    stages = list(stages_in(loop.body)) if loop.scratch else []
    nests = [stage for stage in stages if isinstance(stage, Nest)]
    opaque = {t for stage in stages if stage not in nests for t in stage.reads + stage.outputs}
    scratch = {tensor for tensor in loop.scratch if tensor.ndim > 1} - opaque
    dimensions = _batch_dimensions(nests, scratch)
    moved = {
        tensor: d
        for tensor, d in dimensions.items()
        if d < tensor.ndim - 1 and 2 * estimated(tensor.extents[d]) > lanes
    }
    if not any(_has_poor_rows(nest, tensor, lanes) for nest in nests for tensor in moved):
        return None
    turned = {
        t: Tensor(t.name, _last(t.extents, d), t.dtype, _last(tuple(t.axis_names), d))
        for t, d in moved.items()
    }

    def place(tensor: Tensor, index: tuple[Node, ...]) -> Place:
        return (turned[tensor], _last(index, moved[tensor])) if tensor in moved else (tensor, index)

    def retargeted(item: ScheduleNode) -> ScheduleNode:
        if isinstance(item, Loop):
            own = tuple(turned.get(tensor, tensor) for tensor in item.scratch)
            return replace(item, body=tuple(map(retargeted, item.body)), scratch=own)
        return item.retarget(place) if isinstance(item, Nest) else item

    result = retargeted(loop)
    return result if isinstance(result, Loop) else None


def _last(items: tuple[Item, ...], position: int) -> tuple[Item, ...]:
    return (*items[:position], *items[position + 1 :], items[position])


def _places(nest: Nest) -> list[Place]:
    return [(n.data, n.args) for n in nest.loads] + [(w.tensor, w.index) for w in nest.writes]


def _batch_dimensions(nests: list[Nest], scratch: set[Tensor]) -> dict[Tensor, int]:
    """A nest's batch axis is added to the start of a tile, or indexes a known batch dimension."""
    found: dict[Tensor, int] = {}
    for nest in (*nests, *reversed(nests)) if scratch else ():
        places, batch = _places(nest), set[Node]()
        for tensor, index in places:
            batch.update([index[found[tensor]]] if tensor in found else ())
            for atoms in (Poly.of(at).atoms() for at in index):
                variables = [atom for atom in atoms if atom.op == "var"]
                if any(var.data.role == "tile" for var in variables):
                    batch.update(var for var in variables if var.data.role != "tile")
        for tensor, index in places:
            along = [d for d, at in enumerate(index) if at in batch and at.op == "var"]
            if tensor in scratch and along:
                found.setdefault(tensor, along[0])
    return found


def _has_poor_rows(nest: Nest, tensor: Tensor, lanes: int) -> bool:
    """Whether it writes rows that are short, or one element of each at a time."""
    is_short = estimated(tensor.extents[-1]) <= _MAX_SHORT_ROW_VECTORS * lanes
    writes = (write for write in nest.writes if write.tensor is tensor)
    return any(is_short or write.index[-1].free.isdisjoint(write.axes) for write in writes)
