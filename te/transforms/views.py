"""Views: tensors that only rearrange, pad or fill, and so need never be stored."""

from collections.abc import Iterable, Sequence

from te.core.nodes import Node, reads_data, walk
from te.ir.graph import stages_of
from te.ir.stages import Nest, Stage, Write
from te.ir.tensor import Tensor
from te.transforms.heuristics import is_expensive
from te.transforms.inline import inline, is_definition
from te.transforms.materialise import MAX_VIEW_LOADS, MAX_VIEW_NODES


def is_view(write: Write) -> bool:
    """Whether each element is a function of its indices, or a copy that they choose."""
    nodes = walk([write.value], lambda node: node.op != "var")
    sources = sum(node.op == "load" for node in nodes)
    if len(nodes) > MAX_VIEW_NODES or sources > MAX_VIEW_LOADS:
        return False
    return all(map(_only_copies, nodes)) and (sources > 0 or not is_expensive(write.value))


def view_definition(tensor: Tensor, writers: Sequence[Stage] | None = None) -> Write | None:
    """The write that defines `tensor`, if that is a view outside any recurrence.

    `writers` are by default the stages that are attached to it.
    """
    writers = tensor.stages if writers is None else writers
    stage = writers[0] if len(writers) == 1 else None
    if not isinstance(stage, Nest) or stage.clocks:
        return None
    write = next(write for write in stage.writes if write.tensor is tensor)
    return write if is_definition(write, stage) and is_view(write) else None


def _only_copies(node: Node) -> bool:
    if node.op == "load":
        return not any(map(reads_data, node.args))
    if node.op == "select":
        return not reads_data(node.args[0])
    if node.op == "stop_gradient" or not reads_data(node):
        return not is_expensive(node) or node.op in ("and", "or", "stop_gradient")
    return False


def inline_views(stages: Sequence[Stage], outputs: Iterable[Tensor]) -> list[Stage]:
    return inline(stages, outputs, is_view)


def plain_stages(outputs: Sequence[Tensor]) -> list[Stage]:
    """The stages that an unoptimised build runs, and that the counts for tensors describe."""
    lengths = [tensor.length for tensor in outputs if tensor.length is not None]
    return inline_views(stages_of(outputs), [*outputs, *lengths])
