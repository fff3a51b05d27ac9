"""Choose the tensors that a forward kernel saves for its gradient, by a minimum cut.

    score[i, j] = sum(q[i, d] * k[j, d] for d)      computed again: far larger than q and k
    peak[i]     = max(score[i, j] for j)            saved: small, and takes a loop
    odds[i, j]  = exp(score[i, j] - peak[i])        computed again: quicker than its traffic

Each tensor that the gradient needs is either saved, which costs its traffic, or computed again,
which costs its work and needs its sources in turn.

Two kernels may add up one sum in different orders. The gradient of a maximum compares with the
stored result bit for bit, and the weights of a softmax must add to 1. So where such a sum is
computed again, so are the maximum and the totals beside it.
"""

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence

from autodiff.runtime.tracing.minimum_cut import Edge, source_side
from te.core import dtypes
from te.core.graphs import reachable
from te.core.nodes import ONE, Node, loads, reads_data, walk
from te.core.reductions import may_reorder
from te.index.prover import inequality
from te.ir.graph import sizes_of, sources_of, stages_of, tensors_of, writes_to
from te.ir.sizes import size_value
from te.ir.stages import Nest
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size, takes_a_loop, work
from te.transforms.inline import definable
from te.transforms.materialise import MAX_RESIDUAL_RATIO
from te.transforms.rounding import is_reproducible

_SMALL_AND_LARGE = (8, 2**20)
_MAX_SIZES_TRIED = 8
_READ_INSTRUCTIONS_PER_BYTE = 2  # vector instructions that take as long as fetching it from memory
_WRITE_INSTRUCTIONS_PER_BYTE = 6  # with the page that it may have to map
# For a tensor larger than all inputs and outputs, memory counts too: a product of 96 steps is even.
_BULK_INSTRUCTIONS_PER_BYTE = 96


def worth_saving(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    gradients: Sequence[Tensor],
    allowed_dtypes: Collection[str] | None = None,
) -> list[Tensor]:
    """The tensors behind `outputs` that `gradients` should be given, and not compute again."""
    forward = dict.fromkeys(tensors_of(outputs))
    defined = definable(stages_of(forward))
    given = sum(map(estimated_size, [*inputs, *outputs]))
    masked = {t.extents for t in forward if estimated_size(t) > given and _has_mask(t)}

    def saving_cost(tensor: Tensor) -> float:
        size_bytes = max(estimated_size(tensor), 1) * dtypes.ITEM_SIZE[tensor.dtype]
        if not tensor.stages:
            return size_bytes * _READ_INSTRUCTIONS_PER_BYTE
        allowed = tensor.length is None and tensor.dtype in (allowed_dtypes or [tensor.dtype])
        if not allowed or not _is_small(tensor, [*inputs, *outputs]):
            return math.inf
        rate = _READ_INSTRUCTIONS_PER_BYTE + _WRITE_INSTRUCTIONS_PER_BYTE * (tensor not in outputs)
        if estimated_size(tensor) <= given:
            return size_bytes * rate
        return math.inf if tensor.extents in masked else size_bytes * _BULK_INSTRUCTIONS_PER_BYTE

    behind = reachable(gradients, lambda tensor: () if tensor in forward else sources_of(tensor))
    read = [tensor for tensor in behind if tensor in forward]
    edges: list[Edge] = [("gradient", (tensor, "needed"), math.inf) for tensor in read]
    for tensor in tensors_of(read):
        needed, again = (tensor, "needed"), (tensor, "again")
        edges.append((needed, again if tensor.stages else "paid", saving_cost(tensor)))
        if tensor.stages:
            edges.append((again, "paid", _computing_cost(tensor, tensor in defined)))
            edges += [(again, (source, "needed"), math.inf) for source in sources_of(tensor)]
    edges += [
        ((a, "again"), (b, "again"), math.inf) for a, b in _bound_by_rounding(forward, defined)
    ]
    side = source_side(edges, "gradient", "paid")

    def is_saved(tensor: Tensor) -> bool:
        return bool(tensor.stages) and (tensor, "again") not in side

    used = reachable(read, lambda tensor: () if is_saved(tensor) else sources_of(tensor))
    return sorted(filter(is_saved, used), key=lambda tensor: tensor.serial)


def _computing_cost(tensor: Tensor, has_definition: bool) -> int:
    """Reading its sources is paid for by them. A loop also keeps its readers waiting.

    An element-wise value in the body of a loop does not: its readers work it out from the states.
    """
    total = 0.0
    for stage in tensor.stages:
        if isinstance(stage, Nest):
            writes = writes_to(tensor, [stage])
            total += work(writes, stage.time_axes)
    is_elementwise = has_definition and all(node.op != "reduce" for node in _nodes(tensor))
    if takes_a_loop(tensor) and not is_elementwise:
        size_bytes = max(estimated_size(tensor), 1) * dtypes.ITEM_SIZE[tensor.dtype]
        total += size_bytes * (_READ_INSTRUCTIONS_PER_BYTE + _WRITE_INSTRUCTIONS_PER_BYTE) + 1
    return max(round(total), 0)


def _nodes(tensor: Tensor) -> list[Node]:
    return walk(node for write in writes_to(tensor) for node in write.nodes())


def _has_mask(tensor: Tensor) -> bool:
    """Whether it compares two indices. Handing it on would hide which tiles can be skipped."""
    tests = (node for node in _nodes(tensor) if inequality(node) is not None)
    return any(len(test.free) > 1 and not reads_data(test) for test in tests)


def _bound_by_rounding(
    forward: Collection[Tensor], defined: Collection[Tensor]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Pairs of a sum whose bits may vary, and a tensor that holds only with the same bits."""
    peaks = [tensor for tensor in forward if any(node.op == "exact" for node in _nodes(tensor))]
    readers: dict[Tensor, list[Tensor]] = {}
    for tensor in forward if peaks else ():
        for source in sources_of(tensor):
            readers.setdefault(source, []).append(tensor)
    varies = functools.cache(lambda tensor: _may_vary(tensor, tensor in defined))
    for peak in peaks:
        compared = [node.data for node in loads(n for n in _nodes(peak) if n.op == "exact")]
        sums = list(
            filter(varies, reachable(compared, lambda t: () if varies(t) else sources_of(t)))
        )
        if sums:
            beside = reachable([peak], functools.partial(_beside, peak, readers))
            yield from itertools.product(sums, beside)


def _may_vary(tensor: Tensor, has_definition: bool) -> bool:
    """Whether two kernels may compute different bits for it from the same sources."""
    adds = any(write.combine in ("sum", "prod") for write in writes_to(tensor))
    loose = any(may_reorder(node) and not is_reproducible(node) for node in _nodes(tensor))
    is_recurrent = not has_definition and any(stage.clocks for stage in tensor.stages)
    return dtypes.is_float(tensor.dtype) and (adds or loose or is_recurrent)


def _beside(peak: Tensor, readers: dict[Tensor, list[Tensor]], tensor: Tensor) -> list[Tensor]:
    """The readers that are element-wise, or that have one element for each of the peak's."""

    def rows(other: Tensor) -> list[Node]:
        return [extent for extent in other.extents if extent is not ONE]

    return [t for t in readers.get(tensor, ()) if rows(t) == rows(peak) or not takes_a_loop(t)]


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
