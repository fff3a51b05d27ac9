"""The passes, in order."""

from collections.abc import Sequence

from lowering.schedule.columns import with_rows_outside
from lowering.schedule.inlining import inlined, with_long_reductions_apart
from lowering.schedule.merging import merged
from lowering.schedule.nests import Planner, as_written
from lowering.schedule.reciprocals import with_reciprocals
from lowering.schedule.recurrences import with_consumers_inside, with_short_histories
from lowering.schedule.regions import Fuser
from lowering.schedule.reshaping import without_unit_axes
from lowering.schedule.tree import Item, map_nests, with_time_loops
from lowering.schedule.variables import Renamer
from lowering.schedule.widening import with_wide_totals
from lowering.statements.bounds import with_safe_writes
from lowering.target import Target
from te.ir.stages import Nest, Stage
from te.ir.views import without_views
from te.tensor import Tensor


def _safe(stages: Sequence[Stage]) -> list[Stage]:
    return [with_safe_writes(s) if isinstance(s, Nest) else s for s in stages]


def plain(stages: Sequence[Stage], results: Sequence[Tensor]) -> list[Item]:
    items = with_time_loops(_safe(without_views(stages, results)))
    items = with_wide_totals(items, set(results), lambda nest: [nest], both_ways=False)
    return map_nests(items, lambda nest, _: [as_written(nest)])


def optimised(stages: Sequence[Stage], results: Sequence[Tensor], target: Target) -> list[Item]:
    renamer, fuser = Renamer(), Fuser(target)
    stages = with_long_reductions_apart(inlined(stages, results))
    stages = with_consumers_inside(_safe(with_reciprocals(stages)))
    stages = [without_unit_axes(s).map(renamer) if isinstance(s, Nest) else s for s in stages]
    stages = with_short_histories(merged(stages), results)
    items = with_rows_outside(fuser.fused(stages, results))
    items = with_wide_totals(items, set(results), fuser.alone, both_ways=True)
    return Planner(target, fuser.alone).settled(items)
