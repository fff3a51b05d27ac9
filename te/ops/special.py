"""Special functions that are no primitives, written in te."""

import functools
import math
from typing import Any

import numpy as np

from te.ir.expr import Expr, operate

NORMAL_TAIL_END = 40.0  # standard deviations, beyond which the tail underflows even in float64
_CENTRE = 4.0  # the argument that is mapped to the middle of the polynomial's interval
_DEGREES = {"float16": 9, "float32": 9, "float64": 23}
_CONTINUED_FRACTION_TERMS = 200


def normal_tail(a: Expr) -> Any:
    """The probability that a standard normal exceeds a float `a`, from 0 to NORMAL_TAIL_END.

    `1 - erf` has no digits left past 5.5 in float32. This is the density times a polynomial in
    `1 / (a + centre)`, so its relative error is small throughout.
    """
    inverse = 1 / (a + _CENTRE)
    position = 2 * _CENTRE * inverse - 1
    total: Any = None
    for coefficient in reversed(_coefficients(_DEGREES[a.dtype])):
        total = coefficient if total is None else total * position + coefficient
    return total * inverse * operate("exp", -0.5 * a * a)


@functools.cache
def _coefficients(degree: int) -> list[float]:
    def fitted(position: float) -> float:
        shifted = 2 * _CENTRE / (position + 1)
        return shifted * _mills_ratio(shifted - _CENTRE) / math.sqrt(2 * math.pi)

    series = np.polynomial.chebyshev.chebinterpolate(np.vectorize(fitted), degree)
    return [float(c) for c in np.polynomial.chebyshev.cheb2poly(series)]


def _mills_ratio(a: float) -> float:
    """The tail over the density."""
    if a < 2:
        return math.erfc(a / math.sqrt(2)) * math.exp(a * a / 2) * math.sqrt(math.pi / 2)
    denominator = a
    for term in range(_CONTINUED_FRACTION_TERMS, 0, -1):
        denominator = a + term / denominator
    return 1 / denominator
