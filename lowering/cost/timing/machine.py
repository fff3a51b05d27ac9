"""What this machine can do, measured once by micro-benchmarks and kept in the cache."""

from __future__ import annotations

import json
import mmap
import os
import time
import timeit
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import cffi
import numpy as np

import te
from lowering.cost.timing import probes
from lowering.runtime import cache
from lowering.runtime.arrays import LEAST_ALIGNED_BYTES, aligned_empty
from lowering.runtime.compiler import Compiler, compile_library
from lowering.runtime.host import cpu_identity
from lowering.runtime.kernel import build
from lowering.runtime.loader import load_library
from lowering.target import host

WORKING_SET_BYTES = tuple(2**power for power in range(14, 29))
_PATTERNS = ("read", "write", "random")
_SETTING_PREFIXES = ("MALLOC_", "OMP_", "GOMP_")  # of variables that change what is measured
_FORMAT = 1
_CALIBRATION_ROUNDS = 9  # spread over the whole calibration, so that a busy moment spoils no figure
_SAMPLE_SECONDS = 2e-4
_SLOWEST_FORK_SECONDS = 2e-4  # past which threads must have waited for a core


@dataclass(frozen=True)
class Machine:
    """`seconds` has the time of one instruction, or other event, among many on one thread.

    `alone` and `together` are for one thread and for `threads`. They give, for each of
    `WORKING_SET_BYTES`, the seconds to "read" or "write" a byte, and to fetch a "random" line.
    """

    vector_bytes: int
    threads: int
    speedup: float
    seconds: Mapping[str, float]
    alone: Mapping[str, Sequence[float]]
    together: Mapping[str, Sequence[float]]

    def speedup_of(self, threads: float) -> float:
        """Of arithmetic. It is less than the count where threads share a core."""
        share = (min(threads, self.threads) - 1) / max(self.threads - 1, 1)
        return 1 + (self.speedup - 1) * share

    def access_seconds(self, pattern: str, working_set: float, threads: float) -> float:
        """For data that is used again only after `working_set` bytes, over all the threads."""
        where = np.log2(max(working_set, 1)), np.log2(WORKING_SET_BYTES)
        one, every = (float(np.interp(*where, c[pattern])) for c in (self.alone, self.together))
        return max(one / threads, every) if threads > 1 else one

    @property
    def peak_operations(self) -> float:
        """Float32 multiplications and additions in a second, on all the threads."""
        return self.speedup * 2 * (self.vector_bytes // 4) / self.seconds["multiply"]

    def bandwidth(self, working_set: float) -> float:
        """Bytes read in a second, on all the threads."""
        return 1 / self.access_seconds("read", working_set, self.threads)


_machines: dict[str, Machine] = {}


def machine(afresh: bool = False) -> Machine:
    """It takes a few seconds the first time on a machine, and whenever it is measured `afresh`."""
    compiler = Compiler.find().identity()
    if afresh or compiler not in _machines:
        _machines[compiler] = _machine(compiler, afresh)
    return _machines[compiler]


def _machine(compiler: str, afresh: bool) -> Machine:
    width = host().vector_bytes
    table = probes.instruction_probes(width) | probes.memory_probes(width)
    source = probes.source_of(list(table.values()), width)
    library = load_library(
        compile_library(source), f"{probes.SIGNATURE}; int default_threads(void);"
    )
    threads = library.default_threads()
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_SETTING_PREFIXES))
    key = cache.key_of(source, compiler, cpu_identity(), repr((_FORMAT, threads, settings)))
    name = f"{key}.json"
    if not afresh and (stored := cache.read(name)):
        return Machine(**json.loads(stored))
    measured = _Calibration(library.probe, table, threads).machine()
    if measured.seconds["fork"] < _SLOWEST_FORK_SECONDS:
        cache.write(name, json.dumps(asdict(measured)).encode())
    else:
        warnings.warn(
            "The machine was too busy to be measured well, so predicted times may be far off. It "
            "will be measured again by the next process that predicts one.",
            RuntimeWarning,
            stacklevel=1,
        )
    return measured


class _Calibration:
    def __init__(self, probe: Any, table: Mapping[str, probes.Probe], threads: int) -> None:
        self._probe, self._table, self._threads = probe, table, threads
        self._pointer = cffi.FFI().from_buffer
        self._memory = aligned_empty((WORKING_SET_BYTES[-1] // 4,), np.dtype("float32"))
        self._memory.fill(0.5)

    def machine(self) -> Machine:
        width, threads = host().vector_bytes, self._threads
        timers: dict[Any, Callable[[], float]] = {
            name: self._timer(name, self._operands(probe.dtype), 1)
            for name, probe in probes.instruction_probes(width).items()
        }
        timers |= {
            "call": _call_timer(1),
            "wide call": _call_timer(4),
            "fresh result": _fresh_result_seconds,
        }
        timers["fresh scratch"] = self._timer("fresh scratch", self._memory, 1)
        timers["aligned result"] = _aligning_seconds
        timers["fork"] = self._timer("fork", self._memory[:1024], threads)
        for team in dict.fromkeys((1, threads)):
            timers["busy", team] = self._timer("busy", self._memory[:1024], team)
            for size in WORKING_SET_BYTES:
                for pattern in _PATTERNS:
                    part = self._memory[: size // 4]
                    timers[pattern, size, team] = self._timer(pattern, part, team)
        rounds = [[timer() for timer in timers.values()] for _ in range(_CALIBRATION_ROUNDS)]
        best = dict(zip(timers, map(float, np.min(rounds, axis=0)), strict=True))
        seconds = {name: value for name, value in best.items() if isinstance(name, str)}
        speedup = min(max(threads * best["busy", 1] / best["busy", threads], 1), threads)
        curves = (_curves(best, team) for team in (1, threads))
        return Machine(width, threads, speedup, seconds, *curves)

    def _operands(self, dtype: str) -> Any:
        """In the domain of every function, and a fixed point of none."""
        array = aligned_empty((4 * probes.ROW_VECTORS * host().vector_bytes,), np.dtype(dtype))
        array[:] = np.random.default_rng(0).uniform(0.1, 0.9, array.shape)
        return array

    def _timer(self, name: str, array: Any, threads: int) -> Callable[[], float]:
        which, pointer = list(self._table).index(name), self._pointer(array)

        def seconds(repeats: int) -> float:
            start = time.perf_counter()
            self._probe(which, repeats, pointer, array.size, threads)
            return (time.perf_counter() - start) / repeats

        def timer() -> float:
            repeats = 1
            while (each := seconds(repeats)) * repeats < _SAMPLE_SECONDS:
                repeats *= 4
            # The first run brought the array into whichever cache holds it.
            again = range(2 if array.nbytes < WORKING_SET_BYTES[-2] else 0)
            return min([each, *(seconds(repeats) for _ in again)]) / self._table[name].operations

        return timer


def _curves(best: Mapping[Any, float], threads: int) -> dict[str, list[float]]:
    """No cache is faster than a smaller one, and starting threads is counted apart."""
    whole, mixed = (
        np.maximum(times - (best["fork"] if threads > 1 else 0), times / 4) / WORKING_SET_BYTES
        for times in np.array(
            [[best[p, n, threads] for n in WORKING_SET_BYTES] for p in _PATTERNS[:2]]
        )
    )
    curves = {
        "read": whole,
        "write": np.maximum(3 * mixed - 2 * whole, whole),  # that probe reads two bytes for each
        "random": np.array([best["random", size, threads] for size in WORKING_SET_BYTES]),
    }
    least = best["load"] / host().vector_bytes / threads
    return {
        pattern: np.maximum(np.minimum.accumulate(curve[::-1])[::-1], least).tolist()
        for pattern, curve in curves.items()
    }


def _call_timer(results: int) -> Callable[[], float]:
    inputs = [te.placeholder((1,)) for _ in range(results)]
    kernel = build([x + 1 for x in inputs], inputs)
    arrays = [np.ones(1, "float32") for _ in inputs]
    return lambda: min(timeit.repeat(lambda: kernel(*arrays), number=50, repeat=3)) / 50


def _aligning_seconds() -> float:
    shape, dtype = (LEAST_ALIGNED_BYTES,), np.dtype("uint8")
    return min(timeit.repeat(lambda: aligned_empty(shape, dtype), number=50, repeat=3)) / 50


def _fresh_result_seconds() -> float:
    """For each byte. Unlike scratch, a large NumPy array asks for huge pages."""
    start = time.perf_counter()
    np.empty(probes.FRESH_BYTES, "uint8")[:: mmap.PAGESIZE] = 1
    return (time.perf_counter() - start) / probes.FRESH_BYTES
