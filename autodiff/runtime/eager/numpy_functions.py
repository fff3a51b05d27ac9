"""NumPy's functions on recorded tensors. Each keeps the gradient, has none to lose, or refuses."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import te
from autodiff.runtime.tracing.arrays import family_of, is_inexact

_IN_OPS = (
    *("broadcast_to", "clip", "concatenate", "copy", "cumprod", "cumsum", "einsum", "expand_dims"),
    *("flip", "full_like", "max", "mean", "median", "min", "pad", "percentile", "prod", "quantile"),
    *("ravel", "reshape", "roll", "round", "sort", "split", "squeeze", "stack", "sum", "take"),
    *("take_along_axis", "tensordot", "tile", "transpose", "where"),
)
_OPERATOR_NAMES = {getattr(np, name): name for name in _IN_OPS} | {np.amax: "max", np.amin: "min"}
_READ_ONLY_SHAPES = (np.empty_like, np.ones_like, np.zeros_like)


def call_numpy(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if function is np.dot:
        return _dot(*args, **kwargs)
    if function in _OPERATOR_NAMES:
        return getattr(te.ops, _OPERATOR_NAMES[function])(*args, **kwargs)
    recorded: list[Any] = []

    def values_of(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(values_of, value))
        if family_of(value) != "autodiff":
            return value
        recorded.append(value)
        array = np.array(value)
        array.flags.writeable = False  # a write to this copy would be lost
        return array

    result = function(*values_of(args), **{key: values_of(v) for key, v in kwargs.items()})
    if function not in _READ_ONLY_SHAPES and _has_floats(recorded) and _has_floats(result):
        raise gradient_would_be_lost(f"{function.__module__}.{function.__name__}")
    return result


def gradient_would_be_lost(name: str) -> TypeError:
    return TypeError(
        f"{name} would drop the gradient of an autodiff.tensor. Use te's functions or te.ops, or "
        "pass t.numpy() if only the values matter."
    )


def _has_floats(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_floats, value))
    return is_inexact(value) if family_of(value) else isinstance(value, float | complex)


def _dot(a: Any, b: Any) -> Any:
    if not np.ndim(a) or not np.ndim(b):
        return te.ops.multiply(a, b)
    return te.ops.tensordot(a, b, (-1, max(np.ndim(b) - 2, 0)))
