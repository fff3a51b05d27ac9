"""Hold a report against an earlier one."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from autodiff.runtime.gradcheck.check import COUNTS, excess_cost
from perf_reports.cases import Status
from perf_reports.common.errors import UsageError, one_line
from perf_reports.support.rows import Row

FORMAT = 1


class Earlier(NamedTuple):
    status: Status
    costs: dict[str, list[int]]  # keyed by the field of a row


Baseline = dict[tuple[str, str], Earlier]  # keyed by section and name


def read_baseline(path: Path) -> Baseline:
    try:
        report = json.loads(path.read_bytes())
        if report["format"] != FORMAT:
            raise ValueError(f"its format is {report['format']!r}, not {FORMAT}")
        return {(row["section"], row["name"]): _earlier(row) for row in report["rows"]}
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise UsageError(
            f"The baseline {path} must be a support.json from tegrad report ({one_line(error)})."
        ) from error


def _earlier(row: dict[str, Any]) -> Earlier:
    costs = {
        key: [int(count) for count, _ in zip(row[key], COUNTS, strict=True)]
        for key in ("forward_cost", "gradient_cost")
        if row.get(key)
    }
    return Earlier(Status(row["status"]), costs)


def regressions(rows: Sequence[Row], baseline: Baseline) -> list[str]:
    """A line for each case that is missing, whose status fell, or whose cost grew too much."""
    lines = []
    current = {(row.section, row.name): row for row in rows}
    added = {row.name: row for key, row in current.items() if key not in baseline}
    for (section, name), earlier in baseline.items():
        row = current.get((section, name)) or added.pop(name, None)  # it may have changed section
        if row is None:
            lines.append(f"{name} is missing. The baseline has it in the section {section!r}.")
            continue
        if row.status.is_worse_than(earlier.status):
            lines.append(f"{row.name} fell from {earlier.status.label} to {row.status.label}.")
        for key, before in earlier.costs.items():
            if (cost := getattr(row, key)) and (excess := excess_cost(cost, before)):
                lines.append(
                    f"The {key.replace('_', ' ')} of {row.name} grew to {'; '.join(excess)}."
                )
    return lines
