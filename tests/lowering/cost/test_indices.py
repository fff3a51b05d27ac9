"""Index arithmetic is in no count, as written or as scheduled."""

import pytest

import lowering
import te

X, IDS = te.placeholder((64,)), te.placeholder((8,), "int32")


@pytest.mark.parametrize(
    ("element", "multiplications", "additions"),
    [
        (lambda i: X[3 * i + 1], 0, 0),
        (lambda i: X[i * i % 7 + i // 2] * 3, 8, 0),
        (lambda i: X[2 * IDS[i] + 1] + 3, 0, 8),
        (lambda i: te.if_then_else(i * i % 3 == 1, X[i], 0), 0, 0),
        (lambda i: 2 * IDS[i] + 1, 8, 8),
    ],
)
def test_only_arithmetic_on_values_counts(element, multiplications, additions):
    y = te.compute((8,), element)
    for what in (y, lowering.lower(y, [X, IDS])):
        cost = lowering.estimate_performance(what)
        assert (cost.multiplications, cost.additions) == (multiplications, additions)
