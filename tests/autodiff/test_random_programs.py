"""Random programs: every derivative is right, and the gradient is never much dearer.

TEGRAD_TEST_PROGRAMS=2000 checks that many.
"""

import os

import numpy as np
import pytest

import autodiff
import te
from autodiff.reverse import pullback
from te.core.nodes import reads_data, walk
from te.ir.graph import stages_of
from tests.autodiff.checking import (
    MOST_WORK,
    PASSES_OF_A_FOLD,
    assert_derivatives,
    nesting_of,
    overhead_of,
)
from tests.programs import random_program

COUNT = int(os.environ.get("TEGRAD_TEST_PROGRAMS", 80))


def floats_of(program, seed):
    """Sometimes only every other float input, so that parts of the graph are inactive."""
    floats = [x for x in program.placeholders if x.dtype.startswith("float")]
    return floats if seed % 4 else floats[::2]


def random_heads(program, feed):
    rng, heads = np.random.default_rng(0), []
    for output, value in zip(program.outputs, program.evaluate(), strict=True):
        heads.append(te.placeholder(output.shape, "float64"))
        feed[heads[-1]] = rng.uniform(-1, 1, value.shape)
    return heads


@pytest.mark.parametrize("seed", range(COUNT))
def test_two_orders_and_forward_mode_match_finite_differences(seed):
    program = random_program(seed, smooth=True, scale="small" if seed % 3 else "tiny")
    assert_derivatives(program.outputs, floats_of(program, seed), program.feed, program.sizes)


@pytest.mark.parametrize("first", range(0, COUNT, 20))
def test_work_is_within_a_constant_of_the_forward_pass(first):
    overheads = {}
    for seed in range(first, first + 20):
        program = random_program(seed, smooth=True, scale="large")
        nodes = walk(node for stage in stages_of(program.outputs) for node in stage.nodes())
        # Loops whose bounds are data have no count, only a bound.
        if not any(node.op == "var" and any(map(reads_data, node.args)) for node in nodes):
            overhead = overhead_of(program.outputs, floats_of(program, seed), program.sizes)
            folds = any(n.op == "reduce" and n.data.kind in ("prod", "custom") for n in nodes)
            levels = max(nesting_of(program.outputs), 1)
            overheads[seed] = overhead / levels / (PASSES_OF_A_FOLD if folds else 1)
    assert max(overheads.values()) <= MOST_WORK, overheads


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_simplifying_changes_nothing_at_ties_and_in_any_dtype(seed, monkeypatch):
    dtype, tolerance = [("float64", 1e-6), ("float32", 1e-4), ("float16", 3e-3)][seed % 3]
    program = random_program(seed, dtype=dtype, ties=True)
    feed, inputs = program.feed, floats_of(program, seed)
    heads = random_heads(program, feed)
    simplified = te.evaluate(pullback(program.outputs, inputs, heads), feed, program.sizes)
    monkeypatch.setattr("autodiff.adjoints.gather", lambda write, targets: None)
    monkeypatch.setattr("autodiff.reverse.simplify_gradient", lambda results, *_: results)
    scattered = te.evaluate(pullback(program.outputs, inputs, heads), feed, program.sizes)
    for actual, expected in zip(simplified, scattered, strict=True):
        assert np.isfinite(actual).all()
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("seed", range(COUNT // 4))
def test_a_jacobian_times_a_head_is_the_gradient(seed):
    program = random_program(seed, smooth=True, scale="tiny")
    feed, inputs, output = program.feed, floats_of(program, seed), program.outputs[-1]
    head = random_heads(program, feed)[-1]
    jacobians = te.evaluate(autodiff.differentiate(output, inputs), feed, program.sizes)
    gradients = te.evaluate(autodiff.differentiate(output, inputs, head), feed, program.sizes)
    for jacobian, gradient in zip(jacobians, gradients, strict=True):
        contracted = np.tensordot(feed[head], jacobian, output.ndim)
        np.testing.assert_allclose(contracted, gradient, 1e-9, 1e-12)
