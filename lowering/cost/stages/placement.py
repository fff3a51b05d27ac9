"""Place each operation of a nest in the loop where it runs, under the conditions that it needs.

    y[i] = sum(exp(x[i]) * w[k] if k <= i else 0 for k < n)
is placed as
    for i:  x[i], exp
        for k:  w[k] and * if k <= i;  +

A shared node runs once, in the outermost loop that binds its variables. A select on indices runs
one side, and a select on data runs both. Arithmetic on indices is left out.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from lowering.cost.indices import index_arithmetic, is_of_indices
from te.core.nodes import (
    FALSE,
    TRUE,
    Node,
    bound_variables,
    height,
    reads_data,
    walk,
    with_fresh_variables,
)
from te.core.primitives import apply, conjoin, conjuncts, disjoin
from te.core.reductions import Reduction, combine, parameter
from te.index.simplify import simplify
from te.ir.stages import Nest, Write

_MOST_TESTS = 32  # in a condition, past which it is loosened and its count is a bound
_MOST_PATHS = 16


class Condition(NamedTuple):
    """Tests that all hold. Where they grew too many, only the newest are kept: that is `loose`."""

    tests: tuple[Node, ...] = ()
    loose: bool = False

    def also(self, tests: list[Node]) -> Condition:
        joined = tuple(dict.fromkeys([*self.tests, *tests]))
        if len(joined) > _MOST_TESTS and not self.loose:
            joined = tuple(conjuncts(simplify(conjoin(joined[::-1]))))[::-1]
        if self.loose or len(joined) > _MOST_TESTS:
            return Condition(tuple(tests[:_MOST_TESTS]) or self.tests, True)
        return Condition(joined)

    @staticmethod
    def either(conditions: Iterable[Condition]) -> Condition:
        options = list(dict.fromkeys(conditions))
        if len(options) == 1:
            return options[0]
        shared = set(options[0].tests).intersection(*(option.tests for option in options))
        if widest := [option for option in options if len(option.tests) == len(shared)]:
            return min(widest, key=lambda option: option.loose)
        if len(options) > _MOST_PATHS:
            return Condition(tuple(test for test in options[0].tests if test in shared), True)
        for first, second in itertools.combinations(options, 2):
            common = tuple(test for test in first.tests if test in second.tests)
            one, other = ([t for t in side.tests if t not in common] for side in (first, second))
            if not one or not other or _are_opposite(one, other) or _are_opposite(other, one):
                rest = (option for option in options if option not in (first, second))
                return Condition.either([Condition(common, first.loose or second.loose), *rest])
        tests = conjuncts(disjoin(conjoin(option.tests) for option in options))
        return Condition(tuple(tests), any(option.loose for option in options))


def _are_opposite(first: list[Node], second: list[Node]) -> bool:
    return set(conjuncts(simplify(apply("not", conjoin(first))))) == set(second)


@dataclass(eq=False)
class Body:
    """The body of a loop, or of the whole nest. `axes` are all the loops around it."""

    axes: tuple[Node, ...]
    parent: Body | None = None
    inner: dict[object, Body] = field(default_factory=dict)
    entries: list[Condition] = field(default_factory=list)  # when its writes or its reduction run
    operations: list[tuple[Node, Condition]] = field(default_factory=list)

    def nested(self, axes: Iterable[Node], key: object = None) -> Body:
        """The body within further loops. Loops with one key and one axis are one loop."""
        body = self
        for axis in axes:
            body = body.inner.setdefault((key, axis), Body((*body.axes, axis), body))
        return body

    def inward(self) -> list[Body]:
        """This body and all within it."""
        bodies = [self]
        for body in bodies:
            bodies += body.inner.values()
        return bodies


def place(nest: Nest) -> Body:
    """The loops of `nest`. The outermost body runs once for each step of its clocks."""
    values = [node for write in nest.writes for node in (write.value, write.guard)]
    placer = _Placer(index_arithmetic(values, (i for write in nest.writes for i in write.index)))
    root = Body(nest.time_axes)
    for write in nest.writes:
        placer.write(root, write)
    placer.finish()
    return root


def _index_tests(condition: Node) -> list[Node]:
    """What `condition` says of the indices alone."""
    tests = conjuncts(simplify(condition))
    return [test for test in tests if not reads_data(test)]


class _Placer:
    """Visits nodes from the highest down, so that all the uses of one are known by its turn."""

    def __init__(self, on_indices: set[Node]) -> None:
        self._on_indices = on_indices
        self._uses: dict[Node, dict[Body, list[Condition]]] = {}
        self._queue: list[tuple[int, int, Node]] = []

    def write(self, root: Body, write: Write) -> None:
        body = root.nested(write.axes)
        merges = []
        if write.combine != "set":
            operands = (parameter(k, write.value.dtype) for k in range(2))
            merges = [combine(write.combine, *operands)]
        self._enter(root, body, Condition(), write.guard, [write.value, *write.index], merges)

    def finish(self) -> None:
        reductions: dict[tuple[object, ...], tuple[Body, Node, list[Condition]]] = {}
        while self._queue:
            rank, _, node = heapq.heappop(self._queue)
            for body, conditions in self._uses[node].items():
                if node.op == "reduce":  # the components of a tuple share their loop
                    key = (body, node.args, node.data.kind, node.data.combiner)
                    reductions.setdefault(key, (body, node, []))[2].extend(conditions)
                else:
                    self._operation(body, node, Condition.either(conditions))
            if not self._queue or self._queue[0][0] != rank:
                for loop, (body, reduction, conditions) in reductions.items():
                    self._reduction(body, reduction, Condition.either(conditions), loop)
                reductions.clear()

    def _need(self, node: Node, body: Body, condition: Condition) -> None:
        if node.op in ("const", "size", "var"):
            return
        while body.parent is not None and body.axes[-1] not in node.free:
            left, body = body.axes[-1], body.parent
            tests = tuple(test for test in condition.tests if left not in test.free)
            condition = Condition(tests, condition.loose)
        if node not in self._uses:
            heapq.heappush(self._queue, (-height(node), len(self._uses), node))
        self._uses.setdefault(node, {}).setdefault(body, []).append(condition)

    def _operation(self, body: Body, node: Node, condition: Condition) -> None:
        if node not in self._on_indices and not is_of_indices(node):
            body.operations.append((node, condition))
        conditions = [condition] * len(node.args)
        if node.op == "select":
            sides = (node.args[0], apply("not", node.args[0]))
            conditions[1:] = (condition.also(_index_tests(side)) for side in sides)
        for arg, needed in zip(node.args, conditions, strict=True):
            if FALSE not in needed.tests:
                self._need(arg, body, needed)

    def _reduction(self, outer: Body, node: Node, condition: Condition, key: object) -> None:
        if not set(outer.axes).isdisjoint(bound_variables(node)):
            node = with_fresh_variables(node)
        parts = Reduction.of(node)
        operands = [parameter(k, v.dtype) for k, v in enumerate(parts.values * 2)]
        merges = parts.combine(operands[: len(parts.values)], operands[len(parts.values) :])
        body = outer.nested(parts.axes, key)
        self._enter(outer, body, condition, parts.guard, parts.values, merges)

    def _enter(
        self,
        outer: Body,
        body: Body,
        condition: Condition,
        guard: Node,
        values: Iterable[Node],
        merges: Iterable[Node],
    ) -> None:
        """Run `values` in `body` where `guard` holds, and merge each into a total."""
        ends = (end for axis in body.axes[len(outer.axes) :] for end in axis.args)
        for part in walk(ends, lambda node: node.op not in ("var", "load", "reduce")):
            if part.op in ("load", "reduce"):  # the arithmetic of bounds is free, their data not
                self._need(part, body, condition)
        in_range = condition.also(_index_tests(guard))
        for test in conjuncts(guard):
            self._need(test, body, in_range if reads_data(test) else condition)
        inside = condition if guard is TRUE else condition.also(conjuncts(guard))
        body.entries.append(inside)
        body.operations += [(node, inside) for node in walk(merges)]
        for value in values:
            self._need(value, body, inside)
