"""Element-wise arithmetic, comparison and selection, which broadcast as in NumPy."""

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

import te
from te.core import dtypes
from te.frontend.broadcasting import elementwise
from te.ir.expr import Expr, Scalar, as_expr
from te.ir.tensor import Tensor
from te.ops.arguments import as_integer, as_tensor, operator

Operand = Any  # a tensor, an array, or a number, which takes the dtype that it meets


def pointwise(name: str, function: Callable[..., Any], *operands: Operand) -> Tensor:
    """`function` of the broadcast elements of the operands, each given as an expression."""
    items = [
        as_expr(x) if isinstance(x, Expr | Scalar) else as_tensor(x, f"An operand of {name}")
        for x in operands
    ]
    return elementwise(function, *items, name=name)


def _named(function: Callable[..., Tensor], name: str, meaning: str) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = meaning
    return operator(function)


def _unary(name: str, element: Callable[..., Any] | None = None) -> Callable[..., Tensor]:
    """By default, te's function of the same name."""
    each = element or getattr(te, name)

    def function(x: Tensor) -> Tensor:
        return pointwise(name, each, x)

    return _named(function, name, each.__doc__ or "")


def _binary(name: str, meaning: str, element: Callable[..., Any]) -> Callable[..., Tensor]:
    def function(a: Operand, b: Operand) -> Tensor:
        return pointwise(name, element, a, b)

    return _named(function, name, meaning)


def _negative(value: Expr) -> Any:
    """-x."""
    return -value


exp = _unary("exp")
exp2 = _unary("exp2")
expm1 = _unary("expm1")
log = _unary("log")
log2 = _unary("log2")
log10 = _unary("log10")
log1p = _unary("log1p")
sqrt = _unary("sqrt")
rsqrt = _unary("rsqrt")
sin = _unary("sin")
cos = _unary("cos")
tan = _unary("tan")
asin = _unary("asin")
acos = _unary("acos")
atan = _unary("atan")
sinh = _unary("sinh")
cosh = _unary("cosh")
tanh = _unary("tanh")
asinh = _unary("asinh")
acosh = _unary("acosh")
atanh = _unary("atanh")
sigmoid = _unary("sigmoid")
erf = _unary("erf")
erfc = _unary("erfc")
erfinv = _unary("erfinv")
lgamma = _unary("lgamma")
digamma = _unary("digamma")
floor = _unary("floor")
ceil = _unary("ceil")
trunc = _unary("trunc")
sign = _unary("sign")
abs = _unary("abs")
isnan = _unary("isnan")
isinf = _unary("isinf")
isfinite = _unary("isfinite")
real = _unary("real")
imag = _unary("imag")
conj = _unary("conj")
angle = _unary("angle")
negative = _unary("negative", _negative)

add = _binary("add", "a + b.", lambda a, b: a + b)
subtract = _binary("subtract", "a - b.", lambda a, b: a - b)
multiply = _binary("multiply", "a * b.", lambda a, b: a * b)
divide = _binary("divide", "a / b, as a float.", lambda a, b: a / b)
mod = _binary("mod", "The remainder of a / b, with the sign of b.", lambda a, b: a % b)
power = _binary("power", "a to the power b.", lambda a, b: a**b)
hypot = _binary("hypot", "sqrt(a**2 + b**2), without overflow.", te.hypot)
atan2 = _binary("atan2", "The angle of the point (b, a), from -pi to pi.", te.atan2)
logaddexp = _binary("logaddexp", "log(exp(a) + exp(b)), without overflow.", te.logaddexp)
maximum = _binary("maximum", "The greater of a and b, or NaN.", lambda a, b: te.max(a, b))
minimum = _binary("minimum", "The lesser of a and b, or NaN.", lambda a, b: te.min(a, b))
left_shift = _binary("left_shift", "a << b, for integers.", lambda a, b: a << b)
right_shift = _binary("right_shift", "a >> b, for integers.", lambda a, b: a >> b)
equal = _binary("equal", "a == b.", lambda a, b: a == b)
not_equal = _binary("not_equal", "a != b.", lambda a, b: a != b)
greater = _binary("greater", "a > b.", lambda a, b: a > b)
greater_equal = _binary("greater_equal", "a >= b.", lambda a, b: a >= b)
less = _binary("less", "a < b.", lambda a, b: a < b)
less_equal = _binary("less_equal", "a <= b.", lambda a, b: a <= b)


@operator
def round(x: Tensor, decimals: int = 0) -> Tensor:
    """Round to a number of decimal places, and halves to even."""
    decimals = as_integer(decimals, "The decimals of round")
    if dtypes.is_complex(x.dtype):
        return pointwise("round", te.complex, round(x.real, decimals), round(x.imag, decimals))
    if not decimals or (decimals > 0 and not dtypes.is_float(x.dtype)):
        return pointwise("round", te.round, x)
    if not dtypes.is_float(x.dtype):
        return pointwise("round", lambda value: _nearest_multiple(value, 10**-decimals), x)
    scale = float(f"1e{builtins.abs(decimals)}")  # infinite, where ** would raise

    def rounded(value: Expr) -> Any:
        scaled = value * scale if decimals > 0 else value / scale
        whole = te.round(scaled)
        result = (
            whole / scale if decimals > 0 else te.if_then_else(whole == 0, whole, whole * scale)
        )
        # A value whose multiple overflows has no decimals that far down.
        return te.if_then_else(te.abs(scaled) < np.inf, result, te.stop_gradient(value))

    return pointwise("round", rounded, x)


def _nearest_multiple(value: Expr, step: int) -> Any:
    """In integers, since a float would drop digits. Halves go to the even multiple."""
    wide = value if value.dtype == "uint64" else value.astype("int64")
    if step > dtypes.LIMITS[wide.dtype][1]:
        return te.const(0, value.dtype)
    count, rest = divmod(wide, step)
    is_up = (rest > step // 2) | ((rest == step // 2) & (count % 2 == 1))
    return (te.if_then_else(is_up, count + 1, count) * step).astype(value.dtype)


@operator
def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition holds, else `b`. Either may be a number."""
    return pointwise("where", te.if_then_else, condition, a, b)


@operator
def clip(x: Tensor, a_min: Operand = None, a_max: Operand = None) -> Tensor:
    """Limit x to a range, of which either end may be None. At a bound the gradient goes to x."""
    if x.dtype in dtypes.INTEGERS:  # a bound that the dtype cannot reach limits nothing
        a_min = None if isinstance(a_min, int) and a_min <= np.iinfo(x.dtype).min else a_min
        a_max = None if isinstance(a_max, int) and a_max >= np.iinfo(x.dtype).max else a_max
    bounds = {end: at for end, at in (("min", a_min), ("max", a_max)) if at is not None}

    def clipped(value: Expr, *limits: Expr) -> Any:
        for end, limit in zip(bounds, limits, strict=True):
            beyond = value < limit if end == "min" else value > limit
            value = te.if_then_else(beyond | te.isnan(limit), limit, value)
        return value

    return pointwise("clip", clipped, x, *bounds.values())


@operator
def cast(x: Tensor, dtype: Any) -> Tensor:
    """x in another dtype. The gradient passes between floats, and is zero through an integer."""
    return x.astype(dtype)
