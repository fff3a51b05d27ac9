"""Tie the gradient rules of a trace to the call that made it.

A rule is a Python function that runs whenever a derivative is first needed, maybe after what it
reads has changed. So it is replaced by a copy with the state of the call, and run at once: that
records its guards, and gives a digest that tells ops with equal values but other rules apart.
"""

import logging
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from autodiff.reverse import pullback
from autodiff.runtime.tracing.operation import digest_of
from autodiff.runtime.tracing.sizes import SizeGuards
from autodiff.runtime.tracing.snapshot import Vocabulary
from autodiff.runtime.tracing.substitution import Places
from te.core.dtypes import is_float
from te.ir.rules import UserRule, innermost_rule
from te.ir.serialise import reachable
from te.ir.size_guards import deciding_sizes
from te.ir.tensor import Tensor

_log = logging.getLogger("tegrad.tracing")
_ORDERS = 3  # to which rules that attach rules are followed


class _FrozenRule:
    def __init__(self, function: Callable[..., Any], sizes: SizeGuards, since: int) -> None:
        self._vocabulary, self._sizes, self._since = Vocabulary(), sizes, since
        self._function = self._state_of(function).frozen()
        self._state = self._state_of(self._function)
        self._state.watch_only_fixed()
        self.attaches_rules = False

    def _state_of(self, function: Callable[..., Any]) -> Places:
        while True:
            state = Places(self._vocabulary)
            state.add_call(function, (), {})
            if state.names is self._vocabulary.names:
                return state

    def __call__(self, *arguments: Any) -> Any:
        if self._sizes.is_sealed and not self._state.is_current():
            raise RuntimeError(
                "A gradient rule reads an attribute of a class, or of a module that it imports, "
                "which has changed since the op was called. Pass that value as an argument."
            )
        with deciding_sizes(self._sizes.decide):
            results = self._function(*arguments)
        adjoints = results if isinstance(results, list | tuple) else [results]
        tensors = [tensor for tensor in adjoints if isinstance(tensor, Tensor)]
        self.attaches_rules |= bool(_freeze(tensors, self._sizes, self._since))
        return results


def _freeze(tensors: Sequence[Tensor], sizes: SizeGuards, since: int) -> list[_FrozenRule]:
    """Freeze each rule that is not yet, on tensors whose serial number is above `since`."""
    frozen = []
    for tensor in reachable(tensors):
        rule = innermost_rule(tensor.rule if tensor.serial > since else None)
        if isinstance(rule, UserRule) and not isinstance(rule.function, _FrozenRule):
            frozen.append(_FrozenRule(rule.function, sizes, since))
            rule.function = frozen[-1]
    return frozen


def settle_rules(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], sizes: SizeGuards, since: int, strict: bool
) -> tuple[str, list[Tensor]]:
    """A digest of the rules behind `outputs`, and the gradients that they gave.

    Unless `strict`, a rule that fails is left to fail again, if a gradient is ever asked for.
    """
    rules = _freeze(outputs, sizes, since)
    if not rules:
        return "", []
    wanted, gradients = [tensor for tensor in inputs if is_float(tensor.dtype)], []
    for _ in range(_ORDERS):
        outputs = [tensor for tensor in outputs if is_float(tensor.dtype)]
        try:
            outputs = pullback(outputs, wanted, [tensor.like("head") for tensor in outputs])
        except Exception as error:
            if strict:
                raise
            _log.debug("A gradient rule cannot be traced: %r", error)
            return uuid.uuid4().hex, []
        gradients += outputs
        if not any(rule.attaches_rules for rule in rules):
            break
    return digest_of([*inputs, *gradients]), gradients
