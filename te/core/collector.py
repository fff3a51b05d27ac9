"""Keep Python's cycle collector from walking the whole heap again and again during a build."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MIN_ALLOCATIONS_PER_COLLECTION = 200_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """A build makes millions of nodes, most of which live until it ends."""
    thresholds = gc.get_threshold()
    is_outermost = 0 < thresholds[0] < _MIN_ALLOCATIONS_PER_COLLECTION
    if is_outermost:
        gc.set_threshold(_MIN_ALLOCATIONS_PER_COLLECTION)
    try:
        yield
    finally:
        if is_outermost:
            gc.set_threshold(*thresholds)
