"""Give a long reduction a stage of its own, where a gradient would have to compute it again.

    y[i] = log(sum(exp(sum(x[i, d] * w[j, d] for d)) for j))
becomes
    s[i, j] = sum(x[i, d] * w[j, d] for d)
    t[i] = sum(exp(s[i, j]) for j)
    y[i] = log(t[i])

That is how `te.ops` spells it. Each contraction is then a matrix product, and so are its adjoints.
The scheduler computes `s` tile by tile, and never stores it whole if it is large.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from te.core import dtypes
from te.core.nodes import TRUE, Node, reads_data, rewrite, walk
from te.core.primitives import conjoin, conjuncts, where
from te.core.reductions import SUM, Reduction
from te.index.domains import estimated_points, used_axes
from te.ir.accesses import path_guards
from te.ir.graph import stages_of
from te.ir.origins import as_name
from te.ir.scope import is_open
from te.ir.stages import Nest, Stage, Write
from te.transforms import materialise as storing
from te.transforms.canonicalise import canonicalise_nest, canonicalise_stage
from te.transforms.heuristics import estimated_size, is_short
from te.transforms.inline import has_reduction
from te.transforms.log_products import factor_log_products

_LINEAR = frozenset(("add", "sub", "neg", "cast", "round_half", "stop_gradient"))
_SLOPE_FROM_RESULT = frozenset(("div", "exp", "sqrt", "tan", "tanh", "sigmoid"))


def defining_stages(nest: Nest) -> list[Stage]:
    """A user's definition in canonical form."""
    stages = (part for stage in canonicalise_stage(nest) for part in factor_log_products(stage))
    return [part for stage in stages for part in outline_reductions(stage)]


def outline_reductions(stage: Stage, chosen: Collection[Node] | None = None) -> list[Stage]:
    """Those that are `chosen`, or by default those whose values a gradient needs."""
    if not isinstance(stage, Nest) or stage.clocks:
        return [stage]
    if not any(node.op == "reduce" and not is_short(node) for node in walk(stage.nodes())):
        return [stage]
    outliner = _Outliner(chosen)
    writes = [outliner.write(write) for write in stage.writes]
    return [*outliner.stages, stage.with_writes(writes)] if outliner.stages else [stage]


class _Outliner:
    def __init__(self, chosen: Collection[Node] | None) -> None:
        self.stages: list[Stage] = []
        self._chosen = chosen
        self._loads: dict[tuple[Node, Node], Node] = {}
        self._name = ""

    def write(self, write: Write) -> Write:
        self._name, value = write.tensor.name, write.value
        if write.combine == "set" and value.op in _SLOPE_FROM_RESULT:
            needed = _needed_by_gradient(value.args[0]).union(walk(value.args[1:]))
        else:
            needed = _needed_by_gradient(value)
        return replace(write, value=self._scope(value, write.axes, write.guard, needed))

    def _scope(self, root: Node, axes: tuple[Node, ...], guard: Node, needed: set[Node]) -> Node:
        """`root`, reading from stages the `needed` reductions that stand directly in it."""
        guards, done = path_guards([(root, guard)]), dict[Node, Node]()
        chosen = needed if self._chosen is None else self._chosen
        for node in walk([root]):  # a maximum comes before the sum that subtracts it
            if node.op == "reduce" and node in guards:
                done[node] = self._reduction(node, axes, guards[node], node in chosen)
        return rewrite([root], stop=lambda node: node if node.op == "var" else done.get(node))[0]

    def _reduction(self, node: Node, axes: tuple[Node, ...], guard: Node, needed: bool) -> Node:
        parts, used = Reduction.of(node), used_axes(axes, [node])
        tests = [p for p in conjuncts(guard) if p.free.issubset(used) and not has_reduction(p)]
        guard = conjoin(tests)
        if known := self._loads.get((node, TRUE)) or self._loads.get((node, guard)):
            return known
        if parts.fold.combiner or not dtypes.is_float(node.dtype):
            return node
        inner = _needed_by_gradient(parts.value) if parts.fold == SUM else set(walk([parts.value]))
        outer = tuple(axis for axis in axes if axis not in parts.axes)
        value = self._scope(parts.value, outer + parts.axes, conjoin([guard, parts.guard]), inner)
        result = parts._replace(values=(value,)).node()
        steps = estimated_points([*used, *parts.axes])
        if not needed or is_short(node) or steps < storing.MIN_OUTLINED_POINTS:
            return result
        name = as_name(f"{self._name}_{parts.fold.kind}", self._name)
        stored = storing.materialise([where(guard, result)], [name], used, ())
        if stored is None or not _may_store(stored[0].writes[0], used):
            return result
        self.stages.append(canonicalise_nest(stored[0]))
        self._loads[node, guard] = stored[1][0]
        return stored[1][0]


def _needed_by_gradient(root: Node) -> set[Node]:
    """The nodes under an operation that is not linear."""

    def is_linear(node: Node) -> bool:
        if node.op in ("mul", "mulz"):
            return not all(map(reads_data, node.args))
        if node.op in ("div", "select"):
            return not reads_data(node.args[node.op == "div"])
        return node.op in _LINEAR

    edge = (n for n in walk([root], is_linear) if not is_linear(n) and n.op != "reduce")
    return set(walk(edge))


def _may_store(write: Write, points: Sequence[Node]) -> bool:
    """Not a thin band of a large box, nor pairs for every step of a loop."""
    if estimated_size(write.tensor) > storing.MAX_BOX_ELEMENTS_PER_POINT * estimated_points(points):
        return False
    if not storing.outgrows_sources(write):
        return True
    nest = Nest((write,))
    nodes = (node for stage in (nest, *stages_of(nest.reads)) for node in stage.nodes())
    return not any(is_open(var) for node in nodes for var in node.free)
