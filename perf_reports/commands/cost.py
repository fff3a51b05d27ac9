"""Show an operator's counts and predicted time, stage by stage, with its gradient.

examples:
    tegrad cost softmax 512x1000 --measure
    tegrad cost matmul Nx256 256x256 --size N=4096 --html matmul.html
    tegrad cost layers.py:swish 1000000 --json
"""

import argparse
import json
import math
from pathlib import Path

from lowering.cost.timing.machine import machine
from perf_reports.common.errors import UsageError, one_line, printable
from perf_reports.common.operator_arguments import add_operator_arguments, operator_from
from perf_reports.common.publishing import print_table, writing_to
from perf_reports.costing.breakdown import Breakdown
from perf_reports.costing.subject import Subject
from te.core.dtypes import ITEM_SIZE
from te.ir.sizes import shape_value

_STANDARD_OUTPUT = Path("-")
_MEASURED_SECONDS = 0.5
_LONGEST_CALL_SECONDS, _MOST_MEASURED_BYTES = 20, 8e9


def configure(parser: argparse.ArgumentParser) -> None:
    add_operator_arguments(parser)
    add = parser.add_argument
    add("--forward", action="store_true", help="leave out the gradient")
    add("--measure", action="store_true", help="also compile the kernel and time it")
    add("--calibrate", action="store_true", help="measure this machine again first")
    add(
        "--json",
        metavar="FILE",
        nargs="?",
        type=Path,
        const=_STANDARD_OUTPUT,
        help="write the figures as JSON (default: in place of the table)",
    )
    add(
        "--html",
        metavar="FILE",
        nargs="?",
        type=Path,
        const=Path("cost.html"),
        help="write a page with a roofline plot and the growth with size (default: cost.html)",
    )


def run(arguments: argparse.Namespace) -> int:
    case, traced = operator_from(arguments)
    try:
        machine(afresh=arguments.calibrate)
        breakdown = Breakdown(Subject(case, traced, not arguments.forward), traced.sizes)
        if arguments.measure:
            _require_measurable(breakdown)
            breakdown.measure(_MEASURED_SECONDS)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{case.name} cannot be costed: {one_line(error)}") from error

    files = {}
    if arguments.json:
        files["--json"] = arguments.json, json.dumps(breakdown.as_json(), indent=1) + "\n"
    if arguments.html:
        from perf_reports.costing.page import as_html

        files["--html"] = arguments.html, as_html(breakdown)
    for option, (path, text) in files.items():
        if path != _STANDARD_OUTPUT:
            with writing_to(path, f"file for {option}"):
                path.write_text(text, encoding="utf-8", errors="backslashreplace")
    if shown := [text for path, text in files.values() if path == _STANDARD_OUTPUT]:
        print(*shown, end="")
    else:
        _show(breakdown, [path for path, _ in files.values()])
    return 0


def _require_measurable(breakdown: Breakdown) -> None:
    inputs = breakdown.subject.program.inputs
    given = sum(math.prod(shape_value(t, breakdown.sizes)) * ITEM_SIZE[t.dtype] for t in inputs)
    seconds, size = breakdown.prediction.seconds, given + breakdown.total.counts.peak_bytes
    if seconds > _LONGEST_CALL_SECONDS or size > _MOST_MEASURED_BYTES:
        raise UsageError(
            f"A call would take about {seconds:,.0f} s and {size / 1e9:,.1f} GB, but --measure "
            f"stops at {_LONGEST_CALL_SECONDS} s and {_MOST_MEASURED_BYTES / 1e9:.0f} GB. "
            "Use smaller shapes, or leave it out."
        )


def _show(breakdown: Breakdown, written: list[Path]) -> None:
    subject = breakdown.subject
    print(printable(f"{subject.case.name}({subject.inputs})"))
    print("\nAs written", *(f"  {line}" for line in breakdown.written_lines()), sep="\n")
    print(f"\nAs scheduled{breakdown.at_sizes}")
    print_table(*breakdown.table())
    for line in [*breakdown.remarks(), *(f"Wrote {path}." for path in written)]:
        print(printable(line))
