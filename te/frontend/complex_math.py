"""Each operation on complex elements, in terms of real ones.

    (a + bi) * (c + di)      is      (a * c - b * d) + (a * d + b * c)i

The differentiator sees only the real formulas. So a formula must have the right slopes on the axes
too, and takes a sign by a branch and not by `abs`. Branch cuts are NumPy's.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from te.core.nodes import is_const
from te.frontend import functions as fn
from te.ir.expr import COMPLEX_RULES, ComplexExpr, Expr, as_expr, operate, select

_MAX_MULTIPLIED_POWER = 100
Z = ComplexExpr


def _is_zero(x: Expr) -> bool:
    return is_const(x.node, 0)


def _times(a: Expr, b: Expr) -> Any:
    """The missing part of a real or an imaginary number costs nothing, and makes no NaN."""
    return a if _is_zero(a) else b if _is_zero(b) else a * b


def _plus(a: Expr, b: Expr) -> Any:
    return a if _is_zero(b) else b if _is_zero(a) else a + b


def _minus(a: Expr, b: Expr) -> Any:
    return a if _is_zero(b) else -b if _is_zero(a) else a - b


def _mul(z: Z, w: Z) -> Z:
    (a, b), (c, d) = z.parts, w.parts
    return Z(_minus(_times(a, c), _times(b, d)), _plus(_times(a, d), _times(b, c)))


def _div(z: Z, w: Z) -> Any:
    """Scaled, so that the squares stay in range. The scale cancels, so it needs no gradient."""
    (a, b), (c, d) = z.parts, w.parts
    if _is_zero(d):
        return Z(a / c, b / c)
    tiny = float(np.finfo(c.dtype).tiny)
    size = operate("min", operate("max", operate("max", abs(c), abs(d)), tiny), 1 / tiny)
    scale = fn.stop_gradient(1 / size)
    u, v = c * scale, d * scale
    return z * Z(u, -v) * (scale / (u * u + v * v))


def _turned(z: Z) -> Z:
    """i z"""
    return Z(-z.imag, z.real)


def _turned_back(z: Z) -> Z:
    return Z(z.imag, -z.real)


def _polar(size: Expr, angle: Expr) -> Z:
    return Z(_times(size, fn.cos(angle)), _times(size, fn.sin(angle)))


def _expm1(z: Z) -> Z:
    a, b = z.parts
    return Z(fn.expm1(a) * fn.cos(b) - 2 * fn.sin(b / 2) ** 2, fn.exp(a) * fn.sin(b))


def _log1p(z: Z) -> Z:
    (a, b), far = z.parts, fn.log(1 + z)
    near = fn.log1p(a * (2 + a) + b * b) / 2
    return Z(select(abs(a) + abs(b) < 0.5, near, far.real), far.imag)


def _sqrt(z: Z) -> Any:
    """The larger part comes from a sum that cannot cancel, and the other from their product."""
    a, b = z.parts
    large = fn.sqrt(abs(z) / 2 + select(a < 0, -a, a) / 2)
    small = select(large == 0, b, b / (2 * large))
    is_below = (b < 0) | (1 / b < 0)  # -0.0 too
    return select(a < 0, select(is_below, -Z(small, large), Z(small, large)), Z(large, small))


def _power(z: Z, w: Z) -> Any:
    exponent = w.real.node
    is_fixed = exponent.op == "const" and _is_zero(w.imag)
    if is_fixed and abs(exponent.data) <= _MAX_MULTIPLIED_POWER and not exponent.data % 1:
        result = _multiplied(z, abs(int(exponent.data)))
        return 1 / result if exponent.data < 0 else result
    at_zero = select(w == 0, 1, select(w == 1, z, select(w == 2, z * z, 0)))
    return select((z == 0) & ((w.real > 0) | (w == 0)), at_zero, fn.exp(w * fn.log(z)))


def _multiplied(z: Z, count: int) -> Any:
    if count < 2:
        return z if count else z * 0 + 1
    half = _multiplied(z, count // 2)
    return half * half * z if count % 2 else half * half


def _sinh(z: Z) -> Z:
    a, b = z.parts
    return Z(fn.sinh(a) * fn.cos(b), fn.cosh(a) * fn.sin(b))


def _cosh(z: Z) -> Z:
    a, b = z.parts
    return Z(fn.cosh(a) * fn.cos(b), fn.sinh(a) * fn.sin(b))


def _tanh(z: Z) -> Z:
    """The usual formula, divided through by cosh(a)**2, which would overflow."""
    a, b = z.parts
    t, decay, c = fn.tanh(a), 4 * fn.sigmoid(2 * a) * fn.sigmoid(-2 * a), fn.cos(b)
    denominator = t * t + decay * c * c
    return Z(t / denominator, decay * c * fn.sin(b) / denominator)


def _sigmoid(z: Z) -> Any:
    decay = fn.exp(select(z.real < 0, z, -z))
    return select(z.real < 0, decay, 1) / (1 + decay)


# The inverse sines and cosines are Kahan's products of two roots, in which nothing cancels.
def _asin(z: Z) -> Z:
    (a, b), (c, d) = fn.sqrt(1 - z).parts, fn.sqrt(1 + z).parts
    return Z(fn.atan2(z.real, a * c - b * d), fn.asinh(a * d - b * c))


def _acos(z: Z) -> Z:
    (a, b), (c, d) = fn.sqrt(1 - z).parts, fn.sqrt(1 + z).parts
    return Z(2 * fn.atan2(a, c), fn.asinh(c * b - d * a))


def _acosh(z: Z) -> Z:
    (a, b), (c, d) = fn.sqrt(z - 1).parts, fn.sqrt(z + 1).parts
    return Z(fn.asinh(a * c + b * d), 2 * fn.atan2(b, c))


def _by_part(op: str) -> Callable[[Z], Z]:
    return lambda z: Z(operate(op, z.real), operate(op, z.imag))


RULES: dict[str, Callable[..., Any]] = {
    **{op: _by_part(op) for op in ("neg", "round", "stop_gradient")},
    "add": lambda z, w: Z(_plus(z.real, w.real), _plus(z.imag, w.imag)),
    "sub": lambda z, w: Z(_minus(z.real, w.real), _minus(z.imag, w.imag)),
    "mul": _mul,
    "div": _div,
    "eq": lambda z, w: (z.real == w.real) & (z.imag == w.imag),
    "ne": lambda z, w: (z.real != w.real) | (z.imag != w.imag),
    "abs": lambda z: fn.hypot(*z.parts),
    "sign": lambda z: select(z == 0, as_expr(0), z / abs(z)),
    "power": _power,
    "sqrt": _sqrt,
    "rsqrt": lambda z: 1 / _sqrt(z),
    "exp": lambda z: _polar(fn.exp(z.real), z.imag),
    "exp2": lambda z: _polar(fn.exp2(z.real), z.imag * math.log(2)),
    "expm1": _expm1,
    "log": lambda z: Z(fn.log(abs(z)), fn.atan2(z.imag, z.real)),
    "log2": lambda z: fn.log(z) * (1 / math.log(2)),
    "log10": lambda z: fn.log(z) * (1 / math.log(10)),
    "log1p": _log1p,
    "sigmoid": _sigmoid,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _turned_back(_sinh(_turned(z))),
    "cos": lambda z: _cosh(_turned(z)),
    "tan": lambda z: _turned_back(_tanh(_turned(z))),
    "asin": _asin,
    "acos": _acos,
    "atan": lambda z: _turned_back(fn.atanh(_turned(z))),
    "asinh": lambda z: _turned(_asin(_turned_back(z))),
    "acosh": _acosh,
    "atanh": lambda z: (_log1p(z) - _log1p(-z)) * 0.5,
}


def attach_complex_rules() -> None:
    COMPLEX_RULES.update(RULES)
