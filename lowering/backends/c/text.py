"""Users' text as C identifiers and comments, and dtypes as C types."""

import re
from collections.abc import Collection, Hashable, Sequence

from te.core.nodes import Node
from te.ir.naming import Names, TensorNames, size_name
from te.ir.tensor import Tensor
from te.ir.wrapping import COLUMNS

_KEYWORDS = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else
    enum extern false float for goto if inline int long nullptr register restrict return short
    signed sizeof static static_assert struct switch thread_local true typedef typeof typeof_unqual
    union unsigned void volatile while
    and and_eq bitand bitor catch char8_t char16_t char32_t class co_await co_return co_yield compl
    concept const_cast consteval constinit decltype delete dynamic_cast explicit export friend
    mutable namespace new noexcept not not_eq operator or or_eq private protected public
    reinterpret_cast requires static_cast template this throw try typeid typename using virtual
    wchar_t xor xor_eq
"""
_OTHER_RESERVED = """
    linux unix i386 errno stdin stdout stderr done held buffers sizes threads fault status
    main tegrad_kernel I complex imaginary noreturn math_errhandling
"""
KEYWORDS = frozenset(_KEYWORDS.split())  # of C, and of C++, which reads an export's header
_RESERVED = KEYWORDS | set(_OTHER_RESERVED.split())
_RESERVED_START = re.compile(r"tg_|omp_|\d|$")
_TYPE_OR_MACRO = re.compile(r"[fiu]\d+x\d+|u?int\d+_t|[A-Z][A-Z0-9_]{2,}")
_BREAKS = re.compile(r"[][()]|, | (?=[-+*/?:&|]{1,2} )")
_NESTING = {"(": 1, "[": 1, ")": -1, "]": -1}
_MAX_NAME_CHARACTERS = 40

_NAMES = {"float16": "f16", "bfloat16": "bf16", "bool": "b8"}
_STORED_TYPES = {
    **{"float16": "uint16_t", "bfloat16": "uint16_t", "float32": "float", "float64": "double"},
    **{"complex64": "float", "complex128": "double", "bool": "uint8_t"},
}


def identifier(wish: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "_", wish[:_MAX_NAME_CHARACTERS]).strip("_")
    if _RESERVED_START.match(name):
        return f"v{name}"
    return f"{name}_" if name in _RESERVED or _TYPE_OR_MACRO.fullmatch(name) else name


class Identifiers(Names):
    """Those of one function. A tensor has the name that `tensors` gives it, where C allows."""

    def __init__(self, tensors: TensorNames, taken: Collection[str] = ()) -> None:
        super().__init__(taken)
        self._tensors = tensors

    def __call__(self, thing: Hashable, wish: str) -> str:
        if thing not in self._given and isinstance(thing, Tensor):
            wish = identifier(self._tensors.tensor(thing))
        elif thing not in self._given and isinstance(thing, Node):
            wish = identifier(size_name(thing.data))
        elif thing not in self._given:
            self._given[thing] = self._claim(wish, self._tensors)
        return super().__call__(thing, wish)


def folded(line: str) -> str:
    """A line of code within the line length, broken where the fewest brackets are open."""
    if len(line) <= COLUMNS:
        return line
    indent, lines = " " * (min(len(line) - len(line.lstrip()), COLUMNS // 2) + 8), []
    while len(line) > COLUMNS:
        depth, depths = 0, {}
        for token in _BREAKS.finditer(line, 0, COLUMNS + 1):
            depth += _NESTING.get(token[0], 0)
            if token[0] not in _NESTING and token.end() > max(COLUMNS // 2, len(indent) + 8):
                depths[token.end() - 1] = depth
        cut = min(reversed(depths), key=depths.__getitem__, default=line.rfind(" ", 0, COLUMNS))
        if cut <= len(indent):
            break
        lines.append(line[:cut])
        line = indent + line[cut + 1 :]
    return "\n".join([*lines, line])


def comment(lines: Sequence[str]) -> str:
    escaped = (line.encode("unicode_escape").decode() for line in lines)
    safe = [re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", line) for line in escaped]
    return ("/* " + "\n * ".join(safe) + " */").replace(" * \n", " *\n")


def string_literal(text: str) -> str:
    """In UTF-8. An octal escape, unlike a hexadecimal one, ends by itself."""
    signs = map(chr, text.encode(errors="replace"))
    escaped = (s if " " <= s <= "~" and s not in '"?\\' else f"\\{ord(s):03o}" for s in signs)
    return f'"{"".join(escaped)}"'


def tag(dtype: str) -> str:
    """As in the names of csrc/: f32, i64, u8, and b8 for a stored bool."""
    return _NAMES.get(dtype) or dtype[0] + dtype.lstrip("floatuin")


def stored_type(dtype: str) -> str:
    return _STORED_TYPES.get(dtype, f"{dtype}_t")


def vector_tag(dtype: str, lanes: int) -> str:
    """The suffix of functions on values of `dtype`, and for a vector also its type."""
    element = "i32" if dtype == "bool" else tag(dtype)
    return f"{element}x{lanes}" if lanes > 1 else element


def value_type(dtype: str, lanes: int) -> str:
    if lanes > 1:
        return vector_tag(dtype, lanes)
    return "int" if dtype == "bool" else stored_type(dtype)
