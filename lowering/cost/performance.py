"""The estimator's entry point."""

from collections.abc import Mapping, Sequence
from typing import Any

from lowering.cost.estimate import PerformanceEstimate, summarise
from lowering.cost.points import PointCounter
from lowering.cost.stages import peak_of_stages, work_of_stages
from te.ir.graph import sizes_of
from te.ir.sizes import named_sizes, shape_value
from te.ir.stages import Nest, Stage
from te.ir.views import plain_stages
from te.tensor import Tensor, as_tensors


def estimate_performance(
    what: Tensor | Sequence[Tensor], param_values: Mapping[Any, int] | None = None
) -> PerformanceEstimate:
    """The cost of computing some tensors, and everything that they need, each stage once.

    `param_values` gives sizes, keyed by `te.var` or by name. Sizes left open give sympy formulas.
    Nothing is run or allocated, and the time taken does not depend on the sizes.
    """
    if param_values is not None and not isinstance(param_values, Mapping):
        raise TypeError(
            f"param_values must map sizes to numbers, as in {{'n': 1000}}, but is {param_values!r}."
        )
    results, sizes = as_tensors(what, "The things to estimate"), named_sizes(param_values)
    for tensor in results:
        if sizes.keys() >= set(sizes_of([], [tensor])):
            shape_value(tensor, sizes)  # refuses a negative extent, as a kernel would
    stages, counter = plain_stages(results), PointCounter(sizes)
    rows = list(zip(map(_name, stages), work_of_stages(stages, counter), strict=True))
    return summarise(rows, peak_of_stages(stages, results, counter))


def _name(stage: Stage) -> str:
    names = ", ".join(tensor.name for tensor in stage.outputs)
    combines = isinstance(stage, Nest) and any(write.combine != "set" for write in stage.writes)
    return f"{names} (scatter)" if combines else names
