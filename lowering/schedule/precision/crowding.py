"""Whether any element of a scatter takes more additions than float32 can bear.

Indices that are read from data can all meet in one element. Where each moves a whole row of a large
tensor, counting them at the call is cheaper than summing in float64:

    y[p[e], f] += x[e, f]      has room if      hits[p[e]] += 1      stays small
"""

import math
from collections.abc import Sequence

from lowering.schedule.utils.trip_counts import max_steps
from lowering.target import Target
from te.core import dtypes
from te.core.nodes import FALSE, ONE, TRUE, ZERO, Node, const, load, loads
from te.core.primitives import apply, conjoin
from te.core.reductions import MAX_FLOAT32_SUM_STEPS, reduce_over
from te.index.domains import estimated_points, length, used_axes
from te.index.polynomial import Poly
from te.index.simplify import in_range, nonnegative
from te.ir.stages import Nest, Write, assign, axes_for
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size

_MIN_COUNTED_ROW_ELEMENTS = 16


def _pinned_by(index: Poly, axes: list[Node]) -> list[Node]:
    """The axes that a value of `index` fixes: all if they are its digits, and else the longest."""
    reach, left = Poly.of(0), list(axes)
    while left:
        steps = {axis: index.split(axis)[0] for axis in left}
        clear = (a for a in left if a.free.isdisjoint(set(axes) - {a}))
        digits = [a for a in clear if all(nonnegative(steps[b] - steps[a]) is TRUE for b in left)]
        if not digits or nonnegative(steps[digits[0]] - reach - 1) is not TRUE:
            return sorted(axes, key=max_steps)[-1:]
        reach += steps[digits[0]] * (Poly.of(length(digits[0])) - 1)
        left.remove(digits[0])
    return axes


class Crowding:
    """`computed` are the tensors that cannot be read ahead of time."""

    def __init__(self, computed: set[Tensor], target: Target | None) -> None:
        self._computed, self._target = computed, target
        self._counting: dict[Node, list[Nest]] = {}
        self._peaks: dict[tuple[object, ...], Node] = {}

    def has_room(self, write: Write, outer: tuple[Node, ...], fresh: int) -> Node:
        """The condition, where the tensor is set anew in the first `fresh` of the `outer` loops."""
        axes, scattered = list(outer[fresh:] + write.axes), list[Node]()
        for at in write.index:
            atoms = Poly.of(at).atoms()
            if all(atom.op in ("var", "size") or atom.free.issubset(outer) for atom in atoms):
                moving = [axis for axis in axes if axis in atoms]
                tiles = [axis for axis in moving if axis.data.role == "tile"]
                pinned = _pinned_by(Poly.of(at), [a for a in moving if a not in tiles])
                axes = [axis for axis in axes if axis not in tiles + pinned]
            else:
                scattered.append(at)
        if math.prod(map(max_steps, axes)) <= MAX_FLOAT32_SUM_STEPS:
            return TRUE
        used = used_axes(outer + write.axes, scattered)
        repeats = math.prod(max_steps(axis) for axis in axes if axis not in used)
        if repeats > MAX_FLOAT32_SUM_STEPS or not scattered:
            return FALSE
        if not self._is_worth_counting(write, scattered, used, outer):
            return FALSE
        return apply("le", self._peak(write, used), const(MAX_FLOAT32_SUM_STEPS // repeats))

    def nests_for(self, condition: Node) -> list[Nest]:
        return [nest for peak in loads([condition]) for nest in self._counting.get(peak, ())]

    def _is_worth_counting(
        self, write: Write, index: list[Node], used: Sequence[Node], outer: tuple[Node, ...]
    ) -> bool:
        size = estimated_size(write.tensor) * dtypes.ITEM_SIZE[write.tensor.dtype]
        row = estimated_points([axis for axis in outer + write.axes if axis not in used])
        is_known = self._computed.isdisjoint(node.data for node in loads(index))
        is_large = self._target is not None and size > self._target.l2_bytes
        return is_known and is_large and row >= _MIN_COUNTED_ROW_ELEMENTS

    def _peak(self, write: Write, used: Sequence[Node]) -> Node:
        """The most points of the `used` axes that go to one row."""
        pairs = zip(write.index, write.tensor.extents, strict=True)
        places = [(at, extent) for at, extent in pairs if at.free and at.free.issubset(used)]
        key = (*places, *used)
        if key not in self._peaks:
            index, shape = zip(*places, strict=True)
            hits, peak = Tensor("hits", shape, "int64"), Tensor("most_hits", (), "int64")
            inside = conjoin(in_range(at, 0, extent) for at, extent in places)
            rows = axes_for(hits)
            self._peaks[key] = load(peak, ())
            self._counting[self._peaks[key]] = [
                assign(hits, lambda _: ZERO),
                Nest((Write(hits, tuple(used), index, ONE, inside, "sum"),)),
                assign(peak, lambda _: reduce_over("max", rows, load(hits, rows))),
            ]
        return self._peaks[key]
