"""Element expressions as users hold them: operator overloading and type promotion over nodes."""

from __future__ import annotations

import functools
import opcode
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from te.core import dtypes
from te.core.nodes import TRUE, Node, analyse, const, is_const, load, reads_data
from te.core.primitives import PRIMITIVES, apply, cast
from te.index.polynomial import Poly
from te.index.prover import proves
from te.index.simplify import simplify
from te.ir.size_guards import decide

Scalar = bool | int | float | complex | np.generic

_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_MAX_UNROLLED_POWER = 4
COMPLEX_RULES: dict[str, Callable[..., Expr]] = {}  # te/frontend/complex_math.py fills it
_LIBRARIES = {"torch": "a PyTorch tensor", "jax": "a JAX array", "jaxlib": "a JAX array"}
_SUBSCRIPT = opcode.opmap.get("BINARY_SUBSCR", opcode.opmap["BINARY_OP"])


def _operator(op: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Operators, *other: Any) -> Any:
        return self._operate(op, *((*other, self) if reflected else (self, *other)))

    return method


class Operators:
    """Python's operators, each forwarded to `_operate` with its primitive's name."""

    __slots__ = ()
    __array_ufunc__: Any = None  # NumPy defers to the reflected operators, until this is attached

    def _operate(self, op: str, *operands: Any) -> Any:
        raise NotImplementedError

    def element(self) -> Expr:
        raise NotImplementedError

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __neg__, __invert__, __abs__ = _operator("neg"), _operator("not"), _operator("abs")

    def __pos__(self) -> Any:
        return self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other


class Expr(Operators):
    """One element, index or size.

    A weak expression is made only of Python numbers, or is a float made only of numbers and
    integers. It is computed in 64 bits and takes the dtype that it meets.
    """

    __slots__ = ("dtype", "node", "weak")

    def __init__(self, node: Node, dtype: str | None = None, weak: bool = False) -> None:
        self.node, self.dtype, self.weak = node, dtype or node.dtype, weak

    def element(self) -> Expr:
        return self

    @property
    def parts(self) -> tuple[Expr, ...]:
        """The real expressions that it is made of."""
        return (self,)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple([part.node for part in self.parts])

    @property
    def real(self) -> Expr:
        return self.parts[0]

    @property
    def imag(self) -> Expr:
        return Expr(const(0, self.node.dtype), self.dtype, self.weak)

    def conj(self) -> Expr:
        return self

    def with_nodes(self, nodes: Sequence[Node]) -> Expr:
        return Expr(nodes[0], self.dtype, self.weak)

    def _operate(self, op: str, *operands: Any) -> Any:
        if not all(isinstance(operand, Scalar | Expr | np.ndarray) for operand in operands):
            refuse_foreign(operands, self)
            return NotImplemented
        return operate(op, *operands)

    def astype(self, dtype: Any) -> Expr:
        dtype = dtypes.as_dtype(dtype)
        if dtypes.is_complex(dtype):
            return ComplexExpr(*(x.astype(dtypes.part_of(dtype)) for x in (self.real, self.imag)))
        return Expr(cast(self.node, dtype), dtype)

    @property
    def stored_dtype(self) -> str:
        """A weak float is stored in float32, unless that would drop digits of integer data."""
        if not self.weak or not dtypes.is_float(self.dtype):
            return self.dtype
        return "float64" if _holds_long_integers(self.node) else "float32"

    @property
    def name(self) -> str:
        """Of a size or an index."""
        if self.node.op not in ("size", "var"):
            raise AttributeError(f"{self} is not a size or an index, so it has no name")
        return str(self.node.data if self.node.op == "size" else self.node.data.name)

    def __eq__(self, other: object) -> Any:
        return self._operate("eq", self, other)

    def __ne__(self, other: object) -> Any:
        return self._operate("ne", self, other)

    def __hash__(self) -> int:
        return hash(self.node)

    def __bool__(self) -> bool:
        if not self.node.free and not reads_data(self.node):
            return decide(cast(self.node, "bool"))
        raise TypeError(
            f"`{self}` has no value yet, so Python's if, and, or, not, max, min and chained "
            "comparisons cannot use it. Write te.if_then_else(cond, a, b), te.all(...), "
            "te.any(...), te.max(a, b) or te.min(a, b)."
        )

    def __float__(self) -> NoReturn:
        raise TypeError(
            f"`{self}` has no value yet, so the math module and float() cannot use it. "
            "Use te's functions, such as te.exp for math.exp, and .astype for conversions."
        )

    def __index__(self) -> NoReturn:
        raise TypeError(
            f"`{self}` has no value yet, so it cannot count a Python loop or index a list or an "
            "array. Loop with te.reduce_axis, and make an array a tensor with te.const."
        )

    @property
    def __array__(self) -> NoReturn:
        """NumPy drops the error of `__index__` in `array[i]`, and asks for this next."""
        caller = sys._getframe(1)
        if caller.f_code.co_code[caller.f_lasti] == _SUBSCRIPT:
            raise TypeError(
                f"`{self}` has no value yet, so it cannot index a NumPy array. "
                f"Make the array a tensor first: te.const(array)[{self}]."
            )
        raise AttributeError("__array__")

    def __repr__(self) -> str:
        return repr(self.node)


class ComplexExpr(Expr):
    """Two real expressions of one float dtype. It has no node, so no pass ever meets one."""

    __slots__ = ("_parts",)

    def __init__(self, real: Any, imag: Any) -> None:
        self._parts = _alike([as_expr(real), as_expr(imag)])
        self.dtype, self.weak = dtypes.complex_of(self.real.dtype), self.real.weak

    @property
    def node(self) -> NoReturn:  # type: ignore[override]
        raise TypeError(
            f"`{self!r:.80}` is complex, but is used where only a real number can be. "
            "Take te.real, te.imag, te.abs or te.angle of it."
        )

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self._parts

    @property
    def imag(self) -> Expr:
        return self._parts[1]

    def conj(self) -> Expr:
        return ComplexExpr(self.real, -self.imag)

    def with_nodes(self, nodes: Sequence[Node]) -> Expr:
        return ComplexExpr(*(self.real.with_nodes([node]) for node in nodes))

    def astype(self, dtype: Any) -> Any:
        return self != 0 if dtypes.as_dtype(dtype) == "bool" else super().astype(dtype)

    @property
    def stored_dtype(self) -> str:
        return dtypes.complex_of(dtypes.common_float(part.stored_dtype for part in self._parts))

    def __hash__(self) -> int:
        return hash(self.nodes)

    def __repr__(self) -> str:
        return f"complex({self.real}, {self.imag})"


def _alike(parts: Sequence[Expr]) -> tuple[Expr, ...]:
    """In the one float dtype that complex numbers made of them are computed in."""
    dtype, weak = common_type(parts)
    if not dtypes.is_float(dtype):
        dtype, weak = "float64", True
    dtype = dtypes.computed_as(dtype)
    return tuple([Expr(convert(part, dtype), dtype, weak) for part in parts])


def as_complex(exprs: Sequence[Expr]) -> list[ComplexExpr]:
    """All in their common dtype."""
    parts = _alike([part for expr in exprs for part in (expr.real, expr.imag)])
    return list(map(ComplexExpr, parts[::2], parts[1::2]))


def has_complex(exprs: Iterable[Any]) -> bool:
    return any(isinstance(expr, ComplexExpr) for expr in exprs)


class When(NamedTuple):
    """A partial derivative that applies only where `condition` holds."""

    condition: Expr
    factor: Any = 1.0


def _holds_long_integers(root: Node) -> bool:
    def rule(node: Node) -> bool:
        if node.op == "load":
            tensor = node.data
            long = tensor.dtype in dtypes.INTEGERS and dtypes.ITEM_SIZE[tensor.dtype] >= 4
            return long or tensor.has_long_integers
        return carries(node) and any(arg.cache["long integers"] for arg in node.args)

    def carries(node: Node) -> bool:
        return node.op not in ("load", "var") and node.dtype != "bool"

    return bool(analyse(root, "long integers", rule, carries))


@functools.lru_cache(maxsize=256)
def _library_of(kind: type) -> str | None:
    roots = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((_LIBRARIES[root] for root in roots if root in _LIBRARIES), None)


def describe_foreign(value: Any) -> str | None:
    """What to call an array of PyTorch or JAX. Their types are called Tensor and Array too."""
    library = _library_of(type(value))  # type: ignore[arg-type]
    shape = getattr(value, "shape", None) if library else None
    return None if shape is None else f"{library} of shape {tuple(shape)}"


def refuse_foreign(values: Sequence[Any], ours: Any = None) -> None:
    for foreign in filter(None, map(describe_foreign, values)):
        met = "A te expression" if ours is None else describe_own(ours)
        raise TypeError(
            f"{met} cannot be combined with {foreign}. Wrap the function in autodiff.custom_op "
            "and pass that as an argument, or make it a constant with te.const(np.asarray(...))."
        )


def describe_own(value: Any) -> str:
    if isinstance(value, Expr):
        return f"The te element `{value}`"
    return f"The te tensor {value.name} of shape {value.shape}"


def as_expr(value: Any) -> Expr:
    if isinstance(value, Operators):
        return value.element()
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool | np.bool_ | np.integer):
        return Expr(const(value, np.asarray(value).dtype.name))
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return Expr(const(int(value), "int64" if value < 2**63 else "uint64"), weak=True)
    if isinstance(value, int | float | np.floating):
        return Expr(const(float(value), "float64"), weak=True)
    if isinstance(value, complex | np.complexfloating):
        return ComplexExpr(value.real, value.imag)
    if isinstance(value, np.generic) and dtypes.is_float(value.dtype.name):  # of ml_dtypes
        return as_expr(float(value))
    refuse_foreign([value])
    raise TypeError(f"Expected a number or an element of a tensor, but got {value!r:.80}.")


def as_weak(value: Any) -> Expr:
    """A float or a complex number that takes the precision that it meets, as Python's do."""
    parts = [Expr(cast(node, "float64"), weak=True) for node in as_expr(value).nodes]
    return ComplexExpr(*parts) if parts[1:] else parts[0]


def as_index(value: Any, role: str) -> Node:
    if value is None or value is ... or isinstance(value, slice):
        raise TypeError(f"{role} must be an integer, but is {value}.")
    expr = as_expr(value)
    if expr.dtype not in dtypes.INTEGERS:
        raise TypeError(
            f"{role} must be an integer, but `{expr}` is {expr.stored_dtype}. "
            "Divide with //, or convert with .astype('int64')."
        )
    return cast(expr.node, dtypes.INDEX)


def common_type(exprs: Sequence[Expr]) -> tuple[str, bool]:
    """(dtype, whether it is weak) by NumPy 2's rules, except that nothing weak widens a float."""
    if has_complex(exprs):
        first = as_complex(exprs)[0]
        return first.dtype, first.weak
    strong = [expr.dtype for expr in exprs if not expr.weak]
    floats = [dtype for dtype in strong if dtypes.is_float(dtype)]
    if floats:
        return dtypes.common_float(floats), False
    if any(dtypes.is_float(expr.dtype) for expr in exprs):
        return "float64", True
    if set(strong) <= {"bool"} and len(strong) < len(exprs):
        return max(expr.dtype for expr in exprs if expr.weak), not strong
    dtype = strong[0] if len(set(strong)) == 1 else np.result_type(*strong).name
    return dtype, dtypes.is_float(dtype)


def _fits(expr: Expr, dtype: str) -> bool:
    if not expr.weak or expr.node.op != "const" or dtype not in dtypes.INTEGERS:
        return True
    return bool(dtypes.LIMITS[dtype][0] <= expr.node.data <= dtypes.LIMITS[dtype][1])


def convert(expr: Expr, dtype: str) -> Node:
    """The node of `expr` as an operand of type `dtype`."""
    if not _fits(expr, dtype):
        raise OverflowError(f"{expr} does not fit in {dtype}. Use a wider dtype, with .astype.")
    node = expr.node
    if dtype == "float32" and node.op == "load" and node.data.rounded is not None:
        return load(node.data.rounded, node.args)  # the same bits, for half the traffic
    return cast(node, dtypes.computed_as(dtype))


def operate(op: str, *operands: Any) -> Expr:
    """The primitive `op` on expressions and numbers, after promotion."""
    exprs = [as_expr(operand) for operand in operands]
    if has_complex(exprs):
        return _operate_on_complex(op, exprs)
    kind = PRIMITIVES[op].kind
    dtype, weak = common_type(exprs)
    if kind == "compare":
        return _compare(op, exprs, dtype)
    if kind == "bits" and dtypes.is_float(dtype):
        raise TypeError(
            f"{PRIMITIVES[op].symbol} needs integers or conditions, but got "
            f"{' and '.join(e.stored_dtype for e in exprs)}. Put each comparison in parentheses."
        )
    if op == "power" and _gives_fractions(*exprs):
        dtype, weak = "float64", True
    if kind == "float" and not dtypes.is_float(dtype):
        if op in ("floor", "ceil", "trunc", "round"):
            return exprs[0]
        dtype, weak = "float64", True
    if dtype == "bool":
        if op in ("sub", "neg"):
            raise TypeError("Booleans cannot be subtracted or negated. Use ^ or ~, or .astype.")
        if op in ("abs", "sign", "stop_gradient"):
            return exprs[0]
        op = _ON_BOOLS.get(op, op)
        dtype = dtype if op in ("and", "or", "xor", "not") else "int8"
    nodes = [convert(expr, dtype) for expr in exprs]
    if op in ("power", "whole_power"):
        is_whole = op == "whole_power" or not dtypes.is_float(exprs[1].dtype)
        return Expr(_power(nodes[0], nodes[1], is_whole), dtype, weak)
    return Expr(apply(op, *nodes), dtype, weak)


def _operate_on_complex(op: str, exprs: list[Expr]) -> Expr:
    if op not in COMPLEX_RULES:
        value = next(expr for expr in exprs if isinstance(expr, ComplexExpr))
        what = "An order" if PRIMITIVES[op].kind == "compare" else PRIMITIVES[op].symbol or op
        raise TypeError(
            f"{what} is defined only for real numbers, but `{value!r:.80}` is complex. "
            "Take te.real, te.imag, te.abs or te.angle of it."
        )
    return COMPLEX_RULES[op](*as_complex(exprs))


def _gives_fractions(base: Expr, exponent: Expr) -> bool:
    """Whether an integer is raised to a power that is never positive, as in Python's `2 ** -i`."""
    if dtypes.is_float(base.dtype) or dtypes.is_float(exponent.dtype):
        return False
    power = Poly.of(simplify(cast(exponent.node, "int64")))
    return exponent.dtype != "uint64" and proves(-power) and not proves(power)


def _compare(op: str, exprs: list[Expr], dtype: str) -> Expr:
    whole = not any(dtypes.is_float(expr.dtype) for expr in exprs)
    if whole and (dtype not in dtypes.INTEGERS or not all(_fits(e, dtype) for e in exprs)):
        if any(expr.dtype == "uint64" for expr in exprs):
            return Expr(_compare_across_signs(op, [expr.node for expr in exprs]))
        dtype = "int64"
    # A number is rounded as the float16 beside it was, so that `x == 0.1` can hold.
    nodes = [cast(e.node, dtype) if e.node.op == "const" else convert(e, dtype) for e in exprs]
    return Expr(apply(op, *nodes))


def _compare_across_signs(op: str, nodes: list[Node]) -> Node:
    """No dtype holds both a uint64 and a negative number, so the signs are compared first."""
    signs = [
        const(0) if node.dtype == "uint64" else apply("min", cast(node, "int64"), const(0))
        for node in nodes
    ]
    unsigned = apply(op, *(cast(node, "uint64") for node in nodes))
    return apply("select", apply("eq", *signs), unsigned, apply(op, *signs))


def _power(base: Node, exponent: Node, is_whole: bool) -> Node:
    """By products where the exponent is whole: the general power costs a logarithm and an exp."""
    if exponent.op == "const":
        if exponent.data in range(_MAX_UNROLLED_POWER + 1):
            square = apply("mul", base, base)
            cube, fourth = apply("mul", square, base), apply("mul", square, square)
            return (const(1, base.dtype), base, square, cube, fourth)[int(exponent.data)]
        is_whole = float(exponent.data).is_integer()
    if not dtypes.is_float(base.dtype):
        return apply("power", base, exponent)
    if is_const(base, 2):
        return apply("exp2", exponent)
    return apply("whole_power" if is_whole else "power", base, exponent)


def as_condition(value: Any) -> Node:
    return as_expr(value).astype("bool").node


def as_guard(where: Any) -> Node:
    return TRUE if where is None else as_condition(where)


def select(condition: Any, taken: Any, other: Any) -> Expr:
    branches = [as_expr(taken), as_expr(other)]
    if has_complex(branches):
        first, second = as_complex(branches)
        return ComplexExpr(*map(select, [condition] * 2, first.parts, second.parts))
    dtype, weak = common_type(branches)
    if not dtypes.is_float(dtype) and all(branch.node.op == "const" for branch in branches):
        weak = False  # or it would wrap around, unchecked, beside a narrow integer
    nodes = (convert(branch, dtype) for branch in branches)
    return Expr(apply("select", as_condition(condition), *nodes), dtype, weak)
