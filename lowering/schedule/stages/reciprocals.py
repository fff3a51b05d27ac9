"""Divide by a square root once, and multiply many times.

    y[i, j] = x[i, j] / sqrt(v[i])      becomes      y[i, j] = x[i, j] * (1 / sqrt(v[i]))

A root is rounded already, and its reciprocal neither overflows nor underflows. Any other divisor
is left alone: 49 * (1 / 49) is not 1.
"""

from collections import Counter
from collections.abc import Sequence

from te.core.nodes import Node, const, rewrite, with_args
from te.core.primitives import apply
from te.index.domains import estimated_points
from te.ir.stages import Nest, Stage

_FEWEST_USES = 4


def hoist_reciprocals(stages: Sequence[Stage]) -> list[Stage]:
    writes = [write for stage in stages if isinstance(stage, Nest) for write in stage.writes]
    writers = Counter(write.tensor for write in writes)
    roots = {w.tensor for w in writes if w.value.op == "sqrt" and writers[w.tensor] == 1}

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "div":
            dividend, divisor = args
            is_root = divisor.op == "sqrt" or (divisor.op == "load" and divisor.data in roots)
            if is_root and estimated_points([*dividend.free - divisor.free]) >= _FEWEST_USES:
                return apply("mul", dividend, apply("div", const(1, old.dtype), divisor))
        return with_args(old, args)

    def changed(nodes: list[Node]) -> list[Node]:
        return rewrite(nodes, rule, lambda node: node if node.op in ("exact", "var") else None)

    return [stage.map(changed) if isinstance(stage, Nest) else stage for stage in stages]
