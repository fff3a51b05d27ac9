"""Element expressions: reads, arithmetic, branches and reductions."""

import operator
from typing import Any, NamedTuple

import te
from tests.programs.indices import Indices, points

LARGEST = 6.0  # past which a value is scaled down before anything else uses it

# Each is finite, and no steeper than about 2, for arguments up to LARGEST.
UNARY = (
    *(te.tanh, te.tanh, te.sigmoid, te.sin, te.cos, te.erf, te.atan, te.abs, operator.neg),
    lambda x: te.max(x, 0.0),
    lambda x: te.min(te.max(x, -0.4), 0.6),
    lambda x: te.exp(-x * x),
    lambda x: te.exp(0.2 * x),
    lambda x: te.expm1(0.2 * x),
    lambda x: te.log(1.5 + x * x),
    lambda x: te.log2(2 + te.sin(x)),
    lambda x: te.log1p(te.exp(x)),
    lambda x: te.sqrt(x * x + 0.5),
    lambda x: te.rsqrt(x * x + 1),
    lambda x: te.tan(te.sin(x) / 2),
    lambda x: te.asin(te.tanh(x) / 2),
    lambda x: te.acos(te.cos(x) / 2),
    lambda x: te.sinh(x / 4),
    lambda x: te.cosh(x / 4),
    lambda x: x**2 / 4,
    lambda x: (1 + x * x) ** -0.75,
    lambda x: 0.5 * x + 0.25,
)
SPECIAL = (
    *(te.erfc, te.asinh),
    lambda x: te.erfinv(te.sin(x) / 2),
    lambda x: te.lgamma(2 + te.sin(x)),
    lambda x: te.digamma(2 + te.cos(x)),
    lambda x: te.polygamma(1, 2.5 + te.cos(x)),
    lambda x: te.acosh(2 + x * x / 4),
    lambda x: te.atanh(te.sin(x) / 2),
    lambda x: te.exp2(x / 4),
    lambda x: te.log10(1 + x * x),
    lambda x: te.hypot(x, 0.5),
    lambda x: (1.5 + x * x) ** -2,
    lambda x: te.imag(te.exp(1j * x) / (2 + 0.1j * x)),
    lambda x: te.abs(te.sqrt(te.complex(x, 1))),
)
BINARY = (
    *(operator.add, operator.add, operator.add, operator.sub, operator.sub),
    *(te.max, te.min, te.logaddexp),
    lambda a, b: a / (1 + b * b),
    lambda a, b: te.atan2(a, 1 + b * b),
    lambda a, b: te.power(1.5 + te.sin(a), te.cos(b)),
)
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def _weighted_mean(a, b):
    weight = a[0] + b[0]
    return weight, (a[0] * a[1] + b[0] * b[1]) / te.if_then_else(weight > 0, weight, 1)


either = te.comm_reducer(lambda a, b: a + b - a * b, lambda dtype: te.const(0, dtype), "either")
complex_product = te.comm_reducer(
    lambda a, b: (a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]),
    lambda *dtypes: (1, 0),
    "complex_product",
)
weighted_mean = te.comm_reducer(_weighted_mean, lambda *dtypes: (0, 0), "weighted_mean")


class Value(NamedTuple):
    expr: Any
    size: float = 1.0  # about how large it gets

    def tamed(self):
        return self if self.size <= LARGEST else Value(self.expr * (2 / self.size), 2.0)


class Values(Indices):
    def __init__(self, *options):
        super().__init__(*options)
        self.sources = []  # computed floats
        self.whole_numbers = []  # computed integers and booleans
        self.consumed = set()  # tensors that later stages read

    def read_from(self, source, scope):
        self.consumed.add(source.tensor)
        index, guards = self.place_in(source.dims, scope)
        element = source.tensor[index]
        if guards:
            outside = self.pick(0, 0, 1) if element.dtype != self.dtype else self.pick(0, 0, 0.3)
            element = te.if_then_else(te.all(*guards), element, outside)
        return Value(element, source.size)

    def read_input(self, scope):
        if self.inputs and self.chance(0.4):
            return self.read_from(self.pick(*self.inputs), scope)
        used = self.some_of(scope, self.pick(1, 2, 2, 3))
        used += used[:1] if self.chance(0.05) else []  # a diagonal
        indices = [self.pattern(scope, index) for index in used]
        while points([index.dim for index in indices]) > self.most_points:
            indices.pop()
        source = self.floats([index.dim for index in indices])
        at = tuple(index.expr for index in indices)
        is_indirect = at and self.variants.random() < 0.12
        return Value(self.indirectly(source.tensor, at) if is_indirect else source.tensor[at])

    def indirectly(self, x, at):
        """About `x[at]`, by way of a slice or of another dtype."""
        i, rest = at[0], at[1:]
        ways = [
            lambda: x[::-1, None][(x.shape[0] - 1 - i, 0, *rest)],
            lambda: x[i, ...][rest],
            lambda: x.T[at[::-1]],
            lambda: te.if_then_else(i % 2 == 0, x[::2][(i // 2, *rest)], x[1::2][(i // 2, *rest)]),
            lambda: (te.complex(x, 2 * x) * (0.2 - 0.4j))[at].real,
        ]
        if not self.smooth:
            ways.append(lambda: x.astype("bfloat16")[at].astype(x.dtype))
        return self.variants.choice(ways)()

    def read(self, scope):
        if self.sources and self.chance(0.6):
            source = self.sources[-1] if self.chance(0.6) else self.pick(*self.sources)
            return self.read_from(source, scope).tamed()
        return self.read_input(scope)

    def integer(self, scope, depth=1):
        """A small integer, of any width."""
        if depth and self.chance(0.5):
            a, b = self.integer(scope, depth - 1), self.integer(scope, depth - 1)
            plain = (operator.add, operator.and_, operator.or_, operator.xor, te.max, te.min)
            others = (lambda a, b: a * b % 5, lambda a, b: (a << 1) // 3, lambda a, b: a >> (b & 1))
            return self.pick(*plain, *others)(a, b)
        kind = self.pick("index", "table", "table", "rounded", "computed", "computed")
        if kind == "index" and scope:
            return (self.pick(*scope).expr - 2) % self.pick(2, 3, 4)
        if kind == "rounded":
            rounding = self.pick(te.floor, te.ceil, te.trunc, te.round, te.sign, operator.pos)
            return rounding(2 * self.read_input(scope).expr).astype(self.pick("int8", "int32"))
        if kind == "computed" and self.whole_numbers:
            return self.read_from(self.pick(*self.whole_numbers), scope).expr.astype("int64") % 4
        dtype = self.pick("int8", "int16", "int32", "int64", "uint8", "uint32")
        return self.lookup(scope, 0 if dtype.startswith("u") else -2, 3, dtype)

    def condition(self, scope, depth=1):
        if depth and self.chance(0.25):
            a, b = self.condition(scope, depth - 1), self.condition(scope, depth - 1)
            return self.pick(te.all, te.any, operator.xor, lambda a, b: a & ~b)(a, b)
        kind, compare = self.pick(*"iiiidddmn"), self.pick(*COMPARISONS)
        if kind == "i" and scope:
            (i, n), (j, _) = self.pick(*scope), self.pick(*scope)
            sides = self.pick((i, j), (i, j + 1), (i + j, 3), (i, n.expr // 2), (i % 2, 0), (i, 1))
            return compare(te.const(sides[0]), sides[1])
        if kind == "m":
            return self.lookup(scope, 0, 2, "bool")
        if kind == "n":
            return compare(self.integer(scope, 0), 1)
        other = self.read_input(scope).expr if self.chance(0.3) else self.pick(0, -0.25, 0.5)
        return self.pick(*COMPARISONS[:4])(self.read_input(scope).expr, other)

    def value(self, scope, depth):
        kinds = {self.leaf: 1}
        if depth > 0:
            kinds |= {self.unary: 4, self.binary: 4, self.product: 4, self.shared: 1}
            kinds |= {self.branch: 1.5, self.reduction: 2, self.converted: 0.5}
        expr, size = self.weighted(kinds)(scope, depth - 1)
        return Value(expr if expr.dtype == self.dtype else expr.astype(self.dtype), size).tamed()

    def leaf(self, scope, _):
        if self.chance(0.9):
            return self.read(scope)
        if scope and self.chance(0.4):
            return Value(te.sin(0.3 * self.pick(*scope).expr + 1).astype(self.dtype))
        if self.chance(0.3):
            table = te.const(self.numbers.uniform(-1, 1, 3).astype(self.dtype))
            return Value(table[self.integer(scope).astype("int64") % 3])
        return Value(self.integer(scope) * self.read(scope).expr / 4, 2.0)

    def unary(self, scope, depth):
        inner = self.value(scope, depth)
        function = self.pick(*UNARY)
        if self.variants.random() < 0.25:
            function = self.variants.choice(SPECIAL)
        return Value(function(inner.expr), max(inner.size, 1.5))

    def binary(self, scope, depth):
        a, b = self.value(scope, depth), self.value(scope, depth)
        return Value(self.pick(*BINARY)(a.expr, b.expr), max(a.size, b.size) + 0.5)

    def product(self, scope, depth):
        a, b = self.value(scope, depth), self.value(scope, depth - 1)
        return Value(a.expr * b.expr, a.size * b.size)

    def shared(self, scope, depth):
        a, b = self.value(scope, depth), self.read(scope)
        return Value(
            a.expr * te.tanh(a.expr * b.expr / (a.size * b.size)) + b.expr, a.size + b.size
        )

    def branch(self, scope, depth):
        a, b = self.value(scope, depth), self.value(scope, depth - 1)
        if self.chance(0.25):  # the branch not taken is NaN
            x = self.read_input(scope).expr
            return Value(te.if_then_else(x > 0.125, te.sqrt(x) * a.expr, b.expr), a.size)
        other = b.expr if self.chance(0.6) else 0.0
        return Value(te.if_then_else(self.condition(scope), a.expr, other), max(a.size, b.size))

    def converted(self, scope, depth):
        inner = self.value(scope, depth)
        if self.smooth:
            return Value(inner.expr * self.condition(scope), inner.size)
        if self.chance(0.5):
            return Value(te.stop_gradient(inner.expr) * self.read_input(scope).expr, inner.size)
        value, dtype = self.read_input(scope).expr, self.pick("float16", "float32", "float64")
        dtype = "bfloat16" if self.variants.random() < 0.3 else dtype
        return Value(value.astype(dtype) * inner.expr, inner.size)

    def axes(self, scope):
        """(the scope inside a reduction, its axes, its `axis=` and `where=`)."""
        own = [self.axis(scope)]
        while len(own) < 3 and self.chance(0.25):
            own.append(self.axis(scope + own))
        options = {"axis": [index.expr for index in own]}
        if self.chance(0.2):
            options["where"] = self.condition(scope + own)
        return scope + own, own, options

    def reduction(self, scope, depth):
        inner, own, options = self.axes(scope)
        count = points([index.dim for index in own])
        body = self.value(inner, depth)
        if self.chance(0.6):  # so that it surely depends on the innermost axis
            factor = self.read_input([*self.some_of(inner[:-1], 1), inner[-1]]).expr
            body = Value(self.pick(operator.mul, operator.add)(body.expr, factor), body.size)
        x, size = body
        small = x / (size * count**0.75)
        kinds = {"sum": 10, "extreme": 4, "prod": 1.5, "logsumexp": 1.5, "custom": 2, "moments": 1}
        kind = self.weighted(kinds)
        if kind == "moments":
            mean, square = te.sum(x, **options) / count, te.sum(x * x, **options) / count
            return Value(square - mean * mean, size * size)
        if kind == "custom":
            return self.custom_reduction(inner, small, x, options)
        if self.chance(0.2):
            options["init"] = self.read(scope).expr if self.chance(0.6) else 0.3
        if kind == "sum":
            return Value(te.sum(x, **options), size * count**0.75)
        if kind == "prod":
            return Value(te.prod(1 + small, **options), 3.0)
        best = (te.logsumexp if kind == "logsumexp" else self.pick(te.max, te.min))(x, **options)
        # An empty reduction is infinite.
        if "init" not in options:
            best = te.if_then_else(te.abs(best) < 1e4, best, 0.5)
        return Value(best, size + 2)

    def custom_reduction(self, inner, small, x, options):
        kind = self.pick(either, complex_product, weighted_mean)
        if kind is either:
            return Value(either(small, init=self.pick(None, 0.25), **options), 3.0)
        other = self.read_input(inner).expr
        if kind is weighted_mean:
            return Value(weighted_mean((te.exp(other), x), **options)[1], LARGEST)
        real, imaginary = complex_product((1 + small, other * small), **options)
        return Value(self.pick(real, imaginary, real - imaginary), 3.0)

    def best_index(self, scope):
        k = self.axis(scope)
        where = self.condition([*scope, k]) if self.chance(0.2) else None
        key = self.read_input([*self.some_of(scope, 2), k]).expr
        return self.pick(te.argmax, te.argmin)(key, axis=k.expr, where=where)
