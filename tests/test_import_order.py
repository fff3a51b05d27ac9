"""Imports run one way, and the heavy libraries wait until they are needed."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("te", "lowering", "autodiff", "perf_reports", "csrc")
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}
# Each layer, and the others that it may import. A module is in the first that it starts with.
LAYERS = {
    "te.core": set(),
    "te.index": {"te.core"},
    "te.ir": {"te.core", "te.index"},
    "te.transforms": {"te.core", "te.index", "te.ir"},
    "te": {"te.core", "te.index", "te.ir", "te.transforms"},
    "csrc": set(),
    "lowering": {"te*", "csrc"},
    "autodiff.runtime": {"te*", "lowering", "autodiff"},
    "autodiff": {"te*"},
    "perf_reports": {"te*", "lowering", "autodiff", "autodiff.runtime"},
}
# A method of a low class, whose work is done higher up and imported when it is called.
CALLBACKS = {("te.core.nodes", "te.ir.printer"), ("te.ir.rules", "te.transforms.batching")}


def layer_of(module):
    return next(layer for layer in LAYERS if f"{module}.".startswith(f"{layer}."))


def imports_of(node, at_start):
    """Our modules, less those for annotations. With `at_start`, less those in functions too."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return set()
    if isinstance(node, ast.Import):
        return {alias.name for alias in node.names} & FILES.keys()
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        return {name if name in FILES else node.module for name in names} & FILES.keys()
    children = () if at_start and isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
    return set().union(*(imports_of(child, at_start) for child in children))


def import_graph(at_start):
    return {m: imports_of(ast.parse(path.read_text()), at_start) for m, path in FILES.items()}


def test_each_file_imports_only_the_layers_below_it():
    def may_import(layer, other):
        return other == layer or not LAYERS[layer].isdisjoint([other, f"{other.split('.')[0]}*"])

    edges = [(module, other) for module, own in import_graph(False).items() for other in own]
    assert len(edges) > len(FILES) > 300
    assert {edge for edge in edges if not may_import(*map(layer_of, edge))} == CALLBACKS


def test_imports_form_no_circle():
    assert len([*graphlib.TopologicalSorter(import_graph(True)).static_order()]) == len(FILES)


def test_importing_loads_no_heavy_library(run_python):
    script = """
        import sys
        import autodiff, lowering, te
        heavy = {"sympy", "matplotlib", "rich", "jinja2", "markupsafe", "torch", "jax", "scipy"}
        print(*heavy & sys.modules.keys())
    """
    assert run_python(script).strip() == ""
