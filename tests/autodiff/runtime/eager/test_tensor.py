"""`autodiff.tensor`."""

import copy
import gc
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import te
from autodiff import tensor
from tests.autodiff.runtime.operators import VALUES, layer, several

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
FLOATS = st.sampled_from(["float16", "float32", "float64"])
NUMERIC = st.one_of(FLOATS, st.sampled_from(["int8", "uint16", "int64", "bool"]))
FORMS = st.sampled_from([np.asarray, np.ndarray.tolist, tensor, lambda head: head[()]])
seeded = settings(derandomize=True, deadline=None, database=None)


def counting(shape, dtype):
    return (1 + np.arange(np.prod(shape, dtype=int)) % 5).reshape(shape).astype(dtype)


def assert_grad(x, expected):
    assert type(x.grad) is np.ndarray
    assert_array_equal(x.grad, np.broadcast_to(expected, x.shape).astype(x.dtype), strict=True)


@settings(seeded, max_examples=300)
@given(SHAPES, FLOATS, SHAPES, NUMERIC, FORMS)
def test_a_head_is_broadcast_and_cast_or_refused(shape, dtype, head_shape, head_dtype, form):
    x, head = tensor(np.zeros(shape, dtype)), form(np.asarray(counting(head_shape, head_dtype)))
    assert_grad(x, 0)
    x.backward()
    assert_grad(x, 1)
    trailing = list(zip(np.shape(head)[::-1], shape[::-1], strict=False))
    if np.ndim(head) <= len(shape) and all(n in (1, m) for n, m in trailing):
        x.backward(head)
        assert_grad(x, np.asarray(head))
        assert not np.shares_memory(x.grad, np.asarray(head))
    else:
        with pytest.raises(ValueError, match=r"A head of shape .* does not broadcast to"):
            x.backward(head)


def summed_to(array, shape):
    array = array.sum(tuple(range(array.ndim - len(shape))))
    return array.sum(tuple(axis for axis, n in enumerate(shape) if n == 1), keepdims=True)


@settings(seeded, max_examples=8)
@given(arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3), FLOATS)
def test_a_broadcast_operand_gets_its_gradient_summed_back(shapes, dtype):
    a, b = (tensor(counting(shape, dtype)) for shape in shapes.input_shapes)
    product, head = a * b, counting(shapes.result_shape, "int64")
    for _ in range(2):  # afresh each time
        product.backward(head)
        assert_grad(product, head)
        assert_grad(a, summed_to(np.asarray(head * b.numpy()), a.shape))
        assert_grad(b, summed_to(np.asarray(head * a.numpy()), b.shape))


def test_gradients_add_up_over_every_use():
    x = tensor(VALUES)
    square = x * x
    (square * square * x).backward()
    assert_allclose(x.grad, 5 * VALUES**4)
    assert_allclose(square.grad, 2 * VALUES**3)


def test_integers_and_unused_outputs_give_zeros():
    x, scale = tensor(VALUES), tensor(3.0, "float64")
    squares, scaled, best = several(x, scale)
    scaled.backward()
    assert_grad(x, 3)
    assert_allclose(scale.grad, VALUES.sum())
    best.backward()
    for value, expected in ((x, 0), (scale, 0), (best, 1), (squares, 0)):
        assert_grad(value, expected)


def test_dtypes_follow_te():
    assert [tensor(data).dtype for data in (1.0, [1], np.float64(1), VALUES)] == [
        *("float32", "int64", "float64", "float64")
    ]
    half = tensor([2, 4], "float16") / 100_000
    assert_array_equal(half.numpy(), np.array([2e-5, 4e-5], "float16"), strict=True)
    assert_array_equal(7 // tensor([2, -2], "int8"), np.array([3, -4], "int8"), strict=True)
    with pytest.raises(TypeError, match=r"The data of autodiff\.tensor is str32"):
        tensor(["a"])


def test_library_functions_methods_and_indexing():
    x = tensor(np.arange(6.0))
    rows = te.ops.relu(x.reshape(2, -1) - 1.5)
    y = (np.array([[1.0, 2.0]]) @ rows).T[[2, 2, 1], 0].sum()
    y.backward()
    assert (float(y), int(y), y.item(), bool(y), y.ndim, len(rows)) == (20, 20, 20, True, 0, 2)
    assert x.grad.tolist() == [0, 0, 2, 0, 2, 4]
    assert [row.shape for row in rows] == [(3,), (3,)]
    assert x[x == 4].astype("int8").mean()[None].numpy().tolist() == [4]


def test_changes_to_other_arrays_do_not_reach_the_record():
    data, factor = VALUES.copy(), VALUES.copy()
    x = tensor(data)
    y = te.exp(x * factor)
    data[:] = factor[:] = y.numpy()[:] = 0
    y.backward()
    assert_allclose(x.grad, VALUES * np.exp(VALUES**2))


def test_a_copy_is_a_new_leaf():
    x = tensor([1.5, 2])
    for other in (copy.copy(x), pickle.loads(pickle.dumps(x))):
        other.backward()
        assert repr(other) == "tensor([1.5, 2. ], dtype=float32)"
        assert_grad(x, 0)


def test_a_tensor_is_no_element():
    with pytest.raises(TypeError, match=r"Wrap the function in autodiff\.custom_op"):
        te.compute((2,), lambda i: tensor(1.0))


def new_leaf(w, step):
    return tensor(w.numpy() - step)


def rebound(w, step):
    return w - step


def in_place(w, step):
    same = w
    same -= step
    return w


@pytest.mark.parametrize("update", [new_leaf, rebound, in_place])
def test_a_training_loop_compiles_once_and_its_memory_stays_flat(builds, update):
    x = np.random.default_rng(0).standard_normal((200, 3))
    target, w = np.tanh(x @ np.linspace(-1, 1, 6).reshape(3, 2)), tensor(np.zeros((3, 2)))
    losses, used, built = np.zeros(400), {}, set()
    tracemalloc.start()
    for step in range(len(losses)):
        loss = ((layer(x, w) - target) ** 2).mean() * (1 + 1 / (step + 1))
        loss.backward()
        w, losses[step] = update(w, 0.5 * w.grad), float(loss)
        built.add(len(builds))
        if step in (50, 399):
            gc.collect()
            used[step], _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert losses[-1] < 1e-4 * losses[0]
    assert len(built) == 1
    assert used[399] - used[50] < 20_000


def test_only_gradients_that_a_tensor_can_show_are_computed(builds):
    op, w = autodiff.custom_op(layer.function, symbolic={"x": 0}), tensor(np.ones((3, 2)))
    y = op(tensor(np.ones((4, 3))), w)
    y.backward()
    assert [t.shape for t in builds[-1].program.outputs] == [(3, 2)]
    assert_allclose(w.grad, np.full((3, 2), 4 / np.cosh(3) ** 2))


def test_a_long_record_costs_no_recursion():
    y = x = tensor(VALUES)
    for _ in range(3000):
        y = y - 1.5
    y.backward()
    assert_grad(x, 1)


def test_a_gradient_can_be_scaled_and_cleared():
    w = autodiff.tensor([1.0, 2.0])
    (w * w).backward()
    w.grad *= 0.5
    assert_array_equal(w.grad, np.float32([1, 2]), strict=True)
    w.grad = None
    assert_array_equal(w.grad, np.float32([0, 0]), strict=True)
