"""What each pass does to a program that needs it. Other tests check the results."""

import math
import re

import numpy as np
import pytest

import te
from lowering.backends.c import emit_c
from lowering.ir.loops import Accumulate, For, StageBody, descendants
from lowering.ir.printer import comment_lines
from lowering.pipeline import lower_for
from lowering.schedule.utils.trip_counts import max_steps
from perf_reports.benchmark.workloads import WORKLOADS
from te import ops
from te.core.nodes import TRUE
from te.ir.naming import TensorNames
from te.ir.sizes import shape_value
from tests.lowering.harness import AVX2, EAGER, Call, normal, with_gradients
from tests.lowering.operators import call_of, over

x = te.placeholder((2048, 1024), name="x")


def scheduled(outputs, *inputs):
    return lower_for(AVX2, outputs, list(inputs))


def with_gradient(name, n, m):
    return lower_for(AVX2, *call_of(name, n, m)[:2])


def scratch(program):
    return {tensor.name: tensor.shape for tensor in program.scratch}


def largest_scratch(program):
    return max((math.prod(tensor.shape) for tensor in program.scratch), default=0)


def loops(program):
    return [statement for statement in descendants(program.body) if isinstance(statement, For)]


def formulas(program):
    """Of each nest, without its plan."""
    blocks = (s for s in descendants(program.body) if isinstance(s, StageBody))
    texts = ("\n".join(comment_lines(b.comment, TensorNames(), 10**6)) for b in blocks)
    return [text.partition("\nLoops:")[0] for text in texts]


def test_a_chain_of_elementwise_stages_stores_nothing():
    program = scheduled([te.tanh(x * 2 + 1) * x], x)
    assert not program.scratch
    assert len(formulas(program)) == 1


def test_a_dear_value_under_a_broadcast_is_stored():
    w = te.placeholder((1024,), name="w")
    gain = te.compute(w.shape, lambda j: te.exp(w[j]), "gain")
    assert scratch(scheduled([x * gain], x, w))["gain"] == (1024,)


def test_a_pairwise_tensor_that_the_user_wrote_is_never_stored_whole():
    assert largest_scratch(with_gradient("kernel_sum", 20_000, 20_000)) < 20_000 * 100


def test_nor_is_one_whose_sizes_are_unknown():
    program = lower_for(AVX2, *call_of("kernel_sum", 1, 1, symbolic=True)[:2])
    sizes = {"n": 20_000, "m": 20_000}
    assert max(math.prod(shape_value(t, sizes)) for t in program.scratch) < 20_000 * 1000


def test_the_gaussian_kernel_sum_needs_scratch_only_in_proportion_to_its_inputs():
    inputs = [te.placeholder(shape) for shape in ((20_000, 3), (20_000, 3), (20_000,))]
    y = WORKLOADS["gaussian_kernel_sum"].operator(*inputs)
    assert largest_scratch(lower_for(AVX2, *with_gradients([y], inputs))) < 20_000 * 100


def test_a_softmax_runs_in_one_parallel_loop_with_a_few_rows_of_scratch():
    program = scheduled([ops.softmax(x)], x)
    assert sum(loop.parallel is not None for loop in loops(program)) == 1
    assert largest_scratch(program) <= 128 * 1024


def test_a_small_program_starts_no_threads():
    assert all(loop.parallel is None for loop in loops(with_gradient("normalisation", 7, 9)))


def test_with_symbolic_sizes_threads_depend_on_the_call():
    v = te.placeholder((te.var("n"),), name="v")
    assert re.search(r"in parallel if .*\bn\b", str(scheduled([te.exp(v)], v)))


def test_sums_of_one_dear_value_along_different_axes_merge():
    a, b = te.placeholder((900,), name="a"), te.placeholder((800,), name="b")
    i, j = over(900, 800)
    rows = te.compute((900,), lambda i: te.sum(te.exp(a[i] * b[j]), axis=j), "rows")
    columns = te.compute((800,), lambda j: te.sum(te.exp(a[i] * b[j]), axis=i), "columns")
    assert sum("exp(" in text for text in formulas(scheduled([rows, columns], a, b))) == 1


@pytest.mark.parametrize(("lag", "depth"), [(1, 2), (3, 4)])
def test_a_history_that_only_the_next_steps_need_is_a_ring(lag, depth):
    state = te.scan(x.shape, lambda s, t, i: s[t - lag, i] / 2 + x[t, i], name="state")
    assert scratch(scheduled([te.tanh(state)], x))["state"][0] == depth


def test_a_history_that_is_read_out_of_step_is_kept():
    state = te.scan(x.shape, lambda s, t, i: s[t - 1, i] / 2 + x[t, i], name="state")
    backwards = te.compute(x.shape, lambda t, i: state[2047 - t, i] * state[t, i])
    assert scratch(scheduled([backwards], x))["state"][0] == 2048


def test_a_scan_along_the_last_axis_has_its_rows_in_vectors():
    step = str(lower_for(AVX2, [ops.cumsum(x, 1)], [x])).split(" < 1024:")[-1]
    assert "vectors of" in step.split("# Loops: ")[1].splitlines()[0]


def test_a_product_packs_a_transposed_operand_and_keeps_a_tile_in_registers():
    w = te.placeholder((512, 1024), name="w")
    program = scheduled([ops.matmul(x, ops.transpose(w))], x, w)
    assert any(name.endswith("_packed") for name in scratch(program))
    assert len(set(re.findall(r"(total\d+) = fma\(", str(program)))) >= 8


def test_a_long_contraction_is_cut_into_blocks():
    a, b = te.placeholder((96, 8000), name="a"), te.placeholder((8000, 96), name="b")
    product = scheduled([ops.matmul(a, b)], a, b)
    innermost = [
        loop for loop in loops(product) if any(isinstance(s, Accumulate) for s in loop.body)
    ]
    assert 100 < max(max_steps(loop.axis) for loop in innermost) <= AVX2.max_reduction_steps


def test_the_interior_of_a_padded_stencil_has_no_tests():
    def difference(i, j):
        return te.if_then_else(j >= 1, x[i, j - 1], 0) + te.if_then_else(j < 1023, x[i, j + 1], 0)

    listing = str(scheduled([te.compute(x.shape, difference, "y")], x))
    stores = [line for line in listing.splitlines() if line.lstrip().startswith("y[")]
    assert {" if " in line for line in stores} == {False, True}


def test_an_index_that_is_halved_runs_by_phase_without_dividing():
    doubled = te.compute((2048, 2048), lambda i, j: x[i, j // 2], "y")
    program = scheduled([doubled], x)
    code = [line for line in str(program).splitlines() if "#" not in line]
    assert "tg_interleave_f32" in emit_c(program)
    assert not any("//" in line for line in code)


def test_a_tiny_last_axis_joins_the_one_before():
    points = te.placeholder((10_000, 3), name="points")
    assert "Loops: ij by" in str(
        scheduled([te.compute(points.shape, lambda i, j: -points[i, j])], points)
    )


def test_a_long_sum_adds_short_runs_into_a_float64_total():
    v = te.placeholder((8, 100_000), name="v")
    assert "float64(" in str(lower_for(None, [ops.sum(v, 1)], [v]))
    assert "float64(" not in str(lower_for(None, [ops.sum(v, 0)], [v]))


def test_threads_add_a_scatter_into_copies_of_their_own():
    shapes = scratch(with_gradient("histogram", 2048, 1024))
    copies, bins = next(shape for name, shape in shapes.items() if "_parts" in name)
    assert copies >= AVX2.cores
    assert bins == 7


@pytest.mark.parametrize(("width", "times"), [(1000, 1), (1 << 20, 2)])
def test_a_dear_value_that_two_stages_need_is_kept_if_it_fits_the_cache(width, times):
    rows, (k,) = te.placeholder((256, width), name="rows"), over(width)
    total = te.compute((256,), lambda i: te.sum(te.exp(rows[i, k]), axis=k))
    share = te.compute(rows.shape, lambda i, j: te.exp(rows[i, j]) / total[i])
    assert sum("exp(" in text for text in formulas(scheduled([share], rows))) == times


def test_only_a_root_that_many_elements_share_becomes_a_reciprocal():
    v = te.placeholder((2048,), name="v")

    def uses_reciprocal(divisor):
        y = te.compute(x.shape, lambda i, j: x[i, j] / divisor(i, j))
        return "(1.0 /" in "".join(formulas(scheduled([y], x, v)))

    assert uses_reciprocal(lambda i, j: te.sqrt(v[i]))
    assert not uses_reciprocal(lambda i, j: v[i])
    assert not uses_reciprocal(lambda i, j: te.sqrt(x[i, j]))


def test_without_mask_registers_the_gradient_of_a_convolution_blends_outside_its_channels():
    image, w = te.placeholder((2, 64, 30, 30)), te.placeholder((64, 64, 3, 3))
    outputs, inputs = with_gradients([ops.conv2d(image, w, padding=1)], [image, w])
    statements = descendants(lower_for(AVX2, outputs[1:2], inputs).body)
    totals = [s for s in statements if isinstance(s, Accumulate)]
    assert {s.guard is TRUE for s in totals if s.values[0].op == "fma"} == {True}


def test_a_product_along_a_symbolic_axis_packs_its_operands():
    a, b = (te.placeholder((te.var("n"), 768), name=name) for name in "ab")
    packed = scratch(scheduled([ops.matmul(ops.transpose(a), b)], a, b))
    assert {"a_packed", "b_packed"} <= set(packed)


@pytest.mark.parametrize("width", [5, 16, 37])
def test_a_row_rotated_by_data_is_read_straight_and_so_is_its_gradient(width):
    rows, shift = te.placeholder((6, 40, width), name="rows"), te.placeholder((6,), "int64")
    y = te.compute(rows.shape, lambda q, i, j: rows[q, i, (j - shift[q]) % width] ** 2)
    outputs, inputs = with_gradients([y], [rows, shift])
    shifts = np.array([0, 1, -3, width, 2**62 + 5, -(2**40)])
    arrays = [normal(rows), shifts, normal(inputs[-1])]
    expected = np.stack([np.roll(a, s % width, 1) ** 2 for a, s in zip(*arrays[:2], strict=True)])
    assert np.array_equal(Call(outputs, inputs, arrays).expected()[0], expected)
    Call(outputs, inputs, arrays).check_on(EAGER[0], EAGER[2])
    assert "+=" not in te.pretty(outputs)
    assert width < 16 or "gather" not in emit_c(lower_for(AVX2, outputs, inputs))


def test_a_stack_that_is_only_taken_apart_is_not_stored():
    pairs = ops.stack([x * 2, x + 1], -1)
    y = te.compute((16, *x.shape), lambda c, i, j: pairs[i, j, 0] * c + pairs[i, j, 1])
    assert not scratch(scheduled([y], x))
