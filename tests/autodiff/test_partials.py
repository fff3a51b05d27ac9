"""The table of derivatives, against sympy's."""

import itertools

import numpy as np
import pytest
import sympy

import te
from autodiff.partials import FLAT, RULES
from te.core.primitives import PRIMITIVES
from te.ir.expr import operate
from tests.autodiff.checking import gradient_at, inputs_like, pointwise

INF, NAN = np.inf, np.nan
A, B = sympy.symbols("a b", real=True)
SAME_NAME = "exp log sqrt sin cos tan asin acos atan sinh cosh tanh erf"
MEANINGS = {name: getattr(sympy, name)(A) for name in SAME_NAME.split()} | {
    "add": A + B,
    "sub": A - B,
    "neg": -A,
    "mul": A * B,
    "mulz": A * B,
    "div": A / B,
    "mod": A - B * sympy.Symbol("whole"),
    "power": A**B,
    "max": sympy.Max(A, B),
    "min": sympy.Min(A, B),
    "abs": abs(A),
    "expm1": sympy.exp(A) - 1,
    "log2": sympy.log(A, 2),
    "log1p": sympy.log(1 + A),
    "logaddexp": sympy.log(sympy.exp(A) + sympy.exp(B)),
    "rsqrt": 1 / sympy.sqrt(A),
    "atan2": sympy.atan2(A, B),
    "sigmoid": 1 / (1 + sympy.exp(-A)),
    "round_half": A,
    "exact": A,
}
UNARY = [name for name in MEANINGS if PRIMITIVES[name].arity == 1]
BINARY = [name for name in MEANINGS if name not in UNARY]
# The slope at 0, inf and -inf. It is NaN where there is no limit, or the function is NaN.
AT_THE_EDGES = {
    "neg": (-1, -1, -1),
    "abs": (0, 1, -1),
    "exp": (1, INF, 0),
    "expm1": (1, INF, 0),
    "log": (INF, 0, 0),
    "log2": (INF, 0, 0),
    "log1p": (1, 0, 0),
    "sqrt": (INF, 0, NAN),
    "rsqrt": (-INF, 0, NAN),
    "sin": (1, NAN, NAN),
    "cos": (0, NAN, NAN),
    "tan": (1, NAN, NAN),
    "asin": (1, NAN, NAN),
    "acos": (-1, NAN, NAN),
    "atan": (1, 0, 0),
    "sinh": (1, INF, INF),
    "cosh": (0, INF, -INF),
    "tanh": (1, 0, 0),
    "sigmoid": (0.25, 0, 0),
    "erf": (2 / np.sqrt(np.pi), 0, 0),
    "round_half": (1, 1, 1),
    "exact": (1, 1, 1),
}
PAIRS_AT_THE_EDGES = [
    ("add", (INF, NAN), (1, 1)),
    ("sub", (0, INF), (1, -1)),
    ("mul", (0, INF), (INF, 0)),
    ("mul", (NAN, 2), (2, NAN)),
    ("mulz", (0, 2), (2, 0)),
    ("div", (1, 0), (INF, -INF)),
    ("div", (1, INF), (0, 0)),
    ("div", (0, 2), (0.5, 0)),
    ("div", (1e200, 1e200), (1e-200, -1e-200)),
    ("div", (NAN, 1), (1, NAN)),
    ("mod", (0, 2), (1, 0)),
    ("mod", (1, INF), (1, 0)),
    ("mod", (NAN, 2), (1, NAN)),
    ("power", (0, 0), (0, 0)),
    ("power", (0, 2), (0, 0)),
    ("power", (-2, 3), (12, NAN)),
    ("power", (INF, 2), (INF, INF)),
    ("power", (NAN, 2), (NAN, NAN)),
    ("max", (0, INF), (0, 1)),
    ("max", (NAN, 0), (1, 1)),
    ("min", (0, INF), (1, 0)),
    ("min", (NAN, 0), (1, 1)),
    ("logaddexp", (0, 0), (0.5, 0.5)),
    ("logaddexp", (1000, -1000), (1, 0)),
    ("logaddexp", (INF, 0), (1, 0)),
    ("logaddexp", (0, -INF), (1, 0)),
    ("logaddexp", (-INF, -INF), (0, 0)),
    ("logaddexp", (NAN, 0), (NAN, NAN)),
    ("atan2", (0, 2), (0.5, 0)),
    ("atan2", (2, 0), (0, -0.5)),
    ("atan2", (2.0**600, 2.0**600), (2.0**-601, -(2.0**-601))),
    ("atan2", (2.0**-600, 0), (0, -(2.0**600))),
    ("atan2", (0, 0), (NAN, NAN)),
    ("atan2", (1, INF), (NAN, 0)),
    ("atan2", (NAN, 1), (NAN, NAN)),
]


def slopes(name, *columns):
    *operands, feed = inputs_like(**dict(zip("ab", columns, strict=False)))
    return gradient_at(pointwise(lambda *x: operate(name, *x), *operands), operands, feed)


def test_every_primitive_on_floats_has_a_rule_and_a_test():
    on_floats = {name for name, p in PRIMITIVES.items() if p.kind in ("number", "float")} - {"fma"}
    assert on_floats | {"cast"} == RULES.keys() | FLAT
    assert RULES.keys() - {"select", "cast"} == MEANINGS.keys()
    assert {*AT_THE_EDGES, *(row[0] for row in PAIRS_AT_THE_EDGES)} == MEANINGS.keys()


@pytest.mark.parametrize("name", MEANINGS)
def test_rule_is_sympys_derivative(name):
    grids = [(-3.1, -0.7, -0.01, 0.2, 0.9, 2.6), (-1.3, 0.4, 3.0)][: PRIMITIVES[name].arity]
    compared = 0
    points = list(itertools.product(*grids))
    found = slopes(name, *zip(*points, strict=True))
    for row, point in enumerate(points):
        at = dict(zip((A, B), point, strict=False), whole=point[0] // point[-1])
        for symbol, column in zip((A, B), found, strict=False):
            exact = MEANINGS[name].diff(symbol).subs(at).evalf()
            if exact.is_real and MEANINGS[name].subs(at).evalf().is_real:
                assert column[row] == pytest.approx(float(exact), rel=1e-12), point
                compared += 1
    assert compared >= 3


@pytest.mark.parametrize("name", UNARY)
def test_slope_at_zero_infinity_and_nan(name):
    (found,) = slopes(name, [0, INF, -INF, NAN])
    linear = MEANINGS[name] in (A, -A)
    np.testing.assert_allclose(found, [*AT_THE_EDGES[name], found[0] if linear else NAN], 1e-15)


@pytest.mark.parametrize(("name", "point", "expected"), PAIRS_AT_THE_EDGES)
def test_slopes_of_a_pair_at_the_edges(name, point, expected):
    np.testing.assert_allclose(slopes(name, *point), expected, 1e-15)


@pytest.mark.parametrize("name", sorted(FLAT))
def test_flat_primitives(name):
    columns = [[0, 0.3, INF, NAN]] * PRIMITIVES[name].arity
    assert not np.any(slopes(name, *columns))


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
@pytest.mark.parametrize("target", ["float16", "float32", "float64", "int32", "bool"])
def test_casts_pass_the_gradient_on_in_the_inputs_dtype(source, target):
    x, feed = inputs_like(x=np.array([0.5, -3], source))
    expected = np.array([2, 2] if "float" in target else [0, 0], source)
    for y in (pointwise(lambda u: u.astype(target) * 2.0, x), x.astype(target) * 2.0):
        np.testing.assert_array_equal(gradient_at(y, x, feed), expected, strict=True)


def test_float16_gradients_are_summed_in_float32():
    x, feed = inputs_like(x=np.ones(1, "float16"))
    p = te.const(np.zeros(5000, "int32"))
    assert gradient_at(te.compute((5000,), lambda i: x[p[i]]), x, feed) == 5000
