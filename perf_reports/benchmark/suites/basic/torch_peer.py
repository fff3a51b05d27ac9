"""The benchmark operators as a practised PyTorch user would write them.

A name ending in `__something` is another way to write the same operator; the faster one counts.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor


def gaussian_kernel_sum(x: Tensor, z: Tensor, b: Tensor) -> Tensor:
    return (torch.exp(-((x[:, None] - z[None]) ** 2).sum(-1)) * b).sum(-1)


def gaussian_kernel_sum__gram(x: Tensor, z: Tensor, b: Tensor) -> Tensor:
    return torch.exp(2 * x @ z.T - (x * x).sum(1)[:, None] - (z * z).sum(1)) @ b


def l1_distance(x: Tensor, z: Tensor) -> Tensor:
    return (x[:, None] - z[None]).abs().sum(-1)


def l1_distance__cdist(x: Tensor, z: Tensor) -> Tensor:
    return torch.cdist(x, z, p=1)


def max_plus_matmul(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, :, :, None] + b[:, None]).amax(2)


def cost_volume(a: Tensor, b: Tensor) -> Tensor:
    n, _, h, w = a.shape
    b = F.pad(b, (4, 4, 4, 4))
    shifts = [(a * b[:, :, p : p + h, q : q + w]).sum(1) for p in range(9) for q in range(9)]
    return torch.stack(shifts, 1).view(n, 9, 9, h, w)


def per_pixel_filter(image: Tensor, taps: Tensor) -> Tensor:
    _, size, _, h, w = taps.shape
    terms = (
        image[:, :, p : p + h, q : q + w] * taps[:, None, p, q]
        for p in range(size)
        for q in range(size)
    )
    return cast(Tensor, sum(terms))


def flow_warp(image: Tensor, flow: Tensor) -> Tensor:
    h, w = image.shape[2:]
    u = (torch.arange(w) + flow[:, 0]) * (2 / (w - 1)) - 1
    v = (torch.arange(h)[:, None] + flow[:, 1]) * (2 / (h - 1)) - 1
    return F.grid_sample(image, torch.stack([u, v], -1), padding_mode="border", align_corners=True)


def window_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    window = k.shape[1] - q.shape[1] + 1
    odds = (q[..., None] * k.unfold(1, window, 1)).sum(2).softmax(-1)
    return (odds[:, :, None] * v.unfold(1, window, 1)).sum(-1)


def window_attention__blocks(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    heads, length, depth = q.shape
    block = k.shape[1] - length
    offset = torch.arange(2 * block) - torch.arange(block)[:, None]
    k, v = (t.unfold(1, 2 * block, block).transpose(2, 3) for t in (k, v))
    return F.scaled_dot_product_attention(
        q.view(heads, -1, block, depth), k, v, (offset >= 0) & (offset <= block), scale=1.0
    ).reshape(q.shape)


def diffusion_stencil(u: Tensor, kappa: Tensor) -> Tensor:
    here = (slice(1, -1),) * 3
    result = u[here]
    for axis in range(3):
        for side in (slice(0, -2), slice(2, None)):
            there = (*here[:axis], side, *here[axis + 1 :])
            result = result + 0.05 * (kappa[here] + kappa[there]) * (u[there] - u[here])
    return result


def gated_recurrence(gate: Tensor, x: Tensor) -> Tensor:
    keep = torch.sigmoid(gate)
    h, states = torch.zeros_like(x[0]), []
    for keep_t, new_t in zip(keep.unbind(), ((1 - keep) * x).unbind(), strict=True):
        h = torch.addcmul(new_t, keep_t, h)
        states.append(h)
    return torch.stack(states)


def edge_messages(x: Tensor, weight: Tensor, source: Tensor, target: Tensor) -> Tensor:
    message = weight[:, None] * torch.tanh(x.index_select(0, source) - x.index_select(0, target))
    return torch.zeros_like(x).index_add(0, target, message)


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias, approximate="tanh")


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[1:], gain, bias)


def cross_entropy(logits: Tensor, label: Tensor) -> Tensor:
    return F.cross_entropy(logits, label, reduction="none")


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def conv3x3(x: Tensor, w: Tensor) -> Tensor:
    return F.conv2d(x, w, padding=1)


def conv3x3_stride2(x: Tensor, w: Tensor) -> Tensor:
    return F.conv2d(x, w, padding=1, stride=2)


def depthwise3x3(x: Tensor, w: Tensor) -> Tensor:
    return F.conv2d(x, w[:, None], padding=1, groups=w.shape[0])
