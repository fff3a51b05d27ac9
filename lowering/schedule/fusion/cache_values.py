"""Keep a tile of an expensive value that several nests of a group compute.

s[r] = sum(exp(x[r, k]) for k)                   e[r, k] = exp(x[r, k])
y[r, j] = exp(x[r, j]) / s[r]       becomes      s[r] = sum(e[r, k] for k)
                                                 y[r, j] = e[r, j] / s[r]

This pays only in cache. Nests that need no result of each other have been merged instead.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowering.schedule.utils.trip_counts import max_steps
from lowering.target import Target
from te.core import dtypes
from te.core.nodes import (
    ZERO,
    Label,
    Node,
    analyse,
    const,
    load,
    make,
    rewrite,
    substitute,
    walk,
)
from te.index.domains import extreme, has_data_bounds, hull
from te.index.prover import proves
from te.index.simplify import simplify
from te.ir.stages import Nest, Write
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size, is_worth_caching

_MAX_TILE_STEPS = 1 << 20  # a greater bound on a loop is only the limit on sizes


class _Use(NamedTuple):
    """`value` is written in `general` axes, which stand for the nest's own `axes`."""

    value: Node
    general: tuple[Node, ...]
    axes: tuple[Node, ...]


class ValueCache:
    """Of the nests of one tile. `tensors` are the new ones, which may match the `private` ones."""

    def __init__(self, nests: Sequence[Nest], private: Sequence[Tensor], target: Target) -> None:
        self.tensors: list[Tensor] = []
        self._nests = nests
        writes = (write for nest in nests for write in nest.writes)
        self._outer = {v for w in writes for n in w.nodes() for v in n.free if v not in w.axes}
        self._room = max([target.l2_bytes // 4, *(2 * _bytes(tensor) for tensor in private)])
        self._labels: dict[tuple[int, tuple[Node, ...]], Label] = {}

    def nests(self) -> list[Nest]:
        nests = self._nests
        expensive = (filter(is_worth_caching, walk(nest.nodes(), _is_open)) for nest in nests)
        hashes = Counter(key for nodes in expensive for key in set(map(_outline, nodes)))

        def is_common(node: Node) -> bool:
            return is_worth_caching(node) and hashes[_outline(node)] > 1

        uses = [{n: u for n in _found(nest, is_common) if (u := self._use(n))} for nest in nests]
        users = Counter(value for own in uses for value in {use.value for use in own.values()})
        kept: dict[Node, Tensor] = {}
        result: list[Nest] = []
        for nest, own in zip(nests, uses, strict=True):
            loads = {}
            for node, (value, general, axes) in own.items():
                if (
                    users[value] > 1
                    and value not in kept
                    and (new := self._storing(value, general))
                ):
                    kept[value] = new.outputs[0]
                    result.append(new)
                if value in kept:
                    loads[node] = load(kept[value], axes)
            result.append(_reading(nest, loads) if loads else nest)
        return result

    def _use(self, node: Node) -> _Use | None:
        """The axes take the order of a read that moves with them all."""
        free = node.free - self._outer
        reads = (n for n in walk([node]) if n.op == "load" and n.free - self._outer == free)
        read = next(reads, None)
        if read is None:
            return None
        axes = tuple(n for n in walk(read.args, _is_open) if n in free)
        boxes = [box for axis in axes if (box := _box(axis, free))]
        if not axes or len(boxes) < len(free):
            return None
        general = tuple(map(self._general, itertools.count(), axes, boxes))
        (value,) = substitute([node], dict(zip(axes, general, strict=True)))
        return _Use(simplify(value), general, axes)

    def _general(self, position: int, axis: Node, box: tuple[Node, Node]) -> Node:
        label = self._labels.setdefault((position, box), Label(axis.data.name))
        return make("var", box, axis.dtype, label)

    def _storing(self, value: Node, axes: tuple[Node, ...]) -> Nest | None:
        ends = [extreme(axis.args[1], axis.args[1].free, upper=True) for axis in axes]
        shape = [
            const(max_steps(a)) if a.args[0] is ZERO and max_steps(a) <= _MAX_TILE_STEPS else end
            for a, end in zip(axes, ends, strict=True)
        ]
        if None in shape:
            return None
        tensor = Tensor(value.op, [extent for extent in shape if extent], value.dtype)
        if _bytes(tensor) > self._room:
            return None
        self._room -= _bytes(tensor)
        self.tensors.append(tensor)
        return Nest((Write(tensor, axes, axes, value),))


def _outline(root: Node) -> int:
    """Equal for copies of a value, whatever their indices and the bounds of those."""

    def rule(node: Node) -> int:
        if node.op == "load" or not dtypes.is_float(node.dtype):
            return node.data.serial if node.op == "load" else 0
        return hash((node.op, *(arg.cache["outline"] for arg in node.args)))

    return int(analyse(root, "outline", rule))


def _bytes(tensor: Tensor) -> int:
    return estimated_size(tensor) * dtypes.ITEM_SIZE[tensor.dtype]


def _box(axis: Node, others: frozenset[Node]) -> tuple[Node, Node] | None:
    """Bounds that cover the axis all through a tile."""
    box = None if has_data_bounds(axis) else hull(axis, others - {axis})
    return box if box and proves(box[0]) else None


def _is_open(node: Node) -> bool:
    return node.op != "var"


def _found(nest: Nest, is_wanted: Callable[[Node], bool]) -> list[Node]:
    """The outermost such nodes."""
    nodes = [] if nest.clocks else walk(nest.nodes(), lambda n: _is_open(n) and not is_wanted(n))
    return list(filter(is_wanted, nodes))


def _reading(nest: Nest, loads: dict[Node, Node]) -> Nest:
    def stop(node: Node) -> Node | None:
        return loads.get(node) if _is_open(node) else node

    return nest.map(lambda nodes: rewrite(nodes, stop=stop))
