"""Turn raw adjoint stages into the formulas that a person would write.

Constants and views are inlined, sums and polynomials simplified, values with one use folded into
that use, and equal stages merged. The user's own stages are left as they are.
"""

from collections.abc import Collection, Sequence

from autodiff.algebra import simplified
from autodiff.factor import factor_polynomials
from te.core.nodes import Node, reads_data, walk
from te.index.domains import estimated_points
from te.ir.graph import attach_in_order, checks_of, stages_of, tensors_of
from te.ir.stages import Nest, Place, Stage, Write
from te.ir.tensor import Tensor
from te.transforms.canonicalise import canonicalise_stage
from te.transforms.cse import eliminate_common_stages
from te.transforms.heuristics import estimated_size
from te.transforms.inline import definable, has_reduction, inline, usage_of
from te.transforms.materialise import MAX_FOLDED_NODES
from te.transforms.rounding import StrictValues
from te.transforms.views import is_view, view_definition


def simplify_gradient(
    results: Sequence[Tensor], inputs: Collection[Tensor], newer_than: int
) -> list[Tensor]:
    """New tensors equal to `results`, which were derived after the serial number `newer_than`.

    Reads of `inputs` stay, so that the results can be differentiated by those again.
    """
    everything = tensors_of(results)
    ruled = [tensor for tensor in everything if tensor.rule]  # rules refer to tensors as they are
    kept = {t for t in everything if t.serial < newer_than and (t in inputs or not _repeats(t))}
    kept.update(tensors_of(ruled, rules=True))
    kept.update(t for t in everything if any(c.settles for s in t.stages for c in s.clocks))
    stages, given = [], []
    for stage in stages_of(results):
        if kept.isdisjoint(stage.outputs):
            stages.append(stage)
        else:
            given.append(stage)
            if isinstance(stage, Nest) and not kept.issuperset(stage.outputs):
                stages.append(stage.with_writes(w for w in stage.writes if w.tensor not in kept))
    written = set(walk(node for stage in given for node in stage.nodes()))
    strict = StrictValues(stages_of(results))

    def fixed(node: Node) -> bool:
        """The user's own nodes stay as written, so that they can be shared."""
        return node.op == "var" or node in written or node in strict

    def simplify_stage(stage: Stage) -> list[Stage]:
        tidied = canonicalise_stage(stage)
        parts = [part.map(lambda nodes: simplified(nodes, fixed)) for part in tidied]
        return [piece for part in parts for piece in canonicalise_stage(part)]

    stages = [part for stage in stages for part in simplify_stage(stage)]
    stages = eliminate_common_stages(inline(stages, results, is_view, simplify_stage), results)
    usage, wanted = usage_of(stages), set(results)
    siblings = {tensor for stage in stages if len(stage.outputs) > 1 for tensor in stage.outputs}

    def is_used_once(write: Write) -> bool:
        tensor = write.tensor
        once = usage.sites[tensor] == 1 and usage.elements[tensor] <= estimated_size(tensor)
        small = once and tensor not in wanted and len(walk([write.value])) < MAX_FOLDED_NODES
        return (small and not (tensor in siblings and has_reduction(write.value))) or is_view(write)

    stages = _with_copies_renamed(inline(stages, results, is_used_once, simplify_stage), wanted)
    stages = [stage.map(lambda nodes: factor_polynomials(nodes, fixed)) for stage in stages]
    return _attached(stages, results)


def _repeats(tensor: Tensor) -> bool:
    """Whether it is a broadcast. Reading its source instead shows which sums factor."""
    view = view_definition(tensor)
    if view is None or not reads_data(view.value):
        return False
    return estimated_points([axis for axis in view.axes if axis not in view.value.free]) > 1


def _with_copies_renamed(stages: list[Stage], results: set[Tensor]) -> list[Stage]:
    """Where a result only copies a derived tensor, compute that tensor as the result."""
    written = {tensor for stage in stages for tensor in stage.outputs}
    defined = definable(stages)
    renamed: dict[Tensor, Tensor] = {}
    kept = []
    for stage in stages:
        if isinstance(stage, Nest) and len(stage.writes) == 1 and not stage.clocks:
            (write,) = stage.writes
            result, source = write.tensor, write.value.data
            copy = write.value.op == "load" and write.value.args == write.index
            free = copy and source in written and source not in results and source not in renamed
            alike = free and (source.dtype, source.extents) == (result.dtype, result.extents)
            if alike and result in results and result in defined:
                renamed[source] = result
                continue
        kept.append(stage)
    return [_renamed(stage, renamed) for stage in kept]


def _renamed(stage: Stage, names: dict[Tensor, Tensor]) -> Stage:
    def place(tensor: Tensor, index: tuple[Node, ...]) -> Place:
        return names.get(tensor, tensor), index

    return stage if names.keys().isdisjoint(stage.reads + stage.outputs) else stage.retarget(place)


def _attached(stages: list[Stage], results: Sequence[Tensor]) -> list[Tensor]:
    written = dict.fromkeys(tensor for stage in stages for tensor in stage.outputs)
    fresh = {tensor: tensor.like() for tensor in written}
    attach_in_order(_renamed(stage, fresh) for stage in stages)
    checks = tuple(checks_of(results))
    for result in results:
        fresh[result].checks = checks
    return [fresh[result] for result in results]
