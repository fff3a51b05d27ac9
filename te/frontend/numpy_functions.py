"""NumPy's functions and methods on tegrad's values, so that `np.exp(x[i])` and `x.sum()` work."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from te.frontend import functions, reducers
from te.ir.expr import Operators

_OPERATORS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "power": "power"},
    **{"floor_divide": "floordiv", "remainder": "mod", "negative": "neg", "absolute": "abs"},
    **{"less": "lt", "less_equal": "le", "equal": "eq", "not_equal": "ne", "invert": "not"},
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"},
    **{"left_shift": "shl", "right_shift": "shr"},
}
_REFLECTED = {"greater": "lt", "greater_equal": "le"}
# Beside those that have te's name, or have it with "arc" for "a". Some are SciPy's.
_UFUNCS: dict[str, Callable[..., Any]] = {
    "maximum": reducers.max,
    "minimum": reducers.min,
    "fabs": functions.abs,
    "conjugate": functions.conj,
    "rint": functions.round,
    "expit": functions.sigmoid,
    "gammaln": functions.lgamma,
    "psi": functions.digamma,
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_not": lambda x: x == 0,
    "matmul": lambda a, b: ops().matmul(a, b),
}
_SAME_IN_OPS = """
    all any broadcast_to clip concatenate copy cumprod cumsum einsum expand_dims flip full_like
    max mean median min pad percentile prod quantile ravel reshape roll round sort split squeeze
    stack sum take take_along_axis tensordot tile transpose tril triu diag where
"""


def ops() -> Any:
    """`te.ops`, which is imported on first use."""
    return importlib.import_module("te.ops")


def _from_ops(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(ops(), name)(*args, **kwargs)


def _call_ufunc(self: Operators, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """`__array_ufunc__`. NumPy's arrays and scalars come here for their operators too."""
    name = ufunc.__name__
    if method != "__call__" or kwargs:
        raise TypeError(
            f"np.{name} takes tegrad's values only in a plain call, and cannot write one into an "
            "array. Write y = y + x for y += x, and use te.ops to reduce."
        )
    if name in _OPERATORS:
        return self._operate(_OPERATORS[name], *inputs)
    if name in _REFLECTED:
        return self._operate(_REFLECTED[name], *inputs[::-1])
    function = _UFUNCS.get(name) or getattr(functions, name.replace("arc", "a"), None)
    if function is None:
        raise TypeError(f"te has no counterpart of np.{name}. Write it with te's own functions.")
    return function(*inputs)


class _UfuncHook:
    """NumPy looks on the class. Masked arrays look on the instance, and defer only to None."""

    def __get__(self, instance: Any, owner: Any) -> Any:
        return _call_ufunc if instance is None else None


def _items(values: tuple[Any, ...]) -> Any:
    """NumPy's methods take a shape as one argument, or as several."""
    is_packed = len(values) == 1 and isinstance(values[0], tuple | list | np.ndarray | None)
    return values[0] if is_packed else values


def _transpose(x: Any, *axes: Any) -> Any:
    order = _items(axes) if axes else None
    if len(axes) == 2 and x.ndim != 2:
        raise ValueError(
            f"As in NumPy, transpose takes all {x.ndim} axes in their new order. "
            f"To exchange two, write .swapaxes{axes}."
        )
    return ops().transpose(x, order)


def _swapaxes(x: Any, axis1: int, axis2: int) -> Any:
    if not all(-x.ndim <= axis < x.ndim for axis in (axis1, axis2)):
        raise ValueError(f"A tensor of shape {x.shape} has no axes {axis1} and {axis2} to swap.")
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return ops().transpose(x, order)


def _dot(a: Any, b: Any) -> Any:
    if not np.ndim(a) or not np.ndim(b):
        return ops().multiply(a, b)
    return ops().tensordot(a, b, (-1, max(np.ndim(b) - 2, 0)))


def _spread(name: str) -> Callable[..., Any]:
    """NumPy's `ddof` defaults to 0, and the `correction` of te.ops to PyTorch's 1."""

    def method(x: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
        return getattr(ops(), name)(x, axis, keepdims=keepdims, correction=ddof)

    return method


def _solve(a: Any, b: Any) -> Any:
    """NumPy takes `b` for a vector only if it has one axis."""
    return ops().solve(a, b[(None,) * (a.ndim - b.ndim)] if 1 < np.ndim(b) < np.ndim(a) else b)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_matrix = np.size(axis) == 2 or (axis is None and x.ndim > 1)
    if is_matrix and ord not in (None, "fro"):
        raise TypeError(f"te has no matrix norm of order {ord!r}. te.ops.norm is by element.")
    return ops().norm(x, 2 if ord is None else ord, axis, keepdims)


_METHODS_IN_OPS = "all any argmax argmin clip cumprod cumsum max mean min prod ravel squeeze sum"
ARRAY_METHODS: dict[str, Any] = {
    **{name: _from_ops(name) for name in _METHODS_IN_OPS.split()},
    **{"var": _spread("var"), "std": _spread("std"), "dot": _dot, "flatten": _from_ops("ravel")},
    "reshape": lambda x, *shape: ops().reshape(x, _items(shape)),
    "transpose": _transpose,
    "swapaxes": _swapaxes,
    "T": property(_transpose),
    "real": property(functions.real),
    "imag": property(functions.imag),
    "conj": functions.conj,
    "mT": property(lambda x: _swapaxes(x, -2, -1)),
    "__matmul__": _from_ops("matmul"),
    "__rmatmul__": lambda x, other: ops().matmul(other, x),
    "__array_ufunc__": _UfuncHook(),
}
ARRAY_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(np, name): _from_ops(name) for name in _SAME_IN_OPS.split()},
    **{getattr(np, name): ARRAY_METHODS[name] for name in ("dot", "std", "swapaxes", "var")},
    **{getattr(np.linalg, name): _from_ops(name) for name in ("inv", "slogdet")},
    **{np.linalg.solve: _solve, np.linalg.norm: _norm},
    **{np.amax: _from_ops("max"), np.amin: _from_ops("min")},
    **{np.real: functions.real, np.imag: functions.imag, np.angle: functions.angle},
    **{np.ndim: lambda x: x.ndim, np.shape: lambda x: x.shape},
}


def call_function(
    _: Operators,
    function: Callable[..., Any],
    types: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """`__array_function__`, for a tensor that has no values."""
    name = function.__name__
    if function not in ARRAY_FUNCTIONS:
        cure = f"te.ops.{name}" if hasattr(ops(), name) else "te.ops or te.compute"
        name = f"linalg.{name}" if function.__module__ == "numpy.linalg" else name
        raise TypeError(f"np.{name} needs values, and a te tensor has none yet. Use {cure}.")
    return ARRAY_FUNCTIONS[function](*args, **kwargs)
