"""Write the headers of csrc/ into the C that includes them, less the branches it cannot take.

    #define TG_LANES 4
    #include "floating.h"           which has   #if TG_LANES == 1 ... #else B #endif
becomes
    #define TG_LANES 4
    B

A condition on the compiler or the CPU stays as it is, so the result is as portable as the headers.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_LOGICAL_LINE = re.compile(r"(?:[^\n\\]|\\.)+", re.DOTALL)
_DIRECTIVE = re.compile(r"#\s*(\w+)\s*(.*)", re.DOTALL)
_DEFINITION = re.compile(r"(\w+)(?:\((\w*)\))?(.*)", re.DOTALL)
_DEFINED = re.compile(r"defined\((\w+)\)")
_MACRO_USE = re.compile(r"\b([A-Za-z_]\w*)(?:\((\w+)\))?")
_OURS = ("TG_", "TEGRAD_", "IS_")  # nothing but csrc/ defines these
# Of these operators, C and Python agree on the meaning and, as csrc/ uses them, on the order.
_ARITHMETIC = re.compile(r"(?:0x[0-9a-f]+|\d+|[()\s]|&&|\|\||[<>=!]=|[<>&|!~])+")


@dataclass
class _Conditional:
    """An `#if` and its branches. One that `is_open` is left to the compiler."""

    is_open: bool = False
    is_taken: bool = False  # whether a branch so far is certain to be
    is_live: bool = False


class _Macros:
    def __init__(self) -> None:
        self._known: dict[str, tuple[str | None, str] | None] = {}  # None is surely undefined
        self._unsure: set[str] = set()

    def note(self, directive: str, text: str, is_certain: bool) -> None:
        found = _DEFINITION.match(text)
        assert found is not None
        name, parameter, body = found.groups()
        self._known[name] = (parameter, body) if directive == "define" else None
        self._unsure = self._unsure - {name} if is_certain else self._unsure | {name}

    def truth(self, condition: str) -> bool | None:
        """None if it depends on what only the compiler knows."""
        text = self._expanded(_DEFINED.sub(self._is_defined, condition))
        if not _ARITHMETIC.fullmatch(text):
            return None
        words = {"&&": " and ", "||": " or ", "!": " not "}
        return bool(eval(re.sub(r"&&|\|\||!(?!=)", lambda m: words[m[0]], text).strip()))

    def _is_defined(self, use: re.Match[str]) -> str:
        name = use[1]
        if name in self._unsure or not name.startswith(_OURS):
            return "?"
        return str(int(self._known.get(name) is not None))

    def _expanded(self, text: str) -> str:
        def value(use: re.Match[str]) -> str:
            macro = self._known.get(use[1])
            if macro is None or use[1] in self._unsure or (macro[0] is None) != (use[2] is None):
                return "?"
            parameter, body = macro
            return self._expanded(re.sub(rf"\b{parameter}\b", use[2], body) if parameter else body)

        return _MACRO_USE.sub(value, text)


def amalgamate(source: str, read_header: Callable[[str], str]) -> str:
    """`source` with no `#include "..."`, and with no comments or blank lines."""
    macros, stack, kept = _Macros(), list[_Conditional](), list[str]()

    def branch(conditional: _Conditional, condition: str) -> None:
        is_reached = all(outer.is_live for outer in stack[:-1]) and not conditional.is_taken
        truth = macros.truth(condition) if is_reached else False
        if truth is None:
            kept.append(f"#{'elif' if conditional.is_open else 'if'} {condition}")
            conditional.is_open = True
        elif truth and conditional.is_open:
            kept.append("#else")
        conditional.is_live = truth is not False
        conditional.is_taken |= bool(truth)

    def take(text: str) -> None:
        for line in _LOGICAL_LINE.findall(_COMMENT.sub("", text)):
            found = _DIRECTIVE.match(line.strip())
            directive, rest = found.groups() if found else ("", "")
            if directive in ("if", "ifdef", "ifndef"):
                stack.append(_Conditional())
                tests = {"if": rest, "ifdef": f"defined({rest})", "ifndef": f"!defined({rest})"}
                branch(stack[-1], tests[directive])
            elif directive in ("elif", "else"):
                branch(stack[-1], rest or "1")
            elif directive == "endif":
                kept.extend(["#endif"] if stack.pop().is_open else [])
            elif not line.strip() or not all(conditional.is_live for conditional in stack):
                continue
            elif directive == "include" and rest.startswith('"'):
                take(read_header(rest.strip('"')))
            else:
                kept.append(line.rstrip())
                if directive in ("define", "undef"):
                    macros.note(directive, rest, not any(c.is_open for c in stack))

    take(source)
    return "\n".join(kept)
