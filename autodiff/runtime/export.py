"""An op as stand-alone C: a function for its outputs, and one for its gradients."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.reverse import pullback
from autodiff.runtime.tracing.arrays import family_of
from autodiff.runtime.tracing.cache import Symbolic, TraceCache
from autodiff.runtime.tracing.results import flatten_result
from autodiff.runtime.tracing.trace import name_of
from autodiff.runtime.tracing.tracer import Tracer
from lowering.runtime.export import Exported, Files, Folder, export, require_function_name
from te.core.dtypes import is_float
from te.core.nodes import TRUE, Node
from te.core.primitives import apply
from te.index.simplify import simplify
from te.ir.complex_tensors import to_pairs
from te.ir.tensor import Tensor


class Graph(NamedTuple):
    """Gradients are taken by the inputs that are `varied`. Sizes must meet `conditions`."""

    outputs: Sequence[Tensor]
    inputs: Sequence[Tensor]
    varied: Sequence[Tensor]
    conditions: Sequence[Node] = ()


def export_graph(folder: Folder, name: str, graph: Graph, cpu: str) -> Files:
    require_function_name(name)
    outputs, inputs, varied, conditions = graph
    functions = [Exported("", "The forward pass.", outputs, inputs, conditions)]
    seeded = [tensor for tensor in outputs if is_float(tensor.dtype)]
    if seeded and varied:
        heads = [tensor.like(f"d{tensor.name}") for tensor in seeded]
        about = (
            f"The backward pass: from the inputs, and a loss's gradient by each float output of "
            f"{name}, to its gradients by the inputs. It needs no earlier call."
        )
        gradients = pullback(seeded, varied, heads)
        functions.append(Exported("_backward", about, gradients, [*inputs, *heads], conditions))
    return export(folder, name, functions, cpu)


def graph_of_call(
    function: Callable[..., Any],
    symbolic: Symbolic,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Graph:
    """It is traced afresh, so that what is left open does not depend on earlier calls."""
    tracer = Tracer(function, TraceCache(function, symbolic))
    call = tracer.snapshot(args, kwargs)
    passed = [x for place, x in enumerate(call.arrays) if place not in call.captured]
    if placeholders := [x for x in passed if family_of(x) == "te"]:
        if len(placeholders) < len(passed):
            raise TypeError("An export takes te placeholders or example arrays, but got both.")
        outputs: list[Tensor] = []
        flatten_result(function(*args, **kwargs), name_of(function), outputs)
        passed = list(map(to_pairs, passed))
        return Graph(outputs, passed, _floats(passed))
    trace = tracer.trace(call, list(call.arrays))
    inputs = [x for place, x in enumerate(trace.operation.inputs) if place not in trace.idle]
    for tensor in inputs:
        marked = np.ravel(symbolic.get(tensor.name, ()))
        if fixed := [axis for axis in marked if tensor.extents[axis].op == "const"]:
            raise ValueError(
                f"{name_of(function)} needs the value of {tensor.name}.shape[{fixed[0]}], so an "
                "export cannot leave it open. Take it out of symbolic=, or export with "
                "te.placeholder arguments to see where the value is needed."
            )
    answers = trace.sizes.answers.items()
    conditions = {simplify(test if held else apply("not", test)) for test, held in answers} - {TRUE}
    return Graph(trace.operation.outputs, inputs, _floats(inputs), sorted(conditions, key=repr))


def _floats(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if is_float(tensor.dtype)]
