"""The record of what was done to `autodiff.tensor` values, and the sweep back through it.

A step refers to the tensors that it made only weakly. A gradient that no living tensor could show
is not computed, and the steps that lead only to such are dropped, so `w = w - rate * w.grad` in a
loop keeps no history.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.runtime.eager.branches import Adjoint, RecordedCall
from lowering.runtime.arrays import Array

_next_serial = itertools.count().__next__


class Step:
    """One call, or with no call the making of a leaf. A source is None if it takes no gradient."""

    def __init__(
        self, call: RecordedCall | None = None, sources: Sequence[Slot | None] = ()
    ) -> None:
        self.call, self.sources, self.serial = call, list(sources), _next_serial()
        self.owners: list[weakref.ref[Any]] = []

    def add_output(self, owner: Any) -> Slot:
        self.owners.append(weakref.ref(owner))
        return Slot(self, len(self.owners) - 1)

    def forget_unseen(self) -> None:
        """Drop the sources that nothing can show. The steps before must have done so already."""
        self.sources = [slot if slot and slot.is_seen() else None for slot in self.sources]
        if not any(self.sources):
            self.call = None


class Slot(NamedTuple):
    step: Step
    place: int

    def owner(self) -> Any:
        return self.step.owners[self.place]()

    def is_seen(self) -> bool:
        return self.step.call is not None or self.owner() is not None


def gradients(root: Slot, head: Array) -> list[tuple[Any, Array | None]]:
    """Each living tensor that `root` depends on, with its gradient, or None for zeros."""
    steps, reached = _history(root)
    for step in steps:
        step.forget_unseen()
    owners = {slot: owner for slot in reached if (owner := slot.owner()) is not None}
    try:
        found = _sweep(steps, {root: Adjoint(head)}, owners, with_masks=False)
    except _NotFiniteError:
        found = _sweep(steps, {root: Adjoint(head)}, owners, with_masks=True)
    return [(owner, found.get(slot)) for slot, owner in owners.items()]


class _NotFiniteError(Exception):
    """The cause may lie in a branch that was not taken, which only masks can tell."""


def _sweep(
    steps: Sequence[Step], totals: dict[Slot, Adjoint], shown: Collection[Slot], with_masks: bool
) -> dict[Slot, Array]:
    found = {}
    for step in reversed(steps):
        slots = [Slot(step, place) for place in range(len(step.owners))]
        heads = [totals.pop(slot, None) for slot in slots]
        for slot, head in zip(slots, heads, strict=True):
            if head is not None and slot in shown:
                found[slot] = head.values
        if step.call is None:
            continue
        pull = step.call.pull_taken if with_masks else step.call.pull
        parts = pull(heads, tuple(source is not None for source in step.sources))
        for source, part in zip(step.sources, parts, strict=True):
            if source is None or part is None:
                continue
            if not with_masks and not np.isfinite(part.values).all():
                raise _NotFiniteError
            totals[source] = part.plus(totals[source]) if source in totals else part
    return found


def _history(root: Slot) -> tuple[list[Step], set[Slot]]:
    queue, reached = [root], {root}
    for slot in queue:
        for source in slot.step.sources:
            if source is not None and source not in reached:
                reached.add(source)
                queue.append(source)
    return sorted({slot.step for slot in queue}, key=lambda step: step.serial), reached
