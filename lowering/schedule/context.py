"""What every scheduling pass is told."""

from dataclasses import dataclass

from lowering.target import Target
from te.ir.tensor import Tensor
from te.transforms.rounding import StrictValues


@dataclass(frozen=True)
class Context:
    """`results` must be stored whole. With no `target`, the loops stay plain.

    With `repeats`, equal nests are scheduled once. That is quicker, but harder to read and to cost.
    """

    results: tuple[Tensor, ...]
    target: Target | None
    strict: StrictValues
    repeats: bool = False
    inputs: tuple[Tensor, ...] = ()

    @property
    def machine(self) -> Target:
        assert self.target is not None
        return self.target
