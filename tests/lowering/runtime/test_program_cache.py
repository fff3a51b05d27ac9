"""A warm build lowers nothing, and never finds an entry that is out of date."""

import json
import pickle

import numpy as np
import pytest

import lowering
import te
from lowering.ir.signature import Signature, size_expression, size_node
from lowering.pipeline import lower_for
from lowering.runtime import compiler, program_cache
from lowering.runtime import kernel as kernels
from lowering.target import Target


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TEGRAD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def lowered(monkeypatch):
    """The programs that builds have made."""
    programs = []

    def counted(*arguments, **options):
        programs.append(lower_for(*arguments, **options))
        return programs[-1]

    monkeypatch.setattr(kernels, "lower_for", counted)
    monkeypatch.setattr(lowering.pipeline, "lower_for", counted)
    return programs


def lookup(table=(1.0, 10.0, 100.0), name="y", scale=1.0):
    at, weights = te.placeholder((te.var("n") + 1,), "int64", name="at"), te.const(list(table))
    return [te.compute((te.var("n") - 1,), lambda i: weights[at[i]] * scale, name)], [at]


def failure(kernel, *arrays):
    with pytest.raises((IndexError, ValueError)) as caught:
        kernel(*arrays)
    return repr(caught.value)


def test_a_warm_kernel_behaves_as_a_cold_one_without_lowering(lowered):
    cold, graph = lowering.build(*lookup()), lookup()
    warm = lowering.build(*graph)
    assert warm([2, 0, 0, 0])[0].tolist() == [100, 1]
    assert (warm.source, repr(warm)) == (cold.source, repr(cold))
    for bad, words in (([0, 5, 0, 0], "reaches 5 at i=1"), ([0], "cannot be negative")):
        assert words in failure(warm, bad) == failure(cold, bad)
    assert pickle.loads(pickle.dumps(warm))([1, 0, 0])[0] == 10
    assert lowering.build(graph[0][0], graph[1])([1, 0, 0]).shape == (1,)
    assert len(lowered) == 1
    assert warm.program is lowered[1] and warm.program.inputs[0] is graph[1][0]


def test_constants_names_and_source_lines_are_those_of_the_graph(lowered, folder):
    def defined_on(line):
        scope = {"te": te, "at": te.placeholder((1,), "int64", "at")}
        text = "\n" * (line - 1) + "y = te.compute((1,), lambda i: at[at[i]], 'y')"
        exec(compile(text, "model.py", "exec"), scope)
        return lowering.build(scope["y"], [scope["at"]])

    for line in (3, 7):
        assert f"model.py:{line}" in failure(defined_on(line), [4])
    assert len(list(folder.glob("*.so"))) == 1
    for first in (1.0, 2.0, 1.0):
        assert lowering.build(*lookup([first, 0.0]))([0, 0, 0])[0] == first
    assert "other reads" in failure(lowering.build(*lookup(name="other")), [9, 0, 0])
    assert len(lowered) == 5
    assert len({program_cache.graph_key(*lookup(scale=s)) for s in (0.0, -0.0, 2.0)}) == 3


def test_the_key_covers_our_code_the_compiler_the_cpu_and_the_options(lowered, monkeypatch):
    changes = [
        lambda: None,
        lambda: monkeypatch.setattr(program_cache, "SOURCE_DIGEST", "a later version"),
        lambda: monkeypatch.setenv("CC", "cc -O1"),
        lambda: monkeypatch.setattr(compiler, "cpu_identity", lambda: "another CPU"),
        lambda: monkeypatch.setattr(program_cache, "host", lambda: Target(16, 16, 77)),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert program_cache.read_record("key") is None
        program_cache.write_record("key", {"saved": (1, 2)})
        assert program_cache.read_record("key") == {"saved": [1, 2]}
        for optimize in (True, False, True):
            kernels.start_build(*lookup(), optimize)
        assert len(lowered) == 2 * count


def test_an_edit_to_any_package_changes_the_digest(tmp_path, monkeypatch):
    packages, digests = ("te", "lowering", "autodiff"), set()

    def find_spec(name):
        return type("Spec", (), {"submodule_search_locations": [str(tmp_path / name)]})

    monkeypatch.setattr(program_cache.importlib.util, "find_spec", find_spec)
    for name in packages:
        (tmp_path / name / "inner").mkdir(parents=True)
        for text in ("a = 1", "a = 2"):
            (tmp_path / name / "inner" / "rule.py").write_text(text)
            digests.add(program_cache._source_digest())
    assert len(digests) == 6


def test_a_key_of_the_callers_spares_making_the_graph():
    made = []

    def graph():
        made.append(lookup())
        return made[-1]

    for _ in range(2):
        kernel = kernels.start_keyed_build("mine", graph)
        assert (kernel([1, 0, 0])[0], len(made)) == (10, 1)
    assert list(kernel.program.outputs) == made[1][0]
    assert pickle.loads(pickle.dumps(kernel))([2, 0, 0])[0] == 100
    assert len(made) == 2


def test_a_damaged_or_missing_entry_is_made_again(folder, lowered):
    lowering.build(*lookup())
    (entry,), (library,) = folder.glob("*.kernel"), folder.glob("*.so")
    whole = entry.read_bytes()
    for damaged in (whole[:100], whole.replace(b"restrict", b"restrikt"), b""):
        entry.write_bytes(damaged)
        assert lowering.build(*lookup())([2, 0, 0])[0] == 100
    library.unlink()
    assert lowering.build(*lookup())([2, 0, 0])[0] == 100
    assert (len(lowered), entry.read_bytes(), library.exists()) == (4, whole, True)


def test_large_constants_are_not_stored(folder, monkeypatch):
    monkeypatch.setenv("TEGRAD_CACHE_MB", "1")
    assert lowering.build(*lookup(np.arange(50_000.0).tolist()))([49_999, 0, 0])[0] == 49_999
    assert [path.suffix for path in folder.iterdir()] == [".so"]


def test_another_process_finds_the_entry_of_a_gradient(run_python):
    script = """
        import os, sys
        import numpy as np, autodiff, lowering, te
        from te import ops

        if os.environ["PYTHONHASHSEED"] == "2":
            unrelated = [ops.exp(te.placeholder((3,))) for _ in range(50)]
            lowering.runtime.kernel.lower = None
        x, w = te.placeholder((te.var("n"), 4), name="x"), te.placeholder((4, 4), name="w")
        y = ops.cumsum(ops.softmax(ops.sort(x @ w)), axis=0)
        gradients = autodiff.differentiate(y, [x, w], y)
        print(lowering.build(list(gradients), [x, w])(np.eye(4).tolist(), np.eye(4).tolist()))
    """
    assert run_python(script, PYTHONHASHSEED="1") == run_python(script, PYTHONHASHSEED="2")


def test_a_signature_is_plain_values():
    signature = Signature.of(lowering.lower(*lookup()))
    assert Signature.from_json(json.loads(json.dumps(signature))) == signature
    assert (signature.sizes, signature.constants[0].shape) == (["n"], [3])
    n = te.var("n")
    for extent in (n // 2 + 1, te.if_then_else(n > 3, n, 0), (n * 0.5).astype("int64")):
        assert size_node(json.loads(json.dumps(size_expression(extent.node)))) is extent.node
