"""For each entry of PyTorch's `op_db` that we can answer, the call to `te.ops` that does so."""

from collections.abc import Callable
from typing import NamedTuple

import torch.nn.functional as F

from te import ops


class Counterpart(NamedTuple):
    """`ours` takes PyTorch's arguments. `theirs(op, ...)` replaces `op(...)`, where they differ."""

    ours: Callable
    theirs: Callable | None = None
    refuses: str | None = None  # a pattern for the errors that stand for documented limits


def _same(names, prefix=""):
    return {prefix + name: Counterpart(getattr(ops, name)) for name in names.split()}


def _renamed(**names):
    return {theirs: Counterpart(getattr(ops, ours)) for theirs, ours in names.items()}


def _reduction(function):
    """In PyTorch, an empty tuple of axes means all of them."""

    def ours(x, dim=None, keepdim=False, **options):
        return function(x, None if dim == () else dim, keepdims=keepdim, **options)

    return Counterpart(ours)


def _padding(mode):
    def ours(x, widths, _=None, value=0):
        pairs = [(0, 0)] * x.ndim + [*zip(widths[::2], widths[1::2], strict=True)][::-1]
        return ops.pad(x, pairs[len(pairs) - x.ndim :], mode, value or 0)

    return Counterpart(ours, refuses="width of pad must be at least 0")


def _ctc_of_logits(loss, log_softmax):
    """PyTorch's gradient is right only behind a log_softmax."""
    return lambda x, *args, **options: loss(log_softmax(x, -1), *args, **options)


def _permuted(x, *order):
    return ops.transpose(x, order[0] if order and not isinstance(order[0], int) else order)


def _swapped(x, a, b):
    order = list(range(x.ndim))
    if order:
        order[a], order[b] = order[b], order[a]
    return ops.transpose(x, order)


def _gathered(x, dim, index):
    if 0 in index.shape:
        return ops.zeros(index.shape, x.dtype)
    if x.ndim and index.ndim:
        x = ops.slice_like(x, index, [a for a in range(x.ndim) if a != dim % x.ndim])
    lines = (ops.ravel(t) if not t.ndim else t for t in (x, index))
    return ops.reshape_like(ops.take_along_axis(*lines, dim), index)


def _with_alpha(function):
    return Counterpart(lambda a, b, alpha=1: function(a, ops.multiply(b, alpha)))


def _repeated(x, repeats, dim=None, **options):
    total = None if isinstance(repeats, int) else int(repeats.sample.sum())
    return ops.repeat_interleave(x, repeats, dim, **{"output_size": total, **options})


_ELEMENTWISE = """abs acos acosh asin asinh atan atan2 atanh ceil cos cosh digamma erf erfc erfinv
exp exp2 expm1 floor hypot isfinite isinf isnan lgamma log log10 log1p log2 logaddexp maximum
minimum round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""
_SAME = """arange broadcast_to cdist cummax cummin cumprod cumsum diag diag_embed diagonal eye flip
full full_like index_add index_put linspace log_softmax logcumsumexp logsumexp matmul ones ones_like
ravel roll scatter_add softmax stack std tile tril triu unfold var zeros zeros_like argmax argmin"""
_FUNCTIONAL = """adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
adaptive_max_pool2d adaptive_max_pool3d avg_pool1d avg_pool2d avg_pool3d
binary_cross_entropy binary_cross_entropy_with_logits celu conv1d conv2d conv3d conv_transpose1d
conv_transpose2d conv_transpose3d cosine_embedding_loss cosine_similarity cross_entropy elu
gaussian_nll_loss gelu glu group_norm hardsigmoid hardswish hardtanh hinge_embedding_loss huber_loss
instance_norm kl_div l1_loss layer_norm leaky_relu logsigmoid margin_ranking_loss max_pool1d
max_pool2d max_pool3d mish mse_loss multi_margin_loss multilabel_soft_margin_loss nll_loss normalize
pairwise_distance poisson_nll_loss prelu relu relu6 rms_norm selu silu smooth_l1_loss
soft_margin_loss softplus softsign triplet_margin_loss unfold"""
_INTERPOLATIONS = ("nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area")

COUNTERPARTS = {
    **_same(_ELEMENTWISE),
    **_same(_SAME),
    **_same(_FUNCTIONAL, "nn.functional."),
    **_renamed(mul="multiply", true_divide="divide", remainder="mod", pow="power", neg="negative"),
    **_renamed(eq="equal", ne="not_equal", gt="greater", ge="greater_equal", lt="less"),
    **_renamed(le="less_equal", clamp="clip", mm="matmul", bmm="matmul"),
    **_renamed(mv="matmul", dot="matmul", unsqueeze="expand_dims", take="take", repeat="tile"),
    **_renamed(reshape_as="reshape_like", expand_as="broadcast_to_like"),
    **_renamed(bitwise_left_shift="left_shift", bitwise_right_shift="right_shift"),
    **{f"round.decimals_{n}": Counterpart(ops.round) for n in ("0", "3", "neg_3")},
    **{f"{name}.unbiased": Counterpart(getattr(ops, name)) for name in ("var", "std")},
    **{
        f"{name}.with_dtype": Counterpart(getattr(ops, name)) for name in ("softmax", "log_softmax")
    },
    **{name: Counterpart(ops.norm) for name in ("norm", "norm.fro", "norm.inf")},
    **{
        f"nn.functional.interpolate.{mode}": Counterpart(ops.interpolate)
        for mode in _INTERPOLATIONS
    },
    "add": _with_alpha(ops.add),
    "sub": _with_alpha(ops.subtract),
    "sum": _reduction(ops.sum),
    "prod": _reduction(ops.prod),
    "mean": _reduction(ops.mean),
    "amax": _reduction(ops.max),
    "amin": _reduction(ops.min),
    "cat": Counterpart(ops.concatenate, refuses=r"shape \(0,\)"),
    "nn.functional.batch_norm": Counterpart(ops.batch_norm, refuses=r"shape \(0,\)"),
    "nn.functional.embedding": Counterpart(lambda w, x, **options: ops.embedding(x, w, **options)),
    "where": Counterpart(lambda a, condition, b: ops.where(condition, a, b)),
    "permute": Counterpart(_permuted),
    "transpose": Counterpart(_swapped),
    "reshape": Counterpart(ops.reshape),
    "squeeze": Counterpart(ops.squeeze, refuses="its size is not 1"),
    "gather": Counterpart(_gathered),
    "take_along_dim": Counterpart(
        lambda x, i, dim=None: ops.take_along_axis(x, i if dim is not None else ops.ravel(i), dim)
    ),
    "repeat_interleave": Counterpart(_repeated),
    "einsum": Counterpart(lambda operands, formula: ops.einsum(formula, *operands)),
    "tensordot": Counterpart(lambda a, b, dims: ops.tensordot(a, b, dims), refuses="sizes differ"),
    "sort": Counterpart(
        lambda x, dim=-1, descending=False, stable=False: ops.sort(x, dim, descending),
        lambda op, x, dim=-1, descending=False, stable=False: x.sort(
            dim=dim, descending=descending, stable=True
        )[0],
    ),
    "argsort": Counterpart(
        lambda x, dim=-1, descending=False, stable=False: ops.argsort(x, dim, descending),
        lambda op, x, dim=-1, descending=False, stable=False: x.argsort(
            dim=dim, descending=descending, stable=True
        ),
    ),
    "topk": Counterpart(lambda x, k, dim=-1, largest=True, _=True: ops.topk(x, k, dim, largest)),
    "quantile": Counterpart(
        lambda x, q, interpolation="linear", **options: ops.quantile(
            x, q, method=interpolation, **options
        )
    ),
    **_same("inv slogdet solve solve_triangular", "linalg."),
    "linalg.cholesky": Counterpart(ops.cholesky),
    "cholesky": Counterpart(ops.cholesky),
    "linalg.vector_norm": Counterpart(lambda x, ord=2, **options: ops.norm(x, ord, **options)),
    "nn.functional.linear": Counterpart(ops.dense),
    "nn.functional.one_hot": Counterpart(
        lambda x, num_classes=-1: ops.one_hot(x, num_classes), refuses="must be at least 0"
    ),
    "nn.functional.local_response_norm": Counterpart(
        lambda x, size, alpha=1e-4, beta=0.75, k=1: ops.lrn(x, size, 1, alpha, beta, k)
    ),
    "nn.functional.grid_sample": Counterpart(ops.grid_sample),
    "nn.functional.pad.constant": _padding("constant"),
    "nn.functional.pad.reflect": _padding("reflect"),
    "nn.functional.pad.replicate": _padding("edge"),
    "nn.functional.pad.circular": _padding("wrap"),
    "nn.functional.ctc_loss": Counterpart(
        _ctc_of_logits(ops.ctc_loss, ops.log_softmax),
        lambda op, *args, **options: _ctc_of_logits(op, F.log_softmax)(*args, **options),
    ),
    "nn.functional.scaled_dot_product_attention": Counterpart(
        lambda *args, **options: ops.scaled_dot_product_attention(
            *args, **options | {"dropout_p": 0}
        ),
        lambda op, *args, **options: op(*args, **options | {"dropout_p": 0}),
    ),
}
