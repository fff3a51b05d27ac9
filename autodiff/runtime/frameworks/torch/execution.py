"""Run a recorded program as kernels, with PyTorch's operators between them.

Every step runs under PyTorch's autograd, so gradients of any order pass through them all.
"""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from autodiff.runtime.frameworks.torch.function import apply_operation
from autodiff.runtime.frameworks.torch.graph import Call, Value, aten, mapped, values_in
from autodiff.runtime.frameworks.torch.partition import (
    Region,
    left_to_pytorch,
    live_calls,
    partition,
)
from autodiff.runtime.frameworks.torch.pieces import joined
from autodiff.runtime.frameworks.torch.regions import RegionOperation, inverse
from autodiff.runtime.frameworks.torch.symbols import SYMBOLIC, formula, in_python

Tensors = dict[Value, torch.Tensor]
Action = Callable[[Tensors, list[Any]], None]
Change = Callable[[torch.Tensor], torch.Tensor]

_log = logging.getLogger("tegrad.torch")

# The strides of a result may differ from those that PyTorch foretold, and a view depends on them.
_REPLAYED: dict[Any, Callable[..., Any]] = {
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
    aten.lift_fresh.default: aten.clone.default,
    aten.lift_fresh_copy.default: aten.clone.default,
    # Numbers are drawn in the order of memory, which the pure form does not keep.
    aten.bernoulli.p: lambda x, *args, **kwargs: torch.empty_like(x).bernoulli_(*args, **kwargs),
}


@dataclasses.dataclass
class Program:
    calls: Sequence[Call]
    inputs: Sequence[Value | None]  # None for an argument that is no tensor
    results: list[Any]  # values and numbers
    nesting: pytree.TreeSpec  # in which they are returned
    updates: Mapping[Value, Value]  # the new contents of inputs
    hidden_updates: set[Value]  # the inputs whose update PyTorch counts in no version
    constant: set[Value]  # results that take no gradient, though made from what does
    steady: set[Value]  # what the caller may not change before the backward pass in PyTorch either


class _Number(NamedTuple):
    place: int


class Executable:
    def __init__(self, program: Program) -> None:
        self._program, self._formulas = program, dict[Any, _Number]()
        self._records_grad = torch.is_grad_enabled()
        returned = values_in(program.results)
        results = [*returned, *program.updates.values()]
        calls, used = live_calls(program.calls, results)
        reasons = left_to_pytorch(calls, used)
        for call, reason in reasons.items():
            _log.info("%s at %s stays in PyTorch: %s.", call.name, call.origin.line, reason)
        steps = partition(calls, results, reasons)
        replaced: Mapping[Any, Any] = joined([s for s in steps if isinstance(s, Call)], results)
        steps = [new for step in steps if (new := replaced.get(step, step))]

        # The caller holds these, and may change them while a kernel's gradient still needs them.
        held = {value.base for value in [*returned, *program.inputs] if value is not None}
        self._at_risk = held - program.steady - program.updates.keys()
        self._constants = {v: v.constant for v in used if v.constant is not None}
        self.kernels: list[RegionOperation] = []
        actions = [self._kernel(s) if isinstance(s, Region) else self._call(s) for s in steps]
        self._steps = list(zip(actions, _last_read_by(steps, results), strict=True))
        self._results = mapped(self._number, program.results)
        self._is_flat = all(part.is_leaf() for part in program.nesting.children())
        self._evaluate = in_python(list(self._formulas))
        self._build()

    def _build(self) -> None:
        """Backward too, so that a failure is seen while PyTorch can still take over."""
        operations = [step for k in self.kernels for step in (k.forward, k.backward) if step]
        for kernel in [operation.kernel for operation in dict.fromkeys(operations)]:
            kernel.wait()

    def __call__(self, arguments: Sequence[Any], symbols: Mapping[str, Any]) -> Any:
        program, numbers = self._program, self._evaluate(symbols)
        given: Any = dict(zip(program.inputs, arguments, strict=True))
        tensors = given | self._constants | {x: given[x].clone() for x in program.updates}
        is_cast = torch.is_autocast_enabled("cpu")  # the casts are among the calls
        with torch._C._DisableAutocast() if is_cast else contextlib.nullcontext():
            for action, dead in self._steps:
                action(tensors, numbers)
                for value in dead:
                    del tensors[value]
        for old, new in program.updates.items():
            (given[old].data if old in program.hidden_updates else given[old]).copy_(tensors[new])
            tensors[new] = given[old]
        for value in program.constant:
            tensors[value] = tensors[value].detach()
        results = mapped(functools.partial(_filled, tensors, numbers), self._results)
        return results if self._is_flat else program.nesting.unflatten(results)

    def _number(self, leaf: Any) -> Any:
        return self._formula(formula(leaf)) if isinstance(leaf, SYMBOLIC) else leaf

    def _formula(self, expression: Any) -> _Number:
        return self._formulas.setdefault(expression, _Number(len(self._formulas)))

    def _call(self, call: Call) -> Action:
        function, args = _REPLAYED.get(call.op, call.op), call.args
        if call.is_like:
            like, args = args[0], ((args[0].shape, args[0].strides), *args[1:])
            function = functools.partial(_call_on_blank, function, like.dtype)
        if self._records_grad and not call.records_grad:
            function = torch.no_grad()(function)
        args, kwargs = mapped(self._number, (args, call.kwargs))

        def run(tensors: Tensors, numbers: list[Any]) -> None:
            fill = functools.partial(_filled, tensors, numbers)
            found = function(*mapped(fill, args), **mapped(fill, kwargs))
            pairs: Any = zip(call.results, [found] if call.is_single else found or (), strict=True)
            tensors.update(pairs)

        return run

    def _kernel(self, region: Region) -> Action:
        kernel = RegionOperation(region, self._records_grad)
        self.kernels.append(kernel)
        reads, keeps = kernel.read_by_backward()
        is_recorded = any(kernel.wanted)
        inputs, outputs = [], []
        for k, value in enumerate(region.inputs):
            changes = _permuting(kernel.input_orders[k])
            if value.requires_grad and not kernel.wanted[k] and self._records_grad:
                changes.append(torch.Tensor.detach)
            if is_recorded and value.base in self._at_risk:
                changes.append(_copied if reads[k] else _unwatched)
            inputs.append((value, changes))
        for k, value in enumerate(region.outputs):
            order = kernel.output_orders[k]
            changes = [_copied] if keeps[k] and value in self._at_risk else []
            if is_recorded and value.dtype.is_floating_point and not value.requires_grad:
                changes.append(torch.Tensor.detach)
            outputs.append((value, changes + _permuting(order and inverse(order))))
        floats = [self._formula(expression).place for expression in kernel.floats]
        sizes = [self._formula(symbol).place for symbol in kernel.sizes]

        def run(tensors: Tensors, numbers: list[Any]) -> None:
            operands = [_changed(tensors[x], how) if how else tensors[x] for x, how in inputs]
            for place in floats:
                operands.append(torch.tensor(numbers[place], dtype=torch.float64, device="cpu"))
            if sizes:
                shape = [0, *(numbers[place] for place in sizes)]
                operands.append(torch.empty(shape, dtype=torch.int8, device="cpu"))
            found = apply_operation(kernel.operation, operands)
            for (value, changes), tensor in zip(outputs, found, strict=True):
                tensors[value] = _changed(tensor, changes) if changes else tensor

        return run


def _filled(tensors: Tensors, numbers: list[Any], leaf: Any) -> Any:
    kind = type(leaf)
    return tensors[leaf] if kind is Value else numbers[leaf.place] if kind is _Number else leaf


def _call_on_blank(
    function: Any, dtype: torch.dtype, layout: Any, /, *args: Any, **kwargs: Any
) -> Any:
    return function(torch.empty_strided(*layout, dtype=dtype, device="cpu"), *args, **kwargs)


def _changed(tensor: torch.Tensor, changes: Sequence[Change]) -> torch.Tensor:
    for change in changes:
        tensor = change(tensor)
    return tensor


def _permuting(order: Sequence[int] | None) -> list[Change]:
    return [] if order is None else [lambda tensor: tensor.permute(*order)]


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _unwatched(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, but autograd does not object if the original changes."""
    return aten._unsafe_view.default(tensor, tensor.shape)  # type: ignore[no-any-return]


def _last_read_by(steps: Sequence[Region | Call], results: Sequence[Value]) -> list[list[Value]]:
    """For each step, what can be freed after it."""
    later, dead = set(results), []
    for step in reversed(steps):
        read = step.inputs if isinstance(step, Region) else [*step.operands, *step.values]
        dead.append([value for value in read if value not in later])
        later.update(read)
    return dead[::-1]
