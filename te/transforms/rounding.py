"""The rule on rounding: every reader of a value sees the same bits.

    m = max(x[k] * w[k] + 1 for k)          both copies of x * w + 1 are strict,
    y[i] = x[i] * w[i] + 1 == m             so some y[i] is true

How each element-wise operation rounds is settled once, before any pass copies a stage (see
lowering/schedule/stages/fix_rounding.py). From then on a schedule may only reorder reductions that
are not `ordered`, and a pass that copies a reduction orders it first.

That leaves values that the program itself spells twice, as a gradient does. Where a maximum, a
minimum or a comparison sets such copies against each other, they are *strict*: computed as written,
with sums in order. `exact` marks a reduction's values, and `StrictValues` finds their other copies.

A strict sum that is *reproducible* is in order even where it stands once. So a gradient may
compute it again and compare it with a maximum that the forward kernel saved.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from te.core import dtypes
from te.core.graphs import reachable
from te.core.nodes import Node, loads, walk
from te.core.reductions import MAX_FLOAT32_SUM_STEPS, Reduction, may_reorder
from te.index.ranges import value_range
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor
from te.transforms.heuristics import is_short
from te.transforms.inline import definable

_COMPARISONS = ("lt", "le", "eq", "ne")
_MIN_REUSE_PER_STEP = 2  # of each operand, from which a product is larger than both together


class StrictValues:
    """The strict nodes of a graph, and of any stages that are rewritten from it.

    Copies are found by value numbering that ignores indices and sees through definitions. It may
    take different values for copies, which costs only speed.
    """

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._numbers: dict[Node, int] = {}
        self._table: dict[tuple[object, ...], int] = {}
        self._strict: set[int] = set()
        self._repeated: set[int] = set()
        self._definitions: dict[Tensor, Node] = {}
        self._states: dict[Tensor, list[Node]] = {}  # of loops, which passes may read through too
        nodes = walk(node for stage in stages for node in stage.nodes())
        roots = [node for node in nodes if node.op == "exact"]
        compared = [n.args for n in nodes if n.op in _COMPARISONS and _are_two_floats(*n.args)]
        if not roots and not compared:
            return
        defined = definable(stages)
        for write in (w for stage in stages if isinstance(stage, Nest) for w in stage.writes):
            if write.tensor in defined:
                self._definitions[write.tensor] = write.value
                self._number(write.value)  # in order, so that chains need no recursion
        for nest in (stage for stage in stages if stage.clocks and isinstance(stage, Nest)):
            for write in (write for write in nest.writes if write.tensor not in defined):
                self._states.setdefault(write.tensor, []).append(write.value)
        reductions = [node for node in nodes if node.op == "reduce"]
        self._repeated = {n for n, k in Counter(map(self._number, reductions)).items() if k > 1}
        self._strict = set(map(self._number, self._parts(roots)))
        for sides in compared if self._repeated else ():
            left, right = ({self._number(n): n for n in self._parts([side])} for side in sides)
            shared = [left[n] for n in left.keys() & right.keys() & self._repeated]
            self._strict.update(map(self._number, self._parts(shared)))

    def __contains__(self, node: Node) -> bool:
        return node.op == "exact" or (bool(self._strict) and self._number(node) in self._strict)

    def needs_order(self, node: Node) -> bool:
        """A reduction that is computed in one place is stored, and all its readers agree."""
        if not may_reorder(node) or node not in self:
            return False
        return self._number(node) in self._repeated or is_reproducible(node)

    def _parts(self, roots: Iterable[Node]) -> list[Node]:
        """What `roots` are made of, back to the nearest stored reductions."""

        def inside(entry: tuple[Node, bool]) -> list[tuple[Node, bool]]:
            node, follows_loads = entry
            if node.op == "load" and follows_loads and node.data in self._definitions:
                return [(self._definitions[node.data], True)]
            if node.op == "load" and follows_loads:
                return [(value, True) for value in self._states.get(node.data, ())]
            is_stored = node.op == "reduce" and not node.data.ordered and not is_reproducible(node)
            return [(arg, follows_loads and not is_stored) for arg in _operands(node)]

        return [node for node, _ in reachable(((root, True) for root in roots), inside)]

    def _number(self, root: Node) -> int:
        numbers = self._numbers
        if root not in numbers:
            for node in walk([root], lambda n: n not in numbers and bool(_operands(n))):
                if node not in numbers:
                    numbers[node] = self._new_number(node)
        return numbers[root]

    def _new_number(self, node: Node) -> int:
        operands = [self._numbers[arg] for arg in _operands(node)]
        if node.op == "load" and node.data in self._definitions:
            return self._number(self._definitions[node.data])
        if node.op in ("exact", "stop_gradient", "cast") and operands:
            return operands[0]
        detail = node.data.kind if node.op == "reduce" else node.data
        key = (node.op, id(detail) if node.op == "load" else detail, *operands)
        return self._table.setdefault(key if dtypes.is_float(node.dtype) else (), len(self._table))


def is_reproducible(reduction: Node) -> bool:
    """Whether a fixed order costs it nothing: it is unrolled, or a product far larger than its
    operands, whose register tiles add in order anyway. No estimate enters, so kernels agree."""
    parts = Reduction.of(reduction)
    if parts.fold.kind != "sum" or is_short(reduction):
        return parts.fold.kind in ("sum", "prod") and is_short(reduction)
    if len(parts.axes) > 1 or _most_points(parts.axes) > MAX_FLOAT32_SUM_STEPS:
        return False
    operands = [node for node in loads([parts.value]) if parts.axes[0] in node.free]
    reuses = (_most_points(reduction.free - node.free) for node in operands)
    return min(reuses, default=0) >= _MIN_REUSE_PER_STEP * _most_points(parts.axes)


def _most_points(axes: Iterable[Node]) -> int:
    return math.prod(value_range(axis)[1] - value_range(axis)[0] + 1 for axis in axes)


def _are_two_floats(left: Node, right: Node) -> bool:
    return dtypes.is_float(left.dtype) and left is not right and "const" not in (left.op, right.op)


def _operands(node: Node) -> list[Node]:
    """The floats that a float is computed from."""
    if node.op == "load" or not dtypes.is_float(node.dtype):
        return []
    args = Reduction.of(node).values if node.op == "reduce" else node.args
    return [arg for arg in args if dtypes.is_float(arg.dtype)]
