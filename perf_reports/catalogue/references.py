"""Layers in plain NumPy, which share no code with `te.ops`."""

from typing import Any

import numpy as np


def log_softmax(x: Any) -> Any:
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def cross_entropy(logits: Any, labels: Any) -> Any:
    return -log_softmax(logits)[np.arange(len(labels)), labels].mean()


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
