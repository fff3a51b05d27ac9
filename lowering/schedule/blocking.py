"""Choose the size of a region's blocks, by a rough model of cycles.

Small blocks keep what stages hand each other in cache, and share out evenly among threads. Large
ones reread less of what every block needs.
"""

import functools
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from lowering.schedule.cuts import Cut, Region
from lowering.target import Target
from te.index.domains import nominal, nominal_points
from te.ir import dtypes
from te.ir.nodes import walk
from te.ir.work import joint_evaluations, nominal_size, work
from te.tensor import Tensor

_SIZES = sorted({m << e for m in (2, 3) for e in range(16)} | {1})
_PLENTY = 1 << 24  # instructions that a region of unknown size is taken to have, at least
_FAR, _NEAR = 1 / 12, 1 / 48  # cycles for a byte from beyond the level 2 cache, and from it
_CALL = 40  # cycles to enter a stage
_LAUNCH = 4000  # cycles to start and stop the threads
_PREFETCH = 1024  # bytes read before a stream runs at full speed
_LATE = 0.1  # of a block, by which the last thread ends after the others
_MOST_COPIES = 8  # of a tensor whose size is unknown


class Blocking(NamedTuple):
    """`copies` of each summed tensor let blocks run in parallel."""

    cycles: float
    size: int
    parallel: bool = False
    copies: int = 1


class _Summary(NamedTuple):
    work: float
    steps: int
    touched: dict[Tensor, float]  # elements, with repeats
    symbolic: bool


@functools.lru_cache(maxsize=256)
def summary(cut: Cut) -> _Summary:
    nest = cut.nest
    touched = {w.tensor: float(nominal_points(nest.time_axes + w.axes)) for w in nest.writes}
    for node, count in joint_evaluations(nest.writes, nest.time_axes).items():
        if node.op == "load":
            touched[node.data] = touched.get(node.data, 0) + count
    loops = [node for node in walk([*nest.time_axes, *nest.nodes()]) if node.op == "var"]
    symbolic = any(node.op in ("size", "load") for node in walk(loops))
    return _Summary(
        work(nest.writes, nest.time_axes), nominal_points(nest.time_axes), touched, symbolic
    )


@dataclass
class _Stream:
    """A tensor's part in the traffic. `step` is the bytes between two rows, if not outermost."""

    size: float
    touched: float
    sliced: bool
    step: float
    innermost: bool
    users: int = 0


def _streams(region: Region, scale: float) -> dict[Tensor, _Stream]:
    streams: dict[Tensor, _Stream] = {}
    for cut in region.cuts:
        for tensor, d in cut.along.items():
            item = dtypes.ITEM_SIZE[tensor.dtype]
            grown = scale if any(extent.op != "const" for extent in tensor.extents) else 1
            shape = [max(nominal(extent), 1) for extent in tensor.extents]
            step = item * math.prod(shape[d + 1 :]) if d and math.prod(shape[:d]) > 1 else math.inf
            innermost = d is not None and math.prod(shape[d + 1 :]) == 1
            blank = _Stream(item * nominal_size(tensor) * grown, 0, True, step, innermost)
            stream = streams.setdefault(tensor, blank)
            stream.sliced &= d is not None and tensor not in region.summed
            stream.touched += item * scale * summary(cut).touched.get(tensor, 0)
            stream.users += 1
    return streams


def best_blocking(region: Region, inner: Collection[Tensor], target: Target) -> Blocking:
    """`inner` are the tensors that nothing outside the region needs. Cycles are for nominal sizes."""
    summaries = [summary(cut) for cut in region.cuts]
    total = max(sum(part.work for part in summaries), 1)
    symbolic = any(part.symbolic for part in summaries)
    scale = max(1, _PLENTY / total) if symbolic else 1
    rows = max(round(nominal(region.extent) * (scale if region.extent.op != "const" else 1)), 1)
    streams = _streams(region, scale)
    lanes = target.vector_bytes // 4
    compute = total * scale / (2 * lanes)
    calls = _CALL * sum(part.steps for part in summaries)
    sliced = {t: s for t, s in streams.items() if s.sliced}
    shared = [s for s in streams.values() if not s.sliced]
    resident = sum(min(s.size, s.touched) for s in shared)
    everything = sum(min(s.size, s.touched) for s in sliced.values())
    summed = sum(streams[tensor].size for tensor in region.summed)
    across = any(s.innermost and s.size >= everything / 16 for s in sliced.values())
    threaded = target.cores > 1 and total * scale >= target.least_parallel_work
    unknown = any(extent.op != "const" for tensor in region.summed for extent in tensor.extents)
    most_copies = min(target.cores, _MOST_COPIES) if unknown else 4 * target.cores

    def serial_cycles(size: int) -> float:
        blocks, footprint = math.ceil(rows / size), everything * size / rows
        crowding = (footprint + min(resident, target.l2_bytes / 2)) / target.l2_bytes
        missing = min(max((crowding - 0.35) / 0.9, 0), 1)
        cycles = compute * (lanes * math.ceil(size / lanes) / size if across else 1)
        cycles += calls * blocks + footprint / 4
        for tensor, stream in sliced.items():
            cold, amount = tensor not in inner, min(stream.size, stream.touched)
            far = (cold + missing * (stream.users - cold)) * (1 + _PREFETCH / (stream.step * size))
            near = stream.users * min(footprint / target.l1_bytes, 1)
            cycles += amount * (far * _FAR + near * _NEAR)
        rate = _NEAR if resident <= target.l2_bytes / 2 else _FAR
        cycles += sum(min(s.size * blocks, s.touched) for s in shared) * rate
        return cycles * (1.03 if rows % size else 1)

    options = []
    for size in {*(size for size in _SIZES if size < rows), rows, math.ceil(rows / target.cores)}:
        cycles, blocks = serial_cycles(size), math.ceil(rows / size)
        options.append(Blocking(cycles / scale, size))
        for copies in (target.cores << k for k in range(3)) if summed else (blocks,):
            copies = min(copies, blocks, most_copies if summed else blocks)
            if threaded and copies > 1:
                turns = math.ceil(copies / target.cores) + _LATE
                share = min(turns * math.ceil(blocks / copies) * size / rows, 1)
                extra = 3 * copies * summed * _FAR / target.cores + _LAUNCH * (total > 1e5)
                options.append(Blocking((cycles * share + extra) / scale, size, True, copies))
    eager = target.least_parallel_work == 0
    return min(options, key=lambda option: (eager and not option.parallel, option))
