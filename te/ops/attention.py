"""Attention, and tables of embeddings."""

import math
from collections.abc import Callable
from typing import Any

import te
from te.core import dtypes
from te.core.nodes import is_const
from te.frontend.broadcasting import broadcast_read
from te.ir.tensor import Tensor
from te.ops.activations import dropout
from te.ops.arguments import (
    as_extent,
    as_float,
    as_fraction,
    as_integer,
    as_number,
    at_least_float32,
    operator,
    require_integers,
    require_least_rank,
    require_rank,
    require_shape,
)
from te.ops.distances import norm
from te.ops.indexing import (
    Size,
    compute,
    exact_quotient,
    is_below,
    over,
    replaced,
    with_index_names,
)
from te.ops.reshaping import reshaped
from te.ops.shapes import leading_shape, require_broadcastable

_LENGTH_MARGIN = 1e-7  # by which PyTorch keeps a shortened row within max_norm


def _with_head_groups(x: Tensor, groups: Size, heads: Size) -> Tensor:
    """x with its axis of heads split in two: the group, and the head within it."""
    if x.ndim < 3:
        return x
    count = x.shape[-3]
    split = (1, 1) if count == 1 else (groups, exact_quotient(count, groups))
    if count not in (1, groups, heads) or split[1] is None:
        raise ValueError(
            f"With enable_gqa, the {heads} heads of the query must be a multiple of the {groups} "
            f"of both the key and the value, but {x.name} is {x.shape}."
        )
    return reshaped(x, replaced(x.shape, x.ndim - 3, *split), x.name)


@operator
@at_least_float32
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    seed: Any = 0,
) -> Tensor:
    """softmax(query @ key.mT * scale + mask) @ value, over broadcast leading axes.

    A boolean mask says which keys count, and one of floats is added. A query that may see no key
    gives zeros. `seed` is that of `dropout`.
    """
    name = "scaled_dot_product_attention"
    for x in (query, key, value):
        require_least_rank(x, f"An operand of {name}", "...", "positions", "features")
    if enable_gqa and min(query.ndim, key.ndim) > 2 and key.shape[-3] != query.shape[-3]:
        groups, heads = key.shape[-3], query.shape[-3]
        operands = [
            x if x is None else _with_head_groups(x, groups, heads)
            for x in (query, key, value, attn_mask)
        ]
        arguments: list[Any] = [*operands, dropout_p, is_causal, scale]
        options: dict[str, Any] = {"seed": seed}
        y = scaled_dot_product_attention(*arguments, **options)
        return reshaped(y, (*y.shape[:-4], heads, *y.shape[-2:]), name)
    query, (queries, depth), keys = as_float(query), query.shape[-2:], key.shape[-2]
    require_shape(key, f"To match {query.name} {query.shape}, a key", (*key.shape[:-1], depth))
    wanted = (*value.shape[:-2], keys, value.shape[-1])
    require_shape(value, f"To match {key.name} {key.shape}, a value", wanted)
    batch = leading_shape([query, key, value], 2)
    if attn_mask is not None:
        require_broadcastable(attn_mask, (*batch, queries, keys))
        if attn_mask.dtype in dtypes.INTEGERS:
            raise TypeError(
                f"The attn_mask {attn_mask.name} is {attn_mask.dtype}. Convert it to bool to "
                "choose keys, or to floats to add it."
            )
    gain = te.rsqrt(te.max(depth, 1)) if scale is None else as_number(scale, f"The scale of {name}")
    d, k = over(depth, "d"), over(keys, "j")
    leading = [f"b{n}" for n in range(len(batch))] if len(batch) > 2 else "bh"[: len(batch)]

    def define(name: str, element: Callable[..., Any], **sizes: Size) -> Tensor:
        shape, names = (*batch, queries, *sizes.values()), (*leading, "i", *sizes)
        return compute(shape, with_index_names(names, element), name)

    def product(*index: Any) -> Any:
        *at, i, j = index
        return te.sum(broadcast_read(query, (*at, i, d)) * broadcast_read(key, (*at, j, d)), d)

    products = define("products", product, j=keys)

    def score(*index: Any) -> Any:
        result = products[index] * gain
        if attn_mask is not None and attn_mask.dtype == "bool":
            result = te.if_then_else(broadcast_read(attn_mask, index), result, -math.inf)
        elif attn_mask is not None:
            result = result + broadcast_read(attn_mask, index).astype(result.dtype)
        return te.if_then_else(index[-1] <= index[-2], result, -math.inf) if is_causal else result

    scores = define("scores", score, j=keys)

    def shift(*row: Any) -> Any:
        greatest = te.max(scores(*row, k), axis=k)
        return te.stop_gradient(te.if_then_else(greatest == -math.inf, 0, greatest))

    peak = define("peak", shift)
    weights = define("weights", lambda *i: te.exp(scores[i] - peak[i[:-1]]), j=keys)
    total = define("total", lambda *row: te.sum(weights(*row, k), k))
    share = define("share", lambda *i: te.if_then_else(total[i] == 0, 0, 1 / total[i]))
    kept = weights
    if not is_const(as_fraction(dropout_p, f"The dropout_p of {name}").node, 0):
        kept = dropout(weights, dropout_p, seed)

    def mix(*index: Any) -> Any:
        *at, i, e = index
        return te.sum(kept(*at, i, k) * broadcast_read(value, (*at, k, e)), k)

    mixed = define("mixed", mix, e=value.shape[-1])
    return define("attention", lambda *i: mixed[i] * share[i[:-1]], e=value.shape[-1])


@operator
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` at the indices x. The row `padding_idx` gets no gradient.

    `max_norm` shortens the rows that are returned, and leaves the table as it is. The gradient
    passes that by, and is dense whatever `sparse` says.
    """
    require_integers(x, "The indices of embedding")
    require_rank(weight, "The weight of embedding", "rows", "features")
    rows, features = weight.shape
    shape, is_float = (*x.shape, features), dtypes.is_float(weight.dtype)
    if padding_idx is not None:
        padding_idx = as_integer(padding_idx, "The padding_idx of embedding")
        if is_below(rows, max(padding_idx + 1, -padding_idx)):
            raise ValueError(
                f"The padding_idx {padding_idx} is no row of {weight.name} {weight.shape}."
            )
        padding_idx = padding_idx + rows if padding_idx < 0 else padding_idx

    def element(*index: Any) -> Any:
        row = x[index[:-1]]
        entry = weight[row, index[-1]]
        if padding_idx is None or not is_float:
            return entry
        return te.if_then_else(row == padding_idx, te.stop_gradient(entry), entry)

    found = compute(shape, element, "embedding")
    if not is_float or (max_norm is None and not scale_grad_by_freq):
        return found
    lengths = norm(found, norm_type, -1)
    uses = te.scatter([rows], x.shape, lambda *i: (x[i], 1), name="uses")

    def adjusted(*index: Any) -> Any:
        entry, length = te.stop_gradient(found[index]), te.stop_gradient(lengths[index[:-1]])
        slope = (found[index] - entry) / (uses[x[index[:-1]]] if scale_grad_by_freq else 1)
        if max_norm is not None:
            limit = as_number(max_norm, "The max_norm of embedding")
            entry = entry * te.if_then_else(length > limit, limit / (length + _LENGTH_MARGIN), 1)
        return entry + slope

    return compute(shape, adjusted, "embedding")


@operator
def one_hot(x: Tensor, num_classes: Size) -> Tensor:
    """For each index in x, `num_classes` integers, which are 1 at that index and 0 elsewhere."""
    require_integers(x, "The indices of one_hot")
    shape = (*x.shape, as_extent(num_classes, "The num_classes of one_hot"))
    return te.scatter(shape, x.shape, lambda *i: ((*i, x[i]), 1), name="one_hot")
