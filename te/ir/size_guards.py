"""Python's branches on symbolic sizes, such as `if n % 2 == 0`.

A tracer knows the sizes of the call, so it answers from those and records the answer as a guard.
Without one there is no answer, and the branch is refused.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from te.core.nodes import Node
from te.index.simplify import simplify

Oracle = Callable[[Node], bool]

_oracle: ContextVar[Oracle | None] = ContextVar("size oracle", default=None)
_is_matching = ContextVar("matching shapes", default=False)


@contextmanager
def deciding_sizes(oracle: Oracle) -> Iterator[None]:
    """Let `oracle` answer each condition on sizes that is not the same at every size."""
    token = _oracle.set(oracle)
    try:
        yield
    finally:
        _oracle.reset(token)


@contextmanager
def matching_shapes() -> Iterator[None]:
    """For the library's own rules on shapes, by which sizes match only if they always do."""
    token = _is_matching.set(True)
    try:
        with deciding_sizes(_oracle.get() or _unequal):
            yield
    finally:
        _is_matching.reset(token)


def is_matching_shapes() -> bool:
    """Whether one of those rules, and not the user's code, is what asks the oracle."""
    return _is_matching.get()


def _unequal(condition: Node) -> bool:
    if condition.op not in ("eq", "ne"):
        raise _undecided(condition)
    return condition.op == "ne"


def decide(condition: Node) -> bool:
    condition, oracle = simplify(condition), _oracle.get()
    if condition.op == "const":
        return bool(condition.data)
    if oracle is None:
        raise _undecided(condition)
    return oracle(condition)


def _undecided(condition: Node) -> TypeError:
    return TypeError(
        f"`{condition}` depends on a size that is known only at the call, so Python cannot branch "
        "on it. Write te.if_then_else(cond, a, b), or wrap the function in autodiff.custom_op, "
        "which traces it again for each answer."
    )
