"""Layers and linear algebra of `te.ops` against PyTorch's own kernels, gradients included.

python -m perf_reports.studies.library_speed [PATTERN]
"""

import ctypes
import functools
import platform
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import autodiff
import lowering
import te
from perf_reports.benchmark.measuring import compared_seconds
from te import ops

SECONDS = 0.4  # for which each system is timed on each row
TOLERANCE = 1e-3  # the relative L2 error, against PyTorch, up to which a time is reported
_KEEP_FREED_MEMORY = {-1: 2**31 - 1, -4: 0}  # M_TRIM_THRESHOLD, M_MMAP_MAX


class Row(NamedTuple):
    """`call(operator, *tensors)` applies either library's operator of that name."""

    operator: str
    shapes: Sequence[tuple[int, ...]]
    call: Callable[..., Any] = lambda operator, *tensors: operator(*tensors)
    note: str = ""

    @property
    def title(self) -> str:
        shapes = ", ".join("x".join(map(str, shape)) for shape in self.shapes[:2])
        return f"{self.operator} {shapes} {self.note}".strip()


def _with_options(operator: str, shapes: Sequence[tuple[int, ...]], **options: Any) -> Row:
    note = " ".join(f"{key}={value}" for key, value in options.items())
    return Row(operator, shapes, lambda f, *tensors: f(*tensors, **options), note)


def _norm(operator: str, shape: tuple[int, ...], size: int, argument: Any, affine: int) -> Row:
    return Row(operator, [shape, *[(size,)] * affine], lambda f, x, *w: f(x, argument, *w))


_ATTENTION = "scaled_dot_product_attention"
_ORDERS = (4, 8, 13, 16, 32)
ROWS = [
    Row(_ATTENTION, [(8, 8, 128, 64)] * 3),
    Row(_ATTENTION, [(2, 8, 512, 64)] * 3),
    Row(_ATTENTION, [(1, 4, 2048, 64)] * 3),
    _with_options(_ATTENTION, [(8, 4, 256, 32)] * 3, is_causal=True),
    _with_options(_ATTENTION, [(2, 8, 1024, 64)] * 3, is_causal=True),
    _with_options("conv1d", [(16, 64, 1024), (64, 64, 3), (64,)], padding=1),
    _with_options("conv1d", [(32, 32, 500), (64, 32, 5), (64,)]),
    _with_options("conv1d", [(8, 128, 512), (256, 128, 4), (256,)], stride=2, padding=1),
    _with_options("conv1d", [(8, 256, 1024), (256, 1, 7), (256,)], padding=3, groups=256),
    _norm("group_norm", (16, 64, 56, 56), 64, 8, 2),
    _norm("group_norm", (32, 256, 14, 14), 256, 32, 2),
    _norm("rms_norm", (4096, 1024), 1024, (1024,), 1),
    _norm("rms_norm", (16, 256, 128), 128, (128,), 1),
    _norm("layer_norm", (4096, 1024), 1024, (1024,), 2),
    *(Row("cholesky", [(2048, n, n)]) for n in _ORDERS),
    *(Row("solve", [(2048, n, n), (2048, n)]) for n in _ORDERS),
    *(Row("solve", [(2048, n, n)] * 2) for n in _ORDERS),
]


def _inputs(row: Row) -> list[Any]:
    import torch

    torch.manual_seed(0)
    first, *others = (torch.randn(shape) for shape in row.shapes)
    if row.operator in ("cholesky", "solve"):  # well conditioned, and in need of pivoting
        n = first.shape[-1]
        first = first @ first.mT + n * torch.eye(n)
        first = first[:, torch.randperm(n)].contiguous() if row.operator == "solve" else first
    return [tensor.requires_grad_() for tensor in (first, *others)]


def steps(row: Row) -> list[Callable[[], Sequence[Any]]]:
    """PyTorch's own, a kernel, and the same operator as a `custom_op` in PyTorch."""
    import torch

    module = torch.linalg if hasattr(torch.linalg, row.operator) else torch.nn.functional
    theirs, ours = (functools.partial(row.call, getattr(m, row.operator)) for m in (module, ops))
    tensors = _inputs(row)
    head = torch.randn(theirs(*tensors).shape)

    def in_torch(forward: Callable[..., Any]) -> Sequence[Any]:
        output = forward(*tensors)
        return output.detach(), *torch.autograd.grad(output, tensors, head)

    inputs = [te.placeholder(shape) for shape in row.shapes]
    y, g = ours(*inputs), te.placeholder(tuple(head.shape))
    kernel = lowering.build([y, *autodiff.differentiate(y, inputs, g)], [*inputs, g])
    return [
        functools.partial(in_torch, theirs),
        functools.partial(kernel, *(tensor.detach().numpy() for tensor in (*tensors, head))),
        functools.partial(in_torch, autodiff.custom_op(ours)),
    ]


def line(row: Row, seconds: float = SECONDS) -> str:
    systems = steps(row)
    expected = [np.asarray(result) for result in systems[0]()]
    for step in systems[1:]:
        for actual, wanted in zip(step(), expected, strict=True):
            if not np.linalg.norm(np.asarray(actual) - wanted) <= TOLERANCE * np.linalg.norm(
                wanted
            ):
                raise AssertionError(f"{row.title} disagrees with PyTorch.")
    times = compared_seconds(systems, seconds)
    cells = [*(f"{1000 * t:.2f}" for t in times), *(f"{times[0] / t:.2f}" for t in times[1:])]
    return f"| {row.title} | {' | '.join(cells)} |"


def main(pattern: str = "") -> None:
    import torch

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in _KEEP_FREED_MEMORY.items():
            mallopt(option, value)  # so that page faults do not decide the race
    print(
        "# The library against PyTorch's kernels\n\n"
        f"Milliseconds for the output and every gradient in float32, on {torch.get_num_threads()} "
        f"threads of {platform.machine()} with {torch.backends.cpu.get_cpu_capability()}, against "
        f"PyTorch {torch.__version__}.\nA ratio is PyTorch's time over tegrad's. "
        "Made by `python -m perf_reports.studies.library_speed`.\n\n"
        "| Operator and shapes | PyTorch | tegrad | tegrad in PyTorch | Ratio | In PyTorch |\n"
        "|---|--:|--:|--:|--:|--:|"
    )
    for row in ROWS:
        if re.search(pattern, row.title):
            print(line(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:2])
