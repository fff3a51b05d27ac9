"""What the gradient is where the function has no derivative, or where one branch is NaN."""

import numpy as np
import pytest

import autodiff
import te
from tests.autodiff.checking import assert_close, gradient_at, inputs_like, pointwise, reduced

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    "function",
    [te.floor, te.ceil, te.trunc, te.round, te.sign, te.stop_gradient, lambda x: (x > 0) * 1.0],
)
def test_steps_are_flat(function):
    x, feed = inputs_like(x=[-1.5, 0, 0.5, 1, INF, NAN])
    assert_close(gradient_at(pointwise(function, x), x, feed), np.zeros(6))


def test_abs_relu_and_clip():
    x, feed = inputs_like(x=[-1, 0, 1, 2])
    assert_close(gradient_at(te.abs(x), x, feed), [-1, 0, 1, 1])
    assert_close(gradient_at(te.ops.relu(x), x, feed), [0, 0, 1, 1])
    assert_close(gradient_at(te.ops.clip(x, 0, 1), x, feed), [0, 1, 1, 0])


@pytest.mark.parametrize(("extreme", "sign"), [(te.max, 1), (te.min, -1)])
class TestTiesSplitEvenly:
    def test_between_two_elements(self, extreme, sign):
        a, b, feed = inputs_like(
            a=sign * np.array([1.0, 2, 3, INF]), b=[sign * 2] * 3 + [sign * INF]
        )
        da, db = gradient_at(extreme(a, b), [a, b], feed)
        assert_close(da, [0, 0.5, 1, 0.5])
        assert_close(db, [1, 0.5, 0, 0.5])

    @pytest.mark.parametrize("best", [3, INF])
    def test_in_a_reduction(self, extreme, sign, best):
        x, feed = inputs_like(x=sign * np.array([best, 1.0, best, best]))
        assert_close(gradient_at(reduced(extreme, x), x, feed), [1 / 3, 0, 1 / 3, 1 / 3])

    def test_over_two_axes_and_only_where_allowed(self, extreme, sign):
        x, feed = inputs_like(x=sign * np.array([[3.0, 3, 9], [3, 1, 3]]))
        j, k = te.reduce_axis((0, 2)), te.reduce_axis((0, 3))
        y = te.compute((), lambda: extreme(x[j, k], axis=[j, k], where=k < 2))
        assert_close(gradient_at(y, x, feed), [[1 / 3, 1 / 3, 0], [1 / 3, 0, 0]])

    def test_with_init(self, extreme, sign):
        x, start, feed = inputs_like(x=sign * np.array([3.0, 1, 3]), start=sign * 3)
        dx, dstart = gradient_at(reduced(extreme, x, init=start), [x, start], feed)
        assert_close([*dx, dstart], [1 / 3, 0, 1 / 3, 1 / 3])

    def test_in_a_scatter(self, extreme, sign):
        x, start, feed = inputs_like(x=sign * np.array([2.0, 2, 5, 1]), start=[sign * 2] * 3)
        y = te.scatter((3,), (4,), lambda i: ((i // 2,), x[i]), extreme.__name__, start)
        dx, dstart = gradient_at(y, [x, start], feed)
        assert_close(dx, [1 / 3, 1 / 3, 1, 0])
        assert_close(dstart, [1 / 3, 0, 1])

    def test_among_elements_that_equal_the_identity(self, extreme, sign):
        x, feed = inputs_like(x=[-sign * INF] * 2)
        scattered = te.scatter((), (2,), lambda i: ((), x[i]), extreme.__name__)
        for y in (reduced(extreme, x), scattered, reduced(extreme, x, init=-sign * INF)):
            assert_close(gradient_at(y, x, feed), [0.5, 0.5])

    def test_but_nan_is_passed_on(self, extreme, sign):
        x, feed = inputs_like(x=[sign, NAN])
        assert np.isnan(gradient_at(reduced(extreme, x), x, feed)).all()


def test_a_tie_in_max_pooling_goes_to_the_first():
    x, feed = inputs_like(x=np.ones((1, 1, 2, 2)))
    assert_close(gradient_at(te.ops.max_pool2d(x, 2), x, feed).ravel(), [1, 0, 0, 0])


def test_power_at_a_base_of_zero():
    x, y, feed = inputs_like(x=np.zeros(4), y=[0, 0.5, 1, 2])
    dx, dy = gradient_at(te.power(x, y), [x, y], feed)
    assert_close(dx, [0, INF, 1, 0])
    assert_close(dy[1:], [0, 0, 0])


def test_singularities_are_as_ieee_gives():
    x, feed = inputs_like(x=[0, -1])
    assert_close(gradient_at(te.sqrt(x), x, feed), [INF, NAN])
    assert_close(gradient_at(1 / x, x, feed), [-INF, -1])


@pytest.mark.parametrize("reducer", [te.sum, te.prod, te.max, te.min, te.logsumexp])
def test_elements_left_out_by_where_add_nothing(reducer):
    x, feed = inputs_like(x=[-1, 4, NAN])
    k = te.reduce_axis((0, 3))
    for element in (te.sqrt(x[k]), te.sqrt(x)[k]):
        y = te.compute((), lambda e=element: reducer(e, axis=k, where=x[k] > 0))
        assert_close(gradient_at(y, x, feed), [0, 0.25, 0])


def only_first(reducer):
    def build(s, p):
        k = te.reduce_axis((0, p[0] + 1))
        return te.compute((), lambda: reducer(s[k], axis=k))

    return build


READERS_OF_THE_FIRST = {
    "slice": lambda s, p: te.compute((1,), lambda i: s[i]),
    "stride": lambda s, p: te.compute((1,), lambda i: s[2 * i]),
    "take": lambda s, p: te.compute((1,), lambda i: s[p[i]]),
    "sum to a bound": only_first(te.sum),
    "product to a bound": only_first(te.prod),
    "scatter": lambda s, p: te.scatter((1,), (2,), lambda i: ((0,), s[i], i == p[0])),
    "scatter by max": lambda s, p: te.scatter((1,), (2,), lambda i: ((0,), s[i], i == p[0]), "max"),
    "scan": lambda s, p: te.scan((2,), lambda o, i: te.if_then_else(i == p[0], s[i], 0 * o[i - 1])),
    "iterate": lambda s, p: te.iterate(
        2, lambda t, a: te.if_then_else(t == p[0], s[t], 0 * a), s[0]
    ),
    "two guarded reads": lambda s, p: (
        te.if_then_else(s > 0, s / 2, 0) + te.if_then_else(s > 1, s / 2, 0)
    ),
}


@pytest.mark.parametrize("read", READERS_OF_THE_FIRST.values(), ids=READERS_OF_THE_FIRST)
def test_nan_in_an_element_that_is_never_used_goes_nowhere(read):
    x, w, p, feed = inputs_like(x=[4, -1], w=1, p=np.array([0]))
    dx, dw = gradient_at(read(te.sqrt(x) * w, p), [x, w], feed)
    assert_close([*dx, dw], [0.25, 0, 2])


def test_the_mean_of_nothing_has_no_gradient():
    n = te.var("n")
    x, w = te.placeholder((n,)), te.placeholder(())
    y = reduced(lambda e, axis: te.sum(e * w, axis=axis) / n, x)
    assert gradient_at(y, w, {x: [], w: 1}) == 0


def test_a_loser_of_max_may_have_an_infinite_slope():
    x, feed = inputs_like(x=[4, 0])
    assert_close(gradient_at(reduced(te.max, te.sqrt(x)), x, feed), [0.25, 0])
    assert_close(gradient_at(te.max(te.sqrt(x), 1), x, feed), [0.25, 0])


@pytest.mark.parametrize("stages", [1, 2])
def test_branch_not_taken_in_higher_orders_and_forward_mode(stages):
    x, v, feed = inputs_like(x=[-1, 4], v=[1, 1])

    def safe_root(u):
        return te.if_then_else(u > 0, te.sqrt(u) * u, 0)

    y = pointwise(safe_root, x) if stages == 1 else safe_root(x)
    (slope,) = autodiff.differentiate(y, x, v)
    tangent = autodiff.jvp(y, x, v)
    assert_close(te.evaluate(tangent, feed), [0, 3])
    assert_close(gradient_at(slope, x, feed), [0, 0.375])
    assert_close(gradient_at(slope, v, feed), [0, 3])
    assert_close(gradient_at(tangent, x, feed), [0, 0.375])
    assert_close(te.evaluate(autodiff.jvp(slope, x, v), feed), [0, 0.375])


def test_a_zero_adjoint_still_has_a_derivative():
    x, feed = inputs_like(x=[1.0])
    y = pointwise(lambda u: te.if_then_else(u > -5, u * u, 0), te.log(x))
    (slope,) = autodiff.differentiate(y, x, te.const(np.ones(1)))
    assert_close(te.evaluate(slope, feed), [0])
    assert_close(gradient_at(slope, x, feed), [2])


def test_a_singularity_stays_in_its_own_entry_of_a_jacobian():
    x, feed = inputs_like(x=[0, 4])
    jacobian = autodiff.differentiate(te.sqrt(te.sqrt(x) ** 2), x)[0]
    assert_close(te.evaluate(jacobian, feed).ravel()[1:], [0, 0, 0.25])
