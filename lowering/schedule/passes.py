"""The passes, in order."""

from collections.abc import Sequence

from lowering.ir.safe_loads import with_safe_writes
from lowering.ir.schedule_tree import Item, map_nests, with_time_loops
from lowering.ir.variables import Renamer
from lowering.schedule.fusion.fuse import Fuser
from lowering.schedule.fusion.rows import with_rows_outside
from lowering.schedule.nest.driver import Planner, as_written
from lowering.schedule.precision.widen_accumulators import with_wide_totals
from lowering.schedule.stages.inline import inlined, with_long_reductions_apart
from lowering.schedule.stages.reciprocals import with_reciprocals
from lowering.schedule.stages.recurrences import with_consumers_inside, with_short_histories
from lowering.schedule.stages.sibling_fusion import merged
from lowering.schedule.utils.loop_transforms import without_unit_axes
from lowering.target import Target
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor
from te.transforms.views import without_views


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
