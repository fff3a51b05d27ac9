"""Move parts of a stage into stages of their own, which fusion groups then keep in cache.

    y[i, e] = sum(exp(s[i, j]) * v[j, e] for j)
becomes
    p[i, j] = exp(s[i, j])
    y[i, e] = sum(p[i, j] * v[j, e] for j)
"""

from collections import Counter
from collections.abc import Callable, Sequence

from lowering.schedule.context import Context
from te.core.nodes import Node, is_const, rewrite, walk, with_args
from te.core.primitives import conjoin, conjuncts, where
from te.core.reductions import Reduction
from te.index.domains import estimated_points, used_axes
from te.ir.origins import as_name
from te.ir.stages import Nest, Stage, Write
from te.transforms.canonicalise import canonicalise_nest
from te.transforms.heuristics import estimated_size, is_expensive, is_short
from te.transforms.materialise import (
    MAX_BOX_ELEMENTS_PER_POINT,
    MAX_PAIRWISE_READS,
    MIN_OUTLINED_REDUCTION_STEPS,
    materialise,
)
from te.transforms.outline import outline_reductions


def outline_common_reductions(stages: Sequence[Stage], context: Context) -> list[Stage]:
    """A sum that several stages spell alike gets a stage in each, which are then merged."""

    def spelling(reduction: Node) -> tuple[object, ...]:
        nodes = walk([Reduction.of(reduction).value], lambda node: node.op != "load")
        return reduction.data, *(node.data if node.op == "load" else node.op for node in nodes)

    found = [
        {n: spelling(n) for n in walk(stage.nodes()) if n.op == "reduce" and not is_short(n)}
        for stage in stages
    ]
    counts = Counter(key for nodes in found for key in set(nodes.values()))
    result: list[Stage] = []
    for stage, nodes in zip(stages, found, strict=True):
        common = {node for node, key in nodes.items() if counts[key] > 1}
        common.difference_update(map(_unguarded, stage.writes) if isinstance(stage, Nest) else ())
        result += outline_reductions(stage, common) if common else [stage]
    return result


def _unguarded(write: Write) -> Node:
    value = write.value
    return value.args[1] if value.op == "select" and is_const(value.args[2], 0) else value


def outline_operands(stages: Sequence[Stage], context: Context) -> list[Stage]:
    """An expensive factor of a matrix product is computed once, not for each register tile."""
    return _outlined(stages, _with_stored_operands)


def _outlined(stages: Sequence[Stage], outline: Callable[[Nest, list[Stage]], Nest]) -> list[Stage]:
    """`outline` gives what is left of a nest, and appends to its list what it has moved out."""
    result: list[Stage] = []
    for stage in stages:
        if isinstance(stage, Nest) and len(stage.writes) == 1 and not stage.clocks:
            stage = outline(stage, result)
        result.append(stage)
    return result


def _with_stored_operands(nest: Nest, lifted: list[Stage]) -> Nest:
    (write,) = nest.writes

    def operand(node: Node, parts: Reduction) -> Node:
        axes = write.axes + parts.axes
        used = used_axes(axes, [node])
        repeats = estimated_points([axis for axis in axes if axis not in used])
        if repeats <= MAX_PAIRWISE_READS or node.op == "load" or not is_expensive(node):
            return node
        guard = conjoin(part for part in conjuncts(parts.guard) if part.free.issubset(used))
        name = as_name(f"{write.tensor.name}_factor", write.tensor.name)
        stored = materialise([where(guard, node)], [name], used, ())
        most = MAX_BOX_ELEMENTS_PER_POINT * estimated_points(used)
        if stored is None or estimated_size(stored[0].outputs[0]) > most:
            return node
        lifted.append(canonicalise_nest(stored[0]))
        return stored[1][0]

    def stop(node: Node) -> Node | None:
        if node.op == "reduce" and node.data.kind == "sum" and not is_short(node):
            parts = Reduction.of(node)
            if parts.value.op in ("mul", "mulz"):
                factors = tuple(operand(factor, parts) for factor in parts.value.args)
                return parts._replace(values=(with_args(parts.value, factors),)).node()
        return node if node.op in ("reduce", "select", "var") else None

    return nest.with_writes([write.map(lambda nodes: rewrite(nodes, stop=stop))])


def outline_long_reductions(stages: Sequence[Stage], context: Context) -> list[Stage]:
    """`m = sum(x[k] for k) / n` becomes two stages, so that the sum can be cut into parts."""
    return _outlined(stages, _lift)


def _lift(nest: Nest, lifted: list[Stage]) -> Nest:
    (write,) = nest.writes

    def stop(node: Node) -> Node | None:
        if node.op == "reduce" and node is not write.value:
            parts = Reduction.of(node)
            long = estimated_points(parts.axes) >= MIN_OUTLINED_REDUCTION_STEPS
            name = as_name(f"{write.tensor.name}_{parts.fold.kind}", write.tensor.name)
            axes = used_axes(write.axes, [node])
            if (
                long
                and parts.fold.combiner is None
                and (kept := materialise([node], [name], axes, ()))
            ):
                lifted.append(kept[0])
                return kept[1][0]
        return node if node.op in ("reduce", "select", "var") else None

    if write.combine != "set":
        return nest
    return nest.with_writes([write.map(lambda nodes: rewrite(nodes, stop=stop))])
