"""Give exp an operand of 0 in the lanes whose result a test of floats discards.

    w * exp(p) if p > -8 else 0      becomes      w * exp(p if p > -8 else 0) if p > -8 else 0

Beyond such a cut-off exp tends to underflow, and on Intel's cores each instruction that makes or
multiplies a subnormal number takes as long as a hundred others. No kept lane changes.
"""

from lowering.ir.loops import lane_of
from te.core import dtypes
from te.core.nodes import Node, analyse, bound_variables, const, rewrite, walk, with_args
from te.core.primitives import apply, conjoin, conjuncts
from te.core.reductions import Reduction
from te.ir.stages import Nest

_EXPONENTIALS = ("exp", "exp2")

_Tests = tuple[Node, ...]


def mask_discarded_operands(nest: Nest) -> Nest:
    if not any(map(_has_exponential, nest.nodes())):
        return nest
    kept_if = _tests_of_all_uses(nest)

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op in _EXPONENTIALS:
            # A test of further variables would pull it into an inner loop.
            tests = [test for test in kept_if[old] if test.free <= old.free]
            args = (apply("select", conjoin(tests), args[0], const(0, old.dtype)),)
        return with_args(old, args)

    return nest.map(lambda nodes: rewrite(nodes, rule))


def _tests_of_all_uses(nest: Nest) -> dict[Node, _Tests]:
    """For each node, the tests that hold wherever its value matters."""
    kept_if: dict[Node, _Tests] = {}

    def use(node: Node, tests: _Tests) -> None:
        kept_if[node] = tuple(t for t in dict.fromkeys(kept_if.get(node, tests)) if t in tests)

    for write in nest.writes:
        for node in (*write.axes, *write.index, write.guard):
            use(node, ())
        use(write.value, _cut_offs(write.guard))
    for node in reversed(walk(nest.nodes())):
        for arg, tests in zip(node.args, _passed_down(node, kept_if[node]), strict=True):
            use(arg, tests)
    return kept_if


def _passed_down(node: Node, tests: _Tests) -> list[_Tests]:
    if node.op == "select":
        test = node.args[0]
        return [tests, tests + _cut_offs(test), tests + _cut_offs(apply("not", test))]
    if node.op == "reduce":
        parts = Reduction.of(node)
        tests = tuple(test for test in tests if test.free.isdisjoint(bound_variables(node)))
        inside = tests + _cut_offs(parts.guard)
        return [tests, *(inside for _ in parts.values), *(() for _ in parts.axes)]
    if node.op == "and":
        tests += _cut_offs(node)
    return [() if node.op in ("var", "load") else tests] * len(node.args)


def _cut_offs(condition: Node) -> _Tests:
    """Those of its conjuncts that compare vectors of floats, and that this pass leaves alone."""

    def compares_floats(test: Node) -> bool:
        test = test.args[0] if test.op == "not" else test
        return test.op in ("lt", "le") and dtypes.is_float(test.args[0].dtype)

    tests = filter(compares_floats, conjuncts(condition))
    return tuple(test for test in tests if lane_of(test) and not _has_exponential(test))


def _has_exponential(root: Node) -> bool:
    def rule(node: Node) -> bool:
        return node.op in _EXPONENTIALS or any(a.cache["has_exponential"] for a in node.args)

    return bool(analyse(root, "has_exponential", rule))
