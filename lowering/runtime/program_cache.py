"""The cache in front of lowering, so that a warm build schedules nothing.

An entry is a line of JSON with a kernel's signature and C, and then the bytes of its constants.
The machine code has an entry of its own, which kernels with the same C share.
"""

from __future__ import annotations

import hashlib
import importlib.util
import io
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowering.backends.c import Function, Source, emit_source
from lowering.ir.loops import Program
from lowering.ir.signature import Signature
from lowering.runtime import cache
from lowering.runtime.arrays import Array, as_buffer
from lowering.runtime.compiler import toolchain_identity
from lowering.target import host
from te.ir import serialise
from te.ir.tensor import Tensor

_MAX_SHARE_OF_CACHE = 1 / 8  # one kernel's constants must not push out all other kernels


def _source_digest() -> str:
    """A caller's key may stand for a gradient, so the differentiator counts too."""
    digest = hashlib.sha256(np.__version__.encode())
    for package in ("te", "lowering", "autodiff"):
        spec = importlib.util.find_spec(package)
        for root in (spec and spec.submodule_search_locations) or ():
            for folder, folders, names in os.walk(root):
                folders[:] = sorted(set(folders) - {"__pycache__"})
                for name in sorted(n for n in names if n.endswith((".py", ".pyc"))):
                    if os.path.isfile(path := os.path.join(folder, name)):
                        digest.update(os.fsencode(path[len(root) :]) + Path(path).read_bytes())
    return digest.hexdigest()


# Taken at import: files that are upgraded later are not the code that this process runs.
SOURCE_DIGEST = _source_digest()


class Lowered(NamedTuple):
    """All that a kernel is made from."""

    signature: Signature
    source: Source
    constants: Sequence[Array]

    @classmethod
    def of(cls, program: Program) -> Lowered:
        constants = [as_buffer(t.data) for t in program.constants if t.data is not None]
        return cls(Signature.of(program), emit_source(program), constants)


def graph_key(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> str:
    """The same in every process. Names and source lines count, since errors show them."""
    tables = serialise.dump([*inputs, *outputs], functions=False)
    text = json.dumps([len(inputs), tables], default=lambda data: hashlib.sha256(data).hexdigest())
    return hashlib.sha256(text.encode()).hexdigest()


def lower_once(key: str, lower: Callable[[], Program]) -> Lowered:
    """What is stored under `key`, or else what `lower` gives, which is then stored."""
    name = _entry_name(key, "kernel")
    stored = None if os.environ.get("TEGRAD_DUMP") else cache.read(name)  # a dump needs the passes
    if stored is not None:
        return _decode(stored)
    lowered = Lowered.of(lower())
    if sum(data.nbytes for data in lowered.constants) <= _MAX_SHARE_OF_CACHE * cache.limit_bytes():
        cache.write(name, _encode(lowered))
    return lowered


def read_record(key: str) -> Any:
    """What `write_record` stored with this code, compiler and CPU, or else None."""
    stored = cache.read(_entry_name(key, "json"))
    return None if stored is None else json.loads(stored)


def write_record(key: str, record: Any) -> None:
    """Store a small value that JSON can hold. Tuples come back as lists."""
    cache.write(_entry_name(key, "json"), json.dumps(record).encode())


def _entry_name(key: str, suffix: str) -> str:
    return f"{cache.key_of(key, SOURCE_DIGEST, repr(host()), toolchain_identity())}.{suffix}"


def _encode(lowered: Lowered) -> bytes:
    head = json.dumps([lowered.signature, lowered.source]).encode()
    return b"".join([head, b"\n", *(data.tobytes() for data in lowered.constants)])


def _decode(stored: bytes) -> Lowered:
    file = io.BytesIO(stored)
    fields, (includes, functions, entry) = json.loads(file.readline())
    signature = Signature.from_json(fields)
    constants = [np.empty(b.placeholder().shape, b.dtype) for b in signature.constants]
    for data in constants:
        file.readinto(data.reshape(-1).view("uint8").data)
    return Lowered(signature, Source(includes, [Function(*f) for f in functions], entry), constants)
