"""Convolution, pooling, resizing and sampling."""

import numpy as np
import pytest

import te
from te import ops
from tests.te.ops.harness import (
    assert_close,
    gradient,
    integers,
    like_numpy,
    like_torch,
    normal,
    run,
    torch_module,
)

F = torch_module().nn.functional
X = normal(2, 4, 7, 6)
OPEN = (2, 7, 6)  # the sizes of X that can always be symbolic


def same(function, reference, x, *others, symbolic=OPEN, **options):
    """In both layouts."""

    def channels_last(x, *others):
        y = function(ops.transpose(x, (0, 2, 3, 1)), *others, **options, layout="NHWC")
        return ops.transpose(y, (0, 3, 1, 2))

    def expected(*leaves):
        return reference(*leaves, **options)

    like_torch(lambda *xs: function(*xs, **options), expected, x, *others, symbolic=symbolic)
    like_torch(channels_last, expected, x, *others, symbolic=False)


@pytest.mark.parametrize(
    ("weight", "options"),
    [
        ((5, 4, 3, 3), {}),
        ((5, 4, 1, 1), {"stride": 3}),
        ((5, 4, 3, 2), {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}),
        ((3, 4, 3, 3), {"stride": 2, "padding": 3, "dilation": 2}),
        ((3, 4, 3, 4), {"padding": "same", "dilation": (2, 1)}),
        ((8, 2, 3, 3), {"groups": 2, "padding": "valid"}),
        ((4, 1, 3, 3), {"groups": 4, "stride": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_conv2d(weight, options):
    symbolic = (7, 6) if 2 in weight else OPEN
    same(ops.conv2d, F.conv2d, X, normal(*weight), normal(weight[0]), symbolic=symbolic, **options)


def test_conv2d_variants():
    w = normal(5, 4, 3, 3)
    like_torch(ops.conv2d, F.conv2d, X, w)
    like_torch(ops.conv2d, F.conv2d, X[0], w, symbolic=False)
    like_torch(ops.conv2d, F.conv2d, X[:0], w, symbolic=False)
    like_torch(
        lambda x, w: ops.conv2d(x, w, padding=(0, 1, 2, 3), kernel_layout="HWIO"),
        lambda x, w: F.conv2d(F.pad(x, (1, 3, 0, 2)), w.permute(3, 2, 0, 1)),
        X,
        w.transpose(2, 3, 1, 0),
    )
    like_torch(
        lambda x, w: ops.conv2d(x, w, stride=2, padding="same"),
        lambda x, w: F.conv2d(F.pad(x, (0, 1, 1, 1)), w, stride=2),
        X,
        w,
    )


@pytest.mark.parametrize("weight", [(4, 1, 3, 3), (8, 1, 3, 3), (4, 3, 1, 3)])
def test_depthwise_conv2d(weight):
    def reference(x, w, **options):
        return F.conv2d(x, w.reshape(-1, 1, *w.shape[2:]), groups=4, **options)

    same(ops.depthwise_conv2d, reference, X, normal(*weight), stride=2, padding=1)


def test_depthwise_conv2d_over_symbolic_channels():
    like_torch(ops.depthwise_conv2d, lambda x, w: F.conv2d(x, w, groups=4), X, normal(4, 1, 3, 3))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": 2, "padding": 1, "output_padding": 1},
        {"stride": (3, 1), "padding": (0, 2), "dilation": 2, "groups": 2},
    ],
)
def test_conv2d_transpose(options):
    bias = normal(5 * options.get("groups", 1))
    same(ops.conv2d_transpose, F.conv_transpose2d, X, normal(4, 5, 3, 1), bias, **options)


@pytest.mark.parametrize(("tile", "side", "padding"), [(2, 3, 0), (4, 3, 1), (2, 5, 2), (6, 3, 0)])
def test_winograd_equals_conv2d(tile, side, padding):
    def winograd(x, w, **options):
        filters = ops.conv2d_winograd_weight_transform(w, tile)
        given = None if side == 3 else tile
        return ops.conv2d_winograd_without_weight_transform(x, filters, given, **options)

    symbolic = (2, 7) if tile == 2 else False
    same(winograd, F.conv2d, X[:, :1], normal(3, 1, side, side), padding=padding, symbolic=symbolic)
    like_torch(winograd, F.conv2d, X[:1], normal(2, 4, side, side), symbolic=False)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 2},
        {"kernel_size": 1, "stride": 3},
        {"kernel_size": 2, "stride": 2, "padding": 1},
        {"kernel_size": (3, 2), "stride": (2, 3), "padding": 1},
    ],
)
def test_pools(options, ceil_mode):
    options = {**options, "ceil_mode": ceil_mode}
    same(ops.max_pool2d, F.max_pool2d, np.round(X), **options)
    same(ops.avg_pool2d, F.avg_pool2d, X, **options)
    same(ops.avg_pool2d, F.avg_pool2d, X, count_include_pad=False, symbolic=False, **options)


def test_pool_variants():
    options = {"kernel_size": 3, "stride": 1, "padding": 1, "dilation": 2, "return_indices": True}
    for x in (np.round(X[0]), np.full((1, 1, 5, 5), -np.inf)):
        like_torch(lambda x: ops.max_pool2d(x, **options), lambda x: F.max_pool2d(x, **options), x)
    same(ops.avg_pool2d, F.avg_pool2d, X, kernel_size=3, divisor_override=2)
    like_numpy(
        lambda x: ops.max_pool2d(x, 3, 1, 1),
        lambda x: np.broadcast_to(x.max(), x.shape),
        integers(-99, -1, 1, 1, 2, 2, dtype="int8"),
    )
    assert np.isnan(run(lambda x: ops.max_pool2d(x, (1, 3)), [[[1, np.nan, 2]]]))


def test_worked_pooling_gradients():
    row = gradient(lambda x: ops.max_pool2d(x, (1, 2), 1), [[[1.0, 5, 2]]])
    assert row.ravel().tolist() == [0, 2, 0]
    row = gradient(lambda x: ops.avg_pool2d(x, (1, 3), 2, ceil_mode=True), np.ones((1, 1, 4)))
    assert_close(row.ravel(), [1 / 3, 1 / 3, 5 / 6, 1 / 2])


def test_global_pools():
    same(ops.global_max_pool2d, lambda x: F.adaptive_max_pool2d(x, 1), np.round(X), symbolic=True)
    same(ops.global_avg_pool2d, lambda x: F.adaptive_avg_pool2d(x, 1), X, symbolic=True)


INTERPOLATIONS = [
    {"mode": "nearest"},
    {"mode": "bilinear", "align_corners": False},
    {"mode": "bilinear", "align_corners": True},
]


@pytest.mark.parametrize("options", INTERPOLATIONS)
@pytest.mark.parametrize("size", [(14, 9), (3, 1)])
def test_resize(size, options):
    same(ops.resize, F.interpolate, X, size=size, **options)
    same(ops.resize, F.interpolate, X[:, :, :1, :2], size=size, symbolic=False, **options)


@pytest.mark.parametrize("options", INTERPOLATIONS)
@pytest.mark.parametrize("scale", [2, (1.5, 3)])
def test_upsampling(scale, options):
    def reference(x, scale, **options):
        return F.interpolate(x, scale_factor=scale, **options)

    same(ops.upsampling, reference, X, scale=scale, **options)


def test_nearest_with_aligned_corners_keeps_the_corners_and_the_dtype():
    row = run(lambda x: ops.resize(x, (1, 5), "nearest", True), np.uint8([[[1, 2, 3]]]))
    assert_close(row, np.uint8([[[1, 2, 2, 3, 3]]]))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_grid_sample(mode, padding_mode, align_corners):
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    for x, grid, symbolic in (
        (X, normal(2, 3, 5, 2) * 2, (7, 6, 4, 5)),
        (normal(1, 2, 3, 1, 4), normal(1, 2, 3, 2, 3), False),
    ):
        like_torch(
            lambda *xs: ops.grid_sample(*xs, **options),
            lambda *xs: F.grid_sample(*xs, **options),
            x,
            grid,
            symbolic=symbolic,
        )


def test_a_grid_far_outside_reads_nothing():
    grid = np.array([[[[1e30, 0], [0, -1e300]]]])
    assert run(ops.grid_sample, X[:1, :1], grid).tolist() == [[[[0, 0]]]]


def test_halves_stay_halves():
    x, w = te.placeholder(X.shape, "float16"), te.placeholder((4, 4, 3, 3), "float16")
    results = [ops.conv2d(x, w, padding=1), ops.conv2d_transpose(x, w), ops.resize(x, 3)]
    results += [ops.max_pool2d(x, 2, padding=1), ops.avg_pool2d(x, 2), ops.lrn(x)]
    assert {result.dtype for result in results} == {"float16"}
