"""Choose the tensors that a forward kernel saves for its gradient.

    score[i, j] = sum(q[i, d] * k[i + j, d] for d)      saved: a reduction, and small
    odds[i, j]  = exp(score[i, j])                      computed again: element-wise
    y[i, e]     = sum(odds[i, j] * v[i + j, e] for j)   not read by the gradient

Two kernels may add up one sum in different orders. The gradient of a maximum compares with the
stored result bit for bit, and the weights of a softmax must add to 1. So a maximum, or a total
beside it, is saved only together with the rounded values that the maximum compared.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence

from te.core.dtypes import is_float
from te.core.graphs import reachable
from te.core.nodes import ONE, Node, loads, walk
from te.ir.graph import sizes_of, sources_of, tensors_of, writes_to
from te.ir.sizes import size_value
from te.ir.tensor import Tensor
from te.transforms.heuristics import takes_a_loop
from te.transforms.materialise import MAX_RESIDUAL_RATIO

_SMALL_AND_LARGE = (8, 2**20)
_MAX_SIZES_TRIED = 8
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
        if tensor in forward and (takes_a_loop(tensor) or (tensor in outputs and _rounds(tensor))):
            group = _with_compared(tensor)
            if all(map(fits, group)):
                saved |= dict.fromkeys(group)
                continue
        fresh = [other for other in sources_of(tensor) if other not in seen]
        seen.update(fresh)
        queue += fresh
    return sorted(saved, key=lambda tensor: tensor.serial)


def _nodes(tensor: Tensor) -> list[Node]:
    return walk(node for write in writes_to(tensor) for node in write.nodes())


def _rounds(tensor: Tensor) -> bool:
    """Whether it does arithmetic on floats, and does not just move them."""
    adds = is_float(tensor.dtype) and any(write.combine == "sum" for write in writes_to(tensor))
    return adds or any(is_float(n.dtype) and n.op not in _KEEP_BITS for n in _nodes(tensor))


def _with_compared(first: Tensor) -> list[Tensor]:
    """`first`, and the rounded values that any maximum or minimum in it compared."""
    group = [first]
    for tensor in group:
        if is_float(tensor.dtype):
            compared = loads(node for node in _nodes(tensor) if node.op == "exact")
            peaks = [t for t in _elementwise_sources(tensor) if _is_peak_beside(t, tensor)]
            fresh = [*_rounded_sources(node.data for node in compared), *peaks]
            group += [t for t in dict.fromkeys(fresh) if t not in group]
    return group


def _elementwise_sources(tensor: Tensor) -> list[Tensor]:
    return reachable(
        sources_of(tensor), lambda other: () if takes_a_loop(other) else sources_of(other)
    )


def _is_peak_beside(peak: Tensor, total: Tensor) -> bool:
    rows = [[extent for extent in t.extents if extent is not ONE] for t in (peak, total)]
    return rows[0] == rows[1] and any(node.op == "exact" for node in _nodes(peak))


def _rounded_sources(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The nearest tensors that round, among these and those that they copy from."""
    return list(filter(_rounds, reachable(tensors, lambda t: () if _rounds(t) else sources_of(t))))


def _is_small(tensor: Tensor, given: Sequence[Tensor]) -> bool:
    """Whether it is within MAX_RESIDUAL_RATIO of `given`, whichever sizes are large."""
    own, smallest = sizes_of([], [tensor]), dict.fromkeys(sizes_of([], given), _SMALL_AND_LARGE[0])
    if len(own) > _MAX_SIZES_TRIED or sizes_of([], [tensor], run_time=True):
        return False
    for values in itertools.product(_SMALL_AND_LARGE, repeat=len(own)):
        sizes = smallest | dict(zip(own, values, strict=True))
        if _elements(tensor, sizes) > MAX_RESIDUAL_RATIO * sum(_elements(t, sizes) for t in given):
            return False
    return True


def _elements(tensor: Tensor, sizes: dict[str, int]) -> int:
    return math.prod(max(size_value(extent, sizes), 0) for extent in tensor.extents)
