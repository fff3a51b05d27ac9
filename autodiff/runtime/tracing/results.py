"""What a function returns: tensors, in any nesting of tuples, lists, named tuples and dicts."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from autodiff.runtime.tracing.pairs import from_pairs
from te.frontend.define import compute
from te.frontend.local_tensors import outer_indices
from te.ir.complex_tensors import to_pairs
from te.ir.expr import Expr, describe_foreign
from te.ir.tensor import Tensor

Builder = Callable[[Iterator[Any]], Any]  # takes an array for each tensor, and nests them again


def flatten_result(result: Any, name: str, tensors: list[Tensor]) -> Builder:
    """Adds the tensors of `result`, which the function `name` returned, to `tensors`."""
    if isinstance(result, Expr) and not outer_indices(result):
        result = compute((), lambda: result, name)
    if isinstance(result, Tensor):
        tensors.append(to_pairs(result))
        return next if tensors[-1] is result else lambda arrays: from_pairs(next(arrays))
    if result is None:
        return lambda _: None
    if isinstance(result, dict):
        parts = {key: flatten_result(item, name, tensors) for key, item in result.items()}
        blank = copy.copy(result)
        blank.clear()
        return lambda arrays: _filled(blank, {key: part(arrays) for key, part in parts.items()})
    if isinstance(result, tuple | list):
        builders = [flatten_result(item, name, tensors) for item in result]
        make = getattr(type(result), "_make", list if isinstance(result, list) else tuple)
        return lambda arrays: make([builder(arrays) for builder in builders])
    raise TypeError(
        f"{name} must return te tensors or None, alone or in tuples, lists and dicts, but returned "
        f"{describe_foreign(result) or f'{result!r:.80}'}. Make one with te.compute or te.const."
    )


def _filled(blank: dict[Any, Any], items: dict[Any, Any]) -> dict[Any, Any]:
    result = copy.copy(blank)
    result.update(items)
    return result


def flatten_like(model: Any, values: Any) -> list[Any]:
    """The item of `values` for each array in `model`. What is None or missing stands for Nones."""
    if model is None:
        return []
    if isinstance(model, dict):
        if values is not None and not (isinstance(values, dict) and values.keys() <= model.keys()):
            raise ValueError(f"The heads must be a dict with keys among {[*model]}.")
        return [x for key in model for x in flatten_like(model[key], (values or {}).get(key))]
    if not isinstance(model, tuple | list):
        return [values]
    values = [None] * len(model) if values is None else values
    if not isinstance(values, tuple | list) or len(values) != len(model):
        count = len(values) if isinstance(values, tuple | list) else 1
        raise ValueError(
            f"The pullback takes a head, or None, for each of {len(model)} outputs, "
            f"but got {count}."
        )
    return [x for pair in zip(model, values, strict=True) for x in flatten_like(*pair)]
