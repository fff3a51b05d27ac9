"""From a call of a function to an operation and its operands."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.runtime.tracing.cache import MOST_TRACES, TraceCache
from autodiff.runtime.tracing.pairs import to_pairs
from autodiff.runtime.tracing.snapshot import Snapshot
from autodiff.runtime.tracing.substitution import Places
from autodiff.runtime.tracing.trace import Recorder, Trace

_IDLE = np.array(False)


class Tracer:
    def __init__(self, function: Callable[..., Any], cache: TraceCache) -> None:
        self.function, self.cache = function, cache
        self._state: Snapshot | None = None

    def state(self) -> Snapshot:
        """What the function has captured."""
        while self._state is None or not self._state.is_current():
            state = Snapshot(self.cache.vocabulary)
            state.visit(self.function, None, False)
            state.watch()
            self._state = state
            if state.names is state.vocabulary.names:
                return state
        return self._state

    def recall(self, key: Any) -> tuple[Trace | None, list[Any]]:
        """A short cut to the trace and the scalars that were remembered under `key`."""
        state = self._state
        if key and state and (found := state.recent.get(key)) and state.is_current():
            return found[0](), found[1]
        return None, []

    def remember(self, call: Snapshot, key: Any, trace: Trace, scalars: list[Any]) -> None:
        """For later calls with the same layouts, while the function's state stays as it is."""
        is_plain = trace.is_reusable and not trace.complex_places
        if is_plain and call.state and len(call.state.recent) < MOST_TRACES:
            call.state.recent[key] = weakref.ref(trace), scalars

    def snapshot(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Snapshot:
        while True:
            call = Snapshot(self.cache.vocabulary)
            call.add_call(self.function, args, kwargs, self.state)
            if call.names is call.vocabulary.names:
                return call

    def trace(self, call: Snapshot, arrays: list[Any], dynamic: bool = False) -> Trace:
        """The trace for `call`, whose `arrays` this turns into the operands.

        Each keeps its place. NumPy's arrays are added for run-time floats, and stand in for any
        that is not read. With `dynamic`, sizes may be PyTorch's symbolic integers.
        """
        if call.function is None:
            call = self.snapshot(call.args, call.kwargs)
        trace, scalars = self.cache.find(call, arrays, dynamic)
        for place in trace.idle:
            arrays[place] = _IDLE
        for place in trace.complex_places:
            arrays[place] = to_pairs(arrays[place])
        if not call.kwargs and (key := numpy_layouts(call.args)):
            self.remember(call, key, trace, scalars)
        arrays += scalars
        return trace


def numpy_layouts(args: tuple[Any, ...]) -> tuple[Any, ...] | None:
    layouts: tuple[Any, ...] = ()
    for array in args:
        if type(array) is not np.ndarray:
            return None
        layouts += array.shape, array.dtype
    return layouts


def describe(call: Snapshot, place: int) -> str:
    """One of the arrays of a call, for an error message."""
    no_arrays: Sequence[Any] = ()
    return Recorder(Places.of(call), no_arrays).describe(place)
