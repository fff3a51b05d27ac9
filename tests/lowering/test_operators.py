"""Realistic operators and their gradients, at sizes that fit no vector or tile."""

import pytest

from tests.lowering.harness import EAGER, kernel_for
from tests.lowering.operators import call_of, check_at_other_sizes, resized

# The slow suite, test_sanitize.py, runs every operator both ways.
FIXED = [
    *("long_contraction", "strided_grouped_convolution", "max_pooling", "causal_attention"),
    *("second_order_filter", "lstm", "transposes", "upsampling", "repeated_exponentials"),
    *("neighbour_lists", "periodic_deposit", "cross_products", "lookup_curves", "splatting"),
    *("stencil_with_a_source", "triangular_whitening"),
]
SYMBOLIC = [
    *("matmul", "kernel_sum", "sparse_rows", "scans_along_every_axis", "histogram"),
    *("repeated_exponentials", "long_contraction"),
]


@pytest.mark.parametrize("name", FIXED)
def test_at_odd_sizes(name):
    call_of(name, 19, 37).check_on(EAGER[FIXED.index(name) % 3])


@pytest.mark.parametrize("name", SYMBOLIC)
def test_one_kernel_serves_empty_unit_and_odd_sizes(name):
    call = call_of(name, 19, 37, symbolic=True)
    check_at_other_sizes(call, kernel_for(EAGER[SYMBOLIC.index(name) % 3], *call[:2]))


def test_the_scratch_of_masked_tiles_is_empty_when_there_are_no_rows():
    call = call_of("causal_attention", 33, 18, symbolic=True)
    resized(call, 0, 0).check(kernel_for(EAGER[2], *call[:2]))
