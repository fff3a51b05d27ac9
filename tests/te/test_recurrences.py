"""`scan` and `iterate`, against Python loops."""

import numpy as np
import pytest

import te
from tests.te.helpers import assert_equal, constants, value_of

DATA = np.arange(12).reshape(3, 4) ** 2 % 7
(X,) = constants(DATA)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("reverse", [False, True])
def test_running_sum(axis, reverse):
    def step(out, *index):
        before = list(index)
        before[axis] += 1 if reverse else -1
        return out[before] + X[index]

    flip = (lambda a: np.flip(a, axis)) if reverse else np.asarray
    y = te.scan(X.shape, step, axis=axis, reverse=reverse)
    assert_equal(value_of(y), flip(flip(DATA).cumsum(axis)))


def test_every_read_before_the_first_step_gives_init():
    y = te.scan((te.var("n"),), lambda out, i: out[i - 1] + out[i - 2], init=1)
    assert_equal(value_of(y, n=5), [2, 3, 5, 8, 13])
    assert_equal(value_of(y, n=0), [], "int64")
    y = te.scan((3, 2), lambda out, t, j: out[t - 2, 1 - j] + 10, init=te.const([1, 2]))
    assert_equal(value_of(y), [[12, 11], [12, 11], [21, 22]])


def test_any_provably_earlier_step():
    (lag,) = constants([5, 0, 1, 2, 1])

    def everything_before(out, i):
        k = te.reduce_axis((0, i))
        return 1 + te.sum(out[k], axis=k)

    steps = {
        everything_before: [1, 2, 4, 8, 16],
        lambda out, i: te.if_then_else(i > 0, out[i // 2] + 1, 0): [0, 1, 2, 2, 3],
        lambda out, i: out[i - te.max(lag[i], 1)] + 1: [1, 2, 3, 3, 4],
    }
    for step, expected in steps.items():
        assert_equal(value_of(te.scan((5,), step, init=0)), expected)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        *((dtype, {}, dtype) for dtype in ("float16", "float32", "float64", "int8", "int64")),
        ("bool", {}, "int64"),
        ("int16", {"init": 0.5}, "float32"),
        ("int32", {"init": 1e30}, "float64"),
        ("float64", {"init": 1e30}, "float64"),
        ("float16", {"dtype": "float64"}, "float64"),
        ("float32", {"init": te.placeholder((), "float64")}, "float64"),
    ],
)
def test_dtype_is_that_of_the_values_combined(values, options, expected):
    x = te.placeholder((3,), values)
    assert te.scan((3,), lambda out, i: out[i - 1] + x[i], **options).dtype == expected


@pytest.mark.parametrize("reverse", [False, True])
def test_iterate_with_several_states(reverse):
    k = te.reduce_axis((0, 4))

    def body(t, a, total):
        rolled = te.scatter((4,), (4,), lambda i: (((i + t) % 4,), a[i] + X[t, i]))
        running = te.scan((4,), lambda out, i: out[i - 1] + rolled[i])
        return running % 11, total + te.sum(a[k], axis=k)

    a, total, expected = np.arange(4), 0, {}
    for t in (2, 1, 0) if reverse else (0, 1, 2):
        expected[t] = a, total = np.roll(a + DATA[t], t).cumsum() % 11, total + a.sum()
    histories = value_of(te.iterate(3, body, [np.arange(4), 0], reverse))
    for position, history in enumerate(histories):
        assert_equal(history, [expected[t][position] for t in range(3)])


def test_states_may_be_swapped_kept_or_replaced():
    a, b, c, d = constants(1, 2, 3, 4)
    histories = te.iterate(3, lambda t, u, v, w, z: (v, u, w, a), [a, b, c, d])
    assert_equal(value_of(histories), [[2, 1, 2], [1, 2, 1], [3, 3, 3], [1, 1, 1]])


def test_nested_iterates():
    y = te.iterate(3, lambda t, a: te.iterate(2, lambda s, b: 2 * b + s + t, a)[1], 0)
    assert_equal(value_of(y), [1, 8, 39])


def test_with_no_steps_nothing_is_read():
    n = te.var("n")
    x = te.placeholder((n,))
    y = te.iterate(n, lambda t, a: a + x[0] + te.compute((), lambda: x[t - t]), 0.0)
    assert_equal(te.evaluate(y, {x: []}), [], "float32")
    assert_equal(te.evaluate(y, {x: [1, 5]}), [2.0, 4.0])


def test_an_index_is_checked_at_each_step_even_if_its_value_is_not_needed():
    x, p = te.placeholder((2,), "int64"), te.placeholder((2,), "int64")
    y = te.iterate(2, lambda t, a: a + te.compute((), lambda: 1 + x[p[t]] - x[p[t]]), 0)
    assert_equal(te.evaluate(y, {x: [1, 1], p: [0, 1]}), [1, 2])
    with pytest.raises(IndexError, match="reaches 2 at t=1"):
        te.evaluate(y, {x: [1, 1], p: [0, 2]})


def test_a_scan_over_two_axes_gives_an_edit_distance():
    a, b = te.placeholder((6,), "int64"), te.placeholder((7,), "int64")

    def cell(d, i, j):
        swap = d[i - 1, j - 1] + te.if_then_else(a[te.max(i - 1, 0)] == b[te.max(j - 1, 0)], 0, 1)
        best = te.min(swap, te.min(d[i - 1, j], d[i, j - 1]) + 1)
        return te.if_then_else(i + j == 0, 0, best)

    table = te.scan((7, 8), cell, init=99, axis=(0, 1))
    words = {a: [*map(ord, "kitten")], b: [*map(ord, "sitting")]}
    assert te.evaluate(table, words)[:, -1].tolist() == [7, 7, 6, 5, 4, 4, 3]


def test_each_axis_of_a_scan_has_its_own_direction():
    paths = te.scan(
        (2, 3), lambda p, i, j: p[i - 1, j] + p[i, j + 1], 1, axis=(0, 1), reverse=(False, True)
    )
    assert te.evaluate(paths, {}).tolist() == [[4, 3, 2], [10, 6, 3]]
    with pytest.raises(ValueError, match="only earlier steps along axis 1"):
        te.scan((2, 3), lambda p, i, j: p[i, j + 1], axis=(0, 1))


def test_a_scan_carries_a_tuple_of_states():
    x = te.placeholder((4,), "float64")

    def step(states, t):
        peak, place = states
        return te.max(peak[t - 1], x[t]), te.if_then_else(x[t] > peak[t - 1], t, place[t - 1])

    peak, place = te.scan((4,), step, init=(-np.inf, 0))
    assert (peak.dtype, place.dtype) == ("float64", "int64")
    found = te.evaluate([peak, place], {x: [1, 3, 2, 4]})
    assert [part.tolist() for part in found] == [[1, 3, 3, 4], [0, 1, 1, 3]]


@pytest.mark.parametrize(
    "body",
    [
        lambda t, s: {"q": s["q"] + s["p"], "p": s["p"] * 2},
        lambda t, q, p: {"p": p * 2, "q": q + p},
    ],
)
def test_iterate_takes_a_dict_of_states(body):
    x = te.placeholder((), "float64")
    histories = te.iterate(3, body, {"p": x, "q": 0})
    assert (list(histories), histories["q"].dtype) == (["p", "q"], "float64")
    assert te.evaluate(histories["q"], {x: 0.1}).tolist() == [0.1, 0.1 + 0.2, 0.1 + 0.2 + 0.4]
