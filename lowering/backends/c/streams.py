"""Fetch a block's other streams while one of its nests is busy computing.

    m[r] = max(x[8*c + r, k] for k)          reads x
    e[r, k] = exp(x[8*c + r, k] - m[r])      now also fetches x[8*c + 8 + r, k] and y[8*c + r, k]
    y[8*c + r, k] = e[r, k] / s[r]           writes y

Otherwise the nests take turns to wait for memory and for arithmetic.
"""

from lowering.backends.c.prefetching import is_large
from lowering.ir.loops import For, StageBody, descendants, expressions, lane_of, tensors_in
from lowering.target import LINE_BYTES
from te.core import dtypes
from te.core.nodes import ZERO, Node, reads_data, substitute, walk
from te.core.primitives import PRIMITIVES
from te.index.polynomial import Poly
from te.index.simplify import normal
from te.ir.stages import Place
from te.ir.tensor import Tensor

Hints = dict[int, list[Place]]  # by the `id` of the loop in whose body they go

_MAX_STREAMS_PER_LOOP = 4


def overlapping(group: For, scratch: set[Tensor]) -> Hints:
    blocks = [statement for statement in group.body if isinstance(statement, StageBody)]
    first_use: dict[Tensor, int] = {}
    for position, block in enumerate(blocks if group.axis.data.role == "tile" else ()):
        for tensor in tensors_in(block.body):
            if tensor not in scratch and is_large(tensor):
                first_use.setdefault(tensor, position)
    for position, block in enumerate(blocks if first_use else ()):
        loops = [] if position in first_use.values() else descendants(block.body)
        for loop in (loop for loop in loops if isinstance(loop, For)):
            if reads := _reads_beside_math(loop, group.axis, set(first_use)):
                alike = [t for t in first_use if t.extents == reads[0].data.extents]
                hints = [
                    (tensor, _start(read, group.axis, ahead=first_use[tensor] < position))
                    for tensor in alike[:_MAX_STREAMS_PER_LOOP]
                    for read in reads
                ]
                return {id(loop): hints}
    return {}


def _reads_beside_math(loop: For, block: Node, streams: set[Tensor]) -> list[Node]:
    """One read for each cache line of one stream, in an innermost loop that calls a function."""
    if any(isinstance(statement, For) for statement in descendants(loop.body)):
        return []
    roots = (node for statement in loop.body for node in expressions(statement))
    nodes = walk(roots, lambda node: node.op not in ("reduce", "var"))
    if not any(
        n.op in PRIMITIVES and PRIMITIVES[n.op].counts_as == "transcendental" for n in nodes
    ):
        return []
    reads = [
        node
        for node in nodes
        if node.op == "load" and node.data in streams and {block, loop.axis} <= node.free
        if lane_of(node.args[-1]) and not any(map(reads_data, node.args))
    ]
    reads = [read for read in reads if read.data is reads[0].data]
    if not reads or (lane := lane_of(reads[0])) is None:
        return []
    return reads[:: max(LINE_BYTES // (lane.args[1].data * dtypes.ITEM_SIZE[reads[0].dtype]), 1)]


def _start(read: Node, block: Node, ahead: bool) -> tuple[Node, ...]:
    """The index of its first lane, in this block or the next."""
    lanes = {var: ZERO for var in read.free if var.data.role == "lane"}
    index = map(Poly.of, substitute(read.args, lanes))
    return tuple(normal(at + at.split(block)[0] if ahead else at) for at in index)
