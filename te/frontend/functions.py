"""Math functions and branches. Each takes elements, or whole tensors that it broadcasts.

A math function is one `_math` statement here, and `FN(its name)` in csrc/. The statement makes the
primitive, its derivative and `te.<name>`.
"""

import math
import numbers
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from te.core import special
from te.core.dtypes import as_dtype, is_complex
from te.core.nodes import FALSE, TRUE
from te.core.primitives import PRIMITIVES, Primitive, apply, conjoin
from te.frontend.broadcasting import on_any, operate_on_any
from te.frontend.define import constant_tensor
from te.frontend.dispatch import dispatched
from te.ir.expr import ComplexExpr, Expr, When, as_condition, as_expr, convert, operate, select

_MAX_POLYGAMMA_ORDER = 100
_LN_2, _LN_10, _ROOT_PI = math.log(2), math.log(10), math.sqrt(math.pi)


def _function(op: str, meaning: str) -> Callable[..., Any]:
    def unary(x: Any) -> Any:
        return operate_on_any(op, x)

    def binary(a: Any, b: Any) -> Any:
        return operate_on_any(op, a, b)

    function: Callable[..., Any] = unary if PRIMITIVES[op].arity == 1 else binary
    function.__name__ = function.__qualname__ = op
    function.__doc__ = meaning
    return dispatched(function)


def _math(
    name: str,
    meaning: str,
    numpy: Callable[..., Any],
    instructions: int,
    slope: Callable[..., Any],
    **singularities: Any,
) -> Callable[..., Any]:
    """`slope(result, x)` is the derivative, and `slope(result, a, b)` a pair of partial ones.

    `Primitive` explains the rest.
    """
    arity = slope.__code__.co_argcount - 1
    slopes = slope if arity > 1 else lambda r, x: (slope(r, x),)
    PRIMITIVES[name] = Primitive(
        name, "float", arity, numpy, "transcendental", instructions, slopes=slopes, **singularities
    )
    return _function(name, meaning)


def _share(a: Expr, b: Expr) -> When:
    return When(a != -math.inf, sigmoid(a - b))


def _angle_slopes(r: Expr, y: Expr, x: Expr) -> tuple[Expr, Expr]:
    """Scaled, so that the squares stay in range. The scale cancels, so it needs no gradient."""
    size = operate("max", abs(x), abs(y))
    scale = stop_gradient(operate("min", size, float(np.finfo(r.dtype).max)))
    u, v = x / scale, y / scale
    return u / (u * u + v * v) / scale, -(v / (u * u + v * v) / scale)


# fmt: off
exp = _math("exp", "e to the power x.", np.exp, 14, lambda r, x: r)
exp2 = _math("exp2", "2 to the power x.", np.exp2, 14, lambda r, x: r * _LN_2)
expm1 = _math("expm1", "exp(x) - 1, accurate near 0.", np.expm1, 22, lambda r, x: exp(x))
log = _math("log", "The natural logarithm.", np.log, 24, lambda r, x: 1 / x, smooth_on="positive")
log2 = _math("log2", "The logarithm to base 2.", np.log2, 24,
             lambda r, x: 1 / (x * _LN_2), smooth_on="positive")
log10 = _math("log10", "The logarithm to base 10.", np.log10, 25,
              lambda r, x: 1 / (x * _LN_10), smooth_on="positive")
log1p = _math("log1p", "log(1 + x), accurate near 0.", np.log1p, 36,
              lambda r, x: 1 / (1 + x), smooth_on="not negative")
logaddexp = _math("logaddexp", "log(exp(a) + exp(b)), without overflow.", np.logaddexp, 56,
                  lambda r, a, b: (_share(a, b), _share(b, a)))

sqrt = _math("sqrt", "The square root.", np.sqrt, 14,
             lambda r, x: 0.5 / r, smooth_on="positive", stays_finite=True)
rsqrt = _math("rsqrt", "1 / sqrt(x).", lambda x: 1 / np.sqrt(x), 24,
              lambda r, x: -0.5 * r / x, smooth_on="positive")
hypot = _math("hypot", "sqrt(a**2 + b**2), without overflow. Its slopes at the origin are 0.",
              np.hypot, 32, lambda r, a, b: (When(r != 0, a / r), When(r != 0, b / r)))

# Annotated where a derivative names a function that is defined after it.
cos: Callable[..., Any]
cosh: Callable[..., Any]
digamma: Callable[..., Any]
sin = _math("sin", "The sine of x radians.", np.sin, 30, lambda r, x: cos(x))
cos = _math("cos", "The cosine of x radians.", np.cos, 30, lambda r, x: -sin(x))
tan = _math("tan", "The tangent of x radians.", np.tan, 50, lambda r, x: 1 + r * r)
asin = _math("asin", "The inverse sine.", np.arcsin, 52,
             lambda r, x: rsqrt((1 - x) * (1 + x)), smooth_on="some", stays_finite=True)
acos = _math("acos", "The inverse cosine.", np.arccos, 52,
             lambda r, x: -rsqrt((1 - x) * (1 + x)), smooth_on="some", stays_finite=True)
atan = _math("atan", "The inverse tangent.", np.arctan, 36, lambda r, x: 1 / (1 + x * x))
atan2 = _math("atan2", "The angle of the point (b, a), from -pi to pi.", np.arctan2, 36,
              _angle_slopes, smooth_on="some", stays_finite=True)

sinh = _math("sinh", "The hyperbolic sine.", np.sinh, 40, lambda r, x: cosh(x))
cosh = _math("cosh", "The hyperbolic cosine.", np.cosh, 30, lambda r, x: sinh(x))
tanh = _math("tanh", "The hyperbolic tangent.", np.tanh, 28, lambda r, x: 1 - r * r)
asinh = _math("asinh", "The inverse hyperbolic sine.", np.arcsinh, 66, lambda r, x: 1 / hypot(x, 1))
acosh = _math("acosh", "The inverse hyperbolic cosine.", np.arccosh, 56,
              lambda r, x: rsqrt(x - 1) * rsqrt(x + 1), smooth_on="some", stays_finite=True)
atanh = _math("atanh", "The inverse hyperbolic tangent.", np.arctanh, 52,
              lambda r, x: 1 / ((1 - x) * (1 + x)), smooth_on="some")
sigmoid = _math("sigmoid", "1 / (1 + exp(-x)).", special.sigmoid, 26, lambda r, x: r * (1 - r))

erf = _math("erf", "The error function.", special.erf, 40,
            lambda r, x: 2 / _ROOT_PI * exp(-(x * x)))
erfc = _math("erfc", "1 - erf(x), accurate in the tail.", special.erfc, 40,
             lambda r, x: -2 / _ROOT_PI * exp(-(x * x)))
erfinv = _math("erfinv", "The inverse of erf.", special.erfinv, 44,
               lambda r, x: _ROOT_PI / 2 * exp(r * r), smooth_on="some")
lgamma = _math("lgamma", "log(abs(gamma(x))).", special.lgamma, 66,
               lambda r, x: digamma(x), smooth_on="positive")
digamma = _math("digamma", "The derivative of lgamma.", lambda x: special.polygamma(0, x), 80,
                lambda r, x: polygamma(1, x), smooth_on="positive")
_math("polygamma", "", special.polygamma, 110,
      lambda r, n, x: (None, operate("polygamma", n + 1, x)), smooth_on="some")
# fmt: on

power = _function("power", "a to the power b.")
abs = _function("abs", "The absolute value.")
sign = _function("sign", "-1, 0 or 1.")
floor = _function("floor", "Round down.")
ceil = _function("ceil", "Round up.")
trunc = _function("trunc", "Round towards zero.")
round = _function("round", "Round to the nearest whole number, and halves to even.")
stop_gradient = _function("stop_gradient", "x, treated as a constant by differentiation.")


@dispatched
def polygamma(n: int, x: Any) -> Any:
    """Derivative `n` of digamma."""
    if not isinstance(n, numbers.Integral) or not 0 <= n <= _MAX_POLYGAMMA_ORDER:
        raise ValueError(
            f"The order of polygamma must be a fixed integer from 0 to {_MAX_POLYGAMMA_ORDER}, "
            f"but is {n!r:.60}."
        )
    return operate_on_any("polygamma", float(n), x) if n else digamma(x)


def _in_any_part(test: Callable[[Expr], Any], x: Any, name: str) -> Any:
    return on_any(lambda value: any(*map(test, as_expr(value).parts)), x, name=name)


@dispatched
def isnan(x: Any) -> Any:
    """Whether x is NaN."""
    return _in_any_part(lambda part: part != part, x, "isnan")


@dispatched
def isinf(x: Any) -> Any:
    """Whether x is infinite, of either sign."""
    return _in_any_part(lambda part: abs(part) == math.inf, x, "isinf")


@dispatched
def isfinite(x: Any) -> Any:
    """Whether x is neither infinite nor NaN."""

    def element(value: Any) -> Expr:
        return all(*(abs(part) < math.inf for part in as_expr(value).parts))

    return on_any(element, x, name="isfinite")


@dispatched
def complex(real: Any, imag: Any) -> Any:
    """The complex number with these parts."""
    return on_any(ComplexExpr, real, imag, name="complex")


@dispatched
def real(x: Any) -> Any:
    """The real part."""
    return on_any(lambda value: as_expr(value).real, x, name="real")


@dispatched
def imag(x: Any) -> Any:
    """The imaginary part, which for a real number is 0."""
    return on_any(lambda value: as_expr(value).imag, x, name="imag")


@dispatched
def conj(x: Any) -> Any:
    """The complex conjugate."""
    return on_any(lambda value: as_expr(value).conj(), x, name="conj")


@dispatched
def angle(x: Any) -> Any:
    """The angle from the positive real axis, from -pi to pi. Its slopes at 0 are 0."""

    def element(value: Any) -> Expr:
        z = as_expr(value)
        turn = atan2(z.imag, z.real)
        return select(z == 0, stop_gradient(turn), turn)

    return on_any(element, x, name="angle")


@dispatched
def if_then_else(cond: Any, a: Any, b: Any) -> Any:
    """`a` where `cond` holds, else `b`. The other is not read and adds nothing to a gradient."""
    return on_any(select, cond, a, b, name="if_then_else")


def all(*conds: Any) -> Expr:
    """Whether every condition holds. Each guards the reads in those after it."""
    return Expr(conjoin([TRUE, *map(as_condition, conds)]))


def any(*conds: Any) -> Expr:
    """Whether some condition holds. Those after the first that does are not read."""
    return Expr(reduce(lambda a, b: apply("or", a, b), map(as_condition, conds), FALSE))


def const(value: Any, dtype: Any = None) -> Any:
    """A number as an element, or an array as a constant tensor."""
    if isinstance(value, np.ndarray | list | tuple):
        return constant_tensor(value, dtype)
    expr = as_expr(value)
    if dtype is None:
        return expr
    if not is_complex(as_dtype(dtype)):
        convert(expr, as_dtype(dtype))  # refuses a number that does not fit
    return expr.astype(dtype)


if not TYPE_CHECKING:  # to a type checker, a computed list would hide every name
    __all__ = [
        name
        for name, value in globals().items()
        if not name.startswith("_") and getattr(value, "__module__", None) == __name__
    ]
