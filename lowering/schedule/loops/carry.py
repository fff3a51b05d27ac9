"""Bring the states of a loop to one form: no copies, and each step writes only its own slice."""

from collections.abc import Sequence
from dataclasses import replace

from lowering.schedule.context import Context
from lowering.schedule.loops.histories import Histories
from lowering.schedule.loops.steps import with_index
from te.core.nodes import Node, load, rewrite, walk
from te.core.primitives import rebuild
from te.core.reductions import identity
from te.index.polynomial import Poly
from te.index.simplify import in_range, simplify
from te.ir.graph import prune, readers_of, writers_of, writes_to
from te.ir.loops import Loop, flattened, structured
from te.ir.stages import Nest, Stage, Write, axes_for
from te.ir.tensor import Tensor
from te.transforms.canonicalise import canonicalise_nest
from te.transforms.heuristics import estimated_size, is_worth_sharing
from te.transforms.inline import element, is_definition, usage_of

_MAX_READS_THROUGH_START = 12  # of each element, where each read asks whether it is the first step


def forward_copies(stages: Sequence[Stage], context: Context) -> list[Stage]:
    """Read a state where it was computed.

    for t: before[t] = now[t - 1]
           new[t] = f(before[t])        becomes      for t: new[t] = f(new[t - 1])
           now[t] = new[t]
    """
    current = list(stages)
    for _ in range(2 if any(stage.clocks for stage in stages) else 0):  # one may free another
        current = prune(_forwarded(current, context), context.results)
    return current


def _forwarded(stages: list[Stage], context: Context) -> list[Stage]:
    current, writers = list(stages), writers_of(stages)
    places, usage = {stage: k for k, stage in enumerate(stages)}, usage_of(stages).elements
    readers = {t: {places[s] for s in users} for t, users in readers_of(stages).items()}
    for place, stage in enumerate(current):
        if not stage.clocks or not isinstance(stage, Nest) or len(stage.writes) > 1:
            continue
        (write,) = stage.writes
        tensor, users = write.tensor, readers.get(write.tensor, set())
        is_alone = len(writers[tensor]) == 1 and is_definition(write, stage)
        if not is_alone or tensor in context.results or place in users:
            continue
        is_carried = any(user < place for user in users)
        if is_carried and any(clock.settles for clock in stage.clocks):
            continue
        reads = usage[tensor] / max(estimated_size(tensor), 1)
        if _is_copy(write.value, stage):
            is_wanted = write.value.op != "select" or reads <= _MAX_READS_THROUGH_START
        else:  # a state that the next step only picks up
            own = [t for t in stage.reads if any(s.clocks for s in writers.get(t, ()))]
            is_wanted = is_carried and reads <= 1 and len(own) == 1 and _is_arithmetic(write.value)
        if is_wanted and all(isinstance(current[user], Nest) for user in users):
            for user in users:
                current[user] = _reading_through(current[user], write)
            for source in stage.reads:
                readers[source] = readers[source] - {place} | users
                usage[source] += usage[tensor]
    return current


def _is_arithmetic(value: Node) -> bool:
    return not any(map(is_worth_sharing, walk([value])))


def _is_copy(value: Node, stage: Stage) -> bool:
    if value.op == "select" and value.args[0].free.issubset(stage.time_axes):
        is_fixed = all(
            arg.op in ("var", "const", "size", "add", "sub") for arg in value.args[0].args
        )
        return is_fixed and all(a.op == "const" or _is_copy(a, stage) for a in value.args[1:])
    if value.op == "neg":
        return _is_copy(value.args[0], stage)
    atoms = (atom for at in value.args for atom in Poly.of(at).atoms())
    return value.op == "load" and all(atom.op in ("var", "size") for atom in atoms)


def _reading_through(reader: Stage, copy: Write) -> Stage:
    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        is_read = old.op == "load" and old.data is copy.tensor
        return element(copy, args) if is_read else rebuild(old, args)

    assert isinstance(reader, Nest)
    return canonicalise_nest(reader.map(lambda nodes: rewrite(nodes, rule)))


def carry_scatters(stages: Sequence[Stage], context: Context) -> list[Stage]:
    """Hand on what a step adds to a later one, so that the adjoint needs no history.

    for t, last to first:                            for t, last to first:
        d[t - 1, p[i]] += d[t, i]      becomes           d[t, i] += part[t + 1, i];  part[t, i] = 0
                                                         part[t, p[i]] += d[t, i]
    """
    histories, items = Histories(stages, context), structured(stages)
    for place, item in enumerate(items):
        if isinstance(item, Loop):
            for tensor, d in item.time_dimensions.items():
                if d is None and histories.is_large(tensor, item):
                    items[place] = item = _carried(item, tensor)
    return flattened(items)


def _carried(loop: Loop, tensor: Tensor) -> Loop:
    writes = writes_to(tensor, loop.stages)
    lags = [[loop.lag(write.index[d]) for write in writes] for d in range(tensor.ndim)]
    d = next((d for d, own in enumerate(lags) if all(k is not None and k <= 0 for k in own)), None)
    if d is None or {write.combine for write in writes} != {"sum"}:
        return loop
    steps = dict.fromkeys(w.index[d] for w in writes if w.index[d] is not loop.time)
    parts = {step: tensor.like(f"{tensor.name}_carried") for step in steps}
    axes, first = axes_for(tensor), []
    others, now = axes[:d] + axes[d + 1 :], with_index(axes, d, loop.time)
    for step, part in parts.items():
        source = with_index(axes, d, Poly.of(loop.time) * 2 - step)
        has_run = simplify(in_range(source[d], *loop.time.args))
        first.append(Write(tensor, others, now, load(part, source), has_run, "sum"))
        first.append(Write(part, others, now, identity("sum", part.dtype)))

    def moved(write: Write) -> Write:
        if write.tensor is not tensor or write.index[d] not in parts:
            return write
        return replace(
            write, tensor=parts[write.index[d]], index=with_index(write.index, d, loop.time)
        )

    rest = [s.with_writes(map(moved, s.writes)) if isinstance(s, Nest) else s for s in loop.stages]
    return Loop((*(Nest((write,), clocks=(loop.clock,)) for write in first), *rest))
