"""Compare an operator with PyTorch or NumPy, at fixed and at symbolic sizes."""

import numpy as np
import pytest

import autodiff
import te


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def integers(low, high, *shape, dtype="int64"):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def torch_module():
    return pytest.importorskip("torch")


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def placeholders(arrays, symbolic=()):
    """`symbolic` lists the sizes that become variables, or is True for all but 1."""

    def size(n):
        is_open = n != 1 if symbolic is True else n in symbolic
        return te.var(f"n{n}") if is_open else n

    return [te.placeholder([*map(size, a.shape)], a.dtype, f"x{k}") for k, a in enumerate(arrays)]


def run(function, *arrays):
    inputs = placeholders([np.asarray(array) for array in arrays])
    return te.evaluate(function(*inputs), dict(zip(inputs, arrays, strict=True)))


def gradient(function, *arrays, head=1.0):
    """By the first input."""

    def derived(*inputs):
        y = function(*inputs)
        return autodiff.differentiate(y, inputs[:1], head=te.ops.full(y.shape, head, y.dtype))[0]

    return run(derived, *arrays)


def assert_close(actual, expected):
    expected = np.asarray(expected)
    tolerance = {"float16": 4e-3, "float32": 2e-5}.get(expected.dtype.name, 1e-9)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def _traces(function, arrays, symbolic):
    for sizes in ((), symbolic) if symbolic else ((),):
        inputs = placeholders(arrays, sizes)
        yield inputs, as_list(function(*inputs)), dict(zip(inputs, arrays, strict=True))


def like_numpy(function, reference, *arrays, symbolic=True):
    """The same values, shapes and dtypes."""
    with np.errstate(all="ignore"):
        expected = as_list(reference(*arrays))
    for _, outputs, feed in _traces(function, arrays, symbolic):
        for actual, wanted in zip(te.evaluate(outputs, feed), expected, strict=True):
            assert_close(actual, wanted)


def like_torch(function, reference, *arrays, symbolic=True):
    """The same values, and the same gradients of the first result under a random head."""
    torch = torch_module()
    leaves = [torch.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
    varied = [k for k, leaf in enumerate(leaves) if leaf.requires_grad]
    results = as_list(reference(*leaves))
    head = normal(*results[0].shape, seed=1).astype(results[0].detach().numpy().dtype)
    gradients = torch.autograd.grad(
        results[0], [leaves[k] for k in varied], torch.tensor(head), materialize_grads=True
    )
    expected = [tensor.detach().numpy() for tensor in (*results, *gradients)]
    for inputs, outputs, feed in _traces(function, arrays, symbolic):
        g = te.placeholder(outputs[0].shape, outputs[0].dtype, "g")
        outputs += autodiff.differentiate(outputs[0], [inputs[k] for k in varied], head=g)
        for actual, wanted in zip(te.evaluate(outputs, {**feed, g: head}), expected, strict=True):
            assert_close(actual, wanted)
