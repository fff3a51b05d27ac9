"""The sizes and inputs of the group `layers`."""

import numpy as np

from lowering.runtime.arrays import Array, Shape
from perf_reports.benchmark.suites.layers import operators as ops
from perf_reports.benchmark.workload import Generator, Workload, as_float32, normal, uniform

_LATTICE_SIDE = 28


def _tokens(rng: Generator, shapes: list[Shape]) -> list[Array]:
    return [*normal(rng, shapes[:2], 0.4), rng.integers(0, shapes[1][0], shapes[2])]


def _splats(rng: Generator, shapes: list[Shape]) -> list[Array]:
    centre, _, each, colour = shapes
    a, c = uniform(rng, 2, 6, (2, *each)) ** -2
    conic = np.stack([a, uniform(rng, -0.5, 0.5, each) * np.sqrt(a * c), c], 1)
    centres = uniform(rng, 0, 96, centre)
    return [centres, conic, uniform(rng, 0.1, 0.9, each), uniform(rng, 0, 1, colour)]


def _mixture(rng: Generator, shapes: list[Shape]) -> list[Array]:
    spreads = zip((1, 1, 0.3, 0.1, 0.05), shapes, strict=True)
    return as_float32(*(rng.normal(0, spread, shape) for spread, shape in spreads))


def _atoms(rng: Generator, shapes: list[Shape]) -> list[Array]:
    """A shaken lattice. Each site lists the 26 others of a 3 x 3 x 3 block around or beside it."""
    count, side = shapes[0][0], _LATTICE_SIDE
    box = (count // side**2, side, side)
    site = np.indices(box).reshape(3, -1).T
    middle = np.clip(site, 1, np.array(box) - 2)
    block = middle[:, None] + np.indices((3, 3, 3)).reshape(3, -1).T - 1
    listed = block @ [side * side, side, 1]
    neighbour = listed[listed != np.arange(count)[:, None]].reshape(count, 26)
    position = 1.12 * site + rng.uniform(-0.08, 0.08, site.shape)
    return [*as_float32(position, *rng.uniform(0.9, 1.1, (2, count))), neighbour]


def _image_and_offsets(rng: Generator, shapes: list[Shape]) -> list[Array]:
    image, offsets, mask, weights = shapes
    # Offsets stay clear of whole numbers, where the gradient jumps and rounding picks the side.
    offset = rng.integers(-2, 2, offsets) + rng.uniform(0.05, 0.95, offsets)
    x, w = normal(rng, [image, weights])
    return [x, offset.astype(np.float32), uniform(rng, 0, 1, mask), w]


def _particles(rng: Generator, shapes: list[Shape]) -> list[Array]:
    return as_float32(rng.uniform(0, 64, shapes[0]), rng.normal(size=shapes[1]))


WORKLOADS = (
    Workload("layers", ops.softcap_attention, 8, lambda n: [(n, 1024, 64)] * 3),
    Workload(
        "layers",
        ops.linear_cross_entropy,
        512,
        lambda n: [(n, 128), (32_000, 128), (n,)],
        _tokens,
        indices=1,
    ),
    Workload("layers", ops.gaussian_splat, 512, lambda n: [(n, 2), (n, 3), (n,), (n, 3)], _splats),
    Workload(
        "layers",
        ops.gaussian_mixture,
        10_000,
        lambda n: [(n, 32), (25,), (25, 32), (25, 32), (25, 32, 32)],
        _mixture,
    ),
    Workload(
        "layers",
        ops.lennard_jones_forces,
        _LATTICE_SIDE**3,
        lambda n: [(n, 3), (n,), (n,), (n, 26)],
        _atoms,
        indices=1,
        compiles_in_torch=False,  # torch.compile cannot differentiate twice
    ),
    Workload(
        "layers",
        ops.deformable_conv,
        4,
        lambda n: [(n, 64, 40, 40), (n, 9, 2, 40, 40), (n, 9, 40, 40), (64, 64, 9)],
        _image_and_offsets,
    ),
    Workload("layers", ops.particle_deposit, 500_000, lambda n: [(n, 3), (n,)], _particles),
)
