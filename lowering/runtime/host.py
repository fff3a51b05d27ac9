"""What the machine and the environment say."""

import functools
import itertools
import os
import platform

MAX_THREADS = 1024  # OpenMP ends the process when it cannot start a thread
_CPU_FIELDS = (
    *("vendor_id", "cpu family", "model", "model name", "flags"),
    *("CPU implementer", "CPU part", "Features"),
)


@functools.cache
def cpu_identity() -> str:
    """Text that differs between CPUs for which `-march=native` may give different code."""
    try:
        with open("/proc/cpuinfo") as file:
            first_core = list(itertools.takewhile(str.strip, file))
    except OSError:
        first_core = []
    fields = [line for line in first_core if line.partition(":")[0].strip() in _CPU_FIELDS]
    return f"{platform.machine()}\n{''.join(fields) or platform.node()}"


def thread_count() -> int:
    """The threads that a kernel may use. 0 leaves the choice to OpenMP."""
    return integer_setting("TEGRAD_NUM_THREADS", 0, most=MAX_THREADS)


def integer_setting(name: str, default: int, most: int) -> int:
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and int(text) <= most):
        raise ValueError(f"{name} is {text!r}. Set it to a whole number up to {most}, or unset it.")
    return int(text) if text else default
