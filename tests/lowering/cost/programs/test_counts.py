"""Counts of loop programs: known figures, and the counters of the generated C."""

from dataclasses import replace

import numpy as np
import pytest
import sympy

import lowering
import te
from lowering import estimate_performance
from lowering.cost.programs.counting import CountingKernel
from lowering.pipeline import lower_for
from lowering.target import host
from perf_reports.catalogue import SECTIONS
from te.ir.routines import ROUTINES
from tests.lowering.cost.counted import assert_agrees, checked, checked_apart, checked_case
from tests.programs import random_program

LIBRARY = {case.name: case for section in SECTIONS for case in section.cases}
EAGER = replace(host(), min_vector_instructions=0, min_parallel_instructions=0)


def product(rows, depth, columns):
    a, b = te.placeholder((rows, depth), name="a"), te.placeholder((depth, columns), name="b")
    k = te.reduce_axis((0, depth))
    return te.compute((rows, columns), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "c"), [a, b]


def attention(n, causal):
    q, v = te.placeholder((n,)), te.placeholder((n,))

    def row(i):
        j = te.reduce_axis((0, i + 1 if causal else n))
        return te.sum(te.exp(q[i] * q[j]) * v[j], axis=j)

    return lowering.lower(te.compute((n,), row), [q, v])


def ones(*shapes):
    return [np.ones(shape, "float32") for shape in shapes]


@pytest.mark.parametrize("target", [None, EAGER, replace(EAGER, vector_bytes=32, registers=16)])
def test_masked_lanes_do_not_count(target):
    c, inputs = product(10, 20, 30)
    estimate = estimate_performance(lower_for(target, [c], inputs))
    assert (estimate.multiplications, estimate.exact) == (6000, True)
    assert max(stage.iterations for stage in estimate.stages) == 6000


def test_a_kernel_is_counted_as_its_program():
    x = te.placeholder((10, 10))
    kernel = lowering.build(te.exp(x), [x])
    assert estimate_performance(kernel) == estimate_performance(kernel.program) == (100, 100, 100)


def test_formulas_of_tiled_loops_are_plain_and_equal_the_counters():
    program = lowering.lower(*product(*map(te.var, "nkm")))
    formulas, counting = estimate_performance(program), CountingKernel(program)
    assert formulas.exact
    assert formulas.multiplications == sympy.sympify("k*m*n")
    for n, k, m in [(0, 3, 2), (1, 1, 1), (10, 20, 30), (131, 1030, 47)]:
        sizes, counts = {"n": n, "k": k, "m": m}, counting(*ones((n, k), (k, m)))
        assert_agrees(formulas, counts, sizes)
        assert_agrees(estimate_performance(program, sizes), counts)


@pytest.mark.parametrize(("causal", "pairs"), [(True, "n*(n + 1)/2"), (False, "n**2")])
def test_causal_attention_shows_half_the_pairs(causal, pairs):
    program = attention(te.var("n"), causal)
    formulas, counting = estimate_performance(program), CountingKernel(program)
    assert sympy.expand(formulas.transcendentals - sympy.sympify(pairs)) == 0
    for n in (1, 37, 300):
        assert_agrees(formulas, counting(*ones(n, n)), {"n": n})


def test_huge_sizes_are_counted_exactly():
    program = lowering.lower(*product(te.var("n"), 1000, 1000))
    assert estimate_performance(program, {"n": 10**9}).multiplications == 10**15


def test_fusion_shows_in_memory_and_in_a_groups_traffic():
    x = te.placeholder((4096, 512), name="x")
    y = te.ops.softmax(x)
    plain, fused = (estimate_performance(lowering.lower(y, [x], flag)) for flag in (False, True))
    (group,) = fused.groups
    assert group.bytes_moved == 2 * 4 * 4096 * 512 < sum(s.bytes_moved for s in group.stages)
    assert group.multiplications == sum(stage.multiplications for stage in group.stages)
    assert 4096 * 512 < fused.memory < 1.1 * 4096 * 512 < plain.memory
    assert group.peak_bytes == fused.peak_bytes
    assert "group 1" in str(fused) and "group 1" in fused._repr_html_()


@pytest.mark.parametrize("optimize", [False, True])
def test_sparse_rows_get_a_useful_bound(optimize):
    starts, values = te.placeholder((41,), "int64"), te.placeholder((3000,))

    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(te.exp(values[k]), axis=k)

    program = lowering.lower(te.compute((40,), row), [starts, values], optimize)
    estimate = checked(program, [np.arange(41) * 75, *ones(3000)])
    assert not estimate.exact
    assert estimate.transcendentals < 2 * 40 * 3000


def test_the_counters_follow_the_data():
    stop, x = te.placeholder((), "int64"), te.placeholder((50,))
    k = te.reduce_axis((0, stop[()]))
    counting = CountingKernel(
        lowering.lower(te.compute((), lambda: te.sum(te.exp(x[k]), axis=k)), [stop, x], False)
    )
    assert [counting(n, *ones(50))["transcendentals"] for n in (0, 7, 50)] == [0, 7, 50]


def test_a_negative_extent_is_refused():
    x = te.placeholder((te.var("n"),))
    program = lowering.lower(te.compute((x.shape[0] - 2,), lambda i: x[i + 2], name="y"), [x])
    with pytest.raises(ValueError, match="y"):
        estimate_performance(program, {"n": 1})


@pytest.mark.parametrize("name", ["conv2d", "max_pool2d", "softmax", "pad", "take", "cumsum"])
def test_library_operators_are_exact(name):
    assert checked_case(LIBRARY[name]).exact


def test_sorting_is_a_bound():
    assert "iterations" in checked_case(LIBRARY["sort"]).upper_bounds


def check_random_program(seed):
    drawn = random_program(seed, dtype="float32", scale=("edges", "large", "small")[seed % 3])
    program = lower_for(EAGER if seed % 5 else None, drawn.outputs, drawn.placeholders)
    counts = CountingKernel(program)(*drawn.arrays, sizes=drawn.sizes)
    assert_agrees(estimate_performance(program, drawn.sizes), counts)
    if drawn.sizes:
        assert_agrees(estimate_performance(program), counts, drawn.sizes)


@pytest.mark.parametrize("seed", range(9, 15))
def test_random_programs(seed):
    check_random_program(seed)


@pytest.mark.large
@pytest.mark.parametrize("seed", range(200))
def test_many_random_programs(seed):
    check_random_program(seed)


@pytest.mark.large
def test_the_loops_of_the_library_are_mostly_exact():
    """A routine has no counters, so its row is always a bound."""
    calls = tuple(f"({name})" for name in ROUTINES)
    parts = [(name, part) for name, case in LIBRARY.items() for part in checked_apart(case)]
    bounded = [
        name
        for name, part in parts
        if not all(row.exact or row.name.endswith(calls) for row in part.stages)
    ]
    assert len(bounded) <= 0.07 * len(parts), bounded
