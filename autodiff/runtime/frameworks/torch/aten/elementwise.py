"""Element-wise operators and fills. Each function here is of elements in the result's dtype."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import te
from autodiff.runtime.frameworks.torch.aten.table import (
    RULES,
    Result,
    dtype_in_te,
    require,
    rule,
)
from te import if_then_else as select
from te import ops
from te.core import dtypes
from te.frontend.broadcasting import broadcast_read
from te.ir.expr import Expr, as_expr
from te.ir.tensor import Tensor


def _scaled(x: Any, factor: Any) -> Any:
    return x if isinstance(factor, int | float) and factor == 1 else x * factor


def _is_negative(x: Any) -> Any:
    """The sign bit, which tells -0.0 from 0.0."""
    return (x < 0) | (1 / as_expr(x) < 0)


def _sign(x: Expr) -> Any:
    return select(te.isnan(x), 0, te.sign(x))


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return a / b
    if dtypes.is_float(as_expr(a).dtype) or dtypes.is_float(as_expr(b).dtype):
        return a // b if rounding_mode == "floor" else te.trunc(a / b)
    _require_no_zero(b)
    return a // b if rounding_mode == "floor" else (a - _fmod(a, b)) // b


def _require_no_zero(divisor: Any) -> None:
    """PyTorch raises an error where tegrad would give 0."""
    node = as_expr(divisor).node
    is_safe = dtypes.is_float(node.dtype) or node.op == "size" or (node.op == "const" and node.data)
    require(is_safe, "an integer divisor may be 0")


def _remainder(a: Any, b: Any) -> Any:
    if not dtypes.is_float(as_expr(a).dtype):
        _require_no_zero(b)
    return a % b


def _fmod(a: Any, b: Any) -> Any:
    return select(a < 0, -_remainder(-a, abs(b)), _remainder(a, abs(b)))


def _power(x: Any, y: Any) -> Any:
    if isinstance(y, int | float) and dtypes.is_float(x.dtype):
        special: dict[float, Any]
        special = {0.5: te.sqrt, -0.5: te.rsqrt, -1: lambda x: 1 / x, -2: lambda x: 1 / (x * x)}
        if y in special:
            return special[y](x)
    return x**y


def _clamp(x: Expr, low: Any = None, high: Any = None) -> Any:
    """At a bound the gradient goes to x."""
    if low is not None:
        if isinstance(low, Expr) and isinstance(high, Expr):  # equal bounds get none from below
            low = select(low == high, te.stop_gradient(low), low)
        x = select((x < low) | te.isnan(as_expr(low)), low, x)
    return x if high is None else select((x > high) | te.isnan(as_expr(high)), high, x)


def _hardtanh(x: Expr, low: Any, high: Any) -> Any:
    return select(x <= low, low, select(x >= high, high, x))


def _elu(x: Expr, alpha: Any, scale: Any = 1, input_scale: Any = 1) -> Any:
    return select(x <= 0, te.expm1(_scaled(x, input_scale)) * (alpha * scale), _scaled(x, scale))


def _softplus(x: Expr, beta: Any, threshold: Any) -> Any:
    return select(_scaled(x, beta) > threshold, x, te.logaddexp(_scaled(x, beta), 0) / beta)


def _lerp(start: Expr, end: Expr, weight: Any) -> Any:
    gap = end - start
    return select(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))


def _logit(x: Expr, eps: float | None) -> Any:
    x = x if eps is None else select(x < eps, eps, select(x > 1 - eps, 1 - eps, x))
    return te.log(x / (1 - x))


def _times_log(x: Any, logarithm: Any, argument: Any, singular: float) -> Any:
    """0 where x is, with the slope `logarithm` wherever that exists."""
    is_void = (as_expr(x) == 0) & ((argument <= singular) | te.isinf(as_expr(argument)))
    return select(is_void, 0, x * logarithm)


def _nan_to_num(out: Result, x: Tensor, nan: Any, positive: Any, negative: Any) -> Tensor:
    if not dtypes.is_float(x.dtype):
        return x
    largest = torch.finfo(getattr(torch, x.dtype)).max
    high = largest if positive is None else positive
    low = -largest if negative is None else negative

    def element(v: Expr) -> Any:
        return select(te.isnan(v), nan or 0, select(te.isinf(v), select(v > 0, high, low), v))

    return out.of(lambda *i: element(x[i]))


def _angle(y: Expr, x: Expr) -> Any:
    """It has no slope at the origin."""
    return select((y == 0) & (x == 0), te.stop_gradient(te.atan2(y, x)), te.atan2(y, x))


def _sinc(x: Expr) -> Any:
    angle = math.pi * x
    return select(x == 0, 1 - angle * angle / 6, te.sin(angle) / angle)


def _round(x: Expr, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    if not decimals:
        return te.round(x)
    return te.round(x * scale) / scale if decimals > 0 else te.round(x / scale) * scale


_SAME_NAME = """abs acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfc erfinv exp
    exp2 expm1 floor hypot lgamma log log10 log1p log2 logaddexp rsqrt sigmoid sin sinh sqrt tan
    tanh trunc"""

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(te, name) for name in _SAME_NAME.split()},
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "mul": lambda a, b: a * b,
    "div": _divide,
    "floor_divide": partial(_divide, rounding_mode="floor"),
    "remainder": _remainder,
    "fmod": _fmod,
    "pow": _power,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "addcmul": lambda x, a, b, value=1: x + _scaled(a, value) * b,
    "addcdiv": lambda x, a, b, value=1: x + _scaled(a, value) / b,
    "lerp": _lerp,
    "maximum": te.max,
    "minimum": te.min,
    "fmax": lambda a, b: select((a >= b) | te.isnan(b), a, b),
    "fmin": lambda a, b: select((a <= b) | te.isnan(b), a, b),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "sign": _sign,
    "sgn": _sign,
    "copysign": lambda a, b: select(_is_negative(b), -abs(a), abs(a)),
    "round": _round,
    "frac": lambda x: x - te.trunc(x),
    "angle": lambda x: select(te.isnan(x), te.stop_gradient(x), select(x < 0, math.pi, 0.0)),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "ldexp": lambda x, exponent: x * te.exp2(exponent),
    "logaddexp2": lambda a, b: te.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "atan2": _angle,
    "logit": _logit,
    "sinc": _sinc,
    "polygamma": te.polygamma,
    "xlogy": lambda x, y: _times_log(x, te.log(y), y, 0),
    "special_xlog1py": lambda x, y: _times_log(x, te.log1p(y), y, -1),
    "special_entr": lambda x: select(x < 0, -math.inf, -_times_log(x, te.log(x), x, 0)),
    "special_ndtri": lambda p: math.sqrt(2) * te.erfinv(2 * p.astype("float64") - 1),
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_xor": lambda a, b: a ^ b,
    "bitwise_not": lambda x: ~x,
    # The result is a bool, so these are given their operands as such.
    "logical_and": lambda a, b: a & b,
    "logical_or": lambda a, b: a | b,
    "logical_xor": lambda a, b: a != b,
    "logical_not": lambda x: ~x,
    "relu": lambda x: select(x <= 0, 0, x),
    "threshold": lambda x, threshold, value: select(x <= threshold, value, x),
    "leaky_relu": lambda x, slope: select(x > 0, x, x * slope),
    "_prelu_kernel": lambda x, slope: select(x > 0, x, x * slope),
    "hardtanh": _hardtanh,
    "hardsigmoid": lambda x: _hardtanh(x + 3, 0, 6) / 6,
    "hardswish": lambda x: select(x <= -3, 0, select(x >= 3, x, x * (x + 3) / 6)),
    "hardshrink": lambda x, width: select(abs(x) <= width, 0, x),
    "softshrink": lambda x, width: select(abs(x) <= width, 0, x - te.sign(x) * width),
    "elu": _elu,
    "celu": lambda x, alpha: _elu(x, alpha, 1, 1 / alpha),
    "softplus": _softplus,
    "silu": lambda x: x * te.sigmoid(x),
    "mish": lambda x: x * te.tanh(te.logaddexp(x, 0)),
    # What PyTorch's own backward pass calls, when `autograd.grad` is part of the program.
    "tanh_backward": lambda head, y: head * (1 - y * y),
    "sigmoid_backward": lambda head, y: head * (1 - y) * y,
    "threshold_backward": lambda head, x, threshold: select(x <= threshold, 0, head),
    "softplus_backward": lambda head, x, beta, threshold: select(
        _scaled(x, beta) > threshold, head, head * te.sigmoid(_scaled(x, beta))
    ),
}

_TESTS: dict[str, Callable[..., Any]] = {
    "eq": lambda a, b: a == b,
    "ne": lambda a, b: a != b,
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "isnan": te.isnan,
    "isinf": te.isinf,
    "isposinf": lambda x: te.isinf(x) & (x > 0),
    "isneginf": lambda x: te.isinf(x) & (x < 0),
    "signbit": _is_negative,
}


def element_of(operand: Any, index: tuple[Any, ...], dtype: str) -> Any:
    """A number is left as it is, and takes the dtype that it meets."""
    if not isinstance(operand, Tensor):
        return operand
    element = broadcast_read(operand, index)
    return element if operand.dtype == dtype else element.astype(dtype)


def _pointwise(
    function: Callable[..., Any], dtype: str | None, out: Result, *operands: Any, **options: Any
) -> Tensor:
    def element(*index: Any) -> Any:
        return function(*(element_of(x, index, dtype or out.dtype) for x in operands), **options)

    return out.of(element)


def _test(function: Callable[..., Any], out: Result, *operands: Any) -> Tensor:
    """Its operands are brought to the dtype that their sum would have."""
    examples = [_example_of(operand) for operand in operands]
    dtype = dtype_in_te(torch.result_type(examples[0], examples[-1]))
    return _pointwise(function, dtype, out, *operands)


def _example_of(operand: Any) -> Any:
    if isinstance(operand, Tensor):
        return torch.empty([0] if operand.ndim else [], dtype=getattr(torch, operand.dtype))
    return (0.0 if dtypes.is_float(operand.dtype) else 0) if isinstance(operand, Expr) else operand


RULES |= {name: partial(_pointwise, function, None) for name, function in _ARITHMETIC.items()}
RULES |= {name: partial(_test, function) for name, function in _TESTS.items()}
RULES["nan_to_num"] = _nan_to_num


@rule("where.self")
def _where(out: Result, condition: Tensor, a: Any, b: Any) -> Tensor:
    def element(*i: Any) -> Any:
        return select(broadcast_read(condition, i), *(element_of(x, i, out.dtype) for x in (a, b)))

    return out.of(element)


@rule("masked_fill")
def _masked_fill(out: Result, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    filler = value if isinstance(value, Tensor) else as_expr(value).astype(out.dtype)
    return _where(out, mask, filler, x)


@rule("gelu")
def _gelu(out: Result, x: Tensor, approximate: str = "none") -> Tensor:
    return ops.gelu(x, approximate)


@rule("log_sigmoid_forward")
def _log_sigmoid(outs: list[Result], x: Tensor) -> list[Any]:
    return [outs[0].of(lambda *i: -te.logaddexp(-x[i], 0)), None]


@rule("glu")
def _glu(out: Result, x: Tensor, dim: int) -> Tensor:
    value, gate = ops.split(x, 2, dim)
    return out.of(lambda *i: value[i] * te.sigmoid(gate[i]))


@rule("_to_copy prims.convert_element_type")
def _convert(out: Result, x: Tensor, *_: Any) -> Tensor:
    return out.of(lambda *i: x[i])


@rule("copy.default fill")
def _overwrite(out: Result, x: Tensor, source: Any, *_: Any) -> Tensor:
    return out.of(lambda *i: element_of(source, i, out.dtype))


@rule("zero zeros zeros_like new_zeros empty empty_like new_empty empty_strided new_empty_strided")
@rule("empty_permuted _efficientzerotensor")
def _zeros(out: Result, *_: Any) -> Tensor:
    return out.of(lambda *i: 0)


@rule("ones ones_like new_ones")
def _ones(out: Result, *_: Any) -> Tensor:
    return out.of(lambda *i: 1)


@rule("full full_like new_full scalar_tensor")
def _full(out: Result, *arguments: Any) -> Tensor:
    return out.of(lambda *i: arguments[-1])


@rule("arange")
def _arange(out: Result, *bounds: Any) -> Tensor:
    start, _, step = (*bounds, 1)[:3] if len(bounds) > 1 else (0, None, 1)
    if not dtypes.is_float(out.dtype):
        start, step = as_expr(start).astype("int64"), as_expr(step).astype("int64")
    return out.of(lambda i: start + step * i)


@rule("linspace.default")
def _linspace(out: Result, start: Any, end: Any, steps: Any) -> Tensor:
    require(dtypes.is_float(out.dtype), "it gives integers")
    return out.of(lambda i: _lerp(start, end, i / te.max(steps - 1, 1)))


@rule("eye")
def _eye(out: Result, *_: Any) -> Tensor:
    return out.of(lambda i, j: i == j)
