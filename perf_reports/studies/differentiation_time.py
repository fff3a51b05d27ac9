"""The time that it takes to differentiate deep networks."""

import platform
import time
import timeit
from collections.abc import Callable

import autodiff
import te
from te.ir.graph import placeholders_of, stages_of

DEPTHS = (200, 2000)
REPEATS = 3


def _dense(x: te.Tensor) -> te.Tensor:
    width = x.shape[1]
    w, k = te.placeholder((width, width), name="w"), te.reduce_axis((0, width))
    product: te.Tensor = te.compute(x.shape, lambda i, j: te.sum(x[i, k] * w[k, j], axis=k))
    return product


def perceptron(x: te.Tensor) -> te.Tensor:
    """4 stages: a matrix product, a bias, tanh and a skip connection."""
    result: te.Tensor = x + te.tanh(_dense(x) + te.placeholder(x.shape[1:], name="b"))
    return result


def convolution(x: te.Tensor) -> te.Tensor:
    """4 stages: padding, a convolution of width 3, max with 0 and a skip connection."""
    rows, width = x.shape
    w = te.placeholder((3, width, width), name="w")
    k, c = te.reduce_axis((0, 3)), te.reduce_axis((0, width))
    padded = te.compute(
        (rows + 2, width), lambda i, j: te.if_then_else(te.all(i > 0, i <= rows), x[i - 1, j], 0)
    )
    y = te.compute(x.shape, lambda i, j: te.sum(padded[i + k, c] * w[k, c, j], axis=[k, c]))
    result: te.Tensor = x + te.max(y, 0)
    return result


def softmax(x: te.Tensor) -> te.Tensor:
    """5 stages: a matrix product, then a maximum, exp, a sum and a quotient."""
    y, k = _dense(x), te.reduce_axis((0, x.shape[1]))
    peak = te.compute(x.shape[:1], lambda i: te.max(y[i, k], axis=k))
    odds = te.compute(x.shape, lambda i, j: te.exp(y[i, j] - peak[i]))
    total = te.compute(x.shape[:1], lambda i: te.sum(odds[i, k], axis=k))
    result: te.Tensor = te.compute(x.shape, lambda i, j: odds[i, j] / total[i])
    return result


LAYERS = (perceptron, convolution, softmax)


def network(layer: Callable[[te.Tensor], te.Tensor], stages: int) -> te.Tensor:
    y = te.placeholder((32, 64))
    for _ in range(stages // len(stages_of([layer(y)]))):
        y = layer(y)
    return y


def seconds_to_differentiate(y: te.Tensor) -> float:
    """By every input, under an arbitrary head. The garbage collector stays on."""
    inputs, head = placeholders_of([y]), te.placeholder(y.shape)
    timer = timeit.Timer(
        lambda: autodiff.differentiate(y, inputs, head), "gc.enable()", time.process_time
    )
    return min(timer.repeat(REPEATS, 1))


def report(depths: tuple[int, int] = DEPTHS) -> str:
    lines = [
        "# Time to differentiate",
        "",
        f"CPU seconds for `autodiff.differentiate` by every input, the best of {REPEATS} runs, on "
        f"{platform.machine()} with Python {platform.python_version()}.",
        "Made by `python -m perf_reports.studies.differentiation_time`.",
        "",
        f"| Network | {depths[0]:,} stages | {depths[1]:,} stages | Ratio |",
        "|---|--:|--:|--:|",
    ]
    for layer in LAYERS:
        short, long = (seconds_to_differentiate(network(layer, depth)) for depth in depths)
        lines.append(f"| {layer.__name__} | {short:.2f} | {long:.2f} | {long / short:.1f} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(report())
