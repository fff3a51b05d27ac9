"""Sizes and floats that change are left open, wherever that gives the same results."""

import math
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import te
from autodiff import custom_op
from te import ops

pytestmark = pytest.mark.usefixtures("interpreted")
RATES = (0.9, 0.1, 0.3, 2.0, 1e-3, -0.7)


def ramp(*shape, dtype="float64"):
    return np.arange(1, 1 + math.prod(shape)).reshape(shape).astype(dtype)


def assert_as_if_new(op, *args):
    """A first call has every size and float fixed."""
    assert_array_equal(op(*args), custom_op(op.function)(*args), strict=True)


QUESTIONS = {
    "parity": lambda n: 2 if n % 2 == 0 else 3,
    "order": lambda n: 2 if 1 < n <= 4 else 3,
    "truth": lambda n: 2 if n else 3,
    "both": lambda n: 2 if (n > 2) & (n != 5) else 3,
    "fraction": lambda n: 2 if n / 2 > 1.7 else 3,
    "min": lambda n: min(n, 3),
    "tuple": lambda n: 2 if n in (2, 5) else 3,
    "set": lambda n: 2 if n in {2, 5} else 3,
    "dict": lambda n: {4: 2}.get(n, 3),
    "range": lambda n: sum(range(n)),
    "int": lambda n: int(n) + 1,
    "math": lambda n: math.sqrt(n),
}


@pytest.mark.parametrize("symbolic", [{"x": 0}, None])
@pytest.mark.parametrize("name", QUESTIONS)
def test_python_gets_the_answer_of_each_call(name, symbolic):
    ask = QUESTIONS[name]
    op = custom_op(lambda x: x * ask(x.shape[0]), symbolic=symbolic)
    for n in (3, 4, 0, 5, 1, 2, 6):
        assert_array_equal(op(ramp(n)), ramp(n) * ask(n))


def test_a_branch_costs_a_kernel_for_each_side(builds):
    op = custom_op(lambda x, w: x * w if x.shape == w.shape else -x, symbolic={"x": 0, "w": 0})
    for n, m in ((2, 2), (2, 3), (5, 5), (1, 1), (1, 4), (0, 0)):
        assert_array_equal(op(ramp(n), ramp(m)), ramp(n) ** 2 if n == m else -ramp(n))
    assert len(builds) == 2


def test_a_rule_may_branch_on_a_size():
    def rule(t, deps, head):
        return head * (2 if t.shape[0] % 2 else 3)

    op = custom_op(lambda x: te.custom_gradient(x * 1, [x], rule), symbolic={"x": 0})
    assert [op.vjp(ramp(n))[1](1)[0][0] for n in (1, 2, 3, 4)] == [2, 3, 2, 3]


def test_a_size_that_changes_is_opened_and_one_that_is_counted_is_not(builds):
    op = custom_op(lambda x: sum(ops.take(x, k, axis=1) for k in range(x.shape[1])))
    for shape in ((2, 3), (4, 3), (5, 3), (1, 3), (0, 3), (6, 2), (7, 2), (2, 2)):
        assert_array_equal(op(ramp(*shape)), ramp(*shape).sum(1))
    assert len(builds) == 3


@pytest.mark.parametrize("symbolic", [{"a": (0, 1), "b": (0, 1)}, None])
def test_sizes_that_happen_to_be_equal_compile_nothing(builds, symbolic):
    op = custom_op(lambda a, b: a @ b + 1, symbolic=symbolic)
    for n, k, m in ((2, 2, 2), (3, 3, 3), (2, 3, 4), (4, 4, 2), (1, 1, 1), (0, 2, 1)):
        assert_array_equal(op(ramp(n, k), ramp(k, m)), ramp(n, k) @ ramp(k, m) + 1)
    assert len(builds) == (1 if symbolic else 2)


def test_axes_that_are_read_together_need_no_check(builds):
    op = custom_op(
        lambda a, b: te.compute(a.shape, lambda i: a[i] * b[i]), symbolic={"a": 0, "b": 0}
    )
    assert_array_equal(op(ramp(3), ramp(3)), ramp(3) ** 2)
    assert not any(tensor.checks for tensor in builds[0].outputs)
    assert_array_equal(op(ramp(3), ramp(4)), ramp(3) ** 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a + b,
        lambda a, b: ops.squeeze(a),
        lambda a, b: ops.reshape(ops.softmax(ops.squeeze(a), 0), a.shape),
        lambda a, b: ops.broadcast_to(a, b.shape),
        lambda a, b: a.astype("int8") * a.shape[0],
    ],
)
def test_an_open_size_changes_no_result(function):
    op = custom_op(function)
    for n, m in ((2, 2), (3, 3), (1, 1), (1, 4), (4, 4), (1, 5)):
        assert_as_if_new(op, ramp(n, 2), ramp(m, 2))


def test_an_open_size_hides_no_error():
    op = custom_op(lambda x: ops.sum(ops.max_pool2d(x, 3)))
    assert [op(ramp(1, 1, n, 3)) for n in (3, 6, 9)] == [9, 27, 54]
    with pytest.raises(ValueError):
        op(ramp(1, 1, 2, 3))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, r: x * (1 - r) ** 2 + r,
        lambda x, r: ops.sum(x) / r,
        lambda x, r: te.compute(x.shape, lambda i: te.max(r * x[i], r)),
        lambda x, r: ops.leaky_relu(x - 2, r),
    ],
)
def test_a_float_that_changes_runs_one_kernel(builds, function, dtype):
    op, x = custom_op(function), ramp(3, dtype=dtype)
    results = [op(x, rate) for rate in RATES]
    assert len(builds) == 2
    for y, rate in zip(results, RATES, strict=True):
        assert_array_equal(y, custom_op(function)(x, rate), strict=True)


def swallowing(x, rate):
    try:
        return x * math.exp(rate)
    except TypeError:
        return x


@pytest.mark.parametrize(
    "function",
    [
        swallowing,
        lambda x, r: x * r if r > 0.2 else -x,
        lambda x, r: x * np.cos(r),
        lambda x, r: x * {0.3: 5}.get(r, 1),
        lambda x, r: x * r if isinstance(r, float) else x,
        lambda x, r: x * r if type(r) is float else x,
        lambda x, r: x * len(f"{r}"),
        lambda x, r: x * round(r),
        lambda x, r: x * [r, 1, r],
        lambda x, r: x * (np.ones(3) * r),
        lambda x, r: (x * 0.1).astype("float16") == r,
        lambda x, r: ops.dropout(x, abs(r) / 2, seed=1),
    ],
)
def test_a_float_whose_value_is_used_changes_no_result(function):
    op = custom_op(function)
    for rate in RATES:
        assert_as_if_new(op, ramp(3), rate)


def test_python_still_divides_by_zero():
    op = custom_op(lambda x, rate: x * (1 / rate))
    assert [op(ramp(1), rate).item() for rate in (1.0, 2.0, 4.0)] == [1, 0.5, 0.25]
    with pytest.raises(ZeroDivisionError):
        op(ramp(1), 0.0)


def test_captured_floats_are_opened_beside_one_that_cannot_be(builds, traces):
    options, shift = types.SimpleNamespace(), 0.0
    op = custom_op(lambda x: x * options.rate + shift + math.exp(options.level))
    for options.level in (0.0, 1.0):
        for options.rate, shift in zip(RATES, np.cos(RATES), strict=True):
            before = len(traces)
            assert_allclose(op(ramp(2)), ramp(2) * options.rate + shift + math.exp(options.level))
    assert len(builds) == 3 and len(traces) == before


def test_numpy_scalars_and_lists_take_the_precision_that_they_meet():
    op, half = custom_op(lambda x, by: x * by), np.float16([2**-14, 2**-12])
    assert_array_equal(op(half, np.float64(2**17)), np.float16([8, 32]), strict=True)
    for x in (ramp(2), ramp(2, dtype="float32")):
        for by in ([0.1, 0.7], [0.3, 0.9]):
            assert_array_equal(op(x, by), x * np.array(by, x.dtype), strict=True)
