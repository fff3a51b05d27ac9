"""Scratch outlives a call, within a bound, and goes with its kernel."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import lowering
import te
from lowering.runtime.scratch import POOL


def test_scratch_is_reused_bounded_and_freed():
    x = te.placeholder((te.var("n"),))
    doubled = te.compute(x.shape, lambda i: 2 * x[i] + 0.125)
    last = x.shape[0] - 1
    result = te.compute(x.shape, lambda i: doubled[last - i] - doubled[i])
    kernel = lowering.build(result, [x], optimize=False)

    def check(n):
        data = np.arange(n, dtype="float32") % 1000
        np.testing.assert_array_equal(kernel(data), 2 * (data[::-1] - data))

    def newest():
        return POOL.blocks[POOL.count - 1], POOL.bytes

    check(100_000)
    first = newest()
    check(90_000)
    assert newest() == first and POOL.bytes >= 400_000
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, [20_000, 50_000, 300_000] * 20))
    for n in (7_000_000, 9_000_000):
        check(n)
    assert 36_000_000 <= POOL.bytes <= 64 << 20
    check(10_000_000)
    assert 40_000_000 <= (kept := POOL.bytes) <= 64 << 20
    kernel = None
    gc.collect()
    assert kept - POOL.bytes >= 40_000_000
