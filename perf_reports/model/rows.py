"""One row for each distinct operator and shape in a model: its costs, and whether it is right."""

import dataclasses
import time
import traceback
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

import lowering
from autodiff.runtime.frameworks.torch.graph import Call, Value, leaves, mapped, signature
from autodiff.runtime.frameworks.torch.partition import left_to_pytorch
from autodiff.runtime.frameworks.torch.repeats import elements
from autodiff.runtime.frameworks.torch.translation import NO_RULE, alone
from autodiff.runtime.gradcheck.comparison import Pullback
from perf_reports.cases import Status
from perf_reports.common.errors import one_line
from perf_reports.model.tracing import Pass
from perf_reports.support.checking import record_costs, relative_errors
from perf_reports.support.rows import Row

MOST_CHECKED_ELEMENTS = 2**25  # of a call's operands and results together
MOST_CHECKED_ITERATIONS = 2**32
_COPIES = ("aten.clone", "aten.lift_fresh", "aten.lift_fresh_copy")
_TOLERANCES = {2: 5e-2, 4: 1e-3, 8: 1e-9}  # by the bytes of the narrowest float


@dataclasses.dataclass
class ModelRow(Row):
    """Each field is a key of model.json. Costs and seconds are those of one call."""

    count: int = 0
    module: str = ""  # the path of the first that calls it
    modules: Sequence[str] = ()
    function: str = ""  # of PyTorch's, that the model called
    line: str = ""
    stays_in_pytorch: str = ""  # why, if it does
    error: float | None = None  # the greater of the forward error and the gradient error
    all_gradient_multiplications: int = 0  # of all its calls, each by the operands that need one
    predicted_seconds: float | None = None  # forward and gradient, in a kernel of its own


def operator_rows(forward: Pass, reasons: dict[Call, str], check: bool) -> Iterator[ModelRow]:
    """A view or a copy has no row, unless it stays in PyTorch: a kernel indexes through it."""
    for calls in groups_of(forward, reasons):
        first, started = calls[0], time.monotonic()
        modules = list(dict.fromkeys(call.origin.module for call in calls))
        row = ModelRow(first.name, inputs=_arguments(first), count=len(calls))
        row.module, row.modules = modules[0], modules
        row.function, row.line = first.origin.function, first.origin.line
        if reason := next((reasons[call] for call in calls if call in reasons), ""):
            row.status = Status.EASY_TO_ADD if reason == NO_RULE else Status.NEEDS_THOUGHT
            row.stays_in_pytorch, row.cause = reason, f"It stays in PyTorch, as {reason}."
        else:
            try:
                _measure(calls, forward.used, row, check)
            except Exception as error:
                row.status, row.cause = Status.NEEDS_DEBUGGING, one_line(error)
                row.log = traceback.format_exc()
        row.seconds = round(time.monotonic() - started, 2)
        yield row


def groups_of(forward: Pass, reasons: dict[Call, str]) -> list[list[Call]]:
    groups: dict[Any, list[Call]] = {}
    for call in forward.calls:
        is_idle = call.is_view or call.name in _COPIES or "empty" in call.name
        if call in reasons or not is_idle:
            groups.setdefault((signature(call), call.origin.custom), []).append(call)
    return list(groups.values())


def reasons_of(forward: Pass) -> dict[Call, str]:
    return left_to_pytorch(forward.calls, forward.used)


def _arguments(call: Call) -> str:
    """Its tensors' shapes, and those of its other arguments that are not the defaults."""

    def shape(value: Value) -> str:
        dtype = str(value.dtype).removeprefix("torch.")
        return ("x".join(map(str, value.shape)) or "()") + f":{dtype}" * (dtype != "float32")

    schema = {part.name: part for part in call.op._schema.arguments}
    shapes, options = [], []
    for name, item in (dict(zip(schema, call.args, strict=False)) | call.kwargs).items():
        tensors = [shape(leaf) for leaf in leaves(item) if isinstance(leaf, Value)]
        shapes += tensors if len(tensors) <= 4 else [*tensors[:2], f"and {len(tensors) - 2} more"]
        is_usual = item is None or item == schema[name].default_value
        if not tensors and not is_usual and name not in ("device", "layout", "pin_memory"):
            options.append(f"{name}={item:.6g}" if isinstance(item, float) else f"{name}={item}")
    return ", ".join([*shapes, *options])


def _measure(calls: Sequence[Call], used: Collection[Value], row: ModelRow, check: bool) -> None:
    """The row shows the call that takes most gradients: a first layer needs none by its input."""
    kinds: dict[tuple[bool, ...], list[Call]] = {}
    for call in calls:
        kinds.setdefault(tuple(v.requires_grad for v in (*call.operands, *call.values)), []).append(
            call
        )
    for kind in sorted(kinds, key=sum):
        call, row.gradient_cost = kinds[kind][0], None
        tensors, results = alone(call, used).tensors, [v for v in call.values if v in used]
        moving = [value for value in results if value.requires_grad]
        varied = [value for value in call.operands if value.requires_grad and moving]
        inputs, outputs = [tensors[v] for v in call.operands], [tensors[v] for v in results]
        derived = Pullback.of([tensors[v] for v in moving], [tensors[v] for v in varied])
        record_costs(derived._replace(outputs=outputs), {}, row)
        row.all_gradient_multiplications += len(kinds[kind]) * (row.gradient_cost or (0, 0))[1]
    graph = [*outputs, *derived.gradients], [*inputs, *derived.heads]

    size = sum(map(elements, [*call.operands, *results]))
    is_small = size <= MOST_CHECKED_ELEMENTS and row.forward_cost[0] <= MOST_CHECKED_ITERATIONS  # type: ignore[index]
    if not check or not is_small:
        row.predicted_seconds = lowering.predict_time(lowering.lower(*graph))
        row.status, row.cause = Status.UNABLE_TO_CHECK, "It is too large to run." * check
        return
    kernel = lowering.build(*graph)
    row.predicted_seconds = lowering.predict_time(kernel)
    if (sample := _sample(call, results, moving, varied)) is None:
        row.status = Status.UNABLE_TO_CHECK
        row.cause = "PyTorch refused the random inputs, or gave NaN on them."
        return
    given, expected = sample
    arrays = [x.detach().double().numpy() if x.is_floating_point() else x.numpy() for x in given]
    found = kernel(*(x.astype(tensor.dtype) for x, tensor in zip(arrays, graph[1], strict=True)))
    errors = [
        float(
            relative_errors(_widened(ours).ravel(), theirs.numpy(force=True).ravel()).max(initial=0)
        )
        for ours, theirs in zip(found, expected, strict=True)
    ]
    row.forward_error = max(errors[: len(outputs)], default=0.0)
    row.gradient_error = max(errors[len(outputs) :], default=None)
    row.error = max(errors, default=0.0)
    floats = [v.dtype.itemsize for v in (*call.operands, *results) if v.dtype.is_floating_point]
    if row.error > _TOLERANCES[min(floats, default=8)]:
        row.status = Status.NEEDS_DEBUGGING
        row.cause = f"It differs from PyTorch in float64 by {row.error:.1e}."


def _widened(array: Any) -> Any:
    return array if array.dtype.kind in "biu" else array.astype("float64")


def _sample(
    call: Call, results: Sequence[Value], moving: Sequence[Value], varied: Sequence[Value]
) -> tuple[list[torch.Tensor], list[torch.Tensor]] | None:
    """Operands and heads that PyTorch takes, and then its results and gradients, in float64.

    Integers may be indices, so their bound is the greatest size in the call that works.
    """
    generator = torch.Generator().manual_seed(0)
    bounds = sorted({1, 2, *(n for value in call.operands for n in value.shape if n)}, reverse=True)
    for low, bound in ((low, bound) for low in (-2.0, 0.1) for bound in bounds):

        def drawn(value: Value, low: float = low, bound: int = bound) -> torch.Tensor:
            if not value.dtype.is_floating_point:
                high = 2 if value.dtype is torch.bool else bound
                return torch.randint(high, value.shape, generator=generator).to(value.dtype)
            share = torch.rand(value.shape, generator=generator)
            return (low + share * (4 if low < 0 else 0.8)).to(value.dtype).double()

        given = {value: drawn(value).requires_grad_(value in varied) for value in call.operands}
        heads = [drawn(value, -2.0) for value in moving]
        try:
            found = dict(zip(call.results, _in_float64(call, given), strict=False))
            wanted = [found[value] for value in results]
            seeded = [(found[v], head) for v, head in zip(moving, heads, strict=True)]
            if total := [(y * head).sum() for y, head in seeded if y.requires_grad]:
                inputs = [given[value] for value in varied]
                wanted += torch.autograd.grad(total, inputs, materialize_grads=True)
        except (IndexError, RuntimeError):
            continue
        if not any(tensor.isnan().any() for tensor in wanted):
            return [*given.values(), *heads], wanted
    return None


def _in_float64(call: Call, given: dict[Value, torch.Tensor]) -> list[Any]:
    def argument(leaf: Any) -> Any:
        if not isinstance(leaf, Value):
            return leaf
        return given[leaf] if leaf in given else torch.empty(leaf.shape, dtype=leaf.dtype)

    args, kwargs = mapped(argument, (call.args, call.kwargs))
    with torch.enable_grad():
        results = pytree.tree_leaves(call.op(*args, **kwargs))
    return [y.double() if y is not None and y.is_floating_point() else y for y in results]
