"""The time and the memory of a training step, as the backend would cut it into kernels."""

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

import lowering
from autodiff.runtime.frameworks.torch.graph import Call, Value
from autodiff.runtime.frameworks.torch.partition import Region, partition
from autodiff.runtime.frameworks.torch.regions import RegionOperation
from autodiff.runtime.frameworks.torch.repeats import elements
from autodiff.runtime.tracing.operation import Operation
from perf_reports.model.tracing import Pass
from te.core.dtypes import ITEM_SIZE
from te.ir.sizes import shape_value
from te.ir.tensor import Tensor


@dataclasses.dataclass
class KernelRow:
    """A forward kernel and its backward kernel. Seconds are those of one call."""

    module: str
    operators: str
    forward_seconds: float
    backward_seconds: float
    count: int = 0

    @property
    def seconds(self) -> float:
        return self.count * (self.forward_seconds + self.backward_seconds)


class TrainingStep(NamedTuple):
    kernels: list[KernelRow]
    peak_bytes: int
    saved_bytes: int  # what the forward pass keeps for the backward pass, parameters aside


class _Cost(NamedTuple):
    seconds: float = 0.0
    peak_bytes: int = 0  # its results included


def training_step(forward: Pass, theirs: Collection[Call]) -> TrainingStep:
    steps = partition(forward.calls, forward.results, theirs)
    kernels: dict[Operation, KernelRow] = {}
    costs: dict[Operation | None, _Cost] = {None: _Cost()}
    parameters, held = set(forward.parameters), set(forward.parameters)
    fixed, saved, peak = bytes_of(parameters), 0, 0
    backward: list[tuple[int, int, set[Value]]] = []  # bytes that are saved by then, and its own
    for step in steps:
        if isinstance(step, Region):
            region = RegionOperation(step, records_grad=True)
            for operation in (region.forward, region.backward):
                costs[operation] = costs.get(operation) or _cost(operation)  # type: ignore[arg-type]
            there, back = costs[region.forward], costs[region.backward]
            fresh = KernelRow(_module_of(step), _operators(step), there.seconds, back.seconds)
            kernels.setdefault(region.operation, fresh).count += 1
            kept = region.forward.results[len(region.forward.outputs) :]
            reads, extra, is_recorded = (
                step.inputs,
                sum(map(_tensor_bytes, kept)),
                any(region.wanted),
            )
            heads = bytes_of(value for value in step.outputs if value.requires_grad)
        else:  # PyTorch is taken to save the operands, and to need nothing but its results
            there, back = _Cost(0, bytes_of(step.values)), _Cost(0, bytes_of(step.operands))
            reads, extra, heads = step.operands, 0, bytes_of(step.values)
            is_recorded = not step.is_view and any(v.requires_grad for v in step.values)
        new = {value.base for value in reads} - held
        peak = max(peak, saved + bytes_of(new) + there.peak_bytes)
        if is_recorded:
            held |= new
            saved += bytes_of(new) + extra
            trained = {value.base for value in reads if value.requires_grad} & parameters
            backward.append((saved, heads + back.peak_bytes, trained))
    gradients: set[Value] = set()
    for saved_by_then, own, trained in reversed(backward):
        peak = max(peak, saved_by_then + own + bytes_of(gradients))
        gradients |= trained
    return TrainingStep(list(kernels.values()), fixed + peak, saved)


def _cost(operation: Operation) -> _Cost:
    program = lowering.lower(operation.definitions(), operation.operands)
    peak = lowering.estimate_performance(program).peak_bytes
    return _Cost(lowering.predict_time(program), int(peak))


def bytes_of(values: Iterable[Value]) -> int:
    return sum(elements(value) * value.dtype.itemsize for value in values)


def _tensor_bytes(tensor: Tensor) -> int:
    return ITEM_SIZE[tensor.dtype] * math.prod(shape_value(tensor, {}))


def _module_of(region: Region) -> str:
    """The first and the last that it has work from."""
    paths = [call.origin.module for call in region.calls if call.operands and not call.is_view]
    ends = list(filter(None, paths))
    return " to ".join(dict.fromkeys(ends[:1] + ends[-1:]))


def _operators(region: Region) -> str:
    counts = Counter(call.op._opname.strip("_") for call in region.calls if not call.is_view)
    return ", ".join(name + f" \u00d7{count}" * (count > 1) for name, count in counts.items())
