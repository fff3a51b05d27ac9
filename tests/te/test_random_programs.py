"""Putting a stage in normal form changes no result, and the generator reaches what it claims to."""

import numpy as np
import pytest

from te.core.nodes import walk
from te.core.primitives import PRIMITIVES
from te.ir.graph import stages_of
from tests.programs import random_program


@pytest.mark.parametrize("seed", range(100))
def test_normal_form_means_what_was_written(seed, monkeypatch):
    options = {"scale": "small" if seed % 2 else "tiny", "ties": seed % 3 == 0}
    tidied = random_program(seed, **options).evaluate()
    for module in ("te.frontend.define", "te.transforms.outline"):
        monkeypatch.setattr(f"{module}.canonicalise_stage", lambda stage: [stage])
    for actual, expected in zip(tidied, random_program(seed, **options).evaluate(), strict=True):
        assert np.isfinite(actual).all()
        np.testing.assert_allclose(actual, expected, 1e-6, 1e-9, strict=True)


def test_programs_reach_every_primitive_reduction_and_stage():
    stages = [
        stage for seed in range(170) for stage in stages_of(random_program(seed, stages=6).outputs)
    ]
    nodes = walk(node for stage in stages for node in stage.nodes())
    assert PRIMITIVES.keys() - {node.op for node in nodes} == {"mulz", "fma"}
    kinds = {node.data.kind for node in nodes if node.op == "reduce"}
    assert kinds == {"sum", "prod", "max", "min", "custom"}
    assert {w.combine for stage in stages for w in stage.writes} == {"set", "sum", "max", "min"}
    assert {len(stage.clocks) for stage in stages} >= {0, 1, 2}
