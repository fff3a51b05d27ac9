"""Write the support and cost report of a PyTorch model.

Writes model.md, model.html and model.json: each distinct operator and shape with its status and its
costs, and the predicted time and memory of a training step. MODEL is a file from torch.export.save,
or a function that returns a module and its example inputs:

    def small():
        return torch.nn.Linear(64, 10), (torch.randn(8, 64),)

The function is called on PyTorch's meta device if it allows, so the model takes no memory. Exits
with status 1 if a kernel differs from PyTorch.
"""

import argparse
import importlib.util
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from perf_reports.cases import Status
from perf_reports.common.errors import UsageError, one_line, printable, suggestion
from perf_reports.common.operator_arguments import user_function
from perf_reports.common.publishing import writing_to


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="FILE.py:function, or FILE.pt2")
    add("--out", metavar="DIR", type=Path, default=Path(), help="where to write (default: here)")
    add("--costs-only", action="store_true", help="compile and run none of the operators")


def run(arguments: argparse.Namespace) -> int:
    text, folder = arguments.model, arguments.out
    is_exported = text.lower().endswith(".pt2")
    if not is_exported and ".py" not in text:
        raise UsageError(f"Expected FILE.py:function or FILE.pt2, but got {text!r}.")
    if importlib.util.find_spec("torch") is None:
        raise UsageError("tegrad model needs PyTorch. Install it with: pip install torch")
    from rich.console import Console
    from rich.progress import track

    from perf_reports.model import model_report

    def progress(rows: Iterable[Any], count: int) -> Iterable[Any]:
        return track(rows, "Checking", count, console=Console(stderr=True), transient=True)

    model, inputs = (_exported(Path(text)), ()) if is_exported else _built(text)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        report = model_report(model, inputs, not arguments.costs_only, Path(text).name, progress)
    except Exception as error:
        raise UsageError(f"{text} cannot be traced: {one_line(error)}") from error
    with writing_to(folder):
        report.write(folder)
    failures = [row for row in report.rows if row.status is Status.NEEDS_DEBUGGING]
    for row in failures:
        print(printable(f"{row.name} ({row.inputs}): {row.status.label}. {row.cause}"))
    print(f"{report.summary} Wrote {folder / 'model'}.md, .html and .json.")
    return 1 if failures else 0


def _exported(path: Path) -> Any:
    import torch

    if not path.is_file():
        hint = suggestion(str(path), map(str, path.parent.glob("*.pt2")))
        raise UsageError(f"There is no file {path}.{hint}")
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # it logs each format that it tries
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise UsageError(f"{path} is not from torch.export.save: {one_line(error)}") from error


def _built(text: str) -> tuple[Any, Any]:
    """With no memory for its weights, unless building or tracing it needs their elements."""
    import torch

    from perf_reports.model.tracing import forward_pass

    function = user_function(text)
    try:
        with torch.device("meta"):
            built = _called(function, text)
        forward_pass(*built)
    except Exception:
        return _called(function, text)
    return built


def _called(function: Callable[[], Any], text: str) -> tuple[Any, Any]:
    try:
        result = function()
    except (Exception, SystemExit) as error:
        raise UsageError(f"{text} raised {one_line(error)}") from error
    if not isinstance(result, tuple | list) or len(result) != 2 or not callable(result[0]):
        raise UsageError(
            f"{text} must return (module, example_inputs), but returned a {type(result).__name__}."
        )
    return result[0], result[1]
