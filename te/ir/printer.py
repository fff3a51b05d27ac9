"""Index notation for expressions and stages.

dx[j] = sum(g[j - k] * w[k] for max(0, j - 7) <= k < min(3, j + 1))
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from te.core.nodes import TRUE, Node, is_const, walk
from te.core.primitives import PRIMITIVES
from te.core.reductions import Reduction
from te.ir.graph import stages_of, tensors_of
from te.ir.stages import Clock, Nest, RoutineCall, Stage, Write, common_prefix

if TYPE_CHECKING:
    from te.ir.tensor import Tensor

_BRANCH, _ATOM = 0, 12
_PRECEDENCE = {
    "lt": 4, "le": 4, "eq": 4, "ne": 4, "or": 5, "xor": 6, "and": 7, "shl": 8, "shr": 8,
    "add": 9, "sub": 9, "mul": 10, "div": 10, "floordiv": 10, "mod": 10, "neg": 11, "not": 11,
}  # fmt: skip
_LOGICAL = {"or": 1, "and": 2, "not": 3}
_ASSIGNMENTS = {"set": "=", "sum": "+=", "prod": "*=", "max": "max=", "min": "min="}
_MAX_INLINE_CHARACTERS = 160  # characters, past which a subexpression gets a name
_MIN_NAMED_CHARACTERS = 24  # characters, below which even a shared subexpression is written out

Text = tuple[str, int]  # with the precedence of its outermost operator


class Names:
    """Distinct names for distinct things, as near as possible to those that they ask for."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._given: dict[Hashable, str] = {}
        self._taken = set(taken)
        self._suffixes: Counter[str] = Counter()

    def __call__(self, thing: Hashable, wish: str) -> str:
        if thing not in self._given:
            name = wish
            while name in self._taken:
                self._suffixes[wish] += 1
                name = f"{wish}_{self._suffixes[wish]}"
            self._taken.add(name)
            self._given[thing] = name
        return self._given[thing]


class Printer:
    """Prints expressions under `roots`. Long or shared parts get names, listed in `bindings`."""

    def __init__(self, roots: Sequence[Node], tensors: Names | None = None) -> None:
        self.tensors, self.variables = tensors or Names(), Names()
        self.bindings: list[str] = []
        self._texts: dict[Node, Text] = {}
        self._uses = Counter([*roots, *(arg for n in walk(roots) for arg in dict.fromkeys(n.args))])

    def __call__(self, root: Node, context: int = _BRANCH) -> str:
        for node in walk([root], lambda n: n not in self._texts):
            if node not in self._texts:
                self._texts[node] = self._named(node, self._spell(node))
        text, precedence = self._texts[root]
        return text if precedence >= context else f"({text})"

    def _named(self, node: Node, text: Text) -> Text:
        shared = (
            self._uses[node] > 1 and len(text[0]) >= _MIN_NAMED_CHARACTERS and node.op != "load"
        )
        if not node.args or (not shared and len(text[0]) <= _MAX_INLINE_CHARACTERS):
            return text
        name = f"_{len(self.bindings) + 1}"
        self.bindings.append(f"{name} = {text[0]}")
        return name, _ATOM

    def element(self, tensor: Tensor, index: Sequence[Node]) -> str:
        name = self.tensors(tensor, tensor.name)
        return f"{name}[{', '.join(map(self, index))}]" if index else name

    def loops(self, axes: Sequence[Node], guard: Node = TRUE) -> str:
        def bounds(axis: Node) -> str:
            lo, hi = axis.args
            start = "" if is_const(lo, 0) else f"{self(lo, 5)} <= "
            return f"{start}{self(axis)} < {self(hi, 5)}"

        text = f" for {', '.join(map(bounds, axes))}" if axes else ""
        return text if guard is TRUE else f"{text} if {self(guard, 1)}"

    def _spell(self, node: Node) -> Text:
        op, args = "mul" if node.op == "mulz" else node.op, node.args
        if op == "const":
            text = str(np.float32(node.data) if node.dtype == "float32" else node.data)
            return text, _PRECEDENCE["neg"] if text.startswith("-") else _ATOM
        if op == "size":
            return node.data, _ATOM
        if op == "var":
            return self.variables(node.data, node.data.name), _ATOM
        if op == "load":
            return self.element(node.data, args), _ATOM
        if op == "reduce":
            return self._reduction(Reduction.of(node)), _ATOM
        if op == "exact":
            return self._texts[args[0]]
        if op == "fma":
            return f"{self(args[0], 10)} * {self(args[1], 11)} + {self(args[2], 10)}", 9
        if op == "select":
            return f"{self(args[1], 1)} if {self(args[0], 1)} else {self(args[2])}", _BRANCH
        if op == "mul" and args[0] is args[1]:
            return f"{self(args[0], _ATOM)}**2", _PRECEDENCE["neg"]
        logical = node.dtype == "bool" and op in _LOGICAL
        if op in _PRECEDENCE:
            level = _LOGICAL[op] if logical else _PRECEDENCE[op]
            symbol = op if logical else PRIMITIVES[op].symbol
            if len(args) == 1:
                return f"{symbol}{' ' * logical}{self(args[0], level)}", level
            if op in ("lt", "le"):
                symbol, args = _as_written(str(symbol), args)
            left = level + (level == _PRECEDENCE["lt"])
            return f"{self(args[0], left)} {symbol} {self(args[1], level + 1)}", level
        name = node.dtype if op == "cast" else f"p{node.data}" if op == "parameter" else op
        return f"{name}({', '.join(map(self, args))})", _ATOM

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
    return f"{text} where {'; '.join(printer.bindings)}" if printer.bindings else text


def stage_lines(stage: Stage, tensors: Names | None = None) -> list[str]:
    printer = Printer(stage.nodes(), tensors)
    for axis in stage.time_axes:
        printer(axis)
    if isinstance(stage, RoutineCall):
        results = ", ".join(printer(result) for result in stage.results)
        operands = ", ".join(map(printer, stage.operands))
        lines = [f"{results} = {stage.routine.name}({operands}){printer.loops(stage.axes)}"]
    else:
        lines = _nest_lines(stage, printer)
    return lines + [f"    where {binding}" for binding in printer.bindings]


def _nest_lines(nest: Nest, printer: Printer) -> list[str]:
    if len(nest.writes) == 1 or not nest.shared_loops:
        return [printer.write(write) for write in nest.writes]
    head = f"{printer.loops(nest.shared_loops).strip()}:"
    return [head, *(f"    {printer.write(write, len(nest.shared_loops))}" for write in nest.writes)]


def listing(stages: Sequence[Stage], tensors: Names | None = None) -> list[str]:
    names, lines = tensors or Names(), []
    running: tuple[Clock, ...] = ()
    for stage in stages:
        for depth in range(len(common_prefix([running, stage.clocks])), len(stage.clocks)):
            clock = stage.clocks[depth]
            order = "last to first" if clock.reverse else "first to last"
            loop = Printer([clock.axis]).loops([clock.axis]).strip()
            lines.append(f"{'    ' * depth}{loop}, {order}:")
        running = stage.clocks
        lines += ["    " * len(running) + line for line in stage_lines(stage, names)]
    return lines


def declaration(tensor: Tensor, names: Names) -> str:
    return f"{names(tensor, tensor.name)}: {tensor.dtype}[{', '.join(map(show, tensor.extents))}]"


def pretty_tensors(outputs: Sequence[Tensor]) -> str:
    names = Names()
    sources = sorted((t for t in tensors_of(outputs) if not t.stages), key=lambda t: t.serial)
    lines = [declaration(tensor, names) for tensor in sources]
    for tensor in outputs:
        names(tensor, tensor.name)
    return "\n".join(lines + listing(stages_of(outputs), names))
