"""Fuse a multiplication into the addition that takes it, except within an exact value.

Differences are left alone: `x*x - y*y` must stay 0 where x and y are equal.
"""

from collections import Counter
from collections.abc import Sequence

from te.core import dtypes
from te.core.nodes import Node, make, rewrite, walk, with_args

_TRANSPARENT = ("exact", "stop_gradient")


def plus(total: Node, value: Node) -> Node:
    """`total + value`, in one operation if the value is a product."""
    if value.op == "neg" and value.args[0].op == "mul":
        first, second = value.args[0].args
        return make("fma", (make("neg", (first,), value.dtype), second, total), value.dtype)
    if value.op == "mul":
        return make("fma", (*value.args, total), value.dtype)
    return make("add", (total, value), value.dtype)


def form_fma(roots: Sequence[Node]) -> list[Node]:
    uses = Counter(arg for node in walk(roots) for arg in node.args)

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "add" and dtypes.is_float(old.dtype):
            for side in (1, 0):
                if args[side].op == "mul" and uses[old.args[side]] == 1:
                    return plus(args[1 - side], args[side])
        return with_args(old, args)

    return rewrite(roots, rule, lambda node: node if node.op in ("exact", "var") else None)


def drop_markers(roots: Sequence[Node]) -> list[Node]:
    return rewrite(
        roots, lambda old, args: args[0] if old.op in _TRANSPARENT else with_args(old, args)
    )
