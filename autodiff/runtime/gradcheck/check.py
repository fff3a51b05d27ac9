"""`check_grad`: derived gradients against finite differences, and against a cost budget."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import lowering
from autodiff.runtime.gradcheck.comparison import Float64Copy, Pullback
from autodiff.runtime.gradcheck.random_inputs import DEFAULT_RANGE, Values, draw_valid, sizes_for
from te.ir.complex_tensors import ComplexTensor, array_to_pairs, as_pairs, to_pairs
from te.ir.graph import placeholders_of
from te.ir.tensor import Tensor

ALLOWED_GROWTH = 1.5  # of a count over its budget
COUNTS = ("iterations", "multiplications", "memory")


def excess_cost(cost: Sequence[int], budget: Sequence[int | None]) -> list[str]:
    """The counts that have outgrown their budget, in words."""
    return [
        f"{count} {name}, over {ALLOWED_GROWTH} times {allowed}"
        for name, count, allowed in zip(COUNTS, cost, budget, strict=True)
        if allowed is not None and count > ALLOWED_GROWTH * allowed
    ]


def require_within_budget(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], budget: Any, sizes: Mapping[str, int]
) -> None:
    cost = lowering.estimate_performance(Pullback.of(outputs, inputs, ones=True).gradients, sizes)
    if excess := excess_cost(cost.as_tuple(), tuple(budget)):
        names = ", ".join(output.name for output in outputs)
        raise AssertionError(f"The gradient of {names} costs {'; '.join(excess)}.")


def _as_real(key: Any, spec: Any) -> Any:
    """A range bounds both parts of a complex number."""
    is_values = isinstance(key, ComplexTensor) and not isinstance(spec, tuple)
    return array_to_pairs(np.asarray(spec, key.dtype)) if is_values else spec


def _specs(placeholders: Sequence[Tensor], in_range: Any) -> dict[Tensor, Any]:
    """For each placeholder a range, or its values."""
    if isinstance(in_range, Mapping):
        in_range = {to_pairs(key): _as_real(key, spec) for key, spec in in_range.items()}
        for key in in_range:
            if not any(key is tensor for tensor in placeholders):
                raise ValueError(f"in_range has the key {key!r}, which is not in inputs or args.")
        specs = {tensor: in_range.get(tensor, DEFAULT_RANGE) for tensor in placeholders}
        pairs = [
            t for t, x in specs.items() if isinstance(x, list) and np.shape(x) == (2,) != t.shape
        ]
        return specs | {tensor: tuple(specs[tensor]) for tensor in pairs}
    return dict.fromkeys(placeholders, tuple(in_range))


def check_grad(
    output: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    args: Tensor | Sequence[Tensor] = (),
    in_range: Any = DEFAULT_RANGE,
    perf: Any = None,
    param_values: Mapping[Any, int] | None = None,
    order: int = 1,
    seed: int = 0,
) -> None:
    """Compile the gradient, and compare it with finite differences under a random head.

    `args` are inputs that are held fixed. `in_range` is (low, high) for every input, or maps
    tensors to their own range or array; integers that serve as indices are kept in range.
    With `perf=(iterations, multiplications, memory)`, the gradient for an all-ones head may cost
    at most 1.5 times as much. `order=2` checks the gradient's gradient too, and so on.

    Raises AssertionError, which names the worst element.
    """
    outputs, varied = as_pairs(output, "Outputs to check"), as_pairs(inputs, "The inputs")
    placeholders = list(dict.fromkeys([*varied, *as_pairs(args, "The args")]))
    _require_checkable(outputs, varied, placeholders, order)
    specs, rng = _specs(placeholders, in_range), np.random.default_rng(seed)
    sizes = sizes_for(outputs, specs, param_values)
    if perf is not None and perf is not False:
        if len(tuple(perf)) != len(COUNTS):
            raise ValueError(f"perf must be ({', '.join(COUNTS)}), but is {perf!r}.")
        require_within_budget(outputs, varied, perf, sizes)

    values: Values = {}
    for level in range(1, order + 1):
        derived = Pullback.of(outputs, varied)
        placeholders += derived.heads
        copy = Float64Copy(derived, placeholders, sizes)
        values |= derived.draw_heads(sizes, rng)
        if level == 1:
            values = draw_valid(outputs, specs, sizes, rng, copy.forward, values)
        try:
            copy.checked_gradients(values, rng)
        except AssertionError as error:
            raise AssertionError(
                f"At order {level}: {error}" if order > 1 else str(error)
            ) from None
        outputs = derived.gradients


def _require_checkable(
    outputs: Sequence[Tensor], varied: Sequence[Tensor], placeholders: Sequence[Tensor], order: int
) -> None:
    if not outputs or not varied or not isinstance(order, numbers.Integral) or order < 1:
        raise ValueError("check_grad needs an output, an input, and an order of 1 or more.")
    for tensor in placeholders:
        if not tensor.is_placeholder:
            raise ValueError(
                f"{tensor.name} is computed, so check_grad cannot choose its values. "
                "List only placeholders in inputs and args."
            )
    for tensor in placeholders_of(outputs):
        if not any(tensor is listed for listed in placeholders):
            raise ValueError(
                f"The placeholder {tensor.name} is needed, but is in neither inputs nor args. "
                f"To hold it fixed, pass args=[{tensor.name}]."
            )
