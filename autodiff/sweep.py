"""One reverse sweep over an expression, from its roots to the elements that it reads.

    y[i] = sum(tanh(x[i + k]) * w[k] for k)      with the adjoint g[i]
gives
    x[i + k]: g[i] * w[k] * (1 - tanh(x[i + k])**2)      for i, k
    w[k]:     g[i] * tanh(x[i + k])                      for i, k

Each term runs over the loops that its node does, so the gradient has the forward trip count.
"""

import heapq
from collections.abc import Callable, Iterable, Sequence

from autodiff.cotangent import Cotangent, merged, product
from autodiff.partials import FLAT, partials
from autodiff.singularities import may_be_infinite
from te.core import dtypes
from te.core.graphs import reachable
from te.core.nodes import FALSE, Node, const, height, walk, with_fresh_variables
from te.core.primitives import cast
from te.core.reductions import SUM, Reduction
from te.transforms.heuristics import enclosing

Flow = tuple[Node, Cotangent]
FoldRule = Callable[[Node, Cotangent], Iterable[Flow]]

_LEAVES = ("load", "parameter")


def carriers(node: Node) -> Sequence[Node]:
    """The arguments that a gradient can flow into."""
    if node.op in FLAT or node.op in _LEAVES or not dtypes.is_float(node.dtype):
        return ()
    args = Reduction.of(node).values if node.op == "reduce" else node.args
    return [arg for arg in args if dtypes.is_float(arg.dtype)]


def differentiable_leaves(roots: Iterable[Node]) -> list[Node]:
    floats = (root for root in roots if dtypes.is_float(root.dtype))
    return [node for node in reachable(floats, carriers) if node.op in _LEAVES]


class Sweep:
    """`wanted` picks the leaves to reach. `fold_rule` takes reductions other than sums.

    `expand` may give an expression that equals a leaf, for the sweep to go on into.
    """

    def __init__(
        self,
        wanted: Callable[[Node], bool],
        fold_rule: FoldRule | None = None,
        expand: Callable[[Node, Cotangent], Node | None] = lambda leaf, term: None,
    ) -> None:
        self._wanted, self._fold_rule, self._expand = wanted, fold_rule, expand
        self._active: dict[Node, bool] = {}
        self._terms: dict[Node, list[Cotangent]] = {}
        self._queue: list[tuple[int, int, Node]] = []
        self._arrivals = 0

    def run(self, seeds: Iterable[Flow]) -> list[Flow]:
        """The terms that reach wanted leaves."""
        for node, term in seeds:
            self._send(node, term)
        reached = []
        while self._queue:
            node = heapq.heappop(self._queue)[2]
            by_axes: dict[tuple[Node, ...], list[Cotangent]] = {}
            for term in self._terms.pop(node):
                by_axes.setdefault(term.axes, []).append(term)
            for term in map(merged, by_axes.values()):
                if node.op not in _LEAVES:
                    for arg, inner in self._through(node, term):
                        self._send(arg, inner)
                elif (expanded := self._expand(node, term)) is not None:
                    self._send(expanded, term)
                else:
                    reached.append((node, term))
        return reached

    def _is_active(self, root: Node) -> bool:
        known = self._active
        for node in walk([root], lambda n: n not in known and bool(carriers(n))):
            if node not in known:
                leaf = node.op in _LEAVES and dtypes.is_float(node.dtype) and self._wanted(node)
                known[node] = leaf or any(known[arg] for arg in carriers(node))
        return known[root]

    def _send(self, node: Node, term: Cotangent) -> None:
        if not self._is_active(node):
            return
        outer = enclosing(term.axes, node)
        if len(outer) < len(term.axes) and node.op not in _LEAVES:
            # The forward pass computes it once for these loops, and so must its adjoint be.
            term = term.summed_to(outer)
        if node not in self._terms:
            self._arrivals += 1
            heapq.heappush(self._queue, (-height(node), self._arrivals, node))
        self._terms.setdefault(node, []).append(term._replace(value=cast(term.value, node.dtype)))

    def _through(self, node: Node, term: Cotangent) -> Iterable[Flow]:
        if node.op == "reduce":
            return self._through_reduction(node, term)
        if node.op == "mul" and node.args[0] is node.args[1]:
            return [(node.args[0], term.times(const(2, node.dtype)).times(node.args[0]))]
        flows = [
            (arg, term.when(condition).times(factor, may_be_infinite(node, factor)))
            for arg, condition, factor in partials(node)
        ]
        if node.op == "mulz":
            value = product(node.args[0], term.value, strong=True)
            flows[1] = node.args[1], term._replace(value=value, reached=FALSE)
        return flows

    def _through_reduction(self, node: Node, term: Cotangent) -> Iterable[Flow]:
        labels = {axis.data for axis in term.axes}
        if any(axis.data in labels for axis in Reduction.of(node).axes):
            node = with_fresh_variables(node)
        parts = Reduction.of(node)
        if parts.fold.kind != "sum":
            assert self._fold_rule is not None
            return self._fold_rule(node, term)
        return [(parts.value, term._replace(axes=term.axes + parts.axes).when(parts.guard))]


class PathSweep(Sweep):
    """Takes every slope to be 1, and so counts the paths by which each element is reached."""

    def _through(self, node: Node, term: Cotangent) -> Iterable[Flow]:
        if node.op != "reduce":
            flows = [(arg, term.when(condition)) for arg, condition, _ in partials(node)]
            return flows[:1] if node.op == "mulz" else flows
        if node.data.kind == "prod":
            node = Reduction.of(node)._replace(fold=SUM).node()
        return () if node.data.kind == "custom" else self._through_reduction(node, term)
