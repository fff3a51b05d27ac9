"""Find out whether any index is bad before finding out which.

    fail at i   if p[i] >= n      becomes      is_bad = max(p[i] >= n for i)
                                               fail at i   if is_bad and p[i] >= n

The first is an ordinary reduction, which runs in vectors, on threads, and tile by tile with the
stage that uses the indices. Checks over the same loops share one.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from lowering.checks import is_schedulable, must_fail_early
from lowering.schedule.context import Context
from te.core.nodes import Node, load
from te.core.primitives import conjoin, disjoin
from te.core.reductions import reduce_over
from te.ir.stages import Nest, Stage, assign
from te.ir.tensor import Tensor
from te.transforms.heuristics import work


def screen_checks(stages: Sequence[Stage], context: Context) -> list[Stage]:
    start = max((k + 1 for k, stage in enumerate(stages) if must_fail_early(stage)), default=0)
    result = list(stages[:start])
    for axes, group in itertools.groupby(stages[start:], _checked_axes):
        members = list(group)
        checks = [stage for stage in members if isinstance(stage, Nest)] if axes else []
        writes = [check.writes[0] for check in checks]
        if not writes or work(writes) < context.machine.min_vector_instructions:
            result += members
            continue
        is_bad = Tensor("is_bad", (), "bool")
        result.append(_screen(is_bad, axes, disjoin([write.guard for write in writes])))
        result += [
            check.with_writes([replace(write, guard=conjoin([load(is_bad, ()), write.guard]))])
            for check, write in zip(checks, writes, strict=True)
        ]
    return result


def _checked_axes(stage: Stage) -> tuple[Node, ...]:
    is_check = isinstance(stage, Nest) and not is_schedulable(stage) and not stage.clocks
    return stage.writes[0].axes if is_check and isinstance(stage, Nest) else ()


def _screen(is_bad: Tensor, axes: tuple[Node, ...], failure: Node) -> Nest:
    return assign(is_bad, lambda _: reduce_over("max", axes, failure))
