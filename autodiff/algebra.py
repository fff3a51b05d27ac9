"""Simplify a derivative's expressions. Unlike `canonicalise`, these rules may change rounding.

sum(a * x[k] for k)  ->  a * sum(x[k] for k)            sum(a for k < n)  ->  n * a
sum(x[j, k] * w[k] for j, k)  ->  sum(sum(x[j, k] for j) * w[k] for k)
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import compress

from autodiff.cotangent import may_be_empty, product
from te.core import dtypes
from te.core.nodes import TRUE, Node, const, is_const, rewrite
from te.core.primitives import apply, cast, conjoin, conjuncts, rebuild, where
from te.core.reductions import SUM, Reduction, reduce_over
from te.index.domains import is_nonempty, length
from te.index.simplify import maximum

_MAX_FACTORS = 16


def simplified(roots: Sequence[Node], is_fixed: Callable[[Node], bool]) -> list[Node]:
    def stop(node: Node) -> Node | None:
        return node if is_fixed(node) else None

    return rewrite(roots, lambda old, args: _simplified(rebuild(old, args)), stop)


def _simplified(node: Node) -> Node:
    if not dtypes.is_float(node.dtype) or not node.args:
        return node
    first, last = node.args[0], node.args[-1]
    if node.op == "reduce":
        return _sum(Reduction.of(node)) if node.data == SUM else node
    if node.op in ("add", "sub") and is_const(last, 0):
        return first
    if node.op in ("add", "sub") and is_const(first, 0):
        return last if node.op == "add" else apply("neg", last)
    if node.op in ("add", "sub") and last.op == "neg":
        return apply("sub" if node.op == "add" else "add", first, last.args[0])
    if node.op in ("mul", "mulz") and is_const(first, -1):
        return apply("neg", last)
    if node.op == "mulz" and _is_guarded(first):
        return where(first.args[0], _simplified(apply("mulz", first.args[1], last)))
    if node.op == "mul" and _is_mask(first):
        return where(first.args[0], _simplified(apply("mul", first.args[1], last)))
    if node.op == "select" and is_const(last, 0):
        return where(first, node.args[1])
    return node


def _is_guarded(node: Node) -> bool:
    return node.op == "select" and is_const(node.args[2], 0)


def _is_mask(node: Node) -> bool:
    """A constant under a condition, as the head of a Jacobian is."""
    return _is_guarded(node) and node.args[1].op == "const"


def _sum(parts: Reduction) -> Node:
    axes, value = parts.axes, parts.value
    conditions = conjuncts(parts.guard)
    guard = conjoin(part for part in conditions if not part.free.isdisjoint(axes))
    outside = conjoin(part for part in conditions if part.free.isdisjoint(axes))
    used = {var for node in (value, guard) for var in node.free}
    used |= {var for axis in axes for var in axis.free - {axis}}
    unused = [axis for axis in axes if axis not in used]
    if not unused:
        return where(outside, _factored(axes, guard, value))
    count = reduce(lambda a, b: apply("mul", a, b), (maximum(length(a), 0) for a in unused))
    rest = parts._replace(axes=tuple(axis for axis in axes if axis not in unused))
    times, strong = cast(count, value.dtype), count.op != "const"
    if count.free.isdisjoint(axes):
        return product(times, _sum(rest), strong)
    return _sum(rest._replace(values=(product(times, value, strong),)))


def _factored(axes: tuple[Node, ...], guard: Node, value: Node) -> Node:
    """The sum of `value`, with the factors that ignore `axes` taken outside."""
    if not axes:
        return where(guard, value)
    if value.op == "neg":
        return apply("neg", _factored(axes, guard, value.args[0]))
    if value.op == "reduce" and value.data == SUM:
        inner = Reduction.of(value)
        if {axis.data for axis in axes}.isdisjoint(axis.data for axis in inner.axes):
            both = conjoin([guard, inner.guard])
            return _sum(Reduction(SUM, axes + inner.axes, inner.values, both))
    # Where no point counts, the sum must stay 0 whatever the factor is.
    ragged = guard is not TRUE or any(map(may_be_empty, axes))
    strong = ragged or any(is_nonempty(axis) is not TRUE for axis in axes)

    def summed(part: Node) -> Node:
        return _sum(Reduction(SUM, axes, (part,), guard))

    def is_fixed(part: Node) -> bool:
        return part.free.isdisjoint(axes)

    if value.op == "mulz" and not is_fixed(value):
        adjoint, factor = value.args
        if is_fixed(factor):
            return apply("mulz", summed(adjoint), factor)
        if is_fixed(adjoint) and not ragged:
            return apply("mulz", adjoint, summed(factor))
        tied = guard.free.union(factor.free, *(axis.free - {axis} for axis in axes))
        if private := tuple(axis for axis in axes if axis not in tied):
            inside = apply("mulz", _sum(Reduction(SUM, private, (adjoint,))), factor)
            return _sum(Reduction(SUM, tuple(a for a in axes if a in tied), (inside,), guard))
    if value.op == "div" and is_fixed(value.args[1]) and not is_fixed(value):
        inverse = apply("div", const(1, value.dtype), value.args[1])
        return product(summed(value.args[0]), inverse, strong)
    factors = _factors(value)
    fixed = [factor for factor in factors if is_fixed(factor)]
    if is_fixed(value) and not is_const(value, 1):
        return product(summed(const(1, value.dtype)), value, strong)
    if not fixed or len(fixed) == len(factors):
        return _with_private_axes_first(axes, guard, factors)
    moving = [factor for factor in factors if not is_fixed(factor)]
    return product(summed(_product(moving)), _product(fixed), strong)


def _with_private_axes_first(axes: tuple[Node, ...], guard: Node, factors: list[Node]) -> Node:
    """The sum of a product. Axes that only some factors use are summed over those alone."""
    tied = guard.free.union(*(axis.free - {axis} for axis in axes))
    users = {a: [a in factor.free for factor in factors] for a in axes if a not in tied}
    chosen = next((uses for uses in users.values() if any(uses) and not all(uses)), None)
    if chosen is None:
        return reduce_over("sum", axes, _product(factors), guard)
    private = tuple(axis for axis, uses in users.items() if uses == chosen)
    inside = _sum(Reduction(SUM, private, (_product([*compress(factors, chosen)]),)))
    others = _product([factor for factor, used in zip(factors, chosen, strict=True) if not used])
    value = product(inside, others, any(map(may_be_empty, private)))
    return _sum(Reduction(SUM, tuple(a for a in axes if a not in private), (value,), guard))


def _factors(node: Node) -> list[Node]:
    """Along the chain of products that an adjoint has passed through."""
    factors: list[Node] = []
    while node.op == "mul" and len(factors) < _MAX_FACTORS:
        node, factor = node.args
        factors.append(factor)
    return [node, *factors[::-1]]


def _product(factors: Sequence[Node]) -> Node:
    return reduce(lambda a, b: apply("mul", a, b), factors)
