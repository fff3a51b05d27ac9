"""The table of derivatives, against sympy's."""

import itertools

import numpy as np
import pytest
import sympy

import autodiff
import te
from autodiff.partials import FLAT, RULES
from te.core.nodes import walk
from te.core.primitives import PRIMITIVES
from te.ir.expr import operate
from te.ir.graph import stages_of
from tests.autodiff.checking import gradient_at, inputs_like, pointwise

INF, NAN = np.inf, np.nan
A, B = sympy.symbols("a b", real=True)
MEANINGS = (
    {  # sympy's function of the same name, unless one is given below
        name: getattr(sympy, name)(*(A, B)[: primitive.arity])
        for name, primitive in PRIMITIVES.items()
        if primitive.slopes and hasattr(sympy, name) and name != "polygamma"
    }
    | {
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
        "exp2": 2**A,
        "log10": sympy.log(A, 10),
        "hypot": sympy.sqrt(A**2 + B**2),
        "lgamma": sympy.log(sympy.gamma(A) ** 2) / 2,
        "sigmoid": 1 / (1 + sympy.exp(-A)),
        "round_half": A,
        "round_bfloat": A,
        "exact": A,
    }
)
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
    "erfc": (-2 / np.sqrt(np.pi), 0, 0),
    "erfinv": (np.sqrt(np.pi) / 2, NAN, NAN),
    "exp2": (np.log(2), INF, 0),
    "log10": (INF, 0, 0),
    "asinh": (1, 0, 0),
    "acosh": (NAN, 0, NAN),
    "atanh": (1, 0, 0),
    "lgamma": (-INF, INF, NAN),
    "digamma": (INF, 0, NAN),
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
    ("hypot", (0, 0), (0, 0)),
    ("hypot", (3e200, -4e200), (0.6, -0.8)),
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
    assert RULES.keys() - {"select", "cast", "whole_power", "polygamma"} == MEANINGS.keys()


@pytest.mark.parametrize("name", MEANINGS)
def test_rule_is_sympys_derivative(name):
    grids = [(-3.1, -0.7, -0.01, 0.2, 0.9, 1.2, 2.6, 7.5), (-1.3, 0.4, 3.0)][
        : PRIMITIVES[name].arity
    ]
    compared = 0
    points = list(itertools.product(*grids))
    found = slopes(name, *zip(*points, strict=True))
    for row, point in enumerate(points):
        at = dict(zip((A, B), point, strict=False), whole=point[0] // point[-1])
        for symbol, column in zip((A, B), found, strict=False):
            if name == "erfinv" and abs(point[0]) > 1:  # sympy raises there
                continue
            exact = MEANINGS[name].diff(symbol).subs(at).evalf()
            if exact.is_real and MEANINGS[name].subs(at).evalf().is_real:
                assert column[row] == pytest.approx(float(exact), rel=1e-12, abs=1e-15), point
                compared += 1
    assert compared >= 3


@pytest.mark.parametrize("name", AT_THE_EDGES)
def test_slope_at_zero_infinity_and_nan(name):
    (found,) = slopes(name, [0, INF, -INF, NAN])
    linear = MEANINGS[name] in (A, -A)
    np.testing.assert_allclose(found, [*AT_THE_EDGES[name], found[0] if linear else NAN], 1e-15)


@pytest.mark.parametrize(("name", "point", "expected"), PAIRS_AT_THE_EDGES)
def test_slopes_of_a_pair_at_the_edges(name, point, expected):
    np.testing.assert_allclose(slopes(name, *point), expected, 1e-15)


@pytest.mark.parametrize("name", ["erfinv", "lgamma", "asinh", "atanh"])
def test_four_orders(name):
    x, feed = inputs_like(x=np.array([-0.3, 0.8]))
    y, formula = getattr(te, name)(x), MEANINGS[name]
    for _ in range(4):
        (y,), formula = autodiff.differentiate(y, x, te.const(np.ones(2))), formula.diff(A)
        expected = [float(formula.subs(A, at)) for at in feed[x]]
        np.testing.assert_allclose(te.evaluate(y, feed), expected, 1e-10)


def test_a_whole_exponent_takes_no_general_power():
    x, feed = inputs_like(x=np.array([0, -2, 0.5]))
    k = te.reduce_axis((0, 4))
    y = te.compute((3,), lambda i: te.sum(x[i] ** k, axis=k) + x[i] ** 6.0)
    (dx,) = autodiff.differentiate(y, x, te.const(np.ones(3)))
    assert "power" not in {n.op for s in stages_of([y, dx]) for n in walk(s.nodes())}
    assert te.evaluate(dx, feed).tolist() == [1 + 2 * v + 3 * v**2 + 6 * v**5 for v in feed[x]]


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
