"""Units: the stages that join a fusion group together or not at all."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from lowering.schedule.fusion.legality import TiledAxis, cuts_of
from lowering.schedule.utils.reduction_forms import is_fill
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor


@dataclass(eq=False)
class Unit:
    """A stage, a recurrence, or the users of a transient tensor. `fills` start what they add to."""

    stages: list[Stage]
    fills: list[Nest]

    @cached_property
    def options(self) -> list[list[TiledAxis]]:
        return [cuts_of(stage) for stage in self.stages]

    @cached_property
    def outputs(self) -> set[Tensor]:
        return {tensor for stage in self.stages for tensor in stage.outputs}

    @cached_property
    def tensors(self) -> set[Tensor]:
        return self.outputs.union(*(stage.reads for stage in self.stages))


def units_of(stages: Sequence[Stage]) -> list[Unit]:
    writers = Counter(tensor for stage in stages for tensor in stage.outputs)
    fills: dict[Tensor, Nest] = {}
    units = []
    for _, group in itertools.groupby(stages, lambda s: s.clocks[0] if s.clocks else s):
        (first, *rest) = members = list(group)
        if isinstance(first, Nest) and is_fill(first) and writers[first.outputs[0]] > 1:
            fills[first.outputs[0]] = first
        else:
            written = [tensor for stage in (first, *rest) for tensor in stage.outputs]
            units.append(Unit(members, [fills.pop(t) for t in written if t in fills]))
    return units
