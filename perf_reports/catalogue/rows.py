"""What the rows of the catalogue share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from perf_reports.cases import Case, Input
from te import ops

X, SMALL = (1, 3, 4, 5), (4, 5)
IMAGES, FILTERS = (10, 2, 10, 10), (5, 2, 3, 3)
POSITIVE, NEAR_ZERO, FRACTIONS = (0.1, 10), (-2, 2), (0.05, 0.95)
WITH_TIES = (np.arange(60.0).reshape(X) % 3, np.arange(20.0).reshape(SMALL) % 4)

STEPS = "Piecewise constant, so the gradient is zero."
CONSTANT = "The result is a constant, so the gradient is zero."
NO_INPUTS = "Has no inputs, so there is no gradient."
INTEGER_RESULT = "The result holds no floats, so the gradient is zero."
INTEGERS_ONLY = "Takes only integers, so there is no gradient."
CPU_ONLY = 'Only "cpu" is accepted.'


def row(
    name: str,
    *inputs: Any,
    like: Callable[..., Any] | None = None,
    call: Callable[..., Any] | None = None,
    in_range: tuple[float, float] = (-10, 10),
    comment: str = "",
    **options: Any,
) -> Case:
    """The operator `name`, or `call`, against `like`, by default NumPy's function of that name."""
    operator, reference = call or getattr(ops, name), like or getattr(np, name)
    return Case(
        name, operator, inputs, reference, options=options, in_range=in_range, comment=comment
    )


def shape_only(*shape: int) -> Input:
    return Input(shape, fixed=True)


def indices(shape: tuple[int, ...], count: int) -> Input:
    return Input(shape, "int32", (0, count))
