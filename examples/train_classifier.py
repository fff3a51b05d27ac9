"""Train a small convolutional classifier with `autodiff.tensor` alone.

Each image is noise with one short stroke in it, and its class is the stroke's direction.
"""

import argparse

import numpy as np

import autodiff
from te import ops

SIDE, STROKE, FILTERS, BATCH = 12, 5, 8, 64
DIRECTIONS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])
random = np.random.default_rng(0)


def draw_batch():
    labels = random.integers(len(DIRECTIONS), size=BATCH)
    images = 0.2 * random.standard_normal((BATCH, 1, SIDE, SIDE), dtype="float32")
    for image, direction in zip(images, DIRECTIONS[labels], strict=True):
        centre = random.integers(STROKE // 2, SIDE - STROKE // 2, size=2)
        rows, columns = (centre + np.outer(np.arange(STROKE) - STROKE // 2, direction)).T
        image[0, rows, columns] += 1
    return images, labels


@autodiff.custom_op
def features(images, filters):
    """Operators inside a custom op are compiled together, and so are their gradients."""
    return ops.max(ops.relu(ops.conv2d(images, filters)), axis=(2, 3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps

    shapes = (FILTERS, 1, 3, 3), (len(DIRECTIONS), FILTERS), (len(DIRECTIONS),)
    parameters = [autodiff.tensor(0.3 * random.standard_normal(s), "float32") for s in shapes]
    filters, weights, bias = parameters
    for step in range(steps):
        images, labels = draw_batch()
        logits = ops.dense(features(images, filters), weights, bias)
        loss = ops.cross_entropy(logits, labels)
        loss.backward()
        for parameter in parameters:
            parameter -= 0.3 * parameter.grad
        if step % 20 == 0 or step == steps - 1:
            accuracy = np.mean(logits.numpy().argmax(axis=1) == labels)
            print(f"step {step:4}  loss {float(loss):.4f}  accuracy {accuracy:.0%}")


if __name__ == "__main__":
    main()
