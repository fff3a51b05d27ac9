"""Long float32 sums stay accurate. In sequence, 2^22 copies of 0.1 would err by 4e-2."""

import numpy as np
import pytest

import autodiff
import lowering
import te
from te import ops

COUNT = 1 << 22


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("symbolic", [False, True])
def test_every_kind_of_long_sum_is_right_to_five_digits(optimize, symbolic):
    rows = te.var("n") if symbolic else COUNT // 4
    x, place = te.placeholder((rows, 4), name="x"), te.placeholder((rows,), "int32", "place")
    table = te.placeholder((3, 4), name="table")
    gathered = te.compute(x.shape, lambda i, j: table[place[i], j])
    sums = {
        "total": (ops.sum(x), COUNT),
        "columns": (ops.sum(x, 0), COUNT // 4),
        "rows": (ops.sum(ops.transpose(x), 1), COUNT // 4),
        "product": (ops.matmul(ops.transpose(x), x) * 10, COUNT // 4),
        "scatter": (te.scatter((3,), x.shape, lambda i, j: ((place[i],), x[i, j]))[1], COUNT),
        "gradient": (ops.sum(autodiff.differentiate(gathered, [table], x)[0]), COUNT),
    }
    outputs = [
        t if isinstance(t, te.Tensor) else te.compute((), lambda t=t: t) for t, _ in sums.values()
    ]
    kernel = lowering.build(outputs, [x, place], optimize)
    results = kernel(np.full((COUNT // 4, 4), 0.1, "float32"), np.ones(COUNT // 4, "int32"))
    for (name, (_, count)), result in zip(sums.items(), results, strict=True):
        np.testing.assert_allclose(result, count / 10, 1e-5, err_msg=name)


@pytest.mark.parametrize("optimize", [False, True])
def test_half_precision_sums_go_on_past_2048(optimize):
    x = te.placeholder((6000,), "float16", "x")
    outputs = [ops.sum(x), te.scatter((2,), x.shape, lambda i: ((i * i % 2,), x[i]))]
    total, bins = lowering.build(outputs, [x], optimize)(np.ones(6000, "float16"))
    assert (total, *bins) == (6000, 3000, 3000)


@pytest.mark.parametrize("width", [1, 16])
@pytest.mark.parametrize("crowded", [False, True])
def test_a_scatter_that_crowds_one_element_of_many(width, crowded):
    count, bins = 200_000, 50_000
    x, place = te.placeholder((count, width)), te.placeholder((count,), "int32")
    ids = np.where(crowded, 7, np.arange(count) % bins).astype("int32")
    totals = lowering.build(ops.segment_sum(x, place, bins), [x, place])
    expected = np.bincount(ids, minlength=bins)[:, None] * np.full(width, 0.1)
    np.testing.assert_allclose(totals(np.full(x.shape, 0.1, "float32"), ids), expected, 1e-5)


RUNNING_SUMS = {
    "cumsum": ops.cumsum,
    "reset": lambda x: te.scan(x.shape, lambda y, t: te.if_then_else(x[t] < 0, 0, y[t - 1]) + x[t]),
    "iterate": lambda x: te.iterate(x.shape[0], lambda t, s: s + ops.take(x, t), ops.sum(x) * 0),
    "gradient": lambda x: ops.flip(autodiff.differentiate(ops.cumsum(x), [x], x)[0], 0),
}


@pytest.mark.parametrize(("dtype", "count"), [("float32", 300_000), ("float16", 30_000)])
@pytest.mark.parametrize("name", RUNNING_SUMS)
def test_running_sums_do_not_drift(name, dtype, count):
    x, data = te.placeholder((count,), dtype), np.full(count, 0.1, dtype)
    result = lowering.build(RUNNING_SUMS[name](x), [x])(data)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, np.cumsum(data, dtype="float64"), 2 * np.finfo(dtype).eps)
