"""Choose the tensors that a forward kernel saves for its gradient.

    score[i, j] = sum(q[i, d] * k[i + j, d] for d)      saved: a reduction, and small
    odds[i, j]  = exp(score[i, j])                      computed again: element-wise
    y[i, e]     = sum(odds[i, j] * v[i + j, e] for j)   not read by the gradient

The gradient of a maximum finds the winners by comparing with the stored result, bit for bit, and
two kernels may round one tensor differently. So a maximum is saved only together with the rounded
values that it compared.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence

from te.core.dtypes import is_float
from te.core.nodes import Node, loads, walk
from te.ir.graph import needed_by, sizes_of, tensors_of
from te.ir.sizes import size_value
from te.ir.stages import Nest, RoutineCall, Write
from te.ir.tensor import Tensor

MOST_GROWTH = 4  # the elements of a saved tensor, over those of all inputs and outputs
_SMALL_AND_LARGE = (8, 2**20)
_MOST_SIZES_TRIED = 8
_KEEP_BITS = frozenset(("load", "const", "select", "max", "min", "neg", "abs", "exact"))


def worth_saving(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    gradients: Sequence[Tensor],
    dtypes: Collection[str] | None = None,
) -> list[Tensor]:
    """The tensors behind `outputs` that `gradients` should be given, and not compute again."""
    forward = {tensor for tensor in tensors_of(outputs) if tensor.stages}

    def fits(tensor: Tensor) -> bool:
        allowed = tensor.length is None and (dtypes is None or tensor.dtype in dtypes)
        return allowed and _is_small(tensor, [*inputs, *outputs])

    saved: dict[Tensor, None] = {}
    queue, seen = list(gradients), set(gradients)
    for tensor in queue:
        if tensor in saved:
            continue
        if tensor in forward and (_is_dear(tensor) or (tensor in outputs and _rounds(tensor))):
            group = _with_compared(tensor)
            if all(map(fits, group)):
                saved |= dict.fromkeys(group)
                continue
        fresh = [other for other in _reads(tensor) if other not in seen]
        seen.update(fresh)
        queue += fresh
    return sorted(saved, key=lambda tensor: tensor.serial)


def _reads(tensor: Tensor) -> list[Tensor]:
    return list(dict.fromkeys(t for stage in tensor.stages for t in needed_by(stage, tensor)))


def _writes(tensor: Tensor) -> list[Write]:
    nests = (stage for stage in tensor.stages if isinstance(stage, Nest))
    return [write for nest in nests for write in nest.writes if write.tensor is tensor]


def _nodes(tensor: Tensor) -> list[Node]:
    return walk(node for write in _writes(tensor) for node in write.nodes())


def _is_dear(tensor: Tensor) -> bool:
    """Whether an element takes a loop to compute. Others are made about as fast as fetched."""
    return (
        any(stage.clocks or isinstance(stage, RoutineCall) for stage in tensor.stages)
        or any(write.combine != "set" for write in _writes(tensor))
        or any(node.op == "reduce" for node in _nodes(tensor))
    )


def _rounds(tensor: Tensor) -> bool:
    """Whether it does arithmetic on floats, and does not just move them."""
    adds = is_float(tensor.dtype) and any(write.combine == "sum" for write in _writes(tensor))
    return adds or any(is_float(n.dtype) and n.op not in _KEEP_BITS for n in _nodes(tensor))


def _with_compared(first: Tensor) -> list[Tensor]:
    """`first`, and the rounded values that any maximum or minimum in it compared."""
    group = [first]
    for tensor in group:
        if is_float(tensor.dtype):
            compared = loads(node for node in _nodes(tensor) if node.op == "exact")
            group += [t for t in _rounded_sources(n.data for n in compared) if t not in group]
    return group


def _rounded_sources(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The nearest tensors that round, among these and those that they copy from."""
    queue, sources = list(dict.fromkeys(tensors)), []
    for tensor in queue:
        if _rounds(tensor):
            sources.append(tensor)
        else:
            queue += [other for other in _reads(tensor) if other not in queue]
    return sources


def _is_small(tensor: Tensor, given: Sequence[Tensor]) -> bool:
    """Whether it is within MOST_GROWTH of `given`, whichever of its symbolic sizes are large."""
    own, smallest = sizes_of([], [tensor]), dict.fromkeys(sizes_of([], given), _SMALL_AND_LARGE[0])
    if len(own) > _MOST_SIZES_TRIED:
        return False
    for values in itertools.product(_SMALL_AND_LARGE, repeat=len(own)):
        sizes = smallest | dict(zip(own, values, strict=True))
        if _elements(tensor, sizes) > MOST_GROWTH * sum(_elements(t, sizes) for t in given):
            return False
    return True


def _elements(tensor: Tensor, sizes: dict[str, int]) -> int:
    return math.prod(max(size_value(extent, sizes), 0) for extent in tensor.extents)
