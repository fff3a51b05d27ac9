"""Give the lanes of a scatter copies of a small table, so that none waits for the one before.

    h[bin[i + lane]] += x[i + lane]      becomes      own[lane % 4, bin[i + lane]] += x[i + lane]
                                                      h[b] += own[copy, b]   afterwards

Neighbouring pixels or samples tend to fall in one bin, and an addition to memory then takes three
times as long.
"""

from dataclasses import replace

from lowering.ir.loops import lane_of
from lowering.schedule.nest.pack import Packed, Window
from lowering.schedule.search.plan import NestPlan
from lowering.target import Target
from te.core import dtypes
from te.core.nodes import Node, const, reads_data, variable
from te.index.simplify import normal, remainder
from te.ir.stages import Nest, Place, Write
from te.ir.tensor import Tensor

_COPIES = 4
_MIN_ADDITIONS_PER_ELEMENT = 16  # of the copies, which repay clearing and adding them


def is_worth_privatising(window: Window, plan: NestPlan, additions: float, target: Target) -> bool:
    """`additions` are those between clearing the copies and adding them up."""
    is_scattered = all(
        any(reads_data(at) and any(var.data in plan.vector for var in at.free) for at in index)
        for index in window.indices
    )
    elements = _COPIES * window.elements
    is_small = all(extent.op == "const" for extent in window.extents) and (
        elements * dtypes.ITEM_SIZE[window.tensor.dtype] <= target.l1_bytes
    )
    is_busy = (
        additions >= _MIN_ADDITIONS_PER_ELEMENT * elements or not target.min_vector_instructions
    )
    return window.combine == "sum" and is_scattered and is_small and is_busy


class Private:
    """`one` is a single copy, which the nest is vectorised with."""

    def __init__(self, window: Window) -> None:
        self.one = Packed(window, NestPlan(()))
        shape = [const(_COPIES), *self.one.tensor.extents]
        self.tensor = Tensor(f"{window.tensor.name}_lanes", shape, window.tensor.dtype)

    def spread(self, nest: Nest) -> Nest:
        """Send each lane of a vectorised nest to its copy."""

        def moved(write: Write) -> Write:
            lane = next(filter(None, map(lane_of, write.index)), 0)
            index = normal(remainder(lane, _COPIES)), *write.index
            return replace(write, tensor=self.tensor, index=index)

        return nest.with_writes(moved(w) if w.tensor is self.one.tensor else w for w in nest.writes)

    def copies(self) -> list[Nest | None]:
        """What runs before the nest, and what runs after it."""
        copy = variable("copy", 0, _COPIES)

        def place(tensor: Tensor, index: tuple[Node, ...]) -> Place:
            return (self.tensor, (copy, *index)) if tensor is self.one.tensor else (tensor, index)

        return [nest and nest.retarget(place).inside((copy,)) for nest in self.one.copies()]
