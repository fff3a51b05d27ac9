"""Make every access safe, whatever the data and wherever it is hoisted to.

    x[p[i], j + lane - 1]      becomes      x[clamp(p[i]), j + lane - 1] if j + lane >= 1 else 0

The value of a read outside its tensor is never used, so either cure will do. A clamp costs nothing
in an inner loop, but would break a vector apart.
"""

from collections.abc import Sequence

from lowering.ir.loops import lane_of
from te.core.nodes import TRUE, ZERO, Node, is_const, load, make, reads_data, rewrite, with_args
from te.core.primitives import apply, conjoin
from te.index.polynomial import Poly
from te.index.prover import nonempty, proves
from te.index.simplify import nonnegative, normal


def _open_sides(index: Node, extent: Node) -> tuple[bool, bool]:
    """Whether the index may be too low, and whether it may be too high."""
    known: dict[Node, tuple[bool, bool]] = index.cache.setdefault("open sides", {})
    if extent not in known:
        facts = nonempty(index.free)
        known[extent] = not proves(index, facts), not proves(Poly.of(extent) - index - 1, facts)
    return known[extent]


def _safe_load(old: Node, args: tuple[Node, ...]) -> Node:
    tests, index = [], []
    for before, at, extent in zip(old.args, args, old.data.extents, strict=False):
        low, high = _open_sides(before, extent)
        last = normal(Poly.of(extent) - 1) if high or low else extent
        straight = lane_of(at) is not None and not reads_data(before)
        if (low or high) and not straight and proves(last):
            at = apply("max", at, ZERO) if low else at
            at = apply("min", at, last) if high else at
        elif not reads_data(before) and max(map(abs, Poly.of(at).range())) < 2**62:
            tests += [nonnegative(at)] if low else []
            tests += [nonnegative(Poly.of(last) - at)] if high else []
        else:
            tests += [apply("le", ZERO, at)] * low + [apply("le", at, last)] * high
        index.append(at)
    condition = conjoin(tests)
    if condition is TRUE:
        return load(old.data, index)
    return make("load_if", (condition, *index), old.dtype, old.data)


def guard_loads(roots: Sequence[Node]) -> list[Node]:
    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "load":
            return _safe_load(old, args)
        if old.op == "select" and args[1].op == "load_if" and is_const(args[2], 0):
            masked = args[1]
            if lane_of(args[0]) in (None, *(lane_of(at) for at in masked.args[1:])):
                return with_args(masked, (conjoin([args[0], masked.args[0]]), *masked.args[1:]))
        return with_args(old, args)

    return rewrite(roots, rule)
