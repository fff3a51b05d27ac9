"""Keep a tensor that far outgrows its sources from ever being stored whole.

    s[i, j] = sum(q[i, d] * k[j, d] for d)
    a[i] = max(s[i, j] for j)                   one unit: s, a
    b[j] = sum(s[i, j] * a[n - 1 - i] for i)    another:  s again, b

Such a tensor is *transient*. Its stage joins those that read it in one unit, which is tiled as a
whole. A reader that cannot run tile by tile with the others computes the tiles again.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from lowering.schedule.fusion.legality import FusionGroup
from lowering.schedule.fusion.units import Unit
from lowering.target import Target
from te.core import dtypes
from te.core.reductions import with_ordered_reductions
from te.ir.stages import Nest, Stage
from te.ir.tensor import Tensor
from te.transforms.heuristics import estimated_size
from te.transforms.inline import definable
from te.transforms.materialise import MIN_BROADCAST_RATIO, MIN_REMATERIALISED_L2S

_MAX_PRODUCERS = 12  # of one reader
_MAX_UNIT_STAGES = 32
_WINDOW_UNITS = 40  # between two readers in one unit


def with_transients(units: list[Unit], results: Collection[Tensor], target: Target) -> list[Unit]:
    """`units` in a new order, with the readers of each transient tensor joined."""
    transient = _outgrown(units, results, target)
    while transient:
        joined = join_readers(units, transient)
        copies = Counter(tensor for unit in joined for tensor in unit.outputs)
        stuck = {t for unit in joined if not _can_tile(unit) for t in unit.outputs}
        stored = {t for t, vast in transient.items() if t in stuck or (copies[t] > 1 and not vast)}
        if not stored:
            return _with_own_copies(joined, {t for t in transient if copies[t] > 1})
        transient = {tensor: vast for tensor, vast in transient.items() if tensor not in stored}
    return units


def _outgrown(
    units: Sequence[Unit], results: Collection[Tensor], target: Target
) -> dict[Tensor, bool]:
    """The candidates, and whether each is so vast that it is worth computing twice."""
    stages = [stage for unit in units for stage in (*unit.fills, *unit.stages)]
    allowed = definable(stages).difference(results)
    fixed = (s for s in stages if s.clocks or not isinstance(s, Nest) or len(s.writes) > 1)
    allowed.difference_update(*(s.outputs + s.reads * bool(s.clocks) for s in fixed))
    found: dict[Tensor, bool] = {}
    behind: dict[Tensor, set[Tensor]] = {}  # all that computing it touches
    for stage in stages:
        tensor, size = stage.outputs[0], estimated_size(stage.outputs[0])
        size_bytes = size * dtypes.ITEM_SIZE[tensor.dtype]
        if tensor not in allowed or not (size_bytes > target.l2_bytes or _sizes(tensor)):
            continue
        touched = set(stage.reads).union(*(behind.get(t, ()) for t in stage.reads))
        sources = [t for t in touched if t not in found]
        alike = [found[t] for t in stage.reads if t in found and estimated_size(t) <= size]
        outgrows = size >= MIN_BROADCAST_RATIO * sum(map(estimated_size, sources))
        is_pairwise = len(_sizes(tensor)) > 1 and all(_sizes(tensor) - _sizes(t) for t in sources)
        if len(touched) - len(sources) < _MAX_PRODUCERS and (alike or outgrows or is_pairwise):
            is_large = is_pairwise or size_bytes >= MIN_REMATERIALISED_L2S * target.l2_bytes
            found[tensor], behind[tensor] = any(alike) or (outgrows and is_large), touched
    return found


def _sizes(tensor: Tensor) -> Counter[object]:
    return Counter(extent for extent in tensor.extents if extent.op != "const")


def _can_tile(unit: Unit) -> bool:
    return next(FusionGroup().extensions(unit.options), None) is not None


def join_readers(units: Sequence[Unit], transient: Collection[Tensor]) -> list[Unit]:
    """Units that follow each other may now compute the same `transient` tensors."""
    rank = {stage: place for place, stage in enumerate(s for u in units for s in u.stages)}
    producers: dict[Tensor, Unit] = {}
    waiting: list[Unit] = []
    for unit in units:
        if needed := [producers[t] for t in unit.tensors if t in producers]:
            own, unit = unit.outputs, _joined([*needed, unit], rank)
        else:
            own = unit.outputs
        if all(tensor in transient for tensor in own):
            producers |= dict.fromkeys(own, unit)
        else:
            waiting.append(unit)
    place = 0
    while place < len(waiting):
        window = waiting[place : place + _WINDOW_UNITS]
        if merged := _with_next_reader(window, producers.keys(), rank):
            waiting[place : place + _WINDOW_UNITS] = merged
        else:
            place += 1
    return waiting


def _joined(units: Iterable[Unit], rank: dict[Stage, int]) -> Unit:
    stages = sorted({stage for unit in units for stage in unit.stages}, key=rank.__getitem__)
    return Unit(stages, [fill for unit in units for fill in unit.fills])


def _with_next_reader(
    units: Sequence[Unit], transient: Collection[Tensor], rank: dict[Stage, int]
) -> list[Unit] | None:
    """The first unit takes a later reader of its tensors, and all that lies on the way there."""
    first = units[0]
    shared = {tensor for tensor in first.outputs if tensor in transient}
    if not shared:
        return None

    def stored(unit: Unit) -> set[Tensor]:
        return {tensor for tensor in unit.outputs if tensor not in transient}

    written, later = stored(first), [first]  # those that must not run before the first
    for place, unit in enumerate(units[1:], 1):
        if not shared.isdisjoint(unit.outputs):
            needed, members = set(unit.tensors), [unit]
            for other in reversed(later):
                if other is first or not needed.isdisjoint(stored(other)):
                    needed |= other.tensors
                    members.append(other)
            whole = _joined(members[::-1], rank)
            is_plain = not any(stage.clocks for stage in whole.stages)
            if is_plain and len(whole.stages) <= _MAX_UNIT_STAGES and _can_tile(whole):
                ahead = [other for other in units[:place] if other not in later]
                behind = [other for other in later if other not in members]
                return [*ahead, whole, *behind, *units[place + 1 :]]
        if not written.isdisjoint(unit.tensors):
            written |= stored(unit)
            later.append(unit)
    return None


def _with_own_copies(units: list[Unit], repeated: set[Tensor]) -> list[Unit]:
    """Each unit has tensors of its own, and all copies add in the same order."""

    def copied(unit: Unit) -> Unit:
        own = {tensor: tensor.like() for tensor in unit.outputs & repeated}
        stages = [
            stage.map(lambda nodes: list(map(with_ordered_reductions, nodes)))
            if stage.outputs[0] in own
            else stage
            for stage in unit.stages
        ]
        return Unit([s.retarget(lambda t, at: (own.get(t, t), at)) for s in stages], unit.fills)

    return [unit if repeated.isdisjoint(unit.outputs) else copied(unit) for unit in units]
