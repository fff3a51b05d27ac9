"""The backend of `torch.compile`.

    y = gelu(x @ w);  with no_grad(): n = y.norm();  z = Custom.apply(y / n)
becomes
    segment(matmul, gelu);  no_grad;  segment(norm);  enable_grad;  segment(div);  Custom.apply

Nodes that change PyTorch's state, or that are more than their operators, run as they are. Each
stretch between them is a `Segment`.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo import config
from torch._dynamo.callback import callback_handler
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree

from autodiff.runtime.frameworks.torch import dynamo  # noqa: F401  (keeps Dynamo out of gradients)
from autodiff.runtime.frameworks.torch.segments import Segment
from autodiff.runtime.frameworks.torch.symbols import SYMBOLIC

_DIFFERENTIATING = (torch.autograd.grad, "requires_grad_")
_STATEFUL_METHODS = frozenset(("item", "register_hook", "retain_grad", "detach_", "backward"))
_ON_SIZES = (torch.sym_sum, operator.add, operator.mul)  # Dynamo may add these with no example
_PURE_MODULES = (
    *("_operator", "math", "builtins", "torch", "torch.functional", "torch.nn.functional"),
    *("torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft", "torch._tensor"),
    *("torch._ops.aten", "torch.nn.init"),
)


def compile_graph(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Any = None,
) -> Callable[..., Any]:
    """`torch.compile(model, backend="tegrad")` finds this by an entry point.

    `mode` and `options` are those of PyTorch's own backend, and have no effect.
    """
    _trace_through_autograd(graph)
    return split(graph)


def _trace_through_autograd(graph: fx.GraphModule) -> None:
    """If the graph ends at `torch.autograd.grad`, have Dynamo trace this frame again, through it.

    A loss that holds derivatives is then one kernel, and not one for each order. Dynamo's setting
    is off by default, as its own backend cannot differentiate twice.
    """
    reason = getattr(getattr(graph, "compile_subgraph_reason", None), "reason", "")
    if config.trace_autograd_ops or "trace_autograd_ops" not in reason:
        return
    calls = [node for node in graph.graph.nodes if node.op.startswith("call")]
    if any(_makes_tensors(node) and not _can_record(node) for node in calls):
        return  # the gradient would stay in PyTorch all the same

    def restore(_: Any) -> None:
        config.trace_autograd_ops = False
        callback_handler.remove_end_callback(restore)

    config.trace_autograd_ops = True
    callback_handler.register_end_callback(restore)
    InstructionTranslator.current_tx().speculation_log.clear()  # which remembers the break
    raise TensorifyScalarRestartAnalysis  # the one restart that a backend may ask for


def split(graph: fx.GraphModule, refused: fx.Node | None = None) -> Callable[..., Any]:
    """`graph`, with a segment for each stretch of nodes that can be recorded."""
    outer, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    stretch: list[fx.Node] = []
    has_computed = False
    for node in graph.graph.nodes:
        # A gradient may lead back through all before it, so that must be in its own segment.
        is_cut_off = has_computed and node.target in _DIFFERENTIATING
        is_cut_off |= any(_is_sequence(x) and x in copies for x in node.all_input_nodes)
        if node.op in ("placeholder", "get_attr") or _is_open_float(node):
            copies[node] = outer.node_copy(node, copies.__getitem__)
        elif node is not refused and not is_cut_off and _can_record(node):
            stretch.append(node)
        else:
            has_computed |= any(map(_makes_tensors, [*stretch, node]))
            _add_segment(stretch, outer, copies)
            copies[node], stretch = outer.node_copy(node, copies.__getitem__), []
    return fx.GraphModule(graph, outer).forward


def _add_segment(nodes: list[fx.Node], outer: fx.Graph, copies: dict[fx.Node, fx.Node]) -> None:
    if not any(map(_makes_tensors, nodes)):
        for node in nodes:
            copies[node] = outer.node_copy(node, copies.__getitem__)
        return
    own, inner = set(nodes), fx.Graph()
    inputs = list(dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in own))
    outputs = [node for node in nodes if not own.issuperset(node.users)]
    twins = {node: inner.placeholder(f"input_{place}") for place, node in enumerate(inputs)}
    for node in inputs:
        twins[node].meta = node.meta
    for node in nodes:
        twins[node] = inner.node_copy(node, twins.__getitem__)
    inner.output(tuple(twins[node] for node in outputs))
    segment = Segment(fx.GraphModule(torch.nn.Module(), inner), split)
    call = outer.call_function(_as_function(segment), tuple(copies[node] for node in inputs))
    for place, node in enumerate(outputs):
        copies[node] = outer.call_function(operator.getitem, (call, place))


def _as_function(segment: Segment) -> Callable[..., Any]:
    def run_segment(*arguments: Any) -> Any:
        return segment(*arguments)

    return run_segment


def _examples(node: fx.Node) -> list[Any]:
    return pytree.tree_leaves(node.meta.get("example_value"))


def _is_open_float(node: fx.Node) -> bool:
    """Dynamo passes a Python float that varies as a tensor, which nothing else reads or changes."""
    source = node.all_input_nodes[0].meta.get("grapharg") if node.target == "item" else None
    return bool(source and source.pass_arg_as_tensor)


def _is_sequence(node: fx.Node) -> bool:
    """Of tensors. A segment takes those one by one."""
    return isinstance(node.meta.get("example_value"), tuple | list) and _makes_tensors(node)


def _makes_tensors(node: fx.Node) -> bool:
    return node.target is operator.setitem or any(
        isinstance(leaf, torch.Tensor) for leaf in _examples(node)
    )


def _can_record(node: fx.Node) -> bool:
    if node.op == "call_method":
        is_pure = node.target not in _STATEFUL_METHODS
    else:
        is_pure = node.op == "call_function" and _is_pure(node.target)
    has_result = node.meta.get("example_value") is not None or node.target is operator.setitem
    has_result |= node.target in _ON_SIZES
    leaves = [leaf for other in (node, *node.all_input_nodes) for leaf in _examples(other)]
    return is_pure and has_result and all(map(_is_plain, leaves))


def _is_pure(function: Any) -> bool:
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(function).startswith("aten.")
    return function is torch.autograd.grad or getattr(function, "__module__", "") in _PURE_MODULES


def _is_plain(leaf: Any) -> bool:
    """Whether it is a number or a dense tensor on the CPU."""
    if isinstance(leaf, torch.Tensor):
        is_dense = type(leaf) is FakeTensor and leaf.layout is torch.strided and leaf.is_cpu
        return is_dense and not leaf.is_nested
    return isinstance(leaf, (*SYMBOLIC, int, float, torch.Size, type(None)))
