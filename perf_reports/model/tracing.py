"""Record one forward pass of a model, with no memory for its tensors if it allows."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.nn.modules import module as hooks
from torch.utils import _pytree as pytree

from autodiff.runtime.frameworks.torch.graph import Call, Origin, Value
from autodiff.runtime.frameworks.torch.partition import live_calls
from autodiff.runtime.frameworks.torch.recording import Recorder, Refusal, run_program
from autodiff.runtime.frameworks.torch.segments import line_of
from autodiff.runtime.frameworks.torch.symbols import example


class Pass(NamedTuple):
    calls: list[Call]
    results: list[Value]
    used: set[Value]
    parameters: list[Value]


def arguments_of(example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple or a list is the arguments, a dict the keywords, and anything else one argument."""
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    is_several = isinstance(example_inputs, tuple | list)
    return tuple(example_inputs) if is_several else (example_inputs,), {}


def forward_pass(model: Any, example_inputs: Any) -> Pass:
    """A model that branches on the elements of a tensor is run, if its tensors have any."""
    try:
        return _recorded(model, example_inputs, computes=False)
    except Refusal as refusal:
        if any(x.is_meta for x in _state_of(model)) or refusal.why != Refusal.READS_DATA:
            raise
    with torch.random.fork_rng(devices=[]):
        return _recorded(model, example_inputs, computes=True)


def _state_of(model: Any) -> list[torch.Tensor]:
    is_whole = isinstance(model, nn.Module | ExportedProgram)
    return [*model.parameters(), *model.buffers()] if is_whole else []


def _recorded(model: Any, example_inputs: Any, computes: bool) -> Pass:
    recorder, state = Recorder(is_faithful=False, computes=computes), _state_of(model)
    kwargs: dict[str, Any]
    if isinstance(model, ExportedProgram):
        function, args, kwargs = (
            _Exported(model, recorder).run,
            _inputs_of(model, example_inputs),
            {},
        )
    else:
        function, (args, kwargs) = model, arguments_of(example_inputs)
    with torch.enable_grad(), _noting_modules(model, recorder), recorder.recording():
        before = [recorder.value_of(tensor) for tensor in state]
        returned = pytree.tree_leaves(_unpacked(run_program(function, *args, **kwargs)))
        results = [recorder.value_of(y) for y in returned if isinstance(y, torch.Tensor)]
        updated = [value for tensor in state if (value := recorder.value_of(tensor)).call]
    if not results:
        raise TypeError("The model must return a tensor, or some in a tuple, a list or a dict.")
    calls = [call for call in recorder.calls if not call.name.startswith("aten._assert")]
    calls, used = live_calls(calls, [*results, *updated])
    for value in used:
        value.constant = None  # it is an input like any other
    parameters = [v for v, x in zip(before, state, strict=True) if isinstance(x, nn.Parameter)]
    return Pass(calls, [*results, *updated], used, parameters)


def _unpacked(result: Any) -> Any:
    is_record = dataclasses.is_dataclass(result) and not isinstance(result, type)
    return list(vars(result).values()) if is_record else result


@contextlib.contextmanager
def _noting_modules(model: Any, recorder: Recorder) -> Iterator[None]:
    named = model.named_modules() if isinstance(model, nn.Module) else ()
    paths, stack = {id(module): path for path, module in named}, [""]

    def enter(module: nn.Module, _: Any) -> None:
        stack.append(paths.get(id(module), stack[-1]))
        recorder.origin = dataclasses.replace(recorder.origin, module=stack[-1])

    def leave(*_: Any) -> None:
        stack.pop()
        recorder.origin = dataclasses.replace(recorder.origin, module=stack[-1])

    with hooks.register_module_forward_pre_hook(enter), hooks.register_module_forward_hook(leave):
        yield


def _inputs_of(program: ExportedProgram, example_inputs: Any) -> tuple[Any, ...]:
    """For its graph, which takes its parameters first. Open sizes are as they were exported."""
    given = iter(pytree.tree_leaves(arguments_of(example_inputs))) if example_inputs else None
    state = {**program.constants, **program.state_dict}
    nodes, inputs = program.graph.find_nodes(op="placeholder"), []
    for spec, node in zip(program.graph_signature.input_specs, nodes, strict=True):
        value = node.meta.get("val")
        if spec.target is not None:
            value = state[spec.target]
        elif given is not None:
            value = next(given)
        elif isinstance(value, torch.Tensor):
            value = torch.empty(list(map(example, value.shape)), dtype=value.dtype, device="meta")
        inputs.append(example(value))
    return tuple(inputs)


class _Exported(fx.Interpreter):
    """An exported graph has no modules left, but remembers where each node was."""

    def __init__(self, program: ExportedProgram, recorder: Recorder) -> None:
        super().__init__(program.graph_module)
        self._recorder, self.extra_traceback = recorder, False

    def run_node(self, node: fx.Node) -> Any:
        paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
        module = re.sub(r"@\d+$", "", paths[-1]) if paths else ""
        self._recorder.origin = Origin(line=line_of(node), module=module)
        return super().run_node(node)
