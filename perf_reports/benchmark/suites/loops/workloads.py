"""The sizes and inputs of the group `loops`."""

import functools

import numpy as np

from lowering.runtime.arrays import Array, Shape
from perf_reports.benchmark.suites.loops import operators as ops
from perf_reports.benchmark.workload import Generator, Workload, as_float32, normal, uniform


def _state_space(rng: Generator, shapes: list[Shape]) -> list[Array]:
    u, b, c, skip = normal(rng, [shapes[0], *shapes[3:]])
    return [u, uniform(rng, 0.001, 0.1, shapes[1]), uniform(rng, -16, -1, shapes[2]), b, c, skip]


def _sequence_and_weights(rng: Generator, shapes: list[Shape]) -> list[Array]:
    weights = normal(rng, shapes[1:], shapes[0][2] ** -0.5)
    return [*normal(rng, shapes[:1]), *weights]


def _scores_and_lengths(rng: Generator, shapes: list[Shape]) -> list[Array]:
    batch, most, _ = shapes[0]
    scores = normal(rng, shapes[:2])
    return [*scores, np.append(most, rng.integers(3 * most // 4, most + 1, batch - 1))]


def _survey(rng: Generator, shapes: list[Shape]) -> list[Array]:
    grid, (steps,), receivers, _ = shapes
    phase = (0.12 * (np.arange(steps) - 30)) ** 2
    ricker = (1 - 2 * phase) * np.exp(-phase)
    speed = rng.uniform(0.45, 0.55, grid)
    return [*as_float32(speed, ricker), *rng.integers(0, grid[0], (2, *receivers))]


def _fluid(rng: Generator, shapes: list[Shape]) -> list[Array]:
    weight = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1])[:, None, None] / 36
    return as_float32(weight * rng.uniform(0.8, 1.2, shapes[0]), rng.uniform(1, 1.6, shapes[1]))


def _dominant_diagonals(rng: Generator, shapes: list[Shape]) -> list[Array]:
    below, above, rhs = rng.uniform(-1, 1, (3, *shapes[0]))
    below[:, 0] = above[:, -1] = 0
    return as_float32(below, rng.uniform(2.5, 3.5, shapes[0]), above, rhs)


# torch.compile would unroll every step.
_loop = functools.partial(Workload, "loops", compiles_in_torch=False)

WORKLOADS = (
    _loop(
        ops.selective_scan,
        2,
        lambda n: [*[(n, 1024, 256)] * 2, (256, 16), *[(n, 1024, 16)] * 2, (256,)],
        _state_space,
    ),
    _loop(
        ops.lstm,
        128,
        lambda n: [(n, 32, 256), (1024, 256), (1024, 256), (1024,)],
        _sequence_and_weights,
    ),
    _loop(ops.soft_dtw, 32, lambda n: [(n, 160, 16)] * 2, functools.partial(normal, scale=0.25)),
    _loop(
        ops.crf_partition,
        64,
        lambda n: [(n, 200, 48), (48, 48), (n,)],
        _scores_and_lengths,
        indices=1,
    ),
    _loop(
        ops.acoustic_wave, None, lambda _: [(192, 192), (400,), (64,), (64,)], _survey, indices=2
    ),
    _loop(ops.lattice_boltzmann, None, lambda _: [(9, 128, 128), (128, 128)], _fluid),
    _loop(ops.tridiagonal_solve, 2048, lambda n: [(n, 512)] * 4, _dominant_diagonals),
)
