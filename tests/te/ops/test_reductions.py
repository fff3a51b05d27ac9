"""Reductions, running totals, ordering and contractions."""

import warnings

import numpy as np
import pytest

import autodiff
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
    run,
    torch_module,
)

X = normal(3, 1, 4)
TIED = np.float32([[1, np.nan, 1, 0, np.nan], [2, -0.0, 2, 0, -np.inf]])


def same(name, *arrays, symbolic=True, **options):
    with warnings.catch_warnings(action="ignore"):
        like_numpy(
            lambda *xs: getattr(ops, name)(*xs, **options),
            lambda *xs: getattr(np, name)(*xs, **options),
            *arrays,
            symbolic=symbolic,
        )


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "mean", "median"])
@pytest.mark.parametrize("axis", [None, 1, -1, (2, 0), ()])
def test_axes_and_dtypes(name, axis):
    same(name, X, axis=axis)
    same(name, X.astype("float16"), axis=axis, keepdims=True, symbolic=False)
    same(name, integers(-9, 9, 3, 1, 4, dtype="int8"), axis=axis, symbolic=False)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "mean", "logsumexp"])
@pytest.mark.parametrize(("dim", "keepdim"), [(0, False), (-1, True), (1, False)])
def test_gradients(name, dim, keepdim):
    reference = getattr(torch_module(), {"max": "amax", "min": "amin"}.get(name, name))
    like_torch(
        lambda x: getattr(ops, name)(x, dim=dim, keepdim=keepdim),
        lambda x: reference(x, dim, keepdim),
        np.round(X),  # with ties and zeros
    )


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "median"])
@pytest.mark.parametrize("axis", [0, 1])
def test_empty(name, axis):
    same(name, normal(0, 3), axis=axis)


def test_an_empty_extreme_is_its_identity():
    results = run(lambda x: [ops.max(x), ops.min(x), ops.logsumexp(x), ops.argmax(x)], normal(0))
    assert results == (-np.inf, np.inf, -np.inf, -1)


def test_dtype_initial_and_where():
    mask = np.array([True, False, True, True])
    for name in ("sum", "prod", "max", "min"):
        same(name, X, axis=-1, initial=0.5, where=mask, symbolic=(3,))
    same("mean", X, axis=(0, 2), where=mask, symbolic=(3,))
    for name in ("sum", "prod", "mean", "cumsum", "cumprod"):
        same(name, integers(1, 4, 5), dtype="float32")
    same("sum", integers(90, 99, 5), dtype="int8")
    same("sum", X > 0)
    same("max", X > 0, axis=0)


def test_a_half_mean_counts_past_the_largest_half():
    assert run(ops.mean, np.full(70_000, 3, "float16")) == 3


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("keepdims", [False, True])
def test_first_best(name, axis, keepdims):
    for x in (X, TIED, X > 0):
        same(name, x, axis=axis, keepdims=keepdims)


@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_running_totals(name, axis):
    for x in (X.astype("float16"), integers(-9, 99, 3, 4, dtype="int8"), X > 0, normal(2, 0)):
        same(name, x, axis=axis, symbolic=False)
    if axis is not None:
        function, reference = getattr(ops, name), getattr(torch_module(), name)
        like_torch(lambda x: function(x, axis), lambda x: reference(x, axis), np.round(2 * X))
        like_torch(
            lambda x: function(x, axis, reverse=True),
            lambda x: reference(x.flip(axis), axis).flip(axis),
            X,
        )


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("x", [X, TIED, normal(0, 2), X > 0])
def test_sorting_is_stable(x, axis):
    same("sort", x, axis=axis)
    like_numpy(lambda x: ops.argsort(x, axis), lambda x: np.argsort(x, axis, stable=True), x)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("down", [False, True])
def test_sort_and_topk_gradients(axis, down):
    like_torch(
        lambda x: (ops.sort(x, axis, down), ops.argsort(x, axis, down)),
        lambda x: x.sort(dim=axis, descending=down, stable=True),
        np.round(X),
    )
    for k in (0, 2):
        like_torch(
            lambda x, k=k: ops.topk(x, k, axis, down),
            lambda x, k=k: x.topk(k, axis, down),
            normal(3, 2, 5),
        )


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "nearest", "midpoint"])
@pytest.mark.parametrize(("q", "axis"), [(0.3, None), ([0, 0.5, 1], 0), ([[0.9], [0.2]], (0, -1))])
def test_quantiles(method, q, axis):
    same("quantile", X, q=q, axis=axis, method=method)
    same("percentile", integers(0, 99, 5, 2, 3), q=np.multiply(q, 100), axis=axis, method=method)
    same("quantile", X, q=q, axis=axis, method=method, keepdims=True, symbolic=False)


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_quantile_gradients_by_x_and_q(axis):
    torch = torch_module()
    q = np.array([0.1, 0.65])
    like_torch(lambda x, q: ops.quantile(x, q, axis), lambda x, q: torch.quantile(x, q, axis), X, q)
    like_torch(lambda x: ops.median(x, axis), lambda x: torch.quantile(x, 0.5, axis), X)


def test_the_gradient_goes_to_the_selected_elements():
    assert gradient(ops.median, [5.0, 1, 3]).tolist() == [0, 0, 1]
    assert gradient(ops.median, [5.0, 1, 3, 2]).tolist() == [0, 0, 0.5, 0.5]
    assert gradient(lambda x: ops.percentile(x, 25), [5.0, 1, 3, 2]).tolist() == [0, 0.25, 0, 0.75]


def test_median_of_special_values():
    rows = np.float32([[1, np.nan, 0], [np.inf, np.inf, 0], [-np.inf, 1, -np.inf], [3e38] * 3])
    same("median", rows, axis=1)
    same("median", rows[:3, :2], axis=1)
    assert np.isnan(run(ops.quantile, X, 1.5))


def test_selection_stores_no_array_of_indices():
    x = te.placeholder((2, 10**9))
    assert lowering.estimate_performance(ops.median(x)).memory < 10


@pytest.mark.parametrize("x", [TIED, X > 0, np.zeros(3), normal(0, 2), np.array(2)])
def test_flatnonzero(x):
    same("flatnonzero", x)
    padded = np.concatenate([np.flatnonzero(x), np.full(8, -1)])
    for size in (0, 2, 8):
        assert_close(run(lambda x, size=size: ops.flatnonzero(x, size) + 0, x), padded[:size])


@pytest.mark.parametrize("dtype", ["float16", "int64", "bool"])
def test_routines_in_a_kernel_of_any_size(dtype):
    x = te.placeholder((2, te.var("n")), dtype)
    outputs = [
        ops.flatnonzero(x),
        ops.argsort(x, 0),
        ops.sort(x, descending=True),
        ops.median(x, 1),
    ]
    kernel = lowering.build(outputs, [x])
    for count in (0, 1, 2001):
        values = integers(-9, 9, 2, count, dtype=dtype)
        for actual, wanted in zip(kernel(values), te.evaluate(outputs, {x: values}), strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


def test_flatnonzero_has_zero_gradient():
    x = te.placeholder((3,))
    (dx,) = autodiff.differentiate(ops.sum(ops.flatnonzero(x, 2) * 1.5), [x])
    assert te.evaluate(dx, {x: [1, 0, 2]}).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3,), (5, 3, 4)),
        ((2, 0), (0, 4)),
        ((2, 1), (1, 4)),
        ((5, 1, 2, 3), (6, 3, 4)),
    ],
)
def test_matmul(a, b):
    like_torch(lambda a, b: a @ b, torch_module().matmul, normal(*a), normal(*b, seed=1))
    same("matmul", integers(-99, 99, *a, dtype="int8"), integers(0, 99, *b, dtype="uint8"))
    same("matmul", normal(*a) > 0, normal(*b) > 0, symbolic=False)


@pytest.mark.parametrize("axes", [0, 2, ([2, 1], [1, 0]), (-1, 1)])
def test_tensordot(axes):
    a, b = normal(2, 3, 4), normal(3, 4, 5)
    same("tensordot", a, b, axes=axes)
    dims = ([-1], [1]) if axes == (-1, 1) else axes
    torch = torch_module()
    like_torch(lambda *x: ops.tensordot(*x, axes), lambda *x: torch.tensordot(*x, dims), a, b)


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 0, 3)])
def test_dense(shape):
    linear = torch_module().nn.functional.linear
    like_torch(ops.dense, linear, normal(*shape), normal(4, 3))
    like_torch(ops.dense, linear, normal(*shape), normal(4, 3), normal(4))


@pytest.mark.parametrize(
    ("formula", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iij->ji", [(3, 3, 2)]),
        ("i,j->", [(3,), (4,)]),
        (",i", [(), (4,)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("...ij, ...jk -> ...ik", [(5, 1, 2, 3), (6, 3, 4)]),
        ("i...,iA", [(2, 3, 4), (2, 5)]),
        ("ab,bc,cd,da,b->b", [(2, 3), (3, 4), (4, 5), (5, 2), (3,)]),
    ],
)
def test_einsum(formula, shapes):
    einsum, arrays = torch_module().einsum, [np.asarray(normal(*shape)) for shape in shapes]
    like_torch(lambda *x: ops.einsum(formula, *x), lambda *x: einsum(formula, *x), *arrays)


def test_einsum_contracts_the_cheapest_pair_first():
    a, v = te.placeholder((100, 100)), te.placeholder((100,))
    assert lowering.estimate_performance(ops.einsum("ij,jk,k", a, a, v)).multiplications == 20_000
