"""Do in a loop what follows from each step, so that its history is needed no longer.

for t: s[t] = s[t - 1] * a[t]                    total = 0
y[k] = s[100*k]                  becomes         for t: s[t] = s[t - 1] * a[t]
z = log(sum(s[t] for t))                                y[t // 100] = s[t]  if t % 100 == 0
                                                        total += s[t]
                                                 z = log(total)
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lowering.checks import is_schedulable, must_fail_early
from lowering.schedule.loops.histories import Histories
from lowering.schedule.loops.steps import apart_from, at_step, solved_axis, with_index
from lowering.schedule.utils.reduction_forms import accumulating
from te.core.nodes import Node, in_order, load, loads, rewrite, walk, with_args
from te.index.domains import estimated_length, estimated_points
from te.index.polynomial import Poly
from te.index.prover import facts_of, nonempty, within
from te.index.simplify import normal
from te.ir.graph import prune
from te.ir.loops import Loop, flattened, stages_in
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size
from te.transforms.materialise import materialise

Item = Stage | Loop
_MAX_GUARDED_RATIO = 2  # of the points tested at each step to the elements of one step


def fuse_consumers(loop: Loop, later: Sequence[Item], histories: Histories) -> list[Item]:
    """The loop, with the items that come after it, in their new order."""
    is_wanted = partial(_reads_history, loop, histories)
    stages = flattened(item for item in later if not isinstance(item, Loop))
    readers = [stage for stage in stages if is_wanted(stage)]
    needed = prune(stages, (t for stage in readers for t in stage.reads)) if readers else []
    fuser = _Fuser(loop, histories, {tensor for stage in needed for tensor in stage.outputs})
    for place, item in enumerate(later):
        if any(map(must_fail_early, stages_in(item))):
            return [*fuser.items(), *later[place:]]
        fuser.add(item)
    return fuser.items()


def _reads_history(loop: Loop, histories: Histories, stage: Stage) -> bool:
    return any(t in loop.time_dimensions and histories.is_large(t, loop) for t in stage.reads)


def _reads(item: Item) -> set[Tensor]:
    return {tensor for stage in stages_in(item) for tensor in stage.reads}


def _outputs(item: Item) -> set[Tensor]:
    return {tensor for stage in stages_in(item) for tensor in stage.outputs}


class _Fuser:
    """`on_the_way` are tensors that some reader of a history needs, and so may have to join too."""

    def __init__(self, loop: Loop, histories: Histories, on_the_way: set[Tensor]) -> None:
        self._loop, self._histories, self._on_the_way = loop, histories, on_the_way
        self._waiting: set[Item] = set()
        self._after: list[Item] = []
        self._late: set[Tensor] = set()  # those that are complete only after the loop

    def add(self, item: Item) -> None:
        touched, own = _reads(item) | _outputs(item), self._loop.time_dimensions
        is_needed = not touched.isdisjoint(own) and not self._on_the_way.isdisjoint(_outputs(item))
        if is_needed or self._large(_reads(item)):
            if self._late.isdisjoint(touched) and (parts := self._fused(item)):
                self._take(*parts)
                return
            if isinstance(item, Nest):
                item = item.map(lambda nodes: rewrite(nodes, stop=self._extracted))
        if not (self._late.isdisjoint(touched) and touched.isdisjoint(own)):
            self._late |= _outputs(item)
            self._waiting.add(item)
        self._after.append(item)

    def items(self) -> list[Item]:
        """What the loop now needs moves ahead of it."""
        needed, ahead = _reads(self._loop) | _outputs(self._loop), []
        for item in reversed(self._after):
            outputs = _outputs(item)
            if not needed.isdisjoint(outputs) and item not in self._waiting:
                needed |= _reads(item) | outputs
                ahead.append(item)
        moved = set(ahead)
        return [*ahead[::-1], self._loop, *(item for item in self._after if item not in moved)]

    def _take(self, fills: Sequence[Nest], stages: Sequence[Stage]) -> None:
        self._after += fills
        self._loop = Loop((*self._loop.stages, *stages))

    def _large(self, tensors: set[Tensor]) -> list[Tensor]:
        own = self._loop.time_dimensions
        stepped = (tensor for tensor in tensors if own.get(tensor) is not None)
        return [tensor for tensor in stepped if self._histories.is_large(tensor, self._loop)]

    def _fused(self, item: Item) -> tuple[Sequence[Nest], Sequence[Stage]] | None:
        """The stages to add to the loop, after any that start their tensors."""
        if isinstance(item, Loop):
            stages = self._merged(item)
            return ((), stages) if stages and self._may_write(stages) else None
        if not isinstance(item, Nest) or not is_schedulable(item):
            return None
        large = self._large(_reads(item))
        if large and self._histories.is_better_outside(item, large, self._loop):
            return None
        fills, inner = list[Nest](), self._in_step(item)
        if inner is None and (flat := accumulating(item)):
            fills, inner = [flat[0]], self._in_step(flat[1])
        return (fills, [inner]) if inner and self._may_write([inner]) else None

    def _may_write(self, stages: Sequence[Stage]) -> bool:
        """Steps may add to a tensor in any order, unless they also set it slice by slice."""
        loop, joined = self._loop, Loop((*self._loop.stages, *stages))
        shared = {t for stage in stages for t in stage.outputs if t in loop.time_dimensions}
        nests = (stage for stage in joined.stages if isinstance(stage, Nest))
        writes = (write for nest in nests for write in nest.writes if write.tensor in shared)
        return all(
            w.combine != "set" or joined.time_dimensions[w.tensor] is not None for w in writes
        )

    def _merged(self, other: Loop) -> list[Stage] | None:
        loop, clock = self._loop, other.clock
        if clock.settles or (clock.reverse, other.time.args) != (
            loop.clock.reverse,
            loop.time.args,
        ):
            return None
        roots = (node for stage in other.stages for node in (*stage.time_axes, *stage.nodes()))
        if other.time is not loop.time and any(n.data is loop.time.data for n in walk(roots)):
            return None  # an inner loop has the same variable
        stages = [
            replace(
                stage.substitute({other.time: loop.time}), clocks=(loop.clock, *stage.clocks[1:])
            )
            for stage in other.stages
        ]
        reads = (n for stage in stages for n in stage.loads if n.data in loop.time_dimensions)
        lags = (loop.lag(loop.step_of(read)) for read in reads)
        return stages if all(lag is not None and lag >= 0 for lag in lags) else None

    def _in_step(self, nest: Nest) -> Nest | None:
        """`nest`, with each point moved to the first step at which all that it reads is ready."""
        loop, nest = self._loop, apart_from(nest, self._loop)
        steps = [loop.step_of(n) for n in nest.loads if n.data in loop.time_dimensions]
        if not steps or (first := steps[0]) is None or not first.free.issubset(nest.shared_loops):
            return None
        lags = [lag for step in steps if (lag := loop.lag(step, first)) is not None]
        if len(lags) < len(steps) or loop.lag(first, loop.last_step) is not None:
            return None  # a ring still has the last steps when the loop ends
        onwards = -1 if loop.clock.reverse else 1
        options = (normal(Poly.of(first) + (wait - min(lags)) * onwards) for wait in range(3))
        anchor = next((option for option in options if self._is_a_step(option, nest)), None)
        if anchor is None or not loop.time_dimensions.keys().isdisjoint(
            n.data for n in loads([anchor])
        ):
            return None
        if solved_axis(nest, anchor) is None and anchor.free:
            step_size = max(estimated_size(t) for t in nest.reads if t in loop.time_dimensions)
            limit = _MAX_GUARDED_RATIO * step_size / max(estimated_length(loop.time), 1)
            if max(estimated_points(write.axes) for write in nest.writes) > limit:
                return None

        def now(old: Node, args: tuple[Node, ...]) -> Node:
            d = loop.time_dimensions.get(old.data) if old.op == "load" else None
            if d is None:
                return with_args(old, args)
            return load(old.data, with_index(args, d, Poly.of(args[d]) - anchor + loop.time))

        return at_step(nest.map(lambda nodes: rewrite(nodes, now)), anchor, loop)

    def _is_a_step(self, anchor: Node, nest: Nest) -> bool:
        """A plain copy may be skipped where it reads out of range, which gives no value anyway."""
        return all(
            (
                write.combine == "set"
                and write.value.op == "load"
                and self._loop.step_of(write.value) is anchor
                and self._has_only_steps(write.value.data)
            )
            or within(
                anchor, self._loop.time.args[1], [*facts_of(write.guard), *nonempty(write.axes)]
            )
            for write in nest.writes
        )

    def _has_only_steps(self, tensor: Tensor) -> bool:
        """An adjoint that the loop adds to may be longer than the loop."""
        d = self._loop.time_dimensions[tensor]
        return d is not None and tensor.extents[d] is self._loop.time.args[1]

    def _extracted(self, node: Node) -> Node | None:
        """A read of a small tensor that the loop fills, in place of one of its history."""
        if node.op not in ("reduce", "load"):
            return node if node.op == "var" else None
        reads = {read.data for read in loads([node])}
        if not (large := self._large(reads)):
            return node
        name = f"{large[0].name}_{'read' if node.op == 'load' else node.data.kind}"
        is_ready = self._late.isdisjoint(reads) and not (node.op == "reduce" and node.data.combiner)
        stored = materialise([node], [name], in_order(node.free), ()) if is_ready else None
        if not stored or 2 * estimated_size(stored[0].outputs[0]) > max(map(estimated_size, large)):
            return None
        if parts := self._fused(stored[0]):
            self._take(*parts)
        return parts and stored[1][0]
