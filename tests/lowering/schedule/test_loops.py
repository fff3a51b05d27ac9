"""Loops store only what they need, and give the same results however much that is."""

import os
from dataclasses import replace

import numpy as np
import pytest

import autodiff
import lowering
import te
from autodiff.reverse import pullback
from autodiff.runtime.tracing.operation import Operation
from lowering import pipeline
from lowering.checks import Fault
from lowering.cost.programs.groups import estimate_program
from lowering.pipeline import lower_for
from lowering.schedule.passes import scheduled_stages
from te import ops
from te.ir.interpreter import run_stages
from tests.autodiff.checking import assert_derivatives
from tests.lowering.harness import (
    AVX2,
    EAGER,
    Call,
    assert_close,
    call_on_normals,
    normal,
    with_gradients,
)
from tests.programs import random_program

COUNT = int(os.environ.get("TEGRAD_TEST_PROGRAMS", 40))
FIRST = int(os.environ.get("TEGRAD_TEST_FIRST", 0))
SEEDS = range(FIRST, FIRST + COUNT)


def loop_call(seed, order):
    """A random program of loops, with its derivatives of that order."""
    scale = ("small", "edges", "small", "tiny")[seed % 4]
    outputs, inputs, arrays, sizes = random_program(
        seed, smooth=True, scale=scale, loops=True, stages=1 + seed % 3 // 2
    )
    for level in range(order):
        heads = [te.placeholder(t.shape, t.dtype, f"g{level}{k}") for k, t in enumerate(outputs)]
        gradients = pullback(outputs, [t for t in inputs if t.dtype == "float64"], heads)
        outputs = [*(outputs if seed % 2 else ()), *gradients]
        inputs, arrays = [*inputs, *heads], [*arrays, *(normal(t, sizes) for t in heads)]
    return Call(outputs, inputs, arrays, sizes)


def scheduled_values(target, outputs, feed, sizes):
    """What the stages give after every pass on them, by the interpreter."""
    request = pipeline.Request.of(target, outputs, list(feed))
    stages = scheduled_stages(request.stages, request.context)
    stages = [stage for stage in stages if not isinstance(stage.outputs[0], Fault)]
    room = dict.fromkeys(te.ir.graph.sizes_of(stages, run_time=True), 7)
    interpreter = run_stages(stages, feed, sizes | room)
    return [interpreter.array(tensor) for tensor in request.results]


@pytest.mark.parametrize("seed", SEEDS[: COUNT // 2])
def test_random_loops_have_right_derivatives(seed):
    program = random_program(seed, smooth=True, scale="tiny", loops=True, stages=1)
    floats = [x for x in program.placeholders if x.dtype == "float64"]
    assert_derivatives(program.outputs, floats, program.feed, program.sizes)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_loops_are_unchanged_by_forced_checkpoints(seed):
    call = loop_call(seed, order=(1, 1, 2, 1, 0)[seed % 5])
    feed = dict(zip(call.inputs, call.arrays, strict=True))
    found = scheduled_values(EAGER[seed % 3], call.outputs, feed, call.sizes)
    for actual, expected in zip(found, call.expected(), strict=True):
        assert_close(actual, expected, 0)


@pytest.mark.parametrize("seed", SEEDS[: COUNT // 2])
def test_random_loops_are_unchanged_by_saved_checkpoints(seed, monkeypatch):
    monkeypatch.setattr(pipeline, "host", lambda: EAGER[seed % 3])
    monkeypatch.setattr(
        "autodiff.runtime.tracing.residuals.MAX_RESIDUAL_RATIO", (0, 1, 8, 99)[seed // 3 % 4]
    )
    call = loop_call(seed, order=0)
    op = Operation(call.inputs, call.outputs)
    forward = op.saving(op.float_inputs)
    backward = forward.pullback(op.float_inputs, op.float_outputs)
    feed = dict(zip(op.inputs, call.arrays, strict=True))
    results = scheduled_values(EAGER[seed % 3], forward.results, feed, call.sizes)
    feed |= {head: normal(head, call.sizes) for head in backward.inputs[len(feed) :]}
    saved = {t: results[k] for t, k in zip(forward.saved, forward.saved_places, strict=True)}
    found = scheduled_values(EAGER[seed % 3], backward.definitions(), feed | saved, call.sizes)
    for actual, expected in zip(
        found, te.evaluate(backward.definitions(), feed, call.sizes), strict=True
    ):
        assert_close(actual, expected, 0)


@pytest.mark.parametrize("seed", SEEDS[: COUNT // 8])
def test_random_loops_compile(seed):
    loop_call(seed, order=1 + (seed % 4 == 3)).check_on(EAGER[seed % 3])


def wave(steps, side):
    speed, pulse = te.placeholder((side, side), name="speed"), te.placeholder((steps,))

    def step(t, before, now):
        around = sum(ops.roll(now, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return now, 2 * now - before + speed * (around - 4 * now) + pulse[t]

    rest = ops.zeros_like(speed)
    return te.iterate(steps, step, (rest, rest))[1], [speed, pulse]


READERS = {
    "last": lambda field: field[-1],
    "every hundredth": lambda field: field[::100, :4],
    "receivers": lambda field: field[:, 3, ::16],
    "energy": lambda field: ops.sum(field * field, (1, 2)),
    "total": lambda field: te.log(ops.sum(field * field, 0)),
    "peak": lambda field: ops.max(field, 0),
}


def peak_states(outputs, inputs, side, **sizes):
    program = lower_for(AVX2, list(outputs), inputs)
    return estimate_program(program, sizes).peak_bytes / (4 * side * side)


@pytest.mark.parametrize("reader", READERS)
def test_a_reader_keeps_no_history_and_its_gradient_a_square_root(reader):
    field, inputs = wave(10_000, 512)
    y = READERS[reader](field)
    assert peak_states([y], inputs, 512) < 10
    head = te.placeholder(y.shape)
    gradients = autodiff.differentiate(y, inputs, head)
    assert peak_states([y, *gradients], [*inputs, head], 512) < 4 * 10_000**0.5


def test_a_symbolic_number_of_steps_is_checkpointed_too():
    field, inputs = wave(te.var("n"), 64)
    gradients = autodiff.differentiate(ops.sum(field[:, 3, 4]), inputs)
    for steps in (10**3, 10**6):
        assert peak_states(gradients, inputs, 64, n=steps) < 6 * steps**0.5


def test_an_op_saves_checkpoints_and_runs_its_loop_only_once_more():
    field, inputs = wave(400, 128)
    op = Operation(inputs, [field[:, 3, ::16]])
    forward = op.saving((True, True))
    backward = forward.pullback((True, True), (True,))
    assert sum(np.prod(t.shape) for t in forward.saved) < 2 * 400**0.5 * 128**2

    def work(outputs, inputs):
        return lowering.estimate_performance(lowering.lower(outputs, inputs)).multiplications

    alone = work(backward.definitions(), backward.inputs) - work(
        backward.definitions(), backward.operands
    )
    assert alone == pytest.approx(work(op.outputs, inputs), rel=0.1)


def test_an_index_from_a_state_is_checked_without_a_history():
    table, x = te.placeholder((8,), name="table"), te.placeholder((4096,))

    def step(t, z):
        return te.compute(z.shape, lambda i: z[i] + table[z[i].astype("int32")])

    last = te.iterate(1000, step, x)[-1]
    assert peak_states([last], [table, x], 64) < 10
    with pytest.raises(IndexError, match="reaches"):
        lowering.build(last, [table, x])(np.ones(8, "float32"), np.zeros(4096, "float32"))


def test_a_peak_over_time_has_a_winner_in_the_second_run():
    w, x = te.placeholder((40, 40), name="w"), te.placeholder((40,), name="x")
    peak = ops.max(te.iterate(30, lambda t, z: te.sin(w @ z / 8 + x), x), 0)
    gradients = list(autodiff.differentiate(ops.sum(peak), [w, x]))
    call_on_normals(gradients, [w, x]).check_on(replace(EAGER[0], l2_bytes=1 << 20))


@pytest.mark.parametrize("batch", [(), (40,)])
def test_a_dynamic_program_is_vectorised_with_or_without_a_batch(batch):
    cost = te.placeholder((*batch, 50, 37), name="cost")

    def cell(d, *index):
        *n, i, j = index
        return cost[index] + te.logaddexp(d[(*n, i - 1, j)], d[(*n, i, j - 1)]) / 2

    total = te.scan(cost.shape, cell, axis=(-2, -1))[..., -1, -1]
    outputs = [total, *autodiff.differentiate(ops.sum(total), [cost])]
    source = lowering.backends.c.emit_c(lower_for(AVX2, outputs, [cost]))
    assert "tg_logaddexp_f32x8(" in source
    assert "tg_logaddexp_f32(" not in source
    call_on_normals(outputs, [cost]).check_on(AVX2)


@pytest.mark.parametrize("target", [AVX2, EAGER[0]])
def test_an_adjoint_that_every_later_step_adds_to_is_complete_when_it_is_read(target):
    x, w = te.placeholder((128, 40), name="x"), te.placeholder((40,), name="w")

    def step(h, t, j):
        s = te.reduce_axis((0, t))
        return x[t, j] + te.sum(h[s, j] * w[j], axis=s) / 128

    call_on_normals(*with_gradients([te.scan(x.shape, step)], [x, w])).check_on(target)
