"""Tensors extended beyond their edges."""

from collections.abc import Callable, Sequence
from typing import Any

import te
from te.ir.expr import Expr
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_element_of,
    as_extent,
    as_list,
    is_sequence,
    operator,
    require_choice,
)
from te.ops.indexing import Size, compute, inside

Widths = Sequence[tuple[Size, Size]]  # before and after, for each axis


def _reflected(i: Expr, n: Size) -> Any:
    return n - 1 - te.abs(i % te.max(2 * n - 2, 1) - (n - 1))


def _symmetric(i: Expr, n: Size) -> Any:
    return te.min(i % (2 * n), 2 * n - 1 - i % (2 * n))


FOLDS: dict[str, Callable[[Expr, Size], Any]] = {
    "edge": lambda i, n: te.if_then_else(i < 0, 0, n - 1),
    "wrap": lambda i, n: i % n,
    "reflect": _reflected,
    "symmetric": _symmetric,
}


def _padded_shape(x: Tensor, widths: Widths) -> list[Size]:
    return [before + n + after for n, (before, after) in zip(x.shape, widths, strict=True)]


def _shifted(index: Sequence[Any], widths: Widths) -> list[Any]:
    return [i - before for i, (before, _) in zip(index, widths, strict=True)]


def padded_with(x: Tensor, widths: Widths, value: Any = 0) -> Tensor:
    """x within a border of one value, or x itself if the border is empty."""
    if all(pair == (0, 0) for pair in widths):
        return x

    def element(*index: Any) -> Any:
        at = _shifted(index, widths)
        border = as_element_of(x, value)
        return te.if_then_else(te.all(*map(inside, at, x.shape)), x[at], border)

    return compute(_padded_shape(x, widths), element, f"{x.name}_padded")


def _pairs(x: Tensor, value: Any, role: str) -> list[tuple[Any, Any]]:
    """(before, after) for each axis, from one value, one pair, or one of either for each axis."""
    items = as_list(value)
    rows = list(map(as_list, items)) if any(map(is_sequence, items)) else [items]
    if len(rows) not in (1, x.ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(
            f"{role} must be one value, one (before, after) pair, or a pair for each axis of "
            f"{x.name} {x.shape}, but is {value!r:.60}."
        )
    return [(rows[axis % len(rows)][0], rows[axis % len(rows)][-1]) for axis in range(x.ndim)]


@operator
def pad(x: Tensor, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    """NumPy's pad, in the modes "constant", "edge", "wrap", "reflect" and "symmetric"."""
    require_choice(mode, "The mode of pad", ("constant", *FOLDS))
    widths = [
        (as_extent(before, "A width of pad"), as_extent(after, "A width of pad"))
        for before, after in _pairs(x, pad_width, "The pad_width of pad")
    ]
    values = _pairs(x, constant_values, "The constant_values of pad")
    grown = [axis for axis, pair in enumerate(widths) if pair != (0, 0)]
    if mode != "constant" and any(x.shape[axis] == 0 for axis in grown):
        raise ValueError(f"{x.name} {x.shape} is empty, so only mode='constant' can pad it.")

    def constant(*index: Any) -> Any:
        at = _shifted(index, widths)
        element = x[at]
        for axis in grown:  # as in NumPy, later axes fill the corners
            before, after = (as_element_of(x, value) for value in values[axis])
            border = te.if_then_else(at[axis] < 0, before, after)
            element = te.if_then_else(inside(at[axis], x.shape[axis]), element, border)
        return element

    def folded(*index: Any) -> Any:
        at = _shifted(index, widths)
        for axis in grown:
            i, n = at[axis], x.shape[axis]
            at[axis] = te.if_then_else(inside(i, n), i, FOLDS[mode](i, n))
        return x[at]

    return compute(_padded_shape(x, widths), constant if mode == "constant" else folded, "pad")
