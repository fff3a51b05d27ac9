"""How many steps a loop takes."""

from te.core.nodes import Node, reads_data, walk
from te.index.domains import estimated_length
from te.index.polynomial import Poly
from te.index.ranges import value_range
from te.index.simplify import normal, operands

MAX_SHORT_STEPS = 4  # as of an axis of coordinates, corners or colours
_MAX_KNOWN_STEPS = 1 << 20  # a greater bound on a symbolic loop is only the limit on sizes


def max_steps(axis: Node) -> int:
    """A bound on the length of a loop."""
    pairs = [
        (lo, hi) for lo in operands("max", axis.args[0]) for hi in operands("min", axis.args[1])
    ]
    return max(min(value_range(normal(Poly.of(hi) - lo))[1] for lo, hi in pairs), 0)


def typical_steps(axis: Node) -> int:
    most = max_steps(axis)
    bounded = most <= _MAX_KNOWN_STEPS or all(node.op != "size" for node in walk(axis.args))
    known = bounded and not any(map(reads_data, axis.args))
    return max(most if known else estimated_length(axis), 1)
