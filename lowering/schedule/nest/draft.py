"""Search for the plan of one nest, and apply it once it is wanted."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from lowering.ir.structure import Renaming
from lowering.ir.variables import Renamer
from lowering.schedule.nest.mask_operands import mask_discarded_operands
from lowering.schedule.nest.pack import Packed, Window, pack_operands, window_of, written_part
from lowering.schedule.nest.privatise import Private, is_worth_privatising
from lowering.schedule.nest.shuffles import transpose_loads
from lowering.schedule.nest.speculate import speculate_products
from lowering.schedule.nest.unswitch import unswitch_guards
from lowering.schedule.nest.vectorise import Vectoriser
from lowering.schedule.precision.blocked_sums import block_long_sums
from lowering.schedule.search.features import NestFeatures
from lowering.schedule.search.plan import Pattern
from lowering.schedule.search.search import Search
from lowering.schedule.utils.loop_transforms import (
    collapse_loops,
    drop_unit_loops,
    linearise_loads,
    split_by_stride,
    widen_scatter_indices,
)
from lowering.schedule.utils.reduction_forms import accumulate_in_registers
from lowering.schedule.utils.trip_counts import typical_steps
from lowering.schedule.utils.unrolling import unroll_inner_loops, unroll_tested_loops
from lowering.target import Target
from te.core.nodes import Node
from te.ir.stages import Nest
from te.ir.tensor import Tensor


def rename_reduction_axes(nest: Nest) -> Nest:
    return nest.map(Renamer())


BEFORE_SEARCH = (
    drop_unit_loops,
    accumulate_in_registers,
    linearise_loads,
    widen_scatter_indices,
    unroll_tested_loops,
    split_by_stride,
    unroll_inner_loops,
    rename_reduction_axes,
    collapse_loops,
    rename_reduction_axes,
)
AFTER_VECTORISING = (
    mask_discarded_operands,
    block_long_sums,
    unswitch_guards,
    speculate_products,
    transpose_loads,
)


class Copy(NamedTuple):
    """A packed tensor, which is filled or emptied within `depth` of the loops."""

    depth: int
    tensor: Tensor
    before: Nest | None
    after: Nest | None


class Planned(NamedTuple):
    nest: Nest
    copies: list[Copy]
    summary: str

    def renamed(self, rename: Renaming) -> "Planned":
        copies = [
            Copy(depth, rename.tensor(tensor), *(nest and rename.nest(nest) for nest in nests))
            for depth, tensor, *nests in self.copies
        ]
        return Planned(rename.nest(self.nest), copies, rename.text(self.summary))


class Draft:
    """`depth_of` says how many of the `outer` loops stay around a copy. Without it, none is made.

    There is no plan for a nest too small to gain by one. `total_cycles` is as for a `Search`.
    """

    def __init__(
        self,
        nest: Nest,
        outer: Sequence[Node],
        depth_of: Callable[[Window], int] | None,
        total_cycles: float,
        target: Target,
    ) -> None:
        written = nest
        for step in BEFORE_SEARCH:
            nest = step(nest)
        self._nest, self._outer, self._target = nest, outer, target
        features = NestFeatures(nest)
        self._points = max(map(features.points, features.paths))
        size = sum(features.arithmetic.values()) + len(features.accesses)
        self._instructions = size * self._points * self._runs()
        self._search: Search | None = None
        is_small = self._instructions < target.min_vector_instructions and all(features.fixed)
        if is_small or not features.axes:
            return
        self._windows = _windows(features, written, outer) if depth_of else {}
        self._depths = {p: depth_of(window) for p, window in self._windows.items() if depth_of}
        lanes = target.vector_bytes // 4
        packing = {
            p: window.elements * max(lanes / window.run, 1) / self._runs(self._depths[p])
            for p, window in self._windows.items()
        }
        self._search = Search(features, packing, self._runs(), total_cycles, target)

    def rough_cycles(self) -> float:
        return self._search.rough_cycles() if self._search else self._instructions

    def _runs(self, depth: int = 0) -> int:
        return math.prod(map(typical_steps, self._outer[depth:]))

    @cached_property
    def planned(self) -> Planned | None:
        if self._search is None:
            return None
        plan, target, depths = self._search.best_plan(), self._target, self._depths
        packed = {pattern: Packed(self._windows[pattern], plan) for pattern in plan.packed}
        private = {
            p: Private(window)
            for p, window in self._windows.items()
            if p not in packed
            and is_worth_privatising(window, plan, self._points * self._runs(depths[p]), target)
        }
        nest = pack_operands(self._nest, packed | {p: own.one for p, own in private.items()})
        nest = Vectoriser(plan).nest(nest)
        for own in private.values():
            nest = own.spread(nest)
        for step in AFTER_VECTORISING:
            if step is not unswitch_guards or not target.has_masks:
                nest = step(nest)
        copies = [Copy(depths[p], c.tensor, *c.copies()) for p, c in (packed | private).items()]
        return Planned(nest, copies, plan.summary())


def _windows(features: NestFeatures, written: Nest, outer: Sequence[Node]) -> dict[Pattern, Window]:
    windows = {}
    for pattern in dict.fromkeys(access.pattern for access in features.accesses):
        own = [access for access in features.accesses if access.pattern == pattern]
        kinds = {access.combine for access in own}
        indices = [index for access in own for index in access.indices]
        if len(kinds) > 1 or not own[0].free:
            continue
        window = window_of(pattern.tensor, indices, kinds.pop(), outer)
        if window and window.combine:
            window = written_part(window, written, outer)
        if window:
            windows[pattern] = window
    return windows
