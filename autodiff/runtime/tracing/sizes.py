"""Symbolic sizes in a trace, and the guards that Python's questions about them leave.

    s[n // 2] if n % 2 else s[0]        traced at n = 5, holds wherever `n % 2 != 0`

Each open axis starts as a size of its own. Two become one only if the function needs them equal.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from te.core.nodes import Node, reads_data, walk
from te.ir.graph import checks_of
from te.ir.size_guards import is_broadcasting
from te.ir.sizes import size_value
from te.ir.tensor import Tensor

Shapes = Sequence[Sequence[Any]]  # of integers, which may be PyTorch's symbolic ones
Axis = tuple[int, int]  # the place of an array, and one of its axes
Template = tuple[tuple[int | str, ...], ...]  # shapes, with a name for each symbolic size

_COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")}


class SizeGuards:
    def __init__(self, shapes: Shapes, groups: Iterable[Iterable[Axis]]) -> None:
        """The axes in each of `groups` are one symbolic size, and all others are fixed."""
        self.groups = {f"n{k}": group for k, group in enumerate(sorted(map(sorted, groups)))}
        names = {axis: name for name, group in self.groups.items() for axis in group}
        self.template: Template = tuple(
            tuple(names.get((place, axis)) or int(n) for axis, n in enumerate(shape))
            for place, shape in enumerate(shapes)
        )
        self.sizes = {name: shapes[place][axis] for (place, axis), name in names.items()}
        self.answers: dict[Node, bool] = {}
        self.equal: list[tuple[str, str]] = []  # sizes that had better be one
        self._ones: set[frozenset[Node]] = set()
        self.is_sealed = False

    def decide(self, condition: Node) -> bool:
        if condition in self.answers:
            return self.answers[condition]
        is_equality = condition.op in ("eq", "ne")
        is_about_one = is_equality and any(_is_one(arg) for arg in condition.args)
        # An axis that is read in full needs no broadcasting, even if it has one element. If it did
        # need it, the shapes would not match, and it is then traced as fixed.
        if is_about_one and is_broadcasting():
            return (frozenset(condition.args) in self._ones) == (condition.op == "eq")
        if self.is_sealed:
            raise TypeError(
                f"A gradient rule asks whether `{condition}`, which it did not when the op was "
                "called. Write te.if_then_else."
            )
        answer = self.answers[condition] = _truth(condition, self.sizes)
        if is_equality and answer == (condition.op == "eq"):
            self._note_if_equal(_sizes_in([condition]))
            if is_about_one:
                self._ones.add(frozenset(condition.args))
        return answer

    def note_checks(self, outputs: Sequence[Tensor]) -> None:
        """Reading one axis along another is checked at each call, unless they are one size."""
        for check in checks_of(outputs):
            if not reads_data(check.index):
                self._note_if_equal(_sizes_in([check.index, check.extent, *check.index.free]))

    def note_all(self) -> None:
        self._note_if_equal(list(self.sizes))

    def _note_if_equal(self, names: Sequence[str]) -> None:
        first: dict[str, str] = {}
        for name in filter(self.sizes.__contains__, names):
            # Comparing PyTorch's sizes themselves would make the answer a condition of its graph.
            if (other := first.setdefault(str(self.sizes[name]), name)) != name:
                self.equal.append((other, name))

    def merged(self) -> list[set[Axis]]:
        groups = {name: set(group) for name, group in self.groups.items()}
        for pair in self.equal:
            both = groups[pair[0]] | groups[pair[1]]
            groups = {name: both if group <= both else group for name, group in groups.items()}
        return list({min(group): group for group in groups.values()}.values())

    def seal(self) -> None:
        self.is_sealed, self.sizes = True, {}

    def hold_for(self, shapes: Shapes) -> bool:
        sizes: dict[str, int] = {}
        for wanted, shape in zip(self.template, shapes, strict=True):
            if len(wanted) != len(shape):
                return False
            for extent, n in zip(wanted, shape, strict=True):
                if n != (sizes.setdefault(extent, n) if isinstance(extent, str) else extent):
                    return False
        return all(_truth(condition, sizes) == answer for condition, answer in self.answers.items())


def _is_one(node: Node) -> bool:
    return node.op == "const" and node.data == 1


def _sizes_in(roots: Sequence[Node]) -> list[str]:
    return sorted({node.data for node in walk(roots) if node.op == "size"})


def _truth(condition: Node, sizes: Mapping[str, Any]) -> bool:
    if condition.op in _COMPARISONS and condition.args[0].dtype == "int64":
        values = [size_value(arg, sizes) for arg in condition.args]
        return bool(_COMPARISONS[condition.op](*values))
    return bool(size_value(condition, {name: int(sizes[name]) for name in _sizes_in([condition])}))


def example(size: Any) -> int | None:
    """The value that a size has in this call, read without making PyTorch's graph depend on it."""
    return size if isinstance(size, int) else getattr(getattr(size, "node", None), "hint", None)
