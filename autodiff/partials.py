"""The derivative of every primitive.

A rule takes the result and the operands, and gives a partial derivative for each operand: a
factor, a factor that applies only `When` a condition holds, or None where nothing flows.
The rule of a math function is part of its definition, in te/frontend/functions.py.
"""

from collections.abc import Callable
from typing import Any

from te.core.dtypes import ROUNDINGS
from te.core.nodes import TRUE, Node
from te.core.primitives import PRIMITIVES
from te.ir.expr import Expr, When, as_expr, convert, operate, select


def _extreme(loses: Expr, tie: Expr) -> When:
    return When(~loses, select(tie, 0.5, 1.0))


def _power(r: Expr, x: Expr, y: Expr) -> tuple[When, When]:
    return (
        When((x != 0) | (y != 0), y * x ** (y - 1)),
        When((x != 0) | (y < 0), r * operate("log", x)),
    )


RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda r, a, b: (1, 1),
    "sub": lambda r, a, b: (1, -1),
    "neg": lambda r, x: (-1,),
    "mul": lambda r, a, b: (b, a),
    "mulz": lambda r, a, b: (b, a),
    "div": lambda r, a, b: (1 / b, -(r / b)),
    "mod": lambda r, a, b: (1, -(a // b)),
    "power": _power,
    "whole_power": lambda r, x, n: (When(n != 0, n * operate("whole_power", x, n - 1)), None),
    "max": lambda r, a, b: (_extreme(a < b, a == b), _extreme(b < a, a == b)),
    "min": lambda r, a, b: (_extreme(b < a, a == b), _extreme(a < b, a == b)),
    "select": lambda r, condition, a, b: (None, When(condition), When(~condition)),
    "abs": lambda r, x: (operate("sign", x),),
    **dict.fromkeys(ROUNDINGS, lambda r, x: (1,)),
    "exact": lambda r, x: (1,),
    "cast": lambda r, x: (1,),
    **{name: primitive.slopes for name, primitive in PRIMITIVES.items() if primitive.slopes},
}
FLAT = frozenset({"floordiv", "sign", "floor", "ceil", "trunc", "round", "stop_gradient"})


def partials(node: Node) -> list[tuple[Node, Node, Node]]:
    """(operand, condition, factor) for each operand that `node` passes a gradient to."""
    found = []
    rule = RULES[node.op](Expr(node), *map(Expr, node.args))
    for operand, partial in zip(node.args, rule, strict=True):
        if partial is not None:
            condition, factor = partial if isinstance(partial, When) else (Expr(TRUE), partial)
            found.append((operand, condition.node, convert(as_expr(factor), node.dtype)))
    return found
