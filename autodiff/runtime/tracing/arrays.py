"""Telling the arrays of each library from one another, and from other values."""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from te.core import dtypes
from te.ir.expr import Operators


class Weak(NamedTuple):
    """An array that stands for a NumPy scalar, which a framework has converted."""

    array: Any


_families: dict[type, str | None] = {}
_MOST_TYPES = 1024


def family_of(value: Any) -> str | None:
    """The library whose array `value` is, or None if it is no array."""
    try:
        return _families[type(value)]
    except KeyError:
        if len(_families) >= _MOST_TYPES:
            _families.clear()
        return _families.setdefault(type(value), _find_family(value))


def _find_family(value: Any) -> str | None:
    if hasattr(type(value), "__te_function__"):
        return "autodiff"
    if isinstance(value, Operators):
        return "te"
    for library, name in (("torch", "Tensor"), ("jax", "Array")):
        if isinstance(value, getattr(sys.modules.get(library), name, ())):
            return library
    return "numpy" if hasattr(type(value), "__array__") and not isinstance(value, str) else None


def takes_gradient(array: Any) -> bool:
    """Whether its library would notice, by a missing derivative, that its values were read."""
    family = family_of(array)
    if family == "torch":
        torch = sys.modules["torch"]
        is_dual = torch.autograd.forward_ad.unpack_dual(array).tangent is not None
        is_wrapped = not torch._C._has_storage(array)
        return bool(is_dual or is_wrapped or (array.requires_grad and torch.is_grad_enabled()))
    if family == "jax":
        return isinstance(array, sys.modules["jax"].core.Tracer)
    return family == "autodiff" and is_inexact(array)


def is_inexact(array: Any) -> bool:
    """Whether an array of any library holds floats or complex numbers."""
    return dtypes.is_inexact(_name_of(array.dtype))


def is_complex(array: Any) -> bool:
    return dtypes.is_complex(_name_of(array.dtype))


def require_unmasked(value: Any) -> None:
    if hasattr(value, "_mask") and np.ma.is_masked(value):
        raise TypeError("tegrad has no masked arrays. Pass the data and the mask as two arrays.")


def supported_dtype(dtype: Any, role: str) -> str:
    """The name of a dtype of NumPy, PyTorch or JAX."""
    if (name := _name_of(dtype)) not in dtypes.TABLE:
        raise TypeError(
            f"{role} is {name}, which tegrad lacks. "
            f"Convert it to one of: {', '.join(dtypes.TABLE)}."
        )
    return name


@functools.lru_cache(maxsize=64)
def _name_of(dtype: Any) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
