"""The time and the memory that a call takes."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

_FEWEST_CALLS = 5
_COMPARISON_ROUNDS = 8
_RETURN_FREED_MEMORY = {-1: 2**16, -3: 2**16, -4: 2**16}  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, _MAX


def call_times(
    step: Callable[[], object], seconds: float, fewest: int = _FEWEST_CALLS
) -> list[float]:
    times: list[float] = []
    stop = time.perf_counter() + seconds
    while len(times) < fewest or time.perf_counter() < stop:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times


def median_seconds(
    step: Callable[[], object], seconds: float, fewest: int = _FEWEST_CALLS
) -> float:
    return statistics.median(call_times(step, seconds, fewest))


def compared_seconds(
    steps: Sequence[Callable[[], object]], seconds: float, fewest: int = _FEWEST_CALLS
) -> list[float]:
    """The best of several medians for each. They take turns, so that noise favours none."""
    turns = [
        [median_seconds(step, seconds / _COMPARISON_ROUNDS, fewest) for step in steps]
        for _ in range(_COMPARISON_ROUNDS)
    ]
    return [min(times) for times in zip(*turns, strict=True)]


def peak_bytes(step: Callable[[], object]) -> int | None:
    """The most that one call adds to the resident memory. It takes Linux and glibc to tell.

    Later calls are slower, since malloc no longer keeps what is freed.
    """

    def resident(field: str) -> int:
        return 1024 * int(
            re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        )

    try:
        libc = ctypes.CDLL(None)
        for option, value in _RETURN_FREED_MEMORY.items():
            libc.mallopt(option, value)
        step()  # so that the heaps of other threads shrink too
        libc.malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    except (AttributeError, OSError):
        return None
    before = resident("VmRSS")
    results = step()
    peak = resident("VmHWM")
    del results
    return max(peak - before, 0)
