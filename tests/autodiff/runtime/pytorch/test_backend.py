import copy

import pytest

import autodiff
import te

torch = pytest.importorskip("torch")
nn, F, assert_close = torch.nn, torch.nn.functional, torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def draw(*shape, grad=True, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=dtype).requires_grad_(grad)


def outcome(function, arguments, module=None, order=1):
    """Results, their layouts, gradients up to an order, and all that a call may have changed."""
    torch.manual_seed(1)
    leaves = copy.deepcopy(arguments)
    arguments = [x.clone() if isinstance(x, torch.Tensor) else x for x in leaves]
    found = function(*arguments)
    results = list(found) if isinstance(found, tuple | list) else [found]
    tensors = [y for y in results if isinstance(y, torch.Tensor)]
    facts = [(y.requires_grad, y.is_contiguous()) for y in tensors]
    facts += [torch._C._is_alias_of(a, b) for a in tensors for b in tensors + arguments[:1]]
    varied = [x for x in leaves if getattr(x, "requires_grad", False)]
    varied += module.parameters() if module else []
    for _ in range(order):
        if moving := [y for y in tensors if y is not None and y.requires_grad]:
            loss = sum((y * y + y * draw(*y.shape, grad=False)).sum() for y in moving)
            tensors = torch.autograd.grad(loss, varied, create_graph=order > 1, allow_unused=True)
            results += tensors
    return facts, results, arguments, list(module.buffers()) if module else [], torch.rand(())


def agree(function, backend, *arguments, order=1, tolerance=None, **options):
    is_module = isinstance(function, nn.Module)
    twin = copy.deepcopy(function) if is_module else function
    compiled = torch.compile(twin, backend=backend, **options)
    facts, *actual = outcome(compiled, arguments, twin if is_module else None, order)
    wanted, *expected = outcome(function, arguments, function if is_module else None, order)
    assert facts == wanted
    assert_close(actual, expected, rtol=tolerance, atol=tolerance)
    return compiled


def updates_a_view(x):
    y = x * 2
    row = y[1]
    y += 1
    row.mul_(x[0])
    return y, row, y.t()


def updates_its_input(x):
    x.mul_(3)
    return x.sin(), x.view(-1)


def updates_behind_autograd(x):
    y = x.exp() + 1
    y.detach().clamp_(max=2)
    z = y + x
    with torch.no_grad():
        z[0] = 0
    z.data.mul_(2)
    return z * x


def turns_gradients_off(x):
    with torch.no_grad():
        scale = x.abs().max()
    return x / scale + x.detach().cos(), scale, x.detach()


def checks_by_a_result(x):
    hidden = x.sin().view(-1)
    y = (hidden * hidden).sum()
    torch._dynamo.graph_break()
    return torch.autograd.grad(y, hidden, create_graph=True)[0]


def takes_a_gradient(x):
    points = x.detach().requires_grad_()
    (slope,) = torch.autograd.grad(torch.tanh(points * x).sum(), points, create_graph=True)
    (bend,) = torch.autograd.grad(slope[:, 0].sum(), points, create_graph=True)
    (fixed,) = torch.autograd.grad((x * x).sum(), x)
    return slope * bend + fixed


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, head):
        return -head


def hooks_a_tensor(x):
    y = x.sin()
    y.register_hook(lambda head: head * 3)
    return y.exp()


scaled = autodiff.custom_op(lambda x: te.custom_gradient(x * x, [x], lambda t, deps, head: [head]))

PROGRAMS = {
    "views and updates": updates_a_view,
    "an updated input": updates_its_input,
    "updates that autograd does not see": updates_behind_autograd,
    "no_grad and detach": turns_gradients_off,
    "a gradient by a result": checks_by_a_result,
    "gradients within": takes_a_gradient,
    "a custom function": lambda x: Reversed.apply(x.exp()).sin(),
    "a custom op": lambda x: scaled(x.exp()).sin(),
    "a hook": hooks_a_tensor,
    "an operator that stays": lambda x: torch.fft.irfft(torch.fft.rfft(x.exp()) * 2).sin() * x,
    "random draws": lambda x: F.dropout(x.t().exp(), 0.4) + torch.randn_like(x.t()) * torch.rand(3),
    "shapes from data": lambda x: x[x > 0].exp().sum() * x.nonzero().sum(),
    "a number from data": lambda x: x.sin() * x.sum().item(),
    "kinks": lambda x: (
        lambda r: (r.norm(dim=0), r.max(1)[0], r.amax(), r.clamp(0, 1), r.topk(2)[0])
    )(x - x.detach() + (x.detach() > 0.5)),
    "clones and other layouts": lambda x: (x.clone(), x.clone(), x.t() + 1, x, x.long() + 1),
    "transforms": lambda x: torch.vmap(torch.func.grad(lambda row: row.sin().prod()))(x.exp()),
    "a checkpoint": lambda x: torch.utils.checkpoint.checkpoint(
        torch.sin, x * x, use_reentrant=False
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_does_what_it_does_in_pytorch(name, backend, launches):
    agree(PROGRAMS[name], backend, draw(3, 4))
    assert launches


def test_shapes_from_data_in_a_full_graph(backend, launches):
    agree(
        lambda x: x.exp()[x > 0].sin().sum() * x.sum().item() * x, backend, draw(5), fullgraph=True
    )


def test_kernels_run_to_the_second_order(backend):
    agree(lambda x, w: torch.tanh(x @ w).sum(0), backend, draw(3, 4), draw(4, 2), order=2)


def test_an_input_that_no_gradient_reaches_gets_none(backend, launches):
    agree(lambda x, w: x * w.detach() + (w > 0), backend, draw(3), draw(3))


def test_gradients_within_are_one_kernel_and_leave_dynamo_as_it_was(backend, launches):
    def force(x):
        return torch.autograd.grad(x.sin().prod(), x, create_graph=True)[0].exp()

    torch.compile(force, backend=backend)(draw(3))
    assert len(launches) == 1
    assert not torch._dynamo.config.trace_autograd_ops


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.Dropout(0.3)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 2)).double()


@pytest.mark.parametrize("training", [True, False])
def test_a_module_updates_its_statistics(training, backend, launches, left):
    images = draw(3, 2, 4, 4).detach().contiguous(memory_format=torch.channels_last)
    agree(network().train(training), backend, images)
    assert all("bernoulli" in message for message in left())


def test_a_module_is_called_twice_before_its_backward_pass(backend, launches):
    model, twin = network(), network()
    compiled = torch.compile(twin, backend=backend)
    x = draw(3, 2, 4, 4)
    actual = outcome(lambda x: compiled(x) * compiled(x * x), [x], twin)
    assert_close(actual[1:], outcome(lambda x: model(x) * model(x * x), [x], model)[1:])


def test_masks_are_fresh_at_each_call(backend, launches):
    compiled = torch.compile(lambda x: F.dropout(x, 0.5) + 0, backend=backend)
    assert not torch.equal(compiled(torch.ones(100)), compiled(torch.ones(100)))


def test_the_caller_may_change_what_pytorch_would_not_have_saved(backend, launches):
    def run(function, x, other):
        y, z = function(x, other)
        for tensor in (x, other, y):
            tensor.add_(1)
        return y, z

    def function(x, other):
        y = (x + 1).sum(0)
        return y + other, (x + 1).sin() * (y + 1)

    compiled, arguments = torch.compile(function, backend=backend), [draw(3, 4), draw(4)]
    actual = outcome(lambda *xs: run(compiled, *xs), arguments)
    assert_close(actual[1:], outcome(lambda *xs: run(function, *xs), arguments)[1:])


def test_inputs_that_share_memory_see_each_others_updates(backend, launches):
    def function(a, b):
        a.add_(1)
        return b * 2

    x = torch.zeros(4)
    assert torch.compile(function, backend=backend)(x[:3], x[1:]).tolist() == [2, 2, 0]


def test_one_kernel_serves_every_size_and_float(backend, launches):
    def function(x, rate):
        flat = (x[:, 1:] * rate).reshape(-1)
        return flat.softmax(0) * torch.arange(len(flat)) / x.shape[0], x.shape[0] + 1

    compiled = torch.compile(function, backend=backend, dynamic=True)
    for rows, rate in [(4, 0.5), (5, 0.25), (9, 2.0)]:
        arguments = [draw(rows, rows + 2), rate]
        assert_close(outcome(compiled, arguments)[1:], outcome(function, arguments)[1:])
    assert len(set(launches)) == 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_pytorchs_dtypes(dtype, backend, launches, left):
    def function(x, w):
        with torch.autocast("cpu", dtype):
            y = F.gelu(x @ w)
            return y, F.mse_loss(y, x), F.layer_norm(y, (4,), w[0])

    x, w = draw(3, 4, dtype=torch.float32), draw(4, 4, dtype=torch.float32)
    agree(function, backend, x, w, tolerance=0.05)
    assert not left()


def test_inference_mode(backend, launches):
    model, x = network().eval(), draw(3, 2, 4, 4, grad=False)
    with torch.inference_mode():
        assert_close(torch.compile(model, backend=backend)(x), model(x))
    assert launches


def test_repeated_layers_share_their_kernels(backend, launches):
    class Block(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    def block():
        return Block(nn.LayerNorm(4), nn.Linear(4, 6), nn.GELU(), nn.Linear(6, 4), nn.Tanh())

    agree(
        nn.Sequential(nn.Linear(2, 4), *(block() for _ in range(5))).double(), backend, draw(3, 2)
    )
    assert len(launches) >= 10 and len(set(launches)) <= 4


def test_a_long_loop_is_a_few_kernels(backend, launches):
    def function(xs):
        state, states = torch.zeros_like(xs[0]), []
        for x in xs.unbind():
            states.append(state := torch.tanh(state + x))
        return torch.stack(states)

    agree(function, backend, draw(144, 2))
    assert len(set(launches)) <= 6


def autograd_nodes(result):
    pending, seen = [result.grad_fn], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return seen


STEPS = {
    "unbind": lambda x: x.unbind(1),
    "transposed": lambda x: x.transpose(0, 1).split(1),
    "index": lambda x: [x[:, t] for t in range(x.shape[1])],
    "backwards": lambda x: [x[:, -t] for t in range(1, x.shape[1] - 3)],
    "twice": lambda x: [x[:, t // 2] for t in range(x.shape[1])],
    "slice": lambda x: [x[:, t : t + 2] for t in range(0, x.shape[1] - 1, 2)],
}


@pytest.mark.parametrize("name", STEPS)
def test_a_loop_over_an_inner_axis_shares_kernels_and_one_gradient(name, backend, launches):
    def function(x):
        state = 0.5
        for step in STEPS[name](x):
            state = (torch.tanh(state + step).sin() * 0.9 + step).cos()
        return state

    x = draw(2, 97, 3)
    compiled = agree(function, backend, x)
    assert len(set(launches)) <= 8
    nodes = [node.name() for node in autograd_nodes(compiled(x))]
    assert not [node for node in nodes if node.startswith(("Select", "Slice"))]


def test_slices_that_are_taken_together_keep_their_meaning(backend, launches):
    def in_a_kernel(x):
        y = torch.fft.fft(x).real
        rows = [y[:, 1], y[:, -1], y[:, 1], y[:, 2:4], y[:, -2:], y[:, 3:5], y[:, 40:]]
        return torch.cat([row.sin().flatten() for row in rows]).cumsum(0), y[:, 5], y[:, 6].t()

    def in_pytorch(x):
        pieces = [x[:, 1], x[:, -1], x[:, 1], x[:, 2:4], x[:, -2:], x[:, 3:5], x[:, 0]]
        return *(torch.fft.fft(piece).real for piece in pieces), x[:, 5], x[:, 6].t()

    for each in (in_a_kernel, in_pytorch):
        compiled = agree(each, backend, draw(2, 32, 3), order=2)
        *_, first, second = compiled(draw(2, 32, 3).clone())
        assert first.mul_(2).grad_fn and second.add_(1).grad_fn


def test_a_model_that_cannot_be_compiled_runs_in_pytorch(backend, monkeypatch):
    def fail(*_):
        raise RuntimeError("no compiler")

    monkeypatch.setattr("autodiff.runtime.frameworks.torch.execution.Executable._build", fail)
    with pytest.warns(RuntimeWarning, match="no compiler"):
        agree(lambda x: x.sin().cumsum(0), backend, draw(7))


def test_the_backend_is_found_by_its_name():
    assert "tegrad" in torch.compiler.list_backends()


PENALISED = {
    "layer_norm": lambda h: F.layer_norm(h, (6,)),
    "group_norm": lambda h: F.group_norm(h, 2),
    "batch_norm": lambda h: F.batch_norm(h, None, None, training=True),
    "instance_norm": lambda h: F.instance_norm(h.view(2, 2, 6)),
    "cross_entropy": lambda h: F.cross_entropy(h, torch.tensor([0, 3, 1, 2])),
    "logsigmoid": F.logsigmoid,
}


@pytest.mark.parametrize("name", PENALISED)
def test_a_gradient_penalty_goes_through_what_a_layer_saves(name, backend, launches):
    def penalty(x, w):
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(PENALISED[name](x @ w).sin().sum(), x, create_graph=True)
        return (slope**2).sum()

    agree(penalty, backend, draw(4, 6, grad=False), draw(6, 6))
    assert launches


def test_a_gradient_in_the_graph_sees_history_and_hooks_outside_it(backend, launches):
    def slope(x, h):
        return torch.autograd.grad((x * h).sum(), x, create_graph=True)[0] * 1

    compiled, x = torch.compile(slope, backend=backend), draw(2)
    assert_close(compiled(x, draw(2)), x.detach())
    assert_close(compiled(x, x * 3), 6 * x.detach())
    x.register_hook(lambda gradient: gradient * 10)
    assert_close(compiled(x, draw(2)), 10 * x.detach())


def test_an_open_index_counts_from_the_end_when_it_is_negative(backend, launches):
    def moved(x, k):
        y = x.clone()
        y[-k], y[x.shape[0] - 8] = x[-k - 1] * 7, 5
        return y + F.pad(x[None], (4 - k, k - 4), "replicate")[0]

    compiled = torch.compile(moved, backend=backend)
    for n, k in (9, 2), (11, 3), (7, 5), (12, 6):
        assert_close(compiled(draw(n), k), moved(draw(n), k))
