"""Make a formula in the sizes readable, by keeping only the cases that differ.

n*(n + 1)/2 if n >= 1 else 0    ->    n*(n + 1)/2
3*n - 6 if n >= 3 else 0        ->    3*max(n - 2, 0)
"""

from lowering.cost.algebra.constraints import Budget, TooHard, is_feasible, tightest
from lowering.cost.algebra.formula import (
    ZERO,
    Formula,
    by_rank,
    choice,
    decision,
    maximum,
    negation,
    substitution,
)

_MOST_STEPS = 300
_ATOMS_IN_A_STEP = 8
_MOST_CHOICES = 100
_MOST_COMPARED_VALUES = 4  # values of a slack at which two cases are compared one by one

Facts = tuple[Formula, ...]


def merge_cases(formula: Formula, facts: Facts = ()) -> Formula:
    """A formula that is equal where `facts` hold, with as few choices as were found."""
    if sum(atom.kind == "choice" for atom in formula.all_atoms) > _MOST_CHOICES:
        return formula
    try:
        return _with_maxima(_decided(formula, facts, Budget(_MOST_STEPS)))
    except TooHard:
        return formula


def _decided(formula: Formula, facts: Facts, budget: Budget) -> Formula:
    """A tree of choices that equals `formula` where `facts` hold."""
    choices = sorted((atom for atom in formula.all_atoms if atom.kind == "choice"), key=by_rank)
    if not choices:
        return _of_least_degree(formula, facts)
    budget.spend(1 + len(formula.all_atoms) // _ATOMS_IN_A_STEP)
    plain = [atom.parts[0] for atom in choices if atom.parts[0].all_atoms.isdisjoint(choices)]
    slack = min(plain, key=_precedence)
    branches = [
        _decided(decision(choices, slack, holds)(formula), (*facts, condition), budget)
        for holds, condition in ((True, slack), (False, negation(slack)))
        if is_feasible((*facts, condition))
    ]
    if len(branches) < 2:
        return branches[0] if branches else ZERO
    return _joined(slack, branches[0], branches[1], facts, budget)


def _of_least_degree(formula: Formula, facts: Facts) -> Formula:
    """Where a size can only be 0 or 1, its square is itself; and likewise for other pairs."""
    limits = tightest(facts) or []
    for atom in sorted((atom for atom in formula.all_atoms if atom.kind == "size"), key=by_rank):
        value = Formula.of(atom)
        least = max([0, *(-s.offset for s in limits if s - s.offset == value)])
        most = min((s.offset for s in limits if s.offset - s == value), default=None)
        if most == least:
            formula = substitution({atom: Formula.of(least)})(formula)
        elif most == least + 1:
            formula = formula.divide((value - least) * (value - least - 1))[1]
    return formula


def _precedence(slack: Formula) -> tuple[int, int, int]:
    """The highest threshold goes first, so that the case of large sizes comes first and whole."""
    return max(atom.depth for atom in slack.all_atoms), -len(slack.all_atoms), slack.offset


def _joined(slack: Formula, yes: Formula, no: Formula, facts: Facts, budget: Budget) -> Formula:
    if yes == no:
        return yes
    reach = _agreement(negation(slack), yes - no, facts, budget)
    if reach is None:
        return yes
    if _agreement(slack, yes - no, facts, budget) is None:
        return no
    if reach:
        slack += reach
        no = _decided(no, (*facts, negation(slack)), budget)
    return choice(slack, yes, no)


def _agreement(slack: Formula, difference: Formula, facts: Facts, budget: Budget) -> int | None:
    """For how many values of `slack`, from 0 up, `difference` is 0. None is for all of them."""
    for value in range(_MOST_COMPARED_VALUES):
        if not is_feasible((*facts, slack - value)):
            return None
        if not _vanishes(difference, slack - value, facts, budget):
            return value
    return _MOST_COMPARED_VALUES


def _vanishes(formula: Formula, zero: Formula, facts: Facts, budget: Budget) -> bool:
    """Whether `formula` is shown to be 0 wherever `zero` is."""
    facts = (*facts, zero, -zero)
    if not is_feasible(facts):
        return True
    for atom in sorted(zero.all_atoms, key=by_rank):
        value = Formula.of(atom) - zero * zero.slope(atom)
        if atom.kind == "size" and atom not in value.all_atoms:
            put = substitution({atom: value})
            return not _decided(put(formula), (*map(put, facts), value), budget)
    return not _decided(formula, facts, budget).divide(zero)[1]


def _with_maxima(formula: Formula) -> Formula:
    """A tree of choices, with `q * x if x >= 0 else 0` written as `q * max(x, 0)`."""
    choices = [atom for atom in formula.all_atoms if atom.kind == "choice"]
    if not choices:
        return formula
    slack, yes, no = max(choices, key=by_rank).parts
    if not no:
        for factor in (slack, slack + 1):
            quotient, rest = yes.divide(factor)
            if not rest:
                return quotient * maximum(factor, ZERO)
    return choice(slack, _with_maxima(yes), _with_maxima(no))
