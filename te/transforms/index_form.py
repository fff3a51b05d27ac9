"""Bring broadcasts and slices to the index form that they spell, before differentiating.

    pair[i, j, k] = a[i, k] + b[k, j]
    y[i, j] = max(pair[i, j, k] for k)      becomes      y[i, j] = max(a[i, k] + b[k, j] for k)

Each tensor that is differentiated gets an adjoint of its own shape, which later passes cannot
always fold away. Equal sums are merged too, so that their adjoints pass through one of them.
"""

from collections.abc import Collection, Sequence

from te.core.nodes import Node, reads_data, walk
from te.index.polynomial import Poly
from te.ir.graph import prune, readers_of
from te.ir.stages import Nest, Stage, Write
from te.ir.tensor import Tensor
from te.transforms.canonicalise import canonicalise_nest
from te.transforms.cse import merge_common_stages
from te.transforms.heuristics import estimated_size, is_short, is_worth_caching, takes_a_loop
from te.transforms.inline import definable, inline, is_unstacked, usage_of
from te.transforms.materialise import MAX_INLINED_NODES, MAX_PAIRWISE_READS, outgrows_sources
from te.transforms.shifts import without_idle_maxima
from te.transforms.views import is_view


def index_form(
    stages: Sequence[Stage], movable: Collection[Tensor]
) -> tuple[list[Stage], set[Tensor]]:
    """The new stages, and those of the `movable` tensors that lost or gained readers."""
    written = [tensor for stage in stages for tensor in stage.outputs]
    bound = (s for s in stages if s.clocks or not isinstance(s, Nest))
    free = definable(stages).intersection(movable)
    in_step = _within_one_step(stages, free)
    free.difference_update(*(stage.reads + stage.outputs for stage in bound))
    if not free and not in_step:
        return list(stages), set()
    kept = [tensor for tensor in written if tensor not in free and tensor not in in_step]
    merged, same = merge_common_stages(stages, set(filter(takes_a_loop, free)))
    merged = prune(merged, kept) if same else merged
    usage, alone = usage_of(merged), _read_at_one_place(merged, free)
    readers = readers_of(merged)
    tangled = {n.data for s in merged for n in s.loads if not all(map(_is_affine, n.args))}
    inlined: set[Tensor] = set()

    def is_spelling(write: Write) -> bool:
        tensor, nodes = write.tensor, walk([write.value], lambda node: node.op != "var")
        is_free = tensor in free or (tensor in in_step and outgrows_sources(write))
        if not is_free or tensor in tangled or len(nodes) > MAX_INLINED_NODES:
            return False
        if any(node.op == "reduce" and not is_short(node) for node in nodes):
            return False
        if is_view(write) and write.value.op == "load":
            return all(map(_is_affine, write.value.args))
        if is_unstacked(write, readers.get(tensor, ())):
            return True
        size, reads = estimated_size(tensor), usage.elements[tensor]
        if outgrows_sources(write):
            return reads <= MAX_PAIRWISE_READS * size
        sums = {n.data for n in nodes if n.op == "load" and n.data.extents == tensor.extents}
        if sum(map(takes_a_loop, sums)) > 1:  # a forward pass would rather save it than them
            return False
        return tensor in alone and reads <= size and not any(map(_is_function, nodes))

    def wanted(write: Write) -> bool:
        inlined.update([write.tensor] if is_spelling(write) else [])
        return write.tensor in inlined

    def tidy(stage: Stage) -> list[Stage]:
        assert isinstance(stage, Nest)
        nest = canonicalise_nest(stage)
        return [nest] if nest.writes else []

    result = without_idle_maxima(inline(merged, kept, wanted, tidy), free)
    return result, inlined.union(same, same.values())


def _within_one_step(stages: Sequence[Stage], free: set[Tensor]) -> set[Tensor]:
    """Those that one loop makes, and that nothing else reads. Only pairwise ones are inlined."""
    loops: dict[Tensor, set[object]] = {}
    for stage in stages:
        is_plain = stage.clocks and isinstance(stage, Nest) and not stage.clocks[0].settles
        for tensor in free.intersection(stage.reads + stage.outputs):
            loops.setdefault(tensor, set()).add(stage.clocks if is_plain else None)
    return {tensor for tensor, own in loops.items() if len(own) == 1 and None not in own}


def _read_at_one_place(stages: Sequence[Stage], free: set[Tensor]) -> set[Tensor]:
    """Those whose reads all become one load, once their element-wise readers are inlined."""
    places: dict[Tensor, set[object]] = {}
    for stage in reversed(stages):
        write = stage.writes[0] if isinstance(stage, Nest) and len(stage.writes) == 1 else None
        for node in stage.loads:
            own: set[object] = {(stage, node.args)}
            if write and write.tensor in free and node.args == write.index:
                outer = places.get(write.tensor, set())
                own = outer if len(outer) == 1 else own
            places.setdefault(node.data, set()).update(own)
    return {tensor for tensor, own in places.items() if len(own) == 1}


def _is_affine(index: Node) -> bool:
    return index.op == "var" or all(atom.op in ("var", "size") for atom in Poly.of(index).atoms())


def _is_function(node: Node) -> bool:
    """Whether a gradient would rather read its value than compute it again."""
    return node.op != "reduce" and reads_data(node) and is_worth_caching(node)
