"""The loops whose bodies are being traced.

Within one, the step is a value like any other, which whole tensors may depend on.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from te.core.nodes import TRUE, Label, Node
from te.core.primitives import conjoin

PREFIX = "prefix"  # the role of a head's leading axis, which is open for as long as it exists

_open: ContextVar[tuple[tuple[Label, Node], ...]] = ContextVar("open_loops", default=())


@contextmanager
def tracing_loop(step: Node, active: Node = TRUE) -> Iterator[None]:
    """What the body computes is discarded wherever `active` is false."""
    token = _open.set((*_open.get(), (step.data, active)))
    try:
        yield
    finally:
        _open.reset(token)


def is_tracing_loop() -> bool:
    return bool(_open.get())


def is_open(var: Node) -> bool:
    return var.data.role == PREFIX or any(var.data is label for label, _ in _open.get())


def active_condition() -> Node:
    """Whether what is being traced counts, in every open loop."""
    return conjoin(active for _, active in _open.get())
