"""The passes, in order. Each takes the IR and a `Context`, and returns new IR."""

from collections.abc import Sequence
from functools import partial

from lowering.checks import Fault
from lowering.ir.printer import schedule_text
from lowering.ir.schedule_tree import ScheduleNode, map_nests, nest_time_loops
from lowering.ir.variables import Renamer
from lowering.ir.verify import verify_schedule
from lowering.schedule.context import Context
from lowering.schedule.fusion.fuse import fuse_and_tile
from lowering.schedule.loops.batch_last import put_batch_last
from lowering.schedule.loops.carry import carry_scatters, forward_copies
from lowering.schedule.loops.checkpoint import checkpoint_loops, wanted_checkpoints
from lowering.schedule.loops.recompute import recompute_in_loops
from lowering.schedule.loops.rerun import rerun_loops
from lowering.schedule.loops.sink_producers import fuse_into_loops
from lowering.schedule.loops.wavefront import skew_wavefronts
from lowering.schedule.nest.driver import schedule_nests, unscheduled
from lowering.schedule.precision.widen_accumulators import widen_accumulators
from lowering.schedule.stages.absorb_scatters import absorb_scatters
from lowering.schedule.stages.fix_rounding import fix_rounding
from lowering.schedule.stages.guard_scatters import guard_scatters
from lowering.schedule.stages.hoist_sums import hoist_from_triangles
from lowering.schedule.stages.inline import inline_cheap_stages
from lowering.schedule.stages.outline import (
    outline_common_reductions,
    outline_long_reductions,
    outline_operands,
)
from lowering.schedule.stages.screen_checks import screen_checks
from lowering.schedule.stages.share_bodies import share_bodies
from lowering.schedule.stages.sibling_fusion import fuse_siblings
from lowering.schedule.stages.skip_masked import skip_masked_points
from lowering.schedule.utils.loop_transforms import drop_unit_loops
from te.ir import loops
from te.ir.printer import listing
from te.ir.stages import Nest, Stage
from te.ir.verify import verify_stages
from te.transforms import cse, views
from te.transforms.runner import Pass, Pipeline


def eliminate_common_stages(stages: Sequence[Stage], context: Context) -> list[Stage]:
    return cse.eliminate_common_stages(stages, context.results)


def inline_views(stages: Sequence[Stage], context: Context) -> list[Stage]:
    return views.inline_views(stages, context.results)


def normalise_loops(stages: Sequence[Stage], context: Context) -> list[Stage]:
    """Drop loops of one step, and give equal reductions equal variables."""
    renamer = Renamer()
    return [drop_unit_loops(s).map(renamer) if isinstance(s, Nest) else s for s in stages]


def add_exit_tests(stages: Sequence[Stage], context: Context) -> list[Stage]:
    return loops.add_exit_tests(stages)


def fold_storage(stages: Sequence[Stage], context: Context) -> list[Stage]:
    """Plain loops keep their histories, unless they have no bound."""
    whole, optimise = set(context.results), context.target is not None
    return loops.fold_storage(stages, whole, lambda loop: optimise or loop.clock.settles)


def open_time_loops(stages: Sequence[Stage], context: Context) -> list[ScheduleNode]:
    return nest_time_loops(stages)


def keep_loops(items: Sequence[ScheduleNode], context: Context) -> list[ScheduleNode]:
    return map_nests(items, lambda nest, _: [unscheduled(nest)])


STAGE_PASSES = (
    fix_rounding,
    outline_common_reductions,
    eliminate_common_stages,
    absorb_scatters,
    forward_copies,
    inline_cheap_stages,
    hoist_from_triangles,
    outline_long_reductions,
    outline_operands,
    skip_masked_points,
    screen_checks,
    share_bodies,
    guard_scatters,
    skew_wavefronts,
    carry_scatters,
    fuse_into_loops,
    rerun_loops,
    recompute_in_loops,
    normalise_loops,
    fuse_siblings,
    checkpoint_loops,
    fold_storage,
    put_batch_last,
    add_exit_tests,
)
TREE_PASSES = (fuse_and_tile, widen_accumulators, schedule_nests)

# With optimize=False.
PLAIN_STAGE_PASSES = (fix_rounding, inline_views, guard_scatters, fold_storage, add_exit_tests)
PLAIN_TREE_PASSES = (open_time_loops, widen_accumulators, keep_loops)


def checkpoints_for(stages: Sequence[Stage], context: Context) -> list[Nest]:
    """The definitions of the checkpoints that a kernel of these stages could take as inputs."""
    for step in STAGE_PASSES[: STAGE_PASSES.index(checkpoint_loops)]:
        stages = step(stages, context)
    return wanted_checkpoints(stages, context)


def scheduled_stages(stages: Sequence[Stage], context: Context) -> list[Stage]:
    passes: Sequence[Pass[list[Stage]]] = STAGE_PASSES if context.target else PLAIN_STAGE_PASSES
    stored = [tensor for tensor in context.results if not isinstance(tensor, Fault)]
    verify = partial(verify_stages, results=stored)
    return Pipeline("stages", passes, listing, verify).run(stages, context)


def schedule(stages: Sequence[Stage], context: Context) -> list[ScheduleNode]:
    passes: Sequence[Pass[list[ScheduleNode]]] = (
        TREE_PASSES if context.target else PLAIN_TREE_PASSES
    )
    on_tree = Pipeline("tree", passes, schedule_text, verify_schedule)
    return on_tree.run(scheduled_stages(stages, context), context)
