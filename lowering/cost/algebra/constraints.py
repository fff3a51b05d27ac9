"""Systems of constraints. Each is a formula, called a slack, that must not be negative."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

from lowering.cost.algebra.formula import (
    Formula,
    Monomial,
    by_rank,
    is_nonnegative,
    normal,
    reduced,
)

_MOST_ROWS = 100  # that eliminating one unknown may add, past which a system counts as feasible

Item = TypeVar("Item")
Key = TypeVar("Key")


class TooHard(Exception):
    """No closed form was found within the budget."""


class Budget:
    """A limit on the steps of a search, so that its time has one whatever the input."""

    def __init__(self, steps: int) -> None:
        self._left = steps

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooHard


def tightest(
    slacks: Iterable[Formula], form: Callable[[Formula], Formula] = normal
) -> list[Formula] | None:
    """The constraints without those that one other implies, or None if two contradict."""
    best: dict[frozenset[object], Formula] = {}
    for slack in map(form, slacks):
        if slack.constant is not None:
            if slack.offset < 0:
                return None
            continue
        direction = frozenset(term for term in slack.terms.items() if term[0])
        opposite = best.get(frozenset((monomial, -c) for monomial, c in direction))
        if opposite is not None and opposite.offset + slack.offset < 0:
            return None
        if direction not in best or slack.offset < best[direction].offset:
            best[direction] = slack
    return list(best.values())


@lru_cache(maxsize=4096)
def is_feasible(slacks: tuple[Formula, ...]) -> bool:
    """False only if no integers satisfy them all. This is Fourier-Motzkin elimination."""
    rows = tightest([*slacks, *_definitions(slacks)], reduced)
    while rows:
        signs: dict[Monomial, tuple[list[Formula], list[Formula]]] = {}
        for row in rows:
            for monomial, c in row.terms.items():
                if monomial:
                    signs.setdefault(monomial, ([], []))[c < 0].append(row)
        unknown = min(signs, key=lambda m: len(signs[m][0]) * len(signs[m][1]))
        lows, highs = signs[unknown]
        if len(lows) * len(highs) > _MOST_ROWS:
            return True
        sums = [a * -b.terms[unknown] + b * a.terms[unknown] for a in lows for b in highs]
        rows = tightest([*(row for row in rows if unknown not in row.terms), *sums], reduced)
    return rows is not None


def _definitions(slacks: Sequence[Formula]) -> list[Formula]:
    """What is known of the monomials, which elimination treats as unrelated unknowns."""
    known = []
    for atom in sorted({atom for slack in slacks for atom in slack.all_atoms}, key=by_rank):
        if atom.kind == "floor" and (step := atom.parts[1].constant):
            remainder = atom.parts[0] - Formula.of(atom) * step
            known += [remainder, step - 1 - remainder]
    monomials = dict.fromkeys(m for slack in (*slacks, *known) for m in slack.terms if m)
    return known + [term for m in monomials if is_nonnegative(term := Formula({m: 1}))]


def independent_groups(
    items: Iterable[Item], keys: Callable[[Item], Iterable[Key]]
) -> list[list[Item]]:
    """The items, grouped so that no two groups share a key. Each group keeps their order."""
    groups: list[tuple[set[Key], list[tuple[int, Item]]]] = []
    for numbered in enumerate(items):
        shared, members, apart = set(keys(numbered[1])), [numbered], []
        for group in groups:
            if shared.isdisjoint(group[0]):
                apart.append(group)
            else:
                shared |= group[0]
                members += group[1]
        groups = [*apart, (shared, members)]
    return [[item for _, item in sorted(members, key=lambda m: m[0])] for _, members in groups]
