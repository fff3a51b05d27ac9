"""Name reduction variables by their nesting, so that equal reductions are the same node.

Siblings over equal ranges then share a variable, and so one loop, and none hides another.
"""

from collections.abc import Sequence

from te.core.nodes import (
    Label,
    Node,
    analyse,
    bound_variables,
    make,
    rewrite,
    substitute,
    with_args,
)


def nesting(root: Node) -> int:
    """How many reductions deep the expression goes."""

    def rule(node: Node) -> int:
        inner = max((int(arg.cache["nesting"]) for arg in node.args), default=0)
        return inner + (node.op == "reduce")

    return int(analyse(root, "nesting", rule))


def mentions(root: Node) -> frozenset[Label]:
    """The variables that stand in the expression itself, and not only in the bounds of others."""

    def rule(node: Node) -> frozenset[Label]:
        if node.op == "var":
            return frozenset([node.data])
        bound = bound_variables(node) if node.op == "reduce" else ()
        parts = [*node.args, *(limit for var in bound for limit in var.args)]
        found = frozenset[Label]().union(*(part.cache["mentions"] for part in parts))
        return found.difference(var.data for var in bound)

    labels: frozenset[Label] = analyse(root, "mentions", rule)
    return labels


class Renamer:
    def __init__(self) -> None:
        self._labels: dict[tuple[int, int, str], Label] = {}

    def __call__(self, roots: Sequence[Node]) -> list[Node]:
        return rewrite(roots, self._renamed, lambda node: None if nesting(node) else node)

    def _renamed(self, old: Node, args: tuple[Node, ...]) -> Node:
        node = with_args(old, args)
        if node.op != "reduce":
            return node
        parts, count = list(args), len(bound_variables(node))
        for position in range(-count, 0):
            var = parts[position]
            key = (nesting(node), count + position, var.data.name)
            label = self._labels.setdefault(key, Label(var.data.name, "reduce"))
            parts = substitute(parts, {var: make("var", var.args, var.dtype, label)})
        return with_args(node, tuple(parts))
