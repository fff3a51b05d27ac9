"""Rough costs, for choosing between equivalent programs. Exact counts are in lowering.cost."""

import math
from collections.abc import Iterable, Sequence

from te.core import dtypes
from te.core.nodes import Node, reads_data, walk
from te.core.primitives import instructions_of
from te.core.reductions import Reduction
from te.index.domains import estimated, estimated_length
from te.index.ranges import value_range
from te.ir.graph import writes_to
from te.ir.stages import RoutineCall, Write
from te.ir.tensor import Tensor

_EXPENSIVE_INSTRUCTIONS = 10  # from which a value is better stored or shared than recomputed
_MAX_SHORT_STEPS = 9  # of a reduction that is unrolled, and so counts as element-wise
_GATHER_INSTRUCTIONS = 8  # instructions for a load whose address comes from data


def instructions(node: Node) -> float:
    """Of the node alone. Arithmetic on indices is taken to vanish into addresses and bounds."""
    if node.op == "load":
        return _GATHER_INSTRUCTIONS if any(map(reads_data, node.args)) else 1
    if node.op == "const" or (node.dtype in ("int64", "bool") and not reads_data(node)):
        return 0
    return instructions_of(node.op)


def is_expensive(root: Node) -> bool:
    """Whether recomputing `root` costs clearly more than reading it would."""
    total, seen, stack = 0.0, {root}, [root]
    while stack and total < _EXPENSIVE_INSTRUCTIONS:
        node = stack.pop()
        if node.op == "reduce":
            return True
        total += instructions(node) - (node.op == "load")
        fresh = [arg for arg in node.args if arg not in seen and arg.op != "var"]
        seen.update(fresh)
        stack += fresh
    return total >= _EXPENSIVE_INSTRUCTIONS


def is_worth_caching(node: Node) -> bool:
    """Whether this one operation costs more than a store and a load within a tile."""
    return dtypes.is_float(node.dtype) and instructions(node) >= _EXPENSIVE_INSTRUCTIONS


def is_worth_sharing(node: Node) -> bool:
    """Whether two nests gain by computing it together. That stores nothing, so a gather counts."""
    return node.op == "reduce" or instructions(node) >= _GATHER_INSTRUCTIONS


def is_short(reduction: Node) -> bool:
    """By its bounds alone, so that the answer is the same in every kernel."""
    ends = [axis.args for axis in Reduction.of(reduction).axes]
    steps = (value_range(hi)[1] - value_range(lo)[0] for lo, hi in ends)
    return math.prod(steps) <= _MAX_SHORT_STEPS


def takes_a_loop(tensor: Tensor) -> bool:
    """Whether it is worth handing to another kernel. Others are made about as fast as fetched."""
    writes = writes_to(tensor)
    return (
        any(stage.clocks or isinstance(stage, RoutineCall) for stage in tensor.stages)
        or any(write.combine != "set" for write in writes)
        or any(node.op == "reduce" for node in walk(n for write in writes for n in write.nodes()))
    )


def enclosing(axes: tuple[Node, ...], node: Node) -> tuple[Node, ...]:
    """The loops that `node` cannot be hoisted out of."""
    depth = len(axes)
    while depth and axes[depth - 1] not in node.free:
        depth -= 1
    return axes[:depth]


def evaluations(roots: Iterable[Node], axes: tuple[Node, ...]) -> dict[Node, int]:
    """How often each node is evaluated within `axes`. A reduction counts each of its steps."""
    times: dict[Node, int] = {}
    pending = [(list(roots), axes)]
    seen: set[tuple[Node, tuple[Node, ...]]] = set()
    while pending:
        nodes, loops = pending.pop()
        points = [1]
        for axis in loops:
            points.append(points[-1] * estimated_length(axis))
        for node in walk(nodes, lambda n: n.op not in ("reduce", "var")):
            outer = enclosing(loops, node)
            count = points[len(outer)]
            if node.op == "reduce" and (node, outer) not in seen:
                seen.add((node, outer))
                parts = Reduction.of(node)
                count *= math.prod(map(estimated_length, parts.axes))
                pending.append(([parts.guard, *parts.values], outer + parts.axes))
            times[node] = max(times.get(node, 0), count)
    return times


def joint_evaluations(writes: Iterable[Write], outer: tuple[Node, ...] = ()) -> dict[Node, int]:
    """`evaluations`, for writes that share their values."""
    roots: dict[tuple[Node, ...], list[Node]] = {}
    for write in writes:
        roots.setdefault(outer + write.axes, []).extend([write.value, write.guard, *write.index])
    times: dict[Node, int] = {}
    for axes, nodes in roots.items():
        for node, count in evaluations(nodes, axes).items():
            times[node] = max(times.get(node, 0), count)
    return times


def work(writes: Sequence[Write], outer: tuple[Node, ...] = ()) -> float:
    """Instructions to run writes that share their values."""
    stores = sum(math.prod(map(estimated_length, outer + write.axes)) for write in writes)
    times = joint_evaluations(writes, outer)
    return stores + sum(instructions(node) * count for node, count in times.items())


def estimated_size(tensor: Tensor) -> int:
    return math.prod(max(estimated(extent), 0) for extent in tensor.extents)
