"""Lay out the tensors of a loop so that vectors run across its batch.

                                                    x2[t, b] = x[b, t]
    for t: s[b, t] = s[b, t - 1] * x[b, t]   becomes    for t: s2[t, b] = s2[t - 1, b] * x2[t, b]
                                                    s[b, t] = s2[t, b]

Fusion then tiles all three along the batch, so the copies stay in cache.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from lowering.schedule.context import Context
from lowering.target import Target
from te.core import dtypes
from te.core.graphs import reachable
from te.core.nodes import ONE, Node, load
from te.core.reductions import Reduction
from te.index.domains import estimated_length, estimated_points
from te.ir.graph import prune
from te.ir.loops import Loop, stages_in, structured, written_places
from te.ir.stages import Nest, Place, Stage, assign
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size, joint_evaluations, work

Dimension = tuple[Tensor, int]
Layout = dict[Tensor, Dimension]  # the twin of each tensor, and the dimension that it has last
_TRANSPOSE_INSTRUCTIONS_PER_VECTOR = 8
_FOLD_INSTRUCTIONS_PER_VECTOR = 12  # to add up its lanes
_PARTIAL_STORE_INSTRUCTIONS = 24  # for which the next step waits to load part of a vector
_MAX_COST_RATIO = 0.8  # of the new layout to the old


def put_batch_last(stages: Sequence[Stage], context: Context) -> list[Stage]:
    """A tensor that such a loop writes lives in its twin, and is copied back for other readers."""
    items, twins = structured(stages), dict[Dimension, Tensor]()
    homes: Layout = {}
    layouts: dict[Loop, Layout] = {}
    for loop in (item for item in items if isinstance(item, Loop)):
        layouts[loop] = {}
        for tensor, d in _best_layout(loop, twins, context).items():
            layouts[loop][tensor] = twins.setdefault((tensor, d), _moved_last(tensor, d)), d
        homes = {t: at for t, at in layouts[loop].items() if t in loop.time_dimensions} | homes
    if not twins:
        return list(stages)
    last = {tensor: item for item in items for s in stages_in(item) for tensor in s.outputs}
    ready, result = {twin for twin, _ in homes.values()}, list[Stage]()
    for item in items:
        written = dict.fromkeys(tensor for stage in stages_in(item) for tensor in stage.outputs)
        wanted = layouts[item] if isinstance(item, Loop) else {}
        layout = {tensor: at for tensor, at in wanted.items() if tensor not in written}
        for tensor, (twin, d) in layout.items():
            if twin not in ready:
                ready.add(twin)
                result.append(assign(twin, partial(_read_original, tensor, d)))
        layout |= {tensor: homes[tensor] for tensor in written if tensor in homes}
        result += [s.retarget(partial(_place, layout)) if layout else s for s in stages_in(item)]
        done = (tensor for tensor in written if tensor in homes and last[tensor] is item)
        result += [assign(tensor, partial(_read_twin, *homes[tensor])) for tensor in done]
    return prune(result, context.results)


def _read_original(tensor: Tensor, d: int, index: tuple[Node, ...]) -> Node:
    return load(tensor, (*index[:d], index[-1], *index[d:-1]))


def _read_twin(twin: Tensor, d: int, index: tuple[Node, ...]) -> Node:
    return load(twin, _last(index, d))


def _moved_last(tensor: Tensor, d: int) -> Tensor:
    extents, names = (_last(items, d) for items in (tensor.extents, tensor.axis_names))
    return Tensor(tensor.name, extents, tensor.dtype, names)


def _last(items: Sequence[Any], d: int) -> tuple[Any, ...]:
    return (*items[:d], *items[d + 1 :], items[d])


def _place(layout: Layout, tensor: Tensor, index: tuple[Node, ...]) -> Place:
    if tensor not in layout:
        return tensor, index
    twin, d = layout[tensor]
    return twin, _last(index, d)


def _places(nest: Nest) -> list[Place]:
    return [*((node.data, node.args) for node in nest.loads), *written_places(nest)]


def _best_layout(loop: Loop, twins: dict[Dimension, Tensor], context: Context) -> dict[Tensor, int]:
    """The dimension to put last, of each tensor that should change."""
    nests = [stage for stage in loop.stages if isinstance(stage, Nest)]
    target = context.machine
    steps = sum(work(nest.writes, nest.time_axes) for nest in nests)
    if len(nests) < len(loop.stages) or steps < target.min_vector_instructions:
        return {}
    links: dict[object, list[object]] = {}
    for nest in nests:
        for tensor, index in _places(nest):
            for d, at in enumerate(index):
                if at.op == "var" and at not in nest.time_axes:
                    links.setdefault((tensor, d), []).append((nest, at))
                    links.setdefault((nest, at), []).append((tensor, d))
    best = _MAX_COST_RATIO * sum(_cost(nest, _innermost_axis(nest), target) for nest in nests)
    layout, seen = dict[Tensor, int](), set[object]()
    for start in links:
        if start not in seen:
            members: list[Any] = reachable([start], links.__getitem__)
            seen.update(members)
            axes = {owner: part for owner, part in members if isinstance(owner, Nest)}
            dimensions = {owner: part for owner, part in members if isinstance(owner, Tensor)}
            moved = {
                t: d for t, d in dimensions.items() if any(n is not ONE for n in t.extents[d + 1 :])
            }
            copied = (
                t
                for t in moved
                if (t, moved[t]) not in twins
                and (t not in loop.time_dimensions or t in context.results)
            )
            vectors = (
                sum(estimated_size(t) * dtypes.ITEM_SIZE[t.dtype] for t in copied)
                / target.vector_bytes
            )
            cost = sum(_cost(nest, axes.get(nest), target) for nest in nests)
            cost += _TRANSPOSE_INSTRUCTIONS_PER_VECTOR * vectors
            if len(axes) + len(dimensions) == len(members) and cost < best:
                best, layout = cost, moved
    return layout


def _innermost_axis(nest: Nest) -> Node | None:
    """The variable along which its largest accesses are contiguous, unless that is time."""

    def points(place: Place) -> int:
        return math.prod(map(estimated_length, {var for at in place[1] for var in at.free}))

    tensor, index = max(_places(nest), key=points)
    moving = [at for at, extent in zip(index, tensor.extents, strict=True) if extent is not ONE]
    free = [var for at in moving[-1:] for var in at.free if var not in nest.time_axes]
    return max(free, key=estimated_length, default=None)


def _cost(nest: Nest, axis: Node | None, target: Target) -> float:
    """Instructions, with vectors along `axis`."""
    scalars = work(nest.writes, nest.time_axes)
    if axis is None:
        return scalars
    lanes = target.vector_bytes // dtypes.ITEM_SIZE[dtypes.computed_as(nest.outputs[0].dtype)]
    length = max(estimated_length(axis), 1)
    folded = sum(
        count
        for node, count in joint_evaluations(nest.writes, nest.time_axes).items()
        if node.op == "reduce" and axis in Reduction.of(node).axes
    )
    issued = scalars * math.ceil(length / lanes) + folded * _FOLD_INSTRUCTIONS_PER_VECTOR
    stalls = estimated_points(nest.time_axes) * (length < lanes)
    return issued / length + stalls * _PARTIAL_STORE_INSTRUCTIONS
