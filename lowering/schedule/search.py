"""Find a nest's cheapest plan under the model, with no tuning run.

For each choice of vector loops, tiles are ranked by instructions alone. The best few then improve
one step at a time, by moving a loop, packing a tensor or resizing the tile, with caches counted.
"""

import itertools
import math
from collections.abc import Iterator, Mapping

from lowering.schedule.cycles import Choice, Model
from lowering.schedule.plan import Pattern, Plan
from lowering.schedule.sketch import Loops, Sketch
from lowering.target import Target

_FACTORS = (1, 2, 3, 4, 6, 8, 12)
_LARGEST_TILE = 30
_MOST_VECTOR_CHOICES = 8
_MOST_TILED_LOOPS = 5
_FINALISTS = 3
_MOST_ROUNDS = 8
_GAIN = 0.985  # a change must bring the cost below this share, so that ties keep the simpler plan
_QUICK = 20_000  # cycles, below which the first reasonable plan will do


def lanes_for(sketch: Sketch, target: Target) -> int:
    """As many as fill a register with the elements that most of the work is on."""
    weights = dict.fromkeys((4, 8), 0.0)
    for group, amount in sketch.arithmetic.items():
        weights[group.item] += amount * sketch.points(group.scope) * (group.kind == "value")
    for access in sketch.accesses:
        count = math.prod(sketch.steps[loop] for loop in access.free)
        weights[max(access.item, 4)] += count * len(access.indices)
    return target.vector_bytes // (8 if weights[8] > 3 * weights[4] else 4)


class _Search:
    def __init__(self, sketch: Sketch, packing: Mapping[Pattern, float], target: Target) -> None:
        self.sketch, self.packing = sketch, packing
        self.model = Model(sketch, lanes_for(sketch, target), packing, target)
        self.trunk = sketch.scopes[0].loops
        self.deepest = max(range(len(sketch.scopes)), key=sketch.points)

    def vector_choices(self) -> list[Loops]:
        sketch = self.sketch
        barred = sketch.rigid | sketch.uneven
        loops = [k for k, steps in enumerate(sketch.steps) if steps > 1 and k not in barred]
        loops.sort(key=lambda k: -self._contiguity(k))
        choices = [frozenset[int]()]
        for loop in loops[:_MOST_VECTOR_CHOICES]:
            chosen = {loop}
            for other in loops:
                paths = (sketch.path(scope) for scope in range(len(sketch.scopes)))
                apart = not any(other in path and chosen & path for path in paths)
                if apart and self._contiguity(other):
                    chosen.add(other)
            choices.append(frozenset(chosen))
        return list(dict.fromkeys(choices))

    def _contiguity(self, loop: int) -> int:
        return sum(len(a.indices) for a in self.sketch.accesses if a.stride(loop) in (1, -1))

    def is_valid(self, order: tuple[int, ...]) -> bool:
        sketch = self.sketch
        nested = all(order.index(outer) < order.index(inner) for outer, _, inner in sketch.clipping)
        rigid = [loop for loop in order if loop in sketch.rigid]
        return nested and rigid == sorted(rigid)

    def first_orders(self, vector: Loops) -> list[tuple[int, ...]]:
        """As written, and with the vector loop and the longest reduction loop innermost."""
        steps = self.sketch.steps
        inner = [loop for loop in range(len(steps)) if loop not in self.trunk]
        trunk = sorted(self.trunk, key=lambda loop: loop in vector)
        by_length = sorted(inner, key=lambda loop: (loop in vector, steps[loop]))
        orders = [(*trunk, *by_length), (*trunk, *inner), (*self.trunk, *inner)]
        return [order for order in orders if self.is_valid(order)] or [orders[-1]]

    def can_pack(self, pattern: Pattern, vector: Loops) -> bool:
        """The vector loop must move along one dimension, one element at a time."""
        for access in (a for a in self.sketch.accesses if a.pattern == pattern):
            slopes = [s[loop] for s in access.slopes for loop in vector if loop in s]
            if slopes not in ([], [1]):
                return False
        return True

    def first_choice(self, vector: Loops) -> Choice:
        ones = (1,) * len(self.sketch.steps)
        choice = Choice(self.first_orders(vector)[0], vector, ones, frozenset())
        strided = {
            access.pattern: None
            for access in self.sketch.accesses
            if any(access.stride(loop) not in (0, 1) for loop in vector)
        }
        for pattern in strided:
            if pattern in self.packing and self.can_pack(pattern, vector):
                packed = choice._replace(packed=choice.packed | {pattern})
                choice = min(choice, packed, key=self.model.cycles)
        return choice

    def factors(self, loop: int, vector: Loops) -> list[int]:
        lanes, steps = self.model.lanes, self.sketch.steps[loop]
        steps = -(-steps // lanes) if loop in vector else steps
        if loop in self.sketch.rigid or loop in self.sketch.uneven:
            return [1]
        even = [n for n in range(2, lanes + 1) if steps % n == 0 and self.sketch.fixed[loop]]
        whole = [lanes] if vector and loop not in vector and 2 * steps > lanes else []
        return sorted({*(n for n in _FACTORS if n <= steps), *even, *whole})

    def tiled_loops(self, vector: Loops) -> list[int]:
        """Those along which a tile shares something, or has independent totals."""
        sketch, path = self.sketch, self.sketch.path(self.deepest)
        accesses = [a for a in sketch.accesses if a.scope == self.deepest] or sketch.accesses
        transposed = [a for a in accesses if any(a.stride(loop) not in (0, 1) for loop in vector)]
        loops = [
            loop
            for loop in sorted(path, reverse=True)
            if loop in vector
            or (loop in self.trunk and any(loop not in access.free for access in accesses))
            or (
                loop in self.trunk
                and (sketch.totals or any(a.stride(loop) == 1 for a in transposed))
            )
        ]
        return loops[:_MOST_TILED_LOOPS]

    def tilings(self, choice: Choice) -> Iterator[Choice]:
        loops = self.tiled_loops(choice.vector)
        for pair in itertools.combinations(loops, min(len(loops), 2)):
            for factors in itertools.product(*(self.factors(k, choice.vector) for k in pair)):
                if math.prod(factors) <= _LARGEST_TILE:
                    unroll = list(choice.unroll)
                    for loop, factor in zip(pair, factors, strict=True):
                        unroll[loop] = factor
                    yield choice._replace(unroll=tuple(unroll))

    def neighbours(self, choice: Choice) -> Iterator[Choice]:
        order = choice.order
        for start, end in ((0, len(self.trunk)), (len(self.trunk), len(order))):
            for source, goal in itertools.permutations(range(start, end), 2):
                moved = list(order)
                moved.insert(goal, moved.pop(source))
                if goal != source - 1 and self.is_valid(tuple(moved)):
                    yield choice._replace(order=tuple(moved))
        for pattern in self.packing:
            if self.can_pack(pattern, choice.vector):
                yield choice._replace(packed=choice.packed ^ {pattern})
        for loop in self.tiled_loops(choice.vector):
            for factor in self.factors(loop, choice.vector):
                unroll = (*choice.unroll[:loop], factor, *choice.unroll[loop + 1 :])
                if unroll != choice.unroll and math.prod(unroll) <= _LARGEST_TILE:
                    yield choice._replace(unroll=unroll)

    def improved(self, choice: Choice) -> Choice:
        cost = self.model.cycles(choice)
        for _ in range(_MOST_ROUNDS):
            options = [(self.model.cycles(other), other) for other in self.neighbours(choice)]
            lower, better = min(options, key=lambda option: option[0], default=(cost, choice))
            if lower > _GAIN * cost:
                break
            cost, choice = lower, better
        return choice

    def best(self, runs: float) -> Choice:
        model = self.model
        starts = sorted(map(self.first_choice, self.vector_choices()), key=model.issue)
        if min(map(model.cycles, starts)) * runs < _QUICK * bool(model.target.least_vector_work):
            return min(starts, key=model.cycles)
        tiled = []
        for start in starts[: _FINALISTS + 2]:
            ranked = sorted(dict.fromkeys(self.tilings(start)), key=model.issue)
            tiled.append(min(ranked[:4], key=model.cycles))
        tiled.sort(key=lambda choice: model.issue(choice) + model.traffic(choice) / 4)
        close = [c for c in tiled[:_FINALISTS] if model.issue(c) < model.cycles(tiled[0])]
        return min(map(self.improved, close or tiled[:1]), key=model.cycles)


def best_plan(
    sketch: Sketch, packing: Mapping[Pattern, float], runs: float, target: Target
) -> Plan:
    """`runs` is how often the nest runs, and `packing` is as for the model."""
    search = _Search(sketch, packing, target)
    order, vector, unroll, packed = search.best(runs)
    labels = [axis.data for axis in sketch.axes]
    return Plan(
        tuple(labels[loop] for loop in order),
        search.model.lanes,
        frozenset(labels[loop] for loop in vector),
        {label: factor for label, factor in zip(labels, unroll, strict=True) if factor > 1},
        tuple(pattern for pattern in packing if pattern in packed),
    )
