"""Which tensors lie on a differentiable path from the inputs to the outputs."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence

from autodiff.sweep import differentiable_leaves
from te.core import dtypes
from te.core.graphs import reachable
from te.ir.rules import GradientRule
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor

Edges = Mapping[Tensor, Sequence[Tensor]]


def _reachable(starts: Iterable[Tensor], edges: Edges, stop: Sequence[Tensor] = ()) -> list[Tensor]:
    avoided = set(stop)
    return reachable(starts, lambda tensor: (t for t in edges.get(tensor, ()) if t not in avoided))


def _reversed(edges: Edges) -> Edges:
    back: dict[Tensor, list[Tensor]] = {}
    for tensor, sources in edges.items():
        for source in sources:
            back.setdefault(source, []).append(tensor)
    return back


def live_tensors(
    stages: Sequence[Stage],
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    rules: Mapping[Tensor, GradientRule],
) -> set[Tensor]:
    reads: dict[Tensor, list[Tensor]] = {}
    for write in (w for stage in stages if isinstance(stage, Nest) for w in stage.writes):
        leaves = differentiable_leaves([write.value])
        reads.setdefault(write.tensor, []).extend(leaf.data for leaf in leaves)
    edges = dict(reads)
    for tensor, rule in rules.items():
        recurrent = tensor.rule is not rule and any(stage.clocks for stage in tensor.stages)
        own = reads.get(tensor, []) if recurrent else []
        floats = [dep for dep in rule.deps if dtypes.is_float(dep.dtype)]
        edges[tensor] = [*floats, *own] if dtypes.is_float(tensor.dtype) else []
    needed = _reachable(outputs, edges)
    wanted = set(inputs)
    for tensor in needed:
        if tensor in rules:
            own_reads = ChainMap({tensor: reads.get(tensor, [])}, edges)
            _require_covered(tensor, rules[tensor], wanted, own_reads)
    return set(needed).intersection(_reachable(inputs, _reversed(edges)))


def _require_covered(tensor: Tensor, rule: GradientRule, inputs: set[Tensor], edges: Edges) -> None:
    """A rule that leaves out an input would give it a silent zero."""
    for source in _reachable([tensor], edges, stop=rule.deps)[1:]:
        if source in inputs and source not in _reachable(rule.deps, edges):
            raise ValueError(
                f"{tensor.name} depends on {source.name}, but its gradient rule covers only "
                f"{', '.join(dep.name for dep in rule.deps) or 'nothing'}. Add {source.name} "
                "to its dependencies, or read it through te.stop_gradient."
            )
