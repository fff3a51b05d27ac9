"""Run Python's signal handlers during a long kernel. See csrc/interrupt.h."""

import contextlib
import functools
import threading
from typing import Any

_raised: list[BaseException] = []  # only the main thread adds to it


def _poll() -> int:
    """Python runs any handler that is due as it enters a function."""
    return 0


@functools.cache
def _callback(ffi: Any) -> Any:
    return ffi.callback("int(void)", _poll, 1, lambda _, error, __: _raised.append(error))


def watch_signals(ffi: Any, handle: Any) -> None:
    """Let a library that has just been loaded poll, if it has a long loop."""
    with contextlib.suppress(AttributeError):
        watch = handle.load_function(ffi.typeof("uintptr_t *"), "tegrad_watch")
        watch[0] = int(ffi.cast("uintptr_t", _callback(ffi)))
        watch[1] = threading.main_thread().ident


def interruption() -> BaseException:
    """What the handler raised that ended the main thread's call."""
    return _raised.pop() if _raised else KeyboardInterrupt()
