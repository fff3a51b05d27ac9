"""Index notation for expressions and stages.

dx[j] = sum(g[j - k] * w[k] for max(0, j - 7) <= k < min(3, j + 1))
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from te.core import dtypes
from te.core.nodes import TRUE, Node, is_const, walk
from te.core.primitives import PRIMITIVES
from te.core.reductions import Reduction
from te.ir.graph import stages_of, tensors_of
from te.ir.naming import Names as Names
from te.ir.naming import TensorNames, size_name
from te.ir.stages import Clock, Nest, RoutineCall, Stage, Write, common_prefix
from te.ir.wrapping import COLUMNS, wrapped

if TYPE_CHECKING:
    from te.ir.tensor import Tensor

_BRANCH, ATOM = 0, 12
PRECEDENCE = {
    "lt": 4, "le": 4, "eq": 4, "ne": 4, "or": 5, "xor": 6, "and": 7, "shl": 8, "shr": 8,
    "add": 9, "sub": 9, "mul": 10, "div": 10, "floordiv": 10, "mod": 10, "neg": 11, "not": 11,
}  # fmt: skip
_LOGICAL = {"or": 1, "and": 2, "not": 3}
_ASSIGNMENTS = {"set": "=", "sum": "+=", "prod": "*=", "max": "max=", "min": "min="}
_MAX_SUM_CHARACTERS = 1000  # a sum is wrapped, a few terms to a line, so it may be long

Text = tuple[str, int]  # with the precedence of its outermost operator


class Printer:
    """Prints expressions under `roots`. Long or shared parts get names, listed in `bindings`."""

    max_inline_characters = 160  # past which a subexpression gets a name
    min_named_characters = 24  # below which one that is used twice is written out

    def __init__(self, roots: Sequence[Node], tensors: TensorNames | None = None) -> None:
        self.tensors = tensors or TensorNames()
        self.variables = Names(outer=self.tensors)
        self.bindings: list[tuple[str, str]] = []
        self._texts: dict[Node, Text] = {}
        nodes = walk(roots)
        self._uses = Counter([*roots, *(arg for n in nodes for arg in dict.fromkeys(n.args))])
        self._wrappable = {*roots, *(n.args[0] for n in nodes if n.op in ("add", "sub", "exact"))}
        self._wrappable |= {n.args[1] for n in nodes if n.op == "select" and n in roots}

    def __call__(self, root: Node, context: int = _BRANCH) -> str:
        for node in walk([root], lambda n: n not in self._texts):
            if node not in self._texts:
                self._texts[node] = self._named(node, self._spell(node))
        text, precedence = self._texts[root]
        return text if precedence >= context else self.parenthesised(text)

    def _named(self, node: Node, text: Text) -> Text:
        length, uses = len(text[0]), self._uses[node]
        is_frequent = uses > 2 and dtypes.is_float(node.dtype)
        is_shared = uses > 1 and length * (1 + is_frequent) >= self.min_named_characters
        most = _MAX_SUM_CHARACTERS if node in self._wrappable else self.max_inline_characters
        if not node.args or (length <= most and (not is_shared or node.op == "load")):
            return text
        self.tensors.bindings += 1
        name = self.binding_name(self.tensors.bindings)
        self.bindings.append((name, text[0]))
        return name, ATOM

    def binding_name(self, number: int) -> str:
        return self.variables(object(), f"_{number}")

    def parenthesised(self, text: str) -> str:
        return f"({text})"

    def symbol(self, symbol: str) -> str:
        return symbol

    def call(self, function: str, arguments: Sequence[str]) -> str:
        return f"{function}({', '.join(arguments)})"

    def power(self, base: Node, exponent: str) -> Text:
        return f"{self(base, ATOM)}**{exponent}", PRECEDENCE["neg"]

    def position(self, index: Node) -> str:
        """Every index is widened to int64, so that goes unsaid."""
        is_widened = index.op == "cast" and index.args[0].dtype in dtypes.INTEGERS
        return self(index.args[0] if is_widened and self._uses[index] < 2 else index)

    def element(self, tensor: Tensor, index: Sequence[Node]) -> str:
        name = self.tensors.tensor(tensor)
        return f"{name}[{', '.join(map(self.position, index))}]" if index else name

    def bounds(self, axis: Node) -> str:
        lo, hi = axis.args
        start = "" if is_const(lo, 0) else f"{self(lo, 5)} {self.symbol('<=')} "
        return f"{start}{self(axis)} < {self(hi, 5)}"

    def loops(self, axes: Sequence[Node], guard: Node = TRUE) -> str:
        text = f" for {', '.join(map(self.bounds, axes))}" if axes else ""
        return text if guard is TRUE else f"{text} if {self(guard, 1)}"

    def _spell(self, node: Node) -> Text:
        op, args = "mul" if node.op == "mulz" else node.op, node.args
        if op == "const":
            text = str(np.float32(node.data) if node.dtype == "float32" else node.data)
            return text, PRECEDENCE["neg"] if text.startswith("-") else ATOM
        if op == "size":
            return size_name(node.data), ATOM
        if op == "var":
            return self.variables(node.data, node.data.name), ATOM
        if op == "load":
            return self.element(node.data, args), ATOM
        if op == "reduce":
            return self._reduction(Reduction.of(node)), ATOM
        if op == "exact":
            return self._texts[args[0]]
        if op == "fma":
            return f"{self(args[0], 10)} * {self(args[1], 11)} + {self(args[2], 10)}", 9
        if op == "select":
            return f"{self(args[1], 1)} if {self(args[0], 1)} else {self(args[2])}", _BRANCH
        if op == "mul" and (power := _as_power(node)):
            return self.power(*power)
        if op == "and" and node.dtype == "bool" and (between := self._between(node)):
            return between
        logical = node.dtype == "bool" and op in _LOGICAL
        if op in PRECEDENCE:
            level = _LOGICAL[op] if logical else PRECEDENCE[op]
            symbol = op if logical else str(PRIMITIVES[op].symbol)
            if len(args) == 1:
                return self.symbol(symbol + " " * logical) + self(args[0], level), level
            if op in ("lt", "le"):
                symbol, args = _as_written(symbol, args)
            if op == "add" and _is_negated(args[1]) and (right := self(args[1], 10))[0] == "-":
                return f"{self(args[0], level)} - {right[1:]}", level
            left = level + (level == PRECEDENCE["lt"])
            return f"{self(args[0], left)} {self.symbol(symbol)} {self(args[1], level + 1)}", level
        name = node.dtype if op == "cast" else f"p{node.data}" if op == "parameter" else op
        return self.call(name, list(map(self, args))), ATOM

    def _between(self, both: Node) -> Text | None:
        """`i >= 1 and i < 9` as `1 <= i < 9`, also at the end of a longer conjunction."""
        left, upper = both.args
        *others, lower = left.args if left.op == "and" else (left,)
        if {lower.op, upper.op} - {"lt", "le"} or lower.args[1] is not upper.args[0]:
            return None
        if not upper.args[0].free or any(self._texts[n][1] == ATOM for n in (left, lower, upper)):
            return None
        first, second = (self.symbol(str(PRIMITIVES[n.op].symbol)) for n in (lower, upper))
        least, value, most = (self(n, PRECEDENCE["lt"] + 1) for n in (*lower.args, upper.args[1]))
        parts = [self(other, _LOGICAL["and"]) for other in others]
        parts.append(f"{least} {first} {value} {second} {most}")
        return f" {self.symbol('and')} ".join(parts), _LOGICAL["and"]

    def _reduction(self, parts: Reduction) -> str:
        fold = parts.fold
        name = fold.combiner.name if fold.combiner else fold.kind
        body = ", ".join(self(value, 1) for value in parts.values)
        if fold.arity > 1:
            return f"{name}(({body}){self.loops(parts.axes, parts.guard)})[{fold.component}]"
        return f"{name}({body}{self.loops(parts.axes, parts.guard)})"

    def write(self, write: Write, shown_axes: int = 0) -> str:
        target = self.element(write.tensor, write.index)
        implied = write.combine == "set" and set(write.axes) <= set(write.index)
        loops = self.loops(() if implied else write.axes[shown_axes:], write.guard)
        value = self(write.value, 1 if loops else _BRANCH)
        return f"{target} {_ASSIGNMENTS[write.combine]} {value}{'  ' if loops else ''}{loops}"


def _is_negated(term: Node) -> bool:
    """Whether the first of its factors has a minus sign."""
    while term.op in ("mul", "mulz", "div"):
        term = term.args[0]
    return term.op == "neg" or (term.op == "const" and term.data < 0)


def _as_power(product: Node) -> tuple[Node, str] | None:
    left, right = product.args
    if left is right:
        return left, "2"
    return (right, "3") if left.op == "mul" and left.args == (right, right) else None


def _as_written(symbol: str, sides: tuple[Node, ...]) -> tuple[str, tuple[Node, ...]]:
    """`1 <= i` reads better as `i >= 1`, and `i - k >= 0` as `i >= k`."""
    if not sides[0].free and sides[1].free:
        symbol, sides = symbol.replace("<", ">"), sides[::-1]
    left, right = sides
    if left.op == "sub" and left.dtype == "int64" and right.op == "const" and left.args[1].free:
        forms = {(symbol, 0): symbol, ("<", 1): "<=", (">=", 1): ">"}
        if (symbol, right.data) in forms:
            return forms[symbol, right.data], left.args
    return symbol, sides


def show(node: Node) -> str:
    printer = Printer([node])
    text = printer(node)
    bindings = "; ".join(f"{name} = {value}" for name, value in printer.bindings)
    return f"{text} where {bindings}" if bindings else text


def stage_lines(
    stage: Stage, tensors: TensorNames | None = None, columns: int = COLUMNS
) -> list[str]:
    printer = Printer(stage.nodes(), tensors)
    for tensor in (*stage.outputs, *stage.reads):  # an index gives way to them
        printer.tensors.tensor(tensor)
    for axis in stage.time_axes:
        printer(axis)
    if isinstance(stage, RoutineCall):
        results = ", ".join(printer(result) for result in stage.results)
        operands = ", ".join(map(printer, stage.operands))
        lines = [f"{results} = {stage.routine.name}({operands}){printer.loops(stage.axes)}"]
    else:
        lines = _nest_lines(stage, printer)
    lines += [f"    where {name} = {text}" for name, text in printer.bindings]
    return [part for line in lines for part in wrapped(line, columns)]


def _nest_lines(nest: Nest, printer: Printer) -> list[str]:
    if len(nest.writes) == 1 or not nest.shared_loops:
        return [printer.write(write) for write in nest.writes]
    head = f"{printer.loops(nest.shared_loops).strip()}:"
    return [head, *(f"    {printer.write(write, len(nest.shared_loops))}" for write in nest.writes)]


def listing(stages: Sequence[Stage], tensors: TensorNames | None = None) -> list[str]:
    names, lines = tensors or TensorNames(), []
    running: tuple[Clock, ...] = ()
    for stage in stages:
        for depth in range(len(common_prefix([running, stage.clocks])), len(stage.clocks)):
            clock = stage.clocks[depth]
            order = "last to first" if clock.reverse else "first to last"
            order = "until no state changes" if clock.settles else order
            loop = Printer([clock.axis], names).loops([clock.axis]).strip()
            lines.append(f"{'    ' * depth}{loop}, {order}:")
        running = stage.clocks
        indent = "    " * len(running)
        lines += [indent + line for line in stage_lines(stage, names, COLUMNS - len(indent))]
    return lines


def declaration(tensor: Tensor, names: TensorNames) -> str:
    return f"{names.tensor(tensor)}: {tensor.dtype}[{', '.join(map(show, tensor.extents))}]"


def pretty_tensors(outputs: Sequence[Tensor]) -> str:
    names = TensorNames(outputs)
    sources = sorted((t for t in tensors_of(outputs) if not t.stages), key=lambda t: t.serial)
    lines = [line for tensor in sources for line in wrapped(declaration(tensor, names))]
    return "\n".join(lines + listing(stages_of(outputs), names))
