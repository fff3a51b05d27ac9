"""Derive the coefficients in csrc/math_constants.h. Run it to print them, or those named, as C."""

import sys
import textwrap
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 100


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


def scaled_erfc(u):
    x = 2 * (0.5 + u) / (0.5 - u)
    return (x + 2) * mp.erfc(x) * mp.exp(x * x)


def erfinv_ratio(w):
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def of_gamma_position(function):
    return lambda q: function(2 * (1 + q) / (1 - q))


def stirling_rest(x):
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_rest(x):
    return x * x * (mp.log(x) - 1 / (2 * x) - mp.digamma(x))


def relative(name, target, low, high, terms):
    return Fit(name, target, lambda x: 1 / abs(target(x)), low, high, terms)


DIGAMMA_ZERO = mp.findroot(mp.digamma, 1.46)


def fits(single):
    erf_limit = 4 if single else 6
    half = 2.5 if single else 3.125  # of the range of erfinv's central polynomial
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
        relative(
            "SCALED_ERFC", scaled_erfc, -0.5, 0.338 if single else 0.433, 10 if single else 25
        ),
        relative("ERFINV", lambda t: erfinv_ratio(t + half), -half, half, 10 if single else 25),
        relative(
            "ERFINV_TAIL",
            lambda t: erfinv_ratio((t + 0.3125) ** -2) * (t + 0.3125),
            (0.25 if single else 0.166) - 0.3125,
            (2 * half) ** -0.5 - 0.3125,
            9 if single else 29,
        ),
        relative(
            "LGAMMA",
            of_gamma_position(lambda y: mp.loggamma(y) / ((y - 1) * (y - 2))),
            -0.482,
            0.5,
            12 if single else 27,
        ),
        relative(
            "DIGAMMA",
            of_gamma_position(lambda y: mp.digamma(y) / (y - DIGAMMA_ZERO) * y),
            -0.482,
            0.5,
            12 if single else 27,
        ),
        Fit(
            "STIRLING",
            of_square(lambda t: stirling_rest(1 / t)),
            lambda z: mp.sqrt(z) / 4,
            0,
            1 / 36,
            2 if single else 6,
        ),
        Fit(
            "DIGAMMA_TAIL",
            of_square(lambda t: digamma_rest(1 / t)),
            lambda z: z,
            0,
            1 / 36,
            2 if single else 7,
        ),
        Fit(
            "ATAN",
            of_square(lambda t: (mp.atan(t) - t) / t**3),
            of_square(lambda t: t**3 / mp.atan(t)),
            0,
            1,
            8 if single else 19,
        ),
        relative("SINC", of_square(mp.sincpi), 0, 0.25, 5 if single else 9),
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


def define(name, values, single):
    lines = textwrap.wrap(literals(values, single), 92)
    return " \\\n    ".join([f"#define TG_{name}_{32 if single else 64}", *lines])


def main(names):
    for single in (True, False):
        for fit in fits(single):
            if fit.name in names or not names:
                coefficients, error = solve(fit)
                print(define(fit.name, coefficients, single))
                print(f"{fit.name}: error {mp.nstr(error, 2)}", file=sys.stderr)
        sums = {
            "LN2": (+mp.ln2, (15, 24) if single else (41, 53)),
            "LOG10_2": (mp.log10(2), (15, 24) if single else (41, 53)),
            "HALF_PI": (mp.pi / 2, (24, 24, 24) if single else (33, 33, 33, 53)),
            "DIGAMMA_ZERO": (DIGAMMA_ZERO, (24, 24) if single else (53, 53)),
        }
        for name, (value, widths) in sums.items():
            if name in names or not names:
                print(define(name, split(value, widths), single))


if __name__ == "__main__":
    main(sys.argv[1:])
