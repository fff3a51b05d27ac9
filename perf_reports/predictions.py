"""Hold predicted time against measured time: `python -m perf_reports.predictions [DIR]`.

Writes predictions.md and predictions.svg, by default in perf_reports/results.
"""

import argparse
import functools
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import lowering
from lowering.cost.timing.machine import machine
from lowering.runtime.arrays import Array
from perf_reports.benchmark.measuring import call_times
from perf_reports.benchmark.suites.basic.workloads import WORKLOADS as BASIC
from perf_reports.benchmark.workloads import WORKLOADS
from perf_reports.common import publishing
from perf_reports.common.operator_arguments import add_operator_arguments, operator_from
from perf_reports.common.shapes import format_shape
from perf_reports.costing.subject import Subject

_SECOND_SIZE_FACTOR = 3  # times the leading dimension, for a basic workload's second size
_SECONDS_PER_ROUND, _ROUNDS = 0.15, 3
_OPERATORS = (
    "exp 1000x1000",
    "tanh 64x64",
    "add 2000x1000 1000",
    "softmax 512x1000",
    "sum 2000x2000",
    "transpose 1000x1000",
    "dense 256x512 384x512",
    "matmul 16x100x64 16x64x100",
    "conv2d 4x16x48x48 32x16x3x3",
    "max_pool2d 8x32x64x64",
    "avg_pool2d 8x32x64x64",
    "cumsum 1000x1000",
    "sort 200x2000",
    "log_softmax 4096x50:float64",
)


class Trial(NamedTuple):
    name: str
    program: lowering.Program
    arrays: list[Array]


class PredictionRow(NamedTuple):
    name: str
    inputs: str
    predicted: float
    measured: float

    @property
    def factor(self) -> float:
        return max(self.predicted / self.measured, self.measured / self.predicted)

    @property
    def cells(self) -> list[str]:
        times = (f"{1e3 * seconds:.3f}" for seconds in (self.predicted, self.measured))
        return [self.name, self.inputs, *times, f"{self.predicted / self.measured:.2f}"]


def workload_trials() -> Iterator[Trial]:
    for workload in WORKLOADS.values():
        sizes = [workload.leading]
        if workload in BASIC and workload.leading:
            sizes.append(_SECOND_SIZE_FACTOR * workload.leading)
        for leading in sizes:
            program = lowering.lower(*workload.graph(leading))
            yield Trial(workload.name, program, workload.arguments(leading))


def operator_trials(commands: Sequence[str] = _OPERATORS) -> Iterator[Trial]:
    parser = argparse.ArgumentParser()
    add_operator_arguments(parser)
    for command in commands:
        subject = Subject(*operator_from(parser.parse_args(command.split())))
        yield Trial(f"ops.{subject.case.name}", subject.program, subject.arrays())


def measured(trials: Sequence[Trial], seconds: float = _SECONDS_PER_ROUND) -> list[PredictionRow]:
    """The kernels take turns, so that a busy moment spoils none."""
    with ThreadPoolExecutor(2) as pool:
        kernels = list(pool.map(lambda t: lowering.Kernel(t.program, False, True), trials))
    machine(afresh=True)
    predictions = list(map(lowering.predict_time, kernels))
    steps = [functools.partial(k, *trial.arrays) for k, trial in zip(kernels, trials, strict=True)]
    rounds = [[min(call_times(step, seconds)) for step in steps] for _ in range(_ROUNDS)]
    return [
        PredictionRow(trial.name, format_shape(trial.program.inputs[0]), predicted, min(times))
        for trial, predicted, *times in zip(trials, predictions, *rounds, strict=True)
    ]


def write(rows: Sequence[PredictionRow], folder: Path) -> None:
    text = publishing.rendered(
        "predictions.md",
        rows=rows,
        median=statistics.median(row.factor for row in rows),
        worst=max(rows, key=lambda row: row.factor),
        hardware=publishing.hardware(),
        versions=publishing.versions(),
    )
    (folder / "predictions.md").write_text(text, encoding="utf-8")
    _draw(rows, folder / "predictions.svg")


def _draw(rows: Sequence[PredictionRow], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((5.5, 5.5), layout="constrained")
    axes = figure.subplots()
    times = [1e3 * seconds for row in rows for seconds in (row.predicted, row.measured)]
    ends = min(times) / 2, max(times) * 2
    for factor, shade in ((2.5, "0.93"), (1.3, "0.82")):
        low, high = [end / factor for end in ends], [end * factor for end in ends]
        axes.fill_between(ends, low, high, color=shade, label=f"within {factor}x")
    for label, marker, is_workload in (("workloads", "o", True), ("te.ops", "^", False)):
        own = [row for row in rows if (row.name in WORKLOADS) == is_workload]
        points = [1e3 * row.measured for row in own], [1e3 * row.predicted for row in own]
        axes.scatter(*points, marker=marker, s=18, label=label)
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    axes.set(xlabel="Measured, ms", ylabel="Predicted, ms")
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", metavar="DIR", nargs="?", type=Path, default=Path(__file__).parent / "results"
    )
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    write(measured([*workload_trials(), *operator_trials()]), folder)
    print((folder / "predictions.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()
