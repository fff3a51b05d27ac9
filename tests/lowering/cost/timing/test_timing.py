"""The time model, against what can be worked out by hand for an imaginary machine."""

import math
from dataclasses import replace

import pytest

import lowering
import te
from lowering import predict_time
from lowering.cost.performance import time_by_stage
from lowering.cost.timing import machine as calibration
from lowering.cost.timing.model import predict
from lowering.pipeline import lower_for
from lowering.target import host
from tests.lowering.cost.machines import CYCLE, IMAGINARY, LANES, MEMORY_BYTES_PER_SECOND
from tests.programs import random_program


def on_threads(threads, output, inputs, optimize=True):
    target = replace(host(), cores=IMAGINARY.threads) if optimize else None
    return predict(lower_for(target, [output], inputs), {}, IMAGINARY, threads)


def costliest(prediction):
    return max(prediction.stages, key=lambda stage: stage.seconds)


def test_a_large_product_nears_the_peak_and_shares_out_over_threads():
    a, b = te.placeholder((1536, 512)), te.placeholder((512, 512))
    one, four = (on_threads(threads, te.ops.matmul(a, b), [a, b]) for threads in (1, 4))
    least = 1536 * 512 * 512 / LANES * CYCLE / 2
    assert least <= one.seconds < 1.5 * least
    assert costliest(one).bound == "compute"
    assert costliest(one).compute / costliest(four).compute == pytest.approx(4, rel=0.15)


def test_a_stream_is_bound_by_the_level_that_holds_it():
    def doubling(n):
        x = te.placeholder((n,))
        return costliest(on_threads(1, x * 2, [x]))

    large, small = doubling(2**24), doubling(2**17)
    assert large.bound == "memory"
    assert large.memory == pytest.approx(8 * 2**24 / MEMORY_BYTES_PER_SECOND, rel=0.05)
    assert small.memory == pytest.approx(large.memory / 2**7 / 20, rel=0.05)


def test_one_total_waits_for_each_addition():
    x, k = te.placeholder((1000,), "float64"), te.reduce_axis((0, 1000))
    total = te.compute((), lambda: te.sum(x[k], axis=k))
    assert costliest(on_threads(1, total, [x], False)).compute == pytest.approx(
        4000 * CYCLE, rel=0.05
    )
    assert costliest(on_threads(1, total, [x])).compute < 4000 * CYCLE * 1.05


def test_walking_across_rows_costs_more_than_along_them():
    x = te.placeholder((100_000, 100))
    along, across = (costliest(on_threads(1, y, [x], False)) for y in (x + 1, te.ops.transpose(x)))
    assert across.memory > 4 * along.memory


def test_a_lookup_costs_more_in_a_large_table():
    def lookup(rows):
        table, at = te.placeholder((rows,)), te.placeholder((10**6,), "int32")
        return on_threads(1, te.compute(at.shape, lambda i: table[at[i]]), [table, at]).seconds

    assert lookup(10**8) > 4 * lookup(100)


def test_sparse_rows_cost_their_nonzeros():
    starts, values = te.placeholder((10_001,), "int64"), te.placeholder((10**6,))

    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(values[k], axis=k)

    seconds = on_threads(1, te.compute((10_000,), row), [starts, values]).seconds
    assert 10**6 * CYCLE / LANES < seconds < 10**6 * CYCLE * 30


def test_a_tiny_kernel_costs_its_call(imaginary_machine):
    x = te.placeholder((3,))
    assert predict_time(lowering.lower(x + 1, [x])) == pytest.approx(6000 * CYCLE, rel=0.01)


def test_sizes_and_a_kernels_threads_count(imaginary_machine):
    n = te.var("n")
    x = te.placeholder((n, 64))
    kernel = lowering.build(te.tanh(x), [x])
    assert predict_time(kernel, {n: 10**9}) / predict_time(kernel, {"n": 10**8}) == pytest.approx(
        10, rel=0.01
    )
    assert [costliest(time_by_stage(kernel, {n: rows})).threads for rows in (2, 10**4)] == [1, 4]
    kernel.threads = 2
    assert costliest(time_by_stage(kernel, {n: 10**4})).threads == 2


@pytest.mark.parametrize("seed", range(4, 20))
def test_any_program_gets_a_time_for_each_stage(seed):
    drawn = random_program(seed)
    eager = replace(host(), min_vector_instructions=0, min_parallel_instructions=0)
    program = lower_for(eager if seed % 4 else None, drawn.outputs, drawn.placeholders)
    prediction = predict(program, drawn.sizes, IMAGINARY, 0)
    assert len(prediction.stages) == len(lowering.estimate_performance(program, drawn.sizes).stages)
    assert 0 < prediction.seconds < 0.1


def test_mistakes_are_explained():
    x = te.placeholder((te.var("n"),))
    with pytest.raises(ValueError, match=r"depends on n.*\{'n': 1000\}"):
        predict_time(lowering.lower(x + 1, [x]))
    with pytest.raises(TypeError, match=r"Pass what lowering\.build"):
        predict_time(x)


def test_a_calibration_is_kept_unless_the_machine_was_busy(monkeypatch):
    monkeypatch.setattr(calibration, "_CALIBRATION_ROUNDS", 1)
    monkeypatch.setattr(calibration, "_SAMPLE_SECONDS", 1e-6)
    monkeypatch.setenv("MALLOC_ARENA_MAX", "64")  # keeps these rough figures from other tests
    monkeypatch.setattr(calibration, "_SLOWEST_FORK_SECONDS", 0)
    with pytest.warns(RuntimeWarning, match="too busy"):
        first = calibration._machine("cc", afresh=False)
    assert first.seconds.keys() == IMAGINARY.seconds.keys()
    curves = [*first.alone.values(), *first.together.values()]
    assert all(0 < x < math.inf for xs in (first.seconds.values(), *curves) for x in xs)
    assert all(list(curve) == sorted(curve) for curve in curves)

    monkeypatch.setattr(calibration._Calibration, "machine", lambda self: IMAGINARY)
    monkeypatch.setattr(calibration, "_SLOWEST_FORK_SECONDS", 1)
    assert calibration._machine("cc", afresh=False) == IMAGINARY
    monkeypatch.delattr(calibration._Calibration, "machine")
    assert calibration._machine("cc", afresh=False) == IMAGINARY
    with pytest.raises(AttributeError):  # so it does measure again
        calibration._machine("cc", afresh=True)


def test_a_loop_that_only_its_dtype_bounds_is_taken_to_be_short():
    counts, x = te.placeholder((1000,), "int64"), te.placeholder((1000,))

    def series(i):
        k = te.reduce_axis((0, counts[i]))
        return te.sum(x[i] / (k + 1), axis=k)

    assert on_threads(1, te.compute((1000,), series), [counts, x]).seconds < 1000 * 1000 * CYCLE
