"""`scan`: a recurrence that is written element by element."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from te.core import dtypes
from te.core.nodes import TRUE, Node, load
from te.core.primitives import apply, cast, conjoin
from te.frontend.complex_scan import scan_by_parts
from te.frontend.define import (
    as_arguments,
    as_shape,
    check_scope,
    constant_tensor,
    index_names,
    index_variables,
    init_element,
    is_whole_number,
    stored,
)
from te.frontend.recurrence import MAX_TRACES, has_started
from te.frontend.running_sums import carried_wide
from te.index.polynomial import Poly
from te.index.prover import below
from te.index.simplify import normal, simplify
from te.ir.accesses import Access, checks_for, reads_in
from te.ir.expr import Expr, as_expr
from te.ir.graph import attach_in_order, tensors_of
from te.ir.origins import name_or
from te.ir.stages import Clock, Nest, Write
from te.ir.tensor import Tensor
from te.transforms.outline import defining_stages

Clocks = dict[int, Clock]  # by the axis that each runs along, outermost first
Trace = Callable[[Sequence[str], Sequence[bool]], tuple[list[Tensor], list[Expr]]]


class _Past(Tensor):
    """What a scan's step reads: its result so far, and `init` before the first step."""

    def __init__(self, result: Tensor, init: Any, clocks: Clocks, weak: bool) -> None:
        super().__init__(result.name, result.extents, result.dtype, result.axis_names)
        self._result, self._init, self._clocks, self._weak = result, init, clocks, weak

    def _element(self, index: list[Node]) -> Expr:
        at, shape = (
            [item for d, item in enumerate(items) if d not in self._clocks]
            for items in (index, self.extents)
        )
        start = cast(stored(init_element(self._init, at, shape, self.name), self.dtype), self.dtype)
        started = conjoin(has_started(index[d], clock) for d, clock in self._clocks.items())
        node = apply("select", started, load(self._result, index), start)
        return Expr(node, self.dtype, self._weak)


def scan(
    shape: Any,
    step: Callable[..., Any],
    init: Any = 0.0,
    axis: int | Sequence[int] = 0,
    reverse: bool | Sequence[bool] = False,
    dtype: Any = None,
    name: str | None = None,
) -> Any:
    """The tensor with `out[i...] = step(out, i...)`, which reads earlier steps along `axis`.

    A read before the first step gives `init`: a number, or a tensor shaped like one step. Several
    axes run as nested loops, the first outermost. With a tuple for `init`, `step` takes and
    returns a tuple of states.
    """
    name = name_or(name, "scan")
    return scan_by_parts(partial(_scan, name, shape, axis, reverse), step, init, dtype, name)


def _scan(
    name: str, shape: Any, axis: Any, reverse: Any, step: Callable[..., Any], init: Any, dtype: Any
) -> Any:
    several = isinstance(init, tuple)
    extents = as_shape(shape, name)
    names = index_names(step, len(extents), name, skip=1)
    axes = index_variables(names, extents)
    clocks = _clocks(name, axes, axis, reverse)
    arguments = [Expr(axes[d]) if d in clocks else at for d, at in enumerate(as_arguments(axes))]
    inits = [
        constant_tensor(start) if isinstance(start, np.ndarray | list) and np.ndim(start) else start
        for start in (init if several else [init])
    ]
    labels = [f"{name}{k}" for k in range(len(inits))] if several else [name]

    def trace(kinds: Sequence[str], weak: Sequence[bool]) -> tuple[list[Tensor], list[Expr]]:
        results = [Tensor(n, extents, kind, names) for n, kind in zip(labels, kinds, strict=True)]
        pasts = tuple(map(_Past, results, inits, itertools.repeat(clocks), weak))
        values = step(pasts if several else pasts[0], *arguments)
        return results, _elements(values, name, len(inits) if several else None)

    if dtype is None:
        kinds = _settled_dtypes(trace, inits)
    else:
        kinds = [*map(dtypes.as_dtype, _for_each(dtype, len(inits), f"dtype of {name}", "state"))]
    # As in any expression, only what is stored is rounded.
    results, exprs = trace([*map(dtypes.computed_as, kinds)], [False] * len(inits))
    _define(name, results, exprs, axes, clocks)
    typed = [
        t if t.dtype == kind else t.astype(kind) for t, kind in zip(results, kinds, strict=True)
    ]
    return tuple(typed) if several else typed[0]


def _for_each(option: Any, count: int, what: str, item: str) -> Sequence[Any]:
    if not isinstance(option, list | tuple):
        return [option] * count
    if len(option) != count:
        raise ValueError(f"The {what} must be one value, or one for each {item}, not {option!r}.")
    return option


def _clocks(name: str, axes: Sequence[Node], along: Any, reverse: Any) -> Clocks:
    along, clocks = along if isinstance(along, list | tuple) else [along], Clocks()
    directions = _for_each(reverse, len(along), f"reverse of {name}", "axis")
    for axis, backwards in zip(along, directions, strict=True):
        if not isinstance(axis, int | np.integer):
            raise TypeError(f"The axis of {name} must be an integer or a tuple, not {axis!r}.")
        if not -len(axes) <= axis < len(axes):
            raise ValueError(f"{name} has {len(axes)} axes, so it cannot run along axis {axis}.")
        clocks[int(axis) % len(axes)] = Clock(axes[int(axis)], bool(backwards))
    if not along or len(clocks) < len(along):
        raise ValueError(f"{name} must run along one or more different axes, not {along!r}.")
    return clocks


def _elements(values: Any, name: str, count: int | None) -> list[Expr]:
    is_tuple = isinstance(values, tuple | list)
    if count is None and (values is None or is_tuple):
        raise TypeError(
            f"The step of {name} must return one element, not {type(values).__name__}. "
            "For several states, give a tuple for init."
        )
    if count is not None and (not is_tuple or len(values) != count or not count):
        raise TypeError(f"{name} has {count} states, so its step must return as many elements.")
    return [*map(as_expr, values if is_tuple else [values])]


def _settled_dtypes(trace: Trace, inits: Sequence[Any]) -> list[str]:
    """The dtypes of what the step combines. A number as `init` decides only if nothing does."""
    numbers = [None if isinstance(init, Tensor) else as_expr(init) for init in inits]
    kinds = [
        n.stored_dtype if n is not None else t.dtype for n, t in zip(numbers, inits, strict=True)
    ]
    weak = {k: start for k, start in enumerate(numbers) if start is not None and start.weak}
    if weak:
        probes = list(kinds)
        for k, start in weak.items():
            is_whole = start.node.op == "const" and is_whole_number(start.node.data)
            probes[k] = "int64" if is_whole else "float64"
        _, exprs = trace(probes, [k in weak for k in range(len(inits))])
        for k in weak:
            if not exprs[k].weak or dtypes.is_float(exprs[k].dtype):
                kinds[k] = exprs[k].stored_dtype
    for _ in range(MAX_TRACES):
        before, (_, exprs) = kinds, trace(kinds, [False] * len(inits))
        kinds = [
            kind if expr.weak and dtypes.is_float(kind) else expr.stored_dtype
            for kind, expr in zip(before, exprs, strict=True)
        ]
        if kinds == before:
            break
    return kinds


def _define(
    name: str, results: list[Tensor], exprs: list[Expr], axes: tuple[Node, ...], clocks: Clocks
) -> None:
    values = [stored(expr, result.dtype) for expr, result in zip(exprs, results, strict=True)]
    check_scope(name, values, axes)
    accesses = list(reads_in([(value, TRUE) for value in values], axes))
    for access in accesses:
        _require_earlier(access, results, clocks)
    checks, loops = checks_for(name, accesses), tuple(clocks.values())
    others, parts = tuple(axis for d, axis in enumerate(axes) if d not in clocks), []
    for result, value in zip(results, values, strict=True):
        result.checks = checks
        parts.append(carried_wide(Write(result, others, axes, value), loops, lambda value: value))
    nests = (Nest(tuple(filter(None, ws)), clocks=loops) for ws in itertools.zip_longest(*parts))
    # The loop starts only now, after any whole tensors that the step has made.
    attach_in_order([stage for nest in nests for stage in defining_stages(nest)])


def _require_earlier(access: Access, results: Sequence[Tensor], clocks: Clocks) -> None:
    tensor, name = access.tensor, results[0].name
    if tensor not in results:
        if tensor.serial > results[0].serial and not set(results).isdisjoint(tensors_of([tensor])):
            raise ValueError(
                f"The step of {name} builds the whole tensor {tensor.name} from "
                "its own result, which it can read only element by element. Use te.iterate."
            )
        return
    for d, clock in clocks.items():
        step = simplify(access.index[d])
        early, late = (clock.axis, step) if clock.reverse else (step, clock.axis)
        if below(early, late, access.facts()):
            return
        if not below(early, normal(Poly.of(late) + 1), access.facts()):
            break
    now = ", ".join(str(clock.axis) for clock in clocks.values())
    example = f"{clock.axis} {'+' if clock.reverse else '-'} 1"
    hint = " To run along two axes, pass axis=(0, 1)." if tensor.ndim > len(clocks) == 1 else ""
    raise ValueError(
        f"{tensor.name} reads {access} at step {now}, which may be its own present or future. "
        f"A scan may read only earlier steps along axis {d}, such as {example}.{hint}"
    )
