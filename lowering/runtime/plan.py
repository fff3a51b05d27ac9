"""All that a call needs which depends only on the shapes of its arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lowering.runtime.arrays import (
    LEAST_ALIGNED_BYTES,
    Array,
    Shape,
    aligned_empty,
    require_addressable,
)
from te.ir.sizes import shape_value, solve_sizes

if TYPE_CHECKING:
    from lowering.ir.loops import Program


class Result(NamedTuple):
    allocate: Callable[[Shape, np.dtype[Any]], Array]
    shape: Shape
    dtype: np.dtype[Any]


class CallPlan(NamedTuple):
    """The values of a program's `sizes`, and how to make its `results`."""

    sizes: list[int]
    results: list[Result]


def make_plan(program: Program, shapes: Sequence[Shape], given: Mapping[str, int]) -> CallPlan:
    sizes = solve_sizes(list(zip(program.inputs, shapes, strict=True)), given, program.sizes)
    for tensor in program.tensors:
        shape_value(tensor, sizes, program.inputs)
    for tensor in (*program.results, *program.scratch):
        require_addressable(tensor, shape_value(tensor, sizes))
    results = []
    for tensor in program.results:
        shape, dtype = shape_value(tensor, sizes), np.dtype(tensor.dtype)
        large = math.prod(shape) * dtype.itemsize >= LEAST_ALIGNED_BYTES
        results.append(Result(aligned_empty if large else np.empty, shape, dtype))
    return CallPlan([sizes[name] for name in program.sizes], results)
