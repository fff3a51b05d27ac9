"""Large graphs build and run, and those past the limits are refused before any scheduling."""

import numpy as np
import pytest

import lowering
import te
from lowering import pipeline
from tests.lowering.harness import call_on_normals, with_gradients


def chain(stages):
    y = x = te.placeholder((100,), "float64", "x")
    for _ in range(stages):
        y = te.compute(x.shape, lambda i, y=y: y[i] + te.sin(y[99 - i]) / stages)
    return with_gradients([y], [x])


def deep_expression(depth):
    x = te.placeholder((100,), "float64", "x")

    def body(i):
        value = x[i]
        for level in range(depth // 2):
            value = value + x[i] / depth if level % 2 else te.tanh(value) * 1.001
        return value

    return with_gradients([te.compute(x.shape, body, "y")], [x])


@pytest.mark.parametrize(
    ("graph", "size"),
    [
        (chain, 60),
        (deep_expression, 1500),
        pytest.param(chain, 2000, marks=pytest.mark.large),
        pytest.param(deep_expression, 10_000, marks=pytest.mark.large),
    ],
)
def test_a_large_graph_and_its_gradient_build_and_run(graph, size):
    outputs, inputs = graph(size)
    call_on_normals(outputs, inputs).check(lowering.build(outputs, inputs))


def test_the_greatest_rank_builds():
    x = te.placeholder((2, *[1] * 29, 3, 50), name="x")
    call = call_on_normals(*with_gradients([te.ops.softmax(te.ops.transpose(x), 0)], [x]))
    call.check(lowering.build(call.outputs, call.inputs))


@pytest.mark.parametrize(
    ("limit", "unit"), [("MAX_STAGES", "stages"), ("MAX_OPERATIONS", "operations")]
)
def test_a_graph_past_a_limit_is_refused_before_it_is_scheduled(limit, unit, monkeypatch):
    monkeypatch.setattr(pipeline, limit, 10)
    monkeypatch.delattr(pipeline, "schedule")
    with pytest.raises(ValueError, match=rf"has \d+ {unit}, but the limit is 10\. .* te\.scan"):
        lowering.lower(*chain(11))


@pytest.mark.parametrize("optimize", [False, True])
def test_scratch_whose_size_would_wrap_around_is_a_memory_error(optimize):
    n = te.var("n")
    square = te.scan((n, n), lambda s, t, i: s[t - 1, i] + 1.0, name="square")
    kernel = lowering.build(
        te.compute((), lambda: square[n // 2, 0] * square[n // 3, 0]), [], optimize
    )
    assert kernel(sizes={n: 9}) == np.float32(20)
    with pytest.raises(
        MemoryError, match=r"square would have shape|no memory for the intermediate"
    ):
        kernel(sizes={n: 2**32})
