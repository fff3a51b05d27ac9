"""Activations, losses, dropout and normalisation."""

import numpy as np
import pytest

import lowering
import te
from te import ops
from tests.te.ops.harness import (
    assert_close,
    gradient,
    integers,
    like_numpy,
    like_torch,
    normal,
    placeholders,
    run,
    torch_module,
)

F = torch_module().nn.functional
X = normal(2, 3, 4)


def same(name, *arrays, symbolic=True, **options):
    like_torch(
        lambda *xs: getattr(ops, name)(*xs, **options),
        lambda *xs: getattr(F, name)(*xs, **options),
        *arrays,
        symbolic=symbolic,
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("relu", {}),
        ("leaky_relu", {}),
        ("leaky_relu", {"negative_slope": 3}),
        ("gelu", {}),
        ("gelu", {"approximate": "tanh"}),
        ("softplus", {}),
        ("softplus", {"beta": 2, "threshold": 1}),
    ],
)
def test_activations(name, options):
    same(name, np.array([-800, -3, -0.5, 0, 0.25, 2, 800.0]), **options)
    same(name, normal(0, 2), **options)
    assert np.isnan(run(lambda x: getattr(ops, name)(x, **options), np.nan))


@pytest.mark.parametrize(("dtype", "shape"), [("int32", (4, 3)), ("float16", (12, 1))])
def test_relu_grad(dtype, shape):
    dy, x = (np.round(3 * normal(*shape, seed=seed)).astype(dtype) for seed in (0, 1))
    like_numpy(ops.relu_grad, lambda dy, x: np.where(x > 0, dy, 0), dy, x)
    inputs = placeholders([dy, x])
    for optimize in (False, True):
        kernel = lowering.build(ops.relu_grad(*inputs), inputs, optimize)
        np.testing.assert_array_equal(kernel(dy, x), np.where(x > 0, dy, 0), strict=True)


def test_relu_grad_is_the_gradient_of_relu():
    x, dy = np.array([-1, 0, 2, np.nan, np.inf]), normal(5)
    assert_close(run(ops.relu_grad, dy, x), gradient(ops.relu, x, head=dy))


def test_prelu_and_bias_add():
    same("prelu", X, normal(3))
    same("prelu", X, normal(1))
    like_torch(lambda x, w: ops.prelu(x, w, -1), lambda x, w: x.where(x > 0, x * w), X, normal(4))
    like_torch(ops.bias_add, lambda x, b: x + b[:, None], X, normal(3))
    like_torch(lambda x, b: ops.bias_add(x, b, -1), lambda x, b: x + b, X, normal(4))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dim", [0, -1])
def test_softmax(name, dim):
    for x in (X, X + 1e4, normal(1, 3, 1), normal(0, 2), np.array([[0, -np.inf], [1, 2.0]])):
        same(name, x, dim=dim)
    same(name, X.astype("float16"), dim=dim, symbolic=False)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("samples", [(), (5,), (5, 2)])
def test_cross_entropy(reduction, smoothing, samples):
    logits, weight = normal(*samples[:1], 3, *samples[1:]), np.array([0.5, 1, 2])
    options = {"reduction": reduction, "label_smoothing": smoothing}
    labels = integers(0, 3, *samples)
    same("cross_entropy", logits, labels, **options)
    same("cross_entropy", logits, logits**2, symbolic=False, **options)
    labels = np.where(labels == 1, -100, labels) if samples else labels
    for target in (labels, logits**2):
        like_torch(
            lambda x, t: ops.cross_entropy(x, t, weight, **options),
            lambda x, t: F.cross_entropy(x, t, x.new_tensor(weight), **options),
            logits,
            target,
            symbolic=False,
        )


def test_cross_entropy_refuses_a_label_out_of_range():
    with pytest.raises(IndexError, match="reaches 3"):
        run(ops.cross_entropy, normal(1, 3), np.uint8([3]))


def test_dropout_drops_at_its_rate_and_its_gradient_sees_the_same_mask():
    x = np.ones((100, 200))
    y = run(lambda x: ops.dropout(x, 0.25, 7), x)
    assert set(np.unique(y)) == {0, 1 / 0.75}
    assert abs((y == 0).mean() - 0.25) < 0.01
    assert_close(gradient(lambda x: ops.dropout(x, 0.25, 7), x), y)
    assert_close(run(lambda x, seed: ops.dropout(x, 0.25, seed), x, np.int32([7])), y)
    other = run(lambda x: ops.dropout(x, 0.25, 8), x).ravel()
    for shift in (-1, 0, 1):
        assert abs(np.corrcoef(y.ravel(), np.roll(other, shift))[0, 1]) < 0.03


def test_dropout_at_its_extremes():
    assert_close(run(lambda x: ops.dropout(x, 0, -1), X), X)
    assert_close(run(lambda x: ops.dropout(x, 0.9, training=False), X), X)
    assert_close(run(lambda x: ops.dropout(x, 1), X), 0 * X)
    like_numpy(ops.dropout, lambda x: run(ops.dropout, x), X)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("x", [X + 100, normal(5, 3)])
def test_batch_norm(x, training):
    mean, variance = normal(3), normal(3) ** 2

    def reference(x, weight, bias):
        stats = x.new_tensor(mean), x.new_tensor(variance)
        return F.batch_norm(x, *stats, weight, bias, training, 0.3, 0.01), *stats

    like_torch(
        lambda x, *affine: ops.batch_norm(
            x, mean, variance, *affine, training, 0.3, 0.01, return_stats=True
        ),
        reference,
        x,
        normal(3, seed=1),
        normal(3, seed=2),
        symbolic=(2, 4, 5),
    )


def test_batch_norm_on_the_last_axis_with_no_statistics():
    like_torch(
        lambda x: ops.batch_norm(x, axis=-1),
        lambda x: F.batch_norm(x.reshape(-1, 4), None, None, training=True).reshape(x.shape),
        X,
    )


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_layer_norm(rank):
    shape = X.shape[-rank:]
    like_torch(
        lambda x, w, b: ops.layer_norm(x, w.shape, w, b, 0.1),
        lambda x, w, b: F.layer_norm(x, shape, w, b, 0.1),
        X,
        normal(*shape, seed=1),
        normal(*shape, seed=2),
    )
    like_torch(ops.layer_norm, lambda x: F.layer_norm(x, x.shape[-1:]), normal(3, rank))


def test_half_statistics_do_not_overflow():
    x = (1000 * X).astype("float16")
    assert_close(run(ops.layer_norm, x), run(ops.layer_norm, x.astype(float)).astype("float16"))
    assert ops.softmax(te.placeholder((2,), "int16")).dtype == "float32"


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_lrn(size):
    like_torch(
        lambda x: ops.lrn(x, size, -2, 0.5), lambda x: F.local_response_norm(x, size, 0.5, k=2), X
    )


@pytest.mark.parametrize("axis", [None, -1, (0, 1)])
@pytest.mark.parametrize("eps", [1e-6, 4.0])
def test_l2_normalize(axis, eps):
    like_torch(
        lambda x: ops.l2_normalize(x, eps, axis),
        lambda x: x / (x * x).sum(axis, keepdim=True).clamp(min=eps).sqrt(),
        X,
    )
