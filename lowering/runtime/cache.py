"""The disk cache of compiled kernels.

An entry is one file that appears by atomic rename and ends in a checksum, so processes need no
locks: one that loses a race has only done the work twice. An entry that is damaged, or that another
user could have written, is a miss. A folder that cannot be written costs only time.
"""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import platformdirs

from lowering.runtime.host import integer_setting

DEFAULT_MEGABYTES = 256
_PREFIX = "tegrad-"
_OUR_FILES = re.compile(_PREFIX + r"[0-9a-f]{32}\.")  # the folder may hold the user's own files too
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class Usage(NamedTuple):
    """`used` and `limit` are in bytes."""

    directory: Path
    entries: int
    used: int
    limit: int


def directory() -> Path:
    chosen = os.environ.get("TEGRAD_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("tegrad")


def key_of(*parts: str) -> str:
    """The name of the entry that `parts` determine, less its suffix."""
    return _PREFIX + hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def read(name: str) -> bytes | None:
    path = directory() / name
    try:
        with path.open("rb") as file:
            status, stored = os.fstat(file.fileno()), file.read()
    except OSError:
        return None
    private = status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    content = stored[:-_CHECKSUM_BYTES]
    if not private or stored[-_CHECKSUM_BYTES:] != _checksum(name, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by last use
    return content


def write(name: str, content: bytes) -> None:
    folder, limit = directory(), limit_bytes()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _evict(limit - len(content) - _CHECKSUM_BYTES)
        descriptor, draft = tempfile.mkstemp(prefix=f"{name}.", dir=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(content + _checksum(name, content))
            os.replace(draft, folder / name)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        warnings.warn(
            f"tegrad cannot write to its cache {folder} ({error.strerror}), so kernels will be "
            "compiled again in each process. Set TEGRAD_CACHE_DIR to a folder that it can write.",
            RuntimeWarning,
            stacklevel=1,
        )


def usage() -> Usage:
    files = _files()
    return Usage(directory(), len(files), sum(size for _, size, _ in files), limit_bytes())


def clear() -> None:
    """Remove every entry. Kernels that are already loaded go on working."""
    _evict(-1)


def _evict(room: int) -> None:
    """Remove the least recently used files until the rest take at most `room` bytes."""
    files = sorted(_files())
    used = sum(size for _, size, _ in files)
    for _, size, path in files:
        if used <= room:
            break
        Path(path).unlink(missing_ok=True)
        used -= size


def _files() -> list[tuple[int, int, str]]:
    """(last use, size, path) of this user's entries, and of drafts that killed processes left."""
    files, user = [], os.geteuid()
    with contextlib.suppress(OSError), os.scandir(directory()) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                if _OUR_FILES.match(entry.name) and (status := entry.stat()).st_uid == user:
                    files.append((status.st_mtime_ns, status.st_size, entry.path))
    return files


def limit_bytes() -> int:
    return integer_setting("TEGRAD_CACHE_MB", DEFAULT_MEGABYTES, most=2**30) * 2**20


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()
