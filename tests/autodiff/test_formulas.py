"""Printed gradients read as a person would derive them."""

import numpy as np
import pytest

import autodiff
import lowering
import te
from tests.autodiff.checking import assert_derivatives

n, m = te.var("n"), te.var("m")
SHAPES = {"A": (n, m), "B": (m, 5), "S": (n, n), "x": (n,), "v": (m,), "w": (3,), "f": (n * m,)}
A, B, S, x, v, w, f = (te.placeholder(shape, name=name) for name, shape in SHAPES.items())
p = te.placeholder((m,), "int64", "p")
kn, km, k3 = (te.reduce_axis((0, extent), "k") for extent in (n, m, 3))


def formulas(tensors):
    lines = te.pretty(tensors).splitlines()
    return [
        " ".join(line.split()) for line in lines if ": float32[" not in line and ": int" not in line
    ]


def lower_sum(i):
    k = te.reduce_axis((0, i + 1), "k")
    return te.sum(x[k], axis=k)


# name: (shape, body, inputs, the gradient under the head g)
CASES = {
    "matmul": (
        (n, 5), lambda i, j: te.sum(A[i, km] * B[km, j], axis=km), [A, B],
        "dA[i, k] = sum(g[i, j] * B[k, j] for j < 5)",
        "dB[k, j] = sum(g[i, j] * A[i, k] for i < n)",
    ),
    "flatten": ((n * m,), lambda i: A[i // m, i % m], [A], "dA[i, j] = g[m * i + j]"),
    "unflatten": ((n, m), lambda i, j: f[i * m + j], [f], "df[i] = g[i // m, i % m]"),
    "reshape": (
        (m, n), lambda i, j: A[divmod(i * n + j, m)], [A],
        "dA[i, j] = g[(m * i + j) // n, (m * i + j) % n]",
    ),
    "transpose": ((m, n), lambda i, j: A[j, i], [A], "dA[j, i] = g[i, j]"),
    "symmetrise": ((n, n), lambda i, j: S[i, j] + S[j, i], [S], "dS[i, j] = g[i, j] + g[j, i]"),
    "flip": ((n,), lambda i: x[n - 1 - i], [x], "dx[i] = g[n - i - 1]"),
    "roll": ((n,), lambda i: x[(i + 1) % n], [x], "dx[i] = g[(i - 1) % n]"),
    "repeat": ((2 * n,), lambda i: x[i // 2], [x], "dx[i] = sum(g[r + 2 * i] for r < 2)"),
    "tile": ((3 * n,), lambda j: x[j % n], [x], "dx[i] = sum(g[n * j + i] for j < 3)"),
    "stride": (
        ((n + 1) // 2,), lambda i: x[2 * i], [x], "dx[i] = g[i // 2] if i % 2 == 0 else 0.0",
    ),
    "pad": (
        (n + 2,), lambda i: te.if_then_else(te.all(i > 0, i <= n), x[i - 1], 0), [x],
        "dx[i] = g[i + 1]",
    ),
    "window": (
        (n - 2,), lambda i: te.sum(te.tanh(x[i + k3]) * w[k3], axis=k3), [x, w],
        "dx[i] = sum(g[i - k] * w[k] for max(0, i - n + 3) <= k < min(3, i + 1))"
        " * (1.0 - tanh(x[i])**2)",
        "dw[k] = sum(g[i] * tanh(x[i + k]) for i < n - 2)",
    ),
    "triangle": ((n,), lower_sum, [x], "dx[k] = sum(g[i] for k <= i < n)"),
    "guard as bound": (
        (n,), lambda i: te.sum(S[i, kn] * x[kn], axis=kn, where=kn <= i), [x, S],
        "dx[k] = sum(g[i] * S[i, k] for k <= i < n)",
        "dS[i, k] = g[i] * x[k] if i >= k else 0.0",
    ),
    "take": ((m,), lambda i: x[p[i]], [x], "dx[i] = 0.0", "dx[p[i]] += g[i] for i < m"),
    "mean": ((), lambda: te.sum(x[kn], axis=kn) / n, [x], "dx[k] = g / float32(n)"),
    "cube": ((n,), lambda i: x[i] ** 3, [x], "dx[i] = 3.0 * g[i] * x[i]**2"),
    "branch": (
        (n,), lambda i: te.if_then_else(x[i] > 0, te.log(x[i]), 0), [x],
        "dx[i] = g[i] / x[i] if x[i] > 0.0 else 0.0",
    ),
    "invariant factor": (
        (n, m), lambda i, j: x[i] * x[i] * v[j], [x],
        "dx[i] = sum(g[i, j] * v[j] for j < m) * 2.0 * x[i]",
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_gradient(case):
    shape, body, inputs, *expected = case
    y = te.compute(shape, body, "y")
    assert formulas(autodiff.differentiate(y, inputs, te.placeholder(shape, name="g"))) == expected


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [("nhw", "h * w * i + w * j + k"), (("n", "h", 4), "4 * h * i + 4 * j + k")],
)
def test_a_ravel_of_several_symbolic_sizes(sizes, expected):
    z = te.placeholder([te.var(s) if isinstance(s, str) else s for s in sizes], name="z")
    y = te.ops.ravel(z)
    gradient = autodiff.differentiate(y, z, te.placeholder(y.shape, name="g"))
    assert formulas(gradient) == [f"dz[i, j, k] = g[{expected}]"]


def test_a_scatter_gives_a_gather():
    y = te.scatter((n,), (m,), lambda i: ((p[i],), v[i]))
    g = te.placeholder((n,), name="g")
    assert formulas(autodiff.differentiate(y, v, g)) == ["dv[i] = g[p[i]]"]


def test_a_running_sum_gives_one_in_the_other_direction():
    y = te.scan((n,), lambda out, i: out[i - 1] + x[i])
    assert formulas(autodiff.differentiate(y, x, te.placeholder((n,), name="g"))) == [
        "for i < n, last to first:",
        "dy_total[i] = float64(g[i]) + (dy_total[i + 1] if i < n - 1 else 0.0)",
        "dx[i] = float32(dy_total[i])",
    ]


def test_a_constant_head_folds_and_a_sum_over_an_unused_axis_is_a_product():
    y = te.compute((n, m), lambda i, j: te.sin(x[i]))
    ones = te.compute(y.shape, lambda i, j: 1.0)
    assert formulas(autodiff.differentiate(y, x, ones)) == ["dx[i] = float32(m) * cos(x[i])"]


def test_jacobians_have_no_sum_over_the_identity():
    y = te.compute((n,), lambda i: te.sum(A[i, km] * v[km], axis=km))
    assert formulas(autodiff.differentiate(y, [v, A])) == [
        "dv[p, k] = A[p, k]",
        "dA[p, i, k] = v[k] if i == p else 0.0",
    ]


def test_a_tangent_is_one_forward_pass():
    y = te.compute((n,), lambda i: te.tanh(te.sum(A[i, km] * v[km], axis=km)), "y")
    assert formulas(autodiff.jvp(y, v, te.placeholder((m,), name="u"))) == [
        "y[i] = tanh(sum(A[i, k] * v[k] for k < m))",
        "dy[i] = sum(u[k] * A[i, k] for k < m) * (1.0 - y[i]**2)",
    ]


def test_equal_stages_merge_and_views_cost_no_memory():
    first, second = (te.compute((m, n), lambda i, j: A[j, i]) for _ in range(2))
    bias, other = te.placeholder((m, 1)), te.placeholder((m, 1))
    y = first + bias + second + other
    gradients = autodiff.differentiate(y, [A, bias, other], te.placeholder(y.shape))
    assert lowering.estimate_performance(gradients, {n: 10, m: 7}) <= (160, 70, 84)


def test_an_interpolation_visits_its_corners_once_though_its_positions_are_stored():
    table, u = te.placeholder((3, 9), "float64", "table"), te.placeholder((20,), "float64", "u")
    place = te.compute(u.shape, lambda i: 8 * te.sigmoid(u[i]), "place")

    def blend(c, i):
        low = te.floor(place[i])
        at = low.astype("int32")
        return table[c, at] * (1 - (place[i] - low)) + table[c, at + 1] * (place[i] - low)

    y = te.compute((3, 20), blend, "y")
    dtable, _ = autodiff.differentiate(y, [table, u], te.placeholder(y.shape, "float64"))
    _, scatter = dtable.stages
    assert [write.tensor for write in scatter.writes].count(dtable) == 2
    feed = {table: np.sin(np.arange(27.0)).reshape(3, 9), u: np.linspace(-2, 2.1, 20)}
    assert_derivatives([y], [table, u], feed)
