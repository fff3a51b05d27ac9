"""What a kernel accepts as its inputs and as `out`."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import lowering
import te

X = np.arange(12, dtype="float32").reshape(3, 4)
SHIFT = np.arange(4, dtype="int16")


@pytest.fixture(scope="module")
def kernel():
    n, m = te.var("n"), te.var("m")
    x, shift = te.placeholder((n, m), name="x"), te.placeholder((m,), "int16", name="shift")
    y = te.compute((n, m), lambda i, j: x[i, j] + shift[j], name="y")
    z = te.compute((m, n), lambda j, i: 2 * x[i, j], name="z")
    return lowering.build([y, z], [x, shift])


@pytest.fixture(scope="module")
def masked():
    mask, scale = te.placeholder((te.var("n"),), "bool"), te.placeholder((), "float16", "scale")
    return lowering.build(
        te.compute(mask.shape, lambda i: mask[i].astype("int8") * scale), [mask, scale]
    )


def assert_results(results, x=X):
    np.testing.assert_array_equal(results[0], np.asarray(x, "float32") + SHIFT)
    np.testing.assert_array_equal(results[1], 2 * np.asarray(x).T)


def unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, "uint8"), offset=1)
    copy[...] = array
    return copy


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


class Subclass(np.ndarray):
    pass


WRITABLE_LAYOUTS = {
    "plain": np.copy,
    "fortran": np.asfortranarray,
    "negative strides": lambda x: x.copy()[::-1, ::-1],
    "every other": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "unaligned": unaligned,
    "other byte order": lambda x: x.astype(x.dtype.newbyteorder()),
    "subclass": lambda x: x.copy().view(Subclass),
}
LAYOUTS = WRITABLE_LAYOUTS | {
    "zero strides": lambda x: np.broadcast_to(x[1], x.shape),
    "read-only": read_only,
    "list": lambda x: x.tolist(),
    "list of integers": lambda x: x.astype(int).tolist(),
    "memoryview": memoryview,
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_input_may_have_any_layout(kernel, layout):
    kernel(X, SHIFT)  # what is remembered of a plain call must not be used for this one
    x = LAYOUTS[layout](X)
    for _ in range(2):
        results = kernel(x, SHIFT)
        assert_results(results, x)
        assert [type(result) for result in (results, *results)] == [tuple, np.ndarray, np.ndarray]


@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
def test_out_may_have_any_layout(kernel, layout):
    out = [WRITABLE_LAYOUTS[layout](np.zeros(shape, "float32")) for shape in ((3, 4), (4, 3))]
    results = kernel(X, SHIFT, out=out)
    assert results[0] is out[0] and results[1] is out[1]
    assert_results(out)


def test_memory_mapped_files(kernel, tmp_path):
    np.save(tmp_path / "x.npy", X)
    y = np.memmap(tmp_path / "y", "float32", "w+", shape=X.shape)
    assert_results(kernel(np.load(tmp_path / "x.npy", mmap_mode="r"), SHIFT, out=(y, None)))
    np.testing.assert_array_equal(np.fromfile(tmp_path / "y", "float32"), (X + SHIFT).ravel())


def test_disjoint_slices_of_one_buffer_are_fine(kernel):
    halves, woven = np.zeros((2, 12), "float32"), np.zeros((3, 4, 2), "float32")
    halves[0], woven[..., 0] = X.ravel(), X
    assert_results(kernel(halves[0].reshape(3, 4), SHIFT, out=(halves[1].reshape(3, 4), None)))
    assert_results(kernel(woven[..., 0], SHIFT, out=(woven[..., 1], None)))


def test_an_out_that_shares_memory_is_refused(kernel):
    x, y = X.copy(), np.zeros_like(X)
    for view in (x, x[::-1]):
        with pytest.raises(ValueError, match="shared by the out array for y and the input x"):
            kernel(view, SHIFT, out=(x, None))
    with pytest.raises(ValueError, match="the out array for y and the out array for z"):
        kernel(x, SHIFT, out=(y, y.T))
    for strides in ((0, 4), (16, 0), (4, 4)):
        with pytest.raises(ValueError, match="for y has elements that share memory"):
            kernel(x, SHIFT, out=(as_strided(y, y.shape, strides), None))
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (X.copy(), ValueError, "each of the kernel's 2 outputs, but has 1"),
        ((X.tolist(), None), TypeError, "for y must be a NumPy array, but is a list"),
        ((X.astype("float64"), None), TypeError, "for y must be float32, but is float64"),
        ((None, X.copy()), ValueError, r"for z must have shape \(4, 3\), but has shape \(3, 4\)"),
        ((read_only(X), None), ValueError, "for y is read-only"),
    ],
)
def test_an_unfit_out_is_refused(kernel, out, error, message):
    with pytest.raises(error, match=message):
        kernel(X, SHIFT, out=out)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((X,), TypeError, r"takes 2 arrays \(x, shift\), but got 1"),
        ((X.astype("float64"), SHIFT), TypeError, "x is float32, but got an array of float64"),
        ((X.view("int32"), SHIFT), TypeError, "x is float32, but got an array of int32"),
        ((None, SHIFT), TypeError, "x is float32, but got None"),
        (([["1.5"]], [1]), TypeError, r"x is float32, but got \[\['1.5'\]\]"),
        (([[1], [1, 2]], SHIFT), ValueError, "x got a value that is not an array"),
        ((X, [0, 1, 2.5, 3]), ValueError, "shift is int16, which cannot hold 2.5"),
        ((X, [0, 1, 40000, 3]), ValueError, "shift is int16, which cannot hold 40000"),
        ((X.ravel(), SHIFT), ValueError, "x has 2 axes"),
        ((X, SHIFT[:3]), ValueError, r"shift has shape \(m,\), which is \(4,\) at m=4"),
    ],
)
def test_an_unfit_input_is_refused(kernel, arguments, error, message):
    kernel(X, SHIFT)
    with pytest.raises(error, match=message):
        kernel(*arguments)


@pytest.mark.parametrize("scale", [3, 3.0, np.float64(3), np.array(3, "float16")])
def test_numbers_are_cast_and_one_tensor_gives_one_array(masked, scale):
    expected = np.array([3, 0], "float16")
    np.testing.assert_array_equal(masked([True, False], scale), expected, strict=True)
    out = np.empty(2, "float16")
    assert masked([True, False], scale, out=out) is out


@pytest.mark.parametrize("repeats", [1, 10_000])
def test_any_byte_but_zero_is_true(masked, repeats):
    for truth in (1, 255):
        mask = np.tile(np.array([truth, 0], "uint8"), repeats).view(bool)
        np.testing.assert_array_equal(masked(mask, np.ones((), "float16")), [1, 0] * repeats)


def test_large_results_start_on_a_cache_line(kernel):
    for rows in range(2000, 2008):
        x = np.ones((rows, 4), "float32")
        results = kernel(x, SHIFT)
        assert [result.ctypes.data % 64 for result in results] == [0, 0]
        assert_results(results, x)


def test_a_mask_is_never_dropped():
    x = te.placeholder((2, 2), "float64", name="x")
    kernel, plain = lowering.build(x + 1, [x]), np.ones((2, 2))
    hiding = np.ma.array(plain, mask=[[0, 1], [0, 0]])
    assert kernel(plain).sum() == kernel(np.ma.array(plain)).sum() == 8
    for value in (hiding, list(hiding), (plain[0], hiding[0])):
        with pytest.raises(ValueError, match=r"x got a masked array.*\.filled"):
            kernel(value)
    with pytest.raises(ValueError, match="has masked elements"):
        kernel(plain, out=hiding.copy())


def test_routines_take_any_byte_but_zero_as_true():
    mask = te.placeholder((te.var("n"),), "bool")
    outputs = [te.ops.argsort(mask), te.ops.sort(mask), te.ops.topk(mask, 3)[1]]
    kernel = lowering.build(outputs, [mask])
    for count in (5, 700):
        raw = np.random.default_rng(0).choice(np.array([0, 1, 2, 255], "uint8"), count)
        expected = te.evaluate(outputs, {mask: raw != 0})
        for result, value in zip(kernel(raw.view(bool)), expected, strict=True):
            assert result.tobytes() == value.tobytes()
