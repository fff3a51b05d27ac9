"""The process's pool of freed scratch, which csrc/scratch.h fills and empties."""

import contextlib
import ctypes
from typing import Any

_MAX_BLOCKS = 64  # as in csrc/scratch.h


class _Pool(ctypes.Structure):
    _fields_ = (
        ("is_busy", ctypes.c_int),
        ("count", ctypes.c_int),
        ("bytes", ctypes.c_size_t),
        ("blocks", ctypes.c_void_p * _MAX_BLOCKS),
    )


# It is never freed, since libraries still look at it as they are unloaded at exit.
_calloc = ctypes.CFUNCTYPE(ctypes.POINTER(_Pool), ctypes.c_size_t, ctypes.c_size_t)
POOL = _calloc(("calloc", ctypes.CDLL(None)))(1, ctypes.sizeof(_Pool)).contents


def share_pool(ffi: Any, handle: Any) -> None:
    """Let a library that has just been loaded keep its scratch, if it has any."""
    with contextlib.suppress(AttributeError):
        handle.load_function(ffi.typeof("uintptr_t *"), "tegrad_pool")[0] = ctypes.addressof(POOL)
