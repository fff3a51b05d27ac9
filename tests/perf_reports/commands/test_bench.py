"""`tegrad bench`: that the systems compute the same things, and that faults are reported."""

import importlib.util
import json
import math

import numpy as np
import pytest

import te
from perf_reports.benchmark import jobs, race
from perf_reports.benchmark.chart import chart
from perf_reports.benchmark.headline import ratio_text, summaries
from perf_reports.benchmark.race import Race, RaceRow, worst_error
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
    whole = json.loads((folder / "benchmark.json").read_text())
    (row,) = whole["rows"]
    assert whole["headline"] is None
    assert status == 0 and list(row["systems"]) == ["ours"]
    for text in (out, (folder / "benchmark.md").read_text()):
        assert f"{1e3 * row['systems']['ours']['seconds']:.2f}" in text
        assert "JAX is left out, since jax is not installed." in text
        assert "no result was checked" in text
    assert "<svg" in (folder / "benchmark.svg").read_text()


@pytest.fixture
def pretend(monkeypatch, imaginary_machine):  # noqa: F811
    """Jobs give the seconds set here for (system, workload), with wrong results for None."""
    times, usual = {}, {"adapter": 0.03, "ours": 0.02, "eager": 0.06}

    def run(self, job, row):
        if job.kind == "details":
            assert job.spelling == "slowest"
            figures = ["warm_seconds", "two_thread_speedup"]
            figures += ["symbolic_slowdown", "growth"] if WORKLOADS[job.workload].leading else []
            return dict.fromkeys(figures, 1.0) | {"operations": 1, "bytes": 10**8}
        seconds = times.get((job.system, job.workload), usual[job.system])
        np.savez(job.path(".npz"), np.ones(3), np.full(3, 1 if seconds else np.nan))
        figures = {"spelling": "slowest", "first_seconds": 1, "peak_bytes": None}
        return figures | {"seconds": seconds or usual[job.system]}

    monkeypatch.setattr(Race, "_run", run)
    for name in ("adapter", "eager"):
        monkeypatch.setitem(SYSTEMS, name, SYSTEMS[name]._replace(needs="numpy"))
    return times


def test_the_headline_is_the_custom_op_with_its_losses_named(tegrad, tmp_path, pretend):
    pretend["adapter", "lstm"], pretend["adapter", "soft_dtw"] = 0.12, 0.24
    status, out, _ = tegrad("bench", "--systems", "ours", "adapter", "eager", "--out", ".")
    assert status == 0 and out.startswith("Speed-up over the fastest peer")
    assert "lstm (0.50)" in out and "soft_dtw (0.25)" in out

    page = (tmp_path / "benchmark.md").read_text()
    first_table = page.split("\n## ")[1]
    assert "| custom_op | Least | joint kernel | Least | Below 1.0x, custom_op |" in first_table
    assert "| layers | 7 | 2.00 | 2.00 | 3.00 | 3.00 | none |" in first_table
    assert "| loops | 7 | 1.22 | 0.25 | 3.00 | 3.00 | lstm (0.50), soft_dtw (0.25) |" in first_table
    assert "| all | 31 | 1.79 | 0.25 | 3.00 | 3.00 | 2 named above |" in first_table
    assert "| lattice_boltzmann | 1.00 | 1.00 | 1.00 | - | - |" in page

    headline = json.loads((tmp_path / "benchmark.json").read_text())["headline"]
    assert headline["system"] == "adapter"
    assert headline["summaries"]["adapter"]["all"]["losses"] == {"lstm": 0.5, "soft_dtw": 0.25}
    assert "tegrad custom_op: speed-up" in (tmp_path / "benchmark.svg").read_text()


def test_wrong_results_get_no_ratio_and_fail_the_run(tegrad, tmp_path, pretend):
    pretend["ours", "matmul"] = None
    status, out, _ = tegrad("bench", "fused", "matmul", "--systems", "ours", "eager", "--out", ".")
    whole = json.loads((tmp_path / "benchmark.json").read_text())
    assert status == 1 and "matmul: tegrad joint kernel is WRONG" in out
    assert [row["ratios"]["ours"] for row in whole["rows"]] == [3, 3, 3, None]
    assert whole["headline"]["system"] == "ours"
    groups = whole["headline"]["summaries"]["ours"].values()
    assert [group["least"] for group in groups] == [3, None, None]
    assert "matmul (no ratio)" in out and "50% (memory)" in out


@pytest.mark.parametrize(("system", "counted"), [("adapter", 3), ("ours", 3), ("eager", 1)])
def test_a_peers_fastest_spelling_counts_and_our_slowest(system, counted, monkeypatch, tmp_path):
    steps = [(f"takes {n}", lambda n=n: [n]) for n in (2, 1, 3)]
    monkeypatch.setitem(SYSTEMS, system, SYSTEMS[system]._replace(steps=lambda *_: steps))
    monkeypatch.setattr(jobs, "median_seconds", lambda step, _: step()[0])
    monkeypatch.setattr(jobs, "peak_bytes", lambda step: step()[0])
    figures = jobs._race(jobs.Job("race", system, "l1_distance", 0, str(tmp_path)), 0)
    assert figures["seconds"] == figures["peak_bytes"] == counted
    assert figures["spelling"] == f"takes {counted}"


@pytest.mark.parametrize("peer", ["torch", "jax"])
def test_every_workload_is_written_for_each_peer(peer):
    pytest.importorskip(peer)
    assert all(name in w.functions(f"{peer}_peer") for name, w in WORKLOADS.items())


def test_the_chart_has_a_bar_from_one_for_each_speedup_and_otherwise_times():
    times = {"matmul": 0.004, "conv3x3": 0.001}
    rows = [
        RaceRow(name, "library", {"adapter": {"seconds": seconds}, "jax": {"seconds": 0.002}})
        for name, seconds in times.items()
    ]

    def bars(*systems):
        (axes,) = chart(rows, systems).axes
        return [(bar.get_y(), bar.get_y() + bar.get_height()) for bar in axes.patches]

    assert bars("adapter", "jax") == [(1, 2), (1, 0.5)]
    assert [top for _, top in bars("adapter")] == [4, 1]


def test_a_process_that_fails_is_reported(monkeypatch):
    monkeypatch.setattr(race, "_PROGRAM", "raise MemoryError('no room')")
    row = Race(["ours"], 0.01, True, print).row(WORKLOADS["matmul"])
    assert (row.systems, row.faults) == (
        {},
        ["matmul: tegrad joint kernel failed: MemoryError: no room"],
    )


def test_ratios_are_against_the_fastest_peer_that_is_right():
    def row(name, ours):
        times = {"ours": ours, "adapter": 0.1, "eager": 9.0, "jax": 8.0}
        systems = {system: {"seconds": seconds} for system, seconds in times.items()}
        return RaceRow(name, "custom", systems | {"compile": {"seconds": 1.0, "error": 0.5}})

    summary = summaries([row("a", 4.0), row("b", 1.0)], "ours")["custom"]
    assert (summary.geometric_mean, summary.least) == (pytest.approx(4), 2)


def test_a_loss_is_not_rounded_to_a_draw():
    assert [ratio_text(ratio) for ratio in (0.999, 1, None)] == ["0.99", "1.00", "-"]


def test_errors_are_relative_and_the_worst_counts():
    right = [np.full(4, 100.0), np.ones(2)]
    assert worst_error([right[0] + 1, right[1] * 1.5], right) == pytest.approx(0.5)
    assert worst_error(right[:1], right) == math.inf


@pytest.mark.parametrize("name", [name for name, w in WORKLOADS.items() if w.leading])
def test_a_symbolic_leading_dimension_gives_the_same_shapes(name):
    for spelling in WORKLOADS[name].spellings().values():
        (_, *gradients), inputs = spelling.graph(te.var("n"))
        assert str(inputs[0].shape[0]) == "n"
        assert [g.shape[1:] for g in gradients] == [x.shape[1:] for x in inputs[: len(gradients)]]


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_inputs_have_the_declared_shapes_and_types(workload):
    leading = workload.leading and 2 * workload.leading
    arrays = workload.arrays(leading)
    assert [array.shape for array in arrays] == workload.shapes(leading)
    types = ["float32"] * (len(arrays) - workload.indices) + ["int64"] * workload.indices
    assert [array.dtype.name for array in arrays] == types


@pytest.mark.parametrize("system", ["adapter", "eager", "jax"])
def test_systems_agree(system):
    pytest.importorskip(SYSTEMS[system].needs)
    workload = jobs._TINY_WORKLOAD
    ((_, step),) = SYSTEMS[system].steps(workload, workload.arrays())
    a, b, head = workload.arguments()
    assert worst_error([np.asarray(x) for x in step()], [a @ b, head @ b.T, a.T @ head]) < 1e-6


def test_mistakes(mistake, without_peers, tmp_path):
    assert "Did you mean matmul?" in mistake("bench", "matmull")
    assert "--seconds must be above 0" in mistake("bench", "--seconds", "nan")
    assert "jax is not installed. Install it" in mistake("bench", "--systems", "jax")
    (tmp_path / "taken").touch()
    assert "Choose another --out" in mistake("bench", "--out", "taken")
