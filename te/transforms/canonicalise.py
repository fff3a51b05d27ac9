"""Bring a stage to normal form, without changing a bit of its results.

Indices are simplified, guards become bounds, and a reduction that ignores an enclosing index is
lifted into a stage of its own:

    y[i] = x[i] / sum(x[k] for k < n)      becomes      s = sum(x[k] for k < n)
                                                        y[i] = x[i] / s
"""

from collections.abc import Sequence
from dataclasses import replace

from te.core.nodes import (
    FALSE,
    Node,
    is_const,
    reads_data,
    rewrite,
    walk,
)
from te.core.primitives import apply, conjoin, rebuild
from te.core.reductions import Reduction
from te.index.domains import Domain, estimated_points, tighten, used_axes
from te.index.ranges import may_wrap, value_range
from te.index.simplify import assuming, simplify, simplify_all
from te.ir.origins import as_name
from te.ir.stages import Nest, Stage, Write
from te.transforms.materialise import materialise


def canonicalise(roots: Sequence[Node]) -> list[Node]:
    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild(old, tuple(map(_with_small_shift, args)) if old.op == "load" else args)
        result = simplify(_canonicalise_reduction(node) if node.op == "reduce" else node)
        old.cache["canonical"] = result
        return result

    return rewrite(simplify_all(roots), rule, lambda node: node.cache.get("canonical"))


def _with_small_shift(index: Node) -> Node:
    """`(i + s[q]) % n` becomes `(i + s[q] % n) % n`, which cannot overflow, so is linear in i."""
    top, length = index.args if index.op == "mod" else (index, index)
    if top is index or top.op not in ("add", "sub") or not may_wrap(top) or reads_data(length):
        return index
    if sum(map(reads_data, top.args)) != 1 or value_range(length)[0] < 0:
        return index
    parts = (apply("mod", arg, length) if reads_data(arg) else arg for arg in top.args)
    return simplify(apply("mod", apply(top.op, *parts), length))


def guard_from_select(domain: Domain) -> Domain:
    """Adding `value if c else 0` is adding `value` where c holds."""
    guard, (value, *others) = domain.guard, domain.values
    while value.op == "select" and is_const(value.args[2], 0):
        guard, value = conjoin([guard, value.args[0]]), value.args[1]
    return Domain(domain.axes, simplify(guard), (value, *others))


def _canonicalise_reduction(node: Node) -> Node:
    parts = Reduction.of(node)
    domain = Domain(parts.axes, parts.guard, parts.values)
    narrow = tighten(guard_from_select(domain) if parts.fold.kind == "sum" else domain)
    if narrow.guard is FALSE or (parts.fold.kind == "sum" and is_const(narrow.values[0], 0)):
        return parts.identity()[parts.fold.component]
    if narrow == domain:
        return node
    values = tuple(canonicalise(assuming(narrow.guard, narrow.values)))
    return canonicalise([Reduction(parts.fold, narrow.axes, values, narrow.guard).node()])[0]


def canonicalise_nest(nest: Nest) -> Nest:
    nest = nest.map(canonicalise)
    if len(nest.writes) == 1 and nest.writes[0].combine != "set":
        (write,) = nest.writes
        domain = guard_from_select(write.domain) if write.combine == "sum" else write.domain
        nest = nest.with_writes([write.over(tighten(domain))])
    return nest.with_writes(filter(_has_effect, nest.writes))


def _has_effect(write: Write) -> bool:
    return write.guard is not FALSE and not (write.combine == "sum" and is_const(write.value, 0))


def canonicalise_stage(stage: Stage) -> list[Stage]:
    """The stage in normal form, after any that were lifted out of it."""
    if not isinstance(stage, Nest):
        return [stage.map(canonicalise)]
    nest = canonicalise_nest(stage)
    if not any(node.op == "reduce" for node in walk(nest.nodes())):
        return [nest] if nest.writes else []
    lifter = _Lifter(nest)
    writes = []
    for write in nest.writes:
        guard, value, *index = lifter.lift(
            [write.guard, write.value, *write.index], write.axes, write
        )
        writes.append(replace(write, guard=guard, value=value, index=tuple(index)))
    return [*lifter.stages, nest.with_writes(writes)]


class _Lifter:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.stages: list[Stage] = []
        self.lifted: dict[Node, Node] = {}

    def lift(self, roots: Sequence[Node], axes: tuple[Node, ...], write: Write) -> list[Node]:
        def visit(node: Node) -> Node | None:
            if node.op == "var":
                return node
            return self._reduction(node, axes, write) if node.op == "reduce" else None

        return rewrite(roots, stop=visit)

    def _reduction(self, node: Node, axes: tuple[Node, ...], write: Write) -> Node:
        parts = Reduction.of(node)
        if node not in self.lifted and self._is_repeated(node, axes, write):
            components = parts.components()
            name = as_name(f"{write.tensor.name}_{parts.fold.kind}", write.tensor.name)
            names = [name] * len(components)
            stored = materialise(
                self._reusing(components), names, used_axes(axes, [node]), self.nest.clocks
            )
            if stored:
                self.stages += canonicalise_stage(stored[0])
                self.lifted.update(zip(components, stored[1], strict=True))
        if node in self.lifted:
            return self.lifted[node]
        guard, *values = self.lift([parts.guard, *parts.values], axes + parts.axes, write)
        return parts._replace(guard=guard, values=tuple(values)).node()

    def _reusing(self, roots: Sequence[Node]) -> list[Node]:
        """`roots`, reading the reductions that have been lifted already."""
        return rewrite(roots, stop=lambda n: n if n.op == "var" else self.lifted.get(n))

    @staticmethod
    def _is_repeated(node: Node, axes: tuple[Node, ...], write: Write) -> bool:
        used = used_axes(axes, [node])
        depth = axes.index(used[-1]) + 1 if used else 0
        # Loops inside its last index do not repeat it. Where they only cover the result, storing
        # it costs less than the result does, and leaves two simpler stages.
        if write.combine == "set" and set(used) <= set(write.axes):
            depth = max(depth, len(write.axes))
        return estimated_points([axis for axis in axes[:depth] if axis not in used]) > 1
