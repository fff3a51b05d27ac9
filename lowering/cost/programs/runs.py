"""How often a body of a loop program runs, in all and in the lanes of a mask."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lowering.cost.algebra.points import Count, PointCounter, Subscript
from lowering.cost.indices import is_of_indices
from lowering.cost.programs.scopes import Scope
from lowering.cost.programs.tallies import Mask
from lowering.cost.programs.tiles import Loops, tiled_points
from lowering.ir.loops import For, lane_of
from te.core.nodes import TRUE, ZERO, Label, Node, const, make, rewrite, substitute, walk, with_args
from te.core.primitives import apply, conjoin, conjuncts, disjoin
from te.index.domains import has_data_bounds
from te.index.prover import inequality
from te.index.simplify import simplify

_EVERY_RUN = Mask(None, ())
_MOST_COMPARISONS = 8  # in a condition, past which it is taken to hold


class _Entry(NamedTuple):
    """`test` holds wherever an `If` is entered, and if it is `exact`, nowhere else."""

    test: Node
    exact: bool


class RunCounter:
    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.points = PointCounter(sizes)
        self._entries: dict[Node, _Entry] = {}
        self._counted: dict[tuple[Scope, Mask], Count] = {}

    def runs(self, scope: Scope, mask: Mask = _EVERY_RUN) -> Count:
        if (scope, mask) not in self._counted:
            self._counted[scope, mask] = self._count(scope, mask)
        return self._counted[scope, mask]

    def _count(self, scope: Scope, mask: Mask) -> Count:
        if any(axis.data.role == "rare" for axis in scope.axes):  # only where a result is NaN
            return Count()
        tests, exact = list(mask.tests), True
        for condition in scope.conditions:
            if not _is_implied(condition, mask.tests):
                if condition not in self._entries:
                    self._entries[condition] = _entry(condition)
                tests.append(self._entries[condition].test)
                exact &= self._entries[condition].exact
        axes = [*scope.axes, *([mask.lane] if mask.lane else [])]
        limits = [node for pair in _subscripts(scope) for node in pair]
        guard, *rest = _in_terms_of(axes, [conjoin(tests), *axes, *limits])
        subscripts = list(zip(rest[len(axes) :: 2], rest[len(axes) + 1 :: 2], strict=True))
        if subscripts:
            count = self.points.points(rest[: len(axes)], guard, subscripts=subscripts)
        else:
            count = tiled_points(self.points, Loops(rest[: len(axes)], guard))
        return count if exact else Count.bound(count.value)


def _is_implied(condition: Node, tests: Sequence[Node]) -> bool:
    if condition is TRUE or condition in tests:
        return True
    if condition.op not in ("and", "or"):
        return False
    parts = walk([condition], lambda node: node.op == condition.op)
    verdicts = (_is_implied(part, tests) for part in parts if part.op != condition.op)
    return all(verdicts) if condition.op == "and" else any(verdicts)


def _entry(condition: Node) -> _Entry:
    nodes = walk([condition], lambda node: node.op in ("and", "or", "not"))
    if sum(node.op not in ("and", "or", "not") for node in nodes) <= _MOST_COMPARISONS:
        return _in_any_lane(condition)
    parts = conjuncts(condition)
    simple = conjoin(part for part in parts[:_MOST_COMPARISONS] if part.op not in ("or", "not"))
    return _Entry(_in_any_lane(simple).test, False)


def _in_any_lane(condition: Node) -> _Entry:
    lane = lane_of(condition)
    if is_of_indices(condition) and not lane:
        return _Entry(condition, True)
    if condition.op in ("and", "or"):
        sides = [_in_any_lane(side) for side in condition.args]
        tests, exact = [side.test for side in sides], all(side.exact for side in sides)
        if condition.op == "or":
            return _Entry(disjoin(tests), exact)
        return _Entry(conjoin(tests), exact and not all(map(lane_of, condition.args)))
    slack = inequality(condition) if is_of_indices(condition) else None
    line = slack.linear_in(lane) if slack and lane else None
    if not lane or not line or line[0].constant is None:
        return _Entry(TRUE, False)
    best = const(lane.args[1].data - 1 if line[0].constant > 0 else 0)
    return _Entry(simplify(substitute([condition], {lane: best})[0]), True)


def _subscripts(scope: Scope) -> list[Subscript]:
    """What is read at each step of a loop whose bounds are data, and so must be in range."""
    loops = (outer for outer in scope.outward() if is_ruled_by_data(outer))
    return list(dict.fromkeys(pair for loop in loops for pair in _certain_reads(loop)))


def is_ruled_by_data(scope: Scope) -> bool:
    """Whether it is the body of a loop whose bounds are read from a tensor."""
    return isinstance(scope.head, For) and has_data_bounds(_in_terms_of([], [scope.head.axis])[0])


def _certain_reads(loop: Scope) -> Iterator[Subscript]:
    for node, tests in loop.operations:
        checks = node.args[:1] if node.op == "load_if" else ()
        own = [part for check in checks for part in conjuncts(check)]
        if node.op in ("load", "load_if") and all(t in own or lane_of(t) for t in tests):
            yield from zip(
                map(_unclamped, node.args[len(checks) :]), node.data.extents, strict=True
            )
    # Where a loop is cut into runs, all but the last are whole, so their first steps are made.
    for inner in loop.inner.values():
        run = inner.axes[-1] if isinstance(inner.head, For) else None
        if run and run.args[0] is ZERO and (width := _run_length(run, loop.axes[-1])):
            for index, extent in _certain_reads(inner):
                yield _at_start(index, run), apply("add", extent, const(width))


def _run_length(run: Node, outer: Node) -> int:
    ends = walk([run.args[1]], lambda node: node.op == "floordiv")
    limited = (node for node in ends if node.op == "min" and outer in node.free)
    return max((end.data for node in limited for end in node.args if end.op == "const"), default=0)


def _unclamped(index: Node) -> Node:
    """In its first lane, and without what keeps a read inside its tensor until it is checked."""
    while index.op in ("min", "max") and not index.args[1].free:
        index = index.args[0]
    lane = lane_of(index)
    return _at_start(index, lane) if lane else index


def _at_start(index: Node, axis: Node) -> Node:
    return substitute([index], {axis: ZERO})[0]


def _in_terms_of(axes: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    """With one node for each loop's variable, and only the operations of `te`."""
    variables: dict[Label, Node] = {}

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "load_if":
            element = make("load", args[1:], old.dtype, old.data)
            return apply("select", args[0], element, const(0, old.dtype))
        return with_args(old, args)

    def known(node: Node) -> Node | None:
        return variables.get(node.data) if node.op == "var" else None

    for axis in axes:
        (variables[axis.data],) = rewrite([axis], rule, known)
    return rewrite(roots, rule, known)
