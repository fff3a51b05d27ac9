"""What each body of a loop program does, and in which lanes the outcome is used.

    total = fma(a[i, k], b[k, 16*j + lane], total)
    y[i, 16*j + lane] = total if 16*j + lane < 30

Tests on indices, and the arithmetic of sizes and of loop bounds, are not operations.
Here the guard of the store reaches back to the fma and to the load of b. A test masks an operation
only if it masks every use of it, so masks never grow into disjunctions.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from lowering.cost.indices import index_arithmetic, is_of_indices
from lowering.ir.loops import (
    Accumulate,
    Body,
    Declare,
    Fail,
    For,
    If,
    Let,
    Program,
    StageBody,
    Statement,
    Store,
    descendants,
    expressions,
    folds_lanes,
    lane_of,
)
from te.core.nodes import Node, walk
from te.core.primitives import apply, conjuncts

Tests = tuple[Node, ...]

_MOST_TESTS = 16


class MaskedOperation(NamedTuple):
    node: Node
    tests: Tests


class Sink(NamedTuple):
    statement: Store | Accumulate
    tests: Tests

    @property
    def lane(self) -> Node | None:
        sink = self.statement
        nodes = sink.index if isinstance(sink, Store) else sink.totals
        return next(filter(None, map(lane_of, nodes)), None)


@dataclass(eq=False)
class Scope:
    """The body of `head`, or of the program. `inner` has the bodies within it, by position."""

    body: Body
    head: For | If | StageBody | None = None
    parent: Scope | None = None
    axes: tuple[Node, ...] = ()
    conditions: tuple[Node, ...] = ()
    inner: dict[int, Scope] = field(default_factory=dict)
    operations: list[MaskedOperation] = field(default_factory=list)
    counted: list[MaskedOperation] = field(default_factory=list)  # all but index arithmetic
    sinks: list[Sink] = field(default_factory=list)

    def inward(self) -> Iterator[Scope]:
        """This scope and all within it, in the program's order."""
        yield self
        for position in sorted(self.inner):
            yield from self.inner[position].inward()

    def outward(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def child(self, position: int, head: For | If | StageBody) -> Scope:
        axes = (*self.axes, head.axis) if isinstance(head, For) else self.axes
        conditions = self.conditions + ((head.condition,) if isinstance(head, If) else ())
        self.inner[position] = Scope(head.body, head, self, axes, conditions)
        return self.inner[position]


def scopes_of(program: Program) -> Scope:
    root = Scope(program.body)
    _Uses(program.body).visit(root)
    return root


def _shared(first: Tests, second: Tests) -> Tests:
    return first if first == second else tuple(test for test in first if test in second)


def _with(tests: Tests, condition: Node) -> Tests:
    return tuple(dict.fromkeys([*tests, *conjuncts(condition)]))[:_MOST_TESTS]


class _Uses:
    """Goes backwards, so that all the uses of a name are known where it is defined."""

    def __init__(self, body: Body) -> None:
        loops = (statement for statement in descendants(body) if isinstance(statement, For))
        ends = (end for loop in loops for end in loop.axis.args)
        self._ends = set(walk(ends, lambda node: node.op != "var"))
        values: list[Node] = []
        indices: list[Node] = []
        for statement in descendants(body):
            if isinstance(statement, Store):
                values += [statement.value, statement.guard]
                indices += statement.index
            elif isinstance(statement, If) and any(isinstance(s, Fail) for s in statement.body):
                indices.append(statement.condition)
            elif isinstance(statement, Accumulate | Declare | If):
                values += expressions(statement)
        self._on_indices = index_arithmetic(values, indices)
        self._homes: dict[Node, Scope] = {}
        self._masks: dict[Node, Tests] = {}

    def visit(self, scope: Scope) -> None:
        for statement in scope.body:
            if isinstance(statement, Let | Declare):
                self._homes[statement.value if isinstance(statement, Let) else statement.total] = (
                    scope
                )
        for position, statement in reversed(list(enumerate(scope.body))):
            if isinstance(statement, For | If | StageBody):
                self.visit(scope.child(position, statement))
            self._statement(statement, scope)
        scope.sinks.reverse()

    def _statement(self, statement: Statement, scope: Scope) -> None:
        roots: list[tuple[Node, Tests]] = []
        match statement:
            case Let(node) | Declare(node):
                del self._homes[node]
                tests = self._masks.pop(node, None)
                if tests is not None:
                    roots = [(root, tests) for root in expressions(statement)]
            case Accumulate(totals, values, guard):
                masks = [self._masks[total] for total in totals if total in self._masks] or [()]
                used = tuple(test for test in masks[0] if all(test in mask for mask in masks))
                scope.sinks.append(Sink(statement, _with(used, guard)))
                roots = [(guard, used), *((value, _with(used, guard)) for value in values)]
            case Store(_, index, value, guard):
                tests = _with((), guard)
                scope.sinks.append(Sink(statement, tests))
                roots = [(guard, ()), *((node, tests) for node in (*index, value))]
            case For(axis):
                roots = [(end, ()) for end in axis.args]
            case _:
                roots = [(root, ()) for root in expressions(statement)]
        self._evaluate(roots, scope)

    def _evaluate(self, roots: Iterable[tuple[Node, Tests]], scope: Scope) -> None:
        masks: dict[Node, Tests] = {}

        def use(node: Node, tests: Tests) -> None:
            if is_of_indices(node) and (
                node.dtype == "bool" or not node.free or node in self._ends
            ):
                return
            lane = lane_of(node)
            tests = tuple(test for test in tests if lane_of(test) in (None, lane))
            table = masks
            if node in self._homes:
                table, bound = self._masks, {axis.data for axis in self._homes[node].axes}
                tests = tuple(t for t in tests if all(v is lane or v.data in bound for v in t.free))
            table[node] = _shared(table.get(node, tests), tests)

        for node, tests in roots:
            use(node, tests)
        order = walk(masks, lambda node: node not in self._homes and node.op != "var")
        for node in reversed(order):
            if node in masks and node.args and node.op != "var":
                tests = _with(masks[node], node.args[0]) if node.op == "load_if" else masks[node]
                scope.operations.append(MaskedOperation(node, tests))
                if node not in self._on_indices and not is_of_indices(node):
                    scope.counted.append(MaskedOperation(node, tests))
                for operand, needed in _operands(node, masks[node]):
                    use(operand, needed)


def _operands(node: Node, tests: Tests) -> list[tuple[Node, Tests]]:
    first, *others = node.args
    if node.op == "select":
        taken, other = (_with(tests, side) for side in (first, apply("not", first)))
        return [(first, tests), (others[0], taken), (others[1], other)]
    if folds_lanes(node):
        return [(first, tests), (others[0], _with(tests, first))]
    if node.op == "rows":  # it moves values to other lanes
        tests = tuple(test for test in tests if not lane_of(test))
    return [(operand, tests) for operand in node.args]
