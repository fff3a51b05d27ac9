"""Give the rows of a reduction, whose bounds are read from data, places in one fixed array.

    rows [0, 2) [7, 10) [4, 5)      become      slot   0  1  2  3  4  5  6 ...
                                                owner  0  0  1  1  1  2  -1
                                                begin  0  1  7  8  9  4

The array is as long as the data that the rows read, plus one slot for each row. Only rows that
overlap can need more, and then each slot stands for a run of elements: the fewest that fit.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from te.core.dtypes import INDEX
from te.core.nodes import ONE, TRUE, ZERO, Node, const, load, reads_data, substitute, variable, walk
from te.core.primitives import apply, where
from te.core.reductions import reduce_over
from te.index.domains import ASSUMED_DATA_LOOP_STEPS
from te.index.polynomial import Poly
from te.index.simplify import maximum, normal, simplify
from te.ir.stages import Clock, Nest, Write, assign
from te.ir.tensor import Tensor


def _count(extents: Sequence[Node]) -> Node:
    return simplify(reduce(lambda a, b: apply("mul", a, b), extents, ONE))


def _ceil_quotient(top: Node, bottom: Node) -> Node:
    return apply("floordiv", normal(Poly.of(top) + bottom - 1), bottom)


def _elements_read(roots: Sequence[Node], axis: Node, rows: Sequence[Node]) -> list[Node]:
    """For each tensor that is read along `axis`, how many of its elements the rows can reach."""
    counts = []
    for node in walk(roots, lambda n: n.op != "var"):
        if node.op == "load":
            places = zip(node.args, node.data.extents, strict=True)
            plain = [(index, extent) for index, extent in places if not reads_data(index)]
            if any(axis in index.free for index, _ in plain):
                counts.append(_count([n for i, n in plain if not i.free.isdisjoint([axis, *rows])]))
    return counts


class Slots:
    """The slots of `axis`, for each point of `rows`, which start at 0 and have fixed extents.

    `prepare` runs the nests that fill the tables. `slot` is a new variable over the slots.
    """

    def __init__(
        self,
        name: str,
        axis: Node,
        rows: Sequence[Node],
        valid: Node,
        body: Sequence[Node],
        prepare: Callable[[list[Nest]], None],
    ) -> None:
        """Rows where `valid` fails are empty. `body` is what is computed along `axis`."""
        self._name, self._axis, self._rows, self._prepare = name, axis, rows, prepare
        count = _count([row.args[1] for row in rows])
        guess = _count([count, const(ASSUMED_DATA_LOOP_STEPS)])
        room = maximum(*(_elements_read(body, axis, rows) or [guess]), 1)
        self.slot = variable("s", 0, normal(Poly.of(room) + count))

        length = where(valid, maximum(Poly.of(axis.args[1]) - axis.args[0], 0))
        row = variable("row", 0, count)
        total = reduce_over("sum", [row], self._in_row([length], row)[0])
        width = self._table("width")
        self._prepare([assign(width, lambda _: apply("max", _ceil_quotient(total, room), ONE))])
        self._width = load(width, ())
        self._fill(count, _ceil_quotient(length, self._width))

    def _table(self, what: str, *shape: Node) -> Tensor:
        return Tensor(f"{self._name}_{what}", shape, INDEX)

    def _in_row(self, nodes: Sequence[Node], number: Node) -> list[Node]:
        values = {}
        for row in self._rows[:0:-1]:
            values[row] = apply("mod", number, row.args[1])
            number = apply("floordiv", number, row.args[1])
        return substitute(nodes, values | dict.fromkeys(self._rows[:1], number))

    def _fill(self, count: Node, needed: Node) -> None:
        self._first, self._owner = (
            self._table("first", count),
            self._table("owner", self.slot.args[1]),
        )
        time, row = variable("row", 0, count), variable("row", 0, count)
        last = normal(Poly.of(time) - 1)
        after = apply("add", load(self._first, [last]), self._in_row([needed], last)[0])
        start = Write(self._first, (), (time,), where(apply("le", ONE, time), after))
        own = variable("s", 0, self._in_row([needed], row)[0])
        place = normal(Poly.of(load(self._first, [row])) + own)
        self._prepare([Nest((start,), clocks=(Clock(time),))])
        self._prepare([assign(self._owner, lambda _: const(-1))])
        self._prepare([Nest((Write(self._owner, (row, own), (place,), row, TRUE, "max"),))])

    def owner(self, slot: Node) -> Node:
        """The number of the row that has `slot`, or -1."""
        return load(self._owner, [slot])

    def run_of_slot(self, body: Sequence[Node]) -> tuple[Node, list[Node]]:
        """An axis over the elements that `slot` stands for, and `body` along it."""
        owner = self.owner(self.slot)
        row = apply("max", owner, ZERO)
        lo, hi = self._in_row(self._axis.args, row)
        turn = apply("sub", self.slot, load(self._first, [row]))
        begin = apply("add", lo, apply("mul", turn, self._width))
        end = apply("min", apply("add", begin, self._width), hi)
        used = apply("le", ZERO, owner)
        bounds = [self._table(what, self.slot.args[1]) for what in ("begin", "end")]
        at = (self.slot,)
        writes = (
            Write(t, at, at, where(used, n)) for t, n in zip(bounds, (begin, end), strict=True)
        )
        self._prepare([Nest(tuple(writes))])
        self._begin, self._end = bounds
        run = variable(self._axis.data.name, load(self._begin, at), load(self._end, at))
        return run, self._in_row(substitute(body, {self._axis: run}), row)

    def place_of_element(self) -> tuple[Node, Node, Node]:
        """The slot of the element at `axis`, and the bounds of its run."""
        number = Poly({})
        for row in self._rows:
            number = number * row.args[1] + row
        turn = apply("floordiv", apply("sub", self._axis, self._axis.args[0]), self._width)
        slot = apply("add", load(self._first, [normal(number)]), turn)
        return slot, load(self._begin, [slot]), load(self._end, [slot])
