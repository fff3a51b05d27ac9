"""check_grad passes right gradients, kinks included, and fails wrong ones."""

import numpy as np
import pytest

import te
from autodiff import check_grad
from te import ops


def with_gradient(y, x, derivative):
    """y, claiming that its element-wise derivative by x is `derivative(index...)`."""
    return te.custom_gradient(
        y, [x], lambda t, deps, head: [te.compute(x.shape, lambda *i: head[i] * derivative(*i))]
    )


def test_a_network_in_float16_to_third_order():
    x, w = te.placeholder((te.var("n"), 3), "float16"), te.placeholder((3, 2), "float16", "w")
    y = ops.max(te.tanh(x @ w) * 0.3, axis=0)
    check_grad(y, [x, w], in_range=(-1, 1), param_values={"n": 4}, order=3)


def test_the_worst_element_is_named():
    x = te.placeholder((3, 4), name="x")
    y = with_gradient(0.3 * x, x, lambda i, j: 0.3 + 0.01 * (j == 1) + 1.0 * ((i == 2) & (j == 3)))
    with pytest.raises(AssertionError, match=r"by x\[2, 3\] is -?[\d.]+, but finite differences"):
        check_grad(y, x)


def test_one_wrong_element_in_a_million_is_found_among_kinks():
    x, wrong = te.placeholder((10**6,), name="x"), te.placeholder((), name="wrong")
    y = with_gradient(abs(x), x, lambda i: te.sign(x[i]) * (1 + wrong * (i == 765_432)))
    check_grad(y, x, args=[wrong], in_range={wrong: 0.0})
    with pytest.raises(AssertionError, match=r"x\[765432\]"):
        check_grad(y, x, args=[wrong], in_range={wrong: 0.1})


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e8)])
@pytest.mark.parametrize("factor", [0.0, 1.01, np.nan])
def test_no_scale_hides_an_error(scale, offset, factor):
    x = te.placeholder((4,), "float64")
    a, b, c = (te.placeholder((), "float64") for _ in range(3))
    y = with_gradient(a * te.sin(x) + b, x, lambda i: a * te.cos(x[i]) * c)
    check_grad(y, x, [a, b, c], {a: scale, b: offset, c: 1})
    with pytest.raises(AssertionError, match="finite differences give"):
        check_grad(y, x, [a, b, c], {a: scale, b: offset, c: factor})


def test_inputs_on_and_near_kinks_and_jumps():
    x = te.placeholder((8,))
    values = np.array([0, 0, 1, 1, 1, 1e-6, -1e-7, 0.99999])
    outputs = [ops.relu(x), abs(x), te.floor(x) * x, te.sign(x), ops.max(x), ops.clip(x, 0, 1)]
    check_grad(outputs, x, in_range={x: values})


def test_a_kink_does_not_excuse_a_slope_outside_both_sides():
    x = te.placeholder((2,))
    for y in (abs(x), te.floor(x)):
        with pytest.raises(AssertionError, match="finite differences"):
            check_grad(with_gradient(y, x, lambda i: 1.5), x, in_range={x: np.zeros(2)})


def test_gradients_that_are_zero_but_for_rounding():
    x, unused = te.placeholder((3, 5)), te.placeholder((2,))
    outputs = [ops.sum(ops.layer_norm(x), axis=1), ops.argmax(x), ops.flatnonzero(x)]
    check_grad(outputs, [x, unused])
    bias = te.placeholder((5,))
    check_grad(ops.batch_norm(x + bias), [x, bias], order=2)


def test_an_error_at_second_order_only():
    x = te.placeholder((3,))
    y = with_gradient(te.sin(x), x, lambda i: te.stop_gradient(te.cos(x[i])))
    with pytest.raises(AssertionError, match="At order 2"):
        check_grad(y, x, order=2)


def test_indices_are_drawn_in_range():
    x, at = te.placeholder((5,)), te.placeholder((40,), "int8", "at")
    y = te.compute((40,), lambda i: x[2 * at[i] + 1] ** 2)
    check_grad(y, x, args=at)
    with pytest.raises(IndexError, match="reaches 7"):
        check_grad(y, x, args=at, in_range={at: np.full(40, 3)})


def test_infinite_constants_and_empty_inputs():
    x, empty = te.placeholder((4,)), te.placeholder((0,))
    y = te.compute((4,), lambda i: te.if_then_else(i < 2, x[i] ** 2, -np.inf))
    check_grad([y, empty * 2], [x, empty])


def test_inputs_outside_the_domain_are_not_a_pass():
    x = te.placeholder((9,))
    with pytest.raises(AssertionError, match=r"log\[\d\] is NaN.*in_range"):
        check_grad(te.log(x), x)
    check_grad(te.log(x), x, in_range={x: [1e-3, 10]})


def test_perf_allows_half_as_much_again():
    x = te.placeholder((10, 9))
    for perf in ((60, 60, 60), False):
        check_grad(te.exp(x), x, perf=perf)
    with pytest.raises(AssertionError, match=r"90 multiplications, over 1\.5 times 59"):
        check_grad(te.exp(x), x, perf=(1000, 59, 1000))


def test_mistakes():
    x, w = te.placeholder((2,), name="x"), te.placeholder((2,), name="w")
    y = x * w
    for message, arguments in {
        r"pass args=\[w\]": {"inputs": x},
        "y is computed": {"inputs": [x, w, y]},
        "order of 1 or more": {"order": 0},
        "not in inputs or args": {"in_range": {"x": (0, 1)}},
        r"range of x must be a finite \(low, high\)": {"in_range": (1, 0)},
        r"x has shape \(2,\), but got an array of shape \(3,\)": {"in_range": {x: np.ones(3)}},
        "perf must be": {"perf": (1, 2)},
    }.items():
        with pytest.raises(ValueError, match=message):
            check_grad(y, **{"inputs": [x, w], **arguments})
    counts = te.placeholder((2,), "int32", "counts")
    with pytest.raises(TypeError, match="counts is int32"):
        check_grad(counts * 2.0, counts)
