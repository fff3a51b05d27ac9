"""Replace reads of a tensor by its definition.

a[i] = exp(x[i])
y[i] = a[i + 1] * w[i]      becomes      y[i] = exp(x[i + 1]) * w[i]
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from te.core.nodes import Node, loads, rewrite, substitute, walk
from te.core.primitives import cast, conjuncts, rebuild
from te.core.reductions import with_ordered_reductions
from te.index.simplify import is_tangled
from te.ir.graph import prune
from te.ir.stages import Nest, Stage, Write
from te.ir.tensor import Tensor
from te.transforms.canonicalise import canonicalise_stage
from te.transforms.heuristics import is_worth_sharing, joint_evaluations

LONG_GUARD_CONJUNCTS = 16


@dataclass
class Usage:
    """How each tensor is read: in how many expressions, and roughly how many elements in all."""

    sites: Counter[Tensor] = field(default_factory=Counter)
    elements: Counter[Tensor] = field(default_factory=Counter)


def usage_of(stages: Iterable[Stage]) -> Usage:
    usage = Usage()
    for stage in stages:
        if isinstance(stage, Nest):
            for node, count in joint_evaluations(stage.writes, stage.time_axes).items():
                if node.op == "load":
                    usage.sites[node.data] += 1
                    usage.elements[node.data] += count
    return usage


def is_definition(write: Write, stage: Stage) -> bool:
    """Whether `write` sets each element of its tensor from that element's own indices."""
    return (
        write.combine == "set"
        and len(set(write.index)) == len(write.index)
        and set(write.index) == {*write.axes, *stage.time_axes}
    )


def definable(stages: Sequence[Stage]) -> set[Tensor]:
    """The tensors with one definition, which comes before every read of them."""
    defined: set[Tensor] = set()
    seen: set[Tensor] = set()
    for stage in stages:
        seen.update(stage.reads)
        if not isinstance(stage, Nest):
            defined.difference_update(stage.reads)
            continue
        for write in stage.writes:
            if write.tensor not in seen and is_definition(write, stage):
                defined.add(write.tensor)
            else:
                defined.discard(write.tensor)
            seen.add(write.tensor)
    return defined


def element(definition: Write, index: Sequence[Node]) -> Node:
    value = substitute([definition.value], dict(zip(definition.index, index, strict=True)))[0]
    return cast(value, definition.tensor.dtype)


def inline(
    stages: Sequence[Stage],
    outputs: Iterable[Tensor],
    wanted: Callable[[Write], bool],
    simplify_stage: Callable[[Stage], list[Stage]] = canonicalise_stage,
) -> list[Stage]:
    """Inline each definition that is `wanted`, once its own reads have been inlined."""
    allowed = definable(stages)
    definitions: dict[Tensor, Write] = {}

    def replace(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "load" and old.data in definitions:
            return element(definitions[old.data], args)
        return rebuild(old, args)

    sites = Counter(node.data for stage in stages for node in stage.loads)

    def as_definition(write: Write) -> Write:
        """A schedule may reorder a reduction, and differently in each copy."""
        if sites[write.tensor] < 2:
            return write
        return dataclasses.replace(write, value=with_ordered_reductions(write.value))

    result: list[Stage] = []
    for stage in stages:
        parts = [stage]
        if not definitions.keys().isdisjoint(stage.reads):
            parts = simplify_stage(stage.map(lambda nodes: rewrite(nodes, replace)))
        for part in parts:
            for write in part.writes if isinstance(part, Nest) else ():
                if write.tensor in allowed and wanted(write) and is_composable(write):
                    definitions[write.tensor] = as_definition(write)
        result += parts
    return prune(result, outputs)


def is_composable(definition: Write) -> bool:
    """Whether copies of it keep their readers' indices and guards simple."""
    if (
        definition.value.dtype == "bool"
        and len(conjuncts(definition.value)) >= LONG_GUARD_CONJUNCTS
    ):
        return False
    return not any(is_tangled(node) for node in loads([definition.value]))


def has_reduction(root: Node) -> bool:
    return any(node.op == "reduce" for node in walk([root]))


def is_unstacked(write: Write, readers: Iterable[Stage]) -> bool:
    """Whether it stacks cheap values along an axis on which each read picks a fixed one."""
    reads = [node for stage in readers for node in stage.loads if node.data is write.tensor]
    tested = write.value.args[0].free if write.value.op == "select" else ()
    fixed = (at for d, at in enumerate(write.index) if all(n.args[d].op == "const" for n in reads))
    return (
        set(tested) <= set(fixed)
        and bool(tested)
        and not any(map(is_worth_sharing, walk([write.value])))
    )
