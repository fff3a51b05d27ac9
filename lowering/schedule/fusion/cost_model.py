"""Choose the size of a group's tiles, by a rough model of cycles.

Small tiles keep what stages hand each other in cache, and share out evenly among threads. Large
ones reread less of what every tile needs.
"""

import math
import weakref
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from lowering.ir.variables import mentions
from lowering.schedule.fusion.legality import FusionGroup, TiledAxis
from lowering.target import Target
from te.core import dtypes
from te.core.nodes import Label, Node, reads_data, walk
from te.index.domains import estimated, estimated_length, estimated_points
from te.index.polynomial import Poly
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size, joint_evaluations, work

_TILE_ROWS = sorted({m << e for m in (2, 3) for e in range(16)} | {1})
_MIN_ASSUMED_INSTRUCTIONS, _TYPICAL_INSTRUCTIONS = 1 << 24, 1 << 26  # of a group of unknown size
_MIN_ASSUMED_FRACTION = 1 / 64  # of its estimated size
_MEMORY_CYCLES_PER_BYTE = 1 / 12  # from beyond the level 2 cache
_L2_CYCLES_PER_BYTE = 1 / 48
_SCRATCH_CYCLES_PER_BYTE = 1 / 4  # as it may have to be mapped
_STAGE_ENTRY_CYCLES = 40
_THREAD_LAUNCH_CYCLES = 4000
_STREAM_START_BYTES = 1024  # read before a stream runs at full speed
_LAST_THREAD_LAG_TILES = 0.1  # by which the last thread ends after the others
_RAGGED_COST_RATIO = 1.03  # where the last tile is short
_MIN_READS_FOR_REGISTER_TILES = 16  # of each element of two operands
_HALF_SPEED_ROWS = 6  # of a tile, with which a stage that wants register tiles runs at half speed
_SCATTER_TARGET_FRACTION = 1 / 8  # a scatter's target of unknown size is taken to be this small
_WIDENING_CYCLES_PER_ELEMENT = 0.5  # to add an element of a tile into a float64 total
_SCATTER_START_CYCLES = 2000  # for the first rows of a scatter, which no prefetch has foreseen
_COST_RATIO_PER_DOUBLING = 0.05  # of a large tile, as there may be few rows
_MIN_SLANTED_STEPS = 32  # of a side of a triangle or band, as opposed to a padded window
_COST_RATIO_OF_DOUBLE_MEMORY = 0.3  # for scratch as large as the group's other tensors
_FREE_L2S = 32  # level 2 caches of memory that are counted with those
_MAX_COPIES = 8  # of a tensor whose size is unknown
_INNER_THREADS_COST_RATIO = 1.15  # where threads share the tiles of one batch, not the batches


class Tiling(NamedTuple):
    """`copies` of each summed tensor let tiles run in parallel. A `nested` tile is tiled again."""

    cycles: float
    size: int
    parallel: bool = False
    copies: int = 1
    nested: bool = False


class Summary(NamedTuple):
    """`peers` are the points of other axes that move the same tensors, if operands are reused."""

    work: float
    steps: int
    touched: dict[Tensor, float]  # elements, with repeats
    symbolic: bool
    peers: float | None
    slanted: bool  # whether the length of a long loop moves with the axis


def _movers(index: tuple[Node, ...]) -> set[Label]:
    """The variables that take an index further. A remainder only comes round again."""
    atoms = (atom for at in index for atom in Poly.of(at).atoms() if atom.op != "mod")
    return {label for atom in atoms for label in mentions(atom)}


def _is_long_side(axis: Node) -> bool:
    return estimated_length(axis) >= _MIN_SLANTED_STEPS


def summary(cut: TiledAxis) -> Summary:
    if cut not in _summaries:
        nest, times = cut.nest, cut.nest.time_axes
        touched = {w.tensor: float(estimated_points(times + w.axes)) for w in nest.writes}
        for node, count in joint_evaluations(nest.writes, times).items():
            if node.op == "load":
                touched[node.data] = touched.get(node.data, 0) + count
        loops = [node for node in walk([*times, *nest.nodes()]) if node.op == "var"]
        symbolic = any(node.op in ("size", "load") for node in walk(loops))
        movers = [_movers(index) for _, index in cut.places]
        moves = {a: [a.data in labels for labels in movers] for a in loops}
        peers = [a for a in loops if a is not cut.axis and moves[a] == moves[cut.axis]]
        reused = sum(
            touched.get(t, 0) >= _MIN_READS_FOR_REGISTER_TILES * estimated_size(t)
            for t in nest.reads
        )
        room = math.inf if all(moves[cut.axis]) else max(estimated_points(peers), 1)
        tiled = room if reused > 1 else None
        slanted = any(a is not cut.axis and cut.axis in a.free and _is_long_side(a) for a in loops)
        _summaries[cut] = Summary(
            work(nest.writes, times), estimated_points(times), touched, symbolic, tiled, slanted
        )
    return _summaries[cut]


_summaries: weakref.WeakKeyDictionary[TiledAxis, Summary] = weakref.WeakKeyDictionary()


@dataclass
class _Stream:
    """A tensor's part in the traffic. `step` is the bytes between two rows, if not outermost."""

    size: float
    step: float
    innermost: bool
    touched: float = 0
    sliced: bool = True
    users: int = 0
    passes: int = 1  # over it in each tile, by the steps of a recurrence


def _streams(group: FusionGroup, scale: float) -> dict[Tensor, _Stream]:
    streams: dict[Tensor, _Stream] = {}
    for cut in group.cuts:
        timed = {t for t, index in cut.places for at in index if at.free & {*cut.nest.time_axes}}
        for tensor, d in cut.along.items():
            item = dtypes.ITEM_SIZE[tensor.dtype]
            grown = 1 if _is_fixed(tensor) else scale
            shape = [max(estimated(extent), 1) for extent in tensor.extents]
            step = item * math.prod(shape[d + 1 :]) if d and math.prod(shape[:d]) > 1 else math.inf
            innermost = d is not None and math.prod(shape[d + 1 :]) == 1
            blank = _Stream(item * estimated_size(tensor) * grown, step, innermost)
            stream = streams.setdefault(tensor, blank)
            stream.sliced &= d is not None and tensor not in group.contended
            stream.touched += item * scale * summary(cut).touched.get(tensor, 0)
            stream.users += 1
            stream.passes = max(stream.passes, 1 if tensor in timed else summary(cut).steps)
    return streams


def overflows_cache(tensor: Tensor, target: Target) -> bool:
    return estimated_size(tensor) * dtypes.ITEM_SIZE[tensor.dtype] > target.l2_bytes // 4


def _is_fixed(tensor: Tensor) -> bool:
    return all(extent.op == "const" for extent in tensor.extents)


class _Model:
    """A group of unknown size is scaled to a typical amount of work."""

    def __init__(self, group: FusionGroup, inner: Collection[Tensor], target: Target) -> None:
        self._inner, self._target = set(inner), target
        self._written = {*group.owned, *group.blocks}
        self._is_slanted = any(summary(cut).slanted for cut in group.cuts)
        self._parts = [summary(cut) for cut in group.cuts]
        total = max(sum(part.work for part in self._parts), 1)
        least = _MIN_ASSUMED_FRACTION if group.extent.op == "const" else 1
        typical = max(
            _MIN_ASSUMED_INSTRUCTIONS / total, min(_TYPICAL_INSTRUCTIONS / total, 1), least
        )
        self.scale = typical if any(part.symbolic for part in self._parts) else 1
        self.work = total * self.scale
        grown = self.scale if group.extent.op != "const" else 1
        self.rows = max(round(estimated(group.extent) * grown), 1)
        streams = _streams(group, self.scale)
        writes = (write for cut in group.cuts for write in cut.nest.writes)
        scattered = {write.tensor for write in writes if any(map(reads_data, write.index))}
        self.summed_bytes = sum(
            streams[t].size
            * (_SCATTER_TARGET_FRACTION if t in scattered and not _is_fixed(t) else 1)
            for t in group.contended
        )
        dense = (t for t in group.contended if t not in scattered and group.extent.op != "const")
        self._per_tile = _WIDENING_CYCLES_PER_ELEMENT * sum(
            map(estimated_size, dense)
        ) + _SCATTER_START_CYCLES * bool(scattered)
        self._sliced = {tensor: s for tensor, s in streams.items() if s.sliced}
        self._shared = [s for s in streams.values() if not s.sliced]
        self._resident = sum(min(s.size, s.touched) for s in self._shared)
        self._bytes = sum(min(s.size, s.touched) for s in self._sliced.values())
        self._across = any(
            s.innermost and s.size >= self._bytes / 16 for s in self._sliced.values()
        )
        self.private_bytes = sum(s.size for t, s in self._sliced.items() if t in self._inner)
        self._other_bytes = sum(s.size for s in streams.values()) - self.private_bytes

    def memory_ratio(self, size: int, threads: int, copies: int) -> float:
        """What a user would give in time to be spared the tiles' scratch."""
        held = self.private_bytes * size / self.rows * threads + copies * self.summed_bytes
        beside = self._other_bytes + _FREE_L2S * self._target.l2_bytes
        return 1 + _COST_RATIO_OF_DOUBLE_MEMORY * (held / beside) ** 2

    def _computing(self, size: int, tiles: int) -> float:
        lanes = self._target.vector_bytes // 4
        issued = sum(
            part.work
            if part.peers is None
            else part.work / 3 * (1 + _HALF_SPEED_ROWS / (size * part.peers))
            for part in self._parts
        )  # a register tile leaves one instruction in three
        idle = lanes * math.ceil(size / lanes) / size if self._across else 1
        issued *= 1 + self._is_slanted * size / self.rows  # the box around a triangle
        calls = tiles * sum(_STAGE_ENTRY_CYCLES * part.steps for part in self._parts)
        return issued * self.scale * idle / (2 * lanes) + calls

    def serial_cycles(self, size: int, nested: bool = False) -> float:
        l1, l2 = self._target.l1_bytes, self._target.l2_bytes
        tiles, footprint = math.ceil(self.rows / size), self._bytes * size / self.rows
        held = min(l2 / 3 / footprint, 1) if nested else 1  # of a tile, at any one time
        footprint *= held
        crowding = (footprint + min(self._resident, l2 / 2)) / l2
        missing = min(max((crowding - 0.35) / 0.9, 0), 1)
        cycles = self._computing(size, tiles)
        for tensor, stream in self._sliced.items():
            cold, amount = tensor not in self._inner, min(stream.size, stream.touched)
            starts = 1 + cold * _STREAM_START_BYTES / (stream.step * size)
            far = cold * starts + missing * (stream.users - cold)
            near = stream.users * min(footprint / l1, 1)
            mapped = (tensor in self._written) if cold else held * size / self.rows
            faults = _SCRATCH_CYCLES_PER_BYTE * mapped
            cycles += amount * (far * _MEMORY_CYCLES_PER_BYTE + near * _L2_CYCLES_PER_BYTE + faults)
        rate = _L2_CYCLES_PER_BYTE if self._resident <= l2 / 2 else _MEMORY_CYCLES_PER_BYTE
        cycles += rate * sum(min(s.size * s.passes * tiles, s.touched) for s in self._shared)
        cycles += tiles * self._per_tile
        return cycles * (_RAGGED_COST_RATIO if self.rows % size else 1)


def best_tiling(group: FusionGroup, inner: Collection[Tensor], target: Target) -> Tiling:
    """`inner` are the tensors that nothing outside the group needs."""
    model, cores = _Model(group, inner, target), target.cores
    rows, threaded = model.rows, cores > 1 and model.work >= target.min_parallel_instructions
    known = all(map(_is_fixed, group.contended))
    counts = [cores, 2 * cores, 4 * cores] if known else [min(cores, _MAX_COPIES)]
    options = []
    even_share = [math.ceil(rows / cores)] if group.extent.op == "const" else []
    is_wide = rows > 1 and model.private_bytes / rows > target.l2_bytes / 2
    nests = is_wide and group.can_be_tiled_again()
    for size in {*(size for size in _TILE_ROWS if size < rows), rows, *even_share}:
        nested = nests and size == 1
        cycles, tiles = model.serial_cycles(size, nested), math.ceil(rows / size)
        serial = cycles
        if nested and threaded:
            serial = cycles * _INNER_THREADS_COST_RATIO / cores + 3 * rows * _THREAD_LAUNCH_CYCLES
        serial *= model.memory_ratio(size * (not nested), 1, 0)
        options.append(Tiling(serial / model.scale, size, nested=nested))
        for copies in {min(count, tiles) for count in counts} if group.contended else {tiles}:
            if threaded and copies > 1:
                turns = math.ceil(copies / cores) + _LAST_THREAD_LAG_TILES
                share = min(turns * math.ceil(tiles / copies) * size / rows, 1)
                extra = (
                    3 * copies * model.summed_bytes * _MEMORY_CYCLES_PER_BYTE / cores
                    + _THREAD_LAUNCH_CYCLES
                )
                total = (cycles * share + extra) * model.memory_ratio(
                    size * (not nested), cores, copies
                )
                options.append(Tiling(total / model.scale, size, True, copies, nested))

    def rank(option: Tiling) -> tuple[bool, float, Tiling]:
        excess = model.work * option.size / rows / max(target.min_parallel_instructions, 1)
        doublings = math.log2(min(max(excess, 1), option.size))
        unsure = _COST_RATIO_PER_DOUBLING * doublings * (group.extent.op != "const")
        eager = target.min_parallel_instructions == 0
        return eager and not option.parallel, option.cycles * (1 + unsure), option

    return min(options, key=rank)
