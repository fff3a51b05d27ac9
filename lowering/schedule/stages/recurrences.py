"""Do in a recurrence's own loop what follows from each step, and keep only the steps still needed.

for t: s[t] = g[t] + s[t - 1] * a[t]                for t: s[t % 2] = g[t] + s[(t - 1) % 2] * a[t]
y[t] = s[t] * b[t]                       becomes           y[t] = s[t % 2] * b[t]
"""

from collections.abc import Sequence
from dataclasses import replace

from lowering.schedule.context import Context
from lowering.schedule.utils.loop_transforms import on_axis
from te.core.nodes import Node
from te.index.polynomial import Poly
from te.ir.graph import writers_of
from te.ir.stages import Clock, Nest, Stage
from te.ir.tensor import Tensor
from te.transforms.inline import has_reduction

_MAX_LAG_STEPS = 15
_RECURRENCE_WINDOW_STAGES = 32  # stages after the loop


def _time_dimension(tensor: Tensor, writers: Sequence[Stage], clock: Clock) -> int | None:
    """The axis of `tensor` along which each step of `clock` writes only its own slice."""
    if not all(isinstance(s, Nest) and s.clocks[:1] == (clock,) for s in writers):
        return None
    writes = [w for s in writers if isinstance(s, Nest) for w in s.writes if w.tensor is tensor]
    dimensions = range(tensor.ndim)
    return next((d for d in dimensions if all(w.index[d] is clock.axis for w in writes)), None)


def _lag(index: Node, time: Node, clock: Clock) -> int | None:
    """How many steps before `time` the index lies."""
    ahead = (Poly.of(index) - time).constant
    lag = None if ahead is None else ahead if clock.reverse else -ahead
    return lag if lag is not None and 0 <= lag <= _MAX_LAG_STEPS else None


def fuse_into_recurrences(stages: Sequence[Stage], context: Context) -> list[Stage]:
    result, writers = list(stages), writers_of(stages)
    for end in range(len(result)):
        loop = result[end].clocks[:1]
        if not loop or (end + 1 < len(result) and result[end + 1].clocks[:1] == loop):
            continue
        blocked: set[Tensor] = set()
        for position in range(end + 1, min(end + 1 + _RECURRENCE_WINDOW_STAGES, len(result))):
            stage = result[position]
            free = blocked.isdisjoint(stage.reads + stage.outputs)
            if free and (inner := _in_step(stage, loop[0], writers)):
                result[end + 1 : position + 1] = [inner, *result[end + 1 : position]]
                writers |= {tensor: [inner] for tensor in inner.outputs}
                break
            blocked.update(stage.outputs)
    return result


def _in_step(stage: Stage, clock: Clock, writers: dict[Tensor, list[Stage]]) -> Nest | None:
    """An element-wise `stage` as a part of the loop, if it reads only steps that are complete."""
    if not isinstance(stage, Nest) or stage.clocks:
        return None
    if any(
        w.combine != "set" or has_reduction(w.value) or len(writers[w.tensor]) > 1
        for w in stage.writes
    ):
        return None
    steps = []
    for node in stage.loads:
        if any(s.clocks[:1] == (clock,) for s in writers.get(node.data, ())):
            dimension = _time_dimension(node.data, writers[node.data], clock)
            if dimension is None:
                return None
            steps.append(node.args[dimension])
    for axis in stage.shared_loops if steps else ():
        owned = axis.args == clock.axis.args and all(axis in w.index for w in stage.writes)
        if owned and all(_lag(step, axis, clock) is not None for step in steps):
            return replace(on_axis(stage, axis, clock.axis), clocks=(clock,))
    return None
