"""The loop program: a small tree of statements that knows nothing of C.

Expressions are te's nodes. One that depends on a lane variable is a vector, and a reduction over
that variable folds its lanes. A node that `Let` or `Declare` has named is not evaluated again
within that scope. Some more operations appear here:

    load_if     condition, *index     reads 0, and no memory, where the condition is false
    column      rows                  data is its number; `rows` has a vector for each lane
    fields      *loads                reads neighbours together, each of which is a `column`
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from te.core.nodes import Extent, Label, Node, as_node, make, variable, walk
from te.ir.routines import Routine
from te.ir.stages import Check, Nest
from te.ir.tensor import Tensor


@dataclass(frozen=True, eq=False)
class TileLabel(Label):
    """Of a loop whose every step does the work of `width` steps of the original loop."""

    width: int = 1


def tile_variable(name: str, count: Extent, width: int) -> Node:
    return make("var", (as_node(0), as_node(count)), "int64", TileLabel(name, width=width))


def lane_variable(lanes: int) -> Node:
    return variable("lane", 0, lanes, role="lane")


def lane_of(node: Node) -> Node | None:
    """The lane variable of a vector."""
    return next((var for var in node.free if var.data.role == "lane"), None)


def folds_lanes(node: Node) -> bool:
    return node.op == "reduce" and node.args[-1].data.role == "lane"


class Reshaped(Tensor):
    """The memory of `base`, seen in another shape."""

    def __init__(self, base: Tensor, shape: Sequence[Extent]) -> None:
        super().__init__(base.name, shape, base.dtype)
        self.base: Tensor = storage(base)


def storage(tensor: Tensor) -> Tensor:
    return tensor.base if isinstance(tensor, Reshaped) else tensor


@dataclass(frozen=True)
class For:
    """Steps run on several threads where `parallel` holds, each with its own `scratch`.

    With `goes_on`, the loop has no bound, and ends after the first step that leaves that false.
    """

    axis: Node
    body: Body
    reverse: bool = False
    parallel: Node | None = None
    scratch: tuple[Tensor, ...] = ()
    goes_on: Node | None = None
    is_recurrence: bool = False


@dataclass(frozen=True)
class If:
    """A vector condition holds if any lane does."""

    condition: Node
    body: Body


@dataclass(frozen=True)
class StageBody:
    """One stage's loops. No name is shared between blocks."""

    comment: tuple[str | Nest, ...]
    body: Body


@dataclass(frozen=True)
class Let:
    value: Node


@dataclass(frozen=True)
class Declare:
    """Name the running total of a reduce node."""

    total: Node
    start: Node


@dataclass(frozen=True)
class Accumulate:
    """Set all the totals to their new values at once, in the lanes where `guard` holds."""

    totals: tuple[Node, ...]
    values: tuple[Node, ...]
    guard: Node


@dataclass(frozen=True)
class Store:
    """As a `Write`. The value is converted to the tensor's dtype, and lanes combine in order."""

    tensor: Tensor
    index: tuple[Node, ...]
    value: Node
    guard: Node
    combine: str


@dataclass(frozen=True)
class Allocate:
    tensor: Tensor


@dataclass(frozen=True)
class Free:
    tensor: Tensor


@dataclass(frozen=True)
class Call:
    """Each array is a tensor with the leading indices of one block."""

    routine: Routine
    operands: tuple[tuple[Tensor, tuple[Node, ...]], ...]
    results: tuple[tuple[Tensor, tuple[Node, ...]], ...]
    parameters: tuple[Node, ...]


@dataclass(frozen=True)
class Fail:
    """End the kernel: check `number` has failed. `details` are the index, extent and axes."""

    number: int
    details: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    """An earlier statement once more, with other `tensors` in the place of its own."""

    original: Statement
    tensors: Mapping[Tensor, Tensor]


Statement = (
    For
    | If
    | StageBody
    | Let
    | Declare
    | Accumulate
    | Store
    | Allocate
    | Free
    | Call
    | Fail
    | Repeat
)
Body = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """What `lower` returns. Print it to read the loops.

    `results` has a tensor for each output, and then the length of each that has one. `tensors` are
    the graph's own, whose shapes must not be negative.
    """

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    constants: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    scratch: tuple[Tensor, ...]
    tensors: tuple[Tensor, ...]
    sizes: tuple[str, ...]
    checks: tuple[Check, ...]
    body: Body
    run_time_sizes: tuple[str, ...] = ()  # which start at 0, and which checks raise as needed

    def __repr__(self) -> str:
        from lowering.ir.printer import program_text

        return program_text(self)


def descendants(body: Iterable[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, For | If | StageBody):
            yield from descendants(statement.body)


def expressions(statement: Statement) -> list[Node]:
    """Those of the statement itself, without its body."""
    match statement:
        case For(axis, parallel=parallel, goes_on=goes_on):
            return [goes_on] if goes_on else [*axis.args, *filter(None, [parallel])]
        case If(node) | Let(node) | Declare(start=node):
            return [node]
        case Accumulate(_, values, guard):
            return [*values, guard]
        case Store(_, index, value, guard):
            return [*index, value, guard]
        case Call(_, operands, results, parameters):
            return [*(i for _, index in operands + results for i in index), *parameters]
        case Fail(_, details):
            return list(details)
    return []


def tensors_in(body: Iterable[Statement]) -> dict[Tensor, bool]:
    """The memory that the statements touch, and whether they write it."""
    statements = list(descendants(body))
    nodes = walk(node for statement in statements for node in expressions(statement))
    touched = {storage(node.data): False for node in nodes if node.op in ("load", "load_if")}
    for statement in statements:
        if isinstance(statement, Store):
            touched[storage(statement.tensor)] = True
        elif isinstance(statement, Repeat):
            touched |= dict.fromkeys(statement.tensors.values(), True)
        elif isinstance(statement, Call):
            touched |= {t: touched.get(t, False) for t, _ in statement.operands}
            touched |= {t: True for t, _ in statement.results}
    return touched


def scratch_in(body: Iterable[Statement]) -> list[Tensor]:
    """The tensors that loops keep for themselves."""
    loops = [statement for statement in body if isinstance(statement, For)]
    return [tensor for loop in loops for tensor in (*loop.scratch, *scratch_in(loop.body))]
