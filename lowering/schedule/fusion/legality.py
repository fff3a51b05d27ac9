"""Which stages can run together tile by tile, and along which axis of each.

Tiles must be independent: a tensor that the group writes is either owned, a slice to each tile,
or only accumulated into, and then not read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from lowering.checks import is_schedulable
from lowering.schedule.utils.reduction_forms import accumulating
from te.core.nodes import ONE, ZERO, Node
from te.index.polynomial import Poly
from te.ir.stages import Nest, Place, Stage, Write
from te.ir.tensor import Tensor

_MAX_OVERHANG_STEPS = 8  # by which the axes of stages in one group may differ in length


@dataclass(frozen=True, eq=False)
class TiledAxis:
    """A nest with the axis to cut it along. `fill` starts a reduction that the cut divides."""

    nest: Nest
    axis: Node
    fill: Nest | None = None

    @cached_property
    def places(self) -> list[Place]:
        reads = [(node.data, node.args) for node in self.nest.loads]
        return reads + [(write.tensor, write.index) for write in self.nest.writes]

    @cached_property
    def along(self) -> dict[Tensor, int | None]:
        """For each tensor, the dimension that all its accesses move along with the axis."""
        found: dict[Tensor, int | None] = {}
        for tensor, index in self.places:
            d = next(
                (d for d, at in enumerate(index) if Poly.of(at).split(self.axis)[0].terms), None
            )
            found[tensor] = d if found.get(tensor, d) == d else None
        return found

    def owns(self, tensor: Tensor, d: int) -> bool:
        """Whether the axis is the tensor's index there, counted from the start of any tile."""
        starts = (Poly.of(index[d]) - self.axis for t, index in self.places if t is tensor)
        parts = (monomial for start in starts for monomial in start.terms)
        return all(m and all(a.op == "var" and a.data.role == "tile" for a in m) for m in parts)


def cuts_of(stage: Stage) -> list[TiledAxis]:
    if not isinstance(stage, Nest) or not is_schedulable(stage):
        return []
    cuts = [TiledAxis(stage, axis) for axis in stage.shared_loops]
    if (flat := accumulating(stage)) and _covers_its_tensor(stage.writes[0]):
        cuts += [
            TiledAxis(flat[1], axis, flat[0])
            for axis in flat[1].shared_loops[len(stage.shared_loops) :]
        ]
    return [cut for cut in cuts if cut.axis.args[0] is ZERO and len(cut.axis.free) == 1]


def _covers_its_tensor(write: Write) -> bool:
    """One step of a recurrence does not, and combining copies would wipe the other steps."""
    pairs = zip(write.index, write.tensor.extents, strict=True)
    return all(index in write.axes or extent is ONE for index, extent in pairs)


@dataclass(frozen=True)
class FusionGroup:
    """`owned` has the dimension that is sliced, and `summed` how the tiles' parts combine."""

    cuts: tuple[TiledAxis, ...] = ()
    extent: Node = ZERO
    owned: dict[Tensor, int] = field(default_factory=dict)
    summed: dict[Tensor, str] = field(default_factory=dict)

    def spans(self, extent: Node) -> Node | None:
        """The extent of the group with a stage of this one, if they are close enough."""
        overhang = (Poly.of(extent) - self.extent).constant
        if not self.cuts or (overhang is not None and 0 <= overhang <= _MAX_OVERHANG_STEPS):
            return extent
        return (
            self.extent if overhang is not None and -_MAX_OVERHANG_STEPS <= overhang < 0 else None
        )

    def plus(self, cut: TiledAxis) -> FusionGroup | None:
        extent, owned, summed = self.spans(cut.axis.args[1]), dict(self.owned), dict(self.summed)
        if extent is None:
            return None
        for write in cut.nest.writes:
            tensor, d = write.tensor, cut.along[write.tensor]
            if tensor in owned:
                continue
            if tensor not in summed and d is not None and cut.owns(tensor, d):
                owned[tensor] = d
            elif (
                write.combine == "set" or summed.setdefault(tensor, write.combine) != write.combine
            ):
                return None
        cuts = (*self.cuts, cut)
        fresh = (owned.keys() - self.owned.keys()) | (summed.keys() - self.summed.keys())
        for other in cuts:
            for tensor in other.along if other is cut else fresh.intersection(other.along):
                if tensor in owned and not other.owns(tensor, owned[tensor]):
                    return None
                if tensor in summed and other.nest.reads_tensor(tensor):
                    return None
        return FusionGroup(cuts, extent, owned, summed)

    def affinity(self, cut: TiledAxis) -> int:
        """How many tensors the cut moves along in step with the group."""
        return sum(
            d is not None and any(other.along.get(tensor) == d for other in self.cuts)
            for tensor, d in cut.along.items()
        )

    def extensions(self, options: Sequence[Sequence[TiledAxis]]) -> Iterator[FusionGroup]:
        """The ways to add a stage, or all those of a recurrence, given the cuts of each."""
        for first in options[0]:
            group = self.plus(first)
            for cuts in options[1:]:
                if group is not None:
                    ranked = sorted(cuts, key=group.affinity, reverse=True)
                    group = next(filter(None, map(group.plus, ranked)), None)
            if group and (not self.cuts or any(map(self.affinity, group.cuts[len(self.cuts) :]))):
                yield group
