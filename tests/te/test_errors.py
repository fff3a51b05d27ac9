"""Each mistake gets an error that names the user's objects and gives the cure."""

import math

import numpy as np
import pytest

import lowering
import te

n = te.var("n")
x, a = te.placeholder((4,), name="x"), te.placeholder((4, 3), name="a")
small, mask = te.placeholder((4,), "uint8", "small"), te.placeholder((4,), "bool", "mask")
z = te.placeholder((n,), name="z")
k = te.reduce_axis((0, 4), "k")
FEED = {x: np.ones(4), a: np.ones((4, 3)), small: [0, 1, 9, 2], mask: np.ones(4)}


def y(body, shape=(4,)):
    return te.compute(shape, body, "y")


def run(tensor, **sizes):
    return te.evaluate(tensor, FEED, sizes)


def h(step, shape=(4,), **options):
    return te.scan(shape, step, name="h", **options)


def s(body, **options):
    return te.scatter((4,), (4,), body, name="s", **options)


def reducer(combine, identity=lambda *dtypes: 0):
    return te.comm_reducer(combine, identity, "mine")


def long_index(i):
    return te.floor(x[i] * x[i] + te.sin(x[i]) / 7).astype("int64") % 3


def within_k():
    j = te.reduce_axis((0, k), "j")
    return te.sum(te.sum(x[j], axis=k), axis=j)


def kept_from_a_step():
    kept = []
    te.iterate(2, lambda t, state: kept.append(te.sin(state)) or kept[0], x)
    return kept[0]


# (the mistake, part of its message)
TYPE_ERRORS = [
    (lambda: h(lambda out, i, j: 0, (4, 3), axis="i"), "must be an integer or a tuple, not 'i'"),
    (lambda: te.var(3), "A size needs a name, such as te.var('n'), but got 3"),
    (lambda: te.var("rate", "float32"), "The size rate is an integer"),
    (lambda: te.placeholder((2,), "U3"), "'U3' is not a supported dtype. Use one of"),
    (lambda: te.placeholder((None, 2), name="p"), "shape of p must be made of integers and sizes"),
    (lambda: te.placeholder((n / 2,), name="p"), "A size in the shape of p must be an integer"),
    (lambda: te.compute((2,), name="y"), "y needs a function of its indices: te.compute"),
    (lambda: y(3), "y needs a function of its indices, but got 3"),
    (lambda: y(lambda i, j: 0), "y has 1 axes, so its function must take 1 arguments"),
    (lambda: y(lambda i: None), "The function of y returned None"),
    (lambda: y(lambda i: "one"), "Expected a number or an element of a tensor, but got 'one'"),
    (lambda: y(lambda i: x[i] * a), "a is a whole tensor of shape (4, 3), where one element is"),
    (lambda: y(lambda i: x[i / 2]), "An index of x must be an integer, but `float64(i) / 2.0` is"),
    (lambda: y(lambda i: x[i] if x[i] > 0 else 0), "`x[i] > 0.0` has no value yet, so Python's if"),
    (lambda: y(lambda i: max(x[i], 0)), "te.max(a, b)"),
    (lambda: y(lambda i: 0 < i < 2), "chained comparisons"),
    (lambda: y(lambda i: math.exp(x[i])), "such as te.exp for math.exp"),
    (lambda: range(n), "`n` has no value yet, so it cannot count a Python loop"),
    (lambda: bool(x), "x has no value yet, so Python cannot branch on it"),
    (lambda: list(x), "x is one tensor, not a sequence"),
    (lambda: y(lambda i: x[i] > 0 & x[i]), "Put each comparison in parentheses"),
    (lambda: -mask, "Booleans cannot be subtracted or negated"),
    (lambda: te.reduce_axis(4, "j"), "reduce_axis j takes its bounds as a pair"),
    (lambda: te.reduce_axis((0, 1.5), "j"), "A bound of j must be an integer"),
    (lambda: te.sum(x, axis=0), "te.sum reduces over axes made by te.reduce_axis, but got axis=0"),
    (lambda: te.max(x[k]), "Write te.max(a, b) to compare two values, or te.max(expr, axis=k)"),
    (lambda: reducer(lambda u: u), "The reducer mine needs two functions"),
    (lambda: s(lambda i: x[i]), "The function of s must return (index, value)"),
    (lambda: h(lambda out, i: (x[i], x[i])), "The step of h must return one element, not tuple"),
    (lambda: te.iterate(2, lambda t: x, [x]), "its body must be a function of 2 arguments"),
    (
        lambda: te.iterate(2, lambda t, u: None, [x]),
        "The results of the body of iterate must be te",
    ),
    (lambda: te.iterate(2, lambda t, u: u > 0, [x]), "A state must keep its dtype"),
    (lambda: te.pretty(x[0]), "The things to print must be te tensors"),
    (lambda: te.evaluate(x, {"x": 1}), "The inputs must map placeholders to arrays"),
    (lambda: run(x, n=1.5), "The size n must be an integer, but is 1.5"),
]
VALUE_ERRORS = [
    (lambda: te.placeholder((2, -1), name="p"), "The shape of p, (2, -1), has a negative size"),
    (lambda: te.placeholder((1,) * 33, name="p"), "p has 33 axes, but the limit is 32"),
    (lambda: te.placeholder((2**63,)), "has a size that does not fit in int64"),
    (lambda: y(lambda i: 0, (small[0],)), "a shape may use only numbers and sizes"),
    (lambda: x + a, "Cannot broadcast x (4,) and a (4, 3): 4 and 3 differ"),
    (lambda: y(lambda i: x[k]), "y uses the reduce axis k outside its reduction. Reduce over it"),
    (lambda: y(lambda i: te.max(x[k], k)), "To reduce over it, write te.max(expr, axis=k)"),
    (lambda: y(lambda i: te.compute((), lambda: x[i], "t")), "t uses i, an index of another"),
    (lambda: te.sum(x[k], axis=[k, k]), "te.sum was given the same axis twice"),
    (within_k, "The bounds of j use k, so j must be reduced inside the reduction over k"),
    (lambda: reducer(lambda u, v: (u, v))(x[k], k), "but the result of combine has 2"),
    (
        lambda: reducer(lambda u, v: u)((x[k], k), k),
        "mine reduces 2 values, but its identity has 1",
    ),
    (lambda: reducer(lambda u, v: u + x[0])(x[k], k), "may use only their arguments and numbers"),
    (lambda: s(lambda i: (i, 1), combine="mean"), "s cannot combine by 'mean'"),
    (lambda: s(lambda i: (i, 1), init=a), "The init of s must be a number or have shape (4,)"),
    (lambda: h(lambda out, i: 0, axis=1), "h has 1 axes, so it cannot run along axis 1"),
    (lambda: h(lambda out, i: out[i]), "h reads h[i] at step i, which may be its own present"),
    (lambda: h(lambda out, i: out[i - 1], reverse=True), "along axis 0, such as i + 1"),
    (lambda: h(lambda out, i: out[small[i]]), "A scan may read only earlier steps"),
    (lambda: h(lambda out, i: (out * 2)[0]), "The step of h builds the whole tensor mul from its"),
    (lambda: h(lambda out, i: out[i - 1], init=x), "The init of h must be a number or have shape"),
    (lambda: te.iterate(2, lambda t, u: (u, u), [x]), "has 1 states, but its body returned 2"),
    (lambda: te.iterate(2, lambda t, u: a, [x]), "A state must keep its shape"),
    (lambda: run(kept_from_a_step()), "sin depends on a value from one step of a loop"),
    (lambda: lowering.lower(kept_from_a_step(), [x]), "Return the value as one more state"),
    (lambda: run(z), "The placeholder z is needed, but was given no value"),
    (lambda: te.evaluate(x, {x: np.ones(5)}), "x has shape (4,), but got an array of shape (5,)"),
    (lambda: te.evaluate(x, {x: 1}), "x has 1 axes, shape (4,), but got an array of shape ()"),
    (lambda: te.evaluate(z, {z: [1]}, {n: 2}), "z has shape (n,), which is (2,) at n=2, but got"),
    (lambda: run(y(lambda i: n)), "The size n cannot be told from the shapes of the inputs"),
    (lambda: run(y(lambda i: 0, (n - 2,)), n=1), "y has shape (n - 2,), which is (-1,) at n=1"),
    (lambda: run(x, n=-1), "The size n must be from 0 to"),
]
INDEX_ERRORS = [
    (
        lambda: run(y(lambda i: a[small[i], long_index(i)])),
        "y reads a[int64(small[i]), ...], which reaches 9",
    ),
    (lambda: s(lambda i: ((i, i), 1)), "s has 1 axes, but is written at 2 indices"),
    (lambda: run(y(lambda i: x[-1])), "y reads x[-1], which reaches -1, but x has 4 elements"),
    (lambda: run(y(lambda i: te.sum(x[i + k], axis=k))), "x[i + k], which reaches 6 at i=3, k=3"),
    (lambda: run(y(lambda i: a[0, i])), "but a has 3 elements on axis 1"),
    (lambda: run(y(lambda i: x[small[i]])), "which reaches 9 at i=2"),
    (lambda: run(y(lambda i: te.if_then_else(i > 0, x[i + 1], 0))), "y is defined at test_errors"),
    (lambda: run(y(lambda i: x[i], (n,)), n=5), "y reads x[i], which reaches 4 at i=4"),
    (lambda: run(s(lambda i: (small[i], 1))), "s writes s[int64(small[i])], which reaches 9"),
    (lambda: run(s(lambda i: (i, 1), init=x[7])), "s reads x[7]"),
    (lambda: run(h(lambda out, t, j: out[t - 1, j + 1], (2, 2))), "h reads h[t - 1, j + 1]"),
    (lambda: run(te.iterate(5, lambda t, u: u + x[t], x)), "reads x[t], which reaches 4 at t=4"),
]
OVERFLOW_ERRORS = [
    (lambda: small + 300, "300 does not fit in uint8"),
    (lambda: te.const(-1, "uint8"), "-1 does not fit in uint8"),
    (lambda: s(lambda i: (i, small[i]), combine="max", init=-1), "-1 does not fit in uint8"),
    (lambda: h(lambda out, i: out[i - 1] + small[i], init=256), "256 does not fit in uint8"),
]
MISTAKES = {
    TypeError: TYPE_ERRORS,
    ValueError: VALUE_ERRORS,
    IndexError: INDEX_ERRORS,
    OverflowError: OVERFLOW_ERRORS,
    AttributeError: [
        (lambda: (n + 1).name, "n + 1 is not a size or an index, so it has no name"),
        (lambda: te.where, "Write te.if_then_else("),
    ],
}


@pytest.mark.parametrize(
    ("kind", "mistake", "message"),
    [pytest.param(kind, *row, id=row[1][:50]) for kind, rows in MISTAKES.items() for row in rows],
)
def test_mistake(kind, mistake, message):
    with pytest.raises(kind) as caught:
        mistake()
    assert message in str(caught.value)
