"""Give a nest loops that are worth scheduling: no unit or tiny axes, and long contiguous ones."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from lowering.ir.loops import Reshaped
from te.core.nodes import ONE, ZERO, Node, load, rewrite, variable, walk, with_args
from te.core.primitives import cast
from te.core.reductions import Reduction
from te.index.domains import length
from te.index.polynomial import Poly
from te.index.simplify import ceil_quotient, minimum, normal, simplify_all
from te.ir.stages import Nest, Place
from te.ir.tensor import Tensor

_MAX_PHASES = 4


def on_axis(nest: Nest, axis: Node, value: Node, by: Sequence[Node] = ()) -> Nest:
    """Put `value` for an axis of the shared loops, and the axes `by` in its place."""
    return nest.with_writes(w.over(w.domain.replace(axis, value, by)) for w in nest.writes)


def in_tile(nest: Nest, axis: Node, start: Poly, size: int) -> Nest:
    """The part of the nest with `axis` in the tile of `size` steps from `start`."""
    count = minimum(size, Poly.of(axis.args[1]) - start)
    if count is ONE:
        return on_axis(nest, axis, normal(start))
    row = variable(axis.data.name, 0, count)
    return on_axis(nest, axis, normal(start + row), [row])


def drop_unit_loops(nest: Nest) -> Nest:
    while unit := next((axis for axis in nest.shared_loops if length(axis) == 1), None):
        nest = on_axis(nest, unit, unit.args[0])
    return nest


def split_by_stride(nest: Nest) -> Nest:
    """Split an axis that is read through `// 2` or `% 2`, so that both become straight lines.

    The gradient of a strided window then has a dense convolution in each phase.
    """
    for position in reversed(range(len(nest.shared_loops))):
        axis = nest.shared_loops[position]
        periods = [
            node.args[1].data
            for node in walk(nest.nodes())
            if node.op in ("floordiv", "mod")
            and node.dtype == "int64"
            and node.args[1].op == "const"
            if (line := Poly.of(node.args[0]).linear_in(axis)) and line[0].terms
        ]
        period = math.lcm(*periods)
        if not 1 < period <= _MAX_PHASES or axis.args[0] is not ZERO or len(axis.free) > 1:
            continue
        phase = variable(f"{axis.data.name}_phase", 0, period)
        whole, rest = Poly.of(axis.args[1]).divide(Poly.of(period))
        count = ceil_quotient(Poly.of(axis.args[1]) - phase, period) if rest.terms else whole
        step = variable(axis.data.name, 0, normal(count))
        nest = on_axis(nest, axis, normal(Poly.of(step) * period + phase), [phase, step])
    return nest


def flat_index(tensor: Tensor, index: Sequence[Node]) -> Node:
    offset = Poly({})
    for at, extent in zip(index, tensor.extents, strict=True):
        offset = offset * extent + at
    return normal(offset)


def _divisions(nodes: Sequence[Node]) -> int:
    return sum(n.op in ("floordiv", "mod") for n in walk(nodes, lambda n: n.op != "var"))


def linearise_loads(nest: Nest) -> Nest:
    """Read a reshaped tensor by its offset, in which quotients and remainders cancel."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "load" and len(args) > 1 and _divisions(args):
            offset = flat_index(old.data, args)
            if _divisions([offset]) < _divisions(args):
                count = math.prod(map(Poly.of, old.data.extents), start=Poly.of(1))
                return load(Reshaped(old.data, [normal(count)]), [offset])
        return with_args(old, args)

    return nest.map(lambda nodes: rewrite(nodes, rule))


def widen_scatter_indices(nest: Nest) -> Nest:
    """`y[int64(k + 1)]` becomes `y[int64(k) + 1]`, which is seen to lie beside `y[int64(k)]`.

    An int32 sum that wraps round is negative, and so the write's guard leaves it out.
    """

    def widened(at: Node) -> Node:
        inner = at.args[0] if at.op == "cast" and at.args[0].dtype == "int32" else at
        is_shifted = inner is not at and inner.op == "add" and inner.args[1].op == "const"
        if not is_shifted or inner.args[1].data < 0:
            return at
        return normal(Poly.of(cast(inner.args[0], at.dtype)) + inner.args[1].data)

    return nest.with_writes(
        write if write.combine == "set" else replace(write, index=tuple(map(widened, write.index)))
        for write in nest.writes
    )


def collapse_loops(nest: Nest) -> Nest:
    """`y[i, j] = f(x[i, j])` for i < 1000, j < 3 becomes one loop of 3000."""
    groups = [nest.shared_loops] + [
        Reduction.of(n).axes for n in walk(nest.nodes()) if n.op == "reduce"
    ]
    for outer, inner in (pair for group in groups for pair in itertools.pairwise(group)):
        if joined := _join(nest, outer, inner):
            return collapse_loops(joined)
    return nest


def _join(nest: Nest, outer: Node, inner: Node) -> Nest | None:
    width, pair = inner.args[1], {outer, inner}
    if outer.args[0] is not ZERO or inner.args[0] is not ZERO or width.free:
        return None
    both = variable(outer.data.name + inner.data.name, 0, normal(Poly.of(outer.args[1]) * width))
    shift = Poly.of(both) - Poly.of(outer) * width - inner
    views: dict[tuple[Tensor, int], Tensor] = {}

    def place(tensor: Tensor, index: tuple[Node, ...]) -> Place:
        used = [d for d, at in enumerate(index) if not pair.isdisjoint(at.free)]
        d = used[0] if used else 0
        if used == [d, d + 1] and tensor.extents[d + 1] is width:
            shape = list(tensor.extents)
            shape[d : d + 2] = [normal(Poly.of(shape[d]) * width)]
            tensor = views.setdefault((tensor, d), Reshaped(tensor, shape))
            index = (*index[:d], normal(Poly.of(index[d]) * width + index[d + 1]), *index[d + 2 :])
        return tensor, tuple(normal(shift + at) if inner in at.free else at for at in index)

    def joined(axes: tuple[Node, ...]) -> tuple[Node, ...]:
        if not pair.issubset(axes):
            return axes
        return tuple(both if axis is outer else axis for axis in axes if axis is not inner)

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "reduce" and not old.data.ordered:
            parts = Reduction.of(with_args(old, args))
            return parts._replace(axes=joined(parts.axes)).node()
        return with_args(old, args)

    if any((outer in node.free) != (inner in node.free) for node in nest.loads):
        return None
    moved = nest.retarget(place).map(lambda nodes: rewrite(nodes, rule))
    moved = moved.with_writes(replace(write, axes=joined(write.axes)) for write in moved.writes)
    return moved.map(simplify_all) if pair.isdisjoint(walk(moved.nodes())) else None
