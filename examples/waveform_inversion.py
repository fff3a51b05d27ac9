"""Find a slow region in a plate from the echoes that reach its edge.

The gradient runs back through every step of the wave, yet only a few dozen of them are stored.
"""

import argparse

import numpy as np

import autodiff
import te

SIDE, TIME_STEPS = 64, 300
phase = (0.2 * (np.arange(TIME_STEPS) - 15)) ** 2
PULSE = ((1 - 2 * phase) * np.exp(-phase)).astype("float32")


@autodiff.custom_op
def record(speed, pulse):
    """What a row of receivers hears of a source on the other side."""
    source = te.compute(speed.shape, lambda i, j: (i == 2) & (j == SIDE // 2))

    def step(t, before, now):
        p = te.ops.pad(now, 1)
        laplacian = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * now
        return now, 2 * now - before + speed**2 * laplacian + source * pulse[t]

    rest = te.ops.zeros_like(speed)
    _, field = te.iterate(pulse.shape[0], step, (rest, rest))
    return field[:, -3, ::2]


def main(steps):
    rows, columns = np.indices((SIDE, SIDE))
    truth = 0.5 - 0.03 * np.exp(-((rows - 32) ** 2 + (columns - 24) ** 2) / 50)
    heard = record(truth.astype("float32"), PULSE)

    speed, momentum = np.full((SIDE, SIDE), 0.5, "float32"), 0
    for step in range(steps):
        traces, pullback = record.vjp(speed, PULSE)
        slope, _ = pullback(traces - heard)
        momentum = 0.8 * momentum + slope
        speed -= 2e-4 * momentum
        if step % 20 == 0 or step == steps - 1:
            print(f"step {step:3}: loss {((traces - heard) ** 2).sum() / 2:.5f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    main(parser.parse_args().steps)
