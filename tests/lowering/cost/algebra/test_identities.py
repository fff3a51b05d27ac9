"""Collapsing a formula must never change its value."""

import random
from fractions import Fraction

import pytest

from lowering.cost.algebra.formula import ZERO, Formula, choice, floor, minimum, size, substitution
from lowering.cost.algebra.identities import collapsed

N, M = size("n"), size("m")


def value(formula, n, m):
    numbers = {N.leading[0]: Formula.of(n), M.leading[0]: Formula.of(m)}
    return substitution(numbers)(formula).constant


def test_whole_tiles_and_the_rest_make_the_size():
    rest = N - floor(N, 8) * 8
    assert collapsed(floor(N, 8) * M * 8 + choice(rest - 1, rest, ZERO) * M) == N * M


def test_a_case_that_starts_beyond_the_samples_is_kept():
    formula = minimum(N, Formula.of(10**6)) * M
    assert value(collapsed(formula), 10**7, 1) == 10**6


@pytest.mark.parametrize("seed", range(25))
def test_random_formulas_keep_their_values(seed):
    rng = random.Random(seed)

    def factor():
        x = rng.choice([N, M])
        part = floor(x + rng.randrange(8), rng.choice([2, 4, 8]))
        return rng.choice([x, part, x - part * 4, choice(x - rng.choice([1, 9, 5000]), part, ZERO)])

    formula = Formula.sum(factor() * factor() * rng.randrange(-3, 4) for _ in range(12))
    shorter = collapsed(formula)
    for n, m in [(0, 0), (1, 9), (8, 3), (4999, 5000), (10**9 + 3, 77)]:
        assert value(shorter, n, m) == value(formula, n, m)


def test_counts_with_fractions_compare_rightly():
    pairs = (N * N + N) * Fraction(1, 2)
    least = minimum(pairs, N * 3)
    assert [value(least, n, 0) for n in range(8)] == [
        min(n * (n + 1) // 2, 3 * n) for n in range(8)
    ]
