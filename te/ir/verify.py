"""The invariants of the stage IR, which every pass must keep."""

from collections.abc import Collection, Iterable, Sequence

from te.core import dtypes
from te.core.nodes import Node, bound_variables, walk
from te.core.primitives import PRIMITIVES
from te.ir.printer import stage_lines
from te.ir.scope import is_open
from te.ir.stages import Nest, Stage, Write
from te.ir.tensor import Tensor

_STRUCTURAL_OPS = ("const", "size", "var", "load", "reduce", "cast")


class InvalidIR(AssertionError):
    """A fault of the compiler, never of its user."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidIR(problem)


def verify_stages(stages: Sequence[Stage], results: Iterable[Tensor] = ()) -> None:
    """A tensor that no stage writes is taken to be given."""
    last = {tensor: stage for stage in stages for tensor in stage.outputs}
    started: set[Tensor] = set()
    complete: set[Tensor] = set()
    finished_loops: set[object] = set()
    running: tuple[object, ...] = ()
    for stage in stages:
        try:
            finished_loops.update(set(running).difference(stage.clocks))
            running = stage.clocks
            require(finished_loops.isdisjoint(running), "its loop has ended already")
            verify_stage(stage, stage.time_axes)
            for tensor in stage.reads:
                in_step = tensor in last and set(last[tensor].clocks).intersection(running)
                is_ready = tensor not in last or tensor in complete or in_step
                require(is_ready, f"{tensor.name} is read before it is complete")
            for write in stage.writes if isinstance(stage, Nest) else ():
                is_set = write.combine == "set" or write.tensor in started
                require(is_set, f"{write.tensor.name} is added to before it is set")
                started.add(write.tensor)
            complete.update(tensor for tensor in stage.outputs if last[tensor] is stage)
        except InvalidIR as error:
            raise InvalidIR("\n".join([f"{error}, in", *stage_lines(stage)])) from None
    for tensor in results:
        require(tensor in last, f"no stage writes the result {tensor.name}")


def verify_stage(stage: Stage, outer: Sequence[Node], other_ops: Collection[str] = ()) -> None:
    """`outer` are the loops around it. `other_ops` are allowed beside te's own."""
    if not isinstance(stage, Nest):
        _verify_scope(stage.nodes(), (*outer, *stage.axes))
        return
    for write in stage.writes:
        _verify_write(write, outer)
    for node in walk(stage.nodes()):
        if node.op not in other_ops:
            _verify_node(node)


def _verify_write(write: Write, outer: Sequence[Node]) -> None:
    for depth, axis in enumerate(write.axes):
        _verify_scope(axis.args, (*outer, *write.axes[:depth]))
    _verify_scope([write.value, write.guard, *write.index], (*outer, *write.axes))
    require(write.guard.dtype == "bool", "a guard is no condition")
    _verify_index(write.tensor, write.index)


def _verify_scope(roots: Iterable[Node], axes: Iterable[Node]) -> None:
    """A lane needs no loop, and a step is free within the body that is being traced."""
    bound = {axis.data for axis in axes}
    for var in {var for root in roots for var in root.free}:
        require(var.data in bound or var.data.role == "lane" or is_open(var), f"{var} is not bound")


def _verify_node(node: Node) -> None:
    require(node.op in PRIMITIVES or node.op in _STRUCTURAL_OPS, f"{node.op} is no operation")
    types = [arg.dtype for arg in node.args]
    if node.op == "load":
        _verify_index(node.data, node.args)
        require(node.dtype == dtypes.computed_as(node.data.dtype), "a load has the wrong dtype")
    elif node.op == "reduce":
        require(types[0] == "bool", "a guard is no condition")
        require(all(var.op == "var" for var in bound_variables(node)), "an axis is no variable")
    elif node.op in PRIMITIVES:
        primitive = PRIMITIVES[node.op]
        require(len(types) == primitive.arity, f"{node.op} has {len(types)} operands")
        if node.op == "select":
            require(types.pop(0) == "bool", "a select has no condition")
        require(len(set(types)) == 1, f"{node.op} mixes {' and '.join(types)}")
        result = "bool" if primitive.kind == "compare" else types[0]
        require(node.dtype == result, f"{node.op} of {types[0]} gives {node.dtype}")


def _verify_index(tensor: Tensor, index: Sequence[Node]) -> None:
    require(len(index) == tensor.ndim, f"{tensor.name} has {tensor.ndim} axes, not {len(index)}")
    require(all(at.dtype == dtypes.INDEX for at in index), f"an index of {tensor.name} is no int64")
