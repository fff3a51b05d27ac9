"""Operators in plain NumPy, which share no code with `te.ops`."""

import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np


def log_softmax(x: Any) -> Any:
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def standardised(x: Any, axes: tuple[int, ...]) -> Any:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def batch_norm(x: Any, *per_channel: Any) -> Any:
    mean, variance, weight, bias = (values[:, None, None] for values in per_channel)
    modes = standardised(x, (0, 2, 3)), (x - mean) / np.sqrt(variance + 1e-5)
    return [y * weight + bias for y in modes]


def lrn(x: Any, size: int, alpha: float) -> Any:
    channels = np.arange(x.shape[1])
    is_near = np.abs(channels[:, None] - channels) <= size // 2
    return x / (2 + alpha / size * np.einsum("cd,ndyx->ncyx", is_near, x * x)) ** 0.75


def segment_sum(data: Any, ids: Any, num_segments: int) -> Any:
    return np.stack([data[ids == segment].sum(axis=0) for segment in range(num_segments)])


def dropout(x: Any, rate: float, seed: int) -> Any:
    """SplitMix64, started from a hash of the seed, in Python's integers."""

    def mixed(state: int) -> int:
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    states = ((mixed(seed) + 0x9E3779B97F4A7C15 * k) % 2**64 for k in range(1, x.size + 1))
    uniform = np.reshape([mixed(state) / 2**64 for state in states], x.shape)
    return x * (uniform >= rate) / (1 - rate)


def erfinv(x: Any) -> Any:
    return np.vectorize(statistics.NormalDist().inv_cdf)((x + 1) / 2) / math.sqrt(2)


def digamma(x: Any) -> Any:
    """Its asymptotic series, far enough out, brought back by the recurrence."""
    steps = np.arange(100)
    far = np.asarray(x, "float64") + len(steps)
    series = np.log(far) - 1 / (2 * far) - 1 / (12 * far**2) + 1 / (120 * far**4)
    return series - (1 / (x[..., None] + steps)).sum(-1)


def elu(x: Any, alpha: float) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


def group_norm(x: Any, weight: Any, bias: Any, num_groups: int) -> Any:
    y = standardised(x.reshape(len(x), num_groups, -1), (2,)).reshape(x.shape)
    return y * weight[:, None, None] + bias[:, None, None]


def attention(query: Any, key: Any, value: Any, is_causal: bool) -> Any:
    odds = np.exp(query @ key.mT / math.sqrt(query.shape[-1]))
    odds = np.tril(odds) if is_causal else odds
    return odds / odds.sum(-1, keepdims=True) @ value


def cosine_similarity(a: Any, b: Any) -> Any:
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def running_best(better: Any) -> Callable[..., Any]:
    def running(x: Any, axis: int) -> Any:
        values = better.accumulate(x, axis)
        return values, np.maximum.accumulate((x == values) * np.arange(x.shape[-1]), axis)

    return running


def unfold(x: Any, dimension: int, size: int, step: int) -> Any:
    starts = np.arange(0, x.shape[dimension] - size + 1, step)
    return np.stack([x.take(starts + k, dimension) for k in range(size)], -1)


def added_at(x: Any, index: Any, values: Any) -> Any:
    result = x.copy()
    np.add.at(result, index, values)
    return result


def put_at(x: Any, index: Any, values: Any) -> Any:
    result = x.copy()
    for place, value in zip(index, values, strict=True):
        result[place] = value
    return result
