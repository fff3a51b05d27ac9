"""Cut a loop into whole tiles and the rest.

Where a nest tests its index near the ends of a loop, as padding and the gradient of a window do,
the whole tiles cover only the interior. The tests fold away there, and the borders join the rest.
So do whole rows that are on the border of an outer loop.
"""

from collections.abc import Collection, Sequence
from functools import partial, reduce
from typing import NamedTuple

from lowering.ir.loops import tile_variable
from lowering.ir.variables import nesting
from lowering.schedule.utils.trip_counts import typical_steps
from te.core.nodes import (
    ONE,
    TRUE,
    ZERO,
    Node,
    const,
    reads_data,
    rebound,
    rewrite,
    walk,
    with_args,
)
from te.core.primitives import apply, conjoin
from te.core.reductions import Reduction, combine
from te.index.domains import Domain, estimated, extreme, hull, length
from te.index.polynomial import Poly
from te.index.prover import inequality, proves
from te.index.simplify import (
    ceil_quotient,
    in_range,
    maximum,
    minimum,
    nonnegative,
    normal,
    operands,
    quotient,
    remainder,
    simplify,
)
from te.ir.stages import Nest

MIN_CORE_STEPS = 16
_MAX_BORDER_STEPS, _MIN_USUAL_STEPS = 4, 15
MAX_BOXED_WINDOW_STEPS = 64  # steps of an inner loop, up to which it simply runs over its whole box


class Piece(NamedTuple):
    """A loop over tiles. Each has `copies` steps or vectors from `start`, masked if `ragged`."""

    axis: Node
    start: Poly
    copies: int
    ragged: bool = False


class Interior(NamedTuple):
    """The steps from `first` up to `end` of a loop that starts at 0."""

    first: int
    end: Node
    estimated_end: int

    def tiles(self, width: int) -> int:
        return max(self.estimated_end // width + -self.first // width, 0)


def interior_of(nest: Nest, axis: Node) -> Interior | None:
    if axis.args[0] is not ZERO or len(axis.free) > 1:
        return None
    domains = [loosened(write.domain, axis, MAX_BOXED_WINDOW_STEPS) for write in nest.writes]
    nodes = walk(node for domain in domains for node in (domain.guard, *domain.values))
    outer = {*nest.shared_loops, *(var for w in nest.writes for at in w.index for var in at.free)}
    first, ends, middle = 0, [axis.args[1]], estimated(axis)
    for node in nodes:
        slack = inequality(node) if axis in node.free and not reads_data(node) else None
        line = slack.linear_in(axis) if slack else None
        if not line or line[0].constant not in (1, -1) or not line[1].free.isdisjoint(outer):
            continue
        slope, rest = line[0].offset, line[1]
        if slope * middle + estimated(rest.node()) < 0:  # then it is false all through the interior
            slope, rest = -slope, -rest - 1
        worst = extreme(normal(rest), rest.free, upper=False)
        if worst is not None and slope < 0:
            ends.append(normal(Poly.of(worst) + 1))
        elif worst is not None and worst.op == "const":
            first = max(first, -worst.data)
    end = minimum(*ends)
    return Interior(first, end, estimated(end)) if first or end is not ends[0] else None


def _piece(axis: Node, trips: Node, start: Poly, step: int, lanes: int, ragged: bool) -> Piece:
    var = simplify(tile_variable(axis.data.name, trips, step))
    return Piece(var, start + Poly.of(var) * step, -(-step // lanes), ragged)


def masked_piece(axis: Node, width: int, lanes: int) -> list[Piece]:
    trips = normal(ceil_quotient(length(axis), width))
    return [_piece(axis, trips, Poly.of(axis.args[0]), width, lanes, True)]


def whole_and_rest(axis: Node, width: int, lanes: int) -> list[Piece]:
    lo, count = Poly.of(axis.args[0]), Poly.of(length(axis))
    whole, rest = quotient(count, width), remainder(count, width)
    pieces = [_piece(axis, normal(whole), lo, width, lanes, False)] if whole.constant != 0 else []
    if rest.constant != 0:
        trips = ONE if rest.constant else normal(ceil_quotient(rest, lanes))
        trips = trips if proves(count) else apply("select", nonnegative(count), trips, ZERO)
        step = rest.constant or lanes
        pieces.append(_piece(axis, trips, lo + whole * width, step, lanes, lanes > 1))
    return pieces


def usual_outcomes(roots: Sequence[Node], outer: Collection[Node]) -> dict[Node, Node]:
    """The tests on the `outer` loops that come out one way, but for a few of their steps."""
    outcomes = {}
    for test in walk(roots, lambda node: node.op != "var"):
        if test.op not in ("lt", "le", "eq", "ne") or test.args[0].dtype != "int64":
            continue
        slack = inequality(test) or Poly.of(test.args[0]) - test.args[1]
        least, most = slack.range()
        if reads_data(test) or not test.free.issubset(outer) or most - least < _MIN_USUAL_STEPS:
            continue
        if test.op in ("eq", "ne"):
            outcomes[test] = const(test.op == "ne", "bool")
        elif proves(slack + _MAX_BORDER_STEPS) or proves(-slack - 1 + _MAX_BORDER_STEPS):
            outcomes[test] = const(proves(slack + _MAX_BORDER_STEPS), "bool")
    return {test: outcome for test, outcome in outcomes.items() if test.free}


def interior_and_borders(
    axis: Node, interior: Interior, width: int, lanes: int, usual: Node = TRUE
) -> list[Piece]:
    """One loop takes both borders, by jumping over the interior. It takes all, unless `usual`."""
    skipped, unroll = -(-interior.first // width), width // lanes
    whole = maximum(quotient(interior.end, width) - skipped, 0)
    whole = apply("select", usual, whole, ZERO)
    inner = _piece(axis, whole, Poly.of(skipped * width), width, lanes, False)
    trips = normal(ceil_quotient(axis.args[1], lanes) - Poly.of(whole) * unroll)
    border = _piece(axis, trips, Poly.of(0), lanes, lanes, lanes > 1)
    jump = simplify(
        apply("select", nonnegative(Poly.of(border.axis) - skipped * unroll), whole, ZERO)
    )
    return [inner, border._replace(start=border.start + Poly.of(jump) * width)]


def loosened(domain: Domain, outer: Node, widest: int | None = None) -> Domain:
    """Turn inner bounds that use `outer` into guards, so that its copies share those loops."""

    def loosen(inner: Domain) -> Domain:
        for position in range(len(inner.axes)):
            axis = inner.axes[position]
            box = hull(axis, {outer}) if outer in axis.free and axis is not outer else None
            steps = Poly.of(box[1]).range()[1] - Poly.of(box[0]).range()[0] if box else 0
            if box and (widest is None or steps <= widest):
                wide = rebound(axis, *box)
                inner = inner.replace(axis, wide, [wide])
                lows, highs = operands("max", axis.args[0]), operands("min", axis.args[1])
                tests = (in_range(wide, lo, hi) for lo in lows for hi in highs)
                inner = inner._replace(guard=conjoin([inner.guard, *tests]))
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


def has_core(steps: int, width: int) -> bool:
    """Whether the copies of a tile share enough of a clipped loop to run that part untested."""
    return steps > 2 * width + MIN_CORE_STEPS


def with_cores(domain: Domain, place: Node) -> Domain:
    """Cut from each reduction that `place` clips the steps that all places have.

    sum(f(j) for j < 8*i + place)      becomes      sum(f(j) for j < 8*i) + sum(f(j) for the rest)
    """

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        node = with_args(old, args)
        if node.op != "reduce" or node.data.ordered or node.data.combiner:
            return node
        parts = Reduction.of(node)
        (axis, *others), (lo, hi) = parts.axes, parts.axes[0].args
        first, end = extreme(lo, {place}, upper=True), extreme(hi, {place}, upper=False)
        if others or place not in axis.free or first is None or end is None:
            return node
        if not has_core(typical_steps(axis), typical_steps(place)):
            return node
        late = maximum(first, end)
        ranges = [(first, end), *[(lo, minimum(first, hi))] * (first is not lo)]
        ranges += [(late, hi)] * (end is not hi)
        totals = []
        for var in (rebound(axis, *bounds) for bounds in ranges):
            axes, guard, values = Domain((axis,), parts.guard, parts.values).replace(
                axis, var, [var]
            )
            totals.append(Reduction(parts.fold, axes, values, guard).node())
        return reduce(partial(combine, parts.fold.kind), totals)

    def stop(node: Node) -> Node | None:
        return None if nesting(node) and place in node.free else node

    guard, *values = rewrite([domain.guard, *domain.values], rule, stop)
    return Domain(domain.axes, guard, tuple(values))
