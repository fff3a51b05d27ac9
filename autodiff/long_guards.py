"""Store the beginnings of long guards, which the reads in a chain of branches would each repeat.

    dw[k] += g[i]   if not a[i] and ... and not p[i] and q[i]
becomes
    passed[i] = not a[i] and ... and not p[i]
    dw[k] += g[i]   if passed[i] and q[i]

Each such read gets loops of its own, so n branches would otherwise take n * n tests.
"""

from collections import Counter
from collections.abc import Sequence

from te.core.nodes import Node, in_order, rewrite, walk
from te.index.simplify import simplify_all
from te.ir.graph import attach
from te.ir.stages import Clock, Nest, Write
from te.transforms.inline import LONG_GUARD_CONJUNCTS
from te.transforms.materialise import materialise

_MIN_WRITES = 32


def store_long_guards(writes: Sequence[Write], name: str, clocks: tuple[Clock, ...]) -> list[Write]:
    """`writes`, with shorter guards. The nests that store the rest are attached."""
    if len(writes) < _MIN_WRITES:
        return list(writes)
    nest, times = Nest(tuple(writes)).map(simplify_all), [clock.axis for clock in clocks]
    nodes = walk(nest.nodes(), lambda n: n.op not in ("var", "exact"))
    conjunctions = [node for node in nodes if node.op == "and" and node.dtype == "bool"]
    extensions = Counter(node.args[0] for node in conjunctions)
    loads: dict[Node, Node] = {}

    def shortened(roots: list[Node]) -> list[Node]:
        return rewrite(roots, stop=lambda n: n if n.op in ("var", "exact") else loads.get(n))

    unstored: dict[Node, int] = {}
    for node in conjunctions:
        unstored[node] = unstored.get(node.args[0], 1) + 1
        if unstored[node] >= LONG_GUARD_CONJUNCTS and extensions[node] > 1:
            axes = [axis for axis in in_order(node.free) if axis not in times]
            if stored := materialise(shortened([node]), [name], axes, clocks):
                attach([stored[0]])
                loads[node], unstored[node] = stored[1][0], 1
    return list(nest.map(shortened).writes) if loads else list(writes)
