"""Find the rows that a loop will soon reach through an index array.

    for e: ... x[source[e], lane] ...      will read      x[source[e + 8], :]

The CPU foresees strides, but not these.
"""

from lowering.ir.loops import For, Store, descendants, expressions, lane_of
from lowering.ir.safe_loads import guard_loads
from lowering.ir.variables import mentions
from lowering.target import LINE_BYTES
from te.core import dtypes
from te.core.nodes import Node, const, reads_data, substitute, walk
from te.index.polynomial import Poly
from te.index.ranges import value_range
from te.index.simplify import normal
from te.ir.stages import Place
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size

_AHEAD_STEPS = 8
_MIN_LARGE_BYTES = 1 << 19  # of a tensor that does not stay in cache anyway
_MAX_LINES_PER_ROW = 8  # after which the CPU has caught on
_MAX_HINTS_PER_LOOP = 32
_CHEAP_OPS = frozenset(("const", "size", "var", "load", "cast", "min", "max", "add", "sub", "mul"))


def upcoming(loop: For) -> list[Place]:
    inner = list(descendants(loop.body))
    nodes = walk(node for statement in inner for node in expressions(statement))
    places = [(s.tensor, s.index) for s in inner if isinstance(s, Store)]
    places += [(n.data, _index(n)) for n in nodes if n.op in ("load", "load_if")]
    later = {statement.axis.data for statement in inner if isinstance(statement, For)}
    rows: dict[Place, list[Node]] = {}
    for tensor, index in places:
        if len(index) > 1 and lane_of(index[-1]) and is_large(tensor):
            used = {var.data for at in index[:-1] for var in at.free}
            if used.isdisjoint(later) and _is_listed(index[:-1], loop.axis):
                rows.setdefault((tensor, index[:-1]), []).append(index[-1])
    hints: dict[Place, None] = {}
    for (tensor, leading), columns in rows.items():
        own = (var for at in leading for var in at.free if var.data is loop.axis.data)
        step = {var: normal(Poly.of(var) + _AHEAD_STEPS) for var in own}
        ahead = tuple(guard_loads(substitute(leading, step)))
        hints |= dict.fromkeys((tensor, (*ahead, const(at))) for at in _lines(tensor, columns))
    return list(hints)[:_MAX_HINTS_PER_LOOP]


def _index(load: Node) -> tuple[Node, ...]:
    return load.args[1:] if load.op == "load_if" else load.args


def is_large(tensor: Tensor) -> bool:
    fixed = all(extent.op == "const" for extent in tensor.extents)
    return not fixed or estimated_size(tensor) * dtypes.ITEM_SIZE[tensor.dtype] >= _MIN_LARGE_BYTES


def _is_listed(index: tuple[Node, ...], axis: Node) -> bool:
    """Whether it comes straight from an array that the loop walks."""
    parts = walk(index, lambda node: node.op != "var")
    plain = all(n.op in _CHEAP_OPS and n.dtype in dtypes.INTEGERS and not lane_of(n) for n in parts)
    walked = (n for n in parts if n.op == "load" and not any(map(reads_data, n.args)))
    return plain and any(axis.data in mentions(node) for node in walked)


def _lines(tensor: Tensor, columns: list[Node]) -> list[int]:
    """An element in each cache line. The last one too, since a row may start anywhere."""
    first = max(min(value_range(column)[0] for column in columns), 0)
    last = max(value_range(column)[1] for column in columns)
    step = LINE_BYTES // dtypes.ITEM_SIZE[tensor.dtype]
    return [*range(first, last, step)[:_MAX_LINES_PER_ROW], last][:_MAX_LINES_PER_ROW]
