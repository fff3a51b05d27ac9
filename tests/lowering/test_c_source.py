"""Generated C is readable, and no name that a user gives can break it."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import lowering
import te
from lowering.backends.c import abi, emit_c, emit_source
from lowering.backends.c.includes import includes
from lowering.backends.c.text import identifier
from lowering.pipeline import lower_for
from lowering.runtime.compiler import Compiler, compile_library, header_directory
from lowering.runtime.loader import load_library
from lowering.schedule.search.search import Search
from tests.lowering.harness import AVX2, EAGER, call_on_normals, with_gradients

NAMES = [
    *("int", "two words", "*/ #error /*", "??/", "back\\", "new\n#error", "\0", "данные", "🙂"),
    *("same", "same", "same_1", "9lives", "_Bool", "__func__", "NULL", "f32x16", "int64_t"),
    *("threads", "status", "held", "done", "main", "tg_exp_f32x16", "v1", "lane", "write_y"),
    *("%s", '"', "x" * 5000),
]


def test_any_name_serves_for_a_tensor_a_size_and_an_axis(monkeypatch):
    monkeypatch.setenv("CC", f"{Compiler.find().command[0]} -O0 -Wall -Wextra -Werror")
    inputs = [te.placeholder((te.var(name), 5), name=name) for name in NAMES]
    outputs = []
    for x in inputs:
        k = te.reduce_axis((0, 5), x.name)
        row = te.compute(x.shape[:1], lambda i, x=x, k=k: te.sum(te.exp(x[i, k]), axis=k), x.name)
        outputs.append(te.compute(x.shape, lambda i, j, row=row: te.sin(row[i]) * j, "y"))
    call_on_normals(outputs, inputs, dict.fromkeys(NAMES, 3)).check_on(EAGER[0])


def test_no_name_becomes_a_macro_of_the_headers():
    source = '#include "tegrad.h"\n#define TG_LANES 8\n#include "vector.h"\n#include "routines.h"'
    command = [*Compiler.find().command, f"-I{header_directory()}", "-dM", "-E", "-x", "c", "-"]
    defined = subprocess.run(command, input=source, capture_output=True, text=True, check=True)
    macros = set(re.findall(r"^#define (\w+)\s", defined.stdout, re.MULTILINE))
    assert "NULL" in macros
    assert macros.isdisjoint(map(identifier, macros))


@pytest.mark.parametrize("name", ["x", "W1", "write_t", "hidden_state"])
def test_an_ordinary_name_is_kept(name):
    assert identifier(name) == name


def test_a_nest_keeps_its_names_under_its_formula():
    signal, tap = te.placeholder((te.var("n"),), name="signal"), te.reduce_axis((0, 3), "tap")
    smooth = te.compute(
        (te.var("n") - 2,), lambda time: te.sum(signal[time + tap], axis=tap), "smooth"
    )
    source = emit_c(lowering.lower(smooth, [signal], optimize=False))
    assert (
        "/* smooth[time] = sum(signal[time + tap] for tap < 3) */\n"
        "static void write_smooth(float *restrict smooth, const float *restrict signal, "
        "int64_t n) {\n"
        "    for (int64_t time = 0; time < n - 2; time++) {\n"
    ) in source


def test_constants_keep_every_bit():
    values = [5e-324, -0.0, 0.1, 1.7976931348623157e308, -np.inf, 1e22, 1e-45, 16777217.0]
    outputs = [
        te.compute((), lambda v=value, d=dtype: te.const(v, d))
        for value in values
        for dtype in ("float32", "float64")
    ]
    results = zip(lowering.build(outputs, [])(), te.evaluate(outputs, {}), strict=True)
    assert all(actual.tobytes() == expected.tobytes() for actual, expected in results)


def test_a_nest_that_computes_fetches_the_streams_of_its_neighbours():
    rows = te.placeholder((2048, 1024), name="rows")
    outputs, inputs = with_gradients([te.ops.softmax(rows)], [rows])
    fetched = re.findall(r"tg_prefetch\((\w+)", emit_c(lower_for(AVX2, outputs, inputs)))
    assert set(fetched) == {"rows", "softmax", "g", "drows"}


def test_c_and_python_agree_on_the_abi():
    source = f"""
        #include "abi.h"
        {abi.ENTRY} {{ return 0; }}
        _Static_assert(TG_OUT_OF_MEMORY == {abi.OUT_OF_MEMORY}, "");
        _Static_assert(TG_FIRST_CHECK == {abi.FIRST_CHECK}, "");
        _Static_assert(TG_FAULT_FIRST_AXIS == {abi.FAULT_FIRST_AXIS}, "");
    """
    assert load_library(compile_library(source), abi.ENTRY).tegrad_kernel
    with pytest.raises(lowering.CompileError, match="conflicting types"):
        compile_library(source.replace("int threads", "long threads"))


def layers(count, mix=False):
    x = te.placeholder((384, 64), name="x")
    weights = [te.placeholder((64, 64), name=f"w{k}") for k in range(count)]
    y = x
    for w in weights:
        y = te.tanh((y - y.mean(0) if mix else y) @ w)
    return with_gradients([y], [x, *weights])


def test_equal_layers_add_no_functions():
    few, many = (emit_source(lower_for(AVX2, *layers(count))) for count in (3, 6))
    assert len(many.functions) <= len(few.functions)
    assert 0 < many.text().count("TG_PARALLEL_FOR") <= few.text().count("TG_PARALLEL_FOR")
    assert len(many.entry) > len(few.entry)


def test_equal_layers_add_no_searches(monkeypatch):
    """These mix their rows. Other layers fuse into groups, whose ends move with the count."""
    searches, search = [], Search.best_plan
    monkeypatch.setattr(Search, "best_plan", lambda self: searches.append(1) or search(self))
    lower_for(AVX2, *layers(12, mix=True))
    few = len(searches)
    lower_for(AVX2, *layers(30, mix=True))
    assert 0 < len(searches) - few <= few


def test_only_nests_that_agree_in_everything_share_a_function():
    a, b, wide = (te.placeholder((4, width), name="x") for width in (4, 4, 5))
    small = te.placeholder((4, 4), "int32")
    bodies = [
        lambda i, j: a[i, j] - b[j, i],
        lambda i, j: b[i, j] - a[j, i],  # the first again
        lambda i, j: a[i, j] - a[j, i],
        lambda i, j: a[j, i] - b[i, j],
        lambda i, j: a[i, j] - wide[j, i],
        lambda i, j: a[i, j] - small[j, i],
        lambda i, j: te.if_then_else(a[i, j] > 0, 0.0, b[i, j]),
        lambda i, j: te.if_then_else(a[i, j] > 0, -0.0, b[i, j]),
    ]
    outputs, inputs = [te.compute((4, 4), body) for body in bodies], [a, b, wide, small]
    rng = np.random.default_rng(0)
    feed = {x: rng.integers(-9, 9, x.shape).astype(x.dtype) for x in inputs}
    kernel = lowering.build(outputs, inputs, optimize=False)
    assert kernel.source.count("static void") == len(bodies) - 1
    for result, expected in zip(kernel(*feed.values()), te.evaluate(outputs, feed), strict=True):
        assert result.tobytes() == expected.tobytes()


def test_checks_that_share_a_function_keep_their_own_messages():
    x = te.placeholder((4,), name="x")
    indices = [te.placeholder((2,), "int64", name=name) for name in "abc"]
    outputs = [te.compute((2,), lambda i, at=at: x[at[i]], "y") for at in indices]
    kernel = lowering.build(outputs, [x, *indices])
    assert kernel.source.count("static int") == 1
    for wrong in "abc":
        with pytest.raises(IndexError, match=rf"x\[{wrong}\[i\]\], which reaches 7 at i=1"):
            kernel([0, 0, 0, 0], *([0, 7 if name == wrong else 0] for name in "abc"))


@pytest.mark.parametrize("flags", [["-march=native"], []])
def test_each_function_comes_with_just_the_types_that_its_call_asks_for(flags):
    """Without FMA or F16C, which the default target lacks, the templates lean on other types."""
    calls = ["tg_exp_f32", "tg_sin_f32", "tg_power_f32", "tg_tan_f64", "tg_to_half_f32"]
    calls += ["tg_to_u8_f32", "tg_to_i64_f64", "tg_power_u16", "tg_min_i8"]
    for name in (*calls, "tg_lanes_below_i32"):
        used = [f"{name}x8", name] if name in calls else [f"{name}x8"]
        source = includes(f"{name}x8(", [8], False) + "\n"
        source += "".join(f"int size{k} = sizeof &{function};" for k, function in enumerate(used))
        command = [*Compiler.find().command, *flags, f"-I{header_directory()}", "-fsyntax-only"]
        command += ["-Werror", "-Wno-psabi", "-x", "c", "-"]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert "TG_SCALAR_TYPES (TG_F32)" in includes("tg_exp_f32x8(", [8], False)


@pytest.mark.parametrize("compiler", [name for name in ("gcc", "clang") if shutil.which(name)])
def test_a_long_entry_point_is_left_unoptimised(compiler, monkeypatch):
    monkeypatch.setenv("CC", f"{compiler} -Wall -Wextra -Werror")
    n = te.var("n")
    x = y = te.placeholder((n, 2), name="x")
    for _ in range(60):
        y = te.compute((n - 1, 2), lambda i, j, y=y: y[n - 2 - i, j] + y[i, 0] * 0.5)
    kernel, values = lowering.build(y, [x], optimize=False), np.ones((3, 2), "float32")
    assert "TG_UNOPTIMISED" in kernel.source
    np.testing.assert_allclose(kernel(values), te.evaluate(y, {x: values}), rtol=1e-5)
