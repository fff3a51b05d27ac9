"""Calling index routines on tensors."""

from collections.abc import Sequence
from typing import Any

from te.core.nodes import ZERO, Node, is_const, load
from te.frontend.define import as_shape, index_variables
from te.index.simplify import simplify
from te.ir.expr import as_index
from te.ir.graph import attach
from te.ir.routines import ROUTINES
from te.ir.stages import RoutineCall
from te.ir.tensor import Tensor


def call_routine(
    name: str,
    operands: Sequence[Tensor],
    batch_rank: int,
    results: Sequence[tuple[Sequence[Any], str]],
    parameters: Sequence[Any],
    shared: Sequence[Tensor] = (),
) -> list[Tensor]:
    """Run a routine on each block behind the first `batch_rank` axes, those of the first operand.

    `results` gives the (shape, dtype) of one block of each result. `shared` are further operands,
    which every call gets whole. An operand with size 1 on a batch axis is broadcast.
    """
    batch, names = operands[0].extents[:batch_rank], operands[0].axis_names[:batch_rank]
    axes = index_variables(names, batch)
    outputs = [Tensor(name, batch + as_shape(shape, name), dtype) for shape, dtype in results]

    def block(operand: Tensor) -> Node:
        pairs = zip(axes, operand.extents, strict=False)
        return load(operand, [ZERO if is_const(extent, 1) else axis for axis, extent in pairs])

    call = RoutineCall(
        ROUTINES[name],
        axes,
        (*map(block, operands), *(load(tensor, ()) for tensor in shared)),
        tuple(load(tensor, axes) for tensor in outputs),
        tuple(simplify(as_index(value, f"A parameter of {name}")) for value in parameters),
    )
    attach([call])
    return outputs
