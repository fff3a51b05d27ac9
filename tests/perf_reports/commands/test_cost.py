"""`tegrad cost`, and the report on predicted time."""

import json

import pytest

from perf_reports import predictions
from tests.lowering.cost.conftest import imaginary_machine  # noqa: F401

pytestmark = pytest.mark.usefixtures("imaginary_machine")


def test_the_table_names_the_costliest_stage_and_its_bound(tegrad):
    status, out, _ = tegrad("cost", "matmul", "Nx512", "512x512", "--size", "N=2048", "--forward")
    assert status == 0
    assert "forward: iterations 262144*N" in out and "gradient" not in out
    assert "As scheduled, N=2048" in out and "536,870,912" in out
    out = tegrad("cost", "matmul", "480x480", "480x480", "--forward").out
    assert "Stage matmul" in out and "It is compute-bound." in out
    assert "It is memory-bound." in tegrad("cost", "add", "4000x4000", "4000x4000").out
    assert "as long as the overhead of the call." in tegrad("cost", "exp", "3").out


def test_json_adds_up(tegrad):
    whole = json.loads(tegrad("cost", "exp", "100x100", "--measure", "--json").out)
    stages = [stage for group in whole["groups"] for stage in group["stages"]]
    assert whole["as_written"]["forward"]["transcendentals"] == 10_000
    assert whole["total"]["iterations"] == sum(stage["iterations"] for stage in stages)
    seconds = whole["overhead_seconds"] + sum(stage["seconds"] for stage in stages)
    assert whole["predicted_seconds"] == pytest.approx(seconds)
    assert whole["measured_seconds"] > 0


@pytest.mark.parametrize("shape", ["8x16", "Nx16"])
def test_the_page_has_both_plots_and_keeps_names_as_text(tegrad, tmp_path, shape):
    (tmp_path / "mine.py").write_text(
        "import te\n"
        "def f(x, y):\n"
        "    return te.compute(x.shape, lambda *i: te.exp(x[i]) * y[i], name='<b>$\\\\x$[red]')\n"
    )
    status, out, _ = tegrad("cost", "mine.py:f", shape, shape, "--forward", "--html")
    page = (tmp_path / "cost.html").read_text()
    assert status == 0 and "Wrote cost.html." in out and "[red]" in out
    assert 'alt="Roofline"' in page and 'alt="Growth with size"' in page
    assert "&lt;b&gt;" in page and "<b>" not in page


def test_mistakes(mistake):
    assert "Use smaller shapes" in mistake("cost", "exp", "1000000x1000000", "--measure")
    assert "Choose another file for --json" in mistake("cost", "exp", "3", "--json", "no/x.json")


def test_an_operator_that_cannot_be_lowered(mistake, tmp_path):
    (tmp_path / "mine.py").write_text("import te\ndef f(x):\n    return x + te.placeholder((3,))\n")
    assert "mine.py:f cannot be" in mistake("cost", "mine.py:f", "3")


def test_predictions_are_reported_by_their_factors(tmp_path):
    (row,) = predictions.measured(list(predictions.operator_trials(["exp 100x100"])), seconds=0)
    assert (row.name, row.inputs) == ("ops.exp", "100x100")
    rows = [
        predictions.PredictionRow("matmul", "2x2", 1.0, 1.5),
        row._replace(predicted=3.0, measured=1.0),
    ]
    predictions.write([*rows, rows[0]], tmp_path)
    assert (
        "1.50x at the median, and 3.00x at worst (ops.exp)"
        in (tmp_path / "predictions.md").read_text()
    )
    assert "<svg" in (tmp_path / "predictions.svg").read_text()
