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
from perf_reports.benchmark.suites.basic.operators import matmul
from perf_reports.benchmark.systems import SYSTEMS
from perf_reports.benchmark.workload import Workload, random_head
from perf_reports.benchmark.workloads import WORKLOADS

Figures = dict[str, Any]

WORK_GROWTH_FACTOR = 10
# Growth is timed from a size that is out of cache, unless a call takes long before it gets there.
_UNCACHED_BYTES, _LONG_CALL_SECONDS = 2**26, 0.015
_DETAIL_TIME_FRACTION = 0.4  # of the time that the race gives to a system
_FEWEST_GROWTH_CALLS = 3  # since one can take seconds
_TINY_WORKLOAD = Workload("tiny", matmul, 2, lambda n: [(n, 2), (2, 2)])


class Job(NamedTuple):
    """`seconds` is how long to time a step for. Results go beside the figures, in `folder`.

    The details are of one `spelling`: that which counted in the race.
    """

    kind: str
    system: str
    workload: str
    seconds: float
    folder: str
    spelling: str = ""

    def path(self, suffix: str) -> Path:
        return Path(self.folder, f"{self.kind}-{self.system}{suffix}")


def _race(job: Job, import_seconds: float) -> Figures:
    workload, system = WORKLOADS[job.workload], SYSTEMS[job.system]
    arrays, runs = workload.arrays(), []
    start = time.perf_counter()
    for spelling, step in system.steps(workload, arrays):
        results = [np.array(result) for result in step()]
        first = time.perf_counter() - start + (0 if system.is_peer else import_seconds)
        figures: Figures = {"spelling": spelling, "first_seconds": first}
        runs.append((figures | {"seconds": median_seconds(step, job.seconds)}, step, results))
        start = time.perf_counter()
    if not runs:
        return {}
    # A peer's users know which spelling is fast, and tegrad's should not have to.
    pick = min if system.is_peer else max
    figures, step, results = pick(runs, key=lambda run: run[0]["seconds"])
    np.savez(job.path(".npz"), *results)
    return figures | {"peak_bytes": peak_bytes(step)}


def _details(job: Job, import_seconds: float) -> Figures:
    """The joint kernel alone, on the cache that the race has filled."""
    workload = WORKLOADS[job.workload].spellings()[job.spelling]
    arrays, seconds = workload.arrays(), job.seconds * _DETAIL_TIME_FRACTION
    start = time.perf_counter() - import_seconds
    kernel = workload.kernel()
    arguments = [*arrays, random_head(kernel.program.inputs[-1].shape)]
    results = kernel(*arguments)
    warm = time.perf_counter() - start

    kernels = [kernel, workload.kernel(), workload.kernel()]
    kernels[1].threads, kernels[2].threads = 1, 2
    if workload.leading:
        kernels.append(workload.kernel(te.var("n")))
    steps = [functools.partial(kernel, *arguments) for kernel in kernels]
    usual, one, two, *symbolic = compared_seconds(steps, seconds, fewest=1)

    counts = lowering.estimate_performance(kernels[1])
    moved = sum(array.nbytes for array in (*arguments, *results))
    figures = {
        "warm_seconds": warm,
        "two_thread_speedup": one / two,
        "operations": counts.multiplications + counts.additions,
        "bytes": moved,
    }
    if not workload.leading:
        return figures
    factor = max(min(math.ceil(_UNCACHED_BYTES / moved), int(_LONG_CALL_SECONDS / usual)), 1)
    growth = _growth(workload, factor * workload.leading, seconds)
    return figures | {
        "symbolic_slowdown": symbolic[0] / usual,
        "growth": growth,
        "growth_from": factor,
    }


def _growth(workload: Workload, leading: int, seconds: float) -> float:
    def timed(n: int) -> float:
        step = functools.partial(workload.kernel(n), *workload.arguments(n))
        return median_seconds(step, seconds, _FEWEST_GROWTH_CALLS)

    small = timed(leading)
    return timed(WORK_GROWTH_FACTOR * leading) / small


def _tiny(job: Job, import_seconds: float) -> Figures:
    _, step = next(SYSTEMS[job.system].steps(_TINY_WORKLOAD, _TINY_WORKLOAD.arrays()))
    step()
    return {"seconds": median_seconds(step, job.seconds * _DETAIL_TIME_FRACTION)}


def main(import_seconds: float) -> None:
    job = Job(*json.loads(sys.argv[1]))
    run = {"race": _race, "details": _details, "tiny": _tiny}[job.kind]
    job.path(".json").write_text(json.dumps(run(job, import_seconds)))
