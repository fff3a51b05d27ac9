"""Adjoints of reductions and scatters that are not sums, each in linear time.

`max` and `min` share the adjoint among the elements that equal the result. `prod` and users'
reducers are differentiated as the recurrence that they stand for,

    state[k] = combine(state[k - 1], v[k])

by storing the states, and then, last to first, the derivative of the result by each. Nothing is
divided by an element, so zeros are exact. Rows whose bounds are read from data are laid end to end,
and the recurrence starts again at each.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from autodiff.cotangent import Cotangent
from autodiff.ragged import Slots
from autodiff.sweep import Flow, Sweep
from te.core import dtypes
from te.core.nodes import (
    FALSE,
    TRUE,
    ZERO,
    Node,
    const,
    load,
    reads_data,
    substitute,
    variable,
    walk,
)
from te.core.primitives import apply, cast, conjoin, where
from te.core.reductions import Combiner, Reduction, identity, parameter, reduce_over
from te.index.domains import estimated, extreme, hull, is_nonempty, used_axes
from te.index.polynomial import Poly
from te.index.simplify import in_range, maximum, normal, operands
from te.ir.accesses import path_guards
from te.ir.stages import Clock, Nest, Write
from te.ir.tensor import Tensor
from te.transforms.heuristics import is_expensive
from te.transforms.materialise import extent_for, materialise

Derivatives = Callable[[int], list[Node]]  # of one component of a result, by each of the values


def _not_beaten(kind: str, value: Node, best: Node) -> Node:
    return apply("not", apply("lt", *((value, best) if kind == "max" else (best, value))))


def _shared(term: Cotangent, best: Node, ties: Node) -> Cotangent:
    """Where the result is NaN no element equals it, and each gets NaN."""
    count = apply("select", apply("eq", best, best), ties, const(math.nan, ties.dtype))
    return term.times(apply("div", const(1, ties.dtype), count))


def scattered_extreme(
    writes: Sequence[Write], times: tuple[Node, ...]
) -> tuple[Tensor, list[Nest]]:
    """How many values tie for each element of a scatter by max or min, and the nests that count."""
    result = writes[0].tensor
    ties = result.like(f"{result.name}_ties", dtypes.computed_as(result.dtype))
    kind = writes[-1].combine
    nests = []
    for write in writes:
        hit = cast(apply("eq", write.value, load(result, write.index)), ties.dtype)
        value = const(0, ties.dtype) if write.value is identity(kind, result.dtype) else hit
        combine = "set" if write.combine == "set" else "sum"
        nests.append(
            Nest((replace(write, tensor=ties, value=value, combine=combine),)).inside(times)
        )
    return ties, nests


def winners(term: Cotangent, write: Write, kind: str, ties: Tensor) -> Cotangent:
    """The part of a scattered element's adjoint that goes to the value of `write`."""
    best = load(write.tensor, write.index)
    return _shared(term, best, load(ties, write.index)).when(_not_beaten(kind, write.value, best))


class ReductionRules:
    """The rule for reductions within `times`. `prepare` runs nests before any loop over them."""

    def __init__(
        self, name: str, times: tuple[Node, ...], prepare: Callable[[list[Nest]], None]
    ) -> None:
        self._name, self._times, self._prepare = name, times, prepare
        self._recurrences: dict[tuple[Node, ...], Derivatives | None] = {}

    def __call__(self, node: Node, term: Cotangent) -> Iterable[Flow]:
        parts = Reduction.of(node)
        inner = term._replace(axes=term.axes + parts.axes).when(parts.guard)
        kind = parts.fold.kind
        if kind in ("max", "min"):
            hit = cast(apply("eq", parts.value, node), node.dtype)
            share = _shared(inner, node, reduce_over("sum", parts.axes, hit, parts.guard))
            return [(parts.value, share.when(_not_beaten(kind, parts.value, node)))]
        if len(parts.axes) > 1:
            rows = parts._replace(axes=parts.axes[1:]).node()
            return self(Reduction(parts.fold, parts.axes[:1], (rows,)).node(), term)
        axes = [*used_axes(self._times + term.axes, [node]), *parts.axes]
        key = (*axes, parts.components()[0])
        if key not in self._recurrences:
            self._recurrences[key] = self._by_recurrence(parts, axes)
        derivatives = self._recurrences[key]
        if derivatives:
            factors = derivatives(parts.fold.component)
        else:
            unit = _unit(_combiner(parts), parts.fold.component)
            lo, hi = parts.axes[0].args
            factors = _by_exclusion(parts, lo, hi, parts.identity(), unit)
        inner = inner._replace(reached=FALSE) if kind == "custom" else inner
        return [
            (value, inner._replace(value=cast(inner.value, value.dtype)).times(factor))
            for value, factor in zip(parts.values, factors, strict=True)
            if dtypes.is_float(value.dtype)
        ]

    def _by_recurrence(self, parts: Reduction, axes: list[Node]) -> Derivatives | None:
        """There is none if no shape can hold the states."""
        *outer, axis = axes
        fresh: list[Node] = []
        moved: dict[Node, Node] = {}
        back: dict[Node, Node] = {}

        def cover(old: Node, start: Node, extent: Node) -> None:
            fresh.append(variable(old.data.name, 0, extent_for(old, extent)))
            moved[old] = normal(Poly.of(fresh[-1]) + substitute([start], moved)[0])
            back[fresh[-1]] = normal(Poly.of(old) - start)

        boxes = [_box(a, axes, parts.values) for a in outer]
        for old, box in zip(outer, boxes, strict=True):
            if box is None:
                return self._by_position(parts, axes, old)
            cover(old, *box)
        valid = conjoin(in_range(moved[a], *substitute(a.args, moved)) for a in outer)
        name = f"{self._name}_{_combiner(parts).name}"
        if box := _box(axis, axes, parts.values):
            cover(axis, *box)
            guard, *values = substitute([parts.guard, *parts.values], moved)
            guard = conjoin([valid, in_range(moved[axis], *substitute(axis.args, moved)), guard])
            derivatives = self._along_axis(name, fresh, _combiner(parts), guard, values)
        else:
            row = Reduction.of(substitute([parts.node()], moved)[0])
            back[row.axes[0]] = axis
            derivatives = self._along_slots(name, fresh, row, valid)
        return lambda component: substitute(derivatives(component), back)

    def _by_position(self, parts: Reduction, axes: list[Node], sparse: Node) -> Derivatives | None:
        """Within a sparse row, a reduction may depend on the position but not on the row."""
        node = parts.node()
        reads = (n for n in walk([node]) if n.op == "load" and sparse in n.args)
        extents = [read.data.extents[read.args.index(sparse)] for read in reads]
        if not extents:
            return None
        position = variable(sparse.data.name, 0, maximum(*extents))
        node, *others = substitute([node, *axes[:-1]], {sparse: position})
        if not node.free.isdisjoint(sparse.free):
            return None
        own = Reduction.of(node)
        derivatives = self._by_recurrence(own, [*used_axes(others, [node]), *own.axes])
        back = dict(zip([*others, *own.axes], axes, strict=True))
        return derivatives and (lambda component: substitute(derivatives(component), back))

    def _along_axis(
        self, name: str, axes: list[Node], combiner: Combiner, guard: Node, values: list[Node]
    ) -> Derivatives:
        guard, *values = self._stored(name, [guard, *values], axes)
        scan = _Scan(name, axes, combiner, guard, values)
        states, nest = scan.states()
        self._prepare([nest])

        def derivatives(component: int) -> list[Node]:
            slopes, nest = scan.slopes(states, component)
            self._prepare([nest])
            return _pull(combiner, states, values, slopes)[1]

        return derivatives

    def _along_slots(
        self, name: str, outer: list[Node], row: Reduction, valid: Node
    ) -> Derivatives:
        """A recurrence over the runs of all the rows, and folds within each run."""
        (axis,), body, combiner = row.axes, [row.guard, *row.values], _combiner(row)
        rows = used_axes(outer, [axis, valid])
        slots = Slots(name, axis, rows, valid, body, self._prepare)
        run, (guard, *values) = slots.run_of_slot(body)
        axes = [*(a for a in outer if a not in rows), slots.slot]
        whole = Reduction(row.fold, (run,), tuple(values), guard)
        stored = materialise(whole.components(), [name] * len(values), axes, ())
        assert stored is not None
        self._prepare([stored[0]])
        scan = _Scan(name, axes, combiner, _has_values(whole), stored[1], slots.owner)
        states, nest = scan.states()
        self._prepare([nest])
        slot, begin, end = slots.place_of_element()

        def derivatives(component: int) -> list[Node]:
            slopes, nest = scan.slopes(states, component)
            self._prepare([nest])
            here = substitute([*states, *slopes], {slots.slot: slot})
            return _by_exclusion(row, begin, end, here[: len(states)], here[len(states) :])

        return derivatives

    def _stored(self, name: str, nodes: list[Node], axes: list[Node]) -> list[Node]:
        """`nodes`, with the expensive ones read from memory, as three passes need them."""
        costly = [node for node in nodes if is_expensive(node)]
        stored = (
            materialise(costly, [name] * len(costly), used_axes(axes, costly), ())
            if costly
            else None
        )
        if stored is None:
            return nodes
        self._prepare([stored[0]])
        loads = dict(zip(costly, stored[1], strict=True))
        return [loads.get(node, node) for node in nodes]


def _box(axis: Node, axes: list[Node], values: Sequence[Node]) -> tuple[Node, Node] | None:
    """A start and a fixed length that cover `axis`, as short as can be found.

    They come from its own bounds, or from a tensor that is read along all of `axes`.
    """
    others = axis.free.intersection(axes) - {axis}
    boxes = []
    if (box := hull(axis, others)) and not any(reads_data(bound) or bound.free for bound in box):
        boxes.append((box[0], normal(Poly.of(box[1]) - box[0])))
    for lo in operands("max", axis.args[0]):  # a window moves, but keeps its length
        for hi in operands("min", axis.args[1]):
            span = extreme(normal(Poly.of(hi) - lo), others, upper=True)
            if span is not None and not reads_data(span) and not span.free:
                boxes.append((lo, maximum(span, 0)))
    if boxes:
        return min(boxes, key=lambda box: estimated(box[1]))
    for node, guard in path_guards([(value, TRUE) for value in values]).items():
        if node.op == "load" and guard is TRUE and set(axes) <= set(node.args):
            return ZERO, node.data.extents[node.args.index(axis)]
    return None


def _combiner(parts: Reduction) -> Combiner:
    pair = [parameter(position, parts.value.dtype) for position in range(2)]
    results = tuple(parts.combine(pair[:1], pair[1:])) if not parts.fold.combiner else ()
    return parts.fold.combiner or Combiner(parts.fold.kind, results, parts.identity())


def _pull(
    combiner: Combiner, left: Sequence[Node], right: Sequence[Node], adjoints: Sequence[Node]
) -> tuple[list[Node], list[Node]]:
    """The adjoints of `left` and of `right`, given those of their combination."""
    is_product = [result.op for result in combiner.results] == ["mul"]
    reached = TRUE if is_product else FALSE  # a branch may have made a zero
    seeds = zip(combiner.results, (Cotangent((), TRUE, a, reached) for a in adjoints), strict=True)
    found = dict(Sweep(lambda leaf: leaf.op == "parameter").run(seeds))
    results = []
    for position, operand in enumerate((*left, *right)):
        term = found.get(parameter(position, operand.dtype))
        results.append(where(term.guard, term.value) if term else const(0, operand.dtype))
    bound = replace(combiner, results=tuple(results))(left, right)
    return bound[: len(left)], bound[len(left) :]


def _unit(combiner: Combiner, component: int) -> list[Node]:
    return [const(k == component, n.dtype) for k, n in enumerate(combiner.identity)]


@dataclass
class _Scan:
    """Recurrences along the last of `axes`, over the points where `guard` holds.

    They start again wherever `segment`, a function of the step, changes.
    """

    name: str
    axes: list[Node]
    combiner: Combiner
    guard: Node
    values: list[Node]
    segment: Callable[[Node], Node] | None = None

    def _tensors(self, name: str) -> list[Tensor]:
        shape, names = [a.args[1] for a in self.axes], [a.data.name for a in self.axes]
        return [Tensor(name, shape, value.dtype, names) for value in self.values]

    def _reads(self, tensors: list[Tensor]) -> list[Node]:
        return [load(tensor, self.axes) for tensor in tensors]

    def _nest(
        self, tensors: list[Tensor], first: Sequence[Node], new: list[Node], back: bool
    ) -> Nest:
        """Each element is `first`, or what the step before it made of its own elements."""
        *outer, time = self.axes
        step = normal(Poly.of(time) + (1 if back else -1))
        pairs = zip(new, self._reads(tensors), strict=True)
        made = substitute([apply("select", self.guard, *pair) for pair in pairs], {time: step})
        started = in_range(step, *time.args)
        if self.segment:
            started = conjoin([started, apply("eq", self.segment(step), self.segment(time))])
        writes = (
            Write(tensor, tuple(outer), tuple(self.axes), apply("select", started, value, start))
            for tensor, value, start in zip(tensors, made, first, strict=True)
        )
        return Nest(tuple(writes), clocks=(Clock(time, back),))

    def states(self) -> tuple[list[Node], Nest]:
        """The combination of the values before each one."""
        states = self._tensors(f"{self.name}_prefix")
        before = self._reads(states)
        combined = self.combiner(before, self.values)
        return before, self._nest(states, self.combiner.identity, combined, back=False)

    def slopes(self, states: list[Node], component: int) -> tuple[list[Node], Nest]:
        """The derivative of the result by the combination up to and including each value."""
        slopes = self._tensors(f"{self.name}_suffix")
        after = self._reads(slopes)
        by_state, _ = _pull(self.combiner, states, self.values, after)
        return after, self._nest(slopes, _unit(self.combiner, component), by_state, back=True)


def _has_values(parts: Reduction) -> Node:
    if parts.guard is TRUE:
        return is_nonempty(parts.axes[0])
    return reduce_over("max", parts.axes, parts.guard)


def _by_exclusion(
    parts: Reduction, begin: Node, end: Node, states: Sequence[Node], slopes: Sequence[Node]
) -> list[Node]:
    """The derivatives within a run, from a fold of what is before each value and one of the rest.

    `states` is the combination before the run, and `slopes` the derivative by that after it.
    """
    (axis,), combiner = parts.axes, _combiner(parts)

    def fold(lo: Node, hi: Node) -> Reduction:
        other = variable(axis.data.name, lo, hi)
        guard, *values = substitute([parts.guard, *parts.values], {axis: other})
        return Reduction(parts.fold, (other,), tuple(values), guard)

    def unless_empty(part: Reduction, new: list[Node], old: Sequence[Node]) -> list[Node]:
        """A combiner need not be defined for two identities, as a running mean is not."""
        if parts.fold.kind == "prod":
            return new
        return [apply("select", _has_values(part), *pair) for pair in zip(new, old, strict=True)]

    before, after = fold(begin, axis), fold(normal(Poly.of(axis) + 1), end)
    states = unless_empty(before, combiner(states, before.components()), states)
    by_state, _ = _pull(combiner, combiner(states, parts.values), after.components(), slopes)
    return _pull(combiner, states, parts.values, unless_empty(after, by_state, slopes))[1]
