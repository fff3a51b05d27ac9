"""Elements, indices, shapes and whole-tensor arithmetic, against NumPy."""

import math
import operator

import numpy as np
import pytest

import te
from te.ir.graph import checks_of
from tests.te.helpers import assert_equal, computed, constants, value_of

FLOATS = np.array([0, -0.0, 0.3, -0.5, 0.5, 1, 1.5, 2.5, -2.5, 7, 800, np.inf, -np.inf, np.nan])
INTEGERS = np.array([0, 1, -1, 2, -3, 7, 63, 100, 2**62, -(2**63)])
SAME_NAME = "exp expm1 log log2 log1p sqrt sin cos tan asin acos atan sinh cosh tanh abs sign"
SAME_NAME += " exp2 log10 asinh acosh atanh floor ceil trunc round isnan isinf isfinite"
MEANINGS = {name: getattr(np, name) for name in SAME_NAME.split()}
MEANINGS |= {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "stop_gradient": lambda x: x,
}
ARITHMETIC = [getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod")]
COMPARISONS = [getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")]
BITS = [getattr(operator, name) for name in ("and_", "or_", "xor", "lshift", "rshift")]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def table(function, values):
    (x,) = constants(values)
    return computed(x.shape * 2, lambda i, j: function(x[i], x[j]))


@pytest.mark.parametrize("name", MEANINGS)
def test_function_of_elements_tensors_and_numbers(name):
    function, expected = getattr(te, name), MEANINGS[name](FLOATS)
    (x,) = constants(FLOATS)
    folded = [computed((), lambda v=v: function(te.const(v, "float64"))) for v in FLOATS]
    for actual in (computed(x.shape, lambda i: function(x[i])), value_of(function(x)), folded):
        np.testing.assert_allclose(actual, expected, 1e-15, strict=True)


@pytest.mark.parametrize(
    ("function", "meaning"),
    [
        *((op, op) for op in (*ARITHMETIC, *COMPARISONS, operator.truediv, operator.pow)),
        (te.max, np.maximum),
        (te.min, np.minimum),
        (te.power, np.power),
        (te.atan2, np.atan2),
        (te.logaddexp, np.logaddexp),
    ],
)
def test_pairs_of_floats(function, meaning):
    assert_equal(table(function, FLOATS), meaning(*np.meshgrid(FLOATS, FLOATS, indexing="ij")))


@pytest.mark.parametrize("function", [*ARITHMETIC, *COMPARISONS, *BITS])
def test_pairs_of_integers(function):
    assert_equal(table(function, INTEGERS), function(INTEGERS[:, None], INTEGERS))


@pytest.mark.parametrize("function", [*ARITHMETIC, *COMPARISONS, operator.pow])
def test_a_number_on_either_side(function):
    values = np.array([-2.0, 0.5, 3])
    (x,) = constants(values)
    for number in (3, np.float32(3), np.array(3.0)):
        assert_equal(computed((3,), lambda i, c=number: function(x[i], c)), function(values, 3))
        assert_equal(computed((3,), lambda i, c=number: function(c, x[i])), function(3, values))


def test_indices_divide_as_in_python():
    quotients, remainders = computed((9,), lambda i: divmod(i - 4, -3))
    assert list(zip(quotients, remainders, strict=True)) == [divmod(i - 4, -3) for i in range(9)]
    assert_equal(computed((3,), lambda i: i / 2), [0, 0.5, 1])


def test_each_condition_guards_the_reads_after_it():
    (x,) = constants([5, -1])
    assert_equal(computed((3,), lambda i: te.all(i < 2, x[i] > 0)), [True, False, False])
    assert_equal(computed((3,), lambda i: te.any(i >= 2, x[i] > 0)), [True, False, True])
    assert_equal(computed((3,), lambda i: te.if_then_else(~(i < 2), 0, x[i])), [5, -1, 0])
    assert computed((), lambda: te.all() & ~te.any())


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_a_guard_on_an_index_of_any_width_takes_the_place_of_its_check(dtype):
    x, ids = te.const(np.array([5, 6, 7])), te.const(np.array([2, -1, 0, 3]).astype(dtype))

    def read(most):
        return te.compute(
            (4,), lambda i: te.if_then_else((ids[i] >= 0) & (ids[i] <= most), x[ids[i]], 0)
        )

    assert not checks_of([read(2)])
    assert_equal(value_of(read(2)), [7, 0, 5, 0])
    with pytest.raises(IndexError):
        value_of(read(3))


def test_the_forms_of_fn():
    x = te.const(np.arange(6).reshape(2, 3))
    assert_equal(computed((2, 3), lambda *index: x[index]), value_of(x))
    assert_equal(computed((2, 3), lambda i, *rest: x(i, *rest)), value_of(x))
    assert_equal(computed(2, lambda i, scale=3: i * scale), [0, 3])
    assert_equal(computed((2, 3), x), value_of(x))
    as_in_tvm = te.compute((2,), fcompute=lambda i: x[i, 0], tag="elemwise", attrs={"a": 1})
    assert_equal(value_of(as_in_tvm), [0, 3])
    first, second = te.compute((2,), lambda i: (x[i, 1], x[i, 1] > 1), "pair")
    assert (first.name, first.dtype, second.name, second.dtype) == (
        "pair0",
        "int64",
        "pair1",
        "bool",
    )


def test_rank_zero_and_size_zero_are_ordinary():
    s, x, empty = constants(2.0, [1.0, 2.0], np.zeros((0, 3)))
    assert_equal(computed((2,), lambda i: s * x[i] + te.exp(s - 2)), [3, 5], "float64")
    assert_equal(value_of(empty + s), np.zeros((0, 3)))
    for condition in (lambda: s == 2, lambda: 2 == s, lambda: ~(s != 2), lambda: s == x[1]):  # noqa: SIM300
        assert computed((), condition)


def test_shapes():
    n = te.var("n")
    x = te.placeholder((np.int32(3), n - 2 + 2, n - n, (n + 1) // 2), np.dtype(">f8"))
    assert x.shape == (3, te.var("n"), 0, (1 + n) // 2)
    assert x.shape != (4, n, 0, 3)
    assert [type(size) for size in x.shape[::2]] == [int, int]
    assert (x.dtype, x.ndim, te.placeholder(4).shape) == ("float64", 4, (4,))


def test_sizes_are_solved_from_shapes_or_given():
    n, m = te.var("n"), te.var("m")
    x, z = te.placeholder((n + 1,)), te.placeholder((n * m,))
    y = te.compute((m, te.var("k")), lambda i, j: n)
    assert_equal(te.evaluate(y, {x: np.ones(4), z: np.ones(6)}, {"k": 1}), [[3], [3]])
    assert_equal(value_of(y, n=5, m=1, k=2), [[5, 5]])


def test_whole_tensors_broadcast():
    a, b = np.arange(6.0).reshape(2, 1, 3), np.arange(4.0).reshape(4, 1)
    x, y = constants(a, b)
    assert_equal(value_of(-x * y + 1 / (b + y + 1)), -a * b + 1 / (2 * b + 1))
    assert_equal(
        value_of(te.if_then_else(x > y, x, te.max(y, 2, 1))), np.where(a > b, a, b.clip(2))
    )
    assert_equal(value_of((x * y[1, 0]).astype("int8")), a.astype("int8"))


def test_a_constant_is_a_copy():
    array = np.ones(2)
    x = te.const(array)
    array[0] = 5
    assert_equal(value_of(x), np.ones(2))
    assert [te.const(v).dtype for v in ([1.5], [1], [True])] == ["float32", "int64", "bool"]


def test_constants_keep_the_sign_of_zero():
    (x,) = constants([1.0])
    assert_equal(computed((1,), lambda i: x[i] / 0.0 - x[i] / -0.0), [np.inf], "float64")


def test_a_deep_chain():
    (x,) = constants([0.0])

    def chain(i):
        value = x[i]
        for _ in range(5000):
            value = abs(value) + 1
        return value

    y = te.compute((1,), chain)
    assert value_of(y) == 5000
    assert te.pretty(y).count("abs(") == 5000


def test_a_deep_index():
    def chain(i):
        for k in range(400):
            i = (i * 3 + k) % 1001
        return i

    assert_equal(computed((5,), chain), chain(np.arange(5)))


def test_a_diamond():
    (x,) = constants([3.0, 5.0])

    def diamond(value):
        for _ in range(60):
            value = te.if_then_else(value > 0, value + value, value * value) // 2
        return value

    y = te.compute((2,), lambda i: diamond(x[diamond(i)]))
    assert_equal(value_of(y), [3, 5], "float64")
    assert_equal(value_of(diamond(x)), [3, 5], "float64")
    assert len(te.pretty(y)) < 20_000
