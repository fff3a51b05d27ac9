"""Index routines: opaque stages, such as sorting, whose results are integers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Routine:
    """A C function in csrc/routines.h, with its meaning and a bound on its cost.

    C calls it as `int tg_<name>_<type>(operands..., results..., int64_t parameters...)`, where the
    type is the first operand's and every array is a dense block. It returns 0, or 1 when out of
    memory. `numpy(*operands, *parameters)` returns the results. `iterations(*parameters)` bounds
    its inner-loop steps, using arithmetic alone, so that the parameters may be formulas.
    """

    name: str
    numpy: Callable[..., tuple[Any, ...]]
    iterations: Callable[..., Any]


def _argsort(row: Any, count: int) -> tuple[Any, ...]:
    return (np.argsort(row, kind="stable"),)


_TABLE = (Routine("argsort", _argsort, lambda count: 64 * count),)
ROUTINES = {routine.name: routine for routine in _TABLE}
