"""How many threads a call starts, and how long machine code stays loaded."""

import gc
import os
import shutil
import sys
from pathlib import Path

import pytest

import lowering
import te
from lowering.runtime import host
from lowering.runtime.compiler import compile_library
from lowering.runtime.loader import load_library

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or host.usable_cpus() < 2, reason="counts the threads of Linux"
)
COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)]
PRELUDE = """
        import gc, os, threading
        import numpy as np, lowering, te

        x, ones = te.placeholder((1 << 20,)), np.ones(1 << 20, "float32")

        def started(kernel):
            def count():
                before = set(os.listdir("/proc/self/task"))
                kernel(ones)
                print(len(set(os.listdir("/proc/self/task")) - before))

            worker = threading.Thread(target=count)
            worker.start(), worker.join()
"""
UNSET = {"TEGRAD_NUM_THREADS": ""}


def test_pytorch_sets_the_count_in_every_thread_under_every_compiler(run_python):
    pytest.importorskip("torch")
    script = f"""{PRELUDE}
        import torch
        for os.environ["CC"] in {COMPILERS}:
            kernel = lowering.build(te.exp(x), [x])
            for count in (1, os.cpu_count() + 1):
                torch.set_num_threads(count)
                started(kernel)
    """
    assert run_python(script, **UNSET).split() == ["0", str(os.cpu_count())] * len(COMPILERS)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_mask_or_a_quota_limits_the_default_count_only(run_python, compiler, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    script = f"""{PRELUDE}
        kernel, every = lowering.build(te.exp(x), [x]), os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(every)])
        started(kernel)
        os.sched_setaffinity(0, every)
        lowering.runtime.host.cpu_quota = lambda: 1
        print(kernel.threads_now())
    """
    assert run_python(script, CC=compiler, **UNSET).split() == ["0", "1"]
    assert run_python(script, CC=compiler, OMP_NUM_THREADS="2", **UNSET).split() == ["1", "2"]


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "30000 10000"}, 3),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/unseen",
            {"cpu/cpu.cfs_quota_us": "5000", "cpu/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_quotas_are_read_from_either_kind_of_cgroup(tmp_path, monkeypatch, groups, files, cpus):
    monkeypatch.setattr(host, "_CORES", 64)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert host.cpu_quota(tmp_path) == cpus


def mapped():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[5] for line in lines if "/tegrad-" in line}


def test_code_is_unloaded_with_the_last_thing_that_can_call_it():
    gc.collect()
    before, x = mapped(), te.placeholder((3,), name="unloaded")
    first, second = (lowering.build(x * 3, [x]) for _ in range(2))
    function = load_library(compile_library("int f(void) { return 7; }"), "int f(void);").f
    del first
    gc.collect()
    assert (second([1, 2, 3]).tolist(), function()) == ([3, 6, 9], 7)
    assert len(mapped() - before) == 2
    del second, function
    assert mapped() == before


@pytest.mark.parametrize("compiler", COMPILERS)
def test_unloading_harms_no_idle_thread_running_call_or_child(run_python, compiler):
    script = f"""{PRELUDE}
        y = te.exp(x - 1)

        def work():
            for _ in range(10):
                assert lowering.build(y, [x])(ones).sum() == 1 << 20
                gc.collect()
            print("done", flush=True)

        work()
        assert "/tegrad-" not in open("/proc/self/maps").read()
        workers = [threading.Thread(target=work) for _ in range(2)]
        [worker.start() for worker in workers], [worker.join() for worker in workers]
        if not os.fork():
            work(), os._exit(0)
        os.wait()
        kernel = lowering.build(y, [x])
        threading.Thread(target=lambda k=kernel: [k(ones).size for _ in range(10**6)], daemon=True).start()
    """  # noqa: E501
    assert run_python(script, CC=compiler, OMP_WAIT_POLICY="active").count("done") == 4


@pytest.mark.parametrize("threads", [1, 2, 3, 70])
@pytest.mark.parametrize("is_nested", [False, True])
def test_threads_take_each_step_once(threads, is_nested):
    """Within another parallel region, the team is smaller than the one asked for."""
    signature = "int64_t miscounted(int64_t first, int64_t end, int threads, int outer)"
    source = f"""
        #include "tegrad.h"
        {signature} {{
            int64_t visits[5000] = {{0}}, wrong = 0;
            TG_STATIC_FOR(copy, 0, outer, outer) {{
                TG_PARALLEL_FOR(step, first, end, threads) {{
                    __atomic_fetch_add(visits + step, 1, __ATOMIC_RELAXED);
                }}
            }}
            for (int k = 0; k < 5000; k++) wrong += visits[k] != outer * (first <= k && k < end);
            return wrong;
        }}
    """
    library = load_library(compile_library(source), signature)
    for first, end in [(0, 0), (5, 2), (0, 1), (0, 2), (3, 68), (0, 97), (7, 4999)]:
        assert library.miscounted(first, end, threads, 1 + is_nested) == 0
