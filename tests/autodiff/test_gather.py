"""Each change of variables, against enumeration of the scatter that it replaces."""

import itertools

import numpy as np
import pytest

import te
from autodiff.gather import gather
from te.core.primitives import where
from te.ir.graph import attach
from te.ir.stages import Nest, Write, axes_for


def as_gather(shape, domain, index, guard=None):
    """(source, the tensor that gathers it), or None for the second if the solver declines."""
    source = te.placeholder(domain, "float64")
    axes, result = axes_for(source), te.placeholder(shape, "float64")
    point = [te.Expr(axis) for axis in axes]
    place = tuple(te.const(i).node for i in index(*point))
    condition = te.all(*([guard(*point)] if guard else []))
    targets = axes_for(result)
    term = gather(Write(result, axes, place, source[point].node, condition.node, "sum"), targets)
    if term is None:
        return source, None
    attach([Nest((Write(result, targets, targets, where(term.guard, term.value)),))])
    return source, result


def enumerated(shape, values, index, guard=None):
    total = np.zeros(shape)
    for point in np.ndindex(values.shape):
        if guard is None or guard(*point):
            total[index(*point)] += values[point]
    return total


def converts(shape, domain, index, guard=None):
    """Whether it becomes a gather, which must then add up the same points."""
    source, result = as_gather(shape, domain, index, guard)
    if result is not None:
        values = np.random.default_rng(0).integers(1, 2**40, domain).astype("float64")
        expected = enumerated(shape, values, index, guard)
        np.testing.assert_array_equal(te.evaluate(result, {source: values}), expected)
    return result is not None


INVERTIBLE = {
    "rename": ((3, 4), (4, 5, 3), lambda i, j, k: (k, i)),
    "shift and flip": ((6, 4), (4, 4), lambda i, j: (i + 1, 3 - j)),
    "diagonal": ((3, 3), (3, 2), lambda i, j: (i, i)),
    "constant": ((2, 4), (4,), lambda i: (1, i)),
    "digits": ((24,), (2, 3, 4), lambda i, j, k: (12 * i + 4 * j + k,)),
    "flipped digits": ((12,), (3, 4), lambda i, j: (4 * i + 3 - j,)),
    "digits with gaps": ((15,), (3, 4), lambda i, j: (11 - 5 * i + j,)),
    "split": ((2, 3, 4), (24,), lambda i: (i // 12, i // 4 % 3, i % 4)),
    "reshape": ((4, 6), (3, 8), lambda i, j: divmod(8 * i + j, 6)),
    "shuffle": ((12,), (12,), lambda i: (i % 4 * 3 + i // 4,)),
    "quotient": ((4,), (11,), lambda i: (i // 3,)),
    "shifted quotient": ((5,), (11,), lambda i: ((i + 2) // 3,)),
    "remainder": ((3,), (11,), lambda i: (i % 3,)),
    "roll": ((7,), (7,), lambda i: ((i - 2) % 7,)),
    "circular window": ((7,), (7, 3), lambda i, k: ((i + k) % 7,)),
    "window": ((9,), (7, 3), lambda i, k: (i + k,)),
    "lag": ((9,), (7, 3), lambda i, k: (i - k + 2,)),
    "three terms": ((8,), (4, 3, 3), lambda i, j, k: (i + j + k,)),
    "shear": ((4, 7), (4, 4), lambda i, j: (i, i + j)),
    "quotient of a sum": ((4,), (6, 3), lambda i, k: ((i + k) // 2,)),
}


@pytest.mark.parametrize("case", INVERTIBLE.values(), ids=INVERTIBLE)
def test_invertible_index(case):
    assert converts(*case)
    assert converts(*case, guard=lambda *point: point[0] + point[-1] != 2)


def test_strides_and_dilations_by_phase():
    cases = list(itertools.product((1, 2, 3, 4), (1, 2, 3, -2), (1, 2, 3, 4), (0, 3)))
    converted = 0
    for stride, dilation, taps, pad in cases:
        size = 5 * stride

        def index(o, k, stride=stride, dilation=dilation, pad=pad):
            return (stride * o + dilation * k - pad,)

        def inside(o, k, index=index, size=size):
            return (index(o, k)[0] >= 0) & (index(o, k)[0] < size)

        converted += converts((size,), (6, taps), index, inside)
    assert converted == len(cases)


def test_random_affine_and_divided_indices():
    rng, converted = np.random.default_rng(0), 0
    for _ in range(150):
        domain = tuple(rng.integers(1, 6, rng.integers(1, 4)).tolist())
        rows = [
            (
                rng.choice([-3, -1, 0, 1, 1, 2, 4], len(domain)).tolist(),
                *rng.integers(1, 5, 2).tolist(),
            )
            for _ in range(rng.integers(1, 3))
        ]

        def raw(*point, rows=rows):
            for slopes, way, divisor in rows:
                line = sum(slope * i for slope, i in zip(slopes, point, strict=True))
                yield {1: line // divisor, 2: line % divisor}.get(way, line)

        places = np.array([list(raw(*point)) for point in np.ndindex(domain)])
        least = places.min(0).tolist()

        def index(*point, raw=raw, least=least):
            return tuple(i - lo for i, lo in zip(raw(*point), least, strict=True))

        converted += converts(tuple(np.ptp(places, 0) + 1), domain, index)
    assert converted > 75


@pytest.mark.parametrize(
    "case",
    [
        lambda n, m: ((n * m,), (n, m), lambda i, j: (i * m + j,)),
        lambda n, m: ((n, m), (n * m,), lambda i: divmod(i, m)),
        lambda n, m: ((m, n), (n, m), lambda i, j: divmod(i * m + j, n)),
        lambda n, m: ((2, n, m), (2 * n * m,), lambda i: (i // (n * m), i // m % n, i % m)),
        lambda n, m: ((n, m, 4), (4 * n * m,), lambda i: (i // (4 * m), i // 4 % m, i % 4)),
        lambda n, m: ((n + 1, m + 1), ((n + 1) * (m + 1),), lambda i: divmod(i, m + 1)),
        lambda n, m: ((n, abs(m - 2)), (n * abs(m - 2),), lambda i: divmod(i, abs(m - 2))),
        lambda n, m: ((n,), (n * m,), lambda i: (i % n,)),
        lambda n, m: ((n,), (n,), lambda i: ((i + 2) % n,)),
        lambda n, m: ((n + m,), (n, m), lambda i, j: (i + j,)),
        lambda n, m: ((2 * n + 3 * m,), (n, m), lambda i, j: (2 * i + 3 * j,)),
    ],
)
def test_symbolic_sizes(case):
    source, result = as_gather(*case(te.var("n"), te.var("m")))
    for n, m in itertools.product(range(5), repeat=2):
        shape, domain, index = case(n, m)
        values = np.random.default_rng(0).integers(1, 2**40, domain).astype("float64")
        found = te.evaluate(result, {source: values}, {"n": n, "m": m})
        np.testing.assert_array_equal(found, enumerated(shape, values, index))


@pytest.mark.parametrize(
    "index", [lambda i: (i * i % 8,), lambda i: (te.min(i + 2, 7),), lambda i: (abs(i - 3),)]
)
def test_an_index_with_no_inverse_stays_a_scatter(index):
    assert as_gather((8,), (8,), index)[1] is None
