"""Derive the coefficients in csrc/math_constants.h. Run it to print them as C."""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 60


class Fit(NamedTuple):
    """A polynomial that makes `weight * (polynomial - target)` small on an interval."""

    name: str
    target: Callable
    weight: Callable
    low: float
    high: float
    terms: int


def solve(fit, points=96, rounds=10):
    """Approach the minimax fit by Lawson's reweighted least squares, on Chebyshev nodes."""
    middle, radius = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    nodes = [middle + radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * points)) for i in range(points)]
    weights = [fit.weight(x) for x in nodes]
    basis = np.array([[x**k for k in range(fit.terms)] for x in nodes]) * np.c_[weights]
    wanted = np.array([fit.target(x) for x in nodes]) * weights
    emphasis = np.ones(points, dtype=object)
    for _ in range(rounds):
        left = basis.T * emphasis
        solution = mp.lu_solve(mp.matrix((left @ basis).tolist()), mp.matrix(list(left @ wanted)))
        errors = abs(basis @ np.array(list(solution)) - wanted)
        emphasis = emphasis * errors / max(errors)
    return list(solution), max(errors)


def of_square(function):
    return lambda z: function(mp.sqrt(z))


def fits(single):
    erf_limit = 4 if single else 6
    return [
        Fit(
            "EXP",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: abs(r**2 / mp.expm1(r)),
            -0.3467,
            0.3467,
            5 if single else 10,
        ),
        Fit(
            "LOG",
            of_square(lambda s: (2 * mp.atanh(s) - 2 * s) / s**3),
            lambda z: z / 2,
            0,
            0.1716**2,
            3 if single else 7,
        ),
        Fit(
            "SIN",
            of_square(lambda r: (mp.sin(r) - r) / r**3),
            of_square(lambda r: r**3 / mp.sin(r)),
            0,
            0.8**2,
            3 if single else 6,
        ),
        Fit(
            "COS",
            of_square(lambda r: (mp.cos(r) - 1) / r**2),
            of_square(lambda r: r**2 / mp.cos(r)),
            0,
            0.8**2,
            4 if single else 7,
        ),
        Fit(
            "ERF",
            of_square(lambda x: mp.erf(x) / x - 1),
            of_square(lambda x: x / mp.erf(x)),
            0,
            1,
            7 if single else 12,
        ),
        Fit(
            "ERFC",
            lambda t: mp.log(mp.erfc(1 + t)),
            lambda t: mp.erfc(1 + t) + 100 * mp.erfc(erf_limit),
            0,
            erf_limit - 1,
            7 if single else 17,
        ),
    ]


def split(value, widths):
    """Write `value` as a sum of parts with the given numbers of significant bits."""
    parts = []
    for width in widths:
        with mp.workprec(width):
            part = +value
        parts.append(part)
        value -= part
    return parts


def literals(values, single):
    return ", ".join(f"{np.float32(v)!s}f" if single else repr(float(v)) for v in values)


def main():
    for single in (True, False):
        for fit in fits(single):
            coefficients, error = solve(fit)
            print(f"{fit.name} (error {mp.nstr(error, 2)}): {literals(coefficients, single)}")
        print("LN2:", literals(split(+mp.ln2, (15, 24) if single else (41, 53)), single))
        widths = (24, 24, 24) if single else (33, 33, 33, 53)
        print("HALF_PI:", literals(split(mp.pi / 2, widths), single))


if __name__ == "__main__":
    main()
