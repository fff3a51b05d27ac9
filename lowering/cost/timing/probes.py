"""The micro-benchmarks, as C. Each repeats one kind of instruction, or one pattern of access."""

from typing import NamedTuple

from lowering.backends.c.text import stored_type, value_type, vector_tag
from te.core.dtypes import ITEM_SIZE
from te.core.primitives import PRIMITIVES

SIGNATURE = "void probe(int which, int64_t repeats, void *data, int64_t count, int threads)"
SLOW_FUNCTIONS = (
    "div",
    *(name for name, primitive in PRIMITIVES.items() if primitive.counts_as == "transcendental"),
)
ROW_VECTORS = 64  # vectors in a row of the array, of which three rows fit in any first-level cache
FRESH_BYTES = 2**25  # from here on, malloc maps new pages for every array
_INDEPENDENT_CHAINS = 12  # enough to hide any latency, and few enough for 16 registers
_MEMORY_BARRIER = '__asm__ volatile("" ::: "memory");'


class Probe(NamedTuple):
    """`loop` runs `repeats` times, on an array `p` of `count` elements.

    Each time it does `operations` of what is measured.
    """

    loop: str
    operations: int = 1
    dtype: str = "float32"
    before: str = ""
    after: str = ""


def function_key(name: str, dtype: str, is_vector: bool) -> str:
    return f"{name} {dtype} {'vector' if is_vector else 'scalar'}"


def instruction_probes(vector_bytes: int) -> dict[str, Probe]:
    lanes = vector_bytes // 4
    v = vector_tag("float32", lanes)
    fma, add = f"tg_fma_{v}({{0}}, c, c)", "{0} + c"

    def load(at: str) -> str:
        return f"tg_load_{v}(p + {at})"

    def chains(*steps: str) -> Probe:
        names = [f"x{k}" for k in range(len(steps))]
        starts = "".join(f", {x} = {load(str(k + 1))}" for k, x in enumerate(names))
        loop = " ".join(f"{x} = {step.format(x)};" for x, step in zip(names, steps, strict=True))
        end = f"tg_store_{v}(p, {' + '.join(names)});"
        return Probe(loop, len(steps), before=f"{v} c = {load('0')}{starts};", after=end)

    def along_row(statement: str, step: int = 1) -> Probe:
        head = f"for (int64_t i = 0; i < {ROW_VECTORS * lanes}; i += {step * lanes})"
        return Probe(f"{head} {{ {statement} }} {_MEMORY_BARRIER}", ROW_VECTORS // step)

    def touched(shift: int, statement: str) -> Probe:
        place = f"*(volatile loose *)(p + i + k * {lanes} + {shift})"
        probe = along_row(f"TG_UNROLLED(k, 8) {{ {statement.format(place)} }}", 8)
        loose = f"typedef {v} loose __attribute__((aligned(4))); {v} c = {load('0')};"
        return probe._replace(operations=ROW_VECTORS, before=loose)

    out = f"p + {2 * ROW_VECTORS * lanes + lanes} + i"
    offsets = f"(tg_iota_i64x{lanes}() * 7 + r) & 255"
    some = f"tg_lanes_below_i32x{lanes}(2 + r % 2)"
    rows = f"{v} rows[{lanes}]; TG_UNROLLED(k, {lanes}) rows[k] = {load(f'i + k * {lanes}')};"
    columns = f"TG_UNROLLED(k, {lanes}) tg_store_{v}({out} + k * {lanes}, rows[k]);"
    scattered = (
        f"{v} x = {load('i')}; i64x{lanes} at = {offsets}; "
        f"for (int k = 0; k < {lanes}; k++) ({out})[at[k] & 31] += x[k];"
    )
    probes = {
        "cycle": Probe('TG_UNROLLED(k, 8) { n += count; __asm__ volatile("" : "+r"(n)); }', 8,
                       before="int64_t n = 0;"),
        "multiply": chains(*[fma] * _INDEPENDENT_CHAINS),
        "add": chains(*[add] * _INDEPENDENT_CHAINS),
        "any": chains(*[fma, add] * (_INDEPENDENT_CHAINS // 2), *[add] * 2),
        "multiply latency": chains(fma),
        "add latency": chains(add),
        "load": touched(0, "c = {};"),
        "split load": touched(1, "c = {};"),
        "store": touched(0, "{} = c;"),
        "split store": touched(1, "{} = c;"),
        "gather": along_row(f"tg_store_{v}({out}, tg_gather_{v}(p + i, {offsets}));"),
        "masked store": along_row(f"tg_store_if_{v}({out}, {load('i')}, {some});"),
        "strided store": along_row(f"tg_store_strided_{v}({out}, 3, {load('i')});"),
        "scatter": along_row(scattered),
        "fold": along_row(f"*({out}) = tg_reduce_sum_{v}({load('i')});"),
        "transpose": along_row(f"{rows} tg_transpose_{v}(rows); {columns}", lanes),
    }  # fmt: skip
    for name in SLOW_FUNCTIONS:
        for dtype in ("float32", "float64"):
            for width in (1, vector_bytes // ITEM_SIZE[dtype]):
                probes[function_key(name, dtype, width > 1)] = _function(name, dtype, width)
    return probes


def _function(name: str, dtype: str, lanes: int) -> Probe:
    tag, out = vector_tag(dtype, lanes), f"p + {2 * ROW_VECTORS * lanes + lanes} + i"
    operands = [f"tg_load_{tag}(p + i + {k * lanes})" if lanes > 1 else f"p[i + {k}]"
                for k in range(PRIMITIVES[name].arity)]  # fmt: skip
    value = " / ".join(operands) if name == "div" else f"tg_{name}_{tag}({', '.join(operands)})"
    store = f"tg_store_{tag}({out}, x);" if lanes > 1 else f"*({out}) = x;"
    body = f"{value_type(dtype, lanes)} x = {value}; {store} {_MEMORY_BARRIER}"
    return Probe(
        f"for (int64_t i = 0; i < {ROW_VECTORS * lanes}; i += {lanes}) {{ {body} }}",
        ROW_VECTORS,
        dtype,
    )


def memory_probes(vector_bytes: int) -> dict[str, Probe]:
    """Those that take threads share out their steps as kernels do."""
    lanes = vector_bytes // 4
    v, chunk = vector_tag("float32", lanes), 1024

    def shared(steps: str, body: str) -> Probe:
        return Probe(f"TG_PARALLEL_FOR(s, 0, {steps}, threads) {{ {body} }}")

    def streamed(parts: int, statement: str) -> Probe:
        inner = f"for (float *q = p + s * {chunk}; q < p + (s + 1) * {chunk}; q += {lanes})"
        steps = f"count / {parts * chunk}"
        return shared(steps, f"int64_t part = {steps} * {chunk}; {inner} {statement} (void)part;")

    busy = instruction_probes(vector_bytes)["multiply"]
    work = f"{busy.before} for (int k = 0; k < 4096; k++) {{ {busy.loop} }}"
    pair = f"tg_load_{v}(q) + tg_load_{v}(q + part)"
    line = "((s * 64 + k + r * count) * 2654435761u >> 8 & (count / 16 - 1))"
    fetches = f"for (int k = 0; k < 64; k++) (void)*(volatile float *)(p + {line} * 16);"
    return {
        "fresh scratch": Probe(
            f"volatile char *q = tg_allocate({FRESH_BYTES}, 1); "
            f"for (int64_t i = 0; q && i < {FRESH_BYTES}; i += 4096) q[i] = 1; free((void *)q);",
            FRESH_BYTES,
        ),
        "fork": shared("threads", _MEMORY_BARRIER),
        "busy": shared("64 * threads", f"{work} if (!count) {{ {busy.after} }}"),
        "read": streamed(1, f"(void)*(volatile {v} *)q;"),
        "write": streamed(3, f"tg_store_{v}(q + 2 * part, {pair});"),
        "random": shared("256", fetches)._replace(operations=256 * 64),
    }


def source_of(probes: list[Probe], vector_bytes: int) -> str:
    lines = ['#include "tegrad.h"']
    for lanes in (vector_bytes // 8, vector_bytes // 4):
        lines += [f"#define TG_LANES {lanes}", '#include "vector.h"']
    for number, probe in enumerate(probes):
        lines += [
            f"__attribute__((noinline)) static void probe{number}(int64_t repeats, "
            f"{stored_type(probe.dtype)} *p, int64_t count, int threads) {{",
            f"    {probe.before}",
            f"    for (int64_t r = 0; r < repeats; r++) {{ {probe.loop} }}",
            f"    {probe.after}",
            "}",
        ]
    calls = (
        f"    if (which == {n}) probe{n}(repeats, data, count, threads);"
        for n in range(len(probes))
    )
    threads = "int default_threads(void) { return tg_default_threads(); }"
    return "\n".join([*lines, f"{SIGNATURE} {{", *calls, "}", threads, ""])
