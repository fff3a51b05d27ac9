"""Lists, numbers and tables made from indices take the precision of what they meet."""

import pickle

import numpy as np
import pytest

import autodiff
import lowering
import te
from te import ops
from tests.te.helpers import assert_equal, computed, constants, value_of

ANGLES = 0.1 * np.arange(4)
TABLES = {
    "indices": lambda: te.compute((4,), lambda i: 0.1 * i),
    "list": lambda: te.const(ANGLES.tolist()),
    "chain": lambda: te.compute((4,), lambda i: 0.2 * i) / 2,
    "view": lambda: ops.flip(te.const(ANGLES[::-1].tolist()), 0),
    "pickled": lambda: pickle.loads(pickle.dumps(te.const(ANGLES.tolist()))),
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("kind", TABLES)
def test_a_table_takes_the_precision_of_what_it_meets(kind, dtype):
    table, (ones,) = TABLES[kind](), constants(np.ones(4), dtype=dtype)
    assert_equal(value_of(table), ANGLES, "float32")
    assert_equal(value_of(ones * table), ANGLES, dtype)


def test_a_float32_program_reads_no_float64_table():
    y = te.placeholder((4,)) * te.const(ANGLES.tolist())
    assert "float64" not in te.pretty(y)


def test_a_weak_tensor_has_a_gradient_and_can_be_given():
    table, (x,) = TABLES["indices"](), constants([1.0, 2, 3, 4])
    y = ops.sum(x * table) + ops.sum(x.astype("float32") * table)
    assert_equal(value_of(autodiff.differentiate(y, [table])[0]), [2.0, 4, 6, 8])
    assert lowering.build(y, [table])(np.ones(4, "float32")) == 20


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_data_keeps_its_digits(dtype):
    data = np.array([2_000_000_001, 2_000_000_002], dtype)
    x, ones = constants(data, np.ones(2, "float32"))
    assert_equal(value_of(x / 1000), data / 1000)
    assert_equal(value_of(x * 1e-3 + 1), data * 1e-3 + 1)
    assert (x / 1000 * ones).dtype == (x.astype("uint8") / 255 * ones).dtype == "float32"
    assert ((x > 0) / 2).dtype == "float32"


def test_negative_powers_of_integers():
    (k,) = constants([1, -1])
    assert_equal(computed((3,), lambda i: 2**-i), [1, 0.5, 0.25])
    assert_equal(computed((3,), lambda i: te.if_then_else(i > 0, 2 ** (i - 1), 0)), [0, 1, 2])
    with pytest.raises(ValueError, match="raised to the power -1"):
        value_of(2**k)
