"""A kernel's C, as one file to read or as several to compile at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lowering.backends.c.text import folded

_MAX_INLINED_FUNCTIONS = 48  # past which inlining takes time out of all proportion
_MIN_MOVED_CHARACTERS = 1_500  # a shorter function may gain from being inlined
# Time to compile, in characters of a nest. A short file takes little longer than its headers.
_MIN_FILE_CHARACTERS = 16_000
_FUNCTION_OVERHEAD_CHARACTERS = 1_500
_COST_PER_ENTRY_CHARACTER = 0.25


class Function(NamedTuple):
    """`head` has no linkage. A leaf calls none of the kernel's other functions."""

    comment: str
    head: str
    body: str
    is_leaf: bool

    @property
    def cost(self) -> int:
        return len(self.body) + _FUNCTION_OVERHEAD_CHARACTERS

    def definition(self, linkage: str) -> str:
        return f"{self.comment}\n{folded(f'{linkage} {self.head} {{')}\n{self.body}\n}}"


class Source(NamedTuple):
    """Each function comes before its callers."""

    includes: str
    functions: Sequence[Function]
    entry: str

    @property
    def _may_inline(self) -> bool:
        return len(self.functions) <= _MAX_INLINED_FUNCTIONS

    def text(self) -> str:
        return self.files(1)[0]

    def files(self, most: int) -> list[str]:
        """At most `most` files of about equal cost. The first has the entry point."""
        homes = self._homes(most)
        linkage = "static" if self._may_inline else "TG_APART"
        files = [[self.includes] for _ in range(1 + max(homes.values(), default=0))]
        for function in self.functions:
            if home := homes.get(function):
                files[0].append(f"TG_SHARED {function.head};")
                files[home].append(function.definition("TG_SHARED"))
            else:
                files[0].append(function.definition(linkage))
        files[0].append(self.entry)
        return ["\n\n".join(parts) for parts in files]

    def _homes(self, most: int) -> dict[Function, int]:
        """The file of each leaf that need not be inlined. Each goes to the cheapest so far."""
        shortest = _MIN_MOVED_CHARACTERS if self._may_inline else 0
        movable = [f for f in self.functions if f.is_leaf and len(f.body) >= shortest]
        total = sum(function.cost for function in self.functions)
        total += int(len(self.entry) * _COST_PER_ENTRY_CHARACTER)
        costs = [0] * max(min(most, total // _MIN_FILE_CHARACTERS), 1)
        costs[0] = total - sum(function.cost for function in movable)
        homes = {}
        for function in sorted(movable, key=lambda function: -function.cost):
            homes[function] = costs.index(min(costs))
            costs[homes[function]] += function.cost
        return homes
