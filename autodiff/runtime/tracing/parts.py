"""The parts of each kind of Python object: how to list them, and to copy it with other parts."""

import collections
import copy
import datetime
import enum
import functools
import operator
import pathlib
import re
import sys
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from autodiff.runtime.tracing.bytecode import is_pure, is_pure_module, reads_of
from autodiff.runtime.tracing.classes import (
    is_foreign,
    is_from_library,
    is_python_class,
    is_settings,
    layout,
    own_bases,
    remembered,
    special_methods,
)

Parts = dict[Any, Any]
Probe = Callable[[], Any]
Names = frozenset[str] | None  # the attributes that matter, or None for all
Changes = Iterator[tuple[Any, Any]]  # each new part under its key, made only when it is reached

_IMMUTABLE = (
    *(str, bytes, int, range, np.dtype, np.finfo, np.iinfo, pathlib.PurePath),
    *(re.Pattern, datetime.date, datetime.timedelta, types.EllipsisType, types.CodeType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.GenericAlias, types.UnionType, np.ufunc),
)
_ABSENT, _CONTENTS = object(), operator.attrgetter("cell_contents")
_TORCH_STORES = ("_parameters", "_buffers", "_modules")


class Kind:
    """As it stands, it is that of an object that never changes and is told apart by `==`."""

    can_copy = True

    def tag(self, value: Any) -> Any:
        """What, besides its parts, sets it apart from others."""
        return type(value), value

    def parts(self, value: Any, names: Names) -> Parts:
        return {}

    def is_opaque(self, value: Any) -> bool:
        """Whether it has state that its parts do not show."""
        return False

    def probes(self, value: Any, names: Names) -> list[Probe]:
        """Calls that keep giving the very same results for as long as its parts stay the same."""
        before = self.parts(value, names)

        def is_same() -> bool:
            now = self.parts(value, names)
            return [*now] == [*before] and all(map(operator.is_, now.values(), before.values()))

        return [is_same]

    def copy(self, value: Any, keys: set[Any], changes: Changes, early: Callable[..., Any]) -> Any:
        """A copy with new parts under `keys`. One that may be in a cycle goes to `early` first."""
        return value


class _Opaque(Kind):
    def tag(self, value: Any) -> Any:
        return type(value)

    def is_opaque(self, value: Any) -> bool:
        return True


class _Sequence(Kind):
    def tag(self, value: Any) -> Any:
        return type(value)

    def parts(self, value: Any, names: Names) -> Parts:
        parts: Parts = dict(enumerate(value))
        return parts if type(value) in (tuple, list) else parts | _attributes(value, names)

    def copy(self, value: Any, keys: set[Any], changes: Changes, early: Callable[..., Any]) -> Any:
        if isinstance(value, tuple):
            new = dict(changes)
            items = [new.pop(place, item) for place, item in enumerate(value)]
            return _set_all(tuple.__new__(type(value), items), iter(new.items()))
        return _set_all(early(copy.copy(value)), changes)


class _Mapping(_Sequence):
    def tag(self, value: Any) -> Any:
        return type(value), *[key if type(key) is str else repr(key) for key in value]

    def is_opaque(self, value: Any) -> bool:
        return not all(map(_is_plain, value))

    def parts(self, value: Any, names: Names) -> Parts:
        parts = {(key,): item for key, item in value.items()}
        return parts if type(value) is dict else parts | _attributes(value, names)


class _Set(_Sequence):
    can_copy = False


class _Object(Kind):
    def tag(self, value: Any) -> Any:
        return type(value)

    def parts(self, value: Any, names: Names) -> Parts:
        return _attributes(value, names)

    def probes(self, value: Any, names: Names) -> list[Probe]:
        slots, _, is_read_by_library = layout(type(value))
        if names is None or slots or is_read_by_library or not hasattr(value, "__dict__"):
            return super().probes(value, names)
        probes: list[Probe] = [partial(type, value), partial(vars, value)]
        probes += _lookups(vars(value), names)
        for store in _TORCH_STORES if self is TORCH_MODULE else ():
            probes += partial(vars(value).get, store), *_lookups(vars(value).get(store, {}), names)
        return probes

    def copy(self, value: Any, keys: set[Any], changes: Changes, early: Callable[..., Any]) -> Any:
        is_namespace = isinstance(value, types.SimpleNamespace)
        twin = early((types.SimpleNamespace if is_namespace else object).__new__(type(value)))
        getattr(twin, "__dict__", {}).update(getattr(value, "__dict__", {}))
        return _set_all(_set_all(twin, iter(_slots(value).items())), changes)


class _TorchModule(_Object):
    """It keeps tensors and submodules in dicts of its own. PyTorch's layers may read any."""

    def parts(self, value: Any, names: Names) -> Parts:
        names = None if layout(type(value))[2] else names
        parts = _attributes(value, names)
        for store in _TORCH_STORES:
            parts.pop(store, None)
            if members := vars(value).get(store):
                parts |= _named(members, names)
        return parts

    def copy(self, value: Any, keys: set[Any], changes: Changes, early: Callable[..., Any]) -> Any:
        members = vars(twin := super().copy(value, keys, changes, early))
        for store in _TORCH_STORES:
            members[store] = {name: members.pop(name, old) for name, old in members[store].items()}
        return twin


class _Module(Kind):
    def tag(self, value: Any) -> Any:
        return value

    def probes(self, value: Any, names: Names) -> list[Probe]:
        return super().probes(value, names) if names is None else _lookups(vars(value), names)

    def parts(self, value: Any, names: Names) -> Parts:
        return _named(vars(value), names)

    def is_opaque(self, value: Any) -> bool:
        is_known = is_pure_module(value.__name__) or value.__name__ == "torch"  # it only imports
        return "__getattr__" in vars(value) and not is_known

    def copy(self, value: Any, keys: set[Any], changes: Changes, early: Callable[..., Any]) -> Any:
        twin = early(types.ModuleType(value.__name__))
        vars(twin).update(vars(value))
        return _set_all(twin, changes)


class _Class(Kind):
    can_copy = False

    def parts(self, value: Any, names: Names) -> Parts:
        parts: Parts = {"__class__": type(value)} if own_bases(type(value)) else {}
        for place, base in enumerate(own_bases(value)):
            members = vars(base)
            for name in special_methods(base):
                parts[place, name] = members.get(name)
            for name, member in _named(members, names).items():
                if not name.startswith("__") and name != "_abc_impl":
                    parts[place, name] = member
        return parts

    def probes(self, value: Any, names: Names) -> list[Probe]:
        if names is None:
            return super().probes(value, names)
        wanted = [(vars(base), names.union(special_methods(base))) for base in own_bases(value)]
        return [probe for members, keys in wanted for probe in _lookups(members, keys)]


class _Settings(_Class):
    """A class with no methods, for which a subclass can stand in."""

    can_copy = True

    def copy(self, value: Any, keys: set[Any], changes: Changes, early: Callable[..., Any]) -> Any:
        twin = early(type(value.__name__, (value,), {"__slots__": ()}))
        for (_, name), part in changes:
            setattr(twin, name, part)
        return twin


class _Member(Kind):
    """Of an enumeration."""

    can_copy = False

    def parts(self, value: Any, names: Names) -> Parts:
        return {"__class__": type(value)} if own_bases(type(value)) else {}


class _Function(Kind):
    def tag(self, value: Any) -> Any:
        return value.__code__

    def parts(self, value: Any, names: Names) -> Parts:
        parts: Parts = {}
        if value.__closure__:
            for name, cell in zip(value.__code__.co_freevars, value.__closure__, strict=True):
                try:
                    parts[name] = cell.cell_contents
                except ValueError:  # not yet assigned
                    continue
        scope, reads = value.__globals__, reads_of(value.__code__)
        for name in reads.globals:
            if name in scope:
                parts["global", name] = scope[name]
        for name in reads.imports:
            for module in (name.partition(".")[0], name):
                parts["import", module] = sys.modules.get(module)
        if value.__defaults__:
            parts["__defaults__"] = value.__defaults__
        if value.__kwdefaults__:
            parts["__kwdefaults__"] = value.__kwdefaults__
        if value.__dict__:
            parts["__dict__"] = value.__dict__
        return parts

    def is_opaque(self, value: Any) -> bool:
        reads = reads_of(value.__code__)  # a relative import is not found by its name
        return reads.is_impure or not all(name in sys.modules for name in reads.imports)

    def probes(self, value: Any, names: Names) -> list[Probe]:
        reads = reads_of(value.__code__)
        is_assigned = self.parts(value, names).keys() >= set(value.__code__.co_freevars)
        if reads.imports or not is_assigned:
            return super().probes(value, names)
        return [
            *(
                partial(getattr, value, name)
                for name in ("__code__", "__defaults__", "__kwdefaults__")
            ),
            partial(bool, value.__dict__),
            *(partial(_CONTENTS, cell) for cell in value.__closure__ or ()),
            *_lookups(value.__globals__, frozenset(reads.globals)),
        ]

    def copy(self, value: Any, keys: set[Any], changes: Changes, early: Callable[..., Any]) -> Any:
        # What is not replaced stays shared, so that the function can still assign to it.
        shared = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        cells = {name: types.CellType() if name in keys else cell for name, cell in shared}
        scope = value.__globals__
        scope = dict(scope) if any(isinstance(key, tuple) for key in keys) else scope
        twin = types.FunctionType(
            value.__code__, scope, value.__name__, value.__defaults__, tuple(cells.values())
        )
        twin.__kwdefaults__, twin.__dict__ = value.__kwdefaults__, value.__dict__
        early(twin)
        for key, part in changes:
            if key in cells:
                cells[key].cell_contents = part
            elif isinstance(key, tuple):
                scope[key[1]] = part
            else:
                setattr(twin, key, part)
        return twin


class _Builtin(Kind):
    def parts(self, value: Any, names: Names) -> Parts:
        return {} if _is_unbound(value) else {"__self__": value.__self__}

    def tag(self, value: Any) -> Any:
        return value if _is_unbound(value) else value.__qualname__

    def is_opaque(self, value: Any) -> bool:
        return _is_unbound(value) and not is_pure(value)

    def copy(self, value: Any, keys: set[Any], changes: Changes, early: Callable[..., Any]) -> Any:
        return getattr(dict(changes)["__self__"], value.__name__) if keys else value


class _Record(Kind):
    """One that `make` builds from its fields."""

    def __init__(self, make: Callable[..., Any], *fields: str) -> None:
        self._make, self._fields = make, fields

    def tag(self, value: Any) -> Any:
        return type(value)

    def parts(self, value: Any, names: Names) -> Parts:
        return {field: getattr(value, field) for field in self._fields}

    def copy(self, value: Any, keys: set[Any], changes: Changes, early: Callable[..., Any]) -> Any:
        return self._make(*(self.parts(value, None) | dict(changes)).values())


CONSTANT, OPAQUE, FUNCTION, CLASS = Kind(), _Opaque(), _Function(), _Class()
SEQUENCE, MAPPING, SET, TORCH_MODULE = _Sequence(), _Mapping(), _Set(), _TorchModule()
_OBJECT, _MODULE, _SETTINGS = _Object(), _Module(), _Settings()
_CACHED: Any = type(functools.cache(len))
_KINDS: dict[Any, Kind] = {
    enum.Enum: _Member(),
    _IMMUTABLE: CONSTANT,
    types.FunctionType: FUNCTION,
    types.ModuleType: _MODULE,
    type: CLASS,
    (tuple, list, collections.deque): SEQUENCE,
    dict: MAPPING,
    (set, frozenset): SET,
    types.SimpleNamespace: _OBJECT,
    types.BuiltinFunctionType: _Builtin(),
    types.MethodType: _Record(types.MethodType, "__func__", "__self__"),
    partial: _Record(
        lambda f, args, kwargs: partial(f, *args, **kwargs), "func", "args", "keywords"
    ),
    slice: _Record(slice, "start", "stop", "step"),
    property: _Record(property, "fget"),
    staticmethod: _Record(staticmethod, "__func__"),
    classmethod: _Record(classmethod, "__func__"),
    functools.cached_property: _Record(functools.cached_property, "func"),
    _CACHED: _Record(functools.cache, "__wrapped__"),
}


def register(kind: type, make: Callable[..., Any], *fields: str) -> None:
    """Say that only `fields` matter in objects of a class, and that `make` takes them."""
    _KINDS[kind] = _Record(make, *fields)


def kind_of(value: Any) -> Kind:
    kind = _kind_of_type(type(value))
    if kind is _OBJECT:
        return kind
    if kind is FUNCTION:
        home = value.__globals__.get("__name__")
        is_exported = is_foreign(home) and is_foreign(value.__module__)  # under a shorter name
        if home == value.__module__ or is_exported or is_pure_module(value.__module__):
            return _kind_in_module(home, is_pure(value)) or kind
        return kind
    if kind is _MODULE:  # NumPy's are searched, for its random numbers and its files
        is_library = is_pure_module(value.__name__) and "numpy" not in value.__name__
        return CONSTANT if is_library else kind
    if kind is CLASS and type(value).__module__.startswith("jax.") and hasattr(value, "dtype"):
        return CONSTANT  # such as jnp.float32
    if kind is CLASS and value not in own_bases(value):
        return CONSTANT if is_pure(value) else OPAQUE
    if kind is CLASS and is_settings(value):
        return _SETTINGS
    if kind is OPAQUE and callable(value) and is_pure(value) and hasattr(value, "__wrapped__"):
        return CONSTANT
    return kind


@remembered
def _kind_in_module(home: Any, pure: bool) -> Kind | None:
    if is_pure_module(home):
        return CONSTANT if pure else OPAQUE
    return OPAQUE if is_foreign(home) else None


def _is_plain(key: Any) -> bool:
    if type(key) in (str, int, float, bool, type(None)):
        return True
    if type(key) is tuple:
        return all(map(_is_plain, key))
    return isinstance(key, enum.Enum) or kind_of(key) is CONSTANT


def hashes_its_keys(value: Any) -> bool:
    return isinstance(value, _CACHED)


@remembered
def _kind_of_type(kind: type) -> Kind:
    for bases, found in _KINDS.items():
        if issubclass(kind, bases):
            return found
    if torch := sys.modules.get("torch"):
        if issubclass(kind, torch.nn.Module):
            return TORCH_MODULE
        if issubclass(kind, torch.dtype | torch.device):
            return CONSTANT
    if kind.__module__ in ("logging", "typing") or kind.__name__ == "_tuplegetter":
        return CONSTANT
    if (kind.__module__, kind.__name__) == ("argparse", "Namespace"):
        return _OBJECT
    for base in kind.__mro__[:-1]:
        if not is_python_class(base) or (is_from_library(base) and not is_pure(base)):
            return OPAQUE
    return _OBJECT


def _is_unbound(builtin: Any) -> bool:
    return isinstance(builtin.__self__, types.ModuleType | None)


def _lookups(members: Any, names: frozenset[str]) -> list[Probe]:
    """Probes for which of `names` are among `members`, and for what they are there."""
    present: list[Probe] = [partial(members.get, k, _ABSENT) for k in names if k in members]
    absent = names.difference(members)
    return [*present, partial(members.keys().isdisjoint, absent)] if absent else present


def _named(members: Any, names: Names) -> Parts:
    if names is None:
        return dict(members)
    if len(members) > len(names):
        return {name: members[name] for name in names if name in members}
    return {name: member for name, member in members.items() if name in names}


def _slots(value: Any) -> Parts:
    return {name: getattr(value, name) for name in layout(type(value))[0] if hasattr(value, name)}


def _attributes(value: Any, names: Names) -> Parts:
    slots, has_members, is_read_by_library = layout(type(value))
    members = getattr(value, "__dict__", {})
    parts = _named(
        members | _slots(value) if slots else members, None if is_read_by_library else names
    )
    if has_members:
        parts["__class__"] = type(value)
    return parts


def _set_all(target: Any, changes: Changes) -> Any:
    for key, part in changes:
        if not isinstance(key, str):
            target[key[0] if isinstance(key, tuple) else key] = part
        elif key == "__class__" or key in layout(type(target))[0]:
            object.__setattr__(target, key, part)
        else:
            vars(target)[key] = part
    return target
