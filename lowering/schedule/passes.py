"""The passes, in order."""

from collections.abc import Sequence

from lowering.schedule.sums import Runs, with_wide_totals
from lowering.schedule.tree import Final, Item, map_nests, with_time_loops
from lowering.schedule.variables import Renamer
from lowering.statements.bounds import with_safe_writes
from lowering.target import Target
from te.ir.printer import stage_lines
from te.ir.stages import Nest, Stage
from te.ir.views import without_views
from te.tensor import Tensor


def _as_written(nest: Nest) -> list[Item]:
    return [Final(nest.map(Renamer()).map(Runs()), tuple(stage_lines(nest)))]


def plain(stages: Sequence[Stage], results: Sequence[Tensor]) -> list[Item]:
    stages = [
        with_safe_writes(s) if isinstance(s, Nest) else s for s in without_views(stages, results)
    ]
    items = with_wide_totals(with_time_loops(stages), set(results), lambda nest: [nest])
    return map_nests(items, lambda nest, _: _as_written(nest))


def optimised(stages: Sequence[Stage], results: Sequence[Tensor], target: Target) -> list[Item]:
    return plain(stages, results)
