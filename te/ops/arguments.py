"""How operators take their arguments, and refuse the wrong ones."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from te.core import dtypes
from te.frontend.broadcasting import elementwise
from te.frontend.define import compute, constant_tensor
from te.frontend.dispatch import dispatched
from te.frontend.local_tensors import LocalTensor, as_local
from te.ir.expr import Expr, Scalar, as_expr, describe_foreign, select
from te.ir.expr import as_weak as as_weak
from te.ir.size_guards import is_matching_shapes, matching_shapes
from te.ir.tensor import Tensor
from te.ops.complex_operands import complex_form
from te.ops.indexing import Size, as_size, is_below

Function = TypeVar("Function", bound=Callable[..., Any])
Axes = int | Sequence[int] | None

SPATIAL_AXES = ("depth", "height", "width")

# What NumPy, PyTorch or Relay call the same parameters.
_OTHER_SPELLINGS = {
    "input": "x",
    "dim": "axis",
    "dims": "axis",
    "dimension": "axis",
    "ddof": "correction",
    "keepdim": "keepdims",
    "min": "a_min",
    "max": "a_max",
    "p": "rate",
    "scale_factor": "scale",
    "method": "mode",
}


def operator(function: Function) -> Function:
    """Let other kinds of array intercept it, and take each argument as its annotation says.

    A `Tensor` parameter takes arrays and lists too, and a `bool` one takes only a flag.
    """
    parameters = inspect.signature(function).parameters
    positional = [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    tensors = {name for name, p in parameters.items() if p.annotation in (Tensor, Tensor | None)}
    aliases = [
        (alias, name)
        for alias, name in _OTHER_SPELLINGS.items()
        if name in parameters and alias not in parameters
    ]

    def converted(name: str, value: Any) -> Any:
        kind = parameters[name].annotation if name in parameters else None
        if kind is Tensor or (name in tensors and value is not None):
            return as_tensor(value, f"The {name} of {function.__name__}")
        if kind in (bool, bool | None) and not _is_flag(value):
            raise TypeError(
                f"The {name} of {function.__name__} must be True or False, but is {value!r:.60}. "
                f"Its positional arguments are ({', '.join(positional)})."
            )
        return value

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for alias, name in aliases:
            if alias in kwargs and name not in kwargs:
                kwargs[name] = kwargs.pop(alias)
        if kwargs.pop("inplace", False):
            raise ValueError(f"{function.__name__} cannot work in place. Use its result instead.")
        args = (*map(converted, positional, args), *args[len(positional) :])
        kwargs = {key: converted(key, value) for key, value in kwargs.items()}
        given = dict(zip(positional, args, strict=False)) | kwargs
        is_outermost = not is_matching_shapes()
        with matching_shapes():
            result = complex_form(function, given.values())(*args, **kwargs)
            if isinstance(result, LocalTensor) and not result.ndim and is_outermost:
                return result.element()
            weak = _weak_operands([given.get(name) for name in tensors])
            if not weak or names_dtype(given.get("dtype")) or not _has_strong_float(result):
                return result
            # It fixed a precision that none of its operands has, so it is defined again in float64.
            result = _mapped(function, args, kwargs, lambda x: _float64(x) if x in weak else x)
        is_long = any(x.has_long_integers for x in weak)
        return each_result(result, functools.partial(_weakened, is_long=is_long))

    return cast(Function, dispatched(wrapper))


def operator_named(name: str, function: Function) -> Function:
    """One of a family of operators that share a definition."""
    function.__name__ = function.__qualname__ = name
    return operator(function)


def _is_flag(value: Any) -> bool:
    return value is None or (isinstance(value, int | np.bool_ | np.integer) and value in (0, 1))


def names_dtype(value: Any) -> bool:
    """PyTorch's reductions take a flag where NumPy's take a dtype."""
    return value is not None and not isinstance(value, bool | np.bool_)


def _mapped(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    change: Callable[[Tensor], Tensor],
) -> Any:
    """Call `function`, with `change` applied to the tensors among its arguments."""

    def changed(value: Any) -> Any:
        return change(value) if isinstance(value, Tensor) else value

    return function(*map(changed, args), **{key: changed(v) for key, v in kwargs.items()})


def each_result(result: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """`change` of one tensor, or of each in a tuple, which keeps its names."""
    if isinstance(result, Tensor):
        return change(result)
    return getattr(result, "_make", tuple)(map(change, result))


def strong_floats(values: Iterable[Any]) -> set[str]:
    dtypes_met = {x.dtype for x in values if isinstance(x, Tensor) and x.precise is None}
    return dtypes_met.intersection(dtypes.FLOATS)


def _has_strong_float(result: Any) -> bool:
    return bool(strong_floats([result] if isinstance(result, Tensor) else result))


def _weak_operands(operands: Sequence[Tensor | None]) -> set[Tensor]:
    """The weak tensors among them, unless there is a float whose precision they take."""
    if strong_floats(operands):
        return set()
    return {x for x in operands if x is not None and x.precise is not None}


def _float64(x: Tensor) -> Tensor:
    return x.astype("float64")


def _weakened(x: Tensor, is_long: bool) -> Tensor:
    if not dtypes.is_float(x.dtype):
        return x
    if is_long:
        return x.weaken(x)
    return elementwise(as_weak, x, name=x.name)


def as_element_of(x: Tensor, value: Any) -> Expr:
    """A number in the dtype of x, and weak if x is."""
    return as_expr(value).astype(x.dtype) if x.precise is None else as_weak(value)


def at_least_float32(function: Function) -> Function:
    """Store an operator's intermediate tensors in float32 or wider, and round only its results."""

    def widened(x: Tensor) -> Tensor:
        return x if dtypes.computed_as(x.dtype) == x.dtype else x.astype("float32")

    def sets_dtype(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        return names_dtype(inspect.signature(function).bind(*args, **kwargs).arguments.get("dtype"))

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = _mapped(function, args, kwargs, widened)
        given = [*strong_floats([*args, *kwargs.values()])]
        if len(given) != 1 or dtypes.computed_as(given[0]) == given[0] or sets_dtype(args, kwargs):
            return result
        return each_result(result, lambda x: x.astype(given[0]) if x.dtype == "float32" else x)

    return cast(Function, wrapper)


def as_tensor(value: Any, role: str) -> Tensor:
    if isinstance(value, Tensor):
        value.require_fixed_length()
        return value
    if isinstance(local := as_local(value), Tensor):
        return local
    if isinstance(value, Expr | Scalar) and not isinstance(value, np.generic):
        return cast(Tensor, compute((), lambda: value, "scalar"))
    if isinstance(value, np.ndarray | np.generic | list | tuple | range):
        items = value if isinstance(value, list | tuple) else ()
        if any(isinstance(item, Tensor | Expr) for item in items):
            raise TypeError(f"{role} must be one tensor, not a list of them. Join with ops.stack.")
        return constant_tensor(value, value.dtype if isinstance(value, np.generic) else None)
    if foreign := describe_foreign(value):
        raise TypeError(
            f"{role} is {foreign}, but te.ops takes te tensors. "
            "To apply an operator to it, wrap that in autodiff.custom_op."
        )
    raise TypeError(f"{role} must be a tensor, an array or a number, but is {value!r:.60}.")


def as_float(x: Tensor) -> Tensor:
    """Integers become weak floats, as they do when divided, and so keep their digits."""
    return x if dtypes.is_inexact(x.dtype) else elementwise(as_weak, x, name=x.name)


def as_number(value: Any, role: str) -> Expr:
    """A parameter that is only computed with: a number, or a rank-0 tensor that the call fills."""
    is_array = isinstance(value, Tensor | np.ndarray)
    is_number = isinstance(value, numbers.Real | Expr) and not isinstance(value, bool)
    if not (value.ndim == 0 if is_array else is_number):
        raise TypeError(f"{role} must be a number or a rank-0 tensor, but is {value!r:.60}.")
    return as_weak(value)


def as_fraction(value: Any, role: str) -> Expr:
    """A number from 0 to 1. A tensor, whose value only the call knows, gives NaN outside that."""
    number = as_number(value, role)
    if isinstance(value, Tensor | Expr):
        return select((number >= 0) & (number <= 1), number, math.nan)
    if not 0 <= value <= 1:
        raise ValueError(f"{role} must be a number from 0 to 1, but is {value!r}.")
    return number


def as_fixed_float(value: Any, role: str) -> float:
    """A parameter that decides which formula is used, or a shape."""
    if isinstance(value, Tensor | Expr | str | bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{role} must be a fixed number, but is {value!r:.60}.")
    return float(value)


def as_integer(value: Any, role: str, least: int | None = None) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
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


def for_each_axis(value: Any, rank: int, role: str) -> list[Any]:
    """One value for each of the `rank` axes of an image."""
    items = as_list(value)
    if len(items) not in (1, rank):
        listed = f" or ({', '.join(SPATIAL_AXES[-rank:])})" if rank > 1 else ""
        raise ValueError(f"{role} must be one value{listed}, but is {value!r:.60}.")
    return items * (rank // len(items))


def axis_of(x: Tensor, axis: Any, new_axes: int = 0) -> int:
    """`axis`, counted from the front, in `x` with `new_axes` more."""
    rank, axis = x.ndim + new_axes, as_integer(axis, f"An axis of {x.name}")
    if not -rank <= axis < rank:
        cure = f" Use one from {-rank} to {rank - 1}." if rank else ""
        raise ValueError(f"{x.name} has shape {x.shape}, so axis {axis} is out of range.{cure}")
    return int(axis % rank)


def axes_of(x: Tensor, axes: Axes, new_axes: int = 0) -> list[int]:
    """One axis or several, or all of them for None. At rank 0, 0 and -1 stand for no axis."""
    if axes is None:
        return list(range(x.ndim))
    is_scalar = not x.ndim + new_axes
    found = [axis_of(x, axis, new_axes + is_scalar) for axis in as_list(axes)]
    if len(set(found)) < len(found):
        raise ValueError(f"{axes} names an axis of {x.name} twice.")
    return [] if is_scalar else found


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


def require_shapes(name: str, shape: Sequence[Size], **tensors: Tensor | None) -> None:
    """Of the optional arguments of the operator `name`."""
    for role, tensor in tensors.items():
        if tensor is not None:
            require_shape(tensor, f"The {role} of {name}", shape)


def require_least_rank(x: Tensor, role: str, *axes: str) -> None:
    """`axes` names those that are needed, with "..." where there may be more."""
    if x.ndim < len(axes) - 1:
        raise ValueError(f"{role} must have axes ({', '.join(axes)}), but {x.name} is {x.shape}.")


def require_integers(x: Tensor, role: str) -> None:
    if x.dtype not in dtypes.INTEGERS:
        raise TypeError(
            f"{role} must be integers, but {x.name} is {x.dtype}. Convert with .astype('int64')."
        )
