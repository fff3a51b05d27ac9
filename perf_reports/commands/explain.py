"""Show one operator's gradient as index expressions, with its cost and a numerical check.

examples:
    tegrad explain softmax 8x64
    tegrad explain conv2d Nx3x32x32 8x3x3x3 --set stride=2 --loops
    tegrad explain layers.py:swish 100
"""

import argparse
import math
import textwrap
from dataclasses import replace

import lowering
import te
from autodiff.runtime.gradcheck.comparison import Pullback
from perf_reports.cases import Case, Input, Status, Traced
from perf_reports.common.errors import UsageError, one_line
from perf_reports.common.operator_arguments import add_operator_arguments, operator_from
from perf_reports.support.checking import check_case, describe_inputs
from te.ir.sizes import shape_value

# Past these, a check would take minutes or gigabytes.
_MOST_CHECKED_ITERATIONS, _MOST_CHECKED_ELEMENTS = 10**10, 3 * 10**7


def configure(parser: argparse.ArgumentParser) -> None:
    add_operator_arguments(parser)
    parser.add_argument("--loops", action="store_true", help="add the scheduled loops")
    parser.add_argument("--c", action="store_true", help="add the generated C")
    parser.add_argument(
        "--range",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="where the check draws its inputs (default: -10 10, or a library operator's domain)",
    )


def run(arguments: argparse.Namespace) -> int:
    case, traced = operator_from(arguments)
    if arguments.range:
        specs = [replace(Input.of(spec), in_range=None) for spec in case.inputs]
        case = replace(case, inputs=specs, in_range=arguments.range)
    try:
        derived = Pullback.of(traced.outputs, traced.varied)
        parts = _derivation(case, derived)
        results, inputs = [*traced.outputs, *derived.gradients], [*traced.inputs, *derived.heads]
        if arguments.loops:
            parts["Loops"] = str(lowering.lower(results, inputs))
        if arguments.c:
            parts["C"] = lowering.build(results, inputs).source
        is_too_large = _is_too_large(traced, results)
    except Exception as error:
        raise UsageError(f"{case.name} cannot be explained: {one_line(error)}") from error

    print(f"{case.name}({describe_inputs(case, traced)})")
    for title, text in parts.items():
        _show(title, text)
    if is_too_large:
        _show(
            "Check", "Not run, since these shapes are too large. Smaller ones check the same code."
        )
        return 0
    return _check(case, traced)


def _show(title: str, text: str) -> None:
    print(f"\n{title}\n{textwrap.indent(text.rstrip(), '  ')}", flush=True)


def _derivation(case: Case, derived: Pullback) -> dict[str, str]:
    forward = lowering.estimate_performance(derived.outputs, case.sizes)
    costs = [f"forward   {_counts(forward)}"]
    gradient = "There is none, since no input is a float."
    if derived.gradients:
        backward = lowering.estimate_performance(derived.gradients, case.sizes)
        ratio = backward.ratio_to(forward)
        costs.append(f"gradient  {_counts(backward)}")
        costs.append(
            f"ratio     {ratio:.2f}" if isinstance(ratio, int | float) else f"ratio     {ratio}"
        )
        gradient = te.pretty(derived.gradients)
    return {
        "Forward": te.pretty(derived.outputs),
        f"Gradient, for a head {', '.join(head.name for head in derived.heads)}": gradient,
        "Cost (iterations, multiplications, memory)": "\n".join(costs),
    }


def _counts(cost: "lowering.PerformanceEstimate") -> str:
    return f"{'' if cost.exact else '<= '}{cost.as_tuple()}"


def _is_too_large(traced: Traced, results: list[te.Tensor]) -> bool:
    cost = lowering.estimate_performance(results, traced.sizes)
    elements = sum(math.prod(shape_value(tensor, traced.sizes)) for tensor in traced.inputs)
    certain = (stage.iterations for stage in cost.stages if "iterations" not in stage.upper_bounds)
    return bool(
        sum(certain) > _MOST_CHECKED_ITERATIONS or elements + cost.memory > _MOST_CHECKED_ELEMENTS
    )


def _check(case: Case, traced: Traced) -> int:
    row, sizes = check_case(case), ", ".join(f"{name}={n}" for name, n in traced.sizes.items())
    if row.status is Status.SUPPORTED:
        verdict = f"Passed. Forward error {row.forward_error:.1e}"
        if row.gradient_error is not None:
            verdict += f", gradient error {row.gradient_error:.1e}; finite differences agree"
        verdict += "."
    elif row.status is Status.UNABLE_TO_CHECK:
        verdict = f"Unable to check. {row.cause} Here that is --range LOW HIGH."
    else:
        verdict = f"FAILED. {row.cause}".replace("in_range", "--range")
    _show(f"Check, at {sizes}" if sizes else "Check", verdict)
    return int(row.status is not Status.SUPPORTED)
