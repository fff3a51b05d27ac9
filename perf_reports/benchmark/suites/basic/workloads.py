"""The sizes and inputs of the groups `custom`, `fused` and `library`."""

import numpy as np

from lowering.runtime.arrays import Array, Shape
from perf_reports.benchmark.suites.basic import operators as ops
from perf_reports.benchmark.workload import Generator, Workload, normal


def _halved(rng: Generator, shapes: list[Shape]) -> list[Array]:
    return normal(rng, shapes, 0.5)


def _image_and_flow(rng: Generator, shapes: list[Shape]) -> list[Array]:
    # Offsets stay clear of whole numbers, where the gradient jumps and rounding picks the side.
    flow = rng.integers(-4, 4, shapes[1]) + rng.uniform(0.05, 0.95, shapes[1])
    return [*normal(rng, shapes[:1]), flow.astype(np.float32)]


def _graph(rng: Generator, shapes: list[Shape]) -> list[Array]:
    return [*normal(rng, shapes[:2]), *rng.integers(0, shapes[0][0], (2, *shapes[2]))]


def _logits_and_labels(rng: Generator, shapes: list[Shape]) -> list[Array]:
    return [*normal(rng, shapes[:1]), rng.integers(0, shapes[0][1], shapes[1])]


WORKLOADS = (
    Workload("custom", ops.gaussian_kernel_sum, 4096, lambda n: [(n, 3), (4096, 3), (4096,)]),
    Workload("custom", ops.l1_distance, 512, lambda n: [(n, 128), (512, 128)]),
    Workload("custom", ops.max_plus_matmul, 8, lambda n: [(n, 128, 128)] * 2),
    Workload("custom", ops.cost_volume, 2, lambda n: [(n, 32, 64, 64)] * 2),
    Workload("custom", ops.per_pixel_filter, 4, lambda n: [(n, 16, 132, 132), (n, 5, 5, 128, 128)]),
    Workload(
        "custom", ops.flow_warp, 4, lambda n: [(n, 16, 192, 192), (n, 2, 192, 192)], _image_and_flow
    ),
    Workload(
        "custom", ops.window_attention, 8, lambda n: [(n, 1024, 32), *[(n, 1056, 32)] * 2], _halved
    ),
    Workload("custom", ops.diffusion_stencil, 130, lambda n: [(n, 130, 130)] * 2),
    # torch.compile would unroll all 1024 steps.
    Workload(
        "custom", ops.gated_recurrence, 1024, lambda n: [(n, 8, 256)] * 2, compiles_in_torch=False
    ),
    Workload("custom", ops.edge_messages, 20_000, lambda n: [(n, 32), *[(10 * n,)] * 3], _graph, 2),
    Workload("fused", ops.bias_gelu, 2048, lambda n: [(n, 1024), (1024,)]),
    Workload("fused", ops.layer_norm, 2048, lambda n: [(n, 1024), (1024,), (1024,)]),
    Workload("fused", ops.cross_entropy, 1024, lambda n: [(n, 4000), (n,)], _logits_and_labels, 1),
    Workload("library", ops.matmul, 768, lambda n: [(n, 768), (768, 768)]),
    Workload("library", ops.conv3x3, 8, lambda n: [(n, 64, 32, 32), (64, 64, 3, 3)]),
    Workload("library", ops.conv3x3_stride2, 8, lambda n: [(n, 64, 56, 56), (128, 64, 3, 3)]),
    Workload("library", ops.depthwise3x3, 8, lambda n: [(n, 64, 56, 56), (64, 3, 3)]),
)
