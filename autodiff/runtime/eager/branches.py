"""Carry "not taken" from one recorded step to the one before it.

    root = sqrt(x)                        dx    = droot * 0.5 / root      NaN at x = -1
    y    = if_then_else(x > 0, root, 0)   droot = dy if x > 0 else 0

Within one kernel the differentiator knows that this 0 is no adjoint at all. Between kernels a mask
says so, and each step is differentiated behind a branch on it. The masks of a step's inputs come
from the same kernel: a head of NaN arrives at just those elements that a taken path reaches.
"""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import te
from autodiff.runtime.frameworks.numpy import Call
from autodiff.runtime.tracing.arrays import is_inexact
from autodiff.runtime.tracing.operation import Mask, Operation
from lowering.runtime.arrays import Array

_gated: weakref.WeakKeyDictionary[Operation, Operation] = weakref.WeakKeyDictionary()


class Adjoint(NamedTuple):
    """`taken` marks the elements that any gradient reaches. None stands for all of them."""

    values: Array
    taken: Array | None = None

    def plus(self, other: "Adjoint") -> "Adjoint":
        """Their sum, in the array of this one."""
        with np.errstate(all="ignore"):
            np.add(self.values, other.values, out=self.values)
        if self.taken is None or other.taken is None:
            return Adjoint(self.values)
        return Adjoint(self.values, self.taken | other.taken)


class RecordedCall:
    """A call, on arrays that nothing will change."""

    def __init__(self, operation: Operation, arrays: Sequence[Array], wanted: Mask) -> None:
        self._operation, self._arrays = operation, arrays
        self._call = Call(operation, arrays, wanted)
        self.outputs = self._call.outputs

    def pull(self, heads: Sequence[Adjoint | None], wanted: Mask) -> list[Adjoint | None]:
        """The gradients, if every element is taken. Where they are finite, masks change nothing."""
        gradients = self._call.gradients([head and head.values for head in heads], wanted)
        return [None if values is None else Adjoint(values) for values in gradients]

    def pull_taken(self, heads: Sequence[Adjoint | None], wanted: Mask) -> list[Adjoint | None]:
        """The gradients of the elements that are taken, each with its own mask."""
        call, count = self._call, len(wanted)
        if any(head and head.taken is not None for head in heads):
            heads = [
                h for h, real in zip(heads, self._operation.float_outputs, strict=True) if real
            ]
            floats = [y for y in self.outputs if is_inexact(y)]
            masks = [
                head.taken if head and head.taken is not None else np.ones(y.shape, bool)
                for head, y in zip(heads, floats, strict=True)
            ]
            wanted += (False,) * len(masks)
            call = Call(_behind_masks(self._operation), [*self._arrays, *masks], wanted)
        gradients = call.gradients([head and head.values for head in heads], wanted)
        probes = call.gradients([head and _nans_like(head.values) for head in heads], wanted)
        return list(map(_with_mask, gradients[:count], probes))


def _nans_like(values: Array) -> Array:
    return np.full_like(values, np.nan) if is_inexact(values) else values


def _with_mask(gradient: Array | None, probe: Array | None) -> Adjoint | None:
    if gradient is None or probe is None:
        return None
    taken = np.asarray((probe != 0) | (gradient != 0))  # a user's rule may swallow the NaN
    return Adjoint(gradient, None if taken.all() else taken)


def _behind_masks(operation: Operation) -> Operation:
    """From the inputs and a mask for each float output, to those outputs where they are taken."""
    if operation not in _gated:
        pairs = zip(operation.outputs, operation.float_outputs, strict=True)
        outputs = [y for y, is_float in pairs if is_float]
        masks = [y.like("taken", "bool") for y in outputs]
        gated = [
            te.if_then_else(mask, y.astype(y.dtype), 0)
            for mask, y in zip(masks, outputs, strict=True)
        ]
        _gated[operation] = Operation([*operation.inputs, *masks], gated)
    return _gated[operation]
