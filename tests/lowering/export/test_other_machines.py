"""Exports of random programs and of operators, on each compiler and instruction set at hand."""

import dataclasses
import os
import shutil

import numpy as np
import pytest

import te
from lowering import target
from lowering.runtime.export import Exported, export
from te.ir.sizes import shape_value, solve_sizes
from tests.lowering.export.programs import Toolchain, Use, call_from_program, compile_exports
from tests.lowering.harness import (
    EAGER,
    Call,
    assert_close,
    call_on_normals,
    random_call,
    with_gradients,
)

SEEDS = range(int(os.environ.get("PROGRAMS", "40")))
_ARM = ("aarch64-linux-gnu-gcc", "-fopenmp")
_QEMU = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
MACHINES = {
    "aarch64-gcc": ("neon", Toolchain(_ARM, _ARM, _QEMU)),
    "aarch64-clang": ("neon", Toolchain(("clang", "--target=aarch64-linux-gnu"), _ARM, _QEMU)),
    "portable-gcc": ("portable", Toolchain(("gcc",), ("gcc",))),
    "portable-clang": ("portable", Toolchain(("clang",), ("clang",))),
    "avx2-gcc": ("avx2", Toolchain(("gcc", "-fopenmp"), ("gcc", "-fopenmp"))),
    "avx2-clang": ("avx2", Toolchain(("clang", "-fopenmp"), ("clang", "-fopenmp"))),
}

pytestmark = pytest.mark.long


def check_on(machine, call, tmp_path, monkeypatch):
    cpu, toolchain = MACHINES[machine]
    if missing := [command[0] for command in toolchain if command and not shutil.which(command[0])]:
        pytest.skip(f"{missing[0]} is not installed.")
    if cpu == "avx2" and target.host().vector_bytes < 32:
        pytest.skip("This CPU lacks AVX2.")
    usual = target.INSTRUCTION_SETS[cpu]
    eager = dataclasses.replace(
        EAGER[0], vector_bytes=usual.target.vector_bytes, registers=usual.target.registers
    )
    monkeypatch.setitem(target.INSTRUCTION_SETS, cpu, usual._replace(target=eager))

    export(tmp_path, "program", [Exported("", "", call.outputs, call.inputs)], cpu)
    compile_exports(tmp_path, ["program"], toolchain)
    arrays = [np.asarray(array, t.dtype) for t, array in zip(call.inputs, call.arrays, strict=True)]
    shapes = [(t, array.shape) for t, array in zip(call.inputs, arrays, strict=True)]
    sizes = solve_sizes(shapes, call.sizes or {})
    results = [np.empty(shape_value(t, sizes), t.dtype) for t in call.outputs]
    results += [np.array(0) for t in call.outputs if t.length is not None]
    header = (tmp_path / "program.h").read_text()
    order = [sizes[name] for name in sorted(sizes) if f"int64_t {name}" in header]
    (found,) = call_from_program(
        tmp_path, ["program"], [Use("program", arrays, results, order)], toolchain
    )
    assert not isinstance(found, str), found
    lengths = iter(found[len(call.outputs) :])
    for tensor, actual, expected in zip(call.outputs, found, call.expected(), strict=False):
        filled = actual if tensor.length is None else actual[: next(lengths)]
        assert_close(filled, expected, call.tolerance, tensor.name)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("machine", MACHINES)
def test_a_random_program_agrees_with_the_interpreter(machine, seed, tmp_path, monkeypatch):
    call = random_call(seed + len(SEEDS) * list(MACHINES).index(machine))
    check_on(machine, call, tmp_path, monkeypatch)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("machine", MACHINES)
def test_math_agrees_with_the_interpreter(machine, dtype, tmp_path, monkeypatch):
    values = np.random.default_rng(0).normal(0, 3, 64).astype(dtype)
    values[:10] = np.nan, np.inf, -np.inf, 0, 0.5, 1.5, 2.5, -2.5, 1e-40, 1e5
    x, y = (te.placeholder((64,), dtype, name) for name in "xy")
    unary = (te.sqrt, te.floor, te.ceil, te.round, te.trunc, te.tanh, te.log, te.sin, te.erf)
    outputs = [*(function(x) for function in unary), te.max(x, y), te.min(x, y)]
    outputs += [te.exp(-te.abs(x)), te.tanh(x).astype("float16")]
    check_on(machine, Call(outputs, [x, y], [values, values[::-1].copy()]), tmp_path, monkeypatch)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_network_and_its_gradients_agree_with_the_interpreter(machine, tmp_path, monkeypatch):
    x, w = te.placeholder((2, 3, 12, 13), name="x"), te.placeholder((8, 3, 3, 3), name="w")
    v = te.placeholder((288, 10), name="v")
    pooled = te.ops.max_pool2d(te.ops.relu(te.ops.conv2d(x, w, padding=1)), 2)
    y = te.ops.log_softmax(te.ops.reshape(pooled, (2, 288)) @ v)
    check_on(machine, call_on_normals(*with_gradients([y], [x, w, v])), tmp_path, monkeypatch)
