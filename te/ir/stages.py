"""Stages: the statements that define tensors.

A nest may write several tensors, and a tensor may be written by several nests: first by one that
sets every element, then by any that combine into it. Nests that share a clock run in turn at each
of its steps, and read only elements that are already complete. That is a recurrence.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

from te.core.nodes import (
    TRUE,
    ZERO,
    Node,
    load,
    loads,
    next_serial,
    rewrite,
    substitute,
    variable,
    with_args,
)
from te.core.primitives import apply
from te.index.domains import Domain

if TYPE_CHECKING:
    from te.ir.routines import Routine
    from te.ir.tensor import Tensor

NodeMap = Callable[[list[Node]], list[Node]]


@dataclass(frozen=True, eq=False)
class Clock:
    """The header of a loop over time. See te/ir/loops.py.

    One that `settles` ends after the first step that changes no state. Its bound is then a
    run-time size, which only names its steps.
    """

    axis: Node
    reverse: bool = False
    settles: bool = False
    serial: int = field(default_factory=next_serial, compare=False)

    def renewed(self) -> Clock:
        """The header of another loop like this one."""
        return Clock(self.axis, self.reverse, self.settles)


@dataclass(frozen=True, eq=False)
class Write:
    """`tensor[index] = value` at each point of `axes` where `guard` holds.

    `combine` is "set", or the kind of reduction that merges the value into the element.
    """

    tensor: Tensor
    axes: tuple[Node, ...]
    index: tuple[Node, ...]
    value: Node
    guard: Node = TRUE
    combine: str = "set"

    def nodes(self) -> list[Node]:
        return [*self.axes, *self.index, self.value, self.guard]

    def with_nodes(self, nodes: Iterator[Node]) -> Write:
        axes, index = _take(nodes, self.axes), _take(nodes, self.index)
        return Write(self.tensor, axes, index, next(nodes), next(nodes), self.combine)

    def map(self, change: NodeMap) -> Write:
        return self.with_nodes(iter(change(self.nodes())))

    @property
    def domain(self) -> Domain:
        return Domain(self.axes, self.guard, (self.value, *self.index))

    def over(self, domain: Domain) -> Write:
        value, *index = domain.values
        return Write(self.tensor, domain.axes, tuple(index), value, domain.guard, self.combine)


def _take(nodes: Iterator[Node], like: Sequence[Any]) -> tuple[Node, ...]:
    return tuple([next(nodes) for _ in like])


@dataclass(frozen=True, eq=False, kw_only=True)
class Statement:
    """What stages and checks have in common."""

    clocks: tuple[Clock, ...] = ()
    position: tuple[int, ...] = field(default=(), compare=False)  # in the order of execution

    def nodes(self) -> list[Node]:
        raise NotImplementedError

    def with_nodes(self, nodes: Iterator[Node]) -> Self:
        raise NotImplementedError

    def inside(self, axes: tuple[Node, ...]) -> Self:
        """The same statement within further loops."""
        raise NotImplementedError

    def map(self, change: NodeMap) -> Self:
        return self.with_nodes(iter(change(self.nodes())))

    def substitute(self, values: Mapping[Node, Node]) -> Self:
        return self.map(lambda nodes: substitute(nodes, values))

    @property
    def time_axes(self) -> tuple[Node, ...]:
        return tuple(clock.axis for clock in self.clocks)

    @cached_property
    def loads(self) -> list[Node]:
        return loads(self.nodes())

    @cached_property
    def reads(self) -> list[Tensor]:
        return list(dict.fromkeys(node.data for node in self.loads))

    @cached_property
    def outputs(self) -> list[Tensor]:
        return []

    def reads_tensor(self, tensor: Tensor) -> bool:
        return any(other is tensor for other in self.reads)

    def retarget(self, place: Callable[[Tensor, tuple[Node, ...]], Place]) -> Self:
        """Move every read and write: `place(tensor, index)` says where to."""

        def move(old: Node, args: tuple[Node, ...]) -> Node:
            return load(*place(old.data, args)) if old.op == "load" else with_args(old, args)

        return self.map(lambda nodes: rewrite(nodes, move))


@dataclass(frozen=True, eq=False)
class Nest(Statement):
    """Writes that share loops and values, as far as their axes begin with the same variables."""

    writes: tuple[Write, ...]

    def nodes(self) -> list[Node]:
        return [node for write in self.writes for node in write.nodes()]

    def with_nodes(self, nodes: Iterator[Node]) -> Self:
        return replace(self, writes=tuple(write.with_nodes(nodes) for write in self.writes))

    def with_writes(self, writes: Iterable[Write]) -> Self:
        return replace(self, writes=tuple(writes))

    def inside(self, axes: tuple[Node, ...]) -> Self:
        return self.with_writes(replace(w, axes=axes + w.axes) for w in self.writes)

    @cached_property
    def outputs(self) -> list[Tensor]:
        return list(dict.fromkeys(write.tensor for write in self.writes))

    @cached_property
    def shared_loops(self) -> tuple[Node, ...]:
        """The loops that enclose every write."""
        return common_prefix([write.axes for write in self.writes])

    def retarget(self, place: Callable[[Tensor, tuple[Node, ...]], Place]) -> Self:
        moved = super().retarget(place)
        places = [place(write.tensor, write.index) for write in moved.writes]
        return moved.with_writes(
            replace(write, tensor=tensor, index=index)
            for write, (tensor, index) in zip(moved.writes, places, strict=True)
        )


@dataclass(frozen=True, eq=False)
class RoutineCall(Statement):
    """One call of a routine at each point of `axes`.

    An operand is a load with only leading indices: it stands for the block behind them.
    """

    routine: Routine
    axes: tuple[Node, ...]
    operands: tuple[Node, ...]
    results: tuple[Node, ...]
    parameters: tuple[Node, ...]

    def nodes(self) -> list[Node]:
        indices = (index for result in self.results for index in result.args)
        return [*self.axes, *self.operands, *self.parameters, *indices]

    def with_nodes(self, nodes: Iterator[Node]) -> Self:
        axes, operands = _take(nodes, self.axes), _take(nodes, self.operands)
        parameters = _take(nodes, self.parameters)
        results = tuple(with_args(result, _take(nodes, result.args)) for result in self.results)
        return replace(self, axes=axes, operands=operands, results=results, parameters=parameters)

    def inside(self, axes: tuple[Node, ...]) -> Self:
        return replace(self, axes=axes + self.axes)

    @cached_property
    def outputs(self) -> list[Tensor]:
        return [result.data for result in self.results]

    def retarget(self, place: Callable[[Tensor, tuple[Node, ...]], Place]) -> Self:
        moved = super().retarget(place)
        return replace(moved, results=tuple(load(*place(r.data, r.args)) for r in moved.results))


@dataclass(frozen=True, eq=False)
class Check(Statement):
    """An IndexError unless `0 <= index < extent` at each point of `axes` where `guard` holds."""

    axes: tuple[Node, ...]
    guard: Node
    index: Node
    extent: Node
    access: str  # such as "y reads x[i + k]"
    target: str
    dimension: int
    site: str

    EXPONENT: ClassVar[str] = ""  # the target of a check on an integer's exponent
    MAX_STEPS: ClassVar[str] = "<max_steps>"  # on the steps that a loop took
    RUN_TIME_SIZE: ClassVar[str] = "<size>"  # that never fails: its extent grows to fit instead

    def nodes(self) -> list[Node]:
        return [*self.axes, self.guard, self.index, self.extent]

    def with_nodes(self, nodes: Iterator[Node]) -> Self:
        axes = _take(nodes, self.axes)
        return replace(self, axes=axes, guard=next(nodes), index=next(nodes), extent=next(nodes))

    def inside(self, axes: tuple[Node, ...]) -> Self:
        return replace(self, axes=axes + self.axes)

    def on_extremes(self, least: Node, greatest: Node) -> Self:
        """The same check, given its least index or 0, and its greatest or a negative number."""
        is_low = apply("lt", least, ZERO)
        was_read = apply("or", is_low, apply("le", ZERO, greatest))
        index = apply("select", is_low, least, greatest)
        return replace(self, axes=(), guard=was_read, index=index)

    def error(self, value: int, extent: int, point: str = "") -> Exception:
        if self.target == self.MAX_STEPS:
            return RuntimeError(f"{self.access.replace('{}', str(extent - 1))}\n  {self.site}")
        if self.target == self.EXPONENT:
            return ValueError(
                f"An integer is raised to the power {value}{point}, which is no integer. "
                f"Make the base a float, as in 2.0 ** k.\n  {self.site}"
            )
        is_from_the_end = self.index.op == "const" and -extent <= value < 0
        hint = f" A full index never wraps: write {self.target}[{value}, ...]." * is_from_the_end
        return IndexError(
            f"{self.access}, which reaches {value}{point}, but {self.target} has {extent} "
            f"elements on axis {self.dimension}.\nKeep the index in range, by a smaller shape or "
            f"by clamping it, or guard it with te.if_then_else.{hint}\n  {self.site}"
        )


Stage = Nest | RoutineCall
Place = tuple["Tensor", tuple[Node, ...]]


def common_prefix(sequences: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    count = 0
    for column in zip(*sequences, strict=False):
        if any(item is not column[0] for item in column):
            break
        count += 1
    return sequences[0][:count]


def axes_for(tensor: Tensor, names: Sequence[str] = ()) -> tuple[Node, ...]:
    """New variables that cover `tensor`."""
    names = names or tensor.axis_names
    return tuple(variable(name, 0, n) for name, n in zip(names, tensor.extents, strict=True))


def assign(tensor: Tensor, body: Callable[[tuple[Node, ...]], Node]) -> Nest:
    """The nest that sets every element of `tensor` to `body(index)`."""
    axes = axes_for(tensor)
    return Nest((Write(tensor, axes, axes, body(axes)),))
