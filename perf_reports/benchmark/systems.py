"""How each system runs a workload. A step computes the output and every gradient, afresh."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import autodiff
from lowering.runtime.arrays import Array
from perf_reports.benchmark.workload import Workload, random_head

Step = Callable[[], Sequence[Any]]
Steps = Iterator[tuple[str, Step]]


class System(NamedTuple):
    """`steps` has one for each spelling, with its name. `needs` is a module to import."""

    title: str
    steps: Callable[[Workload, list[Array]], Steps]
    needs: str | None = None
    is_peer: bool = False


def _kernel_steps(workload: Workload, arrays: list[Array]) -> Steps:
    for name, spelling in workload.spellings().items():
        kernel = spelling.kernel()
        yield name, functools.partial(kernel, *arrays, random_head(kernel.program.inputs[-1].shape))


def _torch_step(arrays: list[Array], forward: Callable[..., Any], compiled: bool = False) -> Step:
    import torch

    inputs = [torch.from_numpy(a).requires_grad_(a.dtype.kind == "f") for a in arrays]
    floats = [tensor for tensor in inputs if tensor.requires_grad]
    head = torch.from_numpy(random_head(forward(*inputs).shape))
    forward = torch.compile(forward) if compiled else forward

    def step() -> Sequence[Any]:
        output = forward(*inputs)
        return output.detach(), *torch.autograd.grad(output, floats, head)

    return step


def _adapter_steps(workload: Workload, arrays: list[Array]) -> Steps:
    for name, spelling in workload.spellings().items():
        yield name, _torch_step(arrays, autodiff.custom_op(spelling.operator))


def _torch_steps(workload: Workload, arrays: list[Array], compiled: bool = False) -> Steps:
    if workload.compiles_in_torch or not compiled:
        for name, forward in workload.functions("torch_peer").items():
            yield name, _torch_step(arrays, forward, compiled)


def _jax_steps(workload: Workload, arrays: list[Array]) -> Steps:
    for name, forward in workload.functions("jax_peer").items():
        yield name, _jax_step(arrays, forward)


def _jax_step(arrays: list[Array], forward: Callable[..., Any]) -> Step:
    import jax

    floats = [jax.numpy.asarray(a) for a in arrays if a.dtype.kind == "f"]
    indices = [jax.numpy.asarray(a) for a in arrays if a.dtype.kind != "f"]
    head = jax.numpy.asarray(random_head(jax.eval_shape(forward, *floats, *indices).shape))

    @jax.jit
    def both(floats: list[Any], indices: list[Any], head: Any) -> Sequence[Any]:
        output, pullback = jax.vjp(lambda *xs: forward(*xs, *indices), *floats)
        return output, *pullback(head)

    wait: Callable[[Any], Sequence[Any]] = jax.block_until_ready
    return lambda: wait(both(floats, indices, head))


SYSTEMS = {
    "adapter": System("tegrad custom_op", _adapter_steps, "torch"),
    "ours": System("tegrad joint kernel", _kernel_steps),
    "eager": System("PyTorch", _torch_steps, "torch", is_peer=True),
    "compile": System(
        "torch.compile", functools.partial(_torch_steps, compiled=True), "torch", is_peer=True
    ),
    "jax": System("JAX", _jax_steps, "jax", is_peer=True),
}
