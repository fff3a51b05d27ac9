"""What a report file lists: operators, each with inputs to try it on."""

import enum
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

import te
from autodiff.runtime.gradcheck.random_inputs import DEFAULT_RANGE, DEFAULT_SIZE, sizes_for
from perf_reports.common.shapes import parse_shape
from te.core import dtypes
from te.ir.complex_tensors import as_pairs, to_pairs
from te.ir.graph import sizes_of, stages_of


class Status(enum.StrEnum):
    """The outcome of a case, from best to worst."""

    SUPPORTED = "supported"
    EASY_TO_ADD = "easy_to_add"
    NEEDS_THOUGHT = "needs_thought"
    UNABLE_TO_CHECK = "unable_to_check"
    NEEDS_DEBUGGING = "needs_debugging"

    @property
    def label(self) -> str:
        return self.replace("_", " ")

    def is_worse_than(self, other: "Status") -> bool:
        return list(Status).index(self) > list(Status).index(other)


@dataclass(frozen=True)
class Input:
    """One tensor argument. What it leaves open comes from its case.

    `shape` is a tuple, or text such as "Nx64". `values` replaces random draws by a given array.
    No gradient is taken by an input that is `fixed`, or by one of integers.
    """

    shape: Any = None
    dtype: Any = None
    in_range: tuple[float, float] | None = None
    _: KW_ONLY
    values: Any = None
    fixed: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        if self.shape is None and self.values is None:
            raise ValueError("An Input needs a shape, or values.")

    @classmethod
    def of(cls, spec: Any) -> "Input":
        """From an input, a shape, a shape as text, or an array of values."""
        if isinstance(spec, np.ndarray):
            return cls(dtype=spec.dtype if spec.dtype.kind != "f" else None, values=spec)
        given = spec if isinstance(spec, Input) else cls(spec)
        if not isinstance(given.shape, str):
            return given
        shape, dtype = parse_shape(given.shape)
        return replace(given, shape=shape, dtype=dtype or given.dtype)


class Traced(NamedTuple):
    """An operator, applied to placeholders. Complex tensors are real, with a last axis of 2."""

    inputs: list[te.Tensor]
    outputs: list[te.Tensor]
    varied: list[te.Tensor]  # the inputs that gradients are taken by
    ranges: dict[te.Tensor, Any]  # for each input, a (low, high) pair or an array
    sizes: dict[str, int]  # a value for every symbolic size
    complex_inputs: Collection[te.Tensor] = ()


@dataclass(frozen=True)
class Case:
    """One row of a report: `operator(*inputs, **options)`, which returns a tensor or several.

    `reference` is the same function on NumPy arrays, and gets the same options. `budget` is the
    gradient's expected (iterations, multiplications, memory). A `severity` marks a known failure.
    `tolerance` is the largest error that passes, by default one that suits the dtypes.
    """

    name: str
    operator: Callable[..., Any]
    inputs: Sequence[Any] = ()
    reference: Callable[..., Any] | None = None
    _: KW_ONLY
    options: Mapping[str, Any] = field(default_factory=dict)
    dtype: Any = "float32"
    in_range: tuple[float, float] = DEFAULT_RANGE
    sizes: Mapping[Any, int] = field(default_factory=dict)
    tolerance: float | None = None
    budget: tuple[int, int, int] | None = None
    severity: Status | str | None = None
    comment: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not callable(self.operator):
            raise TypeError(f"A Case takes a name and then a function, but got {self.name!r}.")
        specs = self.inputs if isinstance(self.inputs, list | tuple) else [0]
        if any(isinstance(spec, int) for spec in specs):
            raise TypeError(
                f"The inputs of {self.name} must be a list of shapes, such as [(8, 64)], "
                f"but are {self.inputs!r:.60}."
            )
        failures = [str(status) for status in Status if status is not Status.SUPPORTED]
        if self.severity is not None and self.severity not in failures:
            raise ValueError(
                f"The severity of {self.name} is {self.severity!r}. "
                f"Use one of: {', '.join(failures)}."
            )
        if self.budget is not None and np.shape(self.budget) != (3,):
            raise ValueError(
                f"The budget of {self.name} must be (iterations, multiplications, memory)."
            )

    def trace(self) -> Traced:
        specs = [Input.of(spec) for spec in self.inputs]
        names = [*parameter_names(self.operator), *(f"x{k}" for k in range(len(specs)))]
        arguments, inputs, varied, ranges = [], [], [], {}
        for spec, name in zip(specs, names, strict=False):
            shape = np.shape(spec.values) if spec.shape is None else spec.shape
            dtype = self.dtype if spec.dtype is None else spec.dtype
            arguments.append(te.placeholder(shape, dtype, spec.name or name))
            tensor = to_pairs(arguments[-1])
            inputs.append(tensor)
            varied += [tensor] if dtypes.is_float(tensor.dtype) and not spec.fixed else []
            drawn = tuple(spec.in_range or self.in_range)
            ranges[tensor] = (
                drawn if spec.values is None else as_real(spec.values, arguments[-1].dtype)
            )
        result = self.operator(*arguments, **self.options)
        outputs = as_pairs(result, f"The results of {self.name}")
        sizes = sizes_for(outputs, ranges, self.sizes)
        if sizes_of(stages_of(outputs), run_time=True):  # a loop is costed at so many steps
            sizes.setdefault("steps", DEFAULT_SIZE)
        pairs = {x for x, argument in zip(inputs, arguments, strict=True) if x is not argument}
        return Traced(inputs, outputs, varied, ranges, sizes, pairs)


@dataclass(frozen=True)
class Section:
    """Cases under one heading."""

    title: str
    cases: Sequence[Case]

    def __post_init__(self) -> None:
        cases = list(self.cases) if isinstance(self.cases, Iterable) else [self.cases]
        if not all(isinstance(case, Case) for case in cases):
            raise TypeError(f"The section {self.title} takes a list of Case objects.")
        object.__setattr__(self, "cases", cases)


def as_real(values: Any, dtype: str) -> Any:
    """An array, with a last axis for the two parts if it stands for a complex tensor."""
    array = np.asarray(values)
    return np.stack([array.real, array.imag], -1) if dtypes.is_complex(dtype) else array


def parameter_names(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
