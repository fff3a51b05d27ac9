"""Find the conditions under which each element is read, and check the reads not proved safe."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from te.core import dtypes
from te.core.nodes import FALSE, TRUE, Node, bound_variables, walk, with_fresh_variables
from te.core.primitives import apply, cast, conjoin, conjuncts, disjoin
from te.core.reductions import Reduction
from te.index.polynomial import Poly
from te.index.prover import facts_of, nonempty, within
from te.index.simplify import simplify
from te.ir.printer import show
from te.ir.stages import Check
from te.ir.tensor import Tensor

_MAX_ASIDE_CHARACTERS = 40
_OWN_PACKAGES = ("te", "autodiff")
_NARROW_INTEGERS = [name for name in dtypes.INTEGERS if dtypes.ITEM_SIZE[name] < 8]
# An integer's exponent must not be negative, which is checked as if it were an index of this.
_EXPONENTS = Tensor(Check.EXPONENT, (2**63 - 1,), "int64")


@dataclass(frozen=True)
class Access:
    """`tensor[index]`, at each point of `axes` where `guard` holds."""

    tensor: Tensor
    index: tuple[Node, ...]
    axes: tuple[Node, ...]
    guard: Node
    verb: str = "reads"

    def facts(self) -> list[Poly]:
        sizes = [Poly.of(n) for n in self.tensor.extents if n.op not in ("const", "size")]
        return [*facts_of(_widened(simplify(self.guard))), *nonempty(self.axes), *sizes]

    def __str__(self) -> str:
        return f"{self.tensor.name}[{', '.join(map(show, self.index))}]"

    def about(self, dimension: int) -> str:
        """With long indices on the other axes left out."""
        texts = enumerate(map(show, self.index))
        parts = (
            text if d == dimension or len(text) <= _MAX_ASIDE_CHARACTERS else "..."
            for d, text in texts
        )
        return f"{self.tensor.name}[{', '.join(parts)}]"


def _widened(guard: Node) -> Node:
    """With narrow integers compared as int64, which is what they become in a subscript."""

    def test(part: Node) -> Node:
        if part.op not in ("lt", "le") or part.args[0].dtype not in _NARROW_INTEGERS:
            return part
        return apply(part.op, *(simplify(cast(side, dtypes.INDEX)) for side in part.args))

    return conjoin(map(test, conjuncts(guard)))


def path_guards(roots: Sequence[tuple[Node, Node]]) -> dict[Node, Node]:
    """When each node is needed, given (root, when it is needed). Reductions are not entered."""
    paths: dict[Node, list[Node]] = {}
    for root, guard in roots:
        paths.setdefault(root, []).append(guard)
    guards = {}
    for node in reversed(walk(list(paths), lambda n: n.op not in ("reduce", "var"))):
        options = paths[node]
        guard = guards[node] = options[0] if len(options) == 1 else disjoin(options)
        if node.op in ("reduce", "var"):
            continue
        narrower = [TRUE] * len(node.args)
        if node.op == "select":
            narrower[1:] = node.args[0], apply("not", node.args[0])
        elif node.dtype == "bool" and node.op in ("and", "or"):
            narrower[1] = node.args[0] if node.op == "and" else apply("not", node.args[0])
        for arg, extra in zip(node.args, narrower, strict=True):
            paths.setdefault(arg, []).append(
                conjoin([guard, extra]) if extra is not TRUE else guard
            )
    return guards


def reads_in(roots: Sequence[tuple[Node, Node]], axes: tuple[Node, ...]) -> Iterator[Access]:
    for node, guard in reversed(path_guards(roots).items()):
        if node.op == "load":
            yield Access(node.data, node.args, axes, guard)
        elif node.op == "power" and node.dtype.startswith("int"):
            yield Access(_EXPONENTS, (cast(node.args[1], "int64"),), axes, guard, "raises to")
        elif node.op == "reduce":
            hides = any(var.data is axis.data for var in bound_variables(node) for axis in axes)
            parts = Reduction.of(with_fresh_variables(node) if hides else node)
            for depth, axis in enumerate(parts.axes):
                bounds = [(bound, guard) for bound in axis.args]
                yield from reads_in(bounds, axes + parts.axes[:depth])
            body = [(value, conjoin([guard, parts.guard])) for value in parts.values]
            yield from reads_in([(parts.guard, guard), *body], axes + parts.axes)


def checks_for(name: str, accesses: Sequence[Access]) -> tuple[Check, ...]:
    checks: dict[tuple[object, ...], Check] = {}
    for access in accesses:
        facts = None
        for dimension, extent in enumerate(access.tensor.extents):
            index = access.index[dimension]
            if index.op == "var" and index.args[1] is extent and index.args[0].data == 0:
                continue
            index, facts = simplify(index), facts or access.facts()
            guard = simplify(access.guard)
            key = (access.axes, guard, index, extent)
            if key not in checks and guard is not FALSE and not within(index, extent, facts):
                what, site = (
                    f"{name} {access.verb} {access.about(dimension)}",
                    f"{name} is defined at {call_site()}",
                )
                checks[key] = Check(*key, what, access.tensor.name, dimension, site)
    return tuple(checks.values())


def call_site() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OWN_PACKAGES:
        frame = frame.f_back
    return f"{PurePath(frame.f_code.co_filename).name}:{frame.f_lineno}"
