"""The operators whose gradient costs TVM's tensor-expression autodiff published.

A figure is (iterations, multiplications, memory) under an all-ones head, as pinned in
tests/python/unittest/test_pass_autodiff.py of github.com/sgrechanik-h/tvm, commit 8cad2d1.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import te
from te import Tensor, compute, placeholder

Counts = tuple[int, int, int]

SIZES = {"m": 10}
# By (kernel, stride, dilation), on a 1x2x10x10 image with 2 filters and no padding.
_CONVOLUTIONS = {
    (1, 1, 1): (1001, 800, 405), (1, 2, 1): (505, 704, 407), (1, 3, 1): (469, 596, 407),
    (1, 1, 2): (1001, 800, 405), (1, 2, 2): (505, 704, 407), (1, 3, 2): (469, 596, 407),
    (1, 1, 3): (1001, 800, 405), (1, 2, 3): (505, 704, 407), (1, 3, 3): (469, 596, 407),
    (2, 1, 1): (3097, 2896, 417), (2, 2, 1): (1001, 2400, 417), (2, 3, 1): (561, 1248, 425),
    (2, 1, 2): (2825, 11072, 417), (2, 2, 2): (1057, 1968, 467), (2, 3, 2): (561, 6064, 425),
    (2, 1, 3): (2585, 10352, 417), (2, 2, 3): (673, 4160, 425), (2, 3, 3): (801, 1488, 449),
    (3, 1, 1): (6105, 5904, 437), (3, 2, 1): (2273, 28944, 599), (3, 3, 1): (1049, 1944, 599),
    (3, 1, 2): (5097, 21888, 437), (3, 2, 2): (1625, 2672, 487), (3, 3, 2): (689, 8416, 509),
    (3, 1, 3): (2377, 38528, 437), (3, 2, 3): (689, 8416, 509), (3, 3, 3): (801, 1488, 469),
}  # fmt: skip
# By (kernel, stride), on the same image.
_MAX_POOLS = {
    (1, 1): (200, 0, 200), (1, 2): (201, 400, 201), (1, 3): (201, 400, 201),
    (2, 1): (4001, 7200, 1801), (2, 2): (1001, 6600, 601), (2, 3): (785, 5512, 529),
    (3, 1): (18001, 34200, 3801), (3, 2): (6681, 69336, 1659), (3, 3): (1821, 11826, 687),
}  # fmt: skip
# Functions of a[i, j] and a[j, i], and the multiplications of each.
_WITH_TRANSPOSE: dict[str, tuple[Callable[[Any, Any], Any], int]] = {
    "add": (lambda u, v: u + v, 10000),
    "multiply": (lambda u, v: u * v, 10000),
    "exp": (lambda u, v: u + te.exp(v), 20000),
    "log": (lambda u, v: te.log(0.1 + te.abs(u + te.exp(v))), 70000),
    "sigmoid": (lambda u, v: te.sigmoid(u * u * v), 110000),
    "tanh": (lambda u, v: te.tanh(u * u * v), 110000),
    "sqrt": (lambda u, v: te.sqrt(u * u * v), 80000),
    "power": (lambda u, v: te.power(te.abs(u), v), 90000),
}


class Published(NamedTuple):
    name: str
    output: Tensor
    inputs: list[Tensor]  # to differentiate by
    counts: Counts


def _axes(*extents: Any) -> list[te.Expr]:
    return [te.reduce_axis((0, extent)) for extent in extents]


def _conv(x: Tensor, w: Tensor, stride: int = 1, pad: int = 0, dilation: int = 1) -> Any:
    side = x.shape[2]

    def framed(n: Any, c: Any, i: Any, j: Any) -> Any:
        inside = te.all(i >= pad, i < side + pad, j >= pad, j < side + pad)
        return te.if_then_else(inside, x[n, c, i - pad, j - pad], 0.0)

    image = compute((*x.shape[:2], side + 2 * pad, side + 2 * pad), framed) if pad else x
    out = (side + 2 * pad - dilation * (w.shape[2] - 1) - 1) // stride + 1
    c, p, q = _axes(*w.shape[1:])

    def body(n: Any, f: Any, i: Any, j: Any) -> Any:
        pixel = image[n, c, stride * i + dilation * p, stride * j + dilation * q]
        return te.sum(pixel * w[f, c, p, q], axis=[c, p, q])

    return compute((1, w.shape[0], out, out), body)


def _pool(reducer: Callable[..., Any], x: Tensor, size: int, stride: int) -> Any:
    out, (p, q) = (x.shape[2] - size) // stride + 1, _axes(size, size)
    return compute(
        (*x.shape[:2], out, out),
        lambda n, c, i, j: reducer(x[n, c, stride * i + p, stride * j + q], axis=[p, q]),
    )


def _with_transpose(function: Callable[[Any, Any], Any], a: Tensor) -> Any:
    return compute(a.shape, lambda i, j: function(a[i, j], a[j, i]))


def _matrices() -> Iterator[Published]:
    a, b, (k,) = placeholder((10, 10)), placeholder((10, 10)), _axes(10)
    for name, (function, count) in _WITH_TRANSPOSE.items():
        y = _with_transpose(function, a)
        yield Published(f"transposed {name}", y, [a], (10001, count, 101))
    y = compute(a.shape, lambda i, j: a[i, j] * (b[j, i] + a[j, i]))
    yield Published("transposed mix", y, [a], (10001, 10000, 101))
    for rounding in (te.floor, te.ceil, te.trunc, te.round):
        yield Published(rounding.__name__, rounding(a), [a], (100, 0, 100))
    y = compute((10,), lambda i: te.sum(a[i, k] * a[k, i], axis=k))
    yield Published("diagonal of a square", y, [a], (11001, 1000, 1101))
    y = compute(a.shape, lambda i, j: te.sum(a[i, k] * a[k, i] + 5, axis=k))
    yield Published("unused output axis", y, [a], (20001, 10000, 1101))
    y = compute(a.shape, lambda i, j: te.max(a[i, k] * a[k, j] + 5, axis=k))
    yield Published("max of products", y, [a], (110001, 310000, 20101))
    y = compute(a.shape, lambda i, j: te.sum(a[k, k] - a[te.min(j + k, 9), j] * a[i, k], axis=k))
    yield Published("clamped index", y, [a], (110001, 10000, 10101))
    product = te.comm_reducer(lambda u, v: u * v, lambda dtype: te.const(1, dtype))
    y = compute(a.shape, lambda i, j: product(a[i, k] + a[k, i], axis=k))
    yield Published("custom reducer", y, [a], (20001, 40000, 2101))
    v = placeholder((10,))
    sums = compute(v.shape, lambda i: v[i] + v[9 - i])
    products = compute(v.shape, lambda i: v[i] * v[9 - i])
    y = compute((), lambda: te.sum(sums[k] * products[k], axis=k))
    yield Published("mirrored dot", y, [v], (251, 230, 71))


def _layers() -> Iterator[Published]:
    x, w, w2, s = map(placeholder, [(1, 2, 4, 4), (5, 2, 3, 3), (2, 5, 3, 3), (1,)])
    yield Published("padded conv", _conv(x, w, pad=1), [x, w], (2953, 2880, 195))
    y = _conv(te.max(_conv(x, w, pad=1), 0.0), w2)
    yield Published("conv relu conv", y, [x, w, w2], (5633, 5320, 685))
    spread = compute(w.shape, lambda *i: s[0])
    yield Published("broadcast", spread, [s], (91, 0, 2))
    yield Published("conv of a broadcast", _conv(x, spread, pad=1), [x, s], (1892, 1728, 125))
    yield Published("average pool", _pool(te.sum, x, 2, 2) / 4, [x], (33, 32, 33))
    yield Published("max pool", _pool(te.max, x, 2, 2), [x], (161, 1056, 97))


def _residual_blocks() -> Iterator[Published]:
    x, w, (k,) = placeholder((1, 2, 5, 5)), placeholder((2, 2, 3, 3)), _axes(50)

    def flat(t: Tensor) -> Any:
        return compute((1, 50), lambda n, i: t[n, i // 25, i // 5 % 5, i % 5])

    yield Published("reshape", flat(x), [x], (50, 0, 50))
    block = x + _conv(x + _conv(x, w, pad=1), w, pad=1)
    yield Published("residual block", block, [x, w], (5334, 4950, 638))
    row = flat(block)
    for function in (te.sigmoid, te.tanh):
        yield Published(f"block {function.__name__}", function(row), [x, w], (6933, 7200, 955))
    peak = compute((1,), lambda n: te.max(row[n, k], axis=k))
    mass = compute((1,), lambda n: te.sum(te.exp(row[n, k] - peak[n]), axis=k))
    y = compute(row.shape, lambda n, i: te.exp(row[n, i] - peak[n]) / mass[n])
    yield Published("block softmax", y, [x, w], (9785, 12653, 1211))
    y = compute(row.shape, lambda n, i: row[n, i] - peak[n] - te.log(mass[n]))
    yield Published("block log-softmax", y, [x, w], (9786, 12601, 1163))
    yield Published("block log-softmax, weights", y, [w], (7836, 10601, 913))


def _slices() -> Iterator[Published]:
    top, bottom, x = map(placeholder, [(1, 2, 3, 5), (1, 2, 7, 5), (1, 2, 6, 5)])

    def joined(a: Tensor, b: Tensor) -> Any:
        return compute(
            (1, 2, 3 + b.shape[2], 5),
            lambda n, c, i, j: te.if_then_else(i < 3, a[n, c, i, j], b[n, c, i - 3, j]),
        )

    def half(start: int) -> Any:
        return compute(top.shape, lambda n, c, i, j: x[n, c, i + start, j])

    yield Published("concatenate", joined(top, bottom), [top, bottom], (100, 0, 100))
    yield Published("first half", half(0), [x], (61, 0, 61))
    yield Published("second half", half(3), [x], (61, 0, 61))
    yield Published("halves joined", joined(half(0), half(3)), [x], (74, 0, 74))
    yield Published("halves swapped", joined(half(3), half(0)), [x], (74, 0, 74))


def _rows() -> Iterator[Published]:
    x, w, (k,) = placeholder((4, 5)), placeholder((5, 5)), _axes(5)
    picks = placeholder((100,), "int32")
    at = compute(picks.shape, lambda i: te.min(te.abs(picks[i]), 19))
    y = compute(picks.shape, lambda i: x[at[i] // 5, at[i] % 5])
    yield Published("take", y, [x], (2101, 2000, 121))
    odds = te.exp(compute(x.shape, lambda i, j: te.sum(x[i, k] * w[j, k], axis=k)))
    total = compute((4,), lambda i: te.sum(odds[i, k], axis=k))
    y = compute(x.shape, lambda i, j: odds[i, j] / total[i])
    yield Published("dense softmax", y, [x, w], (433, 432, 166))


def _windows() -> Iterator[Published]:
    x = placeholder((1, 2, 10, 10))
    for (size, stride, dilation), counts in _CONVOLUTIONS.items():
        w = placeholder((2, 2, size, size))
        y = _conv(x, w, stride, dilation=dilation)
        yield Published(f"conv k{size} s{stride} d{dilation}", y, [x, w], counts)
    for (size, stride), counts in _MAX_POOLS.items():
        yield Published(f"max pool k{size} s{stride}", _pool(te.max, x, size, stride), [x], counts)


def _symbolic() -> Iterator[Published]:
    m = te.var("m")
    a, (k,) = placeholder((m, m)), _axes(m)
    yield Published(
        "symbolic add", _with_transpose(lambda u, v: u + v, a), [a], (10101, 10000, 201)
    )
    y = compute((m,), lambda i: te.sum(a[i, k] * a[k, i], axis=k))
    yield Published("symbolic diagonal", y, [a], (11101, 1000, 1201))


def published() -> Iterator[Published]:
    for group in (_matrices, _layers, _residual_blocks, _slices, _rows, _windows, _symbolic):
        yield from group()
