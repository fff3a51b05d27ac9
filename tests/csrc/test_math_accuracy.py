"""The transcendental functions against higher precision. `map` also compares lane counts."""

import functools
import math

import mpmath
import numpy as np
import pytest

ULP_BOUND = 4


def erf(x):
    if x.dtype == np.float64:
        return np.array([math.erf(value) for value in x])
    with mpmath.workprec(80):
        exact = [mpmath.erf(min(max(float(value), -10), 10)) for value in x]
        values = np.array([np.longdouble(mpmath.nstr(value, 25)) for value in exact])
    return np.copysign(values, x)


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


REFERENCES = {
    name: getattr(np, name)
    for name in ("exp", "expm1", "log", "log2", "log1p", "sin", "cos", "tan", "asin", "acos")
} | {
    "atan": np.atan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": sigmoid,
    "erf": erf,
}


def widen(x):
    wider = np.float64 if x.dtype == np.float32 else np.longdouble
    if np.finfo(wider).eps >= np.finfo(x.dtype).eps:
        pytest.skip("long double is no wider than double here")
    return x.astype(wider)


def arguments(dtype, count):
    """Every magnitude, the usual ranges, both ends of exp, and the zeros of log, sin and cos."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    overflow, underflow = np.log(info.max), np.log(info.smallest_subnormal)
    sizes = [
        np.exp(rng.uniform(underflow, overflow, count)),
        np.exp(rng.uniform(-20, 16, count)),
        rng.uniform(0, 1.5, count),
        rng.uniform(0, 7, count),
        rng.uniform(0, 40, count),
        rng.uniform(overflow - 3, 2 - underflow, count),
        overflow + rng.uniform(-1, 1, count),
        1 + info.eps * np.arange(-count // 2, count // 2),
        np.pi / 2 * np.round(np.exp(rng.uniform(0, 15, count))),
    ]
    return (np.concatenate(sizes) * rng.choice([-1, 1], len(sizes) * count)).astype(dtype)


@functools.cache
def sample(name, dtype):
    x = arguments(dtype, 300 if name == "erf" else 4000)
    return x, REFERENCES[name](widen(x))


def ulp_errors(actual, exact):
    rounded = exact.astype(actual.dtype)
    info = np.finfo(actual.dtype)
    spacing = np.spacing(np.minimum(abs(rounded), info.max / 2 * 1.5))
    errors = np.nan_to_num(abs(actual - exact) / spacing, nan=np.inf, posinf=np.inf)
    return np.where((actual == rounded) | (np.isnan(actual) & np.isnan(rounded)), 0, errors)


def assert_accurate(actual, exact, *inputs):
    errors = ulp_errors(actual, exact)
    worst = errors.argmax()
    assert errors[worst] <= ULP_BOUND, f"{actual[worst]} at {[x[worst] for x in inputs]}"


def assert_special_results_match(floats, actual, exact):
    rounded = exact.astype(floats.dtype)
    special = (exact == 0) | (abs(exact) == 1) | ~np.isfinite(rounded)
    floats.assert_same(actual[special], rounded[special])


@pytest.mark.parametrize("name", REFERENCES)
def test_error_is_bounded(floats, name):
    x, exact = sample(name, floats.dtype)
    assert_accurate(floats.map(name, x), exact, x)


@pytest.mark.parametrize("name", REFERENCES)
def test_special_values(floats, name):
    x = floats.edge_values()
    actual, exact = floats.map(name, x), REFERENCES[name](widen(x))
    assert_accurate(actual, exact, x)
    assert_special_results_match(floats, actual, exact)


@pytest.mark.parametrize("name", ["power", "atan2"])
def test_special_pairs(floats, name):
    a, b = floats.edge_pairs()
    actual, exact = floats.map(name, a, b), getattr(np, name)(widen(a), widen(b))
    assert_accurate(actual, exact, a, b)
    assert_special_results_match(floats, actual, exact)


def test_power_with_results_of_every_size(floats):
    x = abs(arguments(floats.dtype, 1000))
    limit = -np.log(np.finfo(floats.dtype).smallest_subnormal)
    y = (np.random.default_rng(1).uniform(-limit, limit, len(x)) / np.log(x)).astype(x.dtype)
    assert_accurate(floats.map("power", x, y), widen(x) ** widen(y), x, y)


def test_logaddexp(floats):
    positive = np.random.default_rng(0).uniform(0, 30, (2, 5000)).astype(floats.dtype)
    for a, b in (positive, -1 - positive, floats.edge_pairs()):
        actual, exact = floats.map("logaddexp", a, b), np.logaddexp(widen(a), widen(b))
        larger = np.maximum(a, b)
        cancels = (larger < 0) & (abs(exact) < -larger / 2)
        assert_accurate(actual[~cancels], exact[~cancels], a[~cancels], b[~cancels])
        assert np.all(abs(actual - exact)[cancels] <= np.finfo(floats.dtype).eps)


def test_log2_of_a_power_of_two_is_exact(floats):
    info = np.finfo(floats.dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    x = np.ldexp(floats.dtype.type(1), exponents)
    floats.assert_same(floats.map("log2", x), exponents.astype(floats.dtype))


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "erf", "sin", "cos"])
def test_bounded_functions_stay_within_one(floats, name):
    assert abs(floats.map(name, arguments(floats.dtype, 4000))).max() <= 1
