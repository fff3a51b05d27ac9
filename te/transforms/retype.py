"""Copy a graph with every float in float64, so that finite differences can see its slopes.

    y[i]: float16 = exp(float16(x[i] * 0.1))      becomes      y[i]: float64 = exp(x[i] * 0.1)

Roundings go, and all else stays: constants keep their values, and sums their order. Gradient rules
are not copied, so differentiate first.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from te.core import dtypes
from te.core.nodes import Node, const, make, rewrite, with_args
from te.core.primitives import PRIMITIVES, apply, cast
from te.core.reductions import Combiner, Fold, parameter
from te.ir.graph import attach_in_order, checks_of, stages_of, tensors_of
from te.ir.stages import Place
from te.ir.tensor import Tensor


def widened(
    outputs: Iterable[Tensor], constant: Callable[[float], float] = float
) -> dict[Tensor, Tensor]:
    """The copy of each of `outputs` and of all that they depend on, placeholders included.

    `constant` gives the new value of each number that was a float32.
    """
    outputs, retyped = list(outputs), _Retyper(constant)
    checks = checks_of(outputs)
    roots = [*outputs, *(tensor for check in checks for tensor in check.reads)]
    copies = {
        tensor: tensor.like(dtype=_wide(tensor.dtype))
        for tensor in sorted(tensors_of(roots), key=lambda tensor: tensor.serial)
    }

    def place(tensor: Tensor, index: tuple[Node, ...]) -> Place:
        return copies[tensor], index

    attach_in_order([stage.retarget(place).map(retyped) for stage in stages_of(roots)])
    new_checks = {check: check.retarget(place).map(retyped) for check in checks}
    for tensor, copy in copies.items():
        copy.checks = tuple(new_checks[check] for check in tensor.checks)
        copy.length = None if tensor.length is None else copies[tensor.length]
        if tensor.data is not None:
            copy.data = tensor.data.astype(copy.dtype)
            copy.data.flags.writeable = False
    return copies


def _wide(dtype: str) -> str:
    return "float64" if dtypes.is_float(dtype) else dtype


class _Retyper:
    def __init__(self, constant: Callable[[float], float]) -> None:
        self._constant = constant

    def __call__(self, roots: Sequence[Node]) -> list[Node]:
        return rewrite(roots, self._node)

    def _node(self, old: Node, args: tuple[Node, ...]) -> Node:
        dtype = _wide(old.dtype)
        match old.op:
            case "const":
                return old if old.dtype == dtype else const(self._constant(old.data), dtype)
            case "parameter":
                return parameter(old.data, dtype)
            case "cast":
                return cast(args[0], dtype)
            case op if op in dtypes.ROUNDINGS:
                return args[0]
            case "reduce":
                return make("reduce", args, dtype, self._fold(old.data))
        return apply(old.op, *args) if old.op in PRIMITIVES else with_args(old, args)

    def _fold(self, fold: Fold) -> Fold:
        if (old := fold.combiner) is None:
            return fold
        results, identity = tuple(self(old.results)), tuple(self(old.identity))
        return replace(fold, combiner=Combiner(old.name, results, identity))
