r"""A tensor's formula as typeset mathematics, for notebooks.

    y[i] = sum(x[i + k] * w[k] for k < 3)
becomes
    y_{i} &= \sum_{k=0}^{2} x_{i + k} \, w_{k}
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from te.core.nodes import TRUE, Node
from te.core.reductions import Reduction
from te.index.polynomial import Poly
from te.ir.graph import stages_of
from te.ir.naming import TensorNames
from te.ir.printer import ATOM, PRECEDENCE, Printer, Text
from te.ir.stages import Nest, Stage, Write
from te.ir.tensor import Tensor

_MAX_STAGES = 8
_MAX_LINES = 40
_GREEK = """alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi
    chi psi omega"""
_SYMBOLS = {
    "*": r"\,", "//": r"\operatorname{div}", "%": r"\bmod", "==": "=", "!=": r"\ne", "<=": r"\le",
    ">=": r"\ge", "and": r"\land", "or": r"\lor", "not ": r"\text{not } ", "&": r"\mathbin{\&}",
    "|": r"\mid", "^": r"\oplus", "~": r"\sim ", "<<": r"\ll", ">>": r"\gg",
}  # fmt: skip
_AROUND = {
    "abs": r"\left|%s\right|",
    "sqrt": r"\sqrt{%s}",
    "rsqrt": r"\frac{1}{\sqrt{%s}}",
    "floor": r"\left\lfloor %s\right\rfloor",
    "ceil": r"\left\lceil %s\right\rceil",
}
_FOLDS = {"sum": r"\sum", "prod": r"\prod", "max": r"\max", "min": r"\min"}
_CONSTANTS = {"inf": r"\infty", "-inf": r"-\infty", "nan": r"\mathrm{NaN}"}


def _word(name: str, font: str = "mathit") -> str:
    """A name's text never becomes markup."""
    if name in _GREEK.split():
        return f"{{\\{name}}}"
    text = re.sub(r"\W", "?", name).replace("_", r"\_")
    return text if len(text) == 1 and font == "mathit" else f"\\{font}{{{text}}}"


class _Typesetter(Printer):
    max_inline_characters, min_named_characters = 400, 60  # of markup, which is wordy

    def binding_name(self, number: int) -> str:
        return rf"\mathbf{{e}}_{{{number}}}"

    def parenthesised(self, text: str) -> str:
        return rf"\left({text}\right)"

    def symbol(self, symbol: str) -> str:
        return _SYMBOLS.get(symbol, symbol)

    def element(self, tensor: Tensor, index: Sequence[Node]) -> str:
        name = _word(self.tensors.tensor(tensor))
        return name + "_{" + r",\,".join(map(self.position, index)) + "}" if index else name

    def call(self, function: str, arguments: Sequence[str]) -> str:
        if function in _AROUND:
            return _AROUND[function] % arguments[0]
        return _word(function, "operatorname") + self.parenthesised(", ".join(arguments))

    def _spell(self, node: Node) -> Text:
        op, args = node.op, node.args
        if op in ("size", "var"):
            return _word(super()._spell(node)[0]), ATOM
        if op == "const":
            text, precedence = super()._spell(node)
            digits, _, exponent = text.removesuffix(".0").partition("e")
            if exponent and node.dtype != "bool":
                return rf"{digits} \cdot 10^{{{int(exponent)}}}", PRECEDENCE["mul"]
            return _CONSTANTS.get(text, text.removesuffix(".0")), precedence
        if op == "cast" and args[0].dtype == "bool":
            return rf"\left[{self(args[0])}\right]", ATOM
        if op == "cast" and node.dtype.startswith("float"):
            return self._texts[args[0]]
        if op == "div":
            return rf"\frac{{{self(args[0])}}}{{{self(args[1])}}}", PRECEDENCE["neg"]
        if op == "floordiv":
            return _AROUND["floor"] % rf"\frac{{{self(args[0])}}}{{{self(args[1])}}}", ATOM
        if op == "power":
            return self.power(args[0], self(args[1]))
        if op == "select":
            condition, taken, other = map(self, args)
            rows = rf"{taken} & \text{{if }} {condition} \\ {other} & \text{{else}}"
            return rf"\begin{{cases}} {rows} \end{{cases}}", 0
        if op == "reduce":
            return self._reduction(Reduction.of(node)), PRECEDENCE["add"]
        text, precedence = super()._spell(node)
        return re.sub(r"\\, (?=[\d-])", r"\\cdot ", text), precedence

    def power(self, base: Node, exponent: str) -> Text:
        return f"{{{self(base, ATOM)}}}^{{{exponent}}}", PRECEDENCE["neg"]

    def _reduction(self, parts: Reduction) -> str:
        fold = parts.fold
        name = _word(fold.combiner.name if fold.combiner else fold.kind, "operatorname*")
        sign = name if fold.combiner else _FOLDS.get(fold.kind, name)
        body = ", ".join(self(value, PRECEDENCE["mul"]) for value in parts.values)
        return f"{self._limits(sign, parts.axes, parts.guard)} {body}"

    def _limits(self, sign: str, axes: Sequence[Node], guard: Node) -> str:
        signs = []
        for axis in axes:
            below, last = f"{self(axis)}={self(axis.args[0])}", (Poly.of(axis.args[1]) - 1).node()
            if guard is not TRUE and axis is axes[-1]:
                below = rf"\substack{{{below} \\ {self(guard)}}}"
            signs.append(f"{sign}_{{{below}}}^{{{self(last)}}}")
        return " ".join(signs)

    def write(self, write: Write, shown_axes: int = 0) -> str:
        target, value = self.element(write.tensor, write.index), self(write.value)
        sign = "=" if write.combine == "set" else _SIGNS[write.combine]
        implied = write.combine == "set" and set(write.axes) <= set(write.index)
        bounds = [] if implied else [self.bounds(axis) for axis in write.axes]
        bounds += [] if write.guard is TRUE else [self(write.guard)]
        loops = r" \qquad \text{for } " + r",\ ".join(bounds) if bounds else ""
        return f"{target} &{sign} {value}{loops}"


_SIGNS = {
    combine: rf"\mathrel{{{sign}}}="
    for combine, sign in {"sum": "+", "prod": r"\times", "max": r"\max", "min": r"\min"}.items()
}


def _lines(stage: Stage, names: TensorNames) -> list[str]:
    printer = _Typesetter(stage.nodes(), names)
    if isinstance(stage, Nest):
        lines = [printer.write(write) for write in stage.writes]
    else:
        results, operands = (list(map(printer, side)) for side in (stage.results, stage.operands))
        lines = [f"{', '.join(results)} &= {printer.call(stage.routine.name, operands)}"]
    return lines + [rf"\text{{where }} {name} &= {text}" for name, text in printer.bindings]


def typeset(tensor: Tensor) -> str:
    """Its formula, after those of the last few tensors that it is made from, and its type."""
    names, stages = TensorNames([tensor]), stages_of([tensor])
    lines = [line for stage in stages[-_MAX_STAGES:] for line in _lines(stage, names)]
    if len(stages) > _MAX_STAGES or len(lines) > _MAX_LINES:
        lines = [r"&\;\;\vdots", *lines[-_MAX_LINES:]]
    printer = _Typesetter(tensor.extents, names)
    shape = r" \times ".join(printer(extent, PRECEDENCE["mul"]) for extent in tensor.extents)
    kind = _word(tensor.dtype, "mathrm")
    lines.append(rf"{_word(names.tensor(tensor))} &\in {kind}^{{{shape}}}")
    return r"$\displaystyle \begin{aligned} " + r" \\ ".join(lines) + r" \end{aligned}$"
