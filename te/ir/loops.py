"""Loops over time, as `scf.for` and `lax.scan` have them: a body, carried states and an exit test.

    for t < n:                                  carried: h, for one step
        z[t, i] = w[i] * h[t - 1, i]            z lives within its step
        h[t, i] = tanh(z[t, i] + x[t, i])

Every tensor of a loop has a time axis, so algebra and differentiation treat time as any other axis.
That axis is a name for the steps, and not a promise to store them: see `fold_storage`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from te.core.nodes import ZERO, Node, const, load, substitute, walk
from te.core.primitives import apply, cast
from te.core.reductions import reduce_over
from te.index.polynomial import Poly
from te.index.simplify import normal, remainder, simplify_all
from te.ir.graph import readers_of, writers_of
from te.ir.stages import Clock, Nest, Place, Stage, Write
from te.ir.tensor import Tensor

MAX_LAG_STEPS = 15
Rings = dict[Tensor, dict[int, tuple[Node, Clock]]]  # the steps kept on each folded time axis


class Exit(Tensor):
    """The loop that sets it ends after the first step in which it is false."""

    def __init__(self) -> None:
        super().__init__("goes_on", (), "bool")


@dataclass(frozen=True, eq=False)
class Loop:
    """`stages` run in turn at each step. They are those of inner loops too."""

    stages: tuple[Stage, ...]
    depth: int = 0

    @property
    def clock(self) -> Clock:
        return self.stages[0].clocks[self.depth]

    @property
    def time(self) -> Node:
        return self.clock.axis

    @cached_property
    def body(self) -> list[Stage | Loop]:
        return structured(self.stages, self.depth + 1)

    @cached_property
    def time_dimensions(self) -> dict[Tensor, int | None]:
        """For each tensor written here, the axis along which a step writes only its own slice."""
        places: dict[Tensor, list[tuple[Node, ...]]] = {}
        for tensor, index in (place for stage in self.stages for place in written_places(stage)):
            places.setdefault(tensor, []).append(index)
        return {
            tensor: next(
                (d for d, at in enumerate(zip(*indices, strict=False)) if {*at} == {self.time}),
                None,
            )
            for tensor, indices in places.items()
        }

    def step_of(self, read: Node) -> Node | None:
        """The step that writes what `read` reads, if it is one of this loop's."""
        d = self.time_dimensions.get(read.data)
        return None if d is None or d >= len(read.args) else read.args[d]

    def lag(self, step: Node | None, now: Node | Poly | None = None) -> int | None:
        """How many steps `step` lies before `now`, if that is fixed. It is negative after it."""
        now = self.time if now is None else now
        ahead = None if step is None else (Poly.of(step) - now).constant
        if ahead is None or abs(ahead) > MAX_LAG_STEPS:
            return None
        return ahead if self.clock.reverse else -ahead

    @property
    def last_step(self) -> Poly:
        lo, hi = self.time.args
        return Poly.of(lo) if self.clock.reverse else Poly.of(hi) - 1

    @cached_property
    def carried(self) -> dict[Tensor, int | None]:
        """The tensors that later steps read, with the greatest lag of each, if it has one."""
        lags: dict[Tensor, int | None] = {}
        for read in (node for stage in self.stages for node in stage.loads):
            if read.data in self.time_dimensions:
                lag, known = self.lag(self.step_of(read)), lags.get(read.data, 0)
                lags[read.data] = None if lag is None or known is None else max(lag, known)
        return {tensor: lag for tensor, lag in lags.items() if lag != 0}

    @property
    def exit(self) -> Exit | None:
        own = (item for item in self.body if not isinstance(item, Loop))
        return next((t for stage in own for t in stage.outputs if isinstance(t, Exit)), None)

    def has_changed(self) -> Node:
        """Whether this step changed a state. A loop that settles counts its steps in an integer."""
        changed = apply("eq", self.time, ZERO)
        for write in (w for item in self.body if isinstance(item, Nest) for w in item.writes):
            before = substitute(write.index, {self.time: normal(Poly.of(self.time) - 1)})
            if (
                write.tensor.dtype == "int64"
                and write.combine == "set"
                and before != [*write.index]
            ):
                now, then = (load(write.tensor, at) for at in (write.index, simplify_all(before)))
                differs = cast(apply("ne", now, then), "int32")
                differs = reduce_over("max", write.axes, differs) if write.axes else differs
                changed = apply("or", changed, apply("lt", const(0, "int32"), differs))
        return changed


def resized(tensor: Tensor, extents: Mapping[int, Node]) -> Tensor:
    shape = [extents.get(d, extent) for d, extent in enumerate(tensor.extents)]
    return Tensor(tensor.name, shape, tensor.dtype, tensor.axis_names)


def written_places(stage: Stage) -> list[Place]:
    if isinstance(stage, Nest):
        return [(write.tensor, write.index) for write in stage.writes]
    return [(result.data, result.args) for result in stage.results]


def structured(stages: Iterable[Stage], depth: int = 0) -> list[Stage | Loop]:
    """A list of stages, with those of each loop at `depth` as one item."""
    items: list[Stage | Loop] = []
    for clocks, group in itertools.groupby(stages, lambda s: s.clocks[depth : depth + 1]):
        members = tuple(group)
        items += [Loop(members, depth)] if clocks else members
    return items


def flattened(items: Iterable[Stage | Loop]) -> list[Stage]:
    return [stage for item in items for stage in stages_in(item)]


def stages_in(item: Stage | Loop) -> Sequence[Stage]:
    return item.stages if isinstance(item, Loop) else (item,)


def all_loops(items: Iterable[Stage | Loop]) -> Iterator[Loop]:
    """Outer loops come before those within them."""
    for item in items:
        if isinstance(item, Loop):
            yield item
            yield from all_loops(item.body)


def add_exit_tests(stages: Sequence[Stage]) -> list[Stage]:
    """Give each loop that settles the stage that tells when it has. Nothing may prune after."""
    tests: dict[Stage, list[Stage]] = {}
    for loop in (loop for loop in all_loops(structured(stages)) if loop.clock.settles):
        clocks = loop.stages[0].clocks[: loop.depth + 1]
        test = Nest((Write(Exit(), (), (), loop.has_changed()),), clocks=clocks)
        tests.setdefault(loop.stages[-1], []).insert(0, test)
    return [part for stage in stages for part in (stage, *tests.get(stage, ()))]


def fold_storage(
    stages: Sequence[Stage], whole: Collection[Tensor], chosen: Callable[[Loop], bool] = bool
) -> list[Stage]:
    """Keep only the steps still needed, in each `chosen` loop. `whole` tensors keep them all.

    for t: s[t] = g[t] + s[t - 1]                    for t: s[t % 2] = g[t] + s[(t - 1) % 2]
    y = s[n - 1]                       becomes       y = s[(n - 1) % 2]
    """
    return with_rings(stages, ring_depths(stages, whole, chosen))


def ring_depths(
    stages: Sequence[Stage], whole: Collection[Tensor], chosen: Callable[[Loop], bool] = bool
) -> Rings:
    readers, writers = readers_of(stages), writers_of(stages)
    rings: Rings = {}
    around: dict[Clock, Loop] = {}
    for loop in all_loops(structured(stages)):
        around[loop.clock] = loop
        outer = [around[clock] for clock in loop.stages[0].clocks[: loop.depth]]
        for tensor, d in loop.time_dimensions.items() if chosen(loop) else ():
            own = all(loop.clock in stage.clocks for stage in writers[tensor])
            if d is not None and own and tensor not in whole:
                depth = _ring_depth(tensor, loop, outer, readers.get(tensor, ()))
                assert depth or not loop.clock.settles, f"{tensor.name} needs a history"
                if depth == 2 and _updates_in_place(tensor, loop, readers[tensor]):
                    depth = 1
                if depth:
                    rings.setdefault(tensor, {})[d] = const(depth), loop.clock
    return rings


def _updates_in_place(tensor: Tensor, loop: Loop, readers: Sequence[Stage]) -> bool:
    """Whether a scalar state is dead once its next value is made, so a register can hold it."""
    (writer, *others) = (stage for stage in loop.stages if tensor in stage.outputs)
    if others or loop.clock.settles or tensor.ndim > 1 or len(writer.outputs) > 1:
        return False
    is_inner = len(writer.clocks) > loop.depth + 1
    if is_inner or any(node.op == "reduce" for node in walk(writer.nodes())):
        return False
    earlier = loop.stages[: loop.stages.index(writer) + 1]
    return all(
        loop.lag(loop.step_of(read), None if loop.clock in stage.clocks else loop.last_step) == 0
        for stage in readers
        if stage not in earlier
        for read in stage.loads
        if read.data is tensor
    )


def with_rings(stages: Sequence[Stage], rings: Rings) -> list[Stage]:
    folded = {
        t: resized(t, {d: depth for d, (depth, _) in dims.items()}) for t, dims in rings.items()
    }

    def slot(step: Node, depth: Node, clock: Clock) -> Node:
        if clock.settles and clock.axis not in step.free:  # its last two steps are equal
            return ZERO
        return normal(remainder(step, depth))

    def place(tensor: Tensor, index: tuple[Node, ...]) -> Place:
        dims = rings.get(tensor, {})
        at = (slot(i, *dims[d]) if d in dims else i for d, i in enumerate(index))
        return folded.get(tensor, tensor), tuple(at)

    return [
        s if rings.keys().isdisjoint(s.reads + s.outputs) else s.retarget(place) for s in stages
    ]


def _ring_depth(
    tensor: Tensor, loop: Loop, outer: Sequence[Loop], readers: Iterable[Stage]
) -> int | None:
    """The steps that cover each read: of this run of the loop, or of the end of a run."""
    if any(other.time_dimensions[tensor] is None for other in outer):
        return None
    most = 0
    for stage in readers:
        for read in (node for node in stage.loads if node.data is tensor):
            same_run = all(other.lag(other.step_of(read)) == 0 for other in outer)
            inside = loop.clock in stage.clocks and same_run
            lag = loop.lag(loop.step_of(read), None if inside else loop.last_step)
            if lag is None or lag < 0:
                return None
            most = max(most, lag)
    return most + 1
