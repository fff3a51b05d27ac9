"""An op on complex arrays has the gradient that its library would give for the same formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff
import te

Z = np.array([1 + 2j, -0.5j, 0.3], "complex64")
X = np.array([0.5, -1, 2], "float32")
HEAD = np.array([1j, 2 - 1j, 1], "complex64")
# In PyTorch's convention, in which `z -= rate * dz` descends.
DZ, DX = HEAD * (2 * Z * X).conj(), (HEAD * (Z * Z).conj()).real


def formula(z, x):
    return z * z * x


op = autodiff.custom_op(formula)


def test_numpy():
    y, pullback = op.vjp(Z, X)
    for values in y, op(Z, X), op(Z, X):
        assert_allclose(values, formula(Z, X), 1e-6, strict=True)
    for actual, expected in zip(pullback(HEAD), (DZ, DX), strict=True):
        assert_allclose(actual, expected, 1e-6, strict=True)


def test_recorded_tensors():
    z, x = autodiff.tensor(Z.tolist()), autodiff.tensor(X)
    y = op(z, x)
    (y * 1j).backward(HEAD * 1j)
    for tensor, expected in (y, HEAD), (z, DZ), (x, DX):
        assert_allclose(tensor.grad, expected, 1e-6, strict=True)


def test_a_changing_float_in_a_phase_stays_open():
    turn = autodiff.custom_op(lambda z, angle: z * te.exp(1j * angle))
    for angle in 0.1, 0.2, 0.3, 0.4:
        assert_allclose(turn(Z, angle), Z * complex(np.exp(1j * angle)), 1e-6, strict=True)
    assert len(turn.tracer.cache._traces) == 2


def test_torch():
    torch = pytest.importorskip("torch")
    z, x = torch.tensor(Z.conj(), requires_grad=True), torch.tensor(X, requires_grad=True)
    ours, theirs = (
        [y := f(z.conj(), x), *torch.autograd.grad(y, [z, x], torch.tensor(HEAD))]
        for f in (op, formula)
    )
    torch.testing.assert_close(ours, theirs)


def test_jax():
    jax = pytest.importorskip("jax")
    ours, theirs = (jax.jit(lambda *a, f=f: jax.vjp(f, *a)[1](HEAD))(Z, X) for f in (op, formula))
    for actual, expected in zip(ours, theirs, strict=True):
        assert_allclose(actual, expected, 1e-6, strict=True)
