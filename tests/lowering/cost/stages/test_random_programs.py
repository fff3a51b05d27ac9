"""Estimates of random programs, against listing every point of every loop."""

from collections import Counter

import numpy as np
import pytest
import sympy

import autodiff
import te
from lowering import estimate_performance
from lowering.cost.stages.placement import Condition, place
from lowering.cost.work import Work, fields_of
from te.core.primitives import conjoin
from te.ir.interpreter import Points, run_stages
from te.ir.stages import Nest
from te.transforms.views import plain_stages
from tests.programs import Program, random_program


def listed(program):
    """For each nest, how often its operations run on the program's own data."""
    stages = plain_stages(program.outputs)
    interpreter = run_stages(stages, program.feed, program.sizes)

    def runs(body, condition):
        return interpreter.expand(body.axes, conjoin(condition.tests), Points(1, {}))[0].count

    for stage in stages:
        counts = Counter()
        for body in place(stage).inward() if isinstance(stage, Nest) else []:
            counts["iterations"] += 0 if body.inner else runs(body, Condition.either(body.entries))
            for node, condition in body.operations:
                counts.update({line: runs(body, condition) for line in fields_of(node)})
        yield counts


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(60))
def test_exact_counts_are_met_and_bounds_hold(seed):
    program = random_program(seed)
    estimate = estimate_performance(program.outputs, program.sizes)
    for row, counts in zip(estimate.stages, listed(program), strict=True):
        for line, count in counts.items():
            if line in row.upper_bounds:
                assert getattr(row, line) >= count
            else:
                assert getattr(row, line) == count


@pytest.mark.parametrize("seed", range(20))
def test_formulas_give_the_numbers(seed):
    program = random_program(seed, symbolic=True)
    formulas = estimate_performance(program.outputs)
    numbers = estimate_performance(program.outputs, program.sizes)
    for line in (*Work._fields, "peak_bytes"):
        value = sympy.sympify(getattr(formulas, line)).subs(program.sizes)
        if line in formulas.upper_bounds and line not in numbers.upper_bounds:
            assert value >= getattr(numbers, line)
        elif line not in formulas.upper_bounds:
            assert value == getattr(numbers, line)


@pytest.mark.parametrize(("stride", "dilation", "taps"), [(2, 1, 3), (2, 1, 7), (3, 2, 3)])
def test_gradients_of_strided_convolutions_are_exact(stride, dilation, taps):
    n, k, pad = te.var("n"), te.reduce_axis((0, taps)), dilation * (taps // 2)
    x, w = te.placeholder((n,)), te.placeholder((taps,))

    def window(o):
        at = stride * o + dilation * k - pad
        return te.sum(x[at] * w[k], axis=k, where=te.all(at >= 0, at < n))

    y = te.compute(((n + stride - 1) // stride,), window)
    head = te.placeholder(y.shape)
    gradients = list(autodiff.differentiate(y, [x, w], head))
    formulas = estimate_performance(gradients)
    assert formulas.exact
    for size in (0, 1, 4, 23):
        arrays = [np.ones(length) for length in (size, taps, -(-size // stride))]
        program = Program(gradients, [x, w, head], arrays, {"n": size})
        expected = sum(listed(program), Counter())
        for line in ("iterations", "multiplications"):
            assert getattr(formulas, line).subs("n", size) == expected[line]
            assert getattr(estimate_performance(gradients, {n: size}), line) == expected[line]
