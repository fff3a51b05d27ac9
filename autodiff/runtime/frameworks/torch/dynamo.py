"""The door through which `torch.compile` takes a custom op whole, without tracing its Python.

It is a module of its own because importing PyTorch's compiler takes seconds.

Dynamo never sees what the op's function reads, so it is given a guard on that. A call that a graph
cannot hold, as it has objects for arguments or captures tensors, is run outside the graph.
"""

import threading
from typing import Any

import numpy as np
import torch
from torch._C._dynamo import eval_frame
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.utils import _pytree as pytree

from autodiff.runtime.frameworks.torch.function import Rules, in_graph
from autodiff.runtime.tracing.arrays import Weak
from autodiff.runtime.tracing.registry import by_token
from autodiff.runtime.tracing.snapshot import Snapshot

_latest = threading.local()
_PLAIN = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_LEAVES = (torch.Tensor, np.ndarray, bool, int, float, str, slice, type(None))


class _Kinds:
    """The types of results' containers, by name: Dynamo can call only one that it can guard."""


# A compiled function may run a backward pass, whose Python Dynamo would otherwise try to trace.
_SKIP = eval_frame._FrameAction.SKIP
for _rule in (Rules.backward, Rules.jvp):
    eval_frame.set_code_exec_strategy(_rule.__code__, eval_frame._FrameExecStrategy(_SKIP, _SKIP))


def call_while_compiling(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Dynamo traces this function."""
    leaves = pytree.tree_leaves((args, kwargs))
    if all(isinstance(leaf, _LEAVES) for leaf in leaves) and _guard_state(op.token):
        # NumPy's scalars arrive as tensors.
        scalars = [isinstance(leaf, np.ndarray) and leaf.ndim == 0 for leaf in leaves]
        results = call_in_graph(op.token, tuple(scalars), *args, **kwargs)
        return _nested(_latest_layout(), results)
    return _call_outside_graph(op, args, kwargs)


@torch.compiler.disable(  # type: ignore[untyped-decorator, no-untyped-call]
    reason="This tegrad op reads tensors or objects that the graph cannot follow. "
    "To keep it in the graph, pass it tensors and numbers as arguments."
)
def _call_outside_graph(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return op(*args, **kwargs)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _guard_state(token: str) -> bool:
    """Whether the graph may hold the op. If so, a change of state compiles it again."""
    state = by_token[token].tracer.state()
    if state.arrays or state.is_opaque or _has_pending_writes(state):
        return False
    expected = _summary(state)

    def holds(_: Any) -> bool:
        op = by_token.get(token)
        return op is not None and _summary(op.tracer.state()) == expected

    def add(builder: Any, guard: Any) -> None:
        builder.guard_manager.root.add_lambda_guard(holds, ["the state of a tegrad op"], None)

    install_guard(GlobalStateSource().make_guard(add))
    return True


def _summary(state: Snapshot) -> Any:
    return state.sealed, [float(number).hex() for number in state.floats]


def _has_pending_writes(state: Snapshot) -> bool:
    """Dynamo puts off assignments until its graph has run, so the op would not see them yet."""
    effects = InstructionTranslator.current_tx().output.side_effects
    read = {id(value) for _, value, _ in state.objects.values()}
    names: set[Any] = set()
    for _, value, kind in state.objects.values():
        read.update(map(id, getattr(value, "__closure__", None) or ()))
        names.update(key[-1] for key in kind.parts(value, state.wanted) if isinstance(key, tuple))
    for identity, variable in effects.id_to_variable.items():
        if effects.is_modified(variable):
            written = effects.store_attr_mutations.get(variable, ())
            if identity in read or not names.isdisjoint(written):
                return True
    return False


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call_in_graph(token: str, scalars: tuple[bool, ...], /, *args: Any, **kwargs: Any) -> Any:
    """Numbers are constants of the graph, so it is specialised to those that it varies."""
    leaves, layout = pytree.tree_flatten((args, kwargs))
    plain = [_PLAIN[type(leaf)](leaf) if type(leaf) in _PLAIN else leaf for leaf in leaves]
    marked = [
        Weak(leaf) if is_scalar and leaf.is_floating_point() else leaf
        for leaf, is_scalar in zip(plain, scalars, strict=True)
    ]
    args, kwargs = pytree.tree_unflatten(marked, layout)
    before = in_graph.set(True)
    try:
        result = by_token[token](*args, **kwargs)
    finally:
        in_graph.reset(before)
    results: list[torch.Tensor] = []
    _latest.layout = _layout_of(result, results)
    return tuple(results)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _latest_layout() -> Any:
    """A node of a graph cannot give a dict. So how its results nest is passed beside the graph."""
    return _latest.layout


def _layout_of(result: Any, results: list[torch.Tensor]) -> Any:
    if isinstance(result, torch.Tensor):
        results.append(result)
        return len(results) - 1
    if result is None:
        return None
    items = result.values() if isinstance(result, dict) else result
    keys = tuple(result) if isinstance(result, dict) else None
    kind = f"kind{id(type(result))}"
    setattr(_Kinds, kind, type(result))
    return kind, keys, tuple([_layout_of(item, results) for item in items])


def _nested(layout: Any, results: Any) -> Any:
    """Dynamo traces this function."""
    if not isinstance(layout, tuple):
        return None if layout is None else results[layout]
    name, keys, parts = layout
    kind, items = getattr(_Kinds, name), [_nested(part, results) for part in parts]
    if keys is not None:
        return dict(zip(keys, items, strict=True))
    return kind(items) if kind in (tuple, list) else kind(*items)
