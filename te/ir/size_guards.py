"""Python's branches on symbolic sizes, such as `if n % 2 == 0`.

A tracer knows the sizes of the call, so it answers from those and records the answer as a guard.
Without one there is no answer, and the branch is refused.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from te.core.nodes import Node
from te.index.simplify import simplify

Oracle = Callable[[Node], bool]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_broadcasting = ContextVar("broadcasting", default=False)
_oracle: ContextVar[Oracle | None] = ContextVar("size oracle", default=None)


@contextmanager
def deciding_sizes(oracle: Oracle) -> Iterator[None]:
    """Let `oracle` answer each condition on sizes that is not the same at every size."""
    token = _oracle.set(oracle)
    try:
        yield
    finally:
        _oracle.reset(token)


class matching_shapes:
    """For the library's own rules on shapes, by which sizes match only if they always do.

    As a decorator it marks a rule of broadcasting, which is as right if an open size is never
    taken to be 1. That lets one trace serve a batch of any size.
    """

    def __enter__(self) -> None:
        self._token = _oracle.set(_oracle.get() or _unequal)

    def __exit__(self, *_: object) -> None:
        _oracle.reset(self._token)

    def __call__(self, rule: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @functools.wraps(rule)
        def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            token = _broadcasting.set(True)
            try:
                with matching_shapes():
                    return rule(*args, **kwargs)
            finally:
                _broadcasting.reset(token)

        return wrapper


def is_broadcasting() -> bool:
    """Whether a rule of broadcasting is what asks the oracle."""
    return _broadcasting.get()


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
