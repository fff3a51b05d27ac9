"""Run a recurrence over two axes along its diagonals, if it has no batch to vectorise across.

    for i: for j: d[i, j] = f(d[i - 1, j], d[i, j - 1])
becomes
    for w: d[w, i] = f(d[w - 1, i - 1], d[w - 1, i])      for each i on the diagonal w = i + j

The tables are stored by diagonal too, so the new loop is folded and checkpointed as any other.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lowering.schedule.context import Context
from te.core.nodes import Node, load, variable
from te.index.domains import estimated_length, estimated_points
from te.index.polynomial import Poly
from te.index.simplify import maximum, minimum, normal, simplify, simplify_all
from te.ir.loops import Loop, resized, structured, written_places
from te.ir.stages import Clock, Nest, Place, Stage, assign
from te.ir.tensor import Tensor

Table = tuple[Tensor, int, int, bool]  # the stored tensor, its two dimensions, and `_is_opposed`


def skew_wavefronts(stages: Sequence[Stage], context: Context) -> list[Stage]:
    lanes, result = context.machine.vector_bytes // 4, list[Stage]()
    written = {tensor for stage in stages for tensor in stage.outputs}
    fixed = {t for s in stages if not isinstance(s, Nest) for t in s.reads + s.outputs}
    tables: dict[Tensor, Table] = {}
    for item in structured(stages):
        inner = _inner_loop(item, lanes) if isinstance(item, Loop) else None
        if not isinstance(item, Loop) or inner is None or not _is_legal(item, inner):
            result += item.stages if isinstance(item, Loop) else [item]
            continue
        result += _by_diagonal(item, inner)
        for tensor, index in _places(item):
            found = _dimensions(tensor, index, item, inner)
            if found and tensor in written and tensor not in fixed and tensor not in tables:
                rows, columns = (tensor.extents[d] for d in found)
                count = maximum(Poly.of(rows) + columns - 1, 0)
                stored = resized(tensor, {min(found): count, max(found): rows})
                tables[tensor] = stored, *found, _is_opposed(item, inner)
    if not tables:
        return result
    place = partial(_place, tables)
    skewed = [s.retarget(place) if tables.keys() & {*s.reads, *s.outputs} else s for s in result]
    wanted = (tensor for tensor in context.results if tensor in tables)
    return skewed + [assign(t, lambda at, t=t: load(*place(t, at))) for t in wanted]  # type: ignore[misc]


def _inner_loop(loop: Loop, lanes: int) -> Loop | None:
    """The one loop that is all of its body, if their steps are too small to fill a vector."""
    inner, *others = loop.body
    if others or not isinstance(inner, Loop) or loop.clock.settles or inner.clock.settles:
        return None
    nests = [stage for stage in inner.body if isinstance(stage, Nest)]
    if len(nests) < len(inner.body) or min(map(estimated_length, (loop.time, inner.time))) < lanes:
        return None
    points = (estimated_points(write.axes) for nest in nests for write in nest.writes)
    return inner if 2 * min(points) < lanes else None


def _places(loop: Loop) -> list[Place]:
    reads = [(node.data, node.args) for stage in loop.stages for node in stage.loads]
    return reads + [place for stage in loop.stages for place in written_places(stage)]


def _dimensions(tensor: Tensor, index: Sequence[Node], *loops: Loop) -> tuple[int, int] | None:
    """Those along which the index keeps up with each of the two loops."""
    pairs = list(enumerate(zip(index, tensor.extents, strict=True)))
    first, second = (
        [d for d, (at, n) in pairs if n is loop.time.args[1] and loop.lag(at) is not None]
        for loop in loops
    )
    return (first[0], second[0]) if first and second else None


def _is_legal(outer: Loop, inner: Loop) -> bool:
    """Whether each element is written on an earlier diagonal than it is read, or at that point."""
    writes = {place for stage in outer.stages for place in written_places(stage)}
    reads = {(node.data, node.args) for stage in outer.stages for node in stage.loads}
    for tensor in outer.time_dimensions:
        own = [[index for t, index in places if t is tensor] for places in (writes, reads)]
        found, *others = {_dimensions(tensor, index, outer, inner) for index in own[0] + own[1]}
        if found is None or others:
            return False
        for written, read in itertools.product(*own):
            pairs = zip((outer, inner), found, strict=True)
            lags = [loop.lag(read[d], written[d]) for loop, d in pairs]
            if None in lags or (any(lags) and sum(lag or 0 for lag in lags) < 1):
                return False
    return True


def _is_opposed(outer: Loop, inner: Loop) -> bool:
    return outer.clock.reverse != inner.clock.reverse


def _by_diagonal(outer: Loop, inner: Loop) -> list[Stage]:
    rows, columns = Poly.of(outer.time.args[1]), Poly.of(inner.time.args[1])
    wave = variable("diagonal", 0, maximum(rows + columns - 1, 0))
    ends = maximum(Poly.of(wave) - columns + 1, 0), minimum(rows, Poly.of(wave) + 1)
    row = simplify(variable(outer.time.data.name, *ends))
    column = columns - 1 - wave + row if _is_opposed(outer, inner) else Poly.of(wave) - row
    steps, clock = {outer.time: row, inner.time: normal(column)}, Clock(wave, outer.clock.reverse)
    moved = (stage.substitute(steps).inside((row,)).map(simplify_all) for stage in outer.stages)
    return [replace(stage, clocks=(clock,)) for stage in moved]


def _place(tables: dict[Tensor, Table], tensor: Tensor, index: tuple[Node, ...]) -> Place:
    if tensor not in tables:
        return tensor, index
    stored, down, across, is_opposed = tables[tensor]
    row, column = Poly.of(index[down]), Poly.of(index[across])
    wave = row + (Poly.of(tensor.extents[across]) - 1 - column if is_opposed else column)
    at = {min(down, across): normal(wave), max(down, across): index[down]}
    return stored, tuple(at.get(d, old) for d, old in enumerate(index))
