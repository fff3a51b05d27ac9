"""Split the arguments of a call into its arrays and a hashable structure of all the rest."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from te.core import dtypes
from te.ir.expr import Operators

Structure = tuple[Any, ...]
Arguments = tuple[list[Any], dict[str, Any]]
_ARRAY: Structure = ("array",)
_SCALAR: Structure = ("scalar",)  # one of NumPy's floats
_families: dict[type, str | None] = {}


def family_of(value: Any) -> str | None:
    """The library whose array `value` is, or None if it is no array."""
    kind = type(value)
    if kind not in _families:
        _families[kind] = _find_family(value)
    return _families[kind]


def _find_family(value: Any) -> str | None:
    if hasattr(type(value), "__te_function__"):
        return "autodiff"
    if isinstance(value, Operators):
        return "te"
    for library, name in (("torch", "Tensor"), ("jax", "Array")):
        if isinstance(value, getattr(sys.modules.get(library), name, ())):
            return library
    return "numpy" if hasattr(type(value), "__array__") and not isinstance(value, str) else None


def flatten(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Structure, list[Any]]:
    arrays: list[Any] = []
    positional = tuple([_describe(value, arrays) for value in args])
    named = tuple([(name, _describe(value, arrays)) for name, value in kwargs.items()])
    return (positional, named), arrays


def _describe(value: Any, arrays: list[Any]) -> Structure:
    if family_of(value):
        arrays.append(value)
        return _SCALAR if isinstance(value, np.floating) else _ARRAY
    if isinstance(value, tuple | list):
        return ("sequence", type(value), *[_describe(item, arrays) for item in value])
    if isinstance(value, dict):
        return ("dict", *[(key, _describe(item, arrays)) for key, item in value.items()])
    if isinstance(value, float):
        return "float", value.hex()  # 0.0 == -0.0, and NaN differs from itself
    if isinstance(value, slice):
        return "slice", value.start, value.stop, value.step
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"A custom op takes arrays, and constants that can be hashed, but got {value!r:.80}. "
            "Pass it as numbers, strings and tuples."
        ) from None
    return "constant", type(value), value


def unflatten(structure: Structure, arrays: Sequence[Any]) -> Arguments:
    remaining = iter(arrays)
    return _arguments(structure, lambda _: next(remaining))


def te_arguments(structure: Structure, tensors: Sequence[Any]) -> Arguments:
    """`unflatten`, where a NumPy scalar never widens the floats that come with it."""
    kinds: list[Structure] = []
    _arguments(structure, kinds.append)
    pairs, size = list(zip(tensors, kinds, strict=True)), dtypes.ITEM_SIZE
    floats = [t.dtype for t, kind in pairs if kind == _ARRAY and dtypes.is_float(t.dtype)]
    widest = max(floats, key=size.__getitem__, default="float64")
    return unflatten(
        structure,
        [
            t.astype(widest) if k == _SCALAR and size[t.dtype] > size[widest] else t
            for t, k in pairs
        ],
    )


def _arguments(structure: Structure, take: Callable[[Structure], Any]) -> Arguments:
    positional, named = structure
    args = [_rebuild(part, take) for part in positional]
    return args, {name: _rebuild(part, take) for name, part in named}


def _rebuild(part: Structure, take: Callable[[Structure], Any]) -> Any:
    match part:
        case ("array" | "scalar",):
            return take(part)
        case ("sequence", kind, *items):
            values = [_rebuild(item, take) for item in items]
            return kind(*values) if hasattr(kind, "_fields") else kind(values)
        case ("dict", *items):
            return {key: _rebuild(item, take) for key, item in items}
        case ("float", text):
            return float.fromhex(text)
        case ("slice", *bounds):
            return slice(*bounds)
    return part[2]


def parameters_of(function: Callable[..., Any], structure: Structure, count: int) -> list[str]:
    """For each array, the name of the parameter of `function` that it is passed in."""
    args, kwargs = unflatten(structure, [np.array(place) for place in range(count)])
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name_of(function)}(): {error}.") from None
    names = [""] * count
    for name, value in bound.arguments.items():
        for place in flatten([value], {})[1]:
            names[place] = name
    return names


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "op")


def supported_dtype(dtype: Any, role: str) -> str:
    """The name of a dtype of NumPy, PyTorch or JAX."""
    name = dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
    if name not in dtypes.ALL:
        raise TypeError(
            f"{role} is {name}, which tegrad lacks. Convert it to one of: {', '.join(dtypes.ALL)}."
        )
    return name
