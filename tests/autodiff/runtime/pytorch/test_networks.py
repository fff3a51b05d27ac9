import copy

import pytest

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
NAMES = ["gpt2", "llama", "bert", "vit", "resnet"]


@pytest.fixture
def torch():
    pytest.importorskip("transformers")
    return pytest.importorskip("torch")


def network(torch, name, **options):
    from tests.autodiff.runtime.pytorch.networks import NETWORKS

    torch.manual_seed(0)
    return NETWORKS[name](**options)


def step(torch, run, model, inputs):
    torch.manual_seed(1)
    output = run(**inputs)
    output.loss.backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return output.loss, output.logits, gradients, dict(model.named_buffers())


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("name", NAMES)
def test_a_network_matches_pytorch_and_leaves_it_only_random_draws(
    name, mode, torch, backend, left
):
    model, inputs = network(torch, name)
    twin = copy.deepcopy(model.train(mode == "train"))
    compiled = torch.compile(twin, backend=backend)
    for _ in range(3):  # a classifier notes its kind of loss in step one, so step two is traced too
        with torch.profiler.profile() as profile:
            actual = step(torch, compiled, twin, inputs)
        expected = step(torch, model, model, inputs)
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
    assert all("bernoulli" in message for message in left())
    ran = {event.name.removeprefix("aten::") for event in profile.events() if "aten" in event.name}
    computing = {
        name
        for name in ran
        if "norm" in name or "softmax" in name or "mm" in name or "conv" in name
        or any(torch.Tag.pointwise in op.tags for op in overloads(torch, name))
    }  # fmt: skip
    assert computing <= {"clone", "add", "add_"}  # autograd adds up the gradients of one tensor


def overloads(torch, name):
    packet = getattr(torch.ops.aten, name)
    return [getattr(packet, overload) for overload in packet.overloads()]


@pytest.mark.parametrize("name", NAMES)
def test_the_reported_products_agree_with_pytorchs_flop_counter(name, torch):
    from torch.utils.flop_counter import FlopCounterMode

    from perf_reports.model import model_report

    model, inputs = network(torch, name, attn_implementation="eager")
    with FlopCounterMode(display=False) as forward:
        loss = model(**inputs).loss
    with FlopCounterMode(display=False) as backward:
        loss.backward()
    report = model_report(model, inputs, check=False)
    for operator, flops in forward.get_flop_counts()["Global"].items():
        rows = [row for row in report.rows if row.name == str(operator)]
        assert 2 * sum(row.count * row.forward_cost[1] for row in rows) == flops
    assert 2 * report.totals.product_multiplications == forward.get_total_flops()
    products = [row for row in report.rows if row.name.endswith(("mm", "convolution"))]
    gradient = sum(row.all_gradient_multiplications for row in products)
    # The gradient of a padded convolution leaves out the products with its padding.
    assert 2 * gradient == pytest.approx(backward.get_total_flops(), rel=0.2 * (name == "resnet"))
