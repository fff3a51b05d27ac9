"""Cut a contraction's long reduction into blocks, so that what a tile rereads stays in cache.

y[i, j] = sum(a[i, k] * b[k, j] for k)      becomes      y[i, j] = 0
                                                         for block:
                                                             y[i, j] += sum(... for k in block)
"""

import math

from lowering.ir.schedule_tree import Loop
from lowering.schedule.utils.loop_transforms import on_axis
from lowering.schedule.utils.reduction_forms import accumulating
from lowering.schedule.utils.trip_counts import max_steps
from lowering.target import Target
from te.core import dtypes
from te.core.nodes import reads_data, variable
from te.core.reductions import identity
from te.index.domains import estimated_points, length
from te.index.polynomial import Poly
from te.index.simplify import ceil_quotient, minimum, normal, simplify
from te.ir.stages import Nest, Write

_MIN_READS_PER_ELEMENT = 16


def split_reduction(nest: Nest, target: Target) -> tuple[list[Nest], Loop] | None:
    """The fill, if one is needed, and the loop over blocks."""
    first, before = nest.writes[0], []
    if flat := accumulating(nest):
        nest = flat[1]
        start = identity(nest.writes[0].combine, first.tensor.dtype)
        before = [Nest((Write(first.tensor, first.axes, first.index, start),))]
    (write, *others) = nest.writes
    if others or write.combine == "set" or dtypes.is_narrow_float(write.tensor.dtype):
        return None
    moving = {var for at in write.index for var in at.free}
    kept = [axis for axis in write.axes if axis in moving]
    summed = [axis for axis in write.axes if axis not in moving]
    operands = [node for node in nest.loads if not node.free.isdisjoint(summed)]
    reuses = [estimated_points([a for a in kept if a not in node.free]) for node in operands]
    steps = [max_steps(axis) for axis in summed]
    if (
        min(reuses, default=0) < _MIN_READS_PER_ELEMENT
        or math.prod(steps) <= 2 * target.max_reduction_steps
    ):
        return None
    cut = next(
        k for k in range(len(steps)) if math.prod(steps[k + 1 :]) <= target.max_reduction_steps
    )
    outer = summed[: cut + 1]
    if any(
        not a.free.isdisjoint(set(write.axes) - {a}) or any(map(reads_data, a.args)) for a in outer
    ):
        return None
    size = target.max_reduction_steps // math.prod(steps[cut + 1 :])
    axis, count = outer[-1], Poly.of(length(outer[-1]))
    block = simplify(variable(f"{axis.data.name}_block", 0, normal(ceil_quotient(count, size))))
    step = variable(axis.data.name, 0, minimum(size, count - Poly.of(block) * size))
    nest = on_axis(nest, axis, normal(Poly.of(block) * size + step + axis.args[0]), [step])
    for axis in outer[:-1]:
        nest = on_axis(nest, axis, axis)
    loop = Loop(block, (nest,))
    for axis in reversed(outer[:-1]):
        loop = Loop(axis, (loop,))
    return before, loop
