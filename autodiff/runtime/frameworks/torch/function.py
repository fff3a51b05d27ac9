"""Custom ops on PyTorch tensors.

Ordinary tensors go straight to the kernel. Under a tracer, the kernel is hidden in one library op
that finds its operation by fingerprint. Each rule of the autograd function applies a derived
operation in turn, so that transforms nest to any depth.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from autodiff.runtime.tracing.arguments import Structure
from autodiff.runtime.tracing.operation import Operation, spread
from autodiff.runtime.tracing.tracer import Tracer
from te.core import dtypes

_TORCH_DTYPES = {np.dtype(name): getattr(torch, name) for name in dtypes.ALL}
_ORDINARY = (torch.Tensor, torch.nn.Parameter)
_CPU = torch.device("cpu")
_traced: dict[str, Operation] = {}  # compiled graphs hold only the fingerprint, for any time


def call(tracer: Tracer, structure: Structure, values: Sequence[Any]) -> Any:
    tensors = [x if isinstance(x, torch.Tensor) else _from_numpy(x) for x in values]
    for place, tensor in enumerate(tensors):
        if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested:
            form = "nested" if tensor.is_nested else tensor.layout
            raise ValueError(
                f"{tracer.describe(structure, len(tensors), place)} is a {form} tensor on "
                f"{tensor.device}, but tegrad takes dense tensors on the CPU. "
                "Convert it with .cpu() or .to_dense()."
            )
    trace_with = tracer.trace if _are_ordinary(tensors) else tracer.trace_dynamic
    trace = trace_with(structure, tensors)
    return trace.pack(_apply(trace.operation, tensors))


def _from_numpy(value: Any) -> torch.Tensor:
    array = np.asarray(value)
    return torch.from_numpy(np.require(array, array.dtype.name, ["C", "W"]))


def _are_ordinary(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether their memory may be read, with no tracer that must see it happen."""
    return (
        all(type(tensor) in _ORDINARY and torch._C._has_storage(tensor) for tensor in tensors)
        and not any(map(torch._is_functional_tensor, tensors))
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._get_tracing_state()
    )


def _apply(operation: Operation, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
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
    elif recording or forward_ad._current_level >= 0:
        results = _Eager.apply(operation, *tensors)  # type: ignore[no-untyped-call]
    else:
        results = _run(operation, tensors)
    return results[:count]


def _run(operation: Operation, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    if _are_ordinary(tensors):
        return tuple(_launch(operation, tensors))
    _traced.setdefault(operation.fingerprint, operation)
    return tuple(_opaque_call(list(tensors), operation.fingerprint))


def _launch(operation: Operation, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    kernel, inputs = operation.kernel, [_as_buffer(tensor) for tensor in tensors]
    plan = kernel.plan([tensor.shape for tensor in inputs])
    results = [_empty(shape, dtype) for _, shape, dtype in plan.results]
    kernel.launch_at(plan, map(torch.Tensor.data_ptr, inputs), map(torch.Tensor.data_ptr, results))
    kernel.trim(results)
    return results


def _as_buffer(tensor: torch.Tensor) -> torch.Tensor:
    """A lazily negated tensor, or a symbolic zero at address 0, is not what its memory holds."""
    address = tensor.data_ptr()
    if tensor.is_contiguous() and address and not address % tensor.itemsize and not tensor.is_neg():
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _empty(shape: Sequence[int], dtype: np.dtype[Any]) -> torch.Tensor:
    return torch.empty(shape, dtype=_TORCH_DTYPES[dtype], device=_CPU)


@torch.library.custom_op("tegrad::call", mutates_args=(), device_types="cpu")
def _opaque_call(tensors: list[torch.Tensor], fingerprint: str) -> list[torch.Tensor]:
    if fingerprint not in _traced:
        raise RuntimeError(
            "This graph calls a tegrad op that was traced in another process. Trace it again here."
        )
    return _launch(_traced[fingerprint], tensors)


@_opaque_call.register_fake
def _fake_call(tensors: list[torch.Tensor], fingerprint: str) -> list[torch.Tensor]:
    operation = _traced[fingerprint]
    shapes = operation.result_shapes(tensor.shape for tensor in tensors)
    return [_empty(n, np.dtype(t.dtype)) for n, t in zip(shapes, operation.results, strict=True)]


def _remember(ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
    operation, *tensors = inputs
    ctx.operation, count = operation, len(operation.outputs)
    saved = [*tensors[: len(operation.inputs)], *(output[k] for k in operation.saved_places)]
    ctx.save_for_backward(*saved)
    ctx.save_for_forward(*saved)
    ctx.set_materialize_grads(False)
    constant = [y for k, y in enumerate(output) if k >= count or not y.is_floating_point()]
    ctx.mark_non_differentiable(*constant)


def _derive(
    derivative: Operation, saved: Sequence[torch.Tensor], seeds: Sequence[torch.Tensor]
) -> Sequence[torch.Tensor]:
    count = len(saved) - len(derivative.known)
    return _apply(derivative, [*saved[:count], *seeds, *saved[count:]])


def _gradients(ctx: Any, heads: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
    operation: Operation = ctx.operation
    wanted = tuple(needed[: len(operation.inputs)])
    pairs = zip(heads, operation.float_outputs, strict=False)
    seeded = tuple([real and head is not None for head, real in pairs])
    if not any(seeded) or not any(wanted):
        return [None] * len(needed)
    seeds = list(itertools.compress(heads, seeded))
    gradients = _derive(operation.pullback(wanted, seeded), ctx.saved_tensors, seeds)
    return [*spread(gradients, wanted), *[None] * len(operation.known)]


# An exported graph calls the library op with no autograd function around it.
_opaque_call.register_autograd(
    lambda ctx, heads: (_gradients(ctx, heads, ctx.needs_input_grad[0]), None),
    setup_context=lambda ctx, inputs, output: _remember(
        ctx, (_traced[inputs[1]], *inputs[0]), output
    ),
)


class _Rules(torch.autograd.Function):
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
            saved = [primal for primal, _ in map(forward_ad.unpack_dual, ctx.saved_tensors)]
            results = _derive(operation.pushforward(moved), saved, seeds)
        kept = len(operation.results) - len(operation.outputs)
        return *spread(results, operation.float_outputs), *[None] * kept


class _Eager(_Rules):
    """A function with `setup_context` inspects its own signature at every call."""

    @staticmethod
    def forward(ctx: Any, operation: Operation, *tensors: torch.Tensor) -> Any:
        results = _run(operation, tensors)
        _remember(ctx, (operation, *tensors), results)
        return results


class _Transformable(_Rules):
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
        return tuple(_apply(operation.batched(mapped), inputs)), 0 if any(mapped) else None
