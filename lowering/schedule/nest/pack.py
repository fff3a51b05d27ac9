"""Copy a tensor into the layout in which a nest's loops walk it.

    b[k, j]  with j in tiles of 64, outside k      becomes      b_packed[j // 64, k, j % 64]

A vector then reads consecutive, aligned elements whichever axis it runs along. A tensor that is
written is packed likewise, and copied out afterwards.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lowering.ir.loops import storage
from lowering.ir.variables import mentions
from lowering.schedule.search.plan import NestPlan, Pattern, pattern_of
from te.core.nodes import (
    TRUE,
    ZERO,
    Node,
    const,
    load,
    reads_data,
    rewrite,
    variable,
    walk,
    with_args,
)
from te.core.primitives import conjoin
from te.core.reductions import identity
from te.index.domains import estimated, extreme, length
from te.index.polynomial import Poly
from te.index.ranges import value_range
from te.index.simplify import (
    ceil_quotient,
    in_range,
    maximum,
    normal,
    quotient,
    remainder,
    simplify,
)
from te.ir.origins import as_name
from te.ir.stages import Nest, Place, Write
from te.ir.tensor import Tensor

_MAX_TILE_STEPS = 1 << 12


@dataclass(frozen=True)
class Window:
    """The part of a tensor that one run of a nest touches.

    `starts` and `spans` depend on the outer loops, and `extents` hold the spans of every run.
    """

    tensor: Tensor
    starts: tuple[Node, ...]
    spans: tuple[Node, ...]
    extents: tuple[Node, ...]
    indices: tuple[tuple[Node, ...], ...]
    combine: str | None  # None if it is read

    @property
    def elements(self) -> int:
        return math.prod(max(estimated(extent), 1) for extent in self.extents)

    @property
    def run(self) -> int:
        """How many of its elements lie side by side."""
        count = 1
        for extent, whole in zip(self.extents[::-1], self.tensor.extents[::-1], strict=True):
            count *= max(estimated(extent), 1)
            if extent is not whole:
                break
        return count


def window_of(
    tensor: Tensor, indices: Sequence[tuple[Node, ...]], combine: str | None, outer: Sequence[Node]
) -> Window | None:
    starts, spans, extents = [], [], []
    for d, extent in enumerate(tensor.extents):
        lines = [Poly.of(index[d]) for index in indices]
        (base, *others) = [_outer_part(line, outer) for line in lines]
        if any(other != base for other in others):
            return None
        rests = [normal(line - base) for line in lines]
        bounds = [_constant_bound(rest, upper) for rest in rests for upper in (False, True)]
        known = [bound for bound in bounds if bound is not None]
        if not base.terms:
            starts.append(ZERO)
            spans.append(extent)
            extents.append(extent)
        elif len(known) == len(bounds) and not reads_data(base.node()):
            least, most = min(known), max(known)
            starts.append(normal(base + least))
            # Past its span, a short block would write into that of another thread.
            tops = (extreme(r, r.free.difference(outer), True) or const(most) for r in rests)
            spans.append(normal(Poly.of(maximum(*tops)) - least + 1))
            extents.append(const(most - least + 1))
        else:
            return None
    return Window(tensor, tuple(starts), tuple(spans), tuple(extents), tuple(indices), combine)


def written_part(window: Window, nest: Nest, outer: Sequence[Node]) -> Window | None:
    """The window of a write, cut down to what may be copied out, if that can be told.

    The copy writes every element, so one too many would lose a value or race with another tile.
    `nest` is as it was before any loop was split or merged, which blurs the bounds of its indices.
    """
    if window.combine != "set":
        places = (zip(index, window.starts, strict=True) for index in window.indices)
        tiled = (at for place in places for at, start in place if start.free)
        return window if all(_is_box(at.free.difference(outer), outer) for at in tiled) else None
    write, *others = (w for w in nest.writes if storage(w.tensor) is storage(window.tensor))
    if others or (box := _box_of(write, outer)) is None:
        return None
    starts, spans = box
    if write.tensor is window.tensor:
        return replace(window, spans=spans) if starts == window.starts else None
    return window if _volume(spans) == _volume(window.spans) else None


def _box_of(
    write: Write, outer: Sequence[Node]
) -> tuple[tuple[Node, ...], tuple[Node, ...]] | None:
    """The starts and spans of the elements that it writes, if they fill a box."""
    if write.guard is not TRUE or not _is_box(write.axes, outer):
        return None
    starts, spans, left = [], [], set(write.axes)
    for at in write.index:
        start, span = Poly.of(at), Poly.of(1)
        for axis in at.free.difference(outer):
            start, span = start - axis + axis.args[0], Poly.of(length(axis))
            if axis not in left or not start.free.issubset(outer):
                return None
            left.remove(axis)
        starts.append(normal(start))
        spans.append(normal(span))
    return None if left else (tuple(starts), tuple(spans))


def _is_box(axes: Iterable[Node], outer: Sequence[Node]) -> bool:
    return all(axis.free.difference(outer) == {axis} for axis in axes)


def _volume(spans: Iterable[Node]) -> Poly:
    return math.prod(map(Poly.of, spans), start=Poly.of(1))


def _constant_bound(index: Node, upper: bool) -> int | None:
    """A block of a symbolic axis has one too, although it may be short."""
    bound = extreme(index, index.free, upper)
    value = None if bound is None else value_range(bound)[upper]
    exact = bound is not None and bound.op == "const"
    return value if exact or (value is not None and abs(value) <= _MAX_TILE_STEPS) else None


def _outer_part(index: Poly, outer: Sequence[Node]) -> Poly:
    def is_outer(atom: Node) -> bool:
        return bool(atom.free) and atom.free.issubset(outer)

    return Poly({m: c for m, c in index.terms.items() if m and all(map(is_outer, m))})


class _Part(NamedTuple):
    """An axis of a packed tensor: a dimension's tile number, place in a tile, or whole index."""

    rank: tuple[int, int]
    dimension: int
    role: str
    width: int = 1

    def extent(self, whole: Node) -> Node:
        if self.role == "place":
            return const(self.width)
        return normal(ceil_quotient(whole, self.width))


class Packed:
    def __init__(self, window: Window, plan: NestPlan) -> None:
        self.window = window
        self._parts = sorted(part for d in range(window.tensor.ndim) for part in self._cut(d, plan))
        shape = [part.extent(window.extents[part.dimension]) for part in self._parts]
        name = as_name(f"{window.tensor.name}_packed", window.tensor.name)
        self.tensor = Tensor(name, shape, window.tensor.dtype)

    def _cut(self, d: int, plan: NestPlan) -> list[_Part]:
        """A written tensor keeps its order, and one with vectors its rows, for a quicker copy."""
        window = self.window
        at, *others = {normal(Poly.of(index[d]) - window.starts[d]) for index in window.indices}
        labels = {
            label for node in (at, *others) for label in mentions(node) if label in plan.order
        }
        rank = d if window.combine else max(map(plan.order.index, labels), default=len(plan.order))
        own = not others and at.op == "var" and at.args[0] is ZERO
        across = not labels.isdisjoint(plan.vector)
        scalar = all(plan.vector.isdisjoint(mentions(node)) for node in window.indices[0])
        if not own or not (across or (scalar and at.data in plan.unroll)):
            return [_Part((across, rank), d, "whole")]
        width = plan.width(at.data)
        return [_Part((0, rank), d, "tile", width), _Part((1, rank), d, "place", width)]

    def place(self, index: tuple[Node, ...]) -> Place:
        offsets = [Poly.of(at) - start for at, start in zip(index, self.window.starts, strict=True)]
        return self.tensor, tuple(
            normal(
                (remainder if part.role == "place" else quotient)(
                    offsets[part.dimension], part.width
                )
            )
            for part in self._parts
        )

    def copies(self) -> tuple[Nest | None, Nest | None]:
        """What runs before the nest, and what runs after it."""
        tensor, combine = self.window.tensor, self.window.combine
        axes, index = [], [Poly.of(start) for start in self.window.starts]
        for part, extent in zip(self._parts, self.tensor.extents, strict=True):
            span = self.window.spans[part.dimension]
            if any(node.op == "size" for node in walk([span])):  # it may be far below its bound
                extent = part.extent(span)
            axes.append(variable(tensor.axis_names[part.dimension], 0, simplify(extent)))
            index[part.dimension] += Poly.of(axes[-1]) * (part.width if part.role == "tile" else 1)
        at, source = tuple(axes), tuple(map(normal, index))
        if combine is None:
            return Nest((Write(self.tensor, at, at, load(tensor, source)),)), None
        inside = conjoin(
            conjoin([in_range(i, 0, n), in_range(Poly.of(i) - start, 0, span)])
            for i, n, start, span in zip(
                source, tensor.extents, self.window.starts, self.window.spans, strict=True
            )
        )
        unpack = Nest((Write(tensor, at, source, load(self.tensor, at), inside, combine),))
        if combine == "set":
            return None, unpack
        return Nest((Write(self.tensor, at, at, identity(combine, tensor.dtype)),)), unpack


def pack_operands(nest: Nest, packed: dict[Pattern, Packed]) -> Nest:
    """Indices that read tensors change as those are packed, so patterns are found beforehand."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "load" and (copy := packed.get(pattern_of(old.data, old.args))):
            return load(*copy.place(args))
        return with_args(old, args)

    writes = []
    for old, new in zip(
        nest.writes, nest.map(lambda nodes: rewrite(nodes, rule)).writes, strict=True
    ):
        copy = packed.get(pattern_of(old.tensor, old.index))
        tensor, index = copy.place(new.index) if copy else (new.tensor, new.index)
        writes.append(replace(new, tensor=tensor, index=index))
    return nest.with_writes(writes)
