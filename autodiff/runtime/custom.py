"""`custom_op`: one function of `te` tensors, callable on the arrays of any library."""

from __future__ import annotations

import collections
import functools
import importlib
import sys
import uuid
import weakref
from collections.abc import Callable, Mapping
from typing import Any, overload

import numpy as np

from autodiff.runtime.frameworks import numpy as numpy_adapter
from autodiff.runtime.tracing.arguments import family_of, flatten, name_of, te_arguments
from autodiff.runtime.tracing.tracer import Symbolic, Tracer
from te.frontend.define import constant_tensor
from te.ir.serialise import require_format

FORMAT = 1
_ADAPTERS = {
    "numpy": "autodiff.runtime.frameworks.numpy",
    "torch": "autodiff.runtime.frameworks.torch.function",
    "jax": "autodiff.runtime.frameworks.jax.primitive",
}

by_token: weakref.WeakValueDictionary[str, CustomOp] = weakref.WeakValueDictionary()
# A worker may be sent the same op with each task, and should keep its kernels between them.
_recently_loaded: collections.deque[CustomOp] = collections.deque(maxlen=64)


class CustomOp:
    """What `custom_op` returns."""

    def __init__(self, function: Callable[..., Any], symbolic: Symbolic, token: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.symbolic, self.token = function, symbolic, token
        self.tracer = Tracer(function, symbolic)
        by_token[token] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from autodiff.runtime.frameworks.torch.dynamo import call_in_graph

            return call_in_graph(self.token, *args, **kwargs)
        structure, arrays = flatten(args, kwargs)
        family = self.family_of(arrays)
        if family == "te":
            args_of_te, kwargs = te_arguments(structure, [_as_te(array) for array in arrays])
            return self.function(*args_of_te, **kwargs)
        if family == "autodiff":
            recorded = next(array for array in arrays if family_of(array) == family)
            return recorded.__te_function__(self, args, kwargs)
        return _adapter(family).call(self.tracer, structure, arrays)

    def vjp(self, *args: Any, **kwargs: Any) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
        """The output on NumPy arrays, and a function from its head to the gradients.

        That takes a head, or None, for each output. It returns a gradient for each array among the
        arguments, or None for one that is not of floats. Until then the arrays must not change.
        """
        structure, arrays = flatten(args, kwargs)
        if (family := self.family_of(arrays)) != "numpy":
            raise TypeError(
                f"{name_of(self.function)}.vjp takes NumPy arrays, but got one of {family}. "
                f"Call the op itself, and differentiate it with {family}."
            )
        return numpy_adapter.vjp(self.tracer, structure, arrays)

    def family_of(self, arrays: list[Any]) -> str:
        families = {family_of(array) or "numpy" for array in arrays} - {"numpy"}
        if len(families) > 1:
            raise TypeError(
                f"{name_of(self.function)} got arrays of {' and '.join(sorted(families))} "
                "together, and no gradient can pass between those. Convert them to one kind."
            )
        return families.pop() if families else "numpy"

    def __reduce__(self) -> tuple[Callable[..., CustomOp], tuple[Any, ...]]:
        # Pickle finds a function by its name, which the decorator has given to the op.
        function = self.function
        found: Any = sys.modules.get(getattr(function, "__module__", ""))
        for part in getattr(function, "__qualname__", "").split("."):
            found = getattr(found, part, None)
        if isinstance(found, CustomOp) and found.function is function:
            function.__qualname__ += ".function"
        return _restore, (FORMAT, function, self.symbolic, self.token)

    def __repr__(self) -> str:
        return f"custom_op({name_of(self.function)})"


def _restore(
    version: int, function: Callable[..., Any], symbolic: Symbolic, token: str
) -> CustomOp:
    require_format(version, FORMAT, "custom op")
    op = by_token.get(token)
    if op is None:
        _recently_loaded.append(op := CustomOp(function, symbolic, token))
    return op


@functools.cache
def _adapter(family: str) -> Any:
    return importlib.import_module(_ADAPTERS[family])


def _as_te(array: Any) -> Any:
    return array if family_of(array) == "te" else constant_tensor(np.asarray(array))


@overload
def custom_op(function: Callable[..., Any], /, *, symbolic: Symbolic | None = None) -> CustomOp: ...
@overload
def custom_op(*, symbolic: Symbolic | None = None) -> Callable[[Callable[..., Any]], CustomOp]: ...


def custom_op(
    function: Callable[..., Any] | None = None, /, *, symbolic: Symbolic | None = None
) -> Any:
    """Make a function of `te` tensors callable and differentiable in NumPy, PyTorch and JAX.

    It is compiled for each set of shapes, dtypes and constants that it meets. Python numbers,
    strings and tuples are constants; rank-0 arrays and NumPy scalars are run-time values.

    `symbolic={"x": 0}` leaves axis 0 of the argument `x` open, so that one kernel serves every
    batch size. Give a tuple for several axes. Marked axes of equal length become one size.
    """
    if function is None:
        return functools.partial(custom_op, symbolic=symbolic)
    if not callable(function):
        raise TypeError(f"custom_op takes a function of te tensors, but got {function!r:.80}.")
    if not isinstance(symbolic, Mapping | None):
        raise TypeError(f"symbolic maps arguments to axes, as in {{'x': 0}}, but is {symbolic!r}.")
    return CustomOp(function, dict(symbolic or {}), uuid.uuid4().hex)
