"""Formulas as users get them: an `int`, or a sympy expression. Only the second imports sympy.

Symbols carry no assumptions, so that `formula.subs("n", 10)` finds them. Remainders are written
with `floor`, because sympy's own `Mod` simplifies wrongly.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from lowering.cost.algebra.formula import Atom, Formula, by_rank, negation, normal
from te.index.domains import ASSUMED_SIZE

_MOST_TERMS_TO_FACTOR = 16

Figure = Any  # an int, or a sympy expression in the sizes


def figure(formula: Formula) -> Figure:
    return _expression(formula) if formula.constant is None else formula.constant


def greatest(formulas: Sequence[Formula]) -> Figure:
    figures = [figure(formula) for formula in formulas]
    if len(figures) == 1:
        return figures[0]
    import sympy

    return sympy.Max(*figures, evaluate=False)


def expanded(value: Figure) -> Figure:
    return value.expand() if hasattr(value, "free_symbols") else value


def typical(value: Figure) -> float:
    """The figure when every open size has a middling value."""
    sizes = dict.fromkeys(getattr(value, "free_symbols", ()), ASSUMED_SIZE)
    return float(value.xreplace(sizes) if sizes else value)


def ratio(top: Figure, bottom: Figure) -> Figure:
    """`top / bottom`. Nothing over nothing is 0."""
    if bottom == 0:
        return 0.0 if top == 0 else float("inf")
    return top / bottom


def is_at_most(small: Figure, large: Figure) -> bool | None:
    """Whether `small <= large` at every size, or None if that is not settled."""
    gap = large - small
    if not getattr(gap, "free_symbols", None):
        return bool(gap >= 0)
    import sympy

    # Shifting a size by 1 shows that n**2 - n is not negative; 0 is then a case of its own.
    cases = [gap]
    for symbol in sorted(gap.free_symbols, key=str):
        whole = sympy.Dummy(integer=True, nonnegative=True)
        cases = [case.subs(symbol, value) for case in cases for value in (0, whole + 1)]
        cases = list(dict.fromkeys(map(sympy.expand, cases)))
    if all(case.is_nonnegative for case in cases):
        return True
    return False if all(case.is_nonpositive for case in cases) else None


@lru_cache(maxsize=4096)
def _expression(formula: Formula) -> Figure:
    """In factors, if that is no longer."""
    import sympy

    plain = _expanded(formula)
    if not 1 < len(formula.terms) <= _MOST_TERMS_TO_FACTOR or len(formula.leading) < 2:
        return plain
    atoms = sorted({atom for monomial in formula.terms for atom in monomial}, key=by_rank)
    names = {atom: sympy.Symbol(f"x{number}") for number, atom in enumerate(atoms)}
    polynomial = sympy.Add(*(sympy.Mul(c, *map(names.get, m)) for m, c in formula.terms.items()))
    factors = sympy.factor(polynomial)
    if sympy.count_ops(factors) > sympy.count_ops(polynomial):
        return plain
    return factors.xreplace({name: _atom(atom) for atom, name in names.items()})


def _expanded(formula: Formula) -> Figure:
    import sympy

    return sympy.Add(*(sympy.Mul(c, *map(_atom, m)) for m, c in formula.terms.items()))


@lru_cache(maxsize=4096)
def _atom(atom: Atom) -> Figure:
    import sympy

    if atom.kind == "size":
        return sympy.Symbol(atom.name)
    if atom.kind == "floor":
        top, bottom = map(_expanded, atom.parts)
        if bottom.is_number:
            return sympy.floor(top / bottom, evaluate=False)
        # The divisor is never 0, even in the branch that is not taken.
        return sympy.floor(top * sympy.sign(bottom) / sympy.Max(1, abs(bottom), evaluate=False))
    slack, yes, no = atom.parts
    for extreme, gap in ((sympy.Max, yes - no), (sympy.Min, no - yes)):
        whole = all(isinstance(c, int) for c in gap.terms.values())
        if whole and (normal(gap) == slack or normal(-gap) == negation(slack)):
            return extreme(_expression(yes), _expression(no), evaluate=False)
    moving = Formula({m: c for m, c in slack.terms.items() if m and c > 0})
    condition = sympy.Ge(_expanded(moving), _expanded(moving - slack), evaluate=False)
    otherwise = _expression(no)
    rest = otherwise.args if isinstance(otherwise, sympy.Piecewise) else [(otherwise, True)]
    return sympy.Piecewise((_expression(yes), condition), *rest, evaluate=False)
