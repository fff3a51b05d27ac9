"""Find the trace that holds for a call, or make one that leaves open what has been seen to vary."""

from __future__ import annotations

import inspect
import logging
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from autodiff.runtime.tracing.arrays import takes_gradient
from autodiff.runtime.tracing.operation import Operation
from autodiff.runtime.tracing.sizes import Axis, example
from autodiff.runtime.tracing.snapshot import Snapshot, Vocabulary
from autodiff.runtime.tracing.substitution import Places
from autodiff.runtime.tracing.trace import Recorder, Trace, name_of
from te.ir.graph import tensors_of
from te.ir.sizes import size_value

Symbolic = Mapping[str, int | Sequence[int]]
Choice = tuple[frozenset[Axis], frozenset[int]]  # the axes and the floats that are left open
Item = TypeVar("Item")

MOST_TRACES = 256
_MOST_SHAPES = 4096
_MOST_FLOATS_TRIED = 16  # one by one
_NOTHING: Choice = frozenset(), frozenset()
_log = logging.getLogger("tegrad.tracing")


class TraceCache:
    """It holds no reference to the function, so copies and bound methods of an op can share it."""

    def __init__(self, function: Callable[..., Any], symbolic: Symbolic) -> None:
        self._marked = {name: _as_axes(name, axes) for name, axes in symbolic.items()}
        for name in symbolic:
            if name not in (parameters := inspect.signature(function).parameters):
                raise ValueError(
                    f"symbolic names {name!r}, but the parameters of {name_of(function)} are "
                    f"{', '.join(parameters)}."
                )
        self.vocabulary = Vocabulary()
        self._traces: list[tuple[Any, Trace]] = []  # each under its signature, the newest first
        self._by_shapes: dict[Any, Trace] = {}
        self._operations: weakref.WeakValueDictionary[str, Operation]
        self._operations = weakref.WeakValueDictionary()
        self._seen: dict[Any, Any] = {}  # the only value of each float and axis, or else None
        self._proved: dict[Any, Choice] = {}  # what could be left open, for calls traced each time

    def find(self, call: Snapshot, arrays: Sequence[Any], dynamic: bool) -> tuple[Trace, list[Any]]:
        """The trace, and its scalar operands. With `dynamic`, sizes may be PyTorch's symbols."""
        if dynamic:  # trying other traces' guards would add them to PyTorch's graph
            fresh = self._record(call, arrays, None)
            return fresh, fresh.scalars(call.floats) or []
        key = (*call.key, *[(array.shape, array.dtype) for array in arrays])
        trace = self._by_shapes.get(key)
        if trace is None or (scalars := trace.scalars(call.floats)) is None:
            trace, scalars = self._search(call, arrays)
            if trace.is_reusable:
                _store(self._by_shapes, key, trace, _MOST_SHAPES)
        return trace, scalars

    def _search(self, call: Snapshot, arrays: Sequence[Any]) -> tuple[Trace, list[Any]]:
        signature = (*call.key, *[array.dtype for array in arrays])
        shapes = [array.shape for array in arrays]
        for known, trace in self._traces:
            is_alike = trace.is_reusable and known == signature and trace.sizes.hold_for(shapes)
            if is_alike and (scalars := trace.scalars(call.floats)) is not None:
                return trace, scalars
        trace = self._record(call, arrays, signature)
        if (scalars := trace.scalars(call.floats)) is None:
            raise AssertionError("A trace does not hold for the call that made it.")
        return trace, scalars

    def _record(self, call: Snapshot, arrays: Sequence[Any], signature: Any) -> Trace:
        places = Places.of(call)
        recorder = Recorder(places, arrays)
        marked = self._marked_axes(recorder)
        axes, floats = self._varying(recorder, tuple(call.key[: call.arguments_end]))
        if places.hashes:  # a table would not find a symbolic size, and would not say so
            marked, axes = [], []
        if (
            places.has_streams and signature is not None
        ):  # finding what can be open takes several runs
            axes, floats = [], []
        trace = self._most_open(recorder, signature, marked, axes, floats)
        trace.operation = self._operations.setdefault(trace.operation.fingerprint, trace.operation)
        trace.is_reusable &= signature is not None
        # One that is not reusable is kept only for its kernels.
        others = [
            (known, old)
            for known, old in self._traces
            if old.is_reusable or old.operation is not trace.operation
        ]
        if len(others) >= MOST_TRACES:
            self._by_shapes.clear()
        self._traces = [(signature, trace), *others[: MOST_TRACES - 1]]
        return trace

    def _marked_axes(self, recorder: Recorder) -> list[Axis]:
        marked = []
        for place, (name, shape) in enumerate(zip(recorder.names, recorder.shapes, strict=True)):
            for axis in () if place in recorder.call.captured else self._marked.get(name, ()):
                if not -len(shape) <= axis < len(shape):
                    raise ValueError(
                        f"symbolic marks axis {axis} of {name} in {recorder.name}, "
                        f"but {name} has {len(shape)} axes."
                    )
                marked.append((place, axis % len(shape)))
        return marked

    def _varying(self, recorder: Recorder, arguments: Any) -> tuple[list[Axis], list[int]]:
        """The axes and the floats that have had more than one value."""
        call = recorder.call
        kind = arguments, tuple(recorder.dtypes), tuple(map(len, recorder.shapes))
        axes = [
            (place, axis)
            for place, shape in enumerate(recorder.shapes)
            for axis, n in enumerate(shape)
            if not isinstance(n, int) or self._varies((kind, place, axis), n)
        ]
        if not call.floats or "type" in call.names:  # which can tell a stand-in from a float
            return axes, []
        fixed = call.fixed()
        return axes, [
            k
            for k, place in enumerate(call.float_places)
            if place not in fixed and self._varies(place.path, float(place.value).hex())
        ]

    def _varies(self, what: Any, value: Any) -> bool:
        is_steady = self._seen.get(what, value) == value
        _store(self._seen, what, value if is_steady else None, 4 * _MOST_SHAPES)
        return not is_steady

    def _most_open(
        self,
        recorder: Recorder,
        signature: Any,
        marked: list[Axis],
        axes: list[Axis],
        floats: list[int],
    ) -> Trace:
        """The trace that leaves open as much of these as the function allows."""
        every: Choice = frozenset([*marked, *axes]), frozenset(floats)
        fixed = recorder.call.fixed() if recorder.call.captured else set()
        read = [k for k in recorder.call.captured if recorder.call.array_places[k] in fixed]
        if every == _NOTHING:
            return _with_fixed_values(recorder, read)[0]
        # What the user has marked needs no check against the call as it is.
        choice: Choice | None = every if every == (frozenset(marked), frozenset()) else None
        choice = self._proved.get((signature, every), choice)
        trace = None if choice is None or read else _attempt(recorder, choice, read, None)
        if trace is not None and not trace.sizes.denied:
            return trace
        recorder.call.watch()
        try:
            plain, read = _with_fixed_values(recorder.at_examples(), read)
        except ValueError:
            if trace is None:
                raise
            return trace  # only an open size makes sense of it, as of (0, -1) in `reshape`
        is_pure = recorder.call.is_current()  # one that changes what it reads must run only once
        trace, choice = _attempt(recorder, every, read, plain) if is_pure else None, every
        if trace is None and is_pure:
            choice = _NOTHING
            for more in _steps(recorder, marked, axes, floats):
                wider = choice[0] | more[0], choice[1] | more[1]
                if wider not in (choice, every) and (
                    found := _attempt(recorder, wider, read, plain)
                ):
                    trace, choice = found, wider
        if trace is not None and not trace.is_reusable:
            _store(self._proved, (signature, every), choice, MOST_TRACES)
        if trace is None and signature is None:  # tell PyTorch that the sizes are fixed
            return recorder.trace((), (), read)
        return trace or plain


def _steps(
    recorder: Recorder, marked: list[Axis], axes: list[Axis], floats: list[int]
) -> list[Choice]:
    """Axes of equal length may have to be opened together, and may not."""
    lengths: dict[int, list[Axis]] = {}
    for place, axis in dict.fromkeys([*marked, *axes]):
        lengths.setdefault(example(recorder.shapes[place][axis]), []).append((place, axis))
    groups = [marked, *lengths.values(), *([axis] for axis in [*marked, *axes])]
    singly = [[k] for k in floats] if len(floats) <= _MOST_FLOATS_TRIED else []
    return [
        *((frozenset(group), frozenset()) for group in groups),
        *((frozenset(), frozenset(group)) for group in [floats, *singly]),
    ]


def _attempt(recorder: Recorder, choice: Choice, read: Any, plain: Trace | None) -> Trace | None:
    """None if the function cannot leave these open, or would then give other shapes or dtypes."""
    try:
        trace = recorder.trace(*choice, read)
    except Exception as error:  # the user's code may raise anything at a value that is not there
        _log.debug("%s cannot leave open %s: %r", recorder.name, _listed(recorder, choice), error)
        return None
    if plain is not None and not _agree(trace, plain, recorder):
        _log.debug("%s has other results with %s open", recorder.name, _listed(recorder, choice))
        return None
    return trace


def _agree(trace: Trace, plain: Trace, recorder: Recorder) -> bool:
    if trace.sizes.denied:  # the truth may decide a rank, as it does in `squeeze`
        ours, theirs = _ranks(trace), _ranks(plain)
        if any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys()):
            return False
    return _results(trace, recorder) == _results(plain, recorder)


def _ranks(trace: Trace) -> dict[str, list[int]]:
    ranks: dict[str, list[int]] = {}
    for tensor in sorted(tensors_of(trace.operation.outputs), key=lambda tensor: tensor.ndim):
        ranks.setdefault(tensor.name, []).append(tensor.ndim)
    return ranks


def _results(trace: Trace, recorder: Recorder) -> list[Any]:
    sizes: dict[str, Any] = {
        name: example(recorder.shapes[place][axis])
        for name, ((place, axis), *_) in trace.sizes.groups.items()
    }
    outputs = trace.operation.outputs
    return [(t.dtype, [size_value(extent, sizes) for extent in t.extents]) for t in outputs]


def _listed(recorder: Recorder, choice: Choice) -> str:
    axes = [f"{recorder.names[place]}.shape[{axis}]" for place, axis in sorted(choice[0])]
    return ", ".join([*axes, *(str(recorder.call.float_places[k].path) for k in choice[1])])


def _with_fixed_values(recorder: Recorder, read: list[int]) -> tuple[Trace, list[int]]:
    """The trace of the call as it is, and the captured arrays that cannot be its inputs."""
    call = recorder.call
    needing = [k for k in call.captured if takes_gradient(call.arrays[k])]
    if stuck := [k for k in read if k in needing]:
        raise TypeError(
            f"{recorder.describe(stuck[0])} is reached through a class or an import, where it "
            "cannot get its gradient. Pass it as an argument."
        )
    readable = [k for k in call.captured if k not in needing]
    if len(readable) > len(read):
        try:
            return recorder.trace((), (), read), read
        except Exception as error:  # such as at `.item()`
            _log.debug("%s reads the values of captured arrays: %r", recorder.name, error)
    try:
        return recorder.trace((), (), readable), readable
    except Exception as error:
        if needing:
            names = ", ".join(recorder.names[k] for k in needing)
            error.add_note(f"In {recorder.name}, these are te tensors, to get a gradient: {names}.")
        raise


def _store(table: dict[Any, Item], key: Any, item: Item, most: int) -> None:
    if len(table) >= most:
        table.clear()
    table[key] = item


def _as_axes(name: str, axes: Any) -> tuple[int, ...]:
    found = tuple(axes) if isinstance(axes, tuple | list | range) else (axes,)
    if not all(type(axis) is int for axis in found):
        raise TypeError(f"symbolic must give an axis or axes for {name}, but gives {axes!r}.")
    return found
