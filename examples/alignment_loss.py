"""Learn one template for series that run at different speeds, under soft dynamic time warping."""

import argparse

import numpy as np

import autodiff
import te


@autodiff.custom_op
def soft_dtw(template, series, gamma=0.01):
    """For each series, the cost of its best monotone alignment, with a soft minimum."""

    def cell(cost, n, i, j):
        corner = te.if_then_else((i == 0) & (j == 0), 0, cost[n, i - 1, j - 1])
        up, left, diagonal = (-c / gamma for c in (cost[n, i - 1, j], cost[n, i, j - 1], corner))
        best = -gamma * te.logaddexp(te.logaddexp(up, left), diagonal)
        return (template[i] - series[n, j]) ** 2 + best

    shape = (series.shape[0], template.shape[0], series.shape[1])
    return te.scan(shape, cell, init=np.inf, axis=(1, 2))[:, -1, -1]


def main(steps):
    rng = np.random.default_rng(0)
    times = np.linspace(0, 1, 60) ** rng.uniform(0.5, 2, (32, 1))
    series = np.sin(2 * np.pi * times).astype("float32")

    template = np.linspace(0.1, -0.1, 40, dtype="float32")
    for step in range(steps):
        costs, pullback = soft_dtw.vjp(template, series)
        slope, _ = pullback(np.full_like(costs, 1 / len(costs)))
        template -= 0.05 * slope
        if step % 20 == 0 or step == steps - 1:
            print(f"step {step:3}: loss {costs.mean():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    main(parser.parse_args().steps)
