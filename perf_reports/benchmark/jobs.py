"""The measurements that each take a process of their own. A job returns its figures by name."""

import functools
import json
import math
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import lowering
import te
from perf_reports.benchmark.measuring import compared_seconds, median_seconds, peak_bytes
from perf_reports.benchmark.operators import matmul
from perf_reports.benchmark.systems import SYSTEMS
from perf_reports.benchmark.workloads import WORKLOADS, Workload

Figures = dict[str, Any]

WORK_GROWTH_FACTOR = 10
# Growth is timed from a size that is out of cache, unless a call takes long before it gets there.
_UNCACHED_BYTES, _LONG_CALL_SECONDS = 2**26, 0.015
_DETAIL_TIME_FRACTION = 0.4  # of the time that the race gives to a system
_TINY_WORKLOAD = Workload("tiny", matmul, 2, lambda n: [(n, 2), (2, 2)])


class Job(NamedTuple):
    """`seconds` is how long to time a step for. Results go beside the figures, in `folder`."""

    kind: str
    system: str
    workload: str
    seconds: float
    folder: str

    def path(self, suffix: str) -> Path:
        return Path(self.folder, f"{self.kind}-{self.system}{suffix}")


def _race(job: Job, import_seconds: float) -> Figures:
    workload, system = WORKLOADS[job.workload], SYSTEMS[job.system]
    arrays, runs = workload.arrays(), []
    start = time.perf_counter() - (0 if system.is_peer else import_seconds)
    for step in system.steps(workload, arrays):
        results = [np.array(result) for result in step()]
        first = time.perf_counter() - start
        runs.append((median_seconds(step, job.seconds), first, step, results))
        start = time.perf_counter()
    if not runs:
        return {}
    seconds, first, step, results = min(runs, key=lambda run: run[0])
    np.savez(job.path(".npz"), *results)
    return {"seconds": seconds, "first_seconds": first, "peak_bytes": peak_bytes(step)}


def _details(job: Job, import_seconds: float) -> Figures:
    """tegrad alone, on the cache that the race has filled."""
    workload, seconds = WORKLOADS[job.workload], job.seconds * _DETAIL_TIME_FRACTION
    arrays = workload.arrays()
    start = time.perf_counter() - import_seconds
    step = next(SYSTEMS["ours"].steps(workload, arrays))
    results = step()
    warm = time.perf_counter() - start

    arguments = workload.arguments()
    kernels = [workload.kernel(), workload.kernel(), workload.kernel(te.var("n"))]
    kernels[0].threads, kernels[1].threads = 1, 2
    steps = [functools.partial(kernel, *arguments) for kernel in kernels]
    usual, one, two, symbolic = compared_seconds([step, *steps], seconds)

    counts = lowering.estimate_performance(kernels[0])
    moved = sum(array.nbytes for array in (*arguments, *results))
    factor = max(min(math.ceil(_UNCACHED_BYTES / moved), int(_LONG_CALL_SECONDS / usual)), 1)
    small, large = (
        median_seconds(functools.partial(workload.kernel(n), *workload.arguments(n)), seconds)
        for n in (factor * workload.leading, WORK_GROWTH_FACTOR * factor * workload.leading)
    )
    return {
        "warm_seconds": warm,
        "two_thread_speedup": one / two,
        "symbolic_slowdown": symbolic / usual,
        "growth": large / small,
        "growth_from": factor,
        "operations": counts.multiplications + counts.additions,
        "bytes": moved,
    }


def _tiny(job: Job, _: float) -> Figures:
    step = next(SYSTEMS[job.system].steps(_TINY_WORKLOAD, _TINY_WORKLOAD.arrays()))
    step()
    return {"seconds": median_seconds(step, job.seconds * _DETAIL_TIME_FRACTION)}


def main(import_seconds: float) -> None:
    job = Job(*json.loads(sys.argv[1]))
    run = {"race": _race, "details": _details, "tiny": _tiny}[job.kind]
    job.path(".json").write_text(json.dumps(run(job, import_seconds)))
