"""Write out a group as a loop over tiles.

    m[i] = max(x[i, k] for k)                    for c, in parallel:
    y[i, j] = exp(x[i, j] - m[i])     becomes        m[r] = max(x[8*c + r, k] for k)
                                                     y[8*c + r, j] = exp(x[8*c + r, j] - m[r])

Where tiles add into the same elements, a fixed number of chunks each add into a copy, and the
copies are combined in order. So no result depends on the number of threads.
"""

from collections.abc import Callable

from lowering.ir.schedule_tree import Loop, ScheduleNode, nest_time_loops
from lowering.schedule.fusion.cache_values import ValueCache
from lowering.schedule.fusion.cost_model import Tiling
from lowering.schedule.fusion.legality import FusionGroup, TiledAxis
from lowering.schedule.utils.loop_transforms import in_tile
from te.core import dtypes
from te.core.nodes import TRUE, Node, const, load, reads_data, variable
from te.core.reductions import MAX_FLOAT32_SUM_STEPS, Fold, Reduction, combine, identity
from te.index.polynomial import Poly
from te.index.ranges import value_range
from te.index.simplify import ceil_quotient, normal, simplify
from te.ir.stages import Nest, Place, Write, assign, axes_for
from te.ir.tensor import Tensor

_MIN_SUBTOTAL_ROWS = 32  # of a tile that repays a subtotal


class TiledGroup:
    """`inner` tensors are needed by nothing else, so each thread keeps only a tile of them."""

    def __init__(
        self,
        group: FusionGroup,
        tiling: Tiling,
        inner: list[Tensor],
        fills: list[Nest],
    ) -> None:
        self._group, self._tiling = group, tiling
        own = [cut.fill for cut in group.cuts if cut.fill]
        self._fills = {fill.outputs[0]: fill for fill in fills + own}
        tiles = ceil_quotient(group.extent, tiling.size)
        self._copies: dict[Tensor, Tensor] = {}
        self._loops = [simplify(variable("tile", 0, normal(tiles), "tile"))]
        number = Poly.of(self._loops[0])
        if tiling.parallel and group.summed:
            chunk = variable("chunk", 0, tiling.copies, "tile")
            turns = normal(ceil_quotient(tiles - chunk, tiling.copies))
            turn = simplify(variable("turn", 0, turns, "tile"))
            self._loops, number = [chunk, turn], Poly.of(turn) * tiling.copies + chunk
            for tensor in group.summed:
                shape, dtype = (
                    [const(tiling.copies), *tensor.extents],
                    dtypes.computed_as(tensor.dtype),
                )
                self._copies[tensor] = Tensor(f"{tensor.name}_parts", shape, dtype)
        self._subtotals = {
            t: t.like(f"{t.name}_tile") for t in self._copies if self._needs_tile_accumulator(t)
        }
        self._start = number * tiling.size
        self._slices: dict[Tensor, Tensor] = {}
        for tensor in inner:
            if tensor not in self._fills or self._fill_cut(tensor):
                shape = list(tensor.extents)
                shape[group.owned[tensor]] = const(tiling.size)
                self._slices[tensor] = Tensor(tensor.name, shape, tensor.dtype, tensor.axis_names)

    def _needs_tile_accumulator(self, tensor: Tensor) -> bool:
        """Whether an inner loop adds to it more often than float32 can bear, but not in one tile.

        Each tile then has a subtotal, which keeps float64 out of that loop.
        """
        (size, copies), group = (self._tiling.size, self._tiling.copies), self._group
        nests = [cut.nest for cut in group.cuts if tensor in cut.nest.outputs]
        writes = [write for nest in nests for write in nest.writes]
        shared = len(writes) > len(nests) and not any(nest.clocks for nest in nests)
        regular = shared and not any(reads_data(at) for write in writes for at in write.index)
        long = value_range(group.extent)[1] > copies * MAX_FLOAT32_SUM_STEPS
        summed = (tensor.dtype, group.summed[tensor]) == ("float32", "sum")
        return summed and regular and long and _MIN_SUBTOTAL_ROWS <= size <= MAX_FLOAT32_SUM_STEPS

    def _fill_cut(self, tensor: Tensor) -> TiledAxis | None:
        d, fill = self._group.owned.get(tensor), self._fills[tensor]
        if d is None or self._group.spans(tensor.extents[d]) is not self._group.extent:
            return None
        whole = assign(tensor, lambda _: fill.writes[0].value)
        return TiledAxis(whole, whole.shared_loops[d])

    def _place(self, tensor: Tensor, index: tuple[Node, ...]) -> Place:
        if tensor in self._subtotals:
            return self._subtotals[tensor], index
        if tensor in self._copies:
            return self._copies[tensor], (self._loops[0], *index)
        if tensor not in self._slices:
            return tensor, index
        d = self._group.owned[tensor]
        row = normal(Poly.of(index[d]) - self._start)
        return self._slices[tensor], (*index[:d], row, *index[d + 1 :])

    def _in_tile(self, cut: TiledAxis) -> Nest:
        return in_tile(cut.nest, cut.axis, self._start, self._tiling.size).retarget(self._place)

    def items(
        self, parallel: Node | None, alone: Callable[[Nest], list[ScheduleNode]], room: int
    ) -> list[ScheduleNode]:
        """`alone` schedules a nest outside the loop. Kept values may take `room` bytes."""
        before, cuts = [], []
        for tensor, fill in self._fills.items():
            if cut := self._fill_cut(tensor):
                cuts.append(cut)
            elif tensor not in self._copies:
                before += alone(fill)
        cache = ValueCache(self._loops, room)
        nests = cache.nests([self._in_tile(cut) for cut in (*cuts, *self._group.cuts)])
        body = nest_time_loops(nests)
        for tensor, subtotal in self._subtotals.items():
            axes, copy = axes_for(tensor), self._copies[tensor]
            zero = Write(subtotal, axes, axes, identity("sum", subtotal.dtype))
            flush = Write(copy, axes, (self._loops[0], *axes), load(subtotal, axes), TRUE, "sum")
            body = [Nest((zero,)), *body, Nest((flush,))]
        if self._copies:
            body = [*map(self._start_copy, self._copies), Loop(self._loops[1], tuple(body))]
        scratch = (*self._slices.values(), *self._subtotals.values(), *cache.tensors)
        loop = Loop(self._loops[0], tuple(body), False, parallel, scratch)
        after = [item for t in self._copies for item in alone(self._combined(t))]
        return [*before, loop, *after]

    def _start_copy(self, tensor: Tensor) -> Nest:
        copy, axes = self._copies[tensor], axes_for(tensor)
        start = identity(self._group.summed[tensor], copy.dtype)
        return Nest((Write(copy, axes, (self._loops[0], *axes), start),))

    def _combined(self, tensor: Tensor) -> Nest:
        kind, axes, fill = self._group.summed[tensor], axes_for(tensor), self._fills.get(tensor)
        chunk = variable("chunk", 0, self._tiling.copies, role="reduce")
        # An ordered reduction is never cut again.
        part = load(self._copies[tensor], (chunk, *axes))
        value = Reduction(Fold(kind, ordered=True), (chunk,), (part,)).node()
        if fill and fill.writes[0].value is not identity(kind, tensor.dtype):
            value = combine(kind, fill.writes[0].value, value)
        return Nest((Write(tensor, axes, axes, value, TRUE, "set" if fill else kind),))
