"""Users' text as C identifiers and comments, and dtypes as C types."""

import re

_KEYWORDS = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else
    enum extern false float for goto if inline int long nullptr register restrict return short
    signed sizeof static static_assert struct switch thread_local true typedef typeof typeof_unqual
    union unsigned void volatile while
    linux unix i386 errno stdin stdout stderr done held buffers sizes threads fault status
    main tegrad_kernel
"""
_RESERVED = frozenset(_KEYWORDS.split())
_RESERVED_START = re.compile(r"tg_|omp_|\d|$")
_TYPE_OR_MACRO = re.compile(r"[fiu]\d+x\d+|u?int\d+_t|[A-Z][A-Z0-9_]{2,}")
_MAX_NAME_CHARACTERS = 40
_MAX_COMMENT_LINES = 24

_NAMES = {"float16": "f16", "bool": "b8"}
_STORED_TYPES = {"float16": "uint16_t", "float32": "float", "float64": "double", "bool": "uint8_t"}


def identifier(wish: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "_", wish[:_MAX_NAME_CHARACTERS]).strip("_")
    if _RESERVED_START.match(name):
        return f"v{name}"
    return f"{name}_" if name in _RESERVED or _TYPE_OR_MACRO.fullmatch(name) else name


def comment(lines: tuple[str, ...]) -> str:
    shown = (*lines[:_MAX_COMMENT_LINES], "...") if len(lines) > _MAX_COMMENT_LINES else lines
    escaped = (line.encode("unicode_escape").decode() for line in shown)
    safe = [re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", line) for line in escaped]
    return "/* " + "\n * ".join(safe) + " */"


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
