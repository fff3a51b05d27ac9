"""Prove that an integer expression is never negative. The answer is "proved" or "unknown".

The innermost atom is replaced by its worst case until a number is left:

    N*M - 1 - (N*i + j)  ->  N*M - N*i - N  ->  0        for i < M, j < N

A variable is taken to lie within its bounds, so these are taken to be non-empty.
"""

from collections.abc import Iterable, Iterator, Sequence

from te.core import dtypes
from te.core.nodes import Node, in_order
from te.core.primitives import conjuncts
from te.index.polynomial import Poly, atom_order
from te.index.ranges import value_range

_MAX_PROOF_STEPS = 120

Facts = tuple[Poly, ...]  # each is known to be >= 0
Value = Node | Poly | int


def proves(goal: Value, facts: Sequence[Poly] = ()) -> bool:
    """Whether `goal >= 0` follows from the variables' bounds and `facts`."""
    goal, facts = Poly.of(goal), tuple(facts)
    least, most = goal.range()
    if least >= 0 or (most < 0 and not facts) or not any(goal.terms):
        return least >= 0
    # Answers are kept on the innermost atom, and go when it does. A size outlives its programs.
    atoms = [atom for poly in (goal, *facts) for monomial in poly.terms for atom in monomial]
    holder = max(atoms, key=atom_order)
    answers: dict[Facts, bool] = holder.cache.setdefault("proofs", {}) if holder.free else {}
    answer = answers.get(key := (goal, *facts))
    if answer is None:
        answer = answers[key] = _Search().holds(goal, facts)
    return answer


def at_most(small: Value, large: Value, facts: Sequence[Poly] = ()) -> bool:
    return proves(Poly.of(large) - small, facts)


def below(small: Value, large: Value, facts: Sequence[Poly] = ()) -> bool:
    return proves(Poly.of(large) - small - 1, facts)


def within(value: Value, extent: Value, facts: Sequence[Poly] = ()) -> bool:
    known = (*facts, *nonempty(Poly.of(value).free))
    return proves(value, known) and below(value, extent, known)


def nonempty(variables: Iterable[Node]) -> list[Poly]:
    """What is known wherever these variables have a value."""
    return [fact for var in in_order(variables) for fact in _nonempty(var)]


def _nonempty(var: Node) -> list[Poly]:
    facts: list[Poly] | None = var.cache.get("nonempty")
    if facts is not None:
        return facts
    facts, length = [], Poly.of(var.args[1]) - var.args[0]
    if length.constant is None:
        facts.append(length - 1)
        (monomial, coefficient), *others = length.terms.items()
        if not others and coefficient > 0 and all(value_range(a)[0] >= 0 for a in monomial):
            facts += [Poly.of(atom) - 1 for atom in monomial if Poly.of(atom) != length]
    var.cache["nonempty"] = facts
    return facts


def inequality(condition: Node) -> Poly | None:
    """The polynomial that is >= 0 exactly where `condition` holds, if there is one."""
    negated = condition.op == "not"
    if negated:
        condition = condition.args[0]
    if condition.op not in ("lt", "le") or condition.args[0].dtype != dtypes.INDEX:
        return None
    slack = Poly.of(condition.args[1]) - condition.args[0] - int(condition.op == "lt")
    return -slack - 1 if negated else slack


def facts_of(condition: Node) -> list[Poly]:
    facts = []
    for part in conjuncts(condition):
        if (slack := inequality(part)) is not None:
            facts.append(slack)
        elif part.op == "eq" and part.args[0].dtype == dtypes.INDEX:
            difference = Poly.of(part.args[0]) - part.args[1]
            facts += [difference, -difference]
    return facts


class _Search:
    def __init__(self) -> None:
        self.steps = 0

    def holds(self, goal: Poly, facts: Facts) -> bool:
        least, most = goal.range()
        self.steps += 1
        if least >= 0 or (most < 0 and not facts) or not any(goal.terms):
            return least >= 0
        if self.steps > _MAX_PROOF_STEPS:
            return False
        if any((goal - fact).range()[0] >= 0 for fact in facts):
            return True
        atom = goal.atoms()[-1]
        slope, rest = goal.split(atom)
        rising = self.holds(slope, facts)
        if not rising and not self.holds(-slope, facts):
            return False
        return any(
            all(self.holds(*subgoal) for subgoal in subgoals)
            for subgoals in self._reductions(goal, atom, slope, rest, rising, facts)
        )

    def _reductions(
        self, goal: Poly, atom: Node, slope: Poly, rest: Poly, rising: bool, facts: Facts
    ) -> Iterator[list[tuple[Poly, Facts]]]:
        """Lists of simpler goals, any one of which is enough."""

        def at(value: Value, extra: Sequence[Poly] = ()) -> tuple[Poly, Facts]:
            return slope * value + rest, (*facts, *(f for f in extra if f not in facts))

        for position, fact in enumerate(facts):
            step, others = fact.split(atom)[0].constant, facts[:position] + facts[position + 1 :]
            if step and (step > 0) == rising:
                # |step| * goal > -|step| is enough, as the goal is an integer.
                scaled = goal * abs(step) - fact * (slope if rising else -slope)
                yield [(scaled + (abs(step) - 1), others)]
        plain = atom.dtype == dtypes.INDEX
        if atom.op == "var":
            yield [at(atom.args[0] if rising else Poly.of(atom.args[1]) - 1, _nonempty(atom))]
            return
        if plain and atom.op in ("min", "max"):
            cases = [at(arg) for arg in atom.args]
            yield from [cases] if (atom.op == "min") == rising else ([case] for case in cases)
            return
        if plain and atom.op == "select":
            condition, taken, other = atom.args
            slack = inequality(condition)
            yield [at(taken, facts_of(condition)), at(other, [-slack - 1] if slack else [])]
            return
        if plain and atom.op == "abs" and value_range(atom)[0] >= 0 and not rising:
            yield [at(atom.args[0]), at(-Poly.of(atom.args[0]))]
        if plain and atom.op in ("floordiv", "mod"):
            top, bottom = map(Poly.of, atom.args)
            known = (*facts, *nonempty(atom.free))
            if self.holds(bottom - 1, known):
                if atom.op == "mod":
                    yield [at(0 if rising else bottom - 1, known)]
                else:
                    worst = top - bottom + 1 if rising else top
                    yield [(slope * worst + rest * bottom + bottom - 1, known)]
                    if rising:
                        yield [(top, known), at(0)]
        yield [at(value_range(atom)[0 if rising else 1])]
