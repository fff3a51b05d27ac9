import gc
import io
import socket

import numpy as np
import pytest

import autodiff
import te
from tests.autodiff.runtime import operators
from tests.autodiff.runtime.operators import KINDS, layer, reference, several, straight_through

torch = pytest.importorskip("torch")
func, assert_close = torch.func, torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

VALUES, ROWS = torch.tensor(operators.VALUES), torch.tensor(operators.ROWS)
X = torch.linspace(-1, 1, 48, dtype=torch.float64).reshape(16, 3)
W = torch.linspace(1, -2, 6, dtype=torch.float64).reshape(3, 2)


def leaf(tensor):
    return tensor.clone().requires_grad_()


def gradients(function, *tensors):
    leaves = [leaf(tensor) for tensor in tensors]
    y = function(*leaves)
    return y, *torch.autograd.grad(y, leaves, y.detach().cos())


def composed(x, w):
    return torch.tanh(x @ w)


@pytest.mark.parametrize("name", KINDS)
def test_gradcheck_to_second_order_in_both_modes(name):
    op, arguments = KINDS[name], (leaf(VALUES), ROWS)
    assert_close(op(*arguments), reference(name, torch, *arguments))
    assert torch.autograd.gradcheck(op, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(op, arguments, check_fwd_over_rev=True)


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_every_nesting_gives_the_hessian(outer, inner):
    expected = func.hessian(lambda x: reference("scan", torch, x, ROWS))(VALUES)
    assert expected.abs().max() > 0.1
    assert_close(outer(inner(lambda x: operators.scan(x, ROWS)))(VALUES), expected)


def test_vmap_and_grad_compose():
    def per_sample(op):
        return func.vmap(func.grad(lambda w, x: op(x, w).sum()), (None, 1))(W, X.reshape(4, 4, 3))

    def through_vmap(op):
        return gradients(func.vmap(op, (0, None)), X.reshape(4, 4, 3), W)

    assert_close(per_sample(layer), per_sample(composed))
    assert_close(through_vmap(layer), through_vmap(composed))


def test_only_the_gradients_that_are_needed_are_computed(builds):
    op, w = autodiff.custom_op(layer.function, symbolic={"x": 0}), leaf(W)
    op(X, w).sum().backward()
    assert [tensor.shape for tensor in builds[-1].program.outputs] == [(3, 2)]
    assert_close(w.grad, X.T @ (1 - composed(X, W) ** 2))


def test_several_outputs_constants_and_numpy_scalars():
    x = leaf(VALUES)
    squares, scaled, best = several(x, np.float64(3))
    assert (best.item(), best.dtype, best.requires_grad) == (3, torch.int64, False)
    (squares + scaled).sum().backward()
    assert_close(x.grad, 2 * VALUES + 3)


def test_a_custom_gradient_holds_in_both_modes():
    assert_close(func.grad(lambda x: straight_through(x).sum())(VALUES), torch.full_like(VALUES, 3))
    assert_close(func.jvp(straight_through, (VALUES,), (VALUES,)), (VALUES.round(), 3 * VALUES))


def test_any_dense_tensor_is_read_by_its_values():
    unaligned = torch.frombuffer(bytearray(b"." + X.numpy().tobytes()), dtype=X.dtype, offset=1)
    negated = torch._neg_view(X)
    zeros = torch._efficientzerotensor(X.shape, dtype=X.dtype)
    for x in (X.T.contiguous().T, X[0].expand(4, 3), X[:0], unaligned.view(-1, 3), negated, zeros):
        assert_close(layer(x, W), composed(x.clone(), W))
    with torch.inference_mode():
        assert_close(layer(X, leaf(W)), composed(X, W))


def test_an_input_changed_before_backward_is_noticed():
    x = X.clone()
    y = layer(x, leaf(W))
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (X.to("meta"), ValueError, "argument x of layer is a torch.strided tensor on meta, but"),
        (X.to_sparse(), ValueError, "is a torch.sparse_coo tensor on cpu, but tegrad takes dense"),
        (
            X.to(torch.float8_e5m2),
            TypeError,
            "argument x of layer is float8_e5m2, which tegrad lacks",
        ),
    ],
)
def test_other_tensors_are_refused(x, error, message):
    with pytest.raises(error, match=message):
        layer(x, W)


def test_a_length_that_depends_on_data_works_only_eagerly():
    positions = autodiff.custom_op(te.ops.flatnonzero)
    assert positions(VALUES > 0).tolist() == [0, 2, 3]
    with pytest.raises(ValueError, match=r"depends on the data.*Fix its length with size="):
        func.vmap(positions)(X)


@pytest.mark.parametrize(
    "capture", [lambda m, x: torch.export.export(m, x).module(), torch.jit.trace]
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_captured_graph_keeps_its_gradient(capture):
    class Model(torch.nn.Module):
        def forward(self, x, w):
            return layer(x, w) + x[:, :2]

    assert_close(gradients(capture(Model(), (-X, -W)), X, W), gradients(Model(), X, W))


def test_a_graph_from_another_process_is_refused():
    layer(X, W)
    with pytest.raises(RuntimeError, match="traced in another process"):
        torch.ops.tegrad.call([X], "unknown")


def compiled(function):
    """With PyTorch's own code generator left out, which takes half a minute to start."""
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("symbolic", [{"x": 0}, None])
def test_compile_has_no_graph_break_at_any_batch_size(builds, symbolic):
    op = autodiff.custom_op(layer.function, symbolic=symbolic)
    model = compiled(lambda x, w: op(x.sin(), w) * 2)
    for rows in range(4, 16):
        expected = gradients(lambda x, w: composed(x.sin(), w) * 2, X[:rows], W)
        assert_close(gradients(model, X[:rows], W), expected)
    assert len(builds) <= (2 if symbolic else 4)  # PyTorch starts with a graph for one size


def test_compile_respects_a_branch_on_a_size():
    @autodiff.custom_op
    def branching(x, by):
        return x * by if x.shape[0] == 4 else -x

    model = compiled(lambda x, by: branching(x, by))
    for rows, by in ((2, 2.0), (3, 2.0), (4, 2.0), (5, 2.0), (4, 3.0)):
        assert_close(model(VALUES[:rows], by), VALUES[:rows] * (by if rows == 4 else -1))


def test_a_loader_forks_after_pytorch_has_used_openmp(run_python):
    script = """
        import torch
        from tests.autodiff.runtime.operators import layer
        torch.ones(2000, 2000).exp().sum()
        def collate(batch):
            torch.set_num_threads(2)
            x, w = torch.zeros(500_000, 3).double(), torch.ones(3, 2).double()
            return layer(x, w).sum().item()
        options = dict(num_workers=1, multiprocessing_context="fork", timeout=120)
        print(*torch.utils.data.DataLoader([0], collate_fn=collate, **options))
    """
    assert run_python(script, OMP_NUM_THREADS="2") == "0.0\n"


def test_distributed_data_parallel_matches_one_process(run_python, tmp_path):
    script = f"""
        import torch, torch.distributed as dist
        from tests.autodiff.runtime.operators import layer

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.w = torch.nn.Parameter(torch.linspace(1, -2, 6).double().reshape(3, 2))
            def forward(self, x):
                return layer(x, self.w)

        def train(model, x):
            optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
            for _ in range(3):
                optimiser.zero_grad()
                model(x).square().mean().backward()
                optimiser.step()
            return next(model.parameters()).detach()

        def worker(rank):
            dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
            shared = train(torch.nn.parallel.DistributedDataParallel(Model()), x.chunk(2)[rank])
            torch.testing.assert_close(shared, alone)
            dist.barrier()
            dist.destroy_process_group()

        x = torch.linspace(-1, 2, 48).double().reshape(16, 3)
        alone = train(Model(), x)
        torch.multiprocessing.start_processes(worker, nprocs=2, start_method="fork")
        print((alone - Model().w).abs().max().item())
    """
    _, loopback = socket.if_nameindex()[0]
    assert float(run_python(script, GLOO_SOCKET_IFNAME=loopback)) > 0.01


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([torch.nn.Linear(5, 1, bias=False).double()])
        self.spare = torch.nn.Parameter(torch.ones(1).double())
        self.register_buffer("shift", torch.zeros((), dtype=torch.float64))
        self.rate = 1.0

    @autodiff.custom_op
    def formula(self, x):
        y = x * self.layers[0].weight * self.rate + self.shift.item()
        return y if self.training else y * self.spare

    def forward(self, x):
        return self.formula(x)


def test_a_method_follows_its_module_and_gives_parameters_their_gradients():
    model = Scaled()
    for model.rate in (1.0, 2.0, 3.0):
        weight = model.layers[0].weight
        model.shift += 1
        model.zero_grad()
        y = model(VALUES)
        y.sum().backward()
        assert_close(y, VALUES * weight * model.rate + model.shift)
        assert_close(weight.grad[0], VALUES * model.rate)
        assert model.spare.grad is None
    stored = io.BytesIO()
    torch.save(model, stored)
    twin = torch.load(io.BytesIO(stored.getvalue()), weights_only=False)
    twin.rate = 0.0
    assert_close(torch.compile(twin, backend="eager")(VALUES), torch.full_like(y, 3))


def test_a_captured_parameter_is_never_a_constant():
    w = leaf(VALUES)

    class Holder:
        weight = w

        def __init__(self):
            self.weight = None

    with pytest.raises(TypeError, match=r"captured array weight .* cannot get its gradient"):
        autodiff.custom_op(lambda x: x * Holder.weight)(VALUES)
    with pytest.raises(AttributeError, match="these are te tensors, to get a gradient: w"):
        autodiff.custom_op(lambda x: x * w.tolist())(VALUES)


def test_a_numpy_argument_may_change_before_backward():
    w, scale = leaf(VALUES), np.array(3.0)
    y = several(w, scale)[1]
    scale[...] = 7
    y.sum().backward()
    assert w.grad.tolist() == [3] * 5


def test_every_byte_but_zero_is_true():
    mask = torch.tensor([2, 0, 1, 128, 0, 7], dtype=torch.uint8).view(torch.bool)
    assert autodiff.custom_op(lambda m: m.astype("int32"))(mask[::2]).tolist() == [1, 1, 0]


def test_compiled_code_sees_a_change_of_state():
    state = {"sign": 1}
    op = autodiff.custom_op(lambda x: x * state["sign"])
    model = compiled(lambda x: op(x) + 1)
    for state["sign"] in (1, -1, 1):
        assert_close(model(VALUES), VALUES * state["sign"] + 1)

    def flipping(x):
        state["sign"] = -state["sign"]
        return op(x)

    model = torch.compile(flipping, backend="eager")
    assert_close([model(VALUES), model(VALUES)], [-VALUES, VALUES])


def test_an_exported_graph_has_open_sizes_its_own_rules_and_every_mode():
    def product(factor):
        return autodiff.custom_op(
            lambda x: te.custom_gradient(x * x, [x], lambda t, deps, head: head * factor)
        )

    class Model(torch.nn.Module):
        def forward(self, x):
            return product(2)(x) + product(5)(x)

    axes = {0: torch.export.Dim("rows"), 1: torch.export.Dim("columns")}
    model = torch.export.export(Model(), (X,), dynamic_shapes=(axes,)).module()
    gc.collect()  # the graph outlives the ops
    x = X[:3]
    assert_close(func.jvp(model, (x,), (x,)), (2 * x * x, 7 * x))
    assert_close(gradients(model, x)[1], 7 * (2 * x * x).cos())
    with torch.autograd.forward_ad.dual_level():
        y = model(torch.autograd.forward_ad.make_dual(x, x))
        assert_close(torch.autograd.forward_ad.unpack_dual(y).tangent, 7 * x)


def test_compile_takes_forward_mode():
    def tangent(x):
        return func.jvp(lambda y: straight_through(y), (x,), (x,))[1]

    assert_close(compiled(tangent)(VALUES), 3 * VALUES)


def test_a_repeated_call_still_sees_state_autocast_and_layout():
    state = {"gain": 2}
    op, x = autodiff.custom_op(lambda a, b: a * b * state["gain"]), torch.ones(4)
    for state["gain"] in 2, 2, 3, 3:
        assert op(x, x).tolist() == [state["gain"]] * 4
    narrow = autodiff.custom_op(lambda a, b: a + 1)
    assert [narrow(x.bfloat16(), x).dtype for _ in "12"] == [torch.bfloat16] * 2
    with torch.autocast("cpu"):
        assert narrow(x.bfloat16(), x).dtype is torch.float32
    with pytest.raises(ValueError, match="dense tensors"):
        op(x.to_sparse(), x)
