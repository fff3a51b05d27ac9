"""Make kernels callable from XLA's compiled code, through the handler in csrc/xla_handler.c."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cffi
import jax

from autodiff.runtime.tracing.operation import Operation
from lowering.runtime.arrays import Shape
from lowering.runtime.compiler import compile_library, header_directory
from lowering.runtime.loader import load_library

TARGET = "tegrad_call"
_MOST_UTF8_BYTES = 4
_DECLARATIONS = """
void *tg_xla_handler(void *frame);
int tg_xla_register(int64_t key, void *entry, const int64_t *sizes, int threads,
                    void *const *constants, int constant_count, int fault_length, void *describe);
"""

_ffi = cffi.FFI()
_registered: dict[int, list[Any]] = {}  # what the C points to; XLA may call it at any later time


@functools.cache
def _handler() -> Any:
    source = (header_directory() / "xla_handler.c").read_text(encoding="utf-8")
    library = load_library(compile_library(source, [Path(jax.ffi.include_dir())]), _DECLARATIONS)
    address = int(_ffi.cast("intptr_t", library.tg_xla_handler))
    capsule = jax.ffi.pycapsule(address)  # type: ignore[no-untyped-call]
    jax.ffi.register_ffi_target(TARGET, capsule, platform="cpu")
    return library


def register(operation: Operation, shapes: Sequence[Shape]) -> int:
    """The key by which the handler finds this call. It is the same in every process."""
    kernel = operation.kernel
    sizes = kernel.plan(shapes).sizes
    key = hash((int(operation.fingerprint, 16), *sizes))
    if key in _registered:
        return key

    def describe(status: int, fault: Any, text: Any, room: int) -> None:
        error = kernel.error(status, fault[0 : kernel.fault_length])
        message = (
            f"{type(error).__name__}: {error}"[: room // _MOST_UTF8_BYTES - 1].encode() + b"\0"
        )
        _ffi.memmove(text, message, len(message))

    size_array = _ffi.new("int64_t[]", sizes)
    constants = _ffi.new("void *[]", kernel.constants)
    on_failure = _ffi.callback("void(int, const int64_t *, char *, int)", describe)
    if _handler().tg_xla_register(
        *(key, kernel.entry, size_array, kernel.threads_now()),
        *(constants, len(constants), kernel.fault_length, on_failure),
    ):
        raise MemoryError
    _registered.setdefault(key, []).extend([size_array, constants, on_failure])
    return key
