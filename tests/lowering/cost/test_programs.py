"""Estimates of random programs, against listing every point of every loop."""

from collections import Counter

import pytest
import sympy

from lowering import estimate_performance
from lowering.cost.placement import Condition, place
from lowering.cost.work import Work, lines_of
from te.ir.interpreter import Interpreter, Points
from te.ir.primitives import conjoin
from te.ir.stages import Nest
from te.ir.views import plain_stages
from tests.programs import random_program


def listed(program):
    """For each nest, how often its operations run on the program's own data."""
    stages = plain_stages(program.outputs)
    interpreter = Interpreter(program.feed, program.sizes)
    interpreter.run(stages, Points(1, {}))

    def runs(body, condition):
        return interpreter.expand(body.axes, conjoin(condition.tests), Points(1, {}))[0].count

    for stage in stages:
        counts = Counter()
        for body in place(stage).inward() if isinstance(stage, Nest) else []:
            counts["iterations"] += 0 if body.inner else runs(body, Condition.either(body.entries))
            for node, condition in body.operations:
                counts.update({line: runs(body, condition) for line in lines_of(node)})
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
