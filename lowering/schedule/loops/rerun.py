"""Run a loop a second time for a reader that must wait for its end, rather than store its steps.

for t: h[t] = f(h[t - 1]);  peak max= h[t]
ties = sum(h[t] == peak for t)      becomes      for t: h2[t] = f(h2[t - 1])
                                                        ties += h2[t] == peak
"""

from collections.abc import Sequence
from dataclasses import replace

from lowering.schedule.context import Context
from lowering.schedule.loops.fuse_consumers import Item, fuse_consumers
from lowering.schedule.loops.histories import Histories
from lowering.schedule.loops.steps import renamed
from te.core import dtypes
from te.core.reductions import with_ordered_reductions
from te.ir.graph import prune, without_writes
from te.ir.loops import Loop, flattened, structured
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor


def rerun_loops(stages: Sequence[Stage], context: Context) -> list[Stage]:
    histories, items = Histories(stages, context), structured(stages)
    for place in reversed(range(len(items))):
        if isinstance(loop := items[place], Loop) and not loop.clock.settles:
            items[place:] = _rerun(loop, items[place + 1 :], histories, context) or items[place:]
    return flattened(items)


def _late_reads(loop: Loop, item: Item, histories: Histories) -> list[Tensor]:
    reads = () if isinstance(item, Loop) else item.loads
    stepped = (n for n in reads if loop.step_of(n) and histories.is_large(n.data, loop))
    return [n.data for n in stepped if loop.lag(loop.step_of(n), loop.last_step) is None]


def _rerun(loop: Loop, later: list[Item], histories: Histories, context: Context) -> list[Item]:
    reads = [_late_reads(loop, item, histories) for item in later]
    wanted = list(dict.fromkeys(tensor for tensors in reads for tensor in tensors))
    if histories.is_affordable(wanted, loop):
        return []
    whole = histories.results.union(*(stage.outputs for stage in flattened(later)))
    again = prune(without_writes(list(loop.stages), whole), wanted)
    if not again or not whole.isdisjoint(wanted) or not _sets_all(again):
        return []
    first = list(loop.stages)
    if any(n in context.strict for s in flattened(later) for n in s.loads if n.data in wanted):
        if not has_fixed_order(again):
            return []
        first, again = in_order(first), in_order(again)
    second, own = copy_of(again)
    start = next(place for place, tensors in enumerate(reads) if tensors)
    pairs = zip(later[start:], reads[start:], strict=True)
    rest = [renamed(x, own) if tensors and not isinstance(x, Loop) else x for x, tensors in pairs]
    fused = fuse_consumers(second, rest, histories)
    if any(_late_reads(second, item, histories) for item in fused):
        return []
    return [Loop(tuple(first)), *later[:start], *fused]


def _sets_all(stages: Sequence[Stage]) -> bool:
    """Whether it starts each of its tensors itself."""
    writes = [write for stage in stages if isinstance(stage, Nest) for write in stage.writes]
    return {w.tensor for w in writes} == {w.tensor for w in writes if w.combine == "set"}


def copy_of(stages: Sequence[Stage]) -> tuple[Loop, dict[Tensor, Tensor]]:
    """Another loop with these stages, and its tensors."""
    own = {tensor: tensor.like() for stage in stages for tensor in stage.outputs}
    clocks = {clock: clock.renewed() for stage in stages for clock in stage.clocks}
    copies = (replace(renamed(s, own), clocks=tuple(clocks[c] for c in s.clocks)) for s in stages)
    return Loop(tuple(copies)), own


def has_fixed_order(stages: Sequence[Stage]) -> bool:
    """Whether `in_order` makes two runs agree bit for bit. A scatter may add in any order."""
    writes = (write for stage in stages if isinstance(stage, Nest) for write in stage.writes)
    return not any(w.combine == "sum" and dtypes.is_float(w.tensor.dtype) for w in writes)


def in_order(stages: Sequence[Stage]) -> list[Stage]:
    return [stage.map(lambda nodes: [*map(with_ordered_reductions, nodes)]) for stage in stages]
