"""Reductions over axes, built in and user-defined."""

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

from te.core import dtypes
from te.core.nodes import TRUE, ZERO, Node, in_order, variable, walk
from te.core.primitives import cast
from te.core.reductions import (
    COMBINE_WITH,
    Combiner,
    Fold,
    Reduction,
    exact,
    identity,
    parameter,
    reduce_over,
)
from te.frontend.broadcasting import operate_on_any
from te.frontend.define import accepts
from te.index.domains import loop_order
from te.index.simplify import simplify
from te.ir.expr import (
    ComplexExpr,
    Expr,
    as_expr,
    as_guard,
    as_index,
    common_type,
    convert,
    has_complex,
    operate,
    select,
)
from te.ir.origins import name_or


def reduce_axis(dom: Sequence[Any], name: str | None = None) -> Expr:
    """An axis to reduce over, from `lo` up to but not including `hi`, given as `(lo, hi)`."""
    name = name_or(name, "k")
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise TypeError(f"reduce_axis {name} takes its bounds as a pair, (lo, hi), not {dom!r}.")
    lo, hi = (simplify(as_index(bound, f"A bound of {name}")) for bound in dom)
    return Expr(variable(name, lo, hi, role="reduce"))


def _is_axis(value: Any) -> bool:
    return isinstance(value, Expr) and value.node.op == "var" and value.node.data.role == "reduce"


def _as_axes(axis: Any, reducer: str) -> tuple[Node, ...]:
    axes = list(axis) if isinstance(axis, list | tuple) else [axis]
    for item in axes:
        if not _is_axis(item):
            raise TypeError(
                f"te.{reducer} reduces over axes made by te.reduce_axis, but got axis={item!r}. "
                "To reduce a whole tensor along a numbered axis, use te.ops."
            )
    nodes = [item.node for item in axes]
    if len(set(nodes)) < len(nodes):
        raise ValueError(f"te.{reducer} was given the same axis twice, in axis={axes}.")
    return loop_order(nodes)


def _check_nesting(node: Node, axes: Sequence[Node]) -> Node:
    for var in in_order(node.free):
        for outer in axes:
            if outer in var.free:
                raise ValueError(
                    f"The bounds of {var} use {outer}, so {var} must be reduced inside the "
                    f"reduction over {outer}, or together with it."
                )
    return node


def _reduce(kind: str, expr: Any, axis: Any, where: Any, init: Any) -> Expr:
    axes, value = _as_axes(axis, kind), as_expr(expr)
    if kind in ("sum", "prod") and has_complex([value]):
        if kind == "sum":
            total = ComplexExpr(*(_reduce(kind, part, axis, where, None) for part in value.parts))
        else:
            total = comm_reducer(lambda a, b: a * b, lambda _: 1, kind)(value, axis, where)
        return total if init is None else operate(COMBINE_WITH[kind], init, total)
    if kind in ("max", "min"):
        value = _comparable(value)
    elif not dtypes.is_float(value.dtype):
        value = value.astype("uint64" if value.dtype == "uint64" else "int64")
    node = _check_nesting(reduce_over(kind, axes, value.node, as_guard(where)), axes)
    result = Expr(node, value.dtype, value.weak)
    if init is None:
        return result
    if kind in ("sum", "prod") or not dtypes.is_float(value.dtype):
        return operate(COMBINE_WITH[kind], init, result)
    if isinstance(init, float) and init == {"max": -math.inf, "min": math.inf}[kind]:
        return result
    return _extreme_with_init(kind, axes, value, as_guard(where), as_expr(init), result)


def _comparable(value: Expr) -> Expr:
    return Expr(exact(cast(value.node, value.dtype)), value.dtype, value.weak)


def _extreme_with_init(
    kind: str, axes: tuple[Node, ...], value: Expr, guard: Node, init: Expr, best: Expr
) -> Expr:
    """The same value as `max(init, best)`, but `init` counts as one more element in a tie."""
    hits = operate("eq", value, operate("stop_gradient", best)).astype("int64")
    others = Expr(reduce_over("sum", axes, hits.node, guard))
    fixed = operate("stop_gradient", best)
    finite = operate("lt", abs(fixed), math.inf)
    tied = fixed + ((init - operate("stop_gradient", init)) + (best - fixed) * others) / (
        others + 1
    )
    return select(operate("eq", init, best) & finite, tied, operate(kind, init, best))


def sum(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Expr:
    """The sum of `expr` over one axis or a list, at the points where `where` holds."""
    return _reduce("sum", expr, axis, where, init)


def prod(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Expr:
    """The product of `expr` over one axis or a list, at the points where `where` holds."""
    return _reduce("prod", expr, axis, where, init)


def _extreme(
    kind: str, expr: Any, others: tuple[Any, ...], axis: Any, where: Any, init: Any
) -> Any:
    if len(others) == 1 and axis is None and isinstance(others[0], list | tuple):
        return _reduce(kind, expr, others[0], where, init)
    if axis is not None and not others:
        return _reduce(kind, expr, axis, where, init)
    if not others or axis is not None or where is not None or init is not None:
        raise TypeError(
            f"Write te.{kind}(a, b) to compare two values, or te.{kind}(expr, axis=k) to reduce."
        )
    for other in others:
        expr = operate_on_any(kind, expr, other)
    return expr


def max(expr: Any, *others: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
    """`max(a, b)` is the greater of two values; `max(expr, axis=k)` the greatest over an axis."""
    return _extreme("max", expr, others, axis, where, init)


def min(expr: Any, *others: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
    """`min(a, b)` is the lesser of two values; `min(expr, axis=k)` the least over an axis."""
    return _extreme("min", expr, others, axis, where, init)


def logsumexp(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Expr:
    """`log(sum(exp(expr)))`, without overflow."""
    _as_axes(axis, "logsumexp")
    value = as_expr(expr)
    if has_complex([value]):
        return _complex_logsumexp(value, axis, where, init)
    value = value if dtypes.is_float(value.dtype) else value * 1.0
    wide = Expr(exact(value.node), weak=value.weak)  # the shift need not be rounded to float16
    peak = operate("stop_gradient", max(wide, axis=axis, where=where))
    shift = select(abs(peak) < math.inf, peak, 0.0)
    total = sum(operate("exp", wide - shift), axis, where)
    result = select(total == 0, -math.inf, operate("log", total) + shift)
    result = Expr(result.node, value.dtype, value.weak)
    return result if init is None else operate("logaddexp", init, result)


def _complex_logsumexp(value: Expr, axis: Any, where: Any, init: Any) -> Expr:
    start = as_expr(-math.inf if init is None else init)
    peak = operate("stop_gradient", max(max(value.real, axis=axis, where=where), start.real))
    shift = select(abs(peak) < math.inf, peak, 0.0)
    total = sum(operate("exp", value - shift), axis, where, operate("exp", start - shift))
    return operate("add", operate("log", total), shift)


def _first_best(kind: str, expr: Any, axis: Any, where: Any) -> Expr:
    axes, value = _as_axes(axis, f"arg{kind}"), _comparable(as_expr(expr))
    best = _reduce(kind, value, axis, where, None)
    position = Expr(ZERO)
    for var in axes:
        lo, hi = map(Expr, var.args)
        position = position * (hi - lo) + Expr(var) - (lo if len(axes) > 1 else 0)
    hit = (value == best) | (value != value) if dtypes.is_float(value.dtype) else value == best
    first = min(position, axis=axis, where=Expr(as_guard(where)) & hit)
    return select(first == dtypes.LIMITS["int64"][1], -1, first)


def argmax(expr: Any, axis: Any, where: Any = None) -> Expr:
    """The first index of the greatest value, or -1 if there is none. Several axes are flattened."""
    return _first_best("max", expr, axis, where)


def argmin(expr: Any, axis: Any, where: Any = None) -> Expr:
    """The first index of the least value, or -1 if there is none. Several axes are flattened."""
    return _first_best("min", expr, axis, where)


def _identity_of(kind: str, dtype: str) -> Expr:
    if dtypes.is_complex(dtype):
        raise TypeError(f"Numbers of {dtype} have no order, so there is no least or greatest.")
    return Expr(identity(kind, dtype), dtype)


def min_value(dtype: Any) -> Expr:
    """The identity of `max`, for a reducer of your own: `-inf`, or the least integer."""
    return _identity_of("max", dtypes.as_dtype(dtype))


def max_value(dtype: Any) -> Expr:
    """The identity of `min`, for a reducer of your own: `inf`, or the greatest integer."""
    return _identity_of("min", dtypes.as_dtype(dtype))


def comm_reducer(
    combine: Callable[[Any, Any], Any], identity: Callable[..., Any], name: str | None = None
) -> Callable[..., Any]:
    """A reducer like `sum`, from a commutative, associative `combine(a, b)`.

    It may work on tuples. `identity` takes the dtype of each component, or only the first.
    """
    label = "reduce" if name is None else str(name)
    if not accepts(combine, 2) or not callable(identity):
        raise TypeError(
            f"The reducer {label} needs two functions, as in "
            "te.comm_reducer(lambda a, b: a + b, lambda dtype: te.const(0, dtype))."
        )

    def identity_of(types: Sequence[str]) -> Any:
        return identity(*types) if accepts(identity, len(types)) else identity(types[0])

    def reducer(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
        several = isinstance(expr, tuple | list)
        count = len(expr) if several else 1

        def unpack(items: Any, what: str) -> list[Expr]:
            found = [
                as_expr(item) for item in (items if isinstance(items, tuple | list) else [items])
            ]
            if len(found) != count:
                raise ValueError(f"{label} reduces {count} values, but {what} has {len(found)}.")
            return found

        def pack(items: Sequence[Expr]) -> Any:
            return tuple(items) if several else items[0]

        axes, values = _as_axes(axis, label), unpack(expr, "its input")
        types = [value.stored_dtype for value in values]
        if has_complex(values):

            def split(items: Any, what: str) -> tuple[Expr, ...]:
                return _real_parts(unpack(items, what), values)

            def combine_parts(*halves: Sequence[Expr]) -> tuple[Expr, ...]:
                wholes = (pack(_joined(half, values)) for half in halves)
                return split(combine(*wholes), "the result of combine")

            unit = split(identity_of(types), "its identity")
            start = None if init is None else split(init, "init")
            on_parts = comm_reducer(combine_parts, lambda *_: unit, label)
            return pack(_joined(on_parts(split(expr, "its input"), axis, where, start), values))
        for _ in range(2):  # once more if `combine` widens a component
            stand_ins = [
                Expr(parameter(position, dtypes.computed_as(dtype)), dtype)
                for position, dtype in enumerate(types * 2)
            ]
            halves = pack(stand_ins[: len(types)]), pack(stand_ins[len(types) :])
            results = unpack(combine(*halves), "the result of combine")
            types = [
                Expr(stand_in.node, *common_type([stand_in, result])).stored_dtype
                for stand_in, result in zip(stand_ins, results, strict=False)
            ]

        def typed(items: Sequence[Expr]) -> tuple[Node, ...]:
            return tuple(convert(item, dtype) for item, dtype in zip(items, types, strict=True))

        neutral = identity_of(types)
        combiner = Combiner(label, typed(results), typed(unpack(neutral, "its identity")))
        parts = walk([*combiner.results, *combiner.identity])
        if builtins.any(part.op in ("load", "var", "reduce", "size") for part in parts):
            raise ValueError(
                f"The combine and identity of {label} may use only their arguments and numbers. "
                "Pass anything else as one more component of a tuple."
            )
        nodes, guard = list(typed(values)), as_guard(where)
        for var in reversed(axes):
            nodes = Reduction(Fold("custom", combiner), (var,), tuple(nodes), guard).components()
            guard = TRUE
        if not axes:
            nodes = Reduction(Fold("custom", combiner), (), tuple(nodes), guard).components()
        if init is not None:
            nodes = combiner(typed(unpack(init, "init")), nodes)
        checked = (_check_nesting(node, axes) for node in nodes)
        return pack([Expr(node, dtype) for node, dtype in zip(checked, types, strict=True)])

    reducer.__name__ = label
    return reducer


def _real_parts(items: Sequence[Expr], like: Sequence[Expr]) -> tuple[Expr, ...]:
    pairs = zip(items, like, strict=True)
    return tuple(
        part for x, model in pairs for part in ((x.real, x.imag) if has_complex([model]) else (x,))
    )


def _joined(parts: Sequence[Expr], like: Sequence[Expr]) -> list[Expr]:
    rest = iter(parts)
    return [ComplexExpr(next(rest), next(rest)) if has_complex([x]) else next(rest) for x in like]
