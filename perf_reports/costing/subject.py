"""An operator, lowered together with its gradient."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

import lowering
from autodiff.runtime.gradcheck.comparison import Pullback
from autodiff.runtime.gradcheck.random_inputs import draw_valid
from lowering.runtime.arrays import Array
from perf_reports.cases import Case, Input, Traced
from perf_reports.support.checking import describe_inputs


class Subject:
    def __init__(self, case: Case, traced: Traced, with_gradient: bool = True) -> None:
        self.case, self.traced, self.inputs = case, traced, describe_inputs(case, traced)
        self.derived = Pullback.of(traced.outputs, traced.varied if with_gradient else [])
        self._heads = self.derived.heads if self.derived.gradients else []
        results = [*traced.outputs, *self.derived.gradients]
        self.program = lowering.lower(results, [*traced.inputs, *self._heads])

    def arrays(self, kernel: Callable[..., object] = lambda *arrays: None) -> list[Array]:
        """Random values for the inputs of `program`, with indices that `kernel` accepts."""
        traced, inputs = self.traced, self.program.inputs
        values = draw_valid(
            traced.outputs,
            traced.ranges | dict.fromkeys(self._heads, (-1, 1)),
            traced.sizes,
            np.random.default_rng(0),
            lambda drawn: kernel(*(drawn[tensor] for tensor in inputs)),
            {},
        )
        return [values[tensor] for tensor in inputs]

    @property
    def leading(self) -> int | None:
        """The first dimension of the first input, if it is fixed."""
        first = next((tensor.shape[:1] for tensor in self.traced.inputs), ())
        return first[0] if first and isinstance(first[0], int) else None

    def with_leading(self, length: int) -> "Subject | None":
        """The operator on more or fewer rows, if it takes them.

        Where the first input cannot change alone, so do the others of its length.
        """
        specs, tensors = list(map(Input.of, self.case.inputs)), self.traced.inputs
        alike = [at for at, tensor in enumerate(tensors) if tensor.shape[:1] == (self.leading,)]
        same = [at for at in alike if tensors[at].shape == tensors[0].shape]
        for changed in ([0], same, alike):
            inputs = [
                replace(spec, shape=(length, *tensors[at].shape[1:]), values=None)
                if at in changed
                else spec
                for at, spec in enumerate(specs)
            ]
            case = replace(self.case, inputs=inputs)
            try:
                return Subject(case, case.trace(), bool(self._heads))
            except (ValueError, IndexError, AssertionError):
                continue
        return None
