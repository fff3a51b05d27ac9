"""Reduction nodes: a loop inside an expression that yields a scalar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from te.core import dtypes
from te.core.nodes import TRUE, Node, bound_variables, const, is_const, make, rewrite, with_args
from te.core.primitives import apply, cast, conjoin, rebuild

COMBINE_WITH = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
MAX_FLOAT32_SUM_STEPS = 1024  # sequential additions before the error can pass 1e-5


@dataclass(frozen=True)
class Combiner:
    """A user's reducer: `results` in terms of the `parameter` nodes of two tuples."""

    name: str
    results: tuple[Node, ...]
    identity: tuple[Node, ...]

    def __call__(self, left: Sequence[Node], right: Sequence[Node]) -> list[Node]:
        operands = (*left, *right)
        return rewrite(
            self.results, rebuild, lambda n: operands[n.data] if n.op == "parameter" else None
        )


def parameter(position: int, dtype: str) -> Node:
    return make("parameter", (), dtype, position)


@dataclass(frozen=True)
class Fold:
    """How a reduction combines. `kind` is a key of COMBINE_WITH, or "custom"."""

    kind: str
    combiner: Combiner | None = None
    component: int = 0
    ordered: bool = False  # combined one by one, in order
    fused: bool = False  # of an ordered sum of products: each step is one fma

    @property
    def arity(self) -> int:
        return len(self.combiner.results) if self.combiner else 1


SUM = Fold("sum")


class Reduction(NamedTuple):
    """A reduce node, taken apart."""

    fold: Fold
    axes: tuple[Node, ...]
    values: tuple[Node, ...]
    guard: Node = TRUE

    @classmethod
    def of(cls, node: Node) -> "Reduction":
        values = node.args[1 : 1 + node.data.arity]
        return cls(node.data, bound_variables(node), values, node.args[0])

    @property
    def value(self) -> Node:
        return self.values[self.fold.component]

    def node(self) -> Node:
        if not self.axes:
            return apply("select", self.guard, self.value, self.identity()[self.fold.component])
        return make("reduce", (self.guard, *self.values, *self.axes), self.value.dtype, self.fold)

    def components(self) -> list[Node]:
        folds = (replace(self.fold, component=k) for k in range(self.fold.arity))
        return [self._replace(fold=fold).node() for fold in folds]

    def identity(self) -> tuple[Node, ...]:
        if self.fold.combiner:
            return self.fold.combiner.identity
        return (identity(self.fold.kind, self.value.dtype),)

    def combine(self, left: Sequence[Node], right: Sequence[Node]) -> list[Node]:
        if self.fold.combiner:
            return self.fold.combiner(left, right)
        return [combine(self.fold.kind, left[0], right[0])]


def reduce_over(kind: str, axes: Sequence[Node], value: Node, guard: Node = TRUE) -> Node:
    return Reduction(Fold(kind), tuple(axes), (value,), guard).node()


def combine(kind: str, left: Node, right: Node) -> Node:
    if left.dtype == "bool":
        return apply("or" if kind in ("sum", "max") else "and", left, right)
    return apply(COMBINE_WITH[kind], left, right)


def identity(kind: str, dtype: str) -> Node:
    dtype = dtypes.computed_as(dtype)
    least, most = dtypes.LIMITS.get(dtype, (-math.inf, math.inf))
    return const({"sum": 0, "prod": 1, "max": least, "min": most}[kind], dtype)


def accumulate(fold: Fold, total: Node, value: Node) -> Node:
    """One step of a built-in reduction, in which a sum takes a product unrounded where it may."""
    if fold.kind == "sum" and dtypes.is_float(total.dtype) and fold.fused == fold.ordered:
        if value.op == "mul":
            return apply("fma", *value.args, total)
        if value.op == "neg" and value.args[0].op == "mul" and not fold.ordered:
            first, second = value.args[0].args
            return apply("fma", apply("neg", first), second, total)
    return combine(fold.kind, total, value)


def may_reorder(node: Node) -> bool:
    """Whether it is a reduction whose bits a schedule could change."""
    rounds = node.op == "reduce" and dtypes.is_float(node.dtype)
    return rounds and node.data.kind not in ("max", "min") and not node.data.ordered


def ordered(node: Node) -> Node:
    """A reduction that has the same bits however it is scheduled."""
    parts = Reduction.of(node)._replace(fold=replace(node.data, ordered=True))
    if parts.fold.kind != "sum":
        return parts.node()
    while parts.value.op == "select" and is_const(parts.value.args[2], 0):
        condition, value, _ = parts.value.args
        parts = parts._replace(guard=conjoin([parts.guard, condition]), values=(value,))
    lengths = [
        hi.data - lo.data if lo.op == hi.op == "const" else math.inf
        for lo, hi in (axis.args for axis in parts.axes)
    ]
    if math.prod(lengths) > MAX_FLOAT32_SUM_STEPS and node.dtype == "float32":
        return cast(parts._replace(values=(cast(parts.value, "float64"),)).node(), "float32")
    return parts._replace(fold=replace(parts.fold, fused=parts.value.op == "mul")).node()


def with_ordered_reductions(value: Node) -> Node:
    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        node = with_args(old, args)
        return ordered(node) if may_reorder(node) else node

    return rewrite([value], rule, lambda node: node if node.op in ("var", "exact") else None)[0]


def exact(value: Node) -> Node:
    """`value`, marked as strict."""
    if not dtypes.is_float(value.dtype):
        return value
    return apply("exact", with_ordered_reductions(value))
