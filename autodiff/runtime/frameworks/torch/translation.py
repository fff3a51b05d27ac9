"""Recorded ATen calls as `te` tensors."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

import te
from autodiff.runtime.frameworks.torch.aten import rule_of
from autodiff.runtime.frameworks.torch.aten.table import Result, dtype_in_te
from autodiff.runtime.frameworks.torch.graph import Call, Value, mapped, needed_calls, signature
from autodiff.runtime.frameworks.torch.recording import Refusal
from autodiff.runtime.frameworks.torch.symbols import formula, size_in_te
from te.core import dtypes
from te.ir.size_guards import matching_shapes
from te.ir.tensor import Tensor
from te.ops.indexing import compute

NO_RULE = "tegrad has no rule for it"
# They say where the result lies, or its dtype. A rule is told what it needs of that.
_PLACEMENT = frozenset(("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"))


class Translation:
    """The `te` tensor of each value so far."""

    def __init__(self, sizes: Mapping[Any, Any] | None = None, stops: bool = True) -> None:
        """`sizes` says what symbols stand for. With `stops`, `no_grad` stops gradients."""
        self.tensors: dict[Value, Tensor] = {}
        self.floats: dict[Any, Tensor] = {}  # a placeholder for each formula of symbolic floats
        self._sizes, self._stops = sizes or {}, stops

    def shape_of(self, value: Value) -> tuple[Any, ...]:
        return tuple(size_in_te(size, self._sizes) for size in value.shape)

    def placeholder(self, value: Value, name: str) -> Tensor:
        self.tensors[value] = te.placeholder(self.shape_of(value), _dtype_of(value), name)
        return self.tensors[value]

    def tensor(self, value: Value) -> Tensor:
        if value not in self.tensors and value.constant is not None:
            self.tensors[value] = te.const(_as_array(value.constant, _dtype_of(value)))
        return self.tensors[value]

    def add_all(self, calls: Sequence[Call], results: Sequence[Value]) -> list[Tensor]:
        calls, used = needed_calls(calls, results)
        for call in calls:
            self.add(call, used)
        return [self.tensor(value) for value in results]

    def add(self, call: Call, used: Collection[Value]) -> None:
        """Define those of its results that are `used`, or raise a `Refusal`."""
        wanted = [place for place, value in enumerate(call.results) if value in used]
        try:
            with matching_shapes():
                results = self._results(call, wanted)
                for place in wanted:
                    value: Any = call.results[place]
                    self.tensors[value] = self._finished(call, value, results[place])
        except Exception as error:
            why = str(error).rstrip(".")
            if isinstance(error, Refusal):
                why = "tegrad lacks an operator that it is made of"
            elif not isinstance(error, NotImplementedError):
                why = f"its arguments are not supported ({type(error).__name__}: {why})"
            name = call.origin.custom or call.name
            raise Refusal(name, why, call.origin) from error

    def _results(self, call: Call, wanted: Sequence[int]) -> Any:
        if call.origin.custom:
            raise NotImplementedError("it is an autograd.Function, with a gradient of its own")
        if call.is_random:
            raise NotImplementedError("it draws from PyTorch's random generator")
        if call.body is not None:
            results: list[Any] = [call.body.results[place] for place in wanted]
            return dict(zip(wanted, self.add_all(call.body.calls, results), strict=True))
        if (rule := rule_of(call.op)) is None:
            raise NotImplementedError(NO_RULE)
        positional = [part for part in call.op._schema.arguments if not part.kwarg_only]
        given = [*call.args, *(part.default_value for part in positional[len(call.args) :])]
        keywords = {key: item for key, item in call.kwargs.items() if key not in _PLACEMENT}
        args, kwargs = mapped(self.argument, (given[call.is_like :], keywords))
        outs = [
            value and Result(self.shape_of(value), _dtype_of(value), call.op._opname.strip("_"))
            for value in call.results
        ]
        found = rule(outs[0] if call.is_single else outs, *args, **kwargs)
        return [found] if call.is_single else found

    def argument(self, leaf: Any) -> Any:
        if isinstance(leaf, Value):
            return self.tensor(leaf)
        if isinstance(leaf, torch.SymInt):
            return size_in_te(leaf, self._sizes)
        if isinstance(leaf, torch.SymFloat):
            return self._float(formula(leaf))
        if isinstance(leaf, torch.SymBool | complex):
            raise NotImplementedError(f"it is given {leaf}")
        return leaf

    def _float(self, expression: Any) -> Any:
        if expression.is_number:
            return float(expression)
        if expression not in self.floats:
            tensor = te.placeholder((), "float64", "scalar")
            self.floats[expression] = tensor.weaken(tensor)
        return self.floats[expression][()]

    def _finished(self, call: Call, value: Value, result: Any) -> Tensor:
        """With the shape and the dtype that PyTorch gives it. A rule may put off its work."""
        made = result() if callable(result) and not isinstance(result, Tensor) else result
        if made is None:
            raise NotImplementedError("one of its results has no counterpart")
        tensor: Tensor = made
        shape, dtype = self.shape_of(value), _dtype_of(value)
        if tensor.shape != shape:
            pairs = list(zip(tensor.shape, shape, strict=True))
            if any(a != b for a, b in pairs if isinstance(a, int) and isinstance(b, int)):
                raise NotImplementedError(f"its rule gives the shape {tensor.shape}, not {shape}")
            tensor = compute(shape, lambda *i, old=tensor: old[i], tensor.name)  # in other words
        if tensor.dtype != dtype or tensor.precise is not None:
            tensor = compute(shape, lambda *i, old=tensor: old[i].astype(dtype), tensor.name)
        is_cut = not call.records_grad and any(x.requires_grad for x in call.operands)
        if self._stops and is_cut and dtypes.is_float(dtype):
            tensor = compute(shape, lambda *i, old=tensor: te.stop_gradient(old[i]), tensor.name)
        return tensor


def refusals(calls: Sequence[Call], used: Collection[Value]) -> dict[Call, Refusal]:
    """Why each call that cannot be imported cannot. Calls that are alike are tried once."""
    found: dict[Call, Refusal] = {}
    importable = set()
    for call in calls:
        key = signature(call), call.origin.custom, *[value in used for value in call.results]
        if key not in importable:
            try:
                alone(call, used)
                importable.add(key)
            except Refusal as refusal:
                found[call] = refusal
    return found


def alone(call: Call, used: Collection[Value]) -> Translation:
    """One call, on a placeholder for each of its operands."""
    translation = Translation(stops=False)
    named = zip(call.op._schema.arguments, call.args, strict=False)
    names = {value: part.name for part, value in named if isinstance(value, Value)}
    try:
        for value in call.operands:
            translation.placeholder(value, names.get(value, "x").replace("self", "x"))
    except NotImplementedError as error:
        raise Refusal(call.name, str(error), call.origin) from None
    translation.add(call, used)
    return translation


def _dtype_of(value: Value) -> str:
    if not value.is_dense:
        raise NotImplementedError("it has a tensor that is sparse, or not on the CPU")
    return dtype_in_te(value.dtype)


def _as_array(tensor: torch.Tensor, dtype: str) -> Any:
    if tensor.is_meta:
        raise NotImplementedError("it reads a tensor that is on the meta device")
    wide = tensor.float() if tensor.dtype is torch.bfloat16 else tensor
    return np.asarray(wide.numpy(force=True)).astype(dtype, copy=False)
