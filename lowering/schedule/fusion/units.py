"""Units: the stages that join a fusion group together or not at all."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from lowering.schedule.fusion.legality import TiledAxis, cuts_of
from lowering.schedule.utils.reduction_forms import covers_its_tensor, is_fill
from te.core.nodes import TRUE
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


def outliving(nests: Sequence[Nest], users: Counter[Tensor]) -> list[Tensor]:
    """The tensors that `nests`, a part of one step of a loop, do not both make and use up."""
    own = Counter(tensor for nest in nests for tensor in {*nest.reads, *nest.outputs})
    is_fresh: dict[Tensor, bool] = {}
    for nest in nests:
        is_fresh = dict.fromkeys(nest.reads, False) | is_fresh
        for write in nest.writes:
            is_whole = write.guard is TRUE and covers_its_tensor(write)
            is_fresh.setdefault(write.tensor, write.combine == "set" and is_whole)
    return [
        tensor for tensor, fresh in is_fresh.items() if not fresh or own[tensor] < users[tensor]
    ]
