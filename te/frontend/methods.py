"""The operators and methods of `Tensor`, which need the front end and so are attached here."""

import importlib
import math
import numbers
import opcode
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from te.core.nodes import load, next_serial
from te.frontend.broadcasting import elementwise, operate_on_any
from te.frontend.complex_math import attach_complex_rules
from te.frontend.local_tensors import LocalTensor
from te.frontend.numpy_functions import ARRAY_METHODS, call_function
from te.ir.expr import Expr, Scalar, describe_foreign, describe_own, refuse_foreign
from te.ir.graph import attach
from te.ir.origins import named_as_assigned
from te.ir.stages import assign
from te.ir.tensor import Tensor

_COMPARE_OP = opcode.opmap["COMPARE_OP"]
_TESTS_ITS_RESULT = 16 if sys.version_info >= (3, 13) else 0  # a flag in its argument
_FOR_TORCH_METHODS = {
    **dict.fromkeys(("to", "type", "float", "double", "half", "long"), "x.astype(dtype)"),
    **dict.fromkeys(("device", "contiguous", "clone", "cpu"), "nothing in its place"),
    **{"view": "x.reshape(...)", "permute": "x.transpose(...)", "unsqueeze": "x[:, None]"},
    **{"detach": "te.stop_gradient(x)", "dim": "x.ndim", "numel": "x.size", "t": "x.T"},
    **{"expand": "te.ops.broadcast_to(x, shape)", "masked_fill": "te.if_then_else(mask, a, x)"},
    **{"clamp": "x.clip(low, high)", "pow": "x ** y"},
}


def _is_operand(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(item, numbers.Complex) or _is_nested(item) for item in value)
    return isinstance(value, Scalar | Expr | Tensor | np.ndarray)


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and _is_operand(value)


def _operate(self: Tensor, op: str, *operands: Any) -> Any:
    if all(map(_is_operand, operands)):
        return operate_on_any(op, *operands)
    refuse_foreign(operands, self)
    return NotImplemented


class _Comparison(Tensor):
    """The result of `==` or `!=`, which is defined only once it is used as a tensor.

    A list looks for a tensor with `==`, whatever the shapes, and tests the result within the
    instruction that made it. There the answer is identity. An `if` on it is refused, as on `<`.
    """

    def __init__(self, op: str, left: Tensor, right: Any, caller: FrameType) -> None:
        self._op, self._operands, self._origin = op, (left, right), _instruction(caller)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "stages" in vars(self):
            return _missing(self, name)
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
        is_local = isinstance(self, LocalTensor) or isinstance(other, LocalTensor | Expr)
        if is_local or not (_is_operand(other) or describe_foreign(other)):
            return _operate(self, op, self, other)
        return _Comparison(op, self, other, sys._getframe(1))

    return method


def _astype(self: Tensor, dtype: Any) -> Tensor:
    return elementwise(lambda x: x.astype(dtype), self, name="cast")


def _part(self: Tensor, key: tuple[Any, ...]) -> Any:
    since, subscripts = next_serial(), importlib.import_module("te.ops.subscripts")
    return named_as_assigned(subscripts.subscripted(self, key), since)


def _missing(self: Tensor, name: str) -> NoReturn:
    if name.startswith("_") or "name" not in vars(self):
        raise AttributeError(name)
    cure = _FOR_TORCH_METHODS.get(name)
    if cure is None and name in importlib.import_module("te.ops").__all__:
        cure = f"te.ops.{name}(x)"
    raise AttributeError(
        f"{self.name} is a te tensor, not one of PyTorch or NumPy, and has no attribute {name!r}."
        + (f" Write {cure}." if cure else "")
    )


def _assign_item(self: Tensor, key: Any, value: Any) -> NoReturn:
    raise TypeError(
        f"{self.name} is a te tensor, which cannot be changed. "
        "Make a new one with te.if_then_else, te.ops.concatenate or te.scatter."
    )


def _torch_function(
    kind: type, function: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    given = [*args, *(kwargs or {}).values()]
    items = [item for x in given for item in (x if isinstance(x, list | tuple) else [x])]
    ours = next((x for x in items if isinstance(x, Tensor | Expr)), None)
    refuse_foreign(items, ours)
    raise TypeError(
        f"{describe_own(ours) if ours is not None else 'A te tensor'} was given to PyTorch's "
        f"{getattr(function, '__name__', function)}. Use te's functions or te.ops on it."
    )


def attach_methods() -> None:
    attach_complex_rules()
    shared = {
        "__array_ufunc__": ARRAY_METHODS["__array_ufunc__"],
        "__torch_function__": classmethod(_torch_function),
    }
    methods = {
        **ARRAY_METHODS,
        "_operate": _operate,
        "_part": _part,
        "__eq__": _comparison("eq"),
        "__ne__": _comparison("ne"),
        "__getattr__": _missing,
        "__setitem__": _assign_item,
        "__array_function__": call_function,
        "astype": _astype,
        "size": property(lambda self: math.prod(self.shape)),
    }
    for name, method in (methods | shared).items():
        setattr(Tensor, name, method)
    for name, method in shared.items():
        setattr(Expr, name, method)
