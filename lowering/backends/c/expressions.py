"""Expressions in C. A condition is 0 or 1, and a vector of conditions has lanes of 0 or -1."""

import math
from collections.abc import Mapping

import numpy as np

from lowering.backends.c.text import identifier, stored_type, tag, value_type, vector_tag
from lowering.ir.loops import lane_of, storage
from lowering.ir.narrowing import fits, low_bits, narrowed
from lowering.ir.places import Place, place_of, split_load
from te.core import dtypes
from te.core.nodes import TRUE, Node, const
from te.core.primitives import PRIMITIVES, apply
from te.core.reductions import Reduction
from te.index.polynomial import Poly
from te.index.prover import inequality
from te.index.ranges import value_range
from te.index.simplify import ceil_quotient, normal, quotient
from te.ir.printer import Names
from te.ir.tensor import Tensor

Text = tuple[str, int]  # with the precedence of its outermost operator

_ANY, UNARY, _ATOM = 0, 12, 13  # precedences; the operand of a cast needs UNARY
_PRECEDENCE = {
    "or": 4, "xor": 4, "and": 4, "eq": 7, "ne": 7, "lt": 7, "le": 7,
    "add": 10, "sub": 10, "mul": 11, "div": 11, "floordiv": 11, "mod": 11,
}  # fmt: skip
_MAX_TABLE_VECTORS = 4  # as in csrc/vector_indexed.h
_LIMITING = {"max": "at_least", "min": "at_most"}
_NARROW = ("int8", "int16", "uint8", "uint16")


def lanes_of(node: Node) -> int:
    lane = lane_of(node)
    return int(lane.args[1].data) if lane else 1


def _is_limit(node: Node) -> bool:
    """Whether a comparison with it needs no care for NaN, nor for the sign of a zero."""
    return node.op == "const" and abs(node.data) > 0


def _constant(node: Node) -> Text:
    value, dtype = node.data, node.dtype
    if dtype == "bool":
        return str(int(value)), _ATOM
    if dtypes.is_float(dtype):
        finite = f"{np.float32(value)!s}f" if dtype == "float32" else repr(value)
        special = "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
        cast = "(double)" if dtype == "float64" else ""
        return finite if math.isfinite(value) else cast + special, UNARY
    if dtype in ("int32", "int64") and value == dtypes.LIMITS[dtype][0]:
        return f"{dtype.upper()}_MIN", _ATOM
    suffix = {"uint32": "u", "uint64": "ull"}.get(dtype, "ll" if abs(value) >= 2**31 else "")
    return f"{value}{suffix}", UNARY


class Expressions:
    """Spells nodes. `named` has those with a C variable, and `mentioned` each name in use."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.named: dict[Node, str] = {}
        self.redirected: dict[Tensor, str] = {}  # to one thread's part
        self.renamed: Mapping[Tensor, Tensor] = {}  # within a `Repeat`
        self.mentioned: set[str] = set()
        self.widths: set[int] = set()

    def name(self, thing: object, wish: str) -> str:
        name = self.names(thing, identifier(wish))
        self.mentioned.add(name)
        return name

    def array(self, tensor: Tensor) -> str:
        tensor = self.renamed.get(storage(tensor), tensor)
        return self.redirected.get(tensor) or self.name(storage(tensor), tensor.name)

    def __call__(self, node: Node, context: int = _ANY) -> str:
        if node in self.named:
            self.mentioned.add(self.named[node])
            return self.named[node]
        self.widths.add(lanes_of(node))
        text, precedence = self._spell(node)
        return text if precedence >= context else f"({text})"

    def widened(self, node: Node, lanes: int, context: int = _ANY) -> str:
        """`node` as a vector, if `lanes` is above 1."""
        if lanes == 1 or lane_of(node):
            return self(node, context)
        self.widths.add(lanes)
        value = f"-{self(node, _ATOM)}" if node.dtype == "bool" else self(node)
        return f"tg_splat_{vector_tag(node.dtype, lanes)}({value})"

    def pointer(self, tensor: Tensor, offset: Node) -> str:
        array = self.array(tensor)
        return (
            array if offset.op == "const" and not offset.data else f"{array} + {self(offset, 11)}"
        )

    def call(self, function: str, dtype: str, lanes: int, *arguments: str) -> str:
        return f"tg_{function}_{vector_tag(dtype, lanes)}({', '.join(arguments)})"

    def _spell(self, node: Node) -> Text:
        op, lanes = node.op, lanes_of(node)
        if op == "const":
            return _constant(node)
        if op == "size":
            return self.name(node, node.data), _ATOM
        if op == "var":
            iota = f"tg_iota_i64x{lanes}()"
            return iota if lanes > 1 else self.name(node.data, node.data.name), _ATOM
        if op in ("load", "load_if"):
            return self._load(node, lanes)
        if op == "reduce":
            return self._fold(Reduction.of(node)), UNARY
        if op == "column":
            return f"{self(node.args[0])}[{node.data}]", _ATOM
        if op in PRIMITIVES and PRIMITIVES[op].kind == "compare" and lanes > 1:
            return self._mask(node, lanes), _ATOM
        if narrow_node := narrowed(node):
            return self(narrow_node, UNARY), UNARY
        if op == "cast":
            return self.converted(self(node.args[0], UNARY), node.args[0].dtype, node.dtype, lanes)
        if op == "select":
            return self._select(node, lanes)
        if op in dtypes.ROUNDINGS:
            bits = self.encoded(self(node.args[0]), node.dtype, dtypes.ROUNDINGS[op], lanes)
            single = self.decoded(bits, dtypes.ROUNDINGS[op], lanes)
            return self.converted(single, "float32", node.dtype, lanes)
        if op in ("max", "min") and dtypes.is_float(node.dtype) and _is_limit(node.args[1]):
            operands = (self.widened(arg, lanes) for arg in node.args[::-1])
            return self.call(_LIMITING[op], node.dtype, lanes, *operands), _ATOM
        if text := self._operator(node, lanes):
            narrow = lanes == 1 and node.dtype in _NARROW
            return (f"({stored_type(node.dtype)})({text[0]})", UNARY) if narrow else text
        return self.call(op, node.dtype, lanes, *(self.widened(a, lanes) for a in node.args)), _ATOM

    def _operator(self, node: Node, lanes: int) -> Text | None:
        op, args = node.op, node.args
        if op in ("neg", "not"):
            symbol = "-" if op == "neg" else "!" if (node.dtype, lanes) == ("bool", 1) else "~"
            return symbol + self(args[0], _ATOM), UNARY
        symbol = PRIMITIVES[op].symbol or "" if op in _PRECEDENCE else ""
        if op in ("floordiv", "mod"):
            if dtypes.is_float(node.dtype) or value_range(args[1])[0] <= 0:
                return None
            divisor = args[1].data if args[1].op == "const" else 0
            if divisor.bit_count() == 1:
                mask = f"& {divisor - 1}" if op == "mod" else f">> {divisor.bit_length() - 1}"
                return f"{self(args[0], UNARY)} {mask}", _PRECEDENCE["and"] - 1
            symbol = symbol[0] if value_range(args[0])[0] >= 0 else ""
        if not symbol:
            return None
        level = _PRECEDENCE[op]
        if level < _PRECEDENCE["add"]:  # compilers warn where these are mixed without parentheses
            least = _PRECEDENCE["add"] if level == _PRECEDENCE["lt"] else _ATOM
            same = level if args[0].op == op and least == _ATOM else least
            left, right = self.widened(args[0], lanes, same), self.widened(args[1], lanes, least)
        else:
            left = self.widened(args[0], lanes, level)
            right = self.widened(args[1], lanes, level + 1)
        return f"{left} {symbol} {right}", level

    def _select(self, node: Node, lanes: int) -> Text:
        condition, taken, other = node.args
        if lane_of(condition):
            operands = (self.widened(arg, lanes) for arg in node.args)
            return self.call("select", node.dtype, lanes, *operands), _ATOM
        first, second = (self.widened(arg, lanes, 2) for arg in (taken, other))
        if lanes == 1 and node.dtype == dtypes.INDEX and taken.op == "const":
            first = f"(int64_t){first}"  # C would take two small literals for ints
        return f"{self(condition, _PRECEDENCE['lt'])} ? {first} : {second}", 1

    def _mask(self, node: Node, lanes: int) -> str:
        lane, slack = lane_of(node), inequality(node)
        line = slack.linear_in(lane) if slack and lane else None
        if line and (slope := line[0].constant) and max(map(abs, line[1].range())) < 2**62:
            if slope > 0:
                first = normal(ceil_quotient(-line[1], slope))
                return self.call("lanes_from", "bool", lanes, self(first))
            return self.call(
                "lanes_below", "bool", lanes, self(normal(quotient(line[1], -slope) + 1))
            )
        node = narrowed(node) or node
        operands = (self.widened(arg, lanes) for arg in node.args)
        return self.call(node.op, node.args[0].dtype, lanes, *operands)

    def _fold(self, parts: Reduction) -> str:
        lanes, kind = int(parts.axes[0].args[1].data), parts.fold.kind
        value = apply("select", parts.guard, parts.value, parts.identity()[0])
        vector = self.widened(value, lanes, _ATOM if value.dtype == "bool" else _ANY)
        if value.dtype != "bool":
            return self.call(f"reduce_{kind}", value.dtype, lanes, vector)
        if kind in ("sum", "max"):
            return self.call("any", "bool", lanes, vector)
        return "!" + self.call("any", "bool", lanes, f"~{vector}")

    def converted(self, text: str, source: str, dtype: str, lanes: int) -> Text:
        if source == dtype:
            return text, UNARY
        if dtypes.is_float(source) and not dtypes.is_float(dtype):
            return self.call(f"to_{tag(dtype)}", source, lanes, text), _ATOM
        if lanes == 1:
            return f"({stored_type(dtype)}){text}", UNARY
        if source == "bool":
            one, zero = (self.call("splat", dtype, lanes, digit) for digit in "10")
            return self.call("select", dtype, lanes, text, one, zero), _ATOM
        return f"__builtin_convertvector({text}, {value_type(dtype, lanes)})", _ATOM

    def _load(self, node: Node, lanes: int) -> Text:
        condition, index = split_load(node)
        place = place_of(node.data, index)
        if place.stride is None and place.offsets is None:
            value = self.decoded(
                f"{self.array(node.data)}[{self(place.start)}]", node.data.dtype, 1
            )
            if condition is TRUE:
                return value, _ATOM
            return f"{self(condition, _PRECEDENCE['lt'])} ? {value} : 0", 1
        is_gather = condition is TRUE and place.offsets and not place.rotation
        if is_gather and (looked_up := self._look_up(node, lanes)):
            return looked_up, _ATOM
        mask = self.widened(condition, lanes) if lane_of(condition) else None
        value = self.vector_load(node.data, place, lanes, mask)
        if mask or condition is TRUE:
            return value, _ATOM
        zeros = self.widened(const(0, node.dtype), lanes)
        return f"{self(condition, _PRECEDENCE['lt'])} ? {value} : {zeros}", 1

    def _look_up(self, node: Node, lanes: int) -> str | None:
        """A gather that stays within a short row, or a small block of rows."""
        tensor, index = node.data, node.args
        first = next(d for d, at in enumerate(index) if lane_of(at))
        extents = tensor.extents[first:]
        count = math.prod(n.data if n.op == "const" else math.inf for n in extents)
        if count > _MAX_TABLE_VECTORS * lanes:
            return None
        start, within = place_of(tensor, index[:first]).start, Poly({})
        for at, extent in zip(index[first:], extents, strict=True):
            within = within * extent + at
        arguments = self.pointer(tensor, start), str(count), self(low_bits(within.node()))
        raw = self.call("look_up", bits_dtype(tensor.dtype), lanes, *arguments)
        return self.decoded(raw, tensor.dtype, lanes)

    def scattered(self, tensor: Tensor, place: Place, lane: Node, condition: Node) -> list[str]:
        """A pointer, the offsets of the lanes from it, and their mask."""
        offsets = place.offsets or (Poly.of(lane) * (place.stride or 0)).node()
        mask = self.widened(condition, lanes_of(lane))
        return [self.pointer(tensor, place.start), self(offsets), mask]

    def vector_load(self, tensor: Tensor, place: Place, lanes: int, mask: str | None) -> str:
        arguments = [self.pointer(tensor, place.start)]
        if place.rotation and not mask:
            function = "load_rotated"
            arguments += map(self, place.rotation)
        elif place.offsets is not None:
            is_near = fits(place.offsets)
            function = "gather_near" if is_near else "gather"
            arguments.append(self(low_bits(place.offsets) if is_near else place.offsets))
        elif place.stride is not None and place.stride.data != 1:
            function = "load_strided"
            arguments.append(self(place.stride))
        else:
            function = "load"
        function, arguments = (
            (f"{function}_if", [*arguments, mask]) if mask else (function, arguments)
        )
        raw = self.call(function, bits_dtype(tensor.dtype), lanes, *arguments)
        return self.decoded(raw, tensor.dtype, lanes)

    def decoded(self, raw: str, dtype: str, lanes: int) -> str:
        """The value of what is stored."""
        if dtype in dtypes.FORMATS:
            return self.call(f"from_{dtypes.FORMATS[dtype]}", "float32", lanes, raw)
        if dtype == "bool" and lanes > 1:
            return self.call("ne", "uint8", lanes, raw, self.call("splat", "uint8", lanes, "0"))
        return f"({raw} != 0)" if dtype == "bool" else raw

    def encoded(self, value: str, source: str, dtype: str, lanes: int) -> str:
        """What to store for a value, which must be safe as the operand of a cast."""
        if dtype in dtypes.FORMATS:
            return self.call(f"to_{dtypes.FORMATS[dtype]}", source, lanes, value)
        return self.converted(value, source, bits_dtype(dtype), lanes)[0]


def bits_dtype(dtype: str) -> str:
    return "uint16" if dtype in dtypes.FORMATS else "uint8" if dtype == "bool" else dtype
