"""The arguments of a call, for a type of array that takes over calls with `__te_function__`."""

from collections.abc import Mapping, Sequence
from typing import Any

from autodiff.runtime.tracing.arrays import family_of, supported_dtype
from autodiff.runtime.tracing.snapshot import Snapshot, Vocabulary

__all__ = ["family_of", "flatten", "supported_dtype"]


def flatten(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Snapshot, list[Any]]:
    """The snapshot of a call, and its arrays. A custom op passes its own, as the one argument."""
    if args and type(args[0]) is Snapshot:
        return args[0], args[0].arrays
    call = Snapshot(Vocabulary())
    call.add_call(None, tuple(args), dict(kwargs))
    return call, call.arrays
