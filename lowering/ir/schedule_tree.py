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
    body: tuple["Item", ...]
    reverse: bool = False
    parallel: Node | None = None
    scratch: tuple[Tensor, ...] = ()
    is_recurrence: bool = False


@dataclass(frozen=True, eq=False)
class Final:
    """A nest whose loops are settled, with the formula that it computes."""

    nest: Nest
    comment: tuple[str, ...]


Item = Nest | RoutineCall | Loop | Final


def with_time_loops(stages: Sequence[Stage], depth: int = 0) -> list[Item]:
    items: list[Item] = []
    for clocks, group in itertools.groupby(stages, lambda s: s.clocks[depth : depth + 1]):
        if clocks:
            body = tuple(with_time_loops(list(group), depth + 1))
            items.append(Loop(clocks[0].axis, body, clocks[0].reverse, is_recurrence=True))
        else:
            items += [replace(stage, clocks=()) if depth else stage for stage in group]
    return items


def stages_in(items: Iterable[Item]) -> Iterator[Stage]:
    for item in items:
        if isinstance(item, Loop):
            yield from stages_in(item.body)
        else:
            yield item.nest if isinstance(item, Final) else item


def map_nests(
    items: Iterable[Item],
    change: Callable[[Nest, tuple[Node, ...]], Iterable[Item]],
    outer: tuple[Node, ...] = (),
) -> list[Item]:
    """Replace each nest by `change(nest, the axes of the loops around it)`."""
    result: list[Item] = []
    for item in items:
        if isinstance(item, Loop):
            body = map_nests(item.body, change, (*outer, item.axis))
            result.append(replace(item, body=tuple(body)))
        else:
            result += change(item, outer) if isinstance(item, Nest) else [item]
    return result
