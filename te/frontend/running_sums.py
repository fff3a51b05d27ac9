"""Keep a long running sum as accurate as `sum`, by carrying it in a wider dtype.

y[t] = y[t - 1] + x[t]      becomes      total[t]: float64 = total[t - 1] + x[t];  y[t] = total[t]
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from te.core.dtypes import is_narrow_float
from te.core.nodes import Node, load, loads, rewrite
from te.core.primitives import apply, cast
from te.core.reductions import MAX_FLOAT32_SUM_STEPS
from te.ir.stages import Clock, Write
from te.ir.tensor import Tensor

_LINEAR_OPS = ("add", "sub", "neg", "select")


def carried_wide(
    write: Write, clocks: Sequence[Clock], expand: Callable[[Node], Node]
) -> list[Write]:
    """The writes to use for one state of a recurrence.

    `expand` gives the value of the write in terms of the state's own earlier steps.
    """
    state, steps = write.tensor, [clock.axis.args[1] for clock in clocks]
    is_fixed = all(count.op == "const" for count in steps)
    is_long = not is_fixed or math.prod(count.data for count in steps) > MAX_FLOAT32_SUM_STEPS
    if not is_narrow_float(state.dtype) and not (state.dtype == "float32" and is_long):
        return [write]
    total = state.like(f"{state.name}_total", "float64" if is_long else "float32")
    value = _as_running_sum(expand(write.value), state, total)
    if value is None:
        return [write]
    rounded = cast(load(total, write.index), "float32")
    return [replace(write, tensor=total, value=value), replace(write, value=rounded)]


def _as_running_sum(root: Node, state: Tensor, total: Tensor) -> Node | None:
    """`root` in the dtype of `total`, if it only adds to the state, or chooses whether to."""
    kinds: set[str] = set()

    def reads_state(node: Node) -> bool:
        return any(read.data is state for read in loads([node]))

    def leaf(node: Node) -> Node | None:
        if node.dtype == "bool":
            return node
        if node.op == "load" and node.data is state:
            kinds.add("state")
            return load(total, node.args)
        if node.op in _LINEAR_OPS and node.dtype == root.dtype:
            kinds.add("choice" if node.op == "select" else "sum")
            return None
        if reads_state(node):
            kinds.add("other")
        return cast(node, total.dtype)

    (value,) = rewrite([root], lambda old, args: apply(old.op, *args), leaf)
    return value if kinds - {"choice"} == {"state", "sum"} else None
