"""The work of plain, unfused stages."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from lowering.cost.algebra.formula import minimum
from lowering.cost.algebra.identities import collapsed
from lowering.cost.algebra.points import Count, PointCounter, Subscript
from lowering.cost.estimate import Part, PerformanceEstimate, summarise
from lowering.cost.stages.placement import Body, Condition, place
from lowering.cost.work import Peak, Work, fields_of
from te.core.dtypes import ITEM_SIZE
from te.core.nodes import TRUE, Node, in_order, reads_data
from te.core.primitives import conjoin, conjuncts
from te.index.domains import has_data_bounds
from te.ir.accesses import Access, reads_in
from te.ir.naming import TensorNames
from te.ir.origins import site_of
from te.ir.routines import Routine
from te.ir.stages import Clock, Nest, RoutineCall, Stage
from te.ir.tensor import Tensor
from te.transforms.views import plain_stages

Charge = tuple[str, Count]
Place = tuple[Tensor, tuple[Node, ...]]


def estimate_tensors(results: Sequence[Tensor], counter: PointCounter) -> PerformanceEstimate:
    stages = plain_stages(results)
    peak, held = _peak_of_stages(stages, results, counter)
    names = TensorNames(results, dict.fromkeys(t for s in stages for t in s.reads + s.outputs))
    parts = [
        Part(
            _name(stage, names), work, held[_moment(stage)], site_of(t.name for t in stage.outputs)
        )
        for stage, work in zip(stages, _work_of_stages(stages, counter), strict=True)
    ]
    return summarise(parts, peak)


def _name(stage: Stage, tensors: TensorNames) -> str:
    names = ", ".join(map(tensors.tensor, stage.outputs))
    combines = isinstance(stage, Nest) and any(write.combine != "set" for write in stage.writes)
    return f"{names} (scatter)" if combines else names


def _moment(stage: Stage) -> Clock | Stage:
    return stage.clocks[0] if stage.clocks else stage


def _work_of_stages(stages: Sequence[Stage], counter: PointCounter) -> list[Work]:
    """The work of each stage. A tensor's memory goes to the first stage that writes it."""
    stored: set[Tensor] = set()
    works = []
    for stage in stages:
        if isinstance(stage, Nest):
            charges = list(_NestCounter(stage, counter).charges())
        else:
            charges = list(_routine_charges(stage, counter))
        charges += [
            ("memory", counter.elements(t.extents)) for t in stage.outputs if t not in stored
        ]
        stored.update(stage.outputs)
        works.append(Work.of(charges))
    return works


def _peak_of_stages(
    stages: Sequence[Stage], results: Collection[Tensor], counter: PointCounter
) -> tuple[Peak, dict[Clock | Stage, Count]]:
    """Each tensor is held from its first use to its last, and a recurrence is one long use."""
    uses: dict[Clock | Stage, dict[Tensor, None]] = {}
    for stage in stages:
        uses.setdefault(_moment(stage), {}).update(dict.fromkeys(stage.outputs + stage.reads))
    last_use = {tensor: moment for moment, tensors in uses.items() for tensor in tensors}
    waiting = {tensor for stage in stages for tensor in stage.outputs}
    scratch = waiting.difference(results)
    peak, held = Peak(), {}
    for moment, tensors in uses.items():
        for tensor in tensors:
            if tensor in waiting:
                waiting.remove(tensor)
                peak.allocate(counter.elements(tensor.extents), ITEM_SIZE[tensor.dtype])
        held[moment] = peak.held()
        for tensor in tensors:
            if tensor in scratch and last_use[tensor] is moment:
                peak.release(counter.elements(tensor.extents), ITEM_SIZE[tensor.dtype])
    return peak, held


def routine_iterations(
    routine: Routine, parameters: Sequence[Node], counter: PointCounter
) -> Count:
    return Count.bound(routine.iterations(*(counter.most(node).value for node in parameters)))


def routine_work(routine: Routine, steps: Count) -> Iterator[Charge]:
    yield "iterations", steps
    for line in ("multiplications", "additions"):
        yield line, steps * routine.multiply_adds


def _routine_charges(call: RoutineCall, counter: PointCounter) -> Iterator[Charge]:
    calls = counter.points((*call.time_axes, *call.axes))
    steps = routine_iterations(call.routine, call.parameters, counter)
    yield from routine_work(call.routine, calls * steps)
    for block in (*call.operands, *call.results):
        elements = calls * counter.elements(block.data.extents[len(block.args) :])
        yield "bytes_moved", elements * ITEM_SIZE[block.data.dtype]
        if block in call.operands:
            yield "loads", elements


class _NestCounter:
    def __init__(self, nest: Nest, counter: PointCounter) -> None:
        self._nest, self._counter = nest, counter

    def charges(self) -> Iterator[Charge]:
        reads: list[Place] = []
        for body in place(self._nest).inward():
            if not body.inner:
                yield "iterations", self._runs(body, Condition.either(body.entries))
            lines = Counter(
                (line, condition) for node, condition in body.operations for line in fields_of(node)
            )
            for (line, condition), times in lines.items():
                yield line, self._runs(body, condition) * times
            reads += [(node.data, node.args) for node, _ in body.operations if node.op == "load"]
        writes = self._nest.writes
        reads += [(write.tensor, write.index) for write in writes if write.combine != "set"]
        yield from self._traffic(reads)
        yield from self._traffic([(write.tensor, write.index) for write in writes])

    def _runs(self, body: Body, condition: Condition) -> Count:
        limits = self._subscripts(body, condition) if any(map(has_data_bounds, body.axes)) else []
        count = self._counter.points(body.axes, conjoin(condition.tests), subscripts=limits)
        return Count.bound(count.value) if condition.loose else count

    def _subscripts(self, body: Body, condition: Condition) -> list[Subscript]:
        """Those of the accesses that are made in or under `body` whenever `condition` holds."""
        found: dict[Subscript, None] = {}
        for access in self._accesses:
            within = set(body.axes) <= {*self._nest.time_axes, *access.axes}
            if within and set(conjuncts(access.guard)) <= set(condition.tests):
                found.update(dict.fromkeys(zip(access.index, access.tensor.extents, strict=True)))
        return list(found)

    @cached_property
    def _accesses(self) -> list[Access]:
        accesses: list[Access] = []
        for write in self._nest.writes:
            roots = [(write.guard, TRUE), *((n, write.guard) for n in (write.value, *write.index))]
            accesses += reads_in(roots, write.axes)
            accesses.append(Access(write.tensor, write.index, write.axes, write.guard))
        return accesses

    def _traffic(self, places: Sequence[Place]) -> Iterator[Charge]:
        """A tensor moves whole, unless the accesses to it are fewer than its elements."""
        indices: dict[Tensor, dict[tuple[Node, ...], None]] = {}
        for tensor, index in places:
            indices.setdefault(tensor, {})[index] = None
        for tensor, distinct in indices.items():
            moved = self._counter.elements(tensor.extents)
            if not any(_is_whole(tensor, index) for index in distinct):
                loops = [in_order({var for i in index for var in i.free}) for index in distinct]
                accesses = Count.sum(map(self._counter.points, loops))
                moved = Count(collapsed(minimum(moved.value, accesses.value)), accesses.exact)
            by_data = any(reads_data(i) for index in distinct for i in index)
            moved = Count.bound(moved.value) if by_data else moved
            yield "bytes_moved", moved * ITEM_SIZE[tensor.dtype]


def _is_whole(tensor: Tensor, index: tuple[Node, ...]) -> bool:
    """Whether each axis has a variable of its own that runs along all of it."""
    return len(set(index)) == len(index) and all(
        i.op == "var" and i.args[0].data == 0 and i.args[1] is extent
        for i, extent in zip(index, tensor.extents, strict=True)
    )
