"""The head of a kernel's C, which asks csrc/ for only what the kernel calls."""

import re
from collections.abc import Collection, Iterable

from te.core.primitives import PRIMITIVES

_MAX_INLINED_MATH_CALLS = 256  # past which the C compiler takes time out of all proportion
_CALL = re.compile(r"\btg_(\w+)_(f32|f64|[iu]\d+)(x\d+)?\(")  # an operation, a type and its lanes
# The other types whose functions an operation needs. csrc/target.h says the same.
_ALSO_NEEDS = {
    **dict.fromkeys(("power", "sin", "cos", "tan"), ("f64",)),
    **dict.fromkeys(
        ("to_half", "from_half", "to_bfloat", "from_bfloat"), ("f16", "f32", "f64", "u32")
    ),
    **{f"to_{kind}{bits}": (f"{kind}{bits}",) for kind in "iu" for bits in (8, 16, 32, 64)},
}


def includes(code: str, widths: Collection[int], calls_routines: bool) -> str:
    calls = _CALL.findall(code)
    lines = []
    primitives = [PRIMITIVES[op] for op, _, _ in calls if op in PRIMITIVES]
    if sum(p.counts_as == "transcendental" for p in primitives) > _MAX_INLINED_MATH_CALLS:
        lines.append("#define TG_CALL_MATH")
    lines += [f"#define TG_SCALAR_TYPES {_types(calls)}", '#include "tegrad.h"']
    if widths:
        lines.insert(-1, f"#define TG_VECTOR_TYPES {_types(call for call in calls if call[2])}")
    for lanes in sorted(widths):
        lines += [f"#define TG_LANES {lanes}", '#include "vector.h"']
    if "tg_interrupted(" in code:
        lines.append('#include "interrupt.h"')
    if calls_routines:
        lines.append('#include "routines.h"')
    return "\n".join(lines)


def vector_widths(head: str) -> set[int]:
    """Those that `includes` was given."""
    return set(map(int, re.findall(r"TG_LANES (\d+)", head)))


def _types(calls: Iterable[tuple[str, str, str]]) -> str:
    tags = {tag for op, own, _ in set(calls) for tag in (own, *_ALSO_NEEDS.get(op, ()))}
    return f"({' | '.join(f'TG_{tag.upper()}' for tag in sorted(tags)) or 0})"
