"""Subscripts, methods and NumPy's functions mean on a tensor what they mean on an array."""

import random

import numpy as np
import pytest
from numpy import s_
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import te
from te import ops

A = np.arange(60.0).reshape(3, 4, 5) / 7 - 4
n, m = te.var("n"), te.var("m")
FIXED, OPEN = te.placeholder(A.shape, "float64", "a"), te.placeholder((n, m, 5), "float64", "a")
ROWS, COLUMNS = np.array([[2], [-3]]), np.array([1, -1, 1])
KEYS = [
    *(s_[1], s_[-1, -2], s_[:, :3], s_[..., ::-2], s_[None, 1:, None, -1], s_[...], s_[()]),
    *(s_[5:], s_[-9:9], s_[2:1], s_[:, -1:0:-1, 4], s_[0, 1, 2, None], s_[0, 1, 2, ...]),
    *(s_[ROWS], s_[:, [0, -1]], s_[ROWS, COLUMNS], s_[ROWS, :, COLUMNS], s_[0, :, COLUMNS]),
    *(s_[:, ROWS, 0], s_[:, ROWS, None, COLUMNS], s_[:, 0, ..., COLUMNS], s_[[], ...]),
]


def random_key(seed):
    draw = random.Random(seed)

    def item():
        ends = (draw.choice([None, *range(-6, 7)]) for _ in range(2))
        return draw.choice([slice(*ends, draw.choice([None, 1, 2, -1, -3])), draw.randint(-3, 2)])

    key = [item() for _ in range(draw.randint(1, 3))]
    key.insert(draw.randint(0, len(key)), draw.choice([None, ...]))
    return tuple(key)


@pytest.mark.parametrize("a", [FIXED, OPEN], ids=["fixed", "open"])
@pytest.mark.parametrize("key", [*KEYS, *map(random_key, range(25))], ids=str)
def test_subscript_and_its_gradient(a, key):
    part, expected = a[key], np.zeros(A.shape)
    (gradient,) = autodiff.differentiate(part, a, ops.ones_like(part))
    np.add.at(expected, key, 1)
    values = te.evaluate([part, gradient], {a: A})
    assert_array_equal(values[0], A[key], strict=True)
    assert_array_equal(values[1], expected)


def test_symbolic_positions():
    parts = [OPEN[n - 1, -n:], OPEN[-n, : 1 - n - 1], OPEN[:, n // 2 :: -1]]
    for actual, expected in zip(
        te.evaluate(parts, {OPEN: A}), [A[2, -3:], A[0, :-3], A[:, 1::-1]], strict=True
    ):
        assert_array_equal(actual, expected, strict=True)


def test_an_op_slices_open_sizes_as_it_does_fixed_ones():
    def function(x):
        return x[: x.shape[0] - 4], x[-3:], x[:3]

    op = autodiff.custom_op(function, symbolic={"x": 0})
    for x in map(np.arange, (9, 3, 2, 7)):
        assert [*map(list, op(x))] == [*map(list, function(x))]


def test_a_full_index_is_an_element_and_a_slice_is_a_plain_read():
    assert isinstance(FIXED[0, 0, 0], te.Expr)
    assert te.pretty(OPEN[1:, 0, ::2]).endswith("= a[i + 1, 0, 2 * j]")
    assert OPEN[1:].shape == OPEN[:-1].shape


@pytest.mark.parametrize(
    "function",
    [
        *(lambda a: a.T, lambda a: a.mT @ a, lambda a: A[0].T @ a, lambda a: a[0].dot(A[0, 0])),
        *(lambda a: a.sum(), lambda a: a.sum((0, -1), keepdims=True), lambda a: a.mean(1)),
        *(lambda a: a.max(axis=-1), lambda a: a.min(), lambda a: a.var(0), lambda a: a.std(ddof=1)),
        *(
            lambda a: a.reshape(-1, 10),
            lambda a: a.reshape((a.size,)),
            lambda a: a.flatten() / len(a),
        ),
        *(lambda a: a.transpose(), lambda a: a.transpose(1, 0, 2), lambda a: a.swapaxes(0, -1)),
        *(lambda a: a.transpose([2, 0, 1]), lambda a: a.argmax(1), lambda a: a.clip(0, 1)),
        *(np.exp, np.arcsinh, np.square, np.isfinite, np.mean, np.var, lambda a: np.maximum(a, 0)),
        *(lambda a: np.where(a > 0, a, A), lambda a: np.concatenate([a, A], 1), lambda a: a < A),
        *(lambda a: np.float64(2) ** a, lambda a: A - a, lambda a: np.greater(A / 2, a)),
    ],
)
def test_methods_and_numpy_functions(function):
    assert_allclose(te.evaluate(function(FIXED), {FIXED: A}), function(A), 1e-13, strict=True)


@pytest.mark.parametrize(
    "body",
    [
        lambda a, i, j: a[i][j][2] + np.exp(a[i, j, 0]),
        lambda a, i, j: ((a[i, 0] - a[0, j]) ** 2).sum(),
        lambda a, i, j: a[i, j] @ A[0, 0] + (a[i].T * a[i, j, 1]).max(),
        lambda a, i, j: a[0, j, i : i + 3].mean() + a[i, :, -1][j],
        lambda a, i, j: (a[i, j] > a[0, j]).sum() + (a[i, j] == a[0, j])[0] * 0.5,
    ],
)
def test_parts_of_a_tensor_in_a_body(body):
    y = te.compute((3, 4), lambda i, j: body(FIXED, i, j))
    expected = [[body(A, i, j) for j in range(4)] for i in range(3)]
    assert_allclose(te.evaluate(y, {FIXED: A}), expected, 1e-13)


def test_rows_in_a_scan_and_in_a_loop():
    a = FIXED[0]
    by_scan = te.scan(a.shape, lambda out, t, j: out[t - 1].mean() + a[t][j])
    by_loop = te.iterate(4, lambda t, state: state.mean() + a[t], np.zeros(5))
    expected = A[0] + np.cumsum([0, *A[0, :3].mean(1)])[:, None]
    assert_allclose(te.evaluate([by_scan, by_loop], {FIXED: A}), [expected] * 2, 1e-13)


@pytest.mark.parametrize(
    "function",
    [ops.relu, ops.gelu, ops.erfc, lambda v: ops.clip(v, 0, 1), lambda v: ops.where(v > 0, 2, v)],
)
def test_an_element_wise_operator_takes_elements(function):
    def body(*index):
        value = function(FIXED[index])
        assert isinstance(value, te.Expr)
        return value

    assert_array_equal(*te.evaluate([te.compute(A.shape, body), function(FIXED)], {FIXED: A}))


def y(body):
    return te.evaluate(te.compute((3,), body, "y"), {FIXED: A})


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: FIXED[3], IndexError, "a has shape (3, 4, 5), so axis 0 has no position 3"),
        (lambda: FIXED[:, -5], IndexError, "axis 1 has no position -5"),
        (lambda: FIXED[0, 0, 0, :], IndexError, "takes at most 3 indices, but got 4"),
        (lambda: FIXED[..., 0, ...], IndexError, "only one `...`"),
        (lambda: FIXED[[0, 1]], IndexError, "write a[[0, 1], ...]"),
        (lambda: FIXED[::0], ValueError, "cannot be 0"),
        (lambda: FIXED[:1.5], TypeError, "A bound of a slice must be an integer"),
        (lambda: FIXED[FIXED > 0], TypeError, "te.if_then_else(mask, a, 0)"),
        (lambda: FIXED.__setitem__(0, 1), TypeError, "cannot be changed"),
        (lambda: FIXED.transpose(1, 2), ValueError, "write .swapaxes(1, 2)"),
        (lambda: FIXED.unsqueeze(0), AttributeError, "a is a te tensor, not one of PyTorch"),
        (lambda: FIXED.softmax(0), AttributeError, "Write te.ops.softmax(x)"),
        (lambda: np.linalg.eig(FIXED), TypeError, "np.linalg.eig needs values"),
        (lambda: A.copy().__iadd__(FIXED), TypeError, "Write y = y + x"),
        (lambda: np.ma.masked_less(A, 0) * FIXED, TypeError, "no masked arrays"),
        (lambda: y(lambda i: A[i, 0, 0]), TypeError, "te.const(array)[i]"),
        (lambda: y(lambda i: FIXED[i]), TypeError, "a_slice is a whole tensor of shape (4, 5)"),
        (lambda: y(lambda i: FIXED[0, 0, :i].sum()), ValueError, "te.reduce_axis((0, i))"),
        (lambda: y(lambda i: ops.sort(FIXED[i, 0])[0]), ValueError, "to the whole tensor first"),
        (lambda: y(lambda i: FIXED[i - 1][0][0]), IndexError, "reaches -1"),
        (lambda: y(lambda i: FIXED[i, 0, :2][i]), IndexError, "y reads a["),
        (lambda: te.evaluate(OPEN[-4], {OPEN: A}), IndexError, "reaches -1"),
    ],
)
def test_mistake(mistake, kind, message):
    with pytest.raises(kind) as caught:
        mistake()
    assert message in str(caught.value)
