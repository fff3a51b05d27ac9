"""One name for each thing, shared by formulas, loops, C, errors and cost tables.

    t[t] = t[t] * x[t]       with two tensors and an index that all ask for "t", and its gradient
becomes
    t_1[t] = t_2[t] * x[t]   with dt_2 as the gradient of t_2

Inputs choose first, then outputs, and then the others in the order that they were made.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

from te.core.nodes import walk
from te.ir.graph import tensors_of
from te.ir.origins import Name, as_name

if TYPE_CHECKING:
    from te.ir.tensor import Tensor

_DEFAULT_NAMES = ("t", "x")  # which give way to an index, as the user chose only that


class Names:
    """Distinct names for distinct things, as near as possible to those that they ask for."""

    def __init__(self, taken: Iterable[str] = (), outer: Container[str] = ()) -> None:
        self._given: dict[Hashable, str] = {}
        self._taken, self._outer = set(taken), outer
        self._suffixes: Counter[str] = Counter()

    def __contains__(self, name: object) -> bool:
        return name in self._taken or name in self._outer

    def __call__(self, thing: Hashable, wish: str) -> str:
        if thing not in self._given:
            self._given[thing] = self._claim(wish)
        return self._given[thing]

    def copy(self) -> Names:
        """For an inner scope, whose names are free again after it."""
        inner = Names(self._taken, self._outer)
        inner._given = dict(self._given)
        return inner

    def _claim(self, wish: str, misleading: Container[str] = ()) -> str:
        name = str(wish)
        while name in self or name in misleading:
            self._suffixes[wish] += 1
            name = f"{wish}_{self._suffixes[wish]}"
        self._taken.add(name)
        return name


class TensorNames(Names):
    """For the graph of `outputs`. Any other tensor is named when it is first asked for.

    `scheduled` are the tensors of a program for that graph. One that stands in for a tensor of the
    graph, as a slice does, has its name.
    """

    def __init__(self, outputs: Sequence[Tensor] = (), scheduled: Iterable[Tensor] = ()) -> None:
        graph = sorted(tensors_of(outputs), key=lambda tensor: tensor.serial)
        stages = dict.fromkeys(stage for tensor in graph for stage in tensor.stages)
        roots = [n for stage in stages for n in (*stage.time_axes, *stage.nodes())]
        nodes = walk([*roots, *(extent for tensor in graph for extent in tensor.extents)])
        words = {size_name(node.data) for node in nodes if node.op == "size"}
        words |= {node.data.kind if node.op == "reduce" else node.op for node in nodes if node.args}
        super().__init__(words - _NOT_WORDS)
        self._avoided = {n.data.name for n in nodes if n.op == "var"}.intersection(_DEFAULT_NAMES)
        self._texts: dict[int, tuple[Name, str]] = {}  # by the identity of a name, which it keeps
        self._owned: set[int] = set()
        self.bindings = 0  # how many shared values have been numbered

        ordered = dict.fromkeys([*(t for t in graph if not t.stages), *outputs, *graph])
        for tensor in ordered:  # so that no second "dx" takes the "dx_1" that x_1 will need
            self._text(_root(as_name(tensor.name)))
        for tensor in ordered:
            self._text(as_name(tensor.name))
        for tensor in ordered:
            self.tensor(tensor)
        kept = dict.fromkeys(scheduled)
        gone = {id(t.name): self._given[t] for t in reversed(ordered) if t not in kept}
        for tensor in kept:
            if tensor not in self._given and id(tensor.name) in gone:
                self._given[tensor] = gone.pop(id(tensor.name))
            self.tensor(tensor)

    def tensor(self, tensor: Tensor) -> str:
        if tensor not in self._given:
            name = as_name(tensor.name)
            text = self._text(name)
            self._given[tensor] = self._another(name) if id(name) in self._owned else text
            self._owned.add(id(name))
        return self._given[tensor]

    def _text(self, name: Name) -> str:
        if id(name) not in self._texts:
            self._texts[id(name)] = name, self._another(name)
        return self._texts[id(name)][1]

    def _another(self, name: Name) -> str:
        if name.parent is None:
            return self._claim(name, self._avoided)
        is_adjoint = name.startswith(f"d{name.parent}")
        before, after = (
            ("d", name[1 + len(name.parent) :]) if is_adjoint else name.split(name.parent, 1)
        )
        stem = self._text(name.parent)
        is_repeated = bool(after) and f"{after}_" in f"{stem}_"  # as in "dt_part_part"
        wish = before + stem + ("" if is_repeated else after)
        return self._claim(wish, _Cousins(wish, stem, self))


class _Cousins:
    """The names that would seem to be derived from another tensor, as "dx_1" does from x_1."""

    def __init__(self, wish: str, stem: str, names: Names) -> None:
        self._wish, self._stem, self._names = wish, stem, names

    def __contains__(self, name: object) -> bool:
        number = str(name).removeprefix(self._wish)
        return (
            bool(number) and self._wish.endswith(self._stem) and self._stem + number in self._names
        )


def size_name(name: str) -> str:
    """Without the value that schedules expect of it, as in "n0~64"."""
    stem, _, hint = name.rpartition("~")
    return stem if stem and hint.isdecimal() else name


def _root(name: Name) -> Name:
    while name.parent is not None:
        name = name.parent
    return name


# Operations that are printed as a symbol, or not at all.
_NOT_WORDS = {
    *("var", "load", "exact", "cast", "select", "add", "sub", "mul", "div", "floordiv", "mod"),
    *("neg", "lt", "le", "eq", "ne", "xor", "shl", "shr", "mulz", "fma"),
}
