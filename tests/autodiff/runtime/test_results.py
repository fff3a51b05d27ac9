"""An op returns its tensors nested as its function does, and says whose tensor is whose."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autodiff
import te

Range = collections.namedtuple("Range", "low high")
X = np.array([1, 4, 2], "float32")


@autodiff.custom_op
def summary(x):
    return {"range": Range(x.min(), x.max()), "unused": None, "rest": [x[0] * 3]}


negated = autodiff.custom_op(te.ops.negative)


def loss(x):
    result = summary(negated(negated(x)))
    assert result["unused"] is None
    return 2 * result["range"].high + result["rest"][0]


def test_numpy():
    result, pullback = summary.vjp(X)
    assert result == summary(X) == {"range": Range(1, 4), "unused": None, "rest": [3]}
    assert_array_equal(pullback({"range": (None, 2), "rest": [1]})[0], [3, 2, 0])
    assert_array_equal(pullback({"rest": [1]})[0], [3, 0, 0])
    with pytest.raises(ValueError, match="keys among"):
        pullback({"other": 1})
    recorded = autodiff.tensor(X)
    loss(recorded).backward()
    assert_array_equal(recorded.grad, [3, 2, 0])


def test_an_op_may_return_nothing():
    nothing, pullback = autodiff.custom_op(lambda x: None).vjp(X)
    assert nothing is None
    assert_array_equal(pullback(None)[0], [0, 0, 0])


@pytest.mark.parametrize("is_compiled", [False, True])
def test_torch(is_compiled):
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    (torch.compile(loss, backend="aot_eager", fullgraph=True) if is_compiled else loss)(
        x
    ).backward()
    assert x.grad.tolist() == [3, 2, 0]


def test_an_input_of_an_unused_output_gets_no_gradient_in_torch():
    torch = pytest.importorskip("torch")
    a, b = (torch.tensor(X, requires_grad=True) for _ in range(2))
    autodiff.custom_op(lambda a, b: (-a, -b))(a, b)[0].sum().backward()
    assert (a.grad.tolist(), b.grad) == ([-1, -1, -1], None)


def test_jax():
    jax = pytest.importorskip("jax")
    assert jax.jit(jax.grad(loss))(X).tolist() == [3, 2, 0]


def test_errors_tell_a_torch_tensor_from_a_te_tensor():
    torch = pytest.importorskip("torch")
    ours, theirs = te.placeholder((3,), name="x"), torch.ones(2)
    mixtures = [
        lambda: ours * (theirs == ours),
        *(lambda: ours * theirs, lambda: theirs * ours, lambda: torch.add(theirs, ours)),
        *(lambda: te.max(theirs, ours), lambda: autodiff.custom_op(te.ops.add)(ours, theirs)),
    ]
    for mixture in mixtures:
        with pytest.raises(TypeError, match=r"te tensor x of shape \(3,\).* a PyTorch tensor of"):
            mixture()
    alone = [
        *(lambda: te.exp(theirs), lambda: te.ops.relu(theirs), lambda: te.pretty(theirs)),
        *(lambda: ours @ theirs, lambda: te.compute((2,), lambda i: theirs[i])),
        lambda: autodiff.custom_op(lambda x: torch.ones(2))(X),
    ]
    for mistake in alone:
        with pytest.raises(TypeError, match=r"a PyTorch tensor of shape \(2,\)"):
            mistake()
    with pytest.raises(TypeError, match=r"te tensor x of shape \(3,\) was given to PyTorch's exp"):
        torch.exp(ours)
