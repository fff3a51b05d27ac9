"""How often a body of a loop program runs, in all and in the lanes of a mask."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lowering.cost.points import Count, PointCounter, Subscript, has_data_bounds
from lowering.cost.programs.scopes import Scope, is_of_indices
from lowering.cost.programs.tallies import Mask
from lowering.cost.programs.tiles import Loops, tiled_points
from lowering.loops import For, lane_of
from te.index.prover import inequality
from te.index.simplify import simplify
from te.ir.nodes import TRUE, Label, Node, const, make, rewrite, substitute, walk, with_args
from te.ir.primitives import apply, conjoin, conjuncts, disjoin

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
        count = tiled_points(self.points, Loops(rest[: len(axes)], guard), subscripts)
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
    found: dict[Subscript, None] = {}
    for outer in scope.outward():
        if isinstance(outer.head, For) and has_data_bounds(_with_plain_loads(outer.head.axis)):
            for node, tests in outer.operations:
                checks = node.args[:1] if node.op == "load_if" else ()
                own = [part for check in checks for part in conjuncts(check)]
                if node.op in ("load", "load_if") and all(t in own or lane_of(t) for t in tests):
                    index = map(_unclamped, node.args[len(checks) :])
                    found.update(dict.fromkeys(zip(index, node.data.extents, strict=True)))
    return list(found)


def _unclamped(index: Node) -> Node:
    """In its first lane, and without what keeps a read inside its tensor until it is checked."""
    while index.op in ("min", "max") and not index.args[1].free:
        index = index.args[0]
    lane = lane_of(index)
    return substitute([index], {lane: const(0)})[0] if lane else index


def _with_plain_loads(root: Node) -> Node:
    return _in_terms_of([], [root])[0]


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
