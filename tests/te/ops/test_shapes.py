"""Reshaping, joining, slicing and padding."""

import itertools

import numpy as np
import pytest

import autodiff
import lowering
import te
from te import ops
from tests.te.ops.harness import (
    assert_close,
    gradient,
    integers,
    like_numpy,
    like_torch,
    normal,
    run,
)

X = normal(2, 3, 4)


def moves_like(function, reference, x=X, symbolic=True):
    """For an operator that only moves elements: NumPy's values, and each head sent back."""
    like_numpy(function, reference, x, symbolic=symbolic)
    sources = reference(np.arange(1, x.size + 1).reshape(x.shape))
    head = normal(*sources.shape, seed=1)
    expected = np.bincount(sources.ravel(), head.ravel(), x.size + 1)[1:].reshape(x.shape)
    assert_close(gradient(function, x, head=head), expected.astype(float))


@pytest.mark.parametrize(
    ("codes", "shape"),
    [
        ((4, 0, 2), (4, 3, 2)),
        ((0, -1), (2, 12)),
        ((-1, 0), (8, 3)),
        ((2, -2), (2, 3, 4)),
        ((-2, 1, 1), (2, 3, 4, 1, 1)),
        ((-3, 4), (6, 4)),
        ((0, -3), (2, 12)),
        ((-3, -2), (6, 4)),
        ((-4, 1, 2, -2), (1, 2, 3, 4)),
        ((2, -4, -1, 3, -2), (2, 1, 3, 4)),
        (-1, (24,)),
        ((1, 4, 1, 6, 1), (1, 4, 1, 6, 1)),
    ],
)
def test_reshape_codes(codes, shape):
    moves_like(lambda x: ops.reshape(x, codes), lambda x: x.reshape(shape), symbolic=False)
    x, head = te.placeholder(X.shape), te.placeholder(shape)
    (dx,) = autodiff.differentiate(ops.reshape(x, codes), [x], head=head)
    assert lowering.estimate_performance(dx).iterations == X.size


@pytest.mark.parametrize(
    ("old", "new"),
    [((0, 3), (3, 0)), ((2, 0), (-1, 5)), ((), (1, 1)), ((1, 1), ()), ((1, 6), (2, 1, 3))],
)
def test_reshape_of_empty_and_single(old, new):
    moves_like(lambda x: ops.reshape(x, new), lambda x: x.reshape(new), normal(*old), False)


def test_symbolic_reshapes():
    moves_like(lambda x: ops.reshape(x, (0, -1)), lambda x: x.reshape(2, -1))
    moves_like(lambda x: ops.reshape(x, (x.shape[2], -1)), lambda x: x.reshape(4, -1))
    moves_like(lambda x: ops.reshape(x, (-1, 8)), lambda x: x.reshape(-1, 8))
    moves_like(ops.ravel, np.ravel)
    moves_like(ops.batch_flatten, lambda x: x.reshape(2, -1))
    like_numpy(lambda x, y: ops.reshape_like(x, y), lambda x, y: x.reshape(y.shape), X, X.T)


def test_a_symbolic_reshape_never_drops_elements():
    x = te.placeholder((te.var("n"),))
    with pytest.raises(IndexError):
        te.evaluate(ops.reshape(x, (-1, 2)), {x: np.ones(5)})


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("expand_dims", (0,)),
        ("expand_dims", ((-1, 1),)),
        ("transpose", ()),
        ("transpose", ((-2, 2, 0),)),
        ("flip", ()),
        ("flip", ((0, -1),)),
        ("roll", (5,)),
        ("roll", (-7, -1)),
        ("roll", ((1, 2, 4), (0, 1, 1))),
        ("roll", (1, (0, 2))),
        ("tile", (2,)),
        ("tile", ((2, 1, 0, 3),)),
        ("tile", ((2, 1, 3),)),
        ("ravel", ()),
    ],
)
@pytest.mark.parametrize("x", [X, normal(1, 0, 2)], ids=["full", "empty"])
def test_rearranging(name, arguments, x):
    function, reference = getattr(ops, name), getattr(np, name)
    moves_like(lambda x: function(x, *arguments), lambda x: reference(x, *arguments), x)


@pytest.mark.parametrize("axis", [None, 0, (-2, 0), ()])
def test_squeeze(axis):
    moves_like(lambda x: ops.squeeze(x, axis), lambda x: np.squeeze(x, axis), normal(1, 3, 1, 2))


def test_broadcasting_and_its_transpose():
    small = normal(3, 1)
    moves_like(
        lambda x: ops.broadcast_to(x, (2, x.shape[0], 4)),
        lambda x: np.broadcast_to(x, X.shape),
        small,
    )
    like_torch(ops.broadcast_to_like, lambda x, like: x.expand_as(like), small, X)
    for like in (small, normal(), normal(1, 1, 4), X):
        like_torch(ops.collapse_sum_like, lambda x, like: x.sum_to_size(like.shape), X, like)


@pytest.mark.parametrize("axis", [0, -1, None])
def test_concatenate(axis):
    def parts(x, library):
        return [x, library.flip(x), x, library.roll(x, 1, 0), x]

    moves_like(
        lambda x: ops.concatenate(parts(x, ops), axis), lambda x: np.concatenate(parts(x, np), axis)
    )


def test_concatenate_promotes_and_takes_empty_parts():
    arrays = normal(2, 3).astype("float32"), normal(0, 3), normal(1, 3).astype("float16")
    like_numpy(lambda *xs: ops.concatenate(xs), lambda *xs: np.concatenate(xs), *arrays)


@pytest.mark.parametrize("axis", [0, 2, -1])
@pytest.mark.parametrize("count", [1, 3])
def test_stack(axis, count):
    moves_like(
        lambda x: ops.stack([x, ops.flip(x), x][:count], axis),
        lambda x: np.stack([x, np.flip(x), x][:count], axis),
    )


@pytest.mark.parametrize("cuts", [1, 2, [1], [1, 3], [3, 1], [-1, 9], [], np.array([2])])
def test_split(cuts):
    symbolic = (2, 3) if isinstance(cuts, int) else True
    like_numpy(
        lambda x: ops.split(x, cuts, -1), lambda x: np.split(x, cuts, -1), X, symbolic=symbolic
    )
    moves_like(lambda x: ops.split(x, cuts, 2)[-1], lambda x: np.split(x, cuts, 2)[-1], X, False)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_strided_slice_is_pythons(step):
    bounds = list(itertools.product([None, -9, -2, 0, 1, 4, 2**63 - 1], repeat=2))
    like_numpy(
        lambda x: [ops.strided_slice(x, [a], [b], [step]) for a, b in bounds],
        lambda x: [x[a:b:step] for a, b in bounds],
        normal(5),
    )
    moves_like(
        lambda x: ops.strided_slice(x, [None, 1], [None], [step], axes=[-1, 1]),
        lambda x: x[:, 1:, ::step],
    )


def test_symbolic_slices_from_both_ends_have_one_length():
    like_numpy(
        lambda x: ops.strided_slice(x, 1, None) - ops.strided_slice(x, 0, -1), np.diff, X[0, 0]
    )


def test_a_slice_may_move_with_the_steps_of_a_recurrence():
    def windows(x):
        def step(t, total):
            return [total + ops.strided_slice(x, t, t + 2)]

        return te.iterate(4, step, [ops.zeros(2, x.dtype)])[0]

    like_numpy(windows, lambda x: np.cumsum([x[:-1], x[1:]], 1).T, normal(5), symbolic=False)


def test_slice_like():
    like = normal(1, 2)
    like_torch(ops.slice_like, lambda x, _: x[:1, :2], X, like)
    like_torch(lambda x, y: ops.slice_like(x, y, [1]), lambda x, _: x[:, :2], X, like)


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize(("mode", "reach"), [("raise", 2), ("clip", 30), ("wrap", 30)])
@pytest.mark.parametrize("shape", [(), (0,), (3, 2)])
def test_take(axis, mode, reach, shape):
    at = integers(-reach, reach, *shape, dtype="int8")
    moves_like(lambda x: ops.take(x, at, axis, mode), lambda x: np.take(x, at, axis, mode=mode))


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_is_shown(index):
    for function in (ops.take, ops.take_along_axis):
        with pytest.raises(IndexError, match=f"reaches {index}"):
            run(function, normal(3), [index])


@pytest.mark.parametrize(
    ("axis", "shape"), [(-1, (2, 3, 6)), (1, (1, 5, 4)), (0, (0, 3, 1)), (None, (5,))]
)
def test_take_along_axis(axis, shape):
    at = integers(-2, 2, *shape)
    like_numpy(
        lambda *a: ops.take_along_axis(*a, axis), lambda *a: np.take_along_axis(*a, axis), X, at
    )
    moves_like(
        lambda x: ops.take_along_axis(x, at, axis),
        lambda x: np.take_along_axis(x, at, axis),
        X,
        False,
    )


@pytest.mark.parametrize("shape", [(0,), (6,), (2, 6)])
def test_segment_sum(shape):
    like_torch(
        lambda x, ids: ops.segment_sum(x, ids, 5),
        lambda x, ids: x.new_zeros(5, 3).index_add(0, ids.ravel(), x.reshape(-1, 3)),
        normal(*shape, 3),
        integers(0, 4, *shape),
    )
    with pytest.raises(IndexError, match="reaches 2"):
        run(lambda x, ids: ops.segment_sum(x, ids, 2), normal(1), [2])


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
@pytest.mark.parametrize(
    "widths", [0, 1, (2, 0), [(0, 0), (1, 2), (9, 11)], np.array([[1], [0], [2]])]
)
def test_pad(mode, widths):
    moves_like(lambda x: ops.pad(x, widths, mode), lambda x: np.pad(x, widths, mode), X[:, :1])


@pytest.mark.parametrize("values", [2.5, (1, 2), [(1, 2), (3, 4)]])
@pytest.mark.parametrize("x", [normal(2, 3), integers(0, 9, 0, 2, dtype="int8")])
def test_pad_with_constants(x, values):
    like_numpy(
        lambda x: ops.pad(x, 1, constant_values=values),
        lambda x: np.pad(x, 1, constant_values=values),
        x,
    )


def test_reflect_padding_counts_each_copy():
    assert gradient(lambda x: ops.pad(x, 2, "reflect"), normal(3)).tolist() == [2, 3, 2]


def test_layout_transform():
    x = normal(2, 8, 3, 5)

    def blocked(x, size):
        return x.reshape(2, 8 // size, size, 3, 5).transpose(0, 1, 3, 4, 2)

    def convert(*layouts):
        def function(x):
            for source, target in itertools.pairwise(layouts):
                x = ops.layout_transform(x, source, target)
            return x

        return function

    moves_like(convert("NCHW", "HWNC"), lambda x: x.transpose(2, 3, 0, 1), x)
    moves_like(convert("NCHW", "NCHW4c"), lambda x: blocked(x, 4), x, symbolic=(2, 3, 5))
    moves_like(convert("NCHW", "NCHW4c", "NCHW2c"), lambda x: blocked(x, 2), x, symbolic=False)
    moves_like(convert("NCHW", "NCHW4c2n", "NHWC"), lambda x: x.transpose(0, 2, 3, 1), x, False)
