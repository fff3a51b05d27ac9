"""Custom ops on NumPy arrays and te tensors."""

import collections
import multiprocessing
import pickle
import tracemalloc

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import te
from tests.autodiff.runtime import operators
from tests.autodiff.runtime.operators import KINDS, ROWS, VALUES, layer, reference, several

X, W = np.linspace(-1, 1, 24).reshape(8, 3), np.linspace(1, -2, 6).reshape(3, 2)


@pytest.mark.parametrize("name", KINDS)
def test_values_and_vjp(name):
    head, step = np.cos(7 * VALUES), 1e-6 * np.eye(5)
    y, pullback = KINDS[name].vjp(VALUES, ROWS)
    assert_allclose(y, reference(name, np, VALUES, ROWS), rtol=1e-12)
    y[:] = np.nan  # the output is the caller's to change
    gradient, of_rows = pullback(head)
    ahead, behind = ([reference(name, np, VALUES + s, ROWS) for s in way] for way in (step, -step))
    assert_allclose(gradient, (np.array(ahead) - behind) @ head / 2e-6, atol=1e-7)
    assert of_rows is None


def test_several_outputs_and_their_heads():
    (squares, scaled, best), pullback = several.vjp(VALUES, np.float64(3))
    assert_array_equal([squares, scaled], [VALUES**2, 3 * VALUES])
    assert_array_equal(best, np.array(3), strict=True)
    for gradients in (pullback((1, VALUES, None)), pullback(np.ones(5), list(VALUES), 0)):
        assert_allclose(gradients[0], 5 * VALUES)
        assert_allclose(gradients[1], VALUES @ VALUES)
    assert [g.tolist() for g in pullback(None, None, 1)] == [[0] * 5, 0]
    with pytest.raises(ValueError, match="for each of 3 outputs, but got 1"):
        pullback(VALUES)
    with pytest.raises(TypeError, match="A head must be a number or an array of numbers"):
        pullback("one", None, None)


def test_a_kernel_is_built_for_each_shape_dtype_and_constant(builds):
    @autodiff.custom_op
    def scaled(x, by):
        """Multiply."""
        return x * by

    x = np.array([1, 2], "int32")
    for by in (np.int32(2), np.int32(3), np.array(4, "int32")):
        assert_array_equal(scaled(x, by), x * by, strict=True)
    assert len(builds) == 1
    for _ in range(2):  # these constants are equal in Python
        assert [scaled(x, by).dtype for by in (0, 0.0, -0.0)] == ["int32", "float64", "float64"]
        assert np.signbit(scaled(x, -0.0)).all()
    assert len(builds) == 4
    assert (scaled.__name__, scaled.__doc__) == ("scaled", "Multiply.")


def test_arrays_may_be_nested_and_named():
    Pair = collections.namedtuple("Pair", "weight bias")

    @autodiff.custom_op
    def affine(xs, pair, *, options):
        assert options["window"] == slice(1, 2) and options["axes"] == [0, ("a", None)]
        return [(xs[0] + xs[1]) * pair.weight + pair.bias + options["more"]]

    options = {"window": slice(1, 2), "axes": [0, ("a", None)], "more": VALUES}
    (y,) = affine([VALUES, VALUES[::-1]], Pair(VALUES, 2.0), options=options)
    assert_allclose(y, (VALUES + VALUES[::-1]) * VALUES + 2 + VALUES)


def test_a_symbolic_axis_compiles_once(builds):
    op = autodiff.custom_op(layer.function, symbolic={"x": 0})
    for rows in (8, 1, 0, 3):
        y, pullback = op.vjp(X[:rows], w=W)
        assert_allclose(y, np.tanh(X[:rows] @ W))
        assert_allclose(pullback(1)[1], X[:rows].T @ (1 - y**2))
    assert len(builds) == 2


def test_marked_axes_of_equal_length_are_one_size(builds):
    add = autodiff.custom_op(lambda a, b: a + b, symbolic={"a": (0, -1), "b": 0})
    for rows, columns in ((4, 3), (2, 1)):
        a, b = X[:rows, :columns], X[0, :columns]
        assert_array_equal(add(a, b), a + b)
    assert len(builds) == 1


def test_contiguous_arrays_are_not_copied():
    x, w = np.ones((100_000, 3)), W.copy()
    layer(x, w)
    tracemalloc.start()
    y = layer(x, w)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert y.nbytes <= peak < 1.1 * y.nbytes


def test_on_te_tensors_it_is_the_function_itself():
    x = te.placeholder((te.var("n"), 3), "float64")
    assert_allclose(te.evaluate(layer(x, W), {x: X}), np.tanh(X @ W))


def test_a_length_that_depends_on_data():
    assert autodiff.custom_op(te.ops.flatnonzero)(VALUES > 0).tolist() == [0, 2, 3]


STRAY = te.placeholder((), name="stray")


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: autodiff.custom_op(3), TypeError, "takes a function of te tensors, but got 3"),
        (lambda: autodiff.custom_op(te.exp, symbolic=[0]), TypeError, "maps arguments to axes"),
        (lambda: autodiff.custom_op(te.exp, symbolic={"y": 0}), ValueError, "of exp are x"),
        (lambda: autodiff.custom_op(te.exp, symbolic={"x": "n"}), TypeError, "an axis or axes"),
        (lambda: layer(np.float64(1), W), ValueError, "marks axis 0 of x in layer, but x has 0"),
        (lambda: layer(X), TypeError, r"layer\(\): missing a required argument: 'w'"),
        (lambda: layer(X, W.astype(object)), TypeError, "argument w of layer is object, which"),
        (lambda: layer(np.ma.masked_less(X, 0), W), TypeError, "has no masked arrays"),
        (lambda: layer.vjp(X, W)[1](np.ma.masked_less(X @ W, 0)), TypeError, "no masked arrays"),
        (lambda: autodiff.custom_op(lambda x: "x")(VALUES), TypeError, "must return te tensors"),
        (
            lambda: autodiff.custom_op(lambda x: x + STRAY)(X),
            ValueError,
            "reads the placeholder st",
        ),
        (lambda: layer(autodiff.tensor(X), STRAY), TypeError, "arrays of autodiff and te together"),
        (lambda: layer.vjp(autodiff.tensor(X), W), TypeError, "layer.vjp takes NumPy arrays"),
        (lambda: operators.gather(VALUES, ROWS + 1), IndexError, r"reads x\[rows\[i\]\], which"),
    ],
)
def test_mistakes_are_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_a_pickle_has_a_format_and_no_machine_code():
    layer(X, W)
    assert len(pickle.dumps(layer)) < 400
    assert pickle.loads(pickle.dumps(layer)) is layer
    restore, (_, *rest) = layer.__reduce__()
    with pytest.raises(ValueError, match="This custom op was stored in format 99"):
        restore(99, *rest)


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_in_a_worker(method):
    expected = layer(X, W)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_array_equal(pool.apply_async(layer, (X, W)).get(timeout=120), expected)


def test_dask_maps_a_local_op_over_blocks_in_worker_processes():
    @autodiff.custom_op(symbolic={"x": 0})
    def local(x, w):
        return layer(x, w)

    blocks = dask.array.from_array(X, chunks=(3, 3))
    result = blocks.map_blocks(local, w=W, chunks=(blocks.chunks[0], 2), meta=X[:0, :0])
    assert_allclose(result.compute(scheduler="processes", num_workers=2), np.tanh(X @ W))


def test_frameworks_are_imported_only_for_their_own_arrays(run_python):
    script = """
        import sys
        import numpy as np
        from tests.autodiff.runtime.operators import layer
        print(layer(np.zeros((1, 3)), np.ones((3, 2))), {"torch", "jax"} & set(sys.modules))
    """
    assert run_python(script) == "[[0. 0.]] set()\n"


def test_a_numpy_scalar_never_widens_a_float():
    scaled, x = autodiff.custom_op(lambda x, c: x * c), np.float32([1, 2])
    y, pullback = scaled.vjp(x, np.float64(3))
    assert_array_equal(y, np.float32([3, 6]), strict=True)
    assert_array_equal(pullback(1)[1], np.array(3.0), strict=True)
    assert scaled(x, np.array(3.0)).dtype == scaled(np.float64(1), np.float64(3)).dtype == "float64"


def test_a_warm_start_neither_differentiates_nor_schedules(run_python, tmp_path):
    script = """
        import os
        import numpy as np
        import autodiff, te
        from autodiff.runtime.tracing import operation
        from lowering.runtime import kernel

        if os.environ["WARM"]:
            operation.pullback = kernel.lower_for = None

        def last(x):
            rate = float(os.environ["RATE"])
            return te.ops.sum(te.iterate(100, lambda t, z: te.sin(z) * rate, x)[-1])

        _, pullback = autodiff.custom_op(last).vjp(np.zeros(8192, "float32"))
        print(pullback(1.0)[0][0])
    """
    folder = {"TEGRAD_CACHE_DIR": str(tmp_path / "cache")}
    assert [run_python(script, WARM=warm, RATE="1", **folder) for warm in ("", "yes")] == [
        "1.0\n"
    ] * 2
    assert float(run_python(script, WARM="", RATE="1.01", **folder)) == pytest.approx(
        1.01**100, 1e-4
    )
