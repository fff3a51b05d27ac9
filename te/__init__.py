"""Tensor expressions: define operators element by element."""

import sys as _sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from te.frontend.custom_gradient import custom_gradient
from te.frontend.define import compute, placeholder, scatter, var
from te.frontend.functions import (
    abs,
    acos,
    all,
    any,
    asin,
    atan,
    atan2,
    ceil,
    const,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    floor,
    if_then_else,
    isnan,
    log,
    log1p,
    log2,
    logaddexp,
    power,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    stop_gradient,
    tan,
    tanh,
    trunc,
)  # fmt: skip
from te.frontend.methods import attach_methods as _attach_methods
from te.frontend.recurrence import iterate, scan
from te.frontend.reducers import (
    argmax,
    argmin,
    comm_reducer,
    logsumexp,
    max,
    max_value,
    min,
    min_value,
    prod,
    reduce_axis,
    sum,
)
from te.ir.expr import Expr
from te.ir.interpreter import evaluate
from te.ir.printer import pretty_tensors as _pretty_tensors
from te.ir.tensor import Tensor
from te.ir.tensor import as_tensors as _as_tensors
from te.lazy import on_first_use

_attach_methods()

# Pickles of format 1 name the function of an op such as custom_op(te.exp) by these modules.
_sys.modules["te.functions"] = _sys.modules["te.frontend.functions"]
_sys.modules["te.reducers"] = _sys.modules["te.frontend.reducers"]

if TYPE_CHECKING:
    from te import ops
else:
    __getattr__ = on_first_use(
        globals(),
        {"ops": "te.ops"},
        {
            **dict.fromkeys(("clip", "clamp"), "te.min(te.max(x, low), high)"),
            **dict.fromkeys(("where", "select"), "te.if_then_else(condition, a, b)"),
            "maximum": "te.max(a, b)",
            "minimum": "te.min(a, b)",
            "pow": "te.power(a, b)",
        },
    )

__all__ = [
    "Expr", "Tensor", "abs", "acos", "all", "any", "argmax", "argmin", "asin", "atan", "atan2",
    "ceil", "comm_reducer", "compute", "const", "cos", "cosh", "custom_gradient", "erf", "evaluate",
    "exp", "expm1", "floor", "if_then_else", "isnan", "iterate", "log", "log1p", "log2",
    "logaddexp", "logsumexp", "max", "max_value", "min", "min_value", "ops", "placeholder", "power",
    "pretty", "prod", "reduce_axis", "round", "rsqrt", "scan", "scatter", "sigmoid", "sign", "sin",
    "sinh", "sqrt", "stop_gradient", "sum", "tan", "tanh", "trunc", "var",
]  # fmt: skip


def pretty(tensors: Tensor | Sequence[Tensor]) -> str:
    """Index notation for the tensors and all that they depend on."""
    return _pretty_tensors(_as_tensors(tensors, "The things to print"))
