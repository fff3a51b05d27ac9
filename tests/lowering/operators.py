"""Realistic operators, which reach the scheduler's rules as random programs seldom do.

Each has the shapes of its inputs in terms of two sizes, which tests make fixed or symbolic.
"""

import inspect

import numpy as np

import te
from te import ops
from tests.lowering.harness import Call, normal, with_gradients

OPERATORS = {}


def operator(shapes):
    def register(function):
        OPERATORS[function.__name__] = function, shapes
        return function

    return register


def call_of(name, n, m, symbolic=False, dtype="float32"):
    """The operator with its gradients, on multiples of 1/4, among which maxima tie."""
    function, shapes = OPERATORS[name]
    named = zip(
        inspect.signature(function).parameters,
        shapes(te.var("n"), te.var("m")) if symbolic else shapes(n, m),
        strict=True,
    )
    inputs = [te.placeholder(shape, dtype, label) for label, shape in named]
    return resized(Call(*with_gradients([function(*inputs)], inputs), []), n, m)


def resized(call, n, m):
    sizes = {"n": n, "m": m}
    arrays = [np.round(normal(tensor, sizes) * 4) / 4 for tensor in call.inputs]
    return call._replace(arrays=arrays, sizes=sizes)


def check_at_other_sizes(call, kernel):
    for n, m in (0, 0), (0, 3), (3, 0), (1, 1), (2, 17), (35, 1), (19, 37), (24, 48):
        resized(call, n, m).check(kernel)


def over(*extents):
    return [te.reduce_axis((0, extent), f"r{k}") for k, extent in enumerate(extents)]


def _position(value, extent):
    return (te.abs(value) * 28).astype("int64") % extent


@operator(lambda n, m: [(n, m), (m, 35)])
def matmul(a, b):
    return ops.matmul(a, b)


@operator(lambda n, m: [(17, 3 * n), (19, 3 * n), (m, 17)])
def long_contraction(a, b, c):
    return ops.matmul(c, te.tanh(ops.matmul(a, ops.transpose(b)) / 8))


@operator(lambda n, m: [(2, 3, n + 2, m + 2), (5, 3, 3, 3)])
def padded_convolution(x, w):
    return ops.conv2d(x, w, padding=1)


@operator(lambda n, m: [(n, 4, 7, m + 3), (6, 2, 3, 3)])
def strided_grouped_convolution(x, w):
    return ops.conv2d(x, w, stride=2, padding=1, groups=2)


@operator(lambda n, m: [(1, 2, n + 5, m + 7), (3, 2, 3, 4)])
def dilated_convolution(x, w):
    return ops.conv2d(x, w, stride=(1, 3), padding=(2, 1), dilation=2)


@operator(lambda n, m: [(2, 5, n + 1, m), (7, m, 3, 3)])
def channels_last_convolution(x, w):
    return ops.conv2d(x, w, padding=1, layout="NHWC")


@operator(lambda n, m: [(1, 3, n + 1, m + 1), (3, 2, 4, 4)])
def transposed_convolution(x, w):
    return ops.conv2d_transpose(x, w, stride=2, padding=1)


@operator(lambda n, m: [(3, n + m), (3, m + 1)])
def long_filter(x, w):
    (k,) = over(w.shape[1])
    shape = (3, x.shape[1] - w.shape[1] + 1)
    return te.compute(shape, lambda c, t: te.sum(x[c, t + k] * w[c, k], axis=k))


@operator(lambda n, m: [(1, 3, n + 2, m + 2)])
def max_pooling(x):
    return ops.max_pool2d(x, 3, 2, 1)


@operator(lambda n, m: [(2, 2, n + 2, m + 2)])
def average_pooling(x):
    return ops.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False)


@operator(lambda n, m: [(2, n + 2, m + 3), (2, 3, 4)])
def dilation(x, w):
    p, q = over(3, 4)
    shape = (2, x.shape[1] - 2, x.shape[2] - 3)
    return te.compute(shape, lambda c, i, j: te.max(x[c, i + p, j + q] + w[c, p, q], axis=[p, q]))


@operator(lambda n, m: [(2, n, m)] * 3)
def causal_attention(q, k, v):
    (heads, n, _), (e,) = q.shape, over(q.shape[2])
    s = te.compute((heads, n, n), lambda h, i, j: te.sum(q[h, i, e] * k[h, j, e], axis=e) / 4)

    def attend(h, i, c):
        j, t = te.reduce_axis((0, i + 1)), te.reduce_axis((0, i + 1))
        return te.sum(te.exp(s[h, i, j] - te.logsumexp(s[h, i, t], axis=t)) * v[h, j, c], axis=j)

    return te.compute(q.shape, attend)


@operator(lambda n, m: [(n, m), (5,)])
def band(x, w):
    def near(i, c):
        j = te.reduce_axis((te.max(i - 2, 0), te.min(i + 3, x.shape[0])))
        return te.sum(te.tanh(x[j, c]) * w[j - i + 2], axis=j)

    return te.compute(x.shape, near)


@operator(lambda n, m: [(n, 3), (m, 3), (m,)])
def kernel_sum(x, z, b):
    j, d = over(z.shape[0], 3)
    pairs = (x.shape[0], z.shape[0])
    distance = te.compute(pairs, lambda i, j: te.sum((x[i, d] - z[j, d]) ** 2, axis=d), "distance")
    weight = te.compute(pairs, lambda i, j: te.exp(-distance[i, j]), "weight")
    return te.compute(pairs[:1], lambda i: te.sum(weight[i, j] * b[j], axis=j), "y")


@operator(lambda n, m: [(n, 11), (m + 1, 11)])
def nearest_neighbour(x, z):
    j, d = over(*z.shape)
    return te.compute(
        x.shape[:1], lambda i: te.min(te.sum((x[i, d] - z[j, d]) ** 2, axis=d), axis=j)
    )


@operator(lambda n, m: [(n, m + 1), (m + 1, 21)])
def max_plus_product(a, b):
    (k,) = over(b.shape[0])
    return te.compute((a.shape[0], 21), lambda i, j: te.max(a[i, k] + b[k, j], axis=k))


@operator(lambda n, m: [(3 * n,), (n, m)])
def sparse_rows(v, x):
    n = x.shape[0]
    column = te.compute(v.shape, lambda k: _position(v[k], n))
    start = te.compute((n + 1,), lambda i: 3 * i - te.if_then_else(i > 0, column[i - 1] % 3, 0))

    def row(i, d):
        k = te.reduce_axis((start[i], start[i + 1]))
        return te.sum(v[k] * x[column[k], d], axis=k)

    return te.compute(x.shape, row)


@operator(lambda n, m: [(n, m), (n,)])
def segment_maximum(x, key):
    def place(i, j):
        return (_position(key[i], 5), j), x[i, j]

    return te.scatter((5, x.shape[1]), x.shape, place, "max", init=-1.0)


@operator(lambda n, m: [(n, m)])
def histogram(x):
    return te.scatter((7,), x.shape, lambda i, j: ((_position(x[i, j], 7),), te.sin(x[i, j])))


@operator(lambda n, m: [(n, 5, m)])
def scans_along_every_axis(x):
    return ops.cumsum(te.tanh(ops.cumsum(ops.cumsum(x, 0), 1, reverse=True) / 8), 2)


@operator(lambda n, m: [(n, m), (n, m)])
def second_order_filter(x, a):
    def step(h, i, t):
        return x[i, t] + te.tanh(a[i, t]) * h[i, t - 1] / 2 - h[i, t - 2] / 4

    return te.scan(x.shape, step, axis=1) * a


@operator(lambda n, m: [(n, 5, m), (m, m)])
def recurrent_layer(x, w):
    (k,) = over(w.shape[0])

    def step(h, t, b, i):
        return te.tanh(x[t, b, i] + te.sum(h[t - 1, b, k] * w[i, k], axis=k) / 16)

    return te.scan(x.shape, step)


@operator(lambda n, m: [(4, n, 4 * m), (m, 4 * m), (n, m)])
def lstm(x, w, start):
    m = start.shape[1]

    def body(t, h, c):
        mixed = ops.matmul(h, w)

        def gate(k, b, i):
            return te.sigmoid(x[t, b, k * m + i] + mixed[b, k * m + i] / 8)

        cell = te.compute(c.shape, lambda *i: gate(0, *i) * c[i] + gate(1, *i) * gate(2, *i))
        return te.compute(h.shape, lambda *i: gate(3, *i) * te.tanh(cell[i])), cell

    return te.iterate(4, body, [start, start])[0]


@operator(lambda n, m: [(n, m)])
def diffusion(x):
    n = x.shape[0]

    def body(t, u):
        return [te.compute(x.shape, lambda i, j: (u[(i + 1) % n, j] + u[i, te.max(j - 1, 0)]) / 2)]

    return te.iterate(3, body, [x])[0]


@operator(lambda n, m: [(n, 3, m), (m, n)])
def transposes(x, y):
    return te.compute((3, *y.shape), lambda c, j, i: x[i, c, j] * y[j, i] + x[i, 0, j])


@operator(lambda n, m: [(1, 2, n, m)])
def upsampling(x):
    return te.tanh(ops.upsampling(x, 2))


@operator(lambda n, m: [(1, 2, n + 1, m + 1)])
def bilinear_resize(x):
    return ops.resize(x, (9, 21))


@operator(lambda n, m: [(n, 2 * m), (n, m)])
def rotation_of_pairs(x, angle):
    def rotate(t, d):
        other = te.if_then_else(d % 2 == 0, -x[t, d // 2 * 2 + 1], x[t, d // 2 * 2])
        return x[t, d] * te.cos(angle[t, d // 2]) + other * te.sin(angle[t, d // 2])

    return te.compute(x.shape, rotate)


@operator(lambda n, m: [(n, m + 3), (n, 5)])
def rearrangement(x, y):
    padded = ops.pad(x, [(0, 0), (2, 2)], "reflect")
    return ops.ravel(te.sin(ops.roll(ops.concatenate([padded, y], -1), 3, -1)))


@operator(lambda n, m: [(n + 1, m + 1), (m + 1,), (m + 1,)])
def normalisation(x, w, b):
    return ops.softmax(ops.layer_norm(x, None, w, b), 0)


@operator(lambda n, m: [(n + 1, 3, 2, m + 1), (3,), (3,)])
def batch_normalisation(x, w, b):
    return ops.batch_norm(x, None, None, w, b)


@operator(lambda n, m: [(n, m)])
def sorted_products(x):
    return ops.prod(1 + ops.sort(x) / 16, 0)


@operator(lambda n, m: [(n, m + 1), (m + 1,)])
def repeated_exponentials(x, w):
    rows, columns = x.shape
    (k,) = over(columns)
    total = te.compute((rows,), lambda i: te.sum(te.exp(x[i, k] * w[k]), axis=k))
    return te.compute(x.shape, lambda i, j: te.exp(x[i, j] * w[j]) / te.sqrt(total[i]))


@operator(lambda n, m: [(n + 1, 3), (n + 1, m), (n + 1, 2), (n + 1, 4)])
def neighbour_lists(position, key, pair, quad):
    (k,) = over(key.shape[1])

    def energy(i):
        j = (te.abs(key[i, k]) * 28).astype("int32") % key.shape[0]
        squares = sum((position[i, d] - position[j, d]) ** 2 for d in range(3))
        weight = pair[j, 0] * pair[j, 1] + quad[j, 0] * quad[j, 1] - quad[j, 2] * quad[j, 3]
        return te.sum(weight / (1 + squares), axis=k)

    return te.compute(key.shape[:1], energy)


@operator(lambda n, m: [(n * m, 3), (n * m, 3), (n * m, 4)])
def cross_products(u, v, w):
    def element(i, a):
        b, c = (a + 1) % 3, (a + 2) % 3
        return (u[i, b] * v[i, c] - u[i, c] * v[i, b]) * w[i, a] + w[i, 3]

    return te.compute(u.shape, element)


@operator(lambda n, m: [(2, n, m), (2, 9), (37,)])
def lookup_curves(x, short, long):
    def element(c, i, j):
        at = x[c, i, j] * 2 + 4.125
        low = te.floor(at).astype("int32")
        left, right = (
            te.if_then_else(te.all(k >= 0, k < 9), short[c, k], 0.0) for k in (low, low + 1)
        )
        wide = te.min(te.max(low.astype("int64") * 5 - j // 3, 0), 36)
        return left + (at - te.floor(at)) * (right - left) + long[wide]

    return te.compute(x.shape, element)


@operator(lambda n, m: [(n * m, 2), (n * m,)])
def periodic_deposit(position, charge):
    def share(p, *corner):
        index, weight = [], charge[p]
        for axis, (side, cells) in enumerate(zip(corner, (8, 7), strict=True)):
            at = 5 * position[p, axis] + 0.125
            index.append((te.floor(at).astype("int32") + side) % cells)
            weight = weight * te.if_then_else(side == 1, at - te.floor(at), 1 - at + te.floor(at))
        return tuple(index), weight

    return te.scatter((8, 7), (charge.shape[0], 2, 2), share)


@operator(lambda n, m: [(5, 2), (5,), (n, m)])
def splatting(centre, width, image):
    (g,) = over(5)

    def pixel(y, x):
        dy, dx = y / 8 - centre[g, 0], x / 8 - centre[g, 1]
        return image[y, x] * te.sum(te.exp(-(width[g] ** 2) * (dy * dy + dx * dx)), axis=g)

    return te.compute(image.shape, pixel)


@operator(lambda n, m: [(n, 4 * m), (1,)])
def stencil_with_a_source(u, source):
    def at(i, j):
        return te.if_then_else(te.all(i >= 0, i < u.shape[0], j >= 0, j < u.shape[1]), u[i, j], 0.0)

    def element(i, j):
        push = te.if_then_else(te.all(i == 7, j == 40), source[0], 0.0)
        return at(i - 1, j) * at(i + 2, j) + at(i, j - 1) - at(i, j + 1) + push

    return te.compute(u.shape, element)


@operator(lambda n, m: [(n * m, 11), (3, 11), (3, 11, 11)])
def triangular_whitening(x, mean, lower):
    k, r = over(3, 11)

    def whiten(i, k, r):
        (c,) = over(r + 1)
        return te.sum(lower[k, r, c] * (x[i, c] - mean[k, c]), axis=c) / 8

    z = te.compute((x.shape[0], 3, 11), whiten)
    return te.compute(x.shape[:1], lambda i: te.logsumexp(-te.sum(z[i, k, r] ** 2, r) / 2, k))
