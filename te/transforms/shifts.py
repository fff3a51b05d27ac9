"""Find maxima that only keep an exponential in range, and so need no gradient.

    m[i] = max(x[i, k] for k)
    y[i] = log(sum(exp(x[i, k] - m[i]) for k)) + m[i]      the same for any m

Add c to m. If each later value then stays, moves by a multiple of c, or is scaled by a power of
exp(c), and all results stay, the adjoint of m is 0. Finding its winners would only add rounding.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from te.core import dtypes
from te.core.nodes import Node, is_const, substitute, walk
from te.core.primitives import apply
from te.core.reductions import Reduction
from te.ir.graph import readers_of
from te.ir.stages import Nest, Stage, Write
from te.ir.tensor import Tensor

_MAX_MOVED_TENSORS = 16
_TRANSPARENT = ("exact", "cast", "round_half")


class _Change(NamedTuple):
    """A value gains `rate * c[at]`, or is multiplied by the exponential of that."""

    scales: bool
    rate: float
    at: tuple[Node, ...]


class _Irregular(Exception):
    """A value changes in some other way."""


def without_idle_maxima(stages: Sequence[Stage], free: Collection[Tensor]) -> list[Stage]:
    """Only tensors that are `free` may change. Each of those has one definition."""
    readers, rank = readers_of(stages), {stage: place for place, stage in enumerate(stages)}

    def cancels(peak: Write) -> bool:
        moved = {peak.tensor: (peak, _Change(False, 1, peak.index))}
        waiting = set(readers.get(peak.tensor, ()))
        while waiting and len(moved) <= _MAX_MOVED_TENSORS:
            stage = min(waiting, key=rank.__getitem__)
            waiting.remove(stage)
            for write in stage.writes if isinstance(stage, Nest) else ():
                if change := _change_of(write.value, moved):
                    if write.tensor not in free:
                        return False
                    moved[write.tensor] = write, change
                    waiting.update(readers.get(write.tensor, ()))
        return not waiting

    def settled(write: Write) -> Write:
        value = write.value
        if write.tensor in free and value.op == "reduce" and value.data.kind in ("max", "min"):
            try:
                if cancels(write):
                    return replace(write, value=apply("stop_gradient", value))
            except _Irregular:
                pass
        return write

    def stage_of(stage: Stage) -> Stage:
        if not isinstance(stage, Nest):
            return stage
        writes = tuple(map(settled, stage.writes))
        return stage if writes == stage.writes else stage.with_writes(writes)

    return list(map(stage_of, stages))


def _change_of(root: Node, moved: dict[Tensor, tuple[Write, _Change]]) -> _Change | None:
    def is_open(node: Node) -> bool:
        return dtypes.is_float(node.dtype) and node.op not in ("load", "stop_gradient")

    found: dict[Node, _Change | None] = {}
    for node in walk([root], is_open):
        found[node] = None
        if node.op == "load" and node.data in moved:
            write, change = moved[node.data]
            index = substitute(change.at, dict(zip(write.index, node.args, strict=True)))
            found[node] = change._replace(at=tuple(index))
        elif is_open(node) and any(changes := [found[arg] for arg in node.args]):
            found[node] = _through(node, changes)
    return found[root]


def _through(node: Node, changes: Sequence[_Change | None]) -> _Change | None:
    some = next(filter(None, changes))
    if any(c and (c.scales, c.at) != (some.scales, some.at) for c in changes):
        raise _Irregular
    rates, op = [change.rate if change else 0.0 for change in changes], node.op
    rate: float
    if op in _TRANSPARENT or op == "neg":
        rate = -some.rate if op == "neg" and not some.scales else some.rate
    elif op == ("log" if some.scales else "exp"):
        return some._replace(scales=not some.scales)
    elif op in (("mul", "div") if some.scales else ("add", "sub")):
        rate = rates[0] + rates[1] if op in ("mul", "add") else rates[0] - rates[1]
    elif op == "mul" and (factor := next((a for a in node.args if a.op == "const"), None)):
        rate = some.rate * factor.data
    elif op == "div" and node.args[1].op == "const" and node.args[1].data:
        rate = some.rate * (1 / node.args[1].data)
    elif (op in ("add", "sub") and rates[0] == rates[1]) or _keeps_change(node, some, rates):
        rate = some.rate
    else:
        raise _Irregular
    return some._replace(rate=rate) if rate else None


def _keeps_change(node: Node, change: _Change, rates: Sequence[float]) -> bool:
    """A sum of values that are scaled alike, or a choice among them and 0."""
    if node.op == "select":
        sides = zip(node.args[1:], rates[1:], strict=True)
        return all(r == change.rate or (change.scales and is_const(a, 0)) for a, r in sides)
    if node.op != "reduce" or node.data.kind != "sum" or not change.scales:
        return False
    return all(at.free.isdisjoint(Reduction.of(node).axes) for at in change.at)
