"""Find an element at which a gradient differs from finite differences.

Elements are moved in groups, along random signs, so that any number of them takes few calls. A
group that disagrees is halved until one element is left. That one is tried with smaller steps, in
case a kink lies near, and then against the slopes on either side, in case it sits on one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autodiff.runtime.gradcheck.random_inputs import Array

_STEPS = (1e-4, 1e-6, 1e-8)  # relative to each element
_TOLERANCE = 1e-4  # loose enough for constants that were rounded to float32
_GROUP_TOLERANCE = 1e-6  # tighter, since one wrong element is a small part of a group
_NEGLIGIBLE = 0.01  # of a typical element; errors in smaller ones are held against that much
_ROUNDING = 8 * float(np.finfo("float64").eps)
_NUDGES = (1e-13, 2e-13, 3e-13, 5e-13, 7e-13)  # enough to change roundings, and nothing else
_LEAST_JUMP = 1e-10
_MOST_HALVINGS = 96


class Mismatch(NamedTuple):
    position: int  # in the flattened input
    derived: float
    numerical: float


class Differences:
    """Finite differences of `head @ function()`, where `function` reads `x`, a flat array."""

    def __init__(
        self,
        function: Callable[[], Array],
        head: Array,
        x: Array,
        gradient: Array,
        rng: np.random.Generator,
    ) -> None:
        self._function, self._head, self._x, self._gradient = function, head, x, gradient
        self._centre = function()
        # Each element moves by its own size, or by a typical one if it is near 0.
        reach = np.maximum(np.abs(x), 0.1 * _typical(x) or 1.0)
        self._direction = np.where(np.isfinite(x), reach, 0) * rng.choice([-1.0, 1.0], x.size)
        self._floor = _NEGLIGIBLE * _typical(gradient)
        self._noise = _ROUNDING * np.abs(self._centre)

    def worst_mismatch(self, groups: int, slack: Array | None = None) -> Mismatch | None:
        """Cover every element with at most `groups` groups. Each may be off by its `slack`."""
        self._slack = np.zeros_like(self._x) if slack is None else slack
        every = np.flatnonzero(self._direction)
        if not (is_finite := np.isfinite(self._gradient[every])).all():
            return self._mismatch(int(every[is_finite.argmin()]))
        count = min(groups, len(every))
        suspects = self._disagreeing([every[first::count] for first in range(count)])
        if suspects:
            self._allow_for_cancellation()
        halvings = 0
        while suspects:
            group = suspects.pop()
            if len(group) == 1 and self._error(group) and not self._lies_between_sides(group):
                return self._mismatch(group[0])
            if len(group) > 1 and halvings < _MOST_HALVINGS:
                halvings += 1
                suspects += self._disagreeing(np.array_split(group, 2))
        return None

    def _disagreeing(self, groups: list[Array]) -> list[Array]:
        """Those that disagree, the worst last."""
        errors = [self._error(group) / np.abs(self._direction[group]).mean() for group in groups]
        return [groups[k] for k in np.argsort(errors) if errors[k] != 0]

    def _at(self, group: Array, step: float) -> Array:
        saved = self._x[group]
        self._x[group] = saved + step * self._direction[group]
        try:
            return self._function()
        finally:
            self._x[group] = saved

    def _slopes(self, group: Array, start: float, end: float) -> tuple[Array, float]:
        """The part of each output in the slope, and how much of their sum may be rounding."""
        before, after = self._at(group, start), self._at(group, end)
        moved = np.flatnonzero(before != after)
        slopes = np.zeros_like(after)
        slopes[moved] = self._head[moved] * (after[moved] - before[moved]) / (end - start)
        return slopes, float(np.linalg.norm(self._head[moved] * self._noise[moved])) / (end - start)

    def _allow_for_cancellation(self) -> None:
        """Measure the noise of outputs that are small differences of large numbers."""
        every = np.arange(self._x.size)
        for nudge in _NUDGES:
            bends = np.abs(self._at(every, nudge) + self._at(every, -nudge) - 2 * self._centre)
            self._noise = np.fmax(self._noise, np.where(bends < _LEAST_JUMP, 4 * bends, 0))

    def _tolerance(self, group: Array, numerical: float) -> float:
        sizes = np.maximum(np.abs(self._gradient[group]), self._floor) * self._direction[group]
        relative = _TOLERANCE if len(group) == 1 else _GROUP_TOLERANCE
        slack = float(np.linalg.norm(self._slack[group] * self._direction[group]))
        return relative * max(float(np.linalg.norm(sizes)), abs(numerical)) + slack

    def _error(self, group: Array) -> float:
        """By how much the gradient along the group misses, or 0 if it agrees at some step."""
        derived = float(self._gradient[group] @ self._direction[group])
        errors: list[float] = []
        noise = 0.0
        for step in _STEPS:
            # A step whose rounding could hide the error that a longer one saw proves nothing.
            if errors and noise / step > 0.1 * errors[-1]:
                break
            slopes, rounding = self._slopes(group, -step, step)
            numerical = float(slopes.sum())
            if not np.isfinite(numerical):
                continue
            noise = max(noise, rounding * step)
            if abs(derived - numerical) <= self._tolerance(group, numerical) + noise / step:
                return 0.0
            errors.append(abs(derived - numerical))
        return min(errors, default=np.inf)

    def _lies_between_sides(self, element: Array) -> bool:
        """At a kink or a jump, any mix of the slopes just before and just after is right."""
        step = _STEPS[1]
        (left, noise), (right, more) = (
            self._slopes(element, at, at + step) for at in (-2 * step, step)
        )
        least, most = float(np.fmin(left, right).sum()), float(np.fmax(left, right).sum())
        derived = float(self._gradient[element] @ self._direction[element])
        slack = self._tolerance(element, 0.0)
        is_kink = most - least > 10 * (noise + more) or np.isnan(left + right).any()
        return bool(is_kink and least - slack <= derived <= most + slack)

    def _mismatch(self, position: int) -> Mismatch:
        slopes, _ = self._slopes(np.array([position]), -_STEPS[0], _STEPS[0])
        numerical = float(slopes.sum() / self._direction[position])
        return Mismatch(int(position), float(self._gradient[position]), numerical)


def _typical(values: Array) -> float:
    finite = np.abs(values[np.isfinite(values)])
    return float(finite.mean()) if finite.size else 0.0
