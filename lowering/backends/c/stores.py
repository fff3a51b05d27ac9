"""Stores in C: of scalars, of vectors, lane by lane, and of whole records."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from lowering.backends.c.expressions import UNARY, bits_dtype, lanes_of
from lowering.backends.c.lines import Line, Writer, indented
from lowering.ir.loops import Body, Store, descendants, lane_of, storage
from lowering.ir.places import Place, place_of
from lowering.statements.records import records
from te.core import dtypes
from te.core.nodes import TRUE, ZERO, Node, const, is_const, make
from te.core.primitives import apply, cast, conjoin, conjuncts
from te.core.reductions import combine
from te.index.polynomial import Poly

_ADDING_FIELDS = {
    ("float32", "float32"): "add_fields",
    ("float64", "float64"): "add_fields",
    ("float32", "float64"): "add_fields_to_doubles",
}


def record_stores(body: Body) -> Iterator[list[int]]:
    """The positions of the stores that fill a record. They may all wait for the last of them."""
    stores = [statement for statement in descendants(body) if isinstance(statement, Store)]
    kinds = {(id(storage(store.tensor)), store.combine) for store in stores}
    for run in records(_accesses(body)) if len(stores) > 1 else ():
        first = body[run[0]]
        assert isinstance(first, Store)
        place = place_of(first.tensor, first.index)
        is_alone = sum(tensor == id(storage(first.tensor)) for tensor, _ in kinds) == 1
        is_added = first.combine == "sum" and (first.value.dtype, first.tensor.dtype) in (
            _ADDING_FIELDS
        )
        if is_alone and (place.step == len(run) or is_added):
            yield run


def _accesses(body: Body) -> Iterator[tuple[int, Place, Hashable]]:
    for position, store in enumerate(body):
        if isinstance(store, Store) and any(map(lane_of, store.index)):
            key = id(store.tensor), store.value.dtype
            yield position, place_of(store.tensor, store.index), key


class Stores(Writer):
    def store(self, store: Store) -> list[Line]:
        place = place_of(store.tensor, store.index)
        if place.stride is None and place.offsets is None:
            target = f"{self.spell.array(store.tensor)}[{self.spell(place.start)}]"
            test = "" if store.guard is TRUE else f"if ({self.spell(store.guard)}) "
            return [self.line(test + self._assignment(target, store, store.value))]
        lanes = max(map(lanes_of, store.index))
        if place.step in (1, -1, 2) or (place.stride and store.combine == "set"):
            return [self._vector_store(store, place, lanes)]
        return self._store_by_lane(store, place, lanes)

    def store_record(self, stores: Sequence[Store]) -> list[Line]:
        """Records that follow each other become whole vectors, and any others take turns."""
        first, spell, count = stores[0], self.spell, len(stores)
        place, lane = place_of(first.tensor, first.index), _lane(first)
        lanes = lanes_of(lane)
        lines, name, values = self.array_of([store.value for store in stores], lane)
        if place.step != count:
            function = _ADDING_FIELDS[first.value.dtype, first.tensor.dtype]
            whole = conjoin(dict.fromkeys(p for store in stores for p in conjuncts(store.guard)))
            lines += self.let(whole) if whole.args and whole not in spell.named else []
            where = spell.scattered(first.tensor, place, lane, whole)
            lines.append(self.run(function, first.value.dtype, lanes, name, count, *where))
            for store, value in zip(stores, values, strict=True):
                if set(conjuncts(store.guard)) != set(conjuncts(whole)):
                    rest = apply("and", store.guard, apply("not", whole))
                    lines += self._if_any(replace(store, value=value, guard=rest), lanes)
            return lines
        lines.append(self.run("interleave", first.value.dtype, lanes, name, count))
        guards = [store.guard for store in stores]
        if len(set(guards)) > 1 or lane_of(first.guard):
            masking, name, guards = self.array_of(guards, lane)
            lines += [*masking, self.run("interleave", "bool", lanes, name, count)]
        for part, (value, guard) in enumerate(zip(values, guards, strict=True)):
            vector = Place((Poly.of(place.start) + part * lanes).node(), const(1))
            store = Store(first.tensor, first.index, value, guard, first.combine)
            lines.append(self._vector_store(store, vector, lanes))
        return lines

    def _if_any(self, store: Store, lanes: int) -> list[Line]:
        """A field of the records that lie partly outside, which most vectors have none of."""
        spell, outer = self.spell, dict(self.spell.named)
        test = spell.call("any", "bool", lanes, spell.widened(store.guard, lanes))
        lines = [self.line(f"if ({test}) {{"), *indented(self.store(store)), Line("}")]
        spell.named = outer
        return lines

    def _combined(self, store: Store, old: str, value: Node, lanes: int) -> str:
        """What to store, given the C for the element's present value."""
        spell, dtype = self.spell, store.tensor.dtype
        if store.combine != "set":
            present = make(
                "present", (_lane(store) if lanes > 1 else ZERO,), dtypes.computed_as(dtype)
            )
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
        spell, lane = self.spell, self.fresh("lane")
        lines: list[Line] = []

        def one_lane(node: Node) -> Node:
            if not lane_of(node):
                return node
            if node not in spell.named:
                lines.extend(self.let(node))
            element = make("element", (const(self.count),), node.dtype, node)
            text = f"{spell.named[node]}[{lane}]"
            spell.named[element] = f"({text} & 1)" if node.dtype == "bool" else text  # of a mask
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


def _lane(store: Store) -> Node:
    return next(lane for at in store.index if (lane := lane_of(at)))
