"""Tensor expressions: define operators element by element."""

import sys as _sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from te.frontend.custom_gradient import custom_gradient as custom_gradient
from te.frontend.define import compute as compute
from te.frontend.define import placeholder as placeholder
from te.frontend.define import scatter as scatter
from te.frontend.define import var as var
from te.frontend.fixed_point import fixed_point as fixed_point
from te.frontend.functions import *  # noqa: F403
from te.frontend.methods import attach_methods as _attach_methods
from te.frontend.recurrence import iterate as iterate
from te.frontend.reducers import argmax as argmax
from te.frontend.reducers import argmin as argmin
from te.frontend.reducers import comm_reducer as comm_reducer
from te.frontend.reducers import logsumexp as logsumexp
from te.frontend.reducers import max as max
from te.frontend.reducers import max_value as max_value
from te.frontend.reducers import min as min
from te.frontend.reducers import min_value as min_value
from te.frontend.reducers import prod as prod
from te.frontend.reducers import reduce_axis as reduce_axis
from te.frontend.reducers import sum as sum
from te.frontend.scan import scan as scan
from te.frontend.while_loops import while_loop as while_loop
from te.ir.complex_tensors import as_pairs as _as_pairs
from te.ir.expr import Expr as Expr
from te.ir.interpreter import evaluate as evaluate
from te.ir.printer import pretty_tensors as _pretty_tensors
from te.ir.tensor import Tensor as Tensor
from te.lazy import on_first_use as _on_first_use

_attach_methods()

# Pickles of format 1 name the function of an op such as custom_op(te.exp) by these modules.
_sys.modules["te.functions"] = _sys.modules["te.frontend.functions"]
_sys.modules["te.reducers"] = _sys.modules["te.frontend.reducers"]

if TYPE_CHECKING:
    from te import ops as ops
else:
    __getattr__ = _on_first_use(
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


def pretty(tensors: Tensor | Sequence[Tensor]) -> str:
    """Index notation for the tensors and all that they depend on."""
    return _pretty_tensors(_as_pairs(tensors, "The things to print"))


if not TYPE_CHECKING:  # to a type checker, a computed list would hide every name
    __all__ = ["ops"] + [
        name
        for name, value in globals().items()
        if not name.startswith("_") and getattr(value, "__module__", "").startswith("te")
    ]
