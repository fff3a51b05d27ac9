"""The benchmark's figures as tables, JSON and a chart."""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lowering.cost.timing.machine import WORKING_SET_BYTES, Machine
from perf_reports.benchmark.chart import chart
from perf_reports.benchmark.headline import ALL, Summary, raced_routes, ratio_text, summaries
from perf_reports.benchmark.jobs import WORK_GROWTH_FACTOR
from perf_reports.benchmark.race import RaceRow
from perf_reports.benchmark.systems import SYSTEMS
from perf_reports.common import publishing

FORMAT = 1
_ROUTES = {
    "adapter": "A custom_op is called through PyTorch's autograd.",
    "ours": "The joint kernel is given the head in advance, and computes all in one call.",
}


class Table(NamedTuple):
    title: str
    caption: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class BenchmarkReport:
    systems: Sequence[str]
    rows: Sequence[RaceRow]
    tiny: RaceRow
    machine: Machine | None
    notes: Sequence[str]

    def tables(self) -> list[Table]:
        tables = [self._headline(), self._times(), self._details(), self._memory(), self._tiny()]
        return [table for table in tables if table.rows]

    def write(self, folder: Path) -> None:
        peers = dict.fromkeys(filter(None, (SYSTEMS[name].needs for name in self.systems)))
        setting = {"hardware": publishing.hardware(), "versions": publishing.versions(peers)}
        text = publishing.rendered(
            "benchmark.md", tables=self.tables(), machine=self.machine, notes=self.notes, **setting
        )
        whole: dict[str, Any] = {"format": FORMAT, "headline": self._headline_figures()}
        whole |= {**setting, "notes": self.notes}
        if self.machine:
            whole["peak_operations"] = self.machine.peak_operations
            whole["bandwidth"] = self.machine.bandwidth(WORKING_SET_BYTES[-1])
        whole["tiny_call"] = self.tiny.systems
        whole["rows"] = [
            asdict(row) | {"ratios": {name: row.ratio(name) for name in self._own}}
            for row in self.rows
        ]
        finite = json.loads(json.dumps(whole), parse_constant=lambda _: None)
        (folder / "benchmark.md").write_text(text, encoding="utf-8")
        (folder / "benchmark.json").write_text(json.dumps(finite, indent=1) + "\n")
        chart(self.rows, self.systems).savefig(folder / "benchmark.svg", metadata={"Date": None})

    @property
    def _own(self) -> list[str]:
        return raced_routes(self.systems)

    def _headline_figures(self) -> dict[str, Any] | None:
        if not self._own:
            return None
        by_system = {
            name: {group: own._asdict() for group, own in summaries(self.rows, name).items()}
            for name in self._own
        }
        return {"system": self._own[0], "summaries": by_system}

    def _headline(self) -> Table:
        title = "Speed-up over the fastest peer"
        if not self._own:
            return Table(title, "", [], [])
        first, *others = (summaries(self.rows, name) for name in self._own)
        rows = [
            [
                group,
                str(summary.workloads),
                *(
                    ratio_text(ratio)
                    for own in (first, *others)
                    for ratio in (own[group].geometric_mean, own[group].least)
                ),
                _losses(summary, by_name=group != ALL),
            ]
            for group, summary in first.items()
        ]
        columns = [heading for name in self._own for heading in (_route(name), "Least")]
        headings = ["Group", "Workloads", *columns, f"Below 1.0x, {_route(self._own[0])}"]
        routes = " ".join(_ROUTES[name] for name in self._own)
        return Table(title, f"The geometric mean, and the least. {routes}", headings, rows)

    def _by_system(self, title: str, caption: str, cell: Callable[[RaceRow, str], str]) -> Table:
        rows = [
            [row.name, *(cell(row, name) if name in row.systems else "-" for name in self.systems)]
            for row in self.rows
        ]
        return Table(title, caption, ["Workload", *(SYSTEMS[s].title for s in self.systems)], rows)

    def _times(self) -> Table:
        def cell(row: RaceRow, name: str) -> str:
            time = f"{1e3 * row.systems[name]['seconds']:.2f}"
            return f"{time} WRONG" if row.is_wrong(name) else time

        caption = "Milliseconds. A ratio is the fastest peer's time over tegrad's."
        table = self._by_system("Time per call", caption, cell)
        table.headings.extend(f"Ratio, {_route(name)}" for name in self._own)
        for cells, row in zip(table.rows, self.rows, strict=True):
            cells += [ratio_text(row.ratio(name)) for name in self._own]
        return table

    def _details(self) -> Table:
        detailed = [row for row in self.rows if row.details]
        columns = {
            "Cold, s": [row.systems["ours"]["first_seconds"] for row in detailed],
            "Warm, s": [row.details["warm_seconds"] for row in detailed],
            "Two threads": [row.details["two_thread_speedup"] for row in detailed],
            "Symbolic": [row.details.get("symbolic_slowdown") for row in detailed],
            f"{WORK_GROWTH_FACTOR}x the work": [row.details.get("growth") for row in detailed],
        }
        rows = [
            [
                row.name,
                *(_figure(column[at]) for column in columns.values()),
                f"{row.details['roofline_share']:.0%} ({row.details['bound']})",
            ]
            for at, row in enumerate(detailed)
        ]
        if len(rows) > 1:
            rows.append(["median", *(_figure(_median(c)) for c in columns.values()), ""])
        caption = (
            "From import to the first result, with an empty and a full cache; the speed-up of two "
            "threads over one; the time with a symbolic leading dimension, and with more work, as "
            "a multiple; and the share of the roofline."
        )
        return Table(
            "The joint kernel in detail", caption, ["Workload", *columns, "Roofline"], rows
        )

    def _memory(self) -> Table:
        def cell(row: RaceRow, name: str) -> str:
            peak = row.systems[name]["peak_bytes"]
            return "-" if peak is None else f"{peak / 1e6:.1f}"

        caption = "Megabytes that one call adds to the process, results included."
        return self._by_system("Peak memory", caption, cell)

    def _tiny(self) -> Table:
        rows = [
            [SYSTEMS[name].title, f"{1e6 * figures['seconds']:.1f}"]
            for name, figures in self.tiny.systems.items()
        ]
        caption = "A 2x2 matrix product and its gradients."
        return Table("Call overhead", caption, ["System", "Microseconds"], rows)


def _route(system: str) -> str:
    return SYSTEMS[system].title.removeprefix("tegrad ")


def _losses(summary: Summary, by_name: bool) -> str:
    if by_name:
        items = [f"{name} ({ratio_text(ratio)})" for name, ratio in summary.losses.items()]
        items += [f"{name} (no ratio)" for name in summary.without_ratio]
    else:
        counts = {"named above": summary.losses, "with no ratio": summary.without_ratio}
        items = [f"{len(names)} {what}" for what, names in counts.items() if names]
    return ", ".join(items) or "none"


def _median(column: Sequence[float | None]) -> float | None:
    values = [value for value in column if value is not None]
    return statistics.median(values) if values else None


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
