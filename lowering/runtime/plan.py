"""All that a call needs which depends only on the shapes of its arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.ir.signature import Signature, size_node
from lowering.runtime.arrays import (
    LEAST_ALIGNED_BYTES,
    Array,
    Shape,
    aligned_empty,
    require_addressable,
)
from te.ir.sizes import shape_value, size_value, solve_sizes


class Result(NamedTuple):
    allocate: Callable[[Shape, np.dtype[Any]], Array]
    shape: Shape
    dtype: np.dtype[Any]


class CallPlan(NamedTuple):
    """The values of a signature's `sizes`, how to make its `results`, and whether threads help."""

    sizes: list[int]
    results: list[Result]
    is_threaded: bool


class CallPlanner:
    def __init__(self, signature: Signature) -> None:
        self._sizes = signature.sizes
        self._inputs, self._results, self._scratch, self._declared = (
            [buffer.placeholder() for buffer in group]
            for group in (
                signature.inputs,
                signature.results,
                signature.scratch,
                signature.declared,
            )
        )
        self._threaded = [size_node(condition) for condition in signature.threaded]

    def __call__(self, shapes: Sequence[Shape], given: Mapping[str, int]) -> CallPlan:
        sizes = solve_sizes(list(zip(self._inputs, shapes, strict=True)), given, self._sizes)
        for tensor in self._declared:
            shape_value(tensor, sizes, self._inputs)
        for tensor in self._results:
            require_addressable(tensor, shape_value(tensor, sizes))
        for tensor in self._scratch:  # that of a loop with no steps may come out below 0
            require_addressable(tensor, tuple(max(size_value(n, sizes), 0) for n in tensor.extents))
        results = []
        for tensor in self._results:
            shape, dtype = shape_value(tensor, sizes), np.dtype(tensor.dtype)
            large = math.prod(shape) * dtype.itemsize >= LEAST_ALIGNED_BYTES
            results.append(Result(aligned_empty if large else np.empty, shape, dtype))
        is_threaded = any(size_value(condition, sizes) for condition in self._threaded)
        return CallPlan([sizes[name] for name in self._sizes], results, is_threaded)
