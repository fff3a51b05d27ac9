"""Rewrites that would be wrong if a pass were a little less careful."""

import numpy as np
import pytest

import te
from te import ops
from tests.lowering.harness import EAGER, PLAIN, Call, call_on_normals, kernel_for, with_gradients
from tests.lowering.operators import over


def test_a_maximum_finds_its_element_again_where_one_copy_is_unrolled():
    """Unrolling makes the weights constant. Were NumPy to fold them, they would round otherwise."""
    x = te.placeholder((40, 9), "float64", "x")
    (k,) = over(9)
    y = te.compute((40,), lambda i: te.max(x[i, k] * te.tanh(0.7 + 0.13 * k) ** 1.7, axis=k), "y")
    call_on_normals(*with_gradients([y], [x])).check_on(PLAIN, EAGER[0])


def test_a_maximum_of_dot_products_finds_its_element_again():
    a, b = te.placeholder((21, 37), name="a"), te.placeholder((35, 37), name="b")
    j, d = over(35, 37)
    y = te.compute((21,), lambda i: te.max(te.sum(a[i, d] * b[j, d], axis=d) * 0.3 + 1, axis=j))
    call_on_normals(*with_gradients([y], [a, b])).check_on(PLAIN, EAGER[1])


@pytest.mark.parametrize(("dtype", "count"), [("float16", 40), ("float32", 3000)])
def test_a_step_sorts_a_scatter_that_is_summed_in_a_wider_copy(dtype, count):
    x, start = te.placeholder((count,), dtype, "x"), te.placeholder((5,), dtype, "start")

    def body(t, state):
        bins = te.scatter((5,), (count,), lambda i: (((i * i + t) % 5,), x[i] + state[0] / count))
        return [ops.sort(bins)]

    call_on_normals(te.iterate(3, body, [start]), [x, start]).check_on(PLAIN, EAGER[0])


def test_a_half_precision_product_does_not_overflow_on_the_way():
    x = te.placeholder((4096,), "float16", "x")
    (k,) = over(4096)
    y = te.compute((), lambda: te.prod(x[k], axis=k), "y")
    values = np.ones(4096, "float16")
    values[:3], values[-3:] = 256, 1 / 256
    Call([y], [x], [values]).check_on(PLAIN, *EAGER)


def test_neighbouring_blocks_of_a_recurrence_by_rows_keep_their_own_rows():
    x = te.placeholder((18, 40), name="x")
    y = te.scan(x.shape, lambda h, i, t: te.tanh(te.sin(h[i, t - 1]) + x[i, t]), axis=1, name="y")
    call_on_normals([y], [x]).check_on(*EAGER)


def test_a_tensor_that_a_step_rewrites_is_packed_at_each_step():
    start = te.placeholder((19, 19), name="start")
    (history,) = te.iterate(4, lambda t, m: [te.tanh(ops.matmul(m, ops.transpose(m)) / 8)], [start])
    call_on_normals([ops.sum(history, 0)], [start]).check_on(*EAGER[:2])


def test_the_sign_of_zero_survives_copies_and_vectors():
    x = te.placeholder((19, 33), name="x")
    outputs = [ops.transpose(x), -x, x * 2, ops.upsampling(ops.reshape(x, (1, 1, 19, 33)), 2)]
    results = kernel_for(EAGER[0], outputs, [x])(np.full(x.shape, -0.0, "float32"))
    assert [set(np.signbit(r).flat) for r in results] == [{True}, {False}, {True}, {True}]


def test_lanes_that_meet_in_one_element_all_count():
    place, flag = te.placeholder((101,), "int32", "place"), te.placeholder((101,), "bool", "flag")
    x = te.placeholder((101,), name="x")
    outputs = [
        te.scatter((3,), (101,), lambda i: ((place[i],), te.exp(te.sin(x[i])))),
        te.scatter((3,), (101,), lambda i: ((place[i],), flag[i] & (te.exp(x[i]) > 1)), "max"),
    ]
    steps = np.arange(101)
    arrays = [(steps // 40).astype("int32"), steps % 7 == 0, np.cos(steps, dtype="float32")]
    Call(outputs, [place, flag, x], arrays).check_on(*EAGER[:2])


@pytest.mark.parametrize("target", EAGER[:2])
def test_an_infinite_weight_stays_out_of_the_borders_that_it_does_not_reach(target):
    image, w = te.placeholder((1, 9, 7, 19), name="image"), te.placeholder((12, 9, 3, 3), name="w")
    outputs, inputs = with_gradients([ops.conv2d(image, w, padding=1)], [image, w])
    call = call_on_normals(outputs[1:2], inputs)
    call.arrays[1][0, 0, 0, 0] = np.inf
    (expected,) = call.expected()
    assert np.isfinite(expected[0, 0]).sum() == 7 + 19 - 1
    call.check_on(target)


def test_a_shared_root_of_zero_or_infinity_divides_as_usual():
    x, v = te.placeholder((5, 40), name="x"), te.placeholder((5,), name="v")
    y = te.compute(x.shape, lambda i, j: x[i, j] / te.sqrt(v[i]))
    row = np.resize(np.float32([0, 1e-30, -1, np.inf]), 40)
    roots = np.float32([0, np.inf, 1e-45, 3e38, -1])
    with np.errstate(all="ignore"):
        expected = row / np.sqrt(roots)[:, None]
    actual = kernel_for(EAGER[1], [y], [x, v])(np.tile(row, (5, 1)), roots)[0]
    np.testing.assert_allclose(actual, expected, rtol=3e-7)


@pytest.mark.parametrize("returned", [False, True])
def test_a_maximum_of_normalised_values_finds_its_element_again(returned):
    x, v = te.placeholder((21, 37), name="x"), te.placeholder((21,), name="v")
    scaled = te.compute(x.shape, lambda i, j: x[i, j] / te.sqrt(1 + v[i] ** 2), "scaled")
    outputs = [ops.max(scaled, 1), *[scaled] * returned]
    call_on_normals(*with_gradients(outputs, [x, v])).check_on(EAGER[1])


@pytest.mark.parametrize("target", EAGER[:2])
def test_a_nan_in_one_column_changes_no_bit_of_the_others(target):
    x, w = te.placeholder((40, 24), name="x"), te.placeholder((24, 32), name="w")
    product = ops.matmul(x, w)
    y = te.compute(product.shape, lambda i, j: te.if_then_else(x[i, 1] > 0, product[i, j], 0.0))
    outputs, inputs = with_gradients([y], [x, w])
    call, kernel = call_on_normals(outputs[2:], inputs), kernel_for(target, outputs[2:], inputs)
    (clean,) = kernel(*call.arrays)
    call.arrays[0][call.arrays[0][:, 1] <= 0, 0] = np.nan
    (dw,) = kernel(*call.arrays)
    assert dw[1:].tobytes() == clean[1:].tobytes()
    np.testing.assert_allclose(dw[0], clean[0], atol=1e-5)
