"""The machine that a schedule is made for."""

import functools
import os
from dataclasses import dataclass

from numpy._core import _multiarray_umath  # type: ignore[attr-defined,unused-ignore]

LINE_BYTES = 64


@dataclass(frozen=True)
class Target:
    """`cores` is the machine's count, never the thread count, which must not change a result.

    Work is in instructions: below `least_vector_work` a nest keeps its plain loops, which compile
    faster, and below `least_parallel_work` it runs on one thread.
    """

    vector_bytes: int
    registers: int
    cores: int
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    least_vector_work: int = 2_000
    least_parallel_work: int = 300_000
    longest_reduction: int = 1024  # of a contraction, past which it is cut into blocks

    @property
    def has_masks(self) -> bool:
        """Whether working on only some lanes is as quick as working on all."""
        return self.vector_bytes == 64


@functools.cache
def host() -> Target:
    features, cores = _multiarray_umath.__cpu_features__, os.cpu_count() or 1
    if features.get("AVX512_SKX"):
        return Target(64, 32, cores, l2_bytes=1 << 20)
    if features.get("AVX2"):
        return Target(32, 16, cores)
    return Target(16, 32 if features.get("NEON") else 16, cores)
