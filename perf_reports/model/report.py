"""Put a model's report together, and write it as JSON, Markdown and HTML."""

import dataclasses
import html
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from autodiff.runtime.frameworks.torch.repeats import PRODUCTS, elements
from perf_reports.cases import Status
from perf_reports.common.publishing import hardware, rendered, versions
from perf_reports.costing.breakdown import duration
from perf_reports.model.rows import ModelRow, groups_of, operator_rows, reasons_of
from perf_reports.model.step import KernelRow, bytes_of, training_step
from perf_reports.model.tracing import forward_pass
from perf_reports.support.writers import as_markdown

FORMAT = 1
LEGEND = {
    Status.SUPPORTED: "Its kernel gives PyTorch's values and gradients, on random inputs.",
    Status.EASY_TO_ADD: "It stays in PyTorch, as tegrad has no rule for it.",
    Status.NEEDS_THOUGHT: "It stays in PyTorch for another reason, which its row gives.",
    Status.UNABLE_TO_CHECK: "It is imported and costed, but was not run.",
    Status.NEEDS_DEBUGGING: "A wrong value or gradient, or an exception.",
}
_COLUMNS = {
    "Calls": "How often a forward pass makes this call. The other figures are for one call.",
    "Error": "The largest relative error of its values and gradients, against PyTorch in float64.",
    "Iterations": "How often its innermost loop bodies run: forward, and below that the gradient.",
    "Multiplications": "With divisions and math functions. A multiply-add is one, or two FLOPs.",
    "Memory": "The elements that it stores, its results included.",
    "Time": "Predicted for its values and gradients together, in a kernel of its own.",
}
_MOST_BARS = 8


class Totals(NamedTuple):
    """For one training step: a forward pass and a backward pass, with no optimiser."""

    parameters: int
    parameter_bytes: int
    calls: int
    calls_in_pytorch: int
    kernels: int  # distinct pairs of a forward and a backward kernel
    forward_multiplications: int
    gradient_multiplications: int
    product_multiplications: int  # forward, in matrix products, convolutions and attention
    forward_seconds: float
    predicted_seconds: float
    saved_bytes: int
    peak_bytes: int


class _Bar(NamedTuple):
    label: str
    detail: str
    seconds: float
    share: float


@dataclasses.dataclass
class ModelReport:
    """A notebook shows it as a page."""

    title: str
    rows: Sequence[ModelRow]
    kernels: Sequence[KernelRow]
    totals: Totals

    @property
    def summary(self) -> str:
        counts, totals = Counter(row.status for row in self.rows), self.totals
        parts = ", ".join(f"{counts[status]} {status.label}" for status in LEGEND if counts[status])
        return (
            f"{len(self.rows)} {'row' if len(self.rows) == 1 else 'rows'}: {parts or 'no work'}. "
            f"A training step is predicted to take {duration(totals.predicted_seconds)} and "
            f"{_bytes(totals.peak_bytes)}."
        )

    def __repr__(self) -> str:
        return f"{self.title}. {self.summary}"

    def _repr_html_(self) -> str:
        page = html.escape(self._page("model.html"))
        return f'<iframe srcdoc="{page}" style="width: 100%; height: 48rem; border: 0"></iframe>'

    def write(self, folder: str | Path) -> None:
        """Write model.md, model.html and model.json."""
        texts = {name: self._page(name) for name in ("model.md", "model.html")}
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, text in (texts | {"model.json": self._as_json()}).items():
            Path(folder, name).write_text(text, encoding="utf-8", errors="backslashreplace")

    def _as_json(self) -> str:
        def finite(value: Any) -> Any:
            return None if isinstance(value, float) and not math.isfinite(value) else value

        whole = {
            "format": FORMAT,
            "title": self.title,
            "versions": versions(["torch"]),
            "hardware": hardware(),
            "totals": self.totals._asdict(),
            "kernels": list(map(dataclasses.asdict, self.kernels)),
            "rows": [{k: finite(v) for k, v in vars(row).items()} for row in self.rows],
        }
        return json.dumps(whole, indent=1) + "\n"

    def _page(self, template: str) -> str:
        by_name: Counter[str] = Counter()
        for row in self.rows:
            by_name[row.name] += row.count * (row.predicted_seconds or 0)  # type: ignore[assignment]
        by_kernel = (
            (
                f"{k.module or 'the model'}" + f" \u00d7{k.count}" * (k.count > 1),
                k.operators,
                k.seconds,
            )
            for k in self.kernels
        )
        return rendered(
            template,
            report=self,
            totals=self.totals,
            by_kernel=_bars(by_kernel),
            by_operator=_bars((name, "", seconds) for name, seconds in by_name.items()),
            legend=LEGEND,
            columns=_COLUMNS,
            machine=hardware(),
            versions=versions(["torch"]),
            text=as_markdown,
            duration=duration,
            in_bytes=_bytes,
            short=_short,
        )


def model_report(
    model: Any,
    example_inputs: Any = (),
    check: bool = True,
    title: str | None = None,
    progress: Callable[[Iterable[ModelRow], int], Iterable[ModelRow]] = lambda rows, _: rows,
) -> ModelReport:
    """What tegrad supports of a PyTorch model, and what a training step of it costs.

    `model` is a module, a function, or a program from `torch.export`. `example_inputs` is a tuple
    of arguments, a dict of keyword arguments, or one tensor. Only shapes and dtypes are read, so
    tensors may be on the meta device. Without `check`, no operator is compiled or run.
    """
    forward = forward_pass(model, example_inputs)
    reasons = reasons_of(forward)
    count = len(groups_of(forward, reasons))
    rows = list(progress(operator_rows(forward, reasons, check), count))
    step = training_step(forward, reasons)

    def multiplications(chosen: Iterable[ModelRow]) -> int:
        return sum(row.count * row.forward_cost[1] for row in chosen if row.forward_cost)

    totals = Totals(
        parameters=sum(map(elements, forward.parameters)),
        parameter_bytes=bytes_of(forward.parameters),
        calls=sum(row.count for row in rows),
        calls_in_pytorch=sum(row.count for row in rows if row.stays_in_pytorch),
        kernels=len(step.kernels),
        forward_multiplications=multiplications(rows),
        gradient_multiplications=sum(row.all_gradient_multiplications for row in rows),
        product_multiplications=multiplications(row for row in rows if row.name in PRODUCTS),
        forward_seconds=sum(kernel.count * kernel.forward_seconds for kernel in step.kernels),
        predicted_seconds=sum(kernel.seconds for kernel in step.kernels),
        saved_bytes=step.saved_bytes,
        peak_bytes=step.peak_bytes,
    )
    name = getattr(model, "__name__", type(model).__name__)
    return ModelReport(title or name, rows, step.kernels, totals)


def _bars(parts: Iterable[tuple[str, str, float]]) -> list[_Bar]:
    """The longest first, and the short ones as one."""
    ordered = sorted((part for part in parts if part[2]), key=lambda part: -part[2])
    total, rest = sum(seconds for *_, seconds in ordered), ordered[_MOST_BARS - 1 :]
    if len(rest) > 1:
        ordered[_MOST_BARS - 1 :] = [(f"{len(rest)} others", "", sum(part[2] for part in rest))]
    return [_Bar(*part, part[2] / total) for part in ordered]


def _scaled(number: float, units: Sequence[str]) -> str:
    power = min((len(str(int(float(f"{number:.3g}")))) - 1) // 3, len(units) - 1)
    return f"{number / 1000**power:.3g}{units[power]}"


def _bytes(count: int) -> str:
    return _scaled(count, [" bytes", " kB", " MB", " GB", " TB", " PB"])


def _short(count: int) -> str:
    return _scaled(count, ["", " k", " M", " G", " T", " P", " E"])
