"""Evaluate symbolic sizes, and solve for them from the shapes of arrays."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from te.core.nodes import Node, const, rewrite, walk
from te.core.primitives import rebuild
from te.index.ranges import MAX_SIZE
from te.ir.expr import Expr
from te.ir.graph import is_run_time_size
from te.ir.tensor import Tensor

_UNBOUNDED: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
}


def size_value(node: Node, sizes: Mapping[str, int]) -> int:
    """The value of an expression in sizes. Sums and products do not wrap around."""
    if node.op in ("const", "size"):
        return int(node.data) if node.op == "const" else _given(node.data, sizes)
    if node.op in _UNBOUNDED and node.dtype == "int64":
        return _UNBOUNDED[node.op](*(size_value(arg, sizes) for arg in node.args))
    own = {part.data: _given(part.data, sizes) for part in walk([node]) if part.op == "size"}
    return int(with_sizes([node], own)[0].data)


def _given(name: str, sizes: Mapping[str, int]) -> int:
    return sizes.get(name, 0) if is_run_time_size(name) else sizes[name]


def with_sizes(roots: Sequence[Node], sizes: Mapping[str, int]) -> list[Node]:
    def known(node: Node) -> Node | None:
        return const(sizes[node.data]) if node.op == "size" and node.data in sizes else None

    return rewrite(roots, rebuild, known)


def shape_value(
    tensor: Tensor, sizes: Mapping[str, int], inputs: Sequence[Tensor] = ()
) -> tuple[int, ...]:
    """An error names those of `inputs` that the sizes came from."""
    shape = tuple(size_value(extent, sizes) for extent in tensor.extents)
    if any(extent < 0 for extent in shape):
        used = {node for node in walk(tensor.extents) if node.op == "size"}
        sources = [f"{t.name} {t.shape}" for t in inputs if not used.isdisjoint(walk(t.extents))]
        cure = f"pass a larger {' or '.join(sources)}" if sources else "pass larger inputs"
        raise ValueError(
            f"{tensor.name} has shape {tensor.shape}, which is {shape} at {_listed(sizes)}. "
            f"A size cannot be negative: {cure}."
        )
    return shape


def named_sizes(values: Mapping[Any, Any] | None) -> dict[str, int]:
    """Sizes keyed by `te.var` or by name, keyed by name."""
    sizes = {}
    for key, value in (values or {}).items():
        name = key.name if isinstance(key, Expr) else key
        try:
            sizes[name] = operator.index(value)
        except TypeError:
            raise TypeError(f"The size {name} must be an integer, but is {value!r}.") from None
        if not 0 <= sizes[name] <= MAX_SIZE:
            raise ValueError(f"The size {name} must be from 0 to {MAX_SIZE}, but is {value}.")
    return sizes


def solve_sizes(
    shapes: Sequence[tuple[Tensor, tuple[int, ...]]],
    given: Mapping[str, int],
    needed: Iterable[str] = (),
) -> dict[str, int]:
    """The sizes at which each placeholder has the shape paired with it."""
    for tensor, shape in shapes:
        if len(shape) != tensor.ndim:
            raise ValueError(
                f"{tensor.name} has {tensor.ndim} axes, shape {tensor.shape}, "
                f"but got an array of shape {shape}."
            )
    sizes = dict(given)
    equations = [
        (extent, actual, {node.data for node in walk([extent]) if node.op == "size"})
        for tensor, shape in shapes
        for extent, actual in zip(tensor.extents, shape, strict=True)
    ]
    equations.sort(key=lambda equation: equation[0].op != "size")
    loose: dict[str, int] = {}  # values that fit, where others would too
    for _ in equations:
        before = len(sizes)
        for extent, actual, names in equations:
            if len(unknown := names - sizes.keys()) == 1:
                (name,) = unknown
                value, unique = _solve(extent, actual, name, sizes)
                (sizes if unique else loose)[name] = max(value, 0 if unique else loose.get(name, 0))
        if len(sizes) == before:
            break
    for name in needed:
        if name not in sizes:
            raise ValueError(
                f"The size {name} cannot be told from the shapes of the inputs. "
                f"Pass it as sizes={{{name!r}: ...}}."
            )
    for tensor, shape in shapes:
        _require_shape(tensor, shape, loose | sizes)
    return sizes


def _solve(extent: Node, actual: int, name: str, sizes: Mapping[str, int]) -> tuple[int, bool]:
    """The least size that brings `extent` to `actual`, and whether the next one does not."""

    def at(value: int) -> int:
        return size_value(extent, {**sizes, name: value})

    if extent.op == "size":
        value = actual
    else:
        sign = 1 if at(MAX_SIZE) >= at(0) else -1
        value = bisect.bisect_left(range(MAX_SIZE), sign * actual, key=lambda v: sign * at(v))
    return min(value, MAX_SIZE), at(value + 1) != actual


def _require_shape(tensor: Tensor, shape: tuple[int, ...], sizes: Mapping[str, int]) -> None:
    names = {node.data for node in walk(tensor.extents) if node.op == "size"}
    if not names <= sizes.keys():
        return
    expected = tuple(size_value(extent, sizes) for extent in tensor.extents)
    if expected != shape:
        used = _listed({name: sizes[name] for name in names})
        meaning = f", which is {expected} at {used}" if names else ""
        raise ValueError(
            f"{tensor.name} has shape {tensor.shape}{meaning}, but got an array of shape {shape}."
        )


def _listed(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sorted(sizes.items()))
