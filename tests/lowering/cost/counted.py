"""Estimates of loop programs, held against the counters of their counting builds."""

import numpy as np
import sympy

import lowering
from autodiff.runtime.comparison import Pullback
from autodiff.runtime.draws import draw
from lowering.cost.programs.counting import CountingKernel


def assert_agrees(estimate, counts, sizes=None):
    for line, count in counts.items():
        value = getattr(estimate, line)
        value = sympy.sympify(value).subs(sizes) if sizes else value
        if line in estimate.upper_bounds:
            assert count <= value, (line, count, value)
        else:
            assert count == value, (line, count, value)


def checked(program, arrays, sizes=None):
    """The estimate, once the counters have borne it out."""
    estimate = lowering.estimate_performance(program, sizes)
    assert_agrees(estimate, CountingKernel(program)(*arrays, sizes=sizes))
    return estimate


def checked_case(case):
    """That of an operator together with its gradient."""
    traced, rng = case.trace(), np.random.default_rng(0)
    derived = Pullback.of(traced.outputs, traced.varied)
    arrays = [draw(tensor, traced.ranges[tensor], traced.sizes, rng) for tensor in traced.inputs]
    arrays += derived.draw_heads(traced.sizes, rng).values()
    results, inputs = [*traced.outputs, *derived.gradients], [*traced.inputs, *derived.heads]
    return checked(lowering.lower(results, inputs), arrays, traced.sizes)
