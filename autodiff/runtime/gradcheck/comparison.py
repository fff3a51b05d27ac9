"""Compile gradients in float64, and hold them against finite differences."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import lowering
import te
from autodiff.reverse import float_inputs, pullback
from autodiff.runtime.gradcheck.finite_differences import Differences
from autodiff.runtime.gradcheck.random_inputs import Array, Values, draw
from te.core import dtypes
from te.ir.sizes import shape_value
from te.ir.tensor import Tensor
from te.transforms.retype import widened

_OPERATIONS_PER_INPUT = 3 * 10**7  # operations spent on the first sweep of differences
_FEWEST_GROUPS, _MOST_GROUPS = 1, 256


class NotComparable(AssertionError):
    """The outputs are NaN at the chosen inputs, so they have no slopes to compare with."""


class WrongGradient(AssertionError):
    """`error` is relative, at the worst element."""

    def __init__(self, message: str, error: float = math.nan) -> None:
        super().__init__(message)
        self.error = error


class Pullback(NamedTuple):
    """The gradients of `sum(head * output)`, over all outputs, by each of `inputs`."""

    outputs: list[Tensor]
    inputs: list[Tensor]
    heads: list[Tensor]
    gradients: list[Tensor]

    @classmethod
    def of(
        cls, outputs: Sequence[Tensor], inputs: Sequence[Tensor], ones: bool = False
    ) -> "Pullback":
        """Each head is a placeholder, or with `ones` a constant."""

        def head_of(y: Tensor) -> Tensor:
            dtype = y.dtype if dtypes.is_float(y.dtype) else "float32"
            name = "g" if len(outputs) == 1 else f"g_{y.name}"
            return te.ops.ones(y.shape, dtype) if ones else te.placeholder(y.shape, dtype, name)

        heads = list(map(head_of, outputs))
        gradients = pullback(outputs, float_inputs(inputs), heads) if inputs else []
        return cls(list(outputs), list(inputs), heads, gradients)

    def draw_heads(self, sizes: Mapping[str, int], rng: np.random.Generator) -> Values:
        """Of either sign and never near 0, where a head would hide its output."""
        drawn = {head: draw(head, (-1, 1), sizes, rng) for head in self.heads}
        return {head: np.asarray(x + np.copysign(0.5, x), head.dtype) for head, x in drawn.items()}


class Float64Copy:
    """Gradients and their outputs, retyped and compiled. Values are keyed by the originals."""

    def __init__(
        self,
        derived: Pullback,
        placeholders: Sequence[Tensor],
        sizes: Mapping[str, int],
        plain: bool = False,
    ) -> None:
        """With `plain`, a small graph is left unoptimised, which makes it a second opinion."""
        self._derived, self._placeholders, self._sizes = derived, list(placeholders), sizes
        self._floats = [k for k, y in enumerate(derived.outputs) if dtypes.is_float(y.dtype)]
        self._copies = widened([*derived.outputs, *derived.gradients, *placeholders])
        outputs, gradients, inputs = (
            [self._copies[tensor] for tensor in group]
            for group in (derived.outputs, derived.gradients, placeholders)
        )
        forward_work, whole_work = (
            _work(outputs, inputs, sizes),
            _work(outputs + gradients, inputs, sizes),
        )
        self._groups = min(max(_OPERATIONS_PER_INPUT // forward_work, _FEWEST_GROUPS), _MOST_GROUPS)
        is_small = whole_work * self._groups <= 4 * _OPERATIONS_PER_INPUT
        self._whole = lowering.build(outputs + gradients, inputs, optimize=not (plain and is_small))
        self._forward = self._whole if is_small else lowering.build(outputs, inputs)

    def forward(self, values: Values) -> Sequence[Array]:
        return self._call(self._forward, self._arrays(values))[: len(self._derived.outputs)]

    def _arrays(self, values: Values) -> list[Array]:
        return [np.array(values[t], self._copies[t].dtype, order="C") for t in self._placeholders]

    def _call(self, kernel: lowering.Kernel, arrays: Sequence[Array]) -> Sequence[Array]:
        results: Sequence[Array] = kernel(*arrays, sizes=self._sizes or None)
        return results

    def checked_gradients(self, values: Values, rng: np.random.Generator) -> Sequence[Array]:
        """The gradients at `values`, or an AssertionError that names the worst element."""
        outputs, inputs, heads, _ = self._derived
        arrays = self._arrays(values)
        results = self._call(self._whole, arrays)
        for output, result in zip(outputs, results, strict=False):
            if dtypes.is_float(result.dtype.name) and np.isnan(result).any():
                raise NotComparable(
                    f"{element_name(output, result.shape, int(np.isnan(result).argmax()))} is NaN, "
                    "so it has no slope. Choose an in_range inside the operator's domain."
                )

        def flat(parts: Sequence[Array]) -> Array:
            return np.concatenate([np.empty(0), *(parts[k].ravel() for k in self._floats)])

        def function() -> Array:
            return flat(self._call(self._forward, arrays))

        head, gradients = flat([values[tensor] for tensor in heads]), results[len(outputs) :]
        for place, (tensor, gradient) in enumerate(zip(inputs, gradients, strict=True)):
            x = arrays[self._placeholders.index(tensor)].reshape(-1)
            with np.errstate(all="ignore"):
                differences = Differences(function, head, x, gradient.ravel(), rng)
                worst = differences.worst_mismatch(self._groups)
                if worst is not None:
                    slack = self._slack_from_constants(place, arrays, gradient)
                    worst = (
                        differences.worst_mismatch(self._groups, slack) if slack.any() else worst
                    )
            if worst is not None:
                element = element_name(tensor, gradient.shape, worst.position)
                raise WrongGradient(
                    f"The gradient of {', '.join(y.name for y in outputs)} by {element} is "
                    f"{worst.derived:.6g}, but finite differences give {worst.numerical:.6g}, "
                    f"at {element} = {x[worst.position]:.6g}.",
                    abs(worst.derived - worst.numerical)
                    / max(abs(worst.derived), abs(worst.numerical), 1e-300),
                )
        return gradients

    def _slack_from_constants(self, place: int, arrays: Sequence[Array], gradient: Array) -> Array:
        """How far float32 constants can move a gradient, found by rounding them another way.

        The gradient of `x / 5` holds 0.2 in float32. Where terms cancel, as in the gradient by a
        bias that is then normalised away, nothing but that rounding is left.
        """
        tensor = self._derived.gradients[place]
        copies = widened([tensor, *self._placeholders], _rounded_otherwise)
        kernel = lowering.build([copies[tensor]], [copies[t] for t in self._placeholders])
        moved: Array = np.abs(self._call(kernel, arrays)[0] - gradient).ravel()
        moved[~np.isfinite(moved)] = 0
        return moved + float(np.median(moved))


def _rounded_otherwise(value: float) -> float:
    """A few float32 roundings away, unless it is so short that it cannot have been rounded."""
    mantissa, _ = math.frexp(value)
    is_short = not math.isfinite(value) or (mantissa * 2**16).is_integer()
    scramble = mantissa * 2**24 * math.pi % 1  # so that two constants do not move alike
    return value if is_short else value * (1 + 2**-20 * (1 + 3 * scramble))


def element_name(tensor: Tensor, shape: Sequence[int], position: int) -> str:
    index = ", ".join(map(str, np.unravel_index(position, shape)))
    return f"{tensor.name}[{index}]" if shape else tensor.name


def _work(outputs: Sequence[Tensor], inputs: Sequence[Tensor], sizes: Mapping[str, int]) -> int:
    cost = lowering.estimate_performance(outputs, sizes)
    elements = sum(math.prod(shape_value(tensor, sizes)) for tensor in inputs)
    return int(cost.iterations + cost.multiplications) + elements + 1
