"""Whole stages, and the short chains of them that real operators are made of.

A builder takes the indices in scope, which are the steps of enclosing `iterate`s, and returns the
sources that it made, the main one last.
"""

import functools
import math

import te
from tests.programs.indices import Dim, Index, Source, fixed, points, shape_of, within
from tests.programs.values import Value, Values


class Stages(Values):
    def stage(self, scope=()):
        """Add one construct to the program, and return its tensors."""
        kinds = {
            self.general: 6, self.pointwise: 2, self.several: 1, self.contraction: 2,
            self.convolution: 2, self.reshape: 1.5, self.normalise: 1.5, self.scatter: 3,
            self.scan: 3, self.concatenate: 0.7, self.whole_number: 1,
        }  # fmt: skip
        if len(scope) < 2:
            kinds[self.iterate] = 1 if scope else 2
        made = self.weighted(kinds)(list(scope))
        for source in made:
            is_float = source.tensor.dtype == self.dtype
            (self.sources if is_float else self.whole_numbers).append(source)
        return [source.tensor for source in made]

    def compute(self, scope, dims, body):
        """The source whose elements are the Value `body(scope inside it, *index)`."""
        sizes = []

        def element(*index):
            expr, size = body(within(scope, index, dims), *index)
            sizes.append(size)
            return expr

        return Source(te.compute(shape_of(dims), element, self.name("y")), tuple(dims), *sizes)

    def operand(self, scope, least_rank=1):
        """A tensor to work on as a whole: the latest that fits, or a new input."""
        for source in reversed(self.sources):
            if len(source.dims) >= least_rank and self.fits(scope, source.dims):
                self.consumed.add(source.tensor)
                return source
        return self.floats(self.some_dims(scope, least_rank + self.pick(0, 1, 1)))

    def any_dims(self, scope):
        if self.sources and self.chance(0.4):
            return self.sources[-1].dims if self.fits(scope, self.sources[-1].dims) else ()
        return self.some_dims(scope, self.pick(0, 1, 1, 1, 2, 2, 2, 2, 3))

    def general(self, scope):
        build, depth = self.pick(self.value, self.value, self.reduction), self.pick(1, 2, 2, 3)
        depth -= build == self.reduction
        return [self.compute(scope, self.any_dims(scope), lambda inner, *_: build(inner, depth))]

    def pointwise(self, scope):
        x = self.operand(scope)

        def body(inner, *index):
            own, other = Value(x.tensor[index], x.size).tamed(), self.value(inner, 1)
            return Value(self.pick(te.tanh, te.sigmoid, te.sin)(own.expr) * other.expr, other.size)

        return [self.compute(scope, x.dims, body)]

    def several(self, scope):
        dims, sizes = self.any_dims(scope), []

        def body(*index):
            inner = within(scope, index, dims)
            common, other = self.value(inner, 2), self.value(inner, 1)
            sizes.extend([common.size, other.size])
            return common.expr, te.sin(common.expr) * other.expr

        tensors = te.compute(shape_of(dims), body, self.name("pair") + "_")
        return [Source(tensor, dims, size) for tensor, size in zip(tensors, sizes, strict=True)]

    def whole_number(self, scope):
        def count(inner):
            inner, _, options = self.axes(inner)
            what = self.pick(self.integer, self.condition)(inner)
            return self.pick(te.sum, te.sum, te.max, te.min)(what, **options)

        dims = self.any_dims(scope)
        build = self.pick(self.integer, self.condition, self.best_index, self.best_index, count)
        numbers = self.compute(scope, dims, lambda inner, *_: Value(build(inner)))

        def use(inner, *index):
            x, guards = self.floats([self.dim(inner)]), []
            at = self.confined(numbers.tensor[index].astype("int64") % 97, x.dims[0], guards)
            other = self.read(inner)
            return Value(te.if_then_else(te.all(*guards), x.tensor[at], 0) * other.expr, other.size)

        return [numbers, self.compute(scope, dims, use)]

    def contraction(self, scope):
        """A matrix product, perhaps batched or transposed, or a relative such as max-plus."""
        a = self.operand(scope, 2)
        axis = self.random.randrange(len(a.dims)) if self.chance(0.4) else len(a.dims) - 1
        depth, rows = a.dims[axis], a.dims[:axis] + a.dims[axis + 1 :]
        columns, batch = self.dim(scope, a.dims), rows[: self.pick(0, 0, 1)]
        order = self.pick(1, -1)
        b = self.floats((*batch, *(depth, columns)[::order]))
        k = te.reduce_axis((0, depth.expr), self.name("k"))

        def body(_, *index):
            *row, column = index
            left = Value(a.tensor[(*row[:axis], k, *row[axis:])], a.size).tamed()
            u, v = left.expr, b.tensor[(*row[: len(batch)], *(k, column)[::order])]
            kind = self.weighted({"product": 5, "distance": 1, "tropical": 1})
            if kind == "tropical":
                return Value(te.max(u + v, axis=k, init=None if depth.value else 0), left.size + 1)
            if kind == "distance":
                return Value(te.sum((u - v) ** 2, axis=k), left.size**2 * (depth.value + 1))
            return Value(te.sum(u * v, axis=k), left.size * math.sqrt(depth.value + 1))

        return [self.compute(scope, (*rows, columns), body)]

    def convolution(self, scope):
        """Windows over the last one or two axes: dense, depthwise or pooling."""
        x = self.operand(scope, 2)
        rank = 2 if len(x.dims) > 2 or self.chance(0.3) else 1
        lead, sides = x.dims[:-rank], x.dims[-rank:]
        taps = [self.pick(1, 2, 3, 3, 5 - rank) for _ in sides]
        stride, dilation, pad = self.pick(1, 1, 2, 3), self.pick(1, 1, 1, 2), self.pick(0, 1, 1, 2)
        outs = [
            side.map(lambda n, k=k: (n + 2 * pad - dilation * (k - 1) - 1) // stride + 1)
            for side, k in zip(sides, taps, strict=True)
        ]
        kind = self.pick("dense", "dense", "depthwise", "max", "sum") if lead else "sum"
        window = [te.reduce_axis((0, k), self.name("k")) for k in taps]

        def framed(front, at):
            inside = [c for i, n in zip(at, sides, strict=True) for c in (i >= 0, i < n.expr)]
            element = Value(x.tensor[(*front, *at)], x.size).tamed().expr
            return te.if_then_else(te.all(*inside), element, 0) if pad else element

        def padded(_, *index):
            return Value(framed(index[:-rank], [i - pad for i in index[-rank:]]), min(x.size, 6))

        frames = []
        if pad and self.chance(0.5):
            wider = [side.map(lambda n: n + 2 * pad) for side in sides]
            frames.append(self.compute(scope, (*lead, *wider), padded))
            self.consumed.add(frames[0].tensor)
        filters = (self.dim(scope, [*x.dims, fixed(rank * 2)]),) if kind == "dense" else lead[-1:]

        def body(_, *index):
            front, axes = list(index[:-rank]), list(window)
            at = [stride * i + dilation * k for i, k in zip(index[-rank:], window, strict=True)]
            if kind == "dense":
                front[-1] = te.reduce_axis((0, lead[-1].expr), self.name("c"))
                axes.insert(self.pick(0, rank), front[-1])
            pixel = (
                frames[0].tensor[(*front, *at)] if frames else framed(front, [i - pad for i in at])
            )
            if kind == "dense":
                w = self.floats((*filters, lead[-1], *map(fixed, taps))).tensor
                pixel *= w[(index[-rank - 1], front[-1], *window)]
            elif kind == "depthwise":
                pixel *= self.floats((*filters, *map(fixed, taps))).tensor[(front[-1], *window)]
            terms = math.prod(taps) * (points(lead[-1:]) if kind == "dense" else 1)
            reduce = te.max if kind == "max" else te.sum
            return Value(reduce(pixel, axis=axes), min(x.size, 6) * math.sqrt(terms))

        dims = (*lead[:-1], *filters, *(out.at_least_zero() for out in outs))
        return [*frames, self.compute(scope, dims, body)]

    def reshape(self, scope):
        """The same elements, flattened or under the same sizes in another order."""
        x = self.operand(scope, 2)
        dims = self.random.sample(x.dims, len(x.dims))
        merged = self.random.randint(1, len(dims))
        dims = (functools.reduce(Dim.times, dims[:merged]), *dims[merged:])

        def body(_, *index):
            flat, at = 0, []
            for i, dim in zip(index, dims, strict=True):
                flat = flat * dim.expr + i
            for dim in reversed(x.dims[1:]):
                flat, at = flat // dim.expr, [flat % dim.expr, *at]
            return Value(x.tensor[(flat, *at)], x.size)

        return [self.compute(scope, dims, body)]

    def concatenate(self, scope):
        a = self.operand(scope)
        axis, extra = self.random.randrange(len(a.dims)), fixed(self.pick(0, 1, 2, 3))
        cut, dims = a.dims[axis], list(a.dims)
        b = self.floats([*dims[:axis], extra, *dims[axis + 1 :]])
        dims[axis] = cut.map(lambda n: n + extra.value)

        def body(_, *index):
            later = (*index[:axis], index[axis] - cut.expr, *index[axis + 1 :])
            joined = te.if_then_else(index[axis] < cut.expr, a.tensor[index], b.tensor[later])
            return Value(joined, a.size)

        return [self.compute(scope, dims, body)]

    def normalise(self, scope):
        """Softmax or layer norm along one axis, in one stage or in three."""
        x = self.operand(scope)
        axis = self.random.randrange(len(x.dims)) if self.chance(0.4) else len(x.dims) - 1
        length, rest = x.dims[axis], x.dims[:axis] + x.dims[axis + 1 :]
        k, inline = te.reduce_axis((0, length.expr), self.name("k")), self.chance(0.3)

        def at(row, position):
            return Value(x.tensor[(*row[:axis], position, *row[axis:])], x.size).tamed().expr

        def per_row(function):
            if inline:
                return lambda row: function(*row)
            return te.compute(shape_of(rest), function, self.name("row")).__getitem__

        softmax, count = self.chance(0.6), te.max(length.expr, 1)
        if softmax:
            centre = per_row(lambda *row: te.max(at(row, k), axis=k))
            total = per_row(lambda *row: te.sum(te.exp(at(row, k) - centre(row)), axis=k))
        else:
            centre = per_row(lambda *row: te.sum(at(row, k), axis=k) / count)
            total = per_row(lambda *row: te.sum((at(row, k) - centre(row)) ** 2, axis=k) / count)

        def body(_, *index):
            row = index[:axis] + index[axis + 1 :]
            shifted = at(row, index[axis]) - centre(row)
            if softmax:
                return Value(te.exp(shifted) / total(row))
            return Value(shifted * te.rsqrt(total(row) + 0.25), 2.0)

        return [self.compute(scope, x.dims, body)]

    def scatter(self, scope):
        dims, domain = self.some_dims(scope, self.pick(0, 1, 1, 1, 2, 2)), self.any_dims(scope)
        combine, sizes = self.pick("sum", "sum", "max", "min"), []

        def body(*index):
            inner = within(scope, index, domain)
            place, guards = self.place_in(dims, inner)
            guards += [self.condition(inner)] if self.chance(0.25) else []
            value = self.value(inner, self.pick(0, 1, 2))
            sizes.append(value.size)
            return (place, value.expr, te.all(*guards)) if guards else (place, value.expr)

        init = self.floats(dims).tensor if self.chance(0.3) else self.pick(0.0, -0.3)
        init = None if combine == "sum" and self.chance(0.6) else init
        tensor = te.scatter(shape_of(dims), shape_of(domain), body, combine, init, self.name("s"))
        return [
            Source(tensor, dims, sizes[0] * (points(domain) ** 0.75 if combine == "sum" else 1))
        ]

    def scan(self, scope):
        dims = self.any_dims(scope) or self.some_dims(scope, 1)
        axis, reverse = self.random.randrange(len(dims)), self.chance(0.35)
        rest, back = dims[:axis] + dims[axis + 1 :], 1 if reverse else -1

        def earlier(out, inner, index):
            """An average of earlier elements, so that errors die away."""
            kind = self.weighted({"same": 5, "elsewhere": 2, "mix": 2, "history": 1})
            at, time = list(index), index[axis]
            at[axis] = time + back * self.pick(1, 1, 1, 2, 3)
            if kind == "history" and self.fits(inner, [dims[axis]]):
                at[axis] = te.reduce_axis(
                    (time + 1, dims[axis].expr) if reverse else (0, time), "s"
                )
                weight = self.read_input([*inner, Index(at[axis], dims[axis])]).expr
                return te.sum(out[at] * weight, axis=at[axis]) / points([dims[axis]])
            other = self.pick(*(k for k in range(len(dims)) if k != axis)) if rest else None
            if kind == "mix" and rest and self.fits(inner, [dims[other]]):
                at[other] = te.reduce_axis((0, dims[other].expr), self.name("k"))
                w = self.floats([dims[other]] * 2).tensor[index[other], at[other]]
                if self.chance(0.3):
                    return te.max(out[at] + w / 4, axis=at[other])
                return te.sum(out[at] * w, axis=at[other]) / math.sqrt(points([dims[other]]))
            guards = []
            if kind == "elsewhere" and rest:
                at[other] = self.index_into(dims[other], inner, [], guards)
            return te.if_then_else(te.all(*guards), out[at], 0)

        def step(out, *index):
            inner = within(scope, index, dims)
            past, new = earlier(out, inner, index), self.value(inner, self.pick(0, 0, 1, 2))
            if self.chance(0.3):
                past = 0.6 * past - 0.4 * earlier(out, inner, index)
            x, kind = new.expr / new.size, self.pick("gate", "tanh", "leak", "max", "product")
            if kind == "gate":
                gate = te.sigmoid(self.read(inner).expr)
                return gate * past + (1 - gate) * x
            if kind == "max":
                return te.max(0.9 * past, x)
            if kind == "product":
                return past * te.cos(x) * 0.9 + 0.1
            return te.tanh(past + x) if kind == "tanh" else 0.5 * past + x

        init = self.floats(rest).tensor if self.chance(0.4) else self.pick(0.0, 0.7)
        tensor = te.scan(shape_of(dims), step, init, axis, reverse, self.dtype, self.name("h"))
        return [Source(tensor, dims, 2.0)]

    def iterate(self, scope):
        steps = self.dim(scope, [fixed(8)])
        steps = steps if steps.value <= (4 if scope else 17) else fixed(3)
        ahead = [*scope, Index(None, steps)]
        starts = [self.operand(ahead, 0)]
        starts += [self.floats(self.some_dims(ahead, self.pick(0, 1, 2))) for _ in range(2)]
        starts = starts[: self.pick(1, 1, 2, 2, 3)]
        outer = self.sources, self.whole_numbers

        def advance(scope, state):
            def body(inner, *index):
                new = self.value(inner, self.pick(0, 1))
                old = state.tensor[index] if self.chance(0.8) else 0
                return Value(0.5 * old + te.tanh(new.expr / new.size) / 2)

            return self.compute(scope, state.dims, body).tensor

        def body(t, *tensors):
            states = [s._replace(tensor=x) for s, x in zip(starts, tensors, strict=True)]
            inner = [*scope, Index(t, steps)]
            self.sources, self.whole_numbers = [*outer[0][-1:], *states], list(outer[1])
            for _ in range(self.pick(0, 1, 1, 2)):
                self.stage(inner)
            return [s.tensor if self.chance(0.08) else advance(inner, s) for s in states]

        init = [start.tensor for start in starts]
        histories = te.iterate(steps.expr, body, init, self.chance(0.3), self.name("state") + "_")
        self.sources, self.whole_numbers = outer
        return [
            Source(history, (steps, *start.dims), start.size)
            for history, start in zip(histories, starts, strict=True)
        ]
