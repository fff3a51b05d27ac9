"""Load shared libraries for as long as they can be called, and keep OpenMP alive throughout."""

import contextlib
import ctypes
import hashlib
import os
import re
import tempfile
import weakref
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import _cffi_backend

from lowering.runtime import cache
from lowering.runtime.interrupts import watch_signals
from lowering.runtime.scratch import share_pool

_OMP_PAUSE_SOFT = 1
_FUNCTION_NAME = re.compile(r"(\w+)\s*\(")

_backend: Any = _cffi_backend
ffi: Any = _backend.FFI()  # cffi.FFI never unloads, and its methods cost twice as much


class _Mapping:
    """One library in memory. cffi unloads it when `handle` is collected."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.max_threads = _pin_openmp(handle)
        share_pool(ffi, handle)
        watch_signals(ffi, handle)

    def function(self, declaration: str) -> tuple[str, Any]:
        """Its name, and a pointer to it that keeps this library loaded."""
        name = _FUNCTION_NAME.findall(declaration)[0]
        kind = ffi.typeof(_FUNCTION_NAME.sub("(*)(", declaration, count=1))
        return name, ffi.gc(self.handle.load_function(kind, name), lambda _: self)


_loaded: weakref.WeakValueDictionary[bytes, _Mapping] = weakref.WeakValueDictionary()


def load_library(library: bytes, declarations: str) -> Any:
    """The functions that `declarations` name, as attributes. They release the GIL.

    The code stays loaded while Python refers to any of them, as it does during a call. Whoever
    gives an address to C must keep the function too. `omp_get_max_threads` is that of the OpenMP
    that the library uses, or None.
    """
    digest = hashlib.sha256(library).digest()
    mapping = _loaded.get(digest)
    if mapping is None:
        try:
            handle = _map_copy(library, digest, None)
        except OSError:  # the temporary folder is often mounted noexec
            handle = _map_copy(library, digest, cache.directory())
        mapping = _loaded.setdefault(digest, _Mapping(handle))  # another thread may be first
    functions = dict(mapping.function(text) for text in declarations.split(";") if text.strip())
    return SimpleNamespace(**functions, omp_get_max_threads=mapping.max_threads)


def _map_copy(library: bytes, digest: bytes, parent: Path | None) -> Any:
    """The copy is private, so nothing that later happens to the cache can reach running code."""
    with tempfile.TemporaryDirectory(prefix="tegrad-", dir=parent) as folder:
        path = Path(folder, f"{digest.hex()[:16]}.so")
        path.write_bytes(library)
        return _backend.load_library(str(path), os.RTLD_NOW)


def _pin_openmp(handle: Any) -> Any:
    """Keep the library's OpenMP loaded for good, since its idle threads run its code.

    Returns its `omp_get_max_threads`, or None if the library uses no OpenMP.
    """
    try:
        function = handle.load_function(ffi.typeof("int(*)(void)"), "omp_get_max_threads")
    except AttributeError:
        return None
    found = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the name of the file
    ctypes.PyDLL(None).dladdr(ctypes.c_void_p(int(ffi.cast("uintptr_t", function))), found)
    ctypes.CDLL(os.fsdecode(found[0] or b""), os.RTLD_NOLOAD | os.RTLD_NODELETE)
    return function


def _release_openmp_threads() -> None:
    """A forked child would wait for ever for the threads of GNU OpenMP, whoever started them.

    Each side starts new ones when it next needs them. LLVM's OpenMP does this by itself.
    """
    # Unlike cffi, ctypes does not go searching for a library that is not loaded.
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)


os.register_at_fork(before=_release_openmp_threads)
