"""bfloat16 is stored narrow and computed in float32, from every library."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autodiff
import te

BFLOAT16 = ml_dtypes.bfloat16
X = np.linspace(-1, 2, 600).reshape(2, 300).astype(BFLOAT16)
WIDE = X.astype("float32")
TOTALS = (WIDE**2).sum(1).astype(BFLOAT16)  # a running sum in bfloat16 would stall


@autodiff.custom_op
def squares(x):
    k = te.reduce_axis((0, x.shape[1]))
    return te.compute(x.shape[:1], lambda i: te.sum(x[i, k] * x[i, k], k))


@pytest.mark.parametrize(
    ("other", "result"),
    [("bfloat16", "bfloat16"), ("float16", "float32"), ("float64",) * 2, ("int64", "bfloat16")],
)
def test_promotion(other, result):
    x = te.placeholder((2,), "bfloat16")
    assert (x * te.placeholder((2,), other) * 0.1).dtype == result


def test_running_sums_and_scatters_do_not_stall():
    x, at = te.const(np.ones(600, BFLOAT16)), te.const(np.zeros(600, int))
    running, total = te.evaluate([te.ops.cumsum(x), te.ops.segment_sum(x, at, 1)], {})
    assert running.dtype == total.dtype == BFLOAT16
    assert running[-1] == total[0] == 600


def test_numpy():
    y, pullback = squares.vjp(X)
    assert_array_equal(y, TOTALS, strict=True)
    assert_array_equal(pullback(np.ones(2, BFLOAT16))[0], 2 * X, strict=True)
    recorded = autodiff.tensor(X)
    squares(recorded).backward()
    assert_array_equal(recorded.grad, 2 * X, strict=True)


def test_torch():
    torch = pytest.importorskip("torch")
    x = torch.tensor(WIDE).bfloat16().requires_grad_()
    y = squares(x)
    y.sum().backward()
    assert y.dtype == x.grad.dtype == torch.bfloat16
    assert y.tolist() == TOTALS.tolist()
    assert torch.equal(x.grad, 2 * x)


def test_a_recurrence_under_autocast_keeps_one_dtype():
    torch = pytest.importorskip("torch")

    @autodiff.custom_op
    def decay(x, rate):
        return te.iterate(2, lambda t, state: state * rate, x)

    weight, rate = torch.eye(3, requires_grad=True), torch.full((3,), 0.5, requires_grad=True)
    with torch.autocast("cpu"):
        loss = decay(torch.ones(1, 3) @ weight, rate).sum()
    loss.backward()
    assert (weight.grad == 0.75).all()
    assert (rate.grad == 2).all()


def test_jax():
    jax = pytest.importorskip("jax")
    y, pullback = jax.vjp(jax.jit(squares), jax.numpy.asarray(X))
    assert_array_equal(y, TOTALS, strict=True)
    assert_array_equal(pullback(jax.numpy.ones_like(y))[0], 2 * X, strict=True)


@pytest.mark.parametrize("library", ["ml_dtypes", "torch", "jax.numpy"])
def test_naming_a_dtype_of_any_library_does_not_trace_each_call(library):
    module = pytest.importorskip(library)
    narrow = autodiff.custom_op(lambda x: x.astype(module.bfloat16))
    assert_array_equal(narrow(WIDE), X, strict=True)
    assert not narrow.tracer.state().is_opaque
