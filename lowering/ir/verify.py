"""The invariants of the schedule tree, beyond those of its stages."""

from collections.abc import Sequence

from lowering.ir.loops import lane_of, storage
from lowering.ir.schedule_tree import Loop, RepeatedNode, ScheduledNest, ScheduleNode, stages_in
from te.core.nodes import Node, walk
from te.ir.printer import stage_lines
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor
from te.ir.verify import InvalidIR, require, verify_stage

_SHUFFLES = ("rows", "column")


def verify_schedule(items: Sequence[ScheduleNode]) -> None:
    written = {storage(tensor) for stage in stages_in(items) for tensor in stage.outputs}
    _Verifier(written).body(items, ())


class _Verifier:
    def __init__(self, written: set[Tensor]) -> None:
        self._unset = written

    def body(self, items: Sequence[ScheduleNode], outer: tuple[Node, ...]) -> None:
        for item in items:
            if isinstance(item, Loop):
                self._loop(item, outer)
                continue
            if isinstance(item, RepeatedNode):
                self._unset.difference_update(item.tensors.values())
                continue
            stage = item.nest if isinstance(item, ScheduledNest) else item
            try:
                self._stage(stage, outer, isinstance(item, ScheduledNest))
            except InvalidIR as error:
                raise InvalidIR("\n".join([f"{error}, in", *stage_lines(stage)])) from None

    def _loop(self, loop: Loop, outer: tuple[Node, ...]) -> None:
        bound = {axis.data for axis in (*outer, loop.axis)}
        require(all(var.data in bound for var in loop.axis.free), f"{loop.axis} has loose bounds")
        if loop.is_recurrence:  # a step reads what later stages of the step before it wrote
            self._unset -= {storage(t) for s in stages_in(loop.body) for t in s.outputs if _sets(s)}
        self.body(loop.body, (*outer, loop.axis))

    def _stage(self, stage: Stage, outer: tuple[Node, ...], is_scheduled: bool) -> None:
        verify_stage(stage, outer, _SHUFFLES if is_scheduled else ())
        for node in walk(stage.nodes()):
            require(node.op not in ("exact", "stop_gradient"), f"{node.op} is left")
            require(is_scheduled or not lane_of(node), "a vector appears before vectorisation")
        needed = list(stage.reads)
        if isinstance(stage, Nest):
            needed += [write.tensor for write in stage.writes if write.combine != "set"]
        for tensor in needed:
            require(storage(tensor) not in self._unset, f"{tensor.name} is used before it is set")
        self._unset -= set(map(storage, stage.outputs))


def _sets(stage: Stage) -> bool:
    return not isinstance(stage, Nest) or any(write.combine == "set" for write in stage.writes)
