"""Give each tensor memory for as long as it is needed."""

from collections.abc import Sequence

from lowering.ir.loops import (
    Allocate,
    Body,
    Free,
    Statement,
    scratch_in,
    tensors_in,
)
from te.ir.tensor import Tensor


def allocate_buffers(body: Body, given: Sequence[Tensor]) -> Body:
    """Allocate each other tensor just before its first use, and free it after its last."""
    provided = {*given, *scratch_in(body)}
    uses = [[t for t in tensors_in([statement]) if t not in provided] for statement in body]
    last = {tensor: position for position, used in enumerate(uses) for tensor in used}
    result: list[Statement] = []
    live: set[Tensor] = set()
    for position, (statement, used) in enumerate(zip(body, uses, strict=True)):
        result += [*(Allocate(tensor) for tensor in used if tensor not in live), statement]
        result += [Free(tensor) for tensor in used if last[tensor] == position]
        live.update(used)
    return tuple(result)
