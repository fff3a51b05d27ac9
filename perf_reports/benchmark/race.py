"""Run the jobs of the benchmark, each in a new process, and compare their results."""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lowering.cost.timing.machine import Machine
from lowering.runtime.arrays import Array
from perf_reports.benchmark.jobs import Figures, Job
from perf_reports.benchmark.systems import SYSTEMS
from perf_reports.benchmark.workload import Workload

TOLERANCE = 1e-3  # relative L2 error, for the output and for each gradient
_REFERENCES = ("eager", "jax", "compile")
# Otherwise page faults decide the race.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}
# `python -m` would import te before any clock could start.
_PROGRAM = """
import time, numpy
start = time.perf_counter()
from perf_reports.benchmark.jobs import main
main(time.perf_counter() - start)
"""


@dataclass
class RaceRow:
    """One workload's figures: those of each system, and the joint kernel's `details`."""

    name: str
    group: str
    systems: dict[str, Figures] = field(default_factory=dict)
    details: Figures = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def is_wrong(self, system: str) -> bool:
        return bool(self.systems[system].get("error", 0) > TOLERANCE)

    def ratio(self, system: str) -> float | None:
        """The fastest peer's time over that of `system`. Only right results count."""
        right = {name: f["seconds"] for name, f in self.systems.items() if not self.is_wrong(name)}
        peers = [seconds for name, seconds in right.items() if SYSTEMS[name].is_peer]
        return float(min(peers) / right[system]) if peers and system in right else None

    @property
    def faults(self) -> list[str]:
        wrong = [
            f"{SYSTEMS[name].title} is WRONG, with an error of {figures['error']:.1e}"
            for name, figures in self.systems.items()
            if self.is_wrong(name)
        ]
        return [f"{self.name}: {fault}" for fault in self.failures + wrong]


@dataclass(frozen=True)
class Race:
    """`announce` is told of each job as it starts."""

    systems: Sequence[str]
    seconds: float
    with_details: bool
    announce: Callable[[str], None]

    def job_count(self, workloads: int) -> int:
        details = self.with_details and "ours" in self.systems
        return workloads * (len(self.systems) + details) + len(self._tiny_systems)

    @property
    def _tiny_systems(self) -> list[str]:
        return [name for name in self.systems if name != "compile" and self.with_details]

    def row(self, workload: Workload) -> RaceRow:
        row, results = RaceRow(workload.name, workload.group), {}
        with tempfile.TemporaryDirectory(prefix="tegrad-bench-") as folder:
            for system in self.systems:
                job = Job("race", system, workload.name, self.seconds, folder)
                if figures := self._run(job, row):
                    row.systems[system] = figures
                    with np.load(job.path(".npz")) as saved:
                        results[system] = list(saved.values())
                if figures and system == "ours" and self.with_details:
                    details = job._replace(kind="details", spelling=figures["spelling"])
                    row.details = self._run(details, row)
        if reference := next((results[name] for name in _REFERENCES if name in results), None):
            for system, arrays in results.items():
                row.systems[system]["error"] = worst_error(arrays, reference)
        return row

    def tiny_row(self) -> RaceRow:
        row = RaceRow("tiny call", "tiny")
        with tempfile.TemporaryDirectory(prefix="tegrad-bench-") as folder:
            for system in self._tiny_systems:
                if figures := self._run(Job("tiny", system, row.name, self.seconds, folder), row):
                    row.systems[system] = figures
        return row

    def _run(self, job: Job, row: RaceRow) -> Figures:
        title = SYSTEMS[job.system].title
        self.announce(f"{row.name}, {title}")
        cache = {"TEGRAD_CACHE_DIR": str(Path(job.folder, f"cache-{job.system}"))}
        # Otherwise a job could time an installed tegrad, and not this one.
        imports = {"PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(
            [sys.executable, "-P", "-c", _PROGRAM, json.dumps(job)],
            env=os.environ | _KEEP_FREED_MEMORY | cache | imports,
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
            row.failures.append(f"{title} failed: {cause}")
            return {}
        return dict(json.loads(job.path(".json").read_text()))


def worst_error(results: Sequence[Array], reference: Sequence[Array]) -> float:
    """NaN, and results that do not line up, count as infinitely wrong."""
    if [a.shape for a in results] != [b.shape for b in reference]:
        return math.inf
    pairs = zip(results, reference, strict=True)
    worst = float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))
    return math.inf if math.isnan(worst) else worst


def roofline(row: RaceRow, machine: Machine) -> Figures:
    """The least time that the arithmetic or the traffic needs, as a share of tegrad's."""
    bounds = {
        "compute": row.details["operations"] / machine.peak_operations,
        "memory": row.details["bytes"] / machine.bandwidth(row.details["bytes"]),
    }
    bound = max(bounds, key=bounds.__getitem__)
    return {"bound": bound, "roofline_share": bounds[bound] / row.systems["ours"]["seconds"]}
