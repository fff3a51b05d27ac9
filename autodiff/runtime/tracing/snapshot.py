"""All that a function can read in a call: its arguments, and the state that it has captured.

    rate, table = 0.5, {"mode": "fast"}
    f = lambda x: g(x * rate, table["mode"])

The snapshot of `f(x)` has the arrays `[x]`, the floats `[0.5]`, and a key that describes the rest:
the code of `f` and `g`, the items of `table`, and whatever `g` has captured in turn. Two calls with
equal keys differ only in their arrays and floats.

Of an object's attributes, only those that some code in the snapshot names are taken.
"""

from __future__ import annotations

import hashlib
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.runtime.tracing import parts as kinds
from autodiff.runtime.tracing.arrays import Weak, family_of, require_unmasked
from autodiff.runtime.tracing.bytecode import REFLECTION, has_number_keys, reads_of
from autodiff.runtime.tracing.classes import is_constructor, is_number
from autodiff.runtime.tracing.floats import RunTimeFloat
from autodiff.runtime.tracing.parts import Kind, Parts

_MOST_OBJECTS = 2000  # beyond this, tracing again is about as fast as looking
_DEEPEST = 100
_MOST_BYTES = 4096  # that a key holds as they are
_ATOMS = frozenset((type(None), bool, int, str))
_CONTAINERS = (kinds.SEQUENCE, kinds.MAPPING)
_SELF = ("self", "__self__", 0)


class Vocabulary:
    """The attributes that the code met so far may read. It only grows."""

    def __init__(self) -> None:
        self.names: frozenset[str] = frozenset()
        self.wanted: kinds.Names = self.names  # None once any attribute may be read

    def learn(self, names: frozenset[str]) -> None:
        if not names <= self.names:
            grown = self.names | names
            self.wanted = grown if REFLECTION.isdisjoint(grown) else None
            self.names = grown  # last, as other threads tell by it that their snapshots are old


class _Same:
    """An object in a key, which is compared by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class Snapshot:
    """An array is an input if it is an argument, alone or in containers, or is not NumPy's."""

    # The defaults of what few calls have.
    function: Any = None
    state: Snapshot | None = None  # that of the function alone, if the key refers to it
    is_opaque = False  # whether there is state that the key does not describe
    has_streams = False  # whether a run may use up random numbers, or the items of an iterator
    hashes = False  # whether a number may be looked up in a table
    captured: tuple[int, ...] = ()  # the places of the arrays that are not arguments
    weak: tuple[int, ...] = ()  # and of those that are scalars with no precision of their own
    _depth = 0

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.names, self.wanted = vocabulary, vocabulary.names, vocabulary.wanted
        self.key: list[Any] = []
        self.arrays: list[Any] = []
        self.floats: list[Any] = []
        self.objects: dict[int, tuple[int, Any, Kind]] = {}
        self.constants: list[tuple[Any, Any]] = []  # NumPy's arrays, each with its contents

    def add_call(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        state_of_function: Callable[[], Snapshot] | None = None,
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        key = self.key
        for place, value in enumerate(args):
            if type(value) is np.ndarray or family_of(value) == "torch":
                self.add_array(value, place, True)
            else:
                self.visit(value, place, True)
        for name, value in kwargs.items():
            key.append(name)
            self.visit(value, name, True)
        self.arguments_end = 0 if self.objects else len(key)
        if state_of_function is None:
            return self.visit(function, None, False)
        state = state_of_function()
        # An object may be both passed and captured, and `is` can tell.
        if state.arrays or (self.objects and not state.objects.keys().isdisjoint(self.objects)):
            return self.visit(function, None, False)
        self.state = state
        key.append(state.sealed)
        self.floats += state.floats
        if state.is_opaque or state.hashes:
            self.is_opaque |= state.is_opaque
            self.hashes |= state.hashes

    def watch(self, only: Callable[[int], bool] = lambda _: True) -> None:
        """Make ready for `is_current`, which will look at the objects of these identities."""
        self.sealed = frozenset([tuple(self.key)])  # which is hashed only once
        self.recent: dict[Any, Any] = {}  # what holds for as long as it is current
        self._probes = [
            probe
            for identity, (_, value, kind) in self.objects.items()
            if only(identity)
            for probe in kind.probes(value, self.wanted)
        ]
        self._results = [probe() for probe in self._probes]

    def is_current(self) -> bool:
        """Whether all that it describes is still as it was. This is faster than taking another."""
        try:
            if not all(map(operator.is_, map(operator.call, self._probes), self._results)):
                return False
        except ValueError:  # a variable of a closure has been deleted
            return False
        for array, contents in self.constants:
            if _contents(array) != contents:
                return False
        return self.names is self.vocabulary.names

    def visit(self, value: Any, key: Any, is_argument: bool) -> None:
        """Add `value`, which its parent holds under `key`."""
        kind = type(value)
        if kind in _ATOMS:
            self.key += kind, value
        elif kind is float:
            self.add_float(value, key)
        elif kind is Weak:
            self.add_array(value.array, key, True, weak=True)
        elif family := family_of(value):
            self._visit_array(value, family, key, is_argument)
        elif is_number(kind):
            self.key += kind, repr(value)  # 0.0 == -0.0, and NaN differs from itself
        else:
            self.add_object(value, key, is_argument)

    def _visit_array(self, value: Any, family: str, key: Any, is_argument: bool) -> None:
        if family == "te" and (not is_argument or type(value) is RunTimeFloat):
            self.key.append(_Same(value))
        elif family != "numpy":
            weak = family == "jax" and value.aval.weak_type
            self.add_array(value, key, is_argument, weak)
        elif is_argument:
            require_unmasked(value)
            self.add_array(value, key, True, isinstance(value, np.inexact))
        elif isinstance(value, np.floating):
            self.add_float(value, key)
        elif isinstance(value, np.generic):
            self.key += type(value), repr(value)
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            self.add_constant(value, key)
        else:
            self.is_opaque = True

    def add_float(self, value: Any, key: Any) -> None:
        self.key.append(type(value))
        self.floats.append(value)

    def add_array(self, value: Any, key: Any, is_argument: bool, weak: bool = False) -> None:
        if weak:
            self.weak += (len(self.arrays),)
        if not is_argument:
            self.captured += (len(self.arrays),)
        self.key.append(Weak if weak else np.ndarray)
        self.arrays.append(value)

    def add_constant(self, value: Any, key: Any) -> None:
        *layout, data = contents = _contents(value)
        self.key += *layout, data if len(data) <= _MOST_BYTES else hashlib.sha1(data).digest()
        self.constants.append((value, contents))

    def add_object(self, value: Any, key: Any, is_argument: bool) -> None:
        kind = kinds.kind_of(value)
        if kind is kinds.CONSTANT:
            self.key += type(value), value
            return
        # A list of arguments that is passed twice holds two sets of inputs.
        is_argument = is_argument and kind in _CONTAINERS and self._depth < _DEEPEST
        # An object's class is not called, unless the code asks for it.
        is_idle_class = kind is kinds.CLASS and key == "__class__" and "type" not in self.names
        identity = -id(value) if is_idle_class else id(value)
        if not is_argument:
            if identity in self.objects:
                self.add_again(identity, key)
                return
            if len(self.objects) > _MOST_OBJECTS or self._depth > _DEEPEST:
                self.is_opaque = True
                return
        if kind.is_opaque(value):
            self.is_opaque = True
            self.has_streams |= _is_stream(value)
        self._learn(value, kind, key)
        parts = kind.parts(value, self.wanted)
        if not is_argument:
            self.objects[identity] = len(self.objects), value, kind
        if is_idle_class:
            parts = {name: part for name, part in parts.items() if not is_constructor(name)}
        self.key += kind.tag(value), tuple(parts)
        self.add_parts(value, kind, key, parts, None if is_argument else identity)

    def add_again(self, identity: int, key: Any) -> None:
        self.key += _Same, self.objects[identity][0]

    def add_parts(self, value: Any, kind: Kind, key: Any, parts: Parts, identity: Any) -> None:
        """A container of arguments has no identity."""
        self._depth += 1
        for name, part in parts.items():
            self.visit(part, name, identity is None)
        self._depth -= 1

    def _learn(self, value: Any, kind: Kind, key: Any) -> None:
        if kind is kinds.FUNCTION:
            reads = reads_of(value.__code__)
            self.vocabulary.learn(reads.names)
            self.hashes |= reads.hashes
        elif kind is kinds.MAPPING or kind is kinds.SET:
            self.hashes |= has_number_keys(value)
        elif kind is kinds.TORCH_MODULE and key not in _SELF:  # `forward` is called unnamed
            self.vocabulary.learn(frozenset(["forward"]))
        elif isinstance(value, types.BuiltinFunctionType):
            self.vocabulary.learn(REFLECTION & {value.__name__})
        elif kinds.hashes_its_keys(value):
            self.hashes = True


def _contents(array: Any) -> tuple[Any, Any, bytes]:
    return array.shape, array.dtype, array.tobytes()


def _is_stream(value: Any) -> bool:
    names = (
        getattr(x, name, "") for x in (value, type(value)) for name in ("__module__", "__name__")
    )
    return hasattr(type(value), "__next__") or any("rand" in str(name) for name in names)
