"""Element-wise operators, fills and copies."""

import numpy as np
import pytest

import te
from te import ops
from tests.te.ops.harness import (
    assert_close,
    gradient,
    integers,
    like_numpy,
    like_torch,
    normal,
    run,
    torch_module,
)

UNARY = ("log", "sqrt", "exp", "sigmoid", "tanh", "floor", "ceil", "trunc", "round", "abs")
ARITHMETIC = ("add", "subtract", "multiply", "divide", "mod", "power", "maximum", "minimum")
COMPARISONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
SPECIAL = np.array([0.0, -0.5, 1.5, 2.5, -3.0, np.inf, -np.inf, np.nan], "float32")


@pytest.mark.parametrize("name", [*UNARY, "negative"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 3)])
def test_unary(name, shape):
    x = np.asarray(np.abs(normal(*shape)) if name in ("log", "sqrt") else 3 * normal(*shape))
    like_torch(getattr(ops, name), getattr(torch_module(), name), x)


@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.parametrize("shapes", [((2, 1, 3), (4, 1)), ((), (3,)), ((0, 3), (1,))])
def test_arithmetic_broadcasts(name, shapes):
    a, b = np.asarray(np.abs(normal(*shapes[0]))), normal(*shapes[1])
    reference = getattr(torch_module(), {"mod": "remainder", "power": "pow"}.get(name, name))
    like_torch(getattr(ops, name), reference, a, b)


@pytest.mark.parametrize("name", ARITHMETIC + COMPARISONS)
def test_special_values_and_numbers(name):
    function, reference = getattr(ops, name), getattr(np, name)
    like_numpy(function, reference, SPECIAL[:, None], SPECIAL)
    like_numpy(lambda x: function(x, 2), lambda x: reference(x, 2), SPECIAL)
    like_numpy(lambda x: function(1.5, x), lambda x: reference(1.5, x), SPECIAL.astype("float16"))


@pytest.mark.parametrize("name", [*ARITHMETIC, *COMPARISONS, "left_shift", "right_shift"])
def test_integers_promote_as_in_numpy(name):
    a, b = integers(-9, 9, 4, 3, dtype="int32"), integers(0, 5, 3, dtype="uint8")
    like_numpy(getattr(ops, name), getattr(np, name), a, b)


def test_arrays_lists_and_numbers_are_constants():
    assert_close(run(lambda x: ops.add(x, [1.0, 2.0]), np.ones(2, "float32")), np.float32([2, 3]))
    assert_close(te.evaluate(ops.exp(np.zeros(2)), {}), np.ones(2))
    assert_close(te.evaluate(ops.less(1, 2), {}), True)


@pytest.mark.parametrize("decimals", [-1, 0, 2])
@pytest.mark.parametrize("x", [30 * normal(9), integers(-99, 99, 9, dtype="int16")])
def test_round_to_decimals(x, decimals):
    like_numpy(lambda x: ops.round(x, decimals), lambda x: np.round(x, decimals), x)


def test_where_takes_tensors_and_numbers():
    mask, a, b = normal(2, 3) > 0, normal(3), normal(2, 1)
    torch = torch_module()
    like_torch(ops.where, torch.where, mask, a, b)
    like_torch(lambda c, a: ops.where(c, a, 2), lambda c, a: torch.where(c, a, 2), mask, a)
    like_torch(lambda c, b: ops.where(c, 0.5, b), lambda c, b: torch.where(c, 0.5, b), mask, b)
    like_numpy(lambda c: ops.where(c, 1, -1), lambda c: np.where(c, 1, -1), integers(0, 3, 5))
    like_numpy(lambda c: ops.where(c, 1.5, 0), lambda c: np.float32(np.where(c, 1.5, 0)), mask)


@pytest.mark.parametrize("bounds", [(-1, 1), (None, 0.5), (0, None), (1, -1), (np.nan, 1)])
def test_clip(bounds):
    like_numpy(lambda x: ops.clip(x, *bounds), lambda x: np.clip(x, *bounds), SPECIAL)


def test_clip_passes_the_gradient_at_a_bound_and_to_tensor_bounds():
    assert gradient(lambda x: ops.clip(x, 0, 1), [-1.0, 0, 0.5, 1, 2]).tolist() == [0, 1, 1, 1, 0]
    like_torch(ops.clip, torch_module().clamp, 2 * normal(4, 3), normal(3) - 3, normal(4, 1) ** 2)


def test_cast_passes_the_gradient_only_between_floats():
    x = np.float32([1.5, -2.5])
    assert_close(run(lambda x: ops.cast(x, "int8"), x), np.int8([1, -2]))
    assert_close(gradient(lambda x: ops.cast(x, "float16"), x, head=3), np.float32([3, 3]))
    assert_close(gradient(lambda x: ops.cast(ops.cast(x, "int32"), "float32"), x), 0 * x)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "bool"])
@pytest.mark.parametrize("shape", [(), 3, (2, 0)])
def test_fills(shape, dtype):
    x = np.zeros(shape, "int32")
    for name in ("zeros", "ones"):
        assert_close(
            te.evaluate(getattr(ops, name)(shape, dtype), {}), getattr(np, name)(shape, dtype)
        )
        like_numpy(getattr(ops, f"{name}_like"), getattr(np, f"{name}_like"), x.astype(dtype))
    assert_close(te.evaluate(ops.full(shape, 2.5, dtype), {}), np.full(shape, 2.5, dtype))
    like_numpy(lambda x: ops.full_like(x, 2.5), lambda x: np.full_like(x, 2.5), x)
    like_numpy(lambda x: ops.full_like(x, 7, dtype), lambda x: np.full_like(x, 7, dtype), x)


def test_default_dtypes_of_fills():
    made = [ops.zeros(2), ops.full(2, 0.5), ops.full(2, 3), ops.full(2, True)]
    assert [tensor.dtype for tensor in made] == ["float32", "float32", "int64", "bool"]


def test_a_tensor_as_fill_value_gets_a_gradient():
    assert gradient(lambda v: ops.full((4, 2), v), [1.0, 2.0]).tolist() == [4, 4]


@pytest.mark.parametrize("name", ["copy", "device_copy", "on_device"])
def test_copies(name):
    like_torch(getattr(ops, name), lambda x: x.clone(), normal(2, 3))


def test_clip_ignores_a_bound_that_the_dtype_cannot_reach():
    x = te.placeholder((2,), "uint8")
    assert te.evaluate(ops.clip(x, -1, 300), {x: [0, 200]}).tolist() == [0, 200]
    assert te.evaluate(ops.clip(x, -1, 100), {x: [0, 200]}).tolist() == [0, 100]
