"""Let sympy collect, cancel and factor the polynomials that differentiation produces.

    g*x + g*x + g*y      becomes      g*(2*x + y)

sympy sees only sums and products of anonymous symbols. Loads, calls, selects, divisions, shared
values and the user's own subexpressions stay behind the fence, where its rules would be unsound.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from te.core import dtypes
from te.core.nodes import Node, const, rewrite, walk
from te.core.primitives import apply, rebuild

_RING = ("add", "sub", "neg", "mul")
_MAX_OPERATIONS = 48
_MAX_DENOMINATOR = 64  # constants that are multiples of its inverse are numbers, the rest symbols

Tree = tuple[Any, ...]  # ("symbol", number), ("number", value) or (operation, *trees)


def factor_polynomials(roots: Sequence[Node], is_fixed: Callable[[Node], bool]) -> list[Node]:
    """`roots`, with each polynomial replaced by one with fewer operations if sympy finds one."""

    def is_open(node: Node) -> bool:
        return not is_fixed(node)

    def is_ring(node: Node) -> bool:
        return node.op in _RING and dtypes.is_float(node.dtype) and is_open(node)

    nodes = walk(roots, is_open)
    uses = Counter([*roots, *(arg for node in nodes if is_open(node) for arg in node.args)])
    inner = {arg for node in nodes if is_ring(node) for arg in node.args if uses[arg] == 1}
    sizes: dict[Node, int] = {}  # of the new nodes that are parts of a larger polynomial

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        node = rebuild(old, args)
        if not is_ring(old) or node.op not in _RING:
            return node
        size = 1 + sum(sizes.get(arg, 0) for arg in node.args)
        if old in inner and size < _MAX_OPERATIONS // 2:
            sizes[node] = size
            return node
        return _best(node, sizes)

    return rewrite(roots, rule, lambda node: None if is_open(node) else node)


def _best(root: Node, parts: dict[Node, int]) -> Node:
    atoms: dict[Node, int] = {}
    promising = False

    def encode(node: Node) -> tuple[Tree, set[Node]]:
        nonlocal promising
        if node is root or node in parts:
            trees, used = zip(*map(encode, node.args), strict=True)
            promising |= node.op in ("add", "sub") and not used[0].isdisjoint(used[1])
            return (node.op, *trees), set().union(*used)
        if node.op == "const" and abs(node.data) < 2**20 and node.data * _MAX_DENOMINATOR % 1 == 0:
            return ("number", node.data), set()
        return ("symbol", atoms.setdefault(node, len(atoms))), {node}

    tree = encode(root)[0]
    better = _simplified(tree) if promising else tree
    symbols = list(atoms)

    def decode(part: Tree) -> Node:
        if part[0] == "symbol":
            return symbols[int(part[1])]
        if part[0] == "number":
            return const(part[1], root.dtype)
        return apply(part[0], *map(decode, part[1:]))

    return root if better == tree else decode(better)


def _operations(tree: Tree) -> int:
    return 1 + sum(map(_operations, tree[1:])) if tree[0] in _RING else 0


@functools.lru_cache(maxsize=4096)
def _simplified(tree: Tree) -> Tree:
    import sympy

    def build(part: Tree) -> Any:
        if part[0] in ("symbol", "number"):
            return sympy.Symbol(f"s{part[1]}") if part[0] == "symbol" else sympy.Rational(part[1])
        first, last = build(part[1]), build(part[2]) if part[2:] else None
        if part[0] in ("neg", "mul"):
            return -first if last is None else sympy.Mul(first, last)
        return first + last if part[0] == "add" else first - last

    plain = build(tree)
    options = [_from_sympy(form) for form in (plain, sympy.factor_terms(plain, fraction=False))]
    return min([tree, *options], key=_operations)


def _is_negative(term: Any) -> bool:
    return bool(term.as_coeff_Mul()[0] < 0)


def _from_sympy(expression: Any) -> Tree:
    if expression.is_Symbol:
        return "symbol", int(expression.name[1:])
    if expression.is_Number:
        return "number", float(expression)
    if expression.is_Add:
        terms = sorted(expression.as_ordered_terms(), key=_is_negative)
        tree = _from_sympy(terms[0])
        for term in terms[1:]:
            negative = _is_negative(term)
            tree = ("sub" if negative else "add", tree, _from_sympy(-term if negative else term))
        return tree
    if expression.is_Pow:
        factors = [_from_sympy(expression.base)] * int(expression.exp)
    elif expression.as_coeff_Mul()[0] == -1:
        return "neg", _from_sympy(expression.as_coeff_Mul()[1])
    else:
        factors = [_from_sympy(factor) for factor in expression.as_ordered_factors()]
    return functools.reduce(lambda a, b: ("mul", a, b), factors)
