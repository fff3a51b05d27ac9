"""From a call of a function to an operation and its operands."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.runtime.tracing.cache import TraceCache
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
            state.seal()
            self._state = state
            if state.names is state.vocabulary.names:
                return state
        return self._state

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
        arrays += scalars
        return trace


def describe(call: Snapshot, place: int) -> str:
    """One of the arrays of a call, for an error message."""
    no_arrays: Sequence[Any] = ()
    return Recorder(Places.of(call), no_arrays).describe(place)
