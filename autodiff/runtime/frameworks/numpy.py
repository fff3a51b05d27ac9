"""Custom ops on NumPy arrays, and the record of a call from which its gradients follow."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.runtime.tracing.arrays import is_complex, is_inexact, require_unmasked
from autodiff.runtime.tracing.operation import Mask, Operation, spread
from autodiff.runtime.tracing.pairs import from_pairs, to_pairs
from autodiff.runtime.tracing.results import flatten_like
from autodiff.runtime.tracing.snapshot import Snapshot
from autodiff.runtime.tracing.tracer import Tracer
from lowering.runtime.arrays import Array


def call(tracer: Tracer, snapshot: Snapshot) -> Any:
    arrays = list(map(np.asarray, snapshot.arrays))
    trace = tracer.trace(snapshot, arrays)
    return trace.pack(trace.operation.kernel(*arrays))


class Call:
    """One run of an operation, with what it saved for the gradients by the `wanted` inputs.

    A mask may stop short of the run-time floats, which come last and take no gradient.
    """

    def __init__(self, operation: Operation, arrays: Sequence[Array], wanted: Mask) -> None:
        wanted = _of_floats(operation, wanted)
        self._operation = operation.saving(wanted) if any(wanted) else operation
        self._operation.start_builds(wanted)
        self._arrays, results = arrays, self._operation.kernel(*arrays)
        self._saved = [results[place] for place in self._operation.saved_places]
        self.outputs: list[Array] = list(results[: len(operation.outputs)])

    def is_saved(self, output: Array) -> bool:
        return any(output is saved for saved in self._saved)

    def gradients(self, heads: Sequence[Array | None], wanted: Mask) -> list[Array | None]:
        """None stands for zeros, among the heads and the gradients alike."""
        floats, count = self._operation.float_outputs, len(wanted)
        wanted = _of_floats(self._operation, wanted)
        seeded = tuple(head is not None and real for head, real in zip(heads, floats, strict=True))
        if not any(seeded) or not any(wanted):
            return [None] * count
        given = [head for head, used in zip(heads, seeded, strict=True) if used]
        backward = self._operation.pullback(wanted, seeded)
        return spread(backward.kernel(*self._arrays, *given, *self._saved), wanted[:count])


def _of_floats(operation: Operation, wanted: Mask) -> Mask:
    pairs = itertools.zip_longest(wanted, operation.float_inputs, fillvalue=False)
    return tuple([chosen and real for chosen, real in pairs])


def as_head(value: Any, output: Array) -> Array:
    """`value`, broadcast to the shape of `output` and cast to its dtype."""
    require_unmasked(value)
    head = np.asarray(value)
    if head.dtype.kind not in "biu" and not is_inexact(head):
        raise TypeError(f"A head must be a number or an array of numbers, but is {value!r:.80}.")
    if is_complex(head) and not is_complex(output):
        raise TypeError(f"A head is complex, but its tensor is {output.dtype}.")
    try:
        return np.broadcast_to(head.astype(output.dtype, copy=False), output.shape)
    except ValueError:
        raise ValueError(
            f"A head of shape {head.shape} does not broadcast to the shape of its tensor, "
            f"{output.shape}."
        ) from None


def vjp(tracer: Tracer, snapshot: Snapshot) -> tuple[Any, Callable[..., tuple[Array | None, ...]]]:
    # They are copied, as their owner may change them before the pullback reads them.
    arrays = [np.array(value, order="C") for value in snapshot.arrays]
    passed = [place not in snapshot.captured for place in range(len(arrays))]
    trace = tracer.trace(snapshot, arrays)
    wanted = tuple(map(operator.and_, passed, trace.operation.float_inputs))
    record = Call(trace.operation, arrays, wanted)
    outputs = record.outputs
    model = trace.pack(outputs)
    is_sequence = isinstance(model, tuple | list)  # whose heads may also be passed one by one

    def pullback(*given: Any) -> tuple[Array | None, ...]:
        is_packed = is_sequence and len(given) == 1 and isinstance(given[0], tuple | list)
        values = flatten_like(model if is_sequence else [model], given[0] if is_packed else given)
        pairs = zip(values, flatten_like(model, model), strict=True)
        heads = [v if v is None else to_pairs(as_head(v, y)) for v, y in pairs] or [None]
        results = zip(record.gradients(heads, wanted), arrays, wanted, strict=False)
        gradients: list[Any] = [
            np.zeros(array.shape, array.dtype.name) if real and gradient is None else gradient
            for gradient, array, real in results
        ]
        for place in trace.complex_places:
            gradients[place] = from_pairs(gradients[place]) if wanted[place] else None
        return tuple(itertools.compress(gradients, passed))

    # The caller may well write to an output, as in `y -= target`.
    return trace.pack([y.copy() if record.is_saved(y) else y for y in outputs]), pullback
