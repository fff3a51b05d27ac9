"""What the first release wrote still opens, and the programs in its docs still run."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import lowering
import te
from perf_reports.cli import main
from tests.released import definitions
from tests.released.definitions import DATA
from tests.test_docs import PAGES, examples

X = np.array([0.6, -2.0, 3.2, 1.0])
SCAN, SCAN_SLOPES = [0.6, -1.7, 2.35, 2.175], [1.875, 1.75, 1.5, 1]
# The value of each tensor at X, and the gradient of its sum.
EXPECTED = {
    "scan": (SCAN, SCAN_SLOPES),
    "iterate": ([X**2, X**3], 2 * X + 3 * X**2),
    "scatter sum": ([-2, 4.8], [1, 1, 1, 1]),
    "scatter max": ([-2, 3.2], [0, 1, 1, 0]),
    "max": (3.2**2, [0, 0, 6.4, 0]),
    "prod": (X.prod(), X.prod() / X),
    "logsumexp": (np.log(np.exp(X).sum()), np.exp(X) / np.exp(X).sum()),
    "reducer": (np.linalg.norm(X), X / np.linalg.norm(X)),
    "sort": (np.sort(X), [1, 1, 1, 1]),
    "median": (0.8, [0.5, 0, 0, 0.5]),
    "rule": (X.round() * X, X.round() + X),
}


def load(name):
    return pickle.loads((DATA / f"{name}.pickle").read_bytes())


@pytest.fixture(scope="module")
def differentiated():
    x, tensors = load("tensors")
    assert tensors.keys() == EXPECTED.keys()
    return x, {
        name: [y, *autodiff.differentiate(y, [x], te.ops.ones_like(y))]
        for name, y in tensors.items()
    }


@pytest.mark.parametrize("name", EXPECTED)
def test_a_tensor_has_its_values_and_gradient(differentiated, name):
    x, results = differentiated
    for actual, expected in zip(te.evaluate(results[name], {x: X}), EXPECTED[name], strict=True):
        assert_allclose(actual, expected)


def test_the_tensors_compile_and_keep_their_index_checks(differentiated):
    x, results = differentiated
    kernel = lowering.build([tensor for name in EXPECTED for tensor in results[name]], [x])
    expected = [array for pair in EXPECTED.values() for array in pair]
    for actual, wanted in zip(kernel(X), expected, strict=True):
        assert_allclose(actual, wanted)
    with pytest.raises(IndexError):
        kernel(np.ones(5))


def test_a_kernel():
    assert_allclose(load("kernel")(X, np.ones(4)), [SCAN, SCAN_SLOPES])


@pytest.mark.parametrize(
    ("name", "arguments", "value", "slopes"),
    [
        ("exp", [X], np.exp(X), np.exp(X)),
        ("max", [X, 0.7], np.maximum(X, 0.7), X > 0.7),
        ("isnan", [X], [False] * 4, [0] * 4),
        ("if_then_else", [X > 0, X, 7], np.where(X > 0, X, 7), X > 0),
        ("relu", [X], np.maximum(X, 0), X > 0),
        ("add", [X, 1], X + 1, [1] * 4),
        ("softmax", [X], np.exp(X) / np.exp(X).sum(), [0] * 4),
        ("decorated", [X, 3], 3 * X**2, 6 * X),
    ],
)
def test_a_custom_op(name, arguments, value, slopes):
    y, pullback = load(f"op_{name}").vjp(*arguments)
    assert_allclose(y, value)
    assert_allclose(pullback(1)[-1], slopes, atol=1e-15)


def test_a_recorded_tensor():
    x = load("recorded")
    (x * x).backward()
    assert_array_equal(x.grad, np.float16([3, -4]), strict=True)


def test_a_report_serves_as_a_baseline(tmp_path, capsys):
    arguments = ["report", definitions.__file__, "--out", str(tmp_path), "--jobs", "1"]
    assert main([*arguments, "--baseline", str(DATA / "support.json")]) == 0

    report = json.loads((DATA / "support.json").read_text())
    report["rows"][1]["gradient_cost"][0] = 1
    (tmp_path / "cheaper.json").write_text(json.dumps(report))
    assert main([*arguments, "--baseline", str(tmp_path / "cheaper.json"), "-k", "flip"]) == 1
    assert "The gradient cost of flip grew" in capsys.readouterr().out


@pytest.mark.parametrize("page", sorted(DATA.glob("docs/*.txt")), ids=lambda page: page.stem)
def test_the_programs_of_a_page_run(page, run_python):
    """They hold their own assertions."""
    script = page.read_text()
    if any("\n".join(examples(current)).startswith(script) for current in PAGES):
        pytest.skip("today's docs have the same programs, and tests/test_docs.py runs those")
    for framework in ("torch", "jax"):
        if f"import {framework}" in script:
            pytest.importorskip(framework)
    run_python(script)
