"""`tegrad bench`: that the systems compute the same things, and that faults are reported."""

import importlib.util
import json
import math

import numpy as np
import pytest

import te
from perf_reports.benchmark import jobs, race
from perf_reports.benchmark.race import Race, RaceRow, group_ratios, worst_error
from perf_reports.benchmark.systems import SYSTEMS
from perf_reports.benchmark.workloads import WORKLOADS
from tests.lowering.cost.conftest import imaginary_machine  # noqa: F401


@pytest.fixture
def without_peers(monkeypatch):
    find = importlib.util.find_spec
    hidden = ("torch", "jax")
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: None if n in hidden else find(n, *a)
    )


def test_a_run_writes_its_files_and_says_what_is_missing(tegrad, tmp_path, without_peers):
    status, out, _ = tegrad("bench", "bias_gelu", "--quick", "--seconds", "0.01")
    folder = tmp_path / "perf_reports" / "results"
    (row,) = json.loads((folder / "benchmark.json").read_text())["rows"]
    assert status == 0 and list(row["systems"]) == ["ours"]
    for text in (out, (folder / "benchmark.md").read_text()):
        assert f"{1e3 * row['systems']['ours']['seconds']:.2f}" in text
        assert "JAX is left out, since jax is not installed." in text
        assert "no result was checked" in text
    assert "<svg" in (folder / "benchmark.svg").read_text()


@pytest.mark.usefixtures("imaginary_machine")
def test_wrong_results_get_no_ratio_and_fail_the_run(tegrad, tmp_path, monkeypatch):
    def run(self, job, row):
        if job.kind == "details":
            figures = ["warm_seconds", "two_thread_speedup", "symbolic_slowdown", "growth"]
            return dict.fromkeys(figures, 1.0) | {"operations": 1, "bytes": 10**8}
        is_wrong = (job.system, job.workload) == ("ours", "matmul")
        np.savez(job.path(".npz"), np.ones(3), np.full(3, np.nan if is_wrong else 1))
        seconds = 0.02 if job.system == "ours" else 0.06
        return {"seconds": seconds, "first_seconds": 1, "peak_bytes": None}

    monkeypatch.setattr(Race, "_run", run)
    monkeypatch.setitem(SYSTEMS, "eager", SYSTEMS["eager"]._replace(needs="numpy"))
    status, out, _ = tegrad("bench", "fused", "matmul", "--systems", "ours", "eager", "--out", ".")
    rows = json.loads((tmp_path / "benchmark.json").read_text())["rows"]
    assert status == 1 and "matmul: tegrad is WRONG" in out
    assert [row["ratios"]["ours"] for row in rows] == [3, 3, 3, None]
    assert "fused, tegrad" in out and "library, tegrad" not in out
    assert "50% (memory)" in out


def test_a_process_that_fails_is_reported(monkeypatch):
    monkeypatch.setattr(race, "_PROGRAM", "raise MemoryError('no room')")
    row = Race(["ours"], 0.01, True, print).row(WORKLOADS["matmul"])
    assert (row.systems, row.faults) == ({}, ["matmul: tegrad failed: MemoryError: no room"])


def test_ratios_are_against_the_fastest_peer():
    def row(ours):
        times = {"ours": ours, "adapter": 0.1, "eager": 9.0, "jax": 8.0}
        return RaceRow(
            "w", "custom", {name: {"seconds": seconds} for name, seconds in times.items()}
        )

    assert group_ratios([row(4.0), row(1.0)], "ours") == {"custom": (pytest.approx(4), 2)}


def test_errors_are_relative_and_the_worst_counts():
    right = [np.full(4, 100.0), np.ones(2)]
    assert worst_error([right[0] + 1, right[1] * 1.5], right) == pytest.approx(0.5)
    assert worst_error(right[:1], right) == math.inf


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_a_symbolic_leading_dimension_gives_the_same_shapes(workload):
    (output, *gradients), inputs = workload.graph(te.var("n"))
    assert str(output.shape[0]).startswith("n")
    assert [g.shape[1:] for g in gradients] == [x.shape[1:] for x in inputs[: len(gradients)]]


@pytest.mark.parametrize("system", ["adapter", "eager", "jax"])
def test_systems_agree(system):
    pytest.importorskip(SYSTEMS[system].needs)
    workload = jobs._TINY_WORKLOAD
    (step,) = SYSTEMS[system].steps(workload, workload.arrays())
    a, b, head = workload.arguments()
    assert worst_error([np.asarray(x) for x in step()], [a @ b, head @ b.T, a.T @ head]) < 1e-6


def test_mistakes(mistake, without_peers, tmp_path):
    assert "Did you mean matmul?" in mistake("bench", "matmull")
    assert "--seconds must be above 0" in mistake("bench", "--seconds", "nan")
    assert "jax is not installed. Install it" in mistake("bench", "--systems", "jax")
    (tmp_path / "taken").touch()
    assert "Choose another --out" in mistake("bench", "--out", "taken")
