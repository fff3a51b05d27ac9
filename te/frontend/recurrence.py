"""`iterate`, and the tracing of any loop that is written tensor by tensor."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from te.core import dtypes
from te.core.nodes import ZERO, Node, load, reads_data, rewrite, substitute, variable
from te.core.primitives import apply
from te.frontend.define import accepts, as_shape, index_names, index_variables
from te.frontend.running_sums import carried_wide
from te.frontend.states import States
from te.index.simplify import simplify
from te.ir.expr import Expr
from te.ir.graph import attach, checks_of, tensors_of, writes_to
from te.ir.origins import name_or
from te.ir.scope import tracing_loop
from te.ir.stages import Check, Clock, Nest, Write, assign
from te.ir.tensor import Tensor
from te.transforms.batching import add_axis
from te.transforms.canonicalise import canonicalise_stage
from te.transforms.inline import is_definition

MAX_TRACES = 4  # of a body, in search of the dtypes of its states


def has_started(step: Node, clock: Clock) -> Node:
    return apply("lt", step, clock.axis.args[1]) if clock.reverse else apply("le", ZERO, step)


class OpenLoop:
    """A loop whose body is being traced. Its tensors gain the time axis when it is closed."""

    def __init__(self, steps: Node, step_name: str = "t", **options: bool) -> None:
        self.time = variable(step_name, 0, steps)
        self._clock = Clock(self.time, **options)
        self._states: list[tuple[Tensor, Tensor]] = []

    def carry(self, start: Tensor, name: str) -> Tensor:
        """Add a state, and give its value before the step."""
        extents = (self.time.args[1], *start.extents)
        history = Tensor(name, extents, start.dtype, ("t", *start.axis_names))
        step = simplify((Expr(self.time) + (1 if self._clock.reverse else -1)).node)
        started, previous = has_started(step, self._clock), start.like(f"{name}_before")

        def element(index: tuple[Node, ...]) -> Node:
            return apply("select", started, load(history, (step, *index)), load(start, index))

        attach(canonicalise_stage(assign(previous, element)))
        self._states.append((history, previous))
        return previous

    def take_checks(self, results: Sequence[Tensor]) -> list[Check]:
        """Remove the checks of what the body made. They belong in the loop, which may never run."""
        checked = [tensor for check in checks_of(results) for tensor in check.reads]
        taken: dict[Check, None] = {}
        for tensor in tensors_of([*results, *checked], rules=True):
            if tensor.serial > self.time.data.serial:
                taken.update(dict.fromkeys(tensor.checks))
                tensor.checks = ()
        return list(taken)

    def close(self, results: Sequence[Tensor]) -> list[Tensor]:
        """The history of each state, given its value after the step."""
        time, clock = self.time, Clock(self.time, self._clock.reverse, self._clock.settles)
        own = self.take_checks(results)
        batch = add_axis([*results, *(t for check in own for t in check.reads)], time, clock)
        checks = tuple(check.retarget(batch.place).inside((time,)) for check in own)
        for (history, previous), result in zip(self._states, results, strict=True):
            axes = index_variables(result.axis_names, result.extents)
            write = Write(history, axes, (time, *axes), batch.read(result, axes))
            parts = carried_wide(write, (clock,), partial(_expanded, batch.wider.get(previous)))
            attach([Nest((part,), clocks=(clock,)) for part in parts])
            history.checks = checks
        return [history for history, _ in self._states]


def iterate(
    steps: Any, body: Callable[..., Any], init: Any, reverse: bool = False, name: str | None = None
) -> Any:
    """Run `states = body(t, *states)` for each step, starting from `init`.

    `init` is a tensor, or a tuple or dict of them. Returns the same structure, with each state's
    history, shaped `(steps, *state.shape)`. Steps that nothing reads are not stored.
    """
    states = States(init, "iterate" if name is None else str(name))
    names = states.names(name_or(name, "state"))
    (count,) = as_shape([steps], f"the history of {states.title}")
    arity = next(
        (n for n in (*range(len(names) + 1, 2, -1), 2) if callable(body) and accepts(body, n)), None
    )
    step_name = index_names(body, arity, states.title)[0] if arity else "t"
    for _ in range(MAX_TRACES):
        loop = OpenLoop(count, step_name, reverse=bool(reverse))
        with tracing_loop(loop.time):
            previous = [*map(loop.carry, states.starts, names)]
            results = next_states(states, states.call(body, "body", previous, Expr(loop.time)))
        if results is not None:
            return states.unflatten(loop.close(results))
    raise unsettled_dtypes(states)


def next_states(states: States, returned: Any) -> list[Tensor] | None:
    """What the body returned, or None if it promoted a weak state and must be traced again."""
    results = states.flatten(returned, f"The results of the body of {states.title}")
    is_settled = True
    for k, (start, result) in enumerate(zip(states.starts, results, strict=True)):
        problem = f"A state of {states.title} starts as {start} but its next value is {result}."
        if result.extents != start.extents:
            raise ValueError(f"{problem} A state must keep its shape.")
        if result.dtype == start.dtype:
            continue
        if _takes(result, start.dtype):
            results[k] = result.astype(start.dtype)
        elif _takes(start, result.dtype):
            states.starts[k], is_settled = start.astype(result.dtype), False
        else:
            raise TypeError(f"{problem} A state must keep its dtype: convert one with .astype.")
    return results if is_settled else None


def unsettled_dtypes(states: States) -> TypeError:
    return TypeError(f"The dtypes of the states of {states.title} keep changing. Use .astype.")


def _takes(tensor: Tensor, dtype: str) -> bool:
    """Whether it is made of Python's numbers, as `zeros` and `eye` are, and so can be `dtype`."""
    if tensor.precise is not None:
        return dtypes.is_float(dtype)
    values = [write.value for write in writes_to(tensor)]
    is_mask = [(v.op, *(arg.dtype for arg in v.args)) for v in values] == [("cast", "bool")]
    if [value.op for value in values] != ["const"] and not (is_mask and not reads_data(values[0])):
        return False
    if tensor.dtype == "int64" and not tensor.ndim:
        return dtype != "bool"
    return (tensor.dtype, dtype) == ("float32", "float64")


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
