"""Factorisations and solutions: every order of gradient, loops, batches and singular input."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import lowering
import te
from te import ops
from tests.te.ops.harness import assert_close, like_torch, normal, placeholders, run, torch_module

torch = torch_module()
GENERAL = normal(2, 3, 3)
DEFINITE = GENERAL @ GENERAL.mT + np.eye(3)


def symmetric(a):
    return (a + a.mT) / 2


PAIRS = {
    "cholesky": (ops.cholesky, lambda a: torch.linalg.cholesky(symmetric(a)), DEFINITE),
    "inv": (ops.inv, torch.linalg.inv, GENERAL),
    "slogdet": (lambda a: ops.slogdet(a).logabsdet, lambda a: a.slogdet()[1], GENERAL),
    "solve": (lambda a: ops.solve(a, a * a), lambda a: torch.linalg.solve(a, a * a), GENERAL),
    "solve_triangular": (
        lambda a: ops.solve_triangular(a, a * a, upper=True, left=False),
        lambda a: torch.linalg.solve_triangular(a, a * a, upper=True, left=False),
        DEFINITE,
    ),
}


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("order", [2, pytest.param(3, marks=pytest.mark.long)])
def test_higher_orders_and_forward_mode(name, order):
    ours, theirs, a = PAIRS[name]

    def our_gradient(x):
        y = ours(x)
        for _ in range(order - 1):
            (y,) = autodiff.differentiate(ops.sum(te.sin(y)), [x])
        return y

    def their_gradient(x):
        y = theirs(x)
        for _ in range(order - 1):
            (y,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return y

    like_torch(ours, theirs, a)
    like_torch(our_gradient, their_gradient, a, symbolic=False)
    tangent = normal(*a.shape, seed=2)
    expected = torch.func.jvp(theirs, (torch.tensor(a),), (torch.tensor(tangent),))[1]
    assert_close(run(lambda x, t: autodiff.jvp(ours(x), [x], [t]), a, tangent), expected.numpy())


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((4, 4), (4,)),
        ((2, 4, 4), (2, 4)),
        ((4, 4), (2, 4, 3)),
        ((2, 1, 4, 4), (3, 4, 1)),
        ((0, 0), (0, 2)),
    ],
)
def test_solve_broadcasts(a, b):
    like_torch(ops.solve, torch.linalg.solve, normal(*a), normal(*b), symbolic=0 not in a)


def test_a_triangle_alone_is_read():
    a = np.array([[np.nan, np.nan], [3, np.nan]])
    x = run(lambda a: ops.solve_triangular(a, [1.0, 5.0], upper=False, unitriangular=True), a)
    assert x.tolist() == [1, 2]


def kalman(library, noise, readings):
    """One step of a filter's variance and mean, and the likelihood of the reading."""

    def step(t, variance, mean):
        total = variance + noise
        gain = library.solve(total, variance)
        white = library.solve_triangular(
            library.cholesky(symmetric(total)), (readings[t] - mean)[:, None], upper=False
        )
        change = white[:, 0] * library.slogdet(total)[1]
        return variance - variance @ gain, mean + library.inv(total) @ change

    return step


def test_in_a_loop_compiled():
    def ours(noise, readings):
        return te.iterate(3, kalman(ops, noise, readings), [noise * noise, readings[0]])[1]

    def theirs(noise, readings):
        states = [(noise * noise, readings[0])]
        for t in range(3):
            states.append(kalman(torch.linalg, noise, readings)(t, *states[-1]))
        return torch.stack([mean for _, mean in states[1:]])

    arrays = DEFINITE[0], normal(3, 3)
    like_torch(ours, theirs, *arrays, symbolic=False)
    inputs = placeholders(arrays)
    results = [*autodiff.differentiate(ops.sum(ours(*inputs)), inputs)]
    expected = te.evaluate(results, dict(zip(inputs, arrays, strict=True)))
    for actual, wanted in zip(lowering.build(results, inputs)(*arrays), expected, strict=True):
        assert_close(actual, wanted)


@pytest.mark.long
def test_under_vmap_with_one_matrix_for_all():
    def gradients(solve):
        loss = torch.func.grad(lambda a, b: solve(a, b).square().sum(), (0, 1))
        return torch.vmap(loss, (None, 0))(torch.tensor(GENERAL[0]), torch.tensor(normal(5, 3)))

    torch.testing.assert_close(
        gradients(autodiff.custom_op(ops.solve)), gradients(torch.linalg.solve)
    )


def test_a_pickle_keeps_the_rules():
    (a,) = placeholders([DEFINITE])
    a, y = pickle.loads(
        pickle.dumps((a, ops.sum(ops.slogdet(a).logabsdet + ops.sum(0 * ops.inv(a)))))
    )
    assert_close(
        te.evaluate(autodiff.differentiate(y, [a])[0], {a: DEFINITE}), np.linalg.inv(DEFINITE)
    )


@pytest.fixture(scope="module", params=["float32", pytest.param("float64", marks=pytest.mark.long)])
def everything(request):
    """One kernel for every size, and the interpreter."""
    n, dtype = te.var("n"), request.param
    a, b = (te.placeholder((te.var("batch"), n, k), dtype) for k in (n, te.var("k")))
    results = [ops.cholesky(a), ops.solve(a, b), ops.solve(a, b.mT, left=False).mT, *ops.slogdet(a)]
    results += [ops.solve_triangular(a, b, upper=upper) for upper in (False, True)]
    kernel = lowering.build(results, [a, b])

    def both(left, right):
        left, right = np.asarray(left, dtype), np.asarray(right, dtype)
        return kernel(left, right), te.evaluate(results, {a: left, b: right})

    return both


@pytest.mark.parametrize("n", [0, 1, 2, 3, 4, 7, 16, 31, 37])
def test_every_width_of_strip(everything, n):
    m, b = normal(2, n, n), normal(2, n, 38 - n)
    definite = m @ m.mT + n * np.eye(n)
    for results in everything(definite, b):
        assert_allclose(results[0], np.linalg.cholesky(definite), 1e-4, 1e-5)
        for x, triangle in zip(results[-2:], (np.tril, np.triu), strict=True):
            assert_allclose(triangle(definite) @ x, b, atol=1e-5)
    shuffled = definite[:, np.random.default_rng(n).permutation(n)] + m
    for _, x, transposed, sign, size, *_ in everything(shuffled, b):
        assert_allclose([shuffled @ x, shuffled.mT @ transposed], [b, b], atol=1e-4)
        assert_allclose((sign, size), np.linalg.slogdet(shuffled), 1e-5, 1e-5)


@pytest.mark.parametrize("n", [2, 3, 9, 20])
def test_what_is_singular_but_for_rounding_gives_nan(everything, n):
    u, v, scales = normal(20, n, n - 1), normal(20, n, n - 1, seed=1), 10 ** (2 * normal(20, n, 1))
    for a in (u @ v.mT, scales * u @ v.mT, u @ u.mT, np.ones((20, n, n)), np.zeros((20, n, n))):
        for factor, x, transposed, sign, size, *_ in everything(a, u):
            assert np.isnan([x, transposed]).all()
            assert np.isnan(factor).all() or not np.allclose(a, a.mT)
            assert_array_equal((sign, size), [[0] * 20, [-np.inf] * 20])


def test_each_matrix_fails_alone(everything):
    a = [[[4, 0], [0, 1e-30]], [[1, 2], [2, 1]], [[0, 1], [1, 1]], [[0, np.nan], [0, 1]]]
    for factor, x, _, sign, _, lower, _ in everything(a, np.ones((4, 2, 1))):
        assert_allclose(factor, [[[2, 0], [0, 1e-15]], *np.full((3, 2, 2), np.nan)], 1e-6)
        assert_allclose(x[..., 0], [[0.25, 1e30], [1 / 3, 1 / 3], [0, 1], [np.nan] * 2], 1e-6)
        assert_array_equal(sign, [1, -1, -1, np.nan])
        assert np.isnan(lower).all(axis=(1, 2)).tolist() == [False, False, True, True]


def test_dtypes():
    half, whole = te.placeholder((2, 2), "float16"), te.placeholder((2, 2), "int8")
    assert {
        ops.inv(half).dtype,
        ops.solve(half, [1.0, 2.0]).dtype,
        ops.slogdet(half).sign.dtype,
    } == {"float16"}
    assert ops.cholesky(whole).dtype == ops.solve(whole, whole).dtype == "float64"
    assert_close(run(lambda b: ops.solve([[0.1, 0], [0, 3]], b), np.ones(2)), [10, 1 / 3])
