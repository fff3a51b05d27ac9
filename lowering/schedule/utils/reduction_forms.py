"""The two forms of a reduction: a value within one write, or a write that accumulates.

y[i] = sum(x[i, k] for k)      is      y[i] = 0;  y[i] += x[i, k]  for i, k
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from lowering.ir.loops import folds_lanes
from te.core import dtypes
from te.core.nodes import ONE, TRUE, Node, reads_data
from te.core.primitives import apply, conjoin, conjuncts
from te.core.reductions import SUM, Fold, Reduction, accumulate, identity, reduce_over
from te.ir.stages import Nest, Stage, Write, assign
from te.transforms.heuristics import is_expensive


def accumulating(nest: Nest) -> tuple[Nest, Nest] | None:
    """The fill and the accumulating write, for a nest that sets each element to a reduction."""
    (write, *others) = nest.writes
    value, condition = write.value, TRUE
    if _is_masked_reduction(value):
        condition, value, _ = value.args
    if others or write.combine != "set" or value.op != "reduce":
        return None
    parts = Reduction.of(value)
    if parts.fold.combiner or parts.fold.ordered or write.guard is not TRUE:
        return None
    kind, tensor = parts.fold.kind, write.tensor
    if kind == "prod" and dtypes.is_narrow_float(tensor.dtype):  # rounded at every step
        return None
    fill = assign(tensor, lambda _: identity(kind, tensor.dtype))
    guard = conjoin([condition, parts.guard])
    flat = Write(tensor, write.axes + parts.axes, write.index, parts.value, guard, kind)
    return fill, nest.with_writes([flat])


def _is_masked_reduction(node: Node) -> bool:
    """As in the gradient of a triangular matrix."""
    if node.op != "select" or node.args[1].op != "reduce" or reads_data(node.args[0]):
        return False
    return node.args[2] is Reduction.of(node.args[1]).identity()[0]


def split_guard(guard: Node, axes: tuple[Node, ...]) -> tuple[Node, Node]:
    """The part that depends on `axes`, and the part that does not."""
    parts = conjuncts(guard)
    inside = conjoin(part for part in parts if not part.free.isdisjoint(axes))
    return inside, conjoin(part for part in parts if part.free.isdisjoint(axes))


def reducing(write: Write, axes: tuple[Node, ...]) -> Write:
    """`write`, with some axes that its index ignores moved into its value."""
    if not axes:
        return write
    inside, outside = split_guard(write.guard, axes)
    value = reduce_over(write.combine, axes, write.value, inside)
    return replace(
        write, axes=tuple(a for a in write.axes if a not in axes), value=value, guard=outside
    )


def trailing_axes(write: Write) -> tuple[Node, ...]:
    """The innermost loops, as far as they stay on one element."""
    moving, depth = {var for at in write.index for var in at.free}, len(write.axes)
    while depth and write.axes[depth - 1] not in moving:
        depth -= 1
    return write.axes[depth:]


def added_up(writes: Sequence[Write]) -> list[Write]:
    """Writes that go to the same element combine first."""
    groups: dict[object, list[Write]] = {}
    for write in writes:
        groups.setdefault((id(write.tensor), write.axes, write.index, write.combine), []).append(
            write
        )
    merged = []
    for group in groups.values():
        first, kind = group[0], group[0].combine
        if len(group) == 1 or kind == "set":
            merged += group
            continue
        shared = set.intersection(*(set(conjuncts(write.guard)) for write in group))
        start, values = identity(kind, first.value.dtype), []
        for write in group:
            own = conjoin(part for part in conjuncts(write.guard) if part not in shared)
            values.append(apply("select", own, write.value, start))
        guard = conjoin(part for part in conjuncts(first.guard) if part in shared)
        value = reduce(partial(accumulate, Fold(kind)), values)
        merged.append(replace(first, value=value, guard=guard))
    return merged


def accumulate_in_registers(nest: Nest) -> Nest:
    """Accumulate in a register along the axes that do not move a lone write."""
    (write, *others) = nest.writes
    if others or write.combine == "set" or any(map(reads_data, write.index)):
        return nest
    moving = {var for index in write.index for var in index.free}
    return nest.with_writes([reducing(write, tuple(a for a in write.axes if a not in moving))])


def is_fill(stage: Stage) -> bool:
    if not isinstance(stage, Nest) or stage.clocks or len(stage.writes) > 1:
        return False
    (write,) = stage.writes
    is_constant = write.combine == "set" and write.value.op == "const" and write.guard is TRUE
    return is_constant and covers_its_tensor(write)


def covers_its_tensor(write: Write, steps: Sequence[Node] = ()) -> bool:
    """Whether it reaches every element, over the `steps` of the loops around it.

    A slot of a ring does not, and starting or combining the whole would wipe the other slots.
    """
    pairs = zip(write.index, write.tensor.extents, strict=True)
    is_whole = all(at in write.axes or at in steps or extent is ONE for at, extent in pairs)
    return is_whole and all(any(step in at.free for at in write.index) for step in steps)


def is_strong_contraction(node: Node) -> bool:
    """Whether it sums strong-zero products of operands. Beside other work, a `mulz` is cheap."""
    if node.op != "reduce" or node.data != SUM or folds_lanes(node):
        return False
    value = Reduction.of(node).value
    return value.op == "mulz" and all(_is_element(a) or _is_operand(a, value) for a in value.args)


def _is_operand(factor: Node, product: Node) -> bool:
    """Whether a register tile works it out once for several products, as it would a difference."""
    return factor.free < product.free and not is_expensive(factor)


def _is_element(node: Node) -> bool:
    return node.op == "load" or (node.op == "select" and node.args[1].op == "load")
