"""The public side of exported C: each function's parameters, the error codes, and the header."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lowering.backends.c import abi
from lowering.backends.c.text import comment, identifier, stored_type
from lowering.ir.loops import Program
from te.core.nodes import Node, size
from te.index.polynomial import Poly
from te.ir.graph import sizes_of
from te.ir.naming import Names, size_name
from te.ir.printer import show
from te.ir.stages import Check
from te.ir.tensor import Tensor
from te.ir.wrapping import COLUMNS

BAD_SIZE, WRONG_CPU, FIRST_CHECK = 2, 3, 4

_NOT_USED = "Not used."
_HOW_STORED = {
    "bool": "a byte each, where any but 0 is true",
    "float16": "the bits of IEEE half precision",
    "bfloat16": "the upper halves of floats",
}


class Parameter(NamedTuple):
    kind: str
    name: str
    about: str


class Interface:
    """`int name(inputs..., outputs..., lengths..., sizes...)`, for a program.

    It refuses sizes at which one of `conditions` is false.
    """

    def __init__(
        self, name: str, about: str, program: Program, conditions: Sequence[Node] = ()
    ) -> None:
        self.name, self.about, self.program, self.conditions = name, about, program, conditions
        found = {*program.sizes, *sizes_of([], [*program.inputs, *program.results])}
        self.names = Names()
        self.sizes = {
            n: self.names(size(n), identifier(size_name(n)))
            for n in sorted(found, key=lambda n: (size_name(n).casefold(), n))
        }
        self.inputs = [self._array(tensor, "const ", "in") for tensor in program.inputs]
        self.results = [self._array(tensor, "", "out") for tensor in program.outputs]
        for tensor, output in zip(program.outputs, list(self.results), strict=True):
            if tensor.length is not None:
                about = f"out  how much of axis 0 of {output.name} is filled"
                length = self.names(object(), f"{output.name}_length")
                self.results.append(Parameter("int64_t *", length, about))

    def _array(self, tensor: Tensor, qualifier: str, direction: str) -> Parameter:
        shape = ", ".join(map(show, tensor.extents))
        note = f": {_HOW_STORED[tensor.dtype]}" if tensor.dtype in _HOW_STORED else ""
        return Parameter(
            f"{qualifier}{stored_type(tensor.dtype)} *",
            self.names(object(), identifier(tensor.name)),
            f"{direction:<3}  {tensor.dtype}[{shape}]{note}",
        )

    def prototype(self) -> str:
        declared = [p.kind + p.name for p in (*self.inputs, *self.results)]
        declared += [f"int64_t {name}" for name in self.sizes.values()]
        return listed(f"int {self.name}(", declared or ["void"], ")")

    def documentation(self) -> str:
        arrays = [*self.inputs, *self.results]
        width = max((len(parameter.name) for parameter in arrays), default=0)
        lines = [*textwrap.wrap(self.about, COLUMNS - 6), ""]
        lines += [f"    {p.name:<{width}}  {p.about}" for p in arrays]
        lines += [f"    {c} is the size {n}" for n, c in self.sizes.items() if size_name(n) != c]
        if self.conditions:
            lines += ["", "The sizes must satisfy:"]
            lines += [f"    {show(condition)}" for condition in self.conditions]
        return comment(lines)


def listed(head: str, items: Iterable[str], tail: str) -> str:
    """`head`, the items with commas between them, and `tail`, within the line length."""
    words = ", ".join(item.replace(" ", "\0") for item in items) + tail
    indent = " " * (len(head) if len(head) < COLUMNS // 2 else 8)
    lines = textwrap.wrap(
        words, COLUMNS - 2, initial_indent=head, subsequent_indent=indent, break_long_words=False
    )
    return "\n".join(lines).replace("\0", " ")


def messages(interfaces: Sequence[Interface], needs: str) -> list[str]:
    """The meaning of each error code. `needs` names the instructions that the code uses."""
    common = {
        0: "No error.",
        abi.OUT_OF_MEMORY: "There is no memory for the intermediate tensors.",
        BAD_SIZE: "A size is negative, too large, or not one that the header allows.",
        WRONG_CPU: f"This CPU lacks {needs}, which the code needs." if needs else _NOT_USED,
    }
    checks = [check for interface in interfaces for check in interface.program.checks]
    return [*(common[code] for code in range(FIRST_CHECK)), *map(_message, checks)]


def _message(check: Check) -> str:
    if check.target == Check.RUN_TIME_SIZE:
        return _NOT_USED
    if check.target == Check.MAX_STEPS:
        return check.access.replace("{}", show((Poly.of(check.extent) - 1).node()))
    if check.target == Check.EXPONENT:
        return "An integer is raised to a negative power."
    return f"{check.access}, which is out of range on axis {check.dimension} of {check.target}."


def header(name: str, interfaces: Sequence[Interface], needs: str) -> str:
    tuning = f"On x86-64 it needs {needs}." if needs else "It runs on any 64-bit CPU."
    codes = [
        line
        for code, text in enumerate(messages(interfaces, needs))
        if text != _NOT_USED
        for line in textwrap.wrap(f"{code:>5}  {text}", COLUMNS - 6, subsequent_indent=" " * 7)
    ]
    introduction = [
        f"Generated by tegrad. {tuning}",
        "",
        f"    cc -O2 -c {name}.c",
        "",
        "Use gcc or clang, and link with -lm. Add -fopenmp for threads, and -Wno-psabi to silence",
        "gcc's note on wide vectors.",
        "",
        "Arrays are dense and in row-major order, and no output may overlap another array.",
        "Functions keep no state, so threads may call them at once. Each returns 0, or an error",
        "code, after which its outputs are unspecified.",
    ]
    parts = [
        f"{comment(introduction)}\n#ifndef TEGRAD_EXPORT_{name}_H\n#define TEGRAD_EXPORT_{name}_H",
        "#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *(f"{each.documentation()}\n{each.prototype()};" for each in interfaces),
        comment(["The message for an error code, as a constant string.", "", *codes])
        + f"\nconst char *{name}_error(int code);",
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(parts)
