"""Symbolic sizes in a trace, and the guards that Python's questions about them leave.

    s[n // 2] if n % 2 else s[0]        traced at n = 5, holds wherever `n % 2 != 0`

Each open axis starts as a size of its own. Two become one only if the function needs them equal.
The library's rules on shapes are first told that sizes differ, as they are outside a trace, so that
a batch of 1 or two lengths that happen to agree give the same graph as any others.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from te.core.nodes import ZERO, Node, reads_data, walk
from te.core.primitives import apply
from te.index.domains import hinted_name
from te.ir.graph import checks_of, tensors_of
from te.ir.size_guards import is_matching_shapes
from te.ir.sizes import size_value
from te.ir.tensor import Tensor

Shapes = Sequence[Sequence[Any]]  # of integers, which may be PyTorch's symbolic ones
Axis = tuple[int, int]  # the place of an array, and one of its axes
Template = tuple[tuple[int | str, ...], ...]  # shapes, with a name for each symbolic size

_ANY_SIZE = 8  # for one that PyTorch learns only from data
_MIN_HINTING_ELEMENTS = 1 << 12  # a smaller call is a trial, and says nothing of later ones
_COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")}


class SizeGuards:
    def __init__(
        self, shapes: Shapes, groups: Iterable[Iterable[Axis]], needed: Iterable[Node] = ()
    ) -> None:
        """The axes in each of `groups` are one symbolic size, and all others are fixed.

        `needed` are the equalities that the library is told the truth about.
        """
        self.shapes, self.needed = shapes, set(needed)
        ordered = sorted(map(sorted, groups))
        self.groups = {_name(k, shapes, group[0]): group for k, group in enumerate(ordered)}
        names = {axis: name for name, group in self.groups.items() for axis in group}
        self.template: Template = tuple(
            tuple(names.get((place, axis)) or int(n) for axis, n in enumerate(shape))
            for place, shape in enumerate(shapes)
        )
        self.sizes = {name: shapes[place][axis] for (place, axis), name in names.items()}
        self.answers: dict[Node, bool] = {}
        self.denied: list[Node] = []  # equalities that hold, though the library was told otherwise
        self.equal: list[tuple[str, str]] = []  # sizes that had better be one
        self.is_sealed = False

    def decide(self, condition: Node) -> bool:
        is_equality, if_equal = condition.op in ("eq", "ne"), condition.op == "eq"
        if is_equality and is_matching_shapes() and condition not in self.needed:
            if not self.is_sealed:
                examples = {name: example(size) for name, size in self.sizes.items()}
                self.answers[condition] = _truth(condition, examples)
                if self.answers[condition] == if_equal:
                    self.denied.append(condition)
            return not if_equal
        if self.is_sealed and condition not in self.answers:
            raise TypeError(
                f"A gradient rule asks whether `{condition}`, which it did not when the op was "
                "called. Write te.if_then_else."
            )
        if not self.is_sealed:
            self.answers[condition] = _truth(condition, self.sizes)
            if is_equality and self.answers[condition] == if_equal:
                self._note_if_equal(_sizes_in([condition]))
        return self.answers[condition]

    def after_failure(self) -> SizeGuards | None:
        """The guards with which to try again, if an equality may be what the function lacked."""
        for condition in reversed(self.denied):
            if not self.equal:
                self._note_if_equal(_sizes_in([condition]))
        if not self.equal and self.denied:
            needed = [*self.needed, self.denied[-1]]
            return SizeGuards(self.shapes, self.groups.values(), needed)
        if not self.equal:  # some shapes are compared with no question asked
            self._note_if_equal(list(self.sizes))
        return self.merged()

    def note_empty(self, outputs: Sequence[Tensor]) -> None:
        """An operator may refuse sizes that leave a tensor empty, so those are traced anew."""
        examples = {name: example(size) for name, size in self.sizes.items()}
        for extent in {n for tensor in tensors_of(outputs) for n in tensor.extents}:
            if (names := _sizes_in([extent])) and examples.keys() >= set(names):
                is_filled = apply("lt", ZERO, extent)
                self.answers[is_filled] = _truth(is_filled, examples)

    def note_checks(self, outputs: Sequence[Tensor]) -> None:
        """Reading one axis along another is checked at each call, unless they are one size."""
        for check in checks_of(outputs):
            if not reads_data(check.index):
                self._note_if_equal(_sizes_in([check.index, check.extent, *check.index.free]))

    def _note_if_equal(self, names: Sequence[str]) -> None:
        first: dict[int, str] = {}
        for name in filter(self.sizes.__contains__, names):
            if (other := first.setdefault(example(self.sizes[name]), name)) != name:
                self.equal.append((other, name))

    def merged(self) -> SizeGuards | None:
        """The guards in which the sizes that had better be one are, if there are any."""
        groups = {name: set(group) for name, group in self.groups.items()}
        for first, second in self.equal:
            both = groups[first] | groups[second]
            groups = {name: both if group <= both else group for name, group in groups.items()}
        distinct = {min(group): group for group in groups.values()}
        return SizeGuards(self.shapes, distinct.values()) if self.equal else None

    def seal(self) -> None:
        """Only the answers given so far may be asked for from now on."""
        for (place, axis), *others in self.groups.values():
            for other, its_axis in others:  # PyTorch takes the question as a guard of its own
                if self.shapes[place][axis] != self.shapes[other][its_axis]:
                    raise AssertionError("Sizes that differ were made one.")
        self.is_sealed, self.sizes, self.shapes = True, {}, ()

    def hold_for(self, shapes: Shapes) -> bool:
        sizes: dict[str, int] = {}
        for wanted, shape in zip(self.template, shapes, strict=True):
            if len(wanted) != len(shape):
                return False
            for extent, n in zip(wanted, shape, strict=True):
                if n != (sizes.setdefault(extent, n) if isinstance(extent, str) else extent):
                    return False
        return all(_truth(condition, sizes) == answer for condition, answer in self.answers.items())


def _sizes_in(roots: Sequence[Node]) -> list[str]:
    return sorted({node.data for node in walk(roots) if node.op == "size"})


def _truth(condition: Node, sizes: Mapping[str, Any]) -> bool:
    if condition.op in _COMPARISONS and condition.args[0].dtype == "int64":
        values = [size_value(arg, sizes) for arg in condition.args]
        return bool(_COMPARISONS[condition.op](*values))
    return bool(size_value(condition, {name: int(sizes[name]) for name in _sizes_in([condition])}))


def example(size: Any) -> int:
    """The value that a size has in this call, read without making PyTorch's graph depend on it."""
    if hasattr(size, "node"):
        return _ANY_SIZE if size.node.hint is None else int(size.node.hint)
    return int(size)


def _name(number: int, shapes: Shapes, axis: Axis) -> str:
    """A size is scheduled for the value that it has in the call that opens it."""
    name, (place, dimension) = f"n{number}", axis
    if sum(math.prod(map(example, shape)) for shape in shapes) < _MIN_HINTING_ELEMENTS:
        return name
    return hinted_name(name, example(shapes[place][dimension]))
