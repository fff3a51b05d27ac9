"""`while_loop`: a loop with an exit test.

Its value comes from a loop that settles, which keeps no history and counts its steps. Its gradient
is that of a twin: an `iterate` over that many steps, which runs only if a gradient is asked for.

    for t, until it settles:   count[t] = count[t - 1] + cond(z[t - 1])
                               z[t] = body(z[t - 1]) if count[t] > t else z[t - 1]
    for t < steps:             twin[t] = body(twin[t - 1]) if count > t else twin[t - 1]

`steps` is a run-time size: the greatest count, over any batch and any loop around this one. So the
tests on `count` let each item stop by itself.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from te.core import dtypes
from te.core.nodes import FALSE, ONE, TRUE, ZERO, Node, const, load, size
from te.core.primitives import apply, cast, conjoin, disjoin
from te.core.reductions import reduce_over
from te.frontend.define import as_shape, compute
from te.frontend.recurrence import MAX_TRACES, OpenLoop, next_states, unsettled_dtypes
from te.frontend.states import States
from te.index.simplify import in_range, simplify
from te.ir.accesses import call_site
from te.ir.expr import Expr, Scalar, as_expr
from te.ir.graph import RUN_TIME_SIZE_PREFIX, attach, stages_of
from te.ir.origins import name_or
from te.ir.rules import TwinRule
from te.ir.scope import active_condition, tracing_loop
from te.ir.stages import Check, assign
from te.ir.tensor import Tensor
from te.transforms.canonicalise import canonicalise_stage

Condition = Callable[[Sequence[Tensor]], Any]
Body = Callable[[Sequence[Tensor]], list[Tensor] | None]


class Limit(NamedTuple):
    """How a loop is known in errors and costs, and when it gives up. `{}` stands for the steps."""

    max_steps: Node
    message: str
    site: str
    size: str

    @classmethod
    def of(cls, kind: str, name: str | None, max_steps: Any, problem: str) -> "Limit":
        title, site = kind if name is None else f"The {kind} {name}", call_site()
        (most,) = as_shape([max_steps], f"the max_steps of {title}")
        size_name = RUN_TIME_SIZE_PREFIX + (site.rpartition(":")[2] if name is None else name)
        return cls(most, f"{title} {problem}", f"{name or kind} is defined at {site}", size_name)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    init: Any,
    max_steps: Any = 1_000_000,
    name: str | None = None,
) -> Any:
    """Run `states = body(*states)` for as long as `cond(*states)` holds, and give the last states.

    The gradient goes through the steps that were taken. Needing more than `max_steps` is a
    RuntimeError.
    """
    name = None if name is None else str(name)
    problem = "has not stopped after max_steps={} steps. Check its condition, or raise max_steps."
    limit = Limit.of("while_loop", name, max_steps, problem)
    states = States(init, name or "while_loop")
    names = states.names(name_or(name, "state"))

    def step(previous: Sequence[Tensor]) -> list[Tensor] | None:
        return next_states(states, states.call(body, "body", previous))

    lasts, count = settle(states, names, lambda z: states.call(cond, "cond", z), step, limit)
    if not any(dtypes.is_float(last.dtype) for last in lasts):
        return states.unflatten(lasts)
    twins = _twins(states, names, step, count, size(limit.size))
    results = [defined(last, partial(load, last), n) for last, n in zip(lasts, names, strict=True)]
    for result, twin in zip(results, twins, strict=True):
        result.rule = TwinRule((twin,)) if dtypes.is_float(result.dtype) else None
    return states.unflatten(results)


def defined(like: Tensor, body: Callable[[tuple[Node, ...]], Node], name: str = "") -> Tensor:
    tensor = like.like(name)
    attach(canonicalise_stage(assign(tensor, body)))
    return tensor


def scalar(name: str, value: Node) -> Tensor:
    return defined(Tensor(name, (), value.dtype), lambda _: value)


def _chosen(condition: Node, new: Tensor, old: Tensor) -> Tensor:
    name = f"{old.name.removesuffix('_before')}_next"
    return defined(old, lambda at: apply("select", condition, load(new, at), load(old, at)), name)


def settle(
    states: States, names: Sequence[str], cond: Condition, body: Body, limit: Limit
) -> tuple[list[Tensor], Tensor]:
    """The last states, as constants to differentiation, and the number of steps taken."""
    steps, around = size(limit.size), active_condition()
    for _ in range(MAX_TRACES):
        loop = OpenLoop(simplify(apply("add", steps, ONE)), settles=True)
        with tracing_loop(loop.time):
            previous = [*map(loop.carry, states.starts, names)]
            before = load(loop.carry(scalar("none", ZERO), "count"), ())
            failed = load(loop.carry(scalar("no", FALSE), "failed"), ())
            asked = _as_condition(cond(previous), states.title)
            room = conjoin([around, apply("not", failed), apply("le", before, limit.max_steps)])
            count = scalar(
                "count_next", apply("add", before, cast(conjoin([room, asked]), "int64"))
            )
            now = load(count, ())
            taken = conjoin([apply("lt", loop.time, now), apply("le", now, limit.max_steps)])
            checks = [(check, TRUE) for check in loop.take_checks([count])]
            with tracing_loop(loop.time, taken):
                results = body(previous)
            if results is None:
                continue
            checks += [(check, taken) for check in loop.take_checks(results)]
            watch = _Watch(loop, checks)
            nexts = [_chosen(taken, *pair) for pair in zip(results, previous, strict=True)]
            nexts += [count, scalar("failed_next", disjoin([failed, watch.failure])), *watch.nexts]
        lasts = [_at_step(history, steps) for history in loop.close(nexts)]
        taken_steps, extremes = lasts[len(names)], lasts[len(names) + 2 :]
        own = (*watch.checks(extremes), *_step_checks(load(taken_steps, ()), limit))
        for last in lasts:
            last.checks = own
        return lasts[: len(names)], taken_steps
    raise unsettled_dtypes(states)


def _as_condition(answer: Any, title: str) -> Node:
    if isinstance(answer, Tensor) and answer.ndim:
        raise ValueError(
            f"The cond of {title} must give one boolean, but gave shape {answer.shape}. "
            "Reduce it, as with te.ops.any or te.ops.all."
        )
    is_element = isinstance(answer, Tensor | Expr | Scalar)
    if not is_element or as_expr(answer).dtype != "bool":
        raise TypeError(f"The cond of {title} must give a boolean, but gave {answer!r:.80}.")
    return load(compute((), lambda: answer, "cond"), ())


def _at_step(history: Tensor, step: Node) -> Tensor:
    def element(at: tuple[Node, ...]) -> Node:
        value = load(history, (step, *at))
        return apply("stop_gradient", value) if dtypes.is_float(value.dtype) else value

    like = Tensor(history.name, history.extents[1:], history.dtype, history.axis_names[1:])
    return defined(like, element, f"{history.name}_last")


def _step_checks(count: Node, limit: Limit) -> list[Check]:
    most, words = limit.max_steps, (limit.message, 0, limit.site)
    ran = simplify(conjoin([apply("lt", ZERO, count), apply("le", count, most)]))
    return [
        Check((), guard, simplify(index), simplify(extent), words[0], target, *words[1:])
        for guard, index, extent, target in (
            (TRUE, count, apply("add", most, ONE), Check.MAX_STEPS),
            (ran, apply("sub", count, ONE), size(limit.size), Check.RUN_TIME_SIZE),
        )
    ]


class _Watch:
    """Carries the least and the greatest index of each check in the body, for want of a history."""

    def __init__(self, loop: OpenLoop, checks: Sequence[tuple[Check, Node]]) -> None:
        self._fixed: list[Check] = []
        self._watched: list[Check] = []
        self.nexts: list[Tensor] = []
        self.failure = FALSE
        for check, when in checks:
            statements = [check, *stages_of(check.reads)]
            if not any(loop.time in node.free for s in statements for node in s.nodes()):
                self._fixed.append(check)
                continue
            self._watched.append(check)
            guard = conjoin([when, check.guard])
            for kind, start in (("min", ZERO), ("max", const(-1))):
                value = apply("select", guard, check.index, start)
                value = reduce_over(kind, check.axes, value) if check.axes else value
                before = loop.carry(scalar("none", start), f"{kind}_index")
                self.nexts.append(
                    scalar(f"{kind}_index_next", apply(kind, load(before, ()), value))
                )
            if check.target != Check.RUN_TIME_SIZE:
                after = _on_extremes(check, *self.nexts[-2:])
                outside = apply("not", in_range(after.index, 0, check.extent))
                self.failure = disjoin([self.failure, conjoin([after.guard, outside])])

    def checks(self, extremes: Sequence[Tensor]) -> list[Check]:
        return [*self._fixed, *map(_on_extremes, self._watched, extremes[::2], extremes[1::2])]


def _on_extremes(check: Check, least: Tensor, greatest: Tensor) -> Check:
    return check.on_extremes(load(least, ()), load(greatest, ()))


def _twins(
    states: States, names: Sequence[str], body: Body, count: Tensor, steps: Node
) -> list[Tensor]:
    loop = OpenLoop(steps)
    taken = apply("lt", loop.time, load(count, ()))
    with tracing_loop(loop.time, taken):
        previous = [*map(loop.carry, states.starts, names)]
        results = body(previous)
        if results is None:
            raise unsettled_dtypes(states)
        nexts = [_chosen(taken, *pair) for pair in zip(results, previous, strict=True)]
    histories = loop.close(nexts)
    for history in histories:  # the first loop has checked every index
        history.checks = tuple(c for c in history.checks if c.target == Check.RUN_TIME_SIZE)
    ran, end = apply("lt", ZERO, steps), apply("sub", steps, ONE)

    def last(history: Tensor, start: Tensor) -> Tensor:
        def element(at: tuple[Node, ...]) -> Node:
            return apply("select", ran, load(history, (end, *at)), load(start, at))

        return defined(start, element, f"{history.name}_last")

    return [*map(last, histories, states.starts)]
