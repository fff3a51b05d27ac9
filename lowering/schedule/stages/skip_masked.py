"""Turn a mask that is affine in the indices into the bounds of loops.

    s[i, j] = f(i, j) if j <= i else -inf               s[i, j] = f(i, j)           for j < i + 1
    p[i, j] = exp(s[i, j])                   becomes    p[i, j] = exp(s[i, j])      for j < i + 1
    y[i] = sum(p[i, j] * v[j] for j)                    y[i] = sum(p[i, j] * v[j] for j < i + 1)

Masks travel forwards, to the reductions that they leave unchanged. What those then read travels
backwards, to the definitions. As in a branch that is not taken, a NaN under the mask goes nowhere.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from lowering.schedule.context import Context
from te.core import dtypes
from te.core.nodes import FALSE, TRUE, Node, reads_data, rewrite, substitute, walk, with_args
from te.core.primitives import apply, conjoin, conjuncts
from te.core.reductions import Reduction
from te.index.domains import Domain, estimated_points, is_nonempty, loop_order, tighten
from te.index.polynomial import Poly
from te.index.prover import inequality
from te.index.simplify import assuming, nonnegative, operands, simplify
from te.ir.accesses import Access, reads_in
from te.ir.stages import Nest, Stage, Write
from te.ir.tensor import Tensor
from te.transforms.canonicalise import canonicalise
from te.transforms.inline import definable

Region = frozenset[Poly]  # the points at which each of these is at least 0

_MAX_KEPT_FRACTION = 0.8  # of a box; a mask that keeps more costs less than uneven loops do
_IDENTITIES = {"sum": 0.0, "max": -math.inf, "min": math.inf}


class _Mask(NamedTuple):
    """Outside `region`, an expression is `fill`."""

    region: Region
    fill: float


def skip_masked_points(stages: Sequence[Stage], context: Context) -> list[Stage]:
    defined = definable(stages)
    masks = _Masks(defined, context.machine.min_vector_instructions)
    stages = [masks.narrowed(s) if isinstance(s, Nest) else s for s in stages]
    return _only_what_is_read(stages, defined.difference(context.results), masks.min_points)


def _is_slanted(slack: Poly) -> bool:
    """Whether it is linear, and ties one index to another."""
    linear = all(len(m) < 2 and all(a.op in ("var", "size") for a in m) for m in slack.terms)
    return linear and sum(atom.op == "var" for atom in slack.atoms()) > 1


def _region(condition: Node) -> Region:
    """One that holds all the points of `condition`."""
    slacks = (inequality(part) for part in conjuncts(condition) if not reads_data(part))
    return frozenset(slack for slack in slacks if slack is not None and _is_slanted(slack))


def _condition(region: Region) -> Node:
    return conjoin(nonnegative(slack) for slack in sorted(region, key=lambda s: str(s.node())))


def _moved(region: Iterable[Poly], names: dict[Node, Node]) -> Region:
    """Those of its sides that stay slanted in other variables."""
    nodes = [s.node() for s in region if all(a in names or a.op == "size" for a in s.atoms())]
    return frozenset(filter(_is_slanted, map(Poly.of, substitute(nodes, names))))


def _within(domain: Domain, region: Region, min_points: int) -> Domain:
    """`domain`, cut down to `region` if that pays."""
    narrow = tighten(domain._replace(guard=conjoin([domain.guard, _condition(region)])))
    outer = [var for var in {v for s in region for v in s.free} if var not in domain.axes]
    before, after = estimated_points(domain.axes), estimated_points(narrow.axes)
    pays = after <= _MAX_KEPT_FRACTION * before and before * estimated_points(outer) >= min_points
    is_bounded = narrow.guard is not FALSE and len(narrow.axes) == len(domain.axes)
    if not pays or not is_bounded or _region(narrow.guard):
        return domain
    return narrow._replace(values=tuple(canonicalise(assuming(narrow.guard, narrow.values))))


def _summed_axes_last(write: Write) -> Domain:
    """The inner loop takes the slanted bound, after which the two can no longer change places."""
    axes = sorted(write.axes, key=lambda axis: all(axis not in at.free for at in write.index))
    return write.domain._replace(axes=loop_order(axes))


class _Masks:
    def __init__(self, defined: set[Tensor], min_points: int) -> None:
        self._defined, self.min_points = defined, min_points
        self._tensors: dict[Tensor, tuple[Write, _Mask]] = {}
        self._found: dict[Node, _Mask | None] = {}

    def narrowed(self, nest: Nest) -> Nest:
        if nest.clocks or not any(map(self._source, walk(nest.nodes()))):
            return nest
        nest = nest.map(lambda nodes: rewrite(nodes, self._reduction))
        for write in nest.writes:
            if write.tensor in self._defined and (mask := self._mask(write.value)):
                self._tensors[write.tensor] = write, mask
        (write, *others) = nest.writes
        mask = None if others or write.combine == "set" else self._mask(write.value)
        if mask and mask.fill == _IDENTITIES.get(write.combine):
            domain = _summed_axes_last(write)
            if (narrow := _within(domain, mask.region, self.min_points)) is not domain:
                return nest.with_writes([write.over(narrow)])
        return nest

    def _reduction(self, old: Node, args: tuple[Node, ...]) -> Node:
        node = with_args(old, args)
        if node.op != "reduce" or node.data.kind not in _IDENTITIES:
            return node
        parts = Reduction.of(node)
        mask = self._mask(parts.value)
        if mask is None or mask.fill != _IDENTITIES[parts.fold.kind]:
            return node
        domain = Domain(parts.axes, parts.guard, parts.values)
        axes, guard, values = _within(domain, mask.region, self.min_points)
        return Reduction(parts.fold, axes, values, guard).node()

    def _source(self, node: Node) -> _Mask | None:
        """The mask of a read of a masked tensor, or of a branch with a constant on one side."""
        if node.op == "load" and node.data in self._tensors:
            write, (region, fill) = self._tensors[node.data]
            region = _moved(region, dict(zip(write.index, node.args, strict=True)))
            return _Mask(region, fill) if region else None
        if node.op == "select" and dtypes.is_float(node.dtype):
            condition, taken, other = node.args
            if (
                taken.op == "const" and taken.data in _IDENTITIES.values() and other.op != "const"
            ) or (taken.op == "const" and math.isinf(taken.data)):
                condition, other = simplify(apply("not", condition)), taken
            if other.op == "const" and other.data in _IDENTITIES.values():
                return _Mask(region, other.data) if (region := _region(condition)) else None
        return None

    def _mask(self, root: Node) -> _Mask | None:
        found = self._found
        for node in walk(
            [root], lambda n: n not in found and n.op not in ("load", "reduce", "var")
        ):
            if node not in found:
                is_float = dtypes.is_float(node.dtype) and node.op != "reduce"
                found[node] = self._source(node) or self._derived(node) if is_float else None
        return found[root]

    def _derived(self, node: Node) -> _Mask | None:
        if node.op in ("load", "const"):
            return None
        masks = [self._found[arg] for arg in node.args]
        if node.op == "fma":
            product = _product(node.args[:2], masks[:2])
            return _sum((node.args[0], node.args[2]), (product, masks[2]))
        if node.op == "select":
            sides = zip(node.args[1:], masks[1:], strict=True)
            return _either(
                *[_Mask(_EVERYWHERE, a.data) if a.op == "const" else m for a, m in sides]
            )
        if node.op in ("mul", "mulz"):
            return _product(node.args, masks)
        if node.op == "div":
            mask = _product(node.args, (masks[0], None))
            return mask if mask and _has_no_empty_row(mask, node.args[1]) else None
        if node.op in ("add", "sub"):
            return _sum(node.args, (masks[0], _negated(masks[1]) if node.op == "sub" else masks[1]))
        if masks[0] is None or node.op in ("cast", "round_half"):
            return masks[0]
        if node.op == "exp" and masks[0].fill == -math.inf:
            return masks[0]._replace(fill=0.0)
        return _negated(masks[0]) if node.op == "neg" else None


_EVERYWHERE: Region = frozenset([Poly.of(-1)])  # no point lies in it


def _negated(mask: _Mask | None) -> _Mask | None:
    return mask and mask._replace(fill=-mask.fill)


def _either(left: _Mask | None, right: _Mask | None) -> _Mask | None:
    if left is None or right is None or left.fill != right.fill:
        return None
    regions = [mask.region for mask in (left, right) if mask.region is not _EVERYWHERE]
    shared = frozenset.intersection(*regions) if regions else frozenset()
    return _Mask(shared, left.fill) if shared else None


def _product(args: Sequence[Node], masks: Sequence[_Mask | None]) -> _Mask | None:
    for mask, other in zip(masks, args[::-1], strict=True):
        if mask and (mask.fill == 0 or (other.op == "const" and 0 < other.data < math.inf)):
            return mask
    return None


def _sum(args: Sequence[Node], masks: Sequence[_Mask | None]) -> _Mask | None:
    for mask, other in zip(masks, args[::-1], strict=True):
        if mask and math.isinf(mask.fill) and _has_no_empty_row(mask, other):
            return mask
    return _either(*masks)


def _has_no_empty_row(mask: _Mask, operand: Node) -> bool:
    """A row that is masked whole has a peak of -inf and a total of 0, and must keep its NaN."""
    axes = {atom for slack in mask.region for atom in slack.atoms() if atom.op == "var"}
    for axis in axes - operand.free if reads_data(operand) else ():
        row = tighten(Domain((axis,), _condition(mask.region), ()))
        if row.guard is not TRUE or any(is_nonempty(a) is not TRUE for a in row.axes):
            return False
    return True


def _region_read(access: Access) -> Region:
    sides = set(_region(access.guard))
    for axis in (axis for axis in access.axes if len(axis.free) > 1):
        sides.update(Poly.of(axis) - lo for lo in operands("max", axis.args[0]))
        sides.update(Poly.of(hi) - axis - 1 for hi in operands("min", axis.args[1]))
    return frozenset(filter(_is_slanted, sides))


def _only_what_is_read(stages: Sequence[Stage], free: set[Tensor], min_points: int) -> list[Stage]:
    def is_uneven(node: Node) -> bool:
        return (
            len(node.free) > 1 if node.op == "var" else node.dtype == "bool" and bool(_region(node))
        )

    reads: dict[Tensor, list[tuple[tuple[Node, ...], Region]]] = {}
    result = []
    for stage in reversed(stages):
        if isinstance(stage, Nest) and len(stage.writes) == 1 and not stage.clocks:
            (write,) = stage.writes
            if write.tensor in free and (region := _demand(write, reads.get(write.tensor, []))):
                stage = replace(
                    stage, writes=(write.over(_within(write.domain, region, min_points)),)
                )
        result.append(stage)
        if isinstance(stage, Nest) and any(map(is_uneven, walk(stage.nodes()))):
            for write in stage.writes:
                roots = [
                    (write.guard, TRUE),
                    *((n, write.guard) for n in (write.value, *write.index)),
                ]
                roots += [(end, TRUE) for axis in write.axes for end in axis.args]
                for access in reads_in(roots, write.axes):
                    reads.setdefault(access.tensor, []).append((access.index, _region_read(access)))
        else:
            for tensor in stage.reads:
                reads.setdefault(tensor, []).append(((), frozenset()))
    return result[::-1]


def _demand(write: Write, reads: Sequence[tuple[tuple[Node, ...], Region]]) -> Region:
    """The sides that all reads of its tensor keep within."""
    if not reads or not all(region for _, region in reads):
        return frozenset()
    regions = (
        _moved(region, dict(zip(index, write.index, strict=True))) for index, region in reads
    )
    return frozenset.intersection(*regions)
