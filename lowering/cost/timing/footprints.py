"""The memory that a block touches within each of its loops, found by sampling its indices."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowering.cost.programs.scopes import Scope
from lowering.ir.loops import Store, lane_of, storage
from lowering.target import LINE_BYTES
from te.core.dtypes import ITEM_SIZE
from te.core.nodes import Node, walk
from te.core.primitives import PRIMITIVES
from te.ir.tensor import Tensor

_PAGE_BYTES = 4096
_PREFETCHER_STREAMS = 32  # runs that a prefetcher keeps track of


@dataclass(eq=False)
class Stream:
    """Accesses to a tensor that move in step, from the byte offsets `starts`.

    `strides` has the bytes that a step of each loop around them moves by. A stream is `scattered`
    if data decides where it goes.
    """

    tensor: Tensor
    scope: Scope
    strides: tuple[float, ...]
    lanes: tuple[float, int]  # their stride and their number
    scattered: bool
    writes: bool = False
    starts: set[float] = field(default_factory=set)

    def footprint(self, trips: Sequence[float], depth: int) -> float:
        """In whole cache lines, over the loops from `depth` inwards."""
        least, item = min(self.starts), ITEM_SIZE[self.tensor.dtype]
        offsets, moves = {start - least for start in self.starts}, []
        loops = [self.lanes, *zip(self.strides[depth:], trips[depth:], strict=True)]
        for stride, count in sorted(
            (loop for loop in loops if loop[0] and loop[1] > 1), reverse=True
        ):
            # An offset that the loop reaches anyway, as in a stencil, only makes it longer.
            steps = {
                offset: offset // stride if offset < stride * count else 0 for offset in offsets
            }
            offsets = {offset - stride * step for offset, step in steps.items()}
            moves.append((stride, count + max(steps.values())))
        run, pieces, reach = float(item), 1.0, max(offsets) + item
        for stride, count in reversed(moves):
            reach += stride * (count - 1)
            if stride <= max(run, LINE_BYTES):
                run += stride * (count - 1)
            else:
                pieces *= count
        return min(pieces * _covered(sorted(offsets), max(run, LINE_BYTES)), max(reach, LINE_BYTES))

    def crowding(self, trips: Sequence[float], depth: int) -> float:
        """Lines a page apart compete for one set of a cache, as if the pages were read whole."""
        loops = [self.lanes, *zip(self.strides[depth:], trips[depth:], strict=True)]
        rivals = max(Counter(start % _PAGE_BYTES for start in self.starts).values())
        steps = (count for stride, count in loops if stride and stride % _PAGE_BYTES == 0)
        return _PAGE_BYTES * rivals * math.prod(steps)

    def run(self, trips: Sequence[float]) -> float:
        """The bytes that it goes through in order, which is what a prefetcher can follow."""
        run, streams = float(LINE_BYTES), 1.0
        for stride, count in zip(self.strides[::-1], trips[::-1], strict=True):
            if stride <= run * len(self.starts):
                run += stride * max(count - 1, 0)
            elif (streams := streams * count) > _PREFETCHER_STREAMS:
                break
        return run


def _covered(starts: Sequence[float], run: float) -> float:
    return run + sum(min(b - a, run) for a, b in itertools.pairwise(starts))


def streams_of(scopes: Iterable[Scope], sizes: Mapping[str, int]) -> list[Stream]:
    streams: dict[object, Stream] = {}
    for scope in scopes:
        places = [
            (node.data, node.args[node.op == "load_if" :], False)
            for node, _ in scope.operations
            if node.op in ("load", "load_if")
        ]
        places += [
            (store.tensor, store.index, True)
            for store, _ in scope.sinks
            if isinstance(store, Store)
        ]
        samples = Samples(scope.axes, sizes)
        for tensor, index, writes in places:
            start, strides, lanes = samples.motion(tensor, index)
            new = Stream(storage(tensor), scope, strides, lanes, samples.is_scattered(index))
            stream = streams.setdefault((new.tensor, scope, strides, lanes, new.scattered), new)
            stream.starts.add(start)
            stream.writes |= writes
    return list(streams.values())


class Samples:
    """Evaluates at the middle of the loops, and then with each variable in turn at its two ends.

    The last variable is the lane. Data counts as 0.
    """

    def __init__(self, axes: Sequence[Node], sizes: Mapping[str, int]) -> None:
        self._axes, self._sizes = axes, sizes
        self._places = {axis.data: place for place, axis in enumerate(axes)}
        self._count = 2 * len(axes) + 3
        self._known: dict[Node, Any] = {}

    def __call__(self, root: Node) -> Any:
        def is_open(node: Node) -> bool:
            return node not in self._known and not _is_data(node)

        with np.errstate(all="ignore"):
            for node in walk([root], is_open):
                if node not in self._known:
                    self._known[node] = np.broadcast_to(self._value(node), self._count)
        return self._known[root]

    def _value(self, node: Node) -> Any:
        if _is_data(node):
            return np.zeros((), node.dtype)
        args = [self._known[arg] for arg in node.args]
        if node.op in ("const", "size"):
            return np.array(node.data if node.op == "const" else self._sizes[node.data], node.dtype)
        if node.op == "var":
            (lo, hi), place = args, self._places.get(node.data, len(self._axes))
            last = np.maximum(hi - 1, lo)
            value = (lo + last) // 2
            value[2 * place + 1], value[2 * place + 2] = lo[2 * place + 1], last[2 * place + 2]
            return value
        if node.op == "fma":
            return args[0] * args[1] + args[2]
        return args[0].astype(node.dtype) if node.op == "cast" else PRIMITIVES[node.op].numpy(*args)

    def motion(
        self, tensor: Tensor, index: Sequence[Node]
    ) -> tuple[float, tuple[float, ...], tuple[float, int]]:
        """The middle offset, the stride of each loop, and the stride and number of the lanes."""
        offset = np.zeros(self._count)
        for at, extent in zip(index, tensor.extents, strict=True):
            offset = offset * self(extent) + self(at)
        offset *= ITEM_SIZE[tensor.dtype]
        lane = next(filter(None, map(lane_of, index)), None)
        *strides, across = (
            abs(float(offset[2 * k + 2] - offset[2 * k + 1])) / max(self._span(axis, k), 1)
            for k, axis in enumerate([*self._axes, lane])
        )
        return float(offset[0]), tuple(strides), (across, lane.args[1].data if lane else 1)

    def _span(self, axis: Node | None, place: int) -> int:
        return int(self(axis)[2 * place + 2] - self(axis)[2 * place + 1]) if axis else 0

    def is_scattered(self, index: Sequence[Node]) -> bool:
        """An index that is data plus a loop variable is taken to stay near that variable."""
        return any(
            any(map(_is_data, walk([at], lambda node: node.op != "var")))
            and not np.ptp(self(at).astype(float))
            for at in index
        )


def _is_data(node: Node) -> bool:
    return node.op in ("load", "load_if", "reduce", "rows", "column", "fields")
