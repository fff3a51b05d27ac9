"""exp is spared the lanes beyond a cut-off, and no kept lane changes."""

import re

import pytest

import autodiff
import te
from lowering.pipeline import lower_for
from tests.lowering.harness import AVX2, EAGER, call_on_normals

x, w = te.placeholder((37, 70), name="x"), te.placeholder((70,), name="w")
k = te.reduce_axis((0, 70))


def power(i, j):
    return -30 * (x[i, j] - w[j]) ** 2


def each(element):
    return te.compute(x.shape, lambda i, j: element(power(i, j), w[j]))


def rows(total):
    return te.compute((37,), lambda i: total(power(i, k), w[k]))


CUT_OFF = {
    "then": each(lambda p, w: te.if_then_else(p > -8, w * te.exp(p), 0.0)),
    "else": each(lambda p, w: te.if_then_else(p < -8, w, te.exp2(p))),
    "where": rows(lambda p, w: te.sum(w * te.exp(p), axis=k, where=p > -8)),
    "tested": each(lambda p, w: te.if_then_else(te.all(p > -8, te.exp(p) < w), te.exp(p), w)),
}
NEEDED_ELSEWHERE = {
    "outside": each(lambda p, w: te.if_then_else(p > -1, w * te.exp(p), 0.0) + te.exp(p)),
    "both": each(lambda p, w: te.if_then_else(p > -1, w * te.exp(p), te.sin(te.exp(p)))),
    "either": each(lambda p, w: te.if_then_else(te.any(p > -1, te.exp(p) < w), w, p)),
    "else of two": each(lambda p, w: te.if_then_else(te.all(p < -1, w > 0), w, te.exp(p))),
    "itself": each(lambda p, w: te.if_then_else(te.exp(p) > 0.5, te.exp(p), w)),
}


def is_masked(y):
    lines = str(lower_for(AVX2, [y], [x, w])).splitlines()
    code = " ".join(line.strip() for line in lines if not line.strip().startswith("#"))
    return bool(re.search(r"exp2?\(v\d+ if [^()]* else 0\.0\)", code))


@pytest.mark.parametrize("name", CUT_OFF)
def test_an_operand_beyond_a_cut_off_is_masked(name):
    assert is_masked(CUT_OFF[name])


@pytest.mark.parametrize("name", NEEDED_ELSEWHERE)
def test_an_operand_that_matters_beyond_the_cut_off_is_not(name):
    assert not is_masked(NEEDED_ELSEWHERE[name])


@pytest.mark.parametrize("target", EAGER[:2], ids=["avx512", "avx2"])
@pytest.mark.parametrize("cases", [CUT_OFF, NEEDED_ELSEWHERE], ids=["masked", "not masked"])
def test_values_and_gradients_are_the_interpreters(cases, target):
    outputs, inputs = [], [x, w]
    for number, y in enumerate(cases.values()):
        head = te.placeholder(y.shape, name=f"g{number}")
        outputs += [y, *autodiff.differentiate(y, [x, w], head)]
        inputs.append(head)
    call_on_normals(outputs, inputs).check_on(target)
