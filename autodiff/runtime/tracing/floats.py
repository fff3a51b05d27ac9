"""Python floats that a kernel takes at run time.

    x * (1 - rate) if rate > 0 else x

With a `RunTimeFloat` for `rate`, the kernel gets the scalar input `1 - rate`, and the trace gets
the guard `rate > 0`. Python works out both at each call, so they mean what they do on any float.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from te.ir.expr import Expr, Operators, operate
from te.ir.tensor import Tensor

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod")},
    **{"neg": operator.neg, "abs": abs, "div": operator.truediv, "power": operator.pow},
}
_COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")}


class Formula(NamedTuple):
    text: str  # equal for equal formulas
    value: Callable[[Sequence[Any]], Any]  # given the floats of a call


class FloatGuards:
    """What one trace did with its run-time floats."""

    def __init__(self, floats: Sequence[Any]) -> None:
        self.floats = floats
        self.inputs: dict[str, tuple[Tensor, Formula]] = {}
        self.answers: dict[str, tuple[Formula, bool]] = {}
        self.refusal: TypeError | None = None  # kept, as the function may well catch it
        self.is_sealed = False

    def stand_in(self, place: int) -> RunTimeFloat:
        return RunTimeFloat(self, Formula(f"#{place}", operator.itemgetter(place)))

    def values(self, floats: Sequence[Any]) -> list[Any] | None:
        """The scalar inputs for a call, or None if a guard fails."""
        try:
            for formula, answer in self.answers.values():
                if formula.value(floats) != answer:
                    return None
            return [np.array(float(f.value(floats))) for _, f in self.inputs.values()]
        except (ArithmeticError, TypeError):  # the function must meet that itself
            return None

    def input_for(self, formula: Formula) -> Tensor:
        if formula.text not in self.inputs:
            self._require_open()
            tensor = Tensor("scalar", (), "float64")
            self.inputs[formula.text] = tensor.weaken(tensor), formula
        return self.inputs[formula.text][0]

    def decide(self, formula: Formula) -> bool:
        if formula.text not in self.answers:
            self._require_open()
            self.answers[formula.text] = formula, bool(formula.value(self.floats))
        return self.answers[formula.text][1]

    def _require_open(self) -> None:
        if self.is_sealed:
            raise TypeError(
                "A gradient rule uses a float in a way that it did not when the op was called. "
                "Pass the float as a rank-0 array."
            )


class RunTimeFloat(Operators):
    """To `isinstance` it is a float, and to `te` a weak scalar. Any other use is refused."""

    __slots__ = ("_formula", "_guards")

    def __init__(self, guards: FloatGuards, formula: Formula) -> None:
        self._guards, self._formula = guards, formula

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._formula.value(self._guards.floats))

    def element(self) -> Expr:
        element: Expr = self._guards.input_for(self._formula)[()]
        return element

    def _operate(self, op: str, *operands: Any) -> Any:
        if any(isinstance(operand, Expr | Tensor) for operand in operands):
            return NotImplemented
        if op in _ARITHMETIC and any(isinstance(x, complex | np.complexfloating) for x in operands):
            return operate(op, *operands)
        function = _ARITHMETIC.get(op) or _COMPARISONS.get(op)
        if not all(isinstance(operand, int | float | np.generic) for operand in operands):
            is_plain = all(x is self or isinstance(x, str | None) for x in operands)
            return NotImplemented if is_plain else self._refuse()
        if function is None:
            return NotImplemented
        parts = [self._formula_of(operand) for operand in operands]
        formula = Formula(
            f"{op}({', '.join(part.text for part in parts)})",
            lambda floats: function(*[part.value(floats) for part in parts]),
        )
        if op in _COMPARISONS:
            return self._guards.decide(formula)
        if not isinstance(formula.value(self._guards.floats), float | np.floating):
            self._refuse()
        return RunTimeFloat(self._guards, formula)

    def _formula_of(self, number: Any) -> Formula:
        if type(number) is not RunTimeFloat:
            return Formula(repr(number), lambda _: number)
        return number._formula if number._guards is self._guards else self._refuse()

    def __eq__(self, other: object) -> Any:
        return self._operate("eq", self, other)

    def __ne__(self, other: object) -> Any:
        return self._operate("ne", self, other)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        self._guards.refusal = TypeError("The value of a run-time float was asked for.")
        raise self._guards.refusal

    def __getattr__(self, name: str) -> Any:
        if hasattr(self.__class__, name):
            self._refuse()
        raise AttributeError(name)

    __float__ = __int__ = __round__ = __trunc__ = __floor__ = __ceil__ = __array__ = _refuse
    __hash__ = __repr__ = __str__ = __format__ = __reduce_ex__ = __rdivmod__ = _refuse
