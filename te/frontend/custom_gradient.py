"""Attaching a gradient rule to a tensor."""

from collections.abc import Callable, Sequence
from typing import Any

from te.core.nodes import load
from te.frontend.define import accepts
from te.ir.graph import attach
from te.ir.rules import UserRule
from te.ir.stages import assign
from te.ir.tensor import Tensor, as_tensors


def user_rule(tensor: Tensor, deps: Tensor | Sequence[Tensor], rule: Any) -> UserRule:
    if not accepts(rule, 3):
        raise TypeError(f"The gradient rule of {tensor.name} must be a function (t, deps, head).")
    return UserRule(tuple(as_tensors(deps, f"The dependencies of {tensor.name}")), rule)


def custom_gradient(t: Tensor, deps: Sequence[Tensor], rule: Callable[..., Any]) -> Tensor:
    """`t`, with its own gradient: `rule(t, deps, head)` returns one adjoint per dependency."""
    (t,) = as_tensors([t], "Tensors given a custom gradient")
    result = t.like()
    result.rule = user_rule(t, deps, rule)
    attach([assign(result, lambda index: load(t, index))])
    return result
