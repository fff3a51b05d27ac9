import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_demo_shows_a_gradient_its_cost_its_check_and_its_time(run_example):
    output = run_example("demo.py")
    for pattern in (r"dweight\[", r"gradient: .*m\*n", "agrees with finite", r"\d ms  tegrad"):
        assert re.search(pattern, output), output


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("train_classifier.py", "numpy"),
        ("train_torch.py", "torch"),
        ("fit_jax.py", "jax"),
        ("waveform_inversion.py", "numpy"),
        ("alignment_loss.py", "numpy"),
    ],
)
def test_the_loss_falls(run_example, name, library):
    pytest.importorskip(library)
    first, *_, last = map(float, re.findall(r"loss (\S+)", run_example(name, "--steps", "80")))
    assert last < first / 4
