"""Linear algebra on batches of matrices. One that is singular or indefinite gives NaN.

Routines factorise and substitute. Each gradient is a closed form in these same operators, so it can
be differentiated again, and reuses the factors of the forward pass.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import te
from te.frontend.routines import call_routine
from te.ir.expr import common_type
from te.ir.tensor import Tensor
from te.ops.arguments import as_float, at_least_float32, operator, require_least_rank
from te.ops.indexing import compute, over
from te.ops.matrices import eye
from te.ops.reshaping import expand_dims, reshaped, squeeze
from te.ops.shapes import broadcast_to, leading_shape, transpose


class _System(NamedTuple):
    """How to solve by a matrix: through its LU factors, or by one of its triangles."""

    upper: bool | None = None  # None for LU
    is_unit: bool = False
    transposed: bool = False

    def holds(self, i: Any, j: Any) -> Any:
        """Whether the entry at (i, j) is read."""
        if self.upper is None:
            return True
        return (j - i if self.upper else i - j) >= int(self.is_unit)


def _transposed(x: Tensor) -> Tensor:
    return transpose(x, [*range(x.ndim - 2), -1, -2])


def _solved(system: _System, a: Tensor, b: Tensor, factors: Sequence[Tensor] = ()) -> Tensor:
    """b has the whole batch, and a and its factors have as many batch axes."""
    block, parameters = b.shape[-2:], [*b.shape[-2:], int(system.transposed)]
    name, operands = "solve_lu", [b, *factors]
    if system.upper is not None:
        name, operands = "solve_triangular", [b, a]
        parameters += [int(system.upper), int(system.is_unit)]
    (x,) = call_routine(name, operands, b.ndim - 2, [(block, b.dtype)], parameters)
    return te.custom_gradient(x, [a, b, *factors], functools.partial(_solve_rule, system))


def _solve_rule(system: _System, x: Tensor, deps: Sequence[Tensor], head: Tensor) -> list[Any]:
    a, _, *factors = deps
    db = _solved(system._replace(transposed=not system.transposed), a, head, factors)
    left, right = (x, db) if system.transposed else (db, x)

    def element(*index: Any) -> Any:
        *batch, i, j = index
        shared = {
            k: over(n, "n") for k, n in enumerate(x.shape[:-2]) if a.extents[k] is not x.extents[k]
        }
        at, c = [shared.get(k, own) for k, own in enumerate(batch)], over(x.shape[-1], "c")
        total = te.sum(left(*at, i, c) * right(*at, j, c), [*shared.values(), c])
        return te.if_then_else(system.holds(i, j), -total, 0)

    return [compute(a.shape, element, f"d{a.name}"), db, *(None for _ in factors)]


def _square(a: Tensor, name: str) -> Tensor:
    """A routine reads what is stored, so a weak tensor is first given its full precision."""
    require_least_rank(a, f"The matrix of {name}", "...", "n", "n")
    if a.shape[-1] != a.shape[-2]:
        raise ValueError(f"{name} takes square matrices, but {a.name} is {a.shape}.")
    a = as_float(a)
    return a if a.precise is None else a.precise


def _factorised(a: Tensor) -> list[Tensor]:
    """The LU factors, the row swaps, and the sign of the determinant."""
    n = a.shape[-1]
    return call_routine(
        "lu", [a], a.ndim - 2, [((n, n), a.dtype), ([n], "int64"), ([], a.dtype)], [n]
    )


def _solution(name: str, system: _System, a: Tensor, b: Tensor, left: bool) -> Tensor:
    dtype, _ = common_type([x[(0,) * x.ndim] for x in (as_float(a), as_float(b))])
    a, given = _square(a, name), b
    is_vector = b.ndim == 1 or (system.upper is None and b.shape == a.shape[:-1])
    require_least_rank(b, f"The right-hand side of {name}", "...", "n")
    b = expand_dims(b, -1) if is_vector else b if left else _transposed(b)
    if b.shape[-2] != a.shape[-1]:
        raise ValueError(
            f"{name} needs {a.shape[-1]} {'rows' if left else 'columns'} to match {a.name} "
            f"{a.shape}, but {given.name} is {given.shape}."
        )
    a, b = (x if x.dtype == dtype and x.precise is None else x.astype(dtype) for x in (a, b))
    shape = (*leading_shape([a, b], 2), *b.shape[-2:])
    a = a if a.ndim == len(shape) else reshaped(a, (1,) * (len(shape) - a.ndim) + a.shape, a.name)
    b = b if b.shape == shape else broadcast_to(b, shape)
    factors = _factorised(a)[:2] if system.upper is None else []
    x = _solved(system._replace(transposed=not left), a, b, factors)
    return squeeze(x, -1) if is_vector else x if left else _transposed(x)


@operator
@at_least_float32
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """X with A @ X = B, or X @ A = B if not `left`, by elimination with partial pivoting.

    B holds vectors if it has one axis, or the shape of A without its last.
    """
    return _solution("solve", _System(), A, B, left)


@operator
@at_least_float32
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve`, reading only one triangle of A. With `unitriangular`, its diagonal counts as 1."""
    return _solution("solve_triangular", _System(bool(upper), bool(unitriangular)), A, B, left)


def _inverse(a: Tensor, factors: Sequence[Tensor], transposed: bool = False) -> Tensor:
    identity = broadcast_to(eye(a.shape[-1], dtype=a.dtype), a.shape)
    return _solved(_System(transposed=transposed), a, identity, factors)


@operator
@at_least_float32
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    a = _square(A, "inv")
    return _inverse(a, _factorised(a)[:2])


class LogDeterminant(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@operator
@at_least_float32
def slogdet(A: Tensor) -> LogDeterminant:
    """The sign of each determinant and the logarithm of its size, or 0 and -inf if singular."""
    a = _square(A, "slogdet")
    (factors, swaps, sign), k = _factorised(a), over(a.shape[-1], "k")

    def element(*n: Any) -> Any:
        return te.if_then_else(
            sign[n] == 0, -math.inf, te.sum(te.log(te.abs(factors(*n, k, k))), k)
        )

    size = compute(sign.shape, element, "logabsdet")
    return LogDeterminant(sign, te.custom_gradient(size, [a, factors, swaps], _determinant_rule))


def _determinant_rule(_: Tensor, deps: Sequence[Tensor], head: Tensor) -> list[Any]:
    a, *factors = deps
    slope = _inverse(a, factors, transposed=True)
    return [compute(a.shape, lambda *i: head[i[:-2]] * slope[i], f"d{a.name}"), None, None]


@operator
@at_least_float32
def cholesky(A: Tensor, upper: bool = False) -> Tensor:
    """The lower triangle L with L @ L.mT = (A + A.mT) / 2, or with `upper` its transpose."""
    a = _square(A, "cholesky")
    (factor,) = call_routine("cholesky", [a], a.ndim - 2, [(a.shape[-2:], a.dtype)], a.shape[-1:])
    factor = te.custom_gradient(factor, [a], _cholesky_rule)
    return _transposed(factor) if upper else factor


def _cholesky_rule(factor: Tensor, deps: Sequence[Tensor], head: Tensor) -> list[Any]:
    """inv(L.mT) @ S @ inv(L), where S mirrors the lower triangle of L.mT @ head / 2."""
    shape, k = factor.shape, over(factor.shape[-1], "k")
    read = compute(shape, lambda *i: te.if_then_else(i[-2] >= i[-1], head[i], 0), "lower")
    product = compute(
        shape, lambda *i: te.sum(factor(*i[:-2], k, i[-2]) * read(*i[:-2], k, i[-1]), k), "product"
    )

    def mirrored(*index: Any) -> Any:
        *n, i, j = index
        return 0.5 * te.if_then_else(i >= j, product(*n, i, j), product(*n, j, i))

    system = _System(upper=False, transposed=True)
    half = _solved(system, factor, compute(shape, mirrored, "mirrored"))
    return [_solved(system, factor, _transposed(half))]
