"""The cache and the compiler, on C that takes no time to compile."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from lowering.runtime import cache, compiler, loader
from lowering.runtime.compiler import CompileError, compile_library
from lowering.runtime.loader import load_library

SCRIPT = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
from lowering.runtime.compiler import compile_library
from lowering.runtime.loader import load_library
library = compile_library("int answer(void) { return 42; }")
print(load_library(library, "int answer(void);").answer())
"""


def answer(value="42", prelude=""):
    source = f"{prelude}int answer(void) {{ return {value}; }}"
    return load_library(compile_library(source), "int answer(void);").answer()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    path = tmp_path / "a cache with spaces"
    monkeypatch.setenv("TEGRAD_CACHE_DIR", str(path))
    return path


@pytest.fixture
def wrap_compiler(tmp_path, monkeypatch):
    """Set CC to a script that runs `before` and then cc. Returns a count of its runs."""
    log, path = tmp_path / "runs", tmp_path / "my cc"

    def wrap(before=""):
        log.write_text("")
        path.write_text(f'#!/bin/sh\necho run >> "{log}"\n{before}\nexec cc "$@"\n')
        path.chmod(0o755)
        monkeypatch.setenv("CC", str(path))
        return lambda: len(log.read_text().split())

    return wrap


def test_a_miss_runs_the_compiler_once_and_a_hit_never(wrap_compiler, run_python):
    runs = wrap_compiler()
    assert (answer(), runs()) == (42, 1)
    assert (run_python(SCRIPT), runs()) == ("42\n", 1)


def test_the_key_covers_source_headers_flags_compiler_and_cpu(wrap_compiler, tmp_path, monkeypatch):
    wrap_compiler()
    changes = [
        lambda: None,
        lambda: wrap_compiler("# a newer version"),
        lambda: monkeypatch.setenv("CC", "cc -O1"),
        lambda: monkeypatch.setattr(compiler, "cpu_identity", lambda: "another CPU"),
        lambda: monkeypatch.setattr(compiler, "header_directory", lambda: tmp_path),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert (answer(), cache.usage().entries) == (42, count)
    assert answer("43") == 43


@pytest.mark.parametrize("keep", [0, 20, 5000, -1])
def test_a_cut_off_entry_is_compiled_again(folder, keep):
    library = load_library(compile_library("int answer(void) { return 42; }"), "int answer(void);")
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:keep])
    assert (library.answer(), answer()) == (42, 42)
    assert entry.stat().st_size == len(whole)


def test_an_entry_is_private_and_is_not_trusted_otherwise(folder):
    name, other = cache.key_of("one") + ".so", cache.key_of("other") + ".so"
    cache.write(name, b"code")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE((folder / name).stat().st_mode) == 0o600
    shutil.copy(folder / name, folder / other)
    assert (cache.read(name), cache.read(other)) == (b"code", None)
    (folder / name).chmod(0o666)
    assert cache.read(name) is None


def test_the_entries_of_another_user_are_neither_read_nor_removed(folder, monkeypatch):
    name = cache.key_of("one") + ".so"
    cache.write(name, b"code")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    cache.clear()
    assert cache.read(name) is None
    assert (folder / name).exists()


def test_the_least_recently_used_entries_go_at_the_limit(folder, monkeypatch):
    monkeypatch.setenv("TEGRAD_CACHE_MB", "1")
    names = [cache.key_of(str(number)) + ".so" for number in range(4)]
    for age, name in enumerate(names[:3]):
        cache.write(name, bytes(300_000))
        os.utime(folder / name, (age, age))
    cache.read(names[0])
    cache.write(names[3], bytes(300_000))
    assert [cache.read(name) is not None for name in names] == [True, False, True, True]
    assert 900_000 < cache.usage().used <= cache.usage().limit == 2**20


def test_clear_spares_other_files(folder):
    assert cache.usage()[:3] == (folder, 0, 0)
    answer()
    (folder / "tegrad-notes.txt").write_text("mine")
    cache.clear()
    assert [path.name for path in folder.iterdir()] == ["tegrad-notes.txt"]


def test_a_folder_that_cannot_be_made_costs_only_a_warning(folder):
    folder.write_text("a file is in the way")
    with pytest.warns(RuntimeWarning, match="cannot write to its cache.*Set TEGRAD_CACHE_DIR"):
        assert answer() == 42


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_folder_is_left_clean(folder, monkeypatch, code):
    def fail(*paths):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", fail)
    with pytest.warns(RuntimeWarning, match=os.strerror(code)):
        assert answer() == 42
    assert not list(folder.iterdir())


def test_code_is_mapped_from_the_cache_folder_where_the_temporary_one_forbids_it(
    folder, monkeypatch
):
    def map_copy(library, digest, parent, real=loader._map_copy):
        if parent != folder:
            raise OSError("failed to map segment from shared object")
        return real(library, digest, parent)

    monkeypatch.setattr(loader, "_map_copy", map_copy)
    assert answer("1234") == 1234


def start_script(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, text=True, **pipes)


def test_racing_processes_all_succeed_and_leave_one_entry(tmp_path, folder):
    racers = [start_script(tmp_path) for _ in range(5)]
    assert [racer.communicate() for racer in racers] == [("42\n", "")] * 5
    assert len(list(folder.iterdir())) == 1


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_a_process_ended_while_compiling_harms_no_other(wrap_compiler, tmp_path, interruption):
    gate = tmp_path / "gate"
    os.mkfifo(gate)
    wrap_compiler(f'[ -p "{gate}" ] && cat "{gate}"')
    process = start_script(tmp_path)
    with gate.open("wb", buffering=0) as held:  # opens once the compiler's child waits on it
        process.send_signal(interruption)
        _, messages = process.communicate()
        if interruption == signal.SIGINT:
            assert "KeyboardInterrupt" in messages
            assert not list(tmp_path.glob("tegrad-*"))
            with pytest.raises(BrokenPipeError):  # the child has gone too
                wait_until(lambda: not held.write(b"."))
    gate.unlink()
    assert cache.usage().entries == 0
    assert answer() == 42


def test_the_flags_in_cc_win(monkeypatch):
    monkeypatch.setenv("CC", "env cc -O0")
    assert (
        answer("FAST", "#ifdef __OPTIMIZE__\n#define FAST 1\n#else\n#define FAST 0\n#endif\n") == 0
    )


@pytest.mark.parametrize("flag", ["-fopenmp", "-march=native"])
def test_a_compiler_that_lacks_a_flag_goes_without(wrap_compiler, flag):
    runs = wrap_compiler(f'case " $* " in *" {flag} "*) exit 1;; esac')
    assert answer("tg_default_threads() > 0", '#include "tegrad.h"\n') == 1
    before = runs()
    assert (answer(), runs()) == (42, before + 1)


def test_no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "no-such-cc -O3")
    with pytest.raises(CompileError, match="needs a C compiler, but CC is 'no-such-cc -O3'"):
        answer()
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CompileError, match=r"none is on the PATH\. Install gcc or clang"):
        answer()


def test_a_failing_compiler_is_quoted(wrap_compiler):
    with pytest.raises(CompileError, match=r"(?s)C compiler failed.*undeclared_name"):
        answer("undeclared_name")
    wrap_compiler("echo out of order; exit 3")
    with pytest.raises(CompileError, match=r"(?s)failed with status 3.*out of order"):
        answer()


def test_the_default_folder_is_the_users_own(monkeypatch):
    monkeypatch.delenv("TEGRAD_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert cache.directory().is_relative_to(Path.home())
