"""Lines of C that know the names that they use, so that unused values can go."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lowering.backends.c.expressions import Expressions, lanes_of
from lowering.backends.c.text import value_type
from lowering.ir.loops import lane_of
from lowering.ir.narrowing import low_bits
from te.core import dtypes
from te.core.nodes import Node, const, make


class Line(NamedTuple):
    text: str
    uses: frozenset[str] = frozenset()
    defines: str | None = None  # a name that can go if nothing uses it


def indented(lines: Iterable[Line]) -> list[Line]:
    return [line._replace(text=f"    {line.text}") for line in lines]


def without_unused(lines: list[Line]) -> tuple[list[str], set[str]]:
    """The text of the lines that matter, and the names that they use."""
    used: set[str] = set()
    kept = []
    for line in reversed(lines):
        if line.defines is None or line.defines in used:
            used |= line.uses
            kept.append(line.text)
    return kept[::-1], used


class Writer:
    """Gives values their C variables. `count` is how many names it has made up."""

    def __init__(self, spell: Expressions) -> None:
        self.spell, self.count = spell, 0

    def line(self, text: str, defines: str | None = None) -> Line:
        """`text` must be the last thing that was spelt."""
        uses, self.spell.mentioned = frozenset(self.spell.mentioned), set()
        return Line(text, uses, defines)

    def run(self, function: str, dtype: str, lanes: int, *arguments: object) -> Line:
        self.spell.widths.add(lanes)
        return self.line(f"{self.spell.call(function, dtype, lanes, *map(str, arguments))};")

    def fresh(self, stem: str) -> str:
        self.count += 1
        return self.spell.names(object(), f"{stem}{self.count}")

    def name(self, node: Node, stem: str) -> str:
        self.spell.named[node] = self.fresh(stem)
        return self.spell.named[node]

    def let(self, value: Node) -> list[Line]:
        """A vector of indices is named in both widths."""
        low = low_bits(value) if value.dtype == dtypes.INDEX and lane_of(value) else value
        is_new = low is not value and value not in low.args and low not in self.spell.named
        lines = self.let(low) if is_new else []
        text, name = self.spell(value), self.name(value, "v")
        kind = value_type(value.dtype, lanes_of(value))
        return [*lines, self.line(f"const {kind} {name} = {text};", name)]

    def array_of(self, values: Sequence[Node], lane: Node) -> tuple[list[Line], str, list[Node]]:
        """The lines that fill an array with vectors, its name, and a node for each element."""
        dtype, lanes, name = values[0].dtype, lanes_of(lane), self.fresh("fields")
        lines = [Line(f"{value_type(dtype, lanes)} {name}[] = {{")]
        lines += [self.line(f"    {self.spell.widened(value, lanes)},") for value in values]
        elements = [make("element", (lane, const(k)), dtype, name) for k in range(len(values))]
        self.spell.named.update((node, f"{name}[{k}]") for k, node in enumerate(elements))
        return [*lines, Line("};")], name, elements
