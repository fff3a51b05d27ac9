"""Kernels: compiled programs that are called on arrays."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from lowering.backends.c import abi
from lowering.ir.loops import Program
from lowering.ir.signature import Buffer
from lowering.pipeline import lower, lower_for
from lowering.runtime.arrays import Array, Shape, as_buffer, as_input, as_targets, is_dense
from lowering.runtime.compiler import Compilation
from lowering.runtime.export import Exported, Files, Folder, export
from lowering.runtime.host import default_threads, thread_count
from lowering.runtime.interrupts import interruption
from lowering.runtime.loader import ffi, load_library
from lowering.runtime.plan import CallPlan, CallPlanner
from lowering.runtime.program_cache import Lowered, graph_key, lower_once
from lowering.runtime.progress import progress
from lowering.target import host
from te.core.collector import collecting_rarely
from te.ir import serialise
from te.ir.complex_tensors import ComplexTensor, from_pairs, to_pairs
from te.ir.graph import require_standalone
from te.ir.sizes import named_sizes
from te.ir.tensor import Tensor, as_tensors

FORMAT = 1
_MAX_PLANS_PER_KERNEL = 512

Graph = tuple[Sequence[Tensor], Sequence[Tensor]]  # outputs and inputs

_pointer_to = ffi.from_buffer


def build(
    outputs: Tensor | Sequence[Tensor], inputs: Tensor | Sequence[Tensor], optimize: bool = True
) -> Kernel:
    """Compile `outputs` as a function of the placeholders `inputs`.

    `optimize=False` gives plain, unfused, serial loops.
    """
    with progress("building a kernel"):
        return start_build(outputs, inputs, optimize).wait()


def start_build(
    outputs: Tensor | Sequence[Tensor], inputs: Tensor | Sequence[Tensor], optimize: bool = True
) -> Kernel:
    """`build`, but the C compiler goes on in the background until the kernel's first use."""
    results = as_tensors(outputs, "The outputs", may_be_complex=True)
    operands = as_tensors(inputs, "The inputs", may_be_complex=True)
    graph = [*map(to_pairs, results)], [*map(to_pairs, operands)]
    require_standalone(graph[0])
    places = [k for k, t in enumerate([*operands, *results]) if isinstance(t, ComplexTensor)]
    keyed = _Keyed(graph_key(*graph), lambda: graph, places)
    return Kernel(keyed, isinstance(outputs, Tensor), optimize)


def start_keyed_build(
    key: str, graph: Callable[[], Graph], single: bool = False, optimize: bool = True
) -> Kernel:
    """`start_build(*graph())`, which calls `graph` only if the cache has nothing under `key`.

    The key must tell apart all that decides the graph, except tegrad's own code. Reading the
    kernel's `program`, or pickling it, calls `graph` too. A `single` output comes in no tuple.
    """
    return Kernel(_Keyed(key, functools.cache(graph)), single, optimize)


class _Keyed(NamedTuple):
    key: str
    graph: Callable[[], Graph]
    complex_places: Sequence[int] = ()  # of the inputs and then outputs whose pairs are complex


class Kernel:
    """Call it with one array per input. Any number of threads may do so at once.

    `source` is the C and `program` the loops. `threads` starts as TEGRAD_NUM_THREADS, and 0 leaves
    the count to PyTorch or OpenMP. A pickled kernel holds its tensors, and is compiled where it is
    loaded.
    """

    def __init__(self, program: Program | _Keyed, single: bool, optimize: bool) -> None:
        self._single, self._optimize = single, optimize
        self._program: Program | None = None
        self._graph: Callable[[], Graph]
        if isinstance(program, Program):
            self._program, self._graph = program, lambda: (program.outputs, program.inputs)
            lowered = Lowered.of(program)
        else:
            self._graph = program.graph
            with progress("scheduling a kernel"), collecting_rarely():
                lowered = lower_once(f"{optimize} {program.key}", self._lower)
        signature, source, constants = lowered
        self._complex_places = () if isinstance(program, Program) else program.complex_places
        self.signature = signature.with_complex(self._complex_places)
        self.source, self.threads = source.text(), thread_count()
        self._compilation = Compilation(self.source, source.files)
        self._library: Any = None
        checks = self.signature.checks
        self.fault_length = abi.FAULT_FIRST_AXIS + max((len(c.axes) for c in checks), default=0)
        self.constants = [_pointer_to(data) for data in constants]
        self._constant_addresses = [data.ctypes.data for data in constants]
        self._trims = self.signature.trimmed
        self._unused_fault = None if checks else ffi.new("int64_t[]", self.fault_length)
        self._make_plan = CallPlanner(self.signature)
        self._plans: dict[tuple[Any, ...], CallPlan] = {}
        self._direct_plans: dict[tuple[Any, ...], CallPlan] = {}  # for arrays that need no copy
        if isinstance(program, Program):
            self.wait()  # only `start_build` leaves the compiler running

    def _lower(self) -> Program:
        return lower_for(host() if self._optimize else None, *self._graph(), repeats=True)

    def wait(self) -> Self:
        """Wait for the C compiler, and raise its error if it fails."""
        if self._library is None:
            with progress("compiling a kernel"):
                library = load_library(self._compilation.result(), abi.ENTRY)
            self._library = self._library or library  # another thread may have given out `entry`
        return self

    @property
    def entry(self) -> Any:
        """The C function. Its code stays loaded only while this or the kernel is referred to."""
        return self.wait()._library.tegrad_kernel

    @property
    def program(self) -> Program:
        """Lowered when it is first read, with each repeated nest written out."""
        if self._program is None:
            self._program = lower(*self._graph(), self._optimize)
        return self._program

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
        inputs, outputs = self.signature.inputs, self.signature.outputs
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
        plan = self._plans.get(key) or self._make_plan(shapes, given)
        _remember(self._plans, key, plan)
        return plan

    def launch_at(self, plan: CallPlan, inputs: Iterable[int], results: Iterable[int]) -> None:
        """Run on the addresses of dense, aligned buffers, which the caller vouches for."""
        addresses = ffi.new("uintptr_t[]", [*inputs, *self._constant_addresses, *results])
        self._enter(plan, ffi.cast("void **", addresses))

    def _launch(self, plan: CallPlan, inputs: Iterable[Any], results: Iterable[Any]) -> None:
        self._enter(plan, [*map(_pointer_to, inputs), *self.constants, *map(_pointer_to, results)])

    def _enter(self, plan: CallPlan, buffers: Any) -> None:
        fault = self._unused_fault or ffi.new("int64_t[]", self.fault_length)
        library = self._library or self.wait()._library
        threads = self.threads_now() if plan.is_threaded else 1
        if status := library.tegrad_kernel(buffers, plan.sizes, threads, fault):
            raise self.error(status, list(fault))

    def threads_now(self) -> int:
        """How many threads a call from this thread may use."""
        openmp_threads = self.wait()._library.omp_get_max_threads
        if openmp_threads is None:
            return 1
        return self.threads or default_threads(openmp_threads)

    def error(self, status: int, fault: Sequence[int]) -> BaseException:
        """What the C means by a status other than 0."""
        if status == abi.INTERRUPTED:
            return interruption()
        if status == abi.OUT_OF_MEMORY:
            return MemoryError(
                "There is no memory for the intermediate tensors of "
                f"{_names(self.signature.outputs)}. Use smaller inputs, or split the work."
            )
        return self.signature.checks[status - abi.FIRST_CHECK].error(*fault)

    def trim(self, results: list[Any]) -> None:
        """Cut each output whose length depends on the data, and drop the lengths."""
        for place in reversed(self._trims):
            results[place] = results[place][: results.pop()]

    def export(self, folder: Folder, name: str, cpu: str = "portable") -> Files:
        """Write `name.c` and `name.h` in `folder`. They build with no Python and no other file.

        The header declares `int name(inputs..., outputs..., sizes...)`, with symbolic sizes in
        alphabetical order. `cpu` is "portable", "avx2", "avx512", "neon", "native", or a name
        such as "znver4".
        """
        function = Exported("", "Compute the outputs from the inputs.", *self._graph())
        return export(folder, name, [function], cpu, self._optimize)

    def __reduce__(self) -> tuple[Callable[..., Kernel], tuple[Any, ...]]:
        outputs, inputs = self._graph()
        tables = serialise.dump([*inputs, *outputs], functions=False)
        recipe = (tables, len(inputs), self._single, self._optimize, *self._complex_places)
        return _restore, (FORMAT, pickle.dumps(recipe))

    def __repr__(self) -> str:
        return f"Kernel(({_names(self.signature.inputs)}) -> ({_names(self.signature.outputs)}))"


@functools.lru_cache(maxsize=32)  # a worker may be sent the same kernel with each task
def _restore(version: int, stored: bytes) -> Kernel:
    serialise.require_format(version, FORMAT, "kernel")
    tables, count, single, optimize, *complex_places = pickle.loads(stored)
    tensors = serialise.load(tables)
    for place in complex_places:
        tensors[place] = from_pairs(tensors[place])
    return build(tensors[count] if single else tensors[count:], tensors[:count], optimize)


def _layouts(arrays: Sequence[Array]) -> tuple[Any, ...]:
    return tuple([(type(array), array.shape, array.dtype, array.flags.num) for array in arrays])


def _remember(plans: dict[tuple[Any, ...], CallPlan], key: tuple[Any, ...], plan: CallPlan) -> None:
    if len(plans) >= _MAX_PLANS_PER_KERNEL:
        plans.clear()
    plans[key] = plan


def _names(buffers: Sequence[Buffer]) -> str:
    return ", ".join(buffer.name for buffer in buffers)
