"""The layers as a practised PyTorch user would write them.

A name ending in `__something` is another way to write the same operator; the faster one counts.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The queries are the last of the keys' positions."""
    heads, rows, depth = q.shape
    gap = torch.arange(k.shape[1] - rows, k.shape[1])[:, None] - torch.arange(k.shape[1])
    slope = 2 ** (-8 * torch.arange(1, heads + 1) / heads)
    bias = (-slope[:, None, None] * gap).masked_fill(gap < 0, -torch.inf)
    return torch.add(bias, torch.tanh(q * (depth**-0.5 / 30) @ k.mT), alpha=30).softmax(-1) @ v


def softcap_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(q, k, v)


def softcap_attention__blocks(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    ends = range(128, q.shape[1] + 1, 128)
    return torch.cat([_attend(q[:, e - 128 : e], k[:, :e], v[:, :e]) for e in ends], 1)


def deformable_conv(x: Tensor, offset: Tensor, mask: Tensor, w: Tensor) -> Tensor:
    batch, channels, height, width = x.shape
    tap = torch.arange(9)[:, None, None]
    v = torch.arange(height)[:, None] + tap // 3 - 1 + offset[:, :, 0]
    u = torch.arange(width) + tap % 3 - 1 + offset[:, :, 1]
    grid = torch.stack([u * (2 / (width - 1)) - 1, v * (2 / (height - 1)) - 1], -1)
    patches = F.grid_sample(x, grid.view(batch, 9, -1, 2), align_corners=True) * mask.view(
        batch, 1, 9, -1
    )
    return (w.flatten(1) @ patches.view(batch, channels * 9, -1)).view(batch, -1, height, width)


def gaussian_splat(centre: Tensor, conic: Tensor, opacity: Tensor, colour: Tensor) -> Tensor:
    pixel = torch.arange(96.0)
    dx, dy = pixel[None, :, None] - centre[:, 0], pixel[:, None, None] - centre[:, 1]
    power = -0.5 * conic[:, 0] * dx * dx - 0.5 * conic[:, 2] * dy * dy - conic[:, 1] * dx * dy
    alpha = torch.where(power > -8, (opacity * power.clamp(min=-9).exp()).clamp(max=0.99), 0.0)
    light = F.pad((1 - alpha[..., :-1]).cumprod(-1), (1, 0), value=1.0)
    return ((alpha * light) @ colour).permute(2, 0, 1)


def linear_cross_entropy(x: Tensor, w: Tensor, label: Tensor) -> Tensor:
    return F.cross_entropy(x @ w.T, label, reduction="none")


def lennard_jones_forces(
    position: Tensor, epsilon: Tensor, sigma: Tensor, neighbour: Tensor
) -> Tensor:
    def there(values: Tensor) -> Tensor:
        return torch.unflatten(values.index_select(0, neighbour.flatten()), 0, neighbour.shape)

    r2 = ((position[:, None] - there(position)) ** 2).sum(-1)
    s6 = (((sigma[:, None] + there(sigma)) / 2) ** 2 / r2) ** 3
    energy = (2 * torch.sqrt(epsilon[:, None] * there(epsilon)) * (s6 * s6 - s6)).sum()
    return -torch.autograd.grad(energy, position, create_graph=True)[0]


def gaussian_mixture(
    x: Tensor, logit: Tensor, mean: Tensor, log_diagonal: Tensor, lower: Tensor
) -> Tensor:
    factor = lower.tril(-1) + torch.diag_embed(log_diagonal.exp())
    z = torch.einsum("krc,nc->nkr", factor, x) - torch.einsum("krc,kc->kr", factor, mean)
    return (logit + log_diagonal.sum(1) - (z * z).sum(2) / 2).logsumexp(1) - logit.logsumexp(0)


def particle_deposit(position: Tensor, charge: Tensor, cells: int = 64) -> Tensor:
    low = position.detach().floor().T.contiguous()
    weights = [(1 - part, part) for part in (position.T - low).contiguous().unbind()]
    places = [(i % cells, (i + 1) % cells) for i in low.long()]
    grid = torch.zeros(cells**3)
    for a, b, c in itertools.product((0, 1), repeat=3):
        index = (places[0][a] * cells + places[1][b]) * cells + places[2][c]
        grid = grid.index_add(0, index, charge * weights[0][a] * weights[1][b] * weights[2][c])
    return grid.view(cells, cells, cells)
