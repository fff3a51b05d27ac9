"""Imports run one way, and the heavy libraries wait until they are needed."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each layer, and the others that it may import. The differentiator proper needs only te.
LAYERS = {
    "te/**/*.py": {"te"},
    "lowering/**/*.py": {"te", "lowering", "csrc"},
    "autodiff/[!_]*.py": {"te", "autodiff"},
    "autodiff/runtime/**/*.py": {"te", "lowering", "autodiff", "autodiff.runtime"},
}
OURS = ("autodiff.runtime", "te", "lowering", "csrc", "autodiff", "perf_reports", "tests")


def layers_imported_by(path):
    modules = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            modules += [f"{node.module}.{alias.name}" for alias in node.names]
    found = (next((p for p in OURS if f"{m}.".startswith(f"{p}.")), None) for m in modules)
    return set(found) - {None}


@pytest.mark.parametrize(("pattern", "allowed"), LAYERS.items())
def test_a_layer_imports_only_those_below_it(pattern, allowed):
    upward = {path: layers_imported_by(path) - allowed for path in ROOT.glob(pattern)}
    assert len(upward) > 5
    assert {path: layers for path, layers in upward.items() if layers} == {}


def test_importing_loads_no_heavy_library(run_python):
    script = """
        import sys
        import autodiff, lowering, te
        heavy = {"sympy", "matplotlib", "rich", "jinja2", "markupsafe", "torch", "jax", "scipy"}
        print(*heavy & sys.modules.keys())
    """
    assert run_python(script).strip() == ""
