"""Recurrences: `scan`, element by element, and `iterate`, tensor by tensor."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from te.core import dtypes
from te.core.nodes import TRUE, ZERO, Node, load, rewrite, substitute, variable
from te.core.primitives import apply, cast
from te.frontend.define import (
    accepts,
    as_arguments,
    as_shape,
    check_scope,
    compute,
    constant_tensor,
    index_names,
    index_variables,
    init_element,
    is_whole_number,
    stored,
)
from te.frontend.running_sums import carried_wide
from te.index.prover import below
from te.index.simplify import simplify
from te.ir.accesses import Access, checks_for, reads_in
from te.ir.expr import Expr, Scalar, as_expr
from te.ir.graph import attach, checks_of, tensors_of
from te.ir.stages import Check, Clock, Nest, Write, assign
from te.ir.tensor import Tensor, as_tensors
from te.transforms.batching import add_axis
from te.transforms.canonicalise import canonicalise_stage
from te.transforms.inline import is_definition

_MAX_TRACES = 4
_TWO_AXES = "For a recurrence along two axes, put a scan in the body of te.iterate."


def _history_or(
    start: Node, history: Tensor, index: Sequence[Node], axis: int, reverse: bool
) -> Node:
    """`history[index]`, or `start` if that lies before the first step."""
    step = index[axis]
    started = apply("lt", step, history.extents[axis]) if reverse else apply("le", ZERO, step)
    return apply("select", started, load(history, index), start)


class _Past(Tensor):
    """What a scan's step reads: its result so far, and `init` before the first step."""

    def __init__(self, result: Tensor, init: Any, axis: int, reverse: bool, weak: bool) -> None:
        super().__init__(result.name, result.extents, result.dtype, result.axis_names)
        self._result, self._init, self._axis = result, init, axis
        self._reverse, self._weak = reverse, weak

    def _element(self, index: list[Node]) -> Expr:
        axis = self._axis
        at, shape = (items[:axis] + items[axis + 1 :] for items in (tuple(index), self.extents))
        start = cast(stored(init_element(self._init, at, shape, self.name), self.dtype), self.dtype)
        node = _history_or(start, self._result, index, axis, self._reverse)
        return Expr(node, self.dtype, self._weak)


def scan(
    shape: Any,
    step: Callable[..., Any],
    init: Any = 0.0,
    axis: int = 0,
    reverse: bool = False,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """The tensor with `out[i...] = step(out, i...)`, which reads earlier steps along `axis`.

    A read before the first step gives `init`: a number, or a tensor shaped like one step.
    """
    name = "scan" if name is None else str(name)
    extents = as_shape(shape, name)
    if not isinstance(axis, int | np.integer):
        raise TypeError(f"{name} runs along one axis, but axis is {axis!r}. {_TWO_AXES}")
    if not -len(extents) <= axis < len(extents):
        raise ValueError(f"{name} has {len(extents)} axes, so it cannot run along axis {axis}.")
    axis %= len(extents)
    names = index_names(step, len(extents), name, skip=1)
    axes = index_variables(names, extents)
    arguments = as_arguments(axes)
    arguments[axis] = Expr(axes[axis])
    if isinstance(init, np.ndarray | list) and np.ndim(init):
        init = constant_tensor(init)

    def trace(kind: str, weak: bool = False) -> tuple[Tensor, Expr]:
        result = Tensor(name, extents, kind, names)
        value = step(_Past(result, init, axis, reverse, weak), *arguments)
        if value is None or isinstance(value, tuple | list):
            raise TypeError(
                f"The step of {name} must return one element, not {type(value).__name__}. "
                "For several states, use te.iterate."
            )
        return result, as_expr(value)

    if dtype is not None:
        result, expr = trace(dtypes.as_dtype(dtype))
    else:
        result, expr = _trace_until_settled(trace, init)
    if dtypes.is_narrow_float(result.dtype):  # as in any expression, only what is stored is rounded
        return scan(shape, step, init, axis, reverse, "float32", name).astype(result.dtype)
    value = stored(expr, result.dtype)
    check_scope(name, [value], axes)
    accesses = list(reads_in([(value, TRUE)], axes))
    for access in accesses:
        _require_earlier(access, result, axes[axis], axis, reverse)
    result.checks = checks_for(name, accesses)
    write = Write(result, axes[:axis] + axes[axis + 1 :], axes, value)
    clock = Clock(axes[axis], reverse)
    for part in carried_wide(write, clock, lambda value: value):
        attach(canonicalise_stage(Nest((part,), clocks=(clock,))))
    return result


def _trace_until_settled(
    trace: Callable[[str, bool], tuple[Tensor, Expr]], init: Any
) -> tuple[Tensor, Expr]:
    """Find the dtype of what the step combines. A number as `init` decides only if nothing does."""
    if isinstance(init, Tensor):
        dtype = init.dtype
    else:
        start = as_expr(init)
        whole = start.node.op == "const" and is_whole_number(start.node.data)
        if start.weak:
            _, expr = trace("int64" if whole else "float64", True)
            start = start if expr.weak and not dtypes.is_float(expr.dtype) else expr
        dtype = start.stored_dtype
    for _ in range(_MAX_TRACES):
        result, expr = trace(dtype, False)
        if expr.stored_dtype == dtype or (expr.weak and dtypes.is_float(dtype)):
            break
        dtype = expr.stored_dtype
    return result, expr


def _require_earlier(access: Access, result: Tensor, time: Node, axis: int, reverse: bool) -> None:
    if access.tensor is not result:
        if access.tensor.serial > result.serial and result in tensors_of([access.tensor]):
            raise ValueError(
                f"The step of {result.name} builds the whole tensor {access.tensor.name} from "
                "its own result, which it can read only element by element. Use te.iterate."
            )
        return
    step = simplify(access.index[axis])
    if not below(*((time, step) if reverse else (step, time)), access.facts()):
        example = f"{time} + 1" if reverse else f"{time} - 1"
        raise ValueError(
            f"{result.name} reads {access} at step {time}, which may be its own present or future. "
            f"A scan may read only earlier steps along axis {axis}, such as {example}."
            + f" {_TWO_AXES}"
            * (result.ndim > 1)
        )


def iterate(
    steps: Any,
    body: Callable[..., Any],
    init: Sequence[Tensor],
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Run `states = body(t, *states)` for each step, starting from the tensors in `init`.

    Returns each state's history, shaped `(steps, *state.shape)`.
    """
    title = "iterate" if name is None else str(name)
    name = "state" if name is None else title
    starts = _as_states(init, f"The initial states of {title}")
    if not accepts(body, len(starts) + 1):
        raise TypeError(
            f"{title} has {len(starts)} states, so its body must be a function of "
            f"{len(starts) + 1} arguments: the step, then each state."
        )
    (count,) = as_shape([steps], f"the history of {title}")
    time = variable(index_names(body, len(starts) + 1, name)[0], 0, count, role="time")
    before = simplify((Expr(time) + (1 if reverse else -1)).node)
    histories, previous = [], []
    for position, start in enumerate(starts):
        label = f"{name}{position}" if len(starts) > 1 else name
        history = Tensor(label, (count, *start.extents), start.dtype, ("t", *start.axis_names))
        histories.append(history)
        previous.append(_previous_state(history, start, before, reverse))
    try:
        results = _as_states(body(Expr(time), *previous), f"The results of the body of {title}")
    finally:
        time.data.role = "index"
    if len(results) != len(starts):
        raise ValueError(f"{title} has {len(starts)} states, but its body returned {len(results)}.")
    for start, result in zip(starts, results, strict=True):
        _require_same_type(start, result, title)

    clock = Clock(time, reverse)
    own_checks = _take_checks(results, time)
    batch = add_axis([*results, *(t for check in own_checks for t in check.reads)], time, clock)
    checks = tuple(check.retarget(batch.place).inside((time,)) for check in own_checks)
    for history, result, state in zip(histories, results, previous, strict=True):
        axes = index_variables(result.axis_names, result.extents)
        write = Write(history, axes, (time, *axes), batch.read(result, axes))
        parts = carried_wide(write, clock, partial(_expanded, batch.wider.get(state)))
        attach([Nest((part,), clocks=(clock,)) for part in parts])
        history.checks = checks
    return tuple(histories) if isinstance(init, list | tuple) else histories[0]


def _expanded(before: Tensor | None, value: Node) -> Node:
    """The next state, with the sums and choices that lead from the state `before` written out."""

    def definition(node: Node) -> Node | None:
        stages = list(node.data.stages) if node.op == "load" and not node.data.rule else []
        if len(stages) != 1 or not isinstance(stages[0], Nest) or not stages[0].clocks:
            return None if node.op in ("add", "sub", "select") else node
        write = next(write for write in stages[0].writes if write.tensor is node.data)
        if not is_definition(write, stages[0]):
            return node
        if node.data is before or (node is value and before in stages[0].reads):
            inner = substitute([write.value], dict(zip(write.index, node.args, strict=True)))
            return rewrite(inner, stop=definition)[0]
        return node

    return rewrite([value], stop=definition)[0]


def _as_states(what: Any, role: str) -> list[Tensor]:
    """An array stands for a constant tensor, and an element for a tensor of rank 0."""

    def state(item: Any) -> Any:
        if isinstance(item, Expr | Scalar):
            return compute((), lambda: item, "element")
        return constant_tensor(item) if isinstance(item, np.ndarray) else item

    return as_tensors([*map(state, what if isinstance(what, list | tuple) else [what])], role)


def _take_checks(results: Sequence[Tensor], time: Node) -> list[Check]:
    """Remove the checks of what the body made. They belong in the loop, which may never run."""
    checked = [tensor for check in checks_of(results) for tensor in check.reads]
    taken: dict[Check, None] = {}
    for tensor in tensors_of([*results, *checked], rules=True):
        if tensor.serial > time.data.serial:
            taken.update(dict.fromkeys(tensor.checks))
            tensor.checks = ()
    return list(taken)


def _previous_state(history: Tensor, start: Tensor, step: Node, reverse: bool) -> Tensor:
    state = start.like(f"{history.name}_before")

    def element(index: tuple[Node, ...]) -> Node:
        return _history_or(load(start, index), history, (step, *index), 0, reverse)

    attach(canonicalise_stage(assign(state, element)))
    return state


def _require_same_type(start: Tensor, result: Tensor, name: str) -> None:
    problem = f"A state of {name} starts as {start} but its next value is {result}."
    if result.extents != start.extents:
        raise ValueError(f"{problem} A state must keep its shape.")
    if result.dtype != start.dtype:
        raise TypeError(f"{problem} A state must keep its dtype: convert one with .astype.")
