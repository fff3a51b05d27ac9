"""Break a line of index notation at its loosest operators.

    y[i] = sum(x[i + k] * w[k] for k < 3) + b[i] if i >= 1 else 0.0
becomes, in 46 columns,
    y[i] = sum(x[i + k] * w[k] for k < 3) + b[i]
        if i >= 1 else 0.0
"""

import itertools
import re

COLUMNS = 100
_INDENT = "    "
_DEEPEST_INDENT_COLUMNS = 40
# From the loosest. A line breaks after a comma, and before any other.
_SEPARATORS = (
    ("for",),
    ("if",),
    ("else",),
    (",",),
    ("or",),
    ("and",),
    ("<", "<=", ">", ">=", "==", "!=", "|", "^", "&", "<<", ">>"),
    ("+", "-"),
    ("*", "/", "//", "%"),
)
_LEVELS = {word: level for level, words in enumerate(_SEPARATORS) for word in words}
_TOKEN = re.compile(r"[][()]|,(?= )|(?<= )(?:for|if|else|or|and|[-+*/%<>=!|^&]{1,2})(?= )")


def wrapped(line: str, columns: int = COLUMNS) -> list[str]:
    """Only a name that is longer than a line sticks out."""
    if len(line) <= columns:
        return [line]
    text = line.lstrip(" ")
    indent = line[: len(line) - len(text)]
    return _broken(indent, text, "", indent + _INDENT, columns)


def _broken(head: str, text: str, tail: str, indent: str, columns: int) -> list[str]:
    """`text`, between `head` and `tail`. Its later lines start with `indent`."""
    if len(head) + len(text) + len(tail) <= columns:
        return [head + text + tail]
    deeper = indent + _INDENT if len(indent) < _DEEPEST_INDENT_COLUMNS else indent
    pieces, bracket = _pieces(text)
    if len(pieces) == 1:
        if bracket is None:
            return [head + text + tail]
        start, end = bracket
        head, tail = head + text[:start], text[end:] + tail
        if len(head) > columns // 2:
            return [head, *_broken(indent, text[start:end], tail, indent, columns)]
        return _broken(head, text[start:end], tail, indent, columns)
    lines: list[str] = []
    is_open = False  # whether the last line ends in a whole piece
    for number, piece in enumerate(pieces):
        end_text = tail if number == len(pieces) - 1 else ""
        if is_open and len(lines[-1]) + 1 + len(piece) + len(end_text) <= columns:
            lines[-1] += f" {piece.strip()}{end_text}"
        else:
            more = _broken(indent if number else head, piece.strip(), end_text, deeper, columns)
            lines, is_open = lines + more, len(more) == 1
    return lines


def _pieces(text: str) -> tuple[list[str], tuple[int, int] | None]:
    """The parts between its loosest operators, and the inside of its longest bracket."""
    cuts: dict[int, list[int]] = {}
    brackets, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] in "([":
            depth, start = depth + 1, start if depth else token.end()
        elif token[0] in ")]":
            depth = max(depth - 1, 0)
            brackets += [] if depth or not start else [(start, token.start())]
        elif not depth and token[0] in _LEVELS:
            place = token.end() if token[0] == "," else token.start()
            cuts.setdefault(_LEVELS[token[0]], []).append(place)
    places = [0, *(cuts[min(cuts)] if cuts else ()), len(text)]
    longest = max(brackets, key=lambda span: span[1] - span[0], default=None)
    return [text[a:b].strip() for a, b in itertools.pairwise(places)], longest
