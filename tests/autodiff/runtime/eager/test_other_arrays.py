"""`autodiff.tensor` beside NumPy's functions, lists, masked arrays and arrays that change."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autodiff import tensor
from te import ops

MASKED = np.ma.array([1.0, -9999.0], mask=[0, 1])


@pytest.mark.parametrize(
    ("function", "slopes"),
    [
        (lambda w: np.dot([[1.0, 2.0], [3.0, 4.0]], w), [4, 6]),
        (lambda w: np.mean(np.concatenate([w, w[:1], np.ones(1)])), [0.5, 0.25]),
        (lambda w: np.square(w).max() + np.var(w), [-0.5, 4.5]),
        (lambda w: np.where([True, False], np.flip(w), 0), [0, 1]),
        (lambda w: np.linalg.norm(w, 1), [1, 1]),
    ],
)
def test_a_numpy_function_keeps_the_gradient(function, slopes):
    w = tensor([1.0, 2.0])
    function(w).backward()
    assert_array_equal(w.grad, slopes)


@pytest.mark.parametrize(
    "function",
    [
        *(np.cbrt, np.linalg.vector_norm, np.diff, np.fft.fft, np.ma.sum),
        *(np.ones(2).dot, np.eye(2).dot),
        lambda w: np.outer(np.ones(2), b=w),
        lambda w: np.sum([w, w]),
        lambda w: w + [w[0], 1.0],  # noqa: RUF005
    ],
)
def test_what_would_drop_the_gradient_is_refused(function):
    with pytest.raises(TypeError, match=r"gradient|no counterpart"):
        function(tensor([1.0, 2.0]))


def test_what_has_no_gradient_to_lose_still_works():
    w = tensor([1.0, 2.0])
    assert (np.shape(w), np.argmax(w), np.allclose(w, [1, 2])) == ((2,), 1, True)
    assert np.var(tensor([1, 3])) == 1
    assert_allclose(w, np.asarray(w) + np.zeros_like(w))
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(w, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda w: tensor(MASKED),
        lambda w: tensor([MASKED, MASKED]),
        lambda w: w * MASKED,
        lambda w: MASKED * w,
        lambda w: ops.add(w, MASKED),
        lambda w: w.backward(MASKED),
        lambda w: w.__isub__(MASKED),
        lambda w: w[np.ma.array([0, 1], mask=[0, 1])],
    ],
)
def test_a_masked_array_is_refused(function):
    with pytest.raises(TypeError, match="masked"):
        function(tensor([1.0, 2.0]))


@pytest.mark.parametrize("is_held_before", [False, True])
@pytest.mark.parametrize("array_of", [tensor.numpy, np.asarray])
def test_a_leaf_that_changes_gives_the_gradient_of_the_call_made(array_of, is_held_before):
    w = tensor([1.0, 2.0])
    held = array_of(w) if is_held_before else None
    square = w * w
    (held if is_held_before else array_of(w))[:] = 5
    square.backward()
    assert_array_equal(w.grad, [2, 4])
    assert_array_equal((w * w).numpy(), [25, 25])


def test_a_list_takes_the_precision_that_it_meets():
    wide, half = tensor([1, 1], "float64"), tensor([1, 1], "float16")
    for y in (wide * [0.1, 0.2], (0.1, 0.2) * wide, ops.multiply(wide, [0.1, 0.2])):
        assert y.numpy().tolist() == [0.1, 0.2]
    assert (wide @ [0.1, 0.0]).item() == 0.1
    assert (half * [0.1, 0.2]).dtype == "float16"
