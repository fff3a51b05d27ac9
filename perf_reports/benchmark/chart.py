"""The benchmark at a glance: one bar for each workload, coloured by its group."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from perf_reports.benchmark.headline import ALL, raced_routes, ratio_text, summaries
from perf_reports.benchmark.race import RaceRow
from perf_reports.benchmark.systems import SYSTEMS
from perf_reports.benchmark.workloads import GROUPS

# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = dict(zip(GROUPS, ("#0072b2", "#56b4e9", "#999999", "#009e73", "#e69f00"), strict=True))
_LOSS_COLOUR = "#b00020"
_ROOM_FOR_LABELS = 1.6  # a factor, beyond the longest bar each way
_FEWEST_PLACES = 12  # so that a few bars are not stretched over the whole width


def chart(rows: Sequence[RaceRow], systems: Sequence[str]) -> Figure:
    """Speed-ups if tegrad met a peer, and otherwise the times of the first system."""
    figure = Figure((9.5, 3.9), layout="constrained")
    axes = figure.subplots()
    if routes := raced_routes(systems):
        _draw_speedups(axes, rows, routes[0])
    else:
        _draw_times(axes, rows, systems[0])
    return figure


def _draw_speedups(axes: Axes, rows: Sequence[RaceRow], system: str) -> None:
    means = {
        group: f" {ratio_text(summary.geometric_mean)}x" if summary.geometric_mean else ""
        for group, summary in summaries(rows, system).items()
    }
    ratios = {row.name: ratio for row in rows if (ratio := row.ratio(system))}
    _draw_bars(axes, rows, ratios, 1, means)
    axes.axhline(1, color="black", linewidth=1)
    axes.yaxis.set_major_formatter("{x:g}x")
    for label in axes.get_xticklabels():
        if ratios.get(label.get_text(), 0) < 1:
            label.set_color(_LOSS_COLOUR)
    overall = f" (geometric mean{means[ALL]})" if means[ALL] else ""
    axes.set_title(f"{SYSTEMS[system].title}: speed-up over the fastest peer{overall}")
    axes.set_ylabel("Higher is better")


def _draw_times(axes: Axes, rows: Sequence[RaceRow], system: str) -> None:
    times = {r.name: 1e3 * r.systems[system]["seconds"] for r in rows if system in r.systems}
    floor = min(times.values(), default=1) / 2
    _draw_bars(axes, rows, times, floor, {})
    axes.set_ylim(bottom=floor)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_title(f"{SYSTEMS[system].title}: time of forward pass and gradient")
    axes.set_ylabel("Milliseconds (lower is better)")


def _draw_bars(
    axes: Axes,
    rows: Sequence[RaceRow],
    values: Mapping[str, float],
    base: float,
    group_notes: Mapping[str, str],
) -> None:
    """Bars grow up or down from `base`. A row with no value keeps its place, with a mark."""
    rows = sorted(rows, key=lambda row: (GROUPS.index(row.group), -values.get(row.name, 0)))
    ends = [base, *values.values()]
    axes.set_yscale("log", base=2)
    axes.set_ylim(min(ends) / _ROOM_FOR_LABELS, max(ends) * _ROOM_FOR_LABELS)
    axes.set_xlim(-0.7, max(len(rows), _FEWEST_PLACES) - 0.3)
    for place, row in enumerate(rows):
        value = values.get(row.name, base)
        bar = axes.bar(place, value - base, bottom=base, color=_COLOURS[row.group])
        label = _short(value) if row.name in values else "n/a"
        axes.bar_label(bar, [label], padding=2, fontsize=8)
    names = [row.name for row in rows]
    axes.set_xticks(range(len(rows)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    keys = [
        Patch(color=_COLOURS[group], label=group + group_notes.get(group, ""))
        for group in dict.fromkeys(row.group for row in rows)
    ]
    axes.figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)


def _short(value: float) -> str:
    return ratio_text(value) if value < 1 else f"{value:.{int(value < 10)}f}"
