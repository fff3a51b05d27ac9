"""Find the layers or steps that a program repeats, so that one kernel can serve them all.

    embed (norm product gelu product add) x 12 norm product
is cut into
    embed | norm product gelu product add | ... | norm product gelu product add | norm product
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autodiff.runtime.frameworks.torch.graph import Call, Value, signature
from autodiff.runtime.frameworks.torch.symbols import example

PRODUCTS = frozenset(
    f"aten.{name}"
    for name in (
        *("mm", "addmm", "bmm", "baddbmm", "convolution"),
        "_scaled_dot_product_flash_attention_for_cpu",
    )
)
_LONGEST_PERIOD_CALLS = 1024


class _Limits(NamedTuple):
    """In calls. A run up to `whole` is not cut, and a longer one into parts of at least `part`."""

    whole: int
    part: int


# Little fuses across a product. An unrolled stencil or window gains most from one kernel.
_LAYERS, _STEPS = _Limits(whole=16, part=6), _Limits(whole=256, part=32)


class _Run(NamedTuple):
    start: int
    end: int
    period: int


def first_of_each_part(calls: Sequence[Call]) -> set[Call]:
    """The calls before which to cut. Views and fills should be left out of `calls`."""
    numbers: dict[str, int] = {}
    tokens = np.array([numbers.setdefault(signature(call), len(numbers)) for call in calls])
    crossing, cuts = _crossing_bytes(calls), []
    pending = [(0, len(calls))]
    while pending:
        low, high = pending.pop()
        if high - low <= _LAYERS.whole or not (run := _longest_run(tokens[low:high])):
            continue
        start, end = low + run.start, low + run.end
        has_product = any(call.name in PRODUCTS for call in calls[start : start + run.period])
        limits = _LAYERS if has_product else _STEPS
        if end - start > limits.whole:
            step = math.ceil(limits.part / run.period) * run.period
            starts = range(start, start + (end - start) % run.period + 1)
            start = min(starts, key=lambda first: crossing[first + run.period])
            end -= (end - start) % run.period
            cuts += [*range(start, end, step), end]
        pending += [(low, start), (end, high)]
    return {calls[cut] for cut in cuts if cut < len(calls)}


def _longest_run(tokens: np.ndarray) -> _Run | None:
    """The stretch in which most tokens are repeats of those one period before."""
    best, most = None, 0
    for period in range(1, min(len(tokens) // 2, _LONGEST_PERIOD_CALLS) + 1):
        breaks = np.flatnonzero(np.r_[True, tokens[period:] != tokens[:-period], True])
        place = int(np.diff(breaks).argmax())
        length = int(breaks[place + 1] - breaks[place]) - 1
        if (repeats := length // period * period) > most:
            best, most = (
                _Run(int(breaks[place]), int(breaks[place]) + length + period, period),
                repeats,
            )
    return best


def _crossing_bytes(calls: Sequence[Call]) -> np.ndarray:
    """For a cut before each call, and after the last, the bytes that would pass over it."""
    made = {value: place for place, call in enumerate(calls) for value in call.values}
    last = {x.base: place for place, call in enumerate(calls) for x in call.operands}
    changes = np.zeros(len(calls) + 1)
    for value in made.keys() & last.keys():
        size = elements(value) * value.dtype.itemsize
        changes[made[value] + 1] += size
        changes[last[value] + 1] -= size
    return changes.cumsum()


def elements(value: Value) -> int:
    return int(math.prod(map(example, value.shape)))
