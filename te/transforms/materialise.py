"""When a value is stored rather than computed again, and the one way to store it.

Several passes choose, each in its own phase and with what it can see there. Their thresholds stand
together here, so that one does not undo another.
"""

from collections.abc import Sequence

from te.core.nodes import TRUE, ZERO, Node, load, substitute, variable, walk
from te.core.primitives import conjoin, where
from te.index.domains import hull
from te.index.polynomial import Poly
from te.index.simplify import in_range, maximum, normal, simplify_all
from te.ir.stages import Clock, Nest, Write
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size

# Views, which are never stored unless they grow past these.
MAX_VIEW_NODES = 64
MAX_VIEW_LOADS = 4
MAX_READS_OF_COSTLY_VIEW = 2.5  # of each element, for a view that pads or divides its index

# While defining.
MIN_OUTLINED_POINTS = 1 << 16  # of a reduction's loops and those around it
MAX_BOX_ELEMENTS_PER_POINT = 4  # of a tensor that stores a triangle or a band

# While differentiating.
MIN_BROADCAST_RATIO = 4  # of a pairwise tensor's elements to those of its sources
MAX_VIEW_ELEMENTS_PER_READ = 4  # past which a view's adjoint, mostly zeros, is skipped
MAX_FOLDED_NODES = 96  # folding a long chain into one expression would take quadratic time
MAX_RESIDUAL_RATIO = 4  # the elements of a saved tensor, over those of all inputs and outputs

# While scheduling.
STORE_INSTRUCTIONS = 4  # that storing an element is worth, with its traffic
MAX_RECOMPUTED_INSTRUCTIONS = 64  # for each element of a loop's tensor, rather than its history
MAX_INLINED_NODES = 160
MIN_OUTLINED_REDUCTION_STEPS = 256
MIN_REMATERIALISED_L2S = 32  # level 2 caches that a tensor fills, to be worth computing twice
MIN_PAIRWISE_ELEMENTS = 1 << 25
MIN_PAIRWISE_RATIO = 32  # of such a tensor's elements to those of its sources
MAX_PAIRWISE_READS = 16  # of each element of such a tensor


def outgrows_sources(write: Write, ratio: float = MIN_BROADCAST_RATIO) -> bool:
    """Whether the tensor is far larger than all that it is made from, as a pairwise one is."""
    nodes = walk([write.value], lambda node: node.op != "var")
    sources = {node.data for node in nodes if node.op == "load"}
    return estimated_size(write.tensor) >= ratio * sum(map(estimated_size, sources))


def extent_for(axis: Node, steps: Node) -> Node:
    """The range of a reduction may be less than empty, which a shape may not."""
    is_shape = axis.data.role != "reduce" and axis.args == (ZERO, steps)
    return steps if is_shape else maximum(steps, 0)


def materialise(
    values: Sequence[Node], names: Sequence[str], axes: Sequence[Node], clocks: tuple[Clock, ...]
) -> tuple[Nest, list[Node]] | None:
    """A nest that stores `values` for each point of `axes`, and the loads that read them back.

    There is none if an axis has bounds that no shape can cover.
    """
    times = [clock.axis for clock in clocks]
    boxes = [hull(axis, axis.free - {axis}) for axis in axes]
    known = [box for box in boxes if box is not None]
    if len(known) < len(boxes):
        return None
    extents = [normal(Poly.of(hi) - lo) for lo, hi in known]
    if any(node.op in ("load", "reduce") for node in walk(extents)):
        return None
    extents = list(map(extent_for, axes, extents))
    fresh = [variable(axis.data.name, 0, n) for axis, n in zip(axes, extents, strict=True)]
    moved = {a: normal(Poly.of(v) + lo) for a, v, (lo, _) in zip(axes, fresh, known, strict=True)}
    inside = conjoin(in_range(moved[a], *substitute(a.args, moved)) for a in axes)
    index = (*times, *(normal(Poly.of(a) - lo) for a, (lo, _) in zip(axes, known, strict=True)))
    shape = [*(time.args[1] for time in times), *extents]
    axis_names = [axis.data.name for axis in (*times, *axes)]
    writes = []
    for name, value in zip(names, simplify_all(substitute(values, moved)), strict=True):
        tensor = Tensor(name, shape, value.dtype, axis_names)
        body = value if inside is TRUE else where(inside, value)
        writes.append(Write(tensor, tuple(fresh), (*times, *fresh), body))
    return Nest(tuple(writes), clocks=clocks), [load(write.tensor, index) for write in writes]
