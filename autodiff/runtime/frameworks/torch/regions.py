"""A region of a program as an `Operation`, whose tensors are laid out as PyTorch's are."""

import weakref
from collections.abc import Sequence

import sympy

import te
from autodiff.runtime.frameworks.torch.graph import Value
from autodiff.runtime.frameworks.torch.partition import Region, memory_order
from autodiff.runtime.frameworks.torch.translation import Translation
from autodiff.runtime.tracing.operation import Operation
from te import ops
from te.ir.graph import placeholders_of, sizes_of, stages_of
from te.ir.tensor import Tensor

Order = tuple[int, ...] | None  # of the axes in memory, or None for their own

_by_fingerprint: weakref.WeakValueDictionary[str, Operation] = weakref.WeakValueDictionary()


class RegionOperation:
    """The operation takes the region's inputs, then its `floats`, and then, if it has `sizes`, an
    empty tensor of shape (0, *sizes). Each tensor has its axes in the order of its memory.
    """

    def __init__(self, region: Region, records_grad: bool) -> None:
        translation = Translation(stops=records_grad)
        self.input_orders = [_order(value) for value in region.inputs]
        self.output_orders = [_order(value) for value in region.outputs]
        inputs = []
        for value, order in zip(region.inputs, self.input_orders, strict=True):
            tensor = translation.placeholder(value, "x")
            if order is not None:
                tensor = te.placeholder([tensor.shape[axis] for axis in order], tensor.dtype, "x")
                translation.tensors[value] = ops.transpose(tensor, inverse(order))
            inputs.append(tensor)
        found = zip(
            translation.add_all(region.calls, region.outputs), self.output_orders, strict=True
        )
        outputs = _distinct([y if order is None else ops.transpose(y, order) for y, order in found])
        self.floats = list(translation.floats)
        inputs += translation.floats.values()
        names = sizes_of(stages_of(outputs), [*inputs, *outputs])
        self.sizes = [sympy.Symbol(name) for name in names]
        if names:
            inputs.append(te.placeholder((0, *map(te.var, names)), "int8", "sizes"))
        operation = Operation(inputs, outputs)
        self.operation = _by_fingerprint.setdefault(operation.fingerprint, operation)

        moving = _moving(region)
        extra = [False] * (len(inputs) - len(region.inputs))
        self.wanted = (*(value in moving for value in region.inputs), *extra)
        self.seeded = tuple(value.requires_grad for value in region.outputs)

    @property
    def forward(self) -> Operation:
        return self.operation.saving(self.wanted) if any(self.wanted) else self.operation

    @property
    def backward(self) -> Operation | None:
        return self.forward.pullback(self.wanted, self.seeded) if any(self.wanted) else None

    def read_by_backward(self) -> tuple[list[bool], list[bool]]:
        """For each input and each output, whether a derivative may read it later."""
        backward, forward = self.backward, self.forward
        read = set(placeholders_of(backward.definitions())) if backward else set()
        kept = [place in forward.saved_places for place in range(len(forward.outputs))]
        return [tensor in read for tensor in forward.inputs], kept


def _order(value: Value) -> Order:
    order = memory_order(value)
    return None if order is None or order == sorted(order) else tuple(order)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def _distinct(outputs: Sequence[Tensor]) -> list[Tensor]:
    """A clone is imported as its original, but needs memory of its own."""
    return [ops.copy(y) if not y.stages or y in outputs[:k] else y for k, y in enumerate(outputs)]


def _moving(region: Region) -> set[Value]:
    """The values that a gradient reaches. Any other input gets None, as in PyTorch, and not 0."""
    moving = {value for value in region.outputs if value.requires_grad}
    for call in reversed(region.calls):
        if not moving.isdisjoint(call.values):
            moving.update(value for value in call.operands if value.requires_grad)
    return moving
