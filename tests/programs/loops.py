"""Every form of loop, nested too, and the ways in which people read a history."""

import te
from te import ops
from tests.programs.indices import Index, Source, fixed, points, shape_of, within
from tests.programs.stages import Stages
from tests.programs.values import Value


class Loops(Stages):
    def stage(self, scope=()):
        if len(scope) > 1 or (scope and self.chance(0.55)):
            return super().stage(scope)
        forms = {self.scan: 2, self.iterate: 4, self.table: 2, self.coupled: 1, self.until: 2}
        made = self.weighted(forms | {self.balance: 1})(list(scope))
        self.sources += made
        for history in [source for source in made if source.dims and self.chance(0.8)]:
            self.consumed.add(history.tensor)
            made += [self.read_out(list(scope), history) for _ in range(self.pick(1, 1, 2))]
            self.sources.append(made[-1])
        return [source.tensor for source in made]

    def read_out(self, scope, history):
        tensor, dims = history.tensor, history.dims
        axis = self.pick(0, 0, self.random.randrange(len(dims)))
        steps, rest = dims[axis], dims[:axis] + dims[axis + 1 :]
        kind = self.pick("last", "first", "strided", "sum", "max", "chosen", "square", "normalised")
        time = te.reduce_axis((0, steps.expr), self.name("s"))

        def at(step, index):
            return tensor[(*index[:axis], step, *index[axis:])]

        def over_time(inner, *index):
            if kind == "sum" or not steps.value:
                return Value(te.tanh(te.sum(at(time, index) ** 2, axis=time) / max(steps.value, 1)))
            if kind == "max":
                return Value(te.max(at(time, index), axis=time), history.size)
            if kind == "chosen":
                return Value(at(self.lookup(inner, 0, steps.value), index), history.size)
            return Value(at(steps.expr - 1 if kind == "last" else 0, index), history.size)

        if kind == "strided":
            every = self.pick(2, 3)
            count = steps.map(lambda n: n // every)
            return self.compute(
                scope, (count, *rest), lambda _, k, *i: Value(at(every * k + 1, i), history.size)
            )
        if kind == "square":
            others = tuple(d for d in range(len(dims)) if d != axis)
            return Source(te.tanh(ops.sum(tensor * tensor, others) / 4), (steps,))
        if kind == "normalised":
            return Source(ops.softmax(tensor, self.random.randrange(len(dims))), dims)
        return self.compute(scope, rest, over_time)

    def table(self, scope):
        dims = self.some_dims(scope, self.pick(2, 2, 3))
        axes = tuple(self.random.sample(range(len(dims)), 2))
        reverse = self.pick((False, False), (False, False), (True, True), (False, True))
        combine = self.pick(te.logaddexp, te.min, lambda a, b: a + b / 2)

        def step(out, *index):
            def before(*lags):
                at = list(index)
                for axis, lag, backwards in zip(axes, lags, reverse, strict=True):
                    at[axis] += lag if backwards else -lag
                return out[at]

            new = self.value(within(scope, index, dims), self.pick(0, 1))
            best = combine(combine(before(1, 0), before(0, 1)), before(self.pick(1, 2), 1))
            return 0.4 * best + new.expr / new.size

        tensor = te.scan(shape_of(dims), step, 0.3, axes, reverse, self.dtype, self.name("table"))
        return [Source(tensor, dims, 3.0)]

    def coupled(self, scope):
        dims = self.some_dims(scope, self.pick(1, 2, 3))
        axis, reverse = self.random.randrange(len(dims)), self.chance(0.3)

        def step(states, *index):
            before = (*index[:axis], index[axis] + (1 if reverse else -1), *index[axis + 1 :])
            (p, q), new = states, self.value(within(scope, index, dims), 1)
            gate = te.sigmoid(q[before] + new.expr / new.size)
            return gate * p[before] + 0.3, te.sin(p[before] * gate)

        pair = te.scan(shape_of(dims), step, (0.5, 0.0), axis, reverse, self.dtype, self.name("pq"))
        return [Source(tensor, dims, 2.0) for tensor in pair]

    def until(self, scope):
        """The steps are an input, so that they do not depend on rounding."""
        start, most = self.operand([*scope, Index(None, fixed(5))], 0), self.pick(2, 6)
        steps = self.lookup(scope, 0, most)
        weights = self.floats((fixed(most), *start.dims)).tensor
        rate, is_nested = self.floats(()).tensor, self.chance(0.25)

        def body(k, z):
            z = te.tanh(z * rate + weights[k[()], ...])
            if is_nested:
                _, z = te.while_loop(lambda n, _: n < k, lambda n, y: (n + 1, te.sin(y)), (0, z))
            return k + 1, z

        _, last = te.while_loop(lambda k, _: k < steps, body, (0, start.tensor))
        return [Source(last, start.dims, start.size)]

    def balance(self, scope):
        drive, rate = self.operand([*scope, Index(None, fixed(8))], 0), self.floats(()).tensor
        tolerance = 1e-14 if self.dtype == "float64" else 0

        def body(z, total):
            pull = drive.tensor / drive.size + (z * rate + total) / 200
            return te.tanh(pull), te.sin(ops.sum(z) / points(drive.dims))

        zeros = [ops.zeros(shape, self.dtype) for shape in (drive.tensor.shape, ())]
        return [Source(te.fixed_point(body, zeros, tolerance)[0], drive.dims)]
