"""A kernel's C, as one file to read or as several to compile at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_MAX_INLINED_FUNCTIONS = 48  # past which inlining takes time out of all proportion
_MIN_FILE_CHARACTERS = 16_000  # a shorter file takes little longer to compile than its headers
_MIN_MOVED_CHARACTERS = 1_500  # a shorter function may gain from being inlined


class Function(NamedTuple):
    """`head` has no linkage. A leaf calls none of the kernel's other functions."""

    comment: str
    head: str
    body: str
    is_leaf: bool

    def definition(self, linkage: str) -> str:
        return f"{self.comment}\n{linkage} {self.head} {{\n{self.body}\n}}"


class Source(NamedTuple):
    """Each function comes before its callers."""

    includes: str
    functions: Sequence[Function]
    entry: str

    def text(self) -> str:
        return self.files(1)[0]

    def files(self, most: int) -> list[str]:
        """At most `most` files of about equal length. The first has the entry point."""
        homes = self._homes(most)
        linkage = "TG_APART" if len(self.functions) > _MAX_INLINED_FUNCTIONS else "static"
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
        """The file of each long leaf. The longest goes first, to the file that is shortest."""
        movable = [f for f in self.functions if f.is_leaf and len(f.body) >= _MIN_MOVED_CHARACTERS]
        total = len(self.entry) + sum(len(function.body) for function in self.functions)
        lengths = [0] * max(min(most, total // _MIN_FILE_CHARACTERS), 1)
        lengths[0] = total - sum(len(function.body) for function in movable)
        homes = {}
        for function in sorted(movable, key=lambda function: -len(function.body)):
            homes[function] = lengths.index(min(lengths))
            lengths[homes[function]] += len(function.body)
        return homes
