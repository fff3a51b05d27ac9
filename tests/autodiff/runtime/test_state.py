"""An op sees the current value of all that its function reads."""

import collections
import copy
import dataclasses
import enum
import functools
import gc
import importlib
import itertools
import os
import pickle
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import te
from autodiff import custom_op, tensor
from autodiff.runtime.tracing import cache

pytestmark = pytest.mark.usefixtures("interpreted")
X = np.array([1.0, -2.0])
GAIN = 0
settings = types.ModuleType("settings")


def gain():
    return GAIN


def in_closure():
    held = None

    def write(value):
        nonlocal held
        held = value

    return lambda: held, write


def in_attribute(holder):
    return lambda: holder.gain, lambda value: setattr(holder, "gain", value)


def in_item(holder, key):
    return lambda: holder[key], lambda value: holder.__setitem__(key, value)


def in_class():
    class Base:
        gain = None

        def read(self):
            return self.gain

    class Derived(Base):
        def __call__(self):
            return super().read()

    return Derived(), lambda value: setattr(Base, "gain", value)


def in_settings():
    class Settings:
        gain = None

    one = Settings()
    read = lambda: (one.gain + Settings.gain) / 2 * isinstance(one, Settings)  # noqa: E731
    return read, lambda value: setattr(Settings, "gain", value)


def in_enumeration():
    read, write = in_closure()
    mode = enum.Enum("Mode", ["A"], type=type("Base", (), {"gain": lambda self: read()})).A
    return lambda: mode.gain(), write


def in_property():
    class Holder:
        __slots__ = ("_hidden",)
        gain = property(lambda self: self._hidden, lambda self, v: setattr(self, "_hidden", v))

    return in_attribute(Holder())


def by_name():
    holder, name = Layer(0), "ga" + "in".lower()
    return lambda: getattr(holder, name), lambda value: setattr(holder, name, value)


def by_import():
    def read():
        from tests.autodiff.runtime import operators

        return operators.SETTING

    return read, lambda value: setattr(importlib.import_module(OPERATORS), "SETTING", value)


def in_environment():
    def write(value):
        os.environ["TEGRAD_TEST_GAIN"] = str(value)

    return lambda: float(os.environ["TEGRAD_TEST_GAIN"]), write


def in_array():
    table = np.zeros(5000)
    return lambda: table[4000], lambda value: table.fill(value)


def in_default():
    held = [None]
    return functools.partial(lambda a, b=held: b[a], 0), lambda value: held.__setitem__(0, value)


def by_bound_builtin():
    table = {}
    get = table.get
    return lambda: get("gain"), lambda value: table.update(gain=value)


OPERATORS = "tests.autodiff.runtime.operators"
HOLDERS = {
    "closure": in_closure,
    "global of a callee": lambda: (gain, lambda value: globals().update(GAIN=value)),
    "module": lambda: in_attribute(settings),
    "namespace": lambda: in_attribute(types.SimpleNamespace()),
    "instance": lambda: in_attribute(Layer(0)),
    "dict": lambda: in_item(collections.OrderedDict(), "gain"),
    "user dict": lambda: in_item(collections.UserDict(), "gain"),
    "list": lambda: in_item([0, 0], 1),
    **{f.__name__: f for f in (in_class, in_property, by_name, by_import, in_environment)},
    **{
        f.__name__: f for f in (in_settings, in_enumeration, in_array, in_default, by_bound_builtin)
    },
}


class Layer:
    def __init__(self, gain):
        self.gain, self.op = gain, custom_op(self.formula)

    def formula(self, x):
        return x * self.gain

    @custom_op
    def method(self, x):
        return self.op(x) + 1


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_change_is_seen(holder):
    read, write = HOLDERS[holder]()
    op = custom_op(lambda x: x * read())
    for value in (2, 3, 0.5, 0.25, 0.125, 2):
        write(value)
        y, pullback = op.vjp(X)
        assert_array_equal([y, *pullback(1)], [X * value, [value, value]])


def test_nothing_is_traced_again_while_nothing_that_is_read_changes(traces):
    layer = Layer(2)
    for layer.steps in range(4):
        assert_array_equal(layer.op(X), 2 * X)
        assert_array_equal(layer.method(X), 2 * X + 1)
    assert len(traces) == 2


def test_what_cannot_be_guarded_is_traced_once_a_call_and_shares_its_kernel(builds):
    signs = itertools.cycle([1, -1])
    op = custom_op(lambda x: x * next(signs))
    assert [op(X)[0] for _ in range(6)] == [1, -1] * 3
    assert len(builds) == 2
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    noisy = custom_op(lambda x, rate: x * rate + ours.normal(size=x.shape))
    for n in (2, 3, 4):
        assert_array_equal(noisy(np.ones(n), n / 2), n / 2 + theirs.normal(size=n))


def test_a_function_that_changes_its_own_state_runs_at_each_call():
    time = 0.0

    @custom_op
    def tick(x):
        nonlocal time
        time += 0.5
        return x * time

    assert [tick(X)[0] for _ in range(4)] == [0.5, 1, 1.5, 2]


def test_attributes_of_arguments_and_the_types_of_numbers_at_any_depth():
    @dataclasses.dataclass
    class Options:
        gains: dict

    op, pixels = custom_op(lambda x, o: x * o.gains["red"][0]), np.array([200], "uint8")
    options = Options({})
    for value, wanted in ((2, 144), (2.0, 400), (True, 200), (1, 200), (1.0, 200), (1.5, 300)):
        options.gains["red"] = (value,)
        y = op(pixels, options)
        assert (y.item(), y.dtype.kind) == (wanted, "f" if type(value) is float else "u")


def test_objects_that_look_alike_are_told_apart_by_identity():
    class Mode:
        pass

    up, down = Mode(), Mode()
    op = custom_op(lambda x, mode: x * (1 if mode is up else -1))
    assert [op(X, mode)[0] for mode in (up, down, up)] == [1, -1, 1]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x, 2))])
def test_a_copy_reads_its_own_state(clone):
    original = Layer(2.0)
    original.op(X)
    twin = clone(original)
    twin.gain = 3.0
    assert [layer.op(X)[0] for layer in (twin, original)] == [3, 2]
    assert [layer.method.vjp(X)[1](1)[0][0] for layer in (twin, original)] == [3, 2]


def test_an_op_that_a_class_only_keeps_gets_no_self():
    class Model:
        activation = custom_op(te.ops.relu)

    assert Model().activation(X).tolist() == [1, 0]


@pytest.mark.parametrize("values", [(2, 3, 2), (0.5, 0.25, 0.125)])
def test_a_rule_has_the_state_of_its_call(values):
    state = types.SimpleNamespace()

    def rule(t, deps, head):
        return [head * state.factor]

    op = custom_op(lambda x: (te.custom_gradient(x * 1, [x], rule), x * x))
    pullbacks = []
    for state.factor in values:
        pullbacks.append(op.vjp(X)[1])
    state.factor = 100
    assert tuple(pullback(1, None)[0][0] for pullback in pullbacks) == values


def test_a_rule_inside_a_loop_sees_a_change():
    factors = [None]

    def step(t, s):
        return te.custom_gradient(s * 1, [s], lambda t, deps, head: [head * factors[0]])

    op = custom_op(lambda x: te.iterate(2, step, x))
    for factors[0] in (2.0, 3.0, 4.0):
        assert op.vjp(X)[1]([[0], [1]])[0][0] == factors[0] ** 2


def test_a_rule_is_refused_if_a_class_changed_under_it():
    class Options:
        factor = 2

        def __init__(self):
            self.factor = 1

    op = custom_op(lambda x: (te.custom_gradient(x, [x], lambda t, d, g: g * Options.factor), -x))
    _, pullback = op.vjp(X)
    Options.factor = 3
    with pytest.raises(RuntimeError, match="has changed since the op was called"):
        pullback(1, None)
    assert op.vjp(X)[1](1, None)[0][0] == 3


def test_a_captured_recorded_tensor_gets_its_gradient():
    w = tensor(X)
    op = custom_op(lambda x, rate: x * w * rate)
    for rate in (1.0, 2.0, 3.0):
        op(X, rate).sum().backward()
        assert_array_equal(w.grad, X * rate)


def test_a_pullback_is_that_of_the_call_that_was_made():
    x = X.copy()
    _, pullback = custom_op(lambda pair: pair[0] * pair[1]).vjp([x, x[::-1]])
    x[:] = 7
    assert_array_equal(pullback(1), [X[::-1], X])


def test_kernels_go_with_their_op_or_their_trace(builds, monkeypatch):
    monkeypatch.setattr(cache, "MOST_TRACES", 2)
    op = custom_op(lambda x, n: x * x * n)
    for n in range(2, 6):
        op.vjp(X, n)[1](1)
    kernels = [weakref.ref(kernel) for kernel in builds]
    builds.clear()
    gc.collect()
    assert [kernel() is not None for kernel in kernels] == [False] * 4 + [True] * 4
    del op
    gc.collect()
    assert not any(kernel() for kernel in kernels)
