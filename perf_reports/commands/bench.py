"""Time forward pass and gradient in tegrad, PyTorch and JAX, side by side.

The headline is the speed-up of `autodiff.custom_op`, under PyTorch's autograd, over the fastest
peer. Writes benchmark.md, benchmark.json and benchmark.svg. Exits with status 1 if a system fails,
or if its results differ from PyTorch's. The whole run takes about 15 minutes on two cores.

examples:
    tegrad bench
    tegrad bench matmul fused --systems ours eager --quick
"""

import argparse
import importlib.util
import textwrap
from collections.abc import Sequence
from pathlib import Path

from perf_reports.benchmark.systems import SYSTEMS
from perf_reports.benchmark.workload import Workload
from perf_reports.benchmark.workloads import GROUPS, WORKLOADS
from perf_reports.common.errors import UsageError, printable, suggestion
from perf_reports.common.publishing import print_table, writing_to

_LONGEST_SECONDS = 600
_CAPTION_COLUMNS = 90


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "names",
        metavar="NAME",
        nargs="*",
        default=[],
        help=f"a group ({', '.join(GROUPS)}) or a workload: {', '.join(WORKLOADS)}",
    )
    add(
        "--systems",
        metavar="SYSTEM",
        nargs="+",
        choices=SYSTEMS,
        default=list(SYSTEMS),
        help=", ".join(f"{name} ({system.title})" for name, system in SYSTEMS.items()),
    )
    add("--quick", action="store_true", help="measure only time per call and memory")
    add("--seconds", type=float, default=1, help="how long to time each system for (default: 1)")
    add(
        "--out",
        metavar="DIR",
        type=Path,
        default=Path("perf_reports", "results"),
        help="where to write (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    from lowering.cost.timing.machine import machine
    from perf_reports.benchmark.race import Race, roofline
    from perf_reports.benchmark.report import BenchmarkReport

    workloads, folder = _chosen(arguments.names), arguments.out
    if not 0 < arguments.seconds <= _LONGEST_SECONDS:
        raise UsageError(f"--seconds must be above 0 and at most {_LONGEST_SECONDS}.")
    systems, notes = _installed(arguments.systems)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=1) as progress:
        task = progress.add_task("Starting", completed=-1)
        race = Race(
            systems,
            arguments.seconds,
            not arguments.quick,
            lambda job: progress.update(task, description=job, advance=1),
        )
        progress.update(task, total=race.job_count(len(workloads)))
        rows, tiny = [race.row(workload) for workload in workloads], race.tiny_row()
    limits = machine(afresh=True) if any(row.details for row in rows) else None
    for row in rows:
        row.details |= roofline(row, limits) if limits and row.details else {}
    faults = [printable(fault) for row in (*rows, tiny) for fault in row.faults]
    report = BenchmarkReport(systems, rows, tiny, limits, notes + faults)

    for table in report.tables():
        print(table.title, textwrap.fill(table.caption, _CAPTION_COLUMNS), sep="\n")
        print_table(table.headings, [line for row in table.rows for line in _lines(row)])
        print()
    with writing_to(folder):
        report.write(folder)
    print(*report.notes, f"Wrote {folder / 'benchmark'}.md, .json and .svg.", sep="\n")
    return 1 if faults else 0


def _lines(row: Sequence[str]) -> list[list[str]]:
    """A list in the last cell runs down the page, since a terminal has no room for it across."""
    first, *rest = row[-1].split(", ")
    return [[*row[:-1], first], *([*[""] * (len(row) - 1), item] for item in rest)]


def _chosen(names: Sequence[str]) -> list[Workload]:
    known = [*WORKLOADS, *GROUPS]
    for name in names:
        if name not in known:
            hint = suggestion(name, known) or " See `tegrad bench --help`."
            raise UsageError(f"There is no workload {name!r}.{hint}")
    return [w for w in WORKLOADS.values() if not names or w.name in names or w.group in names]


def _installed(wanted: Sequence[str]) -> tuple[list[str], list[str]]:
    """The systems that can run, and a line on each that cannot."""
    systems, notes = [], []
    for name, system in SYSTEMS.items():
        if name in wanted and system.needs and not importlib.util.find_spec(system.needs):
            notes.append(f"{system.title} is left out, since {system.needs} is not installed.")
        elif name in wanted:
            systems.append(name)
    if not systems:
        raise UsageError(f"{' '.join(notes)} Install it, or choose other --systems.")
    if not any(SYSTEMS[name].is_peer for name in systems):
        notes.append("No peer was run, so no result was checked.")
    return systems, notes
