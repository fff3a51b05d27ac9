"""Tables of figures, for a terminal and for a notebook."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

from lowering.cost.algebra.symbolic import Figure

_TABLE_COLUMNS = 10_000  # so that no formula is cut
_MIN_SHOWN_SHARE = 0.01
_MAX_ROWS = 20
_HTML = """\
<table>
<thead><tr>{% for heading in headings %}<th>{{ heading }}</th>{% endfor %}</tr></thead>
<tbody>
{% for row in rows[:-1] %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</tbody>
<tfoot><tr>{% for cell in rows[-1] %}<th>{{ cell }}</th>{% endfor %}</tr></tfoot>
</table>
{% for note in notes %}<p>{{ note }}</p>{% endfor %}"""


def prominent(costs: Sequence[Any]) -> set[int]:
    """The places of the costs that get a row each. The others, if there are several, share one."""
    least = _MIN_SHOWN_SHARE * sum(costs)
    costliest = sorted(range(len(costs)), key=lambda at: -costs[at])[:_MAX_ROWS]
    kept = {at for at in costliest if costs[at] >= least}
    return set(range(len(costs))) if len(kept) == len(costs) - 1 else kept


def with_sites(
    headings: Sequence[str], rows: Sequence[Sequence[str]], sites: Sequence[str]
) -> tuple[list[str], list[list[str]]]:
    """With a last column of source lines, unless no row has one."""
    if not any(sites):
        return list(headings), [list(row) for row in rows]
    return [*headings, "source"], [[*row, site] for row, site in zip(rows, sites, strict=True)]


def print_table(
    headings: Sequence[str],
    sections: Iterable[Iterable[Sequence[str]]],
    file: Any = None,
    **style: Any,
) -> None:
    """With names on the left and figures on the right. `style` is for rich's `Table`."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(h, justify="right" if at else "left") for at, h in enumerate(headings))
    table = Table(*columns, show_edge=False, pad_edge=False, **style)
    for rows in sections:
        table.add_section()
        for row in rows:
            table.add_row(*row)
    plain: dict[str, Any] = {"color_system": None, "force_jupyter": False} if file else {}
    console = Console(
        file=file, width=_TABLE_COLUMNS, markup=False, emoji=False, highlight=False, **plain
    )
    console.print(table)


def as_text(headings: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """The last row is the total."""
    from rich import box

    text = io.StringIO()
    print_table(headings, [rows[:-1], rows[-1:]], text, box=box.ASCII2)
    return text.getvalue() + "\n".join(notes)


def as_html(headings: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    from jinja2 import Template

    return str(Template(_HTML, autoescape=True).render(headings=headings, rows=rows, notes=notes))


def number(value: Figure) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.3g}" if isinstance(value, float) else str(value)
