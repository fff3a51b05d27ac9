"""Forward mode, by transposing reverse mode.

The gradient is linear in its head: u -> J^T u. Its own gradient by u, under the head v, is J v.
"""

from collections.abc import Sequence

from autodiff.linearity import nonlinear_heads
from autodiff.reverse import float_inputs, one_output, pullback
from te.core import dtypes
from te.ir.complex_tensors import ComplexTensor, Storage, from_pairs, to_pairs
from te.ir.graph import placeholders_of, tensors_of
from te.ir.rules import UserRule, innermost_rule
from te.ir.tensor import Tensor, as_tensors


def pushforward(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], tangents: Sequence[Tensor]
) -> list[Tensor]:
    """The tangent of each output. That of an integer or boolean output is a float32 zero."""
    heads = [t.like(dtype=t.dtype if dtypes.is_float(t.dtype) else "float32") for t in outputs]
    gradients = pullback(outputs, inputs, heads)
    rules = (innermost_rule(tensor.rule) for tensor in tensors_of(outputs, rules=True))
    if any(isinstance(rule, UserRule) for rule in rules):
        _refuse(nonlinear_heads(gradients, heads))
    results = pullback(gradients, heads, tangents)
    _refuse([*set(heads).intersection(placeholders_of(results))])
    return results


def _refuse(heads: Sequence[Tensor]) -> None:
    if heads:
        raise ValueError(
            f"A custom gradient rule on the way to {heads[0].name} is not linear in its head, so "
            "it has no forward mode. Make the rule linear, or use autodiff.differentiate."
        )


def jvp(
    output: Tensor, inputs: Tensor | Sequence[Tensor], tangents: Tensor | Sequence[Tensor]
) -> Tensor:
    """The derivative of `output` along `tangents`, which has one tensor shaped like each input."""
    wanted = as_tensors(inputs, "The inputs to differentiate by", may_be_complex=True)
    directions = as_tensors(tangents, "Tangents", may_be_complex=True)
    if len(wanted) != len(directions):
        raise ValueError(f"There are {len(wanted)} inputs, but {len(directions)} tangents.")
    for tensor, tangent in zip(wanted, directions, strict=True):
        if tensor.extents != tangent.extents:
            raise ValueError(
                f"{tensor.name} has shape {tensor.shape}, but its tangent {tangent.name} has "
                f"shape {tangent.shape}."
            )
    storage = Storage(wanted)
    moved, steps = float_inputs(storage.split(wanted)), storage.split(directions)
    (result,) = pushforward([to_pairs(one_output(output))], moved, as_tensors(steps, "Tangents"))
    return from_pairs(result) if isinstance(output, ComplexTensor) else result
