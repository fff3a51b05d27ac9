"""The door through which `torch.compile` takes a custom op whole, without tracing its Python.

It is a module of its own because importing PyTorch's compiler takes seconds.
"""

from typing import Any

import torch
from torch.utils import _pytree as pytree

from autodiff.runtime.custom import by_token

_PLAIN = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call_in_graph(token: str, /, *args: Any, **kwargs: Any) -> Any:
    """Numbers are constants of the kernel, so the graph is specialised to those that it varies."""
    args, kwargs = pytree.tree_map_only(tuple(_PLAIN), lambda x: _PLAIN[type(x)](x), (args, kwargs))
    return by_token[token](*args, **kwargs)
