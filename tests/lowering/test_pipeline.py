"""What `lower` accepts and refuses, and the loops that it prints."""

import textwrap

import numpy as np
import pytest

import lowering
import te
from lowering.pipeline import lower_for
from tests.lowering.harness import AVX2, call_on_normals
from tests.lowering.operators import call_of

n = te.var("n")
x, w = te.placeholder((n,), name="x"), te.placeholder((3,), name="w")
k = te.reduce_axis((0, 3), "k")
y = te.compute((n - 2,), lambda i: te.sum(te.tanh(x[i + k]) * w[k], axis=k), "y")


def test_a_missing_input_is_named():
    with pytest.raises(ValueError, match=r"y needs the placeholder w, .* inputs \(x\)\. Add it"):
        lowering.lower(y, [x])


def test_an_input_listed_twice_is_named():
    with pytest.raises(ValueError, match="x is listed twice among the inputs"):
        lowering.lower(y, [x, w, x])


def test_an_array_is_not_an_input():
    with pytest.raises(TypeError, match="The inputs"):
        lowering.lower(y, [x, np.ones(3)])


def test_a_tensor_kept_from_a_step_is_refused():
    kept = []

    def body(t, state):
        kept.append(te.compute((3,), lambda i: state[i] * 2, "doubled"))
        return kept[-1:]

    te.iterate(4, body, [w])
    with pytest.raises(ValueError, match="doubled depends on a value from one step"):
        lowering.lower(kept, [w])


@pytest.mark.parametrize("optimize", [False, True])
def test_outputs_may_be_inputs_constants_or_repeats(optimize):
    outputs = [y, x, te.const(np.arange(4.0)), y]
    inputs = [x, w, te.placeholder((2,), name="unused")]
    call_on_normals(outputs, inputs, {"n": 21}).check(lowering.build(outputs, inputs, optimize))


def test_a_computed_input_cuts_the_graph():
    assert lowering.build(y * 2, [y])([1, 2]).tolist() == [2, 4]


def test_plain_loops_print_as_they_run():
    assert str(lowering.lower(y, [x, w], optimize=False)) == textwrap.dedent("""\
        input x: float32[n]
        input w: float32[3]
        result y: float32[n - 2]
        # y[i] = sum(tanh(x[i + k]) * w[k] for k < 3)
        for i < n - 2:
            total0 = 0.0
            for k < 3:
                total0 = total0 + tanh(x[i + k]) * w[k]
            y[i] = total0""")


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("matmul", ["in parallel", "vectors of 8 lanes", "allocate ", "free ", "fma("]),
        ("sorted_products", ["= argsort(", ", last to first"]),
        ("sparse_rows", ["raise IndexError("]),
        ("upsampling", ["fields("]),
        ("transposes", ["column("]),
    ],
)
def test_scheduled_loops_print_what_was_done(name, phrases):
    call = call_of(name, 256, 256)
    listing = str(lower_for(AVX2, call.outputs, call.inputs))
    assert [phrase for phrase in phrases if phrase not in listing] == []
