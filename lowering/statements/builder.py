"""Turn a nest into statements.

Each value is computed in the outermost loop where its variables are bound. Reductions and writes
that loop over the same variable share that loop, unless one needs the other's result. So the
unrolled copies of a reduction become a register tile by themselves.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lowering.checks import Fault
from lowering.ir.loops import (
    Accumulate,
    Body,
    Declare,
    Fail,
    For,
    If,
    Let,
    Statement,
    Store,
    folds_lanes,
    lane_of,
)
from te.core import dtypes
from te.core.nodes import TRUE, Node, reads_data, walk
from te.core.primitives import conjoin, conjuncts, disjoin, instructions_of
from te.core.reductions import Reduction, accumulate
from te.ir.accesses import path_guards
from te.ir.stages import Write

_MAX_UNNAMED_OPERATIONS = 14  # operations, past which a part gets a name
_RING = ("add", "sub", "neg", "mul")


@dataclass(frozen=True)
class _Job:
    """Statements that run at each point of `axes` where `guard` holds, and need `operands`."""

    axes: tuple[Node, ...]
    guard: Node
    operands: tuple[Node, ...]
    statements: Callable[[Node], list[Statement]]
    wanted: Node = TRUE  # where this is false, its result is not looked at

    @property
    def roots(self) -> list[Node]:
        return [*(bound for axis in self.axes for bound in axis.args), self.guard, *self.operands]


def _is_loop(node: Node) -> bool:
    return node.op == "reduce" and not folds_lanes(node)


def _write_job(write: Write) -> _Job:
    def statements(guard: Node) -> list[Statement]:
        if isinstance(write.tensor, Fault):
            fail = Fail(write.tensor.number, write.index)
            return [fail if guard is TRUE else If(guard, (fail,))]
        return [Store(write.tensor, write.index, write.value, guard, write.combine)]

    return _Job(write.axes, write.guard, (*write.index, write.value), statements)


class NestBuilder:
    def __init__(self, writes: Sequence[Write], outer: Sequence[Node], fuse: bool) -> None:
        self._jobs, self._fuse = [_write_job(write) for write in writes], fuse
        self._bound = {axis.data for axis in outer}
        self._known: set[Node] = set()
        roots = [root for job in self._jobs for root in job.roots]
        self._uses = Counter([*roots, *(arg for node in walk(roots) for arg in node.args)])

    def statements(self) -> Body:
        return self._run(self._jobs)

    @contextmanager
    def _scope(self, axis: Node | None = None) -> Iterator[None]:
        outer = self._known, self._bound
        self._known = set(self._known)
        self._bound = self._bound | {axis.data} if axis else self._bound
        yield
        self._known, self._bound = outer

    def _is_ready(self, node: Node) -> bool:
        return all(var.data in self._bound or var.data.role == "lane" for var in node.free)

    def _unknown(self, roots: Sequence[Node]) -> list[Node]:
        def is_open(node: Node) -> bool:
            return node not in self._known and not (node.op == "var" and self._is_ready(node))

        return [node for node in walk(roots, is_open) if node.args and is_open(node)]

    def _evaluate(self, roots: Sequence[Node], for_loop: bool = False) -> list[Statement]:
        """Name what is ready under `roots` and is shared, large, or used by an inner loop."""
        nodes = self._unknown(roots)
        ready = {node for node in nodes if self._is_ready(node)}
        hoisted = {arg for node in nodes if node not in ready for arg in node.args}
        hoisted.update(roots if for_loop else ())
        sizes: dict[Node, int] = {}
        lets: list[Statement] = []
        for node in (node for node in nodes if node in ready):
            size = 1 + sum(sizes.get(arg, 0) for arg in node.args)
            address = node.op in _RING and node.dtype == dtypes.INDEX
            reused = self._uses[node] > 1 or node in hoisted or node.op in ("rows", "fields")
            if size > _MAX_UNNAMED_OPERATIONS or (reused and not address):
                self._known.add(node)
                lets.append(Let(node))
            else:
                sizes[node] = size
        return lets

    def _is_testable(self, condition: Node) -> bool:
        return self._is_ready(condition) and not any(map(_is_loop, self._unknown([condition])))

    def _is_brief(self, jobs: Sequence[_Job]) -> bool:
        """Whether doing the work costs less than a branch that is often guessed wrong."""
        nodes = self._unknown([node for job in jobs for node in job.operands])
        has_loops = any(job.axes for job in jobs) or any(map(_is_loop, nodes))
        steps = sum(instructions_of(node.op) for node in nodes)
        return not has_loops and steps <= _MAX_UNNAMED_OPERATIONS

    def _run(self, jobs: Sequence[_Job]) -> Body:
        shared = set.intersection(*(set(conjuncts(job.guard)) for job in jobs))
        tests = [
            part
            for part in conjuncts(jobs[0].guard)
            if part in shared and not lane_of(part) and self._is_testable(part)
        ]
        if any(map(reads_data, tests)) and self._is_brief(jobs):
            tests = [part for part in tests if not reads_data(part)]
        if not tests:
            return self._in_waves(jobs)
        condition = conjoin(tests)
        lets = self._evaluate([condition])
        rest = [
            replace(job, guard=conjoin(p for p in conjuncts(job.guard) if p not in tests))
            for job in jobs
        ]
        with self._scope():
            return (*lets, If(condition, self._in_waves(rest)))

    def _in_waves(self, jobs: Sequence[_Job]) -> Body:
        """A wave has the loops that need no result of its own or a later wave."""
        nodes = self._unknown([root for job in jobs for root in job.roots])
        finished: dict[Node, int] = {}  # the wave before which a node cannot be had
        reductions: dict[int, list[Node]] = {}
        for node in nodes:
            wave = max(finished.get(arg, 0) for arg in node.args)
            if _is_loop(node) and self._is_ready(node):
                reductions.setdefault(wave, []).append(node)
                wave += 1
            finished[node] = wave
        waves: dict[int, list[_Job]] = {}
        for job in jobs:
            waves.setdefault(max(finished.get(root, 0) for root in job.roots), []).append(job)
        wanted = self._wanted(jobs, nodes) if reductions else {}
        body: list[Statement] = []
        for wave in sorted({*waves, *reductions}):
            loops: dict[Node, list[_Job]] = {}
            for job in waves.get(wave, ()):
                if job.axes:
                    loops.setdefault(job.axes[0], []).append(job)
                else:
                    body += [*self._evaluate(job.roots), *job.statements(job.guard)]
            for node in reductions.get(wave, ()):
                if node not in self._known:
                    declarations, job = self._reduction(node, wanted.get(node, TRUE))
                    body += declarations
                    loops.setdefault(job.axes[0], []).append(job)
            for axis, group in loops.items():
                body += self._loop(axis, group)
        return tuple(body)

    def _wanted(self, jobs: Sequence[_Job], nodes: Sequence[Node]) -> dict[Node, Node]:
        """For each reduction in a branch, a condition without which the branch is not taken."""
        if all(job.guard is TRUE for job in jobs) and all(node.op != "select" for node in nodes):
            return {}
        roots = [(r, job.guard if r in job.operands else TRUE) for job in jobs for r in job.roots]
        nested = set(walk(arg for node in nodes if _is_loop(node) for arg in node.args))
        return {
            node: conjoin(
                part
                for part in conjuncts(guard)  # a test for NaN would hardly ever save the loop
                if self._is_testable(part) and (part.op != "eq" or len(set(part.args)) > 1)
            )
            for node, guard in path_guards(roots).items()
            if _is_loop(node) and node not in nested and node.data.arity == 1
        }

    def _reduction(self, node: Node, wanted: Node) -> tuple[list[Statement], _Job]:
        parts = Reduction.of(node)
        totals = tuple(parts.components())
        self._known.update(totals)

        def statements(guard: Node) -> list[Statement]:
            may_fuse = parts.fold.ordered or parts.value not in self._known
            if self._fuse and may_fuse and parts.fold.combiner is None:
                return [Accumulate(totals, (accumulate(parts.fold, node, parts.value),), guard)]
            values = tuple(parts.combine(totals, parts.values))
            if parts.fold.combiner is None:
                return [Accumulate(totals, values, guard)]
            self._uses.update(arg for part in self._unknown(values) for arg in part.args)
            return [*self._evaluate(values), Accumulate(totals, values, guard)]

        declarations: list[Statement] = list(map(Declare, totals, parts.identity()))
        return declarations, _Job(parts.axes, parts.guard, parts.values, statements, wanted)

    def _loop(self, axis: Node, jobs: Sequence[_Job]) -> list[Statement]:
        conditions = [job.wanted for job in jobs]
        lanes = {lane for condition in conditions if (lane := lane_of(condition))}
        condition = TRUE if TRUE in conditions or len(lanes) > 1 else disjoin(conditions)

        def loop() -> list[Statement]:
            lets = self._evaluate([root for job in jobs for root in job.roots], for_loop=True)
            with self._scope(axis):
                inner = [replace(job, axes=job.axes[1:], wanted=TRUE) for job in jobs]
                return [*lets, For(axis, self._run(inner))]

        if condition is TRUE:
            return loop()
        lets = self._evaluate([condition])
        with self._scope():
            return [*lets, If(condition, tuple(loop()))]
