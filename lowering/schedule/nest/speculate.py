"""Run a sum of strong-zero products as a plain one, and again with care only if that gives NaN.

    sum(mulz(g[i, j], a[i, k]) for i)
becomes
    fast = sum(g[i, j] * a[i, k] for i)
    sum(mulz(g[i, j], a[i, k]) for i) if isnan(fast) else fast

The two differ only where 0 meets an infinity or NaN. One test serves a whole register tile, but
each element that is not NaN keeps its fast sum. The careful one rounds otherwise, and lanes past
the end of a tensor, which hold anything, must not decide the bits of the others.
"""

from functools import partial, reduce

from lowering.ir.loops import lane_of
from lowering.ir.variables import nesting
from lowering.schedule.utils.reduction_forms import is_strong_contraction
from te.core.nodes import ONE, ZERO, Node, rewrite, variable, walk, with_args
from te.core.primitives import apply
from te.core.reductions import Reduction, reduce_over
from te.ir.stages import Nest


def speculate_products(nest: Nest) -> Nest:
    tiles: dict[tuple[object, ...], list[Node]] = {}
    for node in walk(nest.nodes(), lambda node: nesting(node) > 0):
        if is_strong_contraction(node):
            tiles.setdefault((Reduction.of(node).axes, node.free), []).append(node)
    results: dict[Node, Node] = {}
    for sums in tiles.values():
        results.update(zip(sums, _speculated([Reduction.of(node) for node in sums]), strict=True))

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        return results.get(old) or with_args(old, args)

    return nest.map(lambda nodes: rewrite(nodes, rule)) if results else nest


def _speculated(sums: list[Reduction]) -> list[Node]:
    fast = [parts._replace(values=(apply("mul", *parts.value.args),)).node() for parts in sums]
    total = reduce(partial(apply, "add"), fast)
    if lane := lane_of(total):
        total = reduce_over("sum", [lane], total)
    failed = apply("ne", total, total)
    once = variable("again", 0, apply("select", failed, ONE, ZERO), role="rare")
    careful = [parts._replace(axes=(once, *parts.axes)).node() for parts in sums]
    pairs = zip(careful, fast, strict=True)
    return [apply("select", apply("ne", quick, quick), slow, quick) for slow, quick in pairs]
