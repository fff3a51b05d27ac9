"""Compiling in the background and in several files, and showing progress."""

import io
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lowering
import te
from lowering.backends.c import source
from lowering.runtime import compiler, progress
from lowering.runtime.kernel import start_build


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """The compiler logs its arguments to `runs`, and waits while this file exists."""
    script, gate = tmp_path / "cc", tmp_path / "gate"
    script.write_text(
        f'#!/bin/sh\necho "$@" >> {tmp_path}/runs\n'
        f'while [ -e {gate} ]; do sleep 0.01; done\nexec cc "$@"\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("CC", str(script))
    monkeypatch.setenv("TEGRAD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return gate


def runs(gate):
    return gate.with_name("runs").read_text().splitlines()


def doubling():
    x = te.placeholder((2,), name="x")
    return x * 2, [x]


def test_a_kernel_waits_at_its_first_use_in_any_number_of_threads(gate):
    gate.touch()
    kernel = start_build(*doubling())
    assert kernel.plan([(2,)]).results[0].shape == (2,) and "tegrad_kernel" in kernel.source
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(kernel, [[k, 1] for k in range(4)])
        gate.unlink()
        assert [result[0] for result in results] == [0, 2, 4, 6]
    assert len(runs(gate)) == 1


def test_a_child_forked_while_a_thread_waits_compiles_for_itself(gate, run_python):
    gate.touch()
    script = f"""
        import os, sys, threading, te
        from lowering.runtime.kernel import start_build

        x = te.placeholder((2,))
        kernel, unused = start_build(x * 2, [x]), start_build(x * 3, [x])
        threading.Thread(target=kernel.wait).start()
        while not any(lock.locked() for lock in list(kernel._compilation._locks.values())):
            pass
        if not (child := os.fork()):
            del unused
            os.unlink({str(gate)!r})
            print(kernel([1, 2]))
            sys.exit()
        os.waitpid(child, 0)
        print(kernel([3, 4]), unused([1, 2]))
    """
    assert run_python(script).splitlines() == ["[2. 4.]", "[6. 8.] [3. 6.]"]


def test_dropping_a_kernel_ends_its_compiler(gate):
    gate.touch()
    kernel = start_build(*doubling())
    ((process, _),) = kernel._compilation._jobs[os.getpid()]._running
    del kernel
    assert process.returncode < 0 and not list(gate.parent.glob("tegrad-*"))


def test_build_raises_a_compilers_error_itself_and_a_started_build_at_each_use(monkeypatch):
    monkeypatch.setenv("CC", "false")
    with pytest.raises(lowering.CompileError):
        lowering.build(*doubling())
    kernel = start_build(*doubling())
    for _ in range(2):
        with pytest.raises(lowering.CompileError):
            kernel([1, 2])


def test_several_files_give_the_bits_of_one(gate, monkeypatch):
    x, at = te.placeholder((64, 48), name="x"), te.placeholder((5,), "int64", name="at")
    outputs = [te.ops.softmax(x) @ te.ops.transpose(x), te.compute((5,), lambda i: x[at[i], 0])]
    arrays = np.random.default_rng(0).standard_normal((64, 48), "float32"), np.arange(5)
    monkeypatch.setenv("CC", os.environ["CC"] + " -Wall -Wextra -Werror")
    monkeypatch.setattr(source, "_MIN_FILE_CHARACTERS", 1)
    monkeypatch.setattr(source, "_MIN_MOVED_CHARACTERS", 1)
    kernels = []
    for cpus in (1, 3):
        lowering.runtime.cache.clear()
        monkeypatch.setattr(compiler, "usable_cpus", lambda cpus=cpus: cpus)
        kernels.append(lowering.build(outputs, [x, at]))
    assert [" -c " in run for run in runs(gate)] == [False, True, True, True, False]
    assert kernels[0].source == kernels[1].source
    one, several = ([r.tobytes() for r in kernel(*arrays)] for kernel in kernels)
    assert one == several
    with pytest.raises(IndexError, match="reaches 64"):
        kernels[1](arrays[0], np.arange(60, 65))


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_long_build_shows_progress_on_a_terminal_only(gate, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1000)
    lowering.build(*doubling())
    assert sys.stderr.getvalue() == ""

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    lowering.runtime.cache.clear()
    gate.touch()
    with ThreadPoolExecutor(1) as pool:
        build, deadline = pool.submit(lowering.build, *doubling()), time.monotonic() + 60
        while "building" not in sys.stderr.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        gate.unlink()
        build.result()
    assert "tegrad: building a kernel" in sys.stderr.getvalue()

    monkeypatch.setattr(sys, "stderr", io.StringIO())
    monkeypatch.setattr(progress, "threading", None)
    lowering.build(*doubling())
    assert sys.stderr.getvalue() == ""
