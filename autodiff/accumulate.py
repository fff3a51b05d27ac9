"""Collect the contributions to each tensor's adjoint, and emit the stages that add them up.

Gathers wait, so that they become one write, and scatters follow it. A nest that scatters into
several adjoints, or runs in a recurrence, cannot wait: it opens each with what has come so far.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from autodiff.cotangent import Cotangent, total
from te.core import dtypes
from te.core.nodes import FALSE, TRUE, Node, const, next_serial, substitute
from te.core.primitives import where
from te.ir.graph import attach, attach_at
from te.ir.origins import as_name
from te.ir.stages import Clock, Nest, Write, axes_for
from te.ir.tensor import Tensor


@dataclass(eq=False)
class Accumulator:
    """The adjoint of one tensor. `waiting` has gathers at `targets`, each with its loop."""

    tensor: Tensor
    targets: tuple[Node, ...]
    waiting: list[tuple[Node, Clock | None]] = field(default_factory=list)
    scatters: list[Nest] = field(default_factory=list)
    opened: bool = False
    has_strong_zeros: bool = True  # whether a 0 may stand for "nothing reached this element"

    @classmethod
    def of(cls, primal: Tensor, read_at: Sequence[Node] = ()) -> "Accumulator":
        """An input's axes have no names of their own, so they take those of an index."""
        names = [index.data.name for index in read_at if index.op == "var"]
        if primal.stages or len(set(names)) < primal.ndim:
            names = list(primal.axis_names)
        name = as_name(f"d{primal.name}", primal.name)
        adjoint = Tensor(name, primal.extents, dtypes.computed_as(primal.dtype), names)
        return cls(adjoint, axes_for(adjoint))

    def add(self, term: Cotangent, loop: Clock | None) -> None:
        if term.guard is not FALSE:
            self.waiting.append((where(term.guard, term.value), loop))
            self.has_strong_zeros &= term.has_strong_zeros or term.guard is not TRUE

    def open(self, loop: Clock | None) -> None:
        """Make it ready for scatters, before the outermost `loop` if there is one."""
        if not self.opened:
            ready = [value for value, source in self.waiting if loop is None or source is not loop]
            self.waiting = [entry for entry in self.waiting if loop and entry[1] is loop]
            before(loop, [Nest((self._write(ready),)), *self.scatters])
            self.scatters = []

    def close(self, times: dict[int, Clock] | None = None, position: tuple[int, ...] = ()) -> None:
        """Add what is waiting: at once, or step by step along the axes in `times`."""
        if self.scatters:
            self.open(next(iter(times.values())) if times else None)
        if self.opened and not self.waiting:
            return
        write = self._write([value for value, _ in self.waiting])
        self.waiting = []
        if not times:
            attach([Nest((write,))])
            return
        steps = {self.targets[axis]: clock.axis for axis, clock in times.items()}
        write = replace(write, axes=tuple(axis for axis in write.axes if axis not in steps))
        write = write.map(lambda nodes: substitute(nodes, steps))
        attach_at(Nest((write,), clocks=tuple(times.values())), position)

    def _write(self, values: Sequence[Node]) -> Write:
        value = total(values) if values else const(0, self.tensor.dtype)
        combine, self.opened = "sum" if self.opened else "set", True
        return Write(self.tensor, self.targets, self.targets, value, TRUE, combine)


def before(loop: Clock | None, nests: Sequence[Nest]) -> None:
    """Run `nests` ahead of the outermost `loop`, or next if there is none."""
    if loop is None:
        attach(nests)
        return
    for nest in nests:
        inner = (clock.serial for clock in nest.clocks)
        attach_at(nest, (loop.serial, -1, *inner, next_serial()))
