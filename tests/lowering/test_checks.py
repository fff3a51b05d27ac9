"""An index that can leave its tensor is an error: at build where that can be shown."""

import numpy as np
import pytest

import autodiff
import lowering
import te
from tests.lowering.harness import EAGER, PLAIN, kernel_for

n, m = te.var("n"), te.var("m")
ON_BOTH = pytest.mark.parametrize("target", [PLAIN, EAGER[0]], ids=["plain", "eager"])


def ones(*shape):
    return np.ones(shape, "float32")


def smoothed(x, length):
    k = te.reduce_axis((0, 3), "k")
    return te.compute((length,), lambda i: te.sum(x[i + k], axis=k), "y")


def test_a_window_past_the_end_is_refused_at_build_with_the_point_and_the_cure():
    x = te.placeholder((10,), name="x")
    with pytest.raises(IndexError) as error:
        lowering.lower(smoothed(x, 9), [x])
    what, cure, site = str(error.value).splitlines()
    assert what == (
        "y reads x[i + k], which reaches 10 at i=8, k=2, but x has 10 elements on axis 0."
    )
    assert "te.if_then_else" in cure
    assert "y is defined at test_checks.py:" in site


@pytest.mark.parametrize(
    ("size", "index", "reaches"),
    [
        (n, lambda i: i + 1, "10 at i=9, n=10"),
        (n, lambda i: i - 1, "-1 at i=0, n=10"),
        (10**10, lambda i: i + 1, "10000000000 at i=9999999999"),
        (10, lambda i: i * i, "81 at i=9"),
        (3, lambda i: te.const(np.array([0, 5, 1]))[i], "5 at i=1"),
    ],
)
def test_a_certain_failure_is_refused_at_build(size, index, reaches):
    x = te.placeholder((size,), name="x")
    with pytest.raises(IndexError, match=f"which reaches {reaches}, but x has"):
        lowering.lower(te.compute(x.shape, lambda i: x[index(i)], "y"), [x])


def test_a_scatter_past_the_end_is_refused_at_build():
    x = te.placeholder((8,), name="x")
    with pytest.raises(IndexError, match=r"y writes .* reaches 14 at i=7"):
        lowering.lower(te.scatter((8,), (8,), lambda i: ((2 * i,), x[i]), name="y"), [x])


def test_a_proved_index_costs_no_check():
    x = te.placeholder((n,), name="x")
    guarded = te.compute((n,), lambda i: te.if_then_else(i > 0, x[i - 1], x[(i + 3) % n]))
    assert not lowering.lower([smoothed(x, n - 2), guarded], [x]).checks


@ON_BOTH
def test_an_index_that_depends_on_sizes_is_checked_at_each_call(target):
    x = te.placeholder((n,), name="x")
    kernel = kernel_for(target, [smoothed(x, m)], [x])
    assert kernel(ones(6), sizes={m: 4})[0].tolist() == [3] * 4
    assert kernel(ones(0), sizes={m: 0})[0].size == 0
    with pytest.raises(IndexError, match="reaches 6 at i=4, k=2, but x has 6 elements"):
        kernel(ones(6), sizes={m: 5})


@ON_BOTH
def test_a_gradient_alone_checks_the_indices_of_its_forward_pass(target):
    x, p = te.placeholder((n, 20), name="x"), te.placeholder((m,), "int64", "p")
    y = te.compute((m, 20), lambda i, j: te.if_then_else(p[i] != -100, x[p[i], j], 0), "y")
    g = te.placeholder(y.shape, name="g")
    kernel = kernel_for(target, autodiff.differentiate(y, [x], g), [p, g])
    (dx,) = kernel([2, -100, 2], ones(3, 20), sizes={n: 3})
    assert dx[:, 0].tolist() == [0, 0, 2]
    for bad in 3, -1, 2**63 - 1, -(2**63):
        with pytest.raises(
            IndexError, match=rf"y reads x\[p\[i\], j\], which reaches {bad} at i=1"
        ):
            kernel([0, bad], ones(2, 20), sizes={n: 3})
    with pytest.raises(IndexError, match="x has 0 elements"):
        kernel([0], ones(1, 20), sizes={n: 0})


@ON_BOTH
@pytest.mark.parametrize("computed", [False, True])
def test_row_bounds_from_bad_data_fail_at_once(target, computed):
    """Running such a row before its check would take for ever."""
    x, column = te.placeholder((4, 20), name="x"), te.placeholder((n,), "int32", "column")
    given = te.placeholder((4,), "int64", "start")
    earlier = te.compute((3, 20), lambda i, d: te.exp(x[i, d]), "earlier")
    start = te.ops.cumsum(given) if computed else given

    def row(i, d):
        k = te.reduce_axis((start[i], start[i + 1]), "k")
        return te.sum(x[column[k], d], axis=k) + earlier[i, d]

    kernel = kernel_for(target, [earlier, te.compute((3, 20), row, "y")], [x, column, given])
    zeros = np.zeros((4, 20), "float32")
    assert kernel(zeros, [0, 1, 2, 3], [0, 1, 1, 2])[1].tolist() == ones(3, 20).tolist()
    for bounds in [0, 1, 1, 2**62], [-(2**62), 2**62, 0, 0], [-(2**63), 2**63 - 1, 1, 1]:
        with pytest.raises(IndexError, match=r"y reads column\[k\]"):
            kernel(zeros, [0, 1, 2, 3], bounds)


@ON_BOTH
def test_an_index_that_a_recurrence_computes_is_checked(target):
    link = te.placeholder((5,), "int64", "link")
    walk = te.scan((n, 2), lambda at, t, i: link[at[t - 1, i]], init=0, dtype="int64", name="walk")
    kernel = kernel_for(target, [walk], [link])
    assert kernel([1, 2, 99, 0, 0], sizes={n: 3})[0][:, 1].tolist() == [1, 2, 99]
    with pytest.raises(IndexError, match="reaches 99 at t=3"):
        kernel([1, 2, 99, 0, 0], sizes={n: 4})


def test_an_index_cast_from_nan_is_an_error():
    x = te.placeholder((20,), name="x")
    kernel = lowering.build(te.compute((20,), lambda i: x[x[i].astype("int64")], "y"), [x])
    with pytest.raises(IndexError, match=f"reaches {-(2**63)} at i=0"):
        kernel(ones(20) * np.nan)


def test_a_constant_index_is_checked_against_a_symbolic_size():
    x = te.placeholder((n,), name="x")
    kernel = lowering.build(te.compute((), lambda: x[2], "y"), [x])
    assert kernel([5, 6, 7]) == 7
    with pytest.raises(IndexError, match="reaches 2, but x has 2 elements"):
        kernel([5, 6])
