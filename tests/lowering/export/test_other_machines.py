"""Exports of random programs and of operators, on each compiler and instruction set at hand."""

import dataclasses
import os
import shutil

import numpy as np
import pytest

from lowering import target
from lowering.runtime.export import Exported, export
from te.ir.sizes import shape_value, solve_sizes
from tests.lowering.export.programs import Toolchain, Use, call_from_program, compile_exports
from tests.lowering.harness import EAGER, assert_close, random_call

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


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("machine", MACHINES)
def test_a_random_program_agrees_with_the_interpreter(machine, seed, tmp_path, monkeypatch):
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

    call = random_call(seed + len(SEEDS) * list(MACHINES).index(machine))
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
