"""Masks, reductions and transposes."""

import operator

import numpy as np
import pytest


def result_of(runtime, op, lanes, *inputs, size, dtype=None, number=0):
    output = np.empty(size, dtype or runtime.dtype)
    runtime.call(op, lanes, *inputs, output, number)
    return output


def test_splat_and_iota(runtime):
    for lanes in runtime.lanes:
        iota = result_of(runtime, "iota", lanes, size=lanes)
        runtime.assert_same(iota, np.arange(lanes, dtype=runtime.dtype))
        for x in runtime.edge_values()[:, None]:
            runtime.assert_same(result_of(runtime, "splat", lanes, x, size=lanes), x.repeat(lanes))


@pytest.mark.parametrize("name", ["lt", "le", "eq", "ne"])
def test_compare_then_select(runtime, name):
    a, b = runtime.edge_pairs()
    holds = getattr(operator, name)(a, b)
    mask = runtime.map(name, a, b, dtype=np.int32, scalar=False)
    runtime.assert_same(mask, -holds.astype(np.int32))
    runtime.assert_same(runtime.map("select", mask, a, b, scalar=False), np.where(holds, a, b))


def test_masks_of_leading_and_trailing_lanes(runtime):
    for lanes in runtime.lanes:
        for n in [-(2**63), -(2**32) + 1, *range(-1, lanes + 2), 2**32, 2**63 - 1]:
            below = -(np.arange(lanes) < n).astype(np.int32)
            for op, expected in (("lanes_below", below), ("lanes_from", ~below)):
                mask = result_of(runtime, op, lanes, size=lanes, dtype=np.int32, number=n)
                assert mask.tolist() == expected.tolist()


def test_any_sees_each_lane(runtime):
    for lanes in runtime.lanes:
        for mask in -np.eye(lanes + 1, lanes, dtype=np.int32):
            assert result_of(runtime, "any", lanes, mask, size=1, dtype=np.int32) == mask.any()


@pytest.mark.parametrize(
    ("name", "combine"),
    [("sum", np.add), ("prod", np.multiply), ("max", np.maximum), ("min", np.minimum)],
)
def test_reductions_fold_halves(runtime, name, combine):
    rng = np.random.default_rng(0)
    for lanes in runtime.lanes:
        rows = rng.uniform(1, 100, (2 * lanes, lanes)).astype(runtime.dtype)
        np.fill_diagonal(rows, runtime.edge_values()[-1])  # NaN, or the largest integer
        expected = rows
        while expected.shape[1] > 1:
            expected = combine(*np.hsplit(expected, 2))
        actual = [result_of(runtime, f"reduce_{name}", lanes, row, size=1) for row in rows]
        runtime.assert_same(np.array(actual), expected)


def test_transpose(runtime):
    for lanes in runtime.lanes if runtime.dtype.itemsize >= 4 else ():
        x = np.arange(lanes * lanes, dtype=runtime.dtype).reshape(lanes, lanes)
        runtime.assert_same(result_of(runtime, "transpose", lanes, x, size=x.shape), x.T)
