"""Build tensors for several machines, and compare the results with the interpreter's."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np

import autodiff
import lowering
import te
from lowering.pipeline import lower_for
from lowering.target import Target
from te.ir.sizes import shape_value
from tests.programs import random_program

# With these, small programs take the fused, threaded, packed and tiled paths.
_NO_THRESHOLDS = {
    "min_vector_instructions": 0,
    "min_parallel_instructions": 0,
    "history_bytes": 0,
    "l1_bytes": 1024,
    "l2_bytes": 8192,
    "max_reduction_steps": 16,
}
EAGER = [Target(*machine, **_NO_THRESHOLDS) for machine in ((64, 32, 2), (32, 16, 3), (16, 16, 2))]
PLAIN = None
AVX2 = Target(32, 16, 2)  # for tests of the schedule, which must not depend on the host
TOLERANCES = {"bfloat16": 5e-2, "float16": 2e-2, "float32": 2e-4, "float64": 1e-9}
_JUNK = 77


def kernel_for(target, outputs, inputs):
    return lowering.Kernel(lower_for(target, list(outputs), list(inputs)), False, bool(target))


def reverse_tiles(monkeypatch):
    header = shlex.quote(str(Path(__file__).with_name("last_tile_first.h")))
    monkeypatch.setenv("CC", f"{os.environ.get('CC', 'cc')} -include {header}")


def with_gradients(outputs, inputs):
    """The outputs and the gradients of the first, and the inputs and its head."""
    first, varied = outputs[0], [tensor for tensor in inputs if tensor.dtype in TOLERANCES]
    head = te.placeholder(first.shape, first.dtype, "g")
    return [*outputs, *autodiff.differentiate(first, varied, head)], [*inputs, head]


def normal(tensor, sizes=None, seed=0):
    rng = np.random.default_rng([seed, *tensor.name.encode()])
    return rng.standard_normal(shape_value(tensor, sizes or {})).astype(tensor.dtype)


def assert_close(actual, expected, tolerance, name=""):
    """Errors are measured against the largest element, since sums cancel."""
    if expected.dtype.name not in TOLERANCES:
        assert actual.tobytes() == expected.tobytes(), f"{name}: {actual} is not {expected}"
        return
    tolerance = max(tolerance, TOLERANCES[expected.dtype.name])
    if expected.dtype == actual.dtype and expected.dtype.name == "bfloat16":
        actual, expected = actual.astype("float32"), expected.astype("float32")
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
    np.testing.assert_allclose(
        actual, expected, tolerance, tolerance * scale, err_msg=name, strict=True
    )


def run_in_margins(kernel, arrays, sizes, expected):
    """Each result starts as junk, between margins of its own size that must stay so."""
    rooms = [np.full((3, *array.shape), _JUNK, array.dtype) for array in expected]
    results = kernel(*arrays, sizes=sizes, out=[room[1, ...] for room in rooms])
    for room in rooms:
        assert (room[::2] == room.dtype.type(_JUNK)).all(), "a result was overrun"
    return results


class Call(NamedTuple):
    outputs: list
    inputs: list
    arrays: list
    sizes: dict | None = None
    tolerance: float = 0

    def expected(self):
        feed = dict(zip(self.inputs, self.arrays, strict=True))
        return te.evaluate(self.outputs, feed, self.sizes or {})

    def check(self, kernel, expected=None):
        """Every element is written, and is right, with the same bits on 1, 2 and 3 threads."""
        expected, runs = expected or self.expected(), []
        for kernel.threads in 1, 2, 3:
            runs.append(run_in_margins(kernel, self.arrays, self.sizes, expected))
        for tensor, wanted, first, *others in zip(self.outputs, expected, *runs, strict=True):
            assert_close(first, wanted, self.tolerance, tensor.name)
            assert all(first.tobytes() == other.tobytes() for other in others), tensor.name

    def check_on(self, *targets):
        expected = self.expected()
        for target in targets:
            self.check(kernel_for(target, self.outputs, self.inputs), expected)


def call_on_normals(outputs, inputs, sizes=None):
    return Call(outputs, inputs, [normal(tensor, sizes) for tensor in inputs], sizes)


def random_call(seed, extremes=False):
    """A random program, often with a gradient. The seed also chooses its dtype and its scale."""
    dtype = ("float32", "float64", "float32", "float16")[seed % 4]
    scale = ("small", "edges", "large", "large", "tiny")[seed % 5]
    outputs, inputs, arrays, sizes = random_program(
        seed, dtype=dtype, scale=scale, ties=seed % 7 == 0, extremes=extremes
    )
    if outputs[0].dtype == dtype != "float16" and outputs[0].length is None and seed % 11 > 2:
        outputs, inputs = with_gradients(outputs, inputs)
        arrays = [*arrays, normal(inputs[-1], sizes)]
    narrowest = next(name for name in TOLERANCES if name in dtype + te.pretty(outputs))
    return Call(outputs, inputs, arrays, sizes, TOLERANCES[narrowest])
