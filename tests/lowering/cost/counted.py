"""Estimates of loop programs, held against the counters of their counting builds."""

import sympy

import lowering
from lowering.cost.programs.counting import CountingKernel
from perf_reports.costing.subject import Subject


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
    subject = Subject(case, case.trace())
    return checked(subject.program, subject.arrays(), subject.traced.sizes)


def checked_apart(case):
    """That of an operator, and that of its gradient if it has one."""
    subject = Subject(case, case.trace())
    inputs, arrays = list(subject.program.inputs), subject.arrays()
    parts = filter(None, (subject.derived.outputs, subject.derived.gradients))
    return [checked(lowering.lower(part, inputs), arrays, subject.traced.sizes) for part in parts]
