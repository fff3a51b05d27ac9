"""Settle index checks at build where possible, and make the rest cheap to run.

    check 0 <= i + k < n   for i < m, k < 3, f < 32
becomes
    check 0 <= i + k < n   for i in (0, m - 1), k in (0, 2)

What is left is a nest that writes to a `Fault`, so that other passes can treat it as any stage.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from te.core.nodes import FALSE, TRUE, ZERO, Node, loads, variable, walk
from te.core.primitives import apply, conjoin, conjuncts
from te.core.reductions import reduce_over
from te.index.domains import Domain, estimated_points, has_data_bounds, is_nonempty, tighten
from te.index.polynomial import Poly
from te.index.prover import nonempty, proves
from te.index.simplify import in_range, normal, simplify
from te.ir.graph import sizes_of
from te.ir.interpreter import Interpreter, Points
from te.ir.loops import Exit
from te.ir.stages import Check, Nest, Stage, Write
from te.ir.tensor import Tensor

_MAX_POINTS_AT_BUILD = 1 << 21
_MAX_CORNER_AXES = 4
_MAX_POINTS_OF_HISTORY = 1 << 16  # that is stored so that an error can name its point
_EXAMPLE_SIZE = 10


class Fault(Tensor):
    """A write to it fails check `number`. Its index holds the details of the failure."""

    def __init__(self, number: int, details: int) -> None:
        super().__init__("fault", (0,) * details, "bool")
        self.number = number


def is_schedulable(stage: Stage) -> bool:
    """A check keeps its plain loops, and fails at its first bad index. So does an exit test."""
    return not isinstance(stage.outputs[0], Fault | Exit)


def must_fail_early(stage: Stage) -> bool:
    """A loop whose bounds are bad data may never end, so nothing may overtake its check."""
    nodes = () if is_schedulable(stage) else walk(stage.nodes())
    return any(node.op == "var" and has_data_bounds(node) for node in nodes)


def runtime_checks(checks: Sequence[Check]) -> tuple[list[Check], list[Nest]]:
    """The checks that depend on the call, with their nests. Raises any error that is certain."""
    kept, nests = list[Check](), list[Nest]()
    for check in sorted(map(_as_one_point, checks), key=lambda c: c.target != Check.RUN_TIME_SIZE):
        domain = _at_ends(Domain(check.axes, check.guard, (check.index, check.extent, *check.axes)))
        if domain.guard is FALSE or _passes_at_build(check, domain):
            continue
        index, extent = domain.values[:2]
        guard = conjoin([domain.guard, apply("not", in_range(index, 0, extent))])
        nests.append(
            Nest(
                (
                    Write(
                        Fault(len(kept), len(domain.values)),
                        domain.axes,
                        domain.values,
                        TRUE,
                        guard,
                    ),
                )
            )
        )
        kept.append(check)
    return kept, nests


def _as_one_point(check: Check) -> Check:
    """Test only the extremes, which a loop can find as it goes, and to which a size can grow."""
    in_loop = any(stage.clocks for tensor in check.reads for stage in tensor.stages)
    is_long = in_loop and estimated_points(check.axes) > _MAX_POINTS_OF_HISTORY
    if not check.axes or not (is_long or check.target == Check.RUN_TIME_SIZE):
        return check
    return check.on_extremes(
        *(reduce_over(k, check.axes, check.index, check.guard) for k in ("min", "max"))
    )


def _at_ends(domain: Domain) -> Domain:
    """Visit only the ends of each axis along which the index is a straight line."""
    domain = tighten(domain)
    for position in reversed(range(len(domain.axes))):
        axis, index = domain.axes[position], domain.values[0]
        others = (domain.guard, *domain.axes[position + 1 :])
        line = Poly.of(index).linear_in(axis)
        if line is None or any(axis in node.free for node in others):
            continue
        first, last = axis.args[0], normal(Poly.of(axis.args[1]) - 1)
        if line[0].terms:
            end = variable("end", 0, 2)
            domain = domain.replace(
                axis, apply("select", apply("eq", end, ZERO), first, last), [end]
            )
        else:
            domain = domain.replace(axis, first)
        domain = domain._replace(guard=simplify(conjoin([domain.guard, is_nonempty(axis)])))
    return domain


def _passes_at_build(check: Check, domain: Domain) -> bool:
    nodes = [*domain.axes, domain.guard, *domain.values]
    if any(load.data.data is None for load in loads(nodes)):
        return False
    sizes = sizes_of([check])
    if estimated_points(domain.axes) > _MAX_POINTS_AT_BUILD:
        return False
    if not sizes or (check.extent is not ZERO and _always_fails(check, domain)):
        _run(check, domain, dict.fromkeys(sizes, _EXAMPLE_SIZE))
    return not sizes


def _always_fails(check: Check, domain: Domain) -> bool:
    """Whether it fails at every size for which its loops run at all."""
    running = {part for axis in check.axes for part in conjuncts(is_nonempty(axis))}
    corners = [axis for axis in domain.axes if axis.data.name == "end"]
    if not running.issuperset(conjuncts(domain.guard)) or len(corners) != len(domain.axes):
        return False
    for choice in itertools.product(*([(c, 0), (c, 1)] for c in corners[:_MAX_CORNER_AXES])):
        corner = domain
        for axis, end in choice:
            corner = corner.replace(axis, normal(Poly.of(end)))
        index, extent = map(Poly.of, corner.values[:2])
        facts = nonempty(axis for axis in check.axes if len(axis.free) == 1)
        if proves(index - extent, facts) or proves(-index - 1, facts):
            return True
    return False


def _run(check: Check, domain: Domain, sizes: dict[str, int]) -> None:
    interpreter = Interpreter({}, sizes)
    with np.errstate(all="ignore"):
        points, _ = interpreter.expand(domain.axes, domain.guard, Points(1, {}))
        index, extent, *at = interpreter.evaluate(domain.values, points)
    outside = np.flatnonzero((index < 0) | (index >= extent))
    if len(outside):
        worst = outside[np.argmax(np.abs(index[outside].astype(float)))]
        named: list[tuple[Node | str, int]] = [
            (axis, column[worst])
            for axis, column in zip(check.axes, at, strict=True)
            if axis in check.index.free
        ]
        point = ", ".join(f"{name}={value}" for name, value in [*named, *sizes.items()])
        raise check.error(int(index[worst]), int(extent[worst]), point and f" at {point}")
