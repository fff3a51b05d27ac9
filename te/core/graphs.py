"""Reachability, in any graph."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)


def reachable(
    starts: Iterable[Vertex], successors: Callable[[Vertex], Iterable[Vertex]]
) -> list[Vertex]:
    """`starts` and all that they lead to, nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for vertex in found:
        for other in successors(vertex):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found
