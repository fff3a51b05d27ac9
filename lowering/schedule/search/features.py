"""What the cost of a nest depends on, with its loops numbered, so that plans are quick to weigh."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from lowering.ir.narrowing import fits, is_narrowable
from lowering.ir.variables import mentions
from lowering.schedule.search.plan import Pattern, pattern_of
from lowering.schedule.utils.peeling import interior_of
from lowering.schedule.utils.reduction_forms import is_strong_contraction
from lowering.schedule.utils.trip_counts import typical_steps
from te.core import dtypes
from te.core.nodes import Label, Node, reads_data, walk
from te.core.primitives import apply, instructions_of
from te.core.reductions import Reduction
from te.index.domains import estimated, estimated_length, has_data_bounds, hull, is_rare, length
from te.index.polynomial import Poly
from te.ir.stages import Nest, Write
from te.ir.tensor import Tensor

Loops = frozenset[int]

_CONSTANT_DIVISOR_INSTRUCTIONS = 8


class LoopScope(NamedTuple):
    """The shared loops, or a reduction's or a write's, in `parent` as far as `anchor` needs."""

    parent: int | None
    anchor: Loops
    loops: tuple[int, ...]


class Arithmetic(NamedTuple):
    """Operations that are evaluated equally often. `kind` is "value", "mask" or "address"."""

    scope: int
    free: Loops
    kind: str
    item: int


class Accumulator(NamedTuple):
    """An accumulator. It is `fused` if its multiplication also does the addition."""

    scope: int
    free: Loops
    item: int
    fused: bool


@dataclass
class AccessFeatures:
    """`slopes` has for each dimension each loop's coefficient, or None where it is not linear."""

    pattern: Pattern
    scope: int
    free: Loops
    slopes: list[dict[int, int | None]]
    shape: list[int]
    item: int
    combine: str | None  # None for a read
    fused: bool = False
    indices: list[tuple[Node, ...]] = field(default_factory=list)

    def is_tiled_by(self, loop: int) -> bool:
        """Whether the loop has a dimension to itself, which packing can then cut into tiles."""
        return {loop: 1} in self.slopes

    @cached_property
    def neighbours(self) -> int:
        """How many of its indices differ only by a constant in the last dimension."""
        rows = {(*at[:-1], (last := Poly.of(at[-1])) - last.offset) for at in self.indices if at}
        return len(self.indices) // max(len(rows), 1)

    @property
    def is_indirect(self) -> bool:
        return any(None in slopes.values() for slopes in self.slopes)

    def table_elements(self, loop: int) -> int:
        """Those of the block within which the loop moves it."""
        return math.prod(self.shape[next(d for d, s in enumerate(self.slopes) if loop in s) :])

    def stride(self, loop: int) -> int | None:
        total = 0
        for slopes, extent in zip(self.slopes, self.shape, strict=True):
            slope = slopes.get(loop, 0)
            if slope is None:
                return None
            total = total * extent + slope
        return total


class NestFeatures:
    def __init__(self, nest: Nest) -> None:
        self.axes: list[Node] = []
        self.scopes: list[LoopScope] = []
        self.paths: list[Loops] = []  # for each scope, all the loops that it may lie in
        self.arithmetic: dict[Arithmetic, float] = defaultdict(float)
        self.totals: list[Accumulator] = []
        self.sequential: set[int] = set()  # loops whose steps must stay in order
        self.uneven: set[int] = set()  # loops that bound an inner loop beyond any box
        self.clipping: list[tuple[int, int, int]] = []  # (loop, scope, the inner loop it bounds)
        self._numbers: dict[Label, int] = {}
        self._accesses: dict[tuple[object, ...], AccessFeatures] = {}
        self._seen: set[Node] = set()
        self._open(None, frozenset(), nest.shared_loops)
        own: dict[tuple[Node, ...], int] = {(): 0}
        for write in nest.writes:
            rest = write.axes[len(nest.shared_loops) :]
            if rest not in own:
                own[rest] = self._open(0, frozenset(self.scopes[0].loops), rest)
            self._write(write, own[rest])
        self.accesses = list(self._accesses.values())
        self.distinct_accesses = list({a.pattern: a for a in self.accesses}.values())
        self.interiors = {
            loop: interior
            for loop, axis in enumerate(nest.shared_loops)
            if self._is_tested(loop) and (interior := interior_of(nest, axis))
        }
        self.clipped_sums = {  # lone loops of totals, which a tile may share a core of
            frozenset((outer, inner)): (outer, inner)
            for outer, scope, inner in self.clipping
            if self.scopes[scope].loops == (inner,) and inner not in self.sequential
            if any(total.scope == scope for total in self.totals)
        }
        self.steps = [typical_steps(axis) for axis in self.axes]
        self.triangles = {  # an inner loop, and the outer one that keeps it to part of its steps
            inner: (outer, typical)
            for outer, _, inner in self.clipping
            if 0 < (typical := estimated_length(self.axes[inner])) < 0.75 * self.steps[inner]
        }
        self.fixed = [isinstance(length(axis), int) for axis in self.axes]

    def _is_tested(self, loop: int) -> bool:
        masks = (group.free for group in self.arithmetic if group.kind == "mask")
        return any(loop in free for free in masks) or any(c[0] == loop for c in self.clipping)

    def _free(self, *nodes: Node) -> Loops:
        labels = (label for node in nodes for label in mentions(node))
        return frozenset(self._numbers[label] for label in labels if label in self._numbers)

    def _open(self, parent: int | None, anchor: Loops, axes: Sequence[Node]) -> int:
        for axis in axes:
            if self._numbers.setdefault(axis.data, len(self.axes)) == len(self.axes):
                self.axes.append(axis)
        scope = LoopScope(parent, anchor, tuple(self._numbers[axis.data] for axis in axes))
        if scope not in self.scopes:
            self.scopes.append(scope)
            self.paths.append(
                frozenset(scope.loops).union(() if parent is None else self.paths[parent])
            )
        number = self.scopes.index(scope)
        for axis in axes:
            for outer in (var for var in axis.free - {axis} if var.data in self._numbers):
                self.clipping.append((self._numbers[outer.data], number, self._numbers[axis.data]))
                if has_data_bounds(outer) or is_rare(axis) or hull(axis, {outer}) is None:
                    self.uneven.add(self._numbers[outer.data])
        self.clipping.sort()
        return number

    def _write(self, write: Write, scope: int) -> None:
        access = self._access(write.tensor, write.index, scope, write.combine)
        access.fused = write.combine == "sum" and write.value.op == "mul"
        self._visit([write.value, write.guard, *write.index], scope)

    def _access(
        self, tensor: Tensor, index: tuple[Node, ...], scope: int, combine: str | None
    ) -> AccessFeatures:
        slopes = []
        for at in index:
            own = [var for var in at.free if var.data in self._numbers]
            lines = {self._numbers[var.data]: _slope(_unwrapped(at, combine), var) for var in own}
            slopes.append({loop: slope for loop, slope in sorted(lines.items()) if slope != 0})
        key = (pattern_of(tensor, index), scope, combine, *(tuple(s.items()) for s in slopes))
        if key not in self._accesses:
            shape = [max(estimated(extent), 1) for extent in tensor.extents]
            item = dtypes.ITEM_SIZE[tensor.dtype]
            pattern = pattern_of(tensor, index)
            self._accesses[key] = AccessFeatures(
                pattern, scope, self._free(*index), slopes, shape, item, combine
            )
        self._accesses[key].indices.append(index)
        return self._accesses[key]

    def _visit(self, roots: Sequence[Node], scope: int) -> None:
        for node in walk(roots, lambda n: n.op not in ("reduce", "var") and n not in self._seen):
            if node in self._seen or not node.args or node.op == "var":
                if node.op == "load" and node not in self._seen:
                    self._access(node.data, (), scope, None)
                continue
            self._seen.add(node)
            item, free = dtypes.ITEM_SIZE[node.dtype], self._free(node)
            if node.op == "load":
                self._access(node.data, node.args, scope, None)
            elif node.op == "reduce":
                self._reduction(Reduction.of(node), scope, free, item)
            else:
                item = 4 if node.dtype == "int64" and (is_narrowable(node) or fits(node)) else item
                group = Arithmetic(scope, free, _kind(node), max(item, 4))
                self.arithmetic[group] += _instructions(node)

    def _reduction(self, parts: Reduction, scope: int, free: Loops, item: int) -> None:
        inner = self._open(scope, free, parts.axes)
        if parts.fold.ordered or parts.fold.combiner:
            self.sequential.update(self.scopes[inner].loops)
        plain = parts.fold.kind == "sum" and parts.fold.fused == parts.fold.ordered
        if is_strong_contraction(parts.node()):
            parts = parts._replace(values=(apply("mul", *parts.value.args),))
        fused = plain and parts.value.op == "mul"
        self.totals.append(
            Accumulator(inner, free | set(self.scopes[inner].loops), max(item, 4), fused)
        )
        self._visit([parts.guard, *parts.values], inner)

    def weight(self, scope: int) -> int:
        """How many steps a scope's loops take in all."""
        return self.points(self.scopes[scope].anchor.union(self.scopes[scope].loops))

    def points(self, loops: Loops) -> int:
        return math.prod(self.steps[loop] for loop in loops)


def _unwrapped(index: Node, combine: str | None) -> Poly:
    """A rotated row is read as quickly as a straight one."""
    is_rotated = index.op == "mod" and combine is None and not index.args[1].free
    return Poly.of(index.args[0] if is_rotated and _is_turn(index) else index)


def _is_turn(index: Node) -> bool:
    """Whether one loop takes it once round."""
    top, length = Poly.of(index.args[0]), index.args[1]
    return any(v.args[1] is length and _slope(top, v) == 1 for v in index.free)


def _slope(index: Poly, var: Node) -> int | None:
    slope, rest = index.split(var)
    hidden = any(atom.op != "var" and var in atom.free for atom in (*rest.atoms(), *slope.atoms()))
    return None if hidden or slope.free else estimated(slope.node())


def _instructions(node: Node) -> float:
    """An index is divided by a constant with a shift, or else with a multiplication."""
    if node.op in ("floordiv", "mod") and node.dtype == "int64" and node.args[1].op == "const":
        return 1 if node.args[1].data.bit_count() == 1 else _CONSTANT_DIVISOR_INSTRUCTIONS
    return instructions_of(node.op)


def _kind(node: Node) -> str:
    if reads_data(node) or dtypes.is_float(node.dtype):
        return "value"
    if node.dtype == "bool":
        return "mask"
    return "address" if node.op in ("add", "sub", "neg", "mul") else "value"
