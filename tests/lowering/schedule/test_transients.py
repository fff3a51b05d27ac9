"""Tensors of pairs are computed tile by tile, in any spelling, and masked tiles are skipped."""

import math
import os

import numpy as np
import pytest

import lowering
import te
from autodiff.runtime.tracing.operation import Operation
from lowering.pipeline import lower_for
from te import ops
from te.transforms import materialise
from te.transforms.heuristics import estimated_size
from tests.lowering.harness import (
    AVX2,
    EAGER,
    Call,
    assert_close,
    call_on_normals,
    kernel_for,
    normal,
    with_gradients,
)
from tests.programs.pairs import random_pairs

PROGRAMS = int(os.environ.get("TEGRAD_TEST_PROGRAMS", 5))


@pytest.fixture
def eager_outlining(monkeypatch):
    monkeypatch.setattr(materialise, "MIN_OUTLINED_POINTS", 0)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_tiles_agree_with_the_interpreter_on_the_other_spelling(seed, eager_outlining):
    program = random_pairs(seed)
    forms = [with_gradients([y], program.inputs) for y in program[:2]]
    arrays = [*program.arrays, normal(forms[0][1][-1], program.sizes)]
    tiled, other = (Call(*form, arrays, program.sizes) for form in forms[:: (-1) ** (seed // 3)])
    tiled.check(kernel_for(EAGER[seed % 3], tiled.outputs, tiled.inputs), other.expected())


def largest_scratch(outputs, inputs):
    return max(map(estimated_size, lower_for(AVX2, list(outputs), list(inputs)).scratch))


def attention(q, k, v, mask=lambda i, j: j <= i):
    d = te.reduce_axis((0, q.shape[-1]))

    def score(h, i, j):
        return te.if_then_else(mask(i, j), te.sum(q[h, i, d] * k[h, j, d], axis=d), -math.inf)

    return ops.softmax(te.compute((*q.shape[:2], k.shape[1]), score)) @ v


def test_neither_kernel_of_attention_stores_the_scores_of_one_head():
    inputs = [te.placeholder((4, 4096, 64)) for _ in range(3)]
    forward = Operation(inputs, [attention(*inputs)]).saving((True,) * 3)
    for step in forward, forward.pullback((True,) * 3, (True,)):
        assert largest_scratch(step.definitions(), step.operands) <= 4096 * 4096 / 8


def test_readers_that_cannot_share_tiles_each_compute_their_own():
    x, z = te.placeholder((8000, 32)), te.placeholder((8000, 32))
    s = x @ ops.transpose(z)
    y = ops.sum(ops.softmax(s, 0) * ops.softmax(s, 1), 1)
    assert largest_scratch([y], [x, z]) <= 8000 * 8000 / 8


@pytest.mark.parametrize(
    ("mask", "share"), [(lambda i, j: j <= i, 0.65), (lambda i, j: te.all(j <= i, i < j + 64), 0.3)]
)
def test_masked_tiles_are_skipped(mask, share):
    inputs = [te.placeholder((2, 1024, 16)) for _ in range(3)]

    def flops(mask):
        return lowering.estimate_performance(
            lower_for(AVX2, [attention(*inputs, mask)], inputs)
        ).multiplications

    assert flops(mask) < share * flops(lambda i, j: True)


def test_a_row_that_is_masked_whole_stays_nan():
    inputs = [te.placeholder((1, 40, 3), name=name) for name in "qkv"]
    y = attention(*inputs, lambda i, j: j < i)
    (result,) = kernel_for(EAGER[0], [y], inputs)(*map(normal, inputs))
    assert np.isnan(result[0, 0]).all() and np.isfinite(result[0, 1:]).all()


def test_a_gradient_kernel_finds_the_winners_of_products_that_it_computes_again():
    x, w = te.placeholder((300, 19), name="x"), te.placeholder((200, 19), name="w")
    forward = Operation([x, w], [ops.max(x @ ops.transpose(w) * 0.3 + 1, 1)]).saving((True, True))
    backward = forward.pullback((True, True), (True,))
    assert [tensor.shape for tensor in forward.saved] == [(300,)]
    arrays = [1e4 * normal(x), 1e4 * normal(w)]
    (peak,) = kernel_for(EAGER[0], forward.definitions(), forward.operands)(*arrays)
    kernel = kernel_for(EAGER[1], backward.definitions(), backward.operands)
    dx, _ = kernel(*arrays, np.ones(300, "float32"), peak)
    winners = (arrays[0].astype("float64") @ arrays[1].T).argmax(1)
    assert_close(dx, 0.3 * arrays[1][winners], 1e-6)


@pytest.mark.parametrize(("batches", "kept"), [(3, 2), (5, 4)])
def test_a_result_with_fewer_batches_than_its_group_is_not_overrun(batches, kept):
    q, v = (te.placeholder((batches, 1024, 4), name=name) for name in "qv")
    d, k = te.reduce_axis((0, 4)), te.reduce_axis((0, 1024))
    s = te.compute(
        (batches, 1024, 1024), lambda b, i, j: te.tanh(te.sum(q[b, i, d] * v[b, j, d], axis=d))
    )
    a = te.compute(q.shape, lambda b, i, e: te.sum(s[b, i, k] * v[b, k, e], axis=k))
    c = te.compute((kept, 1024, 4), lambda b, j, e: te.sum(s[b, k, j] * a[b, k, e], axis=k))
    call_on_normals([a, c], [q, v]).check_on(AVX2)
