"""Small tensors with values, for testing the language through the NumPy interpreter."""

import numpy as np

import te


def constants(*values, dtype=None):
    return [te.const(np.asarray(value, dtype)) for value in values]


def value_of(tensor, **sizes):
    return te.evaluate(tensor, {}, sizes)


def computed(shape, body):
    return value_of(te.compute(shape, body))


def assert_equal(actual, expected, dtype=None):
    """The same shape, dtype and values. A list of floats stands for float32."""
    if dtype is None and not isinstance(expected, np.ndarray | np.generic):
        dtype = "float32" if np.asarray(expected).dtype.kind == "f" else None
    np.testing.assert_array_equal(actual, np.asarray(expected, dtype), strict=True)
