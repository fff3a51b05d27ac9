"""Estimates as tables, for a terminal and for a notebook."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

from lowering.cost.algebra.symbolic import Figure, typical
from lowering.cost.work import Work

if TYPE_CHECKING:
    from lowering.cost.estimate import PerformanceEstimate

_MOST_ROWS = 20
_TABLE_COLUMNS = 10_000  # so that no formula is cut
_HEADINGS = ["stage", *(line.replace("_", " ") for line in Work._fields)]
_HTML = """\
<table>
<thead><tr>{% for heading in headings %}<th>{{ heading }}</th>{% endfor %}</tr></thead>
<tbody>
{% for row in rows[:-1] %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</tbody>
<tfoot><tr>{% for cell in rows[-1] %}<th>{{ cell }}</th>{% endfor %}</tr></tfoot>
</table>
{% for note in notes %}<p>{{ note }}</p>{% endfor %}"""


def as_text(estimate: PerformanceEstimate) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(h, justify="left" if h == "stage" else "right") for h in _HEADINGS)
    table = Table(*columns, box=box.ASCII2, show_edge=False, pad_edge=False)
    *stages, total = _rows(estimate)
    for row in stages:
        table.add_row(*row)
    table.add_section()
    table.add_row(*total)
    text = io.StringIO()
    Console(
        file=text,
        width=_TABLE_COLUMNS,
        color_system=None,
        force_jupyter=False,
        markup=False,
        emoji=False,
    ).print(table)
    return text.getvalue() + "\n".join(_notes(estimate))


def as_html(estimate: PerformanceEstimate) -> str:
    from jinja2 import Template

    template = Template(_HTML, autoescape=True)
    return str(template.render(headings=_HEADINGS, rows=_rows(estimate), notes=_notes(estimate)))


def _rows(estimate: PerformanceEstimate) -> list[list[str]]:
    """The costliest stages in their order, each fused group above its own, and then the total."""
    stages = estimate.stages
    costs = [typical(stage.iterations) + typical(stage.multiplications) for stage in stages]
    costliest = sorted(range(len(stages)), key=lambda at: -costs[at])[:_MOST_ROWS]
    group_of = {id(s): group for group in estimate.groups if group.stages[1:] for s in group.stages}
    shown: list[tuple[str, PerformanceEstimate]] = []
    previous = None
    for stage in (stages[at] for at in sorted(costliest)):
        group = group_of.get(id(stage))
        if group is not None and group is not previous:
            shown.append((group.name, group))
        shown.append(("- " * (group is not None) + stage.name, stage))
        previous = group
    shown.append((estimate.name, estimate))
    return [[name, *(cell(row, line) for line in Work._fields)] for name, row in shown]


def _notes(estimate: PerformanceEstimate) -> list[str]:
    intensity = number(estimate.arithmetic_intensity)
    notes = [f"peak bytes: {cell(estimate, 'peak_bytes')}", f"operations per byte: {intensity}"]
    if estimate.upper_bounds:
        notes.append("<= marks an upper bound.")
    if len(estimate.stages) > _MOST_ROWS:
        notes.append(f"The {_MOST_ROWS} costliest of {len(estimate.stages):,} stages are shown.")
    return notes


def number(value: Figure) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def cell(estimate: PerformanceEstimate, line: str, spell: Callable[[Figure], str] = number) -> str:
    return ("<= " if line in estimate.upper_bounds else "") + spell(getattr(estimate, line))
