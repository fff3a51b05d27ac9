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
from perf_reports.support.rows import LEGEND, Row, cost_text

_COLUMNS = {
    "Forward error": "Against the NumPy reference or, with none, against the operator in float64.",
    "Gradient error": "Against the gradient in float64, which is checked by finite differences.",
    "Gradient cost": "Iterations, multiplications and elements stored, for an arbitrary head. "
    "<= marks an upper bound.",
    "Ratio": "The gradient's iterations and multiplications over those of the forward pass.",
}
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
            name, **context, columns=_COLUMNS, text=_as_markdown, figures=_figures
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


def _as_markdown(text: str) -> str:
    line = " ".join(text.split())
    return html.escape(_MARKDOWN_SIGNS.sub(r"\\\g<0>", line), quote=False)


def _figures(row: Row) -> list[str]:
    """One for each of `_COLUMNS`."""
    errors = (row.forward_error, row.gradient_error)
    return [
        *("" if error is None else f"{error:.0e}" if error else "0" for error in errors),
        cost_text(row.gradient_cost, row.costs_are_bounds),
        "" if row.cost_ratio is None else f"{row.cost_ratio:.2f}",
    ]
