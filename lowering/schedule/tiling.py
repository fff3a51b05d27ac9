"""Apply a plan: order the loops, then unroll and vectorise them by copying expressions.

    y[i, j] = sum(a[i, k] * b[k, j] for k)         with i unrolled by 2, and j in vectors of 16
becomes
    y[2*i, 16*j + lane] = sum(a[2*i, k] * b[k, 16*j + lane] for k)
    y[2*i + 1, 16*j + lane] = sum(a[2*i + 1, k] * b[k, 16*j + lane] for k)

The copies share their loop over k, and their loads of b. What a whole number of tiles leaves over
is a further piece, whose last vector is masked.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from lowering.loops import lane_of, lane_variable, tile_variable
from lowering.schedule.forms import reducing
from lowering.schedule.plan import Plan
from lowering.schedule.variables import nesting
from te.index.domains import Domain, hull, length
from te.index.polynomial import Poly
from te.index.prover import proves
from te.index.simplify import (
    ceil_quotient,
    in_range,
    nonnegative,
    normal,
    quotient,
    remainder,
    simplify,
)
from te.ir.nodes import FALSE, ZERO, Label, Node, rebound, rewrite, variable, with_args
from te.ir.primitives import apply, conjoin, conjuncts
from te.ir.reductions import Reduction, combine, identity, reduce_over
from te.ir.stages import Nest, Write

_WIDEST_WINDOW = 64  # steps of an inner loop, up to which it simply runs over its whole box


class _Piece(NamedTuple):
    """A loop over tiles. Each has `copies` steps or vectors from `start`, masked if `ragged`."""

    axis: Node
    start: Poly
    copies: int
    ragged: bool = False


class Tiler:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._lane = lane_variable(plan.lanes)
        self._pieces: dict[tuple[Node, int, bool], list[_Piece]] = {}

    def nest(self, nest: Nest) -> Nest:
        depth, writes, vectorised = len(nest.trunk), list[Write](), list[bool]()
        for write in nest.writes:
            axes = (*self._ordered(write.axes[:depth]), *self._ordered(write.axes[depth:]))
            copies = self._copies(write.domain._replace(axes=axes), True, False)
            own = _added_up([write.over(copy) for copy in copies])
            writes += own
            vectorised += [any(axis.data in self._plan.vector for axis in axes)] * len(own)
        tiled = nest.with_writes(writes).map(self._reductions).writes
        return nest.with_writes(map(self._in_registers, tiled, vectorised))

    def _ordered(self, axes: Sequence[Node]) -> tuple[Node, ...]:
        order = self._plan.order
        ranked = sorted(axes, key=lambda axis: order.index(axis.data) if axis.data in order else 0)
        inside = all(a.free.isdisjoint(ranked[k + 1 :]) for k, a in enumerate(ranked))
        return tuple(ranked if inside else axes)

    def _copies(self, domain: Domain, may_vectorise: bool, one_piece: bool) -> list[Domain]:
        """The longest side of the tile varies slowest, so that few operands stay in registers."""
        plan, domains = self._plan, [domain]
        labels = sorted((axis.data for axis in domain.axes), key=lambda k: -plan.unroll.get(k, 1))
        for label in labels:
            lanes = plan.lanes if may_vectorise and label in plan.vector else 1
            if lanes > 1 or label in plan.unroll:
                domains = [c for d in domains for c in self._split(d, label, lanes, one_piece)]
        return domains

    def _split(self, domain: Domain, label: Label, lanes: int, one_piece: bool) -> list[Domain]:
        axis = next(axis for axis in domain.axes if axis.data is label)
        domain = _loosened(domain, axis, _WIDEST_WINDOW)
        copies = []
        for piece in self._pieces_of(axis, lanes, one_piece):
            place = variable("place", 0, piece.copies * lanes)
            tile = _loosened(
                domain.replace(axis, normal(piece.start + place), [piece.axis, place]), place
            )
            for number in range(piece.copies):
                offset = Poly.of(self._lane if lanes > 1 else 0) + number * lanes
                copy = tile.replace(place, normal(offset))
                inside = nonnegative(Poly.of(axis.args[1]) - piece.start - offset - 1)
                guard = simplify(conjoin([copy.guard, inside])) if piece.ragged else copy.guard
                copies += [copy._replace(guard=guard)] if guard is not FALSE else []
        return copies

    def _pieces_of(self, axis: Node, lanes: int, one_piece: bool) -> list[_Piece]:
        if (axis, lanes, one_piece) not in self._pieces:
            unroll = self._plan.unroll.get(axis.data, 1)
            self._pieces[axis, lanes, one_piece] = _pieces(axis, unroll, lanes, one_piece)
        return self._pieces[axis, lanes, one_piece]

    def _reductions(self, roots: list[Node]) -> list[Node]:
        def stop(node: Node) -> Node | None:
            if node.op == "reduce":
                return self._reduction(Reduction.of(node), may_vectorise=lane_of(node) is None)
            return None if nesting(node) else node

        return rewrite(roots, stop=stop)

    def _reduction(self, parts: Reduction, may_vectorise: bool) -> Node:
        """Each copy has a total of its own. Pieces would multiply those within an outer axis."""
        domain = Domain(parts.axes, parts.guard, parts.values)
        if parts.fold.ordered or parts.fold.combiner:
            domains = [domain]
        else:
            domain = domain._replace(axes=self._ordered(parts.axes))
            domains = self._copies(domain, may_vectorise, one_piece=len(parts.axes) > 1)
        totals = []
        for axes, guard, values in domains:
            guard, *rest = self._reductions([guard, *values, *axes])
            totals.append(
                _guarded(
                    Reduction(
                        parts.fold, tuple(rest[len(values) :]), tuple(rest[: len(values)]), guard
                    )
                )
            )
        if not totals:
            return parts.identity()[parts.fold.component]
        total = reduce(lambda a, b: combine(parts.fold.kind, a, b), totals)
        folds = may_vectorise and any(axis.data in self._plan.vector for axis in parts.axes)
        folds = folds and not (parts.fold.ordered or parts.fold.combiner)
        return reduce_over(parts.fold.kind, [self._lane], total) if folds else total

    def _in_registers(self, write: Write, vectorised: bool) -> Write:
        """Accumulate along the innermost loops that stay on one element, and then across lanes."""
        if write.combine == "set":
            return write
        moving = {var for at in write.index for var in at.free}
        depth = len(write.axes)
        while depth and write.axes[depth - 1] not in moving:
            depth -= 1
        trailing = write.axes[depth:]
        write = reducing(write, trailing) if any(length(a) != 1 for a in trailing) else write
        return reducing(write, (self._lane,)) if vectorised and self._lane not in moving else write


def _guarded(parts: Reduction) -> Node:
    """The reduction, with the conditions that ignore its axes outside it."""
    conditions = conjuncts(parts.guard)
    inside = conjoin(c for c in conditions if not c.free.isdisjoint(parts.axes))
    outside = conjoin(c for c in conditions if c.free.isdisjoint(parts.axes))
    start = parts.identity()[parts.fold.component]
    return apply("select", outside, parts._replace(guard=inside).node(), start)


def _pieces(axis: Node, unroll: int, lanes: int, one_piece: bool) -> list[_Piece]:
    name, lo, width = axis.data.name, Poly.of(axis.args[0]), unroll * lanes
    count = Poly.of(length(axis))

    def piece(trips: Node, start: Poly, step: int, ragged: bool) -> _Piece:
        var = tile_variable(name, trips, step)
        moved = start if Poly.of(trips).constant == 1 else start + Poly.of(var) * step
        return _Piece(var, moved, -(-step // lanes), ragged)

    if one_piece:
        return [piece(normal(ceil_quotient(count, width)), lo, width, True)]
    whole, rest = quotient(count, width), remainder(count, width)
    pieces = [piece(normal(whole), lo, width, False)] if whole.constant != 0 else []
    if rest.constant is None:
        trips = normal(ceil_quotient(rest, lanes))
        trips = trips if proves(count) else apply("select", nonnegative(count), trips, ZERO)
        pieces.append(piece(trips, lo + whole * width, lanes, lanes > 1))
    elif rest.constant:
        trips = apply("select", nonnegative(count), normal(Poly.of(1)), ZERO)
        pieces.append(piece(trips, lo + whole * width, rest.constant, lanes > 1))
    return pieces


def _loosened(domain: Domain, outer: Node, widest: int | None = None) -> Domain:
    """Turn inner bounds that depend on `outer` into guards, so that its copies share those loops."""

    def loosen(inner: Domain) -> Domain:
        for position in range(len(inner.axes)):
            axis = inner.axes[position]
            box = hull(axis, {outer}) if outer in axis.free and axis is not outer else None
            steps = Poly.of(box[1]).range()[1] - Poly.of(box[0]).range()[0] if box else 0
            if box and (widest is None or steps <= widest):
                wide = rebound(axis, *box)
                inner = inner.replace(axis, wide, [wide])
                inner = inner._replace(guard=conjoin([inner.guard, in_range(wide, *axis.args)]))
        return inner

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        node = with_args(old, args)
        if node.op != "reduce":
            return node
        parts = Reduction.of(node)
        axes, guard, values = loosen(Domain(parts.axes, parts.guard, parts.values))
        return Reduction(parts.fold, axes, values, guard).node()

    def stop(node: Node) -> Node | None:
        return None if nesting(node) and outer in node.free else node

    guard, *values = rewrite([domain.guard, *domain.values], rule, stop)
    return loosen(Domain(domain.axes, guard, tuple(values)))


def _added_up(writes: Sequence[Write]) -> list[Write]:
    """Copies that go to the same element combine first."""
    groups: dict[object, list[Write]] = {}
    for write in writes:
        key = (
            write
            if write.combine == "set"
            else (write.tensor, write.axes, write.index, write.combine)
        )
        groups.setdefault(key, []).append(write)
    merged = []
    for first, *others in groups.values():
        shared = set(conjuncts(first.guard)).intersection(*(conjuncts(w.guard) for w in others))
        if not others:
            merged.append(first)
            continue
        start, values = identity(first.combine, first.value.dtype), []
        for write in (first, *others):
            own = conjoin(part for part in conjuncts(write.guard) if part not in shared)
            values.append(apply("select", own, write.value, start))
        value = reduce(lambda a, b: combine(first.combine, a, b), values)
        guard = conjoin(part for part in conjuncts(first.guard) if part in shared)
        merged.append(replace(first, value=value, guard=guard))
    return merged
