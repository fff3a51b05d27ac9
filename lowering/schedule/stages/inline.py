"""Choose which tensors to store, by recomputation against traffic."""

from collections.abc import Sequence

from lowering.schedule.context import Context
from lowering.schedule.utils.loop_transforms import flat_index
from te.core.nodes import Node, walk
from te.core.reductions import Reduction
from te.index.domains import estimated_length, estimated_points
from te.ir.graph import readers_of
from te.ir.stages import Nest, Stage, Write
from te.transforms.canonicalise import canonicalise_nest, canonicalise_stage
from te.transforms.heuristics import estimated_size, evaluations, instructions
from te.transforms.inline import inline, is_unstacked, usage_of
from te.transforms.materialise import (
    MAX_INLINED_NODES,
    MAX_PAIRWISE_READS,
    MAX_READS_OF_COSTLY_VIEW,
    MIN_PAIRWISE_ELEMENTS,
    MIN_PAIRWISE_RATIO,
    STORE_INSTRUCTIONS,
)
from te.transforms.views import is_view

_MAX_WINDOW_STEPS = 9  # of a reduction that may be inlined
_MIN_HOISTING_STEPS, _HOISTED_SHARE = 64, 0.1


def inline_cheap_stages(stages: Sequence[Stage], context: Context) -> list[Stage]:
    results = context.results
    usage, kept, readers = usage_of(stages), set(results), readers_of(stages)

    def is_cheaper_inline(write: Write) -> bool:
        size, reads = max(estimated_size(write.tensor), 1), usage.elements[write.tensor]
        if is_view(write):
            return reads < MAX_READS_OF_COSTLY_VIEW * size or _is_plain(write.value)
        nodes = walk([write.value], lambda node: node.op != "var")
        if write.tensor in kept or len(nodes) > MAX_INLINED_NODES or any(map(_is_long, nodes)):
            return False
        if is_unstacked(write, readers.get(write.tensor, ())):
            return True
        cost = _instructions_per_element(write)
        if _is_pairwise(write) and reads <= MAX_PAIRWISE_READS * size:
            return True
        return reads * (cost - 1) <= size * (cost + STORE_INSTRUCTIONS)

    return inline(stages, results, is_cheaper_inline, _canonicalise_without_pairs)


def _instructions_per_element(write: Write) -> float:
    """What stays the same along a whole row is mostly hoisted out of its readers' loops too."""
    last = [axis for axis in write.axes[-1:] if estimated_length(axis) >= _MIN_HOISTING_STEPS]
    return sum(
        instructions(node) * count * (1 if node.free.issuperset(last) else _HOISTED_SHARE)
        for node, count in evaluations([write.value], ()).items()
    )


def _is_pairwise(write: Write) -> bool:
    """Whether the tensor is far larger than all that it is made from, and cheap to make again."""
    nodes = walk([write.value], lambda node: node.op != "var")
    sources = sum(map(estimated_size, {node.data for node in nodes if node.op == "load"}))
    size, unknown = estimated_size(write.tensor), sum(n.op != "const" for n in write.tensor.extents)
    vast = size >= MIN_PAIRWISE_RATIO * sources and (size >= MIN_PAIRWISE_ELEMENTS or unknown > 1)
    return vast and not any(map(_is_long, nodes))


def _canonicalise_without_pairs(stage: Stage) -> list[Stage]:
    """Canonicalising lifts out a repeated reduction, which must not store pairs after all."""
    parts = canonicalise_stage(stage)
    lifted = (write for part in parts[:-1] if isinstance(part, Nest) for write in part.writes)
    pairs = any(map(_is_pairwise, lifted))
    return [canonicalise_nest(stage)] if pairs and isinstance(stage, Nest) else parts


def _is_plain(value: Node) -> bool:
    """Whether reading through the view costs no more than reading a tensor."""
    if value.op == "load":
        value = flat_index(value.data, value.args)
    nodes = walk([value], lambda node: node.op != "var")
    return all(node.op not in ("select", "floordiv", "mod") for node in nodes)


def _is_long(node: Node) -> bool:
    return node.op == "reduce" and estimated_points(Reduction.of(node).axes) > _MAX_WINDOW_STEPS
