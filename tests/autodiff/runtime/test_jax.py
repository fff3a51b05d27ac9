from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import te
from tests.autodiff.runtime import operators
from tests.autodiff.runtime.operators import KINDS, ROWS, VALUES, layer, reference, several

jax = pytest.importorskip("jax")
check_grads = pytest.importorskip("jax.test_util").check_grads
jax_adapter = pytest.importorskip("autodiff.runtime.frameworks.jax.primitive")
jnp = jax.numpy

X, W = np.linspace(-1, 1, 48).reshape(4, 4, 3), np.linspace(1, -2, 6).reshape(3, 2)


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64():
        yield


def composed(x, w):
    return jnp.tanh(x @ w)


@pytest.mark.parametrize("name", KINDS)
def test_check_grads_to_second_order_in_both_modes(name):
    def function(x):
        return KINDS[name](x, jnp.asarray(ROWS))

    assert_allclose(jax.jit(function)(VALUES), reference(name, np, VALUES, ROWS), rtol=1e-12)
    check_grads(function, (jnp.asarray(VALUES),), order=2)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_every_nesting_gives_the_hessian(outer, inner):
    expected = jax.jit(jax.hessian(lambda x: reference("scan", jnp, x, ROWS)))(VALUES)
    assert abs(expected).max() > 0.1
    hessian = jax.jit(outer(inner(lambda x: operators.scan(x, ROWS))))(VALUES)
    assert_allclose(hessian, expected, atol=1e-12)


@pytest.mark.parametrize(
    "transform",
    [
        lambda op: jax.vmap(jax.grad(lambda x, w: op(x, w).sum(), 1), (1, None)),
        lambda op: jax.grad(lambda x, w: jax.vmap(op, (0, None))(x, w).sum(), 1),
        lambda op: jax.grad(lambda x, w: jax.vmap(jax.jit(op), (0, None))(x, w).sum(), 1),
        lambda op: jax.grad(lambda x, w: jax.lax.map(lambda row: op(row, w), x).sum(), 1),
        lambda op: jax.grad(lambda x, w: jax.checkpoint(op)(x[0], w).sum(), 1),
        lambda op: lambda x, w: transposed_batch_of_tangents(op, x[0], w),
    ],
)
def test_transforms_compose(transform):
    assert_allclose(jax.jit(transform(layer))(X, W), jax.jit(transform(composed))(X, W), atol=1e-12)


def transposed_batch_of_tangents(op, x, w):
    _, linear = jax.linearize(lambda w: op(x, w), w)
    return jax.linear_transpose(jax.vmap(linear), w[None])(op(x, w)[None])[0]


def test_shard_map_sums_the_gradient_of_a_shared_operand(run_python):
    script = """
        import jax, numpy as np
        from tests.autodiff.runtime.operators import layer
        x, w = np.linspace(-1, 2, 24).reshape(8, 3), np.linspace(1, -2, 6).reshape(3, 2)
        with jax.set_mesh(jax.make_mesh((2,), ("rows",))):
            split = jax.P("rows")
            sharded = jax.shard_map(layer, in_specs=(split, jax.P()), out_specs=split)
            rows = jax.device_put(x, split)
            gradient = jax.jit(jax.grad(lambda w: sharded(rows, w).sum()))(w)
            of_rows = jax.jit(jax.grad(lambda x: layer(x, w).sum()))(rows)
        assert np.allclose(of_rows, np.cosh(x @ w) ** -2 @ w.T)
        print(abs(np.asarray(gradient) - x.T @ np.cosh(x @ w) ** -2).max())
    """
    assert float(run_python(script, JAX_NUM_CPU_DEVICES="2", JAX_ENABLE_X64="1")) < 1e-12


def test_compiled_code_calls_the_kernel_and_not_python():
    text = jax.jit(jax.grad(lambda w: layer(X[0], w).sum())).lower(W).as_text()
    assert "@tegrad_call" in text and "callback" not in text
    with jax.disable_jit():
        assert_allclose(jax.jit(layer)(X[0], jnp.asarray(W)), np.tanh(X[0] @ W))


def test_without_x64_wide_outputs_are_narrowed():
    def loss(x, scale):
        squares, scaled, best = several(x, scale)
        return (squares + scaled + te_sorted(x) * jnp.arange(5)).sum(), best

    te_sorted = autodiff.custom_op(te.ops.sort)
    with jax.enable_x64(False):
        gradient = jax.grad(loss, (0, 1), has_aux=True)
        for function in (gradient, jax.jit(gradient)):
            (dx, dscale), best = function(VALUES, 3.0)
            assert_allclose(dx, 2 * VALUES + 3 + VALUES.argsort().argsort(), rtol=1e-6)
            assert_allclose(dscale, VALUES.sum(), rtol=1e-6)
            assert_array_equal(best, np.array(3, "int32"), strict=True)


def test_a_custom_gradient_holds_in_both_modes():
    op, x = operators.straight_through, jnp.asarray(VALUES)
    assert_array_equal(jax.grad(lambda x: op(x).sum())(x), [3] * 5)
    assert_array_equal(jax.jvp(op, (x,), (x,)), [VALUES.round(), 3 * VALUES])


def test_constants_reach_the_kernel_and_subnormals_survive_it():
    tiny = np.full(300_000, 1e-20, "float32")
    op = autodiff.custom_op(lambda x: x * te.const(tiny))
    assert_array_equal(np.asarray(jax.jit(op)(tiny)), tiny * tiny)
    assert (tiny * tiny).all()


def test_an_index_out_of_range_is_an_error_in_compiled_code_too():
    with pytest.raises(IndexError, match="which reaches 5 at i=3"):
        operators.gather(jnp.asarray(VALUES), ROWS + 1)
    with pytest.raises(Exception, match=r"IndexError: picked reads x\[rows\[i\]\].* 5 at i=3"):
        jax.jit(operators.gather)(VALUES, ROWS + 1).block_until_ready()


def test_other_dtypes_devices_and_processes_are_refused():
    with pytest.raises(TypeError, match="argument x of layer is float8_e5m2, which tegrad lacks"):
        layer(jnp.asarray(X[0], "float8_e5m2"), W)
    with pytest.raises(ValueError, match="compiled for an accelerator, but tegrad runs on the CPU"):
        jax.jit(layer).trace(X[0], W).lower(lowering_platforms=("tpu",))
    elsewhere = Mock(devices=lambda: [Mock(platform="gpu")])
    with pytest.raises(ValueError, match=r"An argument is on .*, but tegrad runs on the CPU"):
        jax_adapter._run_now(elsewhere, operation=None)
    jax.jit(layer)(X[0], W)
    with pytest.raises(Exception, match="traced in another process"):
        jax.ffi.ffi_call("tegrad_call", W)(W, key=np.int64(1)).block_until_ready()


def test_a_captured_tracer_gets_its_gradient():
    def loss(w):
        return autodiff.custom_op(lambda x: layer(x, w))(X[0]).sum()

    assert_allclose(jax.jit(jax.grad(loss))(W), jax.grad(lambda w: composed(X[0], w).sum())(W))


def test_a_run_time_float_keeps_all_its_bits_without_x64(builds):
    op = autodiff.custom_op(lambda x, big: x * te.sin(big))
    with jax.enable_x64(False):
        x = jnp.ones(2)
        for big in (1e15 + 1, 1e15 + 2, 1e15 + 3):
            assert_allclose(op(x, big), np.sin(big), rtol=1e-6)
        assert len(builds) == 2
        slopes = jax.jit(jax.vmap(jax.grad(lambda x: op(x, 1e15).sum())))(x[None])
        assert_allclose(slopes, np.sin(1e15), rtol=1e-6)


@pytest.mark.parametrize(("dtype", "number"), [("float32", 0.1), ("int8", 3), ("float16", 2)])
def test_python_numbers_stay_weak_under_jit(dtype, number):
    op, x = autodiff.custom_op(lambda x, by: x * by), jnp.ones(2, dtype)
    assert jax.eval_shape(op, x, number).dtype == dtype
    if dtype == "int8":
        assert jax.jit(op)(x, number).tolist() == [3, 3]
