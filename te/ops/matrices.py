"""Triangles and diagonals."""

from typing import Any

import te
from te.ir.tensor import Tensor
from te.ops.arguments import as_element_of, as_extent, axes_of, operator, require_least_rank
from te.ops.indexing import Size, as_size, compute, greatest, least, without


@operator
def eye(n: Size, m: Size | None = None, *, dtype: Any = "float32") -> Tensor:
    """A matrix of n rows and m columns, by default n, with ones on its diagonal."""
    shape = [as_extent(size, "A size of eye") for size in (n, n if m is None else m)]
    return compute(shape, lambda i, j: te.const(i == j).astype(dtype), "eye")


def _triangle(x: Tensor, diagonal: Size, side: int, name: str) -> Tensor:
    require_least_rank(x, f"The input of {name}", "...", "rows", "columns")
    offset = as_size(diagonal, f"The diagonal of {name}")

    def element(*i: Any) -> Any:
        return te.if_then_else(side * (i[-1] - i[-2] - offset) >= 0, x[i], as_element_of(x, 0))

    return compute(x.shape, element, name)


@operator
def tril(x: Tensor, diagonal: Size = 0) -> Tensor:
    """Matrices with zeros above a diagonal, which is counted upwards from the main one."""
    return _triangle(x, diagonal, -1, "tril")


@operator
def triu(x: Tensor, diagonal: Size = 0) -> Tensor:
    """Matrices with zeros below a diagonal, which is counted upwards from the main one."""
    return _triangle(x, diagonal, 1, "triu")


def _corner(offset: Size, name: str) -> tuple[Size, Size]:
    """The row and column at which a diagonal starts."""
    offset = as_size(offset, f"The offset of {name}")
    return greatest(-offset, 0), greatest(offset, 0)


@operator
def diagonal(x: Tensor, offset: Size = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A diagonal of the matrices on two axes of x, as a new last axis."""
    require_least_rank(x, "The input of diagonal", "...", "rows", "columns")
    axes = axes_of(x, (dim1, dim2))
    starts = dict(zip(axes, _corner(offset, "diagonal"), strict=True))
    length = greatest(least(*(x.shape[axis] - start for axis, start in starts.items())), 0)

    def element(*index: Any) -> Any:
        rest = iter(index)
        return x[tuple(starts[a] + index[-1] if a in axes else next(rest) for a in range(x.ndim))]

    return compute((*without(x.shape, axes), length), element, "diagonal")


@operator
def diag_embed(x: Tensor, offset: Size = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices on two new axes, with the last axis of x on a diagonal."""
    require_least_rank(x, "The input of diag_embed", "...", "entries")
    axes, (top, left) = axes_of(x, (dim1, dim2), new_axes=1), _corner(offset, "diag_embed")
    sizes = iter(x.shape)
    shape = [x.shape[-1] + top + left if a in axes else next(sizes) for a in range(x.ndim + 1)]

    def element(*index: Any) -> Any:
        i, j = index[axes[0]] - top, index[axes[1]] - left
        is_on = te.all(i == j, i >= 0, i < x.shape[-1])
        return te.if_then_else(is_on, x(*without(index, axes), i), as_element_of(x, 0))

    return compute(shape, element, "diag_embed")


_diagonal_of = diagonal  # which the parameter of `diag` hides


@operator
def diag(x: Tensor, diagonal: Size = 0) -> Tensor:
    """The matrix with a vector on a diagonal, or that diagonal of a matrix."""
    if x.ndim not in (1, 2):
        raise ValueError(
            f"diag takes a vector or a matrix, but {x.name} is {x.shape}. "
            "For batches, use diagonal or diag_embed."
        )
    return diag_embed(x, diagonal) if x.ndim == 1 else _diagonal_of(x, diagonal)
