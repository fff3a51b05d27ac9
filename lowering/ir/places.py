"""Where in memory the lanes of an access lie."""

from typing import NamedTuple

from lowering.ir.loops import lane_of
from te.core.nodes import TRUE, Node
from te.core.primitives import apply
from te.index.polynomial import Poly
from te.index.ranges import value_range
from te.ir.tensor import Tensor


class Place(NamedTuple):
    """From `start` by `stride`, or at `offsets` from `start`. A scalar has neither."""

    start: Node
    stride: Node | None = None
    offsets: Node | None = None

    @property
    def step(self) -> int | None:
        """The stride, if it is a constant."""
        return self.stride.data if self.stride and self.stride.op == "const" else None

    @property
    def rotation(self) -> tuple[Node, Node] | None:
        """The first lane's offset and the row's length, if the lanes go round a row in order."""
        if self.offsets is None or self.offsets.op != "mod" or not (lane := lane_of(self.offsets)):
            return None
        top, length = self.offsets.args
        line = Poly.of(top).linear_in(lane)
        if not line or line[0].constant != 1 or lane_of(length) or value_range(length)[0] < 0:
            return None
        return apply("mod", line[1].node(), length), length


def place_of(tensor: Tensor, index: tuple[Node, ...]) -> Place:
    offset = Poly({})
    for position, extent in enumerate(tensor.extents):
        offset = offset * extent + (index[position] if position < len(index) else 0)
    lane = next((lane for at in index if (lane := lane_of(at))), None)
    if lane is None:
        return Place(offset.node())
    if line := offset.linear_in(lane):
        return Place(line[1].node(), stride=line[0].node())
    moving = Poly({m: c for m, c in offset.terms.items() if any(lane in atom.free for atom in m)})
    return Place((offset - moving).node(), offsets=moving.node())


def split_load(node: Node) -> tuple[Node, tuple[Node, ...]]:
    """The condition and the index of a `load` or a `load_if`."""
    return (node.args[0], node.args[1:]) if node.op == "load_if" else (TRUE, node.args)
