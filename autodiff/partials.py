"""The derivative of every primitive.

A rule takes the result and the operands, and gives a partial derivative for each operand: a
factor, a factor that applies only `When` a condition holds, or None where nothing flows.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from te.core.nodes import TRUE, Node
from te.ir.expr import Expr, as_expr, convert, operate, select


class When(NamedTuple):
    condition: Expr
    factor: Any = 1.0


def _extreme(loses: Expr, tie: Expr) -> When:
    return When(~loses, select(tie, 0.5, 1.0))


def _power(r: Expr, x: Expr, y: Expr) -> tuple[When, When]:
    return (
        When((x != 0) | (y != 0), y * x ** (y - 1)),
        When((x != 0) | (y < 0), r * operate("log", x)),
    )


def _share(a: Expr, b: Expr) -> When:
    return When(a != -math.inf, operate("sigmoid", a - b))


def _arcsine(x: Expr) -> Expr:
    return operate("rsqrt", (1 - x) * (1 + x))


def _angle(r: Expr, y: Expr, x: Expr) -> tuple[Expr, Expr]:
    """Scaled, so that the squares stay in range. The scale cancels, so it needs no gradient."""
    size = operate("max", operate("abs", x), operate("abs", y))
    scale = operate("stop_gradient", operate("min", size, float(np.finfo(r.dtype).max)))
    u, v = x / scale, y / scale
    return u / (u * u + v * v) / scale, -(v / (u * u + v * v) / scale)


RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda r, a, b: (1, 1),
    "sub": lambda r, a, b: (1, -1),
    "neg": lambda r, x: (-1,),
    "mul": lambda r, a, b: (b, a),
    "mulz": lambda r, a, b: (b, a),
    "div": lambda r, a, b: (1 / b, -(r / b)),
    "mod": lambda r, a, b: (1, -(a // b)),
    "power": _power,
    "max": lambda r, a, b: (_extreme(a < b, a == b), _extreme(b < a, a == b)),
    "min": lambda r, a, b: (_extreme(b < a, a == b), _extreme(a < b, a == b)),
    "select": lambda r, condition, a, b: (None, When(condition), When(~condition)),
    "abs": lambda r, x: (operate("sign", x),),
    "exp": lambda r, x: (r,),
    "expm1": lambda r, x: (operate("exp", x),),
    "log": lambda r, x: (1 / x,),
    "log2": lambda r, x: (1 / (x * math.log(2)),),
    "log1p": lambda r, x: (1 / (1 + x),),
    "logaddexp": lambda r, a, b: (_share(a, b), _share(b, a)),
    "sqrt": lambda r, x: (0.5 / r,),
    "rsqrt": lambda r, x: (-0.5 * r / x,),
    "sin": lambda r, x: (operate("cos", x),),
    "cos": lambda r, x: (-operate("sin", x),),
    "tan": lambda r, x: (1 + r * r,),
    "asin": lambda r, x: (_arcsine(x),),
    "acos": lambda r, x: (-_arcsine(x),),
    "atan": lambda r, x: (1 / (1 + x * x),),
    "atan2": _angle,
    "sinh": lambda r, x: (operate("cosh", x),),
    "cosh": lambda r, x: (operate("sinh", x),),
    "tanh": lambda r, x: (1 - r * r,),
    "sigmoid": lambda r, x: (r * (1 - r),),
    "erf": lambda r, x: (2 / math.sqrt(math.pi) * operate("exp", -(x * x)),),
    "round_half": lambda r, x: (1,),
    "exact": lambda r, x: (1,),
    "cast": lambda r, x: (1,),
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
