"""Routines: opaque stages, such as a sort or a factorisation. No gradient passes through one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from te.ir import matrix_routines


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
    multiply_adds: int = 0  # at most, in a step
    is_linear: bool = False  # in its first operand


def _argsort(row: Any, count: int) -> tuple[Any, ...]:
    """The positions of the row in rising order. NaN is greatest, and ties keep their order."""
    return (np.argsort(row, axis=None, kind="stable"),)


def _top(row: Any, count: int, wanted: int, largest: int) -> tuple[Any, ...]:
    """The first `wanted` positions in rising or falling order, and -1 for any that are missing."""
    (order,) = _argsort(row.ravel()[::-1] if largest else row, count)
    return (_padded(count - 1 - order[::-1] if largest else order, wanted),)


def _select_ranks(row: Any, ranks: Any, count: int, wanted: int) -> tuple[Any, ...]:
    """Where each rank of the sorted row lies. A row with a NaN gives its first for every rank."""
    nans = np.flatnonzero(row != row)
    if not count or len(nans):
        return (np.full(ranks.shape, nans[0] if count else 0),)
    return (_argsort(row, count)[0].take(ranks, mode="clip"),)


def _nonzero(row: Any, count: int, size: int, pad: int) -> tuple[Any, ...]:
    """Up to `size` positions that hold no zero, and their number. C adds -1s only if `pad`."""
    positions = np.flatnonzero(row)[:size]
    return _padded(positions, size), len(positions)


def _suppress(rows: Any, order: Any, threshold: Any, count: int, limit: int) -> tuple[Any, ...]:
    """Keep each of the first `limit` boxes with a class, unless a kept one of its class covers it.

    The results are whether each row is kept, and the kept rows in order.
    """
    kept: list[int] = []
    for candidate in order[rows[order, 0] >= 0][:limit]:
        rivals = rows[[k for k in kept if rows[k, 0] == rows[candidate, 0]], 2:]
        if not np.any(_overlaps(rivals, rows[candidate, 2:]) > threshold):
            kept.append(candidate)
    return np.isin(np.arange(count), kept), _padded(np.array(kept, "int64"), count)


def _overlaps(boxes: Any, box: Any) -> Any:
    sides = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
    both = sides.prod(axis=1)
    either = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (box[2:] - box[:2]).prod() - both
    return np.divide(both, either, out=np.zeros_like(both), where=(sides > 0).all(axis=1))


def _padded(positions: Any, size: int) -> Any:
    return np.concatenate([positions[:size], np.full(max(size - len(positions), 0), -1)])


# A sort makes two passes for each of eight digits, or up to 24 moves for each entry of a short row.
_SORT_STEPS = 64
_SELECT_STEPS = 16  # six digits and a last pass, each reading the keys and then using them

_TABLE = (
    Routine("argsort", _argsort, lambda count: _SORT_STEPS * count),
    Routine("top", _top, lambda count, wanted, _: _SELECT_STEPS * count + _SORT_STEPS * wanted),
    Routine("select_ranks", _select_ranks, lambda count, wanted: _SELECT_STEPS * count * wanted),
    Routine("nonzero", _nonzero, lambda count, size, pad: 3 * count + size * pad),
    Routine("suppress", _suppress, lambda count, limit: count * (limit + 1), multiply_adds=8),
    Routine("cholesky", matrix_routines.cholesky, lambda n: n * n * (n + 24) // 6, multiply_adds=1),
    Routine("lu", matrix_routines.lu, lambda n: n * n * (n + 24) // 3, multiply_adds=1),
    Routine(
        "solve_lu",
        matrix_routines.solve_lu,
        lambda n, columns, _: n * (n + 2) * columns,
        multiply_adds=1,
        is_linear=True,
    ),
    Routine(
        "solve_triangular",
        matrix_routines.solve_triangular,
        lambda n, columns, *_: n * (n + 3) * columns // 2,
        multiply_adds=1,
        is_linear=True,
    ),
)
ROUTINES = {routine.name: routine for routine in _TABLE}
