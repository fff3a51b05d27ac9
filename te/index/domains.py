"""Loop domains: guards become bounds, and axes with one value vanish.

for k < 3 if 0 <= j - k < 8     becomes     for max(0, j - 7) <= k < min(3, j + 1)
"""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from te.core.dtypes import INDEX
from te.core.nodes import (
    DATA_OPS,
    FALSE,
    Extent,
    Node,
    as_node,
    const,
    in_order,
    reads_data,
    rebound,
    rewrite,
    substitute,
)
from te.core.primitives import apply, conjoin, conjuncts, rebuild
from te.index.polynomial import Poly
from te.index.prover import at_most, inequality
from te.index.ranges import may_wrap
from te.index.simplify import (
    ceil_quotient,
    in_range,
    maximum,
    minimum,
    nonnegative,
    normal,
    operands,
    quotient,
    simplify,
    simplify_all,
)

ASSUMED_SIZE = 512  # stands for a size that is unknown until the call, when weighing costs
ASSUMED_DATA_LOOP_STEPS = 16  # stands for the length of a loop whose bounds are read from a tensor
_HINT = re.compile(r"~([0-9]{1,13})$")


class Domain(NamedTuple):
    """The points of `axes` at which `guard` holds, and some expressions over them."""

    axes: tuple[Node, ...]
    guard: Node
    values: tuple[Node, ...]

    def replace(self, axis: Node, value: Node, by: Sequence[Node] = ()) -> "Domain":
        """Put `value` for `axis`, and the axes `by` in its place in the loop order."""
        at = self.axes.index(axis)
        inner = self.axes[at + 1 :]
        nodes = simplify_all(substitute([self.guard, *inner, *self.values], {axis: value}))
        axes = (*self.axes[:at], *simplify_all(by), *nodes[1 : 1 + len(inner)])
        return Domain(axes, nodes[0], tuple(nodes[1 + len(inner) :]))

    def pin(self, axis: Node, value: Node) -> "Domain":
        """Keep only the points where `axis` equals `value`."""
        pinned = self.replace(axis, value)
        inside = in_range(value, *axis.args)
        return pinned._replace(guard=simplify(conjoin([pinned.guard, inside])))


def tighten(domain: Domain) -> Domain:
    for position in reversed(range(len(domain.axes))):
        if domain.guard is not FALSE:
            domain = _tighten_axis(domain, position)
    return domain


def _tighten_axis(domain: Domain, position: int) -> Domain:
    axis, inner = domain.axes[position], domain.axes[position + 1 :]
    lows, highs, kept = [axis.args[0]], [axis.args[1]], []
    for part in conjuncts(domain.guard):
        usable = axis in part.free and part.free.isdisjoint(inner)
        if usable and (value := _solved(part, axis)) is not None:
            return domain.pin(axis, value)
        bound = _bound(part, axis) if usable else None
        if bound is None:
            kept.append(part)
        else:
            (lows if bound[0] else highs).append(bound[1])
    if len(lows) + len(highs) > 2:
        narrow = rebound(axis, maximum(*lows), minimum(*highs))
        domain = domain._replace(guard=conjoin(kept)).replace(axis, narrow, [narrow])
        axis = narrow
    lo, hi = axis.args
    if at_most(hi, lo):
        return domain._replace(guard=FALSE)
    for start in operands("max", lo):
        if any(at_most(Poly.of(end) - 1, start) for end in operands("min", hi)):
            return domain.pin(axis, start)
    return domain


def _solved(condition: Node, axis: Node) -> Node | None:
    if condition.op != "eq" or condition.args[0].dtype != INDEX:
        return None
    line = (Poly.of(condition.args[0]) - condition.args[1]).linear_in(axis)
    if line is None or line[0].constant not in (1, -1):
        return None
    return normal(-line[1] * line[0])


def _bound(condition: Node, axis: Node) -> tuple[bool, Node] | None:
    """(whether it is a lower bound, the bound) for a condition that is linear in `axis`."""
    slack = inequality(condition)
    line = slack.linear_in(axis) if slack is not None else None
    step = line[0].constant if line else None
    if line is None or not step:
        return None
    bound = normal(ceil_quotient(-line[1], step) if step > 0 else quotient(line[1], -step) + 1)
    return None if may_wrap(bound) or may_wrap(line[1].node()) else (step > 0, bound)


def length(axis: Node) -> Extent:
    """`hi - lo`, which is negative for some empty axes."""
    poly = Poly.of(axis.args[1]) - axis.args[0]
    return normal(poly) if poly.constant is None else poly.constant


def is_nonempty(axis: Node) -> Node:
    return simplify(apply("lt", *axis.args))


def extreme(node: Node, over: Collection[Node], upper: bool) -> Node | None:
    """A bound on `node` that holds for all values of the variables `over`, if one is found."""
    if node.free.isdisjoint(over):
        return node
    if node.op == "var" and node in over:
        return extreme(normal(Poly.of(node.args[upper]) - int(upper)), over, upper)
    if node.op in ("min", "max", "select"):
        found = [extreme(arg, over, upper) for arg in node.args[-2:]]
        known = [bound for bound in found if bound is not None]
        tightest = node.op == ("min" if upper else "max")
        if not known or (len(known) < 2 and not tightest):
            return None
        return (minimum if tightest == upper else maximum)(*known)
    if node.op == "floordiv" and node.args[1].op == "const" and node.args[1].data > 0:
        top = extreme(node.args[0], over, upper)
        return None if top is None else normal(quotient(top, node.args[1]))
    if node.op == "mod" and node.args[1].op == "const" and node.args[1].data > 0:
        return const(node.args[1].data - 1 if upper else 0)
    poly = Poly.of(node)
    moving = [atom for atom in poly.atoms() if not atom.free.isdisjoint(over)]
    if moving == [node]:
        return None
    slope, rest = poly.split(moving[-1])
    rising = nonnegative(slope).data
    if rising is None or not slope.free.isdisjoint(over):
        return None
    bound = extreme(moving[-1], over, upper == rising)
    return None if bound is None else extreme(normal(slope * bound + rest), over, upper)


def hull(axis: Node, over: Collection[Node]) -> tuple[Node, Node] | None:
    """Bounds that cover `axis` whatever the values of `over`."""
    lo, hi = extreme(axis.args[0], over, False), extreme(axis.args[1], over, True)
    return None if lo is None or hi is None else (lo, hi)


def hinted_name(name: str, seen: int) -> str:
    """The name for a symbolic size that has had the value `seen`, which schedules then expect.

    As part of the name, the hint is in every key and pickle. Values near each other share one.
    """
    return f"{name}~{1 << max(seen - 1, 0).bit_length()}"


def expected_size(name: str) -> int:
    hint = _HINT.search(name)
    return int(hint[1]) if hint else ASSUMED_SIZE


def estimated(extent: Extent) -> int:
    """A typical value: sizes are as expected, and variables in mid-range."""
    node = as_node(extent)
    if node.op == "const":
        return int(node.data)

    def typical(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "size":
            return const(expected_size(old.data))
        if old.op == "var":
            return const((args[0].data + max(args[0].data, args[1].data - 1)) // 2)
        return rebuild(old, args)

    def opaque(part: Node) -> Node | None:
        return const(0, part.dtype) if part.op in DATA_OPS else None

    if "estimated" not in node.cache:
        node.cache["estimated"] = int(rewrite([node], typical, opaque)[0].data)
    return int(node.cache["estimated"])


def has_data_bounds(axis: Node) -> bool:
    return any(reads_data(end) for var in axis.free for end in var.args)


def is_rare(axis: Node) -> bool:
    """Whether it has no steps unless a test on data fails, which is taken to be seldom."""
    lo, hi = axis.args
    return hi.op == "select" and hi.args[1] is lo and reads_data(hi.args[0])


def estimated_length(axis: Node) -> int:
    steps: int | None = axis.cache.get("estimated_length")
    if steps is None:
        lo, hi = axis.args
        if is_rare(axis):
            steps = 1
        elif reads_data(lo) or reads_data(hi):
            steps = ASSUMED_DATA_LOOP_STEPS
        else:
            steps = max(estimated(hi) - estimated(lo), int(len(axis.free) > 1))
        axis.cache["estimated_length"] = steps
    return steps


def estimated_points(axes: Sequence[Node]) -> int:
    return math.prod(map(estimated_length, axes))


def used_axes(axes: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    """Those of `axes` that `roots` depend on, in loop order."""
    return [axis for axis in axes if any(axis in root.free for root in roots)]


def loop_order(axes: Sequence[Node]) -> tuple[Node, ...]:
    """`axes`, moved only as far as needed to put each inside those that its bounds use."""
    order: dict[Node, None] = {}
    for axis in axes:
        order.update(dict.fromkeys(var for var in in_order(axis.free) if var in axes))
    return tuple(order)
