"""`autodiff.tensor`: an array that records what is done to it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import te
from autodiff.runtime.custom import CustomOp, custom_op
from autodiff.runtime.eager import tape
from autodiff.runtime.eager.branches import RecordedCall
from autodiff.runtime.eager.numpy_functions import (
    Watched,
    call_numpy,
    gradient_would_be_lost,
    position_of,
)
from autodiff.runtime.frameworks.numpy import as_head
from autodiff.runtime.tracing.arguments import family_of, flatten, supported_dtype
from autodiff.runtime.tracing.arrays import is_complex, is_inexact
from autodiff.runtime.tracing.pairs import from_pairs, to_pairs
from lowering.runtime.arrays import Array
from te.core.dtypes import as_dtype
from te.frontend.broadcasting import elementwise
from te.frontend.numpy_functions import ARRAY_METHODS
from te.ir.expr import Expr, Operators, as_weak, operate

_PYTHON_VALUES = (int, float, complex, list, tuple)
_ops: Any = te.ops  # annotated for te tensors, and reached by others through `__te_function__`


class tensor(Operators):
    """A copy of `data`, to which arithmetic, `te.ops` functions and custom ops apply.

    Python floats become float32 unless `dtype` says otherwise.
    """

    def __init__(self, data: Any, dtype: Any = None) -> None:
        array = np.asarray(_unmasked(data))
        if dtype is None:
            plain = {} if family_of(data) else {"f": "float32", "c": "complex64"}
            dtype = plain.get(array.dtype.kind, array.dtype)
        name = (
            supported_dtype(dtype, "The data of autodiff.tensor")
            if dtype is array.dtype
            else as_dtype(dtype)
        )
        if array.dtype.kind == "c" and not name.startswith("complex"):
            raise TypeError(f"Complex numbers cannot be {name}. Take their real or imaginary part.")
        self._start(np.array(array, name, order="C"), tape.Step())

    def _start(self, array: Array, step: tape.Step) -> tensor:
        self._array: Array = array
        self._is_exposed = False  # whether the user may hold the array, and write to it
        self._grad: Array | None = None
        self._slot, self._is_leaf = step.add_output(self), step.call is None
        return self

    def _as_complex(self) -> tensor:
        """A result that holds pairs becomes complex. The tape goes on dealing in pairs."""
        self._array = from_pairs(self._array)
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def dtype(self) -> Any:
        return self._array.dtype

    @property
    def grad(self) -> Array:
        """The gradient from the last `backward` that reached this tensor, and zeros until then."""
        if self._grad is None:
            self._grad = np.zeros_like(self._array)
        return self._grad

    @grad.setter
    def grad(self, value: Any) -> None:
        self._grad = None if value is None else self._as_gradient(value)

    def _as_gradient(self, value: Any) -> Array:
        return np.array(as_head(_unmasked(value), self._array), order="C")

    def numpy(self) -> Array:
        """A leaf's own array, which may be updated in place, or else a copy."""
        if not self._is_leaf:
            return self._array.copy()
        if not self._is_exposed:  # the steps so far keep the array that they read
            self._array, self._is_exposed = self._array.copy(), True
        return self._array

    def _snapshot(self) -> Array:
        return self._array.copy() if self._is_exposed else self._array

    def backward(self, grad: Any = None) -> None:
        """Set `.grad` afresh, here and on every tensor that this one was computed from.

        The head `grad` is broadcast to this tensor's shape and cast to its dtype. It defaults to 1.
        """
        head = self._as_gradient(1 if grad is None else grad)
        for owner, gradient in tape.gradients(self._slot, to_pairs(head)):
            is_pairs = gradient is not None and is_complex(owner)
            owner._grad = from_pairs(gradient) if is_pairs else gradient

    def __te_function__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        op = function if isinstance(function, CustomOp) else _op_of(function)
        structure, values = flatten(args, kwargs)
        op.family_of(values)
        # Other arrays are copied, as their owner may change them before `backward`.
        arrays = [
            x._snapshot() if isinstance(x, tensor) else np.array(_unmasked(x)) for x in values
        ]
        sources = [x._slot if isinstance(x, tensor) and is_inexact(x) else None for x in values]
        trace = op.tracer.trace(structure, arrays)
        call = RecordedCall(
            trace.operation, arrays, tuple(source is not None for source in sources)
        )
        step = tape.Step(call, sources)
        return trace.pack([tensor.__new__(tensor)._start(array, step) for array in call.outputs])

    def _operate(self, op: str, *operands: Any) -> Any:
        if not all(isinstance(x, _PYTHON_VALUES) or family_of(x) for x in operands):
            return NotImplemented
        # A number is passed at run time, so that a changing learning rate compiles nothing new.
        # A whole number stays a constant where the result may depend on knowing it.
        fixed_integers = op == "power" or not is_inexact(self)
        values, weak = [], []
        for x in operands:
            if isinstance(x, list | tuple):
                x = _constant(x)
                is_weak = is_inexact(x)
            else:
                is_weak = isinstance(x, float | complex | np.inexact) or (
                    type(x) is int and not fixed_integers
                )
            values.append(np.array(x, np.result_type(x, np.float64)) if is_weak else x)
            weak.append(is_weak)
        return _arithmetic(op, tuple(weak), *values)

    def __eq__(self, other: object) -> Any:
        return self._operate("eq", self, other)

    def __ne__(self, other: object) -> Any:
        return self._operate("ne", self, other)

    __hash__ = object.__hash__

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        return self._shifted(np.add, other)

    def __isub__(self, other: Any) -> Any:  # type: ignore[misc]
        return self._shifted(np.subtract, other)

    def _shifted(self, shift: np.ufunc, amount: Any) -> Any:
        """`w -= rate * w.grad` updates `w` itself. For a tensor `v`, `w -= v` is `w = w - v`."""
        plain = isinstance(amount, int | float | complex | list) or family_of(amount) == "numpy"
        if not plain or not is_inexact(self):
            return NotImplemented
        amount = _constant(amount) if isinstance(amount, list) else _unmasked(amount)
        self._array = shift(self._array, amount, out=np.empty_like(self._array))
        self._is_exposed = False
        return self

    def __getitem__(self, key: Any) -> Any:
        """NumPy's indexing. The positions are run-time values, so only new shapes compile."""
        parts = key if isinstance(key, tuple) else (key,)
        key = tuple(part._array if isinstance(part, tensor) else _unmasked(part) for part in parts)
        if not self.ndim:
            return _ops.broadcast_to(self, self._array[key].shape)
        grids = np.indices(self.shape, sparse=True)
        return _gather(self, *(np.broadcast_to(grid, self.shape)[key] for grid in grids))

    def astype(self, dtype: Any) -> Any:
        return _ops.cast(self, as_dtype(dtype))

    def reshape(self, *shape: Any) -> Any:
        return _ops.reshape(self, self._array.reshape(*shape).shape)

    @property
    def size(self) -> int:
        return self._array.size

    def item(self) -> Any:
        return self._array.item()

    def element(self) -> Expr:
        raise TypeError(
            "An autodiff.tensor cannot be used inside a te expression. "
            "Wrap the function in autodiff.custom_op, and pass the tensor as an argument."
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """For `np.asarray(t)`. NumPy's and SciPy's code comes here too, as in `np.sum([t])`."""
        caller = sys._getframe(1)
        package, _, module = caller.f_globals.get("__name__", "").partition(".")
        computes = package in ("numpy", "scipy") and not module.startswith("testing")
        if computes and is_inexact(self):
            raise gradient_would_be_lost(f"A function of {package}")
        array = np.array(self._array if copy else self.numpy(), dtype, copy=copy)
        if copy or package == "numpy" or not is_inexact(self):
            return array
        watched = array.view(Watched)
        watched.asked_at = position_of(caller)
        return watched

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any], kwargs: Any
    ) -> Any:
        return call_numpy(function, args, kwargs)

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self._array)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[tensor]:
        return (self[row] for row in range(len(self)))

    def __reduce__(self) -> tuple[type[tensor], tuple[Array]]:
        """A copy is a new leaf."""
        return tensor, (self._array,)

    def __repr__(self) -> str:
        elements = np.array2string(self._array, separator=", ", prefix="tensor(")
        return f"tensor({elements}, dtype={self.dtype})"


for _name, _method in ARRAY_METHODS.items():
    if _name not in vars(tensor):
        setattr(tensor, _name, _method)


def _items(value: Any) -> Iterator[Any]:
    """What nested lists hold other than Python's numbers, or else `value` itself."""
    if not isinstance(value, list | tuple):
        yield value
        return
    for item in value:
        if not isinstance(item, int | float | complex):
            yield from _items(item)


def _unmasked(value: Any) -> Any:
    if any(map(np.ma.is_masked, _items(value))):
        raise TypeError("tegrad has no masked arrays. Pass the data and the mask as two arrays.")
    return value


def _constant(values: Sequence[Any]) -> Array:
    if any(isinstance(item, tensor) for item in _items(values)):
        raise TypeError("A list of autodiff.tensor values has no gradient. Join with ops.stack.")
    return np.asarray(_unmasked(values))


_op_of: Callable[[Callable[..., Any]], CustomOp] = functools.cache(custom_op)


@custom_op
def _arithmetic(op: str, weak: tuple[bool, ...], *operands: Any) -> te.Tensor:
    def element(*elements: Any) -> Expr:
        pairs = zip(elements, weak, strict=True)
        return operate(op, *(as_weak(x) if loose else x for x, loose in pairs))

    return elementwise(element, *operands, name=op)


@custom_op
def _gather(x: te.Tensor, *positions: te.Tensor) -> Any:
    return te.compute(positions[0].shape, lambda *i: x[[at[i] for at in positions]], "picked")
