"""A stretch of Dynamo's graph, recorded and compiled when it is first called.

By then its tensors, the grad mode and autocast are real, so none of them has to be foretold.
"""

from __future__ import annotations

import logging
import math
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import torch
from torch import fx
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from autodiff.runtime.frameworks.torch.execution import Executable, Program
from autodiff.runtime.frameworks.torch.graph import Origin, Value
from autodiff.runtime.frameworks.torch.recording import Recorder, Refusal, run_program
from autodiff.runtime.frameworks.torch.repeats import elements
from autodiff.runtime.frameworks.torch.symbols import LEAST_SIZE, Symbols, formula, in_python

Split = Callable[[fx.GraphModule, fx.Node], Callable[..., Any]]

_C: Any = torch._C  # its stubs leave out some functions
_MOST_VERSIONS = 64  # of one segment, beyond which PyTorch runs it
# An update of an input costs two copies of it, so PyTorch makes that of a larger one, in place.
_LARGEST_UPDATE_ELEMENTS = 2**16
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_PLAIN_VALUES = (int, float, bool, str, type(None), torch.dtype, torch.device, torch.Size)
_log = logging.getLogger("tegrad.torch")


class Segment:
    """Call it in place of `graph`. `split(graph, node)` must give what runs `node` in PyTorch."""

    def __init__(self, graph: fx.GraphModule, split: Split) -> None:
        self.graph, self._split, self.__name__ = graph, split, "segment"
        nodes = graph.graph.find_nodes(op="placeholder")
        self._examples = [node.meta.get("example_value") for node in nodes]
        self._are_open = [_is_open(example) for example in self._examples]
        self._versions: dict[Any, list[_Version]] = {}
        self._count = 0
        self._differentiates = any(node.target is torch.autograd.grad for node in graph.graph.nodes)

    def __call__(self, *arguments: Any) -> Any:
        key, numbers = self._describe(arguments)
        if key is None:
            return self.graph.forward(*arguments)
        for version in self._versions.get(key, ()):
            if (symbols := version.bind(numbers)) is not None:
                return version.run(arguments, symbols)
        if self._count == _MOST_VERSIONS:
            return self.graph.forward(*arguments)
        with _disable_current_modes():
            version = self._compiled(arguments, numbers)
        self._count += 1
        self._versions.setdefault(key, []).append(version)
        return version.run(arguments, version.bind(numbers))

    def _describe(self, arguments: Sequence[Any]) -> tuple[Any, list[Any]]:
        """What sets a call apart, or None if it is for PyTorch, and the numbers that may vary."""
        if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
            return None, []
        autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        key: list[Any] = [torch.is_grad_enabled(), autocast, torch.get_default_dtype()]
        numbers: list[Any] = []
        for x, is_open in zip(arguments, self._are_open, strict=True):
            if type(x) in _PLAIN_TENSORS and _is_dense(x):
                if self._differentiates and (x.grad_fn is not None or x._backward_hooks):
                    return None, []  # a gradient may lead out of the segment, or be changed there
                key += x.dtype, x.requires_grad, x.is_leaf
                (numbers if is_open else key).extend((*x.shape, *x.stride()))
                key.append(x.ndim)
            elif type(x) not in _PLAIN_VALUES:
                return None, []
            elif is_open and (type(x) is int or (type(x) is float and math.isfinite(x))):
                key.append(type(x))
                numbers.append(x)
            else:
                key.append(repr(x))  # 0.0 == -0.0
        return tuple(key), numbers

    def _compiled(self, arguments: Sequence[Any], numbers: list[Any]) -> _Version:
        opening = _Opening(any(self._are_open))
        runner = _Runner(self.graph, Recorder(opening.symbols))
        try:
            layouts = list(map(opening.layout, arguments, self._examples, self._are_open))
            program = runner.record(arguments, layouts)
        except Exception as error:  # if the fault is the model's, PyTorch now raises it
            node = error.step if isinstance(error, Refusal) else runner.recorder.step
            _log.info("%s stays in PyTorch: %s", node or "A whole graph", error)
            return _Version(self.graph.forward if node is None else self._split(self.graph, node))
        try:
            version = _Version(self.graph.forward, Executable(program), program)
            version.guard(opening, numbers)
        except Exception as error:
            message = f"tegrad left part of a model to PyTorch, as it failed to compile: {error!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            _log.info("The failure was:", exc_info=True)
            return _Version(self.graph.forward)
        return version


class _Version:
    """What runs a segment for one kind of call. Without `guard`, it takes any numbers."""

    def __init__(
        self,
        plain: Callable[..., Any],
        executable: Executable | None = None,
        program: Program | None = None,
    ) -> None:
        self._plain, self.executable = plain, executable
        inputs, updates = (program.inputs, program.updates) if program else ((), {})
        self._updated = [place for place, value in enumerate(inputs) if value in updates]
        self._places: dict[str, int] = {}
        self._holds: Callable[[Any], list[Any]] | None = None

    def guard(self, opening: _Opening, numbers: Sequence[Any]) -> None:
        if opening.symbols is None:
            return
        formulas, conditions = opening.formulas, opening.symbols.guards
        self._places = {f.name: formulas.index(f) for f in formulas if f.is_Symbol}
        self._sizes = [f.name for f in formulas if f.is_Symbol and f.is_integer]
        self._numbers, self._holds = in_python(formulas), in_python(conditions)
        if self.bind(numbers) is None:
            raise AssertionError("A recording does not hold for the call that made it.")

    def bind(self, numbers: Sequence[Any]) -> Any:
        """The value of each symbol, or None if the version does not hold for these numbers."""
        if self._holds is None:
            return {}
        symbols = {name: numbers[place] for name, place in self._places.items()}
        is_alike = self._numbers(symbols) == numbers
        is_long = all(symbols[name] >= LEAST_SIZE for name in self._sizes)
        return symbols if is_alike and is_long and all(self._holds(symbols)) else None

    def run(self, arguments: Sequence[Any], symbols: Any) -> Any:
        if self.executable is None or (self._updated and self._shares_updated(arguments)):
            return self._plain(*arguments)
        return self.executable(arguments, symbols)

    def _shares_updated(self, arguments: Sequence[Any]) -> bool:
        """The recording took each input to have memory of its own."""
        memory = [isinstance(x, torch.Tensor) and _C._storage_id(x) for x in arguments]
        return any(memory.count(memory[place]) > 1 for place in self._updated)


class _Opening:
    """Makes symbolic the numbers that Dynamo has left open."""

    def __init__(self, has_symbols: bool) -> None:
        self.symbols = Symbols() if has_symbols else None
        self.formulas: list[Any] = []  # one for each of the numbers from `_describe`
        self._known: dict[Any, Any] = {}

    def layout(self, x: Any, example: Any, is_open: bool) -> Any:
        """The shape and the strides of a tensor, or what stands for any other argument."""
        if not isinstance(x, torch.Tensor):
            if not is_open or type(x) not in (int, float) or not math.isfinite(x):
                return x
            self.formulas.append(formula(number := self._number(x, example)))
            return number
        if not is_open:
            return tuple(x.shape), x.stride()
        examples = example.shape if example.ndim == x.ndim else x.shape
        shape = tuple(map(self._number, x.shape, examples))
        strides, dense, actual = list(x.stride()), 1, 1
        for axis in sorted(range(x.ndim), key=lambda axis: (x.stride(axis), -axis)):
            if x.stride(axis) == actual:
                strides[axis] = dense
            elif x.stride(axis) >= LEAST_SIZE and self.symbols:
                strides[axis] = self.symbols.new(x.stride(axis))
            if x.shape[axis] > 1 and x.stride(axis):
                dense, actual = strides[axis] * shape[axis], x.stride(axis) * x.shape[axis]
        self.formulas += map(formula, (*shape, *strides))
        return shape, tuple(strides)

    def _number(self, number: Any, example: Any) -> Any:
        is_small = type(number) is int and number < LEAST_SIZE
        if self.symbols is None or is_small or not _is_open(example):
            return number
        key = formula(example), number
        if key not in self._known:
            self._known[key] = self.symbols.new(number)
        return self._known[key]


class _Runner(fx.Interpreter):
    def __init__(self, graph: fx.GraphModule, recorder: Recorder) -> None:
        super().__init__(graph)
        self.recorder, self.extra_traceback = recorder, False
        self._first_leaf: fx.Node | None = None

    def run_node(self, node: fx.Node) -> Any:
        recorder, count = self.recorder, len(self.recorder.calls)
        recorder.step = node if node.op.startswith("call") else None
        recorder.origin = Origin(line=line_of(node))
        if node.target == "requires_grad_":
            self._first_leaf = self._first_leaf or node
        result = super().run_node(node)
        for call in recorder.calls[count:]:
            if call.origin.custom:
                raise recorder.refusal(call.origin.custom, "it has a gradient of its own")
        return result

    def record(self, arguments: Sequence[Any], layouts: Sequence[Any]) -> Program:
        recorder = self.recorder
        with recorder.recording(), recorder.noting_saved():
            stand_ins = [
                recorder.input(layout[0], layout[1], x.dtype, x.requires_grad, x.is_leaf)
                if isinstance(x, torch.Tensor)
                else layout
                for x, layout in zip(arguments, layouts, strict=True)
            ]
            inputs = [self._value_of(x) if isinstance(x, torch.Tensor) else None for x in stand_ins]
            returned, nesting = pytree.tree_flatten(run_program(self.run, *stand_ins))
            results = [list(y) if _has_symbols(y) else self._value_of(y) for y in returned]
            updates = self._updates(inputs, stand_ins, returned)
            constant = self._constant(returned)
        # Autograd refuses to change a leaf in place, and to use what it has saved and then changed.
        pairs = zip(inputs, arguments, strict=True)
        steady = {value for value, x in pairs if value and x.requires_grad and x.is_leaf}
        steady.update(value.base for value in recorder.saved)
        hidden = recorder.hidden_updates
        return Program(recorder.calls, inputs, results, nesting, updates, hidden, constant, steady)

    def _value_of(self, leaf: Any) -> Any:
        return self.recorder.value_of(leaf) if isinstance(leaf, torch.Tensor) else leaf

    def _updates(
        self, inputs: Sequence[Value | None], stand_ins: Sequence[Any], returned: Sequence[Any]
    ) -> dict[Value, Value]:
        """Those that a copy can make. PyTorch makes any other, at the step that was to."""
        updates = {}
        tensors = [y for y in returned if isinstance(y, torch.Tensor)]
        for old, x in zip(inputs, stand_ins, strict=True):
            if old is None:
                continue
            new = self._value_of(x)
            if new is old and x.requires_grad != old.requires_grad:
                raise Refusal("requires_grad_", "it changes an input", Origin(), self._first_leaf)
            if new is not old:
                has_views = any(y is not x and _C._is_alias_of(x, y) for y in tensors)
                is_plain = not (x.requires_grad or torch._functionalize_has_metadata_mutation(x))
                if has_views or not is_plain or elements(old) > _LARGEST_UPDATE_ELEMENTS:
                    step = self.recorder.last_update.get(old)
                    raise Refusal("an update", "it changes an input in place", Origin(), step)
                updates[old] = new
        return updates

    def _constant(self, returned: Sequence[Any]) -> set[Value]:
        """The results of which autograd knows better than the record that they take no gradient."""
        pairs = [
            (self._value_of(y), y.requires_grad) for y in returned if isinstance(y, torch.Tensor)
        ]
        if torch.is_grad_enabled() and any(flag and not v.requires_grad for v, flag in pairs):
            raise Refusal("requires_grad_", "its leaf is returned", Origin(), self._first_leaf)
        return {value for value, flag in pairs if value.requires_grad and not flag}


def _has_symbols(leaf: Any) -> bool:
    return isinstance(leaf, torch.Size) and not all(type(size) is int for size in leaf)


def _is_dense(x: torch.Tensor) -> bool:
    is_plain = x.is_cpu and x.layout is torch.strided and not (x.is_nested or x.is_quantized)
    return is_plain and torch._C._has_storage(x) and not (x.is_conj() or x.is_neg())


def _is_open(example: Any) -> bool:
    if isinstance(example, torch.Tensor):
        return example.layout is torch.strided and example._has_symbolic_sizes_strides
    return isinstance(example, torch.SymInt | torch.SymFloat)


def line_of(node: fx.Node) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [(path, line) for path, line in frames if "torch" not in PurePath(path).parts]
    return next((f"{PurePath(path).name}:{line}" for path, line in reversed(own or frames)), "?")
