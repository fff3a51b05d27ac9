"""Keep a tile of an expensive value that several nests of a group compute.

s[r] = sum(exp(x[r, k]) for k)                   e[r, k] = exp(x[r, k])
y[r, j] = exp(x[r, j]) / s[r]       becomes      s[r] = sum(e[r, k] for k)
                                                 y[r, j] = e[r, j] / s[r]

This pays only in cache. Nests that need no result of each other have been merged instead.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowering.schedule.utils.structural_hash import structural_hash
from lowering.schedule.utils.trip_counts import max_steps
from te.core import dtypes
from te.core.nodes import (
    ZERO,
    Label,
    Node,
    const,
    load,
    make,
    reads_data,
    rewrite,
    substitute,
    walk,
)
from te.index.simplify import simplify
from te.ir.stages import Nest, Write
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size, is_worth_caching


class _Use(NamedTuple):
    """`value` is written in `general` axes, which stand for the nest's own `axes`."""

    value: Node
    general: tuple[Node, ...]
    axes: tuple[Node, ...]


class ValueCache:
    """`outer` are the loops over tiles. `tensors` are the new ones, of at most `room` bytes."""

    def __init__(self, outer: Sequence[Node], room: int) -> None:
        self.tensors: list[Tensor] = []
        self._outer, self._room = set(outer), room
        self._labels: dict[tuple[int, tuple[Node, ...]], Label] = {}

    def nests(self, nests: Sequence[Nest]) -> list[Nest]:
        expensive = (filter(is_worth_caching, walk(nest.nodes(), _is_open)) for nest in nests)
        hashes = Counter(key for nodes in expensive for key in set(map(structural_hash, nodes)))

        def is_common(node: Node) -> bool:
            return is_worth_caching(node) and hashes[structural_hash(node)] > 1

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
        if read is None or not all(map(self._is_plain, free)):
            return None
        axes = tuple(n for n in walk(read.args) if n in free)
        general = tuple(self._general(position, axis) for position, axis in enumerate(axes))
        (value,) = substitute([node], dict(zip(axes, general, strict=True)))
        return _Use(simplify(value), general, axes) if axes else None

    def _is_plain(self, axis: Node) -> bool:
        lo, hi = axis.args
        return lo is ZERO and hi.free <= self._outer and not reads_data(hi)

    def _general(self, position: int, axis: Node) -> Node:
        label = self._labels.setdefault((position, axis.args), Label(axis.data.name))
        return make("var", axis.args, axis.dtype, label)

    def _storing(self, value: Node, axes: tuple[Node, ...]) -> Nest | None:
        shape = [const(max_steps(a)) if a.args[1].free else a.args[1] for a in axes]
        tensor = Tensor(value.op, shape, value.dtype)
        size = estimated_size(tensor) * dtypes.ITEM_SIZE[tensor.dtype]
        if size > self._room:
            return None
        self._room -= size
        self.tensors.append(tensor)
        return Nest((Write(tensor, axes, axes, value),))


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
