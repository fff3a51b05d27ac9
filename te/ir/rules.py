"""Gradient rules that users attach to tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from te.core.nodes import Node
from te.ir.stages import Clock
from te.ir.tensor import Tensor, as_tensors


class GradientRule:
    deps: tuple[Tensor, ...]

    def pull(self, tensor: Tensor, head: Tensor, clocks: tuple[Clock, ...]) -> list[Tensor | None]:
        """The adjoints of `deps`, given that of `tensor`.

        A rule from within recurrences runs under `clocks`, one for each. Each of its results has
        one more leading axis for each axis that `tensor` has gained since the rule was attached.
        """
        raise NotImplementedError

    def gained_axes(self, dep: int) -> tuple[bool, ...]:
        """For each of those leading axes, whether `deps[dep]` has it too."""
        return ()


@dataclass(eq=False)
class UserRule(GradientRule):
    deps: tuple[Tensor, ...]
    function: Callable[..., Any]

    def pull(self, tensor: Tensor, head: Tensor, clocks: tuple[Clock, ...]) -> list[Tensor | None]:
        results = self.function(tensor, list(self.deps), head)
        adjoints = list(results) if isinstance(results, list | tuple) else [results]
        what = f"The gradient rule of {tensor.name}"
        if results is None or len(adjoints) != len(self.deps):
            raise ValueError(
                f"{what} must return one adjoint for each of its {len(self.deps)} dependencies, "
                f"but returned {None if results is None else len(adjoints)}."
            )
        role = f"The results of the gradient rule of {tensor.name}"
        for dep, adjoint in zip(self.deps, adjoints, strict=True):
            if adjoint is not None and as_tensors([adjoint], role)[0].extents != dep.extents:
                raise ValueError(
                    f"{what} returned shape {adjoint.shape} for {dep.name}, "
                    f"which has shape {dep.shape}."
                )
        return adjoints


@dataclass(eq=False)
class BatchedRule(GradientRule):
    """The rule of `narrow`, traced on one slice, and then given the axis that `narrow` gained.

    `wider` maps each tensor that gained `axis` to its replacement. `timed` says that the axis is
    the time of a recurrence.
    """

    deps: tuple[Tensor, ...]
    narrow: Tensor
    wider: dict[Tensor, Tensor]
    axis: Node
    timed: bool

    @property
    def rule(self) -> GradientRule:
        assert self.narrow.rule is not None
        return self.narrow.rule

    def gained_axes(self, dep: int) -> tuple[bool, ...]:
        return (self.rule.deps[dep] in self.wider, *self.rule.gained_axes(dep))

    def pull(self, tensor: Tensor, head: Tensor, clocks: tuple[Clock, ...]) -> list[Tensor | None]:
        from te.transforms.batching import pull_batched  # which is built on this layer

        return pull_batched(self, head, clocks)
