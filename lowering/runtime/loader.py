"""Load shared libraries into this process, and keep OpenMP alive across `fork`."""

import contextlib
import ctypes
import functools
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import cffi

from lowering.runtime import cache

_OMP_PAUSE_SOFT = 1
_loaded: dict[bytes, Any] = {}


@functools.cache
def _interface(declarations: str) -> cffi.FFI:
    ffi = cffi.FFI()
    ffi.cdef(declarations)
    return ffi


def load_library(library: bytes, declarations: str) -> Any:
    """The functions that `declarations` name. They release the GIL, and are never unloaded.

    A private copy is mapped, so nothing that later happens to the cache can reach running code.
    Unloading the last kernel would take OpenMP away from under its own waiting threads.
    """
    digest = hashlib.sha256(library).digest()
    if digest not in _loaded:
        ffi = _interface(declarations)
        try:
            _loaded[digest] = _map_copy(ffi, library, digest, None)
        except OSError:  # the temporary folder is often mounted noexec
            _loaded[digest] = _map_copy(ffi, library, digest, cache.directory())
    return _loaded[digest]


def _map_copy(ffi: cffi.FFI, library: bytes, digest: bytes, parent: Path | None) -> Any:
    with tempfile.TemporaryDirectory(prefix="tegrad-", dir=parent) as folder:
        path = Path(folder, f"{digest.hex()[:16]}.so")
        path.write_bytes(library)
        return ffi.dlopen(str(path), os.RTLD_NOW | os.RTLD_NODELETE)


def _release_openmp_threads() -> None:
    """A forked child would wait for ever for the threads of GNU OpenMP, whoever started them.

    Each side starts new ones when it next needs them. LLVM's OpenMP does this by itself.
    """
    # Unlike cffi, ctypes does not go searching for a library that is not loaded.
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_OMP_PAUSE_SOFT)


os.register_at_fork(before=_release_openmp_threads)
