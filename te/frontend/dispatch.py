"""The hook through which functions on tensors accept other kinds of array."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from te.core.nodes import next_serial
from te.ir.origins import named_as_assigned

Function = TypeVar("Function", bound=Callable[..., Any])


def dispatched(function: Function) -> Function:
    """Hand a call to `x.__te_function__(function, args, kwargs)` if an argument `x` has one.

    Lists and tuples among the arguments are searched too.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        for argument in (*args, *kwargs.values()):
            for item in argument if isinstance(argument, list | tuple) else (argument,):
                if hasattr(item, "__te_function__"):
                    return item.__te_function__(wrapper, args, kwargs)
        since = next_serial()
        return named_as_assigned(function(*args, **kwargs), since)

    return cast(Function, wrapper)
