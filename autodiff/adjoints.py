"""The adjoint of a graph: its stages in reverse, with reads and writes trading places.

    y[i] = x[p[i]] * w[i]      gives      dx[p[i]] += dy[i] * w[i]
                                          dw[i] = dy[i] * x[p[i]]

A recurrence runs the other way. Every state keeps its history, so time is an ordinary axis to a
gather; only scatters into a recurrence's own tensors have to happen in step with it.
"""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from autodiff.accumulate import Accumulator, before
from autodiff.activity import live_tensors
from autodiff.cotangent import Cotangent
from autodiff.gather import gather
from autodiff.long_guards import store_long_guards
from autodiff.reduction_rules import ReductionRules, scattered_extreme, winners
from autodiff.shared_values import SharedValues, replaced
from autodiff.singularities import is_singular
from autodiff.sweep import Flow, PathSweep, Sweep
from te.core import dtypes
from te.core.nodes import FALSE, TRUE, Node, const, load, next_serial, reads_data, substitute, walk
from te.core.primitives import cast
from te.index.domains import estimated_points, is_nonempty
from te.index.simplify import is_tangled, simplify
from te.ir.graph import attach, stages_of, tensors_of, without_writes, writers_of, writes_to
from te.ir.origins import deriving_from
from te.ir.rules import GradientRule
from te.ir.stages import Clock, Nest, Stage, Write, axes_for
from te.ir.tensor import Tensor
from te.transforms.canonicalise import canonicalise_nest
from te.transforms.heuristics import estimated_size
from te.transforms.index_form import index_form
from te.transforms.inline import element, has_reduction
from te.transforms.materialise import MAX_VIEW_ELEMENTS_PER_READ
from te.transforms.views import view_definition


class Adjoints:
    """Builds the adjoint stages of `outputs`, as they come, before any simplification."""

    _sweep = Sweep

    def __init__(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        overrides: Mapping[Tensor, GradientRule],
        boundary: Collection[Tensor] = (),
    ) -> None:
        """The tensors of `boundary` count as placeholders, which gives partial derivatives."""
        roots = [*outputs, *(dep for rule in overrides.values() for dep in rule.deps)]
        self._rules = {t: t.rule for t in tensors_of(roots, rules=True) if t.rule} | dict(overrides)
        self._rules = {t: rule for t, rule in self._rules.items() if t not in boundary}
        self._outputs, self._inputs = dict.fromkeys(outputs), set(inputs)
        self._overrides = overrides
        self.skipped: set[Tensor] = set()  # those whose adjoints must be derived again
        self._stages = without_writes(stages_of(roots, rules=True), boundary)
        self._writers = writers_of(self._stages)
        self._live = live_tensors(self._stages, outputs, inputs, self._rules)
        self._totals: dict[Tensor, Accumulator] = {}
        self._outside: dict[Tensor, Accumulator] = {}
        self._ties: dict[Tensor, Tensor] = {}
        self._paths: dict[Tensor, Tensor] = {}
        self._clocks: dict[Clock, Clock] = {}
        # The state of the recurrence that is being reversed, if any.
        self._loop: Clock | None = None
        self._inside: set[Tensor] = set()
        self._slots: dict[Tensor, tuple[dict[int, Clock], tuple[int, ...]]] = {}
        self._afterwards: list[Nest] = []

    def _start(self, output: Tensor, head: Tensor | None, strong: bool) -> None:
        if output in self._live:
            total, dtype = self._total(output), self._total(output).tensor.dtype
            value = const(1, dtype) if head is None else cast(load(head, total.targets), dtype)
            total.add(Cotangent(total.targets, TRUE, value, FALSE if strong else TRUE), None)

    def _count_paths(self, seeds: Sequence[tuple[Tensor, Tensor]], one_hot: bool) -> None:
        """Count the paths from the outputs to each element that may have an infinite slope."""
        groups = [list(group) for _, group in itertools.groupby(self._stages, _outermost_loop)]
        needed = itertools.dropwhile(lambda group: not any(map(self._is_singular, group)), groups)
        if stages := [stage for group in needed for stage in group]:
            counter = _PathCounts([*self._outputs], (), self._overrides)
            counter._stages, counter._live = stages, self._live.intersection(writers_of(stages))
            counter._writers = self._writers
            for output, head in seeds:
                counter._start(output, head if one_hot else None, one_hot)
            counter._reverse_all()
            self._paths = {tensor: total.tensor for tensor, total in counter._totals.items()}

    def _is_singular(self, stage: Stage) -> bool:
        return not self._live.isdisjoint(stage.outputs) and any(
            map(is_singular, walk(stage.nodes()))
        )

    def run(self, seeds: Sequence[tuple[Tensor, Tensor]], one_hot: bool) -> dict[Tensor, Tensor]:
        """The adjoint of each tensor between the inputs and the outputs, given their heads.

        The zeros of a `one_hot` head stand for outputs that are not looked at.
        """
        movable = self._live.difference(self._outputs, self._inputs, self._rules)
        movable.difference_update(*(rule.deps for rule in self._rules.values()))
        self._stages, self.skipped = index_form(self._stages, movable)
        self._writers = writers_of(self._stages)
        self._count_paths(seeds, one_hot)
        for output, head in seeds:
            self._start(output, head, one_hot)
        self._reverse_all()
        found = {tensor: total.tensor for tensor, total in (self._totals | self._outside).items()}
        return {t: t for t in sorted(self.skipped, key=lambda t: t.serial)} | found

    def _reverse_all(self) -> None:
        for clocks, block in itertools.groupby(self._stages[::-1], lambda s: s.clocks[:1]):
            if clocks:
                self._reverse_recurrence(list(block))
            else:
                for stage in block:
                    self._reverse_stage(stage)
        for tensor in self._rules:
            if tensor in self._live and tensor not in self._writers:
                self._apply_rule(tensor, ())
        for total in self._totals.values():
            total.close()

    def _total(self, tensor: Tensor, read_at: Sequence[Node] = ()) -> Accumulator:
        if tensor not in self._totals:
            self._totals[tensor] = Accumulator.of(tensor, read_at)
        return self._totals[tensor]

    def _reversed(self, clocks: Sequence[Clock]) -> tuple[Clock, ...]:
        for clock in clocks:
            if clock not in self._clocks:
                self._clocks[clock] = Clock(clock.axis, not clock.reverse)
        return tuple(self._clocks[clock] for clock in clocks)

    def _reverse_recurrence(self, stages: list[Stage]) -> None:
        tensors = [t for t in writers_of(stages) if t in self._live]
        for tensor in (t for t in tensors if t in self._totals):
            self._take_from_outside(tensor)
        self._loop, self._inside = self._reversed(stages[0].clocks[:1])[0], set(tensors)
        for tensor in tensors:
            if self._time_axes(tensor) is None:
                self._total(tensor).open(self._loop)
        for stage in stages:
            self._reverse_stage(stage)
        for tensor, slot in self._slots.items():
            self._total(tensor).close(*slot)
        afterwards, self._afterwards = self._afterwards, []
        self._loop, self._inside, self._slots = None, set(), {}
        for nest in afterwards:
            self._scatter(nest)

    def _take_from_outside(self, tensor: Tensor) -> None:
        """A recurrence's result is a whole to its users: its adjoint has no part from its steps."""
        if tensor in self._overrides:
            self._apply_rule(tensor, ())
        outside = self._outside[tensor] = self._totals.pop(tensor)
        outside.close()
        if tensor not in self._overrides:
            self._start(tensor, outside.tensor, outside.has_strong_zeros)

    def _time_axes(self, tensor: Tensor) -> dict[int, Clock] | None:
        """The clock that runs along each axis, if each step writes only its own slice."""
        stages = self._writers[tensor]
        indices = [w.index for w in self._writes_to(tensor)]
        if any(stage.clocks != stages[0].clocks for stage in stages):
            return None
        found = {}
        for clock in stages[0].clocks:
            axes = [p for p in range(tensor.ndim) if all(i[p] is clock.axis for i in indices)]
            if not axes:
                return None
            found[axes[0]] = clock
        return found

    def _writes_to(self, tensor: Tensor) -> list[Write]:
        return writes_to(tensor, self._writers[tensor])

    def _reverse_stage(self, stage: Stage) -> None:
        if isinstance(stage, Nest) and not self._live.isdisjoint(stage.outputs):
            with deriving_from(stage.outputs[0].name):
                self._reverse_nest(stage)

    def _reverse_nest(self, stage: Nest) -> None:
        clocks = self._reversed(stage.clocks)
        seeds: list[Flow] = []
        for tensor in (t for t in stage.outputs if t in self._live):
            complete = stage is self._writers[tensor][-1]
            if complete or not clocks:
                self._complete(tensor, clocks)
            if tensor not in self._rules or (clocks and tensor in self._overrides):
                seeds += [self._seed(w, stage) for w in stage.writes if w.tensor is tensor]
            elif complete:
                self._apply_rule(tensor, clocks)
        name = stage.outputs[0].name
        folds = ReductionRules(name, stage.time_axes, lambda nests: before(self._loop, nests))
        flows = self._sweep(lambda leaf: leaf.data in self._live, folds, self._seen_through).run(
            seeds
        )
        if flows:
            self._distribute(flows, stage, clocks)

    def _seen_through(self, read: Node, term: Cotangent) -> Node | None:
        """The definition of an element of a view, if the view's adjoint would be mostly zeros."""
        tensor = read.data
        sparse = estimated_size(tensor) > MAX_VIEW_ELEMENTS_PER_READ * estimated_points(term.axes)
        plain = tensor in self._writers and tensor not in self._inputs and tensor not in self._rules
        if not sparse or not plain or is_tangled(read):
            return None
        if (view := view_definition(tensor, self._writers.get(tensor, ()))) is None:
            return None
        self.skipped.add(tensor)
        return simplify(element(view, read.args))

    def _complete(self, tensor: Tensor, clocks: tuple[Clock, ...]) -> None:
        """Within a recurrence, reads from later steps are still to come: only keep the place."""
        if not clocks:
            self._total(tensor).close()
        elif (times := self._time_axes(tensor)) is not None:
            position = (*(clock.serial for clock in clocks), next_serial())
            self._slots[tensor] = {p: self._clocks[c] for p, c in times.items()}, position

    def _seed(self, write: Write, stage: Nest) -> Flow:
        tensor, total = write.tensor, self._total(write.tensor)
        reached = FALSE if total.has_strong_zeros else TRUE
        if total.has_strong_zeros and tensor in self._paths:
            reached = cast(load(self._paths[tensor], write.index), "bool")
        term = Cotangent(write.axes, write.guard, load(total.tensor, write.index), reached)
        writes = self._writes_to(tensor)
        kind = writes[-1].combine
        if kind in ("max", "min"):
            if tensor not in self._ties:
                self._ties[tensor], nests = scattered_extreme(writes, stage.time_axes)
                before(self._loop, nests)
            term = winners(term, write, kind, self._ties[tensor])
        return write.value, term

    def _distribute(self, flows: list[Flow], stage: Nest, clocks: tuple[Clock, ...]) -> None:
        writes = [Write(n.data, t.axes, n.args, t.value, t.guard, "sum") for n, t in flows]
        strong = {node.data for node, term in flows if term.has_strong_zeros}
        writes = store_long_guards(writes, f"{stage.outputs[0].name}_passed", clocks)
        writes = list(canonicalise_nest(Nest(tuple(replaced(writes, self._stored(stage))))).writes)
        budget = max(estimated_size(tensor) for tensor in stage.reads + stage.outputs)
        sharing = SharedValues(f"d{stage.outputs[0].name}_part", clocks, budget)
        gathered = functools.cache(lambda write: self._gathered(write, stage.time_axes))
        alone, together = sharing.apart(sharing.without_repeats(writes), gathered)
        attach(sharing.stored)
        for write in alone:
            if term := gathered(write):
                term = term._replace(reached=FALSE) if write.tensor in strong else term
                self._total(write.tensor).add(term, self._loop)
        for group in [together, *([write] for write in alone if not gathered(write))]:
            if group:
                self._scatter(Nest(tuple(group), clocks=clocks))

    def _stored(self, stage: Nest) -> dict[Node, Node]:
        """The values that the forward pass keeps anyway, and the loads that read them.

        Nothing else reads the final output, so it is kept only if that saves a reduction.
        """
        loads = {}
        for write in stage.writes:
            tensor, value = write.tensor, write.value
            unused = [axis for axis in write.axes if axis not in value.free]
            whole = not dtypes.is_narrow_float(tensor.dtype) and len(self._writes_to(tensor)) == 1
            computed = value.op != "load" and reads_data(value)
            kept = tensor not in self._outputs or stage.clocks or has_reduction(value)
            if whole and computed and kept and all(is_nonempty(axis) is TRUE for axis in unused):
                index = substitute(write.index, {axis: axis.args[0] for axis in unused})
                loads[value] = load(tensor, index)
        return loads

    def _gathered(self, write: Write, times: tuple[Node, ...]) -> Cotangent | None:
        if write.tensor in self._inside and self._time_axes(write.tensor) is None:
            return None
        targets = self._total(write.tensor, write.index).targets
        return gather(replace(write, axes=times + write.axes), targets)

    def _scatter(self, nest: Nest) -> None:
        if nest.clocks and self._inside.isdisjoint(nest.outputs):
            self._afterwards.append(replace(nest.inside(nest.time_axes), clocks=()))
            return
        totals = [self._total(tensor) for tensor in nest.outputs]
        nest = nest.with_writes(
            replace(w, tensor=self._total(w.tensor).tensor) for w in nest.writes
        )
        if len(totals) == 1 and not nest.clocks and not totals[0].opened:
            totals[0].scatters.append(nest)
            return
        for total in totals:
            total.open(self._loop)
        attach([nest])

    def _apply_rule(self, tensor: Tensor, clocks: tuple[Clock, ...]) -> None:
        rule, total = self._rules[tensor], self._total(tensor)
        if not clocks:
            total.close()
        times = tuple(clock.axis for clock in clocks)
        for number, result in enumerate(rule.pull(tensor, total.tensor, clocks)):
            dep, kept = rule.deps[number], rule.gained_axes(number)
            if result is None or dep not in self._live:
                continue
            self._require_earlier(dep, tensor)
            gained = self._writes_to(tensor)[0].index[: len(kept)] if kept else ()
            own = axes_for(result)[len(kept) :]
            axes = (*(axis for axis in gained if axis not in times), *own)
            index = (*itertools.compress(gained, kept), *own)
            value = cast(load(result, (*gained, *own)), self._total(dep).tensor.dtype)
            write = Write(dep, axes, index, value, TRUE, "sum")
            if term := self._gathered(write, times):
                term = term._replace(reached=FALSE) if total.has_strong_zeros else term
                self._total(dep).add(term, self._loop)
            else:
                self._scatter(Nest((write,), clocks=clocks))

    def _require_earlier(self, dep: Tensor, tensor: Tensor) -> None:
        if tensor in self._overrides and dep.stages and dep.serial >= tensor.serial:
            raise ValueError(
                f"The gradient rule of {tensor.name} depends on {dep.name}, which is defined after "
                f"it. Define {dep.name} first."
            )


class _PathCounts(Adjoints):
    """No path is known to lead through a user's rule, so zeros behind one stay strong."""

    _sweep = PathSweep

    def _apply_rule(self, tensor: Tensor, clocks: tuple[Clock, ...]) -> None:
        if not clocks:
            self._total(tensor).close()


def _outermost_loop(stage: Stage) -> object:
    return stage.clocks[0] if stage.clocks else stage
