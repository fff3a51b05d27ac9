"""A workload: an operator, and the inputs that it is timed on."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import autodiff
import lowering
import te
from lowering.runtime.arrays import Array, Shape

Generator = np.random.Generator


def normal(rng: Generator, shapes: list[Shape], scale: float = 1.0) -> list[Array]:
    return [scale * rng.standard_normal(shape, dtype=np.float32) for shape in shapes]


def uniform(rng: Generator, low: float, high: float, shape: Shape) -> Array:
    return rng.uniform(low, high, shape).astype(np.float32)


def as_float32(*arrays: Array) -> list[Array]:
    return [np.ascontiguousarray(array, dtype=np.float32) for array in arrays]


def random_head(shape: Any) -> Array:
    return np.random.default_rng(1).standard_normal(tuple(shape), dtype=np.float32)


@dataclass(frozen=True)
class Workload:
    """`shapes` gives those of the inputs for a leading dimension, which is usually `leading`.

    The work is in proportion to that dimension; `leading` is None if there is no such one. The last
    `indices` inputs are int64.
    """

    group: str
    operator: Callable[..., te.Tensor]
    leading: int | None
    shapes: Callable[[Any], list[tuple[Any, ...]]]
    draw: Callable[[Generator, list[Shape]], list[Array]] = normal
    indices: int = 0
    compiles_in_torch: bool = True

    @property
    def name(self) -> str:
        return self.operator.__name__.partition("__")[0]

    def functions(self, module: str) -> dict[str, Callable[..., Any]]:
        """`name` and every `name__other` in a module of the operator's suite."""
        suite = self.operator.__module__.rpartition(".")[0]
        members = vars(importlib.import_module(f"{suite}.{module}"))
        return {name: f for name, f in members.items() if name.partition("__")[0] == self.name}

    def spellings(self) -> dict[str, "Workload"]:
        """This workload with each way of writing its index expression."""
        return {name: replace(self, operator=f) for name, f in self.functions("operators").items()}

    def arrays(self, leading: int | None = None) -> list[Array]:
        return self.draw(np.random.default_rng(0), self.shapes(leading or self.leading))

    def graph(self, leading: Any = None) -> tuple[list[te.Tensor], list[te.Tensor]]:
        """The output and its gradients, and then the inputs and the head."""
        shapes = self.shapes(self.leading if leading is None else leading)
        floats = [te.placeholder(shape) for shape in shapes[: len(shapes) - self.indices]]
        inputs = floats + [te.placeholder(shape, "int64") for shape in shapes[len(floats) :]]
        output = self.operator(*inputs)
        head = te.placeholder(output.shape)
        return [output, *autodiff.differentiate(output, floats, head)], [*inputs, head]

    def kernel(self, leading: Any = None) -> lowering.Kernel:
        return lowering.build(*self.graph(leading))

    def arguments(self, leading: int | None = None) -> list[Array]:
        """What `kernel` takes."""
        return [*self.arrays(leading), random_head(self.graph(leading)[1][-1].shape)]
