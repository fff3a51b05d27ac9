"""The HTML page of `tegrad cost`: the table, a roofline plot, and the growth with size."""

import base64
import io
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import lowering
from lowering.cost.timing.machine import WORKING_SET_BYTES, machine
from perf_reports.common import publishing
from perf_reports.costing.breakdown import Breakdown

_SCALES = (1 / 16, 1 / 4, 1, 4, 16, 64)
_MOST_LABELS = 5
_LEVELS = {"nearest cache": WORKING_SET_BYTES[0], "memory": WORKING_SET_BYTES[-1]}


class Point(NamedTuple):
    size: int
    counts: lowering.PerformanceEstimate
    seconds: float


def as_html(breakdown: Breakdown) -> str:
    plots = {"Roofline": _roofline(breakdown)}
    if curves := growth(breakdown):
        plots["Growth with size"] = _growth_plot(curves)
    return publishing.rendered(
        "cost.html",
        breakdown=breakdown,
        table=breakdown.table(),
        plots={title: _embedded(figure) for title, figure in plots.items()},
        hardware=publishing.hardware(),
    )


def growth(breakdown: Breakdown) -> dict[str, list[Point]]:
    """A curve for each symbolic size or, with none, for the first input's leading dimension."""
    subject, sizes = breakdown.subject, dict(breakdown.sizes)
    curves = {
        name: [_point(n, subject.program, sizes | {name: n}) for n in _around(usual)]
        for name, usual in sizes.items()
    }
    if not sizes and subject.leading is not None:
        resized = {n: subject.with_leading(n) for n in _around(subject.leading)}
        name = f"first dimension of {subject.traced.inputs[0].name}"
        curves[name] = [_point(n, other.program, {}) for n, other in resized.items() if other]
    found = {name: list(filter(None, points)) for name, points in curves.items()}
    return {name: points for name, points in found.items() if len(points) > 1}


def _around(size: int) -> list[int]:
    return sorted({max(round(size * scale), 1) for scale in _SCALES})


def _point(size: int, program: lowering.Program, sizes: dict[str, int]) -> Point | None:
    try:
        counts = lowering.estimate_performance(program, sizes)
    except ValueError:  # too small for a window
        return None
    return Point(size, counts, lowering.predict_time(program, sizes))


def _roofline(breakdown: Breakdown) -> Figure:
    figure, limits = Figure((7, 4.2), layout="constrained"), machine()
    axes = figure.subplots()
    working = [row for row in breakdown.stages if row.counts.arithmetic_intensity and row.seconds]
    costliest = sorted(working, key=lambda row: -row.seconds)
    intensities = [row.counts.arithmetic_intensity for row in costliest]
    span = np.geomspace(min([0.1, *intensities]) / 2, max([50, *intensities]) * 2, 200)
    for level, size in _LEVELS.items():
        roof = np.minimum(span * limits.bandwidth(size), limits.peak_operations)
        axes.plot(span, roof / 1e9, label=f"limit from {level}")
    for rank, row in enumerate(costliest):
        rate = (row.counts.multiplications + row.counts.additions) / row.seconds / 1e9
        place = row.counts.arithmetic_intensity, rate
        axes.scatter(*place, s=15 + 200 * row.seconds / breakdown.prediction.seconds, color="0.2")
        if rank < _MOST_LABELS:
            axes.annotate(
                row.counts.name,
                place,
                (10, -14 * (rank + 1)),  # stages often share a place
                textcoords="offset points",
                arrowprops={"arrowstyle": "-", "color": "0.6"},
                parse_math=False,
            )
    axes.set(xscale="log", yscale="log", xlabel="Operations per byte", ylabel="Predicted GFLOP/s")
    axes.legend(frameon=False, loc="lower right")
    return figure


def _growth_plot(curves: dict[str, list[Point]]) -> Figure:
    figure = Figure((8, 3.2 * len(curves)), layout="constrained")
    grid: Any = figure.subplots(len(curves), 2, squeeze=False)
    for (counts, times), (name, points) in zip(grid, curves.items(), strict=True):
        sizes = [point.size for point in points]
        for line in ("iterations", "multiplications", "memory"):
            values = [float(getattr(point.counts, line)) for point in points]
            if all(values):
                counts.loglog(sizes, values, marker=".", label=line)
        times.loglog(sizes, [1e3 * point.seconds for point in points], marker=".", color="0.2")
        counts.set_ylabel("Count")
        times.set_ylabel("Predicted ms")
        for axes in (counts, times):
            axes.set_xlabel(name, parse_math=False)
        if counts.lines:
            counts.legend(frameon=False)
    return figure


def _embedded(figure: Figure) -> str:
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
