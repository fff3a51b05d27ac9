"""`fixed_point`: iterate until the states settle. autodiff/implicit.py has its gradient."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from te.core import dtypes
from te.core.graphs import reachable
from te.core.nodes import FALSE, TRUE, ZERO, Node, const, load, next_serial, variable
from te.core.primitives import apply, cast, conjoin, disjoin
from te.core.reductions import reduce_over
from te.frontend.recurrence import next_states, unsettled_dtypes
from te.frontend.states import States
from te.frontend.while_loops import Body, Limit, defined, scalar, settle
from te.index.polynomial import Poly
from te.index.simplify import normal, quotient, remainder
from te.ir.graph import sources_of
from te.ir.rules import ImplicitRule
from te.ir.tensor import Tensor

_ROUNDING_ULPS = 2  # by which a settled state may still move


def fixed_point(
    body: Callable[..., Any],
    init: Any,
    tolerance: float = 1e-6,
    max_steps: Any = 1000,
    name: str | None = None,
) -> Any:
    """The states with `states == body(*states)`, found by repeating `body` from `init`.

    A state has settled when no element moves by more than `tolerance` times its largest magnitude.
    So that one may settle at 0, that counts as at least the largest that any state has had, up to
    1. The gradient is implicit, so it stores no steps, and `init` has none. Needing more than
    `max_steps` is a RuntimeError.
    """
    name, tolerance = None if name is None else str(name), float(tolerance)
    states = States(init, name or "fixed_point")
    if not tolerance >= 0:
        raise ValueError(f"The tolerance of {states.title} must be 0 or more, not {tolerance}.")
    problem = (
        "has not settled after max_steps={} steps. Check that its body is a contraction, "
        "or raise max_steps or tolerance."
    )
    limit = Limit.of("fixed_point", name, max_steps, problem)

    def step(previous: Sequence[Tensor]) -> list[Tensor] | None:
        return next_states(states, states.call(body, "body", previous))

    return states.unflatten(solve(states, step, tolerance, limit))


def solve(
    states: States, body: Body, tolerance: float, limit: Limit, is_linear: bool = False
) -> list[Tensor]:
    """A linear problem has no scale of its own, and hands on what is not finite, as a sum does."""
    count = len(states.starts)
    flags = {"moving": TRUE, "first": TRUE, "overflowed": FALSE, "unit": const(0, "float64")}
    carried = States([*states.starts, *map(scalar, flags, flags.values())], states.title)

    def step(previous: Sequence[Tensor]) -> list[Tensor] | None:
        old, (_, first, overflowed, unit) = (
            previous[:count],
            (load(t, ()) for t in previous[count:]),
        )
        new = body(old)
        carried.starts[:count] = states.starts
        if new is None:
            return None
        pairs = list(zip(new, old, strict=True))
        if is_linear:
            moving = _moves_together(pairs, tolerance)
        else:
            fresh = disjoin(_overflows(*pair) for pair in pairs)
            overflowed = disjoin([overflowed, conjoin([apply("not", first), fresh])])
            sizes = (_size(state) for state in (*old, *new) if dtypes.is_float(state.dtype))
            unit = apply("min", reduce(partial(apply, "max"), sizes, unit), const(1, "float64"))
            moving = disjoin([overflowed, *(_moves(*pair, tolerance, unit) for pair in pairs)])
        return [*new, *map(scalar, (f"{n}_now" for n in flags), (moving, FALSE, overflowed, unit))]

    names = [*states.names(states.title if states.title != "fixed_point" else "state"), *flags]
    lasts = settle(carried, names, lambda previous: previous[count], step, limit)[0][:count]
    floats = [last for last in lasts if dtypes.is_float(last.dtype)]
    if not floats:
        return lasts
    whole = joined(floats)
    parts = iter(split(whole, floats))
    solution = [next(parts) if dtypes.is_float(last.dtype) else last for last in lasts]
    since, images = next_serial(), body(solution)
    if images is None:
        raise unsettled_dtypes(states)
    own, mapped = ([t for t in ts if dtypes.is_float(t.dtype)] for ts in (solution, images))
    deps = [t for t in _parameters(mapped, since) if t not in own]
    whole.rule = ImplicitRule(tuple(deps), tuple(own), tuple(mapped), tolerance, *limit)
    return solution


def _parameters(images: Sequence[Tensor], since: int) -> list[Tensor]:
    """The floats that the body, which was traced after the serial number `since`, closes over."""

    def is_outside(tensor: Tensor) -> bool:
        return tensor.serial < since or not tensor.stages

    def needs(tensor: Tensor) -> Sequence[Tensor]:
        deps = tensor.rule.deps if tensor.rule else ()
        return () if is_outside(tensor) else [*sources_of(tensor), *deps]

    return [t for t in reachable(images, needs) if is_outside(t) and dtypes.is_float(t.dtype)]


def _greatest(like: Tensor, value: Callable[[tuple[Node, ...]], Node]) -> Node:
    axes = tuple(
        variable(n, 0, size, "reduce")
        for n, size in zip(like.axis_names, like.extents, strict=True)
    )
    return reduce_over("max", axes, value(axes)) if axes else value(axes)


def _anywhere(like: Tensor, test: Callable[[tuple[Node, ...]], Node]) -> Node:
    return apply("lt", const(0, "int32"), _greatest(like, lambda at: cast(test(at), "int32")))


def _is_finite(value: Node) -> Node:
    return apply("lt", apply("abs", value), const(math.inf, value.dtype))


def _largest_finite(like: Tensor, value: Callable[[tuple[Node, ...]], Node]) -> Node:
    def magnitude(at: tuple[Node, ...]) -> Node:
        element = value(at)
        return apply("select", _is_finite(element), apply("abs", element), const(0, element.dtype))

    return cast(load(scalar("largest", _greatest(like, magnitude)), ()), "float64")


def _allowed(tolerance: float, dtype: str) -> Node:
    return const(
        max(tolerance, _ROUNDING_ULPS * 2.0 ** -dtypes.TABLE[dtype].mantissa_bits), "float64"
    )


def _size(state: Tensor) -> Node:
    return _largest_finite(state, partial(load, state))


def _moves(new: Tensor, old: Tensor, tolerance: float, unit: Node) -> Node:
    """NaN always moves."""
    if not dtypes.is_float(new.dtype):
        return _anywhere(new, lambda at: apply("ne", load(new, at), load(old, at)))
    scale = apply("max", _size(new), unit)
    allowed = cast(
        apply("mul", scale, _allowed(tolerance, new.dtype)), dtypes.computed_as(new.dtype)
    )

    def test(at: tuple[Node, ...]) -> Node:
        now, before = load(new, at), load(old, at)
        is_near = apply("le", apply("abs", apply("sub", now, before)), allowed)
        return apply("not", apply("or", apply("eq", now, before), is_near))

    return _anywhere(new, test)


def _overflows(new: Tensor, old: Tensor) -> Node:
    """A state that has run off to infinity stays there, but has not settled."""

    def test(at: tuple[Node, ...]) -> Node:
        return conjoin([_is_finite(load(old, at)), apply("not", _is_finite(load(new, at)))])

    return _anywhere(new, test) if dtypes.is_float(new.dtype) else FALSE


def _moves_together(pairs: Sequence[tuple[Tensor, Tensor]], tolerance: float) -> Node:
    def measures(new: Tensor, old: Tensor) -> tuple[Node, Node]:
        change = _largest_finite(new, lambda at: apply("sub", load(new, at), load(old, at)))
        return change, apply("mul", _size(new), _allowed(tolerance, new.dtype))

    changes, allowances = zip(*(measures(*pair) for pair in pairs), strict=True)
    change, allowed = (reduce(lambda a, b: apply("max", a, b), x) for x in (changes, allowances))
    return apply("lt", allowed, change)


def _counts(parts: Sequence[Tensor]) -> list[Poly]:
    return [math.prod(map(Poly.of, part.extents), start=Poly.of(1)) for part in parts]


def joined(parts: Sequence[Tensor]) -> Tensor:
    """The elements of all the parts in one tensor, so that one rule gets all their adjoints."""
    if len(parts) == 1:
        return defined(parts[0], lambda at: load(parts[0], at))
    dtype = dtypes.common_float(["float32", *(part.dtype for part in parts)])
    counts = _counts(parts)

    def element(index: tuple[Node, ...]) -> Node:
        value, start = const(0, dtype), Poly.of(ZERO)
        for part, count in zip(parts, counts, strict=True):
            rest, at = Poly.of(index[0]) - start, list[Node]()
            for extent in part.extents[:0:-1]:
                rest, at = quotient(rest, extent), [normal(remainder(rest, extent)), *at]
            read = cast(load(part, [normal(rest), *at][: part.ndim]), dtype)
            value = apply("select", apply("le", normal(start), index[0]), read, value)
            start += count
        return value

    return defined(Tensor("states", [normal(sum(counts, Poly.of(0)))], dtype), element)


def split(whole: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """The reverse of `joined`."""

    def part(shape: Tensor, start: Poly) -> Tensor:
        def element(at: tuple[Node, ...]) -> Node:
            offset = Poly.of(0)
            for index, extent in zip(at, shape.extents, strict=True):
                offset = offset * extent + index
            value = load(whole, [normal(start + offset)] if len(like) > 1 else at)
            return cast(value, dtypes.computed_as(shape.dtype))

        return defined(shape, element, shape.name.removesuffix("_last"))

    counts = _counts(like)
    return [part(shape, sum(counts[:k], Poly.of(0))) for k, shape in enumerate(like)]
