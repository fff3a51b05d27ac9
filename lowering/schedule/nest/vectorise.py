"""Apply a plan: order the loops, then unroll and vectorise them by copying expressions.

    y[i, j] = sum(a[i, k] * b[k, j] for k)         with i unrolled by 2, and j in vectors of 16
becomes
    y[2*i, 16*j + lane] = sum(a[2*i, k] * b[k, 16*j + lane] for k)
    y[2*i + 1, 16*j + lane] = sum(a[2*i + 1, k] * b[k, 16*j + lane] for k)

The copies share their loop over k, and their loads of b.
"""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial, reduce

from lowering.ir.loops import lane_of, lane_variable
from lowering.ir.variables import nesting
from lowering.schedule.search.plan import NestPlan
from lowering.schedule.utils.peeling import (
    MAX_BOXED_WINDOW_STEPS,
    MIN_CORE_STEPS,
    Piece,
    interior_and_borders,
    loosened,
    masked_piece,
    usual_outcomes,
    whole_and_rest,
    with_cores,
)
from lowering.schedule.utils.reduction_forms import added_up, reducing, split_guard, trailing_axes
from te.core.nodes import FALSE, TRUE, Label, Node, rewrite, variable
from te.core.primitives import apply, conjoin, rebuild
from te.core.reductions import Reduction, combine, reduce_over
from te.index.domains import Domain, length
from te.index.polynomial import Poly
from te.index.simplify import nonnegative, normal, simplify
from te.ir.stages import Nest, Write


class Vectoriser:
    def __init__(self, plan: NestPlan) -> None:
        self._plan = plan
        self._lane = lane_variable(plan.lanes)
        self._pieces: dict[tuple[Node, int, bool, Node], list[Piece]] = {}

    def nest(self, nest: Nest) -> Nest:
        depth, domains = len(nest.shared_loops), list[Domain]()
        for write in nest.writes:
            axes = (*self._ordered(write.axes[:depth]), *self._ordered(write.axes[depth:]))
            domains.append(write.domain._replace(axes=axes))
        writes, vectorised = list[Write](), list[bool]()
        for write, copies in zip(nest.writes, self._all_copies(domains, depth), strict=True):
            own = added_up([write.over(copy) for copy in copies])
            writes += own
            vectorised += [self._has_vector(write.axes)] * len(own)
        tiled = nest.with_writes(writes).map(self._reductions).writes
        return nest.with_writes(map(self._in_registers, tiled, vectorised))

    def _all_copies(self, domains: Sequence[Domain], depth: int) -> list[list[Domain]]:
        """A peeled loop whose interior can also do without tests on outer loops is cut last."""
        plan = self._plan
        peeled = (axis.data for axis in domains[0].axes[:depth] if axis.data in plan.interiors)
        last = next((label for label in peeled if label in plan.vector), None)
        if last is None or not _usual_outcomes(domains, last):
            return [self._copies(domain, True, False) for domain in domains]
        tiles = [self._copies(domain, True, False, but=last) for domain in domains]
        rows: dict[tuple[Node, ...], list[Domain]] = {}
        for tile in itertools.chain(*tiles):
            rows.setdefault(_around(tile, last), []).append(tile)
        usual = {outer: _usual_outcomes(row, last) for outer, row in rows.items()}
        return [
            [
                c
                for t in own
                for c in self._split(t, last, plan.lanes, False, usual[_around(t, last)])
            ]
            for own in tiles
        ]

    def _has_vector(self, axes: Sequence[Node]) -> bool:
        return any(axis.data in self._plan.vector for axis in axes)

    def _ordered(self, axes: Sequence[Node]) -> tuple[Node, ...]:
        order = self._plan.order
        ranked = sorted(axes, key=lambda axis: order.index(axis.data) if axis.data in order else 0)
        inside = all(a.free.isdisjoint(ranked[k + 1 :]) for k, a in enumerate(ranked))
        return tuple(ranked if inside else axes)

    def _copies(
        self, domain: Domain, may_vectorise: bool, masked: bool, but: Label | None = None
    ) -> list[Domain]:
        """The longest side of the tile varies slowest, so that few operands stay in registers."""
        plan, domains = self._plan, [domain]
        labels = sorted((axis.data for axis in domain.axes), key=lambda k: -plan.unroll.get(k, 1))
        for label in labels:
            lanes = plan.lanes if may_vectorise and label in plan.vector else 1
            if (lanes > 1 or label in plan.unroll) and label is not but:
                domains = [c for d in domains for c in self._split(d, label, lanes, masked)]
        return domains

    def _split(
        self,
        domain: Domain,
        label: Label,
        lanes: int,
        masked: bool,
        usual: Mapping[Node, Node] = {},
    ) -> list[Domain]:
        axis = next(axis for axis in domain.axes if axis.data is label)
        widest = MAX_BOXED_WINDOW_STEPS
        if label not in self._plan.interiors:
            widest = min(widest, MIN_CORE_STEPS + self._plan.unroll.get(label, 1) * lanes)
        boxed, copies = loosened(domain, axis, widest), []
        is_usual = conjoin(test if usual[test] is TRUE else apply("not", test) for test in usual)
        for number, piece in enumerate(self._pieces_of(axis, lanes, masked, simplify(is_usual))):
            place = variable("place", 0, piece.copies * lanes)
            source = boxed if piece.copies * lanes > 1 else domain
            inner = _assuming(source, usual) if usual and number == 0 else source
            tile = inner.replace(axis, normal(piece.start + place), [piece.axis, place])
            tile = loosened(with_cores(tile, place), place) if source is boxed else tile
            for copy_number in range(piece.copies):
                offset = Poly.of(self._lane if lanes > 1 else 0) + copy_number * lanes
                copy = tile.replace(place, normal(offset))
                inside = nonnegative(Poly.of(axis.args[1]) - piece.start - offset - 1)
                guard = simplify(conjoin([copy.guard, inside])) if piece.ragged else copy.guard
                copies += [copy._replace(guard=guard)] if guard is not FALSE else []
        return copies

    def _pieces_of(self, axis: Node, lanes: int, masked: bool, usual: Node) -> list[Piece]:
        if (key := (axis, lanes, masked, usual)) not in self._pieces:
            width = self._plan.unroll.get(axis.data, 1) * lanes
            if interior := self._plan.interiors.get(axis.data):
                pieces = interior_and_borders(axis, interior, width, lanes, usual)
            else:
                pieces = (masked_piece if masked else whole_and_rest)(axis, width, lanes)
            self._pieces[key] = pieces
        return self._pieces[key]

    def _reductions(self, roots: list[Node]) -> list[Node]:
        def stop(node: Node) -> Node | None:
            if node.op == "reduce":
                return self._reduction(Reduction.of(node), may_vectorise=lane_of(node) is None)
            return None if nesting(node) else node

        return rewrite(roots, stop=stop)

    def _reduction(self, parts: Reduction, may_vectorise: bool) -> Node:
        """Each copy has a total of its own. Pieces within an outer axis would multiply those."""
        fold, start = parts.fold, parts.identity()[parts.fold.component]
        domains = [Domain(parts.axes, parts.guard, parts.values)]
        sequential = fold.ordered or fold.combiner is not None
        if not sequential:
            ordered = domains[0]._replace(axes=self._ordered(parts.axes))
            domains = self._copies(ordered, may_vectorise, masked=len(parts.axes) > 1)
        totals = []
        for domain in domains:
            guard, *rest = self._reductions([domain.guard, *domain.values, *domain.axes])
            values, axes = tuple(rest[: fold.arity]), tuple(rest[fold.arity :])
            inside, outside = split_guard(guard, axes)
            total = Reduction(fold, axes, values, inside).node()
            totals.append(apply("select", outside, total, start))
        total = reduce(partial(combine, fold.kind), totals) if totals else start
        folds = totals and may_vectorise and not sequential and self._has_vector(parts.axes)
        return reduce_over(fold.kind, [self._lane], total) if folds else total

    def _in_registers(self, write: Write, vectorised: bool) -> Write:
        """Accumulate along the innermost loops that stay on one element, and then across lanes."""
        if write.combine == "set":
            return write
        trailing = trailing_axes(write)
        write = reducing(write, trailing) if any(length(a) != 1 for a in trailing) else write
        folds = vectorised and not any(map(lane_of, write.index))
        return reducing(write, (self._lane,)) if folds else write


def _around(domain: Domain, label: Label) -> tuple[Node, ...]:
    return tuple(itertools.takewhile(lambda axis: axis.data is not label, domain.axes))


def _usual_outcomes(domains: Sequence[Domain], label: Label) -> dict[Node, Node]:
    roots = [node for domain in domains for node in (domain.guard, *domain.values)]
    inner = {axis for d in domains for axis in d.axes[len(_around(d, label)) :]}
    return usual_outcomes(roots, {var for root in roots for var in root.free} - inner)


def _assuming(domain: Domain, outcomes: Mapping[Node, Node]) -> Domain:
    def stop(node: Node) -> Node | None:
        return node if node.op == "var" else outcomes.get(node)

    guard, *values = rewrite([domain.guard, *domain.values], rebuild, stop)
    return Domain(domain.axes, guard, tuple(values))
