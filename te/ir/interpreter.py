"""The reference meaning of stages, in plain NumPy. It is slow, and exists to test the rest.

A loop is run by listing all its points: each variable becomes an array with one entry per point.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from te.core import dtypes
from te.core.nodes import TRUE, Node, in_order, walk
from te.core.primitives import PRIMITIVES
from te.core.reductions import COMBINE_WITH, Reduction, parameter
from te.ir.complex_tensors import array_from_pairs, array_to_pairs, to_pairs
from te.ir.graph import checks_of, require_standalone, sizes_of, stages_of, tensors_of
from te.ir.loops import Loop, add_exit_tests, fold_storage, structured
from te.ir.sizes import named_sizes, shape_value, size_value, solve_sizes
from te.ir.stages import Check, RoutineCall, Stage, Write
from te.ir.tensor import Tensor, as_tensors

Array = np.ndarray[Any, Any]


@dataclass
class Points:
    count: int
    values: dict[Node, Array]

    def take(self, which: Array) -> Points:
        return Points(len(which), {var: column[which] for var, column in self.values.items()})

    def distinct(self, variables: Sequence[Node]) -> tuple[Points, Array]:
        """The points that differ in `variables`, and which of those stands for each point."""
        if len(variables) == len(self.values) or self.count < 2:
            return self, np.arange(self.count)
        first, copies = np.zeros(1, int), np.zeros(self.count, int)
        for var in variables:
            _, ranks = np.unique(self.values[var], return_inverse=True)
            _, first, copies = np.unique(copies * self.count + ranks, True, True)
        return Points(len(first), {var: self.values[var][first] for var in variables}), copies


class Interpreter:
    def __init__(self, arrays: Mapping[Tensor, Array], sizes: Mapping[str, int]) -> None:
        self.arrays, self.sizes = dict(arrays), sizes

    def array(self, tensor: Tensor) -> Array:
        if tensor not in self.arrays:
            shape = [max(size_value(extent, self.sizes), 0) for extent in tensor.extents]
            unset = np.nan if dtypes.is_float(tensor.dtype) else 0
            blank = np.full(shape, unset, tensor.dtype)
            self.arrays[tensor] = blank if tensor.data is None else tensor.data
        return self.arrays[tensor]

    def evaluate(self, roots: Sequence[Node], points: Points) -> list[Array]:
        known = dict(points.values)
        for node in walk(roots, lambda n: n.op not in ("var", "reduce")):
            if node in known:
                continue
            if node.op == "reduce":
                distinct, copies = points.distinct(in_order(node.free))
                known[node] = self._reduce(Reduction.of(node), distinct)[copies]
            else:
                value = self._operate(node, [known[arg] for arg in node.args])
                known[node] = np.broadcast_to(np.asarray(value).astype(node.dtype), points.count)
        return [known[root] for root in roots]

    def _operate(self, node: Node, args: list[Array]) -> Any:
        if node.op == "const":
            return np.array(node.data, node.dtype)
        if node.op == "size":
            return size_value(node, self.sizes)
        if node.op == "cast":
            return args[0]
        if node.op == "load":
            array = self.array(node.data)
            inside = tuple(np.clip(i, 0, n - 1) for i, n in zip(args, array.shape, strict=True))
            return array[inside] if array.size else 0
        return PRIMITIVES[node.op].numpy(*args)

    def expand(self, axes: Sequence[Node], guard: Node, points: Points) -> tuple[Points, Array]:
        """The points of inner loops where `guard` holds, and the outer point that each is in."""
        owner = np.arange(points.count)
        for axis in axes:
            lo, hi = self.evaluate(axis.args, points)
            lengths = np.maximum(hi - lo, 0)
            parent = np.repeat(np.arange(points.count), lengths)
            points, owner = points.take(parent), owner[parent]
            starts = np.cumsum(lengths) - lengths
            points.values[axis] = lo[parent] + np.arange(len(parent)) - starts[parent]
        kept = np.flatnonzero(self.evaluate([guard], points)[0])
        return points.take(kept), owner[kept]

    def _reduce(self, parts: Reduction, points: Points) -> Array:
        inner, owner = self.expand(parts.axes, parts.guard, points)
        values = self.evaluate(parts.values, inner)
        totals = [np.array(start) for start in self.evaluate(parts.identity(), points)]
        if parts.fold.combiner is None:
            return _combined(totals[0], (owner,), values[0], parts.fold.kind)
        turn = np.arange(len(owner)) - np.searchsorted(owner, owner)
        for number in range(turn.max(initial=-1) + 1):
            rows = owner[turn == number]
            operands = [total[rows] for total in totals] + [v[turn == number] for v in values]
            bound = {parameter(k, x.dtype.name): x for k, x in enumerate(operands)}
            results = self.evaluate(parts.fold.combiner.results, Points(len(rows), bound))
            for total, result in zip(totals, results, strict=True):
                total[rows] = result
        return totals[parts.fold.component]

    def run(self, items: Sequence[Stage | Loop], now: Points) -> None:
        for item in items:
            if isinstance(item, Loop):
                self._loop(item, now)
            elif isinstance(item, RoutineCall):
                self._call(item, now)
            else:
                for write in item.writes:
                    self._write(write, now)

    def _loop(self, loop: Loop, now: Points) -> None:
        (lo,), (hi,) = self.evaluate(loop.time.args, now)
        steps, goes_on = range(lo, hi)[:: -1 if loop.clock.reverse else 1], loop.exit
        for step in steps if goes_on is None else itertools.count():
            moment = Points(1, {**now.values, loop.time: np.array([step])})
            self.run(loop.body, moment)
            if goes_on is not None and not self.array(goes_on):
                return

    def _write(self, write: Write, now: Points) -> None:
        points, _ = self.expand(write.axes, write.guard, now)
        value, *index = self.evaluate([write.value, *write.index], points)
        array = self.array(write.tensor)[None]
        inside = np.ones(points.count, bool)
        for column, extent in zip(index, array.shape[1:], strict=True):
            inside &= (column >= 0) & (column < extent)
        at = tuple(column[inside] for column in (np.zeros(points.count, int), *index))
        if write.combine == "set":
            array[at] = value[inside]
        else:
            array[...] = _combined(array, at, value[inside], write.combine)

    def _call(self, call: RoutineCall, now: Points) -> None:
        points, _ = self.expand(call.axes, TRUE, now)
        for number in range(points.count):
            point = points.take(np.array([number]))

            def block(node: Node, point: Points = point) -> Array:
                at: list[Any] = [int(column[0]) for column in self.evaluate(node.args, point)]
                return self.array(node.data)[(*at, ...)]

            parameters = [int(column[0]) for column in self.evaluate(call.parameters, point)]
            results = call.routine.numpy(*map(block, call.operands), *parameters)
            for target, result in zip(call.results, results, strict=True):
                block(target)[...] = result

    def needed_size(self, check: Check) -> int:
        """For a check on a run-time size."""
        points, _ = self.expand(check.axes, check.guard, Points(1, {}))
        return int(self.evaluate([check.index], points)[0].max(initial=-1)) + 1

    def check(self, check: Check) -> None:
        points, _ = self.expand(check.axes, check.guard, Points(1, {}))
        index, extent = self.evaluate([check.index, check.extent], points)
        outside = np.flatnonzero((index < 0) | (index >= extent))
        if len(outside):
            worst = outside[np.argmax(np.abs(index[outside].astype(float)))]
            shown = [axis for axis in check.axes if axis in check.index.free]
            point = ", ".join(f"{axis}={points.values[axis][worst]}" for axis in shown)
            raise check.error(int(index[worst]), int(extent[worst]), point and f" at {point}")


def _combined(start: Array, at: tuple[Array, ...], values: Array, kind: str) -> Array:
    total = start.astype("float64" if dtypes.is_float(start.dtype.name) else start.dtype)
    PRIMITIVES[COMBINE_WITH[kind]].numpy.at(total, at, values)  # type: ignore[attr-defined]
    return total.astype(start.dtype)


def run_stages(
    stages: Sequence[Stage], arrays: Mapping[Tensor, Array], sizes: Mapping[str, int]
) -> Interpreter:
    interpreter = Interpreter(arrays, sizes)
    with np.errstate(all="ignore"):
        interpreter.run(structured(stages), Points(1, {}))
    return interpreter


def _run(
    stages: list[Stage], checks: list[Check], arrays: Mapping[Tensor, Array], sizes: dict[str, int]
) -> Interpreter:
    """Run again until each run-time size is large enough."""
    stages = add_exit_tests(fold_storage(stages, (), lambda loop: loop.clock.settles))
    counted = (clock.axis for stage in stages for clock in stage.clocks if not clock.settles)
    outside = [stage for stage in stages if not stage.clocks]
    used = {*sizes_of(outside, run_time=True), *(n.data for n in walk(counted) if n.op == "size")}
    while True:
        interpreter, before = run_stages(stages, arrays, dict(sizes)), dict(sizes)
        for check in (check for check in checks if check.target == Check.RUN_TIME_SIZE):
            name = check.extent.data
            sizes[name] = max(sizes.get(name, 0), interpreter.needed_size(check))
        if all(sizes.get(name, 0) == before.get(name, 0) for name in used):
            interpreter.sizes = sizes
            return interpreter


def _as_array(value: Any, tensor: Tensor) -> Array:
    if dtypes.is_complex(tensor.dtype):
        return array_to_pairs(np.asarray(value, tensor.dtype))
    if np.iscomplexobj(value):
        raise TypeError(f"{tensor.name} is {tensor.dtype}, but was given complex numbers.")
    return np.asarray(value, tensor.dtype)


def evaluate(
    outputs: Tensor | Sequence[Tensor],
    inputs: Mapping[Tensor, Any],
    sizes: Mapping[Any, int] | None = None,
) -> Any:
    """The values of one tensor or of several, given an array for each placeholder."""
    given = as_tensors(outputs, "The outputs", may_be_complex=True)
    wanted = list(map(to_pairs, given))
    require_standalone(wanted)
    if not isinstance(inputs, Mapping) or not all(isinstance(key, Tensor) for key in inputs):
        raise TypeError("The inputs must map placeholders to arrays, as in {x: array}.")
    arrays = {to_pairs(tensor): _as_array(value, tensor) for tensor, value in inputs.items()}

    def missing(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [t for t in tensors_of(tensors) if t.is_placeholder and t not in arrays]

    if absent := missing(wanted):
        raise ValueError(f"The placeholder {absent[0].name} is needed, but was given no value.")
    checks = [check for check in checks_of(wanted) if not missing(check.reads)]
    stages = stages_of([*wanted, *(tensor for check in checks for tensor in check.reads)])
    shapes = [(tensor, array.shape) for tensor, array in arrays.items()]
    known = solve_sizes(shapes, named_sizes(sizes), sizes_of(stages, wanted))
    for tensor in wanted:
        shape_value(tensor, known)
    with np.errstate(all="ignore"):
        interpreter = _run(stages, checks, arrays, known)
        for check in checks:
            if set(sizes_of([check])) <= known.keys():
                interpreter.check(check)
    results = [
        interpreter.array(t)
        if t.length is None
        else interpreter.array(t)[: interpreter.array(t.length)]
        for t in wanted
    ]
    results = [
        array if tensor is real else array_from_pairs(array)
        for array, tensor, real in zip(results, given, wanted, strict=True)
    ]
    return results[0] if isinstance(outputs, Tensor) else tuple(results)
