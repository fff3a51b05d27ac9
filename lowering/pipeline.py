"""From tensors to a loop program."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

from lowering.checks import runtime_checks
from lowering.ir.loops import Allocate, Program, scratch_in, tensors_in
from lowering.schedule.context import Context
from lowering.schedule.passes import checkpoints_for, schedule
from lowering.statements.buffers import allocate_buffers
from lowering.statements.tree import statements
from lowering.target import Target, host
from te.core.nodes import Node, load, rewrite, walk
from te.core.primitives import cast, rebuild
from te.ir.complex_tensors import as_pairs
from te.ir.graph import (
    attach,
    checks_of,
    prune,
    require_standalone,
    sizes_of,
    stages_of,
    tensors_of,
)
from te.ir.stages import Check, Nest, Stage, assign
from te.ir.tensor import Tensor
from te.transforms.rounding import StrictValues

MAX_STAGES = 20_000
MAX_OPERATIONS = 1_000_000


def lower(
    outputs: Tensor | Sequence[Tensor], inputs: Tensor | Sequence[Tensor], optimize: bool = True
) -> Program:
    """The loop program that computes `outputs` from `inputs`. Print it to read the loops.

    `optimize=False` gives plain, unfused, serial loops.
    """
    wanted, given = as_pairs(outputs, "The outputs"), as_pairs(inputs, "The inputs")
    require_standalone(wanted)
    return lower_for(host() if optimize else None, wanted, given)


def lower_for(
    target: Target | None,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    repeats: bool = False,
) -> Program:
    """`lower` for a given machine, or for none, which gives plain loops. See `Context`."""
    needed, stages, checks, results, context = Request.of(target, outputs, inputs)
    items = schedule(stages, replace(context, repeats=repeats))
    body = statements(items, fuse=target is not None)
    constants = [t for t in tensors_in(body) if t.data is not None and t not in inputs]
    body = allocate_buffers(body, [*inputs, *constants, *results])
    scratch = [s.tensor for s in body if isinstance(s, Allocate)]
    scratch += scratch_in(body)
    declared = dict.fromkeys([*outputs, *(tensor for stage in needed for tensor in stage.outputs)])
    return Program(
        tuple(inputs),
        tuple(outputs),
        tuple(constants),
        tuple(results),
        tuple(dict.fromkeys(scratch)),
        tuple(declared),
        tuple(sizes_of(stages, outputs)),
        tuple(checks),
        body,
        tuple(sizes_of(stages, run_time=True)),
    )


def checkpoints_of(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Tensors that, as further inputs, would spare a kernel the first run of some of its loops."""
    loops = (stage.clocks[0] for stage in _stages_between(outputs, inputs) if stage.clocks)
    if len({clock.reverse for clock in loops}) < 2:
        return []
    request = Request.of(host(), outputs, inputs)
    nests = checkpoints_for(request.stages, request.context)
    in_graph = [nest for nest in nests if all(tensor.stages for tensor in nest.reads)]
    return [stage.outputs[0] for stage in attach(in_graph)]


class Request(NamedTuple):
    """`needed` are the graph's own stages, and `stages` have the checks and the copies too."""

    needed: list[Stage]
    stages: list[Stage]
    checks: list[Check]
    results: list[Tensor]
    context: Context

    @classmethod
    def of(cls, target: Target | None, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Self:
        _require_distinct(inputs)
        wanted = [*outputs, *(tensor.length for tensor in outputs if tensor.length is not None)]
        needed = _stages_between(wanted, inputs)
        _require_inputs(needed, outputs, inputs)
        _require_limits(needed)
        known = {*sizes_of(needed, outputs), *(n.data for t in inputs for n in t.extents)}
        possible = [check for check in checks_of(outputs) if _can_run(check, inputs, known)]
        checks, tests = runtime_checks(possible)
        results, copies = _results(wanted, inputs)
        wanted += [tensor for test in tests for tensor in test.reads]
        stages = _with_tests(_stages_between(wanted, inputs), tests) + copies
        kept = (*results, *(fault for test in tests for fault in test.outputs))
        # Stages behind a computed input count too, so that another kernel finds the same values.
        strict = StrictValues(stages_of(wanted))
        return cls(
            needed, stages, checks, results, Context(kept, target, strict, inputs=(*inputs,))
        )


def _stages_between(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Stage]:
    """An input may be a computed tensor, whose own stages are then not run."""
    stages, cut = stages_of(outputs), {tensor for tensor in inputs if tensor.stages}
    stages = _without_twins(stages, inputs, outputs)
    if not cut:
        return stages
    rest: list[Stage] = []
    for stage in stages:
        if isinstance(stage, Nest):
            rest.append(stage.with_writes(w for w in stage.writes if w.tensor not in cut))
        elif not cut.issuperset(stage.outputs):
            rest.append(_without_results(stage, cut))
    return prune([stage for stage in rest if stage.outputs], outputs)


def _without_twins(
    stages: list[Stage], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> list[Stage]:
    """A weak tensor that is an input has only the values that it is given."""
    given = {t.precise: t for t in inputs if t.precise is not None and t.precise is not t}

    def read(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == "load" and old.data in given:
            return cast(load(given[old.data], args), old.dtype)
        return rebuild(old, args)

    if not given:
        return stages
    return prune([stage.map(lambda nodes: rewrite(nodes, read)) for stage in stages], outputs)


def _without_results(stage: Stage, given: set[Tensor]) -> Stage:
    """A routine writes all its results, so those that are given go to spare tensors."""
    spares = {tensor: tensor.like() for tensor in stage.outputs if tensor in given}
    return stage.retarget(lambda tensor, at: (spares.get(tensor, tensor), at))


def _missing(
    stages: Sequence[Stage], outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Tensor]:
    given = set(inputs)
    reads = [*outputs, *(tensor for stage in stages for tensor in stage.reads)]
    return [tensor for tensor in reads if tensor.is_placeholder and tensor not in given]


def _require_distinct(inputs: Sequence[Tensor]) -> None:
    seen: set[Tensor] = set()
    for tensor in inputs:
        if tensor in seen:
            raise ValueError(f"{tensor.name} is listed twice among the inputs. List it once.")
        seen.add(tensor)


def _require_inputs(
    stages: list[Stage], outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> None:
    for tensor in _missing(stages, outputs, inputs):
        user = next((t.name for t in outputs if tensor in tensors_of([t])), "An output")
        raise ValueError(
            f"{user} needs the placeholder {tensor.name}, of shape {tensor.shape}, which is "
            f"missing from the inputs ({', '.join(t.name for t in inputs)}). Add it to them."
        )


def _require_limits(stages: Sequence[Stage]) -> None:
    cure = "Write repeated steps with te.scan or te.iterate, or build several kernels."
    if len(stages) > MAX_STAGES:
        raise ValueError(
            f"The graph has {len(stages)} stages, but the limit is {MAX_STAGES}. {cure}"
        )
    count = len(walk(node for stage in stages for node in stage.nodes()))
    if count > MAX_OPERATIONS:
        raise ValueError(
            f"The graph has {count} operations, but the limit is {MAX_OPERATIONS}. {cure}"
        )


def _can_run(check: Check, inputs: Sequence[Tensor], sizes: set[object]) -> bool:
    """A gradient inherits the checks of its forward pass, whose inputs it may not need."""
    stages = _stages_between(check.reads, inputs)
    return not _missing(stages, check.reads, inputs) and sizes.issuperset(
        sizes_of([check, *stages])
    )


def _results(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> tuple[list[Tensor], list[Stage]]:
    """A tensor of its own for each output, and the copies that this takes."""
    taken = set(inputs)
    results, copies = [], []
    for tensor in outputs:
        result = tensor.like() if tensor in taken or not tensor.stages else tensor
        if result is not tensor:
            copies.append(assign(result, partial(load, tensor)))
        taken.add(tensor)
        results.append(result)
    return results, list(copies)


def _with_tests(stages: list[Stage], tests: Sequence[Nest]) -> list[Stage]:
    """Run each test as soon as what it reads is complete, and never inside a recurrence."""
    ready: dict[Tensor, int] = {}
    end = len(stages)
    for position in reversed(range(len(stages))):
        stage = stages[position]
        if not stage.clocks or stages[end - 1].clocks[:1] != stage.clocks[:1]:
            end = position + 1
        ready |= {tensor: end for tensor in stage.outputs if tensor not in ready}
    at: dict[int, list[Stage]] = {}
    for test in tests:
        at.setdefault(max((ready.get(t, 0) for t in test.reads), default=0), []).append(test)
    result = at.get(0, [])
    for position, stage in enumerate(stages, 1):
        result += [stage, *at.get(position, ())]
    return result
