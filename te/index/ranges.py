"""Numeric ranges of integer expressions, and which of them may wrap around."""

from te.core import dtypes
from te.core.nodes import Node, analyse, reads_data

MAX_SIZE = 2**40  # a size that is known only at call time; kernels refuse more
_MAX_EXTENT = 2**52  # a product of such sizes, as far as it can describe memory
_MAX_SUMMANDS = 16  # of such products, in an index that is multiplied by one more size

Range = tuple[int, int]


def value_range(node: Node) -> Range:
    """The least and greatest value of an integer or boolean expression."""
    result: Range = node.cache.get("range") or analyse(node, "range", _range, _has_integer_operands)
    return result


def may_wrap(node: Node) -> bool:
    """Whether this operation can overflow, so that the laws of ordinary integers fail for it."""
    value_range(node)
    return "wraps" in node.cache


def _has_integer_operands(node: Node) -> bool:
    return node.op not in ("load", "reduce") and not any(
        dtypes.is_float(arg.dtype) for arg in node.args
    )


def _range(node: Node) -> Range:
    whole = dtypes.LIMITS.get(node.dtype, (0, 0))
    if node.op == "const" and node.dtype in dtypes.LIMITS:
        return int(node.data), int(node.data)
    if node.op == "size":
        return 0, MAX_SIZE
    if node.op == "select":
        branches = [value_range(arg) for arg in node.args[1:]]
        return min(lo for lo, _ in branches), max(hi for _, hi in branches)
    if node.dtype not in dtypes.INTEGERS or not node.args or not _has_integer_operands(node):
        return whole
    lo, hi = _unwrapped(node, [arg.cache["range"] for arg in node.args]) or whole
    if node.op == "mul" and not reads_data(node) and any(map(_is_symbolic_size, node.args)):
        factor = max(min(map(abs, arg.cache["range"][1:])) for arg in node.args)
        if factor <= _MAX_SUMMANDS * _MAX_EXTENT and not any(
            arg.op == "const" for arg in node.args
        ):
            lo, hi = max(lo, -_MAX_EXTENT), min(hi, _MAX_EXTENT)
    if lo < whole[0] or hi > whole[1]:
        node.cache["wraps"] = True
        return whole
    return lo, hi


def _is_symbolic_size(node: Node) -> bool:
    return not node.free and node.op != "const"


def _unwrapped(node: Node, operands: list[Range]) -> Range | None:
    (a, b), (c, d) = operands[0], operands[-1]
    match node.op:
        case "var":
            return a, max(a, d - 1)
        case "cast" | "stop_gradient" | "exact":
            return a, b
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "neg":
            return -b, -a
        case "mul":
            products = (a * c, a * d, b * c, b * d)
            return min(products), max(products)
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "abs":
            return max(0, a, -b), max(-a, b)
        case "sign":
            return -1 if a < 0 else 0, 1
        case "floordiv" if c > 0:
            return min(a // c, a // d), max(b // c, b // d)
        case "floordiv" if c == 0:
            return min(a, 0), max(b, 0)
        case "mod":
            top = max(d - 1, 0)
            return min(c + 1, 0), min(b, top) if a >= 0 and c >= 0 else top
        case "and" if a >= 0 or c >= 0:
            return 0, min(hi for lo, hi in operands if lo >= 0)
        case "shr" if a >= 0:
            return 0, b >> min(max(c, 0), 64)
    return None
