import ast
import pickle
from pathlib import Path

import numpy as np
import pytest

import te
from autodiff.reverse import pullback
from te.frontend.routines import call_routine
from te.ir import serialise
from te.ir.graph import placeholders_of, stages_of
from tests.programs import random_program

X, ROWS = np.array([0.5, -1.25, 2.0, 0.75], "float32"), np.array([2, 0, 2, 1])


def every_kind_of_stage():
    """Inputs and outputs. graph_format_1.txt holds their tables, and must never be rewritten."""
    n = te.var("n")
    x, rows = te.placeholder((n,), name="x"), te.placeholder((n,), "int64", name="rows")
    k = te.reduce_axis((0, n), name="k")
    weights = te.const(np.array([1.5, -0.0, np.inf], "float16"))
    hypot = te.comm_reducer(lambda a, b: te.sqrt(a * a + b * b), lambda dtype: te.const(0, dtype))
    picked = te.compute((n,), lambda i: x[i] * weights[rows[i]], name="picked")
    norm, best = te.compute((), lambda: (hypot(x[k], axis=k), te.argmax(x[k], axis=k)))
    peaks = te.scatter((3,), (n,), lambda i: (rows[i], x[i]), combine="max", name="peaks")
    tails = te.scan((n,), lambda out, i: out[i + 1] + x[i], reverse=True, name="tails")
    slow, fast = te.iterate(2, lambda t, a, b: (a + b, b * 2 - a), [x, tails])
    (order,) = call_routine("argsort", [x], 0, [((n,), "int64")], [n])
    return [x, rows], [picked, norm, best, peaks, slow, fast, order]


def assert_same_values(inputs, outputs):
    own_inputs, own_outputs = every_kind_of_stage()
    expected = te.evaluate(own_outputs, dict(zip(own_inputs, (X, ROWS), strict=True)))
    actual = te.evaluate(outputs, dict(zip(inputs, (X, ROWS), strict=True)))
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)
    assert np.signbit(actual[0][3])


def reloaded(tensors):
    return serialise.load(pickle.loads(pickle.dumps(serialise.dump(tensors))))


def test_a_loaded_graph_has_the_same_values_text_and_tables():
    inputs, outputs = every_kind_of_stage()
    copies = reloaded(inputs + outputs)
    assert_same_values(copies[:2], copies[2:])
    assert te.pretty(copies) == te.pretty(inputs + outputs)
    assert serialise.dump(copies) == serialise.dump(inputs + outputs)
    assert not set(stages_of(copies)) & set(stages_of(outputs))


def test_a_graph_stored_in_format_1_still_loads():
    stored = ast.literal_eval(Path(__file__).with_name("graph_format_1.txt").read_text())
    tensors = serialise.load(stored)
    assert_same_values(tensors[:2], tensors[2:])


@pytest.mark.parametrize("seed", range(20))
def test_random_programs_and_their_gradients_survive(seed):
    program = random_program(seed)
    floats = [tensor for tensor in program.placeholders if tensor.dtype.startswith("float")]
    outputs = [*program.outputs, *pullback(program.outputs, floats, program.outputs)]
    copies = reloaded(program.placeholders + outputs)
    feed = dict(zip(copies, program.arrays, strict=False))
    actual = te.evaluate(copies[len(feed) :], feed, program.sizes)
    for one, other in zip(actual, te.evaluate(outputs, program.feed, program.sizes), strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def test_another_format_is_refused():
    tables = serialise.dump([te.placeholder((2,))]) | {"format": 99}
    with pytest.raises(ValueError, match=r"stored in format 99.*reads formats up to 2"):
        serialise.load(tables)


def test_index_checks_survive():
    inputs, outputs = every_kind_of_stage()
    x, rows, picked = reloaded([*inputs, outputs[0]])
    with pytest.raises(IndexError, match=r"picked reads constant\[rows\[i\]\], which reaches 3"):
        te.evaluate(picked, {x: X, rows: ROWS + 1})


def test_new_stages_run_after_loaded_ones():
    x = te.placeholder((4,))
    x, sums = reloaded([x, te.scan((4,), lambda out, i: out[i - 1] + x[i])])
    np.testing.assert_array_equal(te.evaluate(sums * 2, {x: X}), 2 * np.cumsum(X))


def test_tensors_pickled_together_share_their_placeholders():
    a, b = te.placeholder((4,), name="a"), te.placeholder((4,), name="b")
    difference, product, a, b = pickle.loads(pickle.dumps((b - a, a * b, a, b)))
    assert placeholders_of([difference, product]) == [a, b]
    np.testing.assert_array_equal(
        te.evaluate(difference + product, {a: X, b: 2 * X}), X + 2 * X * X
    )


def test_depth_costs_no_recursion():
    def deep(i):
        value = x[i]
        for _ in range(3000):
            value = te.abs(value) + 1
        return value

    x = te.placeholder((4,))
    y = te.compute((4,), deep)
    for _ in range(1100):
        y = y + 1
    x, y = pickle.loads(pickle.dumps((x, y)))
    np.testing.assert_array_equal(te.evaluate(y, {x: X}), abs(X) + 4100)


def straight_through(t, deps, head):
    return [head * 3]


def rounded(x):
    return te.custom_gradient(te.round(x), [x], straight_through)


def test_a_gradient_rule_travels_as_its_function():
    x = te.placeholder((4,))
    x, y = pickle.loads(pickle.dumps((x, rounded(x))))
    assert y.rule.deps == (x,)
    np.testing.assert_array_equal(te.evaluate(y.rule.pull(y, x, ()), {x: X})[0], 3 * X)


def test_a_rule_that_cannot_travel_is_an_error_to_use():
    x = te.placeholder((4,), name="x")
    x, y = serialise.load(serialise.dump([x, rounded(x)], functions=False))
    np.testing.assert_array_equal(te.evaluate(y, {x: X}), X.round())
    with pytest.raises(ValueError, match="gradient rule of round was left behind"):
        y.rule.pull(y, x, ())
