"""How to run one nest."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lowering.ir.variables import mentions
from lowering.schedule.utils.peeling import Interior
from te.core.nodes import Label, Node
from te.ir.tensor import Tensor


class Pattern(NamedTuple):
    """The variables in each index of an access. `identity` spares comparing tensors with `==`."""

    identity: int
    variables: tuple[frozenset[Label], ...]
    tensor: Tensor


def pattern_of(tensor: Tensor, index: tuple[Node, ...]) -> Pattern:
    return Pattern(id(tensor), tuple(map(mentions, index)), tensor)


@dataclass(frozen=True)
class NestPlan:
    """`order` ranks the nest's loops from the outside in.

    A loop in `vector` runs `lanes` at a time, and `unroll` says how many steps or vectors of it
    make a tile. Tiles keep within `interiors`. The accesses with a pattern in `packed` go to a copy
    whose layout follows the loops.
    """

    order: tuple[Label, ...]
    lanes: int = 1
    vector: frozenset[Label] = frozenset()
    unroll: dict[Label, int] = field(default_factory=dict)
    packed: tuple[Pattern, ...] = ()
    interiors: dict[Label, Interior] = field(default_factory=dict)

    def summary(self) -> str:
        def loop(label: Label) -> str:
            vectors = f" vectors of {self.lanes}" if label in self.vector else ""
            tile = f" by {self.unroll.get(label, 1)}{vectors}" if self.width(label) > 1 else ""
            return label.name + tile

        packed = ", ".join(pattern.tensor.name for pattern in self.packed)
        return (
            f"Loops: {', '.join(map(loop, self.order)) or 'none'}."
            + f" Packed: {packed}." * bool(packed)
        )

    def width(self, label: Label) -> int:
        return self.unroll.get(label, 1) * (self.lanes if label in self.vector else 1)


MIN_UNGUARDED_STEPS = 8  # that repay a second total
