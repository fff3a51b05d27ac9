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
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lowering.runtime import cache
from lowering.runtime.host import cpu_identity

FLAGS = (
    *("-O2", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    *("-Wno-psabi", "-pipe", "-shared", "-fPIC"),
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
_SHOWN_CHARACTERS = 4000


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

    def compile(self, source: str, includes: Sequence[str]) -> bytes:
        tried = _accepted_flags.get(self, OPTIONAL_FLAGS)
        try:
            return self._run(source, [*tried, *includes])
        except CompileError:
            accepted = _accepted_flags[self] = tuple(filter(self._accepts, OPTIONAL_FLAGS))
            if accepted == tried:
                raise
        return self._run(source, [*accepted, *includes])

    def _accepts(self, flag: str) -> bool:
        try:
            self._run(_PROBE, [flag])
        except CompileError:
            self._run(_PROBE, [])  # if this fails too, the flag is not to blame
            return False
        return True

    def _run(self, source: str, flags: Sequence[str]) -> bytes:
        with tempfile.TemporaryDirectory(prefix="tegrad-") as folder:
            text, library = Path(folder, "kernel.c"), Path(folder, "kernel.so")
            text.write_text(source, encoding="utf-8", errors="replace")
            command = [*self.command, *FLAGS, *flags, *self.flags, "-o", str(library), str(text)]
            status, messages = _run_process([*command, "-lm"], folder)
            if status or not library.exists():
                raise CompileError(
                    f"The C compiler failed with status {status}. Check that CC names a working "
                    f"gcc or clang.\n{shlex.join(command)}\n{messages[:_SHOWN_CHARACTERS]}"
                )
            return library.read_bytes()


_accepted_flags: dict[Compiler, tuple[str, ...]] = {}


def _run_process(command: Sequence[str], scratch: str) -> tuple[int, str]:
    """The exit status and the output. Ctrl-C ends the compiler's own children too."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "TMPDIR": scratch},
        errors="replace",
        process_group=0,
    ) as process:
        try:
            messages, _ = process.communicate()
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, messages


def header_directory() -> Path:
    return Path(str(importlib.resources.files("lowering.csrc")))


@functools.cache
def _headers_in(folder: Path) -> str:
    paths = sorted(folder.rglob("*.h"))
    return cache.key_of(*(path.name + path.read_text(encoding="utf-8") for path in paths))


def compile_library(source: str, include_directories: Sequence[Path] = ()) -> bytes:
    """The shared library for `source`, which may include the headers of csrc/."""
    compiler, folders = Compiler.find(), [header_directory(), *include_directories]
    circumstances = (*FLAGS, *OPTIONAL_FLAGS, compiler.identity(), cpu_identity())
    name = f"{cache.key_of(source, *map(_headers_in, folders), *circumstances)}.so"
    library = cache.read(name)
    if library is None:
        library = compiler.compile(source, [f"-I{folder}" for folder in folders])
        cache.write(name, library)
    return library
