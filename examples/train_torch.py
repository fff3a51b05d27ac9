"""Train a PyTorch model with a custom layer to tell two spirals apart.

The layer is a radial basis function over a learnt distance, which PyTorch's own operators would
compute through a (batch, centres, features) tensor.
"""

import argparse

import torch

import autodiff
import te


@autodiff.custom_op(symbolic={"x": 0})
def radial_basis(x, centres, sharpness):
    d = te.reduce_axis((0, x.shape[1]), name="d")

    def bump(i, j):
        return te.exp(-te.sum((sharpness[j, d] * (x[i, d] - centres[j, d])) ** 2, axis=d))

    return te.compute((x.shape[0], centres.shape[0]), bump, name="bumps")


class RadialBasis(torch.nn.Module):
    def __init__(self, features, centres):
        super().__init__()
        self.centres = torch.nn.Parameter(2 * torch.rand(centres, features) - 1)
        self.sharpness = torch.nn.Parameter(torch.full((centres, features), 3.0))

    def forward(self, x):
        return radial_basis(x, self.centres, self.sharpness)


def spirals(count):
    labels, radius = torch.randint(2, (count,)), 0.1 + 0.9 * torch.rand(count)
    angle = 3 * torch.pi * radius + torch.pi * labels
    points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
    return points + 0.02 * torch.randn(count, 2), labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    model = torch.nn.Sequential(RadialBasis(2, 48), torch.nn.Linear(48, 2))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    for step in range(steps):
        points, labels = spirals(256)
        loss = torch.nn.functional.cross_entropy(model(points), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 20 == 0 or step == steps - 1:
            print(f"step {step:4}  loss {loss.item():.4f}")

    points, labels = spirals(10_000)  # another batch size, and the same kernel
    print(f"accuracy on new points: {(model(points).argmax(dim=1) == labels).float().mean():.1%}")


if __name__ == "__main__":
    main()
