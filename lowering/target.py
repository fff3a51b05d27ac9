"""The machine that a schedule is made for."""

import functools
import itertools
import os
import platform
from dataclasses import dataclass

LINE_BYTES = 64
_AVX512_FLAGS = frozenset(("avx512f", "avx512vl", "avx512dq", "avx512bw"))  # as in csrc/target.h


@dataclass(frozen=True)
class Target:
    """`cores` is the machine's count, never the thread count, which must not change a result.

    Work is in instructions: below `min_vector_instructions` a nest keeps its plain loops, which
    compile faster, and below `min_parallel_instructions` it runs on one thread.
    """

    vector_bytes: int
    registers: int
    cores: int
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    min_vector_instructions: int = 2_000
    min_parallel_instructions: int = 300_000
    max_reduction_steps: int = 1024  # of a contraction, past which it is cut into blocks

    @property
    def has_masks(self) -> bool:
        """Whether working on only some lanes is as quick as working on all."""
        return self.vector_bytes == 64


@functools.cache
def cpu_fields() -> dict[str, str]:
    """What Linux says of the first core. Other systems give nothing."""
    try:
        with open("/proc/cpuinfo") as file:
            lines = [line.partition(":") for line in itertools.takewhile(str.strip, file)]
    except OSError:
        return {}
    return {name.strip(): text.strip() for name, _, text in lines}


@functools.cache
def host() -> Target:
    flags, cores = set(cpu_fields().get("flags", "").split()), os.cpu_count() or 1
    if flags >= _AVX512_FLAGS:
        return Target(64, 32, cores, l2_bytes=1 << 20)
    if "avx2" in flags:
        return Target(32, 16, cores)
    return Target(16, 32 if platform.machine() in ("aarch64", "arm64") else 16, cores)
