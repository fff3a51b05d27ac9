"""From integer and boolean expressions to formulas: exact ones, or bounds where data is read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from lowering.cost.algebra.formula import ONE, ZERO, Formula, choice, floor, maximum, minimum, size
from te.core import dtypes
from te.core.nodes import Node, analyse, walk
from te.index.ranges import may_wrap, value_range

_MOST_ATOMS = 200  # in one formula, past which only its range is kept
_MOST_TERMS = 64
_MOST_DEPTH = 40
_MOST_DEGREE = 32
_MOST_BITS = 256


class Interval(NamedTuple):
    """Bounds on a value, both included. None is no bound, and a truth value is 0 or 1."""

    lo: Formula | None = None
    hi: Formula | None = None

    @property
    def value(self) -> Formula | None:
        return self.lo if self.lo == self.hi else None

    def map(self, rising: Callable[[Formula], Formula]) -> Interval:
        if self.value is not None:
            return exactly(rising(self.value))
        return Interval(*(None if end is None else rising(end) for end in self))

    def join(self, other: Interval, rising: Callable[[Formula, Formula], Formula]) -> Interval:
        if self.value is not None and other.value is not None:
            return exactly(rising(self.value, other.value))
        pairs = zip(self, other, strict=True)
        return Interval(*(None if a is None or b is None else rising(a, b) for a, b in pairs))

    def negated(self) -> Interval:
        return Interval(self.hi, self.lo).map(Formula.__neg__)

    def minus(self, other: Interval) -> Interval:
        return self.join(other.negated(), Formula.__add__)


def exactly(value: Formula) -> Interval:
    return Interval(value, value)


class Intervals:
    """The intervals of expressions, given some sizes and a formula for some variables."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._known: dict[Node, Interval] = {}

    def bind(self, var: Node, value: Formula) -> None:
        self._known[var] = exactly(value)

    def __call__(self, root: Node) -> Interval:
        for node in walk([root], lambda node: node not in self._known and _is_transparent(node)):
            if node not in self._known:
                found = self._interval(node) if _is_transparent(node) else Interval()
                found = Interval(*(end if _is_small(end) else None for end in found))
                if node.dtype == "bool":
                    found = Interval(found.lo or ZERO, ONE if found.hi is None else found.hi)
                elif found.lo is None and node.dtype.startswith("uint"):
                    found = Interval(ZERO, found.hi)
                self._known[node] = found
        return self._known[root]

    def most(self, node: Node) -> Formula:
        """An upper bound, which as a last resort comes from the dtypes."""
        most = self(node).hi
        return Formula.of(value_range(node)[1]) if most is None else most

    def slacks(self, condition: Node) -> list[Formula]:
        """Formulas that are all >= 0 wherever `condition` holds, and if it is exact, only there."""
        if condition.op in ("lt", "le", "eq") and _is_transparent(condition):
            left, right = map(self, condition.args)
            least, most = right.minus(left).map(lambda gap: gap - int(condition.op == "lt"))
            below = [-least] if condition.op == "eq" and least is not None else []
            return below if most is None else [most, *below]
        return [self.most(condition) - 1]

    def _interval(self, node: Node) -> Interval:
        args = [self._known[arg] for arg in node.args]
        match node.op:
            case "const":
                return exactly(Formula.of(int(node.data)))
            case "size":
                known = self._sizes.get(node.data)
                return exactly(size(node.data) if known is None else Formula.of(known))
            case "var":
                return Interval(args[0].lo, args[1].map(lambda stop: stop - 1).hi)
            case "cast" | "stop_gradient" | "exact":
                return args[0]
            case "select":
                return _selected(*args)
        if node.dtype == "bool":
            return _truth(node.op, args[0], args[-1])
        if node.op == "mul" and min(value_range(arg)[0] for arg in node.args) >= 0:
            found = args[0].join(args[1], Formula.__mul__)
            return found if found.value is not None else Interval(ZERO, found.hi)
        return _arithmetic(node.op, args[0], args[-1])


def _is_transparent(node: Node) -> bool:
    """Whether ordinary integer arithmetic on the arguments gives the value."""
    if node.op in ("load", "reduce") or any(dtypes.is_float(n.dtype) for n in (node, *node.args)):
        return False
    # Ranges take a size to be the largest allowed, but a kernel whose indices wrap cannot run.
    return not may_wrap(node) or (node.dtype == dtypes.INDEX and _is_from_sizes(node))


def _is_from_sizes(node: Node) -> bool:
    def sources(part: Node) -> frozenset[str]:
        own = frozenset([part.op]) & {"size", "load"}
        return own.union(*(arg.cache["sources"] for arg in part.args))

    return bool(analyse(node, "sources", sources) == {"size"})


def _is_small(end: Formula | None) -> bool:
    return end is not None and (
        len(end.terms) <= _MOST_TERMS
        and len(end.all_atoms) <= _MOST_ATOMS
        and all(atom.depth <= _MOST_DEPTH for atom in end.all_atoms)
        and all(len(m) <= _MOST_DEGREE for m in end.terms)
        and all(c.numerator.bit_length() <= _MOST_BITS for c in end.terms.values())
    )


def _if(truth: Formula, yes: Formula, no: Formula) -> Formula:
    (monomial, c), *others = truth.terms.items() or [((), 0)]
    if c == 1 and not others and len(monomial) == 1 and monomial[0].kind == "choice":
        slack, first, second = monomial[0].parts
        if first.constant is not None and second.constant is not None:
            return choice(slack, yes if first else no, yes if second else no)
    return choice(truth - 1, yes, no)


def _selected(condition: Interval, yes: Interval, no: Interval) -> Interval:
    if (truth := condition.value) is not None:
        return yes.join(no, lambda a, b: _if(truth, a, b))
    return Interval(yes.join(no, minimum).lo, yes.join(no, maximum).hi)


def _truth(op: str, left: Interval, right: Interval) -> Interval:
    match op:
        case "not":
            return Interval(left.hi, left.lo).map(lambda truth: _if(truth, ZERO, ONE))
        case "and":
            return left.join(right, lambda a, b: _if(b, a, ZERO))
        case "or":
            return left.join(right, lambda a, b: _if(b, ONE, a))
        case "lt" | "le":
            gap = right.minus(left).map(lambda gap: choice(gap - int(op == "lt"), ONE, ZERO))
            return Interval(gap.lo or ZERO, ONE if gap.hi is None else gap.hi)
        case "eq":
            return _truth("and", _truth("le", left, right), _truth("le", right, left))
        case "ne" | "xor":
            return _truth("or", _truth("lt", left, right), _truth("lt", right, left))
    return Interval()


def _arithmetic(op: str, left: Interval, right: Interval) -> Interval:
    step = None if right.value is None else right.value.constant
    match op:
        case "add":
            return left.join(right, Formula.__add__)
        case "sub":
            return left.minus(right)
        case "neg":
            return left.negated()
        case "max":
            found = left.join(right, maximum)
            lows = [end.lo for end in (found, left, right) if end.lo is not None]
            return Interval(lows[0] if lows else None, found.hi)
        case "min":
            found = left.join(right, minimum)
            highs = [end.hi for end in (found, left, right) if end.hi is not None]
            return Interval(found.lo, highs[0] if highs else None)
        case "abs":
            found = left.join(left.negated(), maximum)
            return found if found.value is not None else Interval(ZERO, found.hi)
        case "shl" | "shr" if step is not None and 0 <= step < 63:
            power = exactly(Formula.of(2**step))
            return _arithmetic("mul" if op == "shl" else "floordiv", left, power)
        case "and" if step is not None and step >= 0 and step & (step + 1) == 0:
            return _arithmetic("mod", left, exactly(Formula.of(step + 1)))
        case "mul" | "floordiv" | "mod" if left.value is not None and right.value is not None:
            return exactly(_product_or_part(op, left.value, right.value))
        case "mul" if step is not None:
            return (left if step >= 0 else left.negated()).map(lambda end: end * abs(step))
        case "mul" if left.value is not None and left.value.constant is not None:
            return _arithmetic(op, right, left)
        case "floordiv" if step is not None and step > 0:
            return left.map(lambda end: floor(end, step))
        case "mod" if step is not None and step > 0:
            return Interval(ZERO, Formula.of(step - 1))
    return Interval()


def _product_or_part(op: str, left: Formula, right: Formula) -> Formula:
    if op != "mod":
        return left * right if op == "mul" else floor(left, right)
    remainder = left - floor(left, right) * right
    return choice(right - 1, remainder, choice(-right - 1, remainder, ZERO))
