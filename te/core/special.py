"""The functions that NumPy lacks, on its arrays, for the interpreter and for folding constants."""

import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

_POLES_SUMMED = 16
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _on_arrays(function: Callable[..., float]) -> Callable[..., Any]:
    def apply(*arrays: Any) -> Any:
        wide = (np.asarray(array, "float64") for array in arrays)
        return np.vectorize(function, otypes=["float64"])(*wide).astype(arrays[-1].dtype)

    return apply


erf, erfc = _on_arrays(math.erf), _on_arrays(math.erfc)


def sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, np.ones_like(x)) / (1 + small)


@_on_arrays
def erfinv(x: float) -> float:
    size = abs(x)
    if not size < 1:
        return x * math.inf if size == 1 else math.nan
    root = -statistics.NormalDist().inv_cdf((1 - size) / 2) / math.sqrt(2) if size > 1e-9 else 0
    error = math.erf(root) - size if size < 0.5 else (1 - size) - math.erfc(root)
    return math.copysign(root - error * math.exp(root * root) * (math.sqrt(math.pi) / 2), x)


@_on_arrays
def lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def polygamma(order: Any, x: Any) -> Any:
    """By the method of csrc/special.h, in float64. All of `order` is one number."""
    n, wide = int(np.max(order, initial=0)), np.asarray(x, "float64")
    offset, sign = wide - np.rint(wide), (-1) ** n
    periodic = _of_positive(n, abs(offset)) - sign * _of_positive(n, 1 - abs(offset))
    if sign > 0:
        periodic = periodic * np.sign(offset)
    reflected = periodic + sign * _of_positive(n, 1 - wide)
    return np.where(wide < 0, reflected, _of_positive(n, wide)).astype(x.dtype)


def _of_positive(n: int, x: Any) -> Any:
    def pole(order: int, at: Any) -> Any:
        return math.prod((k / at for k in range(1, order + 1)), start=1 / at)

    far = x + _POLES_SUMMED
    total = sum(
        number / math.factorial(2 * j) * pole(n + 2 * j - 1, far)
        for j, number in enumerate(_BERNOULLI, 1)
    )
    total += pole(n, far) / 2 + (pole(n - 1, far) if n else -np.log(far))
    return (-1) ** (n + 1) * sum((pole(n, x - at) for at in range(1 - _POLES_SUMMED, 1)), total)
