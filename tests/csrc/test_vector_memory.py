"""Loads and stores beside pages that may not be touched: a stray access kills the process."""

import mmap

import cffi
import numpy as np
import pytest

STRIDES = [1, 2, -1, 3, -2]


@pytest.fixture(scope="module")
def fenced_page():
    ffi = cffi.FFI()
    ffi.cdef("int mprotect(uintptr_t, size_t, int);")
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8).reshape(3, -1)
    for fence in pages[::2]:
        assert ffi.dlopen(None).mprotect(fence.ctypes.data, mmap.PAGESIZE, 0) == 0
    return pages[1]


@pytest.fixture
def memory(runtime, fenced_page):
    array = fenced_page.view(runtime.dtype)
    array[:] = np.arange(len(array)) % 101 + 1
    return array


def placements(memory, lanes, stride, masked):
    """Yield (address, indices, on) for vectors at each end of the page, or hanging over it."""
    rng = np.random.default_rng(0)
    span = (lanes - 1) * abs(stride)
    for overhang in range(span + 2 if masked else 1):
        for lowest in (-overhang, len(memory) - 1 - span + overhang):
            indices = lowest + span * (stride < 0) + stride * np.arange(lanes)
            address = memory.ctypes.data + int(indices[0]) * memory.itemsize
            inside = (indices >= 0) & (indices < len(memory))
            yield address, indices, inside
            if masked:
                yield address, indices, inside & (rng.random(lanes) < 0.5)


def cases(verb):
    strided = [(f"{verb}_strided{suffix}", stride) for suffix in ("", "_if") for stride in STRIDES]
    return [(f"{verb}_if", 1), *strided]


@pytest.mark.parametrize(("op", "stride"), [*cases("load"), ("gather", -3), ("gather_if", -3)])
def test_loads_read_only_their_lanes(runtime, memory, op, stride):
    for lanes in runtime.lanes:
        offsets, actual = stride * np.arange(lanes), np.empty(lanes, runtime.dtype)
        for address, indices, on in placements(memory, lanes, stride, op.endswith("_if")):
            runtime.call(op, lanes, address, offsets, -on.astype(np.int32), actual, stride)
            assert actual.tolist() == np.where(on, memory[indices * on], 0).tolist()


@pytest.mark.parametrize(("op", "stride"), cases("store"))
def test_stores_write_only_their_lanes(runtime, memory, op, stride):
    for lanes in runtime.lanes:
        values = np.arange(1, lanes + 1, dtype=runtime.dtype)
        for address, indices, on in placements(memory, lanes, stride, op.endswith("_if")):
            memory[:] = 127
            expected = memory.copy()
            expected[indices[on]] = values[on]
            runtime.call(op, lanes, values, 0, -on.astype(np.int32), address, stride)
            assert np.array_equal(memory, expected)


def test_gather_if_ignores_wild_offsets_in_lanes_that_are_off(runtime, memory):
    for lanes in runtime.lanes:
        offsets = np.resize([5, -(2**63), 2**63 - 1, 2**40], lanes)
        on, actual = offsets == 5, np.empty(lanes, runtime.dtype)
        runtime.call("gather_if", lanes, memory, offsets, -on.astype(np.int32), actual, 0)
        assert actual.tolist() == (on * memory[5]).tolist()
