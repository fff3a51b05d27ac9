"""Gradients that other systems have got wrong. The answers were worked by hand."""

import numpy as np
import pytest

import autodiff
import lowering
import te
from tests.autodiff.checking import (
    assert_close,
    gradient_at,
    inputs_like,
    overhead_of,
    pointwise,
    reduced,
)


def hessian(y, x, feed):
    return te.evaluate(autodiff.differentiate(autodiff.differentiate(y, x)[0], x)[0], feed)


def test_diagonal():
    a, feed = inputs_like(a=np.ones((3, 3)))
    y = te.compute((3,), lambda i: a[i, i])
    assert_close(gradient_at(y, a, feed, [2, 3, 5]), np.diag([2, 3, 5]))


def test_overlapping_windows():
    x, w, feed = inputs_like(x=np.ones(4), w=[1, 2])
    k = te.reduce_axis((0, 2))
    y = te.compute((3,), lambda i: te.sum(x[i + k] * w[k], axis=k))
    assert_close(gradient_at(y, x, feed), [1, 3, 3, 2])


def test_outer_product_with_itself():
    a, feed = inputs_like(a=[1, 2])
    assert_close(gradient_at(te.compute((2, 2), lambda i, j: a[i] * a[j]), a, feed), [6, 6])


def test_repeated_index_accumulates():
    x, p, feed = inputs_like(x=np.ones(3), p=np.array([0, 0, 2]))
    y = te.compute((3,), lambda i: x[p[i]])
    assert_close(gradient_at(y, x, feed, [1, 2, 3]), [3, 0, 3])


@pytest.mark.parametrize(
    "build",
    [
        lambda x, p: te.compute(x.shape, lambda i: x[p[i]]),
        lambda x, p: te.scan(x.shape, lambda out, i: out[i - 1] * x[i], init=1.0),
    ],
    ids=["take", "running product"],
)
def test_gradient_takes_linear_time(build):
    x, p = te.placeholder((10_000,)), te.placeholder((10_000,), "int64")
    assert overhead_of([build(x, p)], [x]) < 3


@pytest.mark.parametrize("index", [3, -1])
def test_index_out_of_range_is_an_error_forward_and_backward(index):
    x, p, g, feed = inputs_like(x=np.ones(3), p=np.array([index]), g=[1])
    y = te.compute((1,), lambda i: x[p[i]], "y")
    derived = [*autodiff.differentiate(y, x, g), *autodiff.differentiate(y, x)]
    for tensor in (y, *derived, autodiff.jvp(y, x, x)):
        with pytest.raises(IndexError, match=rf"y reads x\[p\[0\]\], which reaches {index}"):
            te.evaluate(tensor, feed)


def test_reduction_inside_an_expression():
    x, feed = inputs_like(x=[1, 3])
    y = reduced(lambda e, axis: 1 / te.sum(e, axis=axis), x)
    assert_close(gradient_at(y, x, feed), [-1 / 16, -1 / 16])


def test_nearest_point():
    x, z, feed = inputs_like(x=0, z=[1, 3])
    dx, dz = gradient_at(reduced(lambda e, axis: te.min((x - e) ** 2, axis=axis), z), [x, z], feed)
    assert_close(dx, -2)
    assert_close(dz, [2, 0])


def test_max_with_itself():
    x, feed = inputs_like(x=[-1, 0, 2])
    assert_close(gradient_at(te.max(x, x), x, feed), [1, 1, 1])


def test_product_with_a_zero():
    x, feed = inputs_like(x=[2, 0, 3])
    assert_close(gradient_at(reduced(te.prod, x), x, feed), [0, 6, 0])


def test_hessian_of_a_product_with_two_zeros():
    x, feed = inputs_like(x=[2, 3, 0, 0])
    expected = np.zeros((4, 4))
    expected[2, 3] = expected[3, 2] = 6
    assert_close(hessian(reduced(te.prod, x), x, feed), expected)


def test_running_product_with_a_zero():
    x, feed = inputs_like(x=[2, 0, 3])
    y = te.scan((3,), lambda out, i: out[i - 1] * x[i], init=1.0)
    assert_close(gradient_at(y, x, feed), [1, 8, 0])


def test_branch_not_taken_in_one_stage_and_in_two():
    x, feed = inputs_like(x=[-1, 4])
    in_one = pointwise(lambda u: te.if_then_else(u > 0, te.sqrt(u), 0), x)
    for y in (in_one, te.if_then_else(x > 0, te.sqrt(x), 0)):
        assert_close(gradient_at(y, x, feed), [0, 0.25])


def test_branch_not_taken_two_stages_later():
    x, w, feed = inputs_like(x=[-1, 4], w=[3, 3])
    dx, dw = gradient_at(te.if_then_else(x > 0, te.sqrt(x) * w, 0), [x, w], feed)
    assert_close(dx, [0, 0.75])
    assert_close(dw, [0, 2])


def test_singularity_on_the_path_taken_is_no_silent_zero():
    x, feed = inputs_like(x=[0])
    s = te.sqrt(x)
    (value,) = gradient_at(s * s, x, feed)
    assert value == 1 or np.isnan(value)


def test_max_of_float16_products_finds_its_winner():
    x, w, feed = inputs_like(x=np.array([0.1, 0.3], "float16"), w=np.array([0.7, 0.9], "float16"))
    k = te.reduce_axis((0, 2))
    for y in (te.compute((), lambda: te.max(x[k] * w[k], axis=k)), reduced(te.max, x * w)):
        np.testing.assert_array_equal(gradient_at(y, x, feed), np.float16([0, 0.9]), strict=True)


def test_mixed_second_derivative_of_power():
    x, y, feed = inputs_like(x=2, y=0)
    by_x, by_y = autodiff.differentiate(te.power(x, y), [x, y])
    assert_close(gradient_at(by_x, y, feed), 0.5)
    assert_close(gradient_at(by_y, x, feed), 0.5)


def test_guarded_norm_at_the_origin():
    x, feed = inputs_like(x=[0, 0])
    r = reduced(lambda e, axis: te.sqrt(te.sum(e**2, axis=axis)), x)
    assert_close(gradient_at(te.if_then_else(r > 0.5, r, 1), x, feed), [0, 0])


def test_polynomial_at_zero():
    x, feed = inputs_like(x=0)
    k = te.reduce_axis((0, 3))
    y = te.compute((), lambda: te.sum(te.power(x, k), axis=k))
    assert_close(gradient_at(y, x, feed), 1)
    assert_close(hessian(y, x, feed), 2)


def test_stable_softplus_at_zero():
    x, feed = inputs_like(x=[0])
    y = pointwise(lambda u: te.max(u, 0) + te.log1p(te.exp(-te.abs(u))), x)
    assert_close(gradient_at(y, x, feed), [0.5])


def test_logsumexp_of_nothing_but_minus_infinity():
    x, feed = inputs_like(x=[-np.inf, -np.inf])
    y = reduced(te.logsumexp, x)
    assert te.evaluate(y, feed) == -np.inf
    assert_close(gradient_at(y, x, feed), [0, 0])


def test_overlapping_max_pooling():
    x, feed = inputs_like(x=[1, 5, 2])
    k = te.reduce_axis((0, 2))
    assert_close(
        gradient_at(te.compute((2,), lambda i: te.max(x[i + k], axis=k)), x, feed), [0, 2, 0]
    )


def test_average_pooling_with_a_window_over_the_edge():
    x, feed = inputs_like(x=np.ones(4))

    def window(i):
        k = te.reduce_axis((2 * i, te.min(2 * i + 3, 4)))
        return te.sum(x[k], axis=k) / te.sum(1, axis=k)

    assert_close(gradient_at(te.compute((2,), window), x, feed), [1 / 3, 1 / 3, 5 / 6, 1 / 2])


def test_reflect_padding():
    x, feed = inputs_like(x=np.ones(3))
    y = te.compute((7,), lambda i: x[2 - te.abs(2 - te.abs(i - 2))])
    assert_close(gradient_at(y, x, feed), [2, 3, 2])


def test_negative_indices_floor():
    quotient, remainder = te.compute((1,), lambda i: ((i - 3) // 4, (i - 3) % 4))
    assert [value.tolist() for value in te.evaluate([quotient, remainder], {})] == [[-1], [1]]


def test_what_out_held_before_does_not_matter():
    x, p, g, feed = inputs_like(x=[1, 2, 3], p=np.array([0, 0, 2]), g=[1, 2, 3])
    scatters = [te.scatter((3,), (3,), lambda i: ((p[i],), x[i]), how) for how in ("sum", "max")]
    taken = te.compute((3,), lambda i: x[p[i]])
    outputs = [*scatters, *autodiff.differentiate(taken, x, g)]
    out = [np.full(3, np.nan) for _ in outputs]
    lowering.build(outputs, list(feed))(*feed.values(), out=out)
    assert_close(out, [[3, 0, 3], [2, -np.inf, 3], [3, 0, 3]])


def test_the_same_text_and_c_when_derived_again_and_in_another_process(run_python):
    script = """
        import lowering, te
        from autodiff.reverse import pullback
        from lowering.backends.c import emit_c
        from tests.programs import random_program

        def derive(seed):
            outputs, inputs, *_ = random_program(seed, smooth=True, symbolic=False, stages=1)
            heads = [te.placeholder(t.shape, t.dtype) for t in outputs]
            gradients = pullback(outputs, [x for x in inputs if x.dtype == "float64"], heads)
            return te.pretty(gradients), emit_c(lowering.lower(gradients, inputs + heads))

        assert len({derive(2) for _ in range(50)}) == 1
        print([derive(seed) for seed in range(12)])
    """
    first, second = (run_python(script, PYTHONHASHSEED=seed) for seed in "12")
    assert "sum(" in first
    assert first == second
