"""Custom ops on JAX arrays: one primitive, whose rules each bind a derived operation.

`custom_vjp` has no forward mode, and `custom_jvp` cannot transpose an opaque tangent.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from autodiff.runtime.frameworks.jax import xla
from autodiff.runtime.tracing.operation import Operation, Pushforward, spread
from autodiff.runtime.tracing.snapshot import Snapshot
from autodiff.runtime.tracing.tracer import Tracer
from te.core import dtypes
from te.ir.tensor import Tensor

_NARROW_DTYPES = frozenset(name for name in dtypes.ALL if dtypes.ITEM_SIZE[name] < 8)
# A run-time float travels as two words, or JAX would round it unless 64-bit types are enabled.
_WORD = np.dtype("uint32")
_ONLY_CPU = "tegrad runs on the CPU. Move the arrays there with jax.device_put."

_primitive = Primitive("tegrad")
_primitive.multiple_results = True


def call(tracer: Tracer, snapshot: Snapshot) -> Any:
    # NumPy's arrays are copied, as JAX would share their memory until the backward pass.
    arrays = [x if isinstance(x, jax.Array) else jnp.array(x) for x in snapshot.arrays]
    count = len(arrays)
    trace = tracer.trace(snapshot, arrays)
    arrays[count:] = [scalar.reshape(1).view(_WORD) for scalar in arrays[count:]]
    operation = trace.operation
    if not jax.enable_x64.value and any(t.dtype not in _NARROW_DTYPES for t in operation.outputs):
        operation = operation.storing(tuple(t.dtype.replace("64", "32") for t in operation.outputs))
    return trace.pack(_bind(operation, arrays))


def _bind(operation: Operation, operands: Sequence[Any]) -> list[Any]:
    # Under shard_map, an operand that all devices share must be marked as varying with the others.
    # The transpose of that mark is what sums its gradient over the devices.
    varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    if everywhere := frozenset().union(*varying):
        operands = [
            jax.lax.pcast(operand, tuple(sorted(everywhere - own)), to="varying")
            for operand, own in zip(operands, varying, strict=True)
        ]
    return list(_primitive.bind(*operands, operation=operation))  # type: ignore[no-untyped-call]


def _run_now(*arrays: Any, operation: Operation) -> Any:
    for array in arrays:
        for device in array.devices() if hasattr(array, "devices") else ():
            if device.platform != "cpu":
                raise ValueError(f"An argument is on {device}, but {_ONLY_CPU}")
    results = operation.kernel(*map(_as_operand, arrays, operation.operands))
    return jax.device_put(list(results), _first_cpu())


def _is_in_words(operand: Any, tensor: Tensor) -> bool:
    return tensor.dtype == "float64" and getattr(operand, "dtype", None) == _WORD


def _as_operand(array: Any, tensor: Tensor) -> Any:
    if _is_in_words(array, tensor):
        return np.asarray(array).view("float64").reshape(())
    return np.asarray(array, tensor.dtype)


def _shapes(operands: Sequence[Any], operation: Operation) -> list[tuple[int, ...]]:
    pairs = zip(operands, operation.operands, strict=True)
    return [() if _is_in_words(x, tensor) else tuple(x.shape) for x, tensor in pairs]


def _first_cpu() -> Any:
    return None if jax.default_backend() == "cpu" else jax.local_devices(backend="cpu")[0]


def _result_types(*operands: Any, operation: Operation) -> list[Any]:
    shapes = operation.result_shapes(_shapes(operands, operation))
    whole = jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())  # type: ignore[no-untyped-call]
    return [
        operands[0].update(shape=shape, dtype=np.dtype(t.dtype), weak_type=False, sharding=whole)
        for shape, t in zip(shapes, operation.results, strict=True)
    ]


def _lower(context: Any, *operands: Any, operation: Operation) -> Any:
    if tuple(context.platforms or context.module_context.platforms) != ("cpu",):
        raise ValueError(f"This function is being compiled for an accelerator, but {_ONLY_CPU}")
    key = xla.register(operation, _shapes(context.avals_in, operation))
    return jax.ffi.ffi_lowering(xla.TARGET)(context, *operands, key=np.int64(key))


def _zero_like(result: Any) -> Any:
    return ad.Zero(jax.typeof(result).to_tangent_aval())


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, operation: Operation) -> Any:
    inputs, count = operands[: len(operation.inputs)], len(operation.results)
    pairs = zip(tangents, operation.float_inputs, strict=False)
    moved = tuple(real and not isinstance(tangent, ad.Zero) for tangent, real in pairs)
    if not any(moved) or not any(operation.float_outputs):
        results = _bind(operation, operands)
        return results, [_zero_like(result) for result in results]
    forward = operation.saving(moved, None if jax.enable_x64.value else _NARROW_DTYPES)
    results = _bind(forward, operands)
    saved = [results[place] for place in forward.saved_places]
    derived = _bind(
        forward.pushforward(moved), [*inputs, *itertools.compress(tangents, moved), *saved]
    )
    known = itertools.zip_longest(results[:count], spread(derived, operation.float_outputs))
    return results[:count], [_zero_like(y) if tangent is None else tangent for y, tangent in known]


def _transpose(heads: Sequence[Any], *operands: Any, operation: Operation) -> list[Any]:
    """The transpose of a linear function is its gradient, at any point."""
    linear = [isinstance(operand, ad.UndefinedPrimal) for operand in operands]
    pairs = zip(heads, operation.float_outputs, strict=False)
    seeded = tuple(real and not isinstance(head, ad.Zero) for head, real in pairs)
    if not any(seeded):
        return [None] * len(operands)
    seeds, count = list(itertools.compress(heads, seeded)), len(operation.inputs)
    if isinstance(operation, Pushforward) and not any(linear[: len(operation.primal.inputs)]):
        primal = operation.primal
        wanted = spread(linear[len(primal.inputs) : count], operation.moved, False)
        backward = primal.pullback(
            tuple(wanted), tuple(spread(seeded, primal.float_outputs, False))
        )
        arguments = [*operands[: len(primal.inputs)], *seeds, *operands[count:]]
    else:
        backward = operation.plain().pullback(tuple(linear[:count]), seeded)
        point = [
            jnp.zeros(x.aval.shape, x.aval.dtype) if is_unknown else x
            for x, is_unknown in zip(operands[:count], linear, strict=False)
        ]
        arguments = [*point, *seeds]
    unknown = itertools.compress(operands, linear)
    gradients = list(map(_sharded_like, _bind(backward, arguments), unknown))
    return [*spread(gradients, linear[:count]), *[None] * len(operation.known)]


def _sharded_like(gradient: Any, operand: Any) -> Any:
    """A kernel's results are whole on each device, but a gradient has the type of its operand."""
    sharding = operand.aval.sharding
    is_same = jax.typeof(gradient).sharding.spec == sharding.spec
    return gradient if is_same else jax.sharding.reshard(gradient, sharding)  # type: ignore[no-untyped-call]


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, operation: Operation) -> Any:
    pairs = list(zip(operands, axes, strict=True))[: len(operation.inputs)]
    mapped = tuple(axis is not None for _, axis in pairs)
    inputs = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    results = _bind(operation.batched(mapped), inputs)
    return results, [0 if any(mapped) else None] * len(results)


_primitive.def_impl(_run_now)  # type: ignore[no-untyped-call]
_primitive.def_abstract_eval(_result_types)  # type: ignore[no-untyped-call]
mlir.register_lowering(_primitive, _lower)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
