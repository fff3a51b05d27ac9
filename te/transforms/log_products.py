"""Run a loop's matrix product in log space as an ordinary one, as CRFs and HMMs need.

    y[n, j] = logsumexp(a[n, k] + b[k, j] for k)
becomes
    s[n, j] = sum(exp(a[n, k] - max(a[n, :])) * exp(b[k, j] - max(b[:, j])) for k)
    y[n, j] = log(s[n, j]) + max(a[n, :]) + max(b[:, j])

`s` underflows where the two maxima lie at different k. A row in which it is too small for all its
digits is computed again as written, by loops that otherwise have no steps.

The result rounds differently, so it is only for a definition with no other reduction, which might
set a second copy against it (see rounding.py).
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from te.core.nodes import TRUE, ZERO, Node, const, is_const, rewrite, substitute, variable, walk
from te.core.primitives import apply, conjoin
from te.core.reductions import SUM, Reduction, reduce_over
from te.index.domains import estimated_length, estimated_points, has_data_bounds, used_axes
from te.ir.origins import as_name
from te.ir.scope import is_tracing_loop
from te.ir.stages import Nest, Stage, Write
from te.transforms import materialise as storing
from te.transforms.canonicalise import canonicalise_nest

_MIN_SIDE_STEPS = 8  # of each of the product's three loops
_MAX_MAGNITUDE = 2.0**16  # of the terms. Beyond it, the order in which they are added would show.


class _Product(NamedTuple):
    """The logsumexp over `axis` of `left + right`, and of `offsets`, which ignore that axis."""

    axis: Node
    left: Node
    right: Node
    offsets: list[Node]


def factor_log_products(stage: Stage) -> list[Stage]:
    """The stages that need no step of its loop come first."""
    if not isinstance(stage, Nest) or not (stage.clocks or is_tracing_loop()):
        return [stage]
    (write, *others) = stage.writes
    nodes = walk([write.value], lambda node: node.op != "var")
    if others or write.combine != "set" or sum(node.op == "reduce" for node in nodes) != 2:
        return [stage]
    for node in nodes:
        if product := _match(node, write, stage.time_axes):
            factorer = _Factorer(stage)
            (value,) = rewrite([write.value], stop={node: factorer.value(node, product)}.get)
            stages = sorted(factorer.stages, key=lambda part: bool(part.clocks))
            return [*stages, stage.with_writes([replace(write, value=value)])]
    return [stage]


def _match(node: Node, write: Write, times: Sequence[Node]) -> _Product | None:
    """The form is that which `te.logsumexp` gives."""
    if node.op != "select" or node.args[0].op != "eq" or not is_const(node.args[1], -math.inf):
        return None
    total, result = node.args[0].args[0], node.args[2]
    if total.op != "reduce" or total.data != SUM or result.op != "add":
        return None
    parts, shift = Reduction.of(total), result.args[1]
    (axis, *more), power = parts.axes, parts.value.args[0] if parts.value.op == "exp" else node
    if more or parts.guard is not TRUE or len(axis.free) > 1 or axis.args[0] is not ZERO:
        return None
    if has_data_bounds(axis):
        return None
    if power.op != "sub" or power.args[1] is not shift or power.args[0].op != "exact":
        return None
    if result.args[0] is not apply("log", total) or not is_const(node.args[0].args[1], 0):
        return None
    terms, sides = _terms(power.args[0].args[0]), dict[frozenset[Node], list[Node]]()
    moving = [term for term in terms if axis in term.free]
    rows = {term: term.free.intersection(write.axes) for term in moving}
    for term in sorted(moving, key=lambda term: -len(rows[term])):
        home = next((own for own in sides if rows[term] <= own), rows[term])
        sides.setdefault(home, []).append(term)
    if len(sides) != 2:
        return None
    first, second = sides
    steps = estimated_points([*first - second]), estimated_points([*second - first])
    points = estimated_points([*times, *write.axes, axis])
    if min(*steps, estimated_length(axis)) < _MIN_SIDE_STEPS or points < _min_points(times):
        return None
    left, right = (reduce(partial(apply, "add"), side) for side in sides.values())
    return _Product(axis, left, right, [term for term in terms if term not in moving])


def _min_points(times: Sequence[Node]) -> int:
    """The steps of a loop that is still being traced are not counted."""
    return storing.MIN_OUTLINED_POINTS // (1 if times else _MIN_SIDE_STEPS)


def _terms(root: Node) -> list[Node]:
    terms, pending = [], [root]
    while pending:
        node = pending.pop()
        if node.op == "add":
            pending += node.args[::-1]
        elif node.op == "sub":
            pending += apply("neg", node.args[1]), node.args[0]
        else:
            terms.append(node)
    return terms


class _Factorer:
    def __init__(self, nest: Nest) -> None:
        self.stages: list[Stage] = []
        self._clocks, self._times, (self._write,) = nest.clocks, nest.time_axes, nest.writes

    def value(self, written: Node, product: _Product) -> Node:
        axis, dtype = product.axis, written.dtype
        (left, left_peak), (right, right_peak) = (self._odds(x, axis) for x in product[1:3])
        total = self._stored(reduce_over("sum", [axis], apply("mul", left, right)), "sum")
        least = const(
            float(np.finfo(dtype).smallest_normal) ** 0.25, dtype
        )  # its powers are finite
        parts = [left_peak, right_peak, *product.offsets]
        size = reduce(partial(apply, "add"), (apply("abs", part) for part in parts))
        is_good = conjoin(
            [apply("lt", least, total), apply("lt", size, const(_MAX_MAGNITUDE, dtype))]
        )
        positive = apply("max", total, apply("mul", least, const(0.5, dtype)))  # log has no pole
        quick = apply("add", reduce(partial(apply, "add"), parts), apply("log", positive))
        return apply("select", is_good, quick, self._where_needed(written, axis, is_good))

    def _odds(self, side: Node, axis: Node) -> tuple[Node, Node]:
        peak = apply("stop_gradient", reduce_over("max", [axis], side))
        is_finite = apply("lt", apply("abs", peak), const(math.inf, side.dtype))
        shift = self._stored(apply("select", is_finite, peak, const(0, side.dtype)), "peak")
        return self._stored(apply("exp", apply("sub", side, shift)), "odds", axis), shift

    def _where_needed(self, written: Node, axis: Node, is_good: Node) -> Node:
        last = used_axes(self._write.axes, [written])[-1]
        column = variable(last.data.name, last.args[0], last.args[1], role="reduce")
        (each,) = substitute([is_good], {last: column})
        is_done = self._stored(reduce_over("min", [column], each), "is_done")
        steps = apply("select", is_done, ZERO, axis.args[1])
        rare = variable(axis.data.name, 0, steps, role="reduce")
        own = {Reduction.of(node).axes[0]: rare for node in walk([written]) if node.op == "reduce"}
        return rewrite([written], stop=own.get)[0]

    def _stored(self, value: Node, role: str, *inner: Node) -> Node:
        name = as_name(f"{self._write.tensor.name}_{role}", self._write.tensor.name)
        clocks = () if value.free.isdisjoint(self._times) else self._clocks
        axes = [*used_axes(self._write.axes, [value]), *inner]
        stored = storing.materialise([value], [name], axes, clocks)
        assert stored is not None
        self.stages.append(canonicalise_nest(stored[0]))
        return stored[1][0]
