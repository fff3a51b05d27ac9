"""Allocation, threads, and what including the headers does to a kernel."""

import re
from pathlib import Path

CSRC = Path(__file__).parents[2] / "csrc"


def test_allocation_and_serial_threads(compile_c):
    source = """
        #include "tegrad.h"
        int misalignment(int64_t count, int64_t item_size) {
            void *volatile p = tg_allocate(count, item_size);
            int result = p ? (int)((uintptr_t)p % 64) : -1;
            free(p);
            return result;
        }
        int serial(void) { return tg_thread() == 0 && tg_default_threads() == 1; }
    """
    library = compile_c(source, "int misalignment(int64_t, int64_t); int serial(void);")
    for count, item_size in [(0, 4), (1, 1), (17, 8), (1 << 20, 4)]:
        assert library.misalignment(count, item_size) == 0
    for count, item_size in [(-1, 4), (1 << 61, 8), (2**63 - 1, 1), (2**63 - 1, 2), (1 << 60, 1)]:
        assert library.misalignment(count, item_size) == -1
    assert library.serial()


def test_only_prefixed_macros_reach_a_kernel(compile_c):
    """Kernels use their author's names, such as T and K, for variables."""
    headers = [path for path in CSRC.glob("*.h") if not path.name.startswith("routines")]
    names = {name for path in headers for name in re.findall(r"#define (\w+)", path.read_text())}
    short = {name for name in names if not name.upper().startswith("TG_")} - {
        "INFINITY",
        "NAN",
        "TEGRAD_H",
    }
    source = '#define TG_LANES 4\n#include "vector.h"\n' * 2
    for name in sorted(short | {"TG_LANES"}):
        source += f"#ifdef {name}\n#error {name} is still defined\n#endif\n"
    compile_c(source, "")
