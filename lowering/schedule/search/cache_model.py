"""A model of the cycles that a plan spends waiting for cache lines.

A cache keeps what the loops from some level inwards touch, for the outermost level at which that
fits. Each run of those loops then loads its footprint once.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lowering.schedule.search.features import AccessFeatures, Loops, NestFeatures
from lowering.schedule.search.plan import Pattern
from lowering.target import LINE_BYTES, Target

_L2_CYCLES_PER_LINE, _MEMORY_CYCLES_PER_LINE = 2.0, 4.0  # cycles per line
_UNPREFETCHED_LINES = 0.5  # lines, for the start of each run that prefetching cannot follow
_PREFETCHED_STREAMS = 16  # that it can follow
PAGE_BYTES = 4096  # bytes, at which stride all lines compete for the same cache set
_THRASHING_COST_RATIO = 3  # times the cost, for parts of lines that evict each other
_L1_LINES, _L1_WAYS = 512, 8
_USABLE_CACHE_FRACTION = 0.8  # of a cache


class Tiles(NamedTuple):
    """For each loop, the elements that a tile covers and how many tiles there are."""

    order: Sequence[int]
    widths: Sequence[int]
    trips: Sequence[int]
    vector: Loops


def waiting(
    features: NestFeatures, tiles: Tiles, packed: Collection[Pattern], target: Target
) -> float:
    order, widths, trips, vector = tiles
    spans = list(map(min, widths, features.steps))
    accesses = features.distinct_accesses

    def footprint(access: AccessFeatures) -> tuple[float, float]:
        extents = _extents(access, spans)
        if access.pattern in packed:
            return _packed_footprint(access, extents, vector)
        return _footprint(access, extents)

    levels = [[footprint(a) for a in accesses]]
    for loop in reversed(order):
        grows, spans[loop] = spans[loop] < features.steps[loop], features.steps[loop]
        levels.append(
            [
                footprint(a) if grows and loop in a.free else inner
                for a, inner in zip(accesses, levels[-1], strict=True)
            ]
        )
    rooms = [sum(room for _, room in level) for level in levels[:-1]]
    cycles = 0.0
    for capacity, rate in (
        (target.l1_bytes, _L2_CYCLES_PER_LINE),
        (target.l2_bytes, _MEMORY_CYCLES_PER_LINE),
    ):
        fitting = sum(room <= _USABLE_CACHE_FRACTION * capacity for room in rooms)
        outer = order[: len(order) - fitting]
        for access, (lines, _) in zip(accesses, levels[fitting], strict=True):
            path = features.paths[access.scope]
            cycles += rate * lines * math.prod([trips[loop] for loop in outer if loop in path])
    return cycles


def _extents(access: AccessFeatures, spans: list[int]) -> list[int]:
    """How much of each dimension it touches while each loop covers its span."""
    extents: list[int] = []
    unspent = set(access.free)  # an index that is read from data may move along every dimension
    for slopes, size in zip(access.slopes[::-1], access.shape[::-1], strict=True):
        reach = points = 1
        for loop, slope in slopes.items():
            if loop in unspent:
                reach += (spans[loop] - 1) * (size if slope is None else abs(slope))
                points *= spans[loop]
        unspent.difference_update(slopes)
        dense = not extents and None not in slopes.values()
        dense = dense and reach <= points * LINE_BYTES / access.item
        extents.append(min(reach if dense else min(reach, points), size))
        if None in slopes.values() and points > size:
            unspent.update(slopes)
    return extents[::-1]


def _packed_footprint(
    access: AccessFeatures, extents: list[int], vector: Loops
) -> tuple[float, float]:
    """Packing makes it contiguous, unless the vectors slide along a dimension."""
    total = math.prod(extents) * access.item
    lines = max(total / LINE_BYTES, 1)
    for slopes, extent, size in zip(access.slopes, extents, access.shape, strict=True):
        if len(slopes) > 1 and not vector.isdisjoint(slopes) and extent < size:
            lines += total / (extent * access.item) * (1 + _UNPREFETCHED_LINES)
    return lines, lines * LINE_BYTES


def _footprint(access: AccessFeatures, extents: list[int]) -> tuple[float, float]:
    """The lines that it touches, and the bytes of cache that they occupy."""
    run = stride = access.item
    rows = places = 1  # its runs, and the distinct offsets in a page at which they start
    spacing = PAGE_BYTES
    for extent, size in zip(extents[::-1], access.shape[::-1], strict=True):
        if run == stride and rows == 1:
            run *= extent
        elif extent > 1:
            step = min(stride & -stride, PAGE_BYTES)
            rows, places = rows * extent, places * min(extent, PAGE_BYTES // step)
            spacing = min(spacing, step)
        stride *= size
    lines = max(run / LINE_BYTES + 0.5, 1)
    spacing = max(spacing, PAGE_BYTES // places) if rows > _L1_WAYS * places else spacing
    crowding = max(spacing / (lines * LINE_BYTES), 1) if rows > _L1_WAYS else 1
    each = lines + _UNPREFETCHED_LINES * (rows > _PREFETCHED_STREAMS)
    each *= _THRASHING_COST_RATIO if run < LINE_BYTES and rows * crowding > _L1_LINES else 1
    return rows * each, rows * lines * LINE_BYTES * crowding
