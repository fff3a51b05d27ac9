"""The benchmark's figures as tables, JSON and a chart."""

import json
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lowering.cost.timing.machine import WORKING_SET_BYTES, Machine
from perf_reports.benchmark.jobs import WORK_GROWTH_FACTOR
from perf_reports.benchmark.race import RaceRow, group_ratios
from perf_reports.benchmark.systems import SYSTEMS
from perf_reports.common import publishing

FORMAT = 1
_COLOURS = ("#0b5cad", "#7fb2e5", "#d9822b", "#f0c08a", "#6b6b6b")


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
        tables = [self._times(), self._groups(), self._details(), self._memory(), self._tiny()]
        return [table for table in tables if table.rows]

    def write(self, folder: Path) -> None:
        peers = dict.fromkeys(filter(None, (SYSTEMS[name].needs for name in self.systems)))
        setting = {"hardware": publishing.hardware(), "versions": publishing.versions(peers)}
        text = publishing.rendered(
            "benchmark.md", tables=self.tables(), machine=self.machine, notes=self.notes, **setting
        )
        whole: dict[str, Any] = {"format": FORMAT, **setting, "notes": self.notes}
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
        self._draw(folder / "benchmark.svg")

    @property
    def _own(self) -> list[str]:
        """tegrad's systems, if there is a peer to set them against."""
        own = [name for name in self.systems if not SYSTEMS[name].is_peer]
        return own if len(own) < len(self.systems) else []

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
        table.headings.extend(f"Ratio, {SYSTEMS[name].title}" for name in self._own)
        for cells, row in zip(table.rows, self.rows, strict=True):
            cells += [_figure(row.ratio(name)) for name in self._own]
        return table

    def _groups(self) -> Table:
        rows = [
            [f"{group}, {SYSTEMS[name].title}", *map(_figure, ratios)]
            for name in self._own
            for group, ratios in group_ratios(self.rows, name).items()
        ]
        caption = "Over the workloads of each group that were run."
        return Table("Ratios by group", caption, ["Group", "Geometric mean", "Least"], rows)

    def _details(self) -> Table:
        detailed = [row for row in self.rows if row.details]
        columns = {
            "Cold, s": [row.systems["ours"]["first_seconds"] for row in detailed],
            "Warm, s": [row.details["warm_seconds"] for row in detailed],
            "Two threads": [row.details["two_thread_speedup"] for row in detailed],
            "Symbolic": [row.details["symbolic_slowdown"] for row in detailed],
            f"{WORK_GROWTH_FACTOR}x the work": [row.details["growth"] for row in detailed],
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
            rows.append(["median", *(_figure(statistics.median(c)) for c in columns.values()), ""])
        caption = (
            "From import to the first result, with an empty and a full cache; the speed-up of two "
            "threads over one; the time with a symbolic leading dimension, and with more work, as "
            "a multiple; and the share of the roofline."
        )
        return Table("tegrad in detail", caption, ["Workload", *columns, "Roofline"], rows)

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

    def _draw(self, path: Path) -> None:
        from matplotlib.figure import Figure

        count = len(self.systems)
        figure = Figure((8, 1.4 + len(self.rows) * (count + 1) / 11), layout="constrained")
        axes = figure.subplots()
        for place, name in enumerate(self.systems):
            times = [1e3 * row.systems.get(name, {}).get("seconds", math.nan) for row in self.rows]
            places = [at + (place - (count - 1) / 2) / (count + 1) for at in range(len(times))]
            colour = _COLOURS[list(SYSTEMS).index(name)]
            axes.barh(places, times, 1 / (count + 1), color=colour, label=SYSTEMS[name].title)
        axes.set_yticks(range(len(self.rows)), [row.name for row in self.rows])
        axes.set(
            xlabel="Milliseconds per call (shorter is better)", ylim=(len(self.rows) - 0.5, -0.5)
        )
        if any(row.systems for row in self.rows):
            axes.set_xscale("log")
        figure.legend(loc="outside upper center", ncols=count, frameon=False)
        figure.savefig(path, metadata={"Date": None})


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
