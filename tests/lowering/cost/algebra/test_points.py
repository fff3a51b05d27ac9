"""Point counts against enumeration."""

import itertools
import random

import pytest
import sympy

import te
from lowering.cost.algebra.points import PointCounter
from lowering.cost.algebra.symbolic import figure
from te.core.nodes import ONE, TRUE, variable
from te.ir.expr import Expr, as_index
from te.ir.interpreter import Interpreter, Points

n, m = te.var("n"), te.var("m")
N, M = sympy.symbols("n m")


def loop(lo, hi):
    return Expr(variable("i", as_index(lo, "lo"), as_index(hi, "hi")))


def nodes(axes, guard, weight):
    return (
        [axis.node for axis in axes],
        TRUE if guard is None else guard.node,
        ONE if weight is None else weight.node,
    )


def count(axes, guard=None, weight=None, **sizes):
    found = PointCounter(sizes).points(*nodes(axes, guard, weight))
    return figure(found.value), found.exact


def enumerated(axes, guard=None, weight=None, **sizes):
    axes, guard, weight = nodes(axes, guard, weight)
    interpreter = Interpreter({}, sizes)
    points, _ = interpreter.expand(axes, guard, Points(1, {}))
    return int(interpreter.evaluate([weight], points)[0].sum())


def at(formula, **sizes):
    return sympy.sympify(formula).xreplace({sympy.Symbol(k): v for k, v in sizes.items()})


def box():
    return [loop(0, n), loop(0, m), loop(2, 5)], None


def triangle():
    i, j = loop(0, n), loop(0, n)
    return [i, j], j <= i


def tetrahedron():
    i = loop(0, n)
    j = loop(0, i + 1)
    return [i, j, loop(0, j + 1)], None


def trapezoid():
    i, j = loop(0, n), loop(0, m)
    return [i, j], j <= i


def band():
    i, j = loop(0, n), loop(0, n)
    return [i, j], te.abs(i - j) <= 2


def band_of_open_width():
    i = loop(0, n)
    return [i, loop(te.max(0, i - m), te.min(n, i + m + 1))], None


def valid_window():
    return [loop(0, n - 2), loop(0, 3)], None


def border():
    i, j = loop(0, n + 2), loop(0, m + 2)
    return [i, j], ~te.all(i >= 1, i <= n, j >= 1, j <= m)


def cross():
    i, j = loop(0, n), loop(0, m)
    return [i, j], te.any(i == 0, j == m - 1, i == j)


def padded_strided_window():
    o, k = loop(0, (n + 1) // 2), loop(0, 3)
    return [o, k], te.all(2 * o + k >= 1, 2 * o + k <= n)


def transposed_window():
    j, k = loop(0, n), loop(0, 5)
    return [j, k], te.all((j - 2 * k) % 3 == 0, j >= 2 * k, (j - 2 * k) // 3 < m)


def clipped_window():
    j = loop(0, n)
    return [j, loop(te.max(0, (j - m + 3) // 3), te.min((n - m) // 3 + 1, j // 3 + 1))], None


def phases():
    q, r = loop(0, (n + 1) // 2), loop(0, 2)
    t = loop(te.max(0, q - m + 1), te.min((4 - r) // 2, q + 1))
    return [q, r, t], 2 * q + r < n


def reshape():
    i = loop(0, 20 * n)
    return [i], te.all(i % 5 < 3, i // 5 % 4 >= 1, i // 20 < m)


def checkerboard():
    i, j = loop(0, n), loop(0, m)
    return [i, j], (i + j) % 2 != 0


def block_diagonal():
    i, j = loop(0, n), loop(0, n)
    return [i, j], i // 4 == j // 4


def tiles():
    axes = []
    for size in (n, m):
        c = loop(0, (size + 63) // 64)
        rows = te.min(64, size - 64 * c)
        axes += [c, loop(0, rows), loop(0, rows // 16)]
    return axes, None


def tile_remainders():
    c = loop(0, (n + 15) // 16)
    rows = te.min(16, n - 16 * c)
    return [c, loop(rows // 6 * 6, rows)], None


def tiled_triangle():
    c = loop(0, (n + 7) // 8)
    i = loop(8 * c, te.min(n, 8 * c + 8))
    return [c, i, loop(0, (i + 1) // 4)], None


def coprime_slope():
    i, j = loop(0, n), loop(0, m)
    return [i, j], 7 * j <= 5 * i


SHAPES = [
    box, triangle, tetrahedron, trapezoid, band, band_of_open_width, valid_window, border, cross,
    padded_strided_window, transposed_window, clipped_window, phases, reshape, checkerboard,
    block_diagonal, tiles, tile_remainders, tiled_triangle, coprime_slope,
]  # fmt: skip


@pytest.mark.parametrize("shape", SHAPES)
def test_numbers_and_formulas_equal_enumeration(shape):
    axes, guard = shape()
    formula, exact = count(axes, guard)
    assert exact
    for a, b in [*itertools.product([0, 1, 2, 7], [0, 4]), (3, 1), (64, 17), (81, 130)]:
        expected = enumerated(axes, guard, n=a, m=b)
        assert count(axes, guard, n=a, m=b) == (expected, True)
        assert at(formula, n=a, m=b) == expected
    huge = {"n": 10**9 + 7, "m": 10**9 - 63}
    assert count(axes, guard, **huge) == (at(formula, **huge), True)


@pytest.mark.parametrize(
    ("shape", "text"),
    [
        (box, "3*m*n"),
        (triangle, "n*(n + 1)/2"),
        (tetrahedron, "n*(n + 1)*(n + 2)/6"),
        (valid_window, "3*Max(0, n - 2)"),
        (border, "2*m + 2*n + 4"),
        (band, "Piecewise((5*n - 6, n >= 2), (1, n >= 1), (0, True))"),
        (padded_strided_window, "Max(0, 2*n - floor(n/2) - 1)"),
    ],
)
def test_formulas_are_readable(shape, text):
    assert str(count(*shape())[0]) == text


def test_weights():
    i = loop(0, n)
    assert count([i], None, i * i) == (N * (N - 1) * (2 * N - 1) / 6, True)
    assert count([i], i % 3 == 1, te.min(i, 7), n=50) == (1 + 4 + 15 * 7, True)


def test_strides_too_long_to_take_one_remainder_at_a_time():
    i, j = loop(0, 700), loop(0, 500)
    for guard in (1009 * j <= 617 * i + 5, (617 * i + 3) // 1009 == j, (i + 389) % 997 < j):
        assert count([i, j], guard) == (enumerated([i, j], guard), True)


def test_a_product_of_indices_gives_a_bound_that_keeps_the_other_tests():
    i, j = loop(0, 100), loop(0, 100)
    assert count([i, j], te.all(i * j < 50, j <= i)) == (5050, False)
    assert count([i, loop(0, i * i)]) == (100 * 99 * 99, False)


def test_a_test_on_data_gives_a_bound_that_keeps_the_index_tests():
    x, i = te.placeholder((n,)), loop(0, 100)
    assert count([i], te.any(te.all(i < 10, x[i] > 0), i >= 95)) == (15, False)
    assert count([i], ~te.any(i < 10, x[i] > 0)) == (90, False)


def test_arithmetic_that_wraps_is_not_taken_for_exact():
    i = loop(0, 300)
    assert count([i], i.astype("int8") >= 0) == (300, False)


def random_domain(rng):
    axes = []

    def term(depth):
        value = random_line(rng, [n, m, *axes, *axes])
        kind = rng.randrange(8) if depth else 0
        if kind == 4:
            return term(depth - 1) // rng.choice([2, 3, 4, 5])
        if kind == 5:
            return term(depth - 1) % rng.choice([2, 3, 4])
        return (te.min, te.max)[kind - 6](value, term(depth - 1)) if kind > 5 else value

    def test(depth):
        kind = rng.randrange(7 if depth else 4)
        if kind < 4:
            a, b = term(1), term(0)
            return (a < b, a >= b, a == b, a != b)[kind]
        return (
            ~test(depth - 1) if kind == 4 else (te.all, te.any)[kind - 5](test(0), test(depth - 1))
        )

    for _ in range(rng.randint(1, 3)):
        axes.append(loop(rng.choice([0, 0, term(1)]), rng.choice([n, m, 5, term(2)])))
    return axes, test(2), rng.choice([None, None, te.abs(term(0))])


def random_line(rng, names):
    terms = (rng.choice(names) * rng.choice([1, 1, 1, -1, 2, 3]) for _ in range(rng.randint(1, 2)))
    return sum(terms, rng.randint(-3, 4))


@pytest.mark.parametrize("seed", range(60))
def test_random_domains(seed):
    rng = random.Random(seed)
    domain = random_domain(rng)
    fixed = {"m": 4} if seed % 2 else {}
    formula, exact = count(*domain, **fixed) if seed % 5 == 0 else (None, False)
    for sizes in ({"n": rng.randint(0, 3), "m": rng.randint(0, 3)}, {"n": 11, "m": 6}):
        sizes |= fixed
        expected = enumerated(*domain, **sizes)
        assert count(*domain, **sizes) == (expected, True)
        if formula is not None:
            assert at(formula, **sizes) == expected if exact else at(formula, **sizes) >= expected
