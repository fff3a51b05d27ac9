"""Write out a group as a loop over tiles.

    m[i] = max(x[i, k] for k)                    for c, in parallel:
    y[i, j] = exp(x[i, j] - m[i])     becomes        m[r] = max(x[8*c + r, k] for k)
                                                     y[8*c + r, j] = exp(x[8*c + r, j] - m[r])

Where tiles add into the same elements, a fixed number of chunks each add into a copy, and the
copies are combined in order. So no result depends on the number of threads.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from lowering.ir.schedule_tree import Loop, ScheduleNode, map_nests, stages_in
from lowering.schedule.fusion.cost_model import Tiling, summary
from lowering.schedule.fusion.legality import FusionGroup, Slicing, TiledAxis
from lowering.schedule.utils.loop_transforms import in_tile
from lowering.schedule.utils.reduction_forms import accumulate_in_registers
from lowering.schedule.utils.trip_counts import max_steps
from te.core import dtypes
from te.core.nodes import TRUE, Node, const, load, reads_data, rebound, variable
from te.core.primitives import conjoin
from te.core.reductions import MAX_FLOAT32_SUM_STEPS, Fold, Reduction, combine, identity
from te.index.domains import hull, tighten
from te.index.polynomial import Poly
from te.index.ranges import value_range
from te.index.simplify import (
    ceil_quotient,
    in_range,
    maximum,
    minimum,
    nonnegative,
    normal,
    operands,
    simplify,
)
from te.ir.origins import as_name
from te.ir.stages import Nest, Place, Write, assign, axes_for
from te.ir.tensor import Tensor

_MIN_SUBTOTAL_ROWS = 32  # of a tile that repays a subtotal


class TileBody(NamedTuple):
    items: list[ScheduleNode]
    scratch: list[Tensor]


def lift_scratch(items: Sequence[ScheduleNode]) -> TileBody:
    """For loops within a threaded one, which alone can give each thread its own."""
    body = TileBody([], [])
    for item in items:
        if isinstance(item, Loop):
            inner = lift_scratch(item.body)
            body.scratch.extend([*item.scratch, *inner.scratch])
            item = replace(item, body=tuple(inner.items), scratch=())
        body.items.append(item)
    return body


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
        if tiling.parallel and group.contended:
            chunk = variable("chunk", 0, tiling.copies, "tile")
            turn, number = self._turns(chunk, tiles)
            self._loops = [chunk, turn]
            for tensor in group.contended:
                shape, dtype = (
                    [const(tiling.copies), *tensor.extents],
                    dtypes.computed_as(tensor.dtype),
                )
                self._copies[tensor] = Tensor(
                    as_name(f"{tensor.name}_parts", tensor.name), shape, dtype
                )
        self._subtotals = {
            t: t.like(f"{t.name}_tile") for t in self._copies if self._needs_tile_accumulator(t)
        }
        self._start = number * tiling.size
        self._slices: dict[Tensor, Tensor] = {}
        for tensor in inner:
            if tensor not in self._fills or self._fill_cut(tensor):
                self._slices[tensor] = self._slice(tensor, Slicing(group.owned[tensor]))
        self._private = list(self._slices.values())
        self._slicings = {tensor: Slicing(d) for tensor, d in group.owned.items()}
        if tiling.nested:  # it sees only slices, as a program of its own would
            self._slicings = group.sliced()
            for tensor, slicing in self._slicings.items():
                self._slices.setdefault(tensor, self._slice(tensor, slicing))
        self._wholes = {part: t for t, part in self._slices.items() if part not in self._private}

    def _turns(self, chunk: Node, tiles: Poly) -> tuple[Node, Poly]:
        """The loop over a chunk's tiles, and a tile's number.

        Neighbouring tiles keep rows with the thread that had them last. Where the work moves with
        the rows, or the chunks would be uneven, they are dealt in turn.
        """
        copies, count = self._tiling.copies, normal(tiles)
        is_even = not any(summary(cut).slanted for cut in self._group.cuts)
        if is_even and count.op == "const" and count.data % copies == 0:
            turn = simplify(variable("turn", 0, count.data // copies, "tile"))
            return turn, Poly.of(chunk) * (count.data // copies) + turn
        turn = simplify(variable("turn", 0, normal(ceil_quotient(tiles - chunk, copies)), "tile"))
        return turn, Poly.of(turn) * copies + chunk

    def _slice(self, tensor: Tensor, slicing: Slicing) -> Tensor:
        shape = list(tensor.extents)
        shape[slicing.dimension] = normal(Poly.of(slicing.width) * self._tiling.size)
        return Tensor(tensor.name, shape, tensor.dtype, tensor.axis_names)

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

    def _in_slice(self, tensor: Tensor, index: tuple[Node, ...]) -> Place:
        if tensor not in self._slices:
            return tensor, index
        return self._slices[tensor], _shifted(index, self._slicings[tensor], -self._start)

    def _in_memory(self, tensor: Tensor, index: tuple[Node, ...]) -> Place:
        if tensor in self._subtotals:
            return self._subtotals[tensor], index
        if tensor in self._copies:
            return self._copies[tensor], (self._loops[0], *index)
        if tensor in self._wholes:
            whole = self._wholes[tensor]
            return whole, _shifted(index, self._slicings[whole], self._start)
        return tensor, index

    def _in_tile(self, cut: TiledAxis) -> Nest:
        if len(cut.axis.free) == 1:
            nest = in_tile(cut.nest, cut.axis, self._start, self._tiling.size)
        else:
            nest = _slanted_tile(cut, self._start, self._tiling.size)
        if self._adds_up_first(nest):
            nest = accumulate_in_registers(nest)
        return nest.retarget(self._in_slice)

    def _adds_up_first(self, nest: Nest) -> bool:
        """Whether a tile adds its own terms up, so that the total needs no float64."""
        (write, *others) = nest.writes
        if others or self._tiling.nested or write.tensor not in self._group.summed:
            return False
        summed = [axis for axis in write.axes if all(axis not in at.free for at in write.index)]
        is_inner = all(axis.free.isdisjoint(summed) for axis in write.axes if axis not in summed)
        return is_inner and math.prod(map(max_steps, summed)) <= MAX_FLOAT32_SUM_STEPS

    def items(
        self,
        parallel: Node | None,
        alone: Callable[[Nest], list[ScheduleNode]],
        arrange: Callable[[list[Nest], Sequence[Tensor]], TileBody],
    ) -> list[ScheduleNode]:
        """`alone` schedules a nest outside the loop, and `arrange` those of a tile."""
        before, cuts = [], []
        for tensor, fill in self._fills.items():
            if cut := self._fill_cut(tensor):
                cuts.append(cut)
            elif tensor not in self._copies:
                before += alone(fill)
        nests = [self._in_tile(cut) for cut in (*cuts, *self._group.cuts)]
        body, more = arrange(nests if self._tiling.nested else self._boxed(nests), self._private)
        if self._copies or self._wholes:
            body = map_nests(body, lambda nest, _: [nest.retarget(self._in_memory)])
        for tensor, subtotal in self._subtotals.items():
            axes, copy = axes_for(tensor), self._copies[tensor]
            zero = Write(subtotal, axes, axes, identity("sum", subtotal.dtype))
            flush = Write(copy, axes, (self._loops[0], *axes), load(subtotal, axes), TRUE, "sum")
            body = [Nest((zero,)), *body, Nest((flush,))]
        if self._copies:
            body = [*map(self._start_copy, self._copies), Loop(self._loops[1], tuple(body))]
        used = {tensor for stage in stages_in(body) for tensor in stage.outputs}
        scratch = (*(t for t in self._private if t in used), *self._subtotals.values(), *more)
        loop = Loop(self._loops[0], tuple(body), False, parallel, scratch)
        after = [item for t in self._copies for item in alone(self._combined(t))]
        return [*before, loop, *after]

    def _boxed(self, nests: list[Nest]) -> list[Nest]:
        """A private tensor is set over the box around its triangle: the corner is never used."""
        writers = Counter(tensor for nest in nests for tensor in nest.outputs)

        def boxed(nest: Nest) -> Nest:
            (write, *others) = nest.writes
            is_alone = not others and not nest.clocks and writers[write.tensor] == 1
            if not is_alone or write.tensor not in self._private or write.combine != "set":
                return nest
            domain = write.domain
            for position in reversed(range(len(write.axes))):
                axis = domain.axes[position]
                outer = axis.free.intersection(domain.axes) - {axis}
                if outer and axis in domain.values[1:] and (box := hull(axis, outer)):
                    end = write.tensor.extents[domain.values[1:].index(axis)]
                    wide = rebound(axis, maximum(box[0], 0), minimum(box[1], end))
                    domain = domain.replace(axis, wide, [wide])
            return nest.with_writes([write.over(domain)])

        return list(map(boxed, nests))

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


def _shifted(index: tuple[Node, ...], slicing: Slicing, steps: Poly) -> tuple[Node, ...]:
    d, width = slicing
    return (*index[:d], normal(steps * width + index[d]), *index[d + 1 :])


def _slanted_tile(cut: TiledAxis, start: Poly, size: int) -> Nest:
    """For an axis whose bounds move with outer loops. Those skip the steps that miss the tile."""
    (write,), axis = cut.nest.writes, cut.axis
    row = variable(axis.data.name, 0, minimum(size, Poly.of(cut.extent) - start))
    lows, highs = operands("max", axis.args[0]), operands("min", axis.args[1])
    tests = [nonnegative(start + size - 1 - lo) for lo in lows]
    tests += [nonnegative(Poly.of(hi) - start - 1) for hi in highs]
    inside = conjoin(in_range(start + row, lo, hi) for lo in lows for hi in highs)
    domain = write.domain.replace(axis, normal(start + row), [row])
    domain = tighten(domain._replace(guard=conjoin([domain.guard, inside, *tests])))
    return cut.nest.with_writes([write.over(domain)])
