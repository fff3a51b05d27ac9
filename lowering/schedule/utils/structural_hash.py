"""A quick test of whether two expressions may be copies."""

from te.core.nodes import Node, analyse


def structural_hash(root: Node) -> int:
    """Equal for expressions that differ only in their variables and the order of sums of them."""

    def rule(node: Node) -> int:
        args = [arg.cache["structural hash"] for arg in node.args]
        data = node.data.serial if node.op == "load" else None if node.op == "var" else node.data
        return hash((node.op, node.dtype, data, *args))

    return int(analyse(root, "structural hash", rule))
