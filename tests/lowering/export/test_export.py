"""Exported C builds with a plain compiler, and gives what the kernel gives."""

import re
import shutil

import numpy as np
import pytest

import autodiff
import lowering
import te
from lowering.backends.c.amalgamate import amalgamate
from lowering.target import INSTRUCTION_SETS, host, named_cpu
from perf_reports.cli import main
from tests.lowering.export.programs import (
    Toolchain,
    Use,
    call_from_program,
    compile_exports,
    run,
)
from tests.lowering.harness import assert_close, normal, with_gradients

CPP = Toolchain(main=("c++",))
needs_cpp = pytest.mark.skipif(not shutil.which("c++"), reason="There is no C++ compiler.")


def assert_all_close(found, expected):
    assert not isinstance(found, str), found
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual, wanted, 0)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """A layer with its gradients, and a look-up, as objects in one folder."""
    folder = tmp_path_factory.mktemp("exports")
    x = te.placeholder((te.var("rows"), te.var("Width") + 1), name="x")
    w = te.placeholder((x.shape[1], 24), name="new")
    bias = te.const(np.linspace(-1, 1, 24, dtype="float32"))
    layer = lowering.build(*with_gradients([te.ops.softmax(x @ w + bias)], [x, w]))
    layer.export(folder, "layer")

    table = te.placeholder((te.var("n"),), "float64", 'the "table" */')
    at = te.placeholder((3,), "int64", "at")
    picked = te.compute((3,), lambda i: table[at[i]], "picked")
    hashed = te.compute((3,), lambda i: (at[i] + 1) * 2**62 > 0, "hashed")
    rest = te.compute((te.var("n") - 2,), lambda i: table[i], "rest")
    outputs = [picked, hashed, rest, te.ops.argsort(table), te.ops.flatnonzero(at)]
    look_up = lowering.build(outputs, [table, at])
    look_up.export(str(folder), "look_up")
    compile_exports(folder, ["layer", "look_up"])
    return folder, layer, look_up


@pytest.mark.parametrize("toolchain", [Toolchain(), pytest.param(CPP, marks=needs_cpp)])
def test_two_exports_in_one_program_match_their_kernels(exports, toolchain):
    folder, layer, look_up = exports
    arrays = [normal(t, {"rows": 37, "Width": 20}) for t in layer.program.inputs]
    table, at = np.array([3.0, 1, 2, 0]), np.array([3, 0, 1])
    *whole, cut = look_up(table, at)
    results = [*whole, np.zeros((3, *cut.shape[1:]), cut.dtype), np.array(0)]
    uses = [
        Use("layer", arrays, layer(*arrays), (37, 20)),
        Use("look_up", [table, at], results, (4,)),
        Use("look_up", [table, at + 1], results, (4,)),
        *(Use("look_up", [table, at], results, (n,)) for n in (1, -1, 2**41)),
        Use("layer", arrays, layer(*arrays), (2**40, 2**40)),
    ]
    first, second, outside, *refused = call_from_program(
        folder, ["layer", "look_up"], uses, toolchain
    )
    assert_all_close(first, layer(*arrays))
    assert_all_close([*second[:4], second[4][: second[5]]], look_up(table, at))
    assert outside.startswith('4 picked reads the "table" */[at[i]], which is out of range')
    assert all(message.startswith("2 A size is negative") for message in refused)


def test_the_header_has_typed_pointers_names_and_shapes(exports):
    text = " ".join((exports[0] / "layer.h").read_text().split())
    assert (
        "int layer(const float *x, const float *new_, const float *g, float *softmax, float *dx, "
        "float *dnew, int64_t rows, int64_t Width);"
    ) in text
    assert "x in float32[rows, Width + 1]" in text
    assert '#include "' not in (exports[0] / "layer.c").read_text()


@pytest.mark.parametrize("compiler", [name for name in ("gcc", "clang") if shutil.which(name)])
def test_a_tuned_export_needs_no_flags_and_is_threaded_by_openmp(tmp_path, compiler):
    x = te.placeholder((600, 700), name="x")
    kernel = lowering.build(te.ops.softmax(x), [x])
    kernel.export(tmp_path, "rows", cpu="native")
    flags = (compiler, "-fopenmp") if compiler == "gcc" else (compiler,)
    compile_exports(tmp_path, ["rows"], Toolchain(flags))
    use = Use("rows", [normal(x)], [kernel(normal(x))])
    (found,) = call_from_program(tmp_path, ["rows"], [use], Toolchain(flags, flags))
    assert_all_close(found, use.results)
    if shutil.which("objdump"):
        code = run("objdump", "-dr", "rows.o", cwd=tmp_path)
        assert ("GOMP_parallel" in code) == (compiler == "gcc")
        assert {32: "%ymm", 64: "%zmm"}.get(host().vector_bytes, "") in code


def test_an_op_exports_both_passes_with_the_conditions_of_its_trace(tmp_path):
    def pairs(x, weight, scale):
        if x.shape[0] % 2:
            raise ValueError("The length is odd.")
        shape = (x.shape[0] // 2,)
        return te.compute(shape, lambda i: x[2 * i] * x[2 * i + 1] * weight[0] * scale, "y")

    x, weight, head = np.arange(6.0), np.array([2.0]), np.array([1.0, 10, 100])
    op = autodiff.custom_op(pairs, symbolic={"x": 0})
    op.export(tmp_path, "pairs", np.ones(100_000), weight, scale=0.5)
    compile_exports(tmp_path, ["pairs"])
    uses = [
        Use("pairs", [x, weight], [head], (6,)),
        Use("pairs_backward", [x, weight, head], [x, weight], (6,)),
        Use("pairs", [x, weight], [head], (5,)),
    ]
    (y,), (dx, dweight), odd = call_from_program(tmp_path, ["pairs"], uses)
    assert y.tolist() == [0, 6, 20]
    assert dx.tolist() == [1, 0, 30, 20, 500, 400]
    assert dweight.tolist() == [1030]
    assert odd.startswith("2 ")
    assert "n0 % 2 == 0" in (tmp_path / "pairs.h").read_text()


def test_a_loop_with_an_exit_test_is_exported_with_its_gradient_and_its_limit(tmp_path):
    @autodiff.custom_op
    def shrink(x):
        return {"y": te.while_loop(lambda z: z.max() > 1, lambda z: z * 0.5, x, max_steps=5)}

    shrink.export(tmp_path, "shrink", te.placeholder((te.var("n"),), "float64", "x"))
    compile_exports(tmp_path, ["shrink"])
    x = np.array([2.0, 7])
    uses = [
        Use("shrink", [x], [x], (2,)),
        Use("shrink_backward", [x, x], [x], (2,)),
        Use("shrink", [100 * x], [x], (2,)),
    ]
    (y,), (dx,), endless = call_from_program(tmp_path, ["shrink"], uses)
    assert y.tolist() == dx.tolist() == [0.25, 0.875]
    assert "has not stopped after max_steps=5 steps" in endless


def test_an_axis_that_cannot_be_left_open_is_refused(tmp_path):
    def ramp(x):
        return x * te.const(np.arange(x.shape[0], dtype="float32"))

    with pytest.raises(ValueError, match=r"needs the value of x\.shape\[0\]"):
        autodiff.custom_op(ramp, symbolic={"x": 0}).export(tmp_path, "ramp", np.ones(3, "float32"))


@pytest.mark.parametrize(
    "name", ["", "two words", "9lives", "a-b", "../up", "é", "int", "class", "exp", "_x", "f\n"]
)
def test_a_name_that_c_cannot_take_is_refused(exports, tmp_path, name):
    with pytest.raises(ValueError, match=r"no C identifier|is taken"):
        exports[1].export(tmp_path / "out", name)
    assert not list(tmp_path.iterdir())


def test_cpus_go_by_compilers_names():
    for name, key in {"x86-64-v3": "avx2", "ZNVER4": "avx512", "apple_m1": "neon"}.items():
        assert named_cpu(name)[0] is INSTRUCTION_SETS[key]
    with pytest.raises(ValueError, match="no CPU named 'z80'"):
        named_cpu("z80")


def test_the_command_exports_an_operator_with_its_gradient(tmp_path, capsys):
    assert main(["export", "softmax", "Nx8", "--out", str(tmp_path)]) == 0
    declared = re.findall(r"^int (\w+)\(", (tmp_path / "softmax.h").read_text(), re.MULTILINE)
    assert declared == ["softmax", "softmax_backward"]
    assert main(["export", "exp", "8", "--out", str(tmp_path)]) == 2
    assert "Give it with --name" in capsys.readouterr().err


def test_only_branches_that_are_settled_are_dropped():
    headers = {
        "a.h": "#if TG_N == 1 /* one */\none\n#elif defined(__x__)\nx\n#elif TG_N\nmany\n#endif"
    }
    source = '#define TG_N 2\n#include "a.h"\n#ifdef __y__\n#undef TG_N\n#endif\n#include "a.h"'
    assert amalgamate(source, headers.get).splitlines() == [
        *("#define TG_N 2", "#if defined(__x__)", "x", "#else", "many", "#endif"),
        *("#if defined(__y__)", "#undef TG_N", "#endif"),
        *("#if TG_N == 1", "one", "#elif defined(__x__)", "x", "#elif TG_N", "many", "#endif"),
    ]
