"""Adjoints of reductions and scatters that are not sums, each in linear time.

`max` and `min` share the adjoint among the elements that equal the result. `prod` and users'
reducers are differentiated as the recurrence that they stand for,

    state[k] = combine(state[k - 1], v[k])

by storing the states, and then, last to first, the derivative of the result by each. Nothing is
divided by an element, so zeros are exact.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from autodiff.cotangent import Cotangent
from autodiff.sweep import Flow, Sweep
from te.core import dtypes
from te.core.nodes import TRUE, ZERO, Node, const, load, reads_data, substitute, variable
from te.core.primitives import apply, cast, conjoin, where
from te.core.reductions import Combiner, Reduction, identity, parameter, reduce_over
from te.index.domains import hull, used_axes
from te.index.polynomial import Poly
from te.index.simplify import in_range, normal
from te.ir.accesses import path_guards
from te.ir.stages import Clock, Nest, Write
from te.ir.tensor import Tensor
from te.transforms.canonicalise import materialise
from te.transforms.heuristics import is_expensive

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
        factors = derivatives(parts.fold.component) if derivatives else _by_exclusion(parts)
        inner = inner._replace(gated=inner.gated or kind == "custom")
        return [
            (value, inner._replace(value=cast(inner.value, value.dtype)).times(factor))
            for value, factor in zip(parts.values, factors, strict=True)
            if dtypes.is_float(value.dtype)
        ]

    def _by_recurrence(self, parts: Reduction, axes: list[Node]) -> Derivatives | None:
        """There is none if no shape can hold the states."""
        boxes = [box for a in axes if (box := _box(a, axes, parts.values))]
        if len(boxes) < len(axes):
            return None
        shape = [normal(Poly.of(hi) - lo) for lo, hi in boxes]
        fresh = [variable(a.data.name, 0, n) for a, n in zip(axes, shape, strict=True)]
        moved = {a: normal(Poly.of(v) + b[0]) for a, v, b in zip(axes, fresh, boxes, strict=True)}
        guard, *values = substitute([parts.guard, *parts.values], moved)
        guard = conjoin([*(in_range(moved[a], *substitute(a.args, moved)) for a in axes), guard])
        name = f"{self._name}_{_combiner(parts).name}"
        guard, *values = self._stored(name, [guard, *values], fresh)
        scan = _Scan(name, fresh, _combiner(parts), guard, values)
        states, nest = scan.states()
        self._prepare([nest])
        back = {v: normal(Poly.of(a) - b[0]) for a, v, b in zip(axes, fresh, boxes, strict=True)}

        def derivatives(component: int) -> list[Node]:
            factors, nest = scan.derivatives(states, component)
            self._prepare([nest])
            return substitute(factors, back)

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
    """Fixed bounds for `axis`: from its own, or from a tensor that is read along all of `axes`."""
    box = hull(axis, axis.free.intersection(axes) - {axis})
    if box and not any(reads_data(bound) or bound.free for bound in box):
        return box
    for node, guard in path_guards([(value, TRUE) for value in values]).items():
        if node.op == "load" and guard is TRUE and set(axes) <= set(node.args):
            return ZERO, node.data.extents[node.args.index(axis)]
    return None


def _combiner(parts: Reduction) -> Combiner:
    operands = [parameter(position, parts.value.dtype) for position in range(2)]
    results = tuple(parts.combine(operands[:1], operands[1:])) if not parts.fold.combiner else ()
    return parts.fold.combiner or Combiner(parts.fold.kind, results, parts.identity())


def _pull(
    combiner: Combiner, left: Sequence[Node], right: Sequence[Node], adjoints: Sequence[Node]
) -> tuple[list[Node], list[Node]]:
    """The adjoints of `left` and of `right`, given those of their combination."""
    gated = [result.op for result in combiner.results] != ["mul"]  # a branch may have made a zero
    seeds = zip(combiner.results, (Cotangent((), TRUE, a, gated) for a in adjoints), strict=True)
    found = dict(Sweep(lambda leaf: leaf.op == "parameter").run(seeds))
    results = []
    for position, operand in enumerate((*left, *right)):
        term = found.get(parameter(position, operand.dtype))
        results.append(where(term.guard, term.value) if term else const(0, operand.dtype))
    bound = replace(combiner, results=tuple(results))(left, right)
    return bound[: len(left)], bound[len(left) :]


def _unit(combiner: Combiner, component: int) -> list[Node]:
    return [const(k == component, n.dtype) for k, n in enumerate(combiner.identity)]


class _Scan:
    """Recurrences along the last of `axes`, over the points where `guard` holds."""

    def __init__(
        self, name: str, axes: list[Node], combiner: Combiner, guard: Node, values: list[Node]
    ) -> None:
        self.name, self.axes, self.combiner = name, axes, combiner
        self.guard, self.values = guard, values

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
        writes = (
            Write(tensor, tuple(outer), tuple(self.axes), apply("select", started, value, start))
            for tensor, value, start in zip(tensors, made, first, strict=True)
        )
        return Nest(tuple(writes), clocks=(Clock(time, back),))

    def states(self) -> tuple[list[Tensor], Nest]:
        """The combination of the values before each one."""
        states = self._tensors(f"{self.name}_prefix")
        combined = self.combiner(self._reads(states), self.values)
        return states, self._nest(states, self.combiner.identity, combined, back=False)

    def derivatives(self, states: list[Tensor], component: int) -> tuple[list[Node], Nest]:
        slopes = self._tensors(f"{self.name}_suffix")
        before, after = self._reads(states), self._reads(slopes)
        by_state, by_value = _pull(self.combiner, before, self.values, after)
        return by_value, self._nest(slopes, _unit(self.combiner, component), by_state, back=True)


def _by_exclusion(parts: Reduction) -> list[Node]:
    """The same from a fold of what comes before each value and one of what comes after."""
    (axis,) = parts.axes

    def fold(lo: Node, hi: Node) -> list[Node]:
        other = variable(axis.data.name, lo, hi)
        guard, *values = substitute([parts.guard, *parts.values], {axis: other})
        return Reduction(parts.fold, (other,), tuple(values), guard).components()

    combiner = _combiner(parts)
    before, after = fold(axis.args[0], axis), fold(normal(Poly.of(axis) + 1), axis.args[1])
    unit = _unit(combiner, parts.fold.component)
    by_state, _ = _pull(combiner, combiner(before, parts.values), after, unit)
    return _pull(combiner, before, parts.values, by_state)[1]
