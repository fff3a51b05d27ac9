"""`scan` on complex numbers: each complex state is two real ones."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from te.core import dtypes
from te.frontend.define import constant_tensor
from te.ir.complex_tensors import ComplexTensor
from te.ir.expr import ComplexExpr, as_expr
from te.ir.tensor import Tensor


class _BecameComplexError(Exception):
    """A step gave a complex value for a real state, so it must be traced again."""


def scan_by_parts(
    scan: Callable[..., Any], step: Callable[..., Any], init: Any, dtype: Any, name: str
) -> Any:
    """`scan(step, init, dtype)` takes only real states."""
    several = isinstance(init, tuple)
    inits = [
        constant_tensor(start) if isinstance(start, np.ndarray | list) and np.ndim(start) else start
        for start in (init if several else [init])
    ]
    kinds = list(dtype) if isinstance(dtype, list | tuple) else [dtype] * len(inits)
    if len(kinds) != len(inits) or not callable(step):
        return scan(step, init, dtype)  # which says what is wrong
    kinds = [kind if kind is None else dtypes.as_dtype(kind) for kind in kinds]
    states = [
        _is_complex(start) if kind is None else dtypes.is_complex(kind)
        for start, kind in zip(inits, kinds, strict=True)
    ]

    def join(parts: Sequence[Tensor]) -> Any:
        rest = iter(parts)
        whole = [ComplexTensor(name, [next(rest), next(rest)]) if c else next(rest) for c in states]
        return tuple(whole) if several else whole[0]

    def split(items: Sequence[Any]) -> tuple[Any, ...]:
        wholes = (x if isinstance(x, Tensor) else as_expr(x) for x in items)
        pairs = zip(wholes, states, strict=True)
        return tuple(part for x, c in pairs for part in ((x.real, x.imag) if c else (x,)))

    @functools.wraps(step)
    def real_step(past: Any, *index: Any) -> Any:
        values = step(join(past) if any(states) else past, *index)
        items = values if isinstance(values, tuple | list) else [values]
        if len(items) != len(states) or several != (items is values):
            if any(states):
                raise TypeError(f"The step of {name} must return one element for each state.")
            return values
        if fresh := [
            k for k, x in enumerate(items) if _is_complex(x) and not (states[k] or kinds[k])
        ]:
            raise _BecameComplexError(fresh)
        return split([*map(as_expr, items)]) if any(states) else values

    while True:
        counts = [2 if is_complex else 1 for is_complex in states]
        parts = [
            k and dtypes.part_of(k) for k, n in zip(kinds, counts, strict=True) for _ in range(n)
        ]
        try:
            if not any(states):
                return scan(real_step, init, dtype)
            return join(scan(real_step, split(inits), None if dtype is None else parts))
        except _BecameComplexError as change:
            for place in change.args[0]:
                states[place] = True


def _is_complex(value: Any) -> bool:
    return isinstance(value, ComplexTensor | ComplexExpr | complex | np.complexfloating)
