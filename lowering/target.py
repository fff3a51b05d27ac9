"""The machine that a schedule is made for."""

import ctypes
import functools
import itertools
import os
import platform
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

LINE_BYTES = 64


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
    history_bytes: int = 8 << 20  # of a loop's stored steps, past which they are checkpointed
    min_vector_instructions: int = 2_000
    min_parallel_instructions: int = 300_000
    max_reduction_steps: int = 1024  # of a contraction, past which it is cut into blocks

    @property
    def has_masks(self) -> bool:
        """Whether working on only some lanes is as quick as working on all."""
        return self.vector_bytes == 64


class InstructionSet(NamedTuple):
    """`features` are the x86 extensions that it has, as gcc names them. `needs` is for people."""

    target: Target
    features: tuple[str, ...] = ()
    needs: str = ""


_EXPORT_CORES = 8  # the machine that will run an export is not known
_AVX2 = ("sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512dq", "avx512bw")  # as in csrc/target.h
INSTRUCTION_SETS = {
    "portable": InstructionSet(Target(16, 16, _EXPORT_CORES)),
    "neon": InstructionSet(Target(16, 32, _EXPORT_CORES, l1_bytes=64 << 10, l2_bytes=1 << 20)),
    "avx2": InstructionSet(Target(32, 16, _EXPORT_CORES), _AVX2, "AVX2"),
    "avx512": InstructionSet(Target(64, 32, _EXPORT_CORES, l2_bytes=1 << 20), _AVX512, "AVX-512"),
}
# The names that compilers have for CPUs of each set.
_CPU_NAMES = {
    "portable": r"generic|sse[\d.]+|x86-64(-v2)?|nehalem|westmere|sandybridge|ivybridge",
    "neon": r"aarch64|arm64|armv[89].*|apple-[am]\d+|neoverse-\w+|cortex-[ax]\d+|graviton\d",
    "avx2": r"x86-64-v3|haswell|broadwell|skylake|(alder|raptor|meteor|arrow|lunar)lake|znver[123]",
    "avx512": r"avx-512|x86-64-v4|skylake-avx512|(cascade|cooper|tiger|rocket)lake"
    r"|icelake-(client|server)|(sapphire|emerald|granite)rapids|znver[45]",
}


def named_cpu(name: str) -> tuple[InstructionSet, Target]:
    word = str(name).strip().lower().replace("_", "-")
    if word == "native":
        return INSTRUCTION_SETS[_host_instructions()], host()
    for key, instructions in INSTRUCTION_SETS.items():
        if word == key or re.fullmatch(_CPU_NAMES[key], word):
            return instructions, instructions.target
    raise ValueError(
        f"There is no CPU named {name!r:.80}. Use {', '.join(INSTRUCTION_SETS)} or native, or a "
        "compiler's name for one, such as haswell, znver4 or apple-m1."
    )


@functools.cache
def cpu_fields() -> dict[str, str]:
    """What Linux says of the first core, or macOS of the CPU. Other systems give nothing."""
    if platform.system() == "Darwin":
        features = " ".join(_sysctl(f"machdep.cpu.{key}features") for key in ("", "leaf7_"))
        return {"model name": _sysctl("machdep.cpu.brand_string"), "flags": features.lower()}
    try:
        with open("/proc/cpuinfo") as file:
            lines = [line.partition(":") for line in itertools.takewhile(str.strip, file)]
    except OSError:
        return {}
    return {name.strip(): text.strip() for name, _, text in lines}


def _sysctl(key: str) -> str:
    """Empty for a key that this Mac lacks."""
    text = ctypes.create_string_buffer(4096)
    room = ctypes.c_size_t(len(text) - 1)
    ctypes.CDLL(None).sysctlbyname(key.encode(), text, ctypes.byref(room), None, ctypes.c_size_t(0))
    return text.value.decode(errors="replace")


def _host_instructions() -> str:
    if platform.machine().lower() in ("aarch64", "arm64"):
        return "neon"
    flags = set(cpu_fields().get("flags", "").split())
    if flags.issuperset(_AVX512[len(_AVX2) :]):
        return "avx512"
    return "avx2" if "avx2" in flags else "portable"


@functools.cache
def host() -> Target:
    return replace(INSTRUCTION_SETS[_host_instructions()].target, cores=os.cpu_count() or 1)
