"""Put integer arithmetic and comparisons in normal form, and fold constants everywhere.

    (8*i + j) // 8  ->  i        8*(i // 8) + i % 8  ->  i        j - 1 < 7  ->  True    for j < 8

Rules use only what variables carry, their bounds, so a result is valid wherever it stands.
No rule changes a bit of a floating-point value.
"""

import math
from collections.abc import Sequence

from te.core.dtypes import INDEX, INTEGERS
from te.core.nodes import FALSE, TRUE, Extent, Node, analyse, const, make, rewrite
from te.core.primitives import apply, cast, conjoin, conjuncts, rebuild
from te.index.polynomial import Poly
from te.index.prover import (
    Value,
    at_most,
    facts_of,
    inequality,
    nonempty,
    proves,
    within,
)
from te.index.ranges import may_wrap

_MAX_CONJUNCTS = 24  # past which they are no longer compared pair by pair
_MAX_DIVISION_DEPTH = 4


def simplify(node: Node) -> Node:
    simple: Node = node.cache.get("simple") or simplify_all([node])[0]
    return simple


def simplify_all(roots: Sequence[Node]) -> list[Node]:
    return rewrite(roots, _simplify_and_remember, lambda node: node.cache.get("simple"))


def is_tangled(root: Node) -> bool:
    """Whether it nests divisions so that simplifying more layers of them would take long.

    One reshape splits an index into digits. A second, after a transpose, divides a sum of several
    digits, and each further one doubles the terms that a proof has to search through.
    """

    def depth(node: Node) -> float:
        if node.op == "var":
            return 0
        inner: float = max((arg.cache["division_depth"] for arg in node.args), default=0)
        if node.op not in ("floordiv", "mod") or node.dtype != INDEX or not node.free:
            return inner
        digits = [
            a for a in Poly.of(node.args[0]).atoms() if a.op in ("floordiv", "mod") and a.free
        ]
        return math.inf if len(digits) > 1 else inner + 1

    found: float = analyse(root, "division_depth", depth, lambda node: node.op != "var")
    return found > _MAX_DIVISION_DEPTH


def as_extent(value: Value) -> Extent:
    node = normal(Poly.of(simplify(value) if isinstance(value, Node) else value))
    return int(node.data) if node.op == "const" else node


def _simplify_and_remember(old: Node, args: tuple[Node, ...]) -> Node:
    new = _simplified(rebuild(old, args))
    old.cache["simple"] = new
    if new.op != "const":
        new.cache.setdefault("simple", new)
    return new


def _simplified(node: Node) -> Node:
    op = node.op
    if op in ("lt", "le", "eq", "ne"):
        return _comparison(node)
    if node.dtype == "bool":
        if op == "and":
            return _conjunction(node)
        return _negation(node) if op == "not" else node
    if op == "select" and node.args[0].op == "not":
        return apply("select", node.args[0].args[0], node.args[2], node.args[1])
    if op == "stop_gradient" and node.dtype in INTEGERS:
        return node.args[0]
    if node.dtype != INDEX or not node.args:
        return node
    if op in ("add", "sub", "neg", "mul"):
        return normal(Poly.of(node))
    if op == "cast" and node.args[0].op == "cast" and not may_wrap(node.args[0]):
        inner = node.args[0].args[0]
        return cast(inner, INDEX) if {inner.dtype, node.args[0].dtype} <= set(INTEGERS) else node
    if op == "floordiv":
        return normal(quotient(*node.args))
    if op == "mod":
        return normal(remainder(*node.args))
    if op in ("min", "max"):
        return _extreme(op, node.args)
    return node.args[0] if op == "abs" and proves(node.args[0]) else node


def normal(poly: Poly) -> Node:
    """The node of a polynomial, with quotients and remainders recombined where they cancel."""
    if any(atom.op == "mod" for monomial in poly.terms for atom in monomial):
        poly = _recombined(poly)
    return poly.node()


def _recombined(poly: Poly) -> Poly:
    def divisions(p: Poly) -> int:
        return sum(atom.op in ("floordiv", "mod") for atom in p.atoms())

    everything = poly
    for atom in _remainders(poly):
        everything = _expanded(everything, atom)
        poly = min(poly, _expanded(poly, atom), key=divisions)
    return min(poly, everything, key=divisions)


def _remainders(poly: Poly) -> list[Node]:
    atoms = (atom for atom in poly.atoms() if atom.op == "mod" and atom.dtype == INDEX)
    return [atom for atom in atoms if _is_positive(atom.args[1], atom.args[0])]


def _expanded(poly: Poly, atom: Node) -> Poly:
    """`poly` with the remainder `atom` written as `a - b * (a // b)`."""
    slope, rest = poly.split(atom)
    top, bottom = atom.args
    return rest + slope * (Poly.of(top) - quotient(top, bottom) * bottom)


def _is_positive(divisor: Value, beside: Value) -> bool:
    return proves(Poly.of(divisor) - 1, nonempty(Poly.of(beside).free))


def _atom(op: str, top: Poly, bottom: Poly) -> Poly:
    return Poly.of(apply(op, top.node(), bottom.node()))


def _whole_part(top: Poly, bottom: Poly) -> tuple[Poly, Poly, bool]:
    """(q, r, whether 0 <= r < bottom) with `top = q * bottom + r`, for a positive `bottom`."""
    whole, rest = top.divide(bottom)
    step = bottom.constant
    if step is not None:
        lo, hi = rest.range()
        carry = lo // step if lo // step == hi // step else rest.offset // step
        whole, rest = whole + carry, rest - carry * step
    elif rest.range()[1] < 0 and within(rest + bottom, bottom, nonempty(top.free)):
        whole, rest = whole - 1, rest + bottom
    if may_wrap(rest.node()):
        return Poly({}), top, False
    return whole, rest, within(rest, bottom, nonempty(top.free))


def _common_factor(top: Poly, bottom: Poly) -> tuple[Poly, Poly, Poly, Poly] | None:
    """(g, a, b, c) with `top = g * a + b`, 0 <= b < g, and `bottom = g * c` for some c but 1."""
    if len(bottom.terms) > 1:
        return None
    ((atoms, step),) = bottom.terms.items()
    numbers = {math.gcd(step, c) for monomial, c in top.terms.items() if monomial} - {1}
    shared = [atom for atom in atoms if atom in top.atoms() and _is_positive(atom, top)]
    for factor in [*map(Poly.of, sorted(numbers, reverse=True)), *map(Poly.of, shared)]:
        if factor != bottom:
            high, low, small = _whole_part(top, factor)
            if small:
                return factor, high, low, bottom.divide(factor)[0]
    return None


def quotient(dividend: Value, divisor: Value) -> Poly:
    top, bottom = Poly.of(dividend), Poly.of(divisor)
    if not _is_positive(bottom, top):
        return top if not top.terms else _atom("floordiv", top, bottom)
    whole, rest, small = _whole_part(top, bottom)
    if small:
        return whole
    if common := _common_factor(rest, bottom):
        return whole + quotient(common[1], common[3])
    (lo, hi), step = rest.range(), bottom.constant
    if step is not None and hi == lo + 1 and hi % step == 0:
        return whole + rest - lo + lo // step
    for atom in _remainders(rest):  # (a - a % b) // b
        slope, others = rest.split(atom)
        if bottom == Poly.of(atom.args[1]) and not (others + slope * atom.args[0]).terms:
            return whole - slope * quotient(atom.args[0], bottom)
    inner = rest.node()
    if inner.op == "floordiv" and _is_positive(inner.args[1], inner.args[0]):
        product = bottom * inner.args[1]
        if abs(product.offset) < 2**62 and not may_wrap(product.node()):
            return whole + quotient(inner.args[0], product)
    return whole + _atom("floordiv", rest, bottom)


def remainder(dividend: Value, divisor: Value) -> Poly:
    top, bottom = Poly.of(dividend), Poly.of(divisor)
    if not _is_positive(bottom, top):
        return top if not top.terms else _atom("mod", top, bottom)
    _, rest, small = _whole_part(top, bottom)
    if small:
        return rest
    if common := _common_factor(rest, bottom):
        factor, high, low, cofactor = common
        return remainder(high, cofactor) * factor + low
    inner = rest.node()
    if inner.op == "mod" and _is_positive(inner.args[1], inner.args[0]):
        multiple = not Poly.of(inner.args[1]).divide(bottom)[1].terms
        return remainder(inner.args[0], bottom) if multiple else _atom("mod", rest, bottom)
    return _atom("mod", rest, bottom)


def ceil_quotient(dividend: Value, divisor: int) -> Poly:
    return quotient(Poly.of(dividend) + (divisor - 1), divisor)


def minimum(*values: Value) -> Node:
    return _extreme("min", [normal(Poly.of(value)) for value in values])


def maximum(*values: Value) -> Node:
    return _extreme("max", [normal(Poly.of(value)) for value in values])


def operands(op: str, node: Node) -> list[Node]:
    """The arguments of a chain of `op`, which is "min" or "max"."""
    found: list[Node] = []
    while node.op == op and len(found) < _MAX_CONJUNCTS:
        found.append(node.args[1])
        node = node.args[0]
    return [node, *found[::-1]]


def _extreme(op: str, args: Sequence[Node]) -> Node:
    def beats(a: Node, b: Node) -> bool:
        return at_most(a, b) if op == "min" else at_most(b, a)

    kept: list[Node] = []
    for option in (option for arg in args for option in operands(op, arg)):
        if not any(beats(other, option) for other in kept):
            kept = [other for other in kept if not beats(option, other)] + [option]
    result = kept[0]
    for option in kept[1:]:
        result = make(op, (result, option), INDEX)
    return result


def nonnegative(slack: Value) -> Node:
    """The condition `slack >= 0`, with variables on one side and sizes on the other."""
    slack = Poly.of(slack)
    if proves(slack):
        return TRUE
    if proves(-slack - 1):
        return FALSE
    factor = slack.content()
    slack = Poly.total((monomial, c // factor) for monomial, c in slack.terms.items())
    moving = Poly({m: c for m, c in slack.terms.items() if any(atom.free for atom in m)})
    moving = moving if moving.terms else slack - slack.offset
    fixed = slack - moving
    if moving.ordered_terms()[0][1] > 0:
        return make("le", ((-fixed).node(), moving.node()), "bool")
    return make("lt", ((-moving).node(), (fixed + 1).node()), "bool")


def in_range(value: Value, lo: Value, hi: Value) -> Node:
    value = Poly.of(value).node()
    return simplify(
        conjoin([apply("le", Poly.of(lo).node(), value), apply("lt", value, Poly.of(hi).node())])
    )


def _comparison(node: Node) -> Node:
    left, right = node.args
    if left.dtype != INDEX:
        return node
    slack = inequality(node)
    if slack is not None:
        normal_form = nonnegative(slack)
        # Moving terms across a comparison is sound only while neither side can overflow.
        safe = normal_form.op == "const" or max(map(abs, slack.range())) < 2**62
        return normal_form if safe else node
    difference = Poly.of(left) - right
    never = proves(difference - 1) or proves(-difference - 1)
    if never or difference.offset % (difference.content() or 1):
        return const(node.op == "ne", "bool")
    if proves(difference) and proves(-difference):
        return const(node.op == "eq", "bool")
    return node


def _negation(node: Node) -> Node:
    inner = node.args[0]
    if inner.op in ("lt", "le") and inner.args[0].dtype == INDEX:
        return _comparison(apply("le" if inner.op == "lt" else "lt", *inner.args[::-1]))
    if inner.op in ("eq", "ne"):
        return apply("ne" if inner.op == "eq" else "eq", *inner.args)
    if inner.op == "or":
        return simplify(conjoin(apply("not", arg) for arg in inner.args))
    return node


def _conjunction(node: Node) -> Node:
    """Drop the parts that others imply, and notice parts that exclude each other."""
    if node.args[0].cache.get("conjuncts", 0) >= _MAX_CONJUNCTS:
        node.cache["conjuncts"] = _MAX_CONJUNCTS
        return node
    parts = conjuncts(node)
    slacks = {part: slack for part in parts if (slack := inequality(part)) is not None}
    for part, slack in list(slacks.items()):
        others = [other for key, other in slacks.items() if key is not part]
        if any((slack + other).range()[1] < 0 for other in others):
            return FALSE
        if any((slack - other).range()[0] >= 0 for other in others):
            del slacks[part]
            parts.remove(part)
    result = conjoin(parts)
    result.cache["conjuncts"] = len(parts)
    return result


def assuming(condition: Node, roots: Sequence[Node]) -> list[Node]:
    """`roots` as they are where `condition` holds: the tests that it settles are gone."""
    given, facts = set(conjuncts(condition)), facts_of(condition)
    if not given:
        return list(roots)

    def settled(node: Node) -> Node | None:
        if node.op in ("var", "load", "reduce", "exact"):
            return node
        if node in given:
            return TRUE
        slack = inequality(node) if facts and node.dtype == "bool" else None
        if slack is None:
            return None
        return TRUE if proves(slack, facts) else FALSE if proves(-slack - 1, facts) else node

    return simplify_all(rewrite(roots, rebuild, settled))
