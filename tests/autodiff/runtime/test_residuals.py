"""What a forward pass saves for its gradient."""

from itertools import compress

import numpy as np
import pytest

import te
from autodiff.runtime.frameworks.numpy import Call
from autodiff.runtime.tracing.minimum_cut import source_side
from autodiff.runtime.tracing.operation import Operation
from tests.programs import random_program


def saved(inputs, output, dtypes=None):
    operation = Operation(inputs, [output])
    return [tensor.name for tensor in operation.saving(operation.float_inputs, dtypes).saved]


def product(a, b, name):
    k = te.reduce_axis((0, a.shape[1]))
    shape = (a.shape[0], b.shape[0])
    return te.compute(shape, lambda i, j: te.sum(a[i, k] * b[j, k], axis=k), name=name)


def row_by(reduce, x, name):
    k = te.reduce_axis((0, x.shape[1]))
    return te.compute(x.shape[:1], lambda i: reduce(x[i, k], axis=k), name=name)


def test_the_cut_runs_where_the_least_is_stored_and_computed_again():
    a, b = te.placeholder((50, 40)), te.placeholder((60, 40))
    y = row_by(te.sum, te.sin(product(a, b, "score") * 2 + 1), "y")
    assert saved([a, b], y) == ["score"]
    assert saved([a, b], y, frozenset(["float16"])) == []
    assert saved([a, b], product(a, b, "linear")) == []
    both = product(a, b, "first") + product(a * a, b, "second")
    both = te.compute(both.shape, lambda i, j: both[i, j] * 3, name="both")
    assert len(saved([a, b], row_by(te.sum, te.sin(both), "y"))) == 1


def test_an_output_that_the_gradient_reads_is_saved():
    x = te.placeholder((9,))
    assert saved([x], te.scan(x.shape, lambda h, t: h[t - 1] * x[t] + 1, name="h")) == ["h"]


def test_of_a_cheap_loop_body_only_the_state_is_saved():
    x, p = te.placeholder((100, 64)), te.placeholder((2, 64))
    v = te.iterate(100, lambda t, v: p[0] * x[t] ** 2 + p[1] * v, 1 + 0 * p[0], name="v")
    assert saved([x, p], te.ops.sum(te.log(v), 0)) == ["v"]


@pytest.mark.parametrize("sizes", [(500, 400, 3), ("n", "m", 3), ("n", "m", "d"), ("n", 400, 3)])
def test_a_pairwise_tensor_is_never_saved(sizes):
    n, m, d = (te.var(size) if isinstance(size, str) else size for size in sizes)
    a, b = te.placeholder((n, d)), te.placeholder((m, d))
    total = row_by(te.sum, te.exp(product(a, b, "pairs")), "total")
    assert saved([a, b], te.log(total) * 2) == ["total"]


def test_a_maximum_is_saved_only_where_the_gradient_sees_the_bits_that_it_compared():
    x = te.placeholder((50, 40))
    assert saved([x], row_by(te.max, te.ops.transpose(x * 0.1 + 1), "peak")) == ["peak"]
    for depth, expected in (3, ["peak"]), (40, ["peak"]), (2000, []):
        a = te.placeholder((50_000, depth))
        assert saved([a], row_by(te.max, product(a, a, "pairs"), "peak")) == expected
    a = te.placeholder((50, 2000))
    assert saved([a], row_by(te.max, product(a, a, "pairs"), "peak")) == ["pairs", "peak"]


def test_attention_saves_only_its_row_statistics():
    q, k, v = (te.placeholder((8, 1024, 64)) for _ in range(3))
    y = te.ops.softmax(q @ te.ops.transpose(k, (0, 2, 1))) @ v
    operation = Operation([q, k, v], [y])
    assert {t.shape for t in operation.saving(operation.float_inputs).saved} == {(8, 1024)}


def test_the_minimum_cut_is_that_of_a_search_of_all_cuts():
    rng = np.random.default_rng(0)
    for _ in range(30):
        weights = rng.integers(1, 9, (7, 7)) * (rng.random((7, 7)) < 0.4)
        edges = [(i, j, int(w)) for (i, j), w in np.ndenumerate(weights) if w]

        def weight(side, edges=edges):
            return sum(w for i, j, w in edges if i in side and j not in side)

        sides = ({0, *(k + 1 for k in range(5) if bits >> k & 1)} for bits in range(32))
        assert weight(source_side(edges, 0, 6)) == min(map(weight, sides))


@pytest.mark.parametrize("seed", range(4))
def test_two_kernels_give_the_gradient_of_the_whole_graph(seed):
    program = random_program(seed, dtype="float64", symbolic=False)
    operation = Operation(program.placeholders, program.outputs)
    wanted, seeded = operation.float_inputs, operation.float_outputs
    call = Call(operation, program.arrays, wanted)
    heads = [np.cos(y) for y in call.outputs]
    whole = operation.pullback(wanted, seeded)
    feed = dict(zip(whole.inputs, [*program.arrays, *compress(heads, seeded)], strict=True))
    gradients = compress(call.gradients(heads, wanted), wanted)
    for actual, expected in zip(gradients, te.evaluate(whole.definitions(), feed), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
