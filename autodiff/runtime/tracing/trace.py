"""Run a function once on placeholders, and keep the result with the guards under which it holds."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from autodiff.runtime.tracing.arrays import supported_dtype
from autodiff.runtime.tracing.floats import FloatGuards
from autodiff.runtime.tracing.operation import Operation
from autodiff.runtime.tracing.results import Builder, flatten_result
from autodiff.runtime.tracing.rules import settle_rules
from autodiff.runtime.tracing.sizes import Axis, SizeGuards, example
from autodiff.runtime.tracing.substitution import Place, Places
from te.core import dtypes
from te.core.nodes import Node, next_serial, walk
from te.frontend.broadcasting import elementwise
from te.frontend.define import constant_tensor, placeholder, var
from te.ir.complex_tensors import to_pairs
from te.ir.expr import as_weak
from te.ir.graph import placeholders_of, stages_of
from te.ir.serialise import reachable
from te.ir.size_guards import deciding_sizes
from te.ir.tensor import Tensor


@dataclasses.dataclass(eq=False)
class Trace:
    """The operands of `operation` are the arrays of a call, and then the run-time floats."""

    operation: Operation
    build: Builder
    idle: Sequence[int]  # the places of captured arrays that are not inputs
    complex_places: Sequence[int]  # of the arrays that are passed as pairs
    sizes: SizeGuards
    floats: FloatGuards
    fixed_floats: dict[int, str]  # as text, since 0.0 == -0.0 and NaN differs from itself
    is_reusable: bool

    def scalars(self, floats: Sequence[Any]) -> list[Any] | None:
        """The run-time floats as arrays, or None if the trace does not hold for these."""
        for place, text in self.fixed_floats.items():
            if float(floats[place]).hex() != text:
                return None
        return self.floats.values(floats) if len(self.fixed_floats) < len(floats) else []

    def pack(self, results: Sequence[Any]) -> Any:
        """The outputs among `results`, as the function returned them."""
        return self.build(iter(results))


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "op")


def array_names(call: Places) -> list[str]:
    """For each array, the parameter that it is passed in or the name that it is captured by."""
    roots = [Place(None, call.root.kind, (key,)) for key in (*range(len(call.args)), *call.kwargs)]
    named = dict(zip(call.kwargs, roots[len(call.args) :], strict=True))
    try:
        bound = inspect.signature(call.function).bind(*roots[: len(call.args)], **named)
    except TypeError as error:
        raise TypeError(f"{name_of(call.function)}(): {error}.") from None
    parameters = {}
    for name, value in bound.arguments.items():
        items = value.values() if isinstance(value, dict) else value
        for root in [value] if isinstance(value, Place) else items:
            parameters[root.path[0]] = name
    return [
        place.name if k in call.captured else parameters[place.path[0]]
        for k, place in enumerate(call.array_places)
    ]


def with_weak_scalars(tensors: dict[int, Tensor], weak: Collection[int]) -> dict[int, Tensor]:
    """Those at the places `weak` never widen the tensors of their kind that come with them."""

    def is_widest(scalar: Tensor) -> bool:
        inexact, size = dtypes.is_inexact(scalar.dtype), dtypes.ITEM_SIZE
        others = [t.dtype for k, t in tensors.items() if k not in weak and t.dtype != "bool"]
        sizes = [size[dtypes.part_of(d)] for d in others if dtypes.is_inexact(d) == inexact]
        return bool(sizes) and size[dtypes.part_of(scalar.dtype)] > max(sizes)

    return {k: _weakened(t) if k in weak and is_widest(t) else t for k, t in tensors.items()}


def _weakened(tensor: Tensor) -> Tensor:
    if not dtypes.is_inexact(tensor.dtype):
        wide = tensor.astype("int64")
        return wide.weaken(wide)
    return elementwise(as_weak, tensor, name=tensor.name)


class Recorder:
    """Traces one call, with any choice of what is left open."""

    def __init__(self, call: Places, arrays: Sequence[Any]) -> None:
        self.call, self.name, self.names = call, name_of(call.function), array_names(call)
        self.shapes, self.dtypes = [x.shape for x in arrays], [x.dtype for x in arrays]

    def at_examples(self) -> Recorder:
        """One whose traces leave no guard on PyTorch's symbolic sizes."""
        twin = copy.copy(self)
        twin.shapes = [tuple(map(example, shape)) for shape in self.shapes]
        return twin

    def trace(self, axes: Iterable[Axis], floats: Collection[int], read: Collection[int]) -> Trace:
        """With symbolic `axes` and run-time `floats`. The arrays at `read` are left as they are."""
        sizes = SizeGuards(self.shapes, [[axis] for axis in axes if axis[0] not in read])
        while True:
            try:
                trace = self._run(sizes, floats, read)
            except Exception:
                if not (again := sizes.after_failure()):
                    raise
            else:
                if not (again := sizes.merged()):
                    sizes.seal()
                    trace.floats.is_sealed = True
                    return trace
            sizes = again

    def _run(self, sizes: SizeGuards, open_floats: Collection[int], read: Collection[int]) -> Trace:
        call, since, floats = self.call, next_serial(), FloatGuards(self.call.floats)
        inputs = {k: self._input(k, n) for k, n in enumerate(sizes.template) if k not in read}
        new: dict[Place, Any] = {call.float_places[k]: floats.stand_in(k) for k in open_floats}
        new |= {call.array_places[k]: t for k, t in with_weak_scalars(inputs, call.weak).items()}
        function, args, kwargs = call.call_with(new)
        complex_places = [k for k, tensor in inputs.items() if dtypes.is_complex(tensor.dtype)]
        inputs = {k: to_pairs(tensor) for k, tensor in inputs.items()}
        with deciding_sizes(sizes.decide):
            result = function(*args, **kwargs)
        outputs: list[Tensor] = []
        build = flatten_result(result, self.name, outputs)
        outputs = outputs or [constant_tensor(False, name="nothing")]  # frameworks need a result
        strict = bool(sizes.groups or open_floats)
        rules, gradients = settle_rules(list(inputs.values()), outputs, sizes, since, strict)
        if floats.refusal:
            raise floats.refusal
        if sizes.groups:
            sizes.note_empty(outputs)
        if len(sizes.groups) > 1:
            sizes.note_checks(outputs)
        scalars = [tensor for tensor, _ in floats.inputs.values()]
        if scalars and any(dtypes.is_narrow_float(t.dtype) for t in reachable(outputs)):
            _require_no_comparison(outputs, set(scalars))
        self._require_inputs(outputs, {*inputs.values(), *scalars})
        used = set(reachable([*outputs, *gradients])) if call.captured else set()
        sized = {k for group in sizes.groups.values() for k, _ in group}
        idle = [k for k in call.captured if inputs.get(k) not in used and k not in sized]
        inputs |= {k: placeholder((), "bool", "idle") for k in idle}
        return Trace(
            Operation([*(inputs[k] for k in sorted(inputs)), *scalars], outputs, rules=rules),
            build,
            idle,
            [k for k in complex_places if k not in idle],
            sizes,
            floats,
            {k: float(x).hex() for k, x in enumerate(call.floats) if k not in open_floats},
            not call.is_opaque and not read,
        )

    def _input(self, place: int, shape: Sequence[int | str]) -> Tensor:
        dtype = supported_dtype(self.dtypes[place], self.describe(place))
        extents = [var(n) if isinstance(n, str) else n for n in shape]
        return placeholder(extents, dtype, self.names[place])

    def describe(self, place: int) -> str:
        role = "captured array" if place in self.call.captured else "argument"
        return f"The {role} {self.names[place]} of {self.name}"

    def _require_inputs(self, outputs: Sequence[Tensor], inputs: set[Tensor]) -> None:
        for tensor in placeholders_of(outputs):
            if tensor not in inputs:
                raise ValueError(
                    f"{self.name} reads the placeholder {tensor.name}, which is not one of its "
                    "arguments. Pass it as one, or make it a constant with te.const."
                )


def _require_no_comparison(outputs: Sequence[Tensor], scalars: set[Tensor]) -> None:
    """Only a constant is rounded like the narrow float that it is compared with."""

    def is_scalar(node: Node) -> bool:
        node = node.args[0] if node.op == "cast" else node
        return node.op == "load" and node.data in scalars

    for node in walk(root for stage in stages_of(outputs) for root in stage.nodes()):
        if node.op in ("lt", "le", "eq", "ne") and any(map(is_scalar, node.args)):
            raise TypeError("A run-time float is compared with a narrow float.")
