"""PyTorch's operators at symbolic sizes, and where its own samples (test_opinfo.py) do not go."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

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
    torch_module,
)

torch = torch_module()
F = torch.nn.functional
INF, NAN = math.inf, math.nan
X, VOLUME = normal(2, 4, 7), normal(2, 4, 5, 6, 7)
Q, K, V = normal(2, 4, 3, 5), normal(2, 4, 6, 5), normal(2, 4, 6, 7)
ROWS = np.array([3, 0, 3, 1, 3])


def calling(name, *args, **options):
    return name, lambda operator, *xs: operator(*xs, *args, **options)


CALLS = [
    (*calling("conv1d", None, 2, 1, 2), X, normal(5, 4, 3)),
    (*calling("conv3d", padding=(1, 0, 2)), VOLUME[:, :, :3], normal(1, 4, 2, 1, 3)),
    (*calling("conv_transpose1d", None, 2, 1, 1), X, normal(4, 5, 3)),
    (*calling("max_pool1d", 3, 2, 1, return_indices=True), X.round()),
    (*calling("avg_pool3d", 2, ceil_mode=True), VOLUME),
    (*calling("adaptive_avg_pool2d", (3, None)), X),
    (*calling("adaptive_max_pool1d", 3, True), X.round()),
    (*calling("adaptive_max_pool2d", (2, 1), True), X),
    (*calling("interpolate", scale_factor=1.5, mode="linear"), X),
    (*calling("interpolate", (3, 9), mode="bicubic"), V),
    *(
        (*calling("interpolate", size, mode=mode, align_corners=corners, antialias=True), V)
        for mode in ("bilinear", "bicubic")
        for size, corners in (((4, 2), False), ((2, 11), True))
    ),
    (*calling("group_norm", 2), VOLUME),
    (*calling("instance_norm"), X),
    ("rms_norm", lambda f, x, w: f(x, w.shape, w), X, normal(7)),
    (*calling("glu", 1), X),
    (*calling("var", (0, 2), correction=0.5, keepdim=True), X),
    (*calling("std", -1), X),
    (*calling("norm", 3, 1), X),
    (*calling("cdist", 1.5), Q, K[0]),
    (*calling("cummax", 2), X.round()),
    (*calling("logcumsumexp", 1), 300 * X),
    (*calling("tril", -1), X),
    (*calling("diag", 2), X[0]),
    (*calling("diag", -2), X[0, 0]),
    (*calling("repeat_interleave", 3, 1), X),
    (*calling("unfold", (2, 3), padding=1), V),
    (*calling("scaled_dot_product_attention", is_causal=True), Q, K, V),
    (*calling("scaled_dot_product_attention", scale=0.3), Q, K[0], V[:1], normal(3, 6)),
    (*calling("scaled_dot_product_attention"), Q, K, V, np.tri(3, 6, -1, dtype=bool)),
    (*calling("embedding", -2), ROWS, normal(5, 3)),
    (*calling("embedding", scale_grad_by_freq=True), ROWS, normal(5, 3)),
    ("embedding", lambda f, x, w: f(x, w * 1, max_norm=1.2), ROWS, normal(5, 3)),
    ("index_add", lambda f, x, i, y: f(x, 1, i, y, alpha=2), X, ROWS, normal(2, 5, 7)),
    ("scatter_add", lambda f, x, i: f(x, -1, i, x * x), X, integers(0, 7, 2, 4, 7)),
    ("index_put", lambda f, x, i, y: f(x, (i - 3, i), y, True), V[0], ROWS, normal(7)),
    (*calling("kl_div", reduction="batchmean"), X, X**2),
    (*calling("binary_cross_entropy_with_logits"), np.array([-800, 0, 800.0]), np.full(3, 0.3)),
]


@pytest.mark.parametrize("case", CALLS, ids=lambda case: case[0])
def test_like_pytorch(case):
    name, call, *arrays = case
    ours, theirs = getattr(ops, name), getattr(F, name, None) or getattr(torch, name)
    like_torch(lambda *xs: call(ours, *xs), lambda *xs: call(theirs, *xs), *arrays)


def test_grouped_queries():
    def call(library):
        return lambda *xs: library.scaled_dot_product_attention(*xs, enable_gqa=True)

    like_torch(call(ops), call(F), Q, K[:, :2], V[:, :2], normal(4, 3, 6), symbolic=(3, 5, 6, 7))


def test_attention_drops_weights_after_it_scales_them():
    y = run(lambda q: ops.scaled_dot_product_attention(0 * q, q, ops.eye(3), None, 0.5, seed=3), Q)
    assert_allclose(np.unique(y), [0, 2 / 3])


def test_channels_last_in_other_ranks():
    weight = normal(3, 4, 2)
    like_torch(
        lambda x: ops.resize(ops.conv1d(x.mT, weight, layout="NWC"), 9, "linear", layout="NWC").mT,
        lambda x: F.interpolate(F.conv1d(x, torch.tensor(weight)), 9, mode="linear"),
        X,
        symbolic=(2, 7),
    )
    like_torch(lambda x: ops.upsampling(x, 2), lambda x: F.interpolate(x, None, 2), VOLUME[:1])


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_ctc_with_padding_empty_targets_and_impossible_ones(reduction):
    padded, frames = np.array([[1, 1, 2], [2, -7, 99], [0, 0, 0], [2, 2, 2]]), [6, 3, 2, 4]
    lengths = np.array([3, 1, 0, 3])

    def loss(library):
        return lambda x, targets, lengths: library.ctc_loss(
            library.log_softmax(x, -1),
            targets,
            torch.tensor(frames) if library is F else frames,
            lengths,
            0,
            reduction,
            True,
        )

    for targets in (padded, np.array([1, 1, 2, 2, 2, 2, 2])):
        like_torch(loss(ops), loss(F), normal(6, 4, 5), targets, lengths, symbolic=(3, 5, 6, 7))
    assert run(lambda x: ops.ctc_loss(x, [1, 1], 2, 2), normal(2, 3)) == INF
    with pytest.raises(IndexError):
        run(lambda x, n: ops.ctc_loss(x, [1], n, 1), normal(2, 3), 3)


@pytest.mark.parametrize(
    "index",
    [
        (ROWS % 2,),
        (None, ROWS),
        (ROWS % 2, None, -ROWS),
        (np.eye(2, 4, dtype=bool),),
        (None, [True, False] * 2),
    ],
)
def test_index_put_is_numpys_assignment(index):
    key = tuple(slice(None) if item is None else item for item in index)
    values = normal(*X[key].shape)

    def assigned(x, values):
        x = x.copy()
        x[key] = values
        return x

    like_numpy(lambda x, v: ops.index_put(x, index, v), assigned, X, values, symbolic=False)
    like_numpy(
        lambda x: ops.index_put(x, index, 0.5), lambda x: assigned(x, 0.5), X, symbolic=False
    )


def test_only_the_value_that_stays_gets_a_gradient():
    assert gradient(lambda v: ops.index_put(np.zeros(4), (ROWS,), v), normal(5)).tolist() == [
        0,
        1,
        0,
        1,
        1,
    ]


def test_repeats_that_come_at_the_call_must_fill_the_result():
    def repeated(counts):
        return run(lambda n: ops.repeat_interleave([5, 6, 7], n, output_size=3), counts).tolist()

    assert repeated([0, 2, 1]) == [6, 6, 7]
    for counts in ([1, 1, 0], [2, 1, 1], [2, -1, 2]):
        with pytest.raises(IndexError):
            repeated(counts)


def test_ranges_of_a_symbolic_size():
    like_numpy(lambda x: ops.arange(x.shape[2], 1, -2), lambda x: np.arange(7, 1, -2), X)
    like_numpy(
        lambda x: x * ops.linspace(0, 0.1, x.shape[2]), lambda x: x * np.linspace(0, 0.1, 7), X
    )
    like_numpy(lambda x: ops.eye(*x.shape[1:], dtype=x.dtype), lambda x: np.eye(4, 7), X)


@pytest.mark.parametrize("name", ["silu", "mish", "hardswish", "elu", "logsigmoid"])
def test_activations_reach_their_limits(name):
    x, function = np.float32([-INF, INF, NAN]), getattr(ops, name)
    low, high = {"elu": (-1, INF), "logsigmoid": (-INF, 0)}.get(name, (0, INF))
    assert_array_equal(run(function, x), [low, high, NAN])
    assert gradient(function, x)[:2].tolist() == ([1, 0] if name == "logsigmoid" else [0, 1])


def test_lengths_have_no_slope_at_zero():
    for function in (ops.norm, ops.std, lambda x: ops.norm(x, 0.5), lambda x: ops.cdist(x, x)):
        assert_array_equal(gradient(function, np.zeros((2, 3))), 0)


def test_a_wrong_certainty_still_has_a_slope():
    p, target = np.array([0, 1, 0, 1.0]), np.array([0, 0, 1, 1.0])

    def losses(p):
        return ops.binary_cross_entropy(p, target, reduction="none")

    assert run(losses, p).tolist() == [0, 100, 100, 0]
    assert gradient(losses, p).tolist() == [1, 1e12, -1e12, -1]


HUGE = {
    "layer_norm": ops.layer_norm,
    "batch_norm": ops.batch_norm,
    "instance_norm": ops.instance_norm,
    "group_norm": lambda x: ops.group_norm(x, 2),
    "rms_norm": lambda x: ops.rms_norm(x, eps=1e-6),
    "norm": ops.norm,
    "std": ops.std,
    "cosine_similarity": lambda x: ops.cosine_similarity(x, ops.flip(x)),
}


@pytest.mark.parametrize("name", HUGE)
def test_values_whose_squares_overflow(name):
    def function(x):
        return te.sin(y) if (y := HUGE[name](x)).ndim else y

    x = (1e30 * X).astype("float32")
    for evaluate in (run, gradient):
        expected = evaluate(function, x.astype("float64"))
        assert_allclose(evaluate(function, x), expected, 1e-4, 1e-5 * abs(expected).max())


def test_equal_huge_values_are_standardised_to_zero():
    assert_array_equal(run(ops.layer_norm, np.full(4, 2.0**100, "float32")), 0)


def test_instance_norm_updates_running_statistics():
    def reference(x):
        stats = x.new_zeros(4), x.new_ones(4)
        return F.instance_norm(x, *stats, momentum=0.3), *stats

    like_torch(
        lambda x: ops.instance_norm(x, np.zeros(4), np.ones(4), momentum=0.3, return_stats=True),
        reference,
        X,
        symbolic=(2, 7),
    )


def test_a_long_running_logsumexp_keeps_its_digits():
    y = run(lambda x: ops.logcumsumexp(x, 0), np.float32([17, *[0] * 1100]))
    assert_allclose(y[-1] - 17, 1100 / math.exp(17), 0.05)


@pytest.mark.parametrize("axis", [0, -1])
def test_an_axis_of_a_scalar(axis):
    same = "sum prod max min mean logsumexp cumsum cumprod logcumsumexp flip squeeze sort median"
    expected = dict.fromkeys(same.split(), 3) | {"softmax": 1, "log_softmax": 0, "argmax": 0}
    for name, value in expected.items():
        result = run(lambda x, name=name: getattr(ops, name)(x, dim=axis), 3.0)
        assert (result.shape, result) == ((), value), name
    assert_close(run(lambda x: ops.cummax(x, axis).values, 3.0), 3.0)
    with pytest.raises(ValueError, match="axis 1 is out of range"):
        ops.sum(te.placeholder(()), 1)
