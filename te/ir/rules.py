"""Gradient rules that users and loops attach to tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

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
class TwinRule(GradientRule):
    """The gradient is that of the one dependency, which has the same value."""

    deps: tuple[Tensor, ...]

    def pull(self, tensor: Tensor, head: Tensor, clocks: tuple[Clock, ...]) -> list[Tensor | None]:
        return [head]


@dataclass(eq=False)
class ImplicitRule(GradientRule):
    """The tensor holds `states` that equal their `images`, which are made from them and `deps`.

    The other fields say how to solve for the adjoint. autodiff sets `differentiator`.
    """

    deps: tuple[Tensor, ...]
    states: tuple[Tensor, ...]
    images: tuple[Tensor, ...]
    tolerance: float
    max_steps: Node
    message: str
    site: str
    size: str

    differentiator: ClassVar[Callable[[ImplicitRule, Tensor], list[Tensor | None]]]

    def pull(self, tensor: Tensor, head: Tensor, clocks: tuple[Clock, ...]) -> list[Tensor | None]:
        return ImplicitRule.differentiator(self, head)


def innermost_rule(rule: GradientRule | None) -> GradientRule | None:
    """`rule`, as it was before any batching."""
    while isinstance(rule, BatchedRule):
        rule = rule.rule
    return rule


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
