"""Element-wise operations on whole tensors, which broadcast as in NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from te.core.nodes import next_serial, reads_data
from te.frontend.define import compute, constant_tensor
from te.frontend.local_tensors import LocalTensor, as_local
from te.ir.expr import Expr, operate, refuse_foreign
from te.ir.origins import named_as_assigned
from te.ir.scope import is_open
from te.ir.size_guards import matching_shapes
from te.ir.tensor import Tensor


@matching_shapes()
def broadcast_shape(tensors: Sequence[Tensor]) -> tuple[Any, ...]:
    rank = max((tensor.ndim for tensor in tensors), default=0)
    shape: list[Any] = [1] * rank
    for tensor in tensors:
        for axis, extent in enumerate(tensor.shape, rank - tensor.ndim):
            if shape[axis] == 1:
                shape[axis] = extent
            elif extent != 1 and extent != shape[axis]:
                shapes = " and ".join(f"{t.name} {t.shape}" for t in tensors)
                raise ValueError(
                    f"Cannot broadcast {shapes}: {shape[axis]} and {extent} differ. "
                    "Counting from the last axis, sizes must be equal or 1."
                )
    return tuple(shape)


@matching_shapes()
def broadcast_read(tensor: Tensor, index: Sequence[Any]) -> Expr:
    """The element of `tensor` that broadcasting puts at `index`."""
    own = index[len(index) - tensor.ndim :]
    element: Expr = tensor[
        tuple(0 if n == 1 else i for n, i in zip(tensor.shape, own, strict=True))
    ]
    return element


def _as_operand(value: Any) -> Any:
    is_array = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    return constant_tensor(value) if is_array else value


def elementwise(function: Callable[..., Any], *operands: Any, name: str) -> Tensor:
    """`function` of the broadcast elements of tensors, arrays and numbers."""
    items = [as_local(_as_operand(operand)) for operand in operands]

    def body(*index: Expr) -> Any:
        return function(*(broadcast_read(x, index) if isinstance(x, Tensor) else x for x in items))

    result: Tensor = compute(
        broadcast_shape([x for x in items if isinstance(x, Tensor)]), body, name
    )
    return result


def on_any(function: Callable[..., Expr], *operands: Any, name: str) -> Any:
    """`function` of elements, or of whole tensors if the operands are those."""
    operands = tuple(map(_as_operand, operands))
    tensors = [x for x in operands if isinstance(x, Tensor | np.ndarray)]
    refuse_foreign(operands, next((x for x in operands if isinstance(x, Tensor | Expr)), None))
    exprs = [node for x in operands if isinstance(x, Expr) for node in x.nodes]
    if any(tensor.ndim for tensor in tensors):
        whole = any(isinstance(x, LocalTensor) and x.ndim for x in tensors) or all(
            is_open(var) for node in exprs for var in node.free
        )
    elif any(isinstance(x, LocalTensor) for x in tensors):
        whole = False
    else:
        whole = any(isinstance(x, Tensor) for x in tensors) and not any(
            node.free or reads_data(node) for node in exprs
        )
    return elementwise(function, *operands, name=name) if whole else function(*operands)


def operate_on_any(op: str, *operands: Any) -> Any:
    since = next_serial()
    result = on_any(lambda *elements: operate(op, *elements), *operands, name=op)
    return named_as_assigned(result, since)
