"""Compute once what several stages define alike.

a[i] = exp(x[i]);  b[j] = exp(x[j]);  y[i] = a[i] * b[i]      becomes      y[i] = a[i] * a[i]
"""

from collections.abc import Collection, Iterable, Sequence

from te.core.nodes import Label, Node, bound_variables, load, make, rewrite, walk, with_args
from te.core.reductions import may_reorder, ordered
from te.ir.graph import prune
from te.ir.stages import Nest, Stage, Write
from te.ir.tensor import Tensor
from te.transforms.inline import definable
from te.transforms.rounding import is_reproducible


def eliminate_common_stages(stages: Sequence[Stage], outputs: Iterable[Tensor]) -> list[Stage]:
    return prune(merge_common_stages(stages, definable(stages))[0], outputs)


def merge_common_stages(
    stages: Sequence[Stage], candidates: Collection[Tensor]
) -> tuple[list[Stage], dict[Tensor, Tensor]]:
    """The stages, and for each tensor that they no longer read, the one that they read instead."""
    labels: list[Label] = []
    first: dict[tuple[object, ...], Tensor] = {}
    same: dict[Tensor, Tensor] = {}

    def redirect(old: Node, args: tuple[Node, ...]) -> Node:
        moved = old.op == "load" and old.data in same
        return load(same[old.data], args) if moved else with_args(old, args)

    result = []
    for stage in stages:
        if not same.keys().isdisjoint(stage.reads):
            stage = stage.map(lambda nodes: rewrite(nodes, redirect))
        for write in stage.writes if isinstance(stage, Nest) else ():
            tensor = write.tensor
            if tensor in candidates:
                key = (stage.clocks, tensor.dtype, *_anonymous(write, labels))
                if first.setdefault(key, tensor) is not tensor:
                    same[tensor] = first[key]
        result.append(stage)
    return result, same


def _anonymous(write: Write, labels: list[Label]) -> list[Node]:
    """The write's index and value, with variables named by their order of appearance."""
    bound = [v for n in walk([write.value]) if n.op == "reduce" for v in bound_variables(n)]
    own = list(dict.fromkeys(var.data for var in (*write.index, *bound)))
    labels += [Label("v") for _ in range(len(own) - len(labels))]
    names = dict(zip(own, labels, strict=False))

    def rename(old: Node, args: tuple[Node, ...]) -> Node:
        data = names.get(old.data, old.data) if old.op == "var" else old.data
        node = make(old.op, args, old.dtype, data)
        return ordered(node) if may_reorder(old) and is_reproducible(old) else node

    return rewrite([*write.index, write.value], rename)
