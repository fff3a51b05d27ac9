"""Where a slope may be infinite although every input is finite, as that of `sqrt` is at 0.

There it matters whether an adjoint is 0 because a branch was not taken, or merely came out as 0.
Telling the two apart costs a pass over the graph, which `sqrt(v + 1e-5)` or a softmax can skip.
"""

from te.core import dtypes
from te.core.nodes import Node, analyse, reads_data
from te.core.primitives import PRIMITIVES
from te.core.reductions import Reduction
from te.ir.graph import writes_to

_MAX_SIGN_DEPTH = 12  # nodes
_UNKNOWN, _NOT_NEGATIVE, _POSITIVE = range(3)
_LEAST_SMOOTH_SIGN = {"positive": _POSITIVE, "not negative": _NOT_NEGATIVE}


def is_singular(node: Node) -> bool:
    """Whether the slope of this one operation may be infinite."""
    if not node.args or not dtypes.is_float(node.dtype) or not reads_data(node):
        return False
    first, last = node.args[0], node.args[-1]
    match node.op:
        case "div":
            return reads_data(last) and _sign(last) != _POSITIVE
        case "power" | "whole_power":
            return _sign(first) != _POSITIVE and not (last.op == "const" and last.data >= 1)
    domain = PRIMITIVES[node.op].smooth_on if node.op in PRIMITIVES else "all"
    return domain == "some" or (domain != "all" and _sign(first) < _LEAST_SMOOTH_SIGN[domain])


def may_be_infinite(node: Node, slope: Node) -> bool:
    """Whether `slope`, a partial derivative of `node`, may be."""

    def has_pole(part: Node) -> bool:
        own = is_singular(part) and not PRIMITIVES[part.op].stays_finite
        return own or (is_open(part) and any(arg.cache["pole"] for arg in part.args))

    def is_open(part: Node) -> bool:
        return part.op in ("mul", "mulz", "div", "add", "sub", "neg")

    is_product = node.op in ("mul", "mulz")
    return bool(analyse(slope, "pole", has_pole, is_open)) if is_product else is_singular(node)


def _sign(node: Node, depth: int = _MAX_SIGN_DEPTH) -> int:
    """A sum is taken to have a term, and `exp` not to underflow."""
    if node.op == "const":
        return _POSITIVE if node.data > 0 else _NOT_NEGATIVE if node.data == 0 else _UNKNOWN
    if node.op in ("exp", "exp2", "cosh", "sigmoid", "size"):
        return _POSITIVE
    if node.op == "abs" or (node.op == "mul" and node.args[0] is node.args[1]):
        return _NOT_NEGATIVE
    key = f"sign within {depth}"
    if key not in node.cache:
        node.cache[key] = _sign_from_operands(node, depth - 1) if depth else _UNKNOWN
    return int(node.cache[key])


def _sign_from_operands(node: Node, depth: int) -> int:
    match node.op:
        case "load":
            return min((_sign(w.value, depth) for w in writes_to(node.data)), default=_UNKNOWN)
        case "reduce" if node.data.kind == "sum":
            return _sign(Reduction.of(node).value, depth)
        case "add":
            signs = [_sign(arg, depth) for arg in node.args]
            return max(signs) if min(signs) else _UNKNOWN
        case "max":
            return max(_sign(arg, depth) for arg in node.args)
        case "select":
            return min(_sign(arg, depth) for arg in node.args[1:])
        case "mul" | "div" | "min" | "sqrt" | "rsqrt" | "cast" | "exact" | "stop_gradient":
            return min(_sign(arg, depth) for arg in node.args)
    return _UNKNOWN
