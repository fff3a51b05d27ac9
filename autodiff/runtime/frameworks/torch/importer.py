"""`from_torch`: PyTorch code as a function of `te` tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import sympy
import torch
from torch._prims_common import make_contiguous_strides_for
from torch.utils import _pytree as pytree

from autodiff.runtime.frameworks.torch.graph import Origin, Value
from autodiff.runtime.frameworks.torch.recording import Recorder, Refusal, run_program
from autodiff.runtime.frameworks.torch.symbols import Symbols, formula, in_te
from autodiff.runtime.frameworks.torch.translation import Translation
from autodiff.runtime.tracing import parts
from autodiff.runtime.tracing.snapshot import Vocabulary
from autodiff.runtime.tracing.substitution import Places
from te.core import dtypes
from te.core.nodes import Node, walk
from te.ir.expr import Expr
from te.ir.sizes import size_value
from te.ir.tensor import Tensor

_EXAMPLE_SIZE = 840  # of a symbolic size, times its number: it divides by all from 1 to 8


def from_torch(function: Callable[..., Any]) -> Imported:
    """A function or a module of PyTorch's, as a function of `te` tensors.

    The result takes `te` tensors where the original takes PyTorch's, and returns them likewise.
    Parameters and other captured tensors are constants, unless it is wrapped in `custom_op`, which
    gives them their gradients. An operator that cannot be imported is a `NotImplementedError`.
    """
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"from_torch takes a function or a module, but got {function!r:.80}.")
    return Imported(function)


class Imported:
    """What `from_torch` returns."""

    def __init__(self, function: Callable[..., Any], lifts_parameters: bool = False) -> None:
        self.function, self._lifts_parameters = function, lifts_parameters
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        # So that `custom_op` finds the names of the arguments.
        self.__wrapped__ = function.forward if isinstance(function, torch.nn.Module) else function
        if not hasattr(self.__wrapped__, "__code__"):
            del self.__wrapped__

    def __repr__(self) -> str:
        return f"from_torch({self.__name__})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = _WithTensors.of_call(self.function, args, kwargs)
        try:
            return self._imported(call, with_autograd=True)
        except RuntimeError as error:  # as of the weights of a loss
            if "is not differentiable with respect to argument" not in str(error):
                raise
        return self._imported(call, with_autograd=False)

    def _imported(self, call: Places, with_autograd: bool) -> Any:
        given = {place: place.value for place in call.array_places}
        tensors = [x for x in given.values() if isinstance(x, Tensor)]
        sizes = _Sizes([node for tensor in tensors for node in tensor.extents])
        recorder = Recorder(sizes.symbols)
        with torch.inference_mode(False), torch.enable_grad(), recorder.recording():
            stand_ins = {x: _stand_in(recorder, x, sizes, with_autograd) for x in tensors}
            inputs = {recorder.value_of(stand_in): x for x, stand_in in stand_ins.items()}
            new = {place: stand_ins[x] for place, x in given.items() if isinstance(x, Tensor)}
            function, positional, named = call.call_with(new)
            result = run_program(function, *positional, **named)
            results, layout = pytree.tree_flatten(result)
            results = [recorder.value_of(x) if isinstance(x, torch.Tensor) else x for x in results]
        sizes.require_guards(self.__name__)
        translation = Translation(sizes.meanings)
        translation.tensors |= inputs
        try:
            translation.add_all(recorder.calls, [x for x in results if isinstance(x, Value)])
        except Refusal as refusal:
            raise _located(refusal) from refusal.__cause__
        if self._lifts_parameters:
            _require_no_lost_gradient(translation, self.__name__)
        results = [translation.argument(leaf) for leaf in results]
        return _plain(pytree.tree_unflatten(results, layout))


class _WithTensors(Places):
    """`custom_op` puts `te` tensors in the place of parameters. These are arguments too."""

    @classmethod
    def of_call(cls, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Places:
        vocabulary = Vocabulary()
        while True:
            call = cls(vocabulary)
            call.add_call(function, args, kwargs)
            if call.names is vocabulary.names:
                return call

    def _visit_array(self, value: Any, family: str, key: Any, is_argument: bool) -> None:
        super()._visit_array(value, family, key, is_argument or isinstance(value, Tensor))


class _Sizes:
    """One of PyTorch's symbols for each of `te`'s."""

    def __init__(self, extents: list[Node]) -> None:
        found = {node.data: Expr(node) for node in walk(extents) if node.op == "size"}
        self.symbols = Symbols() if found else None
        self._by_name: dict[str, Any] = {}
        self.meanings: dict[Any, Expr] = {}
        for number, name in enumerate(sorted(found), 1):
            self._by_name[name] = self.symbols and self.symbols.new(number * _EXAMPLE_SIZE)
            self.meanings[formula(self._by_name[name])] = found[name]

    def shape_of(self, tensor: Tensor) -> list[Any]:
        return [size_value(extent, self._by_name) for extent in tensor.extents]

    def require_guards(self, name: str) -> None:
        """What PyTorch took to be true of the sizes must hold. `custom_op` checks each call."""
        for guard in self.symbols.guards if self.symbols else ():
            if isinstance(guard, sympy.Ne) and {0, 1} & set(guard.args):
                continue  # it chose strides, or not to broadcast
            try:
                holds = bool(in_te(guard, self.meanings))
            except (TypeError, NotImplementedError):
                holds = False
            if not holds:
                names = {symbol: sympy.Symbol(size.name) for symbol, size in self.meanings.items()}
                raise TypeError(
                    f"{name} depends on whether {guard.xreplace(names)}, which only the call "
                    "can tell. Give it fixed sizes, or wrap it in autodiff.custom_op, which traces "
                    "it again for each answer."
                )


def _stand_in(recorder: Recorder, tensor: Tensor, sizes: _Sizes, with_autograd: bool) -> Any:
    shape, dtype = sizes.shape_of(tensor), getattr(torch, tensor.dtype)
    strides = make_contiguous_strides_for(shape)
    is_real = dtypes.is_float(tensor.dtype)
    stand_in = recorder.input(shape, strides, dtype, is_real and with_autograd, is_leaf=False)
    recorder.value_of(stand_in).requires_grad = is_real
    return stand_in


def _located(refusal: Refusal) -> Refusal:
    """One of PyTorch's own functions has no line of the user's in it, so the call's is given."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in ("autodiff", "te"):
        frame = frame.f_back
    line = refusal.origin.line or f"{PurePath(frame.f_code.co_filename).name}:{frame.f_lineno}"
    return Refusal(refusal.what, refusal.why, Origin(refusal.origin.function, line))


def _require_no_lost_gradient(translation: Translation, name: str) -> None:
    if any(value.constant is not None and value.requires_grad for value in translation.tensors):
        raise TypeError(
            f"{name} reads a parameter that custom_op cannot reach, so it would get no gradient. "
            "Pass the parameters as arguments, with torch.func.functional_call."
        )


def _plain(result: Any) -> Any:
    """PyTorch's own named tuples, such as that of `torch.sort`, are meant for its own tensors."""
    return tuple(result) if pytree.is_structseq_instance(result) else result


parts.register(Imported, lambda function: Imported(function, lifts_parameters=True), "function")
