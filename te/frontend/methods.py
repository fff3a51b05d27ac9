"""The operators and methods of `Tensor`, which need the front end and so are attached here."""

import importlib
import numbers
import opcode
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from te.core.nodes import load
from te.frontend.broadcasting import elementwise, operate_on_any
from te.ir.expr import Expr, Scalar
from te.ir.graph import attach
from te.ir.stages import assign
from te.ir.tensor import Tensor

_COMPARE_OP = opcode.opmap["COMPARE_OP"]
_TESTS_ITS_RESULT = 16 if sys.version_info >= (3, 13) else 0  # a flag in its argument


def _is_operand(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(item, numbers.Real) or _is_nested(item) for item in value)
    return isinstance(value, Scalar | Expr | Tensor | np.ndarray)


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and _is_operand(value)


def _operate(self: Tensor, op: str, *operands: Any) -> Any:
    return operate_on_any(op, *operands) if all(map(_is_operand, operands)) else NotImplemented


class _Comparison(Tensor):
    """The result of `==` or `!=`, which is defined only once it is used as a tensor.

    A list looks for a tensor with `==`, whatever the shapes, and tests the result within the
    instruction that made it. There the answer is identity. An `if` on it is refused, as on `<`.
    """

    def __init__(self, op: str, left: Tensor, right: Any, caller: FrameType) -> None:
        self._op, self._operands, self._origin = op, (left, right), _instruction(caller)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "stages" in vars(self):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        result = operate_on_any(self._op, *self._operands)
        super().__init__(result.name, result.extents, result.dtype, result.axis_names)
        attach([assign(self, lambda index: load(result, index))])
        return getattr(self, name)

    def __bool__(self) -> bool:
        caller = sys._getframe(1)
        code, argument = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        is_branch = code == _COMPARE_OP and argument & _TESTS_ITS_RESULT
        left, right = self._operands
        if _instruction(caller) == self._origin and not is_branch:
            return (left is right) == (self._op == "eq")
        raise TypeError(
            f"Comparing {left.name} gives a tensor that has no value yet, so Python cannot branch "
            "on it. Use te.if_then_else, or `is` to ask whether two tensors are the same one."
        )


def _instruction(frame: FrameType) -> tuple[int, int]:
    return id(frame), frame.f_lasti


def _comparison(op: str) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, Expr) or not _is_operand(other):
            return _operate(self, op, self, other)
        return _Comparison(op, self, other, sys._getframe(1))

    return method


def _astype(self: Tensor, dtype: Any) -> Tensor:
    return elementwise(lambda x: x.astype(dtype), self, name="cast")


def _from_ops(name: str) -> Callable[..., Any]:
    """An operator of `te.ops`, which is imported on first use."""
    return lambda *args, **kwargs: getattr(importlib.import_module("te.ops"), name)(*args, **kwargs)


def attach_methods() -> None:
    methods = {
        "_operate": _operate,
        "__eq__": _comparison("eq"),
        "__ne__": _comparison("ne"),
        "__matmul__": _from_ops("matmul"),
        "astype": _astype,
    }
    for name, method in methods.items():
        setattr(Tensor, name, method)
