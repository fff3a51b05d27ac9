"""A graph widened to float64 means the same, without the roundings."""

import numpy as np
import pytest

import autodiff
import te
from te.core.nodes import walk
from te.ir.graph import stages_of
from te.transforms.retype import widened
from tests.programs import random_program


def evaluate_widened(outputs, feed, sizes=None):
    copies = widened([*outputs, *feed])
    wide_feed = {copies[tensor]: value for tensor, value in feed.items()}
    return te.evaluate([copies[tensor] for tensor in outputs], wide_feed, sizes)


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_keep_their_values(seed):
    program = random_program(seed, dtype="float32", smooth=True)
    results = evaluate_widened(program.outputs, program.feed, program.sizes)
    for wide, narrow in zip(results, program.evaluate(), strict=True):
        assert wide.dtype == ("float64" if narrow.dtype.kind == "f" else narrow.dtype)
        np.testing.assert_allclose(wide, narrow, rtol=2e-3, atol=2e-3)
    copies = widened(program.outputs)
    stages = stages_of(copies[tensor] for tensor in program.outputs)
    assert "float32" not in {node.dtype for stage in stages for node in walk(stage.nodes())}


def test_roundings_go_and_ties_still_match():
    x, k = te.placeholder((2,), "float16"), te.reduce_axis((0, 2))
    y = te.compute((), lambda: te.max((x[k] * 3).astype("float16"), axis=k))
    value, gradient = evaluate_widened([y, *autodiff.differentiate(y, [x])], {x: [1, 1 + 1e-12]})
    assert (value, gradient.tolist()) == (3 * (1 + 1e-12), [0, 3])


def test_combiners_and_constants():
    hypot = te.comm_reducer(lambda a, b: te.sqrt(a * a + b * b), lambda dtype: te.const(0, dtype))
    x, k, weights = te.placeholder((2,)), te.reduce_axis((0, 2)), te.const([0.5, 2.0])
    y = te.compute((), lambda: hypot(x[k] * weights[k], axis=k))
    np.testing.assert_allclose(evaluate_widened([y], {x: [0.1, 0.7]}), np.hypot(0.05, 1.4), 1e-15)


def test_checks_and_lengths_stay():
    x = te.placeholder((3,))
    assert evaluate_widened([te.ops.flatnonzero(x)], {x: [0, 1e-300, 0]})[0].tolist() == [1]
    y = te.compute((3,), lambda i: x[x[i].astype("int64")])
    with pytest.raises(IndexError, match="reaches 5"):
        evaluate_widened([y], {x: [0, 5, 1]})
