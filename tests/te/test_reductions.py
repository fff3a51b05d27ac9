"""Reductions of every kind, and scatters."""

import numpy as np
import pytest

import te
from te.ir.graph import stages_of
from tests.te.helpers import assert_equal, computed, constants, value_of

DATA = np.random.default_rng(0).normal(size=(3, 4))
(X,) = constants(DATA)
J, K = te.reduce_axis((0, 3), "j"), te.reduce_axis((0, 4), "k")
product = te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype))
REDUCERS = [
    (te.sum, np.add, 0),
    (te.prod, np.multiply, 1),
    (te.max, np.maximum, -np.inf),
    (te.min, np.minimum, np.inf),
    (te.logsumexp, np.logaddexp, -np.inf),
    (product, np.multiply, 1),
]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, np.asarray(expected), 1e-13, strict=True)


@pytest.mark.parametrize(("reducer", "ufunc", "identity"), REDUCERS)
class TestReducer:
    def test_over_one_axis_or_several(self, reducer, ufunc, identity):
        assert_close(computed((3,), lambda i: reducer(X[i, K], axis=K)), ufunc.reduce(DATA, 1))
        assert_close(computed((), lambda: reducer(X[J, K], axis=[K, J])), ufunc.reduce(DATA, None))
        assert_close(computed((), lambda: reducer(X[0, 0], axis=[])), DATA[0, 0])

    def test_where_and_init(self, reducer, ufunc, identity):
        actual = computed((3,), lambda i: reducer(X[i, K], axis=K, where=X[i, K] > 0, init=X[i, 0]))
        rows = [ufunc.reduce(row, where=row > 0, initial=row[0]) for row in DATA]
        assert_close(actual, rows)

    def test_bounds_from_indices_and_from_data(self, reducer, ufunc, identity):
        (ends,) = constants([1, 4, 2, 2], dtype="int32")

        def triangle(i):
            k = te.reduce_axis((1, i + 1))
            return reducer(X[i, k], axis=k)

        def ragged(i):
            k = te.reduce_axis((ends[i], ends[i + 1]))
            return reducer(X[i, k], axis=k)

        for body, bounds in (
            (triangle, [(1, 1), (1, 2), (1, 3)]),
            (ragged, [(1, 4), (4, 2), (2, 2)]),
        ):
            rows = (row[lo:hi] for row, (lo, hi) in zip(DATA, bounds, strict=True))
            assert_close(
                computed((3,), body), [ufunc.reduce(row, initial=identity) for row in rows]
            )

    def test_an_axis_whose_bounds_use_another(self, reducer, ufunc, identity):
        k = te.reduce_axis((0, J + 1))
        expected = ufunc.reduce(DATA[np.tril_indices(3)])
        assert_close(computed((), lambda: reducer(X[J, k], axis=[k, J])), expected)

    def test_nan_is_passed_on(self, reducer, ufunc, identity):
        (x,) = constants([1, np.nan, 2])
        assert np.isnan(computed((), lambda: reducer(x[J], axis=J)))


def test_an_axis_is_reusable_even_within_itself():
    def body(i):
        mean = te.sum(X[i, K], axis=K) / 4
        return te.sum((X[i, K] - mean) ** 2, axis=K) + te.max(te.min(X[J, K], axis=J), axis=K)

    assert_close(computed((3,), body), 4 * DATA.var(1) + DATA.min(0).max())


def test_a_reduction_that_ignores_an_index_is_computed_once():
    def softmax(i, j):
        peak = te.max(X[i, K], axis=K)
        return te.exp(X[i, j] - peak) / te.sum(te.exp(X[i, K] - peak), axis=K)

    y = te.compute((3, 4), softmax)
    assert_close(value_of(y), np.exp(DATA) / np.exp(DATA).sum(1, keepdims=True))
    assert (len(stages_of([y])), te.pretty(y).count("max(")) == (3, 1)


def test_integer_and_boolean_results():
    small, mask = constants(np.int8([100, 100, -7]), [True, True, False])
    assert_equal(computed((), lambda: te.sum(small[J], axis=J)), 193)
    assert_equal(computed((), lambda: te.prod(small[J], axis=J)), -70000)
    assert_equal(computed((), lambda: te.sum(mask[J], axis=J)), 2)
    assert_equal(computed((), lambda: te.min(mask[J], axis=J)), False)
    assert_equal(computed((), lambda: te.max(small[J], axis=J, where=J > 5)), -128, "int8")


@pytest.mark.parametrize(
    ("dtype", "limits"),
    [("float16", [-np.inf, np.inf]), ("int8", [-128, 127]), ("bool", [False, True])],
)
def test_the_limits_of_a_dtype(dtype, limits):
    assert_equal(computed((), lambda: (te.min_value(dtype), te.max_value(dtype))), limits, dtype)


def test_logsumexp_does_not_overflow():
    (x,) = constants([[1000, 1000, -np.inf], [np.inf, 0, 0]])
    assert_close(
        computed((2,), lambda i: te.logsumexp(x[i, J], axis=J)), [1000 + np.log(2), np.inf]
    )


@pytest.mark.parametrize(("reducer", "meaning"), [(te.argmax, np.argmax), (te.argmin, np.argmin)])
def test_the_first_best_index(reducer, meaning):
    values = np.array([[1, 3, 3, 1], [2, np.nan, 9, np.nan], [np.inf] * 4])
    (x,) = constants(values)
    tail, nothing = te.reduce_axis((2, 4)), te.reduce_axis((2, 1))
    assert_equal(computed((3,), lambda i: reducer(x[i, K], axis=K)), meaning(values, 1))
    assert_equal(
        computed((3,), lambda i: reducer(x[i, tail], axis=tail)), 2 + meaning(values[:, 2:], 1)
    )
    assert_equal(computed((), lambda: reducer(X[J, K], axis=[J, K])), meaning(DATA))
    assert_equal(computed((), lambda: reducer(x[0, nothing], axis=nothing)), -1)
    assert_equal(computed((), lambda: reducer(x[0, 0], axis=[])), 0)


@pytest.mark.parametrize("identity", [lambda dtype: (-np.inf, -1), lambda a, b: (-np.inf, -1)])
def test_a_reducer_of_tuples(identity):
    best = te.comm_reducer(
        lambda a, b: [te.if_then_else(a[0] >= b[0], u, v) for u, v in zip(a, b, strict=True)],
        identity,
    )
    value, index = computed((3,), lambda i: best((X[i, K], K), axis=K))
    assert_equal(value, DATA.max(1))
    assert_equal(index, DATA.argmax(1))


@pytest.mark.parametrize(
    ("combine", "ufunc", "identity"),
    [("sum", np.add, 0), ("max", np.maximum, -np.inf), ("min", np.minimum, np.inf)],
)
@pytest.mark.parametrize("init", [None, 0.25, np.arange(5.0)])
def test_scatter(combine, ufunc, identity, init):
    places = np.array([3, 0, -9, 3])
    (p,) = constants(places)
    y = te.scatter((5,), (3, 4), lambda i, j: ((p[j],), X[i, j], p[j] >= 0), combine, init)
    expected = np.full(5, identity if init is None else init, "float64")
    ufunc.at(expected, np.tile(places[places >= 0], 3), DATA[:, places >= 0].ravel())
    assert_close(value_of(y), expected)


def test_scatter_dtypes_and_forms():
    assert_equal(value_of(te.scatter(2, 5, lambda i: (i % 2, i > 0))), [2, 2])
    assert_equal(value_of(te.scatter(2, 5, lambda i: (i % 2, 1, None), init=0.0)), [3, 2])
    assert_equal(value_of(te.scatter(2, 5, lambda i: (i % 2, 1), init=0.5)), [3.5, 2.5])
    assert_equal(value_of(te.scatter(2, 5, lambda i: (i % 2, i > 3), "max")), [True, False])
    assert_equal(value_of(te.scatter((), (0,), lambda i: ((), 1.0), "min", 1e30)), 1e30)
