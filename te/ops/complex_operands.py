"""Which operators take complex tensors.

An operator is written on elements, so a linear one takes them as it stands, and one that needs an
order refuses by itself. But a formula with a square, such as a norm's, would silently miss its
conjugate. So an operator takes them only if it is listed here.
"""

from collections.abc import Callable, Iterable
from typing import Any

import te
from te.core.dtypes import is_complex
from te.ir.tensor import Tensor

_FAMILIES = """
    arithmetic contractions convolution creation matrices padding pooling reductions repeating
    reshaping scattering shapes slicing winograd
"""
_OTHERS = "bias_add dropout interpolate normalize resize std upsampling var"


def complex_form(function: Callable[..., Any], arguments: Iterable[Any]) -> Callable[..., Any]:
    """What to call in place of the operator `function`."""
    name, family = function.__name__, function.__module__.rpartition(".")[2]
    for x in arguments:
        if isinstance(x, Tensor) and is_complex(x.dtype):
            if name in _REAL_FORMS:
                return _REAL_FORMS[name]
            if family not in _FAMILIES.split() and name not in _OTHERS.split():
                raise TypeError(
                    f"{name} takes only real tensors, but {x.name} is {x.dtype}. "
                    "Take te.real, te.imag, te.abs or te.angle of it."
                )
    return function


def _norm(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return te.ops.norm(te.abs(x), *args, **kwargs)


def _as_real_matrix(a: Any) -> Any:
    """It acts on a column of real parts above imaginary parts as `a` does on a complex one."""
    rows = [a.real, -a.imag], [a.imag, a.real]
    return te.ops.concatenate([te.ops.concatenate(row, -1) for row in rows], -2)


def _require_square(a: Tensor, name: str) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"{name} needs square matrices, but {a.name} is {a.shape}.")


def _solve(A: Any, B: Any, *, left: bool = True) -> Any:
    _require_square(A, "solve")
    if B.ndim == 1 or B.shape == A.shape[:-1]:
        return _solve_for_columns(A if left else A.mT, B[..., None])[..., 0]
    return _solve_for_columns(A, B) if left else _solve_for_columns(A.mT, B.mT).mT


def _solve_for_columns(a: Any, b: Any) -> Any:
    n = a.shape[-1]
    if b.shape[-2] != n:
        raise ValueError(f"solve needs a right-hand side of length {n}, not {b.shape[-2]}.")
    x = te.ops.solve(_as_real_matrix(a), te.ops.concatenate([b.real, b.imag], -2))
    return te.complex(x[..., :n, :], x[..., n:, :])


def _inv(A: Any) -> Any:
    _require_square(A, "inv")
    identity = te.ops.eye(A.shape[-1], dtype=A.real.dtype)
    return _solve_for_columns(A, te.ops.broadcast_to(identity, A.shape))


_REAL_FORMS: dict[str, Callable[..., Any]] = {"norm": _norm, "solve": _solve, "inv": _inv}
