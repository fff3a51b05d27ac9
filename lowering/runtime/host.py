"""What the machine and the environment say."""

import contextlib
import functools
import math
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path

from lowering.target import cpu_fields

MAX_THREADS = 1024  # OpenMP ends the process when it cannot start a thread
_CPU_FIELDS = (
    *("vendor_id", "cpu family", "model", "model name", "flags"),
    *("CPU implementer", "CPU part", "Features"),
)
_CORES = os.cpu_count() or 1
_OPENMP_HAS_COUNT = bool(os.environ.get("OMP_NUM_THREADS", "").strip())
# With these, OpenMP ties the calling thread to one core, so its mask says nothing of the process.
_OPENMP_BINDS = os.environ.get("OMP_PROC_BIND", "false").lower() != "false" or any(
    name in os.environ for name in ("OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
)


@functools.cache
def cpu_identity() -> str:
    """Text that differs between CPUs for which `-march=native` may give different code."""
    fields = [f"{name}: {text}\n" for name, text in cpu_fields().items() if name in _CPU_FIELDS]
    return f"{platform.machine()}\n{''.join(fields) or platform.node()}"


def thread_count() -> int:
    """The threads that a kernel may use. 0 leaves the choice to `default_threads`."""
    return integer_setting("TEGRAD_NUM_THREADS", 0, most=MAX_THREADS)


def default_threads(openmp_threads: Callable[[], int]) -> int:
    """The count of PyTorch, or else of OpenMP, within the CPUs that this thread may use.

    OpenMP keeps a count for each thread, and clang's OpenMP is not PyTorch's, so only PyTorch knows
    what `torch.set_num_threads` was given. Neither knows of quotas, or of a mask that has changed.
    """
    count: int = getattr(sys.modules.get("torch"), "get_num_threads", openmp_threads)()
    is_chosen = _OPENMP_HAS_COUNT or count > _CORES  # no library's default is so high
    return min(count, MAX_THREADS if is_chosen else usable_cpus())


def usable_cpus() -> int:
    """How many CPUs the affinity mask and the cgroups' quotas allow."""
    if _OPENMP_BINDS or not hasattr(os, "sched_getaffinity"):
        return cpu_quota()
    return min(len(os.sched_getaffinity(0)), cpu_quota())


@functools.cache
def cpu_quota(root: Path = Path("/")) -> int:
    """The least quota of this process's cgroups and their ancestors, in CPUs, rounded up."""
    quotas = [_CORES]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="replace").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers:
                mount, files = root / "sys/fs/cgroup", ["cpu.max"]
            elif "cpu" in controllers.split(","):
                mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # no file, or "max"
                    text = " ".join((mount / folder / name).read_text() for name in files)
                    quota, period = map(int, text.split())
                    if quota > 0:
                        quotas.append(math.ceil(quota / period))
    return min(quotas)


def integer_setting(name: str, default: int, most: int) -> int:
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and int(text) <= most):
        raise ValueError(f"{name} is {text!r}. Set it to a whole number up to {most}, or unset it.")
    return int(text) if text else default
