"""The meaning of the routines in csrc/routines_matrices.h.

A matrix that is singular, to within rounding, gives NaN throughout. Elimination seldom finds an
exact zero: it leaves a pivot made of rounding errors. So a pivot that is much smaller than the
entries that it came from is compared with the error that they can have put into it. That test does
not depend on how rows or columns are scaled.
"""

from typing import Any

import numpy as np

_NOISE_MARGIN = 4  # estimated errors, within which a pivot counts as zero
_ROUNDINGS_PER_ERROR = 12  # of a diagonal entry, which Cholesky's terms all lessen and never cancel
_DOUBT = {"float32": 2.0**-6, "float64": 2.0**-20}  # a pivot below this share of them is examined


def _sensitivity(triangle: Any) -> Any:
    """How much of the last pivot's error each step of the elimination can make, on one side."""
    weights = np.ones(len(triangle))
    for m in reversed(range(len(triangle) - 1)):
        weights[m] = -(triangle[m + 1 :, m] @ weights[m + 1 :]) / triangle[m, m]
    squares = ((triangle * weights[:, None]) ** 2).sum(axis=0)
    return squares / squares[-1]


def _is_noise(left: Any, right: Any, k: int) -> bool:
    """Whether rounding alone could have made pivot k of `left @ right.T`, two lower triangles."""
    rows, columns = (_sensitivity(t[: k + 1, : k + 1].astype("float64")) for t in (left, right))
    variance = rows @ columns * (1 + k / _ROUNDINGS_PER_ERROR if left is right else 1)
    return bool(_NOISE_MARGIN * np.finfo(left.dtype).eps * np.sqrt(variance) >= 1)


def cholesky(a: Any, n: int) -> tuple[Any, ...]:
    """The lower factor of the symmetric part of a."""
    factor, undefined = a / 2 + a.T / 2, (np.full_like(a, np.nan),)
    for j in range(n):
        if not 0 < factor[j, j] < np.inf:
            return undefined
        factor[j, j] = np.sqrt(factor[j, j])
        factor[j + 1 :, j] /= factor[j, j]
        factor[j + 1 :, j + 1 :] -= np.outer(factor[j + 1 :, j], factor[j + 1 :, j])
    factor = np.tril(factor)
    kept = factor.diagonal() ** 2 / a.diagonal()
    # The product is the determinant at a diagonal of ones, which bounds the least eigenvalue.
    doubtful = (kept.argmin(), n - 1) if kept.prod() < _DOUBT[a.dtype.name] ** 2 else ()
    return undefined if any(_is_noise(factor, factor, k) for k in doubtful) else (factor,)


def lu(a: Any, n: int) -> tuple[Any, ...]:
    """Both factors in one matrix, the row that each step swaps in, and the determinant's sign."""
    factors, swaps = a.copy(), np.arange(n)

    def undefined(is_singular: bool) -> tuple[Any, ...]:
        sign = 0 if is_singular and np.isfinite(a).all() else np.nan
        return np.full_like(a, np.nan), np.arange(n), sign

    for j in range(n):
        swaps[j] = j + np.abs(factors[j:, j]).argmax()
        factors[[j, swaps[j]]] = factors[[swaps[j], j]]
        if not 0 < abs(factors[j, j]) < np.inf:
            return undefined(factors[j, j] == 0)
        factors[j + 1 :, j] *= 1 / factors[j, j]
        factors[j + 1 :, j + 1 :] -= np.outer(factors[j + 1 :, j], factors[j, j + 1 :])
    lower, upper = np.tril(factors, -1) + np.eye(n, dtype=a.dtype), np.triu(factors)
    is_doubtful = abs(upper.diagonal()) < _DOUBT[a.dtype.name] * abs(upper).max(axis=0, initial=0)
    if any(_is_noise(lower, upper.T, int(k)) for k in np.flatnonzero(is_doubtful)):
        return undefined(True)
    return factors, swaps, np.sign(upper.diagonal()).prod() * (-1) ** (swaps != np.arange(n)).sum()


def solve_triangular(
    b: Any, a: Any, n: int, columns: int, transposed: int, upper: int, is_unit: int
) -> tuple[Any, ...]:
    """x with `a @ x = b`, or `a.T @ x = b`. Only one triangle of a is read."""
    x, a = b.reshape(n, columns).copy(), a.T if transposed else a
    if not is_unit and not a.diagonal().all():
        return (np.full_like(b, np.nan),)
    a, rows = (a[::-1, ::-1], x[::-1]) if bool(upper) != bool(transposed) else (a, x)
    for k in range(n):
        rows[k] /= 1 if is_unit else a[k, k]
        rows[k + 1 :] -= np.outer(a[k + 1 :, k], rows[k])
    return (x.reshape(b.shape),)


def solve_lu(
    b: Any, factors: Any, swaps: Any, n: int, columns: int, transposed: int
) -> tuple[Any, ...]:
    """x with `a @ x = b`, or `a.T @ x = b`, given the results of `lu`."""
    order = np.arange(n)
    for k, other in enumerate(swaps):
        order[[k, other]] = order[[other, k]]
    x = b if transposed else b[order]
    for upper in (1, 0) if transposed else (0, 1):
        (x,) = solve_triangular(x, factors, n, columns, transposed, upper, not upper)
    return (x[np.argsort(order)] if transposed else x,)
