"""Turn C source into the bytes of a shared library, by way of the cache.

Starting the compiler takes longer than all the rest, so it is known by its file and not by asking
its version, and its optional flags are probed only after a compile has failed.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.resources
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from lowering.runtime import cache
from lowering.runtime.host import cpu_identity, usable_cpus

FLAGS = (
    *("-O2", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    *("-Wno-psabi", "-Wno-unused-command-line-argument", "-pipe", "-fPIC", "-DTG_POOLED"),
)
OPTIONAL_FLAGS = (
    "-march=native",
    "-fopenmp",
    "-mtune=generic",  # tuned for Zen, gcc loads a tile's operand again at each use
    "-fno-predictive-commoning",  # it keeps loads for the next step in registers that a tile needs
    "-fno-tree-pre",  # in gcc 12, it can move a vector above the loads that make it
)
_PROBE = """
#ifdef _OPENMP
#include <omp.h>
int probe(void) { return omp_get_max_threads(); }
#else
int probe(void) { return 1; }
#endif
"""
_MAX_MESSAGE_CHARACTERS = 4000


class CompileError(RuntimeError):
    """There is no C compiler, or it failed."""


@dataclass(frozen=True)
class Compiler:
    """`CC`, split into the command and the flags that follow it, which override ours."""

    command: tuple[str, ...]
    flags: tuple[str, ...]

    @classmethod
    def find(cls) -> Compiler:
        chosen = os.environ.get("CC", "").strip()
        options = [shlex.split(chosen), [chosen]] if chosen else [["cc"], ["gcc"], ["clang"]]
        for words in options:
            if shutil.which(words[0]):
                command = tuple(itertools.takewhile(lambda word: not word.startswith("-"), words))
                return cls(command, tuple(words[len(command) :]))
        looked = f"CC is {chosen!r}, which is not a program" if chosen else "none is on the PATH"
        raise CompileError(
            f"tegrad needs a C compiler, but {looked}. Install gcc or clang, or set CC to one."
        )

    def identity(self) -> str:
        paths = [Path(path).resolve() for word in self.command if (path := shutil.which(word))]
        files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
        return repr((self, files))

    def optional_flags(self) -> tuple[str, ...]:
        """Those that it accepted when it was last probed, in any process, or else all."""
        stored = _probed.get(self)
        stored = cache.read(self._flags_entry()) if stored is None else stored
        return OPTIONAL_FLAGS if stored is None else tuple(stored.decode().split())

    def probe(self) -> None:
        _probed[self] = " ".join(filter(self._accepts, OPTIONAL_FLAGS)).encode()
        if self.optional_flags() != OPTIONAL_FLAGS:
            cache.write(self._flags_entry(), _probed[self])

    def _flags_entry(self) -> str:
        return f"{cache.key_of(self.identity(), cpu_identity(), *OPTIONAL_FLAGS)}.flags"

    def _accepts(self, flag: str) -> bool:
        try:
            _Job(self, [_PROBE], [flag]).result()
        except CompileError:
            _Job(self, [_PROBE], []).result()  # if this fails too, the flag is not to blame
            return False
        return True


_probed: dict[Compiler, bytes] = {}


class _Job:
    """A compiler process for each file, all started at once. They end when the job is dropped."""

    def __init__(self, compiler: Compiler, files: Sequence[str], flags: Sequence[str]) -> None:
        self.flags = flags
        self._command = [*compiler.command, *FLAGS, *flags, *compiler.flags]
        self._folder = Path(tempfile.mkdtemp(prefix="tegrad-"))
        self._running: list[tuple[subprocess.Popen[bytes], Path]] = []
        self._stop = weakref.finalize(self, _stop, os.getpid(), self._running, self._folder)
        self._library = self._folder / "kernel.so"
        self._objects = []
        for number, text in enumerate(files):
            path = self._folder / f"kernel{number or ''}.c"
            path.write_text(text, encoding="utf-8", errors="replace")
            if len(files) == 1:
                self._start(self._library, "-shared", path, "-lm")
            else:
                self._objects.append(path.with_suffix(".o"))
                self._start(self._objects[-1], "-c", path)

    def result(self) -> bytes:
        try:
            self._wait()
            if self._objects:
                self._start(self._library, "-shared", *self._objects, "-lm")
                self._wait()
            return self._library.read_bytes()
        finally:
            self._stop()

    def _start(self, output: Path, *arguments: str | Path) -> None:
        with open(f"{output}.log", "wb") as log:  # a full pipe would stall it until we wait
            process = subprocess.Popen(
                [*self._command, "-o", str(output), *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env={**os.environ, "TMPDIR": str(self._folder)},
                process_group=0,
            )
        self._running.append((process, output))

    def _wait(self) -> None:
        for process, output in self._running:
            if (status := process.wait()) or not output.exists():
                command = shlex.join(cast(list[str], process.args))
                messages = Path(f"{output}.log").read_text(errors="replace")
                raise CompileError(
                    f"The C compiler failed with status {status}. Check that CC names a working "
                    f"gcc or clang.\n{command}\n{messages[:_MAX_MESSAGE_CHARACTERS]}"
                )


def _stop(
    owner: int, running: Sequence[tuple[subprocess.Popen[bytes], Path]], folder: Path
) -> None:
    """End the compilers with their own children. A forked child leaves its parent's alone."""
    for process, _ in running:
        if process.poll() is None and os.getpid() == owner:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def header_directory() -> Path:
    return Path(str(importlib.resources.files("lowering.csrc")))


@functools.cache
def _headers_in(folder: Path) -> str:
    paths = sorted(folder.rglob("*.h"))
    return cache.key_of(*(path.name + path.read_text(encoding="utf-8") for path in paths))


def toolchain_identity() -> str:
    """Text that differs wherever the same C may give other machine code."""
    return _identity(Compiler.find(), [header_directory()])


def _identity(compiler: Compiler, folders: Sequence[Path]) -> str:
    headers = map(_headers_in, folders)
    return cache.key_of(*headers, *FLAGS, *OPTIONAL_FLAGS, compiler.identity(), cpu_identity())


class Compilation:
    """A shared library that is being compiled in the background, unless the cache has it.

    `files(n)` gives the same code as `source`, in at most `n` files. No thread is involved. Locks
    and jobs are kept by process, so a forked child waits for nothing of its parent's.
    """

    def __init__(
        self,
        source: str,
        files: Callable[[int], Sequence[str]],
        include_directories: Sequence[Path] = (),
    ) -> None:
        self._compiler, folders = Compiler.find(), [header_directory(), *include_directories]
        self._files, self._includes = files, [f"-I{folder}" for folder in folders]
        self._name = f"{cache.key_of(source, _identity(self._compiler, folders))}.so"
        self._library = cache.read(self._name)
        self._locks: dict[int, threading.Lock] = {}
        self._jobs: dict[int, _Job] = {}
        if self._library is None:
            self._jobs[os.getpid()] = self._start()

    def result(self) -> bytes:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._library is None:
                job = self._jobs.pop(os.getpid(), None)
                self._library = self._finish(job or self._start())
                cache.write(self._name, self._library)
            return self._library

    def _flags(self) -> list[str]:
        return [*self._compiler.optional_flags(), *self._includes]

    def _start(self) -> _Job:
        return _Job(self._compiler, self._files(usable_cpus()), self._flags())

    def _finish(self, job: _Job) -> bytes:
        try:
            return job.result()
        except CompileError:
            self._compiler.probe()
            if job.flags == self._flags():
                raise
        return self._start().result()


def compile_library(source: str, include_directories: Sequence[Path] = ()) -> bytes:
    """The shared library for `source`, which may include the headers of csrc/."""
    return Compilation(source, lambda _: [source], include_directories).result()
