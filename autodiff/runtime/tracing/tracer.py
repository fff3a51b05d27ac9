"""Trace a function once for each kind of call: its constants, dtypes and fixed sizes."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from autodiff.runtime.tracing.arguments import (
    Structure,
    name_of,
    parameters_of,
    supported_dtype,
    te_arguments,
)
from autodiff.runtime.tracing.operation import Operation
from te.core.nodes import Node
from te.frontend.define import placeholder, var
from te.ir.graph import placeholders_of
from te.ir.size_guards import deciding_sizes
from te.ir.sizes import size_value
from te.ir.tensor import Tensor

Symbolic = Mapping[str, int | Sequence[int]]
Shapes = tuple[tuple[Any, ...], ...]

_MOST_TRACES = 256


class Trace(NamedTuple):
    operation: Operation
    single: bool
    unequal: list[tuple[Node, ...]]  # pairs of sizes that the function was told differ

    def pack(self, results: Sequence[Any]) -> Any:
        """The outputs among `results`, as the function returned them."""
        return results[0] if self.single else tuple(results[: len(self.operation.outputs)])


class Tracer:
    def __init__(self, function: Callable[..., Any], symbolic: Symbolic) -> None:
        self._function, self._name = function, name_of(function)
        self._marked = {name: _as_axes(name, axes) for name, axes in symbolic.items()}
        for name in symbolic:
            if name not in (parameters := inspect.signature(function).parameters):
                raise ValueError(
                    f"symbolic names {name!r}, but the parameters of {self._name} are "
                    f"{', '.join(parameters)}."
                )
        self._traced = functools.lru_cache(_MOST_TRACES)(self._trace)
        self._parameters = functools.lru_cache(_MOST_TRACES)(
            functools.partial(parameters_of, function)
        )

    def trace(self, structure: Structure, arrays: Sequence[Any]) -> Trace:
        shapes = tuple([array.shape for array in arrays])
        if self._marked:
            shapes, _ = self._with_names(structure, shapes, open_rank=0)
        return self._traced(structure, shapes, tuple([array.dtype for array in arrays]))

    def trace_dynamic(self, structure: Structure, arrays: Sequence[Any]) -> Trace:
        """`trace`, where sizes may be PyTorch's symbolic integers.

        Reading one makes PyTorch compile again for each of its values. So they all stay symbolic
        if the function allows it, or else those of the leading axes, or else none.
        """
        actual, dtypes = tuple(array.shape for array in arrays), tuple(a.dtype for a in arrays)
        for open_rank in (max(map(len, actual)), 1):
            shapes, sizes = self._with_names(structure, actual, open_rank)
            with contextlib.suppress(Exception):
                trace = self._traced(structure, shapes, dtypes)
                if all(size_value(a, sizes) != size_value(b, sizes) for a, b in trace.unequal):
                    return trace
        return self._traced(structure, self._with_names(structure, actual, 0)[0], dtypes)

    def describe(self, structure: Structure, count: int, place: int) -> str:
        """One of the `count` arrays of a call, for an error message."""
        return f"The argument {self._parameters(structure, count)[place]} of {self._name}"

    def _with_names(
        self, structure: Structure, shapes: Shapes, open_rank: int
    ) -> tuple[Shapes, dict[str, Any]]:
        """The shapes with a name for each symbolic size, and its value. Equal sizes share a name.

        Those are the marked sizes, and any on the first `open_rank` axes that is not an `int`.
        """
        sizes: dict[str, Any] = {}
        named = []
        for parameter, shape in zip(self._parameters(structure, len(shapes)), shapes, strict=True):
            marked, extents = self._marked_axes(parameter, len(shape)), []
            for axis, extent in enumerate(shape):
                if axis in marked or (axis < open_rank and not isinstance(extent, int)):
                    equal = (name for name, value in sizes.items() if value == extent)
                    extents.append(next(equal, None) or f"n{len(sizes)}")
                    sizes.setdefault(extents[-1], extent)
                else:
                    extents.append(int(extent))  # type: ignore[arg-type]
            named.append(tuple(extents))
        return tuple(named), sizes

    def _marked_axes(self, parameter: str, rank: int) -> list[int]:
        axes = self._marked.get(parameter, ())
        for axis in axes:
            if not -rank <= axis < rank:
                raise ValueError(
                    f"symbolic marks axis {axis} of {parameter} in {self._name}, "
                    f"but {parameter} has {rank} axes."
                )
        return [axis % rank for axis in axes]

    def _trace(self, structure: Structure, shapes: Shapes, dtypes: tuple[Any, ...]) -> Trace:
        inputs = []
        for place, name in enumerate(self._parameters(structure, len(shapes))):
            dtype = supported_dtype(dtypes[place], self.describe(structure, len(shapes), place))
            shape = [var(n) if isinstance(n, str) else n for n in shapes[place]]
            inputs.append(placeholder(shape, dtype, name))
        args, kwargs = te_arguments(structure, inputs)
        unequal: list[tuple[Node, ...]] = []

        def assume_unequal(condition: Node) -> bool:
            if condition.op not in ("eq", "ne"):
                raise TypeError(f"`{condition}` has no value yet. Write te.if_then_else.")
            unequal.append(condition.args)
            return condition.op == "ne"

        with deciding_sizes(assume_unequal):
            result = self._function(*args, **kwargs)
        outputs = self._as_outputs(result, inputs)
        return Trace(Operation(inputs, outputs), isinstance(result, Tensor), unequal)

    def _as_outputs(self, result: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs = list(result) if isinstance(result, tuple | list) and result else [result]
        for output in outputs:
            if not isinstance(output, Tensor):
                raise TypeError(
                    f"{self._name} must return a te tensor or a tuple of them, but returned "
                    f"{output!r:.80}. Make one with te.compute; a scalar has the shape ()."
                )
        for tensor in placeholders_of(outputs):
            if tensor not in inputs:
                raise ValueError(
                    f"{self._name} reads the placeholder {tensor.name}, which is not one of its "
                    "arguments. Pass it as one, or make it a constant with te.const."
                )
        return outputs


def _as_axes(name: str, axes: Any) -> tuple[int, ...]:
    found = tuple(axes) if isinstance(axes, tuple | list | range) else (axes,)
    if not all(type(axis) is int for axis in found):
        raise TypeError(f"symbolic must give an axis or axes for {name}, but gives {axes!r}.")
    return found
