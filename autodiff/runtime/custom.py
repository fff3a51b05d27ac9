"""`custom_op`: one function of `te` tensors, callable on the arrays of any library."""

from __future__ import annotations

import collections
import copy
import functools
import importlib
import inspect
import sys
import types
import uuid
import weakref
from collections.abc import Callable, Mapping
from typing import Any, SupportsIndex, overload

import numpy as np

from autodiff.runtime.export import export_graph, graph_of_call
from autodiff.runtime.frameworks import numpy as numpy_adapter
from autodiff.runtime.tracing import parts
from autodiff.runtime.tracing.arrays import family_of, takes_gradient
from autodiff.runtime.tracing.cache import Symbolic, TraceCache
from autodiff.runtime.tracing.registry import by_token
from autodiff.runtime.tracing.snapshot import Snapshot
from autodiff.runtime.tracing.substitution import Places
from autodiff.runtime.tracing.trace import name_of, with_weak_scalars
from autodiff.runtime.tracing.tracer import Tracer, numpy_layouts
from lowering.runtime.export import Files, Folder
from te.frontend.define import constant_tensor
from te.ir.expr import describe_foreign, describe_own
from te.ir.serialise import require_format

FORMAT = 1
_ADAPTERS = {
    "torch": "autodiff.runtime.frameworks.torch.function",
    "jax": "autodiff.runtime.frameworks.jax.primitive",
}

# A worker may be sent the same op with each task, and should keep its kernels between them.
_caches: weakref.WeakValueDictionary[str, TraceCache] = weakref.WeakValueDictionary()
_recently_loaded: collections.deque[TraceCache] = collections.deque(maxlen=64)


class CustomOp:
    """What `custom_op` returns."""

    def __init__(self, function: Callable[..., Any], symbolic: Symbolic, lineage: str) -> None:
        """Ops of one `lineage` are copies of one another, and share their traces."""
        functools.update_wrapper(self, function, updated=())
        cache = _caches.get(lineage) or _caches.setdefault(lineage, TraceCache(function, symbolic))
        self.function, self.symbolic, self.lineage = function, symbolic, lineage
        self.tracer, self._is_method = Tracer(function, cache), _is_method(function)
        self.token = uuid.uuid4().hex if lineage in by_token else lineage
        by_token[self.token] = self

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None or not self._is_method else BoundOp(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from autodiff.runtime.frameworks.torch.dynamo import call_while_compiling

            return call_while_compiling(self, args, kwargs)
        if args and not kwargs:
            if torch is not None and isinstance(args[0], torch.Tensor):
                adapter = _adapter("torch")
                if trace := self.tracer.recall(adapter.layouts(args))[0]:
                    return trace.pack(adapter.apply_operation(trace.operation, args))
            else:
                trace, scalars = self.tracer.recall(numpy_layouts(args))
                if trace is not None:
                    return trace.pack(trace.operation.kernel(*args, *scalars))
        call = self.tracer.snapshot(args, kwargs)
        family = self._family_of_call(call) if call.captured else self.family_of(call.arrays)
        if family == "numpy":
            return numpy_adapter.call(self.tracer, call)
        if family == "te":
            return _call_on_te(call)
        if family == "autodiff":
            recorded = next(array for array in call.arrays if family_of(array) == family)
            return recorded.__te_function__(self, (call,), {})
        return _adapter(family).call(self.tracer, call)

    def vjp(self, *args: Any, **kwargs: Any) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
        """The output on NumPy arrays, and a function from its head to the gradients.

        That takes a head, or None, for each output. It returns a gradient for each array among the
        arguments, or None for one that is not of floats.
        """
        call = self.tracer.snapshot(args, kwargs)
        if (family := self._family_of_call(call)) != "numpy":
            raise TypeError(
                f"{name_of(self.function)}.vjp takes NumPy arrays, but got one of {family}. "
                f"Call the op itself, and differentiate it with {family}."
            )
        return numpy_adapter.vjp(self.tracer, call)

    def export(
        self, folder: Folder, name: str, /, *args: Any, cpu: str = "portable", **kwargs: Any
    ) -> Files:
        """Write `name.c` and `name.h`, with the C functions `name` and `name_backward`.

        The other arguments are those of a call, with example arrays or `te` placeholders.
        """
        graph = graph_of_call(self.function, self.symbolic, args, kwargs)
        return export_graph(folder, name, graph, cpu)

    def _family_of_call(self, call: Snapshot) -> str:
        """A captured array has a say only if it is being differentiated."""
        passed = [x for place, x in enumerate(call.arrays) if place not in call.captured]
        captured = [call.arrays[place] for place in call.captured]
        if (family := self.family_of(passed)) == "te":
            return family
        others = [x for x in captured if family_of(x) != family]
        moving = [x for x in others if getattr(x, "requires_grad", False) or takes_gradient(x)]
        return self.family_of([*passed, *moving])

    def family_of(self, arrays: list[Any]) -> str:
        found = "numpy"
        for array in arrays:
            if (family := family_of(array) or "numpy") not in ("numpy", found):
                if found != "numpy":
                    first = next(x for x in arrays if family_of(x) == found)
                    raise TypeError(
                        f"{name_of(self.function)} got arrays of "
                        f"{' and '.join(sorted([found, family]))} together, {_described(first)} "
                        f"and {_described(array)}, and no gradient can pass between those. "
                        "Convert them to one kind."
                    )
                found = family
        return found

    def __repr__(self) -> str:
        return f"custom_op({name_of(self.function)})"

    def __deepcopy__(self, memo: dict[int, Any]) -> CustomOp:
        function = copy.deepcopy(self.function, memo)
        if function is self.function:
            return self
        return memo.get(id(self)) or CustomOp(function, self.symbolic, self.lineage)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # Before protocol 4, a function that is an op's attribute is stored by way of the op.
        is_old = int(protocol) < 4
        name = getattr(self, "__qualname__", "")
        return name if is_old and _find(self.__module__, name) is self else self.__reduce__()

    def __reduce__(self) -> tuple[Callable[..., CustomOp], tuple[Any, ...]]:
        # Pickle finds a function by its name, which the decorator has given to the op.
        function = self.function
        found = _find(getattr(function, "__module__", ""), getattr(function, "__qualname__", ""))
        if isinstance(found, CustomOp) and found.function is function:
            function.__qualname__ += ".function"
        return _restore, (FORMAT, function, self.symbolic, self.lineage)


class BoundOp:
    """The op of a method, with its `self`."""

    def __init__(self, op: CustomOp, instance: Any) -> None:
        self.__func__, self.__self__ = op, instance

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def vjp(self, *args: Any, **kwargs: Any) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
        return self.__func__.vjp(self.__self__, *args, **kwargs)

    def export(self, folder: Folder, name: str, /, *args: Any, **kwargs: Any) -> Files:
        return self.__func__.export(folder, name, self.__self__, *args, **kwargs)


def _described(array: Any) -> str:
    if family_of(array) == "te":
        return f"t{describe_own(array)[1:]}"
    return describe_foreign(array) or f"an autodiff.tensor of shape {array.shape}"


def _is_method(function: Callable[..., Any]) -> bool:
    """An op that is made elsewhere, and only kept in a class, does not get `self`."""
    if not isinstance(function, types.FunctionType):
        return False
    *scopes, name = function.__qualname__.split(".")
    is_in_class = bool(scopes) and scopes[-1] != "<locals>" and name not in ("<lambda>", "function")
    return is_in_class or next(iter(inspect.signature(function).parameters), None) == "self"


def _find(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _restore(
    version: int, function: Callable[..., Any], symbolic: Symbolic, lineage: str
) -> CustomOp:
    require_format(version, FORMAT, "custom op")
    op: CustomOp | None = by_token.get(lineage)
    if op is None or op.function is not function:
        is_new = lineage not in _caches
        op = CustomOp(function, symbolic, lineage)
        if is_new:
            _recently_loaded.append(op.tracer.cache)
    return op


@functools.cache
def _adapter(family: str) -> Any:
    return importlib.import_module(_ADAPTERS[family])


def _call_on_te(call: Snapshot) -> Any:
    passed = {k: array for k, array in enumerate(call.arrays) if k not in call.captured}
    if all(family_of(array) == "te" for array in passed.values()):
        return call.function(*call.args, **call.kwargs)
    tensors = {
        k: x if family_of(x) == "te" else constant_tensor(np.asarray(x)) for k, x in passed.items()
    }
    places = Places.of(call)
    new = {places.array_places[k]: t for k, t in with_weak_scalars(tensors, call.weak).items()}
    function, args, kwargs = places.call_with(new)
    return function(*args, **kwargs)


parts.register(CustomOp, lambda function: custom_op(function), "function")
parts.register(BoundOp, BoundOp, "__func__", "__self__")


@overload
def custom_op(function: Callable[..., Any], /, *, symbolic: Symbolic | None = None) -> CustomOp: ...
@overload
def custom_op(*, symbolic: Symbolic | None = None) -> Callable[[Callable[..., Any]], CustomOp]: ...


def custom_op(
    function: Callable[..., Any] | None = None, /, *, symbolic: Symbolic | None = None
) -> Any:
    """Make a function of `te` tensors callable and differentiable in NumPy, PyTorch and JAX.

    It sees the current value of all that the function reads, and is traced again when that changes.
    A size or a float that changes is left open from then on, if the function allows.

    `symbolic={"x": 0}` leaves axis 0 of the argument `x` open from the first call, so that one
    kernel serves every batch size. Give a tuple for several axes.
    """
    if function is None:
        return functools.partial(custom_op, symbolic=symbolic)
    if not callable(function):
        raise TypeError(f"custom_op takes a function of te tensors, but got {function!r:.80}.")
    if not isinstance(symbolic, Mapping | None):
        raise TypeError(f"symbolic maps arguments to axes, as in {{'x': 0}}, but is {symbolic!r}.")
    return CustomOp(function, dict(symbolic or {}), uuid.uuid4().hex)
