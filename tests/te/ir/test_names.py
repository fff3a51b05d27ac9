"""Each thing has one short name, the user's if there is one, wherever it is shown."""

import pickle
import re

import pytest

import autodiff
import lowering
import te
from lowering.backends.c import emit_c
from lowering.pipeline import lower_for
from perf_reports.benchmark.workloads import WORKLOADS
from te.frontend.dispatch import dispatched
from te.ir.graph import tensors_of
from te.ir.naming import TensorNames
from te.ir.wrapping import wrapped
from tests.lowering.harness import AVX2


def body_of(tensors):
    return [line for line in te.pretty(tensors).splitlines() if ": float" not in line]


def wave():
    speed, source = te.placeholder((32, 32)), te.placeholder((50,))

    def step(u, t, i, j):
        now = u[t - 1, i, j]
        around = u[t - 1, i + 1, j] + u[t - 1, i - 1, j] + u[t - 1, i, j + 1] + u[t - 1, i, j - 1]
        value = 2 * now - u[t - 2, i, j] + speed[i, j] ** 2 * (around - 4 * now) + source[t]
        return te.if_then_else(te.all(i >= 1, i < 31, j >= 1, j < 31), value, 0.0)

    u = te.scan((50, 32, 32), step)
    seen = te.compute((50, 32), lambda t, j: u[t, 2, j])
    return autodiff.differentiate(seen, [speed, source], te.placeholder(seen.shape))


def forces():
    x, charge = te.placeholder((40, 3)), te.placeholder((40,))
    i, j, d = te.reduce_axis((0, 40)), te.reduce_axis((0, 40)), te.reduce_axis((0, 3))
    r2 = te.compute((40, 40), lambda i, j: te.sum((x[i, d] - x[j, d]) ** 2, axis=d) + 0.01)
    pair = 4 / r2[i, j] ** 6 - 4 / r2[i, j] ** 3 + charge[i] * charge[j] / te.sqrt(r2[i, j])
    energy = te.compute((), lambda: te.sum(pair, axis=[i, j], where=i != j))
    (slope,) = autodiff.differentiate(energy, [x])
    return autodiff.differentiate(slope, [x, charge], te.placeholder(x.shape))


GRAPHS = {"wave": wave, "forces": forces}
GRAPHS |= {
    name: lambda w=spelling: w.graph()[0]
    for workload in WORKLOADS.values()
    for name, spelling in workload.spellings().items()
}


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_printed_gradient_fits_the_line_and_no_name_has_two_meanings(graph):
    outputs = list(GRAPHS[graph]())
    text = te.pretty(outputs)
    assert max(map(len, text.splitlines())) <= 100

    declared = re.findall(r"^(\w+): ", text, re.MULTILINE)
    written = set(re.findall(r"^ *(\w+)(?:\[.*?\])? (?:\+|max|min)?= ", text, re.MULTILINE))
    shared = re.findall(r"where (\w+) = ", text)
    tensors = [*declared, *written]
    assert len(tensors) == len(set(tensors)) == len(tensors_of(outputs))
    assert len(shared) == len(set(shared))
    indices = set(re.findall(r"\b([a-z]\w*) <", text))
    for positions in re.findall(r"\[([^][]*)\]", text):
        indices.update(re.findall(r"\b[a-z]\w*\b(?![(\[])", positions))
    # A tensor with no axes is read by its bare name, in a subscript too. It clashes only if bound.
    scalars = set(re.findall(r"^ *(\w+) = ", text, re.MULTILINE))
    bound = set(re.findall(r"(?:for|,) (\w+) <", text))
    for positions in re.findall(r"^ *\w+\[(.*?)\] (?:\+|max|min)?= ", text, re.MULTILINE):
        bound.update(positions.split(", "))
    indices -= scalars - bound
    functions = set(re.findall(r"(\w+)\(", text))
    assert set(tensors).isdisjoint([*indices, *functions, *shared])
    assert not re.search(r"(_[a-z]+)\1", text)


def test_a_tensor_has_the_name_of_its_variable_or_its_function():
    def smooth(signal):
        tap = te.reduce_axis((0, 3))
        return te.compute((6,), lambda i: te.sum(signal[i + tap], axis=tap))

    raw, gain = te.placeholder((8,)), te.placeholder((6,), name="given")
    hidden = te.tanh(smooth(raw))
    scaled = hidden * gain
    assert body_of(te.compute((6,), lambda i: scaled[i])) == [
        "smooth[i] = sum(raw[i + tap] for tap < 3)",
        "hidden[i] = tanh(smooth[i])",
        "scaled[i] = hidden[i] * given[i]",
        "t[i] = scaled[i]",
    ]
    assert type(pickle.loads(pickle.dumps(hidden.name))) is str


def test_an_operator_that_returns_its_argument_does_not_rename_it():
    x = te.placeholder((3,))
    other = dispatched(lambda tensor: tensor)(x)
    assert other.name == "x"


def test_an_index_and_a_tensor_never_share_a_name():
    k = te.placeholder((3,))
    assert body_of(te.compute((3,), lambda t: k[t])) == ["t_1[t] = k[t]"]
    assert body_of(te.compute((3,), lambda k, keys=k: keys[k], "y")) == ["y[k_1] = k[k_1]"]


def test_a_gradient_is_named_after_its_own_tensor():
    inputs = [te.placeholder((3,)) for _ in range(3)]
    y = inputs[0] * inputs[1] * inputs[2]
    gradients = autodiff.differentiate(y, inputs[::-1], te.placeholder((3,), name="g"))
    assert list(map(TensorNames(gradients).tensor, gradients)) == ["dx_2", "dx_1", "dx"]


def two_layers():
    x = te.placeholder((512, 64))
    weights = [te.placeholder((64, size), name="w") for size in (64, 48)]
    y = te.tanh(x @ weights[0])
    y = te.tanh(y @ weights[1])
    head = te.placeholder(y.shape)
    return [y, *autodiff.differentiate(y, weights, head)], [x, *weights, head]


def test_formulas_loops_c_errors_and_costs_agree():
    outputs, inputs = two_layers()
    program = lower_for(AVX2, outputs, inputs)
    formulas, loops, source = te.pretty(outputs), str(program), emit_c(program)
    assert "w_1: float32[64, 48]" in formulas
    assert "input w_1: float32[64, 48]" in loops
    assert "result dw_1: float32[64, 48]" in loops
    assert "const float *w_1 = buffers[2];" in source
    assert "float *dw_1 = buffers[6];" in source
    assert max(len(line) for text in (loops, source) for line in text.splitlines()) <= 100
    for what in outputs, program:
        assert {"dw", "dw_1"} <= {s.name for s in lowering.estimate_performance(what).stages}
    kernel = lowering.build(inputs[1] @ inputs[2], inputs[1:3], optimize=False)
    with pytest.raises(ValueError, match=r"w_1 has shape \(64, 48\)"):
        kernel([[0.0] * 64] * 64, [[0.0]])


def test_a_cost_row_names_its_line_and_small_rows_fold():
    outputs, inputs = two_layers()
    first, second = (f"test_names.py:{two_layers.__code__.co_firstlineno + k}" for k in (3, 4))
    sites = {stage.name: stage.site for stage in lowering.estimate_performance(outputs).stages}
    assert (sites["matmul"], sites["dw"]) == (first, first)
    assert (sites["matmul_1"], sites["dw_1"]) == (second, second)
    scheduled = lowering.estimate_performance(lower_for(AVX2, outputs, inputs))
    assert {stage.site for stage in scheduled.stages if stage.multiplications} == {first, second}
    rows = [line.split("|")[0].strip() for line in str(scheduled).splitlines()]
    assert sum(bool(re.fullmatch(r"\d+ others", row)) for row in rows) == 1
    assert first in str(scheduled)


def test_wrapping_changes_only_spaces():
    line = "y[i] = sum(x[i + k] * w[k] for k < 3) + b[i] if i >= 1 else 0.0"
    assert wrapped(line, 46) == [line[:44], "    if i >= 1 else 0.0"]
    for columns in range(24, 64):
        lines = wrapped(line, columns)
        assert "".join(lines).replace(" ", "") == line.replace(" ", "")
        assert max(map(len, lines)) <= columns


def test_a_notebook_gets_typeset_mathematics():
    x, sigma = te.placeholder((te.var("n"),)), te.placeholder((3,))
    k = te.reduce_axis((0, 3))
    y = te.compute((2,), lambda i: te.sum(x[i + k] ** 2 / te.sqrt(sigma[k]), axis=k))
    formula = r"y_{i} &= \sum_{k=0}^{2} \frac{{x_{i + k}}^{2}}{\sqrt{{\sigma}_{k}}}"
    assert formula in y._repr_latex_()
    assert r"x &\in \mathrm{float32}^{n}" in x._repr_latex_()
    hostile = te.placeholder((), name=r"a_$\input{b}<i>")._repr_latex_()
    assert r"\mathit{a\_??input?b??i?}" in hostile
