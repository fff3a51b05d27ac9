"""The interpreter, plain C and scheduled C agree, and a graph always gives the same C."""

import os

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from lowering.pipeline import lower_for
from lowering.target import host
from tests.lowering.harness import EAGER, PLAIN, random_call


@settings(max_examples=12, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(seed=st.integers(0, 10**6))
@example(seed=69735)  # stops gcc 12 with an internal error, if its tree-pre pass is on
@example(seed=100246)  # a loop with bounds from data, which bounds another
def test_every_build_agrees_with_the_interpreter(seed):
    random_call(seed).check_on(PLAIN, host(), EAGER[seed % 3])


RARE = {
    "a reader of a history has the loop's variable": (1004958, 2),
    "a reduction over a history hides another's variable": (1005289, 0),
    "an inner loop has the variable of the loop before": (1002932, 2),
    "an adjoint is longer than the loop that adds to it": (1003008, 0),
    "a checkpoint is never in range": (1001910, 2),
    "a transient tensor is read by a loop": (1007733, 1),
    "nested reductions share bounds that are data": (1000418, 0),
    "booleans are stored lane by lane": (1004295, 2),
    "a stored part of a gradient has an empty range": (1007234, 0),
    "the prefixes of a product have an empty range": (1009465, 0),
    "a loop's bound is a masked read": (2003392, 0),
}


@pytest.mark.parametrize("name", RARE)
def test_a_rare_program_agrees_with_the_interpreter(name):
    seed, target = RARE[name]
    random_call(seed).check_on(EAGER[target])


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEGRAD_TEST_PROGRAMS", 10))))
def test_large_values_have_winners_and_discarded_nans_go_nowhere(seed):
    call = random_call(seed, extremes=True)
    assert all(np.isfinite(array).all() for array in call.expected())
    call.check_on([host(), *EAGER][seed % 4])


@pytest.mark.parametrize("first", range(1000, 1200, 20))
def test_every_pass_keeps_the_ir_valid(first):
    """The verifier runs after each pass. Nothing is compiled, so many programs fit."""
    assert os.environ["TEGRAD_VERIFY"]
    for seed in range(first, first + 20):
        call = random_call(seed, extremes=seed % 5 == 0)
        program = lower_for([*EAGER, PLAIN][seed % 7 % 4], call.outputs, call.inputs)
        assert len(program.results) >= len(call.outputs)


def test_the_c_depends_on_neither_the_hash_seed_nor_earlier_work(run_python):
    script = """
        import os, zlib
        from lowering.backends.c import emit_c
        from lowering.pipeline import lower_for
        from tests.lowering.harness import EAGER, random_call
        from tests.lowering.operators import call_of

        jobs = [*range(8), "padded_convolution", "lstm", "kernel_sum", "sparse_rows"]
        lines = []
        for job in jobs[:: int(os.environ["ORDER"])]:
            call = random_call(job) if isinstance(job, int) else call_of(job, 19, 37)
            source = emit_c(lower_for(EAGER[0], call.outputs, call.inputs))
            lines.append(f"{job} {zlib.crc32(source.encode())}")
        print(*sorted(lines), sep="\\n")
    """
    first = run_python(script, PYTHONHASHSEED="1", ORDER="1").splitlines()
    assert len(first) == 12
    assert run_python(script, PYTHONHASHSEED="2", ORDER="-1").splitlines() == first
