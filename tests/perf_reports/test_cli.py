"""The command line, `tegrad explain` and `tegrad cache`."""

import argparse
import re
from pathlib import Path

import pytest

import te
from lowering.runtime import cache
from perf_reports.common.operator_arguments import operator_from
from perf_reports.common.shapes import parse_shape

LAYERS = """
import te

def root(x, scale=1):
    return te.sqrt(x) * scale

def ragged(x, w):
    def element(i):
        k = te.reduce_axis((0, te.ceil(w[i]).astype("int64")))
        return te.sum(te.sin(x[i] * k), axis=k)
    return te.compute(x.shape, element)

def wrong(x):
    return te.custom_gradient(x * x, [x], lambda y, deps, head: [head * x])
"""


@pytest.mark.parametrize(
    ("text", "shape", "dtype"),
    [
        ("8x64", (8, 64), None),
        ("8,64", (8, 64), None),
        ("(8, 64)", (8, 64), None),
        ("[8,]", (8,), None),
        ("Nx64", (te.var("N"), 64), None),
        ("max_len,0", (te.var("max_len"), 0), None),
        ("100:int32", (100,), "int32"),
        ("():float64", (), "float64"),
    ],
)
def test_shapes(text, shape, dtype):
    assert parse_shape(text) == (shape, dtype)


def test_help(tegrad):
    status, out, _ = tegrad()
    assert status == 0
    assert all(command in out for command in ("report", "explain", "cache"))
    assert "SECTIONS = " in tegrad("report", "--help").out
    assert "Nx64" in tegrad("explain", "--help").out


def test_explain_a_library_operator(tegrad):
    status, out, _ = tegrad("explain", "matmul", "Nx20", "--loops", "20,30", "--c")
    assert status == 0
    titles = [line.split()[0].rstrip(",") for line in out.splitlines()[1:] if line[:1].isalpha()]
    assert titles == ["Forward", "Gradient", "Cost", "Loops", "C", "Check"]
    assert "forward   (600*N, 600*N, 30*N)" in out
    assert re.search(r"da\[\w+, \w+\] = sum\(g\[", out)
    assert "tegrad_kernel" in out
    assert "Check, at N=13\n  Passed." in out


def test_explain_a_users_operator(tegrad):
    Path("layers.py").write_text(LAYERS)
    status, out, _ = tegrad("explain", "layers.py:root", "50", "--set", "scale=3")
    assert (status, "Unable to check" in out, "--range LOW HIGH" in out) == (1, True, True)
    assert (
        tegrad("explain", "layers.py:root", "50", "--set", "scale=3", "--range", 1, 2).status == 0
    )
    status, out, _ = tegrad("explain", "layers.py:wrong", "5")
    assert (status, "FAILED. The gradient of" in out) == (1, True)


def test_a_loop_that_only_data_bounds_is_marked_and_still_checked(tegrad):
    Path("layers.py").write_text(LAYERS)
    status, out, _ = tegrad("explain", "layers.py:ragged", "2", "2", "--range", 0, 3)
    assert (status, "forward   <= (" in out, "Passed." in out) == (0, True, True)


def test_huge_shapes_are_explained_but_not_run(tegrad):
    status, out, _ = tegrad("explain", "exp", "Nx1000000", "--size", "N=1000000")
    assert (status, "(1000000000000," in out, "Not run" in out) == (0, True, True)


def test_given_shapes_keep_only_the_options_that_the_operator_needs():
    def case_of(op, *shapes):
        return operator_from(argparse.Namespace(op=op, shapes=shapes, set=[], size=[]))

    assert case_of("max_pool2d")[0].options == {"kernel_size": 3, "stride": 2}
    assert case_of("max_pool2d", "1x1x6x6")[0].options == {"kernel_size": 3}
    assert case_of("take", "9", "4")[1].inputs[1].dtype == "int32"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("reprot", "no command 'reprot'. Did you mean report?"),
        ("--nothing", "unrecognized arguments: --nothing. See `tegrad --help`."),
        ("explain", "required: OP. See `tegrad explain --help`."),
        ("explain sofmax", "no operator 'sofmax'. Did you mean softmax?"),
        ("explain qqq", "write FILE.py:function"),
        ("explain exp 8*64", "'8*64' is not a shape. Write one like 8x64"),
        ("explain exp 8x", "'8x' is not a shape"),
        ("explain exp 8:flot", "'flot' is not a supported dtype"),
        ("explain matmul 2x3", "missing a required argument: 'b'. Give a SHAPE for each tensor"),
        ("explain matmul 2x3 4x5", "matmul cannot be built: ValueError: matmul pairs axis 1"),
        ("explain softmax --set axes=0", "Did you mean axis?"),
        ("explain softmax --set axis", "Expected NAME=VALUE"),
        (
            "explain exp Batch --size batch=2",
            "No shape has a size named batch. Did you mean Batch?",
        ),
        ("explain conv2d 1x1xNx5 1x1x5x5 --size N=1", "A size cannot be negative"),
        ("explain layers.py:rot 3", "no function 'rot'. Did you mean root?"),
        ("explain layers.py 3", "Write layers.py:function. It defines: root, ragged, wrong."),
        ("explain nowhere.py:f 3", "There is no Python file nowhere.py."),
    ],
)
def test_a_mistake_gets_one_line(mistake, command, message):
    Path("layers.py").write_text(LAYERS)
    assert message in mistake(*command.split())


def test_cache(tegrad, mistake, monkeypatch, tmp_path):
    monkeypatch.setenv("TEGRAD_CACHE_DIR", str(tmp_path / "a cache"))
    assert "Entries: 0" in tegrad("cache").out
    cache.write(cache.key_of("entry") + ".so", bytes(2**20))
    assert f"{tmp_path / 'a cache'}\nEntries: 1\nSize:    1.0 MB" in tegrad("cache").out
    assert "Removed: 1\nEntries: 0" in tegrad("cache", "--clear").out
    monkeypatch.setenv("TEGRAD_CACHE_MB", "lots")
    assert "TEGRAD_CACHE_MB" in mistake("cache")
