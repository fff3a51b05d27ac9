import json

import pytest

from perf_reports.cli import main

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

MODELS = """
import torch
from torch import nn

class Spectrum(nn.Module):
    def forward(self, x):
        return torch.linalg.svdvals(x)

def small():
    layers = {"a<b>|": nn.Linear(8, 8), "again": nn.Linear(8, 8), "drop": nn.Dropout()}
    model = nn.Sequential()
    for name, layer in (layers | {"last": Spectrum()}).items():
        model.add_module(name, layer)
    return model, (torch.randn(4, 8),)

def huge():
    return nn.Linear(2**20, 2**20, bias=False), torch.randn(2**10, 2**20)

def branching():
    return lambda x: x.exp() if x.sum() > 0 else x, {"x": torch.ones(3)}

def wrong():
    return nn.Linear(2, 2)
"""


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Runs the command, with one second for each kernel, and returns its JSON."""
    monkeypatch.setattr("lowering.predict_time", lambda program: 1.0)
    (tmp_path / "models.py").write_text(MODELS)

    def run(model, *options, status=0):
        assert main(["model", f"{tmp_path}/{model}", "--out", str(tmp_path), *options]) == status
        return status == 2 or json.loads((tmp_path / "model.json").read_text())

    return run


def test_rows_have_their_status_count_module_error_and_costs(report, tmp_path):
    found = report("models.py:small")
    rows = {row["name"]: row for row in found["rows"]}
    product = rows["aten.addmm"]
    assert (product["status"], product["count"]) == ("supported", 2)
    assert product["modules"] == ["a<b>|", "again"] and 0 < product["error"] < 1e-5
    assert (product["forward_cost"][1], product["gradient_cost"][1]) == (256, 512)
    assert found["totals"]["gradient_multiplications"] == 256 + 512 + 32
    assert rows["aten.bernoulli"]["status"] == "needs_thought"
    assert rows["aten._linalg_svd"]["status"] == "easy_to_add"
    assert rows["aten._linalg_svd"]["stays_in_pytorch"] == "tegrad has no rule for it"
    assert found["totals"]["predicted_seconds"] == 2 and found["totals"]["parameters"] == 144
    for page in ("model.md", "model.html"):
        text = (tmp_path / page).read_text()
        assert "a&lt;b&gt;" in text and "a<b>" not in text


def test_a_model_too_large_for_the_machine_is_costed(report):
    found = report("models.py:huge")
    (row,) = found["rows"]
    assert (row["status"], row["forward_cost"][1]) == ("unable_to_check", 2**50)
    assert 2**43 < found["totals"]["peak_bytes"] < 2**44  # the weight and its gradient


def test_a_model_that_branches_on_its_data_is_run(report):
    assert [row["name"] for row in report("models.py:branching", "--costs-only")["rows"]] == [
        "aten.exp"
    ]


def test_an_exported_program_has_its_modules(report, tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 3), torch.nn.BatchNorm1d(3))
    batch = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(model, (torch.randn(4, 2, 7),), dynamic_shapes=batch)
    torch.export.save(program, tmp_path / "model.pt2")
    first = report("model.pt2", "--costs-only")["rows"][0]
    assert (first["name"], first["module"], first["forward_cost"][1]) == (
        "aten.convolution",
        "0",
        360,
    )


def test_a_kernel_that_differs_from_pytorch_fails_the_command(report, monkeypatch):
    from autodiff.runtime.frameworks.torch.aten.table import RULES

    monkeypatch.setitem(RULES, "exp", RULES["expm1"])
    assert report("models.py:branching", status=1)["rows"][0]["status"] == "needs_debugging"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("models.py:smal", "Did you mean small?"),
        ("models.py:wrong", "must return (module, example_inputs)"),
        ("absent.pt2", "There is no file"),
        ("model.onnx", "Expected FILE.py:function or FILE.pt2"),
    ],
)
def test_a_mistake_is_named(model, message, report, capsys):
    report(model, status=2)
    assert message in capsys.readouterr().err
