"""Huge, tiny and missing values, weak operands, and arguments as other libraries spell them."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import te
from autodiff.runtime.tracing import operation
from te import ops
from tests.te.ops.harness import assert_close, gradient, integers, normal, run, torch_module

INF, NAN = math.inf, math.nan
X = normal(2, 3, 4, 4)


@pytest.mark.parametrize(("dtype", "end", "rtol"), [("float32", 12, 2e-5), ("float64", 37, 1e-12)])
def test_gelu_and_its_slope_have_small_relative_errors_in_the_tail(dtype, end, rtol):
    x = np.array([*np.linspace(-end, -1, 200), *np.linspace(-0.5, 9, 39), 1e-30], dtype)
    exact = x.astype("float64")
    share = np.array([math.erfc(-v / math.sqrt(2)) / 2 for v in exact])
    density = np.exp(-(exact**2) / 2) / math.sqrt(2 * math.pi)
    assert_allclose(run(ops.gelu, x), exact * share, rtol)
    assert_allclose(gradient(ops.gelu, x), share + exact * density, rtol)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_reaches_its_limits(approximate):
    def gelu(x):
        return ops.gelu(x, approximate)

    def slope(x):
        return autodiff.differentiate(gelu(x), [x], ops.ones_like(x))[0]

    x = np.float32([-INF, -3e38, 0, 3e38, INF, NAN])
    assert_array_equal(run(gelu, x), np.float32([0, 0, 0, 3e38, INF, NAN]))
    assert_allclose(gradient(gelu, x), [0, 0, 0.5, 1, 1, NAN], 1e-6)
    assert_allclose(gradient(slope, np.zeros(1)), math.sqrt(2 / math.pi))


def test_an_impossible_class_costs_nothing_without_weight():
    logits, target = np.array([[1, -INF, 1], [-INF, -INF, 5]]), np.array([[0.5, 0, 0.5], [0, 0, 1]])
    assert_allclose(run(ops.cross_entropy, logits, target), math.log(2) / 2)
    assert_allclose(gradient(ops.cross_entropy, logits, target), 0, atol=1e-15)
    assert run(ops.cross_entropy, logits, target[:, ::-1]) == INF

    def smoothed(x, labels):
        return ops.cross_entropy(x, labels, [1.0, 0.0, 1.0], label_smoothing=0.3)

    assert_allclose(run(smoothed, logits[:1], np.array([0])), 0.9 * math.log(2))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize(
    ("padding", "alike"),
    [("zeros", [9, -9, 9, -9]), ("border", [1, -1, 1, -1]), ("reflection", [0, 0, -1, -1])],
)
def test_grid_sample_far_away_and_at_nan(mode, padding, alike):
    def sample(grid, image):
        return ops.grid_sample(image, grid, mode, padding)

    image = normal(1, 2, 3, 5).astype("float32")
    far, near = (
        np.float32([[[[u, 0.3] for u in row]]])
        for row in ([3e38, -1e30, INF, -INF, NAN], [*alike, -1])
    )
    assert_close(run(sample, far, image), run(sample, near, image))
    assert_close(gradient(sample, far, image)[..., 1], gradient(sample, near, image)[..., 1])
    assert np.isfinite(gradient(sample, far, image)).all()


def at_any_width(function, x):
    """At its own width, and at a symbolic one."""
    for width in (x.shape[-1], te.var("w")):
        image = te.placeholder((*x.shape[:-1], width), x.dtype)
        yield te.evaluate(function(image), {image: x})


@pytest.mark.parametrize(("old", "new"), [(26, 22), (28, 46), (2, 82), (6, 74), (7, 21), (9, 4)])
def test_nearest_resize_takes_pytorchs_pixels(old, new):
    torch, x = torch_module(), np.arange(old, dtype="float32").reshape(1, 1, 1, old)
    expected = torch.nn.functional.interpolate(torch.tensor(x), (1, new))
    for y in at_any_width(lambda x: ops.resize(x, (1, new), "nearest"), x):
        assert_array_equal(y, expected)
    slopes = gradient(lambda x: ops.resize(x, (1, new), "nearest"), x)
    assert_array_equal(slopes.ravel(), np.bincount(expected.ravel().int(), minlength=old))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize(("width", "scale"), [(3, 1.3), (7, 1.05), (7, 1.3), (4, 2.2), (9, 2.2)])
def test_upsampling_by_a_scale_that_rounds_away(mode, width, scale):
    torch, x = torch_module(), normal(1, 1, 2, width).astype("float32")
    expected = torch.nn.functional.interpolate(torch.tensor(x), None, (2.0, scale), mode)
    for y in at_any_width(lambda x: ops.upsampling(x, (2, scale), mode), x):
        assert_close(y, expected.numpy())


def test_resizing_to_the_same_size_spreads_no_infinity():
    x = np.array([[[[1, INF], [NAN, 4]]]])
    assert_array_equal(run(lambda x: ops.resize(x, 2), x), x)


def test_l2_normalize_of_values_whose_squares_overflow():
    x = np.float32([[3e30, -4e30], [3e38, 0], [0, 0]])
    assert_close(
        run(lambda x: ops.l2_normalize(x, axis=1), x), np.float32([[0.6, -0.8], [1, 0], [0, 0]])
    )
    assert_allclose(gradient(ops.l2_normalize, x[0]), [2.24e-31, 1.68e-31], 1e-5)


def test_rounding_keeps_huge_values_and_long_integers():
    x = np.float32([3e38, -INF, 0.126])
    assert_array_equal(run(lambda x: ops.round(x, 2), x), np.float32([3e38, -INF, 0.13]))
    assert_array_equal(run(lambda x: ops.round(x, 400), x), x)
    assert_array_equal(run(lambda x: ops.round(x, -400), x), [0, -INF, 0])
    whole = [10**18 + 149, 10**18 + 150, 250, -250, -351]
    assert run(lambda x: ops.round(x, -2), whole).tolist() == [round(n, -2) for n in whole]


def test_flags_in_pytorchs_places():
    dropped = run(lambda x: ops.dropout(x, 0.5), X)
    assert_array_equal(run(lambda x: ops.dropout(x, 0.5, True, False), X), dropped)
    assert_array_equal(run(lambda x: ops.dropout(x, 0.5, np.False_, True), X), X)
    for name in ("sum", "prod", "mean"):
        for keep in (True, False):
            actual = run(lambda x, name=name, keep=keep: getattr(ops, name)(x, 1, keep), X)
            assert_close(actual, getattr(np, name)(X, 1, keepdims=keep))


MISTAKEN = {
    "descending of argsort must be True or False": lambda x: ops.argsort(x, -1, "stable"),
    "If that is keepdims": lambda x: ops.max(x, 1, None, True),
    "training of batch_norm must be": lambda x: ops.batch_norm(x, None, None, None, None, 0.1),
    "must be a fixed integer, but is True": lambda x: ops.sum(x, True),
    "take a power or an axis": lambda x: ops.l2_normalize(x, 2, 1),
    "not the parts' sizes": lambda x: ops.split(x, 1, dim=1),
    "eps of layer_norm must be a number": lambda x: ops.layer_norm(x, 4, None, None, False),
}


@pytest.mark.parametrize("message", MISTAKEN)
def test_a_call_that_means_something_else_elsewhere_is_refused(message):
    with pytest.raises(TypeError, match=message):
        MISTAKEN[message](te.placeholder(X.shape))


ON_IMAGES = {
    "avg_pool2d": lambda x: ops.avg_pool2d(x, 2, padding=1),
    "batch_norm": ops.batch_norm,
    "cross_entropy": lambda x: ops.cross_entropy(x, np.ones((2, 4, 4), "int64")),
    "gelu": ops.gelu,
    "global_avg_pool2d": ops.global_avg_pool2d,
    "l2_normalize": ops.l2_normalize,
    "layer_norm": ops.layer_norm,
    "logsumexp": ops.logsumexp,
    "lrn": ops.lrn,
    "mean": ops.mean,
    "median": ops.median,
    "resize": lambda x: ops.resize(x, 7),
    "softmax": ops.softmax,
    "winograd": ops.conv2d_winograd_weight_transform,
}
ON_FLOATS = {
    "conv2d": lambda x: ops.conv2d(x, x, padding=1),
    "conv2d_transpose": lambda x: ops.conv2d_transpose(x, ops.transpose(x, (1, 0, 2, 3))),
    "cumsum": ops.cumsum,
    "full_like": lambda x: ops.full_like(x, 0.1),
    "matmul": lambda x: ops.matmul(x, x),
    "max_pool2d": lambda x: ops.max_pool2d(x, 2, padding=1),
    "pad": lambda x: ops.pad(x, 1, constant_values=0.1),
    "round": lambda x: ops.round(x, 1),
    "segment_sum": lambda x: ops.segment_sum(x, [1, 1], 2),
    "sort": ops.sort,
}


@pytest.mark.parametrize("name", ON_IMAGES)
def test_long_integers_keep_their_digits(name):
    x = 10**9 + integers(0, 5, *X.shape)
    assert_allclose(run(ON_IMAGES[name], x), run(ON_IMAGES[name], x.astype("float64")), 1e-12)


@pytest.mark.parametrize("name", ON_IMAGES | ON_FLOATS)
def test_the_result_of_a_list_takes_the_precision_that_it_meets(name):
    function = (ON_IMAGES | ON_FLOATS)[name]
    y = function(X.tolist())
    assert_allclose(run(lambda one: y * one, 1.0), run(function, X), 1e-12, 1e-14)
    assert (y.dtype, (y * te.placeholder((), "float16")).dtype) == ("float32", "float16")


def test_a_list_beside_a_tensor_takes_its_precision():
    assert_close(
        run(lambda w: ops.conv2d(X.tolist(), w, padding=1), X), run(ON_FLOATS["conv2d"], X)
    )
    assert run(lambda x: x * ops.full((1,), 0.1), np.ones(1)) == 0.1
    half = te.placeholder((4,), "float16")
    assert (
        ops.matmul(half, [0.1] * 4).dtype == ops.layer_norm(half, 4, [0.1] * 4).dtype == "float16"
    )
    assert te.evaluate(ops.argsort([1 + 1e-12, 1.0]), {}).tolist() == [1, 0]


WITH_A_FLOAT = {
    "batch_norm": lambda x, v: ops.batch_norm(x, [0.0] * 3, [1.0] * 3, None, None, 1, v, v, 1, 1)[
        2
    ],
    "clip": lambda x, v: ops.clip(x, v),
    "cross_entropy": lambda x, v: ops.cross_entropy(x, x, label_smoothing=v),
    "dropout": lambda x, v: ops.dropout(x, v),
    "full": lambda x, v: ops.full((2,), v),
    "full_like": ops.full_like,
    "l2_normalize": ops.l2_normalize,
    "layer_norm": lambda x, v: ops.layer_norm(x, eps=v),
    "leaky_relu": ops.leaky_relu,
    "lrn": lambda x, v: ops.lrn(x, 3, 1, v, v, v),
    "max": lambda x, v: ops.max(x, 1, initial=v),
    "nms": lambda x, v: ops.nms(ops.reshape(x, (2, 8, 6)), v, score_threshold=v),
    "pad": lambda x, v: ops.pad(x, 1, constant_values=v),
    "quantile": ops.quantile,
    "softplus": lambda x, v: ops.softplus(x, v, v),
}


def at_the_call(function, x, value):
    image, number = te.placeholder(x.shape, x.dtype), te.placeholder((), "float64")
    return te.evaluate(function(image, number.weaken(number)), {image: x, number: value})


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("name", WITH_A_FLOAT)
def test_a_float_may_come_at_the_call(name, dtype):
    function, x = WITH_A_FLOAT[name], X.astype(dtype)
    assert_close(at_the_call(function, x, 0.3), run(lambda x: function(x, 0.3), x))


def test_a_rate_that_comes_at_the_call_at_and_past_its_ends():
    assert_array_equal(at_the_call(ops.dropout, X, 0), X)
    assert_array_equal(at_the_call(ops.dropout, X, 1), 0 * X)
    assert np.isnan(at_the_call(ops.dropout, X, 1.5)).all()


@pytest.mark.parametrize("function", [ops.dropout, ops.quantile])
def test_a_python_float_that_changes_shares_a_kernel_and_is_still_checked(function, monkeypatch):
    kernels, build = [], operation.build
    monkeypatch.setattr(operation, "build", lambda *a: kernels.append(build(*a)) or kernels[-1])
    op = autodiff.custom_op(function)
    for value in (0.1, 0.2, 0.3, 0.4):
        assert_close(op(X, value), run(lambda x, value=value: function(x, value), X))
    assert len(kernels) == 2
    with pytest.raises(ValueError, match=r"from 0 to 1, but is 1\.5"):
        op(X, 1.5)
