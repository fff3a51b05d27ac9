"""Give a leading axis to every tensor that depends on a free variable.

    a[i] = x[b, i] * w[i]      becomes      a[b, i] = x[b, i] * w[i]
    y = sum(a[k] for k)                     y[b] = sum(a[b, k] for k)

This one transformation makes the time axis of `iterate`, the prefix of a head, and `vmap`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from te.core.nodes import Node, load, variable
from te.ir.graph import attach, checks_of, readers_of, stages_of, writers_of
from te.ir.rules import BatchedRule
from te.ir.scope import tracing_loop
from te.ir.stages import Check, Clock, Nest, Place, Stage, Statement, Write, assign, axes_for
from te.ir.tensor import Tensor


@dataclass
class Batch:
    """`wider` maps each tensor that gained the axis to the tensor that replaces it."""

    axis: Node
    wider: dict[Tensor, Tensor] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()

    def place(self, tensor: Tensor, index: tuple[Node, ...]) -> Place:
        return (
            (self.wider[tensor], (self.axis, *index)) if tensor in self.wider else (tensor, index)
        )

    def read(self, tensor: Tensor, index: tuple[Node, ...]) -> Node:
        return load(*self.place(tensor, index))

    def touches(self, statement: Statement) -> bool:
        return any(self.axis in node.free for node in statement.nodes()) or any(
            tensor in self.wider for tensor in statement.reads
        )

    def widen(self, tensor: Tensor) -> Tensor:
        names = (self.axis.data.name, *tensor.axis_names)
        return Tensor(tensor.name, (self.axis.args[1], *tensor.extents), tensor.dtype, names)

    def whole(self, tensor: Tensor, clock: Clock | None = None) -> Tensor:
        """`tensor` with the axis, repeated along it if it does not depend on it."""
        if tensor in self.wider:
            return self.wider[tensor]
        result, axes = self.widen(tensor), axes_for(tensor)
        nest = Nest((Write(result, axes, (self.axis, *axes), load(tensor, axes)),))
        attach([replace(nest, clocks=(clock,)) if clock else nest.inside((self.axis,))])
        return result


def add_axis(
    outputs: Sequence[Tensor],
    axis: Node,
    clock: Clock | None = None,
    given: Mapping[Tensor, Tensor] | None = None,
    newer_than: int | None = None,
    running: Sequence[Clock] = (),
) -> Batch:
    """Repeat for each value of `axis`, or each step of `clock`, whatever depends on it.

    `given` are tensors that already have a wider form. Tensors made after the serial number
    `newer_than` are repeated whether or not they depend on the axis. Stages under the
    `running` clocks join those loops, where any other recurrence becomes a new one.
    """
    batch = Batch(axis, dict(given or {}))
    checks = checks_of(outputs)
    roots = [*outputs, *(tensor for check in checks for tensor in check.reads)]
    stages = [
        stage
        for stage in stages_of(roots, rules=True)
        if not all(tensor in batch.wider for tensor in stage.outputs)
        and axis not in stage.time_axes
    ]
    moved = _dependent_stages(stages, batch, newer_than)
    inner_clocks = dict(zip(running, running, strict=True))
    for stage in stages:
        if stage not in moved:
            continue
        for old in stage.clocks:
            if old not in inner_clocks:
                inner_clocks[old] = old.renewed()
        clocks = tuple(inner_clocks[old] for old in stage.clocks)
        placed = stage.retarget(batch.place)
        if clock is None:
            attach([replace(placed.inside((axis,)), clocks=clocks)])
        else:
            attach([replace(placed, clocks=(clock, *clocks))])
    batch.checks = tuple(
        check.retarget(batch.place).inside((axis,))
        if batch.touches(check) and axis not in check.axes
        else check
        for check in checks
    )
    for tensor, wide in batch.wider.items():
        if tensor.rule and not wide.rule:
            deps = tuple(batch.wider.get(dep, dep) for dep in tensor.rule.deps)
            wide.rule = BatchedRule(deps, tensor, batch.wider, axis, clock is not None)
    return batch


def _dependent_stages(stages: list[Stage], batch: Batch, newer_than: int | None) -> set[Stage]:
    readers, writers = readers_of(stages), writers_of(stages)
    for tensor, own in writers.items():
        for dep in tensor.rule.deps if tensor.rule else ():
            readers.setdefault(dep, []).extend(own)

    together: dict[Clock, list[Stage]] = {}  # an exit test ends all the stages of its loop at once
    for stage in stages:
        for clock in (clock for clock in stage.clocks if clock.settles):
            together.setdefault(clock, []).append(stage)

    def is_new(stage: Stage) -> bool:
        return newer_than is not None and all(t.serial > newer_than for t in stage.outputs)

    def is_loose(stage: Stage) -> bool:
        bound = (write.axes for write in stage.writes) if isinstance(stage, Nest) else [stage.axes]
        return batch.touches(stage) and not any(batch.axis in axes for axes in bound)

    queue = [stage for stage in stages if is_new(stage) or is_loose(stage)]
    moved = set(queue)
    for stage in queue:
        linked = [other for clock in stage.clocks for other in together.pop(clock, ())]
        for tensor in stage.outputs:
            if tensor not in batch.wider:
                batch.wider[tensor] = batch.widen(tensor)
                linked += readers.get(tensor, []) + writers[tensor]
        queue += [other for other in dict.fromkeys(linked) if other not in moved]
        moved.update(linked)
    return moved


def pull_batched(rule: BatchedRule, head: Tensor, clocks: tuple[Clock, ...]) -> list[Tensor | None]:
    axis, one_slice = rule.axis, rule.narrow.like(head.name, head.dtype)
    clock, inner = (clocks[0], clocks[1:]) if rule.timed else (None, clocks)
    with tracing_loop(axis):
        results = rule.rule.pull(rule.narrow, one_slice, inner)
    given = {**rule.wider, one_slice: head}
    found = [result for result in results if result is not None]
    batch = add_axis(found, axis, clock, given, one_slice.serial, inner)
    adjoints = [result if result is None else batch.whole(result, clock) for result in results]
    for adjoint in adjoints:
        if adjoint is not None and adjoint.serial > one_slice.serial:
            adjoint.checks = batch.checks
    return adjoints


def vectorise(
    outputs: Sequence[Tensor], batched: Mapping[Tensor, Tensor], extent: Node
) -> list[Tensor]:
    """`outputs` for a batch of inputs: `batched` maps placeholders to ones with a leading axis."""
    batch = add_axis(outputs, variable("b", 0, extent), given=batched)
    results = []
    for output in outputs:
        result = batch.whole(output)
        if result in batched.values():
            source, result = result, result.like()
            attach([assign(result, partial(load, source))])
        result.checks = batch.checks
        results.append(result)
    return results
