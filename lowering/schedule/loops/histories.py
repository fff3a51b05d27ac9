"""What the histories of loops weigh, against the cache and against the kernel's own arrays."""

from collections.abc import Iterable, Sequence

from lowering.schedule.context import Context
from te.core import dtypes
from te.core.nodes import Node, walk
from te.core.reductions import Reduction
from te.index.domains import estimated_length
from te.ir.loops import Loop
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size, joint_evaluations
from te.transforms.materialise import MAX_RESIDUAL_RATIO

_UNKNOWN_STEPS_RATIO = 64  # a loop of symbolic length may be this much longer than expected
_CACHED_FRACTION = 1 / 32  # of the target's `history_bytes`
_MIN_READS_IN_PRODUCT = 16  # of each element of both operands


class Histories:
    def __init__(self, stages: Sequence[Stage], context: Context) -> None:
        written = {tensor for stage in stages for tensor in stage.outputs}
        self.results, self._target = set(context.results), context.machine
        self._given = {t for stage in stages for t in stage.reads if t not in written}
        self._given |= self.results

    def bytes(self, tensors: Iterable[Tensor], loop: Loop) -> int:
        sizes = {node for node in walk(loop.time.args) if node.op == "size"}

        def one(tensor: Tensor) -> int:
            grows = bool(sizes) and not sizes.isdisjoint(walk(tensor.extents))
            each = dtypes.ITEM_SIZE[tensor.dtype] * (_UNKNOWN_STEPS_RATIO if grows else 1)
            return estimated_size(tensor) * each

        return sum(map(one, tensors))

    def is_large(self, tensor: Tensor, loop: Loop) -> bool:
        """Whether it is scratch that the cache would not hold."""
        limit = self._target.history_bytes * _CACHED_FRACTION
        return tensor not in self.results and self.bytes([tensor], loop) > limit

    def is_affordable(self, tensors: Iterable[Tensor], loop: Loop) -> bool:
        """Whether storing them whole leaves the kernel's memory of the same order."""
        limit = self._target.history_bytes
        beside = MAX_RESIDUAL_RATIO * self.bytes(self._given, loop) if limit else 0
        return self.bytes(tensors, loop) <= max(limit, beside)

    def is_better_outside(self, nest: Nest, tensors: Sequence[Tensor], loop: Loop) -> bool:
        """Whether `nest` runs so much faster on all steps at once as to repay storing `tensors`."""
        step_bytes = max(estimated_size(t) * dtypes.ITEM_SIZE[t.dtype] for t in tensors)
        is_narrow = step_bytes < self._target.vector_bytes * estimated_length(loop.time)
        is_copy = all(write.value.op in ("load", "const") for write in nest.writes)
        is_faster = (is_narrow and not is_copy) or _is_matrix_product(nest)
        return is_faster and self.is_affordable(tensors, loop)


def _is_matrix_product(nest: Nest) -> bool:
    times = joint_evaluations(nest.writes)

    def is_product(node: Node) -> bool:
        return node.op in ("mul", "mulz") and all(
            arg.op == "load" and times[node] >= _MIN_READS_IN_PRODUCT * estimated_size(arg.data)
            for arg in node.args
        )

    summed = [Reduction.of(node).values[0] for node in times if node.op == "reduce"]
    return any(map(is_product, [*summed, *(w.value for w in nest.writes if w.combine == "sum")]))
