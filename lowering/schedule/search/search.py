"""Find a nest's cheapest plan under the model, with no tuning run.

For each choice of vector loops, tiles are ranked by instructions alone. The best few then improve
one step at a time, by moving a loop, packing a tensor or resizing the tile, with caches counted.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial

from lowering.schedule.search.features import Loops, NestFeatures
from lowering.schedule.search.issue_model import Candidate, Model
from lowering.schedule.search.plan import NestPlan, Pattern
from lowering.schedule.utils.trip_counts import MAX_SHORT_STEPS
from lowering.target import LINE_BYTES, Target
from te.core.nodes import reads_data

_UNROLL_FACTORS = (1, 2, 3, 4, 6, 8, 12)
_MAX_TILE_REGISTERS = 30
_MAX_SHORT_COPIES = 12
_MAX_VECTOR_LOOPS = 8
_MAX_TILED_LOOPS = 5
_STARTING_PLANS, _RANKED_TILES, _IMPROVED_PLANS = 4, 12, 2
_MAX_ROUNDS = 6
_MIN_READS_FOR_PACKING = 48
_MAX_TOGGLED_TENSORS = 24  # more are packed all or none: weighing each takes quadratic time
_GAIN_RATIO = 0.98  # a change must bring the cost below this, so that ties keep the simpler plan
_CLEAR_GAIN_RATIO = 0.94
_MIN_SEARCHED_CYCLES = 30_000  # below which the first reasonable plan will do
_MIN_SEARCHED_FRACTION = 0.02  # the same, of the loop that the nest is in
_FRACTION_PER_INSTRUCTION = 5e-6  # of that loop's time, which an instruction of code must save


def lanes_for(features: NestFeatures, target: Target) -> int:
    """As many as fill a register with the elements that most of the work is on."""
    weights = dict.fromkeys((4, 8), 0.0)
    for group, amount in features.arithmetic.items():
        weights[group.item] += amount * features.points(group.free) * (group.kind == "value")
    for access in features.accesses:
        if not access.is_indirect:
            weights[max(access.item, 4)] += features.points(access.free) * len(access.indices)
    return target.vector_bytes // (8 if weights[8] > 3 * weights[4] else 4)


class Search:
    """The nest has `runs`, within a loop that takes about `total_cycles` with all its nests.

    `packing` is as for the model.
    """

    def __init__(
        self,
        features: NestFeatures,
        packing: Mapping[Pattern, float],
        runs: float,
        total_cycles: float,
        target: Target,
    ) -> None:
        self._features, self._packing, self._runs = features, packing, runs
        is_thrifty = target.min_vector_instructions > 0
        code_cycles = total_cycles * _FRACTION_PER_INSTRUCTION / runs * is_thrifty
        self._least = max(_MIN_SEARCHED_CYCLES, total_cycles * _MIN_SEARCHED_FRACTION) * is_thrifty
        self.model = Model(features, lanes_for(features, target), packing, target, code_cycles)
        self._trunk = features.scopes[0].loops
        self._deepest = max(range(len(features.scopes)), key=features.weight)

        self._short_loops = self._find_short_loops()

    def _find_short_loops(self) -> Loops:
        """The shared loops over the fields of a record, as many as a tile may hold whole."""
        features, short = self._features, list[int]()
        for loop in reversed(self._trunk):
            is_short = features.fixed[loop] and 1 < features.steps[loop] <= MAX_SHORT_STEPS
            is_field = any(a.slopes and a.slopes[-1].get(loop) == 1 for a in features.accesses)
            fits = features.points(frozenset((*short, loop))) <= _MAX_SHORT_COPIES
            if is_short and is_field and fits and self._factors(loop, frozenset()) != [1]:
                short.append(loop)
        return frozenset(short)

    def _contiguity(self, loop: int) -> int:
        return sum(len(a.indices) for a in self._features.accesses if a.stride(loop) in (1, -1))

    def _vector_candidates(self) -> list[Loops]:
        """No loop, or one loop together with others that lie neither inside nor around it."""
        features = self._features
        barred = features.sequential | features.uneven
        loops = [k for k, steps in enumerate(features.steps) if steps > 1 and k not in barred]
        loops.sort(key=lambda k: (2 * features.steps[k] < self.model.lanes, -self._contiguity(k)))
        candidates, reaches = [], [scope.anchor.union(scope.loops) for scope in features.scopes]
        for loop in loops[:_MAX_VECTOR_LOOPS]:
            chosen = {loop}
            for other in loops:
                if not any(other in reach and chosen & reach for reach in reaches):
                    chosen.add(other)
            candidates.append(frozenset(chosen))
        return [*dict.fromkeys(candidates), frozenset()]

    def _is_valid(self, order: tuple[int, ...]) -> bool:
        features = self._features
        nested = all(
            order.index(outer) < order.index(inner) for outer, _, inner in features.clipping
        )
        sequential = [loop for loop in order if loop in features.sequential]
        return nested and sequential == sorted(sequential)

    def _can_pack(self, pattern: Pattern, vector: Loops) -> bool:
        """A vector must move along one dimension, one element at a time.

        Where it is contiguous already, only a much reused operand repays the copy.
        """
        features = self._features
        accesses = [access for access in features.accesses if access.pattern == pattern]
        moves = ([s[loop] for s in a.slopes for loop in vector if loop in s] for a in accesses)
        first = accesses[0]
        strided = any(first.stride(loop) not in (0, 1) for loop in vector)
        reuse = features.points(features.paths[first.scope]) / self._packing[pattern]
        pays = strided or (first.combine is None and reuse >= _MIN_READS_FOR_PACKING)
        return pays and all(slopes in ([], [1]) for slopes in moves)

    def _toggles(self, candidate: Candidate) -> Iterator[Callable[[Candidate], Candidate]]:
        """Ways to switch the packing of one tensor, or the peeling of one loop's borders."""
        few = len(self._packing) <= _MAX_TOGGLED_TENSORS
        for pattern in self._packing if few else ():
            if self._can_pack(pattern, candidate.vector):
                yield partial(Candidate.switching_packing, pattern=pattern)
        for loop in self._features.interiors:
            yield partial(Candidate.switching_peeling, loop=loop)

    def _toggled(self, candidate: Candidate) -> Candidate:
        for toggle in self._toggles(candidate):
            if self.model.cycles(toggle(candidate)) < _GAIN_RATIO * self.model.cycles(candidate):
                candidate = toggle(candidate)
        return candidate

    def _start(self, vector: Loops) -> Candidate:
        """The vector loop goes innermost, and so does the longest loop of a reduction."""
        steps = self._features.steps
        inner = [loop for loop in range(len(steps)) if loop not in self._trunk]
        shared_loops = sorted(self._trunk, key=lambda loop: loop in vector)
        by_length = sorted(inner, key=lambda loop: (loop in vector, steps[loop]))
        orders = [(*shared_loops, *by_length), (*shared_loops, *inner)]
        order = next(filter(self._is_valid, orders), (*self._trunk, *inner))
        bare = Candidate(order, vector, (1,) * len(steps))
        if vector and (short := self._short_loops - vector):
            whole = tuple(n if loop in short else 1 for loop, n in enumerate(steps))
            bare = min(bare, bare._replace(unroll=whole), key=self.model.cycles)
        strided = [
            a.pattern
            for a in self._features.accesses
            if any(a.stride(k) not in (0, 1) for k in vector)
        ]
        packable = frozenset(p for p in strided if p in self._packing and self._can_pack(p, vector))
        return self._toggled(min(bare, bare._replace(packed=packable), key=self.model.cycles))

    def _factors(self, loop: int, vector: Loops) -> list[int]:
        features, lanes = self._features, self.model.lanes
        if (
            loop in features.sequential
            or loop in features.uneven
            or any(map(reads_data, features.axes[loop].args))
        ):
            return [1]
        steps = -(-features.steps[loop] // lanes) if loop in vector else features.steps[loop]
        even = [
            n for n in range(2, lanes + 1) if -steps % n <= (steps < 3 * n) and features.fixed[loop]
        ]
        square = [lanes] if vector and loop not in vector and 2 * steps > lanes else []
        return sorted(
            {*(n for n in _UNROLL_FACTORS if n <= steps), *(n for n in even if n <= steps), *square}
        )

    def _tiled_loops(self, vector: Loops) -> list[int]:
        """Those along which a tile shares something, has independent totals, loses its masks, or
        writes whole cache lines."""
        features, shared_loops = self._features, self._trunk
        accesses = [a for a in features.accesses if a.scope == self._deepest] or features.accesses
        strided = [a for a in accesses if any(a.stride(loop) not in (0, 1) for loop in vector)]
        masked = {
            loop for group in features.arithmetic if group.kind == "mask" for loop in group.free
        }

        def gains(loop: int) -> bool:
            shares = any(loop not in access.free for access in accesses)
            if loop in vector:
                return shares or bool(features.totals) or loop in masked
            fills_lines = bool(vector) and any(
                a.combine and 0 < (a.stride(loop) or 0) * a.item < LINE_BYTES for a in accesses
            )
            is_across = any(a.stride(loop) == 1 for a in strided)
            return loop in shared_loops and (shares or is_across or fills_lines)

        loops = list(filter(gains, sorted(features.paths[self._deepest], reverse=True)))
        if features.totals and set(loops).intersection(shared_loops) <= vector:
            loops += [loop for loop in shared_loops if loop not in vector][-1:]
        return loops[:_MAX_TILED_LOOPS]

    def _tilings(self, candidate: Candidate) -> Iterator[Candidate]:
        loops = self._tiled_loops(candidate.vector)
        for pair in itertools.combinations(loops, min(len(loops), 2)):
            for factors in itertools.product(*(self._factors(k, candidate.vector) for k in pair)):
                unroll = list(candidate.unroll)
                for loop, factor in zip(pair, factors, strict=True):
                    unroll[loop] = factor
                if math.prod(unroll) <= _MAX_TILE_REGISTERS:
                    yield candidate._replace(unroll=tuple(unroll))

    def _neighbours(self, candidate: Candidate) -> Iterator[Candidate]:
        order = candidate.order
        for start, end in ((0, len(self._trunk)), (len(self._trunk), len(order))):
            for source, goal in itertools.permutations(range(start, end), 2):
                moved = list(order)
                moved.insert(goal, moved.pop(source))
                if goal != source - 1 and self._is_valid(tuple(moved)):
                    yield candidate._replace(order=tuple(moved))
        yield from (toggle(candidate) for toggle in self._toggles(candidate))
        for loop in self._tiled_loops(candidate.vector):
            for factor in self._factors(loop, candidate.vector):
                unroll = (*candidate.unroll[:loop], factor, *candidate.unroll[loop + 1 :])
                if math.prod(unroll) <= _MAX_TILE_REGISTERS:
                    yield candidate._replace(unroll=unroll)

    def _improved(self, candidate: Candidate) -> Candidate:
        for _ in range(_MAX_ROUNDS):
            better = min(self._neighbours(candidate), key=self.model.cycles, default=candidate)
            if self.model.cycles(better) > _GAIN_RATIO * self.model.cycles(candidate):
                break
            candidate = better
        return candidate

    @cached_property
    def _starts(self) -> list[Candidate]:
        return sorted(map(self._start, self._vector_candidates()), key=self.model.issue)

    def rough_cycles(self) -> float:
        """Those of all its runs, before any tile is chosen."""
        return min(map(self.model.untiled_cycles, self._starts)) * self._runs

    def _best(self) -> Candidate:
        model, starts = self.model, self._starts
        plain = min(starts, key=model.cycles)
        if model.cycles(plain) * self._runs < self._least:
            return plain
        tiled = []
        for start in dict.fromkeys([plain, *starts[:_STARTING_PLANS]]):
            if model.issue(start) < 4 * model.cycles(plain):
                ranked = sorted(dict.fromkeys(self._tilings(start)), key=model.issue)
                few = [*ranked[:2], *sorted(ranked[:_RANKED_TILES], key=model.cycles)[:2]]
                tiled.append(min(map(self._toggled, dict.fromkeys(few)), key=model.cycles))
        tiled.sort(key=lambda candidate: model.issue(candidate) + model.cycles(candidate) / 2)
        best = min(map(self._improved, tiled[:_IMPROVED_PLANS]), key=model.cycles, default=plain)
        return self._retiled(best) if best.packed else best

    def _retiled(self, candidate: Candidate) -> Candidate:
        """A better tile may fit the cache only in another order, which no single step reaches."""
        model, depth = self.model, len(self._trunk)
        shared_loops = sorted(
            candidate.order[:depth], key=lambda loop: loop not in candidate.vector
        )
        order = (*shared_loops, *candidate.order[depth:])
        if order == candidate.order or not self._is_valid(order):
            return candidate
        start = candidate._replace(order=order, unroll=(1,) * len(order))
        tiles = sorted(dict.fromkeys(self._tilings(start)), key=model.issue)[:2]
        other = min(tiles, key=model.cycles, default=candidate)
        return (
            other
            if model.cycles(other) < _CLEAR_GAIN_RATIO * model.cycles(candidate)
            else candidate
        )

    def best_plan(self) -> NestPlan:
        features, candidate = self._features, self._best()
        labels, widths = [axis.data for axis in features.axes], self.model.widths(candidate)
        return NestPlan(
            tuple(labels[loop] for loop in candidate.order),
            self.model.lanes,
            frozenset(labels[loop] for loop in candidate.vector),
            {label: n for label, n in zip(labels, candidate.unroll, strict=True) if n > 1},
            tuple(pattern for pattern in self._packing if pattern in candidate.packed),
            {
                labels[k]: features.interiors[k]
                for k in candidate.peeled
                if features.interiors[k].tiles(widths[k])
            },
        )
