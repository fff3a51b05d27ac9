"""Run PyTorch code on tensors that have no memory, and record the ATen calls that it makes.

    y = x.clone()
    y[0] += 1
becomes
    a = clone(x);  b = select(a, 0, 0);  c = add(b, 1);  y = select_scatter(a, c, 0, 0)

A call passes through autocast, autograd and PyTorch's functionalisation before it is recorded, so
the record is pure and has every cast. What a pure record would get wrong is refused.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from autodiff.runtime.frameworks.torch.aten import decomposition_of
from autodiff.runtime.frameworks.torch.graph import (
    Call,
    Graph,
    Origin,
    Size,
    Value,
    aten,
    leaves,
    mapped,
)
from autodiff.runtime.frameworks.torch.symbols import Symbols

_APPLY = torch.autograd.Function.apply.__func__.__code__  # type: ignore[attr-defined]
_LIBRARIES = frozenset(("torch", "autodiff", "te", "contextlib"))
# Their later results serve their backward operators, which refuse any that has a gradient.
_HAS_ONE_GRADIENT = re.compile(r"aten\.(nll_loss(2d)?_forward|_?native_batch_norm(_legit\w*)?)")
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_FUNCTIONALISE = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)
_NEEDS_DATA = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
)
_OUTSIDE_THE_GRAPH = frozenset(
    f"torch.Tensor.{name}"
    for name in (
        *("register_hook", "retain_grad", "backward", "numpy", "__array__", "tolist", "set_"),
        *("data_ptr", "data.__set__", "grad.__set__", "grad.__get__", "resize_", "resize_as_"),
    )
)


def _cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Any:
    """PyTorch's raises the norms to `eps` in place, behind autograd's back."""

    def unit(x: Any) -> Any:
        norm = torch.linalg.vector_norm(x, 2, dim, keepdim=True)
        return x / (norm + (norm.clamp_min(eps) - norm).detach())

    dtype = torch.result_type(x1, x2)
    a, b = torch.broadcast_tensors(x1.to(dtype), x2.to(dtype))  # type: ignore[no-untyped-call]
    return (unit(a) * unit(b)).sum(dim)


# Functions whose gradients their operators would not show.
_RESPELLED: dict[Any, Callable[..., Any]] = {
    torch.cosine_similarity: _cosine_similarity,
    torch.Tensor.data.__get__: torch.Tensor.detach,  # type: ignore[attr-defined]
}


class Refusal(NotImplementedError):
    """Something that cannot be imported. `step` is that of the recorder when it happened."""

    READS_DATA = "a shape or a Python value would depend on the elements of a tensor"

    def __init__(self, what: str, why: str, origin: Origin, step: Any = None) -> None:
        within = f" (in {origin.function})" if origin.function not in ("", what) else ""
        where = f" at {origin.line}" if origin.line else ""
        super().__init__(f"tegrad cannot import {what}{within}{where}: {why}.")
        self.what, self.why, self.origin, self.step = what, why, origin, step


class Recorder:
    """Make inputs, run the program on them and read its results, all within `recording`."""

    def __init__(
        self, symbols: Symbols | None = None, is_faithful: bool = True, computes: bool = False
    ) -> None:
        """Unless `is_faithful`, the record is only for counting, and gradients may differ from it.

        If it `computes`, captured tensors keep their elements, so the program can branch on them.
        """
        self._is_faithful, self._computes = is_faithful, computes
        self.calls: list[Call] = []
        self.origin = Origin()  # of the calls to come. A line is looked for only if it has none.
        self.step: Any = None  # any mark of how far the program has come
        self.saved: list[Value] = []  # what PyTorch would keep for its own backward pass
        self.last_update: dict[Value, Any] = {}  # the step that last wrote to a tensor's memory
        self.hidden_updates: set[Value] = set()  # which PyTorch counts in no version
        self._symbols = symbols
        self._fake_mode = fake_tensor.FakeTensorMode(
            allow_non_fake_inputs=True,
            allow_fallback_kernels=False,
            shape_env=symbols.environment if symbols else None,
        )
        self._values: dict[int, tuple[torch.Tensor, Value]] = {}
        self._stand_ins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._function = ""
        self._is_paused = False
        self._dispatch = _Dispatch(self)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            records_grad = torch.is_grad_enabled()
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(records_grad))
            if self._symbols is not None:  # some of the C++ operators take no symbolic size
                stack.enter_context(enable_python_dispatcher())
            if not self._computes:
                stack.enter_context(self._fake_mode)
            stack.enter_context(self._dispatch)
            stack.enter_context(_Functions(self))
            torch._enable_functionalization(reapply_views=True)
            stack.callback(torch._disable_functionalization)
            yield

    def noting_saved(self) -> contextlib.AbstractContextManager[Any]:
        def pack(tensor: torch.Tensor) -> torch.Tensor:
            if torch._is_functional_tensor(tensor):
                self.saved.append(self._value(torch._from_functional_tensor(tensor)))
            return tensor

        return torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor)

    def input(
        self,
        shape: Sequence[Size],
        strides: Sequence[Size],
        dtype: torch.dtype,
        requires_grad: bool,
        is_leaf: bool = True,
    ) -> torch.Tensor:
        """A stand-in for a tensor."""
        self._is_paused = True
        try:
            with torch._C.DisableTorchFunction(), torch.enable_grad():
                tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
                tensor.requires_grad_(requires_grad)
                if requires_grad and not is_leaf:  # a leaf cannot be updated in place
                    tensor = aten._unsafe_view(tensor, shape) if tensor.is_contiguous() else tensor
        finally:
            self._is_paused = False
        fake = torch._from_functional_tensor(tensor)
        self._values[id(fake)] = fake, Value(tuple(shape), tuple(strides), dtype, requires_grad)
        return tensor

    def value_of(self, tensor: torch.Tensor) -> Value:
        """What a tensor of the program holds by now."""
        with torch._C.DisableTorchFunction():
            tensor = self.stand_in(tensor)
            _bring_up_to_date(tensor)
            value: Value = self._value(torch._from_functional_tensor(tensor))
            return value

    def stand_in(self, leaf: Any) -> Any:
        """A tensor that the program has captured is a constant, and is never written to."""
        if not isinstance(leaf, torch.Tensor) or _is_traced(leaf):
            return leaf
        if id(leaf) not in self._stand_ins:
            if leaf.layout is not torch.strided or leaf.is_nested:
                raise self.refusal(self._function, "it is given a tensor that is not dense")
            twin = self.input(leaf.shape, leaf.stride(), leaf.dtype, leaf.requires_grad)
            inner = torch._from_functional_tensor(twin)
            self._value(inner).constant = leaf
            if self._computes:
                with _disable_current_modes(), torch._C._ExcludeDispatchKeyGuard(_FUNCTIONALISE):
                    inner.copy_(leaf.detach())
            self._stand_ins[id(leaf)] = leaf, twin
        return self._stand_ins[id(leaf)][1]

    def refusal(self, what: str, why: str) -> Refusal:
        return Refusal(what, why, self._origin(), self.step)

    def _value(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if id(leaf) not in self._values:
            if isinstance(leaf, fake_tensor.FakeTensor):
                raise self.refusal(self._function, "it reads a tensor that no operator made")
            self._values[id(leaf)] = leaf, dataclasses.replace(_described(leaf), constant=leaf)
        return self._values[id(leaf)][1]

    def _origin(self) -> Origin:
        line, custom, frame = self.origin.line, "", sys._getframe().f_back
        while frame is not None and frame.f_code is not run_program.__code__:
            if frame.f_code is _APPLY:
                custom = frame.f_locals["cls"].__name__
            elif not line and frame.f_globals.get("__name__", "").split(".")[0] not in _LIBRARIES:
                line = f"{PurePath(frame.f_code.co_filename).name}:{frame.f_lineno}"
            frame = frame.f_back
        return Origin(self._function, line, self.origin.module, custom)

    def on_function(self, function: Any, args: Any, kwargs: Any) -> Any:
        """A call of PyTorch's Python interface, above autograd."""
        self._function = name = resolve_name(function) or getattr(function, "__name__", "")
        if name in _OUTSIDE_THE_GRAPH and self._is_faithful:
            raise self.refusal(name, "it acts outside the graph of operators")
        args, kwargs = mapped(self.stand_in, (args, kwargs))
        tensors = [x for x in leaves((args, kwargs)) if _is_functional(x)]
        before = [(x._version, self.value_of(x)) for x in tensors]
        # native_batch_norm hides its updates. Python's dispatcher swaps in one that declares them.
        hides_updates = "batch_norm" in name or "instance_norm" in name
        count, records_grad = len(self.calls), torch.is_grad_enabled()
        try:
            with enable_python_dispatcher() if hides_updates else contextlib.nullcontext():
                result = _RESPELLED.get(function, function)(*args, **kwargs)
        except RuntimeError as error:
            if "data is not allocated" in str(error) or "access data pointer" in str(error):
                raise self.refusal(name, Refusal.READS_DATA) from None
            raise
        if self._is_faithful and records_grad and function is not torch.autograd.grad:
            self._require_no_hidden_update(self.calls[count:])
        for tensor, (version, value) in zip(tensors, before, strict=True):
            if tensor._version != version or (hides_updates and self.value_of(tensor) is not value):
                self._note_update(value.base, value.requires_grad and records_grad)
                self.hidden_updates.update([value.base] if hides_updates else [])
        return result

    def _require_no_hidden_update(self, calls: Sequence[Call]) -> None:
        """A function that turns autograd off may be updating in place, which keeps a gradient."""
        for call in calls:
            is_cut = not call.records_grad and any(x.requires_grad for x in call.operands)
            is_real = any(value.dtype.is_floating_point for value in call.values)
            if is_cut and is_real and not call.origin.custom:
                raise self.refusal(self._function, "part of it is hidden from autograd")

    def _note_update(self, old: Value, is_seen_by_autograd: bool) -> None:
        self.last_update[old] = self.step
        if self._is_faithful and old.requires_grad and not is_seen_by_autograd:
            why = "it changes a tensor that takes a gradient, in a way that autograd does not see"
            raise self.refusal(self._function, why)

    def on_operator(self, op: Any, args: Any, kwargs: Any) -> Any:
        """A call of an ATen operator, below functionalisation."""
        if self._is_paused or op.namespace == "prim":
            return op(*args, **kwargs)
        if _is_composite(op):  # autograd takes these apart, but a decomposition is below it
            with self._dispatch:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        operands, options = mapped(self._value, (args, kwargs))
        call = Call(op, operands, options, self._origin(), torch.is_grad_enabled())
        hides_updates = op is aten.native_batch_norm.default and args[5] and args[3] is not None
        if op._schema.is_mutable or hides_updates:
            raise self.refusal(call.name, "PyTorch has no form of it that leaves its input alone")
        try:
            result = op(*args, **kwargs)
        except _NEEDS_DATA:
            raise self.refusal(call.name, Refusal.READS_DATA) from None
        except fake_tensor.UnsupportedOperatorException:
            raise self.refusal(call.name, "PyTorch cannot tell the shape of its result") from None
        tensors = list(leaves(result)) if result is not None else []
        if tensors and not any(isinstance(leaf, torch.Tensor) for leaf in tensors):
            return result  # a fact about shapes or constants
        call.body = self._decomposed(op, args, kwargs)
        call.is_single = isinstance(result, torch.Tensor)
        call.results = [self._result(call, leaf) for leaf in tensors]
        for value in call.values[1:] if _HAS_ONE_GRADIENT.fullmatch(call.name) else ():
            value.requires_grad = False
        self.calls.append(call)
        return result

    def _result(self, call: Call, tensor: Any) -> Value | None:
        if tensor is None:
            return None
        if not isinstance(tensor, torch.Tensor):
            raise self.refusal(call.name, "it returns more than tensors")
        value = _described(tensor)
        value.call, is_real = call, value.dtype.is_floating_point or value.dtype.is_complex
        is_followed = call.records_grad or call.origin.custom
        if is_real and is_followed and call.op is not aten.detach.default:
            value.requires_grad = any(operand.requires_grad for operand in call.operands)
        self._values[id(tensor)] = tensor, value
        return value

    def _decomposed(self, op: Any, args: Any, kwargs: Any) -> Graph | None:
        if (decomposition := decomposition_of(op)) is None:
            return None
        outer, self.calls = self.calls, []
        try:
            with self._dispatch:
                result = decomposition(*args, **kwargs)
            if result is NotImplemented:
                return None
            return Graph(self.calls, [self._value(leaf) for leaf in leaves(result)])
        except Exception:  # the operator is then refused under its own name
            return None
        finally:
            self.calls = outer


def run_program(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Frames outside this one are not the program's."""
    return function(*args, **kwargs)


class _Functions(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._recorder.on_function(func, args, kwargs or {})


class _Dispatch(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._recorder.on_operator(func, args, kwargs or {})


@functools.cache
def _is_composite(op: Any) -> bool:
    name = op.name()
    is_operator = name.startswith("aten::") and not name.startswith("aten::sym_")
    is_known = is_operator and torch._C._dispatch_has_kernel(name)
    return bool(is_known and torch._C._dispatch_has_kernel_for_dispatch_key(name, _COMPOSITE))


def _described(tensor: torch.Tensor) -> Value:
    is_dense = tensor.layout is torch.strided and tensor.is_cpu and not tensor.is_nested
    strides = tuple(tensor.stride()) if is_dense else ()
    return Value(tuple(tensor.shape), strides, tensor.dtype, is_dense=is_dense)


def _is_functional(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and torch._is_functional_tensor(leaf)


def _is_traced(tensor: torch.Tensor) -> bool:
    return _is_functional(tensor) or torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def _bring_up_to_date(tensor: torch.Tensor) -> None:
    """A view is taken again after an update, and keeps its gradient in any mode."""
    with torch.enable_grad():
        torch._sync(tensor)  # type: ignore[attr-defined, no-untyped-call]
