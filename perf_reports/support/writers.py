"""Write a report as JSON, Markdown and HTML."""

import dataclasses
import html
import importlib.metadata
import json
import math
import platform
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from perf_reports.common.publishing import rendered
from perf_reports.support.baseline import FORMAT
from perf_reports.support.rows import LEGEND, Row

_COLUMNS = {
    "Forward error": "The largest relative error of the outputs, against the NumPy reference or, "
    "with none, against the operator in float64.",
    "Gradient error": "The same for the gradients, against a float64 copy of them that finite "
    "differences have checked.",
    "Iterations": "How often the gradient's innermost loop bodies run, at these shapes.",
    "Multiplications": "The gradient's multiplications, divisions and calls of math functions.",
    "Memory": "The elements that the gradient stores, its results included.",
    "Ratio": "The gradient's iterations and multiplications, over those of the forward pass. At 2, "
    "the gradients by all inputs together are twice the work of the operator.",
}
_NOTES = (
    "Costs are counted from the formulas, before scheduling, for an arbitrary gradient of the "
    "output. They include the part of the forward pass that the gradient needs. \u2264 marks an "
    "upper bound, where the work depends on the data. An operator with no float input has none."
)
# An underscore within a word is no emphasis, and is left alone so that names stay searchable.
_MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/|(?<=www)\.|^[-+]|@")


class Report(NamedTuple):
    title: str
    rows: Sequence[Row]
    regressions: Sequence[str] | None  # None if there was no baseline

    @property
    def summary(self) -> str:
        counts = Counter(row.status for row in self.rows)
        parts = ", ".join(f"{counts[status]} {status.label}" for status in LEGEND if counts[status])
        return f"{len(self.rows)} {'row' if len(self.rows) == 1 else 'rows'}: {parts}."


def write_report(report: Report, folder: Path) -> None:
    versions = (
        f"tegrad {importlib.metadata.version('tegrad')}, Python {platform.python_version()}, "
        f"NumPy {np.__version__}, {platform.system()} {platform.machine()}"
    )
    sections: dict[str, list[Row]] = {}
    for row in report.rows:
        sections.setdefault(row.section, []).append(row)
    context = {"report": report, "sections": sections, "versions": versions, "legend": LEGEND}
    texts = {"support.json": _as_json(report, versions)}
    for name in ("support.md", "support.html"):
        texts[name] = rendered(
            name,
            **context,
            columns=_COLUMNS,
            notes=_NOTES,
            text=as_markdown,
            figures=_figures,
            count=_count,
        )
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")


def _as_json(report: Report, versions: str) -> str:
    def finite(value: Any) -> Any:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    rows = [{k: finite(v) for k, v in dataclasses.asdict(row).items()} for row in report.rows]
    whole = {
        "format": FORMAT,
        "versions": versions,
        "regressions": report.regressions,
        "rows": rows,
    }
    return json.dumps(whole, indent=1) + "\n"


def as_markdown(text: str) -> str:
    line = " ".join(text.split())
    return html.escape(_MARKDOWN_SIGNS.sub(r"\\\g<0>", line), quote=False)


class _Figure(NamedTuple):
    """`order` is a number to sort by, or empty."""

    text: str = ""
    order: float | str = ""


def _figures(row: Row) -> list[_Figure]:
    """One for each of `_COLUMNS`."""
    errors = [
        _Figure() if e is None else _Figure(f"{e:.0e}" if e else "0", e if e < 1e300 else 1e300)
        for e in (row.forward_error, row.gradient_error)
    ]
    counts = [_Figure(_count(row, n), n) for n in row.gradient_cost or ()] or [_Figure()] * 3
    ratio = (
        _Figure() if row.cost_ratio is None else _Figure(f"{row.cost_ratio:.2f}", row.cost_ratio)
    )
    return [*errors, *counts, ratio]


def _count(row: Row, count: int) -> str:
    return "\u2264\u00a0" * row.costs_are_bounds + f"{count:,}"
