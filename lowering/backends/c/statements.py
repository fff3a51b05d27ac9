"""The statements of a nest in C."""

from collections.abc import Iterable
from typing import NamedTuple

from lowering.backends.c.expressions import (
    UNARY,
    Expressions,
    Place,
    bits_dtype,
    lanes_of,
    place_of,
)
from lowering.backends.c.prefetching import upcoming
from lowering.backends.c.streams import Hints
from lowering.backends.c.text import value_type
from lowering.ir import loops
from lowering.ir.loops import Body, Statement, Store, lane_of
from te.core import dtypes
from te.core.nodes import TRUE, ZERO, Node, const, is_const, make
from te.core.primitives import apply, cast
from te.core.reductions import combine


class Line(NamedTuple):
    text: str
    uses: frozenset[str] = frozenset()
    defines: str | None = None  # a name that can go if nothing uses it


def indented(lines: Iterable[Line]) -> list[Line]:
    return [line._replace(text=f"    {line.text}") for line in lines]


def without_unused(lines: list[Line]) -> tuple[list[str], set[str]]:
    """The text of the lines that matter, and the names that they use."""
    used: set[str] = set()
    kept = []
    for line in reversed(lines):
        if line.defines is None or line.defines in used:
            used |= line.uses
            kept.append(line.text)
    return kept[::-1], used


class Statements:
    """A function that checks indices is given the `status` of its check `first_check`."""

    def __init__(self, spell: Expressions, hints: Hints, first_check: int | None = None) -> None:
        self.spell, self.hints = spell, hints
        self._first_check = first_check or 0
        self._count = 0

    def line(self, text: str, defines: str | None = None) -> Line:
        """`text` must be the last thing that was spelt."""
        uses, self.spell.mentioned = frozenset(self.spell.mentioned), set()
        return Line(text, uses, defines)

    def body(self, body: Body) -> list[Line]:
        outer = dict(self.spell.named)
        lines = [line for statement in body for line in self.statement(statement)]
        self.spell.named = outer
        return lines

    def nested(self, head: Line, body: Body) -> list[Line]:
        return [head, *indented(self.body(body)), Line("}")]

    def loop_head(self, loop: loops.For) -> Line:
        spell, (lo, hi) = self.spell, loop.axis.args
        name = spell.name(loop.axis.data, loop.axis.data.name)
        if loop.goes_on is not None:
            steps = f"{name} = 0;; {name}++"
        elif loop.reverse:
            steps = f"{name} = {spell(hi, 10)} - 1; {name} >= {spell(lo, 10)}; {name}--"
        else:
            steps = f"{name} = {spell(lo)}; {name} < {spell(hi, 10)}; {name}++"
        return self.line(f"for (int64_t {steps}) {{")

    def statement(self, statement: Statement) -> list[Line]:
        spell = self.spell
        match statement:
            case loops.For():
                head, *rest = self.nested(self.loop_head(statement), statement.body)
                if statement.goes_on is not None:
                    rest.insert(-1, self.line(f"    if (!{spell(statement.goes_on)}) break;"))
                return [head, *indented(self._hints(statement)), *rest]
            case loops.If(condition, body):
                lanes = lanes_of(condition)
                test = spell(condition)
                test = spell.call("any", "bool", lanes, test) if lanes > 1 else test
                return self.nested(self.line(f"if ({test}) {{"), body)
            case loops.Let(value):
                return self._rows(value) if value.op == "rows" else [self._let(value)]
            case loops.Declare(total, start):
                text = spell.widened(start, lanes_of(total))
                kind = value_type(total.dtype, lanes_of(total))
                return [self.line(f"{kind} {self._name(total, 'total')} = {text};")]
            case loops.Accumulate():
                return self._accumulate(statement)
            case loops.Store():
                return self._store(statement)
        assert isinstance(statement, loops.Fail)
        details = enumerate(statement.details)
        lines = [self.line(f"fault[{k}] = {spell(value)};") for k, value in details]
        later = statement.number - self._first_check
        return [*lines, Line(f"return status + {later};" if later else "return status;")]

    def _hints(self, loop: loops.For) -> list[Line]:
        spell, lines = self.spell, []
        for tensor, index in (*upcoming(loop), *self.hints.get(id(loop), ())):
            array, offset = spell.array(tensor), spell(place_of(tensor, index).start)
            lines.append(self.line(f"tg_prefetch({array}, {offset}, sizeof *{array});"))
        return lines

    def _fresh(self, stem: str) -> str:
        self._count += 1
        return self.spell.names(object(), f"{stem}{self._count}")

    def _name(self, node: Node, stem: str) -> str:
        self.spell.named[node] = self._fresh(stem)
        return self.spell.named[node]

    def _let(self, value: Node) -> Line:
        text, name = self.spell(value), self._name(value, "v")
        return self.line(f"const {value_type(value.dtype, lanes_of(value))} {name} = {text};", name)

    def _rows(self, rows: Node) -> list[Line]:
        lanes, texts = lanes_of(rows), [self.spell(row) for row in rows.args]
        name = self._name(rows, "rows")
        head = self.line(f"{value_type(rows.dtype, lanes)} {name}[] = {{")
        transpose = self.spell.call("transpose", rows.dtype, lanes, name)
        return [head, *(Line(f"    {text},") for text in texts), Line("};"), Line(f"{transpose};")]

    def _accumulate(self, statement: loops.Accumulate) -> list[Line]:
        spell, guard, lines = self.spell, statement.guard, []
        texts = []
        for total, value in zip(statement.totals, statement.values, strict=True):
            lanes = lanes_of(total)
            if guard is not TRUE and value.op == "fma" and lanes > 1:
                operands = (spell.widened(node, lanes) for node in (guard, *value.args))
                texts.append(spell.call("fma_if", total.dtype, lanes, *operands))
            else:
                texts.append(spell.widened(apply("select", guard, value, total), lanes))
        if len(texts) > 1:
            for position, total in enumerate(statement.totals):
                name, kind = self._fresh("next"), value_type(total.dtype, lanes_of(total))
                lines.append(self.line(f"const {kind} {name} = {texts[position]};"))
                texts[position] = name
        pairs = zip(statement.totals, texts, strict=True)
        return lines + [self.line(f"{spell(total)} = {text};") for total, text in pairs]

    def _store(self, store: Store) -> list[Line]:
        place = place_of(store.tensor, store.index)
        if place.stride is None and place.offsets is None:
            target = f"{self.spell.array(store.tensor)}[{self.spell(place.start)}]"
            test = "" if store.guard is TRUE else f"if ({self.spell(store.guard)}) "
            return [self.line(test + self._assignment(target, store, store.value))]
        lanes = max(map(lanes_of, store.index))
        stride = place.stride.data if place.stride and place.stride.op == "const" else 0
        if stride in (1, -1, 2) or (place.stride and store.combine == "set"):
            return [self._vector_store(store, place, lanes)]
        return self._store_by_lane(store, place, lanes)

    def _combined(self, store: Store, old: str, value: Node, lanes: int) -> str:
        """What to store, given the C for the element's present value."""
        spell, dtype = self.spell, store.tensor.dtype
        if store.combine != "set":
            lane = next((lane_of(at) for at in store.index if lanes > 1 and lane_of(at)), ZERO)
            present = make("present", (lane or ZERO,), dtypes.computed_as(dtype))
            spell.named[present] = old
            value = combine(store.combine, present, cast(value, present.dtype))
        context = UNARY if lanes == 1 and value.dtype != bits_dtype(dtype) else 0
        return spell.encoded(spell.widened(value, lanes, context), value.dtype, dtype, lanes)

    def _assignment(self, target: str, store: Store, value: Node) -> str:
        if store.combine in ("set", "sum") and store.tensor.dtype in ("float32", "float64"):
            operator = "+=" if store.combine == "sum" else "="
            return f"{target} {operator} {self.spell(value)};"
        old = self.spell.decoded(target, store.tensor.dtype, 1)
        return f"{target} = {self._combined(store, old, value, 1)};"

    def _vector_store(self, store: Store, place: Place, lanes: int) -> Line:
        spell, tensor = self.spell, store.tensor
        mask = spell.widened(store.guard, lanes) if lane_of(store.guard) else None
        old = spell.vector_load(tensor, place, lanes, mask) if store.combine != "set" else ""
        assert place.stride is not None
        stride = [] if is_const(place.stride, 1) else [spell(place.stride)]
        function = "store_strided" if stride else "store"
        arguments = [spell.pointer(tensor, place.start), *stride]
        arguments.append(self._combined(store, old, store.value, lanes))
        if mask:
            function, arguments = f"{function}_if", [*arguments, mask]
        test = "" if mask or store.guard is TRUE else f"if ({spell(store.guard)}) "
        return self.line(
            f"{test}{spell.call(function, bits_dtype(tensor.dtype), lanes, *arguments)};"
        )

    def _store_by_lane(self, store: Store, place: Place, lanes: int) -> list[Line]:
        """Lanes may meet in one element, so they take turns."""
        spell, lane = self.spell, self._fresh("lane")
        lines = []

        def one_lane(node: Node) -> Node:
            if not lane_of(node):
                return node
            if node not in spell.named:
                lines.append(self._let(node))
            element = make("element", (const(self._count),), node.dtype, node)
            spell.named[element] = f"{spell.named[node]}[{lane}]"
            vectors.add(spell.named[node])
            return element

        vectors: set[str] = set()
        value, guard = one_lane(store.value), one_lane(store.guard)
        if place.offsets is not None:
            step = spell(one_lane(place.offsets))
        else:
            step = f"{lane} * {spell(place.stride or ZERO, UNARY)}"
        target = f"{spell.array(store.tensor)}[{spell(place.start, 10)} + {step}]"
        test = "" if guard is TRUE else f"if ({spell(guard)}) "
        assignment = self._assignment(target, store, value)
        spell.mentioned |= vectors
        head = f"for (int {lane} = 0; {lane} < {lanes}; {lane}++)"
        return [*lines, Line(head), self.line(f"    {test}{assignment}")]
