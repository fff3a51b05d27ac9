"""Which loops look for Ctrl-C, and how often."""

import math

from lowering.ir.loops import For, If, StageBody, Statement, descendants
from te.core.nodes import DATA_OPS, walk
from te.index.domains import estimated_length

_POINTS_PER_POLL = 1 << 16  # passes through innermost loops
_MIN_POLLED_POINTS = 1 << 24


def steps_per_poll(loop: For) -> int | None:
    """A power of two, for a loop over time that may run for long."""
    if not loop.is_recurrence:
        return None
    each = max(sum(map(_points, loop.body)), 1)
    bounds = (n for s in descendants([loop]) if isinstance(s, For) for n in s.axis.args)
    is_fixed = all(node.op not in ("size", *DATA_OPS) for node in walk(bounds))
    if is_fixed and each * estimated_length(loop.axis) < _MIN_POLLED_POINTS:
        return None
    return 1 << max(math.ceil(math.log2(_POINTS_PER_POLL / each)), 0)


def _points(statement: Statement) -> int:
    if not isinstance(statement, For | If | StageBody):
        return 0
    steps = estimated_length(statement.axis) if isinstance(statement, For) else 1
    return steps * max(sum(map(_points, statement.body)), 1)
