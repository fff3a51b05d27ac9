"""The estimator's entry points."""

from collections.abc import Mapping, Sequence
from typing import Any

from lowering.cost.algebra.points import PointCounter
from lowering.cost.estimate import PerformanceEstimate
from lowering.cost.programs.groups import estimate_program
from lowering.cost.stages.counts import estimate_tensors
from lowering.cost.timing.machine import machine
from lowering.cost.timing.model import Prediction, predict
from lowering.ir.loops import Program
from lowering.runtime.host import thread_count
from lowering.runtime.kernel import Kernel
from te.ir.complex_tensors import as_pairs
from te.ir.graph import sizes_of, tensors_of
from te.ir.sizes import named_sizes, shape_value
from te.ir.tensor import Tensor


def estimate_performance(
    what: Tensor | Sequence[Tensor] | Program | Kernel,
    param_values: Mapping[Any, int] | None = None,
) -> PerformanceEstimate:
    """The cost of computing some tensors, and everything that they need, each stage once.

    For a loop program or a kernel, it is the cost of the loops as they are scheduled.
    `param_values` gives sizes, keyed by `te.var` or by name. Sizes left open give sympy formulas.
    Nothing is run or allocated, and the time taken does not depend on the sizes.
    """
    if isinstance(what, Program | Kernel):
        program = what.program if isinstance(what, Kernel) else what
        return estimate_program(program, _sizes(param_values, program.tensors))
    results = as_pairs(what, "The things to estimate")
    return estimate_tensors(results, PointCounter(_sizes(param_values, results)))


def predict_time(kernel: Kernel | Program, param_values: Mapping[Any, int] | None = None) -> float:
    """Seconds for one call on this machine, without running the kernel.

    `param_values` must give every symbolic size. The first use on a machine takes a few seconds,
    to measure it.
    """
    return time_by_stage(kernel, param_values).seconds


def time_by_stage(
    kernel: Kernel | Program, param_values: Mapping[Any, int] | None = None
) -> Prediction:
    if not isinstance(kernel, Kernel | Program):
        raise TypeError(
            f"predict_time takes a kernel or a loop program, but got {kernel!r:.60}. "
            "Pass what lowering.build or lowering.lower returns."
        )
    program = kernel.program if isinstance(kernel, Kernel) else kernel
    sizes = _sizes(param_values, program.tensors)
    if missing := [name for name in (*program.sizes, *program.run_time_sizes) if name not in sizes]:
        raise ValueError(
            f"The time depends on {', '.join(missing)}. "
            f"Give a value, as in predict_time(kernel, {dict.fromkeys(missing, 1000)})."
        )
    threads = kernel.threads if isinstance(kernel, Kernel) else thread_count()
    return predict(program, sizes, machine(), threads)


def _sizes(param_values: Mapping[Any, int] | None, tensors: Sequence[Tensor]) -> dict[str, int]:
    if param_values is not None and not isinstance(param_values, Mapping):
        raise TypeError(
            f"param_values must map sizes to numbers, as in {{'n': 1000}}, but is {param_values!r}."
        )
    sizes = named_sizes(param_values)
    if "steps" in sizes:  # it stands for those of every loop with an exit test
        loops = sizes_of([], tensors_of(tensors), run_time=True)
        sizes = dict.fromkeys(loops, sizes["steps"]) | sizes
    for tensor in tensors:
        if sizes.keys() >= set(sizes_of([], [tensor])):
            shape_value(tensor, sizes)  # refuses a negative extent, as a kernel would
    return sizes
