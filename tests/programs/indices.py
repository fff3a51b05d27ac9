"""Sizes, inputs and index expressions. Each symbolic thing travels with its value or its range."""

import math
import random
from typing import Any, NamedTuple

import numpy as np

import te

# The sizes to draw from, and the most points that one nest of loops may have.
SCALES = {
    "tiny": ((0, 1, 1, 2, 2, 2, 3, 3, 3), 200),
    "small": ((0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5, 6, 6, 7, 7, 8, 9), 1_500),
    "edges": ((0, 1, 2, 3, 5, 7, 7, 8, 9, 9, 11, 13, 15, 15, 16, 17, 17), 12_000),
    "large": ((1, 3, 7, 16, 17, 24, 31, 32, 33, 37, 47, 48, 53, 63, 64, 65, 67, 70), 300_000),
}


class Dim(NamedTuple):
    expr: Any
    value: int

    def map(self, function):
        return Dim(function(self.expr), function(self.value))

    def times(self, other):
        return Dim(self.expr * other.expr, self.value * other.value)

    def at_least_zero(self):
        return self if self.value >= 0 else fixed(0)


class Index(NamedTuple):
    """An expression that lies in `range(dim.value)`."""

    expr: Any
    dim: Dim


class Source(NamedTuple):
    """A tensor that can be read, and about how large its elements get."""

    tensor: Any
    dims: tuple[Dim, ...]
    size: float = 1.0


def fixed(value):
    return Dim(value, value)


def shape_of(dims):
    return tuple(dim.expr for dim in dims)


def within(scope, indices, dims):
    return [*scope, *map(Index, indices, dims)]


def points(dims):
    return math.prod(max(dim.value, 1) for dim in dims)


class Indices:
    def __init__(self, seed, dtype, smooth, scale, symbolic, ties):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.variants = random.Random(f"{seed}")  # for choices that leave the structure as it is
        self.dtype, self.smooth, self.ties = dtype, smooth, ties
        choices, self.most_points = SCALES[scale]
        in_a_third = self.chance(1 / 3)
        symbolic = in_a_third if symbolic is None else symbolic
        self.sizes = {name: self.pick(*choices) for name in "nmh"}
        self.dims = [
            Dim(te.var(name), value) if self.chance(0.8) and symbolic else fixed(value)
            for name, value in self.sizes.items()
        ]
        self.arrays = {}
        self.inputs = []  # the float placeholders, as sources
        self.count = 0

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def fits(self, scope, dims):
        return points([*(index.dim for index in scope), *dims]) <= self.most_points

    def dim(self, scope, beside=()):
        """A size for one more loop inside `scope` and `beside`."""
        dim = self.pick(*self.dims) if self.chance(0.85) else fixed(self.pick(1, 2, 3))
        if self.chance(0.1):
            dim = dim.map(self.pick(lambda n: n + 1, lambda n: (n + 1) // 2, lambda n: 2 * n))
        options = (dim, fixed(3), fixed(2), fixed(1))
        return next((d for d in options if self.fits(scope, [*beside, d])), options[-1])

    def some_dims(self, scope, rank):
        dims = []
        for _ in range(rank):
            dims.append(self.dim(scope, dims))
        return tuple(dims)

    def placeholder(self, dims, array, prefix):
        tensor = te.placeholder(shape_of(dims), array.dtype, self.name(prefix))
        self.arrays[tensor] = array
        return tensor

    def floats(self, dims):
        array = self.numbers.uniform(-1, 1, [dim.value for dim in dims])
        array = np.asarray(np.round(4 * array) / 4 if self.ties else array, self.dtype)
        self.inputs.append(Source(self.placeholder(dims, array, "x"), tuple(dims)))
        return self.inputs[-1]

    def integers(self, dims, lo, hi, dtype=None, ordered=False):
        array = self.numbers.integers(lo, max(hi, lo + 1), [dim.value for dim in dims])
        array = np.sort(array) if ordered else array
        return self.placeholder(dims, np.asarray(array, dtype or self.pick("int32", "int64")), "p")

    def some_of(self, scope, most):
        """A few of the indices in `scope`, mostly in order."""
        count = min(len(scope), self.pick(most, most, self.random.randint(min(1, most), most)))
        positions = self.random.sample(range(len(scope)), count)
        return [scope[k] for k in (sorted(positions) if self.chance(0.7) else positions)]

    def lookup(self, scope, lo, hi, dtype=None):
        """An element of a new integer input, from `lo` up to `hi`."""
        used = self.some_of(scope, self.pick(1, 1, 2))
        table = self.integers([index.dim for index in used], lo, hi, dtype)
        return table[tuple(index.expr for index in used)]

    def pattern(self, scope, index):
        """A function of `index`, and perhaps of another in `scope`, with the size that it needs."""
        (i, n), (j, m) = index, self.pick(*scope)
        c, stride, dilation = self.pick(2, 2, 3, 4), self.pick(1, 1, 2, 3), self.pick(1, 1, 2, 3)

        def window():
            def span(a, b):
                return stride * (a - 1) + dilation * (b - 1) + 1

            dim = Dim(span(n.expr, m.expr), span(n.value, m.value)).at_least_zero()
            return stride * i + dilation * j, dim

        def lag():
            dim = Dim(n.expr + m.expr - 1, n.value + m.value - 1).at_least_zero()
            return i - j + m.expr - 1, dim

        def wrapped():
            return ((i + self.pick(1, 2, j)) % n.expr, n) if n.value else index

        options = {
            lambda: index: 12,
            lambda: (i + c - 1, n.map(lambda size: size + c)): 2,
            lambda: (n.expr - 1 - i, n): 2,
            lambda: (c * i + stride % c, n.map(lambda size: c * size)): 2,
            window: 4,
            lag: 1,
            lambda: (m.expr * i + j, n.times(m)): 2,
            lambda: (i // c, n.map(lambda size: (size + c - 1) // c)): 1,
            lambda: (i % c, fixed(c)): 1,
            lambda: (
                (i + j) // c,
                Dim((n.expr + m.expr) // c + 1, (n.value + m.value) // c + 1),
            ): 1,
            lambda: (i * j % (c + 3), fixed(c + 3)): 0.5,
            lambda: (c - 1, fixed(c)): 0.5,
            wrapped: 1,
        }
        return Index(*self.weighted(options)())

    def index_into(self, dim, scope, taken, guards):
        """An index for an axis of size `dim`. Any condition that it needs is added to `guards`."""
        fresh = [index for index in scope if not any(index is other for other in taken)]
        alike = [index for index in fresh if index.dim.value == dim.value]
        if alike and self.chance(0.65):
            taken.append(alike[0] if self.chance(0.7) else self.pick(*alike))
            return taken[-1].expr
        if dim.value and self.chance(0.15):
            return self.lookup(scope, 0, dim.value)
        if not scope:
            index = Index(self.pick(0, 1), fixed(2))
        else:
            taken.append(self.pick(*(fresh if fresh and self.chance(0.8) else scope)))
            index = self.pattern(scope, taken[-1])
        if 0 < index.dim.value <= dim.value and self.chance(0.6):
            return index.expr
        shift = self.pick(-2, -1, -1, 0, 1, 2)
        at = self.lookup(scope, -2, dim.value + 2) if self.chance(0.1) else index.expr + shift
        return self.confined(te.const(at), dim, guards)

    def confined(self, at, dim, guards):
        way = self.pick("pad", "pad", "pad", "clamp", "wrap", "reflect") if dim.value else "pad"
        last = dim.expr - 1
        if way == "pad":
            guards += [at >= 0, at < dim.expr]
            return at
        if way == "wrap":
            return at % dim.expr
        if way == "reflect":
            return te.max(last - te.abs(last - te.abs(at)), 0)
        return te.min(te.max(at, 0), last)

    def place_in(self, dims, scope):
        """(index, conditions) for an element of a tensor of shape `dims`."""
        taken, guards = [], []
        return tuple(self.index_into(dim, scope, taken, guards) for dim in dims), guards

    def axis(self, scope):
        """A reduce axis: whole, partial, triangular, banded or with bounds read from an input."""
        dim, name = self.dim(scope), self.name("k")
        kind = self.weighted({"whole": 12, "part": 1, "triangle": 3, "band": 1, "data": 2})
        bounds = (1, dim.expr) if kind == "part" else (0, dim.expr)
        if scope and kind != "whole":
            i, n = self.pick(*scope)
            if kind == "triangle" and self.fits(scope, [n]):
                dim, bounds = n, self.pick((0, i + 1), (0, i), (i, n.expr), (i + 1, n.expr))
            elif kind == "band":
                bounds = te.max(i - self.pick(1, 2), 0), te.min(i + self.pick(1, 2), dim.expr)
            elif kind == "data" and self.chance(0.7):
                starts = self.integers([n.map(lambda size: size + 1)], 0, dim.value + 1, None, True)
                bounds = starts[i], starts[i + 1]
            elif kind == "data":
                bounds = self.pick(0, 1), self.lookup(scope, 0, dim.value + 1)
        return Index(te.reduce_axis(bounds, name), dim)
