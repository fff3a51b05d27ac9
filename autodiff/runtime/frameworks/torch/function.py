"""Custom ops on PyTorch tensors.

Ordinary tensors go straight to the kernel. Under a tracer, the kernel is hidden in one library op
that finds its operation by fingerprint. Each rule of the autograd function applies a derived
operation in turn, so that transforms nest to any depth.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from autodiff.runtime.tracing.operation import Mask, Operation, spread
from autodiff.runtime.tracing.snapshot import Snapshot
from autodiff.runtime.tracing.tracer import Tracer, describe
from te.ir.graph import tensors_of

_ORDINARY = frozenset((torch.Tensor, torch.nn.Parameter))
_CPU = torch.device("cpu")
_LARGEST_ITEM_BYTES = 8
_SHAPE = operator.attrgetter("shape")
_traced: dict[str, Operation] = {}  # compiled graphs hold only the fingerprint, for any time
# A compiled graph may enter forward mode without telling `forward_ad`.
in_graph = ContextVar("in a compiled graph", default=False)


def call(tracer: Tracer, snapshot: Snapshot) -> Any:
    key = None if snapshot.kwargs else layouts(snapshot.args)
    tensors: list[Any] = [
        x if isinstance(x, torch.Tensor) else _converted(x) for x in snapshot.arrays
    ]
    _require_dense(snapshot, tensors, snapshot.captured)
    if torch.is_autocast_enabled("cpu"):
        tensors = _promoted(tensors)
    trace = tracer.trace(snapshot, tensors, _has_symbols(tensors))
    if snapshot.captured or snapshot.floats:
        tensors = [x if isinstance(x, torch.Tensor) else _converted(x) for x in tensors]
        _require_dense(snapshot, tensors, ())
    elif key:
        tracer.remember(snapshot, key, trace, [])
    return trace.pack(apply_operation(trace.operation, tensors))


def layouts(args: Sequence[Any]) -> tuple[Any, ...] | None:
    """A key to the trace, if all are plain tensors that `call` would pass on as they are.

    After a kernel has streamed through the caches, each step that a call skips saves many misses.
    """
    key: tuple[Any, ...] = ()
    for x in args:
        if type(x) not in _ORDINARY or x._has_symbolic_sizes_strides or x.is_nested:
            return None
        key += x.shape, x.dtype, x.layout, x.is_cpu
    return None if torch.is_autocast_enabled("cpu") else key


def _converted(value: Any) -> torch.Tensor:
    """A copy if a backward pass may read it, as PyTorch cannot see NumPy's changes in place."""
    array = np.asarray(value)
    array = np.require(array, array.dtype.name, ["C", "W"])
    array = array.copy() if torch.is_grad_enabled() else array
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _promoted(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Autocast hands an op narrow activations beside float32 weights, where its author tested one
    dtype. So they are widened, as for PyTorch's own operators that need their operands alike.
    """
    if not any(x.dtype is torch.float32 and x.ndim for x in tensors):
        return tensors
    return [x.float() if x.dtype is torch.get_autocast_dtype("cpu") else x for x in tensors]


def _require_dense(snapshot: Snapshot, tensors: Sequence[torch.Tensor], but: Sequence[int]) -> None:
    for place, tensor in enumerate(tensors):
        is_dense = tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested
        if not is_dense and place not in but:
            form = "nested" if tensor.is_nested else tensor.layout
            raise ValueError(
                f"{describe(snapshot, place)} is a {form} tensor on {tensor.device}, but tegrad "
                "takes dense tensors on the CPU. Convert it with .cpu() or .to_dense()."
            )


def _has_symbols(tensors: Sequence[torch.Tensor]) -> bool:
    return any(tensor._has_symbolic_sizes_strides for tensor in tensors)


def _are_ordinary(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether their memory may be read, with no tracer that must see it happen."""
    return (
        _ORDINARY.issuperset(map(type, tensors))
        and all(map(torch._C._has_storage, tensors))
        and not any(map(torch._is_functional_tensor, tensors))
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._get_tracing_state()
    )


def _may_have_tangents() -> bool:
    return forward_ad._current_level >= 0 or in_graph.get()


def apply_operation(
    operation: Operation, tensors: Sequence[torch.Tensor]
) -> Sequence[torch.Tensor]:
    """The results of `operation`, recorded for whichever transforms are at work."""
    if torch._C._get_tracing_state():  # torch.jit.trace cannot store a function of Python's
        return _run(operation, tensors)
    count = len(operation.results)
    wanted = tuple([tensor.requires_grad for tensor in tensors[: len(operation.inputs)]])
    recording = any(wanted) and torch.is_grad_enabled()
    operation = operation.saving(wanted) if recording else operation
    results: Sequence[torch.Tensor]
    if torch._C._are_functorch_transforms_active():
        results = _Transformable.apply(operation, *tensors)  # type: ignore[no-untyped-call]
    elif recording or _may_have_tangents():
        if recording and not operation.is_built and _are_ordinary(tensors):
            operation.start_builds(wanted)
        results = _Eager.apply(operation, *tensors)  # type: ignore[no-untyped-call]
    else:
        results = _run(operation, tensors)
    return results[:count]


def _run(operation: Operation, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    if _are_ordinary(tensors):
        return tuple(_launch(operation, tensors))
    _traced.setdefault(operation.fingerprint, operation)
    return tuple(torch.ops.tegrad.call(list(tensors), operation.fingerprint))


def _launch(operation: Operation, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """A kernel may have hundreds of small operands, so the usual call runs no Python for each."""
    kernel, addresses = operation.kernel, [*map(torch.Tensor.data_ptr, tensors)]
    if (
        operation.takes_booleans
        or not all(addresses)
        or math.gcd(*addresses) % _LARGEST_ITEM_BYTES
        or not all(map(torch.Tensor.is_contiguous, tensors))
        or any(map(torch.Tensor.is_neg, tensors))
    ):
        tensors = [*map(_as_buffer, tensors)]
        addresses = [*map(torch.Tensor.data_ptr, tensors)]
    plan = kernel.plan([*map(_SHAPE, tensors)])
    results = [_allocator(dtype)(shape) for _, shape, dtype in plan.results]
    kernel.launch_at(plan, addresses, map(torch.Tensor.data_ptr, results))
    kernel.trim(results)
    return results


def _as_buffer(tensor: torch.Tensor) -> torch.Tensor:
    """A lazily negated tensor, or a symbolic zero at address 0, is not what its memory holds."""
    if tensor.dtype is torch.bool and tensor.numpy().view("uint8").max(initial=0) > 1:
        return tensor.view(torch.uint8).ne(0).contiguous()  # any byte but 0 is true, and C needs 1
    address = tensor.data_ptr()
    if tensor.is_contiguous() and address and not address % tensor.itemsize and not tensor.is_neg():
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


@functools.cache
def _allocator(dtype: np.dtype[Any]) -> Callable[[Sequence[int]], torch.Tensor]:
    return functools.partial(torch.empty, dtype=getattr(torch, dtype.name), device=_CPU)


def _operation_of(fingerprint: str) -> Operation:
    if fingerprint not in _traced:
        raise RuntimeError(
            "This graph calls a tegrad op that was traced in another process. Trace it again here."
        )
    return _traced[fingerprint]


def _fake_call(tensors: list[torch.Tensor], fingerprint: str) -> list[torch.Tensor]:
    operation = _operation_of(fingerprint)
    shapes = operation.result_shapes(tensor.shape for tensor in tensors)
    return [
        _allocator(np.dtype(t.dtype))(n) for n, t in zip(shapes, operation.results, strict=True)
    ]


def _remember(
    ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor], has_tangents: bool = True
) -> None:
    operation, *tensors = inputs
    ctx.operation, count = operation, len(operation.outputs)
    saved = [*tensors[: len(operation.inputs)], *(output[k] for k in operation.saved_places)]
    ctx.save_for_backward(*saved)
    if has_tangents:
        ctx.save_for_forward(*saved)
    ctx.set_materialize_grads(False)
    integers = itertools.compress(output, map(operator.not_, operation.float_outputs))
    constant = *integers, *output[count:]
    ctx.mark_non_differentiable(*constant)


def _derive(
    derivative: Operation, saved: Sequence[torch.Tensor], seeds: Sequence[torch.Tensor]
) -> Sequence[torch.Tensor]:
    count = len(saved) - len(derivative.known)
    return apply_operation(derivative, [*saved[:count], *seeds, *saved[count:]])


def _gradients(ctx: Any, heads: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
    operation: Operation = ctx.operation
    wanted = tuple(needed[: len(operation.inputs)])
    pairs = zip(heads, operation.float_outputs, strict=False)
    seeded = tuple([real and head is not None for head, real in pairs])
    if seeded != operation.float_outputs:
        wanted = _reached(operation, wanted, seeded)
    if not any(seeded) or not any(wanted):
        return [None] * len(needed)
    seeds = list(itertools.compress(heads, seeded))
    gradients = _derive(operation.pullback(wanted, seeded), ctx.saved_tensors, seeds)
    return [*spread(gradients, wanted), *[None] * len(operation.known)]


def _reached(operation: Operation, wanted: Mask, seeded: Mask) -> Mask:
    """An input that feeds no seeded output gets None, since an optimiser would act on zeros."""
    key = "reached", wanted, seeded
    if key not in operation.derived:
        outputs = itertools.compress(operation.definitions(), seeded)
        live = set(tensors_of(outputs, rules=True))
        pairs = zip(wanted, operation.inputs, strict=True)
        operation.derived[key] = tuple(chosen and tensor in live for chosen, tensor in pairs)
    reached: Mask = operation.derived[key]
    return reached


class Rules(torch.autograd.Function):
    @staticmethod
    def backward(ctx: Any, *heads: Any) -> tuple[Any, ...]:
        return None, *_gradients(ctx, heads, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        operation: Operation = ctx.operation
        pairs = zip(tangents[1:], operation.float_inputs, strict=False)
        moved = tuple(real and tangent is not None for tangent, real in pairs)
        if not any(moved) or not any(operation.float_outputs):
            return (None,) * len(operation.results)
        seeds = list(itertools.compress(tangents[1:], moved))
        # PyTorch turns forward mode off in here, which would give an outer level silent zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [forward_ad.unpack_dual(x, level=0).primal for x in ctx.saved_tensors]  # type: ignore[no-untyped-call]
            results = _derive(operation.pushforward(moved), saved, seeds)
        kept = len(operation.results) - len(operation.outputs)
        return *spread(results, operation.float_outputs), *[None] * kept


class _Eager(Rules):
    """A function with `setup_context` inspects its own signature at every call."""

    @staticmethod
    def forward(ctx: Any, operation: Operation, *tensors: torch.Tensor) -> Any:
        results = _run(operation, tensors)
        _remember(ctx, (operation, *tensors), results, _may_have_tangents())
        return results


class _InGraph(Rules):
    @staticmethod
    def forward(ctx: Any, operation: Operation, *tensors: torch.Tensor) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            results = tuple(torch.ops.tegrad.call(list(tensors), operation.fingerprint))
        _remember(ctx, (operation, *tensors), results)
        return results


class _Transformable(Rules):
    @staticmethod
    def forward(operation: Operation, *tensors: torch.Tensor) -> Any:
        return _run(operation, tensors)

    setup_context = staticmethod(_remember)

    @staticmethod
    def vmap(info: Any, in_dims: Any, *arguments: Any) -> Any:
        operation, *tensors = arguments
        axes = in_dims[1 : 1 + len(operation.inputs)]
        inputs = [x if k is None else x.movedim(k, 0) for x, k in zip(tensors, axes, strict=False)]
        mapped = tuple(axis is not None for axis in axes)
        return tuple(apply_operation(operation.batched(mapped), inputs)), 0 if any(mapped) else None


def _kernel(run: Callable[..., Sequence[torch.Tensor]]) -> Callable[..., list[torch.Tensor]]:
    return lambda tensors, fingerprint: list(run(_operation_of(fingerprint), *tensors))


# An exported graph calls the library op alone, so that applies the autograd functions in turn.
# `torch.library.register_autograd` has no forward mode, and would give tangents of zero.
_library = torch.library.Library("tegrad", "DEF")  # type: ignore[no-untyped-call]
_library.define(
    "call(Tensor[] tensors, str fingerprint) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag]
)  # type: ignore[no-untyped-call]
for _key, _run_at_key in {
    "CPU": lambda operation, *tensors: _launch(operation, tensors),
    "Autograd": _InGraph.apply,
    "FuncTorchDynamicLayerFrontMode": _Transformable.apply,
}.items():
    _library.impl("call", _kernel(_run_at_key), _key)  # type: ignore[no-untyped-call]
torch.library.register_fake("tegrad::call", _fake_call, lib=_library)
