"""Connectionist temporal classification: the probability of a labelling, over all its alignments.

The states are the labels with a blank before, between and after them. At each frame an alignment
stays in its state, moves to the next, or skips a blank between two labels that differ.
"""

import math
from typing import Any

import te
from te.ir.tensor import Tensor
from te.ops import reductions
from te.ops.arguments import (
    as_float,
    as_integer,
    at_least_float32,
    operator,
    require_choice,
    require_integers,
    require_rank,
    require_shape,
)
from te.ops.indexing import compute, inside, over
from te.ops.losses import REDUCTIONS
from te.ops.reshaping import expand_dims, ravel, reshaped


def _labels(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """One row for each sequence, filled up with blanks."""
    if targets.ndim == 1:
        ends = reductions.cumsum(lengths)
    else:
        require_rank(targets, "The targets of ctc_loss", "batch", "labels")
        require_shape(targets, "The targets of ctc_loss", (*lengths.shape, targets.shape[1]))
    longest = targets.shape[-1]
    if lengths.data is not None and isinstance(longest, int):
        longest = min(longest, int(lengths.data.max(initial=0)))

    def element(n: Any, k: Any) -> Any:
        label = targets[ends[n] - lengths[n] + k] if targets.ndim == 1 else targets[n, k]
        return te.if_then_else(k < lengths[n], label.astype("int64"), blank)

    return compute((*lengths.shape, longest), element, "labels")


@operator
@at_least_float32
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability of each target, given `log_probs` of (frames, batch, classes).

    `targets` is (batch, labels) with any padding, or all the sequences end to end. "mean" divides
    each loss by the length of its target first.
    """
    require_choice(reduction, "The reduction of ctc_loss", REDUCTIONS)
    blank, is_single = as_integer(blank, "The blank of ctc_loss", least=0), log_probs.ndim == 2
    scores = as_float(expand_dims(log_probs, 1) if is_single else log_probs)
    require_rank(scores, "The log_probs of ctc_loss", "frames", "batch", "classes")
    frames, batch, _ = scores.shape
    require_integers(targets, "The targets of ctc_loss")
    durations, lengths = (x if x.ndim == 1 else ravel(x) for x in (input_lengths, target_lengths))
    for tensor, role in ((durations, "input_lengths"), (lengths, "target_lengths")):
        require_integers(tensor, f"The {role} of ctc_loss")
        require_shape(tensor, f"The {role} of ctc_loss", [batch])
    labels = _labels(targets, lengths, blank)
    states = 2 * labels.shape[1] + 1

    def class_of(n: Any, s: Any) -> Any:
        is_label = (s % 2 == 1) & inside(s // 2, labels.shape[1])
        return te.if_then_else(is_label, labels[n, s // 2], blank)

    classes = compute((batch, states), class_of, "classes")
    may_skip = compute(
        classes.shape,
        lambda n, s: te.all(s >= 2, s % 2 == 1, classes[n, s] != classes[n, s - 2]),
        "may_skip",
    )
    emitted = compute(
        (frames, batch, states),
        lambda t, n, s: te.if_then_else(t < durations[n], scores[t, n, classes[n, s]], -math.inf),
        "emitted",
    )
    start = compute(classes.shape, lambda n, s: te.if_then_else(s == 0, 0, -math.inf), "start")

    def step(alpha: Tensor, t: Any, n: Any, s: Any) -> Any:
        moved = te.if_then_else(s >= 1, alpha[t - 1, n, s - 1], -math.inf)
        skipped = te.if_then_else(te.all(s >= 2, may_skip[n, s]), alpha[t - 1, n, s - 2], -math.inf)
        return te.logaddexp(te.logaddexp(alpha[t - 1, n, s], moved), skipped) + emitted[t, n, s]

    alpha = te.scan(emitted.shape, step, start, dtype=scores.dtype, name="alpha")

    def loss(n: Any) -> Any:
        def final(s: Any) -> Any:
            return te.if_then_else(durations[n] == 0, start[n, s], alpha[durations[n] - 1, n, s])

        last = 2 * lengths[n].astype("int64")
        value = -te.logaddexp(final(last), te.if_then_else(last == 0, -math.inf, final(last - 1)))
        return te.if_then_else(value == math.inf, 0, value) if zero_infinity else value

    losses, n = compute((batch,), loss, "ctc_loss"), over(batch, "n")
    if reduction == "none":
        return reshaped(losses, [], "ctc_loss") if is_single else losses
    if reduction == "sum":
        return reductions.sum(losses)
    return compute((), lambda: te.sum(losses[n] / te.max(lengths[n], 1), n) / batch, "ctc_loss")
