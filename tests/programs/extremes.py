"""Constructs that are right only if rounding is consistent and discarded elements go nowhere.

Each gives a value that does not depend on how its large, NaN or infinite parts round, so the
interpreter stays the oracle.
"""

import numpy as np

import te
from te import ops
from tests.programs.indices import Source, shape_of
from tests.programs.stages import Stages
from tests.programs.values import Value


class Extremes(Stages):
    def stage(self, scope=()):
        if self.chance(0.5):
            return super().stage(scope)
        source = self.pick(self.against_own_extreme, self.discarded_rows)(list(scope))
        self.sources.append(source)
        return [source.tensor]

    def value(self, scope, depth):
        if depth > 0 and self.chance(0.2):
            return self.pick(self.against_own_reduction, self.discarded_elements)(scope, depth - 1)
        return super().value(scope, depth)

    def magnitude(self):
        return self.pick(1, 300) if self.dtype == "float16" else self.pick(1, 1e4, 1e9)

    def against_own_reduction(self, scope, depth):
        """A subexpression has a winner, and is never below its minimum."""
        k = self.axis(scope)
        inner, axis = [*scope, k], k.expr
        s = self.value(inner, depth).expr * self.read_input(inner).expr
        s = (s * self.magnitude() + self.read_input(inner).expr).astype(self.dtype)
        sound = self.pick(
            lambda: te.sum(s == te.max(s, axis=axis), axis=axis) > 0,
            lambda: te.min(s - te.min(s, axis=axis), axis=axis) == 0,
            lambda: te.sum(te.exp(s - te.max(s, axis=axis)), axis=axis) >= 1,
        )()
        read = self.read(scope)
        return Value(te.if_then_else(sound, read.expr, 2), read.size)

    def against_own_extreme(self, scope):
        """The same for a tensor, which may be stored, inlined or tiled."""
        made = self.pick(self.contraction, self.pointwise, self.normalise)(scope)[-1]
        s, axis = made.tensor * self.magnitude() + 1, self.random.randrange(len(made.dims))
        peak = self.pick(ops.max, ops.min)(s, axis, keepdims=True)
        has_winner = ops.sum(s == peak, axis, keepdims=True) > 0
        return made._replace(tensor=te.if_then_else(has_winner, made.tensor, 2))

    def poisoned(self, dims, rank):
        """A new input, and a mask over its first `rank` axes outside which it is not finite."""
        x = self.floats(dims).tensor
        self.inputs.pop()
        keep = self.integers(dims[:rank], 0, 2, "bool")
        self.arrays[x][~self.arrays[keep]] = self.pick(np.nan, np.inf, -np.inf)
        return x, keep

    def discarded_elements(self, scope, depth):
        used = self.some_of(scope, 2)
        x, keep = self.poisoned([index.dim for index in used], len(used))
        at, other = tuple(index.expr for index in used), self.value(scope, depth)
        return Value(te.if_then_else(keep[at], te.sin(x[at] * other.expr), other.expr), other.size)

    def discarded_rows(self, scope):
        """Rows go through a matrix product and an activation before they are masked."""
        rows, depth, columns = self.some_dims(scope, 3)
        (x, keep), w = self.poisoned((rows, depth), 1), self.floats((depth, columns)).tensor
        y, dims = te.tanh(x @ w), (rows, columns)
        masked = te.compute(shape_of(dims), lambda i, j: te.if_then_else(keep[i], y[i, j], 0))
        return Source(masked, dims)
