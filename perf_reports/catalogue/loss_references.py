"""Losses in plain NumPy, which share no code with `te.ops`. Each gives the mean."""

import itertools
from typing import Any

import numpy as np

from perf_reports.catalogue.references import cosine_similarity, log_softmax


def huber(x: Any, target: Any, delta: float) -> Any:
    size = abs(x - target)
    return np.where(size < delta, size**2 / 2, delta * (size - delta / 2)).mean()


def nll(log_probabilities: Any, labels: Any) -> Any:
    return -log_probabilities[np.arange(len(labels)), labels].mean()


def cross_entropy(logits: Any, labels: Any) -> Any:
    return nll(log_softmax(logits), labels)


def binary_cross_entropy(p: Any, target: Any) -> Any:
    return -(target * np.log(p) + (1 - target) * np.log(1 - p)).mean()


def logistic(logits: Any, target: Any) -> Any:
    return (np.logaddexp(0, logits) - target * logits).mean()


def gaussian(x: Any, target: Any, variance: Any) -> Any:
    return (np.log(variance) + (x - target) ** 2 / variance).mean() / 2


def hinge_embedding(x: Any, sign: Any) -> Any:
    return np.where(sign > 0, x, (1 - x).clip(0)).mean()


def cosine_embedding(a: Any, b: Any, sign: Any) -> Any:
    cosine = cosine_similarity(a, b)
    return np.where(sign > 0, 1 - cosine, cosine.clip(0)).mean()


def triplet_margin(anchor: Any, positive: Any, negative: Any) -> Any:
    near, far = (np.linalg.norm(anchor - other + 1e-6, axis=1) for other in (positive, negative))
    return (1 + near - far).clip(0).mean()


def multi_margin(x: Any, labels: Any) -> Any:
    is_right = np.eye(x.shape[1], dtype=bool)[labels]
    return ((1 - x[is_right][:, None] + x).clip(0) * ~is_right).mean()


def ctc(log_probabilities: Any, targets: Any, durations: Any, lengths: Any) -> Any:
    """By trying every path."""
    losses, classes = [], range(log_probabilities.shape[2])
    for n, (target, frames, length) in enumerate(zip(targets, durations, lengths, strict=True)):
        scores = [
            log_probabilities[range(frames), n, path].sum()
            for path in itertools.product(classes, repeat=frames)
            if [label for label, _ in itertools.groupby(path) if label] == list(target[:length])
        ]
        losses.append(-np.logaddexp.reduce(scores) / length)
    return np.mean(losses)
