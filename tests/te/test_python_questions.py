"""What Python asks of tensors and sizes is answered by the compiler, or refused."""

import operator
import pickle

import numpy as np
import pytest

import te
from tests.te.helpers import assert_equal, constants, value_of


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_equality_compares_elements(compare):
    a, b = np.array([[0, 1, 2], [2, 1, 0]]), np.array([2, 1, 2])
    x, y = constants(a, b)
    for actual, expected in [
        (compare(x, y), compare(a, b)),
        (compare(x, x), compare(a, a)),
        (compare(x, 0), compare(a, 0)),
        (compare(np.int64(1), x), compare(a, 1)),
        (compare(b, x), compare(a, b)),
        (compare(x, [2, 1, 2]), compare(a, b)),
        (compare(y[0], x), compare(a, 2)),
    ]:
        assert_equal(value_of(actual), expected)
    assert_equal(value_of(x * (x != 1)), a * (a != 1))
    assert_equal(value_of(pickle.loads(pickle.dumps(x == y))), a == b)


def test_containers_find_tensors_by_identity():
    x, y, z = te.placeholder((2,)), te.placeholder((3, 4)), te.placeholder(())
    items = [x, 0, None, y, z]
    assert (y in items, z in items[:4], items.index(z), items.count(x)) == (True, False, 4, 1)
    items.remove(y)
    assert len(items) == 4
    assert {x: 1, y: 2}[y] == 2
    assert x != None  # noqa: E711


def test_a_branch_on_a_comparison_of_tensors_is_refused():
    x, y = te.placeholder(()), te.placeholder(())
    for branch in (lambda: 1 if x == y else 0, lambda: bool(x != 0), lambda: x == y or 1):
        with pytest.raises(TypeError, match="cannot branch"):
            branch()


def test_shapes_that_do_not_broadcast_are_refused_on_use():
    with pytest.raises(ValueError, match="Cannot broadcast"):
        value_of(te.placeholder((2,)) == te.placeholder((3,)))


def test_a_branch_on_a_size_is_refused_unless_every_size_takes_it():
    n, m = te.var("n"), te.var("m")
    for branch in (lambda: n % 2 == 0, lambda: (n, 3) == (m, 3), lambda: n > 4, lambda: n % 2):
        with pytest.raises(TypeError, match="known only at the call"):
            bool(branch())
    assert (2 * n) % 2 == 0 and n + 1 > 0 and (n + m, 3) == (m + n, 3)
