"""Check every operator of the library, or of your own file, and write a support report.

Writes support.md, support.html and support.json. Exits with status 1 if a case fails that is not
marked as a known failure, or if a case of the baseline is missing or worse. A file lists cases so:

    from perf_reports import Case, Section

    SECTIONS = [Section("Layers", [Case("swish", swish, [(8, 64)], reference=numpy_swish)])]
"""

import argparse
import contextlib
import os
from pathlib import Path

from perf_reports.common.errors import UsageError, printable
from perf_reports.common.publishing import writing_to
from perf_reports.support.baseline import read_baseline, regressions
from perf_reports.support.listing import entries_of, matches, matching
from perf_reports.support.workers import run_cases
from perf_reports.support.writers import Report, write_report

_MOST_DEFAULT_JOBS = 8
_LONGEST_TIMEOUT_SECONDS = 10**6


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE.py", nargs="?", type=Path, help="your cases (default: te.ops)")
    add("--out", metavar="DIR", type=Path, default=Path(), help="where to write (default: here)")
    add(
        "-k",
        "--filter",
        metavar="NAME",
        action="append",
        default=[],
        help="only cases whose name contains NAME, or matches it with * and ? (repeatable)",
    )
    add(
        "--baseline",
        metavar="OLD.json",
        type=Path,
        help="name each case that is missing, whose status fell, or whose cost grew past 1.5x",
    )
    add("--timeout", metavar="SECONDS", type=float, default=60, help="for each case (default: 60)")
    add(
        "--jobs",
        metavar="N",
        type=int,
        default=min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS),
        help="cases to run at once (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import track

    source, folder = arguments.file, arguments.out
    if arguments.jobs < 1 or not 0 < arguments.timeout <= _LONGEST_TIMEOUT_SECONDS:
        raise UsageError(
            f"--jobs must be at least 1, and --timeout from 0 to {_LONGEST_TIMEOUT_SECONDS}."
        )
    baseline = read_baseline(arguments.baseline) if arguments.baseline else None
    entries = entries_of(source)
    if baseline is not None:
        baseline = {key: row for key, row in baseline.items() if matches(key[1], arguments.filter)}
    places = matching(entries, arguments.filter, [name for _, name in baseline or ()])
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)

    console = Console(stderr=True)
    running = run_cases(source, entries, places, arguments.jobs, arguments.timeout)
    with contextlib.closing(running):
        ended = dict(track(running, "Checking", len(places), console=console, transient=True))
    rows = [ended[place] for place in places]
    worse = None if baseline is None else regressions(rows, baseline)
    report = Report(source.name if source else "te.ops", rows, worse)
    with writing_to(folder):
        write_report(report, folder)

    failures = [row for row in rows if row.is_unexpected_failure]
    for line in [
        *(f"{row.name}: {row.status.label}. {row.cause}" for row in failures),
        *(worse or ()),
    ]:
        print(printable(line))
    print(f"{report.summary} Wrote {folder / 'support'}.md, .html and .json.")
    return 1 if failures or worse else 0
