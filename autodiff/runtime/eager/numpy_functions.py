"""NumPy's functions on recorded tensors. Each keeps the gradient, has none to lose, or refuses."""

import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from autodiff.runtime.tracing.arrays import family_of, is_inexact
from te.frontend.numpy_functions import ARRAY_FUNCTIONS

_READ_ONLY_SHAPES = (np.empty_like, np.ones_like, np.zeros_like)


def call_numpy(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if function in ARRAY_FUNCTIONS:
        return ARRAY_FUNCTIONS[function](*args, **kwargs)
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


class Watched(np.ndarray[Any, Any]):
    """A recorded tensor's values. It tells `np.asarray(t)` from methods such as `array.dot(t)`.

    Those offer no hook, but they make their result of this class, in the call that asked for it.
    """

    __array_priority__ = 1.0
    asked_at: tuple[int, int] | None = None

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, Watched) and source.asked_at == position_of(sys._getframe(1)):
            raise gradient_would_be_lost("This method of a NumPy array")


def position_of(frame: FrameType) -> tuple[int, int]:
    return id(frame), frame.f_lasti


def gradient_would_be_lost(name: str) -> TypeError:
    return TypeError(
        f"{name} would drop the gradient of an autodiff.tensor. Use te's functions or te.ops, or "
        "pass t.numpy() if only the values matter."
    )


def _has_floats(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_floats, value))
    return is_inexact(value) if family_of(value) else isinstance(value, float | complex)
