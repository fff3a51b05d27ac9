"""Facts about a class that decide how its objects are searched for state."""

import functools
import numbers
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

from autodiff.runtime.tracing.bytecode import is_pure

Function = TypeVar("Function", bound=Callable[..., Any])

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# Python calls special methods unnamed. These few have no bearing on what a function computes.
_IDLE_METHODS = frozenset(
    """__repr__ __del__ __reduce__ __reduce_ex__ __getstate__ __setstate__ __init_subclass__
    __annotate__ __annotate_func__ __replace__ __setattr__ __delattr__ __hash__ __deepcopy__
    """.split()  # noqa: SIM905
)
_NOT_METHODS = ("__dict__", "__weakref__", "__annotate_func__")
_CONSTRUCTORS = frozenset(("__new__", "__init__", "__post_init__"))


def remembered(function: Function) -> Function:
    return cast(Function, functools.lru_cache(maxsize=1024)(function))


def is_python_class(kind: type) -> bool:
    is_heap = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return is_heap and not isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


def is_foreign(module: Any) -> bool:
    """Whether it is of a library whose code is not worth searching for state."""
    top = str(module).partition(".")[0]
    return top in sys.stdlib_module_names or top in ("torch", "jax", "numpy")


def is_from_library(kind: type) -> bool:
    """A class that a factory made for its caller may name the factory's module as its own."""
    is_there = vars(sys.modules.get(kind.__module__, sys)).get(kind.__name__) is kind
    return is_there and (is_pure(kind) or is_foreign(kind.__module__))


@remembered
def own_bases(kind: type) -> list[type]:
    """Those whose methods may read state other than their object's."""
    return [base for base in kind.__mro__ if is_python_class(base) and not is_from_library(base)]


@remembered
def special_methods(kind: type) -> list[str]:
    return [
        name
        for name, member in vars(kind).items()
        if name.startswith("__") and isinstance(member, types.FunctionType | staticmethod)
        if name not in _IDLE_METHODS
    ]


@remembered
def is_settings(kind: type) -> bool:
    members = (item for name, item in vars(kind).items() if name not in _NOT_METHODS)
    is_alone = type(kind) is type and kind.__bases__ == (object,)
    return is_alone and not any(hasattr(member, "__get__") for member in members)


def is_constructor(key: Any) -> bool:
    """Whether this part of a class is run only by code that calls the class."""
    return key[1] in _CONSTRUCTORS


@remembered
def is_number(kind: type) -> bool:
    return issubclass(kind, numbers.Number)


@remembered
def layout(kind: type) -> tuple[list[str], bool, bool]:
    """Its slots, whether it has members to look at, and whether a library reads its attributes."""
    members = [item for base in kind.__mro__ for item in vars(base).items()]
    slots = [name for name, member in members if isinstance(member, types.MemberDescriptorType)]
    libraries = [base for base in kind.__mro__ if is_python_class(base) and is_from_library(base)]
    idle = ("abc", "typing", "torch.nn.modules.module")
    is_read = any(base.__module__ not in idle for base in libraries)
    return [name for name in slots if not name.startswith("__")], bool(own_bases(kind)), is_read
