"""A check may fail only later, or be left out with its inputs, so a scatter guards itself.

y[p[i]] += x[i]      becomes      y[p[i]] += x[i]   if 0 <= p[i] < n
"""

from collections.abc import Sequence
from dataclasses import replace

from lowering.schedule.context import Context
from te.core.primitives import conjoin
from te.index.prover import facts_of, nonempty, within
from te.index.simplify import in_range, simplify
from te.ir.stages import Nest, Stage, Write


def guard_scatters(stages: Sequence[Stage], context: Context) -> list[Stage]:
    return [s.with_writes(map(_guarded, s.writes)) if isinstance(s, Nest) else s for s in stages]


def _guarded(write: Write) -> Write:
    if write.combine == "set":
        return write
    facts = [*facts_of(write.guard), *nonempty(write.axes)]
    pairs = zip(write.index, write.tensor.extents, strict=True)
    tests = [in_range(i, 0, n) for i, n in pairs if not within(i, n, facts)]
    return replace(write, guard=simplify(conjoin([write.guard, *tests]))) if tests else write
