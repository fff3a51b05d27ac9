"""Random inputs for checking an operator."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from te.core import dtypes
from te.ir.graph import checks_of, placeholders_of, sizes_of, stages_of
from te.ir.sizes import named_sizes, shape_value, size_value, solve_sizes
from te.ir.tensor import Tensor

Array = np.ndarray[Any, Any]
Values = dict[Tensor, Array]

DEFAULT_RANGE = (-10, 10)
DEFAULT_SIZE = 13  # of a symbolic size with no value; a prime, so that vector loops have a tail


def is_range(spec: Any) -> bool:
    """A tuple is (low, high), and anything else holds the values themselves."""
    return isinstance(spec, tuple)


def sizes_for(
    outputs: Sequence[Tensor], specs: Mapping[Tensor, Any], chosen: Mapping[Any, int] | None
) -> dict[str, int]:
    """A value for every symbolic size: as chosen, as given values imply, or else the default."""
    shapes = [(tensor, np.shape(spec)) for tensor, spec in specs.items() if not is_range(spec)]
    names = sizes_of(stages_of(outputs), [*specs, *outputs])
    return dict.fromkeys(names, DEFAULT_SIZE) | solve_sizes(shapes, named_sizes(chosen))


def draw(tensor: Tensor, spec: Any, sizes: Mapping[str, int], rng: np.random.Generator) -> Array:
    """Values from `low` up to but not including `high`, or the given ones."""
    shape = shape_value(tensor, sizes)
    if not is_range(spec):
        return np.array(spec, tensor.dtype)
    if len(spec) != 2 or not -math.inf < spec[0] <= spec[1] < math.inf:
        raise ValueError(f"The range of {tensor.name} must be a finite (low, high), but is {spec}.")
    if dtypes.is_float(tensor.dtype):
        return np.asarray(rng.uniform(spec[0], spec[1], shape), tensor.dtype)
    least, most = dtypes.LIMITS[tensor.dtype]
    low, high = (min(max(end, least), most) for end in map(math.ceil, (spec[0], spec[1] - 1)))
    if tensor.dtype == "bool":
        low, high = 0, 1
    return np.asarray(rng.integers(low, max(low, high), shape, tensor.dtype, endpoint=True))


def _index_limits(outputs: Sequence[Tensor], sizes: Mapping[str, int]) -> dict[Tensor, int]:
    """For each integer placeholder that an index depends on, the shortest axis that it indexes."""
    limits: dict[Tensor, int] = {}
    for check in checks_of(outputs):
        extent = size_value(check.extent, sizes)
        for tensor in placeholders_of(check.reads):
            if tensor.dtype in dtypes.INTEGERS:
                limits[tensor] = min(extent, limits.get(tensor, extent))
    return limits


def draw_valid(
    outputs: Sequence[Tensor],
    specs: Mapping[Tensor, Any],
    sizes: Mapping[str, int],
    rng: np.random.Generator,
    run: Callable[[Values], object],
    others: Values,
) -> Values:
    """Values on which `run` meets no IndexError, if narrower ranges of indices can avoid one.

    `others` are values that `run` needs too.
    """
    limits = {t: n for t, n in _index_limits(outputs, sizes).items() if is_range(specs.get(t))}
    while True:
        values = others | {tensor: draw(tensor, spec, sizes, rng) for tensor, spec in specs.items()}
        try:
            run(values)
        except IndexError:
            narrower = {tensor: (0, limit) for tensor, limit in limits.items()}
            if all(specs[tensor] == span for tensor, span in narrower.items()):
                raise
            specs = {**specs, **narrower}
            limits = {tensor: (limit + 1) // 2 for tensor, limit in limits.items()}
        else:
            return values
