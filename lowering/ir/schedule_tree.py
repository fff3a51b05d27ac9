"""A schedule: stages within the loops that they share."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from te.core.nodes import Node
from te.ir.stages import Nest, RoutineCall, Stage
from te.ir.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Loop:
    """As `loops.For`."""

    axis: Node
    body: tuple["ScheduleNode", ...]
    reverse: bool = False
    parallel: Node | None = None
    scratch: tuple[Tensor, ...] = ()
    is_recurrence: bool = False


@dataclass(frozen=True, eq=False)
class ScheduledNest:
    """A nest whose loops are settled, with the formula that it computes."""

    nest: Nest
    comment: tuple[str | Nest, ...]


@dataclass(frozen=True, eq=False)
class RepeatedNode:
    """An earlier node once more, with other `tensors` in the place of its own."""

    original: "ScheduleNode"
    tensors: dict[Tensor, Tensor]


ScheduleNode = Nest | RoutineCall | Loop | ScheduledNest | RepeatedNode


def nest_time_loops(stages: Sequence[Stage], depth: int = 0) -> list[ScheduleNode]:
    items: list[ScheduleNode] = []
    for clocks, group in itertools.groupby(stages, lambda s: s.clocks[depth : depth + 1]):
        if clocks:
            body = tuple(nest_time_loops(list(group), depth + 1))
            items.append(Loop(clocks[0].axis, body, clocks[0].reverse, is_recurrence=True))
        else:
            items += [replace(stage, clocks=()) if depth else stage for stage in group]
    return items


def stages_in(items: Iterable[ScheduleNode]) -> Iterator[Stage]:
    for item in items:
        if isinstance(item, Loop):
            yield from stages_in(item.body)
        elif not isinstance(item, RepeatedNode):
            yield item.nest if isinstance(item, ScheduledNest) else item


def map_nests(
    items: Iterable[ScheduleNode],
    change: Callable[[Nest, tuple[Node, ...]], Iterable[ScheduleNode]],
    outer: tuple[Node, ...] = (),
) -> list[ScheduleNode]:
    """Replace each nest by `change(nest, the axes of the loops around it)`."""
    result: list[ScheduleNode] = []
    for item in items:
        if isinstance(item, Loop):
            body = map_nests(item.body, change, (*outer, item.axis))
            result.append(replace(item, body=tuple(body)))
        else:
            result += change(item, outer) if isinstance(item, Nest) else [item]
    return result
