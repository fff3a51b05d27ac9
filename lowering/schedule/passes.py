"""The passes, in order."""

from collections.abc import Sequence

from lowering.ir.safe_loads import guard_scatter
from lowering.ir.schedule_tree import ScheduleNode, map_nests, nest_time_loops
from lowering.ir.variables import Renamer
from lowering.schedule.fusion.fuse import Fuser
from lowering.schedule.fusion.rows import interchange_rows
from lowering.schedule.nest.driver import NestScheduler, unscheduled
from lowering.schedule.precision.widen_accumulators import widen_accumulators
from lowering.schedule.stages.inline import inline_cheap_stages, outline_long_reductions
from lowering.schedule.stages.reciprocals import hoist_reciprocals
from lowering.schedule.stages.recurrences import fold_storage, fuse_into_recurrences
from lowering.schedule.stages.sibling_fusion import fuse_siblings
from lowering.schedule.utils.loop_transforms import drop_unit_loops
from lowering.target import Target
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor
from te.transforms.views import inline_views


def _safe(stages: Sequence[Stage]) -> list[Stage]:
    return [guard_scatter(s) if isinstance(s, Nest) else s for s in stages]


def plain(stages: Sequence[Stage], results: Sequence[Tensor]) -> list[ScheduleNode]:
    items = nest_time_loops(_safe(inline_views(stages, results)))
    items = widen_accumulators(items, set(results), lambda nest: [nest], both_ways=False)
    return map_nests(items, lambda nest, _: [unscheduled(nest)])


def optimised(
    stages: Sequence[Stage], results: Sequence[Tensor], target: Target
) -> list[ScheduleNode]:
    renamer, fuser = Renamer(), Fuser(target)
    stages = outline_long_reductions(inline_cheap_stages(stages, results))
    stages = fuse_into_recurrences(_safe(hoist_reciprocals(stages)))
    stages = [drop_unit_loops(s).map(renamer) if isinstance(s, Nest) else s for s in stages]
    stages = fold_storage(fuse_siblings(stages), results)
    items = interchange_rows(fuser.fuse_and_tile(stages, results))
    items = widen_accumulators(items, set(results), fuser.parallelise_nest, both_ways=True)
    return NestScheduler(target, fuser.parallelise_nest).schedule_nests(items)
