"""The table of rules, and what they share.

A rule takes the `Result` that PyTorch expects, and then the operator's arguments with `te` tensors
for PyTorch's. Its result is converted to the expected dtype. Of an operator with several results,
it takes and returns a list, in which None is a result that tegrad lacks, and a function is one that
is built only if it is used. Any exception refuses the call.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from te.core import dtypes
from te.ir.expr import as_expr
from te.ir.tensor import Tensor
from te.ops.indexing import Size, compute

Rule = Callable[..., Any]
Function = TypeVar("Function", bound=Rule)

RULES: dict[str, Rule] = {}


class Result(NamedTuple):
    shape: tuple[Size, ...]
    dtype: str
    name: str

    def of(self, element: Callable[..., Any]) -> Tensor:
        """The tensor with these elements."""
        return compute(self.shape, lambda *i: as_expr(element(*i)).astype(self.dtype), self.name)


def rule(names: str) -> Callable[[Function], Function]:
    """Register under each name: "add" for every overload, or "add.Scalar" for that one."""

    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def rule_of(op: Any) -> Rule | None:
    """A view's copying twin, such as `permute_copy`, has the view's rule."""
    if op.namespace not in ("aten", "prims"):
        return None
    name = op._opname.removesuffix("_copy") if torch.Tag.view_copy in op.tags else op._opname
    name = name if op.namespace == "aten" else f"prims.{name}"
    return RULES.get(f"{name}.{op._overloadname}") or RULES.get(name)


def dtype_in_te(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in dtypes.ALL or dtype.is_complex:
        raise NotImplementedError(f"it has a tensor of {name}")
    return name


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise NotImplementedError(otherwise)


def as_dtype(x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def widened(x: Any) -> Any:
    """PyTorch's kernels keep all that lies between their 16-bit floats in float32."""
    return x if x is None else as_dtype(x, dtypes.computed_as(x.dtype))


def axis_in(x: Tensor | Result, dim: int) -> int:
    """A tensor of rank 0 takes the dims 0 and -1."""
    return dim % max(len(x.shape), 1)


def axes_in(x: Tensor, dims: int | Sequence[int] | None) -> list[int]:
    """No dims means all."""
    if dims is None or not x.ndim or (not isinstance(dims, int) and not dims):
        return list(range(x.ndim))
    return sorted(axis_in(x, dim) for dim in ([dims] if isinstance(dims, int) else dims))
