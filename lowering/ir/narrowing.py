"""Work out vectors of indices in 32 bits, where their ranges allow it.

    min(max(int64(k) + 1, 0), 63)      is      int64(min(max(k, -1) + 1, 63))      for an int32 k

That takes half the registers, and most CPUs can neither multiply, compare nor convert 64-bit lanes.
Sums and products need no check: their low bits depend only on the low bits of their operands.
"""

from collections.abc import Sequence

from lowering.ir.loops import lane_of
from te.core import dtypes
from te.core.nodes import Node, const, rewrite
from te.core.primitives import apply, cast
from te.index.ranges import value_range

_LEAST, _MOST = dtypes.LIMITS["int32"]
_ON_LOW_BITS = ("add", "sub", "neg", "mul", "and", "or", "xor", "select")


def fits(node: Node) -> bool:
    return _shift([node]) == 0


def _shift(nodes: Sequence[Node]) -> int | None:
    """What to take from them all, so that they fit in 32 bits."""
    ranges = [value_range(node) for node in nodes]
    least, most = min(lo for lo, _ in ranges), max(hi for _, hi in ranges)
    if most - least > _MOST - _LEAST:
        return None
    return max(most - _MOST, 0) + min(least - _LEAST, 0)


def _divisor(node: Node) -> int:
    is_fixed = node.op in ("floordiv", "mod") and node.args[1].op == "const"
    return node.args[1].data if is_fixed and 0 < node.args[1].data <= _MOST else 0


def is_narrowable(node: Node) -> bool:
    """Whether the low bits of an operation on int64 can be had from 32-bit operands."""
    if node.dtype != dtypes.INDEX:
        return False
    if divisor := _divisor(node):
        return fits(node.args[0]) or (node.op == "mod" and divisor.bit_count() == 1)
    return node.op in _ON_LOW_BITS or (node.op in ("min", "max") and _shift(node.args) is not None)


def low_bits(root: Node) -> Node:
    """An integer as an int32, which wraps around."""

    def stop(node: Node) -> Node | None:
        if node.dtype == "bool" or "low bits" in node.cache:
            known: Node = node.cache.get("low bits", node)
            return known
        if lane_of(node) and is_narrowable(node):
            return None
        is_widened = node.op == "cast" and node.args[0].dtype in (*dtypes.INTEGERS, "bool")
        return cast(node.args[0] if is_widened else node, "int32")

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        old.cache["low bits"] = new = _on_low_bits(old, args)
        return new

    return rewrite([root], rule, stop)[0]


def _on_low_bits(old: Node, args: tuple[Node, ...]) -> Node:
    if old.op in ("min", "max"):
        shift = const(_shift(old.args), "int32")
        return apply("add", apply(old.op, *(apply("sub", arg, shift) for arg in args)), shift)
    if _divisor(old).bit_count() <= 1 or value_range(args[0])[0] >= 0:
        return apply(old.op, *args)
    # C rounds towards 0, so a negative top is divided as its complement.
    top, zero = args[0], const(0, "int32")
    sign = apply("select", apply("lt", top, zero), const(-1, "int32"), zero)
    size = apply("max", apply("xor", top, sign), zero)
    whole = apply("xor", apply("floordiv", size, args[1]), sign)
    return whole if old.op == "floordiv" else apply("sub", top, apply("mul", whole, args[1]))


def _is_choice(node: Node) -> bool:
    """Between two constants, which Python's floats make a float64."""
    return node.op == "select" and node.args[1].op == node.args[2].op == "const"


def narrowed(node: Node) -> Node | None:
    """An equal vector that does this operation in 32 bits, if there is one."""
    if not lane_of(node) or not node.args:
        return None
    if node.op == "cast" and _is_choice(node.args[0]) and node.dtype == "float32":
        condition, *choices = node.args[0].args
        return apply("select", condition, *(cast(choice, node.dtype) for choice in choices))
    if node.args[-1].dtype != dtypes.INDEX:
        return None
    if node.op in ("lt", "le", "eq", "ne") and (shift := _shift(node.args)) is not None:
        sides = (apply("sub", low_bits(arg), const(shift, "int32")) for arg in node.args)
        return apply(node.op, *sides)
    if node.op == "cast" and node.dtype == "int32" and is_narrowable(node.args[0]):
        return low_bits(node.args[0])
    if node.op == "cast" and dtypes.is_float(node.dtype) and fits(node.args[0]):
        return cast(low_bits(node.args[0]), node.dtype)
    return cast(low_bits(node), dtypes.INDEX) if is_narrowable(node) and fits(node) else None
