"""From tensors to the list of stages that computes them, and back.

Passes work on lists of stages, in which a tensor is only a name. `attach` records the stages on the
tensors that they write, which makes those tensors usable on their own.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from te.core.graphs import reachable
from te.core.nodes import Node, loads, next_serial, walk
from te.ir.scope import is_open
from te.ir.stages import Check, Clock, Nest, Stage, Statement, Write

if TYPE_CHECKING:
    from te.ir.tensor import Tensor

RUN_TIME_SIZE_PREFIX = "steps@"


def attach(stages: Iterable[Stage]) -> list[Stage]:
    """Run `stages`, in this order, after all those attached before. Their clocks must be new."""
    attached = []
    for stage in stages:
        position = (*(clock.serial for clock in stage.clocks), next_serial())
        attached.append(attach_at(stage, position))
    return attached


def attach_at(stage: Stage, position: tuple[int, ...]) -> Stage:
    stage = replace(stage, position=position)
    for tensor in stage.outputs:
        tensor.stages += (stage,)
    return stage


def attach_in_order(stages: Iterable[Stage]) -> list[Stage]:
    """`attach`, for stages whose clocks other stages have used."""
    clocks: dict[Clock, Clock] = {}
    attached = []
    for stage in stages:
        for clock in stage.clocks:
            if clock not in clocks:
                clocks[clock] = clock.renewed()
        attached += attach([replace(stage, clocks=tuple(clocks[clock] for clock in stage.clocks))])
    return attached


def needed_by(stage: Stage, tensor: Tensor) -> list[Tensor]:
    if isinstance(stage, Nest) and len(stage.outputs) > 1:
        nodes = (node for w in stage.writes if w.tensor is tensor for node in w.nodes())
        return [node.data for node in loads(nodes)]
    return stage.reads if isinstance(stage, Nest) else stage.reads + stage.outputs


def sources_of(tensor: Tensor) -> list[Tensor]:
    return [other for stage in tensor.stages for other in needed_by(stage, tensor)]


def writes_to(tensor: Tensor, stages: Iterable[Stage] | None = None) -> list[Write]:
    """Among `stages`, or by default those that are attached to it."""
    nests = (s for s in (tensor.stages if stages is None else stages) if isinstance(s, Nest))
    return [write for nest in nests for write in nest.writes if write.tensor is tensor]


def tensors_of(outputs: Iterable[Tensor], rules: bool = False) -> list[Tensor]:
    """`outputs` and all that they read. With `rules`, also what their gradient rules depend on."""

    def needs(tensor: Tensor) -> list[Tensor]:
        found = sources_of(tensor)
        if tensor.length is not None:
            found.append(tensor.length)
        return [*found, *tensor.rule.deps] if rules and tensor.rule else found

    return reachable(outputs, needs)


def stages_of(outputs: Iterable[Tensor], rules: bool = False) -> list[Stage]:
    """The stages that compute `outputs`, in order, without writes that nothing needs."""
    tensors = tensors_of(outputs, rules)
    stages = dict.fromkeys(stage for tensor in tensors for stage in tensor.stages)
    return _only_writing(sorted(stages, key=lambda stage: stage.position), set(tensors))


def prune(stages: Sequence[Stage], outputs: Iterable[Tensor]) -> list[Stage]:
    """`stages_of`, for stages that are not attached."""
    writers = writers_of(stages)
    live = reachable(outputs, lambda t: (u for s in writers.get(t, ()) for u in needed_by(s, t)))
    return _only_writing(stages, set(live))


def without_writes(stages: list[Stage], given: Collection[Tensor]) -> list[Stage]:
    written = {tensor for stage in stages for tensor in stage.outputs} if given else set()
    return _only_writing(stages, written.difference(given)) if given else stages


def _only_writing(stages: Sequence[Stage], live: set[Tensor]) -> list[Stage]:
    kept: list[Stage] = []
    for stage in stages:
        if live.issuperset(stage.outputs):
            kept.append(stage)
        elif isinstance(stage, Nest) and not live.isdisjoint(stage.outputs):
            kept.append(stage.with_writes(w for w in stage.writes if w.tensor in live))
    return kept


def writers_of(stages: Iterable[Stage]) -> dict[Tensor, list[Stage]]:
    writers: dict[Tensor, list[Stage]] = {}
    for stage in stages:
        for tensor in stage.outputs:
            writers.setdefault(tensor, []).append(stage)
    return writers


def readers_of(stages: Iterable[Stage]) -> dict[Tensor, list[Stage]]:
    readers: dict[Tensor, list[Stage]] = {}
    for stage in stages:
        for tensor in stage.reads:
            readers.setdefault(tensor, []).append(stage)
    return readers


def checks_of(outputs: Iterable[Tensor]) -> list[Check]:
    """The index checks of `outputs` and of all that they depend on."""
    checks: dict[Check, None] = {}
    roots = list(outputs)
    while roots:
        fresh = [c for tensor in tensors_of(roots) for c in tensor.checks if c not in checks]
        checks.update(dict.fromkeys(fresh))
        roots = [tensor for check in dict.fromkeys(fresh) for tensor in check.reads]
    return list(checks)


def require_standalone(tensors: Sequence[Tensor]) -> None:
    """Refuse a tensor that was kept from the body of a finished `iterate`."""

    def is_loose(stage: Stage) -> bool:
        loops = [w.axes for w in stage.writes] if isinstance(stage, Nest) else [stage.axes]
        free = {var for node in stage.nodes() for var in node.free}
        return not all(map(is_open, free.difference(stage.time_axes, *loops)))

    if any(map(is_loose, stages_of(tensors))):
        tensor = next(t for t in tensors if any(map(is_loose, stages_of([t]))))
        raise ValueError(
            f"{tensor.name} depends on a value from one step of a loop, so it cannot be used "
            "outside that body. Return the value as one more state, and use its history."
        )


def placeholders_of(outputs: Iterable[Tensor]) -> list[Tensor]:
    return sorted((t for t in tensors_of(outputs) if t.is_placeholder), key=lambda t: t.serial)


def is_run_time_size(name: str) -> bool:
    """Whether it counts the steps of a loop with an exit test. A kernel finds it as it runs."""
    return name.startswith(RUN_TIME_SIZE_PREFIX)


def sizes_of(
    statements: Iterable[Statement], tensors: Iterable[Tensor] = (), run_time: bool = False
) -> list[str]:
    """The sorted names of the sizes mentioned: those of the call, or the `run_time` ones."""
    roots: list[Node] = [extent for tensor in tensors for extent in tensor.extents]
    for statement in statements:
        roots += [*statement.time_axes, *statement.nodes()]
        roots += [n for tensor in statement.reads + statement.outputs for n in tensor.extents]
    names = {node.data for node in walk(roots) if node.op == "size"}
    return sorted(name for name in names if is_run_time_size(name) == run_time)
