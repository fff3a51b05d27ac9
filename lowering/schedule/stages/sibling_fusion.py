"""Run nests that compute the same expensive value over the same points as one nest.

y[i] = sum(exp(x[i] * z[j]) for j)                   for i, j:
dz[j] += g[i] * x[i] * exp(x[i] * z[j])   becomes        y[i] += e
                                                         dz[j] += g[i] * x[i] * e
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from lowering.checks import is_schedulable
from lowering.schedule.context import Context
from lowering.schedule.utils.reduction_forms import accumulating
from lowering.schedule.utils.structural_hash import structural_hash
from te.core.nodes import Node, substitute, walk
from te.index.simplify import simplify_all
from te.ir.stages import Nest, Stage
from te.transforms.heuristics import is_worth_sharing

_SIBLING_WINDOW_STAGES = 48  # stages between two that merge
_MAX_WRITES = 16


class _Offer(NamedTuple):
    position: int
    fill: Nest | None
    nest: Nest
    value: Node


def _offers(position: int, stage: Stage) -> Iterator[_Offer]:
    if not isinstance(stage, Nest) or not is_schedulable(stage):
        return
    flat = None if stage.clocks else accumulating(stage)
    for fill, nest in [(None, stage), *([flat] if flat else [])]:
        axes = {*nest.shared_loops, *nest.time_axes}
        for node in reversed(walk(nest.nodes(), lambda n: n.op not in ("reduce", "var"))):
            if (
                is_worth_sharing(node)
                and nest.shared_loops
                and set(nest.shared_loops) <= node.free <= axes
            ):
                yield _Offer(position, fill, nest, node)


def _joined(early: _Offer, late: _Offer) -> Nest | None:
    ours, theirs = (
        [node for node in walk([offer.value]) if node in offer.nest.shared_loops]
        for offer in (early, late)
    )
    writes = len(early.nest.writes) + len(late.nest.writes)
    if len(ours) != len(theirs) or early.nest.clocks != late.nest.clocks or writes > _MAX_WRITES:
        return None
    names = dict(zip(ours, theirs, strict=True))
    if any(tuple(substitute(axis.args, names)) != other.args for axis, other in names.items()):
        return None
    if simplify_all(substitute([early.value], names))[0] is not late.value:
        return None
    moved = early.nest.substitute(names).map(simplify_all).writes
    ordered = (replace(w, axes=late.nest.shared_loops + w.axes[len(ours) :]) for w in moved)
    return late.nest.with_writes([*ordered, *late.nest.writes])


def fuse_siblings(stages: Sequence[Stage], context: Context) -> list[Stage]:
    slots: list[list[Stage]] = [[stage] for stage in stages]  # a nest, after any fills
    offered: dict[int, _Offer] = {}

    def can_wait(early: _Offer, until: int) -> bool:
        written = set(early.nest.outputs)
        between = [s for slot in slots[early.position + 1 : until + 1] for s in slot]
        near = until - early.position <= _SIBLING_WINDOW_STAGES
        return near and all(written.isdisjoint(s.reads + s.outputs) for s in between)

    for position in range(len(slots)):
        for late in _offers(position, slots[position][-1]):
            early = offered.get(structural_hash(late.value))
            if early and can_wait(early, position) and (nest := _joined(early, late)):
                slots[early.position][-1:] = [early.fill] if early.fill else []
                slots[position][-1:] = [late.fill, nest] if late.fill else [nest]
                offered = {key: o for key, o in offered.items() if o.position != early.position}
                break
        offered |= {structural_hash(o.value): o for o in _offers(position, slots[position][-1])}
    return [stage for slot in slots for stage in slot]
