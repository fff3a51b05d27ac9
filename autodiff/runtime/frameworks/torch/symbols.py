"""PyTorch's symbolic sizes and floats: making them, and reading them in `te` and in Python."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, DimDynamic, ShapeEnv
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

import te
from te.ops.indexing import as_size

LEAST_SIZE = 2  # PyTorch takes it that a symbolic size is neither 0 nor 1
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_IN_TE: dict[Any, Callable[..., Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: lambda base, exponent: math.prod([base] * _natural(exponent)),
    **dict.fromkeys((functions.FloorDiv, functions.CleanDiv), operator.floordiv),
    **dict.fromkeys((functions.Mod, functions.PythonMod, sympy.Mod), operator.mod),
    **dict.fromkeys((functions.Max, sympy.Max), te.max),
    **dict.fromkeys((functions.Min, sympy.Min), te.min),
    sympy.Eq: lambda a, b: te.const(a) == b,
    sympy.Ne: lambda a, b: te.const(a) != b,
    sympy.Lt: operator.lt,
    sympy.Le: operator.le,
    sympy.Gt: operator.gt,
    sympy.Ge: operator.ge,
    sympy.And: operator.and_,
    sympy.Or: operator.or_,
}


class Symbols:
    """The symbols of one recording, and what it has assumed about them."""

    def __init__(self) -> None:
        self.environment = ShapeEnv(
            allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False, duck_shape=False
        )
        self._count = 0

    def new(self, example: int | float) -> Any:
        """A symbol, whose questions are answered as `example` would answer them."""
        self._count += 1
        source, environment = ConstantSource(f"n{self._count}"), self.environment
        if isinstance(example, float):
            symbol = environment.create_unspecified_symbol(example, source, DimDynamic.DYNAMIC)
            return environment.create_symfloatnode(symbol, hint=example)
        symbol = environment.create_symbol(example, source, DimDynamic.DYNAMIC)
        return environment.create_symintnode(symbol, hint=example)

    @property
    def guards(self) -> list[Any]:
        """The answers that were given, as sympy conditions."""
        later = self.environment.deferred_runtime_asserts.values()
        return [
            *(guard.expr for guard in self.environment.guards),
            *(check.expr for checks in later for check in checks),
        ]


def formula(number: Any) -> Any:
    """In sympy, with every equality that is known by now put in."""
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def example(number: Any) -> Any:
    """The value in the call that was recorded. Reading it adds no guard."""
    return number.node.hint if isinstance(number, SYMBOLIC) else number


def in_te(expression: Any, sizes: Mapping[Any, Any]) -> Any:
    """An integer or a condition. `sizes` says what some symbols stand for."""
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol and expression.is_integer:
        return sizes[expression] if expression in sizes else te.var(expression.name)
    if type(expression) not in _IN_TE:
        raise NotImplementedError(f"its size {expression} has no counterpart")
    parts = [in_te(part, sizes) for part in expression.args]
    return functools.reduce(_IN_TE[type(expression)], parts)


def size_in_te(size: Any, sizes: Mapping[Any, Any]) -> Any:
    return size if isinstance(size, int) else as_size(in_te(formula(size), sizes))


def _natural(exponent: Any) -> int:
    if not isinstance(exponent, int) or exponent < 0:
        raise NotImplementedError(f"a size to the power {exponent} has no counterpart")
    return exponent


def in_python(expressions: Sequence[Any]) -> Callable[[Mapping[str, Any]], list[Any]]:
    """A function from the symbols' values, by name, to those of some sympy expressions."""
    printer: Any = PythonPrinter()
    code = compile(f"[{', '.join(map(printer.doprint, expressions))}]", "<sizes>", "eval")
    scope = {**SYMPY_INTERP, "math": math, "torch": torch}
    return lambda values: eval(code, scope, values)
