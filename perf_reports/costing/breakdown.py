"""An operator's counts and predicted times, for each stage and each fused group."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import lowering
from lowering import PerformanceEstimate
from lowering.cost.display import number, prominent, with_sites
from lowering.cost.estimate import cell, folded
from lowering.cost.performance import time_by_stage
from lowering.cost.timing.model import StageTime
from lowering.cost.work import Work
from perf_reports.benchmark.measuring import call_times
from perf_reports.costing.subject import Subject

FORMAT = 1
LINES = (*Work._fields, "peak_bytes")
_COUNTS = {
    "iterations": "iterations",
    "multiplications": "multiplies",
    "memory": "memory",
    "additions": "additions",
    "transcendentals": "transcend.",
}
_BYTES = {"bytes_moved": "moved", "peak_bytes": "peak"}
HEADINGS = ["stage", *_COUNTS.values(), *_BYTES.values(), "ops/byte", "time", "share", "bound"]


class StageRow(NamedTuple):
    """A stage, or a group with its `members`."""

    counts: PerformanceEstimate
    times: list[StageTime]
    members: tuple["StageRow", ...] = ()

    @property
    def seconds(self) -> float:
        return sum(time.seconds for time in self.times)

    @property
    def bound(self) -> str:
        memory = sum(time.seconds for time in self.times if time.bound == "memory")
        return "memory" if 2 * memory > self.seconds else "compute"

    def as_json(self) -> dict[str, Any]:
        figures = counts_as_json(self.counts) | {"seconds": self.seconds, "bound": self.bound}
        members = {"stages": [row.as_json() for row in self.members]} if self.members else {}
        return {"name": self.counts.name, "site": self.counts.site, **figures, **members}


def counts_as_json(counts: PerformanceEstimate) -> dict[str, Any]:
    """A formula becomes its text."""
    figures = {line: getattr(counts, line) for line in (*LINES, "arithmetic_intensity")}
    plain = {line: x if isinstance(x, int | float) else str(x) for line, x in figures.items()}
    return plain | {"upper_bounds": sorted(counts.upper_bounds)}


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:,.2f} {unit}"


@dataclass
class Breakdown:
    """`measured` is the least time of repeated calls, once `measure` has run."""

    subject: Subject
    sizes: Mapping[str, int]
    measured: float | None = None

    def __post_init__(self) -> None:
        program = self.subject.program
        self.prediction = time_by_stage(program, self.sizes)
        counts = lowering.estimate_performance(program, self.sizes)
        times, self.groups = iter(self.prediction.stages), []
        for group in counts.groups:
            members = tuple(StageRow(stage, [next(times)]) for stage in group.stages)
            self.groups.append(StageRow(group, [row.times[0] for row in members], members))
        self.stages = [row for group in self.groups for row in group.members]
        self.total = StageRow(counts, self.prediction.stages)

    def measure(self, seconds: float) -> None:
        kernel = lowering.Kernel(self.subject.program, single=False, optimize=True)
        call = functools.partial(kernel, sizes=self.sizes if kernel.program.sizes else None)
        arrays = self.subject.arrays(call)
        self.measured = min(call_times(functools.partial(call, *arrays), seconds))

    @functools.cached_property
    def as_written(self) -> dict[str, PerformanceEstimate]:
        """The counts before scheduling, as formulas in any symbolic sizes."""
        derived = self.subject.derived
        parts = {"forward": derived.outputs, "gradient": derived.gradients}
        return {name: lowering.estimate_performance(ts) for name, ts in parts.items() if ts}

    @property
    def at_sizes(self) -> str:
        return "".join(f", {name}={value}" for name, value in self.sizes.items())

    @property
    def costliest(self) -> StageRow | None:
        return max(self.stages, key=lambda row: row.seconds, default=None)

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Headings and rows. Stages that take under 1% of the time share a row."""
        running = [row for row in self.stages if row.seconds]
        kept = {id(running[at]) for at in prominent([row.seconds for row in running])}
        rows: list[tuple[list[str], str]] = []
        for group in self.groups:
            shown, is_fused = [r for r in group.members if id(r) in kept], len(group.members) > 1
            if shown and is_fused:
                rows.append((self._cells(group.counts.name, group, group.seconds), ""))
            for row in shown:
                name = f"- {row.counts.name}" if is_fused else row.counts.name
                rows.append((self._cells(name, row, row.seconds), row.counts.site))
        if rest := [row for row in running if id(row) not in kept]:
            peak = max(row.counts.peak_bytes for row in rest)
            counts = replace(folded([row.counts for row in rest]), peak_bytes=peak)
            row = StageRow(counts, [time for row in rest for time in row.times])
            rows.append((self._cells(f"{len(rest):,} others", row, row.seconds), ""))
        blanks = [""] * (len(_COUNTS) + len(_BYTES) + 1)
        rows.append(
            (["call overhead", *blanks, *self._time_cells(self.prediction.overhead), ""], "")
        )
        rows.append((self._cells("total", self.total, self.prediction.seconds), ""))
        return with_sites(HEADINGS, *zip(*rows, strict=True))

    def _cells(self, name: str, row: StageRow, seconds: float) -> list[str]:
        from rich.filesize import decimal

        counts = [cell(row.counts, line) for line in _COUNTS]
        counts += [cell(row.counts, line, decimal) for line in _BYTES]
        intensity = number(row.counts.arithmetic_intensity)
        return [name, *counts, intensity, *self._time_cells(seconds), row.bound]

    def _time_cells(self, seconds: float) -> list[str]:
        return [duration(seconds), f"{seconds / self.prediction.seconds:.0%}"]

    def remarks(self) -> list[str]:
        prediction = self.prediction
        threads = max((stage.threads for stage in prediction.stages), default=1)
        lines = [
            f"Predicted time: {duration(prediction.seconds)} on {threads} "
            f"{'thread' if threads == 1 else 'threads'}."
        ]
        if self.measured is not None:
            lines.append(f"Measured time: {duration(self.measured)}.")
        costliest = self.costliest
        if costliest is None or costliest.seconds < prediction.overhead:
            lines.append("No stage takes as long as the overhead of the call.")
        else:
            site = costliest.counts.site and f" ({costliest.counts.site})"
            share = costliest.seconds / prediction.seconds
            lines.append(
                f"Stage {costliest.counts.name}{site} dominates, with {share:.0%} of the time. "
                f"It is {costliest.bound}-bound."
            )
        if any(row.counts.upper_bounds for row in self.stages):
            lines.append("<= marks an upper bound.")
        return lines

    def written_lines(self) -> list[str]:
        lines = [
            f"{name}: " + ", ".join(f"{line} {cell(counts, line)}" for line in LINES[:3])
            for name, counts in self.as_written.items()
        ]
        if "gradient" in self.as_written:
            forward, gradient = self.as_written.values()
            lines.append(f"gradient / forward: {number(gradient.ratio_to(forward))}")
        return lines

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "operator": self.subject.case.name,
            "inputs": self.subject.inputs,
            "sizes": dict(self.sizes),
            "predicted_seconds": self.prediction.seconds,
            "measured_seconds": self.measured,
            "overhead_seconds": self.prediction.overhead,
            "dominant_stage": self.costliest and self.costliest.counts.name,
            "total": counts_as_json(self.total.counts) | {"bound": self.total.bound},
            "groups": [group.as_json() for group in self.groups],
            "as_written": {name: counts_as_json(part) for name, part in self.as_written.items()},
        }
