import numpy as np
import pytest

import autodiff
import te

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

KINKS = [[0.0, 1.0, 1.0, -1.0], [0.0, 0.0, 0.0, 0.0], [3.0, -3.0, 0.5, 3.0]]
ROWS = torch.tensor([2, 0, 2])


def assigned(x):
    y = torch.zeros(5, 4, dtype=x.dtype)
    y[1:4] = x
    y[:, 0] += x[0, 1]
    y[ROWS] = x * 2
    return y


def frozen_part(x):
    with torch.no_grad():
        scale = x.sum()
    return x * scale + x.detach() * x.data * x


def second_derivative(x):
    (slope,) = torch.autograd.grad(F.gelu(x).softmax(1)[:, 0].sum(), x, create_graph=True)
    return slope


FUNCTIONS = {
    "extremes": lambda x: (x.max(1), x.amin(0), x.max(), torch.maximum(x, x.flip(0)), x.sort(1)),
    "clamps": lambda x: (x.clamp(0, 1), F.hardtanh(x), F.relu6(x * 2), F.hardswish(x), x.abs()),
    "norms": lambda x: (x.norm(dim=1), x.std(1), torch.cdist(x, x), F.cosine_similarity(x, x + 1)),
    "indexing": lambda x: (x[ROWS, 1:], x.index_add(0, ROWS, x), F.embedding(ROWS, x, 0)),
    "assignment": assigned,
    "no gradient": frozen_part,
    "dtypes": lambda x: (x.float() * x[0, 0], (x > 0).sum(), x.long() / 2, x.half() + 1),
    "layers": lambda x: F.max_pool1d(F.conv1d(F.layer_norm(x, (4,)), x[None, :, :2]), 2),
    "a weighted loss": lambda x: F.cross_entropy(x, ROWS, x[2].detach().abs()),
    "a second derivative": second_derivative,
    "transforms": lambda x: torch.vmap(torch.func.grad(lambda row: row.tanh().prod()))(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_pytorchs_at_ties_and_kinks(name):
    from perf_reports.studies.op_db import compare

    compare(FUNCTIONS[name], [torch.tensor(KINKS, dtype=torch.float64, requires_grad=True)])


def test_a_module_takes_a_symbolic_batch_and_is_left_as_it_was():
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Flatten(0))
    x = te.placeholder((te.var("n"), 4))
    y = autodiff.from_torch(model)(x)
    assert model[1].num_batches_tracked == 0 and not model[1].running_mean.any()
    for batch in (torch.randn(2, 4), torch.randn(7, 4)):
        assert np.allclose(te.evaluate(y, {x: batch.numpy()}), model(batch).detach(), atol=1e-3)


def test_a_branch_on_a_symbolic_size_is_refused_or_guarded(interpreted):
    halved = autodiff.from_torch(lambda x: x / 2 if x.shape[0] % 2 else x)
    with pytest.raises(TypeError, match=r"depends on whether .*n.*custom_op"):
        halved(te.placeholder((te.var("n"),)))
    op = autodiff.custom_op(halved)
    assert [op(np.ones(n))[0] for n in (2, 3, 4, 5, 6)] == [1, 0.5, 1, 0.5, 1]


def test_custom_op_gives_parameters_their_gradients_and_sees_them_change(launches):
    model, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh()), torch.randn(2, 4)
    op = autodiff.custom_op(autodiff.from_torch(model))
    for _ in range(2):
        found = [torch.autograd.grad(f(x).sum(), [*model.parameters()]) for f in (op, model)]
        torch.testing.assert_close(*found)
        model[0].weight.data += 1


def test_keywords_and_nested_results_pass_through():
    x = te.placeholder((2,))
    found = autodiff.from_torch(lambda *, a, n: {"y": [a["x"] * n], "n": n})(a={"x": x}, n=3)
    assert found["n"] == 3 and te.evaluate(found["y"][0], {x: [1, 2]}).tolist() == [3, 6]


class Straight(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, head: head)


def hidden_update(x):
    y = x * 2
    y.detach().mul_(2)
    return y


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: torch.linalg.eigvalsh(x), r"aten._linalg_eigh \(in torch.linalg.eigvalsh\)"),
        (lambda x: F.dropout(x), "aten.bernoulli"),
        (lambda x: x[x > 0], "aten.index"),
        (lambda x: x if x.sum() > 0 else -x, "aten._local_scalar_dense"),
        (lambda x: Straight.apply(x), "Straight"),
        (lambda x: x.register_hook(print), "register_hook"),
        (hidden_update, "mul_"),
    ],
)
def test_a_refusal_names_the_operator_and_the_users_line(function, name):
    with pytest.raises(NotImplementedError, match=rf"{name}.* at test_from_torch.py:\d+: "):
        autodiff.from_torch(function)(te.placeholder((3, 3)))


def test_what_is_no_function_is_refused():
    with pytest.raises(TypeError, match="a function or a module"):
        autodiff.from_torch(nn.Linear)
