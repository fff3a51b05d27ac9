"""The operator library: NumPy's and PyTorch's operators, written in te with no gradient rules."""

from te.ops.activations import (
    cross_entropy,
    dropout,
    gelu,
    leaky_relu,
    log_softmax,
    prelu,
    relu,
    relu_grad,
    softmax,
    softplus,
)
from te.ops.arithmetic import (
    abs,
    add,
    cast,
    ceil,
    clip,
    divide,
    equal,
    exp,
    floor,
    greater,
    greater_equal,
    left_shift,
    less,
    less_equal,
    log,
    maximum,
    minimum,
    mod,
    multiply,
    negative,
    not_equal,
    power,
    right_shift,
    round,
    sigmoid,
    sqrt,
    subtract,
    tanh,
    trunc,
    where,
)
from te.ops.contractions import dense, einsum, matmul, tensordot
from te.ops.convolution import conv2d, conv2d_transpose, depthwise_conv2d
from te.ops.creation import (
    copy,
    device_copy,
    full,
    full_like,
    on_device,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from te.ops.detection import multibox_prior, multibox_transform_loc, nms
from te.ops.normalisation import batch_norm, bias_add, l2_normalize, layer_norm, lrn
from te.ops.ordering import argsort, flatnonzero, median, percentile, quantile, sort, topk
from te.ops.padding import pad
from te.ops.pooling import avg_pool2d, global_avg_pool2d, global_max_pool2d, max_pool2d
from te.ops.reductions import (
    argmax,
    argmin,
    collapse_sum_like,
    cumprod,
    cumsum,
    logsumexp,
    max,
    mean,
    min,
    prod,
    sum,
)
from te.ops.reshaping import batch_flatten, expand_dims, ravel, reshape, reshape_like, squeeze
from te.ops.sampling import grid_sample, resize, upsampling
from te.ops.shapes import (
    broadcast_to,
    broadcast_to_like,
    concatenate,
    flip,
    layout_transform,
    roll,
    stack,
    tile,
    transpose,
)
from te.ops.slicing import segment_sum, slice_like, split, strided_slice, take, take_along_axis
from te.ops.winograd import (
    conv2d_winograd_weight_transform,
    conv2d_winograd_without_weight_transform,
)

__all__ = [
    "abs", "add", "argmax", "argmin", "argsort", "avg_pool2d", "batch_flatten", "batch_norm",
    "bias_add", "broadcast_to", "broadcast_to_like", "cast", "ceil", "clip", "collapse_sum_like",
    "concatenate", "conv2d", "conv2d_transpose", "conv2d_winograd_weight_transform",
    "conv2d_winograd_without_weight_transform", "copy", "cross_entropy", "cumprod", "cumsum",
    "dense", "depthwise_conv2d", "device_copy", "divide", "dropout", "einsum", "equal", "exp",
    "expand_dims", "flatnonzero", "flip", "floor", "full", "full_like", "gelu", "global_avg_pool2d",
    "global_max_pool2d", "greater", "greater_equal", "grid_sample", "l2_normalize", "layer_norm",
    "layout_transform", "leaky_relu", "left_shift", "less", "less_equal", "log", "log_softmax",
    "logsumexp", "lrn", "matmul", "max", "max_pool2d", "maximum", "mean", "median", "min",
    "minimum", "mod", "multibox_prior", "multibox_transform_loc", "multiply", "negative", "nms",
    "not_equal", "on_device", "ones", "ones_like", "pad", "percentile", "power", "prelu", "prod",
    "quantile", "ravel", "relu", "relu_grad", "reshape", "reshape_like", "resize", "right_shift",
    "roll", "round", "segment_sum", "sigmoid", "slice_like", "softmax", "softplus", "sort", "split",
    "sqrt", "squeeze", "stack", "strided_slice", "subtract", "sum", "take", "take_along_axis",
    "tanh", "tensordot", "tile", "topk", "transpose", "trunc", "upsampling", "where", "zeros",
    "zeros_like",
]  # fmt: skip
