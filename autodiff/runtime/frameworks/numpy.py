"""Custom ops on NumPy arrays, and the record of a call from which its gradients follow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.runtime.tracing.arguments import Structure
from autodiff.runtime.tracing.operation import Mask, Operation, spread
from autodiff.runtime.tracing.tracer import Tracer
from lowering.runtime.arrays import Array


def call(tracer: Tracer, structure: Structure, values: Sequence[Any]) -> Any:
    arrays = [np.asarray(value) for value in values]
    trace = tracer.trace(structure, arrays)
    return trace.pack(trace.operation.kernel(*arrays))


class Call:
    """One run of an operation, with what it saved for the gradients by the `wanted` inputs."""

    def __init__(self, operation: Operation, arrays: Sequence[Array], wanted: Mask) -> None:
        self._operation = operation.saving(wanted) if any(wanted) else operation
        self._arrays, results = arrays, self._operation.kernel(*arrays)
        self._saved = [results[place] for place in self._operation.saved_places]
        self.outputs: list[Array] = list(results[: len(operation.outputs)])

    def is_saved(self, output: Array) -> bool:
        return any(output is saved for saved in self._saved)

    def gradients(self, heads: Sequence[Array | None], wanted: Mask) -> list[Array | None]:
        """None stands for zeros, among the heads and the gradients alike."""
        floats = self._operation.float_outputs
        seeded = tuple(head is not None and real for head, real in zip(heads, floats, strict=True))
        if not any(seeded) or not any(wanted):
            return [None] * len(wanted)
        given = [head for head, used in zip(heads, seeded, strict=True) if used]
        backward = self._operation.pullback(wanted, seeded)
        return spread(backward.kernel(*self._arrays, *given, *self._saved), wanted)


def as_head(value: Any, output: Array) -> Array:
    """`value`, broadcast to the shape of `output` and cast to its dtype."""
    head = np.asarray(value)
    if head.dtype.kind not in "biufc":
        raise TypeError(f"A head must be a number or an array of numbers, but is {value!r:.80}.")
    try:
        return np.broadcast_to(head.astype(output.dtype, copy=False), output.shape)
    except ValueError:
        raise ValueError(
            f"A head of shape {head.shape} does not broadcast to the shape of its tensor, "
            f"{output.shape}."
        ) from None


def vjp(
    tracer: Tracer, structure: Structure, values: Sequence[Any]
) -> tuple[Any, Callable[..., tuple[Array | None, ...]]]:
    arrays = [np.asarray(value) for value in values]
    trace = tracer.trace(structure, arrays)
    wanted = trace.operation.float_inputs
    record = Call(trace.operation, arrays, wanted)
    outputs = record.outputs

    def pullback(*given: Any) -> tuple[Array | None, ...]:
        packed = not trace.single and len(given) == 1 and isinstance(given[0], tuple | list)
        values = given[0] if packed else given
        if len(values) != len(outputs):
            raise ValueError(
                f"The pullback takes a head, or None, for each of {len(outputs)} outputs, "
                f"but got {len(values)}."
            )
        heads = [v if v is None else as_head(v, y) for v, y in zip(values, outputs, strict=True)]
        return tuple(
            np.zeros(array.shape, array.dtype.name) if real and gradient is None else gradient
            for gradient, array, real in zip(
                record.gradients(heads, wanted), arrays, wanted, strict=True
            )
        )

    # The caller may well write to an output, as in `y -= target`.
    return trace.pack([y.copy() if record.is_saved(y) else y for y in outputs]), pullback
