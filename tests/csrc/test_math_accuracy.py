"""The transcendental functions against higher precision. `map` also compares lane counts."""

import ctypes
import ctypes.util
import functools
import platform

import mpmath
import numpy as np
import pytest

from te.core.primitives import PRIMITIVES

ULP_BOUND = 4
WIDER_ULP_BOUNDS = {"erfc": 6, "lgamma": 6, "digamma": 6}
FUNCTIONS = [name for name, p in PRIMITIVES.items() if p.slopes and p.arity == 1]


def by_mpmath(function, x, rough):
    """Where `rough`, the interpreter's value, is an ordinary number. mpmath is slow elsewhere."""
    ordinary = np.isfinite(rough) & (rough != 0) & (abs(x) < 1e15)
    exact = rough.astype(x.dtype)
    with mpmath.workprec(80):
        values = [function(mpmath.mpf(float(value))) for value in x[ordinary]]
        exact[ordinary] = [np.longdouble(mpmath.nstr(mpmath.re(value), 25)) for value in values]
    return exact


def has_long_doubles(name):
    return isinstance(PRIMITIVES[name].numpy, np.ufunc) or name in ("rsqrt", "sigmoid")


def reference(name, x):
    """NumPy's value in a wider dtype, or else that of mpmath's function of the same name."""
    rough = PRIMITIVES[name].numpy(widen(x))
    if has_long_doubles(name) or (x.dtype == np.float32 and "gamma" not in name):
        return rough
    return by_mpmath(getattr(mpmath, {"lgamma": "loggamma"}.get(name, name)), widen(x), rough)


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
        1 - np.exp(rng.uniform(np.log(info.eps), 0, count)),
        1 + info.eps * np.arange(-count // 2, count // 2),
        np.pi / 2 * np.round(np.exp(rng.uniform(0, 15, count))),
    ]
    return (np.concatenate(sizes) * rng.choice([-1, 1], len(sizes) * count)).astype(dtype)


@functools.cache
def sample(name, dtype):
    x = arguments(dtype, 4000 if has_long_doubles(name) else 150)
    x = abs(x) if "gamma" in name else x
    return x, reference(name, x)


def ulp_errors(actual, exact):
    rounded = exact.astype(actual.dtype)
    info = np.finfo(actual.dtype)
    spacing = np.spacing(np.minimum(abs(rounded), info.max / 2 * 1.5))
    errors = np.nan_to_num(abs(actual - exact) / spacing, nan=np.inf, posinf=np.inf)
    return np.where((actual == rounded) | (np.isnan(actual) & np.isnan(rounded)), 0, errors)


def assert_accurate(actual, exact, *inputs, bound=ULP_BOUND):
    errors = ulp_errors(actual, exact)
    worst = errors.argmax()
    assert errors[worst] <= bound, f"{actual[worst]} at {[x[worst] for x in inputs]}"


def assert_special_results_match(floats, actual, exact):
    rounded = exact.astype(floats.dtype)
    special = (exact == 0) | (abs(exact) == 1) | ~np.isfinite(rounded)
    floats.assert_same(actual[special], rounded[special])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_is_bounded(floats, name):
    x, exact = sample(name, floats.dtype)
    assert_accurate(floats.map(name, x), exact, x, bound=WIDER_ULP_BOUNDS.get(name, ULP_BOUND))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(floats, name):
    x = floats.edge_values()
    actual, exact = floats.map(name, x), reference(name, x)
    held = ~(x < 0) if "gamma" in name else ...
    assert_accurate(actual[held], exact[held], x[held], bound=WIDER_ULP_BOUNDS.get(name, ULP_BOUND))
    assert_special_results_match(floats, actual, exact)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only Intel's cores are slowed")
@pytest.mark.parametrize(
    ("name", "sign"), [("exp", -1), ("exp2", -1), ("sigmoid", -1), ("erfc", 1)]
)
def test_a_result_of_zero_takes_no_slow_underflow(floats, name, sign):
    libm, underflow = ctypes.CDLL(ctypes.util.find_library("m")), 0x10
    x = sign * np.resize(np.array([2000, 1e9, 1e30, np.inf], floats.dtype), 16)
    y = np.ones_like(x)
    libm.feclearexcept(underflow)
    floats.call(name, floats.lanes[-1], x, y, len(y))
    assert not libm.fetestexcept(underflow)
    floats.assert_same(y, np.zeros_like(x))


@pytest.mark.parametrize("name", ["power", "atan2", "hypot"])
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


@pytest.mark.parametrize("name", ["hypot", "atan2"])
def test_pairs_of_every_size(floats, name):
    a = arguments(floats.dtype, 2000)
    b = a * np.random.default_rng(1).lognormal(0, 3, len(a)).astype(a.dtype)
    b[::2] *= -1
    assert_accurate(floats.map(name, a, b), getattr(np, name)(widen(a), widen(b)), a, b)


def test_whole_powers(floats):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-2, 2, 4000), np.repeat([0, -0.0, -1, np.inf, np.nan], 80)])
    x, n = x.astype(floats.dtype), rng.integers(-70, 200, len(x)).astype(floats.dtype)
    n[::2] = rng.integers(-3, 5, len(n[::2]))
    actual, exact = floats.map("whole_power", x, n), widen(x) ** widen(n)
    normal = ~(abs(exact) < np.finfo(x.dtype).tiny) | (exact == 0)
    assert np.all(ulp_errors(actual, exact)[normal] <= np.where(abs(n) > 64, 1, abs(n))[normal])


@pytest.mark.parametrize(("name", "least_unit"), [("lgamma", 1), ("digamma", 2)])
def test_gamma_functions_of_negative_numbers(floats, name, least_unit):
    rng = np.random.default_rng(0)
    x = -np.concatenate([rng.uniform(0, 9, 150), np.exp(rng.uniform(-30, 6, 50))])
    x = x.astype(floats.dtype)
    exact = reference(name, x)
    unit = np.maximum(np.maximum(abs(exact), abs(reference(name, 1 - x))), least_unit)
    assert np.all(abs(floats.map(name, x) - exact) <= 6 * np.spacing(unit.astype(x.dtype)))


@pytest.mark.parametrize("n", [1, 2, 3, 9])
def test_polygamma(floats, n):
    rng = np.random.default_rng(0)
    x = np.concatenate([np.exp(rng.uniform(-5, 7, 40)), -rng.uniform(0.1, 0.4, 8) - np.arange(8)])
    x = x.astype(floats.dtype)
    order = np.full_like(x, n)
    rough = PRIMITIVES["polygamma"].numpy(order, x.astype("float64"))
    exact = by_mpmath(functools.partial(mpmath.psi, n), widen(x), rough)
    np.testing.assert_allclose(rough, exact, 1e-14)
    assert_accurate(floats.map("polygamma", order, x), exact, x, bound=3 * (n + 1))


def test_log10_of_a_power_of_ten_is_exact(floats):
    exponents = np.arange(11 if floats.tag == "f32" else 23)
    x = np.array([10**k for k in exponents.tolist()], floats.dtype)
    floats.assert_same(floats.map("log10", x), exponents.astype(floats.dtype))


def test_logaddexp(floats):
    positive = np.random.default_rng(0).uniform(0, 30, (2, 5000)).astype(floats.dtype)
    for a, b in (positive, -1 - positive, floats.edge_pairs()):
        actual, exact = floats.map("logaddexp", a, b), np.logaddexp(widen(a), widen(b))
        larger = np.maximum(a, b)
        cancels = (larger < 0) & (abs(exact) < -larger / 2)
        assert_accurate(actual[~cancels], exact[~cancels], a[~cancels], b[~cancels])
        assert np.all(abs(actual - exact)[cancels] <= np.finfo(floats.dtype).eps)


def test_powers_of_two_and_their_logarithms_are_exact(floats):
    info = np.finfo(floats.dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    x = np.ldexp(floats.dtype.type(1), exponents)
    floats.assert_same(floats.map("log2", x), exponents.astype(floats.dtype))
    floats.assert_same(floats.map("exp2", exponents.astype(floats.dtype)), x)


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "erf", "sin", "cos"])
def test_bounded_functions_stay_within_one(floats, name):
    assert abs(floats.map(name, arguments(floats.dtype, 4000))).max() <= 1
