"""How operators take their arguments, and refuse the wrong ones."""

import functools
import inspect
import numbers
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from te.core import dtypes
from te.frontend.define import compute, constant_tensor
from te.frontend.dispatch import dispatched
from te.ir.expr import Expr, Scalar
from te.ir.size_guards import matching_shapes
from te.ir.tensor import Tensor
from te.ops.indexing import Size, as_size, is_below

Function = TypeVar("Function", bound=Callable[..., Any])
Axes = int | Sequence[int] | None

# What NumPy, PyTorch or Relay call the same parameters.
_OTHER_SPELLINGS = {
    "dim": "axis",
    "keepdim": "keepdims",
    "min": "a_min",
    "max": "a_max",
    "p": "rate",
    "scale_factor": "scale",
    "method": "mode",
}


def operator(function: Function) -> Function:
    """Let other kinds of array intercept it, and let its `Tensor` parameters take arrays."""
    parameters = inspect.signature(function).parameters
    positional = [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]

    def converted(name: str, value: Any) -> Any:
        kind = parameters[name].annotation if name in parameters else None
        if kind is Tensor or (kind == Tensor | None and value is not None):
            return as_tensor(value, f"The {name} of {function.__name__}")
        return value

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for alias, name in _OTHER_SPELLINGS.items():
            if alias in kwargs and name in parameters and name not in kwargs:
                kwargs[name] = kwargs.pop(alias)
        named = (*map(converted, positional, args), *args[len(positional) :])
        with matching_shapes():
            return function(*named, **{key: converted(key, value) for key, value in kwargs.items()})

    return cast(Function, dispatched(wrapper))


def at_least_float32(function: Function) -> Function:
    """Store an operator's intermediate tensors in float32 or wider, and round only its results."""

    def widened(value: Any) -> Any:
        is_half = isinstance(value, Tensor) and value.dtype == "float16"
        return value.astype("float32") if is_half else value

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = function(*map(widened, args), **{k: widened(v) for k, v in kwargs.items()})
        types = {x.dtype for x in (*args, *kwargs.values()) if isinstance(x, Tensor)}
        if types.intersection(dtypes.FLOATS) != {"float16"}:
            return result
        if isinstance(result, Tensor):
            return result.astype("float16")
        return tuple(tensor.astype("float16") for tensor in result)

    return cast(Function, wrapper)


def as_tensor(value: Any, role: str) -> Tensor:
    if isinstance(value, Tensor):
        value.require_fixed_length()
        return value
    if isinstance(value, Expr) and any(var.data.role != "time" for var in value.node.free):
        raise TypeError(
            f"{role} is the element `{value}`, but te.ops works on whole tensors. "
            "On elements, use te's own functions, such as te.min, te.max and te.if_then_else."
        )
    if isinstance(value, Expr | Scalar) and not isinstance(value, np.generic):
        return cast(Tensor, compute((), lambda: value, "scalar"))
    if isinstance(value, np.ndarray | np.generic | list | tuple | range):
        items = value if isinstance(value, list | tuple) else ()
        if any(isinstance(item, Tensor | Expr) for item in items):
            raise TypeError(f"{role} must be one tensor, not a list of them. Join with ops.stack.")
        return constant_tensor(value, value.dtype if isinstance(value, np.generic) else None)
    raise TypeError(f"{role} must be a tensor, an array or a number, but is {value!r:.60}.")


def as_float(x: Tensor) -> Tensor:
    return x if dtypes.is_float(x.dtype) else x.astype("float32")


def as_integer(value: Any, role: str, least: int | None = None) -> int:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{role} must be a fixed integer, but is {value!r:.60}.")
    if least is not None and int(value) < least:
        raise ValueError(f"{role} must be at least {least}, but is {value}.")
    return int(value)


def as_extent(value: Any, role: str, least: int = 0) -> Size:
    """An integer, or an expression in sizes."""
    size = as_size(value, role)
    if is_below(size, least):
        raise ValueError(f"{role} must be at least {least}, but is {size}.")
    return size


def is_sequence(value: Any) -> bool:
    return (
        value.ndim > 0 if isinstance(value, np.ndarray) else isinstance(value, list | tuple | range)
    )


def as_list(value: Any) -> list[Any]:
    """The items of a sequence, or one value alone."""
    return list(value) if is_sequence(value) else [value]


def as_pair(value: Any, role: str) -> tuple[Any, Any]:
    """For height and width."""
    items = as_list(value)
    if len(items) not in (1, 2):
        raise ValueError(f"{role} must be one value or (height, width), but is {value!r:.60}.")
    return items[0], items[-1]


def axis_of(x: Tensor, axis: Any, new_axes: int = 0) -> int:
    """`axis`, counted from the front, in `x` with `new_axes` more."""
    rank, axis = x.ndim + new_axes, as_integer(axis, f"An axis of {x.name}")
    if not -rank <= axis < rank:
        cure = f" Use one from {-rank} to {rank - 1}." if rank else ""
        raise ValueError(f"{x.name} has shape {x.shape}, so axis {axis} is out of range.{cure}")
    return int(axis % rank)


def axes_of(x: Tensor, axes: Axes, new_axes: int = 0) -> list[int]:
    """One axis or several, or all of them for None."""
    if axes is None:
        return list(range(x.ndim))
    found = [axis_of(x, axis, new_axes) for axis in as_list(axes)]
    if len(set(found)) < len(found):
        raise ValueError(f"{axes} names an axis of {x.name} twice.")
    return found


def require_choice(value: Any, role: str, choices: Collection[Any]) -> None:
    if not any(value == choice for choice in choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{role} cannot be {value!r:.60}. Use one of: {listed}.")


def require_rank(x: Tensor, role: str, *axes: str) -> None:
    if x.ndim != len(axes):
        raise ValueError(f"{role} must have axes ({', '.join(axes)}), but {x.name} is {x.shape}.")


def require_shape(x: Tensor, role: str, shape: Sequence[Size]) -> None:
    if x.shape != tuple(shape):
        raise ValueError(f"{role} must have shape {tuple(shape)}, but {x.name} is {x.shape}.")


def require_integers(x: Tensor, role: str) -> None:
    if x.dtype not in dtypes.INTEGERS:
        raise TypeError(
            f"{role} must be integers, but {x.name} is {x.dtype}. Convert with .astype('int64')."
        )
