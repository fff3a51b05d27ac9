"""Index notation."""

import operator
import random

import te

n = te.var("n")
x, w = te.placeholder((n,), name="x"), te.placeholder((3,), "float64", "w")
k = te.reduce_axis((0, 3), "k")


def body_of(tensors):
    return [line for line in te.pretty(tensors).splitlines() if ": float" not in line]


def test_inputs_then_stages():
    y = te.compute((n - 2,), lambda i: te.sum(x[i + k] * w[k], axis=k, where=w[k] > 0), "y")
    assert te.pretty(y).splitlines() == [
        "x: float32[n]",
        "w: float64[3]",
        "y[i] = sum(float64(x[i + k]) * w[k] for k < 3 if w[k] > 0.0)",
    ]


def test_scatters_and_recurrences():
    s = te.scatter((2,), (n,), lambda i: ((i % 2,), x[i], x[i] < 0.1), "max", name="s")
    h = te.scan((n,), lambda out, t: out[t + 1] * s[0], 1.0, reverse=True, name="h")
    assert body_of(h) == [
        "s[i] = -inf",
        "s[i % 2] max= x[i]   for i < n if x[i] < 0.1",
        "for t < n, last to first:",
        "    h[t] = (h[t + 1] if t < n - 1 else 1.0) * s[0]",
    ]


def test_things_with_one_name_are_told_apart():
    first = te.compute((3,), lambda k: x[k], "y")
    second = te.compute((3,), lambda k, j=k: te.sum(first[j] * first[k], axis=j), "y")
    assert body_of(second) == ["y_1[k] = x[k]", "y[k] = sum(y_1[k_1] * y_1[k] for k_1 < 3)"]


def test_long_shared_values_are_named():
    def pair(i):
        shared = te.exp(te.sin(x[i]) + te.cos(x[i]))
        return shared**2, -shared

    assert body_of(te.compute((n,), pair, "y")) == [
        "for i < n:",
        "    y0[i] = _1**2",
        "    y1[i] = -_1",
        "    where _1 = exp(sin(x[i]) + cos(x[i]))",
    ]


def test_python_reads_an_expression_as_it_is_meant():
    rng, sizes = random.Random(0), {"a": 7, "b": 3, "c": 5}
    names = ("add", "sub", "sub", "mul", "and_", "or_", "xor")
    operations = [getattr(operator, name) for name in names] + [
        lambda u, v: -u,
        lambda u, v: u * u,
        lambda u, v: (~u << 2) // 3 % 7,
        lambda u, v: te.if_then_else((u < v) | ~(u - v >= 1) & (v != 2), u, v),
    ]

    def expression(depth):
        if not depth:
            return rng.choice([*map(te.var, sizes), te.const(-2, "int64")])
        return rng.choice(operations)(expression(depth - 1), expression(rng.randrange(depth)))

    for _ in range(300):
        expr = expression(3)
        text, _, bindings = repr(expr).partition(" where ")
        scope = dict(sizes)
        exec(bindings, scope)
        assert eval(text, scope) == te.evaluate(te.compute((), lambda e=expr: e), {}, sizes), expr
