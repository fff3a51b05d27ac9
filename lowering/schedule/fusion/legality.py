"""Which stages can run together tile by tile, and along which axis of each.

Tiles must be independent: a tensor that the group writes is either owned, a slice to each tile,
or only accumulated into, and then not read. Threads need copies of the latter, unless each step
has a block to itself, as in `t[256 * step + j]` for `j < 256`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from lowering.checks import is_schedulable
from lowering.schedule.utils.reduction_forms import accumulating, covers_its_tensor
from te.core.nodes import ONE, TRUE, ZERO, Node
from te.index.domains import estimated, has_data_bounds, hull
from te.index.polynomial import Poly
from te.index.simplify import in_range, nonnegative, normal
from te.ir.stages import Nest, Place, Stage, Write
from te.ir.tensor import Tensor

_MAX_OVERHANG_STEPS = 8  # by which the axes of stages in one group may differ in length


class Slicing(NamedTuple):
    """Each step of an axis has `width` indices of a tensor's dimension to itself."""

    dimension: int
    width: Node = ONE


@dataclass(frozen=True, eq=False)
class TiledAxis:
    """A nest with the axis to cut it along. `fill` starts a reduction that the cut divides."""

    nest: Nest
    axis: Node
    fill: Nest | None = None

    @cached_property
    def box(self) -> tuple[Node, Node] | None:
        """Bounds that cover the axis, which may be one side of a triangle or a band."""
        return hull(self.axis, self.axis.free.intersection(self.nest.shared_loops) - {self.axis})

    @property
    def extent(self) -> Node:
        assert self.box is not None
        return self.box[1]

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

    def block(self, write: Write) -> Slicing | None:
        """Where the write's index merges the axis with others, as a reshape does."""
        d = self.along[write.tensor]
        line = None if d is None else Poly.of(write.index[d]).linear_in(self.axis)
        if d is None or line is None:
            return None
        width, rest = line
        is_affine = all(len(m) < 2 and all(a.op == "var" for a in m) for m in rest.terms)
        is_fixed = all(atom.op == "size" for atom in width.atoms())
        is_block = is_affine and is_fixed and in_range(rest, 0, width) is TRUE
        return Slicing(d, normal(width)) if is_block else None


def cuts_of(stage: Stage) -> list[TiledAxis]:
    if not isinstance(stage, Nest) or not is_schedulable(stage):
        return []
    cuts = [TiledAxis(stage, axis) for axis in stage.shared_loops]
    if (flat := accumulating(stage)) and covers_its_tensor(stage.writes[0], stage.time_axes):
        cuts += [
            TiledAxis(flat[1], axis, flat[0])
            for axis in flat[1].shared_loops[len(stage.shared_loops) :]
        ]
    return list(filter(_starts_at_zero, cuts))


def _starts_at_zero(cut: TiledAxis) -> bool:
    if len(cut.axis.free) == 1:
        return cut.axis.args[0] is ZERO
    if len(cut.nest.writes) > 1 or cut.nest.clocks or has_data_bounds(cut.axis):
        return False
    return cut.box is not None and cut.box[0] is ZERO and not cut.box[1].free


@dataclass(frozen=True)
class FusionGroup:
    """`owned` has the dimension that is sliced, and `summed` how the tiles' parts combine."""

    cuts: tuple[TiledAxis, ...] = ()
    extent: Node = ZERO
    owned: dict[Tensor, int] = field(default_factory=dict)
    summed: dict[Tensor, str] = field(default_factory=dict)

    @cached_property
    def blocks(self) -> dict[Tensor, Slicing]:
        """The `summed` tensors in which each step adds to a whole block of its own."""
        found = {}
        for tensor in self.summed:
            writes = ((cut, w) for cut in self.cuts for w in cut.nest.writes if w.tensor is tensor)
            block, *others = {cut.block(write) for cut, write in writes}
            if block and not others and self._holds_all_slices(tensor, block):
                found[tensor] = block
        return found

    @cached_property
    def contended(self) -> list[Tensor]:
        """The other `summed` tensors, to whose elements several tiles may add."""
        return [tensor for tensor in self.summed if tensor not in self.blocks]

    def _holds_all_slices(self, tensor: Tensor, slicing: Slicing) -> bool:
        end = Poly.of(self.extent) * slicing.width
        return nonnegative(Poly.of(tensor.extents[slicing.dimension]) - end) is TRUE

    def spans(self, extent: Node) -> Node | None:
        """The extent of the group with a stage of this one, if they are close enough."""
        overhang = (Poly.of(extent) - self.extent).constant
        if not self.cuts or (overhang is not None and 0 <= overhang <= _MAX_OVERHANG_STEPS):
            return extent
        return (
            self.extent if overhang is not None and -_MAX_OVERHANG_STEPS <= overhang < 0 else None
        )

    def plus(self, cut: TiledAxis) -> FusionGroup | None:
        extent, owned, summed = self.spans(cut.extent), dict(self.owned), dict(self.summed)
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

    def sliced(self) -> dict[Tensor, Slicing]:
        """`owned`, `blocks`, and the tensors of which each tile reads only its own slice."""
        found: dict[Tensor, int | None] = {}
        for cut in self.cuts:
            for tensor, d in cut.along.items():
                is_own = d is not None and all(
                    i[d] is cut.axis for t, i in cut.places if t is tensor
                )
                found[tensor] = d if is_own and found.get(tensor, d) == d else None
        read = {t: d for t, d in found.items() if d is not None and t not in self.summed}
        return {t: Slicing(d) for t, d in (read | self.owned).items()} | self.blocks

    def can_be_tiled_again(self) -> bool:
        """Whether all its stages can also run together along another axis.

        The inner level fills and combines whole slices, so no tile may overhang what it writes.
        """
        fit = (self._holds_all_slices(tensor, Slicing(d)) for tensor, d in self.owned.items())
        if any(cut.extent is not self.extent for cut in self.cuts) or not all(fit):
            return False
        options = [[c for c in cuts_of(cut.nest) if c.axis is not cut.axis] for cut in self.cuts]
        wider = FusionGroup().extensions(options)
        return any(estimated(group.extent) > 1 for group in wider)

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
