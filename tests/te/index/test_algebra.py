"""The index algebra equals Python's integers, at every point of small loop nests."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import te
from te.core.nodes import variable, walk
from te.index.domains import Domain, extreme, tighten
from te.index.prover import facts_of, proves, within
from te.index.ranges import value_range
from te.index.simplify import assuming, simplify

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

N, M = te.var("n"), te.var("m")
A = te.Expr(variable("a", 0, N.node))
B = te.Expr(variable("b", 0, M.node))
C = te.Expr(variable("c", -2, 3))
D = te.Expr(variable("d", 0, (A + 1).node))
E = te.Expr(variable("e", 0, 2))
AXES = tuple(axis.node for axis in (A, B, C, D, E))
SIZES = [{"n": n, "m": m} for n, m in ((0, 2), (2, 0), (1, 1), (2, 3), (4, 2))]
PYTHON = {
    name: getattr(operator, name)
    for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "ne", "xor")
} | {
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "shr": operator.rshift,
    "min": min,
    "max": max,
    "sign": lambda a: (a > 0) - (a < 0),
    "select": lambda condition, a, b: a if condition else b,
}


def evaluator(root):
    """A function from the values of sizes and variables to that of `root`."""
    nodes = walk([root], lambda node: node.op != "var")

    def evaluate(point):
        known = {}
        for node in nodes:
            if node.op in PYTHON:
                known[node] = PYTHON[node.op](*(known[arg] for arg in node.args))
            else:
                known[node] = node.data if node.op == "const" else point[node.data]
        return known[root]

    return evaluate


def points_of(axes, sizes):
    points = [sizes]
    for axis in axes:
        lo, hi = map(evaluator, axis.args)
        points = [{**p, axis.data: value} for p in points for value in range(lo(p), hi(p))]
    return points


def points_in(*roots):
    """Each point of the loops that `roots` use, even where other loops are empty."""
    axes = [axis for axis in AXES if any(axis in root.free for root in roots)]
    return [point for sizes in SIZES for point in points_of(axes, sizes)]


def applied(functions, *operands):
    return st.builds(lambda f, *args: f(*args), st.sampled_from(functions), *operands)


def constant(value):
    return te.const(value, "int64")


COMPARISONS = [getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")]
numbers = st.integers(-4, 9).map(constant)
divisors = st.sampled_from([*map(constant, (2, 2, 3, 4, 6, 12, -2, 0)), N, M, M + 1, N * M, 2 * M])
leaves = (
    st.sampled_from([A, B, C, D, E, N, M, M * A + B, N - 1 - A, 4 * A + E, 2 * C + E]) | numbers
)


def larger(inner):
    return st.one_of(
        applied([operator.add, operator.sub], inner, inner),
        applied([operator.mul], inner, leaves),
        applied([operator.floordiv, operator.mod], inner, divisors),
        applied(
            [lambda a, b, c: a // b * b + a % b * c, lambda a, b, c: (a - a % b + c) // b],
            inner,
            divisors,
            st.sampled_from([0, 1]),
        ),
        applied(
            [te.min, te.max, operator.and_, lambda a, b: abs(a) >> 1, lambda a, b: te.sign(-a)],
            inner,
            inner,
        ),
        applied([te.if_then_else], applied(COMPARISONS, inner, leaves), inner, leaves),
    )


integers = st.recursive(leaves, larger, max_leaves=6)
tests = applied(COMPARISONS, integers, integers)
conditions = tests | applied([te.all, te.all, te.any, lambda a, b: ~(a | b)], tests, tests)


@seeded
@given(integers | conditions)
def test_simplifying_keeps_the_value(expr):
    before, after = evaluator(expr.node), evaluator(simplify(expr.node))
    assert all(before(point) == after(point) for point in points_in(expr.node))


@seeded
@given(integers)
def test_ranges_and_extremes_are_bounds(expr):
    node = simplify(expr.node)
    (least, most), value = value_range(node), evaluator(node)
    lower, upper = (extreme(node, AXES, upper) for upper in (False, True))
    for point in points_in(node):
        assert least <= value(point) <= most
        assert lower is None or evaluator(lower)(point) <= value(point)
        assert upper is None or evaluator(upper)(point) >= value(point)


@seeded
@given(integers, conditions)
def test_nothing_false_is_proved(expr, condition):
    node, guard = simplify(expr.node), simplify(condition.node)
    value, holds = evaluator(node), evaluator(guard)
    points = [point for point in points_in(node, guard) if holds(point)]
    if points:  # the boldest false claims
        least, most = (pick(map(value, points)) for pick in (min, max))
        assert not proves((te.Expr(node) - least - 1).node, facts_of(guard))
        assert not proves((most - 1 - te.Expr(node)).node, facts_of(guard))
    if within(node, N.node, facts_of(guard)):
        assert all(0 <= value(point) < point["n"] for point in points)


@seeded
@given(conditions, integers)
def test_guards_become_bounds_over_the_same_points(condition, expr):
    def visited(domain, sizes):
        holds, value = evaluator(domain.guard), evaluator(domain.values[0])
        return sorted(value(point) for point in points_of(domain.axes, sizes) if holds(point))

    address = expr + 100 * ((((A * 5 + B) * 5 + C) * 5 + D) * 2 + E)
    wide = Domain(AXES, simplify(condition.node), (simplify(address.node),))
    narrow = tighten(wide)
    narrow = narrow._replace(values=assuming(narrow.guard, narrow.values))
    assert all(visited(narrow, sizes) == visited(wide, sizes) for sizes in SIZES)


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ((M * A + B) // M, "a"),
        ((M * A + B) % M, "b"),
        (8 * (A // 8) + A % 8, "a"),
        ((A - A % 3) // 3, "a // 3"),
        ((M * A + B) // (N * M), "0"),
        ((M * D + B) // (2 * M), "d // 2"),
        ((-1 - B) // M, "-1"),
        (A // 4 // 3, "a // 12"),
        (A % 12 % 4, "a % 4"),
        ((4 * A + E) // 2, "2 * a"),
        ((2 * (A % 3)) % 5, "2 * (a % 3)"),
        (te.min(D, A) + te.max(C, 2), "d + 2"),
        (M * A + B < N * M, "True"),
        (2 * A == 2 * B + 1, "False"),
        ((A >= 1) & (A >= 3), "a >= 3"),
    ],
    ids=repr,
)
def test_what_simplifies(expr, expected):
    assert repr(simplify(expr.node)) == expected


def test_arithmetic_that_may_wrap_around_is_left_alone():
    p = te.placeholder((3,), "int64")
    values = [2**62, -(2**63), 2**63 - 1]
    bodies = (
        lambda v: v * 4 // 4,
        lambda v: v + 1 > v,
        lambda v: (v * 3 + 1) % 3,
        lambda v: abs(v) < 0,
    )
    for body in bodies:
        y = te.compute((3,), lambda i, body=body: body(p[i]))
        assert te.evaluate(y, {p: values}).tolist() == body(np.array(values)).tolist()
