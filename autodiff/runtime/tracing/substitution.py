"""Put other values, such as placeholders, in the place of a snapshot's arrays and floats.

The user's objects are never changed, as another thread may be reading them. Those that lead to a
replaced value are copied, and all the others are shared.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from autodiff.runtime.tracing.parts import CONSTANT, Kind, Names, Parts
from autodiff.runtime.tracing.snapshot import Snapshot, Vocabulary


@dataclasses.dataclass(eq=False)
class Place:
    value: Any
    kind: Kind
    path: tuple[Any, ...]  # the keys that first led to it; that of the function starts with None
    parts: dict[Any, Place] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        keys = (key[-1] if isinstance(key, tuple) else key for key in reversed(self.path))
        return next((key for key in keys if isinstance(key, str) and key[:2] != "__"), "captured")


class Places(Snapshot):
    """A snapshot that also knows where each value is held."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self.root = self._holder = Place(None, CONSTANT, ())
        self.array_places: list[Place] = []
        self.float_places: list[Place] = []
        self.constant_places: list[Place] = []
        self._places: dict[int, Place] = {}
        self._holders: dict[Place, list[Place]] = {}

    @classmethod
    def of(cls, call: Snapshot) -> Places:
        places = cls(call.vocabulary)
        places.names, places.wanted = call.names, call.wanted
        places.add_call(call.function, call.args, call.kwargs)
        return places

    def _hold(self, place: Place, key: Any) -> Place:
        self._holder.parts[key] = place
        self._holders.setdefault(place, []).append(self._holder)
        return place

    def _new(self, value: Any, key: Any, kind: Kind = CONSTANT) -> Place:
        return self._hold(Place(value, kind, (*self._holder.path, key)), key)

    def add_float(self, value: Any, key: Any) -> None:
        super().add_float(value, key)
        self.float_places.append(self._new(value, key))

    def add_array(self, value: Any, key: Any, is_argument: bool, weak: bool = False) -> None:
        super().add_array(value, key, is_argument, weak)
        self.array_places.append(self._new(value, key))

    def add_constant(self, value: Any, key: Any) -> None:
        super().add_constant(value, key)
        self.constant_places.append(self._new(value, key))

    def add_again(self, identity: int, key: Any) -> None:
        super().add_again(identity, key)
        self._hold(self._places[identity], key)

    def add_parts(self, value: Any, kind: Kind, key: Any, parts: Parts, identity: Any) -> None:
        outer, self._holder = self._holder, self._new(value, key, kind)
        self._places[identity] = self._holder
        super().add_parts(value, kind, key, parts, identity)
        self._holder = outer

    def fixed(self) -> set[Place]:
        """Those that code can reach with no copy in between: from a class, or by an import."""
        found = [
            part
            for place in self._places.values()
            for key, part in place.parts.items()
            if not place.kind.can_copy or (isinstance(key, tuple) and key[0] == "import")
        ]
        return _closure(found, lambda place: place.parts.values())

    def watch_only_fixed(self) -> None:
        """Let `is_current` look only at what a copy shares with its original."""
        fixed = self.fixed()
        shared = {k for k, p in self._places.items() if p in fixed or not p.kind.can_copy}
        self.watch(shared.__contains__)

    def call_with(self, new: Mapping[Place, Any]) -> tuple[Any, list[Any], dict[str, Any]]:
        """The function and its arguments, with `new` values in places that are not fixed."""
        copies = _Copies(new, _closure(new, lambda p: self._holders.get(p, ())), self.wanted)
        args = [copies.part(self.root, place, value) for place, value in enumerate(self.args)]
        kwargs = {name: copies.part(self.root, name, value) for name, value in self.kwargs.items()}
        return copies.part(self.root, None, self.function), args, kwargs

    def frozen(self) -> Any:
        """A copy of the function that later changes do not reach, except in fixed places."""
        fixed = self.fixed()
        arrays = {place: place.value.copy() for place in self.constant_places}
        mutable = {p for p in self._places.values() if p.kind.can_copy and p not in fixed}
        copies = _Copies(arrays, mutable, self.wanted, every_part=True)
        return copies.part(self.root, None, self.function)


class _Copies:
    def __init__(
        self, new: Mapping[Place, Any], copied: set[Place], names: Names, every_part: bool = False
    ) -> None:
        self._done, self._copied, self._names, self._every_part = (
            dict(new),
            copied,
            names,
            every_part,
        )

    def part(self, holder: Place, key: Any, value: Any) -> Any:
        """What takes the place of `value`, which `holder` has under `key`."""
        place = holder.parts.get(key)
        if place is None or place in self._done or place not in self._copied:
            return self._done.get(place, value)  # type: ignore[arg-type]
        parts = place.kind.parts(value, self._names)
        keys = set(parts) - {"__class__"} if self._every_part else set()
        keys |= {name for name, part in place.parts.items() if part in self._copied}
        changes = ((k, self.part(place, k, part)) for k, part in parts.items() if k in keys)
        keep = functools.partial(self._done.setdefault, place)
        return keep(place.kind.copy(value, keys, changes, keep))


def _closure(start: Iterable[Place], neighbours: Any) -> set[Place]:
    queue = list(start)
    found = set(queue)
    for place in queue:
        fresh = [other for other in neighbours(place) if other not in found]
        found.update(fresh)
        queue += fresh
    return found
