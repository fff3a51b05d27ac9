"""Keep the states of a loop at every K-th step, and compute the rest again a segment at a time.

    for t: h[t] = f(h[t - 1])                   for t: h[t % 2] = f(h[(t - 1) % 2])
    for t, last to first:                              saved[t // K] = h[t % 2]  if t % K == K - 1
        d[t] = g(d[t + 1], h[t])     becomes    for s, last to first:
                                                    h2[K*s - 1] = saved[s - 1]
                                                    for t in segment s: h2[t] = f(h2[t - 1])
                                                    for t in segment s, last to first: d[t] = ...

`h2` is a ring of about K steps, and K is about the square root of the steps. Where the checkpoints
are inputs, which the forward kernel of an op saved, the first loop goes.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from lowering.ir.structure import Structure
from lowering.schedule.context import Context
from lowering.schedule.loops.histories import Histories
from lowering.schedule.loops.rerun import copy_of, has_fixed_order, in_order
from lowering.schedule.loops.steps import at_step, renamed, with_index
from te.core.graphs import reachable
from te.core.nodes import Node, const, load, rebound, variable, walk
from te.core.primitives import where
from te.core.reductions import may_reorder
from te.index.polynomial import Poly
from te.index.simplify import in_range, maximum, minimum, normal, quotient, simplify
from te.ir.graph import prune, readers_of, without_writes, writers_of
from te.ir.loops import (
    Loop,
    Rings,
    flattened,
    resized,
    ring_depths,
    stages_in,
    structured,
    with_rings,
)
from te.ir.stages import Clock, Nest, Stage, Write, axes_for
from te.ir.tensor import Tensor

Item = Stage | Loop
_ROOTS = (16, 256, 4096)  # at which tangents stand in for a square root
_CACHED_FRACTION = 1 / 8  # of the target's `history_bytes`


def checkpoint_loops(stages: Sequence[Stage], context: Context) -> list[Stage]:
    items, histories = structured(stages), Histories(stages, context)
    for clock in [item.clock for item in items if isinstance(item, Loop)]:
        loop = next((x for x in items if isinstance(x, Loop) and x.clock is clock), None)
        if loop and (plan := _Plan.of(loop, items, histories, context)):
            items = plan.applied()
    return flattened(items)


def wanted_checkpoints(stages: Sequence[Stage], context: Context) -> list[Nest]:
    """The definitions of the tensors that, as inputs, would spare `stages` a run of some loop."""
    items, histories = structured(stages), Histories(stages, context)
    plans = (_Plan.of(x, items, histories, context) for x in items if isinstance(x, Loop))
    spared = (plan for plan in plans if plan and plan.gains_by_inputs)
    return [tap.nest for plan in spared for tap in plan.taps(plan.loop.stages)]


class _Tap(NamedTuple):
    """`nest` stores `state` as it is `lag` steps before each boundary between segments."""

    state: Tensor
    lag: int
    nest: Nest


class _Plan:
    """`kept` are the tensors of `loop` whose histories only the loops in `readers` need."""

    def __init__(
        self,
        loop: Loop,
        items: list[Item],
        kept: list[Tensor],
        whole: set[Tensor],
        histories: Histories,
        context: Context,
    ) -> None:
        self.loop, self._items, self._kept, self._whole = loop, items, kept, whole
        self._histories, self._context = histories, context
        loops = (item for item in items if isinstance(item, Loop))
        self._readers = [x for x in loops if _is_reverse(x, loop) and _reads(x, kept)]
        self._lags = {tensor: [loop.carried.get(tensor) or 0] for tensor in loop.time_dimensions}
        for reader in self._readers:
            for read in (n for stage in reader.stages for n in stage.loads if n.data in kept):
                self._lags[read.data].append(loop.lag(loop.step_of(read), reader.time) or 0)

    @classmethod
    def of(
        cls, loop: Loop, items: list[Item], histories: Histories, context: Context
    ) -> "_Plan | None":
        if loop.clock.settles or None in loop.carried.values():
            return None
        others = [item for item in items if item is not loop]
        whole = histories.results.union(*(stage.outputs for stage in flattened(others)))
        stepped = set[Tensor]()
        for item in others:
            reads = (n for s in stages_in(item) for n in s.loads if n.data in loop.time_dimensions)
            for read in reads:
                step = loop.step_of(read)
                if (
                    isinstance(item, Loop)
                    and _is_reverse(item, loop)
                    and loop.lag(step, item.time) is not None
                ):
                    stepped.add(read.data)
                elif isinstance(item, Loop) or loop.lag(step, loop.last_step) is None:
                    whole.add(read.data)
        kept = [tensor for tensor in loop.time_dimensions if tensor in stepped - whole]
        if not kept:
            return None
        plan = cls(loop, items, kept, whole.intersection(loop.time_dimensions), histories, context)
        return plan if plan._is_possible() else None

    def _is_possible(self) -> bool:
        steps = self.loop.time.args[1]
        if steps.op == "const" and steps.data <= self._segment_steps.data:
            return False
        return not self._needs_same_bits or has_fixed_order(self._again)

    @cached_property
    def _again(self) -> list[Stage]:
        """The stages that the kept tensors need, beside what is stored whole."""
        return prune(without_writes(list(self.loop.stages), self._whole), self._kept)

    @cached_property
    def _segment_steps(self) -> Node:
        steps, least = self.loop.time.args[1], max(max(map(max, self._lags.values())), 2)
        if steps.op != "const":
            tangents = (quotient(steps, 2 * root) + root // 2 for root in _ROOTS)
            return maximum(minimum(*tangents), least)
        saved = sum(self._histories.bytes([t], self.loop) * max(k) for t, k in self._lags.items())
        ratio = saved / max(self._histories.bytes(self._kept, self.loop), 1)
        return const(max(round(math.sqrt(steps.data * ratio)), least))

    @cached_property
    def _first_run(self) -> list[Stage]:
        """What the readers get from the loop's first run, by way of these stages."""
        later = flattened(self._items[self._items.index(self.loop) :])
        writers = writers_of(s for s in later if not any(s in x.stages for x in self._readers))

        def sources(tensor: Tensor) -> Iterable[Tensor]:
            is_end = tensor in self._kept
            return () if is_end else (t for stage in writers.get(tensor, ()) for t in stage.reads)

        direct = (
            t for x in self._readers for s in x.stages for t in s.reads if t not in self._kept
        )
        found = (t for t in reachable(direct, sources) if t not in self._kept)
        stages = dict.fromkeys(stage for tensor in found for stage in writers.get(tensor, ()))
        own = self.loop.time_dimensions.keys()
        return [stage for stage in stages if not own.isdisjoint(stage.reads + stage.outputs)]

    @cached_property
    def _needs_same_bits(self) -> bool:
        """Whether a value of one run is compared with that of another. See `StrictValues`."""
        spans_segments = any(lag < 0 for lags in self._lags.values() for lag in lags)
        stages = [*self._first_run, *(self.loop.stages if spans_segments else ())]
        if not any(node in self._context.strict for stage in stages for node in stage.loads):
            return False
        nests = [stage for stage in self._again if isinstance(stage, Nest)]
        adds = any(w.combine == "sum" for nest in nests for w in nest.writes)
        return adds or any(map(may_reorder, walk(n for nest in nests for n in nest.nodes())))

    @cached_property
    def gains_by_inputs(self) -> bool:
        """Whether the loop could run once, a segment at a time. A segment is nearer than memory."""
        limit = self._context.machine.history_bytes * _CACHED_FRACTION
        outside = flattened(x for x in self._items if x is not self.loop and x not in self._readers)
        foldable = self.loop.time_dimensions.keys() - self._whole
        return (
            len(self._readers) == 1
            and not (self._first_run or self._needs_same_bits)
            and self._whole.isdisjoint(self.loop.carried)
            and foldable.isdisjoint(readers_of(outside))
            and self._histories.bytes(self._kept, self.loop) > limit
        )

    def taps(self, stages: Sequence[Stage]) -> list[_Tap]:
        steps, taps = self.loop.time.args[1], []
        count = maximum(quotient(Poly.of(steps) - 1, self._segment_steps), 0)
        for state in dict.fromkeys(tensor for stage in stages for tensor in stage.outputs):
            if (d := self.loop.time_dimensions[state]) is None:
                continue
            for lag in range(1, max(self._lags[state]) + 1):
                saved = resized(state.like(f"{state.name}_checkpoint"), {d: count})
                axes = axes_for(saved)
                at = with_index(axes, d, self._before(Poly.of(axes[d]) + 1, lag))
                value = load(state, at)
                if self.loop.clock.reverse and lag > 1:
                    value = where(simplify(in_range(at[d], 0, steps)), value)
                taps.append(_Tap(state, lag, Nest((Write(saved, axes, axes, value),))))
        return taps

    def _before(self, boundary: Poly, lag: int) -> Poly:
        start = boundary * self._segment_steps
        return start + (lag - 1) if self.loop.clock.reverse else start - lag

    def applied(self) -> list[Item]:
        loop, items = self.loop, list(self._items)
        if self.gains_by_inputs and (given := self._given()) is not None:
            (reader,) = self._readers
            between = items[items.index(loop) + 1 : items.index(reader)]
            late, waiting = set(loop.time_dimensions), []
            for item in between:
                if any(not late.isdisjoint(s.reads + s.outputs) for s in stages_in(item)):
                    late.update(*(stage.outputs for stage in stages_in(item)))
                    waiting.append(item)
            ahead = [item for item in between if item not in waiting]
            segments, rings = self._segments(loop.stages, reader, given, self._kept, items)
            items[items.index(loop) : items.index(reader) + 1] = [*ahead, segments, *waiting]
            return structured(with_rings(flattened(items), rings))
        if self._histories.is_affordable(self._kept, loop):
            return items
        taps, again, first = self.taps(self._again), self._again, list(loop.stages)
        if self._needs_same_bits:
            first, again = in_order(first), in_order(again)
        items[items.index(loop)] = Loop((*first, *map(self._saving, taps)))
        all_rings: Rings = {}
        for reader in self._readers:
            second, own = copy_of(again)
            reading = Loop(tuple(renamed(stage, own) for stage in reader.stages))
            place = items.index(reader)
            split = [*items[:place], second, reading, *items[place + 1 :]]
            restored = [tap._replace(state=own[tap.state]) for tap in taps]
            items[place], rings = self._segments(
                second.stages, reading, restored, [own[t] for t in self._kept], split
            )
            all_rings |= rings
        return structured(prune(with_rings(flattened(items), all_rings), self._context.results))

    def _given(self) -> list[_Tap] | None:
        """The taps, with the stages of the inputs that they equal."""
        inputs = [s for t in self._context.inputs for s in t.stages if isinstance(s, Nest)]
        known = {(Structure(nest).key, *nest.reads): nest for nest in inputs if not nest.clocks}
        taps = self.taps(self.loop.stages)
        found = [known.get((Structure(tap.nest).key, tap.state)) for tap in taps]
        matched = [tap._replace(nest=nest) for tap, nest in zip(taps, found, strict=True) if nest]
        return matched if len(matched) == len(taps) else None

    def _saving(self, tap: _Tap) -> Nest:
        (write,), loop = tap.nest.writes, self.loop
        d = loop.time_dimensions[tap.state]
        assert d is not None
        step = normal(self._before(Poly.of(write.index[d]) + 1, tap.lag))
        now = load(tap.state, with_index(write.index, d, loop.time))
        return at_step(Nest((replace(write, value=now),)), step, loop)

    def _segments(
        self,
        stages: Sequence[Stage],
        reader: Loop,
        taps: list[_Tap],
        kept: list[Tensor],
        items: list[Item],
    ) -> tuple[Loop, Rings]:
        """`items` has both loops whole, which shows how many steps each tensor must keep."""
        forward, length, steps = Loop(tuple(stages)), self._segment_steps, reader.time.args[1]
        count = normal(quotient(Poly.of(steps) - 1, length) + 1)
        segment = Clock(variable("segment", 0, count), reader.clock.reverse)
        start = Poly.of(segment.axis) * length
        own = forward.time_dimensions | reader.time_dimensions
        rings = ring_depths(
            flattened(items),
            self._histories.results,
            lambda x: x.stages[0].clocks[0] in (forward.clock, reader.clock),
        )
        rings = {tensor: dims for tensor, dims in rings.items() if tensor in own}
        restoring, boundary = [], Poly.of(segment.axis) + int(forward.clock.reverse)
        has_past = simplify(in_range(boundary, 1, count))
        for state, lag, nest in taps:
            d, axes = own[state], axes_for(state)
            assert d is not None
            rings[state] = {k: ring for k, ring in rings.get(state, {}).items() if k == d}
            value = load(nest.outputs[0], with_index(axes, d, boundary - 1))
            at = with_index(axes, d, self._before(boundary, lag))
            restoring.append(
                Nest(
                    (Write(state, axes[:d] + axes[d + 1 :], at, value, has_past),),
                    clocks=(segment,),
                )
            )
        for tensor, original in zip(kept, self._kept, strict=True):
            lags, d = self._lags[original], own[tensor]
            assert d is not None
            depth = normal(Poly.of(length) + max(lags) - min(*lags, 0))
            rings.setdefault(tensor, {})[d] = depth, forward.clock

        def in_segment(loop: Loop) -> list[Stage]:
            time = simplify(rebound(loop.time, normal(start), minimum(steps, start + length)))
            clocks = (segment, Clock(time, loop.clock.reverse))
            moved = (stage.substitute({loop.time: time}) for stage in loop.stages)
            return [replace(stage, clocks=clocks + stage.clocks[1:]) for stage in moved]

        return Loop((*restoring, *in_segment(forward), *in_segment(reader))), rings


def _is_reverse(other: Loop, loop: Loop) -> bool:
    is_opposite = other.clock.reverse != loop.clock.reverse and not other.clock.settles
    return is_opposite and other.time.args == loop.time.args


def _reads(item: Item, tensors: Sequence[Tensor]) -> bool:
    return any(not set(tensors).isdisjoint(stage.reads) for stage in stages_in(item))
