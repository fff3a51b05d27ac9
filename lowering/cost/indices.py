"""Which arithmetic is on indices, and so is left out of every count."""

from collections.abc import Iterable

from te.core import dtypes
from te.core.nodes import Node, analyse, walk

_INDEX_OPERATIONS = (
    *("const", "size", "var", "add", "sub", "neg", "mul", "floordiv", "mod", "min", "max"),
    *("select", "lt", "le", "eq", "ne", "and", "or", "not"),
)
_LOADS = ("load", "load_if")


def is_of_indices(root: Node) -> bool:
    """Whether it is integer arithmetic on loop variables and sizes alone."""

    def rule(node: Node) -> bool:
        plain = node.op in _INDEX_OPERATIONS and node.dtype in (dtypes.INDEX, "bool")
        return plain and (node.op == "var" or all(arg.cache["of indices"] for arg in node.args))

    return bool(analyse(root, "of indices", rule, lambda node: node.op != "var"))


def index_arithmetic(values: Iterable[Node], indices: Iterable[Node]) -> set[Node]:
    """The integer operations that use only indices and sizes, or that serve only as addresses.

    `values` are what is stored or tested, and `indices` where it is stored.
    """
    values = list(values)
    used_as_values = set(walk(values, lambda node: node.op not in ("var", *_LOADS)))
    return {
        node
        for node in walk([*values, *indices])
        if node.dtype in dtypes.INTEGERS
        and node.op not in _LOADS
        and (node not in used_as_values or is_of_indices(node))
    }
