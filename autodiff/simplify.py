"""Turn raw adjoint stages into the formulas that a person would write.

Constants and views are inlined, sums and polynomials simplified, values with one use folded into
that use, and equal stages merged. The user's own stages are left as they are.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from autodiff.algebra import simplified
from autodiff.factor import factor_polynomials
from te.core.nodes import Node, reads_data, walk
from te.index.domains import estimated_points
from te.ir.graph import attach_in_order, checks_of, stages_of, tensors_of
from te.ir.printer import listing
from te.ir.stages import Nest, Place, Stage, Write
from te.ir.tensor import Tensor
from te.ir.verify import verify_stages
from te.transforms.canonicalise import canonicalise_stage
from te.transforms.cse import eliminate_common_stages
from te.transforms.heuristics import estimated_size
from te.transforms.inline import definable, has_reduction, inline, usage_of
from te.transforms.materialise import MAX_FOLDED_NODES
from te.transforms.rounding import StrictValues
from te.transforms.runner import Pipeline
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
    context = _Context(results, written, StrictValues(stages_of(results)))

    def verify(new: list[Stage]) -> None:
        verify_stages(new, results=results)

    return _attached(Pipeline("gradient", PASSES, listing, verify).run(stages, context), results)


class _Context(NamedTuple):
    """`written` are the user's own nodes, which stay as they are, so that they can be shared."""

    results: Sequence[Tensor]
    written: set[Node]
    strict: StrictValues

    def is_fixed(self, node: Node) -> bool:
        return node.op == "var" or node in self.written or node in self.strict

    def simplified(self, stage: Stage) -> list[Stage]:
        tidied = canonicalise_stage(stage)
        parts = [part.map(lambda nodes: simplified(nodes, self.is_fixed)) for part in tidied]
        return [piece for part in parts for piece in canonicalise_stage(part)]


def simplify_stages(stages: list[Stage], context: _Context) -> list[Stage]:
    return [part for stage in stages for part in context.simplified(stage)]


def inline_views(stages: list[Stage], context: _Context) -> list[Stage]:
    return inline(stages, context.results, is_view, context.simplified)


def merge_equal_stages(stages: list[Stage], context: _Context) -> list[Stage]:
    return eliminate_common_stages(stages, context.results)


def inline_single_uses(stages: list[Stage], context: _Context) -> list[Stage]:
    usage, wanted = usage_of(stages), set(context.results)
    siblings = {tensor for stage in stages if len(stage.outputs) > 1 for tensor in stage.outputs}

    def is_used_once(write: Write) -> bool:
        tensor = write.tensor
        once = usage.sites[tensor] == 1 and usage.elements[tensor] <= estimated_size(tensor)
        small = once and tensor not in wanted and len(walk([write.value])) < MAX_FOLDED_NODES
        return (small and not (tensor in siblings and has_reduction(write.value))) or is_view(write)

    return inline(stages, context.results, is_used_once, context.simplified)


def factor_with_sympy(stages: list[Stage], context: _Context) -> list[Stage]:
    return [s.map(lambda nodes: factor_polynomials(nodes, context.is_fixed)) for s in stages]


def _repeats(tensor: Tensor) -> bool:
    """Whether it is a broadcast. Reading its source instead shows which sums factor."""
    view = view_definition(tensor)
    if view is None or not reads_data(view.value):
        return False
    return estimated_points([axis for axis in view.axes if axis not in view.value.free]) > 1


def rename_copies(stages: list[Stage], context: _Context) -> list[Stage]:
    """Where a result only copies a derived tensor, compute that tensor as the result."""
    written = {tensor for stage in stages for tensor in stage.outputs}
    defined, results = definable(stages), set(context.results)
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


PASSES = (
    simplify_stages,
    inline_views,
    merge_equal_stages,
    inline_single_uses,
    rename_copies,
    factor_with_sympy,
)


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
