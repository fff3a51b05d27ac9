"""Run one case, in this process.

The kernel under test is the one that a user would get: optimised, in the case's own dtypes. Its
values are held against the reference. Its gradients are held against a float64 copy of them, which
is held against finite differences.
"""

import math
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lowering
import te
from autodiff.runtime.gradcheck.check import excess_cost
from autodiff.runtime.gradcheck.comparison import (
    Float64Copy,
    NotComparable,
    Pullback,
    WrongGradient,
    element_name,
)
from autodiff.runtime.gradcheck.random_inputs import Array, draw_valid
from perf_reports.cases import Case, Status, Traced, as_real
from perf_reports.common.errors import one_line
from perf_reports.common.shapes import format_shape
from perf_reports.support.rows import Row
from te.core.dtypes import is_float
from te.ir.graph import placeholders_of

_TOLERANCES = {"bfloat16": 1e-1, "float16": 2e-2, "float32": 1e-4, "float64": 1e-9}


class _Failure(Exception):
    def __init__(self, cause: str, status: Status = Status.NEEDS_DEBUGGING) -> None:
        super().__init__(cause)
        self.status = status


def check_case(case: Case) -> Row:
    row = Row(case.name)
    try:
        _measure(case, row)
    except _Failure as failure:
        row.status, row.cause = failure.status, str(failure)
        row.log = (
            "".join(traceback.format_exception(failure.__cause__)) if failure.__cause__ else ""
        )
    except NotComparable as error:
        row.status, row.cause = Status.UNABLE_TO_CHECK, str(error)
    except WrongGradient as error:
        row.status, row.cause = Status.NEEDS_DEBUGGING, str(error)
        row.gradient_error = error.error
    except (Exception, SystemExit) as error:
        is_missing = isinstance(error, NotImplementedError)
        row.status = Status.EASY_TO_ADD if is_missing else Status.NEEDS_DEBUGGING
        row.cause, row.log = one_line(error), traceback.format_exc()
    return row


def describe_inputs(case: Case, traced: Traced) -> str:
    tensors = (f"{tensor.name}: {format_shape(tensor)}" for tensor in traced.inputs)
    return ", ".join([*tensors, *(f"{key}={value!r}" for key, value in case.options.items())])


def _measure(case: Case, row: Row) -> None:
    """Fill in `row` step by step, so that a failure keeps what was found before it."""
    traced, rng = case.trace(), np.random.default_rng(0)
    inputs, outputs, varied, ranges, sizes, complex_inputs = traced
    at_sizes = ", ".join(f"{name}={value}" for name, value in sizes.items())
    row.inputs = describe_inputs(case, traced) + (at_sizes and f", at {at_sizes}")
    derived = Pullback.of(outputs, varied)
    record_costs(derived, sizes, row)

    placeholders, results = [*inputs, *derived.heads], [*outputs, *derived.gradients]
    kernel = lowering.build(results, placeholders)
    copy = Float64Copy(derived, placeholders, sizes, plain=True)
    values = draw_valid(outputs, ranges, sizes, rng, copy.forward, derived.draw_heads(sizes, rng))
    actual = kernel(*(values[tensor] for tensor in placeholders), sizes=sizes)

    source, expected = "float64", copy.forward(values)
    if case.reference is not None:
        source = "the reference"
        arrays = [values[x] @ [1, 1j] if x in complex_inputs else values[x] for x in inputs]
        expected = _reference_values(case, case.reference, arrays)
    row.forward_error, cause = _compare(case, outputs, actual[: len(outputs)], expected, source)
    if cause:
        raise _Failure(cause)
    expected = copy.checked_gradients(values, rng)
    if varied:
        row.gradient_error, cause = _compare(
            case, derived.gradients, actual[len(outputs) :], expected, "float64"
        )
        if cause:
            raise _Failure(
                f"{cause} In float64 the gradient agrees with finite differences, so this may be "
                "rounding: try a narrower in_range, or look for a stage in a narrower dtype."
            )
    if (
        case.budget
        and row.gradient_cost
        and (excess := excess_cost(row.gradient_cost, case.budget))
    ):
        raise _Failure(f"The gradient costs {'; '.join(excess)}.", Status.NEEDS_THOUGHT)


def record_costs(derived: Pullback, sizes: dict[str, int], row: Row) -> None:
    forward = lowering.estimate_performance(derived.outputs, sizes)
    row.forward_cost, row.costs_are_bounds = tuple(map(int, forward)), not forward.exact
    row.forward = te.pretty(derived.outputs)
    if derived.gradients:
        backward = lowering.estimate_performance(derived.gradients, sizes)
        row.gradient_cost = tuple(map(int, backward))
        row.cost_ratio = float(backward.ratio_to(forward))
        row.costs_are_bounds |= not backward.exact
        row.gradient = te.pretty(derived.gradients)


def _reference_values(
    case: Case, reference: Callable[..., Any], arrays: Sequence[Array]
) -> list[Array]:
    wide = (x.astype("float64" if is_float(x.dtype.name) else x.dtype) for x in arrays)
    try:
        with np.errstate(all="ignore"):
            result = reference(*wide, **case.options)
        results = result if isinstance(result, tuple | list) else [result]
        return [as_real(x, np.asarray(x).dtype.name) for x in results]
    except Exception as error:
        cause = f"The reference raised {one_line(error)}"
        raise _Failure(cause, Status.UNABLE_TO_CHECK) from error


def default_tolerance(result: te.Tensor) -> float:
    """That of the narrowest float among a result and its inputs. Stages between have no say."""
    return max(_TOLERANCES.get(t.dtype, 0) for t in (result, *placeholders_of([result])))


def _compare(
    case: Case,
    tensors: Sequence[te.Tensor],
    actual: Sequence[Array],
    expected: Sequence[Array],
    source: str,
) -> tuple[float, str]:
    """The largest error, and a sentence about the worst element that is out of tolerance."""
    shapes, wanted = ([array.shape for array in arrays] for arrays in (actual, expected))
    if shapes != wanted:
        raise _Failure(f"The results have shapes {shapes}, but {source} gives {wanted}.")
    largest, failures = 0.0, []
    for tensor, ours, theirs in zip(tensors, actual, expected, strict=True):
        errors = relative_errors(ours.ravel(), theirs.ravel())
        error = float(errors.max(initial=0))
        largest = max(largest, error)
        if error > (default_tolerance(tensor) if case.tolerance is None else case.tolerance):
            at = int(errors.argmax())
            name = element_name(tensor, ours.shape, at)
            sentence = f"{name} is {ours.flat[at]!s}, but {source} gives {theirs.flat[at]!s}."
            failures.append((error, sentence))
    return largest, max(failures)[1] if failures else ""


def relative_errors(actual: Array, expected: Array) -> Array:
    """Each difference, over its own size plus the average size. Integers must be equal."""
    is_same = (actual == expected) | ((actual != actual) & (expected != expected))
    if not is_float(actual.dtype.name):
        return np.where(is_same, 0.0, math.inf)
    actual = actual.astype("float64")
    sizes = np.abs(expected.astype("float64"))
    typical = np.mean(sizes[np.isfinite(sizes)]) if np.isfinite(sizes).any() else 0.0
    if typical < 1e-6 * np.abs(actual).max(initial=0):
        typical = 1.0  # zeros, but for rounding, so only an absolute error means anything
    with np.errstate(all="ignore"):
        errors = np.abs(actual - expected.astype("float64")) / (sizes + typical)
    return np.where(is_same, 0.0, np.where(np.isnan(errors), math.inf, errors))
