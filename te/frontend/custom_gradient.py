"""Attaching a gradient rule to a tensor."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from te.core.nodes import load
from te.frontend.define import accepts
from te.ir.complex_tensors import ComplexTensor, Storage, from_pairs, to_pairs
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
    (t,) = as_tensors([t], "Tensors given a custom gradient", may_be_complex=True)
    sources = as_tensors(deps, f"The dependencies of {t.name}", may_be_complex=True)
    if any(isinstance(tensor, ComplexTensor) for tensor in (t, *sources)):
        user_rule(t, [], rule)
        storage, is_complex = Storage(sources), isinstance(t, ComplexTensor)
        on_parts = functools.partial(_rule_on_parts, rule, storage, is_complex)
        whole = custom_gradient(to_pairs(t), storage.split(sources), on_parts)
        return from_pairs(whole) if is_complex else whole
    result = t.like()
    result.rule = user_rule(t, deps, rule)
    attach([assign(result, lambda index: load(t, index))])
    return result


def _rule_on_parts(
    rule: Any, storage: Storage, is_complex: bool, t: Tensor, deps: list[Tensor], head: Tensor
) -> Any:
    if is_complex:
        t, head = from_pairs(t), from_pairs(head)
    sources = storage.join(deps)
    results = rule(t, sources, head)
    adjoints = list(results) if isinstance(results, list | tuple) else [results]
    if results is None or len(adjoints) != len(sources):
        raise ValueError(
            f"The gradient rule of {t.name} must return one adjoint for each of its "
            f"{len(sources)} dependencies."
        )
    return storage.split(adjoints)
