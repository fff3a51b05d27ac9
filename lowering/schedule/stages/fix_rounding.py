"""Settle how each operation rounds, by the rule in te/transforms/rounding.py.

    y[i, j] = x[i, j] / sqrt(v[i]) * w[j] + b[j]
becomes
    y[i, j] = fma(x[i, j] * (1 / sqrt(v[i])), w[j], b[j])

No other pass changes the bits of an element-wise value, so none needs to know what is strict.
"""

from collections import Counter
from collections.abc import Sequence

from lowering.schedule.context import Context
from te.core import dtypes
from te.core.nodes import Node, const, reads_data, rewrite, with_args
from te.core.primitives import apply
from te.core.reductions import ordered
from te.index.domains import estimated_points
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor

_MIN_USES_OF_RECIPROCAL = 4


def fix_rounding(stages: Sequence[Stage], context: Context) -> list[Stage]:
    strict, roots = context.strict, _square_roots(stages)

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op in ("exact", "stop_gradient"):
            return args[0]
        node = with_args(old, args)
        if not dtypes.is_float(old.dtype):
            return node
        if strict.needs_order(old):
            return ordered(node)
        if context.target is None or old.op not in ("add", "div") or old in strict:
            return node
        if old.op == "div":
            return _by_reciprocal(node, roots)
        # Differences are left alone: x*x - y*y must stay 0 where x and y are equal.
        for side in (1, 0):
            if args[side].op == "mul" and old.args[side] not in strict and reads_data(node):
                return apply("fma", *args[side].args, args[1 - side])
        return node

    return [stage.map(lambda nodes: rewrite(nodes, rule)) for stage in stages]


def _square_roots(stages: Sequence[Stage]) -> set[Tensor]:
    writes = [write for stage in stages if isinstance(stage, Nest) for write in stage.writes]
    writers = Counter(write.tensor for write in writes)
    return {w.tensor for w in writes if w.value.op == "sqrt" and writers[w.tensor] == 1}


def _by_reciprocal(quotient: Node, roots: set[Tensor]) -> Node:
    """A root is rounded already, and its reciprocal neither overflows nor underflows.

    Any other divisor is left alone: 49 * (1 / 49) is not 1.
    """
    dividend, divisor = quotient.args
    is_root = divisor.op == "sqrt" or (divisor.op == "load" and divisor.data in roots)
    if is_root and estimated_points([*dividend.free - divisor.free]) >= _MIN_USES_OF_RECIPROCAL:
        return apply("mul", dividend, apply("div", const(1, quotient.dtype), divisor))
    return quotient
