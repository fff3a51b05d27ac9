"""Kernels: compiled programs that are called on arrays."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lowering.backends.c import emit_c
from lowering.pipeline import lower
from lowering.runtime.arrays import Array, Shape, as_buffer, as_input, as_targets, is_dense
from lowering.runtime.compiler import compile_library
from lowering.runtime.host import default_threads, thread_count
from lowering.runtime.loader import ffi, load_library
from lowering.runtime.plan import CallPlan, make_plan
from te.ir import serialise
from te.ir.sizes import named_sizes
from te.ir.tensor import Tensor

if TYPE_CHECKING:
    from lowering.ir.loops import Program

FORMAT = 1
_ENTRY = (
    "int tegrad_kernel(void *const *buffers, const int64_t *sizes, int threads, int64_t *fault);"
)
_OUT_OF_MEMORY, _FIRST_CHECK = 1, 2
_MOST_PLANS = 512

_pointer_to = ffi.from_buffer
_pointer_at = functools.partial(ffi.cast, "void *")


def build(
    outputs: Tensor | Sequence[Tensor], inputs: Tensor | Sequence[Tensor], optimize: bool = True
) -> Kernel:
    """Compile `outputs` as a function of the placeholders `inputs`.

    `optimize=False` gives plain, unfused, serial loops.
    """
    return Kernel(lower(outputs, inputs, optimize), isinstance(outputs, Tensor), optimize)


class Kernel:
    """Call it with one array per input. Any number of threads may do so at once.

    `source` is the C and `program` the loops. `threads` starts as TEGRAD_NUM_THREADS, and 0 leaves
    the count to OpenMP. A pickled kernel holds its tensors, and is compiled where it is loaded.
    """

    def __init__(self, program: Program, single: bool, optimize: bool) -> None:
        self.program, self.source, self.threads = program, emit_c(program), thread_count()
        library = load_library(compile_library(self.source), _ENTRY)
        self.entry, self._openmp_threads = library.tegrad_kernel, library.omp_get_max_threads
        self.fault_length = 2 + max((len(check.axes) for check in program.checks), default=0)
        self._single, self._optimize = single, optimize
        self.constants = [_pointer_to(tensor.data) for tensor in program.constants]
        self._trims = [k for k, tensor in enumerate(program.outputs) if tensor.length is not None]
        self._unused_fault = None if program.checks else ffi.new("int64_t[]", self.fault_length)
        self._plans: dict[tuple[Any, ...], CallPlan] = {}
        self._direct_plans: dict[tuple[Any, ...], CallPlan] = {}  # for arrays that need no copy

    def __call__(
        self, *arrays: Any, out: Any = None, sizes: Mapping[Any, int] | None = None
    ) -> Any:
        """A tuple of arrays for a list of outputs, or one array for one tensor.

        Results are written to the arrays in `out`, if given. `sizes` gives, by name, any size that
        the shapes of the inputs leave open.
        """
        if out is not None or sizes is not None:
            return self._call_with_care(arrays, out, sizes)
        try:
            plan = self._direct_plans[_layouts(arrays)]
        except (KeyError, AttributeError):
            plan = None
        if plan is None:
            return self._call_with_care(arrays, out, sizes)
        results = [allocate(shape, dtype) for allocate, shape, dtype in plan.results]
        self._launch(plan, arrays, results)
        if self._trims:
            self.trim(results)
        return results[0] if self._single else tuple(results)

    def _call_with_care(
        self, values: Sequence[Any], out: Any, sizes: Mapping[Any, int] | None
    ) -> Any:
        inputs, outputs = self.program.inputs, self.program.outputs
        if len(values) != len(inputs):
            raise TypeError(
                f"The kernel takes {len(inputs)} arrays ({_names(inputs)}), but got {len(values)}."
            )
        arrays = [as_input(value, tensor) for value, tensor in zip(values, inputs, strict=True)]
        plan = self.plan([array.shape for array in arrays], sizes)
        if not sizes and all(a is v and is_dense(a) for a, v in zip(arrays, values, strict=True)):
            _remember(self._direct_plans, _layouts(arrays), plan)
        targets: list[Array | None] = [None] * len(plan.results)
        if out is not None:
            shapes = [(t, result.shape) for t, result in zip(outputs, plan.results, strict=False)]
            targets[: len(outputs)] = as_targets(
                out, shapes, list(zip(inputs, arrays, strict=True))
            )
        results = [
            target if target is not None and is_dense(target) else allocate(shape, dtype)
            for target, (allocate, shape, dtype) in zip(targets, plan.results, strict=True)
        ]
        self._launch(plan, map(as_buffer, arrays), results)
        for place, target in enumerate(targets):
            if target is not None and target is not results[place]:
                np.copyto(target, results[place])
                results[place] = target
        self.trim(results)
        return results[0] if self._single else tuple(results)

    def plan(self, shapes: Sequence[Shape], sizes: Mapping[Any, int] | None = None) -> CallPlan:
        """The sizes and the results of a call on inputs of these shapes."""
        given = named_sizes(sizes)
        key = (*shapes, *given.items())
        plan = self._plans.get(key) or make_plan(self.program, shapes, given)
        _remember(self._plans, key, plan)
        return plan

    def launch_at(self, plan: CallPlan, inputs: Iterable[int], results: Iterable[int]) -> None:
        """Run on the addresses of dense, aligned buffers, which the caller vouches for."""
        self._launch(plan, inputs, results, _pointer_at)

    def _launch(
        self,
        plan: CallPlan,
        inputs: Iterable[Any],
        results: Iterable[Any],
        pointer: Callable[[Any], Any] = _pointer_to,
    ) -> None:
        buffers = [*map(pointer, inputs), *self.constants, *map(pointer, results)]
        fault = self._unused_fault or ffi.new("int64_t[]", self.fault_length)
        if status := self.entry(buffers, plan.sizes, self.threads_now(), fault):
            raise self.error(status, list(fault))

    def threads_now(self) -> int:
        """How many threads a call from this thread may use."""
        if self._openmp_threads is None:
            return 1
        return self.threads or default_threads(self._openmp_threads)

    def error(self, status: int, fault: Sequence[int]) -> Exception:
        """What the C means by a status other than 0."""
        if status == _OUT_OF_MEMORY:
            return MemoryError(
                "There is no memory for the intermediate tensors of "
                f"{_names(self.program.outputs)}. Use smaller inputs, or split the work."
            )
        check = self.program.checks[status - _FIRST_CHECK]
        value, extent, *at = fault
        values = zip(check.axes, at, strict=False)
        point = ", ".join(f"{axis}={i}" for axis, i in values if axis in check.index.free)
        return check.error(value, extent, point and f" at {point}")

    def trim(self, results: list[Any]) -> None:
        """Cut each output whose length depends on the data, and drop the lengths."""
        for place in reversed(self._trims):
            results[place] = results[place][: results.pop()]

    def __reduce__(self) -> tuple[Callable[..., Kernel], tuple[Any, ...]]:
        program = self.program
        tables = serialise.dump([*program.inputs, *program.outputs], functions=False)
        recipe = (tables, len(program.inputs), self._single, self._optimize)
        return _restore, (FORMAT, pickle.dumps(recipe))

    def __repr__(self) -> str:
        return f"Kernel(({_names(self.program.inputs)}) -> ({_names(self.program.outputs)}))"


@functools.lru_cache(maxsize=32)  # a worker may be sent the same kernel with each task
def _restore(version: int, stored: bytes) -> Kernel:
    serialise.require_format(version, FORMAT, "kernel")
    tables, count, single, optimize = pickle.loads(stored)
    tensors = serialise.load(tables)
    return build(tensors[count] if single else tensors[count:], tensors[:count], optimize)


def _layouts(arrays: Sequence[Array]) -> tuple[Any, ...]:
    return tuple([(type(array), array.shape, array.dtype, array.flags.num) for array in arrays])


def _remember(plans: dict[tuple[Any, ...], CallPlan], key: tuple[Any, ...], plan: CallPlan) -> None:
    if len(plans) >= _MOST_PLANS:
        plans.clear()
    plans[key] = plan


def _names(tensors: Sequence[Tensor]) -> str:
    return ", ".join(tensor.name for tensor in tensors)
