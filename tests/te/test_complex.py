"""Complex numbers mean what NumPy's do, and their gradients are PyTorch's."""

import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import lowering
import te
from te import ops

RANDOM = np.random.default_rng(0)
Z, W = RANDOM.normal(size=(2, 4, 3)) + 1j * RANDOM.normal(size=(2, 4, 3))
z, w = (te.placeholder(Z.shape, "complex128", name) for name in "zw")
x = te.placeholder(Z.shape, "float64", "x")
FEED = {z: Z, w: W, x: W.real}
k = te.reduce_axis((0, 4), "k")
SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh"
HOLOMORPHIC = {
    **{
        name: (getattr(te, name), getattr(np, name))
        for name in f"{SAME_NAME} asin acos atan asinh acosh atanh".split()
    },
    "rsqrt": (te.rsqrt, lambda v: 1 / np.sqrt(v)),
    "sigmoid": (te.sigmoid, lambda v: 1 / (1 + np.exp(-v))),
    **{
        name: (f, f)
        for name, f in {
            "ratio": lambda v: (2 - v) / (v * 3j + 1),
            "whole powers": lambda v: v**5 + v**-2 + v**0,
            "powers": lambda v: (v + 1j) ** 0.5 + 2**v + (v + 2j) ** v,
        }.items()
    },
}


def at(function, points):
    v = te.placeholder((len(points),), "complex128")
    y = function(v)
    (slope,) = autodiff.differentiate(y, v, te.const(np.ones(len(points))))
    return te.evaluate([y, slope], {v: points})


@pytest.mark.parametrize("name", HOLOMORPHIC)
def test_function_and_its_slope(name):
    ours, theirs = HOLOMORPHIC[name]
    points = np.array([*Z.ravel(), 0.5, 0.4j, -0.3j] if name != "acosh" else [*Z.ravel(), 2, 1j])
    values, slopes = at(ours, points)
    assert_allclose(values, theirs(points), 1e-13)
    differences = (theirs(points + 1e-6) - theirs(points - 1e-6)) / 2e-6
    assert_allclose(slopes, differences.conj(), 1e-7)


@pytest.mark.parametrize("name", ["sqrt", "log", "asin", "acos", "asinh", "acosh", "atanh", "atan"])
def test_both_sides_of_each_branch_cut(name):
    sides = [(size, zero) for size in (-2, -0.5, 2) for zero in (0.0, -0.0)]
    points = np.array([complex(*pair) for side in sides for pair in (side, side[::-1])])
    ours, theirs = HOLOMORPHIC[name]
    assert_allclose(at(ours, points)[0], theirs(points), 1e-14, 1e-15)


def test_far_and_near_arguments():
    assert_allclose(at(lambda v: v / (2 * v), [1e300 + 1e300j, 1e-300j])[0], 0.5)
    assert_allclose(at(te.tanh, [800 + 1j, -800 + 1j]), [[1, -1], [0, 0]])
    assert_allclose(at(te.log1p, [1e-20 + 1e-20j])[0].real, 1e-20)
    assert_allclose(at(te.asinh, [-1e10, 1e-10j])[0], np.asinh([-1e10, 1e-10j]))
    assert at(te.sqrt, [0])[0] == 0
    for function in te.abs, te.angle, te.sign:
        assert_array_equal(at(function, [0]), [[0], [0]])
    values, slopes = at(lambda v: v ** te.const([0, 1, 2, 3]), [0] * 4)
    assert (values.tolist(), slopes.tolist()) == ([1, 0, 0, 0], [0, 1, 0, 0])


@pytest.mark.parametrize(
    "function",
    [
        *(np.real, np.imag, np.conj, np.angle, np.abs, np.sign, np.isfinite, np.sum, np.mean),
        *(np.prod, np.cumsum, np.cumprod, np.var, np.round, operator.neg),
        *(lambda v: v.conj().T @ v, lambda v: v[::-1, 1] * [1j, 2, 3, 4], lambda v: v == Z[0]),
        *(lambda v: np.where(v.real > 0, v, 1), lambda v: np.einsum("ij,kj", v, W.real)),
        *(lambda v: np.concatenate([v, W.real]), lambda v: v.astype("complex64")),
        lambda v: np.pad(v, 1),
    ],
)
def test_whole_tensors(function):
    assert_allclose(te.evaluate(function(z), FEED), function(Z), 1e-13, strict=True)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("complex64", "float64", "complex128"),
        ("complex64", "int64", "complex64"),
        ("float16", 1j, "complex64"),
        ("float64", 1j, "complex128"),
        ("complex64", np.complex128(1j), "complex64"),
    ],
)
def test_promotion(a, b, result):
    other = te.placeholder((), b) if isinstance(b, str) else b
    assert (te.placeholder((2,), a) * other).dtype == result


def test_a_table_of_phases_takes_the_precision_that_it_meets():
    phases = te.compute((4, 4), lambda i, j: te.exp(-2j * np.pi * i * j / 4))
    assert phases.dtype == "complex64"
    assert_allclose(te.evaluate(phases @ z, FEED), np.fft.fft(Z, axis=0), 1e-14)


def test_operators():
    a, signal, taps = Z[:3], z[None], w[None, :, :2]
    pairs = [
        (ops.solve(z[:3], w[0]), np.linalg.solve(a, W[0])),
        (ops.solve(z[:3], x, left=False), W.real @ np.linalg.inv(a)),
        (ops.inv(z[:3]), np.linalg.inv(a)),
        (ops.normalize(z), Z / np.linalg.norm(Z, axis=1, keepdims=True)),
        (ops.conv1d(signal, taps)[0, 0], sum(map(np.correlate, Z, W[:, :2].conj()))),
        (ops.conv_transpose1d(signal, w[:, None])[0, 0], sum(map(np.convolve, Z, W))),
        (ops.triu(z) + ops.full_like(z, 1j), np.triu(Z) + 1j),
        (ops.index_add(z, 0, [1, 1], w[:2])[1], Z[1] + W[0] + W[1]),
        (ops.round(z, 1), Z.round(1)),
    ]
    for tensor, expected in pairs:
        assert_allclose(te.evaluate(tensor, FEED), expected, 1e-12, strict=True)


def test_reducers_and_scatters():
    either = te.comm_reducer(lambda a, b: a + b - a * b, lambda dtype: te.const(0, dtype))
    results = te.compute(
        (3,),
        lambda j: (
            te.sum(z[k, j], k, where=k > 0, init=1j),
            either(z[k, j], k),
            te.logsumexp(z[k, j] + 900, k),
        ),
    )
    scattered = te.scatter((2,), (4,), lambda i: ((i % 2,), z[i, 0]), init=np.array([1.0, 2.0]))
    expected = [
        *(Z[1:].sum(0) + 1j, 1 - (1 - Z).prod(0), np.log(np.exp(Z).sum(0)) + 900),
        Z[:, 0].reshape(2, 2).sum(0) + np.array([1, 2]),
    ]
    for actual, wanted in zip(te.evaluate([*results, scattered], FEED), expected, strict=True):
        assert_allclose(actual, wanted, 1e-13)


def test_scans():
    rate, expected = W[0] / 3, [np.ones(3)]
    for row in Z:
        expected.append(rate * expected[-1] + row)
    rates = te.const(rate)
    alone = te.scan(Z.shape, lambda out, t, j: rates[j] * out[t - 1, j] + z[t, j], 1)
    count, beside = te.scan(
        Z.shape,
        lambda out, t, j: (out[0][t - 1, j] + 1, rates[j] * out[1][t - 1, j] + z[t, j]),
        (0, np.ones(3)),
    )
    loop = te.iterate(4, lambda t, state: rates * state + z[t], np.ones(3, complex))
    assert count.dtype == "int64"
    for y in alone, beside, loop:
        (dz,) = autodiff.differentiate(y[-1], z, w[0])
        values, gradient = te.evaluate([y, dz], FEED)
        assert_allclose(values, expected[1:], 1e-13, strict=True)
        assert_allclose(gradient, [W[0] * rate.conj() ** n for n in (3, 2, 1, 0)], 1e-13)


def test_loops_that_decide_when_to_stop():
    c, start = z[0] / 9, ops.zeros((3,), "complex128")
    root = te.fixed_point(lambda u: u * u + c, start, 1e-14)
    _, power = te.while_loop(lambda n, u: n < 3, lambda n, u: (n + 1, u * c), (0, start + 1))
    slopes = [autodiff.differentiate(y, c, ops.ones_like(y))[0] for y in (root, power)]
    at = Z[0] / 9
    radical = np.sqrt(1 - 4 * at)
    expected = [(1 - radical) / 2, at**3, 1 / radical.conj(), 3 * at.conj() ** 2]
    assert_allclose(te.evaluate([root, power, *slopes], FEED), expected, 1e-10)


def test_gradients_by_real_computed_and_complex_tensors():
    middle = z * x
    y = middle * te.conj(middle) * 0.5
    dz, dx, dmiddle = te.evaluate(autodiff.differentiate(y.real.sum(), [z, x, middle]), FEED)
    assert_allclose(dz, Z * W.real**2, strict=True)
    assert_allclose(dx, abs(Z) ** 2 * W.real, strict=True)
    assert_allclose(dmiddle, Z * W.real, strict=True)
    assert_allclose(te.evaluate(autodiff.jvp(te.sin(z), z, w), FEED), np.cos(Z) * W)


def test_a_custom_gradient():
    def rule(t, deps, head):
        return [head * te.conj(t), te.real(head)]

    y = te.custom_gradient(z * x, [z, x], rule)
    dz, dx = te.evaluate(autodiff.differentiate(y, [z, x], w), FEED)
    assert_allclose(dz, W * (Z * W.real).conj())
    assert_allclose(dx, W.real)


def test_kernels_and_tensors_pickle():
    y, again = pickle.loads(pickle.dumps((z * z, z)))
    outputs = [y, *autodiff.differentiate(y, again, te.const(W)), te.abs(y)]
    kernel = pickle.loads(pickle.dumps(lowering.build(outputs, [again])))
    expected = [Z * Z, 2 * Z.conj() * W, abs(Z) ** 2]
    for given in Z, np.asfortranarray(Z), Z.tolist():
        for actual, wanted in zip(kernel(given), expected, strict=True):
            assert_allclose(actual, wanted, 1e-14, strict=True)
    with pytest.raises(TypeError, match="z is complex128, but got an array of float64"):
        kernel(Z.real)


def test_check_grad():
    autodiff.check_grad(te.exp(z) * x, [z, x], in_range={z: Z})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: z < w, "An order is defined only for real numbers"),
        (lambda: te.erf(z), "erf is defined only for real numbers"),
        (lambda: z.max(), "is complex, but is used where only a real number can be"),
        (lambda: z.astype("float64"), "Take te.real, te.imag, te.abs or te.angle of it"),
        (lambda: te.const(Z, "float32"), "Complex numbers cannot be float32"),
        (lambda: te.evaluate(x, {x: Z}), "x is float64, but was given complex numbers"),
        (lambda: ops.mse_loss(z, w), "mse_loss takes only real tensors, but z is complex128"),
        (lambda: te.scatter((2,), (2,), lambda i: (i, z[i, 0]), "max"), "has no order"),
        (lambda: autodiff.differentiate(z * z, z), "Give a head"),
        (lambda: autodiff.differentiate(x * x, x, z), "Heads must be real, but z is complex128"),
        (lambda: te.iterate(2, lambda t, u: u * z, x), "Start it as a complex number"),
        (lambda: te.scan((2,), lambda out, t: 1j, dtype="float32"), "is complex, but is used"),
        (lambda: autodiff.jvp(x * x, x, z), "Tangents must be real"),
    ],
)
def test_mistake(mistake, message):
    with pytest.raises(TypeError, match=message):
        mistake()
