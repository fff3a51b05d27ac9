"""One record per primitive, and the constructors that fold constants as they build."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from te.core import dtypes
from te.core.nodes import FALSE, TRUE, Node, const, is_const, make, rewrite, walk, with_args


@dataclass(frozen=True)
class Primitive:
    """`kind` is the type rule: "number" keeps its operands' type, "float" makes integers floats,
    "bits" refuses floats and "compare" gives a bool. `symbol` is the operator that prints it, and
    `c` its C spelling: a format string, or by default `tg_<name>_<type>(...)` from csrc/.
    `counts_as` is its line in an estimate, and `instructions` its rough cost per vector.

    A math function also has `slopes`, its rule for autodiff/partials.py. That is finite at the
    arguments that `smooth_on` names: "all", "positive", "not negative", or only "some". At the
    others the function is infinite too, unless it `stays_finite`.
    """

    name: str
    kind: str
    arity: int
    numpy: Callable[..., Any]
    counts_as: str
    instructions: float = 1
    symbol: str | None = None
    c: str | None = None
    slopes: Callable[..., tuple[Any, ...]] | None = None
    smooth_on: str = "all"
    stays_finite: bool = False


def _power(base: Any, exponent: Any) -> Any:
    if np.asarray(base).dtype.kind == "f":
        return np.power(base, exponent)
    negative = exponent < 0
    result = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), np.zeros_like(result), result)


def _rounding(dtype: str) -> Callable[[Any], Any]:
    return lambda x: x.astype(dtypes.as_dtype(dtype)).astype(x.dtype)


def _same(x: Any) -> Any:
    return x


_TABLE = (
    Primitive("add", "number", 2, np.add, "addition", symbol="+", c="{} + {}"),
    Primitive("sub", "number", 2, np.subtract, "addition", symbol="-", c="{} - {}"),
    Primitive("neg", "number", 1, np.negative, "addition", symbol="-", c="-{}"),
    Primitive("mul", "number", 2, np.multiply, "multiplication", symbol="*", c="{} * {}"),
    Primitive("div", "float", 2, np.divide, "multiplication", 10, symbol="/", c="{} / {}"),
    Primitive("floordiv", "number", 2, np.floor_divide, "multiplication", 20, symbol="//"),
    Primitive("mod", "number", 2, np.remainder, "multiplication", 20, symbol="%"),
    Primitive("power", "number", 2, _power, "transcendental", 60),
    Primitive("max", "number", 2, np.maximum, "addition", 2),
    Primitive("min", "number", 2, np.minimum, "addition", 2),
    Primitive("abs", "number", 1, np.abs, "multiplication"),
    Primitive("sign", "number", 1, np.sign, "multiplication", 3),
    Primitive("and", "bits", 2, np.bitwise_and, "free", symbol="&", c="{} & {}"),
    Primitive("or", "bits", 2, np.bitwise_or, "free", symbol="|", c="{} | {}"),
    Primitive("xor", "bits", 2, np.bitwise_xor, "free", symbol="^", c="{} ^ {}"),
    Primitive("not", "bits", 1, np.invert, "free", symbol="~", c="~{}"),
    Primitive("shl", "bits", 2, np.left_shift, "free", 2, symbol="<<"),
    Primitive("shr", "bits", 2, np.right_shift, "free", 2, symbol=">>"),
    Primitive("lt", "compare", 2, np.less, "free", symbol="<"),
    Primitive("le", "compare", 2, np.less_equal, "free", symbol="<="),
    Primitive("eq", "compare", 2, np.equal, "free", symbol="=="),
    Primitive("ne", "compare", 2, np.not_equal, "free", symbol="!="),
    Primitive("select", "number", 3, np.where, "free"),
    Primitive("floor", "float", 1, np.floor, "multiplication"),
    Primitive("ceil", "float", 1, np.ceil, "multiplication"),
    Primitive("trunc", "float", 1, np.trunc, "multiplication"),
    Primitive("round", "float", 1, np.rint, "multiplication"),
    Primitive("whole_power", "float", 2, np.power, "transcendental", 12),  # of a whole exponent
    # A product that is 0 wherever its first factor is, even against inf or NaN.
    Primitive("mulz", "float", 2, lambda a, b: np.where(a == 0, 0, a * b), "multiplication", 2),
    *(Primitive(op, "float", 1, _rounding(to), "free", 2) for op, to in dtypes.ROUNDINGS.items()),
    Primitive("stop_gradient", "number", 1, _same, "free", 0, c="{}"),
    # a * b + c, rounded once where the machine can. Only lowering makes it.
    Primitive("fma", "float", 3, lambda a, b, c: a * np.float64(b) + c, "multiplication"),
    # A strict value: see te/transforms/rounding.py.
    Primitive("exact", "number", 1, _same, "free", 0, c="{}"),
)
# te/frontend/functions.py adds the math functions.
PRIMITIVES = {primitive.name: primitive for primitive in _TABLE}


def instructions_of(op: str) -> float:
    """A load, a cast or a shuffle counts as one."""
    return PRIMITIVES[op].instructions if op in PRIMITIVES else 1


def apply(op: str, *args: Node) -> Node:
    """A primitive on operands of one dtype (after `select`'s condition)."""
    primitive = PRIMITIVES[op]
    dtype = "bool" if primitive.kind == "compare" else args[-1].dtype
    if all(arg.op == "const" for arg in args):
        with np.errstate(all="ignore"):
            return const(primitive.numpy(*(np.array(a.data, a.dtype) for a in args)), dtype)
    return _identity(op, args, dtype) or make(op, args, dtype)


def _identity(op: str, args: tuple[Node, ...], dtype: str) -> Node | None:
    """Shortcuts that change no bit of any result."""
    first, last = args[0], args[-1]
    if op == "select":
        if first.op == "const" or args[1] is last:
            return last if first is FALSE else args[1]
    elif op in ("mul", "mulz"):
        if is_const(first, 1) or (is_const(last, 0) and not dtypes.is_float(dtype)):
            return last
        if is_const(last, 1) or (is_const(first, 0) and not dtypes.is_float(dtype)):
            return first
        if op == "mulz" and first.op == "const":
            return first if first.data == 0 else apply("mul", first, last)
        if op == "mulz" and last.op == "const" and math.isfinite(last.data):
            return apply("mul", first, last)
    elif op in ("add", "sub") and not dtypes.is_float(dtype):
        if is_const(last, 0):
            return first
        if op == "add" and is_const(first, 0):
            return last
    elif op in ("div", "floordiv") and is_const(last, 1):
        return first if op == "div" or not dtypes.is_float(dtype) else None
    elif op in ("and", "or") and dtype == "bool":
        neutral = TRUE if op == "and" else FALSE
        for one, other in ((first, last), (last, first)):
            if one.op == "const" or one is other:
                return other if one is neutral else one
    elif op in ("neg", "not") and first.op == op:
        return first.args[0]
    elif first.op == op and op in ("exact", "stop_gradient", *dtypes.ROUNDINGS):
        return first
    return None


def cast(node: Node, dtype: str) -> Node:
    """`node` as a value of `dtype`. For a narrow float that is a float32, rounded."""
    if dtype in dtypes.FORMATS:
        wide = node if dtypes.is_float(node.dtype) else cast(node, "float64")
        stored = node.op == "load" and node.data.dtype == dtype
        rounding = f"round_{dtypes.FORMATS[dtype]}"
        return node if stored else cast(apply(rounding, wide), dtypes.computed_as(dtype))
    if node.dtype == dtype:
        return node
    if dtype == "bool":
        return apply("ne", node, const(0, node.dtype))
    if node.op == "const":
        return const(np.array(node.data, node.dtype), dtype)
    return make("cast", (node,), dtype)


def rebuild(node: Node, args: tuple[Node, ...]) -> Node:
    """`node` with new arguments, folded where they allow it."""
    if args == node.args:
        return node
    if node.op in PRIMITIVES:
        return apply(node.op, *args)
    return cast(args[0], node.dtype) if node.op == "cast" else with_args(node, args)


_Chain = tuple[Node, tuple[Node, ...]]  # distinct conditions, joined by `and` from the left


def _is_and(node: Node) -> bool:
    return node.op == "and"


def _extended(chain: _Chain, parts: Iterable[Node]) -> _Chain:
    node, known = chain
    for part in parts:
        if part not in known:
            node, known = apply("and", node, part), (*known, part)
    return node, known


def _chain(condition: Node) -> _Chain:
    """It is cached, so that a guard within many branches grows by one step at each."""
    if condition.op != "and":
        return condition, () if condition is TRUE else (condition,)
    if "chain" not in condition.cache:
        left, right = condition.args
        if left.op == "and" and "chain" not in left.cache:
            parts = (n for n in walk([condition], _is_and) if n.op != "and" and n is not TRUE)
            condition.cache["chain"] = _extended((TRUE, ()), parts)
        else:
            condition.cache["chain"] = _extended(_chain(left), conjuncts(right))
    chain: _Chain = condition.cache["chain"]
    return chain


def conjuncts(condition: Node) -> list[Node]:
    if condition.op != "and" or "chain" in condition.cache:
        return list(_chain(condition)[1])
    return [part for part in walk([condition], _is_and) if part.op != "and" and part is not TRUE]


def conjoin(conditions: Iterable[Node]) -> Node:
    chain: _Chain = TRUE, ()
    for condition in conditions:
        chain = _extended(chain, conjuncts(condition)) if chain[1] else _chain(condition)
    if chain[0].op == "and":
        chain[0].cache["chain"] = chain
    return chain[0]


def without_conjuncts(conditions: Iterable[Node], given: Collection[Node]) -> list[Node]:
    """What is left of each condition where all of `given` hold."""

    def leaf(node: Node) -> Node | None:
        return None if node.op == "and" else TRUE if node in given else node

    return rewrite([_chain(condition)[0] for condition in conditions], rebuild, leaf)


def disjoin(conditions: Iterable[Node]) -> Node:
    """The `or` of the conditions, with what they all share factored out."""
    options = list(dict.fromkeys(conditions))
    if not options:
        return FALSE
    parts = [_chain(option)[1] for option in options]
    shared = set(parts[0]).intersection(*parts[1:])
    rests = without_conjuncts(options, shared)
    present = set(rests)
    exhaustive = any(apply("not", rest) in present for rest in rests)
    either = TRUE if exhaustive else reduce(lambda a, b: apply("or", a, b), rests)
    return conjoin([*(part for part in parts[0] if part in shared), either])


def where(guard: Node, value: Node) -> Node:
    """`value` under `guard`, and 0 elsewhere."""
    if value.op == "select" and is_const(value.args[2], 0):
        guard, value = conjoin([guard, value.args[0]]), value.args[1]
    return apply("select", guard, value, const(0, value.dtype))
