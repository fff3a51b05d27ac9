"""Math functions and branches. Each takes elements, or whole tensors that it broadcasts."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from te.core.dtypes import as_dtype
from te.core.nodes import FALSE, TRUE
from te.core.primitives import apply, conjoin
from te.frontend.broadcasting import on_any, operate_on_any
from te.frontend.define import constant_tensor
from te.frontend.dispatch import dispatched
from te.ir.expr import Expr, as_condition, as_expr, convert, operate, select


def _function(op: str, meaning: str, arity: int = 1) -> Callable[..., Any]:
    def unary(x: Any) -> Any:
        return operate_on_any(op, x)

    def binary(a: Any, b: Any) -> Any:
        return operate_on_any(op, a, b)

    function: Callable[..., Any] = unary if arity == 1 else binary
    function.__name__ = function.__qualname__ = op
    function.__doc__ = meaning
    return dispatched(function)


exp = _function("exp", "e to the power x.")
expm1 = _function("expm1", "exp(x) - 1, accurate near 0.")
log = _function("log", "The natural logarithm.")
log2 = _function("log2", "The logarithm to base 2.")
log1p = _function("log1p", "log(1 + x), accurate near 0.")
logaddexp = _function("logaddexp", "log(exp(a) + exp(b)), without overflow.", arity=2)
sqrt = _function("sqrt", "The square root.")
rsqrt = _function("rsqrt", "1 / sqrt(x).")
power = _function("power", "a to the power b.", arity=2)
sin = _function("sin", "The sine of x radians.")
cos = _function("cos", "The cosine of x radians.")
tan = _function("tan", "The tangent of x radians.")
asin = _function("asin", "The inverse sine.")
acos = _function("acos", "The inverse cosine.")
atan = _function("atan", "The inverse tangent.")
atan2 = _function("atan2", "The angle of the point (b, a), from -pi to pi.", arity=2)
sinh = _function("sinh", "The hyperbolic sine.")
cosh = _function("cosh", "The hyperbolic cosine.")
tanh = _function("tanh", "The hyperbolic tangent.")
sigmoid = _function("sigmoid", "1 / (1 + exp(-x)).")
erf = _function("erf", "The error function.")
abs = _function("abs", "The absolute value.")
sign = _function("sign", "-1, 0 or 1.")
floor = _function("floor", "Round down.")
ceil = _function("ceil", "Round up.")
trunc = _function("trunc", "Round towards zero.")
round = _function("round", "Round to the nearest whole number, and halves to even.")
stop_gradient = _function("stop_gradient", "x, treated as a constant by differentiation.")


@dispatched
def isnan(x: Any) -> Any:
    """Whether x is NaN."""
    return on_any(lambda element: operate("ne", element, element), x, name="isnan")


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
    convert(expr, as_dtype(dtype))  # refuses a number that does not fit
    return expr.astype(dtype)
